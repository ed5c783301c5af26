//! Everything that the agent has said of a pod so far, and each call that adds to it.
//!
//! A call returns a new value and changes none, so it can be run again if another comes between.

use super::admission::Admission;
use super::amend::{self, Amendment};
use super::doubt::Doubt;
use super::published::{Extent, Published, restated};
use super::runtime_state::RuntimeState;
use super::{combine, publish, record_probe, refused};
use crate::pod::kubelet::steps::PastFailures;
use crate::pod::model::phase::{FAILED, Phase, check_phase, is_terminal, terminal_phase};
use crate::pod::model::probe::{PendingProbe, Probe, ProbeKind};
use crate::pod::model::{Ownership, Refusal, Sandbox, Transition, conditions, size};
use k8s_openapi::api::core::v1::{PodCondition, PodStatus};
use k8s_openapi::jiff::Timestamp;
use std::sync::Arc;

/// How many foreign condition types are reported for one pod, and how much of each.
const FOREIGN_TYPES_KEPT: usize = 16;
const TYPE_BYTES: usize = 316;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Accepted {
    pub(crate) published: Option<Published>,
    /// The ending that `fail` fixed, which later statuses cannot change.
    pub(crate) failure: Option<Arc<Phase>>,
    /// The failure is the node's doing, and not the pod's.
    pub(crate) disrupted: bool,
    /// The pod had ended before `fail`, so the failure only repeats that ending.
    pub(crate) had_ended: bool,
    pub(crate) finished: bool,
    /// The last call gave a status, and was not a mere `fail` or `finish`.
    pub(crate) ends_with_a_status: bool,
    /// When `fail` or `finish` was first called.
    pub(crate) ended_at: Option<Timestamp>,
    /// Results for container IDs that the status does not have.
    pub(crate) probes: Vec<PendingProbe>,
    pub(crate) past_failures: PastFailures,
    /// The bad news in the statuses that were refused since the last accepted one.
    pub(crate) doubt: Option<Arc<Doubt>>,
    /// This is an earlier value, written while the latest is refused. Where it clashes with the
    /// server's status, that wins and nobody is told.
    pub(crate) is_fallback: bool,
    pub(crate) types: Option<Arc<ConditionTypes>>,
    /// Counts the calls that asked for a write whatever the server holds.
    pub(crate) forced: u64,
    /// Counts the calls that stored a value.
    pub(crate) serial: u64,
}

/// Condition types that need special care. Few pods have any, so they are kept apart.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ConditionTypes {
    /// Set or removed by a call of their own, which stands when a later status leaves them out.
    pub(crate) pinned: Vec<String>,
    /// Given, but never sent. The list only grows.
    foreign: Vec<String>,
}

/// The calls. A status that they are given has been through `prepare`.
impl Accepted {
    /// Takes `given` as the whole status.
    pub(crate) fn publish(
        &self,
        given: &Arc<PodStatus>,
        pod: &Admission<'_>,
    ) -> Result<Self, Refusal> {
        publish::publish(self, given, pod)
    }

    /// Takes what the runtime sees, and derives the rest.
    pub(crate) fn report(
        &self,
        given: &PodStatus,
        sandbox: Option<Sandbox>,
        pod: &Admission<'_>,
    ) -> Result<Self, Refusal> {
        combine::report(self, given, sandbox, pod)
    }

    /// Changes a part of the status.
    pub(crate) fn amend(
        &self,
        amendment: &Amendment,
        ownership: &Ownership,
        pod: &Admission<'_>,
    ) -> Result<Self, Refusal> {
        amend::amend(self, amendment, ownership, pod)
    }

    /// Records a probe's result. `None` if it changes nothing.
    pub(crate) fn probe(
        &self,
        container_id: &str,
        kind: ProbeKind,
        passed: bool,
        pod: &Admission<'_>,
    ) -> Option<Self> {
        record_probe::probe(self, container_id, Probe { kind, passed }, pod)
    }

    /// Keeps the bad news of a whole status that was refused. `None` if there is none that is new.
    pub(crate) fn doubting(
        &self,
        refused: &PodStatus,
        why: &Refusal,
        pod: &Admission<'_>,
    ) -> Option<Self> {
        refused::with_doubt(self, Doubt::of_published(refused), refused, why, pod)
    }

    /// As `doubting`, for a report.
    pub(crate) fn doubting_part(
        &self,
        refused: &PodStatus,
        why: &Refusal,
        pod: &Admission<'_>,
    ) -> Option<Self> {
        refused::with_doubt(self, refused::doubt_of_report(self, refused), refused, why, pod)
    }

    /// This status, no readier than `latest`. It is what may be said while `latest` is refused.
    pub(crate) fn no_readier_than(self, latest: &Self) -> Self {
        refused::no_readier_than(self, latest)
    }

    /// Fixes the outcome as Failed. An ending that the pod already has stands as it is.
    pub(crate) fn fail(
        &self,
        reason: &str,
        message: &str,
        pod: &Admission<'_>,
    ) -> Result<Self, Refusal> {
        let earlier = self.final_phase(pod);
        check_phase(earlier, Some(FAILED))?;
        size::check(reason.len() + message.len())?;
        let mut next = self.clone();
        next.failure.get_or_insert_with(|| {
            if let Some(published) = &mut next.published {
                published.before_end = published.last_live_phase();
            }
            next.had_ended = earlier.is_some();
            let own = || self.status().filter(|own| is_terminal(own)).map(Phase::of);
            let (reason, message) = (Some(reason.to_owned()), Some(message.to_owned()));
            let words = match earlier {
                Some(_) => pod.stored_end.cloned().or_else(own).unwrap_or_default(),
                None => Phase { phase: None, reason, message },
            };
            Arc::new(Phase { phase: Some(FAILED.to_owned()), ..words })
        });
        Ok(next.ended(pod))
    }

