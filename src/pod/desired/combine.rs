//! Checks the status that the agent gives in a `report`, `publish` or `update`, and merges it into
//! the desired status.
//!
//! The steps are `prepare`, `check` and `combine`, in that order. Only `combine` changes the
//! desired status, so a call that `check` refuses changes nothing here.
//!
//! A static pod's status is written to its mirror, which is the pod that represents it on the
//! server. A *pinned* condition is one that the agent set or removed directly, as with
//! `set_condition`. A later status that leaves a pinned condition out does not change it.

use super::call::{Edit, StatusKind};
use super::state::{DesiredStatus, EndedBy, Mode, Notes, PodContext, Reports};
use crate::pod::kubelet::implied_phase::past_init_as_stored;
use crate::pod::kubelet::readiness::Readiness;
use crate::pod::kubelet::{addresses, normalise, runs, steps};
use crate::pod::model::conditions::{self, DERIVED, READINESS, SANDBOX_READY};
use crate::pod::model::containers::{
    self, Statuses, earlier_exit, has_unknown_exit, is_assumed, is_new_run, is_running, still_runs,
    terminated,
};
use crate::pod::model::ownership::SHARED;
use crate::pod::model::phase::{FAILED, SUCCEEDED, check_phase, is_terminal, terminal_phase};
use crate::pod::model::spec::{ContainerKind, Specs};
use crate::pod::model::{Refusal, Sandbox};
use k8s_openapi::api::core::v1::{ContainerStatus, PodStatus};
use std::mem;

/// Whether the phase and conditions are derived after a call of this kind.
fn derives(kind: &StatusKind, desired: &DesiredStatus) -> bool {
    match kind {
        StatusKind::Report(_) => true,
        StatusKind::Publish { .. } => false,
        StatusKind::Update(_) => desired.is_reported(),
    }
}

/// Normalises `given`, and fills in what an agent need not remember, such as a container's
/// `lastState`.
pub(super) fn prepare(
    given: &mut PodStatus,
    kind: &StatusKind,
    desired: &DesiredStatus,
    pod: &PodContext<'_>,
) {
    let specs = Specs::of(pod.spec);
    let derives = derives(kind, desired);
    if derives {
        normalise::sort_into_lists(given, &specs);
        given.phase.take_if(|phase| ![SUCCEEDED, FAILED].contains(&phase.as_str()));
    } else {
        normalise::drop_containers_not_in_spec(given, &specs);
    }
    if desired.notes.is_failed {
        (given.phase, given.reason, given.message) = (None, None, None);
    }

    let earlier = Statuses::of(&desired.status);
    let has_ended =
        desired.notes.is_finished || pod.stored_end.is_some() || desired.was_ended_by_server();
    for (list, new) in containers::all_mut(given) {
        let old = earlier.get(list, &new.name);
        if let (StatusKind::Update(edit), Some(old)) = (kind, old) {
            edit.rebase(new, old);
        }
        if derives {
            runs::fill_in_defaults(new, pod.spec);
        }
        match old {
            Some(old) if has_ended && exit_stands(old, new, derives, desired, list, &specs) => {
                *new = runs::ended_as_stored(new, old);
            }
            Some(old) if derives => runs::recall_last_run(new, old),
            _ => {}
        }
    }
    normalise::normalise(given, pod.spec);
}

