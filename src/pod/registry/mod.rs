//! The tracked pods: who they are, what the watches show of them, and their requests.
//!
//! Locks go in this order: the index, a pod's state, the engine's. The agent's clock, classifier,
//! event callback or waker never runs under one.
//!
//! | File | Its job |
//! |---|---|
//! | `tracked`, `slot` | One pod, and its place in the engine |
//! | `start`, `index` | Starts tracking a pod; finds and removes one |
//! | `driver`, `restore` | Sends a pod's requests; notices from the answers that etcd was restored |
//! | `node_pods`, `counters` | What the pods of one node share |
//! | `source`, `feed`, `feed_health` | What a watch's events mean for the pods; the agent's own watches |
//! | `sightings`, `unshown`, `tombstones` | The pods that the watches have shown, have not, and saw go |
//! | `pod_events`, `backlog` | Passes the writer's own watch on to the agent |
//! | `own_watch` | The writer's own list and watch of a node's pods |

mod backlog;
mod counters;
mod driver;
mod feed;
mod feed_health;
mod index;
mod node_pods;
mod own_watch;
mod pod_events;
mod restore;
mod sightings;
mod slot;
mod source;
mod start;
mod tombstones;
mod tracked;
mod unshown;

pub(crate) use counters::Counters;
pub use counters::WatchHealth;
pub(crate) use driver::PodSink;
pub use feed::Feed;
pub use feed_health::FeedHealth;
pub(crate) use index::Index;
pub(crate) use node_pods::NodePods;
pub(crate) use own_watch::OwnWatch;
pub(crate) use pod_events::Subscribers;
pub use pod_events::{PodEvent, PodEvents};
pub(crate) use slot::{Engine, Group, PodSlot, SlotTicket};
pub(crate) use slot::{replay_early_calls, review};
pub(crate) use source::Source;
pub(crate) use start::{Tracking, track, track_in_order};
pub(crate) use tracked::{PodKey, Removal};
