//! The status that the calls so far add up to, with the times of its conditions.

use super::accepted::Accepted;
use super::admission::Admission;
use super::carry::Carried;
use super::first_pass;
use super::runtime_state::RuntimeState;
use crate::pod::kubelet::{ending, gates};
use crate::pod::model::conditions::{self, READY};
use crate::pod::model::phase::{Phase, is_terminal, terminal_phase};
use crate::pod::model::stamps::{self, Stamp};
use k8s_openapi::api::core::v1::{PodCondition, PodStatus};
use k8s_openapi::jiff::Timestamp;
use std::sync::Arc;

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
    Reported(Arc<RuntimeState>),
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
    pub(crate) fn reported(&self) -> Option<&RuntimeState> {
        match &self.extent {
            Extent::Reported(reported) => Some(reported),
            Extent::Whole | Extent::Part => None,
        }
    }

    /// Whether the server's copy may still change its phase or its readiness.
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

/// The same status, derived and stamped again.
pub(super) fn restated(accepted: &Accepted, pod: &Admission<'_>) -> Accepted {
    match &accepted.published {
        Some(old) => {
            with_status(accepted, old.status.clone(), old.extent.clone(), old.carried.clone(), pod)
        }
        None => accepted.clone(),
    }
}

/// Takes a status that has passed the checks: derives what is derived, and stamps it.
pub(super) fn with_status(
    accepted: &Accepted,
    mut status: Arc<PodStatus>,
    extent: Extent,
    carried: Carried,
    pod: &Admission<'_>,
) -> Accepted {
    let previous = accepted.published.as_ref();
    if let Extent::Reported(reported) = &extent {
        first_pass::derive(reported, Arc::make_mut(&mut status), accepted, pod);
    }
    // Readiness gates are applied at the write. Here they count as open, or the caller's outdated
    // view of them would give Ready a new transition time.
    if let Some(open) = gates::ready_if_open(pod.spec, &status)
        && let Some(ready) = conditions::get_mut(Arc::make_mut(&mut status), READY)
    {
        conditions::restate(ready, open);
    }
    if let Some(end) = accepted.final_phase(pod).or(terminal_phase(&status))
        && ending::claims_readiness(&status)
    {
        ending::withdraw_readiness(Arc::make_mut(&mut status), end);
    }
    let ends_now = accepted.failure.is_none() && is_terminal(&status);
    let before_end = previous
        .and_then(|old| if ends_now { old.last_live_phase() } else { old.before_end.clone() });
    // If only setters have been called so far, this status may still give the start time.
    let is_open = |old: &Published| old.extent == Extent::Part && old.start_time == pod.tracked_at;
    let earlier_start = previous.filter(|old| !is_open(old)).map(|old| old.start_time);
    let given_start = status.start_time.as_ref().map(|time| time.0);
    let published = Published {
        stamps: stamps::follow(
            |type_| previous?.stamped(type_),
            accepted.readiness_is_unsure(),
            &status,
            pod.now,
        ),
        start_time: earlier_start.or(given_start).unwrap_or(pod.tracked_at),
        status,
        extent,
        carried,
        probed: previous.is_some_and(|old| old.probed),
        before_end,
    };
    Accepted {
        published: Some(published),
        failure: accepted.failure.clone(),
        probes: accepted.probes.clone(),
        past_failures: accepted.past_failures.clone(),
        doubt: accepted.doubt.clone(),
        types: accepted.types.clone(),
        ..*accepted
    }
}
