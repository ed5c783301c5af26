//! Puts a status in the one form that is sent. Looks at no other status.

use super::addresses;
use crate::api::whole_seconds;
use crate::pod::model::Ownership;
use crate::pod::model::by_name::Specs;
use crate::pod::model::containers::{self, list_mut};
use crate::pod::model::spec::{Kind, Spec};
use k8s_openapi::api::core::v1::{ContainerState, PodStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

/// What all of a pod's termination messages may come to.
const MESSAGE_BYTES_PER_POD: usize = 12 * 1024;

/// Readies a caller's status for admission.
pub(crate) fn prepare(mut status: PodStatus, spec: &Spec, ownership: &Ownership) -> PodStatus {
    ownership.keep_sendable(&mut status);
    normalise(&mut status, spec);
    status
}

pub(crate) fn normalise(status: &mut PodStatus, spec: &Spec) {
    cut(&mut status.start_time);
    status.phase.take_if(|phase| phase.is_empty());
    if let Some(conditions) = &mut status.conditions {
        keep_last(conditions, |condition| &condition.type_);
        conditions.iter_mut().for_each(|condition| cut(&mut condition.last_probe_time));
    }
    k8s_openapi::k8s_if_ge_1_37! {
        status.volume_health.iter_mut().for_each(|volumes| keep_last(volumes, |volume| &volume.name));
    }
    addresses::tidy(status);

    for kind in Kind::ALL {
        if let Some(list) = list_mut(status, kind) {
            keep_last(list, |container| &container.name);
            match kind {
                Kind::Init => {
                    let specs = Specs::of(spec);
                    let position = |name: &str| specs.position(kind, name).unwrap_or(usize::MAX);
                    list.sort_by(|a, b| {
                        (position(&a.name), &a.name).cmp(&(position(&b.name), &b.name))
                    })
                }
                _ => list.sort_by(|a, b| a.name.cmp(&b.name)),
            }
        }
    }
    // The agent may know of an ephemeral container before the spec here does.
    let count = spec.container_count().max(containers::all(status).count()).max(1);
    for kind in Kind::ALL {
        for container in list_mut(status, kind).iter_mut().flatten() {
            container
                .volume_mounts
                .iter_mut()
                .for_each(|mounts| keep_last(mounts, |mount| &mount.mount_path));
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
        if let Some(message) = end.message.as_mut().filter(|message| message.len() > message_bytes)
        {
            message.truncate(message.floor_char_boundary(message_bytes));
            message.shrink_to_fit();
        }
    }
}

fn cut(time: &mut Option<Time>) {
    if let Some(time) = time {
        time.0 = whole_seconds(time.0);
    }
}

fn keep_last<T>(items: &mut Vec<T>, key: impl Fn(&T) -> &String) {
    // Real lists are short and have no repeats, which this shows without allocating.
    let repeats = |at: usize| items[..at].iter().any(|earlier| key(earlier) == key(&items[at]));
    if items.len() <= 16 && !(1..items.len()).any(repeats) {
        return;
    }
    let mut seen = std::collections::HashSet::new();
    items.reverse();
    items.retain(|item| seen.insert(key(item).clone()));
    items.reverse();
}
