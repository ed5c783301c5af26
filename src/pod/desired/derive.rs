//! Derives the rest of the desired status after each call that the agent makes: the containers'
//! readiness, the phase, the conditions and their transition times. Running `derive` a second time
//! would change nothing.
//!
//! A *pinned* condition is one that the agent set or removed directly, as with `set_condition`.

use super::state::{DesiredStatus, EndedBy, Mode, Notes, PodContext, Reports};
use super::unready::withhold_readiness;
use crate::pod::kubelet::implied_phase::{self, Circumstances, RESTARTING_ALL};
use crate::pod::kubelet::{addresses, ending, gates, implied_conditions, normalise};
use crate::pod::model::conditions::{
    self, ALL_RESTARTING, DISRUPTION_TARGET, POD_SCHEDULED, READY, SANDBOX_READY,
};
use crate::pod::model::containers::{self, has_run, has_unknown_exit, is_running, terminated};
use crate::pod::model::phase::{FAILED, Phase, is_terminal, terminal_phase};
use crate::pod::model::spec::{ContainerKind, Specs};
use crate::pod::model::{Sandbox, transitions};
use k8s_openapi::api::core::v1::{PodCondition, PodStatus};
use std::sync::Arc;

/// The parts of the status before a call that `derive` needs to compare with.
pub(super) struct StatusBefore {
    phase: Phase,
    conditions: Vec<PodCondition>,
    /// Whether the earlier reason and message stay if the call gave none. It is false after a
    /// `publish`, which clears them in that case.
    pub(super) keeps_text: bool,
}

impl StatusBefore {
    /// Copies the phase and conditions, and moves the reason and the message out of `status`.
    /// `derive` puts those two back if they still apply.
    pub(super) fn take_from(status: &mut PodStatus) -> Self {
        let (reason, message) = (status.reason.take(), status.message.take());
        Self {
            phase: Phase { phase: status.phase.clone(), reason, message },
            conditions: conditions::list(status).to_vec(),
            keeps_text: true,
        }
    }
}

pub(super) fn derive(desired: &mut DesiredStatus, before: StatusBefore, pod: &PodContext<'_>) {
    let DesiredStatus { status, notes, .. } = desired;
    let specs = Specs::of(pod.spec);
    if let Mode::Reported(reports) = notes.mode {
        derive_containers(status, notes, reports, &specs, pod);
    }
    let is_overridden = notes.unready.as_ref().is_some_and(|it| it.apply(status, &specs));

    derive_phase(status, notes, pod);
    if is_terminal(status) && !before.phase.is_terminal() {
        notes.ended_by.get_or_insert(EndedBy::Agent);
        notes.live_phase = Some(Arc::new(before.phase.clone()));
    }
    keep_text(status, before.phase, before.keeps_text, notes.mode);
    if notes.is_finished {
        stop_containers(status, notes, &specs);
    }
    if let Mode::Reported(reports) = notes.mode {
        derive_conditions(status, notes, reports, pod);
    }
    end_conditions(status, notes);
    if is_overridden {
        withhold_readiness(status, pod.spec);
    }
    // Treat all readiness gates as True here, since the write applies their real values. Otherwise
    // an agent that publishes Ready from an outdated copy of the gates would give Ready a new
    // transition time.
    if let Some(open) = gates::ready_if_open(pod.spec, status)
        && let Some(ready) = conditions::get_mut(status, READY)
    {
        conditions::restate(ready, open);
    }
    transitions::stamp(status, &before.conditions, pod.now);
    notes.containers.refresh(status);
}

/// Sets each container's `started` and `ready`. Also adds what the kubelet takes from the spec: the
/// addresses of a pod on the host's network, and a waiting status for each unreported container.
fn derive_containers(
    status: &mut PodStatus,
    notes: &mut Notes,
    reports: Reports,
    specs: &Specs<'_>,
    pod: &PodContext<'_>,
) {
    derive_started_and_ready(status, notes, specs);
    addresses::copy_host_addresses(status, pod.spec);
    if is_terminal(status) {
        // The pod has ended, so add no waiting status for containers that will never start.
        return;
    }
    normalise::add_missing(status, pod.spec, ContainerKind::Init);
    normalise::add_missing(status, pod.spec, ContainerKind::Regular);
    if status.observed_generation >= pod.spec.generation {
        normalise::add_missing(status, pod.spec, ContainerKind::Ephemeral);
    }
    if specs.may_restart_all && !reports.is_deleting && !notes.is_finished {
        mark_for_restart_of_all(status, notes, specs);
    }
}

