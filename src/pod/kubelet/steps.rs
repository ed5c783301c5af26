//! The rules for which changes of one container's status are allowed.

use crate::pod::model::Refusal;
use crate::pod::model::containers::{self, earlier_exit, has_succeeded, is_new_run, terminated};
use crate::pod::model::spec::{ContainerKind, Specs};
use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus};
use std::sync::Arc;

/// Whether `next` may follow `previous` as the status of one container.
pub(crate) fn check(
    specs: &Specs<'_>,
    kind: ContainerKind,
    previous: &ContainerStatus,
    next: &ContainerStatus,
) -> Result<(), Refusal> {
    if is_revival(specs, kind, previous, next) {
        return Err(Refusal::ContainerRevived { container: next.name.clone() });
    }
    check_failure_stands(specs, kind, previous, next)
}

/// Whether a container that must not restart has left its terminated state. The API server refuses
/// such a status with 422.
pub(crate) fn is_revival(
    specs: &Specs<'_>,
    kind: ContainerKind,
    previous: &ContainerStatus,
    next: &ContainerStatus,
) -> bool {
    let is_for_good =
        |exit: &ContainerStateTerminated| !specs.may_restart(kind, &next.name, exit.exit_code);
    terminated(next).is_none() && terminated(previous).is_some_and(is_for_good)
}

/// Whether a completed init container runs again, as in a new sandbox. The server refuses a status
/// that shows this, unless the restart policy is Always.
pub(crate) fn is_init_rerun(
    kind: ContainerKind,
    previous: &ContainerStatus,
    next: &ContainerStatus,
) -> bool {
    let starts_anew = is_new_run(previous, next) || containers::is_waiting(next);
    kind == ContainerKind::Init
        && has_succeeded(previous)
        && terminated(next).is_none()
        && starts_anew
}

/// Returns a failure that must be written before `next`, if there is one.
///
/// Under OnFailure, the server lets a failed container run again, but not a completed one. Suppose
/// that the `stored` container has completed, and has since run again and failed. The server
/// accepts `next`, which shows yet another run, only after it has seen that failure. The failure is
/// `remembered`, or else comes from the `lastState` of `next`.
pub(crate) fn failure_between(
    specs: &Specs<'_>,
    kind: ContainerKind,
    stored: &ContainerStatus,
    next: &ContainerStatus,
    remembered: Option<&ContainerStatus>,
) -> Option<ContainerStatus> {
    let from_last_state = || {
        let is_news =
            is_init_rerun(kind, stored, next) && earlier_exit(next) != earlier_exit(stored);
        let exit = earlier_exit(next).filter(|_| is_news)?;
        Some(ContainerStatus {
            container_id: exit.container_id.clone(),
            state: Some(containers::ended_in(exit.clone())),
            last_state: None,
            ready: false,
            started: Some(false),
            ..next.clone()
        })
    };
    let failure = remembered.cloned().or_else(from_last_state)?;
    // Ignore a failure that is older than the stored success.
    let ended = |container| terminated(container).and_then(|exit| exit.finished_at.as_ref());
    let is_earlier = ended(&failure).zip(ended(stored)).is_some_and(|(failed, done)| failed < done);
    let is_needed = has_succeeded(stored) && is_revival(specs, kind, stored, next) && !is_earlier;
    (is_needed && !is_revival(specs, kind, &failure, next)).then_some(failure)
}

/// Refuses `next` if it says that the run which failed in `previous` has succeeded.
///
/// We refuse only if both statuses are plainly about the same run, or if the container must not
/// restart. A real node loses containers, resets restart counts and skips states, so weaker signs
/// prove nothing.
pub(crate) fn check_failure_stands(
    specs: &Specs<'_>,
    kind: ContainerKind,
    previous: &ContainerStatus,
    next: &ContainerStatus,
) -> Result<(), Refusal> {
    let Some(success) = terminated(next).filter(|exit| exit.exit_code == 0) else {
        return Ok(());
    };
    let is_undone = match terminated(previous) {
        Some(exit) => {
            let starts_later = exit.started_at.is_some() && exit.started_at < success.started_at;
            let restarted = is_new_run(previous, next) || starts_later;
            exit.exit_code != 0
                && !(restarted && specs.may_restart(kind, &next.name, exit.exit_code))
        }
        None => earlier_exit(previous).is_some_and(|exit| {
            let same_id = exit.container_id.is_some() && exit.container_id == next.container_id;
            let same_start = exit.started_at.is_some() && exit.started_at == success.started_at;
            exit.exit_code != 0 && same_id && same_start && !is_new_run(previous, next)
        }),
    };
    if is_undone {
        return Err(Refusal::FailureUndone { container: next.name.clone() });
    }
    Ok(())
}

/// The failed run to remember when a container goes from `previous` to `next`. That is the latest
/// failure that `next` no longer shows, if it still matters. `remembered` is the failure that was
/// remembered until now.
pub(crate) fn failure_to_remember(
    specs: &Specs<'_>,
    kind: ContainerKind,
    previous: &ContainerStatus,
    next: &ContainerStatus,
    remembered: Option<Arc<ContainerStatus>>,
) -> Option<Arc<ContainerStatus>> {
    if terminated(next).is_some() {
        return None;
    }
    // A failure matters until a new run begins. It matters for longer if the container must not
    // restart after a success: the server may still hold a success, and must then see the failure
    // before it accepts the new run.
    let matters = |failure: &ContainerStatus| {
        !is_new_run(failure, next) || !specs.may_restart(kind, &next.name, 0)
    };
    if terminated(previous).is_some_and(|exit| exit.exit_code != 0) && matters(previous) {
        return Some(Arc::new(previous.clone()));
    }
    remembered.filter(|failure| matters(failure))
}
