//! Terminal phases, and what `finish` makes of containers that never reported an end.

use super::conditions::{self, CONTAINERS_READY, READY};
use super::containers::{self, find, has_run, is_running, terminated};
use super::spec::{ContainerSpec, Kind, Spec};
use k8s_openapi::api::core::v1::{
    ContainerState, ContainerStateTerminated, ContainerStateWaiting, ContainerStatus, PodStatus,
};
use serde::Deserialize;

pub(super) const SUCCEEDED: &str = "Succeeded";
pub(super) const FAILED: &str = "Failed";

/// A phase with its reason and message, which are fixed and held back together.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Phase {
    pub(super) phase: Option<String>,
    pub(super) reason: Option<String>,
    pub(super) message: Option<String>,
}

impl Phase {
    pub(super) fn of(status: &PodStatus) -> Self {
        Self {
            phase: status.phase.clone(),
            reason: status.reason.clone(),
            message: status.message.clone(),
        }
    }

    pub(super) fn impose(&self, status: &mut PodStatus) {
        let Self { phase, reason, message } = self.clone();
        (status.phase, status.reason, status.message) = (phase, reason, message);
    }

    pub(crate) fn is_terminal(&self) -> bool {
        matches!(self.phase.as_deref(), Some(SUCCEEDED | FAILED))
    }
}

pub(crate) fn is_terminal(status: &PodStatus) -> bool {
    matches!(status.phase.as_deref(), Some(SUCCEEDED | FAILED))
}

pub(super) fn has_running_container(status: &PodStatus) -> bool {
    containers::all(status).any(|(_, container)| is_running(container))
}

pub(super) fn claims_readiness(status: &PodStatus) -> bool {
    conditions::is_true(status, READY) || conditions::is_true(status, CONTAINERS_READY)
}

/// A pod that has ended in `phase` is not ready.
pub(super) fn withdraw_readiness(status: &mut PodStatus, phase: &str) {
    for type_ in [READY, CONTAINERS_READY] {
        if let Some(condition) =
            conditions::get_mut(status, type_).filter(|found| found.status == "True")
            && let Some(ended) = conditions::ended(type_, phase)
        {
            conditions::restate(condition, ended);
        }
    }
}

/// Gives an end to every container that may have been started, and a status to every container.
pub(super) fn stop_containers(status: &mut PodStatus, spec: &Spec) {
    let initialised = conditions::uninitialized(spec, status).next().is_none();
    let last_attempted = spec
        .init_containers
        .iter()
        .rposition(|init| find(status, Kind::Init, &init.name).is_some_and(has_run));

    for kind in [Kind::Init, Kind::Regular] {
        for container in spec.list(kind) {
            if find(status, kind, &container.name).is_none() {
                containers::put(status, kind, never_started(container));
            }
        }
    }
    for kind in Kind::ALL {
        for container in containers::list_mut(status, kind).iter_mut().flatten() {
            let attempted = match kind {
                Kind::Init => {
                    initialised
                        || spec.position(kind, &container.name) <= last_attempted.or(Some(0))
                }
                Kind::Regular => initialised,
                Kind::Ephemeral => true,
            };
            if attempted && terminated(container).is_none() {
                stop(container);
            }
        }
    }
}

/// A container with no end, marked with the failure that `finish` reports for it.
pub(super) fn as_lost(container: &ContainerStatus) -> Option<ContainerStatus> {
    let mut lost = terminated(container).is_none().then(|| container.clone())?;
    stop(&mut lost);
    lost.last_state = lost.state.take();
    Some(lost)
}

fn never_started(container: &ContainerSpec) -> ContainerStatus {
    let waiting =
        ContainerStateWaiting { reason: Some("PodInitializing".to_owned()), message: None };
    ContainerStatus {
        name: container.name.clone(),
        image: container.image.clone().unwrap_or_default(),
        state: Some(ContainerState { waiting: Some(waiting), ..ContainerState::default() }),
        ..ContainerStatus::default()
    }
}

fn stop(container: &mut ContainerStatus) {
    let running = container.state.take().and_then(|state| state.running);
    let end = ContainerStateTerminated {
        exit_code: 137,
        reason: Some("ContainerStatusUnknown".to_owned()),
        message: Some("The pod ended before this container's exit was reported".to_owned()),
        started_at: running.and_then(|running| running.started_at),
        ..ContainerStateTerminated::default()
    };
    container.state = Some(ContainerState { terminated: Some(end), ..ContainerState::default() });
    (container.ready, container.started) = (false, Some(false));
}
