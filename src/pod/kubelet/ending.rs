//! What the end of a pod means for its conditions and its containers.

use super::{implied_conditions, steps};
use crate::pod::model::by_name::Specs;
use crate::pod::model::conditions::{self, ALL_RESTARTING, READINESS, RESIZE};
use crate::pod::model::containers::{self, KILLED, is_running, last_exit, terminated};
use crate::pod::model::phase::SUCCEEDED;
use crate::pod::model::spec::{Kind, Spec};
use k8s_openapi::api::core::v1::{ContainerStatus, PodCondition, PodStatus};
use std::collections::HashMap;

pub(crate) fn has_running_container(status: &PodStatus) -> bool {
    containers::all(status).any(|(_, container)| is_running(container))
}

pub(crate) fn claims_readiness(status: &PodStatus) -> bool {
    READINESS.iter().any(|type_| conditions::is_true(status, type_))
}

/// A pod that has ended in `phase` is neither ready nor restarting.
pub(crate) fn withdraw_readiness(status: &mut PodStatus, phase: &str) {
    let is_wrong = |found: &PodCondition| {
        found.status == "True" || implied_conditions::speaks_of_an_end(found)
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
    RESIZE.iter().for_each(|type_| conditions::remove(status, type_));
}

/// The exit code of a container that was last seen running. It never contradicts the phase.
pub(crate) fn assumed_exit_code(phase: Option<&str>) -> i32 {
    if phase == Some(SUCCEEDED) { 0 } else { KILLED }
}

/// Gives an end to every container that has run.
///
/// `earlier` are statuses from before, so that a failure is neither forgotten nor made a success.
pub(crate) fn stop_containers<'a>(
    status: &mut PodStatus,
    spec: &Spec,
    earlier: impl Iterator<Item = (Kind, &'a ContainerStatus)>,
) {
    let exit_code = assumed_exit_code(status.phase.as_deref());
    let specs = Specs::of(spec);
    let mut failures = HashMap::<_, Vec<_>>::new();
    for (kind, old) in
        earlier.filter(|(_, old)| terminated(old).is_some() && !containers::has_succeeded(old))
    {
        failures.entry((kind as u8, old.name.as_str())).or_default().push(old);
    }
    for (kind, container) in containers::all_mut(status) {
        if terminated(container).is_some() {
            continue;
        }
        stop(container, exit_code);
        let would_be_lost = |failed: &&&ContainerStatus| {
            terminated(container).is_none()
                || steps::check_failure_stands(&specs, kind, failed, container).is_err()
        };
        let its_own = failures.get(&(kind as u8, container.name.as_str())).into_iter().flatten();
        if let Some(&failed) = its_own.rev().find(would_be_lost) {
            container.state.clone_from(&failed.state);
            (container.ready, container.started) = (false, Some(false));
        }
    }
}

/// A running container gets `exit_code`, and one that waits to run again gets its last exit.
///
/// One that never ran goes on waiting. The kubelet gives it exit code 137, but a Job's failure
/// policy would take that for a fact.
pub(crate) fn stop(container: &mut ContainerStatus, exit_code: i32) {
    let why = "The pod ended before this container's exit was reported";
    let assumed = || containers::unknown_exit(container, exit_code, why);
    let known = last_exit(container).cloned().map(containers::ended_in);
    if let Some(end) = known.or_else(|| is_running(container).then(assumed)) {
        container.state = Some(end);
        container.ready = false;
        container.started = Some(false);
    }
}
