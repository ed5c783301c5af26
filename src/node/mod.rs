//! Registers a node's Node object, keeps the Node's status as the agent wants it, and renews the
//! node's Lease.
//!
//! Other clients write to a Node too, so start with `ownership`, which says who owns each field. In
//! this table, the files from `field` down to `machine` have no lock, clock or I/O.
//!
//! | File | Its job |
//! |---|---|
//! | `field` | Takes a Node apart into fields, and compares them |
//! | `manifest`, `desired` | What the agent registered, and the status that it wants now |
//! | `observed`, `managed_fields` | The Node on the server, and who wrote each of its fields |
//! | `stored` | Which of the agent's changes have reached the server |
//! | `ownership` | Which fields are ours, and what values they should have |
//! | `body` | The JSON of a creation or a patch |
//! | `rejections` | The fields that the server would not store |
//! | `machine` | Decides each request, and takes in its answer |
//! | `driver` | Sends those requests when the engine allows it |
//! | `registration` | The state that the agent's handles share with the node's task |
//! | `task`, `watch`, `holder` | The task that watches the Node and renews its Lease |
//! | `handle`, `changes`, `stats` | The calls that the agent makes, and what the agent is told |

mod body;
mod changes;
mod desired;
mod driver;
mod field;
mod handle;
mod holder;
mod machine;
mod managed_fields;
mod manifest;
mod observed;
mod ownership;
mod registration;
mod rejections;
mod stats;
mod stored;
mod task;
mod watch;

pub use changes::{NodeChange, NodeChanges};
pub use handle::NodeHandle;
pub(crate) use holder::HealthCheck;
pub(crate) use registration::{PodsOfNode, Registration, Surroundings};
pub(crate) use stats::Counts;
pub use stats::LeaseStats;
