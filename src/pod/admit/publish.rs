//! Combines each call on a pod with what was accepted before.
//!
//! This runs on the caller's thread for every call, so these rules hold however many statuses
//! coalesce. The rules that need the server's status wait for `compose`.

use super::accepted::{Accepted, Extent, Published};
use super::carry::{self, Carried};
use crate::pod::kubelet::ending::{self};
use crate::pod::kubelet::gates;
use crate::pod::kubelet::steps::{self, PastFailures};
use crate::pod::model::by_name::{Specs, Statuses};
use crate::pod::model::conditions::{self, READY};
use crate::pod::model::containers::{self, KILLED, terminated};
use crate::pod::model::phase::{FAILED, Phase, is_terminal, terminal_phase};
use crate::pod::model::spec::Spec;
use crate::pod::model::{Refusal, size, stamps};
use k8s_openapi::api::core::v1::PodStatus;
use k8s_openapi::jiff::Timestamp;
use std::borrow::Cow;
use std::sync::Arc;

/// What admission knows of the pod.
pub(crate) struct Admission<'a> {
    pub(crate) spec: &'a Spec,
    /// The first terminal phase seen on the server.
    pub(crate) stored_end: Option<&'a Phase>,
    pub(crate) tracked_at: Timestamp,
    pub(crate) is_static: bool,
    pub(crate) now: &'a dyn Fn() -> Timestamp,
}

impl Accepted {
    /// Accepts `given`, which has been through `prepare`, as the whole status.
    pub(crate) fn publish(
        &self,
        given: &Arc<PodStatus>,
        pod: &Admission<'_>,
    ) -> Result<Self, Refusal> {
        let base = self.base_for(given, pod)?;
        let mut status = given.clone();
        let mut carried = Carried::default();
        carry::release_addresses(&mut status);
        if let Some(previous) = base.status() {
            let specs = Specs::of(pod.spec);
            let statuses = Statuses::of(given);
            for (kind, old) in containers::all(previous) {
                let in_spec = || specs.are_unknown() || specs.get(kind, &old.name).is_some();
                if statuses.get(kind, &old.name).is_none() && in_spec() {
                    containers::append(Arc::make_mut(&mut status), [(kind, old.clone())]);
                    carried.containers.push(old.name.clone());
                }
            }
            carry::carry_fields(previous, &mut status, &mut carried);
            carry::carry_into_the_end(previous, &mut status);
            if is_terminal(previous) {
                Phase::of(previous).explain(Arc::make_mut(&mut status));
            }
            carry::carry_probe_times(previous, &mut status);
            let pinned = base.pinned().iter().map(String::as_str);
            carry::carry_conditions(previous, &mut status, pinned);
        }
        let past_failures = base.check_steps(&status, false, pod)?;
        let probes = base.probes_left_open_by(&status, pod.spec);
        let mut next = base.with_status(status, Extent::Whole, carried, pod);
        next.probes = probes;
        next.past_failures = past_failures;
        next.doubt = None;
        next.ends_with_a_status = true;
        next.unpin(|type_| conditions::get(given, type_).is_some());
        Ok(next.probed(false))
    }

