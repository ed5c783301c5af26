//! Takes a probe's result into what was accepted.

use super::accepted::Accepted;
use super::admission::Admission;
use super::doubt::Doubt;
use super::published::{Extent, Published, restated, with_status};
use crate::pod::kubelet::implied_conditions::derive_readiness;
use crate::pod::model::containers;
use crate::pod::model::probe::{Pending, PendingProbe, Probe, ProbeKind, Probed};
use crate::pod::model::spec::Spec;
use crate::pod::model::stamps::Stamp;
use k8s_openapi::api::core::v1::{ContainerStatus, PodStatus};
use std::{collections::HashSet, sync::Arc};

/// Probe results kept for containers that only the server may know, beyond two a container.
const SPARE_PROBES: usize = 16;

/// Where a result that changes something goes.
pub(crate) enum Effect {
    /// Into what is known of the reported container at this position.
    Readiness(usize),
    /// Into the published status.
    Status,
    /// Its container may be in the server's status, or in the next report.
    KeptForLater,
}

fn has_id(container: &ContainerStatus, id: &str) -> bool {
    container.container_id.as_deref() == Some(id)
}

/// Records a probe's result. `None` if it changes nothing.
pub(super) fn probe(
    accepted: &Accepted,
    container_id: &str,
    probe: Probe,
    pod: &Admission<'_>,
) -> Option<Accepted> {
    let recorded = record(accepted, container_id, probe, pod);
    let Some(lessened) = doubt_lessened_by(accepted, probe, container_id) else {
        return recorded;
    };
    let next = recorded.unwrap_or_else(|| restated(accepted, pod));
    Some(Accepted { doubt: lessened.into_any(), ..next })
}

pub(super) fn doubt_lessened_by(accepted: &Accepted, probe: Probe, id: &str) -> Option<Doubt> {
    let is_ready = probe.passed && probe.kind == ProbeKind::Readiness;
    accepted.doubt.as_ref().filter(|_| is_ready)?.after_pass_of(id)
}

/// `None` if the result changes nothing. `published` is passed apart, so that a caller need not
/// unpack the status.
pub(super) fn effect_of(
    accepted: &Accepted,
    probe: Probe,
    id: &str,
    published: Option<(&Extent, &[Probed])>,
    spec: &Spec,
) -> Option<Effect> {
    let for_later = || {
        let is_kept = |old: &PendingProbe| old.probe == probe && old.decides_conditions;
        let earlier = accepted.probes.iter().find(|old| old.is_about(id, probe.kind));
        (!earlier.is_some_and(is_kept)).then_some(Effect::KeptForLater)
    };
    let Some((extent, containers)) = published else {
        return for_later();
    };
    let has_id = |container: &Probed| container.id.as_deref() == Some(id);
    match (containers.iter().position(has_id), extent) {
        (Some(at), Extent::Reported(reported)) => {
            let known = reported.readiness[at];
            let is_news = containers[at].state.is_running && known.after_probe(probe) != known;
            is_news.then_some(Effect::Readiness(at))
        }
        (Some(_), _) => {
            let changes = |container| has_id(container) && probe.changes(container.state);
            containers.iter().any(changes).then_some(Effect::Status)
        }
        (None, Extent::Whole | Extent::Part) if containers.len() >= spec.container_count() => None,
        (None, _) => for_later(),
    }
}

fn record(accepted: &Accepted, id: &str, probe: Probe, pod: &Admission<'_>) -> Option<Accepted> {
    let published = accepted.published.as_ref();
    let containers = published.map(|published| Probed::all(&published.status));
    let extent = published.map(|published| &published.extent);
    Some(match effect_of(accepted, probe, id, extent.zip(containers.as_deref()), pod.spec)? {
        Effect::Readiness(at) => {
            let Published { status, carried, .. } = published?;
            let extent =
                Extent::Reported(accepted.reported()?.with_probe(status, at, probe, pod.spec));
            with_status(accepted, status.clone(), extent, carried.clone(), pod)
        }
        Effect::Status => with_probe_applied(accepted, published?, id, probe, pod),
        Effect::KeptForLater => keep_for_later(accepted, id, probe, pod),
    })
}

fn with_probe_applied(
    accepted: &Accepted,
    published: &Published,
    id: &str,
    probe: Probe,
    pod: &Admission<'_>,
) -> Accepted {
    let mut status = PodStatus::clone(&published.status);
    for (_, container) in containers::all_mut(&mut status).filter(|(_, one)| has_id(one, id)) {
        probe.apply(container);
    }
    let is_readiness = probe.kind == ProbeKind::Readiness;
    if is_readiness {
        derive_readiness(&mut status, pod.spec);
    }
    with_status(
        accepted,
        Arc::new(status),
        published.extent.clone(),
        published.carried.clone(),
        pod,
    )
    .probed(published.probed || is_readiness)
}

fn keep_for_later(accepted: &Accepted, id: &str, probe: Probe, pod: &Admission<'_>) -> Accepted {
    let is_same = |old: &PendingProbe| old.is_about(id, probe.kind);
    let earlier = accepted.probes.iter().find(|old| is_same(old));
    let flips = earlier.is_some_and(|old| old.probe.passed != probe.passed).into();
    let mut next = accepted.clone();
    next.probes.retain(|old| !is_same(old));
    if next.probes.len() >= 2 * pod.spec.container_count() + SPARE_PROBES {
        next.probes.remove(0);
    }
    let stamp = Stamp { at: (pod.now)(), flips };
    let container_id = id.to_owned();
    next.probes.push(PendingProbe { container_id, probe, stamp, decides_conditions: true });
    next
}

/// The pending results that may still be about a container that only the server has.
pub(super) fn probes_left_open_by(
    accepted: &Accepted,
    status: &PodStatus,
    spec: &Spec,
) -> Vec<PendingProbe> {
    let has_all = containers::all(status).count() >= spec.container_count();
    if accepted.probes.is_empty() || (has_all && spec.container_count() > 0) {
        return Vec::new();
    }
    let ids: HashSet<_> =
        containers::all(status).filter_map(|(_, found)| found.container_id.as_ref()).collect();
    let open = accepted.probes.iter().filter(|pending| !ids.contains(&pending.container_id));
    open.map(|pending| PendingProbe { decides_conditions: false, ..pending.clone() }).collect()
}

/// Applies the results that waited for the server's containers. Returns the stamp for
/// readiness, and whether its conditions must be derived again.
pub(crate) fn apply_pending_probes(
    accepted: &Accepted,
    status: &mut PodStatus,
) -> (Option<Stamp>, bool) {
    let by_id = Pending::of(&accepted.probes);
    let mut stamp: Option<Stamp> = None;
    let mut changed = false;
    for (_, container) in containers::all_mut(status) {
        for pending in by_id.about(container).into_iter().flatten() {
            // Of two results that differ, one was a change, even if the last is as stored.
            let changes = pending.probe.apply(container) || pending.stamp.flips > 0;
            if pending.probe.kind == ProbeKind::Readiness && pending.decides_conditions {
                stamp = stamp.filter(|kept| kept.at > pending.stamp.at).or(Some(pending.stamp));
                // The doubt makes that container unready again.
                let is_doubted = accepted.doubt.as_ref().is_some_and(|it| it.has(&container.name));
                changed |= changes && !(pending.probe.passed && is_doubted);
            }
        }
    }
    // Published conditions predate such a probe, or were derived without the server's containers.
    let outdated =
        accepted.published.as_ref().is_some_and(|published| stamp.is_some() || published.probed);
    (stamp, changed || outdated)
}
