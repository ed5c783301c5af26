//! What a call is judged by, and the checks that every kind of call shares.

use super::accepted::Accepted;
use crate::pod::kubelet::ending;
use crate::pod::kubelet::steps::{self, PastFailures};
use crate::pod::model::by_name::{Specs, Statuses};
use crate::pod::model::containers::{self, KILLED, terminated};
use crate::pod::model::phase::{FAILED, Phase, check_phase, is_terminal};
use crate::pod::model::{Refusal, Spec, size};
use k8s_openapi::api::core::v1::{ContainerStatus, PodStatus};
use k8s_openapi::jiff::Timestamp;
use std::borrow::Cow;

/// What is known of the pod when a call comes.
pub(crate) struct Admission<'a> {
    pub(crate) spec: &'a Spec,
    /// The first terminal phase seen on the server.
    pub(crate) stored_end: Option<&'a Phase>,
    /// What is known of the status on the server. It is costly to read.
    pub(crate) stored: &'a dyn Fn() -> PodStatus,
    pub(crate) tracked_at: Timestamp,
    pub(crate) is_static: bool,
    pub(crate) now: &'a dyn Fn() -> Timestamp,
}

/// The accepted value that `given` is to be added to. Refuses it for its size or its phase.
pub(super) fn base_for<'a>(
    accepted: &'a Accepted,
    given: &PodStatus,
    pod: &Admission<'_>,
) -> Result<Cow<'a, Accepted>, Refusal> {
    size::check(size::of(given))?;
    let mut base = Cow::Borrowed(accepted);
    let is_alive = || containers::all(given).any(|(_, found)| terminated(found).is_none());
    if pod.is_static && accepted.finished && !is_terminal(given) && is_alive() {
        // Its manifest was put back. The UID is the same, and the life is a new one.
        let Accepted { forced, serial, .. } = *accepted;
        let fresh = Accepted { forced, serial, ..Accepted::default() };
        base = Cow::Owned(fresh.noting_foreign(accepted.foreign_conditions()));
    }
    if base.failure.is_some() && base.final_phase(pod) != Some(FAILED) {
        // The server turned out to have succeeded already, so `fail` never held.
        base.to_mut().failure = None;
        base.to_mut().disrupted = false;
    }
    if base.failure.is_none() {
        check_phase(base.final_phase(pod), given.phase.as_deref())?;
    }
    Ok(base)
}

/// Refuses `next` if a container of it may not follow what was accepted.
pub(super) fn check_steps(
    accepted: &Accepted,
    next: &PodStatus,
    is_report: bool,
    pod: &Admission<'_>,
) -> Result<PastFailures, Refusal> {
    let specs = Specs::of(pod.spec);
    let known = accepted.status().map_or_else(Statuses::none, Statuses::of);
    let is_a_first_success = |(kind, new): (_, &ContainerStatus)| {
        containers::has_succeeded(new) && known.get(kind, &new.name).is_none()
    };
    // An earlier agent may have stored its failure. A static pod's may be an earlier life's.
    let may_undo_a_stored_failure = !pod.is_static && containers::all(next).any(is_a_first_success);
    let next = Statuses::of(next);
    if may_undo_a_stored_failure {
        steps::check_failures_stand(&specs, &(pod.stored)(), &next)?;
    }
    let Some(previous) = accepted.status() else {
        return Ok(PastFailures::default());
    };
    for (kind, old) in containers::all(previous) {
        let Some(new) = next.get(kind, &old.name) else { continue };
        if is_report && steps::is_init_rerun(kind, old, new) {
            continue;
        }
        steps::check(&specs, kind, old, new)?;
    }
    // What `finish` made of a container may have been written, so it counts as if it was said.
    let mut previous = Cow::Borrowed(previous);
    if accepted.finished && ending::assumed_exit_code(accepted.final_phase(pod)) == KILLED {
        containers::all_mut(previous.to_mut()).for_each(|(_, old)| ending::stop(old, KILLED));
    }
    accepted.past_failures.after(&previous, &next, &specs)
}
