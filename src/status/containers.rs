//! Container statuses: finding them, and which may follow which.

use super::Refusal;
use super::spec::{Kind, Spec};
use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus, PodStatus};

pub(super) fn list(status: &PodStatus, kind: Kind) -> &[ContainerStatus] {
    let list = match kind {
        Kind::Init => &status.init_container_statuses,
        Kind::Regular => &status.container_statuses,
        Kind::Ephemeral => &status.ephemeral_container_statuses,
    };
    list.as_deref().unwrap_or_default()
}

pub(super) fn list_mut(status: &mut PodStatus, kind: Kind) -> &mut Option<Vec<ContainerStatus>> {
    match kind {
        Kind::Init => &mut status.init_container_statuses,
        Kind::Regular => &mut status.container_statuses,
        Kind::Ephemeral => &mut status.ephemeral_container_statuses,
    }
}

pub(super) fn all(status: &PodStatus) -> impl Iterator<Item = (Kind, &ContainerStatus)> {
    Kind::ALL.into_iter().flat_map(|kind| list(status, kind).iter().map(move |found| (kind, found)))
}

pub(super) fn find<'a>(
    status: &'a PodStatus,
    kind: Kind,
    name: &str,
) -> Option<&'a ContainerStatus> {
    list(status, kind).iter().find(|container| container.name == name)
}

/// Replaces the status of that name, or adds it.
pub(super) fn put(status: &mut PodStatus, kind: Kind, container: ContainerStatus) {
    let list = list_mut(status, kind).get_or_insert_default();
    match list.iter_mut().find(|old| old.name == container.name) {
        Some(old) => *old = container,
        None => list.push(container),
    }
}

pub(super) fn is_running(container: &ContainerStatus) -> bool {
    container.state.as_ref().is_some_and(|state| state.running.is_some())
}

pub(super) fn is_waiting(container: &ContainerStatus) -> bool {
    container.state.as_ref().is_some_and(|state| state.waiting.is_some())
}

pub(super) fn terminated(container: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    container.state.as_ref()?.terminated.as_ref()
}

/// How the container last ended, unless it is running again.
pub(super) fn last_exit(container: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    let earlier = || container.last_state.as_ref()?.terminated.as_ref();
    terminated(container).or_else(|| earlier().filter(|_| !is_running(container)))
}

pub(super) fn has_run(container: &ContainerStatus) -> bool {
    is_running(container) || last_exit(container).is_some()
}

/// Whether `next` would let through a status that `previous` forbids.
pub(super) fn hides_exit(
    spec: &Spec,
    kind: Kind,
    previous: &ContainerStatus,
    next: &ContainerStatus,
) -> bool {
    let has_failed = |container| last_exit(container).is_some_and(|exit| exit.exit_code != 0);
    let is_over = |container| {
        terminated(container).is_some_and(|exit| !spec.restarts(kind, &next.name, exit.exit_code))
    };
    let hides_failure = has_failed(previous)
        && !has_failed(next)
        && terminated(next).is_none()
        && !is_new_run(previous, next);
    hides_failure || (is_over(previous) && !is_over(next) && terminated(next).is_some())
}

fn is_new_run(previous: &ContainerStatus, next: &ContainerStatus) -> bool {
    let other_id =
        matches!((&previous.container_id, &next.container_id), (Some(a), Some(b)) if a != b);
    other_id || next.restart_count > previous.restart_count
}

/// Whether `next` may follow `previous` as the status of one container.
pub(super) fn check_step(
    spec: &Spec,
    kind: Kind,
    previous: &ContainerStatus,
    next: &ContainerStatus,
) -> Result<(), Refusal> {
    let Some(exit) = last_exit(previous) else {
        return Ok(());
    };
    let container = || next.name.clone();
    let may_restart = spec.restarts(kind, &next.name, exit.exit_code)
        || (kind != Kind::Ephemeral && spec.may_restart_all());
    match terminated(next) {
        None if terminated(previous).is_some() && !may_restart => {
            Err(Refusal::ContainerRevived { container: container() })
        }
        Some(end) if end.exit_code == 0 && exit.exit_code != 0 => {
            let later_start =
                matches!((&exit.started_at, &end.started_at), (Some(a), Some(b)) if a < b);
            let restarted = is_new_run(previous, next) || later_start;
            match may_restart && restarted {
                true => Ok(()),
                false => Err(Refusal::FailureUndone { container: container() }),
            }
        }
        _ => Ok(()),
    }
}
