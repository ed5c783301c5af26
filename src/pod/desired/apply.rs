//! Applies one call that the agent makes, such as `report` or `finish`, to the desired status.
//!
//! A static pod is one that the agent runs from a local manifest. Its status is written to its
//! mirror, which is the pod that represents it on the server. Unlike other pods, a static pod can
//! start again after it has ended. Each such start begins a new *life*, with an empty status.

use super::call::{ContainerProbe, PodCall, StatusKind};
use super::combine::{check, combine, prepare};
use super::derive::{StatusBefore, derive};
use super::state::{DesiredStatus, EndedBy, LateRefusal, Mode, PodContext};
use crate::pod::kubelet::{implied_conditions, normalise, steps};
use crate::pod::model::containers::{self, Statuses, has_run, is_running, still_runs, terminated};
use crate::pod::model::phase::{FAILED, check_phase, is_terminal, terminal_phase};
use crate::pod::model::probe::ProbeKind;
use crate::pod::model::spec::Specs;
use crate::pod::model::{MAX_STATUS_BYTES, Refusal, conditions, size};
use k8s_openapi::api::core::v1::{ContainerStatus, PodStatus};
use std::mem;
use std::sync::Arc;

/// We keep probe results for containers that are not reported yet. The limit is two results for
/// each container in the spec, plus this many.
const SPARE_EARLY_PROBES: usize = 16;

impl DesiredStatus {
    /// Applies `call`, or refuses it. A refused call may still change the status in two ways. A
    /// container that the call shows stopped or unready becomes unready, and `finish_with` finishes
    /// the pod in any case.
    pub(super) fn apply(&mut self, call: PodCall, pod: &PodContext<'_>) -> Result<(), Refusal> {
        let fits = self.check_size(&call, pod);
        self.apply_if(fits, call, pod)
    }

    /// How large the status will be depends on what the call replaces and on what is derived. So a
    /// call that could exceed the limit is first tried on a copy.
    fn check_size(&self, call: &PodCall, pod: &PodContext<'_>) -> Result<(), Refusal> {
        let PodCall::Status(given, _) = call else { return Ok(()) };
        if size::of(given) + size::of(&self.status) <= MAX_STATUS_BYTES {
            return Ok(());
        }
        let mut trial = self.clone();
        match trial.apply_if(Ok(()), call.clone(), pod) {
            Ok(()) => size::check(size::of(&trial.status)),
            Err(_) => Ok(()),
        }
    }

    /// Applies `call`. `fits` is the result of the size check, and an error there refuses the call.
    fn apply_if(
        &mut self,
        fits: Result<(), Refusal>,
        call: PodCall,
        pod: &PodContext<'_>,
    ) -> Result<(), Refusal> {
        if pod.is_static && fits.is_ok() && self.starts_a_new_life_with(&call) {
            let life = self.notes.life.wrapping_add(1);
            *self = Self { tally: mem::take(&mut self.tally), ..Self::default() };
            self.notes.life = life;
        }
        if self.notes.mode == Mode::Stored {
            // The status still comes from the server, and the client that wrote it may not have
            // normalised it as we do.
            normalise::drop_containers_not_in_spec(&mut self.status, &Specs::of(pod.spec));
            normalise::normalise(&mut self.status, pod.spec);
        }
        let mut before = StatusBefore::take_from(&mut self.status);
        let outcome = match call {
            PodCall::Status(given, kind) => {
                let outcome = self.take_status(given, &kind, fits, pod);
                before.keeps_text = outcome.is_err() || !matches!(kind, StatusKind::Publish { .. });
                outcome
            }
            PodCall::Probe(result) => self.take_probe(result, pod),
            PodCall::Fail { reason, message, is_eviction } => {
                self.fail(reason, message, is_eviction)
            }
            PodCall::Finish => {
                self.notes.is_finished = true;
                self.notes.only_ends = true;
                Ok(())
            }
            PodCall::Force => {
                self.tally.forced += 1;
                Ok(())
            }
        };
        derive(self, before, pod);
        outcome
    }

