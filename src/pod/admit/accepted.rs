//! Everything that a pod's caller has said so far.

use super::carry::Carried;
use super::doubt::Doubt;
use super::runtime_state::Reported;
use crate::pod::kubelet::steps::PastFailures;
use crate::pod::model::conditions;
use crate::pod::model::phase::{Phase, is_terminal};
use crate::pod::model::probe::PendingProbe;
use crate::pod::model::stamps::{Stamp, Transition};
use k8s_openapi::api::core::v1::{PodCondition, PodStatus};
use k8s_openapi::jiff::Timestamp;
use std::sync::Arc;

/// How many foreign condition types are reported for one pod, and how much of each.
const FOREIGN_TYPES_KEPT: usize = 16;
const TYPE_BYTES: usize = 316;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Accepted {
    pub(crate) published: Option<Published>,
    pub(crate) failure: Option<Arc<Phase>>,
    /// The failure is the node's doing, and not the pod's.
    pub(crate) disrupted: bool,
    pub(crate) finished: bool,
    /// No bare `fail` or `finish` has come since the last status.
    pub(crate) ends_with_a_status: bool,
    /// When `fail` or `finish` was first called.
    pub(crate) ended_at: Option<Timestamp>,
    pub(crate) probes: Vec<PendingProbe>,
    pub(crate) past_failures: PastFailures,
    /// The bad news in the statuses that were refused since the last accepted one.
    pub(crate) doubt: Option<Arc<Doubt>>,
    /// It stands in for a refused status, so where it clashes with the server's, it gives way.
    pub(crate) is_fallback: bool,
    pub(crate) types: Option<Arc<ConditionTypes>>,
    /// Counts the calls that asked for a write whatever the server holds.
    pub(crate) forced: u64,
    /// Counts the calls that stored a value.
    pub(crate) serial: u64,
}

/// Few pods have any, so these are kept apart.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ConditionTypes {
    /// Set or removed by a call of their own, which stands when a later status leaves them out.
    pub(crate) pinned: Vec<String>,
    /// Given, but never sent. The list only grows.
    foreign: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Published<S = Arc<PodStatus>> {
    pub(crate) status: S,
    pub(crate) extent: Extent,
    /// One for each of the status's conditions.
    pub(crate) stamps: Box<[Stamp]>,
    pub(crate) start_time: Timestamp,
    pub(crate) carried: Carried,
    /// Its readiness conditions come from a probe, and not from the caller.
    pub(crate) probed: bool,
    /// What to show while a terminal phase is held back.
    pub(crate) before_end: Option<Arc<Phase>>,
}

/// How much of the pod's status the caller has given.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Extent {
    /// By `publish`: what it lacks is cleared.
    Whole,
    /// By updates and setters alone: what it lacks is as the server has it.
    Part,
    /// By `report`: as `Part`, and the phase and the conditions are derived.
    Reported(Arc<Reported>),
}

impl<S> Published<S> {
    /// With the status in another form.
    pub(crate) fn map<T>(self, convert: impl FnOnce(S) -> T) -> Published<T> {
        let Self { status, extent, stamps, start_time, carried, probed, before_end } = self;
        Published {
            status: convert(status),
            extent,
            stamps,
            start_time,
            carried,
            probed,
            before_end,
        }
    }
}

impl Published {
    pub(crate) fn reported(&self) -> Option<&Reported> {
        match &self.extent {
            Extent::Reported(reported) => Some(reported),
            Extent::Whole | Extent::Part => None,
        }
    }

    /// Whether its phase and readiness may turn out otherwise beside the server's copy.
    pub(crate) fn is_incomplete(&self) -> bool {
        match &self.extent {
            Extent::Whole => false,
            Extent::Part => true,
            Extent::Reported(reported) => reported.is_incomplete,
        }
    }

    pub(crate) fn last_live_phase(&self) -> Option<Arc<Phase>> {
        let is_live =
            self.status.phase.is_some() && !is_terminal(&self.status) && !self.is_incomplete();
        self.before_end.clone().or_else(|| is_live.then(|| Arc::new(Phase::of(&self.status))))
    }

    pub(crate) fn stamped(&self, type_: &str) -> Option<(&PodCondition, Stamp)> {
        let mut all = conditions::list(&self.status).iter().zip(self.stamps.iter().copied());
        all.find(|(condition, _)| condition.type_ == type_)
    }
}

impl Accepted {
    pub(crate) fn status(&self) -> Option<&PodStatus> {
        self.published.as_ref().map(|published| &*published.status)
    }

    pub(crate) fn reported(&self) -> Option<&Reported> {
        self.published.as_ref()?.reported()
    }

    /// For a `status` that was composed from this, and that the server now holds.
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
    pub(crate) fn needs_the_server(&self) -> bool {
        !self.probes.is_empty() || self.readiness_is_unsure()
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
