//! Decides which key is written next, and when. The scheduler reads no clock, since its caller
//! passes in the time. It has no lock or task of its own.
//!
//! Keys form a tree. A *group* holds the keys that are written with one set of credentials, such as
//! the pods of a node. Within it, a *scope* is a tenant such as a namespace, and within that a
//! *flow* is a workload. A fault usually hits whole branches of this tree.
//!
//! The scheduler never guesses what kind of fault there is. Five known rules keep keys that are in
//! trouble from delaying the others, and keep trouble from adding load:
//!
//! | File | Rule |
//! |---|---|
//! | `shares` | The most urgent work goes first, and every kind of work has a share |
//! | `order` | Fair queuing among flows, with adaptive LIFO |
//! | `thresholds` | Dynamic thresholds on the writes in flight |
//! | `window` | Additive increase and multiplicative decrease, when told to slow down |
//! | `retry_budget` | Retries are paid for by successes |
//!
//! Start reading at `scheduler`, which applies them.

mod grant;
mod group;
mod limits;
mod order;
mod permits;
mod retry_budget;
mod rotation;
mod scheduler;
mod shares;
mod thresholds;
mod timers;
mod tree;
mod window;

pub(super) use grant::Grant;
pub(super) use group::GroupId;
pub(super) use permits::PermitId;
pub(super) use scheduler::{Decision, HealthChange, Scheduler};
pub(super) use tree::FlowName;