    /// Takes from the `stored` status the containers and conditions that the agent has not given.
    /// This is used when the agent made too many calls before we read the pod. Those calls were
    /// applied to the status given to `track`, which may be stale, and they cannot be replayed.
    pub(super) fn fill_gaps_from(&mut self, stored: &Self, pod: &PodContext<'_>) {
        let Self { status, notes, .. } = self;
        // The spec may have been unknown until now.
        if matches!(notes.mode, Mode::Reported(_)) {
            normalise::sort_into_lists(status, &Specs::of(pod.spec));
        }
        let (seeded, mut taken) = (Statuses::of(status), Vec::new());
        for (kind, container) in containers::all(&stored.status) {
            let note = notes.containers.entry(&container.name);
            // If our copy shows the same run as the server's, keep our copy. A probe's result or an
            // update may have changed it.
            let is_same_run =
                seeded.named(&container.name).is_some_and(|it| still_runs(it, container));
            if !note.is_from_agent
                && !is_same_run
                && let Some(stored_note) = stored.notes.containers.get(&container.name)
            {
                note.clone_from(stored_note);
                taken.push((kind, container.clone()));
            }
        }
        containers::append(status, taken);
        normalise::drop_containers_not_in_spec(status, &Specs::of(pod.spec));
        normalise::normalise(status, pod.spec);
        if notes.mode != Mode::Published {
            let types = conditions::list(&stored.status).iter().map(|it| it.type_.as_str());
            conditions::copy_missing(
                status,
                &stored.status,
                types.filter(|it| !notes.is_pinned(it)),
            );
        }

        let before = StatusBefore::take_from(&mut self.status);
        for result in mem::take(&mut self.notes.early_probes) {
            // The call that gave this result has returned, so there is nobody to refuse.
            _ = self.take_probe(result, pod);
        }
        derive(self, before, pod);
    }

    /// Whether `call` shows that a static pod has started again. That happens when its manifest is
    /// put back after `finish`. It also happens when the terminal phase that we found on the mirror
    /// is left over from an earlier life.
    fn starts_a_new_life_with(&self, call: &PodCall) -> bool {
        let is_the_mirrors_end = self.was_ended_by_server() && !self.notes.is_failed;
        match call {
            PodCall::Status(_, StatusKind::Update(_)) => false,
            PodCall::Status(given, _) if is_terminal(given) => {
                is_the_mirrors_end && given.phase != self.status.phase
            }
            PodCall::Status(given, _) => {
                let is_alive = containers::all(given).any(|(_, one)| terminated(one).is_none());
                (is_alive && (self.notes.is_finished || is_the_mirrors_end))
                    || (is_the_mirrors_end && given.phase.is_some())
            }
            PodCall::Fail { .. } => {
                is_the_mirrors_end && terminal_phase(&self.status) != Some(FAILED)
            }
            PodCall::Probe(_) | PodCall::Finish | PodCall::Force => false,
        }
    }

    fn take_status(
        &mut self,
        mut given: PodStatus,
        kind: &StatusKind,
        fits: Result<(), Refusal>,
        pod: &PodContext<'_>,
    ) -> Result<(), Refusal> {
        prepare(&mut given, kind, self, pod);
        let then_finish = matches!(kind, StatusKind::Publish { then_finish: true });
        // Another client may have set a different terminal phase than this call gives. That phase
        // stands, but the containers' last exits must still be written. So `finish_with` is
        // accepted without its phase, and an `Event` tells the agent of the clash.
        let clash = check_phase(terminal_phase(&self.status), given.phase.as_deref()).err();
        let overruled = clash.filter(|_| self.was_ended_by_server());
        if then_finish && overruled.is_some() {
            (given.phase, given.reason, given.message) = (None, None, None);
        }

        let outcome = fits.and_then(|()| check(&given, kind, self, pod));
        match &outcome {
            Ok(()) => {
                self.tally.note_foreign_conditions(&given, pod.ownership);
                combine(given, kind, self, pod);
                self.notes.only_ends = overruled.is_some();
                if let Some(why) = overruled {
                    let late = LateRefusal { why, needs_new_status: false };
                    self.notes.late_refusal = Some(Arc::new(late));
                }
            }
            Err(why) => {
                self.keep_unready(&given, kind, pod);
                if overruled.as_ref() == Some(why) {
                    self.keep_exits(given, pod);
                }
                self.notes.only_ends |= then_finish;
            }
        }
        self.notes.is_finished |= then_finish;
        outcome
    }

    /// Remembers which containers a refused status shows stopped or unready.
    fn keep_unready(&mut self, refused: &PodStatus, kind: &StatusKind, pod: &PodContext<'_>) {
        let earlier = Statuses::of(&self.status);
        let has_restarted = |new: &ContainerStatus| {
            earlier.named(&new.name).is_some_and(|old| !still_runs(old, new))
        };
        self.notes.change_unready(|unready| {
            if matches!(kind, StatusKind::Report(_)) {
                // In a report, `ready: false` may only mean that readiness is left to the probes.
                unready.add(refused, pod.spec, |new| !new.ready && has_restarted(new));
            } else {
                unready.add(refused, pod.spec, |new| !new.ready);
                unready.add_conditions(refused);
            }
        });
    }

