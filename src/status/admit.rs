//! Combines each call on a pod with what was accepted before.
//!
//! This runs on the caller's thread for every call, so these rules hold however many statuses
//! coalesce. The rules that need the server's status wait for `compose`.

use super::conditions::{self, READY};
use super::containers::{self, check_step, find};
use super::ending::{FAILED, Phase, as_lost, claims_readiness, is_terminal, withdraw_readiness};
use super::ownership::SHARED;
use super::probe::{Probe, ProbeKind};
use super::spec::{Kind, Spec};
use super::stamps::{self, Stamp};
use super::{MAX_STATUS_BYTES, Refusal};
use k8s_openapi::api::core::v1::{ContainerStatus, PodCondition, PodStatus};
use k8s_openapi::jiff::Timestamp;
use std::sync::Arc;

/// Probe results kept for containers that only the server may know, beyond two a container.
const SPARE_PROBES: usize = 16;

/// Everything that a pod's caller has said so far: the value in its slot.
#[derive(Clone, Debug, Default)]
pub(crate) struct Accepted {
    pub(super) published: Option<Published>,
    pub(super) failure: Option<Arc<Phase>>,
    pub(super) finished: bool,
    /// When `fail` or `finish` was first called.
    pub(super) ended_at: Option<Timestamp>,
    pub(super) probes: Vec<PendingProbe>,
    /// Exits that later statuses no longer show, and that still limit what may follow.
    hidden_exits: Vec<(Kind, ContainerStatus)>,
    /// Counts the calls that asked for a write whatever the server holds.
    pub(crate) forced: u64,
    /// Counts all calls.
    pub(crate) serial: u64,
}

#[derive(Clone, Debug)]
pub(super) struct Published {
    pub(super) status: Arc<PodStatus>,
    /// One for each of the status's conditions.
    pub(super) stamps: Box<[Stamp]>,
    pub(super) start_time: Timestamp,
    pub(super) carried: Carried,
    /// What to show while a terminal phase is held back.
    pub(super) before_end: Option<Arc<Phase>>,
}

impl Published {
    fn last_live_phase(&self) -> Option<Arc<Phase>> {
        let is_live = self.status.phase.is_some() && !is_terminal(&self.status);
        self.before_end.clone().or_else(|| is_live.then(|| Arc::new(Phase::of(&self.status))))
    }

    pub(super) fn stamped(&self, type_: &str) -> Option<(&PodCondition, Stamp)> {
        let mut all = conditions::list(&self.status).iter().zip(self.stamps.iter().copied());
        all.find(|(condition, _)| condition.type_ == type_)
    }
}

/// What the last publish left out, and so took from earlier ones.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Carried {
    pub(super) containers: Vec<String>,
    pub(super) pod_ips: bool,
    pub(super) host_ips: bool,
}

