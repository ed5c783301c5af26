//! What the end of a pod means for its conditions and its containers.

use super::{implied_conditions, implied_phase, steps};
use crate::pod::model::conditions::{self, ALL_RESTARTING, READINESS, RESIZE};
use crate::pod::model::containers::{self, KILLED, is_running, last_exit, terminated};
use crate::pod::model::phase::{SUCCEEDED, is_terminal};
use crate::pod::model::spec::{ContainerKind, Spec, Specs};
use k8s_openapi::api::core::v1::{
    ContainerState, ContainerStateRunning, ContainerStatus, PodCondition, PodStatus,
};
use std::fmt;

/// The message of the exit that `stop` gives to a running container.
const NOT_REPORTED: &str = "The pod ended before this container's exit was reported";

pub(crate) fn claims_readiness(status: &PodStatus) -> bool {
    READINESS.iter().any(|type_| conditions::is_true(status, type_))
}

/// Sets Ready, ContainersReady and AllContainersRestarting to False, for a pod that has ended in
/// `phase`. A condition that is already False keeps its reason, unless that names a terminal phase.
pub(crate) fn withdraw_readiness(status: &mut PodStatus, phase: &str) {
    let is_wrong = |found: &PodCondition| {
        found.status == "True" || implied_conditions::has_terminal_reason(found)
    };
    for type_ in READINESS.into_iter().chain([ALL_RESTARTING]) {
        if let Some(condition) = conditions::get_mut(status, type_).filter(|found| is_wrong(found))
            && let Some(ended) = implied_conditions::ended(type_, phase)
        {
            conditions::restate(condition, ended);
        }
    }
}

pub(crate) fn give_up_resizing(status: &mut PodStatus) {
    for type_ in RESIZE {
        conditions::remove(status, type_);
    }
}

/// The exit code that we assume for a container that was last seen running when its pod finished.
/// The code never contradicts the phase.
pub(crate) fn assumed_exit_code(phase: Option<&str>) -> i32 {
    if phase == Some(SUCCEEDED) { 0 } else { KILLED }
}

/// Gives an exit to a container of a finished pod. A running container gets `exit_code`, and a
/// container that waits to run again gets its last exit. `past_failure` is a failed run that the
/// status no longer shows. It becomes the exit if the container would otherwise have no exit, or
/// would show that same run as a success.
///
/// A container that never ran goes on waiting. The kubelet gives such a container exit code 137,
/// but a Job's failure policy would mistake that code for a real exit.
pub(crate) fn stop(
    container: &mut ContainerStatus,
    kind: ContainerKind,
    exit_code: i32,
    past_failure: Option<&ContainerStatus>,
    specs: &Specs<'_>,
) {
    if terminated(container).is_some() {
        return;
    }
    if is_running(container) {
        container.state = Some(containers::unknown_exit(container, exit_code, NOT_REPORTED));
    } else if let Some(exit) = last_exit(container) {
        container.state = Some(containers::ended_in(exit.clone()));
    }
    if let Some(failure) = past_failure
        && (terminated(container).is_none()
            || steps::check_failure_stands(specs, kind, failure, container).is_err())
    {
        container.state.clone_from(&failure.state);
    }
    if terminated(container).is_some() {
        container.ready = false;
        container.started = Some(false);
    }
}

/// Shows a container as running again if its exit is one that `stop` made up, so that `stop` can
/// choose the exit code for another phase.
pub(crate) fn take_back_assumed_exit(container: &mut ContainerStatus) {
    if let Some(exit) = terminated(container)
        && exit.message.as_deref() == Some(NOT_REPORTED)
    {
        let running = Some(ContainerStateRunning { started_at: exit.started_at.clone() });
        container.state = Some(ContainerState { running, ..ContainerState::default() });
    }
}

/// A terminal phase that is not written yet, because containers are still reported as running.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HeldPhase {
    /// Succeeded or Failed.
    pub phase: String,
    /// The names of those containers.
    pub running: Vec<String>,
}

impl fmt::Display for HeldPhase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { phase, running } = self;
        write!(f, "phase {phase} is held back while {running:?} run; report their exits, or finish")
    }
}

/// What the agent has left to do for the pod to end.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct PendingTermination {
    /// The terminal phase that is not written until the agent stops the running containers.
    pub(crate) held: Option<HeldPhase>,
    /// The sidecars that run with nothing left to serve, in the order in which to stop them.
    pub(crate) idle_sidecars: Vec<String>,
}

impl PendingTermination {
    /// A terminal phase frees the pod's address and its room on the node, so we hold that phase
    /// back until the containers have stopped. `may_hold` is false after `finish`, and once the
    /// server has a terminal phase.
    pub(crate) fn of(status: &PodStatus, spec: &Spec, may_hold: bool, is_deleting: bool) -> Self {
        let running = || containers::all(status).filter(|(_, found)| is_running(found));
        let is_held = may_hold && is_terminal(status) && running().next().is_some();
        let held = is_held.then(|| HeldPhase {
            phase: status.phase.clone().unwrap_or_default(),
            running: running().map(|(_, found)| found.name.clone()).collect(),
        });

        let specs = Specs::of(spec);
        let serving = || running().filter(|(kind, _)| *kind != ContainerKind::Ephemeral);
        let only_sidecars_run = serving().next().is_some()
            && serving().all(|(kind, found)| specs.is_sidecar(kind, &found.name));
        let is_over = || {
            is_deleting
                || is_terminal(status)
                || implied_phase::outcome(spec, status, false).is_some()
        };
        let mut idle_sidecars = Vec::new();
        if only_sidecars_run && is_over() {
            // The statuses are in the spec's order, which is the order in which they started.
            idle_sidecars.extend(serving().map(|(_, found)| found.name.clone()));
            idle_sidecars.reverse();
        }
        Self { held, idle_sidecars }
    }
}
