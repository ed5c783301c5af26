//! Everything about pods. Each folder uses only those above it.
//!
//! | Folder | Its job | A lock, a clock or I/O |
//! |---|---|---|
//! | `model` | What a status is made of, and how two compare | no |
//! | `wire` | The parts of a pod that are read, and the bodies of writes | no |
//! | `kubelet` | The kubelet's rules for a status | no |
//! | `admit` | Combines each call of the agent with the earlier ones | no |
//! | `compose` | Works out the status to write, beside the server's | no |
//! | `machine` | Decides each request about a pod, and takes in its answer | no |
//! | `registry` | Finds pods by UID and name, passes on what the watches show, and sends the requests | yes |
//! | `handle` | The agent's calls | a clock |

pub(crate) mod admit;
pub(crate) mod compose;
mod error;
mod event;
mod handle;
pub(crate) mod kubelet;
mod machine;
pub(crate) mod model;
pub(crate) mod registry;
mod settings;
mod wire;

pub use error::{Error, Unconfirmed};
pub use event::{Event, EventKind};
pub(crate) use handle::add_held;
pub use handle::{Explanation, PodHandle, ResizePending, Ticket};
pub use machine::{PodId, WriteStrategy};
pub(crate) use settings::Settings;