#[derive(Clone, Debug)]
pub(super) struct PendingProbe {
    pub(super) probe: Probe,
    pub(super) stamp: Stamp,
}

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

    pub(crate) fn has_pending_probes(&self) -> bool {
        !self.probes.is_empty()
    }

    pub(crate) fn forced(mut self) -> Self {
        self.forced += 1;
        self
    }

    /// Accepts `given`, which has been through `prepare`.
    pub(crate) fn publish(
        &self,
        given: &Arc<PodStatus>,
        pod: &Admission<'_>,
    ) -> Result<Self, Refusal> {
        if self.failure.is_none() {
            check_phase(self.final_phase(pod), given.phase.as_deref())?;
        }
        let (mut status, mut carried) = (given.clone(), Carried::default());
        if let Some(previous) = self.status() {
            for (kind, old) in containers::all(previous) {
                let in_spec = || {
                    pod.spec.container_count() == 0 || pod.spec.position(kind, &old.name).is_some()
                };
                if find(given, kind, &old.name).is_none() && in_spec() {
                    containers::put(Arc::make_mut(&mut status), kind, old.clone());
                    carried.containers.push(old.name.clone());
                }
            }
            carry_fields(previous, &mut status, &mut carried);
        }
        let hidden_exits = self.hidden_exits(&status, pod.spec)?;
        Ok(Self { hidden_exits, ..self.with_status(status, carried, Vec::new(), pod) })
    }

    /// Fixes the outcome as Failed. The first reason stands.
    pub(crate) fn fail(
        &self,
        reason: &str,
        message: &str,
        pod: &Admission<'_>,
    ) -> Result<Self, Refusal> {
        check_phase(self.final_phase(pod), Some(FAILED))?;
        let bytes = reason.len() + message.len();
        if bytes > MAX_STATUS_BYTES {
            return Err(Refusal::TooLarge { bytes });
        }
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

    pub(crate) fn finish(&self, pod: &Admission<'_>) -> Self {
        Self { finished: true, ..self.clone() }.ended(pod)
    }

    /// Records a probe's result. `None` if it changes nothing.
    pub(crate) fn probe(
        &self,
        container_id: &str,
        kind: ProbeKind,
        passed: bool,
        pod: &Admission<'_>,
    ) -> Option<Self> {
        let probe = Probe { container_id: container_id.to_owned(), kind, passed };
        if let Some(published) = &self.published {
            let known = || containers::all(&published.status).map(|(_, container)| container);
            if known().any(|container| probe.changes(container)) {
                let mut status = PodStatus::clone(&published.status);
                probe.apply(&mut status, pod.spec);
                return Some(self.with_status(
                    Arc::new(status),
                    published.carried.clone(),
                    self.probes.clone(),
                    pod,
                ));
            }
            if known().any(|container| probe.finds(container))
                || known().count() >= pod.spec.container_count()
            {
                return None;
            }
        }
        // The container may be in the server's status, which is the baseline for it.
        let mut next = self.clone();
        let same =
            |old: &PendingProbe| old.probe.container_id == container_id && old.probe.kind == kind;
        let earlier = next.probes.iter().position(same).map(|at| next.probes.remove(at));
        if earlier.as_ref().is_some_and(|earlier| earlier.probe.passed == passed) {
            return None;
        }
        if next.probes.len() >= 2 * pod.spec.container_count() + SPARE_PROBES {
            next.probes.remove(0);
        }
        let stamp = Stamp { at: (pod.now)(), flips: earlier.is_some().into() };
        next.probes.push(PendingProbe { probe, stamp });
        Some(next)
    }

    /// The terminal phase that stands, if there is one.
    pub(crate) fn final_phase<'a>(&'a self, pod: &Admission<'a>) -> Option<&'a str> {
        let published =
            self.status().filter(|status| is_terminal(status)).map(|status| &status.phase);
        let fixed = pod.stored_end.or(self.failure.as_deref()).map(|end| &end.phase);
        match fixed.or(published) {
            Some(phase) => phase.as_deref(),
            None => (self.finished && !pod.is_static).then_some(FAILED),
        }
    }

    /// Also refuses `next` if one of them forbids it.
    fn hidden_exits(
        &self,
        next: &PodStatus,
        spec: &Spec,
    ) -> Result<Vec<(Kind, ContainerStatus)>, Refusal> {
        let remembered = self.hidden_exits.iter().map(|(kind, old)| (*kind, old));
        let mut hidden = Vec::new();
        for (kind, old) in remembered.chain(self.status().into_iter().flat_map(containers::all)) {
            if let Some(new) = find(next, kind, &old.name) {
                let lost = self.finished.then(|| as_lost(old)).flatten();
                let old = lost.as_ref().unwrap_or(old);
                check_step(spec, kind, old, new)?;
                if containers::hides_exit(spec, kind, old, new) {
                    hidden.push((kind, old.clone()));
                }
            }
        }
        Ok(hidden)
    }

    fn ended(mut self, pod: &Admission<'_>) -> Self {
        self.ended_at.get_or_insert_with(pod.now);
        match &self.published {
            Some(old) => {
                self.with_status(old.status.clone(), old.carried.clone(), self.probes.clone(), pod)
            }
            None => self,
        }
    }

    fn with_status(
        &self,
        mut status: Arc<PodStatus>,
        carried: Carried,
        probes: Vec<PendingProbe>,
        pod: &Admission<'_>,
    ) -> Self {
        let previous = self.published.as_ref();
        // The gates are judged at the write, so the caller's view of them must stamp no change.
        if let Some(open) = conditions::ready_with_open_gates(pod.spec, &status)
            && let Some(ready) = conditions::get_mut(Arc::make_mut(&mut status), READY)
        {
            conditions::restate(ready, open);
        }
        let end =
            self.final_phase(pod).or(status.phase.as_deref().filter(|_| is_terminal(&status)));
        if let Some(end) = end.filter(|_| claims_readiness(&status)).map(str::to_owned) {
            withdraw_readiness(Arc::make_mut(&mut status), &end);
        }
        let ends_now = self.failure.is_none() && is_terminal(&status);
        let before_end = previous
            .and_then(|old| if ends_now { old.last_live_phase() } else { old.before_end.clone() });
        let given_start = status.start_time.as_ref().map(|time| time.0);
        let published = Published {
            stamps: stamps::follow(previous, &status, pod.now),
            start_time: previous
                .map(|old| old.start_time)
                .or(given_start)
                .unwrap_or(pod.tracked_at),
            status,
            carried,
            before_end,
        };
        let (failure, hidden_exits) = (self.failure.clone(), self.hidden_exits.clone());
        Self { published: Some(published), failure, probes, hidden_exits, ..*self }
    }
}

pub(super) fn check_phase(terminal: Option<&str>, published: Option<&str>) -> Result<(), Refusal> {
    match (terminal, published) {
        (Some(terminal), Some(published)) if terminal != published => Err(Refusal::PhaseIsFinal {
            terminal: terminal.to_owned(),
            published: published.to_owned(),
        }),
        _ => Ok(()),
    }
}

/// Gives `status` the fields that keep their last value. It is copied only if one is missing.
pub(super) fn carry_fields(
    previous: &PodStatus,
    status: &mut Arc<PodStatus>,
    carried: &mut Carried,
) {
    if status.phase.is_none() && previous.phase.is_some() {
        Arc::make_mut(status).phase.clone_from(&previous.phase);
    }
    if status.observed_generation < previous.observed_generation {
        Arc::make_mut(status).observed_generation = previous.observed_generation;
    }
    if status.pod_ips.is_none() && (previous.pod_ips.is_some() || previous.pod_ip.is_some()) {
        let status = Arc::make_mut(status);
        (status.pod_ip, status.pod_ips) = (previous.pod_ip.clone(), previous.pod_ips.clone());
        carried.pod_ips = true;
    }
    if status.host_ips.is_none() && (previous.host_ips.is_some() || previous.host_ip.is_some()) {
        let status = Arc::make_mut(status);
        (status.host_ip, status.host_ips) = (previous.host_ip.clone(), previous.host_ips.clone());
        carried.host_ips = true;
    }
    for type_ in SHARED {
        if let (None, Some(old)) =
            (conditions::get(status, type_), conditions::get(previous, type_))
        {
            conditions::put(Arc::make_mut(status), old.clone());
        }
    }
}
