//! The parts of a status that keep their last value when a call leaves them out.

use crate::pod::model::Sandbox;
use crate::pod::model::conditions::{self, DERIVED, SANDBOX_READY};
use crate::pod::model::containers;
use crate::pod::model::ownership::SHARED;
use crate::pod::model::phase::is_terminal;
use crate::pod::model::spec::Kind;
use k8s_openapi::api::core::v1::PodStatus;
use std::collections::HashSet;
use std::sync::Arc;

/// What the last publish left out, and so took from earlier ones.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Carried {
    pub(crate) containers: Vec<String>,
    pub(crate) phase: bool,
    pub(crate) pod_ips: bool,
    pub(crate) host_ips: bool,
}

impl Carried {
    pub(crate) fn container_names(&self) -> HashSet<&str> {
        self.containers.iter().map(String::as_str).collect()
    }

    /// Whether [`drop_carried`] would drop anything.
    pub(crate) fn can_be_dropped(&self) -> bool {
        !self.containers.is_empty() || self.pod_ips || self.host_ips
    }
}

/// Gives `status` the fields that keep their last value. It is copied only if one is missing.
pub(crate) fn carry_fields(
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
        status.pod_ip.clone_from(&previous.pod_ip);
        status.pod_ips.clone_from(&previous.pod_ips);
        carried.pod_ips = true;
    }
    if status.host_ips.is_none() && (previous.host_ips.is_some() || previous.host_ip.is_some()) {
        let status = Arc::make_mut(status);
        status.host_ip.clone_from(&previous.host_ip);
        status.host_ips.clone_from(&previous.host_ips);
        carried.host_ips = true;
    }
    k8s_openapi::k8s_if_ge_1_37! {
        if status.volume_health.is_none() && previous.volume_health.is_some() {
            Arc::make_mut(status).volume_health.clone_from(&previous.volume_health);
        }
    }
    carry_conditions(previous, status, SHARED);
    carry_condition_fields(previous, status);
}

/// The kubelet leaves the addresses out once they have gone with the sandbox. They must not keep
/// their last value then, since another pod may have them by now.
pub(crate) fn release_addresses(status: &mut Arc<PodStatus>, sandbox: Option<Sandbox>) {
    if status.pod_ips.is_none() && sandbox == Some(Sandbox::NotReady) {
        Arc::make_mut(status).pod_ips = Some(Vec::new());
    }
}

/// A status that ends the pod often says little else, and must not erase how the pod got there.
pub(crate) fn carry_into_the_end(previous: &PodStatus, status: &mut Arc<PodStatus>) {
    if is_terminal(status) {
        carry_conditions(previous, status, DERIVED.into_iter().chain([SANDBOX_READY]));
    }
}

pub(crate) fn carry_conditions<'a>(
    previous: &PodStatus,
    status: &mut Arc<PodStatus>,
    types: impl IntoIterator<Item = &'a str>,
) {
    for type_ in types {
        if let (None, Some(old)) =
            (conditions::get(status, type_), conditions::get(previous, type_))
        {
            conditions::put(Arc::make_mut(status), old.clone());
        }
    }
}

/// The server puts back a condition's `observedGeneration` that a write leaves out.
fn carry_condition_fields(previous: &PodStatus, status: &mut Arc<PodStatus>) {
    for at in 0..conditions::list(status).len() {
        let new = &conditions::list(status)[at];
        let old = conditions::get(previous, &new.type_).and_then(|old| old.observed_generation);
        if old.is_some() && new.observed_generation.is_none_or(|generation| generation == 0) {
            conditions::list_mut(Arc::make_mut(status))[at].observed_generation = old;
        }
    }
}

/// So that leaving out a `lastProbeTime` is no more a change than moving it is.
pub(crate) fn carry_probe_times(previous: &PodStatus, status: &mut Arc<PodStatus>) {
    for old in conditions::list(previous).iter().filter(|old| old.last_probe_time.is_some()) {
        let new = conditions::get_mut(Arc::make_mut(status), &old.type_);
        if let Some(new) = new.filter(|new| new.status == old.status) {
            new.last_probe_time = new.last_probe_time.take().or(old.last_probe_time.clone());
        }
    }
}

/// For a status that gives only a part: all the other fields keep their last value too, and so do
/// the conditions that `keeps` names. An empty value clears a field.
pub(crate) fn carry_the_rest(
    previous: &PodStatus,
    status: &mut PodStatus,
    keeps: impl Fn(&str) -> bool,
) {
    fn keep<T: Clone>(field: &mut Option<T>, previous: &Option<T>) {
        if field.is_none() {
            field.clone_from(previous);
        }
    }
    keep(&mut status.resize, &previous.resize);
    k8s_openapi::k8s_if_ge_1_35! {
        keep(&mut status.allocated_resources, &previous.allocated_resources);
        keep(&mut status.resources, &previous.resources);
    }
    for old in conditions::list(previous) {
        if keeps(&old.type_) && conditions::get(status, &old.type_).is_none() {
            conditions::put(status, old.clone());
        }
    }
}

pub(crate) fn carry_text(previous: &PodStatus, status: &mut PodStatus) {
    status.reason = status.reason.take().or_else(|| previous.reason.clone());
    status.message = status.message.take().or_else(|| previous.message.clone());
}

pub(crate) fn drop_carried(status: &mut PodStatus, carried: &Carried) {
    let names = carried.container_names();
    for kind in Kind::ALL {
        if let Some(list) = containers::list_mut(status, kind) {
            list.retain(|container| !names.contains(&*container.name));
        }
    }
    if carried.pod_ips {
        status.pod_ip = None;
        status.pod_ips = None;
    }
    if carried.host_ips {
        status.host_ip = None;
        status.host_ips = None;
    }
}
