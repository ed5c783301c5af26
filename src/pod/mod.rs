//! Everything about pods.
//!
//! Each pod has a *desired* status, which the agent changes with calls such as `report`, and an
//! *observed* status, which is the newest that the server is known to hold. A write merges the two.
//! It applies the readiness gates, leaves other clients' fields alone, and holds back a terminal
//! phase while containers still run.
//!
//! ```text
//! track(&pod)   desired = the server's status, or the given pod's until that is known
//! a call        desired = apply(desired, call)       on the caller's thread: check, derive, stamp
//! a write       body    = merge(desired, observed)   gates, other owners' fields, the held phase
//! ```
//!
//! Each folder uses only the folders above it in this table.
//!
//! | Folder | Its job | A lock, a clock or I/O |
//! |---|---|---|
//! | `model` | What a status is made of, and how two compare | no |
//! | `kubelet` | The kubelet's rules for a status | no |
//! | `desired` | The desired status, and how each call changes it | no |
//! | `sync` | Merges the two statuses, decides each request, and handles its answer | no |
//! | `registry` | Finds pods by UID and name, passes on watch events, and sends requests | yes |
//! | `handle` | The calls that the agent makes | a clock |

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
