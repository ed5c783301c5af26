//! Puts the accepted status over the server's.

use super::context::{Basis, Context};
use super::second_pass;
use crate::pod::admit::accepted::Accepted;
use crate::pod::admit::carry::{self, Carried};
use crate::pod::admit::doubt::Doubt;
use crate::pod::admit::published::{Extent, Published};
use crate::pod::kubelet::normalise::normalise;
use crate::pod::kubelet::runs;
use crate::pod::kubelet::steps;
use crate::pod::model::Refusal;
use crate::pod::model::by_name::{Specs, Statuses};
use crate::pod::model::containers::{self, terminated};
use crate::pod::model::phase::{Phase, is_terminal};
use crate::pod::model::spec::Kind;
use k8s_openapi::api::core::v1::{ContainerStatus, PodStatus};
use std::collections::HashMap;
use std::sync::Arc;

#[derive(Default)]
pub(super) struct Merged {
    pub(super) status: PodStatus,
    /// Set if a container may not follow the server's status of it, which is then kept.
    pub(super) refusal: Option<Refusal>,
    /// What to write for containers whose true status the server would not take now.
    pub(super) stand_ins: Vec<(Kind, ContainerStatus)>,
    /// One of those is only a step on the way, and the true status can follow it.
    pub(super) is_interim: bool,
    /// The bad news in what the basis leaves out.
    pub(super) doubt: Option<Doubt>,
}

pub(super) fn merge(accepted: &Accepted, pod: &Context<'_>, basis: Basis) -> Merged {
    let Some(published) = &accepted.published else {
        return Merged { status: baseline(pod), ..Merged::default() };
    };
    let mut merged = Merged::from(accepted, published, pod, basis);
    merged.add_stored_containers(accepted, published, pod);

    let status = &mut merged.status;
    if !matches!(published.extent, Extent::Whole) {
        let keeps = |type_: &str| pod.ownership.owns(type_) && !accepted.is_pinned(type_);
        carry::carry_the_rest(pod.stored, status, keeps);
    }
    match &published.extent {
        Extent::Whole => {}
        Extent::Part => carry::carry_text(pod.stored, status),
        // They will never start, and `kubectl get` would show their wait in place of the pod's reason.
        Extent::Reported(_) if accepted.failure.is_some() || pod.binding_end().is_some() => {}
        Extent::Reported(_) => {
            containers::add_missing(status, pod.spec, &[Kind::Init, Kind::Regular])
        }
    }
    let mut status = Arc::new(merged.status);
    carry::carry_fields(pod.stored, &mut status, &mut Carried::default());
    carry::carry_into_the_end(pod.stored, &mut status);
    merged.status = Arc::unwrap_or_clone(status);
    normalise(&mut merged.status, pod.spec);
    merged
}

fn baseline(pod: &Context<'_>) -> PodStatus {
    let mut status = pod.stored.clone();
    pod.ownership.keep_sendable(&mut status);
    status
}

impl Merged {
    fn from(accepted: &Accepted, published: &Published, pod: &Context<'_>, basis: Basis) -> Self {
        let mut status = second_pass::own_status(accepted, published, pod);
        let mut doubt = None;
        match basis {
            Basis::All => {}
            Basis::LastPublishAlone => {
                let dropped = published.carried.container_names();
                doubt = Some(Doubt::of(&status, |found| !found.ready).about(&dropped));
                carry::drop_carried(&mut status, &published.carried);
            }
            Basis::PhaseAndExits | Basis::PhaseAlone => {
                let own = std::mem::replace(&mut status, baseline(pod));
                if is_terminal(&own) {
                    Phase::of(&own).impose(&mut status);
                }
                // `finish` ends the others too, and must not go by the server's older status of them.
                let exits = containers::all(&own)
                    .filter(|(_, found)| {
                        basis == Basis::PhaseAndExits
                            && (accepted.finished || terminated(found).is_some())
                    })
                    .map(|(kind, found)| (kind, found.clone()));
                containers::append(&mut status, exits);
                normalise(&mut status, pod.spec);
            }
        }
        Self { status, doubt, ..Self::default() }
    }

    /// Adds the containers that only the server has, and keeps its status of those for which it
    /// would not take ours.
    fn add_stored_containers(
        &mut self,
        accepted: &Accepted,
        published: &Published,
        pod: &Context<'_>,
    ) {
        let specs = Specs::of(pod.spec);
        let ours = Statuses::of(&self.status);
        let carried = published.carried.container_names();
        let reported = published.reported();
        let failures: HashMap<_, _> =
            accepted.past_failures.iter().map(|(_, it)| (&*it.name, it)).collect();
        let mut kept = Vec::new();
        for (kind, stored) in containers::all(pod.stored) {
            let Some(own) = ours.get(kind, &stored.name) else {
                let mut container = match reported.is_some_and(|found| found.sandbox_was_replaced) {
                    true => runs::without_its_sandbox(stored, pod.spec),
                    false => stored.clone(),
                };
                let Some(spec) = specs.get(kind, &stored.name) else { continue };
                let is_too_old = || second_pass::readiness_was_withdrawn(&specs, pod);
                container.ready &=
                    !(reported.is_some() && spec.has_readiness_probe && is_too_old());
                kept.push((kind, container));
                continue;
            };
            // A later write of ours may have landed than the one that this falls back on.
            let is_behind = || {
                containers::is_new_run(own, stored)
                    || (terminated(stored).is_some() && terminated(own).is_none())
            };
            if accepted.is_fallback && is_behind() {
                kept.push((kind, stored.clone()));
                continue;
            }
            let Err(broken) = steps::check(&specs, kind, stored, own) else { continue };
            let is_revival = matches!(broken, Refusal::ContainerRevived { .. });
            if pod.is_static && !is_revival {
                // That failure may be an earlier life's.
                continue;
            }
            let remembered = failures.get(&*own.name).copied();
            // Undoing an exit that the next write brings back would never end.
            let has_exited =
                accepted.doubt.as_ref().is_some_and(|doubt| doubt.has_exit_of(&own.name));
            let failure = steps::failure_between(&specs, kind, stored, own, remembered);
            if let Some(failure) = failure.filter(|_| !has_exited) {
                // After `finish` the container gets an end of its own, which the server takes.
                if !accepted.finished {
                    self.stand_ins.push((kind, failure));
                    self.is_interim = true;
                }
                continue;
            }
            if reported.is_some() && !accepted.finished && steps::is_init_rerun(kind, stored, own) {
                self.stand_ins.push((kind, stored.clone()));
                continue;
            }
            // `finish` ends a container that still runs, so that is no revival.
            let is_moot = accepted.finished && is_revival;
            if !is_moot && !has_exited && !carried.contains(&*stored.name) {
                self.refusal.get_or_insert(broken);
            }
            kept.push((
                kind,
                if is_moot { runs::ended_as_stored(own, stored) } else { stored.clone() },
            ));
        }
        containers::append(&mut self.status, kept);
    }
}
