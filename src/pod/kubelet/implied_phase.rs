//! The phase that a pod's containers imply.
//!
//! A *sidecar* is an init container with `restartPolicy: Always`, and a *plain* init container is
//! any other. A *regular* container is one from `spec.containers`.

use crate::pod::model::containers::{
    self, Statuses, earlier_exit, has_run, is_new_run, is_running, is_stopped, last_exit,
    terminated,
};
use crate::pod::model::phase::{FAILED, PENDING, RUNNING, SUCCEEDED};
use crate::pod::model::spec::{ContainerKind, ContainerSpec, Spec};
use k8s_openapi::api::core::v1::{ContainerStatus, PodStatus};

/// The reason of an exit that is not final, because the whole pod is starting again.
pub(crate) const RESTARTING_ALL: &str = "RestartingAllContainers";

/// What the phase depends on, beside the containers' statuses.
#[derive(Clone, Copy, Default)]
pub(crate) struct Circumstances {
    /// The pod is being deleted, so no container is restarted any more, whatever the policy.
    pub(crate) terminating: bool,
    /// Whether a regular container has started in the present sandbox, if that is known.
    pub(crate) past_init: Option<bool>,
}

pub(crate) fn derive(spec: &Spec, status: &PodStatus, known: Circumstances) -> &'static str {
    let statuses = Statuses::of(status);
    let init = |container: &ContainerSpec| statuses.get(ContainerKind::Init, &container.name);
    if let Some(end) = outcome(spec, status, known.terminating) {
        let sidecar_runs = spec.sidecars().filter_map(init).any(is_running);
        if !sidecar_runs || init_has_failed(spec, &statuses) {
            return end;
        }
    }
    let regular = containers::list(status, ContainerKind::Regular);
    let past_init = match known.past_init {
        _ if regular.iter().any(is_running) => Some(true),
        _ if regular.iter().all(containers::is_not_created) => Some(false),
        known => known,
    };
    // Whether this sidecar keeps the pod Pending: it has never run, or the pod is not past its init
    // containers.
    let holds_up = |sidecar: &ContainerSpec| match init(sidecar) {
        Some(found) if is_stopped(found) => !has_run(found),
        found => !past_init.unwrap_or_else(|| found.is_some_and(|it| seems_past_init(it, regular))),
    };
    if has_run_everything(spec, status, &statuses) && !spec.sidecars().any(holds_up) {
        RUNNING
    } else {
        PENDING
    }
}

/// Guesses [`Circumstances::past_init`] from the `stored` status. There is no guess if a regular
/// container has started since then. A new pod IP or a stored phase of Pending shows that the pod
/// is initialising again. Otherwise the pod is past its init containers if the agent says that this
/// is the `same_sandbox`.
pub(crate) fn past_init_as_stored(
    status: &PodStatus,
    stored: &PodStatus,
    same_sandbox: bool,
) -> Option<bool> {
    let earlier = Statuses::of(stored);
    let is_as_stored = |own: &ContainerStatus| {
        earlier.named(&own.name).is_some_and(|old| has_run(old) && !is_new_run(old, own))
    };
    if !containers::list(status, ContainerKind::Regular).iter().all(is_as_stored) {
        return None;
    }
    let has_moved = status.pod_ip.is_some() && status.pod_ip != stored.pod_ip;
    let starts_afresh = has_moved || stored.phase.as_deref() == Some(PENDING);
    if starts_afresh { Some(false) } else { same_sandbox.then_some(true) }
}

/// Guesses whether the `regular` containers ran in the same sandbox as this running `sidecar`. No
/// regular container is running now.
///
/// If they did not, the pod is initialising again, as after a reboot. The kubelet asks its runtime,
/// and an agent can tell us with `Report::sandbox`. This function is for agents that do not, and
/// goes by the order of the starts and exits.
fn seems_past_init(sidecar: &ContainerStatus, regular: &[ContainerStatus]) -> bool {
    let running = sidecar.state.as_ref().and_then(|state| state.running.as_ref());
    let started_at = running.and_then(|running| running.started_at.as_ref());
    let last_end = regular.iter().filter_map(|one| last_exit(one)?.finished_at.as_ref()).max();
    let ran_beside_it = last_end.zip(started_at).map(|(end, start)| end >= start);
    let has_started = sidecar.started == Some(true);
    let is_being_restarted =
        |one: &ContainerStatus| containers::is_waiting(one) && one.container_id.is_some();
    if ran_beside_it == Some(true) || regular.iter().any(is_being_restarted) {
        return true;
    }
    match earlier_exit(sidecar) {
        // When a sandbox is stopped, its sidecars exit last or with the rest. So a sidecar that
        // exited before the regular containers did was only restarted, in the same sandbox.
        Some(exit) => {
            has_started
                || exit.finished_at.as_ref().zip(last_end).is_none_or(|(its, theirs)| its < theirs)
        }
        None => has_started && ran_beside_it.is_none(),
    }
}

