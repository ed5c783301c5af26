//! A pod's three lists of container statuses, and questions about one container's status.

use super::by_name::{ByName, Named};
use super::spec::{ContainerKind, ContainerSpec, Spec};
use k8s_openapi::api::core::v1::{
    ContainerState, ContainerStateTerminated, ContainerStateWaiting, ContainerStatus, PodStatus,
};

/// The exit code that the kubelet reports for a container whose exit it did not see.
pub(crate) const KILLED: i32 = 137;
const INITIALIZING: &str = "PodInitializing";
const CREATING: &str = "ContainerCreating";
const STATUS_UNKNOWN: &str = "ContainerStatusUnknown";

pub(crate) fn list(status: &PodStatus, kind: ContainerKind) -> &[ContainerStatus] {
    let list = match kind {
        ContainerKind::Init => &status.init_container_statuses,
        ContainerKind::Regular => &status.container_statuses,
        ContainerKind::Ephemeral => &status.ephemeral_container_statuses,
    };
    list.as_deref().unwrap_or_default()
}

pub(crate) fn list_mut(
    status: &mut PodStatus,
    kind: ContainerKind,
) -> &mut Option<Vec<ContainerStatus>> {
    match kind {
        ContainerKind::Init => &mut status.init_container_statuses,
        ContainerKind::Regular => &mut status.container_statuses,
        ContainerKind::Ephemeral => &mut status.ephemeral_container_statuses,
    }
}

pub(crate) fn all(status: &PodStatus) -> impl Iterator<Item = (ContainerKind, &ContainerStatus)> {
    ContainerKind::ALL
        .into_iter()
        .flat_map(|kind| list(status, kind).iter().map(move |found| (kind, found)))
}

/// In the same order as [`all`].
pub(crate) fn all_mut(
    status: &mut PodStatus,
) -> impl Iterator<Item = (ContainerKind, &mut ContainerStatus)> {
    let lists = [
        (ContainerKind::Init, &mut status.init_container_statuses),
        (ContainerKind::Regular, &mut status.container_statuses),
        (ContainerKind::Ephemeral, &mut status.ephemeral_container_statuses),
    ];
    lists.into_iter().flat_map(|(kind, list)| list.iter_mut().flatten().map(move |one| (kind, one)))
}

/// Appends each container to the list of its kind. If a name is then in a list twice, `normalise`
/// keeps the later entry.
pub(crate) fn append(
    status: &mut PodStatus,
    more: impl IntoIterator<Item = (ContainerKind, ContainerStatus)>,
) {
    for (kind, container) in more {
        list_mut(status, kind).get_or_insert_default().push(container);
    }
}

pub(crate) fn any_running(status: &PodStatus) -> bool {
    all(status).any(|(_, container)| is_running(container))
}

pub(crate) fn is_running(container: &ContainerStatus) -> bool {
    container.state.as_ref().is_some_and(|state| state.running.is_some())
}

pub(crate) fn waiting(container: &ContainerStatus) -> Option<&ContainerStateWaiting> {
    container.state.as_ref()?.waiting.as_ref()
}

pub(crate) fn is_waiting(container: &ContainerStatus) -> bool {
    waiting(container).is_some()
}

pub(crate) fn is_stopped(container: &ContainerStatus) -> bool {
    is_waiting(container) || terminated(container).is_some()
}

pub(crate) fn terminated(container: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    container.state.as_ref()?.terminated.as_ref()
}

pub(crate) fn has_succeeded(container: &ContainerStatus) -> bool {
    terminated(container).is_some_and(|exit| exit.exit_code == 0)
}

/// The exit in the container's `lastState`.
pub(crate) fn earlier_exit(container: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    container.last_state.as_ref()?.terminated.as_ref()
}

/// How the container last ended, unless it is running again.
pub(crate) fn last_exit(container: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    terminated(container).or_else(|| earlier_exit(container).filter(|_| !is_running(container)))
}

