//! A node's Node object: registers it, keeps its status as the agent wants it, and holds its Lease.
//!
//! | File | Its job | A lock, a clock or I/O |
//! |---|---|---|
//! | `manifest`, `wanted`, `stored` | What the agent gave, what it wants now, and what the server has | no |
//! | `difference` | Compares them, and makes the bodies | no |
//! | `machine`, `refused` | Decides each request, and takes in its answer | no |
//! | `driver` | Sends the requests when the engine gives the Node a turn | yes |
//! | `registration`, `watch`, `holder` | The node's task, with its watch and its Lease | yes |
//! | `handle`, `changes`, `stats` | The agent's calls, and what it is told | short locks, to read |

mod changes;
mod difference;
mod driver;
mod handle;
mod holder;
mod machine;
mod manifest;
mod refused;
mod registration;
mod stats;
mod stored;
mod wanted;
mod watch;

pub use changes::{NodeChange, NodeChanges};
pub use handle::NodeHandle;
pub(crate) use holder::HealthCheck;
pub(crate) use registration::{PodsOfNode, Registration, Surroundings};
pub(crate) use stats::Counts;
pub use stats::LeaseStats;
