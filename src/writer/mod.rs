//! The pod writer: joins the engine, the status rules and the pod API.
//!
//! Locks go in this order: the directory, a pod's `Remote`, the engine's. A caller's clock,
//! classifier or event callback never runs under one.

mod config;
mod directory;
mod draft;
mod error;
mod event;
mod facade;
mod feed;
mod handle;
mod own_watch;
mod plan;
mod pod;
mod shared;
mod stats;
mod tombstones;
mod tracking;
mod turn;

pub use config::Config;
pub use error::{Error, Unconfirmed};
pub use event::{Event, EventKind};
pub use facade::Writer;
pub use feed::Feed;
pub use handle::{PodHandle, Ticket};
pub use pod::PodId;
pub use stats::{Requests, Stats, WatchHealth};

type Handle = crate::engine::Handle<pod::PodKey, crate::status::Accepted>;