/// Whether a container in a pod that has ended keeps the exit in `old`, although `new` shows the
/// container waiting or running.
///
/// `finish` gives an exit to a container that waits or runs. The agent may repeat its last status
/// after that, or after its own restart, and so show the container waiting or running again. Such a
/// repeat must not undo the exit.
fn exit_stands(
    old: &ContainerStatus,
    new: &ContainerStatus,
    is_report: bool,
    desired: &DesiredStatus,
    list: ContainerKind,
    specs: &Specs<'_>,
) -> bool {
    if terminated(old).is_none() || terminated(new).is_some() {
        return false;
    }
    // The exit in `old` may differ in detail from what the agent gave, since we fill in a missing
    // reason, and cut times and messages. But a real exit is news if ours was only assumed.
    let repeats_the_exit = terminated(old).zip(earlier_exit(new)).is_some_and(|(ours, given)| {
        ours.exit_code == given.exit_code && is_assumed(ours) == is_assumed(given)
    });
    if desired.notes.is_finished && repeats_the_exit && !is_running(new) && !is_new_run(old, new) {
        return true;
    }
    let only_waits = is_report && !is_running(new);
    if has_unknown_exit(old) {
        only_waits || steps::is_revival(specs, list, old, new)
    } else {
        // `finish` ends a waiting container with the exit in its `lastState`.
        let is_from_finish = desired.notes.is_finished || terminated(old) == earlier_exit(old);
        only_waits && !is_new_run(old, new) && (is_from_finish || !containers::has_run(new))
    }
}

/// Refuses `given` if it is not allowed to follow the desired status.
pub(super) fn check(
    given: &PodStatus,
    kind: &StatusKind,
    desired: &DesiredStatus,
    pod: &PodContext<'_>,
) -> Result<(), Refusal> {
    if let StatusKind::Update(edit) = kind {
        check_conditions(given, edit, desired, pod)?;
    }
    check_phase(terminal_phase(&desired.status), given.phase.as_deref())?;

    let (specs, earlier) = (Specs::of(pod.spec), Statuses::of(&desired.status));
    for (list, new) in containers::all(given) {
        let Some(old) = earlier.get(list, &new.name) else { continue };
        let Some(note) = desired.notes.containers.get(&new.name) else { continue };
        if pod.is_static && !note.is_from_agent {
            // The old status of this container came from the mirror, and may be from before the
            // static pod last started. So it is no reason to refuse the new status.
            continue;
        }
        // A completed init container may run again in a new sandbox, or after a failure that the
        // server has not seen. We accept both, although the server would refuse them as they are.
        // `merge`, in `pod::sync`, later chooses a status that the server does accept.
        let is_rerun = (derives(kind, desired) && steps::is_init_rerun(list, old, new))
            || steps::failure_between(&specs, list, old, new, None).is_some();
        if !is_rerun {
            steps::check(&specs, list, old, new)?;
        }
        if let Some(failure) = &note.past_failure {
            steps::check_failure_stands(&specs, list, failure, new)?;
        }
    }
    Ok(())
}

/// Refuses an update that sets or removes a condition that we do not own, or that we derive.
fn check_conditions(
    changes: &PodStatus,
    edit: &Edit,
    desired: &DesiredStatus,
    pod: &PodContext<'_>,
) -> Result<(), Refusal> {
    let mut set = conditions::list(changes).iter().map(|condition| &condition.type_);
    let may_not_set = set.find(|type_| !pod.ownership.may_send(type_));
    let may_not_remove = edit.removed_conditions.iter().find(|type_| !pod.ownership.owns(type_));
    if let Some(type_) = may_not_set.or(may_not_remove) {
        return Err(Refusal::ConditionNotOwned { condition: type_.clone() });
    }
    let derived = edit.condition_types(changes).find(|type_| DERIVED.contains(type_));
    match derived {
        Some(type_) if desired.is_reported() => {
            Err(Refusal::ConditionIsDerived { condition: type_.to_owned() })
        }
        _ => Ok(()),
    }
}

