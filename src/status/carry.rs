//! The parts of a status that keep their last value when a publish leaves them out.

use super::ownership::SHARED;
use super::spec::Kind;
use super::{conditions, containers};
use k8s_openapi::api::core::v1::PodStatus;
use std::sync::Arc;

/// What the last publish left out, and so took from earlier ones.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Carried {
    pub(super) containers: Vec<String>,
    pub(super) phase: bool,
    pub(super) pod_ips: bool,
    pub(super) host_ips: bool,
}

/// Gives `status` the fields that keep their last value. It is copied only if one is missing.
pub(super) fn carry_fields(
    previous: &PodStatus,
    status: &mut Arc<PodStatus>,
    carried: &mut Carried,
) {
    if status.phase.is_none() && previous.phase.is_some() {
        Arc::make_mut(status).phase.clone_from(&previous.phase);
        carried.phase = true;
    }
    if status.observed_generation < previous.observed_generation {
        Arc::make_mut(status).observed_generation = previous.observed_generation;
    }
    if status.pod_ips.is_none() && (previous.pod_ips.is_some() || previous.pod_ip.is_some()) {
        let status = Arc::make_mut(status);
        (status.pod_ip, status.pod_ips) = (previous.pod_ip.clone(), previous.pod_ips.clone());
        carried.pod_ips = true;
    }
    if status.host_ips.is_none() && (previous.host_ips.is_some() || previous.host_ip.is_some()) {
        let status = Arc::make_mut(status);
        (status.host_ip, status.host_ips) = (previous.host_ip.clone(), previous.host_ips.clone());
        carried.host_ips = true;
    }
    for type_ in SHARED {
        if let (None, Some(old)) =
            (conditions::get(status, type_), conditions::get(previous, type_))
        {
            conditions::put(Arc::make_mut(status), old.clone());
        }
    }
}

pub(super) fn drop_carried(status: &mut PodStatus, carried: &Carried) {
    for kind in Kind::ALL {
        if let Some(list) = containers::list_mut(status, kind) {
            list.retain(|container| !carried.containers.contains(&container.name));
        }
    }
    if carried.pod_ips {
        (status.pod_ip, status.pod_ips) = (None, None);
    }
    if carried.host_ips {
        (status.host_ip, status.host_ips) = (None, None);
    }
}
