//! A node's Lease: the object whose renewals tell the cluster that the node is alive. As in the
//! kubelet, the renewals run on a timer of their own, and no budget holds them up.
//!
//! `schedule` says when and `body` says what; both are pure. `driver` makes the requests.

mod body;
mod driver;
mod schedule;

pub(crate) use driver::{Holder, keep};
pub(crate) use schedule::Stagger;
