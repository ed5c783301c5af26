//! Derives a pod's status from its reports, as the kubelet does from its runtime.
//!
//! This happens twice. At admission it tells how urgent a change is, stamps it, and fixes a
//! terminal phase. At the write it is done again with what only the server has: containers and
//! probe results from before the agent restarted.

use super::accepted::Accepted;
use super::admission::Admission;
use super::carry;
use super::runtime_state::RuntimeState;
use crate::pod::kubelet::derive::completed;
use crate::pod::kubelet::ending::{self, has_running_container};
use crate::pod::kubelet::implied_conditions;
use crate::pod::kubelet::implied_phase::{self, Circumstances};
use crate::pod::model::Sandbox;
use crate::pod::model::by_name::{Specs, Statuses};
use crate::pod::model::conditions::{self, ALL_RESTARTING, POD_SCHEDULED, SANDBOX_READY};
use crate::pod::model::phase::{FAILED, PENDING, terminal_phase};
use crate::pod::model::spec::Spec;
use k8s_openapi::api::core::v1::PodStatus;

pub(super) fn derive(
    reported: &RuntimeState,
    status: &mut PodStatus,
    accepted: &Accepted,
    pod: &Admission<'_>,
) {
    reported.judge(status, &Specs::of(pod.spec), &Statuses::none(), false);
    derive_phase(status, accepted, pod.spec, circumstances(reported), pod.is_static);
    if let Some(previous) = accepted.status() {
        let earlier = accepted.reported().map(circumstances).unwrap_or_default();
        if text_still_holds((previous, earlier), (status, circumstances(reported)), pod) {
            carry::carry_text(previous, status);
        }
    }
    let fixed = pod.stored_end.or(accepted.failure.as_deref());
    derive_conditions(
        reported,
        status,
        accepted,
        pod.spec,
        fixed.and_then(|end| end.phase.as_deref()),
    );
}

fn circumstances(reported: &RuntimeState) -> Circumstances {
    let terminating = reported.revision.is_some_and(|revision| revision.deleting);
    Circumstances { terminating, past_init: reported.past_init }
}

/// A reason and a message last as long as the phase.
fn text_still_holds(
    (previous, earlier): (&PodStatus, Circumstances),
    (next, known): (&PodStatus, Circumstances),
    pod: &Admission<'_>,
) -> bool {
    if previous.reason.is_none() && previous.message.is_none() {
        return false;
    }
    // Containers that are not reported yet make a pod look Pending. The server's copy knows better.
    let is_a_guess = |status: &PodStatus| {
        let statuses = Statuses::of(status);
        status.phase.as_deref().is_none_or(|phase| phase == PENDING)
            && pod.spec.permanent().any(|(kind, own)| statuses.get(kind, &own.name).is_none())
    };
    if is_a_guess(next) {
        let stored = (pod.stored)();
        let phase_of = |status, known| {
            implied_phase::derive(pod.spec, &completed(Some(&stored), status), known)
        };
        return phase_of(previous, earlier) == phase_of(next, known);
    }
    previous.phase == next.phase
        || (terminal_phase(next).is_none()
            && (previous.phase.is_none() || is_a_guess(previous))
            && (pod.stored)().phase.is_none_or(|phase| next.phase == Some(phase)))
}

/// `fixed` is a terminal phase that stands over the status's own.
pub(crate) fn derive_conditions(
    reported: &RuntimeState,
    status: &mut PodStatus,
    accepted: &Accepted,
    spec: &Spec,
    fixed: Option<&str>,
) {
    let own = terminal_phase(status).or(accepted.finished.then_some(FAILED));
    let ended_in = fixed.or(own);
    let phase = ended_in.unwrap_or_default();
    let runs = has_running_container(status);
    let sandbox_is_ready = match reported.sandbox {
        _ if accepted.finished => false,
        Some(sandbox) => sandbox != Sandbox::NotReady,
        None => runs || (ended_in.is_none() && conditions::is_true(status, SANDBOX_READY)),
    };
    let all_restarting =
        spec.may_restart_all().then(|| implied_conditions::all_restarting(spec, status, phase));
    let mut sandbox = conditions::new(SANDBOX_READY, sandbox_is_ready, None, None);
    // Only the agent knows why, and what it said lasts as long as the value.
    if let Some(said) = conditions::get(status, SANDBOX_READY)
        .filter(|said| (said.status == "True") == sandbox_is_ready)
    {
        sandbox.reason.clone_from(&said.reason);
        sandbox.message.clone_from(&said.message);
    }
    let derived = [sandbox]
        .into_iter()
        .chain(implied_conditions::all(spec, status, phase))
        .chain([conditions::new(POD_SCHEDULED, true, None, None)])
        .chain(all_restarting);
    for mut condition in derived {
        let is_optional = [SANDBOX_READY, ALL_RESTARTING].contains(&&*condition.type_);
        if !(is_optional && accepted.is_pinned(&condition.type_)) {
            condition.observed_generation = status.observed_generation;
            conditions::put(status, condition);
        }
    }
    if ended_in.is_some() && !runs {
        ending::give_up_resizing(status);
    }
}

/// Keeps a terminal phase.
pub(crate) fn derive_phase(
    status: &mut PodStatus,
    accepted: &Accepted,
    spec: &Spec,
    mut known: Circumstances,
    is_static: bool,
) {
    // A static pod outlives its mirror, and may come back after `finish`.
    known.terminating = !is_static && (known.terminating || accepted.finished);
    // After `finish`, a sidecar that was last seen running holds nothing up.
    let outcome =
        || implied_phase::outcome(spec, status, known.terminating).filter(|_| accepted.finished);
    let phase = terminal_phase(status)
        .or_else(outcome)
        .unwrap_or_else(|| implied_phase::derive(spec, status, known));
    status.phase = Some(phase.to_owned());
}
