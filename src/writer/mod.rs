//! The pod writer: joins the engine, each pod's state machine and the pod API.
//!
//! Locks go in this order: the roster, the index, a pod's state, the engine's. A caller's clock, classifier,
//! event callback or waker never runs under one.

mod backlog;
mod config;
mod driver;
mod error;
mod event;
mod explain;
mod feed;
mod feed_health;
mod handle;
mod index;
mod link;
mod member;
mod node;
mod node_config;
mod own_watch;
mod owner;
mod pod_events;
mod restore;
mod roster;
mod sightings;
mod source;
mod stats;
mod timeline;
mod tombstones;
mod tracked;
mod tracking;
mod unshown;

pub use crate::pod::{PodId, WriteStrategy};
pub use config::Config;
pub use error::{Error, Unconfirmed};
pub use event::{Event, EventKind};
pub use explain::Explanation;
pub use feed::Feed;
pub use feed_health::FeedHealth;
pub use handle::{PodHandle, ResizePending, Ticket};
pub use node::Node;
pub use node_config::NodeConfig;
pub use owner::Writer;
pub use pod_events::{PodEvent, PodEvents};
pub use stats::{Requests, Stats, WatchHealth};
