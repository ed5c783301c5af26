//! The value in a pod's slot.

use super::carry::Carried;
use super::conditions;
use super::ending::{Phase, is_terminal};
use super::probe::Probe;
use super::spec::Kind;
use super::stamps::Stamp;
use k8s_openapi::api::core::v1::{ContainerStatus, PodCondition, PodStatus};
use k8s_openapi::jiff::Timestamp;
use std::sync::Arc;

/// Everything that a pod's caller has said so far: the value in its slot.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Accepted {
    pub(super) published: Option<Published>,
    pub(super) failure: Option<Arc<Phase>>,
    pub(super) finished: bool,
    /// No bare `fail` or `finish` has come since the last status.
    pub(super) ends_with_a_status: bool,
    /// When `fail` or `finish` was first called.
    pub(super) ended_at: Option<Timestamp>,
    pub(super) probes: Vec<PendingProbe>,
    /// Exits that later statuses no longer show, and that still limit what may follow.
    pub(super) hidden_exits: Vec<(Kind, ContainerStatus)>,
    /// Counts the calls that asked for a write whatever the server holds.
    pub(crate) forced: u64,
    /// Counts all calls.
    pub(crate) serial: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Published {
    pub(super) status: Arc<PodStatus>,
    /// One for each of the status's conditions.
    pub(super) stamps: Box<[Stamp]>,
    pub(super) start_time: Timestamp,
    pub(super) carried: Carried,
    /// Its readiness conditions come from a probe, and not from the caller.
    pub(super) probed: bool,
    /// What to show while a terminal phase is held back.
    pub(super) before_end: Option<Arc<Phase>>,
}

impl Published {
    pub(super) fn last_live_phase(&self) -> Option<Arc<Phase>> {
        let is_live = self.status.phase.is_some() && !is_terminal(&self.status);
        self.before_end.clone().or_else(|| is_live.then(|| Arc::new(Phase::of(&self.status))))
    }

    pub(super) fn stamped(&self, type_: &str) -> Option<(&PodCondition, Stamp)> {
        let mut all = conditions::list(&self.status).iter().zip(self.stamps.iter().copied());
        all.find(|(condition, _)| condition.type_ == type_)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct PendingProbe {
    pub(super) probe: Probe,
    pub(super) stamp: Stamp,
    /// False once a later publish has given the conditions.
    pub(super) decides_conditions: bool,
}

impl Accepted {
    pub(crate) fn status(&self) -> Option<&PodStatus> {
        self.published.as_ref().map(|published| &*published.status)
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.finished
    }

    /// Whether this is the first to have been failed, or the first to have been finished.
    pub(crate) fn ends_after(&self, previous: &Self) -> bool {
        self.finished != previous.finished || self.failure.is_some() != previous.failure.is_some()
    }

    pub(crate) fn ends_with_a_status(&self) -> bool {
        self.ends_with_a_status
    }

    pub(crate) fn has_pending_probes(&self) -> bool {
        !self.probes.is_empty()
    }

    pub(crate) fn forced(mut self) -> Self {
        self.forced += 1;
        self
    }
}
