//! Which parts of a pod's status the node agent writes, and which parts belong to other clients.

use super::conditions::{
    self, ALL_RESTARTING, CONTAINERS_READY, DISRUPTION_TARGET, INITIALIZED, POD_SCHEDULED, READY,
    RESIZE_IN_PROGRESS, RESIZE_PENDING, SANDBOX_READY,
};
use k8s_openapi::api::core::v1::{PodCondition, PodStatus};

/// The conditions that the writer always owns, and so may set and remove.
const OURS: [&str; 7] = [
    INITIALIZED,
    READY,
    CONTAINERS_READY,
    SANDBOX_READY,
    RESIZE_PENDING,
    RESIZE_IN_PROGRESS,
    ALL_RESTARTING,
];
/// The conditions that other clients write too. The writer may send them, and never removes them.
pub(crate) const SHARED: [&str; 2] = [POD_SCHEDULED, DISRUPTION_TARGET];

#[derive(Clone, Debug, Default)]
pub(crate) struct StatusOwnership {
    /// The types that the agent has added with `Config::own_condition`.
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

/// Keeps the conditions that pass the test, and clears the fields that the writer never owns.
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
