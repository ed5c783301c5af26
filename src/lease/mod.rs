//! A node's Lease: the object whose renewals tell the cluster that the node is alive. As in the
//! kubelet, the renewals run on a timer of their own. None of the writer's rate limits applies to
//! them.
//!
//! `schedule` says when to renew the Lease, and `body` says what to send. Neither does any I/O.
//! `driver` makes the requests.

mod body;
mod driver;
mod schedule;

pub(crate) use driver::{Holder, keep};
pub(crate) use schedule::Stagger;