/// Makes `given` the desired status. Fields that `given` leaves out are carried over from the
/// previous status, if this kind of call keeps them.
pub(super) fn combine(
    mut given: PodStatus,
    kind: &StatusKind,
    desired: &mut DesiredStatus,
    pod: &PodContext<'_>,
) {
    pod.ownership.keep_sendable(&mut given);
    note_containers(&given, kind, desired, pod);
    let DesiredStatus { status, notes, .. } = desired;
    note_phase(&given, kind, notes);
    match kind {
        StatusKind::Report(sandbox) => {
            notes.mode = Mode::Reported(note_report(&given, *sandbox, status, notes.mode, pod));
            notes.unready = None;
            notes.pinned.retain(|type_| type_ != SANDBOX_READY || sandbox.is_none());
            given.observed_generation = given.observed_generation.or(pod.spec.generation);
            given.start_time.get_or_insert_with(|| pod.default_start_time());
            release_addresses(&mut given, *sandbox);
            if *sandbox == Some(Sandbox::New) {
                for (_, container) in containers::all_mut(status) {
                    runs::lose_with_its_sandbox(container, pod.spec);
                }
            }
            keep_all_conditions(&mut given, status, &[]);
        }
        StatusKind::Publish { .. } => {
            notes.mode = Mode::Published;
            notes.unready = None;
            notes.pinned.retain(|type_| conditions::get(&given, type_).is_none());
            given.start_time.get_or_insert_with(|| pod.default_start_time());
            let sandbox = Sandbox::of(&given);
            release_addresses(&mut given, sandbox);
            keep_lasting_conditions(&mut given, status, &notes.pinned);
        }
        StatusKind::Update(edit) => {
            if edit.is_from_setter || notes.mode != Mode::Published {
                for type_ in edit.condition_types(&given) {
                    if !DERIVED.contains(&type_) && !notes.is_pinned(type_) {
                        notes.pinned.push(type_.to_owned());
                    }
                }
            }
            notes.has_given_readiness |=
                edit.condition_types(&given).any(|it| READINESS.contains(&it));
            notes.change_unready(|unready| unready.lift_for_update(&given));
            keep_all_conditions(&mut given, status, &edit.removed_conditions);
        }
    }
    keep_containers(&mut given, status, kind, pod);
    let previous = mem::replace(status, given);
    keep_fields(status, previous, kind);

    // Drop the probe results that still wait for their container, if no report can bring it. That
    // is so once every container has run, or if the agent uses `publish`.
    if !matches!(kind, StatusKind::Update(_)) && !notes.early_probes.is_empty() {
        let created = containers::all(status).filter(|(_, one)| containers::has_run(one)).count();
        if notes.mode == Mode::Published || created >= pod.spec.container_count() {
            notes.early_probes = Vec::new();
        }
    }
}

/// Takes in what `given` says of each container's readiness, failures and restarts.
fn note_containers(
    given: &PodStatus,
    kind: &StatusKind,
    desired: &mut DesiredStatus,
    pod: &PodContext<'_>,
) {
    let derives = derives(kind, desired);
    let (specs, earlier) = (Specs::of(pod.spec), Statuses::of(&desired.status));
    let Notes { containers: notes, early_probes, .. } = &mut desired.notes;
    for (list, new) in containers::all(given) {
        let note = notes.entry(&new.name);
        let old = earlier.get(list, &new.name);
        if let Some(old) = old {
            if note.is_from_agent || !pod.is_static {
                let remembered = note.past_failure.take();
                note.past_failure = steps::failure_to_remember(&specs, list, old, new, remembered);
            }
            if is_new_run(old, new) || (is_running(new) && !is_running(old)) {
                note.must_restart = false;
            }
        }
        // The container's status now counts as the agent's. The exception is an exit that we only
        // assumed, and that `prepare` has kept in place of what the agent gave.
        note.is_from_agent |= !(has_unknown_exit(new) && old == Some(new));

        let is_same_run = old.is_some_and(|old| still_runs(old, new));
        if matches!(kind, StatusKind::Publish { .. }) || (!is_same_run && !derives) {
            note.readiness = Readiness::as_shown(new, false);
        } else if !is_same_run {
            note.readiness = Readiness::default();
        }
        if is_running(new) {
            let id = new.container_id.as_ref();
            let its_own = early_probes.extract_if(.., |early| {
                early.container == new.name || Some(&early.container) == id
            });
            for early in its_own.filter(|_| derives) {
                note.readiness = note.readiness.after_probe(early.probe);
            }
        }
        match kind {
            StatusKind::Report(_) => note.readiness = note.readiness.after_report(new),
            StatusKind::Update(edit) => {
                for probe in edit.probe_results(new) {
                    note.readiness = note.readiness.after_probe(probe);
                }
            }
            StatusKind::Publish { .. } => {}
        }
    }
}

