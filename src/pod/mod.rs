//! Everything about pods.
//!
//! ```text
//! track(&pod)   desired = the server's status, or the given pod's until that is known
//! a call        desired = apply(desired, call)       on the caller's thread: check, derive, stamp
//! a write       body    = merge(desired, observed)   gates, other owners' fields, the held phase
//! ```
//!
//! Each folder uses only those above it.
//!
//! | Folder | Its job | A lock, a clock or I/O |
//! |---|---|---|
//! | `model` | What a status is made of, and how two compare | no |
//! | `kubelet` | The kubelet's rules for a status | no |
//! | `desired` | The status that a pod should have, and how each call of the agent changes it | no |
//! | `sync` | Merges that with the server's status, decides each request, and takes in its answer | no |
//! | `registry` | Finds pods by UID and name, passes on what the watches show, and sends the requests | yes |
//! | `handle` | The agent's calls | a clock |

mod desired;
mod error;
mod event;
mod handle;
pub(crate) mod kubelet;
pub(crate) mod model;
pub(crate) mod registry;
mod settings;
mod sync;

pub use error::{Error, Unconfirmed};
pub use event::{Event, EventKind};
pub(crate) use handle::add_held;
pub use handle::{Explanation, PodHandle, ResizePending, Ticket};
pub(crate) use settings::PodSettings;
pub use sync::{PodId, WriteStrategy};
