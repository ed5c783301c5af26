//! Which parts of a status are the node agent's to write.

use super::conditions::{
    self, ALL_RESTARTING, CONTAINERS_READY, DISRUPTION_TARGET, INITIALIZED, POD_SCHEDULED, READY,
    RESIZE_IN_PROGRESS, RESIZE_PENDING, SANDBOX_READY,
};
use k8s_openapi::api::core::v1::{PodCondition, PodStatus};

const OURS: [&str; 7] = [
    INITIALIZED,
    READY,
    CONTAINERS_READY,
    SANDBOX_READY,
    RESIZE_PENDING,
    RESIZE_IN_PROGRESS,
    ALL_RESTARTING,
];
/// The conditions that others write too. They may be sent, and are never removed.
pub(crate) const SHARED: [&str; 2] = [POD_SCHEDULED, DISRUPTION_TARGET];

#[derive(Clone, Debug, Default)]
pub(crate) struct StatusOwnership {
    pub(crate) extra_conditions: Vec<String>,
}

impl StatusOwnership {
    pub(crate) fn owns(&self, type_: &str) -> bool {
        !SHARED.contains(&type_)
            && (OURS.contains(&type_) || self.extra_conditions.iter().any(|extra| extra == type_))
    }

    pub(crate) fn may_send(&self, type_: &str) -> bool {
        self.owns(type_) || SHARED.contains(&type_)
    }

    /// Drops the fields and conditions that are never sent.
    pub(crate) fn keep_sendable(&self, status: &mut PodStatus) {
        keep(status, |condition| self.may_send(&condition.type_));
        status.nominated_node_name = None;
    }

    /// The part of `stored` that writing `wanted` is to replace.
    pub(crate) fn part_to_replace(&self, mut stored: PodStatus, wanted: &PodStatus) -> PodStatus {
        let is_wanted = |type_: &str| conditions::get(wanted, type_).is_some();
        keep(&mut stored, |condition| self.owns(&condition.type_) || is_wanted(&condition.type_));
        stored.nominated_node_name.take_if(|_| wanted.nominated_node_name.is_none());
        stored
    }
}

fn keep(status: &mut PodStatus, condition: impl FnMut(&PodCondition) -> bool) {
    if let Some(conditions) = &mut status.conditions {
        conditions.retain(condition);
    }
    status.qos_class = None;
    status.resource_claim_statuses = None;
    k8s_openapi::k8s_if_ge_1_34! {
        status.extended_resource_claim_status = None;
    }
    k8s_openapi::k8s_if_ge_1_36! {
        status.node_allocatable_resource_claim_statuses = None;
    }
}
