//! Builds a container's status, for an agent that keeps its own loop.
//!
//! Begin with [`current`], which takes up where the stored status left off. Each of the other
//! functions makes the next status from the previous one, and carries on the restart count, the
//! `lastState` and the start time.
//!
//! ```
//! use podstatus::k8s_openapi::api::core::v1::{Container, PodStatus};
//! use podstatus::supervisor::{Exit, container_status};
//! use std::time::SystemTime;
//!
//! let container = Container { name: "app".into(), image: Some("app:1".into()), ..Container::default() };
//! let stored = PodStatus::default(); // in an agent, this is `handle.status()`
//!
//! let status = container_status::current(&stored, &container);
//! let status = container_status::running(&status, "process://41", SystemTime::now());
//! let status = container_status::terminated(&status, &Exit::code(1), SystemTime::now());
//! let status = container_status::running(&status, "process://42", SystemTime::now());
//!
//! assert_eq!(status.restart_count, 1);
//! assert_eq!(container_status::last_exit(&status).unwrap().exit_code, 1);
//! ```

use super::runtime::Exit;
use k8s_openapi::api::core::v1::{
    Container, ContainerState, ContainerStateRunning, ContainerStateTerminated,
    ContainerStateWaiting, ContainerStatus, PodStatus,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use std::time::SystemTime;

/// The status that `container` has in `status`. If `status` has no entry for it, this returns the
/// status of a container which has not been created yet.
pub fn current(status: &PodStatus, container: &Container) -> ContainerStatus {
    let lists = [
        &status.init_container_statuses,
        &status.container_statuses,
        &status.ephemeral_container_statuses,
    ];
    let found = lists.into_iter().flatten().flatten().find(|it| it.name == container.name);
    found.cloned().unwrap_or_else(|| ContainerStatus {
        name: container.name.clone(),
        image: container.image.clone().unwrap_or_default(),
        ..ContainerStatus::default()
    })
}

/// The container waits to be started, for a reason such as `ErrImagePull` or `CrashLoopBackOff`.
pub fn waiting(previous: &ContainerStatus, reason: &str, message: Option<&str>) -> ContainerStatus {
    let waiting =
        ContainerStateWaiting { reason: Some(reason.into()), message: message.map(Into::into) };
    ContainerStatus {
        state: Some(ContainerState { waiting: Some(waiting), ..ContainerState::default() }),
        last_state: last_exit(previous).cloned().map(ended),
        ready: false,
        started: Some(false),
        ..previous.clone()
    }
}

/// A new run of the container has started. If it has run before, this counts as a restart.
///
/// Each run needs an ID of its own, in the form `TYPE://ID`. Whether the container is started and
/// ready is left to the writer and to the pod handle's setters, such as `set_container_ready`.
pub fn running(
    previous: &ContainerStatus,
    container_id: &str,
    started_at: SystemTime,
) -> ContainerStatus {
    let running = ContainerStateRunning { started_at: time(started_at) };
    ContainerStatus {
        container_id: Some(container_id.into()),
        restart_count: next_restart_count(previous),
        state: Some(ContainerState { running: Some(running), ..ContainerState::default() }),
        last_state: last_exit(previous).cloned().map(ended),
        ready: false,
        started: None,
        ..previous.clone()
    }
}

/// The run that `previous` shows has ended. The time of the exit is `exit.finished_at`, or else
/// `now`.
pub fn terminated(previous: &ContainerStatus, exit: &Exit, now: SystemTime) -> ContainerStatus {
    let usual_reason = if exit.code == 0 { "Completed" } else { "Error" };
    let running = previous.state.as_ref().and_then(|state| state.running.as_ref());
    let terminated = ContainerStateTerminated {
        container_id: previous.container_id.clone(),
        exit_code: exit.code,
        reason: Some(exit.reason.as_deref().unwrap_or(usual_reason).into()),
        message: exit.message.clone(),
        started_at: running.and_then(|running| running.started_at.clone()),
        finished_at: time(exit.finished_at.unwrap_or(now)),
        signal: None,
    };
    ContainerStatus {
        state: Some(ended(terminated)),
        ready: false,
        started: Some(false),
        ..previous.clone()
    }
}

/// Whether the status shows the container as running.
pub fn is_running(status: &ContainerStatus) -> bool {
    status.state.as_ref().is_some_and(|state| state.running.is_some())
}

/// The container's latest exit, whether its `state` or its `lastState` has it.
pub fn last_exit(status: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    status.state.iter().chain(&status.last_state).find_map(|state| state.terminated.as_ref())
}

pub(super) fn has_run(status: &ContainerStatus) -> bool {
    is_running(status) || last_exit(status).is_some()
}

/// The restart count that the container's next run will have.
pub(super) fn next_restart_count(status: &ContainerStatus) -> i32 {
    status.restart_count.saturating_add(has_run(status).into())
}

pub(super) fn ended(exit: ContainerStateTerminated) -> ContainerState {
    ContainerState { terminated: Some(exit), ..ContainerState::default() }
}

/// A time that the API cannot hold is left out.
pub(super) fn time(at: SystemTime) -> Option<Time> {
    Timestamp::try_from(at).ok().map(Time)
}
