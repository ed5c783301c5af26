//! Changes to a part of the status: an update, or one condition.

use super::accepted::Accepted;
use super::admission::{Admission, base_for, check_steps};
use super::carry::{self, Carried};
use super::combine::combine;
use super::published::{Extent, with_status};
use crate::pod::kubelet::prepare;
use crate::pod::kubelet::readiness::Readiness;
use crate::pod::model::by_name::Statuses;
use crate::pod::model::conditions::{self, DERIVED, READINESS};
use crate::pod::model::phase::terminal_phase;
use crate::pod::model::probe::{Probe, ProbeKind};
use crate::pod::model::{Ownership, Refusal, containers, size};
use k8s_openapi::api::core::v1::{ContainerStatus, PodCondition, PodStatus};
use std::sync::Arc;

/// What is to change. All else stays as it is, here or on the server.
#[derive(Debug, Default)]
pub(crate) struct Amendment {
    /// An empty value clears a field.
    pub(crate) changes: PodStatus,
    removed_conditions: Vec<String>,
    /// The changes to a container's `ready` and `started`, by its name.
    results: Vec<(String, Probe)>,
    /// Its conditions outlast a later status that leaves them out.
    pins: bool,
}

impl Amendment {
    pub(crate) fn setting(condition: PodCondition) -> Self {
        let changes = PodStatus { conditions: Some(vec![condition]), ..PodStatus::default() };
        Self { changes, pins: true, ..Self::default() }
    }

    pub(crate) fn removing(type_: &str) -> Self {
        Self { removed_conditions: vec![type_.to_owned()], pins: true, ..Self::default() }
    }

    /// What an edit did to `before`.
    pub(crate) fn between(before: &PodStatus, mut after: PodStatus) -> Self {
        fn keep_if_changed<T: PartialEq + Default>(after: &mut Option<T>, before: &Option<T>) {
            *after = (after != before).then(|| after.take().unwrap_or_default());
        }
        let earlier = Statuses::of(before);
        let mut results = Vec::new();
        for (kind, new) in containers::all(&after) {
            let Some(old) = earlier.get(kind, &new.name) else { continue };
            let ready = (new.ready != old.ready).then_some((ProbeKind::Readiness, new.ready));
            let started = new.started.filter(|_| new.started != old.started);
            let changed = ready.into_iter().chain(started.map(|now| (ProbeKind::Startup, now)));
            results
                .extend(changed.map(|(kind, passed)| (new.name.clone(), Probe { kind, passed })));
        }
        for kind in crate::pod::model::spec::Kind::ALL {
            if let Some(list) = containers::list_mut(&mut after, kind) {
                list.retain(|new| earlier.get(kind, &new.name) != Some(new));
            }
            containers::list_mut(&mut after, kind).take_if(|list| list.is_empty());
        }
        let removed_conditions =
            crate::pod::model::conditions_beyond(before, &after).map(Into::into).collect();
        if let Some(list) = &mut after.conditions {
            list.retain(|new| conditions::get(before, &new.type_) != Some(new));
        }

        after.phase.take_if(|phase| before.phase.as_ref() == Some(phase));
        keep_if_changed(&mut after.reason, &before.reason);
        keep_if_changed(&mut after.message, &before.message);
        keep_if_changed(&mut after.resize, &before.resize);
        keep_if_changed(&mut after.observed_generation, &before.observed_generation);
        after.start_time.take_if(|time| before.start_time.as_ref() == Some(time));
        keep_addresses(&mut after.pod_ip, &mut after.pod_ips, &before.pod_ip, &before.pod_ips);
        keep_addresses(&mut after.host_ip, &mut after.host_ips, &before.host_ip, &before.host_ips);
        k8s_openapi::k8s_if_ge_1_35! {
            keep_if_changed(&mut after.allocated_resources, &before.allocated_resources);
            keep_if_changed(&mut after.resources, &before.resources);
        }
        k8s_openapi::k8s_if_ge_1_37! {
            keep_if_changed(&mut after.volume_health, &before.volume_health);
        }
        Self { changes: after, removed_conditions, results, pins: false }
    }

    fn condition_types(&self) -> impl Iterator<Item = &str> {
        let set = conditions::list(&self.changes).iter().map(|condition| &condition.type_);
        set.chain(&self.removed_conditions).map(String::as_str)
    }

    fn check(&self, ownership: &Ownership, is_reported: bool) -> Result<(), Refusal> {
        let mut set = conditions::list(&self.changes).iter().map(|condition| &condition.type_);
        let foreign = set.find(|type_| !ownership.may_send(type_));
        let not_ours = self.removed_conditions.iter().find(|type_| !ownership.owns(type_));
        if let Some(type_) = foreign.or(not_ours) {
            return Err(Refusal::ConditionNotOwned { condition: type_.clone() });
        }
        match self.condition_types().find(|type_| is_reported && DERIVED.contains(type_)) {
            Some(type_) => Err(Refusal::ConditionIsDerived { condition: type_.to_owned() }),
            None => Ok(()),
        }
    }
}

