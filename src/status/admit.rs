//! Combines each call on a pod with what was accepted before.
//!
//! This runs on the caller's thread for every call, so these rules hold however many statuses
//! coalesce. The rules that need the server's status wait for `compose`.

use super::accepted::{Accepted, PendingProbe, Published};
use super::carry::{Carried, carry_fields};
use super::conditions::{self, READY};
use super::containers::{self, check_step, find};
use super::ending::{FAILED, Phase, as_lost, claims_readiness, is_terminal, withdraw_readiness};
use super::probe::{Probe, ProbeKind, derive_readiness};
use super::spec::{Kind, Spec};
use super::stamps::{self, Stamp};
use super::{MAX_STATUS_BYTES, Refusal};
use k8s_openapi::api::core::v1::{ContainerStatus, PodStatus};
use k8s_openapi::jiff::Timestamp;
use std::sync::Arc;

/// Probe results kept for containers that only the server may know, beyond two a container.
const SPARE_PROBES: usize = 16;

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
    /// Accepts `given`, which has been through `prepare`.
    pub(crate) fn publish(
        &self,
        given: &Arc<PodStatus>,
        pod: &Admission<'_>,
    ) -> Result<Self, Refusal> {
        if self.failure.is_some() && self.final_phase(pod) != Some(FAILED) {
            // The server turned out to have succeeded already, so `fail` never held.
            return Self { failure: None, ..self.clone() }.publish(given, pod);
        }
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
        let omits_some = containers::all(&status).count() < pod.spec.container_count();
        let is_open = |pending: &&PendingProbe| {
            omits_some && !containers::all(&status).any(|(_, found)| pending.probe.finds(found))
        };
        let kept = self.probes.iter().filter(is_open);
        let probes = kept
            .map(|pending| PendingProbe { decides_conditions: false, ..pending.clone() })
            .collect();
        let mut next = self.with_status(status, carried, probes, pod);
        (next.hidden_exits, next.ends_with_a_status) = (hidden_exits, true);
        Ok(next.probed(false))
    }

    /// This status, with each container unready that `latest` has unready. It is what may be said
    /// while `latest` is refused.
    pub(crate) fn no_readier_than(mut self, latest: &Self, now: Timestamp) -> Self {
        let unready =
            latest.status().into_iter().flat_map(containers::all).filter(|(_, found)| !found.ready);
        let is_ready_here = |id: &String| {
            self.status().is_none_or(|status| {
                containers::all(status)
                    .any(|(_, found)| found.ready && found.container_id.as_ref() == Some(id))
            })
        };
        let ids: Vec<_> = unready
            .filter_map(|(_, found)| found.container_id.clone())
            .filter(is_ready_here)
            .collect();
        self.probes.extend(ids.into_iter().map(|container_id| PendingProbe {
            probe: Probe { container_id, kind: ProbeKind::Readiness, passed: false },
            stamp: Stamp { at: now, flips: 0 },
            decides_conditions: true,
        }));
        self
    }

    fn probed(mut self, probed: bool) -> Self {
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

    pub(crate) fn finish_with(
        &self,
        given: &Arc<PodStatus>,
        pod: &Admission<'_>,
    ) -> Result<Self, Refusal> {
        Ok(Self { ends_with_a_status: true, ..self.publish(given, pod)?.finish(pod) })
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
                probe.apply(&mut status);
                let probed = published.probed || kind == ProbeKind::Readiness;
                if kind == ProbeKind::Readiness {
                    derive_readiness(&mut status, pod.spec);
                }
                let (carried, probes) = (published.carried.clone(), self.probes.clone());
                return Some(
                    self.with_status(Arc::new(status), carried, probes, pod).probed(probed),
                );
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
        if earlier
            .as_ref()
            .is_some_and(|earlier| earlier.probe.passed == passed && earlier.decides_conditions)
        {
            return None;
        }
        if next.probes.len() >= 2 * pod.spec.container_count() + SPARE_PROBES {
            next.probes.remove(0);
        }
        let stamp = Stamp {
            at: (pod.now)(),
            flips: earlier.is_some_and(|earlier| earlier.probe.passed != passed).into(),
        };
        next.probes.push(PendingProbe { probe, stamp, decides_conditions: true });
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
                let is_like = |(_, kept): &(Kind, ContainerStatus)| {
                    kept.name == old.name
                        && containers::terminated(kept).is_some()
                            == containers::terminated(old).is_some()
                };
                if containers::hides_exit(spec, kind, old, new) && !hidden.iter().any(is_like) {
                    hidden.push((kind, old.clone()));
                }
            }
        }
        Ok(hidden)
    }

    fn ended(mut self, pod: &Admission<'_>) -> Self {
        self.ended_at.get_or_insert_with(pod.now);
        self.ends_with_a_status = false;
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
            probed: previous.is_some_and(|old| old.probed),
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
