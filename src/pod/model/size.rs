//! Estimates a status's size in bytes, without the cost of encoding it.

use super::containers;
use super::refusal::{MAX_STATUS_BYTES, Refusal};
use k8s_openapi::api::core::v1::{
    ContainerState, ContainerStatus, PodStatus, ResourceRequirements,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use std::collections::BTreeMap;

/// The bytes that are counted for each item of a list or map, on top of its text.
const ITEM: usize = 16;

pub(crate) fn check(bytes: usize) -> Result<(), Refusal> {
    if bytes > MAX_STATUS_BYTES { Err(Refusal::TooLarge { bytes }) } else { Ok(()) }
}

pub(crate) fn of(status: &PodStatus) -> usize {
    let mut bytes = text([&status.phase, &status.reason, &status.message, &status.resize])
        + text([&status.pod_ip, &status.host_ip])
        + items(&status.pod_ips, |address| address.ip.len())
        + items(&status.host_ips, |address| address.ip.len())
        + items(&status.conditions, |c| {
            c.type_.len() + c.status.len() + text([&c.reason, &c.message])
        });
    bytes += containers::all(status).map(|(_, found)| ITEM + container(found)).sum::<usize>();
    k8s_openapi::k8s_if_ge_1_35! {
        bytes += quantities(&status.allocated_resources) + resources(&status.resources);
    }
    k8s_openapi::k8s_if_ge_1_37! {
        bytes += encoded(&status.volume_health);
    }
    bytes
}

fn container(container: &ContainerStatus) -> usize {
    let mount = |mount: &k8s_openapi::api::core::v1::VolumeMountStatus| {
        let bytes = mount.name.len() + mount.mount_path.len() + text([&mount.recursive_read_only]);
        k8s_openapi::k8s_if_ge_1_36! {
            let bytes = bytes + encoded(&mount.volume_status);
        }
        bytes
    };
    let linux = container.user.as_ref().and_then(|user| user.linux.as_ref());
    container.name.len()
        + container.image.len()
        + container.image_id.len()
        + text([&container.container_id, &container.stop_signal])
        + container.state.iter().chain(&container.last_state).map(state).sum::<usize>()
        + quantities(&container.allocated_resources)
        + resources(&container.resources)
        + encoded(&container.allocated_resources_status)
        + items(&container.volume_mounts, mount)
        + linux.map_or(0, |linux| items(&linux.supplemental_groups, |_| 0))
}

fn state(state: &ContainerState) -> usize {
    state.waiting.as_ref().map_or(0, |wait| text([&wait.reason, &wait.message]))
        + state
            .terminated
            .as_ref()
            .map_or(0, |end| text([&end.reason, &end.message, &end.container_id]))
}

fn resources(resources: &Option<ResourceRequirements>) -> usize {
    resources
        .as_ref()
        .map_or(0, |r| quantities(&r.limits) + quantities(&r.requests) + encoded(&r.claims))
}

fn quantities(map: &Option<BTreeMap<String, Quantity>>) -> usize {
    map.iter().flatten().map(|(name, quantity)| ITEM + name.len() + quantity.0.len()).sum()
}

fn text<const N: usize>(fields: [&Option<String>; N]) -> usize {
    fields.into_iter().flatten().map(String::len).sum()
}

fn items<T>(list: &Option<Vec<T>>, size: impl Fn(&T) -> usize) -> usize {
    list.iter().flatten().map(|item| ITEM + size(item)).sum()
}

/// The length of `field` in JSON. This is for fields that are rarely set, and whose shape changes
/// between versions of Kubernetes.
fn encoded(field: &Option<impl serde::Serialize>) -> usize {
    field.as_ref().and_then(|field| serde_json::to_vec(field).ok()).map_or(0, |json| json.len())
}
