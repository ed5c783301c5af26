//! One pod's dealings with the server, as a state machine with no lock, clock or I/O.
//!
//! Everything that decides a pod's next request is in this folder. A driver *asks*
//! ([`PodState::begin_turn`]), sends the request, and *tells* the answer ([`PodState::end_turn`]).
//! Watches tell it what they show, or that they may have missed something. *When* a turn comes is
//! the engine's business, and what a status should say is `status`'s. `docs/architecture.md` has
//! the states as a diagram, and a glossary.
//!
//! | File | Its job |
//! |---|---|
//! | `decide` | **What the pod needs next.** The only function that decides whether work is due. |
//! | `state` | The machine: each event, and the transition that it makes |
//! | `draft` | The status to write, beside the one that is stored |
//! | `server_copy` | The newest version known to be stored, and when to read another |
//! | `agreement` | What the writer and the server last agreed on |
//! | `attempts`, `strategy` | Conflicts, lost answers and the agent's choice, and so the form of a write |
//! | `refusals` | The statuses that the server would not take |
//! | `told` | What the agent has been told, so that each event comes once |
//! | `deletion`, `mirror` | The end of a pod, and a static pod's mirror |
//! | `identity`, `inputs`, `messages` | What is fixed about a pod, and what goes in and out of the machine |

pub(crate) mod admit;
pub(crate) mod compose;
pub(crate) mod kubelet;
pub(crate) mod model;

mod agreement;
mod attempts;
mod decide;
mod deletion;
mod draft;
mod identity;
mod inputs;
mod messages;
mod mirror;
mod refusals;
mod server_copy;
mod state;
mod strategy;
#[cfg(test)]
mod tests;
mod told;

pub(crate) use identity::Identity;
pub use identity::PodId;
pub(crate) use inputs::{Inputs, Rules};
pub(crate) use messages::{Answer, Next, Notice, Request, Vanished, Verdict};
pub(crate) use server_copy::{Known, Moment, Origin};
pub(crate) use state::PodState;
pub use strategy::WriteStrategy;
