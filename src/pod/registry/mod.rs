//! The tracked pods: who they are, what the watches show of them, and their requests.
//!
//! Locks are taken in this order: the index's, a pod's, the engine's. The agent's clock, classifier,
//! event callback or waker never runs under one.
//!
//! A *source* is a watch that shows pods to the writer: its own, or a feed that the agent runs.
//!
//! | File | Its job |
//! |---|---|
//! | `node_pods` | What the pods of one node share |
//! | `tracked`, `slot` | One pod, and its slot in the engine |
//! | `start`, `index` | Starts tracking a pod; finds and removes one |
//! | `sink`, `restore` | Sends a pod's requests; notices from the answers that etcd was restored |
//! | `source` | What a watch's events mean for the tracked pods |
//! | `own_watch`, `feed`, `feed_health` | The two kinds of source |
//! | `watch_entries`, `unobserved`, `tombstones` | The pods that a watch has shown, has not shown, and has seen go |
//! | `pod_events`, `unread_events` | Passes the writer's own watch on to the agent |

mod feed;
mod feed_health;
mod index;
mod node_pods;
mod own_watch;
mod pod_events;
mod restore;
mod sink;
mod slot;
mod source;
mod start;
mod tombstones;
mod tracked;
mod unobserved;
mod unread_events;
mod watch_entries;

pub use feed::Feed;
pub use feed_health::FeedHealth;
pub(crate) use index::Index;
pub(crate) use node_pods::NodePods;
pub(crate) use node_pods::PodCounters;
pub use node_pods::WatchHealth;
pub(crate) use own_watch::OwnWatch;
pub(crate) use pod_events::Subscribers;
pub use pod_events::{PodEvent, PodEvents};
pub(crate) use sink::PodSink;
pub(crate) use slot::{Engine, Group, PodSlot, SlotTicket};
pub(crate) use slot::{queue_if_due, replay_early_calls};
pub(crate) use source::WatchSource;
pub(crate) use start::{TrackOptions, track, track_in_order};
pub(crate) use tracked::{PodKey, Removal};
