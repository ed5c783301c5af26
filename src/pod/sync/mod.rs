//! Keeps one pod's status on the server as the agent desires it. This module is a state machine
//! with no lock, clock or I/O.
//!
//! The engine is the scheduler that picks the next pod to write. Each turn that it gives to a pod
//! is a *sync*, and makes at most one request. The caller asks the machine for that request
//! ([`PodMachine::poll_request`]), sends the request, and gives the answer to the machine
//! ([`PodMachine::handle_response`]). The watches tell the machine what they observe.
//!
//! A *call* is a change that the agent makes to the desired status, such as `report` or `finish`. A
//! *repair* is a write that undoes another client's change. A *mirror* is the pod on the server
//! that stands for a static pod, and receives that pod's status.
//!
//! The watch or the agent can remove a pod in any of these states:
//!
//! ```text
//!                          a call, or an event that changes the decision
//!             ┌────────────────────────────────────────────────────────────────────┐
//!             ▼                                                                    │
//! tracked ─► QUEUED ──── sync: nothing to send, or refused ─────────────────────► IDLE
//!             │ ▲ ▲ │                                                              ▲
//!             │ │ │ └─── sync: too early ──► WAITING for the watch, a mirror       │
//!             │ │ │                             │    or the next repair            │
//!             │ │ └──── it came, or time is up ─┘                                  │
//!   sync: a   │ │                                                                  │
//!   request   ▼ │ a read, a conflict, a refusal; or a failure, after its backoff   │
//!            IN FLIGHT ── stored ──────────────────────────────────────────────────┘
//!             │
//!             └── no such pod, or our delete went through ──► removed
//! ```
//!
//! | File | Its job |
//! |---|---|
//! | `machine` | The machine, and all that can happen to it |
//! | `decide` | What the pod needs next. No other function decides whether work is due. |
//! | `merge`, `pending_write` | The status to write, from the desired and the observed one |
//! | `fallback`, `omissions` | What to write instead, when the server refuses the whole status |
//! | `body`, `merge_patch` | The bodies of the three kinds of write |
//! | `cache` | The newest version of the pod that is known to be stored |
//! | `sync_state` | What was last stored, and how the recent writes went |
//! | `deletion`, `mirror` | Deletes a finished pod; searches for a static pod's mirror |
//! | `inputs`, `messages` | What goes in and out of the machine |

mod body;
mod cache;
mod decide;
mod deletion;
mod fallback;
mod inputs;
mod machine;
mod merge;
mod merge_patch;
mod messages;
mod mirror;
mod omissions;
mod pending_write;
mod sync_state;
#[cfg(test)]
mod tests;

pub(crate) use cache::PodSnapshot;
pub(crate) use inputs::{GivenSpec, Inputs, PodIdentity, WriteOptions};
pub use inputs::{PodId, WriteStrategy};
pub(crate) use machine::PodMachine;
pub(crate) use messages::{Conclusion, Next, Notice, Request, Response, Vanished};
