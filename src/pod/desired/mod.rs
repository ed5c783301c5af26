//! The status that a pod should have, and how each call that the agent makes changes that status. A
//! call is a method of `PodHandle`, such as `report`, `publish` or `finish`.
//!
//! Each pod has one [`DesiredStatus`], which begins as the status that the server holds. For each
//! call, [`DesiredStatus::apply`] checks the call, combines it with the desired status, derives the
//! phase and conditions, and stamps the transition times. That happens on the caller's thread, so
//! the rules see every call, even if many calls share one write.
//!
//! The agent may make calls before the writer has read the pod. The desired status then begins as
//! the status that was given to `track`, which may be out of date, and the calls are logged. When
//! the server's copy arrives, `apply` replays the logged calls on top of that copy.
//!
//! | File | Its job |
//! |---|---|
//! | `call` | The agent's calls, as data |
//! | `state` | The desired status, and what the calls have said about the pod beside it |
//! | `container_notes` | Facts that a container's status lacks, such as its probes' results |
//! | `unready` | Keeps the pod unready after a status that showed it unready was refused |
//! | `combine` | Checks the status that a call gives, and merges it into the desired status |
//! | `derive` | Derives readiness, the phase and the conditions after each call |
//! | `apply` | Takes one call through `combine` and `derive` |
//! | `follow` | Takes in a terminal phase or a new generation from the server |
//! | `packed` | The compact form in which the desired status is kept between calls |
//! | `log` | Keeps and replays the calls that were made before the pod was read |

mod apply;
mod call;
mod combine;
mod container_notes;
mod derive;
mod follow;
mod log;
mod packed;
mod state;
mod unready;

pub(crate) use call::{ContainerProbe, PodCall, StatusKind};
pub(crate) use packed::PackedDesired;
pub(crate) use state::{DesiredStatus, Notes, PodContext};
pub(crate) use unready::withhold_readiness;