fn derive_started_and_ready(status: &mut PodStatus, notes: &Notes, specs: &Specs<'_>) {
    for (kind, container) in containers::all_mut(status) {
        // A placeholder or a stored exit stays as it is until the agent reports that container.
        if let Some(note) = notes.containers.get(&container.name)
            && (note.is_from_agent || is_running(container))
        {
            note.readiness.apply(kind, container, specs.get(kind, &container.name));
        }
    }
}

/// When an exit matches a `RestartAllContainers` rule, every container that has run must run again.
///
/// The exit that matched disappears from the status as soon as its container restarts, which may be
/// before the other containers restart. So we give the other containers' exits the reason
/// `RestartingAllContainers`, as the kubelet does. That reason tells the phase rules,
/// `should_restart` and a restarted agent that those exits are not final.
fn mark_for_restart_of_all(status: &mut PodStatus, notes: &mut Notes, specs: &Specs<'_>) {
    let matches_the_rule = |kind, name: &str, exit_code| {
        specs.get(kind, name).is_some_and(|spec| spec.restarts_all(exit_code))
    };
    let begins_now = containers::all(status).any(|(kind, container)| {
        terminated(container)
            .is_some_and(|exit| matches_the_rule(kind, &container.name, exit.exit_code))
            && notes.containers.get(&container.name).is_some_and(|note| !note.must_restart)
    });
    for (kind, container) in containers::all_mut(status) {
        let note = notes.containers.entry(&container.name);
        note.must_restart |= begins_now && kind != ContainerKind::Ephemeral && has_run(container);
        if note.must_restart
            && let Some(exit) = containers::last_exit_mut(container)
            && !matches_the_rule(kind, note.name(), exit.exit_code)
        {
            exit.reason = Some(RESTARTING_ALL.to_owned());
        }
    }
}

/// Derives the phase. A terminal phase never changes. `finish` always leads to a terminal phase,
/// unless the pod is static, since a static pod may start again.
fn derive_phase(status: &mut PodStatus, notes: &mut Notes, pod: &PodContext<'_>) {
    if is_terminal(status) {
        return;
    }
    let phase = if notes.is_finished && !pod.is_static {
        notes.names_phase = false;
        let by_the_exits = implied_phase::outcome(pod.spec, status, true);
        by_the_exits.filter(|_| notes.mode != Mode::Published).unwrap_or(FAILED)
    } else if let Mode::Reported(reports) = notes.mode {
        let past_init = reports.past_init.or(reports.seems_past_init);
        let known = Circumstances { terminating: reports.is_deleting, past_init };
        if !notes.is_finished {
            implied_phase::derive(pod.spec, status, known)
        } else if containers::all(status).any(|(_, one)| has_unknown_exit(one)) {
            // The exits that `finish` assumed must not end a static pod.
            return;
        } else {
            let by_the_exits = implied_phase::outcome(pod.spec, status, false);
            by_the_exits.unwrap_or_else(|| implied_phase::derive(pod.spec, status, known))
        }
    } else {
        return;
    };
    if status.phase.as_deref() != Some(phase) {
        status.phase = Some(phase.to_owned());
    }
}

/// Puts back the earlier reason and message, where the call gave none and they still hold.
fn keep_text(status: &mut PodStatus, before: Phase, keeps_text: bool, mode: Mode) {
    let phase_has_changed = before.phase.is_some() && before.phase != status.phase;
    if before.is_terminal() {
        before.fill_in_text(status);
    } else if keeps_text && !(matches!(mode, Mode::Reported(_)) && phase_has_changed) {
        status.reason = status.reason.take().or(before.reason);
        status.message = status.message.take().or(before.message);
    }
    status.reason.take_if(|text| text.is_empty());
    status.message.take_if(|text| text.is_empty());
}

