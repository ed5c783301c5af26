//! Fills in a container's status from its earlier runs, so that an agent need not remember them. A
//! run lasts from one start of the container to its exit.

use crate::pod::model::Spec;
use crate::pod::model::containers::{
    self, KILLED, earlier_exit, has_run, has_unknown_exit, is_new_run, is_running, is_waiting,
    last_exit, terminated,
};
use k8s_openapi::api::core::v1::{ContainerState, ContainerStatus};

/// Gives a container with no state the waiting state that the kubelet would give it. Gives an exit
/// with no reason `Completed` or `Error`, as runtimes do.
pub(crate) fn fill_in_defaults(container: &mut ContainerStatus, spec: &Spec) {
    if container.state.as_ref().is_none_or(|state| *state == ContainerState::default()) {
        container.state = Some(containers::not_created(spec));
    }
    let states = container.state.iter_mut().chain(&mut container.last_state);
    for exit in states.filter_map(|state| state.terminated.as_mut()) {
        if exit.reason.as_deref().is_none_or(str::is_empty) {
            exit.reason = Some(if exit.exit_code == 0 { "Completed" } else { "Error" }.to_owned());
        }
    }
}

/// Fills in a `lastState` that was left out, from the `earlier` status of that container.
pub(crate) fn recall_last_run(container: &mut ContainerStatus, earlier: &ContainerStatus) {
    if is_waiting(container) && !has_run(container) {
        // This replaces even an empty `lastState`. Otherwise the container would look as if it had
        // never run, and the pod would go back to Pending.
        let lost = || containers::unknown_exit(earlier, KILLED, "The runtime lost this container");
        let exit = last_exit(earlier).cloned().map(containers::ended_in);
        if let Some(end) = exit.or_else(|| is_running(earlier).then(lost)) {
            container.last_state = Some(end);
        }
    } else if container.last_state.is_none() && !has_ended_unseen(earlier, container) {
        // When the agent calls `finish`, we make up an exit for a running container. Such an exit
        // may belong to the run that is still going, so it does not show that a new run has begun.
        let runs_again = terminated(container).is_none() && !has_unknown_exit(earlier);
        let just_ended =
            terminated(earlier).filter(|_| runs_again || is_new_run(earlier, container));
        container.last_state =
            just_ended.or(earlier_exit(earlier)).cloned().map(containers::ended_in);
    }
}

/// Whether the run before `next` ended without its exit being reported. If so, `lastState` must
/// stay empty, since an older exit would be mistaken for the exit of that run.
fn has_ended_unseen(earlier: &ContainerStatus, next: &ContainerStatus) -> bool {
    (is_running(earlier) && is_new_run(earlier, next))
        || next.restart_count > earlier.restart_count.saturating_add(1)
}

/// A container that was running in a sandbox that is gone waits to be created again.
pub(crate) fn lose_with_its_sandbox(container: &mut ContainerStatus, spec: &Spec) {
    if is_running(container) {
        let earlier = container.clone();
        container.state = Some(containers::not_created(spec));
        container.last_state = None;
        container.container_id = None;
        container.ready = false;
        container.started = Some(false);
        recall_last_run(container, &earlier);
    }
}

/// The status for a container whose exit in `stored` must be kept, although the agent's status,
/// `own`, shows no exit. If both have the same container ID, the other details, such as the image
/// and resources, come from `own`, since the exit may have been stored without them.
pub(crate) fn ended_as_stored(own: &ContainerStatus, stored: &ContainerStatus) -> ContainerStatus {
    if own.container_id.is_none() || own.container_id != stored.container_id {
        return stored.clone();
    }
    let ContainerStatus { state, last_state, ready, started, restart_count, .. } = stored.clone();
    ContainerStatus { state, last_state, ready, started, restart_count, ..own.clone() }
}