    /// What `given` builds on, unless its size or its phase rules it out.
    pub(crate) fn base_for(
        &self,
        given: &PodStatus,
        pod: &Admission<'_>,
    ) -> Result<Cow<'_, Self>, Refusal> {
        size::check(size::of(given))?;
        let mut base = Cow::Borrowed(self);
        let is_alive = || containers::all(given).any(|(_, found)| terminated(found).is_none());
        if pod.is_static && self.finished && !is_terminal(given) && is_alive() {
            // Its manifest was put back. The UID is the same, and the life is a new one.
            let Self { forced, serial, .. } = *self;
            let fresh = Self { forced, serial, ..Self::default() };
            base = Cow::Owned(fresh.noting_foreign(self.foreign_conditions()));
        }
        if base.failure.is_some() && base.final_phase(pod) != Some(FAILED) {
            // The server turned out to have succeeded already, so `fail` never held.
            base.to_mut().failure = None;
            base.to_mut().disrupted = false;
        }
        if base.failure.is_none() {
            check_phase(base.final_phase(pod), given.phase.as_deref())?;
        }
        Ok(base)
    }

    /// Refuses `next` if a container of it may not follow what was accepted.
    pub(crate) fn check_steps(
        &self,
        next: &PodStatus,
        is_report: bool,
        pod: &Admission<'_>,
    ) -> Result<PastFailures, Refusal> {
        let Some(previous) = self.status() else {
            return Ok(PastFailures::default());
        };
        let specs = Specs::of(pod.spec);
        let next = Statuses::of(next);
        let are_lost = self.finished && ending::assumed_exit_code(self.final_phase(pod)) != 0;
        for (kind, old) in containers::all(previous) {
            let Some(new) = next.get(kind, &old.name) else { continue };
            if is_report && steps::is_init_rerun(kind, old, new) {
                continue;
            }
            steps::check(&specs, kind, old, new)?;
            if are_lost && terminated(old).is_none() {
                let mut lost = old.clone();
                ending::stop(&mut lost, KILLED);
                steps::check_failure_stands(&specs, kind, &lost, new)?;
            }
        }
        self.past_failures.after(previous, &next, &specs)
    }

    pub(crate) fn probed(mut self, probed: bool) -> Self {
        self.published.iter_mut().for_each(|published| published.probed = probed);
        self
    }

    /// Fixes the outcome as Failed. The first reason stands.
    pub(crate) fn fail(
        &self,
        reason: &str,
        message: &str,
        pod: &Admission<'_>,
    ) -> Result<Self, Refusal> {
        check_phase(self.final_phase(pod), Some(FAILED))?;
        size::check(reason.len() + message.len())?;
        let mut next = self.clone();
        next.failure.get_or_insert_with(|| {
            if let Some(published) = &mut next.published {
                published.before_end = published.last_live_phase();
            }
            let [phase, reason, message] =
                [FAILED, reason, message].map(|text| Some(text.to_owned()));
            Arc::new(Phase { phase, reason, message })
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
        Ok(Self { disrupted: true, ..self.fail(reason, message, pod)? })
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

    fn ended(mut self, pod: &Admission<'_>) -> Self {
        self.ended_at.get_or_insert_with(pod.now);
        self.ends_with_a_status = false;
        self.restated(pod)
    }

    /// The same status, derived and stamped again.
    pub(crate) fn restated(&self, pod: &Admission<'_>) -> Self {
        match &self.published {
            Some(old) => {
                self.with_status(old.status.clone(), old.extent.clone(), old.carried.clone(), pod)
            }
            None => self.clone(),
        }
    }

    /// Takes a status that has passed the checks: derives what is derived, and stamps it.
    pub(crate) fn with_status(
        &self,
        mut status: Arc<PodStatus>,
        extent: Extent,
        carried: Carried,
        pod: &Admission<'_>,
    ) -> Self {
        let previous = self.published.as_ref();
        if let Extent::Reported(reported) = &extent {
            reported.derive_at_admission(Arc::make_mut(&mut status), self, pod);
        }
        // The gates are judged at the write, so the caller's view of them must stamp no change.
        if let Some(open) = gates::ready_if_open(pod.spec, &status)
            && let Some(ready) = conditions::get_mut(Arc::make_mut(&mut status), READY)
        {
            conditions::restate(ready, open);
        }
        if let Some(end) = self.final_phase(pod).or(terminal_phase(&status))
            && ending::claims_readiness(&status)
        {
            ending::withdraw_readiness(Arc::make_mut(&mut status), end);
        }
        let ends_now = self.failure.is_none() && is_terminal(&status);
        let before_end = previous
            .and_then(|old| if ends_now { old.last_live_phase() } else { old.before_end.clone() });
        // A setter that came first says nothing of the start.
        let is_open =
            |old: &Published| old.extent == Extent::Part && old.start_time == pod.tracked_at;
        let earlier_start = previous.filter(|old| !is_open(old)).map(|old| old.start_time);
        let given_start = status.start_time.as_ref().map(|time| time.0);
        let published = Published {
            stamps: stamps::follow(
                |type_| previous?.stamped(type_),
                self.readiness_is_unsure(),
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
        Self {
            published: Some(published),
            failure: self.failure.clone(),
            probes: self.probes.clone(),
            past_failures: self.past_failures.clone(),
            doubt: self.doubt.clone(),
            types: self.types.clone(),
            ..*self
        }
    }
}

pub(crate) fn check_phase(terminal: Option<&str>, published: Option<&str>) -> Result<(), Refusal> {
    match (terminal, published) {
        (Some(terminal), Some(published)) if terminal != published => Err(Refusal::PhaseIsFinal {
            terminal: terminal.to_owned(),
            published: published.to_owned(),
        }),
        _ => Ok(()),
    }
}
