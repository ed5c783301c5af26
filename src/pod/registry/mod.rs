//! The registry of tracked pods. It finds each pod, passes the watches' events to it, and sends its
//! requests.
//!
//! Locks are taken in this order: the index's lock, a pod's lock, and then the lock of the engine
//! (the write scheduler). The agent's clock, classifier, event callback and wakers never run while
//! any of these locks is held.
//!
//! A *source* is a watch that shows pods to the writer. It is either the writer's own watch or a
//! *feed*, which is a watch that the agent runs and passes on.
//!
//! | File | Its job |
//! |---|---|
//! | `node_pods` | What the pods of one node share |
//! | `tracked`, `slot` | One pod, and the engine's slot that holds its desired status |
//! | `start`, `index` | Starts tracking a pod; finds and removes one |
//! | `sink`, `restore` | Sends a pod's requests; notices from the answers that etcd was restored |
//! | `source` | What a watch's events mean for the tracked pods |
//! | `own_watch`, `feed`, `feed_health` | The two kinds of source |
//! | `watch_entries` | The pods that a watch has shown |
//! | `unobserved`, `tombstones` | The tracked pods that no watch has shown; the pods that went |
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
