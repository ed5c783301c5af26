//! What goes in and out of the state machine.
//!
//! A *sync* is one turn that the scheduler gives to a pod, and makes at most one request. A *call*
//! is a change that the agent makes to the pod's desired status, such as `report` or `finish`.

use super::pending_write::PendingWrite;
use crate::api::{ApiError, Obstacle, Verb};
use crate::pod::kubelet::ending::HeldPhase;
use crate::pod::model::ObservedPod;
use crate::pod::model::{Change, Refusal};
use std::{sync::Arc, time::Duration};

/// How a sync begins.
pub(crate) enum Next {
    Send(Request),
    /// The sync needs no request.
    Done(Conclusion),
}

pub(crate) enum Request {
    Get {
        namespace: String,
        name: String,
    },
    /// Reads the pod as `Get` does, but with a list request. A node is allowed to list whether or
    /// not the pod exists.
    Find {
        namespace: String,
        name: String,
        node: Option<String>,
    },
    Write {
        verb: Verb,
        onto: Arc<ObservedPod>,
        body: Vec<u8>,
        write: Box<PendingWrite>,
    },
    Delete(Arc<ObservedPod>),
}

pub(crate) enum Response {
    Read(Result<ObservedPod, ApiError>),
    /// The answer to a write, with the parts of the request that are needed to handle it. `onto` is
    /// the version of the pod that the write was computed from.
    Written {
        verb: Verb,
        onto: Arc<ObservedPod>,
        write: Box<PendingWrite>,
        result: Result<ObservedPod, ApiError>,
    },
    /// The answer to a delete: true if the pod is gone, and false if a finalizer still holds it.
    Deleted(Result<bool, ApiError>),
}

/// How a sync ends.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Conclusion {
    /// The server holds all that may be sent.
    Stored,
    Refused(Refusal),
    /// The last call was a `fail` or `finish` that gave no status, and the pod's end is stored. The
    /// status that the agent gave before that call was refused.
    OnlyEnded {
        refusal: Refusal,
        is_deleted: bool,
    },
    /// The pod needs another sync.
    Again,
    /// The pod waits until this time, or without a limit if there is no time. A call or a watch
    /// event can end the wait sooner.
    Wait(Option<Duration>),
    /// The sync failed, and is tried again after a backoff.
    Failed(Obstacle),
    /// A webhook or a policy denied the delete. The delete is sent again after this long.
    Denied(Obstacle, Duration),
    /// Someone else deleted or replaced the pod.
    Gone,
    /// Our delete went through. `stored` says whether the last status was stored before it.
    Deleted {
        stored: bool,
    },
}

/// Something for the agent's events or for the statistics.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Notice {
    Refused(Refusal),
    NotPermitted(Obstacle),
    /// The server accepted a write, but stored something other than what was sent.
    Diverged,
    /// Another client keeps changing these fields.
    Contested(Vec<String>),
    /// The terminal phase is held back, because containers are still reported as running.
    PhaseHeld(HeldPhase),
    /// The terminal phase is no longer held back.
    PhaseReleased,
    /// These sidecars still run, with no container left to serve.
    OnlySidecarsRun(Vec<String>),
    /// The agent gave a condition of this type, which belongs to another owner and is not written.
    ConditionIgnored(String),
    /// The server accepts `observedGeneration` but does not store it, because the feature is off.
    GenerationDropped,
    /// This many calls were replaced by a later one before their sync.
    Coalesced(u64),
    /// A call needed no request.
    Suppressed,
    /// A write was made that no call caused, such as one that undoes another client's change.
    Repaired,
}

/// What becomes of a tracked pod when a watch shows that the server's pod is gone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Vanished {
    Gone,
    Deleted,
    /// The pod stays tracked. Either it is a static pod, which waits for its next mirror pod, or we
    /// have sent a delete, and the next sync reports that the delete went through.
    Stays,
}

/// A pod that needs a sync.
pub(crate) struct Due {
    /// Set if the sync will write or delete.
    pub(super) write: Option<Box<PendingWrite>>,
    /// Whether the pod is marked for deletion and the agent has finished it.
    pub(super) ends: bool,
}

impl Due {
    /// What the sync would change on the server. The urgency of the sync is worked out from this.
    pub(crate) fn change(&self) -> Option<Change<'_>> {
        let PendingWrite { stored, wanted, .. } = self.write.as_deref()?;
        let change = Change::new(&stored.typed, &wanted.typed);
        Some(change.acknowledging(stored.typed.start_time.is_none()).or_ending(self.ends))
    }
}
