//! Puts the engine, the pods and the API together, as the public `Writer`, `Node` and `Config`.
//!
//! The roster's lock comes before any other.

mod common;
mod config;
mod member;
mod node;
mod node_config;
mod owner;
mod registrar;
mod roster;
mod stats;

pub use crate::pod::registry::{Feed, FeedHealth, PodEvent, PodEvents, WatchHealth};
pub use crate::pod::{Error, Event, EventKind, Explanation, PodHandle, PodId};
pub use crate::pod::{ResizePending, Ticket, Unconfirmed, WriteStrategy};
pub use config::Config;
pub use node::Node;
pub use node_config::NodeConfig;
pub use owner::Writer;
pub use stats::Stats;
