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
    /// The pod's namespace.
    pub namespace: String,
    /// The pod's name.
    pub name: String,
    /// The pod's UID. For a static pod, this is the local UID, and not the UID of its mirror pod on
    /// the server.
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
    /// Whether this is a static pod. The status of a static pod is written to its mirror, which is
    /// whichever mirror pod on the server has the same name.
    pub(crate) is_static: bool,
    /// Whether the server might hold the pod as Ready, judging by what was known when the pod was
    /// tracked.
    pub(crate) may_be_ready: bool,
    pub(crate) created: Option<Timestamp>,
    pub(crate) tracked_at: Timestamp,
}

/// The spec of the pod that was given to `track`.
pub(crate) enum GivenSpec {
    /// The spec came from the server, in a pod with this resourceVersion. The version is 0 if it is
    /// not known.
    Stored(Spec, u64),
    /// The spec is from a static pod's manifest, and takes precedence over the spec of any mirror.
    /// A mirror may be left over from an earlier manifest, or have a container that a webhook
    /// added.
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
/// Both strategies give the same guarantees, need the same permissions and use the same field
/// manager. An agent may change from one to the other at any restart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WriteStrategy {
    /// A server-side apply of the writer's whole part of the status. `managedFields` then names the
    /// writer for all of those fields, so another client must force its apply to change any of
    /// them.
    #[default]
    Apply,
    /// A strategic merge patch of what changed, guarded by the pod's UID and resourceVersion. It
    /// costs the API server less CPU. `managedFields` names the writer only for the fields that the
    /// writer changed.
    Patch,
}

/// The writer's settings that bear on a pod's requests.
#[derive(Clone)]
pub(crate) struct WriteOptions {
    /// Which fields and conditions of a status are the writer's to write.
    pub(crate) ownership: StatusOwnership,
    pub(crate) strategy: WriteStrategy,
    /// Whether an apply names the resourceVersion that it was computed from, and so fails if the
    /// pod has changed since.
    pub(crate) guard_writes: bool,
    /// Whether the writer deletes a pod that is marked for deletion, once the agent has finished
    /// it.
    pub(crate) delete_finished: bool,
}

impl WriteOptions {
    /// Whether a write with this `verb` fails unless the pod is still at the version that the write
    /// was computed from.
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
    /// The status fields that this server is too old to know. Writes leave them out.
    pub(crate) unknown_fields: UnknownFields,
    /// The time on a clock that never goes back. Every `Duration` that stands for a time in this
    /// module is on that clock.
    pub(crate) now: Duration,
    /// The date and time, for the timestamps in a status.
    pub(crate) wall: Timestamp,
}