/// The single address and the list say one thing, so whichever was edited decides.
fn keep_addresses<T: PartialEq>(
    single: &mut Option<String>,
    list: &mut Option<Vec<T>>,
    single_before: &Option<String>,
    list_before: &Option<Vec<T>>,
) {
    if single == single_before {
        *single = None;
        *list = (list != list_before).then(|| list.take().unwrap_or_default());
    } else if single.is_none() && (list == list_before || list.is_none()) {
        *list = Some(Vec::new());
    }
}

pub(super) fn amend(
    accepted: &Accepted,
    amendment: &Amendment,
    ownership: &Ownership,
    pod: &Admission<'_>,
) -> Result<Accepted, Refusal> {
    amendment.check(ownership, accepted.reported().is_some())?;
    let mut changes = prepare(amendment.changes.clone(), pod.spec, ownership);
    if accepted.reported().is_some() {
        changes.phase = terminal_phase(&changes).map(str::to_owned);
    }
    let mut base = base_for(accepted, &changes, pod)?.into_owned();
    let is_whole = base.is_whole();
    for type_ in amendment.condition_types().filter(|type_| !DERIVED.contains(type_)) {
        // Unless the status is whole, a removed condition would come back from the server.
        if amendment.pins || !is_whole {
            base.pin(type_);
        }
    }
    // That goes for these too, but they do not stand once they are given again.
    let removed = amendment.removed_conditions.iter().map(String::as_str);
    removed.filter(|type_| !is_whole && DERIVED.contains(type_)).for_each(|type_| base.pin(type_));
    base.unpin(|type_| DERIVED.contains(&type_) && conditions::get(&changes, type_).is_some());
    remove_conditions(&mut base, &amendment.removed_conditions);
    base.doubt = base.doubt.and_then(|doubt| doubt.after_changes(&changes).into_any());
    match base.reported().cloned() {
        Some(reported) => {
            let mut results = std::collections::HashMap::<_, Vec<_>>::new();
            for (name, probe) in &amendment.results {
                results.entry(name.as_str()).or_default().push(*probe);
            }
            let hear = |readiness: Readiness, given: &ContainerStatus| {
                let results = results.get(given.name.as_str()).into_iter().flatten();
                results.fold(readiness, |readiness, probe| readiness.after_probe(*probe))
            };
            combine(&base, changes, reported, false, hear, pod)
        }
        None => overlay(&base, changes, amendment, pod),
    }
}

fn remove_conditions(accepted: &mut Accepted, types: &[String]) {
    let Some(published) = accepted.published.as_mut().filter(|_| !types.is_empty()) else {
        return;
    };
    let stamped = conditions::list(&published.status).iter().zip(&published.stamps);
    let kept = stamped.filter(|(condition, _)| !types.contains(&condition.type_));
    published.stamps = kept.map(|(_, stamp)| *stamp).collect();
    types.iter().for_each(|type_| conditions::remove(Arc::make_mut(&mut published.status), type_));
}

/// Puts the changes over a status that was published, from which nothing is derived.
fn overlay(
    accepted: &Accepted,
    mut status: PodStatus,
    amendment: &Amendment,
    pod: &Admission<'_>,
) -> Result<Accepted, Refusal> {
    let mut carried = Carried::default();
    if let Some(previous) = accepted.status() {
        let changed = Statuses::of(&status);
        let kept: Vec<_> = containers::all(previous)
            .filter(|(kind, old)| changed.get(*kind, &old.name).is_none())
            .map(|(kind, old)| (kind, old.clone()))
            .collect();
        containers::append(&mut status, kept);
        carry::carry_text(previous, &mut status);
        carry::carry_the_rest(previous, &mut status, |_| true);
    }
    let mut status = Arc::new(status);
    accepted
        .status()
        .into_iter()
        .for_each(|old| carry::carry_fields(old, &mut status, &mut carried));
    size::check(size::of(&status))?;
    let past_failures = check_steps(accepted, &status, false, pod)?;

    let previous = accepted.published.as_ref();
    let extent = previous.map_or(Extent::Part, |old| old.extent.clone());
    let gives_readiness = amendment.condition_types().any(|type_| READINESS.contains(&type_));
    let probed = previous.is_some_and(|old| old.probed) && !gives_readiness;
    let mut next = with_status(accepted, status, extent, carried, pod).probed(probed);
    next.past_failures = past_failures;
    next.ends_with_a_status = true;
    Ok(next)
}