    /// Takes the exits from a status that was refused only for another client's terminal phase.
    fn keep_exits(&mut self, mut refused: PodStatus, pod: &PodContext<'_>) {
        let (specs, earlier) = (Specs::of(pod.spec), Statuses::of(&self.status));
        let mut exits = PodStatus::default();
        for (kind, new) in containers::all_mut(&mut refused) {
            let old = earlier.get(kind, &new.name);
            let note = self.notes.containers.get(&new.name);
            let past_failure = note.and_then(|note| note.past_failure.as_deref());
            if terminated(new).is_some()
                && old.is_none_or(|old| steps::check(&specs, kind, old, new).is_ok())
                && past_failure
                    .is_none_or(|past| steps::check_failure_stands(&specs, kind, past, new).is_ok())
            {
                containers::append(&mut exits, [(kind, mem::take(new))]);
            }
        }
        if containers::all(&exits).next().is_some() && size::of(&exits) <= MAX_STATUS_BYTES {
            combine(exits, &StatusKind::Update(Default::default()), self, pod);
        }
    }

    /// Applies the result of a readiness or startup probe.
    fn take_probe(&mut self, result: ContainerProbe, pod: &PodContext<'_>) -> Result<(), Refusal> {
        let Self { status, notes, .. } = self;
        let probe = result.probe;
        let name = notes.containers.find(&result.container).map(|note| note.name().to_owned());
        if name.is_none() && notes.containers.any_runs_with_no_id() {
            return Err(Refusal::UnknownContainer { container: result.container });
        }
        if probe.passed && probe.kind == ProbeKind::Readiness {
            notes.change_unready(|unready| unready.lift_for_probe(&result.container));
        }

        let found = containers::all_mut(status).find(|(_, one)| Some(&one.name) == name.as_ref());
        let container = found.map(|(_, container)| container);
        let Some(container) = container.filter(|one| has_run(one) || notes.mode == Mode::Published)
        else {
            self.keep_early_probe(result, pod);
            return Ok(());
        };
        let note = notes.containers.entry(&container.name);
        let readiness = note.readiness.after_probe(probe);
        let is_first_result = is_running(container) && readiness != note.readiness;
        let has_changed = match notes.mode {
            // `derive` sets the fields and the conditions.
            Mode::Reported(_) => false,
            // Another client may have set the stored Ready. So derive Ready again after a new
            // result, even if that result agrees with the container's status.
            Mode::Stored => probe.apply(container) || is_first_result,
            Mode::Published => probe.apply(container),
        };
        // A refused status may have cleared `ready` in the status alone. A failed probe then
        // changes no field, but must be noted, or the next report would make the container ready.
        let is_news = has_changed || note.readiness.contradicts(probe);
        if is_first_result && (is_news || notes.mode != Mode::Published) {
            note.readiness = readiness;
        }
        if has_changed && probe.kind == ProbeKind::Readiness {
            implied_conditions::derive_readiness(status, pod.spec);
            notes.has_given_readiness = true;
        }
        Ok(())
    }

    /// Keeps a probe result that came before the report of its container. The result is dropped if
    /// the agent uses `publish`, since the next published status gives `ready` and `started`
    /// itself.
    fn keep_early_probe(&mut self, result: ContainerProbe, pod: &PodContext<'_>) {
        let early = &mut self.notes.early_probes;
        if self.notes.mode == Mode::Published || early.contains(&result) {
            return;
        }
        early.retain(|old| !old.is_of_the_same_probe_as(&result));
        if early.len() >= 2 * pod.spec.container_count() + SPARE_EARLY_PROBES {
            early.remove(0);
        }
        early.push(result);
    }

    /// Applies `fail` or `evict`. A pod that has failed already keeps its own reason and message.
    fn fail(&mut self, reason: String, message: String, is_eviction: bool) -> Result<(), Refusal> {
        let Self { status, notes, .. } = self;
        check_phase(terminal_phase(status), Some(FAILED))?;
        if !is_terminal(status) {
            status.phase = Some(FAILED.to_owned());
            status.reason = Some(normalise::cut_reason(reason));
            status.message = Some(normalise::cut_message(message));
            notes.ended_by = Some(if is_eviction { EndedBy::Eviction } else { EndedBy::Fail });
            notes.names_phase = true;
        }
        notes.is_failed = true;
        notes.only_ends = true;
        Ok(())
    }
}