/// As [`last_exit`].
pub(crate) fn last_exit_mut(
    container: &mut ContainerStatus,
) -> Option<&mut ContainerStateTerminated> {
    if terminated(container).is_some() || is_running(container) {
        container.state.as_mut()?.terminated.as_mut()
    } else {
        container.last_state.as_mut()?.terminated.as_mut()
    }
}

pub(crate) fn has_run(container: &ContainerStatus) -> bool {
    is_running(container) || last_exit(container).is_some()
}

/// Whether `next` is about a later start of the container than `previous` is.
pub(crate) fn is_new_run(previous: &ContainerStatus, next: &ContainerStatus) -> bool {
    let other_id = next.container_id.is_some() && next.container_id != previous.container_id;
    other_id || next.restart_count > previous.restart_count
}

/// Whether both statuses show the container running, with no restart between them.
pub(crate) fn still_runs(previous: &ContainerStatus, next: &ContainerStatus) -> bool {
    is_running(previous) && is_running(next) && !is_new_run(previous, next)
}

pub(crate) fn ended_in(exit: ContainerStateTerminated) -> ContainerState {
    ContainerState { terminated: Some(exit), ..ContainerState::default() }
}

/// A terminated state that stands in for an exit that nobody reported.
pub(crate) fn unknown_exit(
    container: &ContainerStatus,
    exit_code: i32,
    why: &str,
) -> ContainerState {
    let running = container.state.as_ref().and_then(|state| state.running.as_ref());
    ended_in(ContainerStateTerminated {
        exit_code,
        reason: Some(STATUS_UNKNOWN.to_owned()),
        message: Some(why.to_owned()),
        started_at: running.and_then(|running| running.started_at.clone()),
        ..ContainerStateTerminated::default()
    })
}

/// Whether the container's exit was only assumed, as by `unknown_exit` or by the kubelet.
pub(crate) fn has_unknown_exit(container: &ContainerStatus) -> bool {
    terminated(container).is_some_and(is_assumed)
}

pub(crate) fn is_assumed(exit: &ContainerStateTerminated) -> bool {
    exit.reason.as_deref() == Some(STATUS_UNKNOWN)
}

/// The state of a container that the runtime does not have.
pub(crate) fn not_created(spec: &Spec) -> ContainerState {
    let has_init = !spec.init_containers.is_empty();
    let reason = if has_init { INITIALIZING } else { CREATING };
    let waiting = ContainerStateWaiting { reason: Some(reason.to_owned()), message: None };
    ContainerState { waiting: Some(waiting), ..ContainerState::default() }
}

pub(crate) fn is_not_created(container: &ContainerStatus) -> bool {
    container.container_id.is_none() && waiting(container).is_some_and(is_about_to_start)
}

/// Whether the reason for this wait is only that the container has not been created yet, and not an
/// error or a back-off.
pub(crate) fn is_about_to_start(waiting: &ContainerStateWaiting) -> bool {
    matches!(waiting.reason.as_deref(), Some(INITIALIZING | CREATING))
}

pub(crate) fn never_started(container: &ContainerSpec, spec: &Spec) -> ContainerStatus {
    ContainerStatus {
        name: container.name.clone(),
        image: container.image.clone().unwrap_or_default(),
        state: Some(not_created(spec)),
        ..ContainerStatus::default()
    }
}

impl Named for ContainerStatus {
    fn name(&self) -> &str {
        &self.name
    }
}

/// The containers of a status, by name.
pub(crate) struct Statuses<'a>([ByName<'a, ContainerStatus>; 3]);

impl<'a> Statuses<'a> {
    pub(crate) fn of(status: &'a PodStatus) -> Self {
        Self(ContainerKind::ALL.map(|kind| ByName::new(list(status, kind))))
    }

    pub(crate) fn get(&self, kind: ContainerKind, name: &str) -> Option<&'a ContainerStatus> {
        self.0[kind as usize].get(name)
    }

    /// Finds the container in any of the three lists.
    pub(crate) fn named(&self, name: &str) -> Option<&'a ContainerStatus> {
        self.0.iter().find_map(|list| list.get(name))
    }
}