/// The terminal phase that the pod will have once its sidecars have stopped. Returns `None` if any
/// other init or regular container is running, or is still to run.
pub(crate) fn outcome(spec: &Spec, status: &PodStatus, terminating: bool) -> Option<&'static str> {
    let statuses = Statuses::of(status);
    if init_has_failed(spec, &statuses) {
        return Some(FAILED);
    }
    // A sidecar that has no status may be running.
    let knows_sidecars =
        spec.sidecars().all(|one| statuses.get(ContainerKind::Init, &one.name).is_some());
    if !knows_sidecars || !has_run_everything(spec, status, &statuses) {
        return None;
    }
    if !terminating && restarts_all(spec, &statuses) {
        return None;
    }
    let mut phase = SUCCEEDED;
    for container in &spec.containers {
        let found = statuses.get(ContainerKind::Regular, &container.name)?;
        if is_running(found) || !(terminating || is_over(spec, container, found)) {
            return None;
        }
        // A container that the runtime has lost counts as failed, since it may have run again after
        // the exit that it shows.
        if containers::is_not_created(found) || last_exit(found)?.exit_code != 0 {
            phase = FAILED;
        }
    }
    Some(phase)
}

/// Whether a pod with sidecars has nothing else left to run.
pub(crate) fn awaits_its_sidecars(spec: &Spec, status: &PodStatus) -> bool {
    spec.sidecars().next().is_some() && outcome(spec, status, false).is_some()
}

/// Whether each plain init container has exited, and each regular one has been started.
fn has_run_everything(spec: &Spec, status: &PodStatus, statuses: &Statuses<'_>) -> bool {
    let any_has_run = containers::list(status, ContainerKind::Regular).iter().any(has_run);
    // An init container with no status has been garbage-collected, if any regular one has run.
    let has_exited = |container: &ContainerSpec| {
        let found = statuses.get(ContainerKind::Init, &container.name);
        found.map_or(any_has_run, |found| last_exit(found).is_some())
    };
    let was_started = |container: &ContainerSpec| {
        statuses.get(ContainerKind::Regular, &container.name).is_some_and(has_run)
    };
    any_has_run
        && !spec.containers.is_empty()
        && spec.plain_init_containers().all(has_exited)
        && spec.containers.iter().all(was_started)
}

fn init_has_failed(spec: &Spec, statuses: &Statuses<'_>) -> bool {
    let has_failed = |container: &ContainerSpec| {
        statuses.get(ContainerKind::Init, &container.name).is_some_and(|found| {
            last_exit(found).is_some_and(|exit| exit.exit_code != 0)
                && is_over(spec, container, found)
        })
    };
    spec.plain_init_containers().any(has_failed) && !restarts_all(spec, statuses)
}

/// Whether the container has exited, and will not be started again.
pub(super) fn is_over(spec: &Spec, container: &ContainerSpec, found: &ContainerStatus) -> bool {
    last_exit(found).is_some_and(|exit| !spec.restarts(Some(container), exit.exit_code))
        && !awaits_restart_of_all(found)
}

/// Whether the container was stopped only so that the whole pod could start again.
pub(crate) fn awaits_restart_of_all(found: &ContainerStatus) -> bool {
    last_exit(found).is_some_and(|exit| exit.reason.as_deref() == Some(RESTARTING_ALL))
}

/// Whether a stored container has yet to run again in a restart of the whole pod. The `causes` are
/// the stored containers whose exits match a `RestartAllContainers` rule.
pub(crate) fn is_yet_to_restart(found: &ContainerStatus, causes: &[&ContainerStatus]) -> bool {
    awaits_restart_of_all(found)
        || (has_run(found) && causes.iter().any(|cause| !has_restarted_since(found, cause)))
}

fn has_restarted_since(found: &ContainerStatus, cause: &ContainerStatus) -> bool {
    let started_at = match found.state.as_ref().and_then(|state| state.running.as_ref()) {
        Some(running) => running.started_at.as_ref(),
        None => last_exit(found).and_then(|exit| exit.started_at.as_ref()),
    };
    match started_at.zip(terminated(cause).and_then(|exit| exit.finished_at.as_ref())) {
        Some((start, end)) if start != end => start > end,
        // The times are equal or missing, and they only have whole seconds. So go by the exit's
        // reason and the restart counts.
        _ => was_restarted_with_all(found) && found.restart_count > cause.restart_count,
    }
}

/// Whether the container's run before this one was stopped for a restart of the whole pod.
pub(super) fn was_restarted_with_all(found: &ContainerStatus) -> bool {
    earlier_exit(found).is_some_and(|exit| exit.reason.as_deref() == Some(RESTARTING_ALL))
}

/// Whether a container has exited in a way that restarts the whole pod.
pub(crate) fn restarts_all(spec: &Spec, statuses: &Statuses<'_>) -> bool {
    causes_of_a_full_restart(spec, statuses).next().is_some()
}

/// The containers whose exits match a `RestartAllContainers` rule.
pub(crate) fn causes_of_a_full_restart<'a>(
    spec: &Spec,
    statuses: &Statuses<'a>,
) -> impl Iterator<Item = &'a ContainerStatus> {
    spec.permanent().filter_map(|(kind, container)| {
        let found = statuses.get(kind, &container.name)?;
        container.restarts_all(terminated(found)?.exit_code).then_some(found)
    })
}
