//! Admits a report: puts it over the earlier ones and the probes' results.

use super::accepted::Accepted;
use super::admission::{Admission, base_for, check_steps};
use super::carry::{self, Carried};
use super::published::{Extent, with_status};
use super::record_probe::probes_left_open_by;
use super::runtime_state::{RuntimeState, sort_into_lists};
use crate::pod::kubelet::normalise::normalise;
use crate::pod::kubelet::readiness::Readiness;
use crate::pod::kubelet::runs::{fill_in_defaults, recall_last_run, without_its_sandbox};
use crate::pod::model::by_name::{Specs, Statuses};
use crate::pod::model::conditions::{DERIVED, SANDBOX_READY};
use crate::pod::model::containers::{self, is_running, still_runs};
use crate::pod::model::phase::{is_terminal, terminal_phase};
use crate::pod::model::probe::Pending;
use crate::pod::model::spec::Kind;
use crate::pod::model::{Refusal, Sandbox, size};
use k8s_openapi::api::core::v1::{ContainerStatus, PodStatus};
use std::sync::Arc;

/// Accepts what the runtime sees. `given` has been through `prepare`.
pub(super) fn report(
    accepted: &Accepted,
    given: &PodStatus,
    sandbox: Option<Sandbox>,
    pod: &Admission<'_>,
) -> Result<Accepted, Refusal> {
    let mut given = Arc::new(given.clone());
    carry::release_addresses(&mut given, sandbox);
    let mut given = Arc::unwrap_or_clone(given);
    given.phase = terminal_phase(&given).map(str::to_owned);
    let base = base_for(accepted, &given, pod)?;
    let mut reported = base.reported().cloned().unwrap_or_default();
    reported.revision = pod.spec.revision;
    reported.follow_sandbox(sandbox, &given, base.status(), pod.spec);
    let seen = pod.spec.revision.and_then(|revision| revision.generation);
    given.observed_generation = given.observed_generation.or(seen);

    let mut base = base.into_owned();
    base.unpin(|type_| DERIVED.contains(&type_) || (type_ == SANDBOX_READY && sandbox.is_some()));
    let is_new_sandbox = sandbox == Some(Sandbox::New);
    let mut next = combine(&base, given, reported, is_new_sandbox, Readiness::after_report, pod)?;
    next.doubt = None;
    Ok(next)
}

/// Puts `given` over the earlier reports. `hear` takes in what it says of a running container.
pub(super) fn combine(
    accepted: &Accepted,
    mut given: PodStatus,
    mut reported: RuntimeState,
    is_new_sandbox: bool,
    hear: impl Fn(Readiness, &ContainerStatus) -> Readiness,
    pod: &Admission<'_>,
) -> Result<Accepted, Refusal> {
    let specs = Specs::of(pod.spec);
    sort_into_lists(&mut given, &specs);
    // A name that came in two lists is now twice in one.
    normalise(&mut given, pod.spec);
    let nothing = PodStatus::default();
    let previous = accepted.status().unwrap_or(&nothing);
    let earlier = Statuses::of(previous);
    let fresh = Statuses::of(&given);

    let mut status = given.clone();
    for (_, container) in containers::all_mut(&mut status) {
        fill_in_defaults(container, pod.spec);
        if let Some(old) = earlier.named(&container.name) {
            recall_last_run(container, old);
        }
    }
    for (kind, old) in containers::all(previous) {
        let kind = specs.kind_of(&old.name).or(specs.are_unknown().then_some(kind));
        // A publish may have had one name in two lists. The list that the spec gives it wins.
        let counts = |kind: &Kind| {
            let winner = earlier.get(*kind, &old.name).or_else(|| earlier.named(&old.name));
            winner.is_some_and(|winner| std::ptr::eq(winner, old))
        };
        if let Some(kind) = kind.filter(counts).filter(|_| fresh.named(&old.name).is_none()) {
            let kept =
                if is_new_sandbox { without_its_sandbox(old, pod.spec) } else { old.clone() };
            containers::append(&mut status, [(kind, kept)]);
        }
    }
    carry::carry_the_rest(previous, &mut status, |_| true);
    let mut status = Arc::new(status);
    let mut carried = Carried::default();
    carry::carry_fields(previous, &mut status, &mut carried);
    // Only a phase that the caller gave can clash with the server's.
    carried.phase = !is_terminal(&given);
    size::check(size::of(&status))?;
    let past_failures = check_steps(accepted, &status, true, pod)?;

    let pending = Pending::of(&accepted.probes);
    let readiness_of = |(kind, container): (Kind, &ContainerStatus)| {
        let mut readiness = readiness_so_far(accepted, kind, container, &earlier, &specs);
        for result in pending.about(container).into_iter().flatten() {
            readiness = readiness.after_probe(result.probe);
        }
        match fresh.named(&container.name) {
            _ if !is_running(container) => Readiness::default(),
            Some(given) => hear(readiness, given),
            None => readiness,
        }
    };
    reported.readiness = containers::all(&status).map(readiness_of).collect();

    let probes = probes_left_open_by(accepted, &status, pod.spec);
    let extent = Extent::Reported(reported.beside(&status, pod.spec));
    let mut next = with_status(accepted, status, extent, carried, pod);
    next.probes = probes;
    next.past_failures = past_failures;
    next.ends_with_a_status = true;
    Ok(next.probed(false))
}

fn readiness_so_far(
    accepted: &Accepted,
    kind: Kind,
    container: &ContainerStatus,
    earlier: &Statuses<'_>,
    specs: &Specs<'_>,
) -> Readiness {
    let own = specs.get(kind, &container.name);
    let (Some(published), Some(old), Some(at)) =
        (&accepted.published, earlier.named(&container.name), earlier.position(&container.name))
    else {
        return Readiness::at_first_sight(own);
    };
    match published.reported() {
        _ if !still_runs(old, container) => Readiness::default(),
        Some(reported) => reported.readiness[at],
        None => Readiness::of_published(old, own, published.probed),
    }
}
