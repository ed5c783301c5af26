//! What `finish` makes of containers that never reported an end.

use super::{implied_conditions, steps};
use crate::pod::model::by_name::{Specs, Statuses};
use crate::pod::model::conditions::{self, ALL_RESTARTING, READINESS, RESIZE};
use crate::pod::model::containers::{self, KILLED, has_run, is_running, terminated};
use crate::pod::model::phase::SUCCEEDED;
use crate::pod::model::spec::{ContainerSpec, Kind, Spec};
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

/// The exit code that `finish` gives a container with no end. It never contradicts the phase.
pub(crate) fn assumed_exit_code(phase: Option<&str>) -> i32 {
    if phase == Some(SUCCEEDED) { 0 } else { KILLED }
}

/// Gives an end to every container that may have been started, and a status to every container.
///
/// `earlier` are statuses from before, so that a run that was seen to fail is not made a success.
pub(crate) fn stop_containers<'a>(
    status: &mut PodStatus,
    spec: &Spec,
    earlier: impl Iterator<Item = (Kind, &'a ContainerStatus)>,
) {
    let exit_code = assumed_exit_code(status.phase.as_deref());
    let statuses = Statuses::of(status);
    let init = |container: &ContainerSpec| statuses.get(Kind::Init, &container.name);
    let is_done = |one: &ContainerSpec| {
        init(one).is_some_and(|found| implied_conditions::is_done(one, found))
    };
    let initialised = exit_code == 0
        || containers::list(status, Kind::Regular).iter().any(has_run)
        || spec.init_containers.iter().all(is_done);
    let last_attempted =
        spec.init_containers.iter().rposition(|one| init(one).is_some_and(has_run));

    add_missing_containers(status, spec);
    let specs = Specs::of(spec);
    let exits = earlier.filter(|(_, old)| {
        exit_code == 0 && terminated(old).is_some() && !containers::has_succeeded(old)
    });
    let exits: HashMap<_, _> = exits.map(|(_, old)| (old.name.as_str(), old)).collect();
    for (kind, container) in containers::all_mut(status) {
        let attempted = match kind {
            Kind::Init => {
                initialised || specs.position(kind, &container.name) <= last_attempted.or(Some(0))
            }
            Kind::Regular => initialised,
            Kind::Ephemeral => true,
        };
        if attempted && terminated(container).is_none() {
            stop(container, exit_code);
            if let Some(failed) = exits.get(container.name.as_str())
                && steps::check_failure_stands(&specs, kind, failed, container).is_err()
            {
                container.state.clone_from(&failed.state);
            }
        }
    }
}

pub(crate) fn add_missing_containers(status: &mut PodStatus, spec: &Spec) {
    let statuses = Statuses::of(status);
    let missing = spec.permanent().filter(|(kind, one)| statuses.get(*kind, &one.name).is_none());
    let missing: Vec<_> =
        missing.map(|(kind, one)| (kind, containers::never_started(one, spec))).collect();
    containers::append(status, missing);
}

pub(crate) fn stop(container: &mut ContainerStatus, exit_code: i32) {
    let why = "The pod ended before this container's exit was reported";
    container.state = Some(containers::unknown_exit(container, exit_code, why));
    container.ready = false;
    container.started = Some(false);
}
