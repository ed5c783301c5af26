//! The Kubernetes API, for any kind of object: where requests go, what each answer means, and the
//! list and watch. What is particular to pods is in `pod`.

mod answer;
mod client;
mod echo;
mod follow;
mod listing;
mod name;
mod object;
mod obstacle;
mod patience;
mod pod;
mod position;
mod skew;
mod target;
mod verb;
mod warnings;
mod watch;

pub(crate) use answer::Fault;
pub(crate) use client::{Api, contained};
pub(crate) use follow::{Follower, follow};
pub(crate) use name::is_name;
pub(crate) use object::{Object, Resource, compare_versions};
pub use obstacle::Obstacle;
#[cfg(test)]
pub(crate) use pod::StoredStatus;
pub(crate) use pod::{
    Guard, View, apply_body, drop_unreadable_times, is_beyond_merge, json_patch_body, merge_body,
    on_node,
};
pub(crate) use skew::{Skew, UnknownFields};
pub(crate) use target::{Fields, Target};
pub(crate) use verb::Verb;