/// After `finish`, every container that has run has an exit.
pub(super) fn stop_containers(status: &mut PodStatus, notes: &Notes, specs: &Specs<'_>) {
    let exit_code = ending::assumed_exit_code(status.phase.as_deref());
    for (kind, container) in containers::all_mut(status) {
        let note = notes.containers.get(&container.name);
        let past_failure = note.and_then(|note| note.past_failure.as_deref());
        ending::stop(container, kind, exit_code, past_failure, specs);
    }
    if matches!(notes.mode, Mode::Reported(_)) {
        // An init container that has just been given exit code 0 now counts as ready.
        derive_started_and_ready(status, notes, specs);
    }
    ending::give_up_resizing(status);
}

pub(super) fn derive_conditions(
    status: &mut PodStatus,
    notes: &Notes,
    reports: Reports,
    pod: &PodContext<'_>,
) {
    let ended_in = ended_in(status, notes);
    let phase = ended_in.unwrap_or_default();
    let runs = containers::any_running(status);
    let sandbox_is_ready = match reports.sandbox {
        _ if notes.is_finished => false,
        Some(sandbox) => sandbox != Sandbox::NotReady,
        None => runs || (ended_in.is_none() && conditions::is_true(status, SANDBOX_READY)),
    };
    let mut sandbox = conditions::new(SANDBOX_READY, sandbox_is_ready, None, None);
    // Only the agent knows why the sandbox is in this state. So keep the reason and message that
    // the agent gave, for as long as the condition's value stays the same.
    if let Some(given) = conditions::get(status, SANDBOX_READY)
        && given.status == sandbox.status
    {
        sandbox.reason.clone_from(&given.reason);
        sandbox.message.clone_from(&given.message);
    }
    let all_restarting = pod
        .spec
        .may_restart_all()
        .then(|| implied_conditions::all_restarting(pod.spec, status, phase));
    let derived = [sandbox]
        .into_iter()
        .chain(implied_conditions::all(pod.spec, status, phase))
        .chain([conditions::new(POD_SCHEDULED, true, None, None)])
        .chain(all_restarting);
    for mut condition in derived {
        let may_be_pinned = [SANDBOX_READY, ALL_RESTARTING].contains(&&*condition.type_);
        if !(may_be_pinned && notes.is_pinned(&condition.type_)) {
            condition.observed_generation = status.observed_generation;
            conditions::put(status, condition);
        }
    }
    // Put PodScheduled last, as the kubelet does. It would otherwise be first, since the scheduler
    // added it before any other condition.
    conditions::list_mut(status).sort_by_key(|condition| condition.type_ == POD_SCHEDULED);
    if ended_in.is_some() && !runs {
        ending::give_up_resizing(status);
    }
}

/// If the pod has ended, makes it unready, and adds DisruptionTarget after an eviction. This
/// applies to conditions that the agent gave as well as to derived ones.
fn end_conditions(status: &mut PodStatus, notes: &Notes) {
    let Some(phase) = ended_in(status, notes) else { return };
    let may_be_held = containers::any_running(status) && notes.ended_by != Some(EndedBy::Server);
    if may_be_held
        && conditions::get(status, READY).is_none()
        && let Some(ready) = implied_conditions::ended(READY, phase)
    {
        // The terminal phase is not written while containers still run. Until then, only
        // Ready=False shows that the pod is ending, so add it if the agent gave no Ready.
        conditions::put(status, ready);
    }
    ending::withdraw_readiness(status, phase);
    if notes.ended_by == Some(EndedBy::Eviction) {
        let (reason, message) = (Some("TerminationByKubelet"), status.message.clone());
        let mut target = conditions::new(DISRUPTION_TARGET, true, reason, message);
        target.observed_generation = status.observed_generation;
        conditions::put(status, target);
    }
}

/// The terminal phase from which to derive the conditions, if the pod is over. A finished static
/// pod may keep a phase such as Running. It counts as Failed here, so that it is not ready.
fn ended_in(status: &PodStatus, notes: &Notes) -> Option<&'static str> {
    terminal_phase(status).or(notes.is_finished.then_some(FAILED))
}
