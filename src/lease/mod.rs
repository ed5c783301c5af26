//! A node's Lease: a timer and one request, outside the budget, as in the kubelet.
//!
//! `schedule` says when and `body` says what; both are pure. `driver` makes the requests.

mod body;
mod driver;
mod schedule;

pub(crate) use driver::{Holder, keep};
pub(crate) use schedule::Stagger;
