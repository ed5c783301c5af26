//! The status that a pod should have, and how each call of the agent changes it.
//!
//! A pod has one [`DesiredStatus`] status. It begins as the status that the server holds, and
//! [`DesiredStatus::apply`] changes it for each call: it checks the call, combines it with what is there,
//! derives the phase and conditions, and stamps the times. That happens on the caller's thread, so
//! the rules hold however many calls share one write.
//!
//! The agent may call before the writer has read the pod. The status then begins as the one given
//! to `track`, which may be out of date, and the calls are logged. When the server's copy arrives,
//! they are applied again on top of it, by the same `apply`.
//!
//! | File | Its job |
//! |---|---|
//! | `call` | The agent's calls, as data |
//! | `container_notes`, `unready`, `state` | The desired status, and what is remembered beside it |
//! | `combine` | Checks a status that a call gives, and puts it over the desired one |
//! | `derive` | Works out all that follows from the containers and from the pod's end |
//! | `apply` | Takes one call through those steps |
//! | `log`, `packed` | Keeps the status between calls, and replays the early calls |

mod apply;
mod call;
mod combine;
mod container_notes;
mod derive;
mod log;
mod packed;
mod state;
mod unready;

pub(crate) use call::{ContainerProbe, PodCall, StatusKind};
pub(crate) use packed::PackedDesired;
pub(crate) use state::{DesiredStatus, Notes, PodContext};
pub(crate) use unready::withhold_readiness;
