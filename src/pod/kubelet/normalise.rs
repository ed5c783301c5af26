//! Normalises a status before it is sent: sorts its lists, drops repeats, cuts times to whole
//! seconds and shortens long messages. These functions read the spec, and no other status.

use super::addresses;
use crate::api::whole_seconds;
use crate::pod::model::containers::{self, Statuses, list_mut};
use crate::pod::model::spec::{ContainerKind, Spec, Specs};
use k8s_openapi::api::core::v1::{ContainerState, ContainerStatus, PodStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use std::collections::HashSet;

/// The limit on a pod's termination messages, which is split evenly among its containers.
const MESSAGE_BYTES_PER_POD: usize = 12 * 1024;

/// The limits that Kubernetes sets on the reason and the message of a `metav1.Condition`.
const REASON_BYTES: usize = 1024;
const MESSAGE_BYTES: usize = 32 * 1024;

/// Shortens the reason given to `fail` or `evict`, so that the pod's terminal status is never too
/// large to store.
pub(crate) fn cut_reason(mut reason: String) -> String {
    truncate(&mut reason, REASON_BYTES);
    reason
}

/// As [`cut_reason`], for the message. An eviction's message is stored twice, since the
/// DisruptionTarget condition repeats it.
pub(crate) fn cut_message(mut message: String) -> String {
    truncate(&mut message, MESSAGE_BYTES);
    message
}

/// Moves each container to the list that the spec has it in. A container that the spec lacks is
/// assumed to be an ephemeral container that has just been added.
pub(crate) fn sort_into_lists(status: &mut PodStatus, specs: &Specs<'_>) {
    let kind_of =
        |found: &ContainerStatus| specs.kind_of(&found.name).unwrap_or(ContainerKind::Ephemeral);
    if specs.are_unknown() || containers::all(status).all(|(kind, found)| kind == kind_of(found)) {
        return;
    }
    let lists = ContainerKind::ALL.map(|kind| list_mut(status, kind).take());
    let all = lists.into_iter().flatten().flatten();
    containers::append(status, all.map(|found| (kind_of(&found), found)));
}

/// Drops each container that the spec does not have in the same list, such as a sidecar that a host
/// cluster has injected. An unknown ephemeral container is kept, since it may have been added after
/// our copy of the spec was read.
pub(crate) fn drop_containers_not_in_spec(status: &mut PodStatus, specs: &Specs<'_>) {
    for kind in ContainerKind::ALL {
        if let Some(list) = list_mut(status, kind).as_mut().filter(|_| !specs.are_unknown()) {
            list.retain(|found| {
                specs.kind_of(&found.name).unwrap_or(ContainerKind::Ephemeral) == kind
            });
        }
    }
}

/// Gives a waiting status to each container of this kind that has no status yet.
pub(crate) fn add_missing(status: &mut PodStatus, spec: &Spec, kind: ContainerKind) {
    // If the list is as long as the spec's, no container is missing. That does not hold for
    // ephemeral containers, whose list can have names that the spec lacks.
    if kind != ContainerKind::Ephemeral
        && containers::list(status, kind).len() >= spec.list(kind).len()
    {
        return;
    }
    let statuses = Statuses::of(status);
    let missing = spec.list(kind).iter().filter(|one| statuses.get(kind, &one.name).is_none());
    let missing: Vec<_> = missing.map(|one| containers::never_started(one, spec)).collect();
    if !missing.is_empty() {
        let list = list_mut(status, kind).get_or_insert_default();
        list.extend(missing);
        sort_list(list, kind, &Specs::of(spec));
    }
}

/// Sorts init containers in the spec's order, and other containers by name.
pub(crate) fn sort_list(list: &mut [ContainerStatus], kind: ContainerKind, specs: &Specs<'_>) {
    let position = |container: &ContainerStatus| match kind {
        ContainerKind::Init => specs.position(kind, &container.name).unwrap_or(usize::MAX),
        ContainerKind::Regular | ContainerKind::Ephemeral => 0,
    };
    list.sort_by(|a, b| (position(a), &a.name).cmp(&(position(b), &b.name)));
}

pub(crate) fn normalise(status: &mut PodStatus, spec: &Spec) {
    cut(&mut status.start_time);
    status.phase.take_if(|phase| phase.is_empty());
    if let Some(conditions) = &mut status.conditions {
        keep_last(conditions, |condition| &condition.type_);
        for condition in conditions {
            cut(&mut condition.last_probe_time);
        }
    }
    k8s_openapi::k8s_if_ge_1_37! {
        if let Some(volumes) = &mut status.volume_health {
            keep_last(volumes, |volume| &volume.name);
        }
    }
    addresses::tidy(status);

    for kind in ContainerKind::ALL {
        if let Some(list) = list_mut(status, kind) {
            keep_last(list, |container| &container.name);
            sort_list(list, kind, &Specs::of(spec));
        }
    }
    // The agent may report an ephemeral container that our copy of the spec does not have yet.
    let count = spec.container_count().max(containers::all(status).count()).max(1);
    for kind in ContainerKind::ALL {
        for container in list_mut(status, kind).iter_mut().flatten() {
            if let Some(mounts) = &mut container.volume_mounts {
                keep_last(mounts, |mount| &mount.mount_path);
            }
            if let Some(statuses) = &mut container.allocated_resources_status {
                keep_last(statuses, |status| &status.name);
                statuses.sort_by(|a, b| a.name.cmp(&b.name));
                for resources in statuses.iter_mut().filter_map(|status| status.resources.as_mut())
                {
                    keep_last(resources, |resource| &resource.resource_id);
                    resources.sort_by(|a, b| a.resource_id.cmp(&b.resource_id));
                }
            }
            for state in container.state.iter_mut().chain(&mut container.last_state) {
                normalise_state(state, MESSAGE_BYTES_PER_POD / count);
            }
        }
    }
}

fn normalise_state(state: &mut ContainerState, message_bytes: usize) {
    if let Some(running) = &mut state.running {
        cut(&mut running.started_at);
    }
    if let Some(end) = &mut state.terminated {
        cut(&mut end.started_at);
        cut(&mut end.finished_at);
        if let Some(message) = &mut end.message {
            truncate(message, message_bytes);
        }
    }
}

fn truncate(text: &mut String, bytes: usize) {
    if text.len() > bytes {
        text.truncate(text.floor_char_boundary(bytes));
        text.shrink_to_fit();
    }
}

fn cut(time: &mut Option<Time>) {
    if let Some(time) = time {
        time.0 = whole_seconds(time.0);
    }
}

/// Of the items that have the same key, keeps the last.
fn keep_last<T>(items: &mut Vec<T>, key: impl Fn(&T) -> &String) {
    // Most lists are short and have no repeats. Check for that first, without allocating.
    let repeats = |at: usize| items[..at].iter().any(|earlier| key(earlier) == key(&items[at]));
    if items.len() <= 16 && !(1..items.len()).any(repeats) {
        return;
    }
    let mut seen = HashSet::with_capacity(items.len());
    let mut is_last: Vec<_> = items.iter().rev().map(|item| seen.insert(key(item))).collect();
    items.retain(|_| is_last.pop() == Some(true));
}
