//! Derives a reported pod's status again at the write, with what only the server's copy can tell.

use super::context::Context;
use crate::pod::admit::accepted::Accepted;
use crate::pod::admit::published::Published;
use crate::pod::admit::runtime_state::{self, RuntimeState};
use crate::pod::admit::{carry, first_pass};
use crate::pod::kubelet::implied_phase::{Circumstances, past_init_as_stored};
use crate::pod::kubelet::normalise::normalise;
use crate::pod::kubelet::{addresses, gates, runs};
use crate::pod::model::by_name::{Specs, Statuses};
use crate::pod::model::conditions::{self, READY};
use crate::pod::model::containers::{self};
use crate::pod::model::phase::is_terminal;
use crate::pod::model::spec::Kind;
use k8s_openapi::api::core::v1::{ContainerStatus, PodStatus};

/// The published status, with what only the server's copy can tell about its containers.
pub(super) fn own_status(
    accepted: &Accepted,
    published: &Published,
    pod: &Context<'_>,
) -> PodStatus {
    let mut status = PodStatus::clone(&published.status);
    if let Some(reported) = published.reported() {
        let specs = Specs::of(pod.spec);
        let stored = Statuses::of(pod.stored);
        reported.judge(&mut status, &specs, &stored, readiness_was_withdrawn(&specs, pod));
        runtime_state::sort_into_lists(&mut status, &specs);
        for (kind, container) in containers::all_mut(&mut status) {
            let Some(old) = stored.get(kind, &container.name) else { continue };
            // `finish` ends a waiting container, as a rule with the exit in its `lastState`.
            let ended_this_wait = || {
                accepted.finished || containers::terminated(old) == containers::earlier_exit(old)
            };
            let adds_nothing = || {
                !containers::is_new_run(old, container)
                    && (ended_this_wait() || !containers::has_run(container))
            };
            let has_ended = pod.binding_end().is_some() || (pod.is_static && accepted.finished);
            if has_ended
                && containers::terminated(old).is_some()
                && (containers::has_unknown_exit(old) || adds_nothing())
                && containers::terminated(container).is_none()
                && !containers::is_running(container)
            {
                // The pod ended with this exit, and nothing better is known now.
                *container = runs::ended_as_stored(container, old);
            } else {
                runs::recall_last_run(container, old);
            }
        }
        if !accepted.is_pinned(conditions::SANDBOX_READY) {
            keep_stored_sandbox(&mut status, reported, published, pod);
        }
    }
    status
}

/// Whether another client made the pod unready before this writer took it over, as the node
/// controller does when a node falls silent. The stored results of its probes are then too old.
pub(super) fn readiness_was_withdrawn(specs: &Specs<'_>, pod: &Context<'_>) -> bool {
    let is_unready =
        conditions::get(pod.stored, READY).is_some_and(|ready| !gates::holds_but_for_gates(ready));
    let explains_it = |(kind, found): (Kind, &ContainerStatus)| {
        !found.ready && specs.decides_readiness(kind, &found.name)
    };
    is_unready
        && !is_terminal(pod.stored)
        && !containers::all(pod.stored).any(explains_it)
        && !pod.agreed.iter().any(|agreed| agreed.is_true(READY))
}

/// Adds what the kubelet takes from the spec. `status` has its `observedGeneration` by now.
pub(super) fn add_what_the_spec_implies(status: &mut PodStatus, pod: &Context<'_>) {
    addresses::share_the_hosts(status, pod.spec);
    let generation = pod.spec.revision.and_then(|revision| revision.generation);
    let may_start = !pod.spec.ephemeral_containers.is_empty() && pod.binding_end().is_none();
    if may_start && status.observed_generation >= generation {
        containers::add_missing(status, pod.spec, &[Kind::Ephemeral]);
        normalise(status, pod.spec);
    }
}

/// Keeps the stored PodReadyToStartContainers while the reports show nothing either way.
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

/// Sets the phase and `observedGeneration`. A change of the spec, a deletion included, counts only
/// once the agent has reported after it.
pub(super) fn derive_phase(
    reported: &RuntimeState,
    status: &mut PodStatus,
    accepted: &Accepted,
    pod: &Context<'_>,
) {
    // A report that came before the server's copy goes with the first copy.
    let seen = reported.revision.or(pod.first_revision).unwrap_or_default();
    if accepted.status().is_some_and(|own| own.observed_generation.is_none()) {
        status.observed_generation = status.observed_generation.max(seen.generation);
    }
    // A deletion raises the generation, so an agent that gives that one knows of it.
    let current = pod.spec.revision.unwrap_or_default();
    let given = accepted.status().and_then(|own| own.observed_generation);
    let is_up_to_date = given.is_some() && given >= current.generation;
    // An agent that speaks of sandboxes would have said if this one were new.
    let same_sandbox =
        reported.has_named_sandbox && accepted.status().is_some_and(|own| own.pod_ip.is_some());
    let known = Circumstances {
        terminating: seen.deleting || (current.deleting && is_up_to_date),
        past_init: reported
            .past_init
            .or_else(|| past_init_as_stored(status, pod.stored, same_sandbox)),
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
