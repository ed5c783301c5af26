//! What goes in and out of the state machine.

use super::pending_write::PendingWrite;
use crate::api::{ApiError, Obstacle, Verb};
use crate::pod::kubelet::ending::HeldPhase;
use crate::pod::model::ObservedPod;
use crate::pod::model::{Change, Refusal};
use std::{sync::Arc, time::Duration};

/// How a sync begins.
pub(crate) enum Next {
    Send(Request),
    /// It needs no request.
    Done(Conclusion),
}

pub(crate) enum Request {
    Get {
        namespace: String,
        name: String,
    },
    /// As `Get`, by a list. A node may make one whether or not the pod exists.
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
    /// With the parts of the request that are needed again.
    Written {
        verb: Verb,
        onto: Arc<ObservedPod>,
        write: Box<PendingWrite>,
        result: Result<ObservedPod, ApiError>,
    },
    /// Whether the pod is gone, and not held by a finalizer.
    Deleted(Result<bool, ApiError>),
}

/// How a sync ends.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Conclusion {
    /// The server holds all that may be sent.
    Stored,
    Refused(Refusal),
    /// The last call was a bare `fail` or `finish`, and is stored. The status before it is not.
    OnlyEnded {
        refusal: Refusal,
        is_deleted: bool,
    },
    /// The pod needs another sync.
    Again,
    /// Until this time, or until something is published or shown.
    Wait(Option<Duration>),
    /// It is tried again after a backoff.
    Failed(Obstacle),
    /// A webhook or a policy denied the delete. It is sent again after this long.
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
    Diverged,
    /// Another client keeps changing these fields.
    Contested(Vec<String>),
    PhaseHeld(HeldPhase),
    PhaseReleased,
    OnlySidecarsRun(Vec<String>),
    ConditionIgnored(String),
    /// The server knows `observedGeneration`, and has it switched off.
    GenerationDropped,
    /// This many calls were replaced by a later one before their sync.
    Coalesced(u64),
    /// A call needed no request.
    Suppressed,
    /// A write was made that no call caused.
    Repaired,
}

/// What becomes of a tracked pod when a watch shows that the server's pod is gone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Vanished {
    Gone,
    Deleted,
    /// It stays tracked: it waits for another mirror, or its next sync ends the delete that we sent.
    Stays,
}

/// A pod that needs a sync.
pub(crate) struct Due {
    /// Set if the sync will write or delete.
    pub(super) write: Option<Box<PendingWrite>>,
    pub(super) ends: bool,
}

impl Due {
    /// What the sync would change on the server, from which its urgency follows.
    pub(crate) fn change(&self) -> Option<Change<'_>> {
        let PendingWrite { stored, wanted, .. } = self.write.as_deref()?;
        let change = Change::new(&stored.typed, &wanted.typed);
        Some(change.acknowledging(stored.typed.start_time.is_none()).or_ending(self.ends))
    }
}
