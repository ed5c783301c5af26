//! One pod's dealings with the server, as a state machine with no lock, clock or I/O.
//!
//! The engine gives a pod *turns*, each with at most one request. The driver asks the machine for
//! that request ([`PodState::begin_turn`]), sends it, and tells it the answer
//! ([`PodState::end_turn`]). Watches tell it what they show, or that they may have missed something.
//!
//! The watch or the agent can remove a pod in any of these states:
//!
//! ```text
//!                          a publish, or an event that changes the decision
//!             ┌────────────────────────────────────────────────────────────────────┐
//!             ▼                                                                    │
//! tracked ─► EXPECTED ── turn: nothing to send, or refused ───────────────────► RESTING
//!             │ ▲ ▲ │                                                              ▲
//!             │ │ │ └─── turn: too early ──► WAITING for the watch, a mirror       │
//!             │ │ │                             │    or a first status             │
//!             │ │ └──── it came, or time is up ─┘                                  │
//!   turn: a   │ │                                                                  │
//!   request   ▼ │ a read, a conflict, a refusal; or a failure, after its backoff   │
//!            IN FLIGHT ── stored ──────────────────────────────────────────────────┘
//!             │
//!             └── no such pod, or our delete went through ──► removed
//! ```
//!
//! | File | Its job |
//! |---|---|
//! | `decide` | **What the pod needs next.** The only function that decides whether work is due. |
//! | `state` | The machine, and all that can happen to it |
//! | `ask`, `tell` | The beginning and the end of a turn |
//! | `draft` | The status to write, beside the one that is stored |
//! | `choose`, `omissions` | Which status that is, and which fields it lacks, when the server refuses some |
//! | `dealings` | All that has passed between the writer and the pod |
//! | `pod_copy` | The newest version known to be stored, and what is kept beside it |
//! | `agreement`, `divergence` | What the writer and the server last agreed on, and what the server altered |
//! | `attempts`, `strategy` | Conflicts, lost answers and the agent's choice, and so the form of a write |
//! | `told` | What the agent has been told, so that each event comes once |
//! | `deletion`, `mirror` | The end of a pod, and a static pod's mirror |
//! | `identity`, `inputs`, `messages` | What is fixed about a pod, and what goes in and out of the machine |

mod agreement;
mod ask;
mod attempts;
mod choose;
mod dealings;
mod decide;
mod deletion;
mod divergence;
mod draft;
mod identity;
mod inputs;
mod messages;
mod mirror;
mod omissions;
mod pod_copy;
mod state;
mod strategy;
mod tell;
#[cfg(test)]
mod tests;
mod told;

pub(crate) use identity::Identity;
pub use identity::PodId;
pub(crate) use inputs::{Inputs, WriteOptions};
pub(crate) use messages::{Answer, Conclusion, Next, Notice, Request, Vanished};
pub(crate) use pod_copy::Known;
pub(crate) use state::PodState;
pub use strategy::WriteStrategy;
