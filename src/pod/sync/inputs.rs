//! What the state machine is given: the pod's identity, the writer's settings, and the time.

use crate::api::{UnknownFields, Verb};
use crate::pod::desired::PackedDesired;
use crate::pod::model::{Spec, StatusOwnership};
use k8s_openapi::jiff::Timestamp;
use std::{fmt, time::Duration};

/// Which pod something is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct PodId {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Its UID. For a static pod, the local one and not its mirror's.
    pub uid: String,
}

/// `namespace/name`.
impl fmt::Display for PodId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// What is fixed about a pod from the moment it is tracked.
pub(crate) struct PodIdentity {
    pub(crate) id: PodId,
    /// Its status goes to whichever mirror pod has its name.
    pub(crate) is_static: bool,
    /// The server may hold it as Ready, by what was known when it was tracked.
    pub(crate) may_be_ready: bool,
    pub(crate) created: Option<Timestamp>,
    pub(crate) tracked_at: Timestamp,
}

/// The spec of the pod that was given to `track`.
pub(crate) enum GivenSpec {
    /// It came from the server, in a pod with this resourceVersion. That is 0 if it is not known.
    Stored(Spec, u64),
    /// It is a static pod's, and counts for more than that of any mirror. A mirror may be left over
    /// from an earlier manifest, or have a container that a webhook added.
    Manifest(Spec),
}

impl GivenSpec {
    pub(crate) fn spec(&self) -> &Spec {
        match self {
            Self::Stored(spec, _) | Self::Manifest(spec) => spec,
        }
    }
}

/// The form of a pod's ordinary write.
///
/// Both keep every promise, need the same permissions and use the same field manager, and an agent
/// may change from one to the other at any restart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WriteStrategy {
    /// A server-side apply of the writer's whole part of the status. `managedFields` then names
    /// the writer for all of it, so another client's apply must be forced to change any.
    #[default]
    Apply,
    /// A strategic merge patch of what changed, guarded by the pod's UID and resourceVersion. It
    /// costs the API server less CPU. `managedFields` names the writer only for what it changed.
    Patch,
}

/// The writer's settings that bear on a pod's requests.
#[derive(Clone)]
pub(crate) struct WriteOptions {
    pub(crate) ownership: StatusOwnership,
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
    pub(crate) pod: &'a PodIdentity,
    pub(crate) desired: &'a PackedDesired,
    pub(crate) options: &'a WriteOptions,
    /// The node that the writer watches, if it watches one.
    pub(crate) node: Option<&'a str>,
    pub(crate) unknown_fields: UnknownFields,
    /// On a clock that never goes back, like every `Duration` that stands for a time here.
    pub(crate) now: Duration,
    pub(crate) wall: Timestamp,
}
