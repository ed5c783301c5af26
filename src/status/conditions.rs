//! The conditions that a pod's containers and readiness gates imply.

use super::containers::{self, find, has_run, terminated};
use super::ending::{FAILED, SUCCEEDED};
use super::spec::{ContainerSpec, Kind, Spec};
use k8s_openapi::api::core::v1::{PodCondition, PodStatus};

pub(super) const INITIALIZED: &str = "Initialized";
pub(super) const READY: &str = "Ready";
pub(super) const CONTAINERS_READY: &str = "ContainersReady";
const GATES_NOT_READY: &str = "ReadinessGatesNotReady";
const POD_COMPLETED: &str = "PodCompleted";

pub(super) fn list(status: &PodStatus) -> &[PodCondition] {
    status.conditions.as_deref().unwrap_or_default()
}

pub(super) fn get<'a>(status: &'a PodStatus, type_: &str) -> Option<&'a PodCondition> {
    list(status).iter().find(|condition| condition.type_ == type_)
}

pub(super) fn get_mut<'a>(status: &'a mut PodStatus, type_: &str) -> Option<&'a mut PodCondition> {
    status.conditions.iter_mut().flatten().find(|condition| condition.type_ == type_)
}

pub(super) fn is_true(status: &PodStatus, type_: &str) -> bool {
    get(status, type_).is_some_and(|condition| condition.status == "True")
}

/// Replaces the condition of that type, or adds it.
pub(super) fn put(status: &mut PodStatus, condition: PodCondition) {
    match get_mut(status, &condition.type_) {
        Some(old) => *old = condition,
        None => status.conditions.get_or_insert_default().push(condition),
    }
}

fn new(type_: &str, holds: bool, reason: Option<&str>, message: Option<String>) -> PodCondition {
    PodCondition {
        type_: type_.to_owned(),
        status: if holds { "True" } else { "False" }.to_owned(),
        reason: reason.map(str::to_owned),
        message,
        ..PodCondition::default()
    }
}

/// Gives `condition` the value and wording of `source`, and keeps the rest.
pub(super) fn restate(condition: &mut PodCondition, source: PodCondition) {
    (condition.status, condition.reason, condition.message) =
        (source.status, source.reason, source.message);
}

/// True if `names` is empty; else False, naming them.
fn none_of<'a>(
    type_: &str,
    reason: &str,
    what: &str,
    names: impl Iterator<Item = &'a String>,
) -> PodCondition {
    let names: Vec<_> = names.map(String::as_str).collect();
    match names.is_empty() {
        true => new(type_, true, None, None),
        false => new(type_, false, Some(reason), Some(format!("{what}: {}", names.join(", ")))),
    }
}

/// What Ready or ContainersReady is in a terminal `phase`.
pub(super) fn ended(type_: &str, phase: &str) -> Option<PodCondition> {
    let reason = match phase {
        SUCCEEDED => POD_COMPLETED,
        FAILED => "PodFailed",
        _ => return None,
    };
    Some(new(type_, false, Some(reason), None))
}

pub(super) fn containers_ready(spec: &Spec, status: &PodStatus, phase: &str) -> PodCondition {
    let sidecars = spec.sidecars().map(|sidecar| (Kind::Init, sidecar));
    let counted =
        sidecars.chain(spec.containers.iter().map(|container| (Kind::Regular, container)));
    let unready = counted
        .filter(|(kind, container)| {
            !find(status, *kind, &container.name).is_some_and(|found| found.ready)
        })
        .map(|(_, container)| &container.name);
    ended(CONTAINERS_READY, phase).unwrap_or_else(|| {
        none_of(CONTAINERS_READY, "ContainersNotReady", "containers not ready", unready)
    })
}

/// Ready, before the gates have their say.
pub(super) fn ready_from(containers_ready: &PodCondition) -> PodCondition {
    PodCondition { type_: READY.to_owned(), ..containers_ready.clone() }
}

pub(super) fn initialized(spec: &Spec, status: &PodStatus, phase: &str) -> PodCondition {
    if phase == SUCCEEDED {
        return new(INITIALIZED, true, Some(POD_COMPLETED), None);
    }
    let names = uninitialized(spec, status).map(|container| &container.name);
    none_of(INITIALIZED, "ContainersNotInitialized", "init containers not done", names)
}

/// The init containers that the pod still waits for.
pub(super) fn uninitialized<'a>(
    spec: &'a Spec,
    status: &'a PodStatus,
) -> impl Iterator<Item = &'a ContainerSpec> {
    let past_init = has_started_regular_container(status);
    spec.init_containers.iter().filter(move |container| {
        let done = find(status, Kind::Init, &container.name).is_some_and(|found| {
            match container.is_sidecar() {
                true => found.started == Some(true),
                false => terminated(found).is_some_and(|exit| exit.exit_code == 0),
            }
        });
        !past_init && !done
    })
}

pub(super) fn has_started_regular_container(status: &PodStatus) -> bool {
    containers::list(status, Kind::Regular).iter().any(has_run)
}

/// What a gated pod's Ready would be with all its gates open, if that is not what `status` says.
pub(super) fn ready_with_open_gates(spec: &Spec, status: &PodStatus) -> Option<PodCondition> {
    let ready = get(status, READY).filter(|_| !spec.readiness_gates.is_empty())?;
    let waits_for_gates = ready.reason.as_deref() == Some(GATES_NOT_READY);
    match get(status, CONTAINERS_READY).filter(|containers| containers.status != "True") {
        Some(containers) => {
            (waits_for_gates || ready.status == "True").then(|| ready_from(containers))
        }
        None => waits_for_gates.then(|| new(READY, true, None, None)),
    }
}

/// Turns a True `ready` False if any gate is not open.
pub(super) fn close_gates(ready: &mut PodCondition, spec: &Spec, is_open: impl Fn(&str) -> bool) {
    if ready.status == "True" && !spec.readiness_gates.is_empty() {
        let gates = spec.readiness_gates.iter().map(|gate| &gate.condition_type);
        let closed = gates.filter(|gate| !is_open(gate));
        let verdict = none_of(READY, GATES_NOT_READY, "readiness gates not True", closed);
        if verdict.status != "True" {
            restate(ready, verdict);
        }
    }
}