    /// As `fail`, for a failure that is the node's doing.
    pub(crate) fn evict(
        &self,
        reason: &str,
        message: &str,
        pod: &Admission<'_>,
    ) -> Result<Self, Refusal> {
        let disrupted = self.disrupted || self.final_phase(pod).is_none();
        Ok(Self { disrupted, ..self.fail(reason, message, pod)? })
    }

    pub(crate) fn finish(&self, pod: &Admission<'_>) -> Self {
        Self { finished: true, ..self.clone() }.ended(pod)
    }

    pub(crate) fn finish_with(
        &self,
        given: &Arc<PodStatus>,
        pod: &Admission<'_>,
    ) -> Result<Self, Refusal> {
        // The last exits must not be lost to a phase that someone else chose. That phase stands,
        // and an event tells of the clash.
        let is_overruled = self.is_overruled(given, pod);
        let pod = Admission { stored_end: pod.stored_end.filter(|_| !is_overruled), ..*pod };
        Ok(Self { ends_with_a_status: !is_overruled, ..self.publish(given, &pod)?.finish(&pod) })
    }

    fn ended(mut self, pod: &Admission<'_>) -> Self {
        self.ended_at.get_or_insert_with(pod.now);
        self.ends_with_a_status = false;
        restated(&self, pod)
    }
}

/// What the calls add up to.
impl Accepted {
    /// Whether `given` clashes with a terminal phase on the server that did not come from here.
    pub(crate) fn is_overruled(&self, given: &PodStatus, pod: &Admission<'_>) -> bool {
        let stored = pod.stored_end.and_then(|end| end.phase.as_deref());
        let own = self.final_phase(&Admission { stored_end: None, ..*pod });
        own.is_none() && check_phase(stored, given.phase.as_deref()).is_err()
    }

    /// The terminal phase that stands, if there is one.
    pub(crate) fn final_phase<'a>(&'a self, pod: &Admission<'a>) -> Option<&'a str> {
        match pod.stored_end.or(self.failure.as_deref()) {
            Some(end) => end.phase.as_deref(),
            None => {
                let by_finish = (self.finished && !pod.is_static).then_some(FAILED);
                self.status().and_then(terminal_phase).or(by_finish)
            }
        }
    }

    pub(super) fn probed(mut self, probed: bool) -> Self {
        self.published.iter_mut().for_each(|published| published.probed = probed);
        self
    }

    pub(crate) fn status(&self) -> Option<&PodStatus> {
        self.published.as_ref().map(|published| &*published.status)
    }

    /// Whether the status was given by `publish`.
    pub(crate) fn is_whole(&self) -> bool {
        self.published.as_ref().is_some_and(|published| published.extent == Extent::Whole)
    }

    pub(crate) fn reported(&self) -> Option<&RuntimeState> {
        self.published.as_ref()?.reported()
    }

    /// The conditions' values and times in a stored `status` that was composed from this.
    pub(crate) fn transitions_in(&self, status: &PodStatus) -> Box<[Transition]> {
        let transition = |condition: &PodCondition| {
            let published = self.published.as_ref()?.stamped(&condition.type_);
            Transition::of(condition, published.map_or(0, |(_, stamp)| stamp.flips))
        };
        conditions::list(status).iter().filter_map(transition).collect()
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

    /// Whether [`status`](Self::status) may show another readiness than the one that is written.
    pub(crate) fn readiness_is_unsure(&self) -> bool {
        self.doubt.is_some() || self.published.as_ref().is_some_and(Published::is_incomplete)
    }

    /// Whether [`status`](Self::status) is not enough to tell how urgent a change is.
    pub(crate) fn needs_composing(&self) -> bool {
        self.ended_at.is_some()
            || !self.probes.is_empty()
            || self.published.as_ref().is_some_and(|published| published.probed)
            || self.readiness_is_unsure()
    }

    pub(crate) fn forced(mut self) -> Self {
        self.forced += 1;
        self
    }

    pub(crate) fn pinned(&self) -> &[String] {
        self.types.as_ref().map_or(&[], |types| &types.pinned)
    }

    pub(crate) fn is_pinned(&self, type_: &str) -> bool {
        self.pinned().iter().any(|pinned| pinned == type_)
    }

    pub(crate) fn pin(&mut self, type_: &str) {
        if !self.is_pinned(type_) {
            Arc::make_mut(self.types.get_or_insert_default()).pinned.push(type_.to_owned());
        }
    }

    pub(crate) fn unpin(&mut self, is_released: impl Fn(&str) -> bool) {
        let has_any = self.pinned().iter().any(|type_| is_released(type_));
        if let Some(types) = self.types.as_mut().filter(|_| has_any) {
            Arc::make_mut(types).pinned.retain(|type_| !is_released(type_));
        }
    }

    /// The types of the conditions that were given and are never sent, in the order first seen.
    pub(crate) fn foreign_conditions(&self) -> &[String] {
        self.types.as_ref().map_or(&[], |types| &types.foreign)
    }

    pub(crate) fn noting_foreign(mut self, types: &[String]) -> Self {
        for type_ in types {
            let type_ = &type_[..type_.floor_char_boundary(TYPE_BYTES)];
            let known = self.foreign_conditions();
            if known.len() < FOREIGN_TYPES_KEPT && !known.iter().any(|known| known == type_) {
                Arc::make_mut(self.types.get_or_insert_default()).foreign.push(type_.to_owned());
            }
        }
        self
    }
}