/// Records whether the agent gave the phase itself, and whether it has now spoken of a terminal
/// phase that came from the server. Also clears an earlier late refusal that this call replaces.
fn note_phase(given: &PodStatus, kind: &StatusKind, notes: &mut Notes) {
    let is_update = matches!(kind, StatusKind::Update(_));
    if !notes.is_failed {
        notes.names_phase = given.phase.is_some() || (is_update && notes.names_phase);
    }
    let speaks_of_the_end = is_terminal(given) || given.reason.is_some() || given.message.is_some();
    if speaks_of_the_end && notes.ended_by == Some(EndedBy::Server) {
        notes.ended_by = Some(EndedBy::Agent);
    }
    notes.late_refusal.take_if(|late| !(is_update && late.needs_new_status));
}

/// Returns what the reports, including this one, have said about the sandbox, the generation and
/// the deletion.
fn note_report(
    given: &PodStatus,
    sandbox: Option<Sandbox>,
    previous: &PodStatus,
    mode: Mode,
    pod: &PodContext<'_>,
) -> Reports {
    let mut reports = if let Mode::Reported(reports) = mode { reports } else { Reports::default() };
    reports.sandbox = sandbox;
    reports.has_named_sandbox |= sandbox.is_some();
    reports.has_named_generation |= given.observed_generation.is_some();
    // A deletion raises the pod's generation. So if a report names an older generation, the agent
    // did not know of the deletion, and may still restart the containers that it shows as exited.
    let is_behind =
        given.observed_generation.is_some_and(|named| Some(named) < pod.spec.generation);
    reports.is_deleting = pod.is_deleting && !is_behind;
    // The rest works out whether the pod is past its init containers. The phase depends on that
    // only if the pod has sidecars.
    if pod.spec.sidecars().next().is_none() {
        return reports;
    }

    let earlier = Statuses::of(previous);
    let came_and_went = |new: &ContainerStatus| {
        sandbox != Some(Sandbox::New)
            && terminated(new).is_some()
            && earlier
                .get(ContainerKind::Regular, &new.name)
                .is_some_and(|old| is_new_run(old, new))
    };
    let mut regular = containers::list(given, ContainerKind::Regular).iter();
    let one_has_started = regular.any(|new| is_running(new) || came_and_went(new));
    match sandbox {
        Some(Sandbox::NotReady) => reports.past_init = Some(false),
        Some(Sandbox::New) => reports.past_init = Some(one_has_started),
        _ if one_has_started && reports.has_named_sandbox => reports.past_init = Some(true),
        _ => {}
    }
    // An agent that uses `Report::sandbox` would have given `Sandbox::New` for a new sandbox.
    let is_same_sandbox = reports.has_named_sandbox && given.pod_ip.is_some();
    reports.seems_past_init = past_init_as_stored(given, previous, is_same_sandbox);
    reports
}

/// Clears the pod's addresses if its sandbox has gone and `given` has none. The kubelet leaves the
/// addresses out in that case. We must not keep the old ones, since another pod may have them now.
fn release_addresses(given: &mut PodStatus, sandbox: Option<Sandbox>) {
    if given.pod_ips.is_none() && sandbox == Some(Sandbox::NotReady) {
        given.pod_ips = Some(Vec::new());
    }
}

/// For a report or an update: keeps each previous condition, unless `given` has a new value for it
/// or its type is in `removed`.
fn keep_all_conditions(given: &mut PodStatus, previous: &mut PodStatus, removed: &[String]) {
    conditions::keep_generations(given, previous);
    let new = mem::replace(&mut given.conditions, previous.conditions.take());
    for condition in new.into_iter().flatten() {
        conditions::put(given, condition);
    }
    for type_ in removed {
        conditions::remove(given, type_);
    }
}

