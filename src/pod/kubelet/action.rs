//! What an agent is to do with a pod and its containers. The phase is derived by the same rules.

use super::derive::completed;
use super::implied_phase::{
    awaits_restart_of_all, causes_of_a_full_restart, is_over, outcome, was_restarted_with_all,
};
use crate::pod::model::containers::{Statuses, last_exit};
use crate::pod::model::phase::is_terminal;
use crate::pod::model::spec::{ContainerKind, Spec, Specs, is_mirror};
use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

/// What an agent is to do with a pod of its node. See [`action_for`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Start its containers, or keep them running.
    Run,
    /// Start nothing. Stop whatever still runs, report the exits, and call `finish`.
    Stop,
    /// Do not start, stop or report anything. The pod is only a mirror, which represents a static
    /// pod on the server.
    Ignore,
}

/// Whether `pod` is to be run at all.
///
/// The pod is to be stopped if it is being deleted, has a terminal phase, or has nothing but
/// sidecars left to run. A restarted agent also sees pods that have finished, and must not run them
/// again.
///
/// ```
/// use podstatus::k8s_openapi::api::core::v1::Pod;
/// use podstatus::status::{Action, action_for};
///
/// let done: Pod = serde_json::from_str(r#"{"status": {"phase": "Succeeded"}}"#)?;
/// assert_eq!(action_for(&done), Action::Stop);
/// # Ok::<(), serde_json::Error>(())
/// ```
pub fn action_for(pod: &Pod) -> Action {
    if is_mirror(pod) {
        Action::Ignore
    } else if is_ending(pod, &Spec::of(pod), &PodStatus::default()) {
        Action::Stop
    } else {
        Action::Run
    }
}

/// Whether the container `name`, which has exited, is to be started again.
///
/// Report the exit first, and give `PodHandle::status` as `status`. Unlike `pod`, that status has
/// the latest exits and any eviction. A container that `status` leaves out is read from `pod`.
///
/// The container's restart rules and policy decide, or else the pod's policy. Nothing restarts in a
/// pod that is ending. An ephemeral container never restarts, and an init container that has
/// completed normally does not.
///
/// When a `RestartAllContainers` rule matches, every init and regular container that has exited
/// restarts, and each completed init container runs once more. The agent must stop the containers
/// that still run, and report their exits.
///
/// Completed init containers also run again in a new sandbox. This function does not cover that
/// case, nor the back-off before a restart. The agent must handle both.
pub fn should_restart(pod: &Pod, status: &PodStatus, name: &str) -> bool {
    let spec = Spec::of(pod);
    let whole = completed(pod.status.as_ref(), status);
    let (specs, statuses) = (Specs::of(&spec), Statuses::of(&whole));
    let Some(kind) = specs.kind_of(name).filter(|kind| *kind != ContainerKind::Ephemeral) else {
        return false;
    };
    let (Some(container), Some(found)) = (specs.get(kind, name), statuses.get(kind, name)) else {
        return false;
    };
    let Some(exit) = last_exit(found).filter(|_| !is_mirror(pod) && !is_ending(pod, &spec, status))
    else {
        return false;
    };
    let has_completed =
        kind == ContainerKind::Init && !container.is_sidecar() && exit.exit_code == 0;
    let mut causes = causes_of_a_full_restart(&spec, &statuses);
    if !has_completed {
        return causes.next().is_some() || !is_over(&spec, container, found);
    }
    // An init container that has completed runs once more in a restart of the whole pod. `report`
    // gives its exit the reason RestartingAllContainers until it has run again. `publish` adds no
    // such reason. In that case, the container still needs to run if it ended no later than the
    // exit that caused the restart.
    awaits_restart_of_all(found)
        || (!was_restarted_with_all(found) && causes.any(|cause| end_of(found) <= end_of(cause)))
}

/// What follows a container's exit. See [`restart_for`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restart {
    /// The container is not started again.
    No,
    /// The container is started again, after its back-off.
    Container,
    /// A `RestartAllContainers` rule matches: every container is stopped, and the pod begins again
    /// with its init containers.
    AllContainers,
}

/// What the restart rules and policies of `pod` ask for when the container `name` exits with
/// `exit_code`.
///
/// This function reads only the spec. [`should_restart`] also checks whether the pod is ending.
pub fn restart_for(pod: &Pod, name: &str, exit_code: i32) -> Restart {
    let spec = Spec::of(pod);
    let Some((kind, container)) = spec.permanent().find(|(_, found)| found.name == name) else {
        return Restart::No;
    };
    let has_completed = kind == ContainerKind::Init && !container.is_sidecar() && exit_code == 0;
    if container.restarts_all(exit_code) {
        Restart::AllContainers
    } else if !has_completed && spec.restarts(Some(container), exit_code) {
        Restart::Container
    } else {
        Restart::No
    }
}

/// A key that sorts containers by the time of their last exit. Times are in whole seconds and may
/// be missing, so the restart count breaks a tie.
fn end_of(container: &ContainerStatus) -> (Option<&Time>, i32) {
    (last_exit(container).and_then(|exit| exit.finished_at.as_ref()), container.restart_count)
}

fn is_ending(pod: &Pod, spec: &Spec, status: &PodStatus) -> bool {
    pod.metadata.deletion_timestamp.is_some()
        || pod.status.iter().chain([status]).any(is_terminal)
        || outcome(spec, &completed(pod.status.as_ref(), status), false).is_some()
}
