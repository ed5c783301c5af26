//! The Kubernetes API, for any kind of object: where requests go, what each answer means, and the
//! list and watch.

mod answer;
mod client;
mod follow;
mod listing;
mod name;
mod object;
mod obstacle;
mod parse_cache;
mod position;
mod quantity;
mod skew;
mod target;
mod time;
mod verb;
mod warnings;
mod watch;
mod write_timeouts;

pub(crate) use answer::{ApiError, Rejection};
pub(crate) use client::{Api, Client, catch_transport_panic};
pub(crate) use follow::{Follower, ListGate, follow};
pub(crate) use name::is_name;
pub(crate) use object::{Object, Resource, compare_versions};
pub use obstacle::Obstacle;
pub(crate) use quantity::thousandths;
pub(crate) use skew::{Skew, UnknownFields};
pub(crate) use target::{Fields, Target};
pub(crate) use time::whole_seconds;
pub(crate) use verb::{Guard, Verb};
