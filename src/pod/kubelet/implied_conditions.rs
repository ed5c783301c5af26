//! The conditions that a pod's containers imply. Tools match on the reasons and messages of these
//! conditions, so we use the kubelet's exact words.

use super::implied_phase;
use crate::pod::model::conditions::{
    self, ALL_RESTARTING, CONTAINERS_READY, INITIALIZED, POD_SCHEDULED, READINESS, READY,
    SANDBOX_READY,
};
use crate::pod::model::containers::{self, Statuses, has_succeeded, is_running, terminated};
use crate::pod::model::phase::{FAILED, SUCCEEDED};
use crate::pod::model::spec::{ContainerKind, ContainerSpec, Spec};
use k8s_openapi::api::core::v1::{ContainerStatus, PodCondition, PodStatus};

/// The conditions that we derive when the agent uses `PodHandle::report`.
pub(crate) const FROM_REPORTS: [&str; 6] =
    [SANDBOX_READY, INITIALIZED, READY, CONTAINERS_READY, POD_SCHEDULED, ALL_RESTARTING];

const POD_COMPLETED: &str = "PodCompleted";
const POD_FAILED: &str = "PodFailed";

/// The value of Ready, ContainersReady or AllContainersRestarting in a pod that has ended in
/// `phase`. Returns `None` if `phase` is not terminal.
pub(crate) fn ended(type_: &str, phase: &str) -> Option<PodCondition> {
    let reason = match phase {
        SUCCEEDED => POD_COMPLETED,
        FAILED => POD_FAILED,
        _ => return None,
    };
    Some(conditions::new(type_, false, Some(reason), None))
}

/// Whether the reason of `condition` says that the pod has ended.
pub(crate) fn has_terminal_reason(condition: &PodCondition) -> bool {
    matches!(condition.reason.as_deref(), Some(POD_COMPLETED | POD_FAILED))
}

/// A condition that is True if every container in `wanted` has a status that `passes`. Otherwise it
/// is False, and its message names the containers that fail or have no status.
fn all_pass<'a>(
    (type_, reason, adjective): (&str, &str, &str),
    wanted: impl Iterator<Item = (ContainerKind, &'a ContainerSpec)>,
    status: &PodStatus,
    passes: impl Fn(&ContainerSpec, &ContainerStatus) -> bool,
) -> PodCondition {
    let statuses = Statuses::of(status);
    let (mut unknown, mut failing) = (Vec::new(), Vec::new());
    for (kind, container) in wanted {
        match statuses.get(kind, &container.name) {
            None => unknown.push(container.name.as_str()),
            Some(found) if !passes(container, found) => failing.push(container.name.as_str()),
            Some(_) => {}
        }
    }
    let complaints: Vec<_> = [("unknown", unknown), (adjective, failing)]
        .into_iter()
        .filter(|(_, names)| !names.is_empty())
        .map(|(what, names)| format!("containers with {what} status: [{}]", names.join(" ")))
        .collect();
    if complaints.is_empty() {
        conditions::new(type_, true, None, None)
    } else {
        conditions::new(type_, false, Some(reason), Some(complaints.join(", ")))
    }
}

pub(crate) fn containers_ready(spec: &Spec, status: &PodStatus, phase: &str) -> PodCondition {
    let counted = spec
        .permanent()
        .filter(|(kind, container)| *kind != ContainerKind::Init || container.is_sidecar());
    let wording = (CONTAINERS_READY, "ContainersNotReady", "unready");
    ended(CONTAINERS_READY, phase)
        .unwrap_or_else(|| all_pass(wording, counted, status, |_, found| found.ready))
}

/// Ready, as it is with no readiness gates.
pub(crate) fn ready_from(containers_ready: &PodCondition) -> PodCondition {
    PodCondition { type_: READY.to_owned(), ..containers_ready.clone() }
}

/// Derives Ready and ContainersReady again. A condition keeps its transition time unless its value
/// changes.
pub(crate) fn derive_readiness(status: &mut PodStatus, spec: &Spec) {
    let containers = containers_ready(spec, status, status.phase.as_deref().unwrap_or_default());
    for (type_, derived) in READINESS.into_iter().zip([ready_from(&containers), containers]) {
        let observed_generation = status.observed_generation;
        match conditions::get_mut(status, type_) {
            Some(condition) => conditions::restate(condition, derived),
            None => conditions::put(status, PodCondition { observed_generation, ..derived }),
        }
    }
}

pub(crate) fn initialized(spec: &Spec, status: &PodStatus, phase: &str) -> PodCondition {
    if phase == SUCCEEDED {
        return conditions::new(INITIALIZED, true, Some(POD_COMPLETED), None);
    }
    // A regular container that runs or has exited shows that the pod is initialised. An exit in
    // `lastState` does not show that, since the init containers run again after a reboot.
    let shows_it = |found| {
        is_running(found)
            || terminated(found).is_some()
            || implied_phase::awaits_restart_of_all(found)
    };
    if containers::list(status, ContainerKind::Regular).iter().any(shows_it) {
        return conditions::new(INITIALIZED, true, None, None);
    }
    let init = spec.init_containers.iter().map(|container| (ContainerKind::Init, container));
    all_pass((INITIALIZED, "ContainersNotInitialized", "incomplete"), init, status, is_done)
}

/// Whether the pod no longer waits for this init container.
pub(crate) fn is_done(container: &ContainerSpec, found: &ContainerStatus) -> bool {
    if container.is_sidecar() { found.started == Some(true) } else { has_succeeded(found) }
}

/// Initialized, Ready and ContainersReady, as they are if every readiness gate is True.
pub(crate) fn all(spec: &Spec, status: &PodStatus, phase: &str) -> [PodCondition; 3] {
    let containers = containers_ready(spec, status, phase);
    [initialized(spec, status, phase), ready_from(&containers), containers]
}

/// The AllContainersRestarting condition, for a pod that has a `RestartAllContainers` rule.
pub(crate) fn all_restarting(spec: &Spec, status: &PodStatus, phase: &str) -> PodCondition {
    ended(ALL_RESTARTING, phase).unwrap_or_else(|| {
        let restarts = implied_phase::restarts_all(spec, &Statuses::of(status));
        let reason = restarts.then_some("RestartAllContainersStarted");
        let message = restarts.then(|| "container exited with restart policy rule".to_owned());
        conditions::new(ALL_RESTARTING, restarts, reason, message)
    })
}
