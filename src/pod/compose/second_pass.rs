//! Goes over a report again at the write, with what only the server's copy can tell.

use super::context::Context;
use crate::pod::admit::accepted::Accepted;
use crate::pod::admit::published::Published;
use crate::pod::admit::runtime_state::{self, RuntimeState};
use crate::pod::admit::{carry, first_pass};
use crate::pod::kubelet::implied_phase::Circumstances;
use crate::pod::model::by_name::{Specs, Statuses};
use crate::pod::model::conditions;
use crate::pod::model::containers::{self, has_run, is_new_run};
use crate::pod::model::phase::{PENDING, is_terminal};
use crate::pod::model::spec::Kind;
use k8s_openapi::api::core::v1::{ContainerStatus, PodStatus};

/// The published status, with what only the server's copy can tell about its containers.
pub(super) fn own_status(published: &Published, is_finished: bool, pod: &Context<'_>) -> PodStatus {
    let mut status = PodStatus::clone(&published.status);
    if let Some(reported) = published.reported() {
        let specs = Specs::of(pod.spec);
        let stored = Statuses::of(pod.stored);
        reported.judge(&mut status, &specs, &stored);
        runtime_state::sort_into_lists(&mut status, &specs);
        for (kind, container) in containers::all_mut(&mut status) {
            match stored.get(kind, &container.name) {
                // That exit is the one that `finish` made up for this very wait.
                Some(old) if is_finished && containers::has_unknown_exit(old) => {
                    container.last_state = container.last_state.take().or(old.last_state.clone());
                }
                Some(old) => runtime_state::recall_last_run(container, old),
                None => {}
            }
        }
        keep_stored_sandbox(&mut status, reported, published, pod);
    }
    status
}

/// With no word of the sandbox and nothing running, the server may know better than a new agent.
fn keep_stored_sandbox(
    status: &mut PodStatus,
    reported: &RuntimeState,
    published: &Published,
    pod: &Context<'_>,
) {
    let type_ = conditions::SANDBOX_READY;
    let is_a_guess = !reported.has_named_sandbox
        && published
            .stamped(type_)
            .is_some_and(|(own, stamp)| own.status != "True" && stamp.flips == 0);
    if let Some(stored) = conditions::get(pod.stored, type_).filter(|_| is_a_guess) {
        conditions::put(status, stored.clone());
    }
}

/// A later change of the spec is not observed until the agent reports again.
pub(super) fn derive_phase(
    reported: &RuntimeState,
    status: &mut PodStatus,
    accepted: &Accepted,
    pod: &Context<'_>,
) {
    // A report that came before the server's copy goes with the first copy that is written to.
    let first_copy = pod.spec.revision.filter(|_| pod.agreed.is_empty());
    let seen = reported.revision.or(first_copy).unwrap_or_default();
    if accepted.status().is_some_and(|own| own.observed_generation.is_none()) {
        status.observed_generation = status.observed_generation.max(seen.generation);
    }
    // A deletion raises the generation, so an agent that gives that one knows of it.
    let current = pod.spec.revision.unwrap_or_default();
    let given = accepted.status().and_then(|own| own.observed_generation);
    let is_up_to_date = given.is_some() && given >= current.generation;
    let known = Circumstances {
        terminating: seen.deleting || (current.deleting && is_up_to_date),
        past_init: reported.past_init.or_else(|| past_init_as_stored(status, accepted, pod)),
    };
    if pod.is_static && accepted.finished && !is_terminal(status) && pod.stored.phase.is_some() {
        // The exits that `finish` makes up must not move its phase.
        status.phase.clone_from(&pod.stored.phase);
    } else {
        first_pass::derive_phase(status, accepted, pod.spec, known, pod.is_static);
    }
    if status.phase == pod.stored.phase && !is_terminal(status) {
        carry::carry_text(pod.stored, status);
    }
}

/// Whether the stored phase shows that init is over, if no regular container has started since.
fn past_init_as_stored(status: &PodStatus, accepted: &Accepted, pod: &Context<'_>) -> Option<bool> {
    let stored = Statuses::of(pod.stored);
    let is_as_stored = |own: &ContainerStatus| {
        stored.named(&own.name).is_some_and(|old| has_run(old) && !is_new_run(old, own))
    };
    if !containers::list(status, Kind::Regular).iter().all(is_as_stored) {
        return None;
    }
    let address = accepted.status().and_then(|own| own.pod_ip.as_ref());
    let is_same_sandbox = address.is_some() && address == pod.stored.pod_ip.as_ref();
    match pod.stored.phase.as_deref() {
        Some(PENDING) => Some(false),
        _ => (is_same_sandbox && accepted.reported()?.has_named_sandbox).then_some(true),
    }
}