/// For a publish, which removes the conditions that it leaves out. This copies the exceptions from
/// `previous`: shared conditions, pinned conditions, and the derived ones in a pod that has ended.
fn keep_lasting_conditions(given: &mut PodStatus, previous: &PodStatus, pinned: &[String]) {
    conditions::keep_generations(given, previous);
    for new in conditions::list_mut(given) {
        // Keep the old `lastProbeTime` if the agent left it out. A new `lastProbeTime` alone causes
        // no write, and a missing one should cause none either.
        if let Some(old) = conditions::get(previous, &new.type_)
            && old.status == new.status
            && new.last_probe_time.is_none()
        {
            new.last_probe_time.clone_from(&old.last_probe_time);
        }
    }
    conditions::copy_missing(given, previous, SHARED);
    conditions::copy_missing(given, previous, pinned.iter().map(String::as_str));
    // A status that ends the pod often has only the phase and the exits. It must not erase
    // conditions such as Initialized, which show how far the pod got.
    if is_terminal(given) || is_terminal(previous) {
        conditions::copy_missing(given, previous, DERIVED.into_iter().chain([SANDBOX_READY]));
    }
}

/// Moves the containers that `given` leaves out from `previous` into `given`.
fn keep_containers(
    given: &mut PodStatus,
    previous: &mut PodStatus,
    kind: &StatusKind,
    pod: &PodContext<'_>,
) {
    // A name that the spec lacks may be a mistake, so the next report or publish drops it.
    let keeps_unknown_names = matches!(kind, StatusKind::Update(_));
    let (specs, named) = (Specs::of(pod.spec), Statuses::of(given));
    let kept = ContainerKind::ALL.map(|list| {
        let mut kept = containers::list_mut(previous, list).take().unwrap_or_default();
        kept.retain(|old| {
            named.named(&old.name).is_none()
                && (keeps_unknown_names
                    || specs.are_unknown()
                    || specs.get(list, &old.name).is_some())
        });
        kept
    });
    for (list, mut kept) in ContainerKind::ALL.into_iter().zip(kept) {
        if !kept.is_empty() {
            kept.extend(containers::list_mut(given, list).take().into_iter().flatten());
            normalise::sort_list(&mut kept, list, &specs);
            *containers::list_mut(given, list) = Some(kept);
        }
        containers::list_mut(given, list).take_if(|all| all.is_empty());
    }
}

/// Copies from `previous` the simple fields that `status` leaves out and that keep their last
/// value. The reason and the message depend on the phase, so `derive` handles those.
fn keep_fields(status: &mut PodStatus, previous: PodStatus, kind: &StatusKind) {
    status.phase = status.phase.take().or(previous.phase);
    status.start_time = previous.start_time.or(status.start_time.take());
    status.observed_generation = status.observed_generation.max(previous.observed_generation);
    // Keep the previous addresses only if they are valid. An invalid address is sent once, so that
    // the server's refusal tells the agent, and is then dropped.
    if status.pod_ips.is_none() && previous.pod_ip.as_deref().is_none_or(addresses::is_valid) {
        (status.pod_ip, status.pod_ips) = (previous.pod_ip, previous.pod_ips);
    }
    if status.host_ips.is_none() && previous.host_ip.as_deref().is_none_or(addresses::is_valid) {
        (status.host_ip, status.host_ips) = (previous.host_ip, previous.host_ips);
    }
    k8s_openapi::k8s_if_ge_1_37! {
        status.volume_health = status.volume_health.take().or(previous.volume_health);
    }
    if matches!(kind, StatusKind::Publish { .. }) {
        return;
    }
    status.resize = status.resize.take().or(previous.resize);
    k8s_openapi::k8s_if_ge_1_35! {
        status.allocated_resources =
            status.allocated_resources.take().or(previous.allocated_resources);
        status.resources = status.resources.take().or(previous.resources);
    }
}
