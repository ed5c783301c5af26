//! What the state machine is given each time that it is asked or told something.

use super::identity::Identity;
use super::strategy::WriteStrategy;
use crate::api::{UnknownFields, Verb};
use crate::pod::admit::{Accepted, Kept};
use crate::pod::model::Ownership;
use k8s_openapi::jiff::Timestamp;
use std::time::Duration;

/// The writer's settings that bear on a pod's requests.
#[derive(Clone)]
pub(crate) struct WriteOptions {
    pub(crate) ownership: Ownership,
    pub(crate) strategy: WriteStrategy,
    pub(crate) guard_writes: bool,
    pub(crate) delete_finished: bool,
}

impl WriteOptions {
    /// Whether such a write fails unless the pod is at the version that it was computed from.
    pub(crate) fn guard_the_version_of(&self, verb: Verb) -> bool {
        verb == Verb::MergePatch || (verb == Verb::Apply && self.guard_writes)
    }
}

/// All that the machine needs to know and does not keep.
pub(crate) struct Inputs<'a> {
    pub(crate) pod: &'a Identity,
    /// All that the agent has said of the pod.
    pub(crate) accepted: &'a Accepted,
    /// The same, packed for keeping.
    pub(crate) kept: &'a Kept,
    pub(crate) options: &'a WriteOptions,
    /// The node that the writer watches, if it watches one.
    pub(crate) node: Option<&'a str>,
    pub(crate) unknown_fields: UnknownFields,
    /// On a clock that never goes back, like every `Duration` that stands for a time here.
    pub(crate) now: Duration,
    pub(crate) wall: Timestamp,
}
