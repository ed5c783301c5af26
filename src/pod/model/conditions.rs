//! The list of a pod's conditions.

use k8s_openapi::api::core::v1::{PodCondition, PodStatus};
use std::borrow::Cow;

pub(crate) const INITIALIZED: &str = "Initialized";
pub(crate) const READY: &str = "Ready";
pub(crate) const CONTAINERS_READY: &str = "ContainersReady";
pub(crate) const SANDBOX_READY: &str = "PodReadyToStartContainers";
pub(crate) const ALL_RESTARTING: &str = "AllContainersRestarting";
pub(crate) const POD_SCHEDULED: &str = "PodScheduled";
pub(crate) const DISRUPTION_TARGET: &str = "DisruptionTarget";
pub(crate) const RESIZE_PENDING: &str = "PodResizePending";
pub(crate) const RESIZE_IN_PROGRESS: &str = "PodResizeInProgress";

/// The conditions that follow from the containers alone.
pub(crate) const DERIVED: [&str; 3] = [INITIALIZED, READY, CONTAINERS_READY];
pub(crate) const READINESS: [&str; 2] = [READY, CONTAINERS_READY];
pub(crate) const RESIZE: [&str; 2] = [RESIZE_PENDING, RESIZE_IN_PROGRESS];

pub(crate) fn list(status: &PodStatus) -> &[PodCondition] {
    status.conditions.as_deref().unwrap_or_default()
}

pub(crate) fn list_mut(status: &mut PodStatus) -> &mut [PodCondition] {
    status.conditions.as_deref_mut().unwrap_or_default()
}

pub(crate) fn get<'a>(status: &'a PodStatus, type_: &str) -> Option<&'a PodCondition> {
    list(status).iter().find(|condition| condition.type_ == type_)
}

pub(crate) fn get_mut<'a>(status: &'a mut PodStatus, type_: &str) -> Option<&'a mut PodCondition> {
    list_mut(status).iter_mut().find(|condition| condition.type_ == type_)
}

pub(crate) fn is_true(status: &PodStatus, type_: &str) -> bool {
    get(status, type_).is_some_and(|condition| condition.status == "True")
}

/// Replaces the condition that has the same type as `condition`, or adds `condition`.
pub(crate) fn put(status: &mut PodStatus, condition: PodCondition) {
    match get_mut(status, &condition.type_) {
        Some(old) => *old = condition,
        None => status.conditions.get_or_insert_default().push(condition),
    }
}

pub(crate) fn remove(status: &mut PodStatus, type_: &str) {
    if let Some(conditions) = &mut status.conditions {
        conditions.retain(|condition| condition.type_ != type_);
    }
}

/// The types of the conditions that `a` has and `b` lacks.
pub(crate) fn only_in<'a>(a: &'a PodStatus, b: &PodStatus) -> impl Iterator<Item = &'a str> {
    let types = list(a).iter().map(|condition| condition.type_.as_str());
    types.filter(|type_| get(b, type_).is_none())
}

/// Copies each condition of these types from `source`, unless `status` already has that type.
pub(crate) fn copy_missing<'a>(
    status: &mut PodStatus,
    source: &PodStatus,
    types: impl IntoIterator<Item = &'a str>,
) {
    for type_ in types {
        if let (None, Some(found)) = (get(status, type_), get(source, type_)) {
            put(status, found.clone());
        }
    }
}

/// A condition that leaves out its `observedGeneration` keeps the earlier one, as on the server.
pub(crate) fn keep_generations(status: &mut PodStatus, earlier: &PodStatus) {
    for new in list_mut(status) {
        if let Some(old) = get(earlier, &new.type_).and_then(|old| old.observed_generation)
            && new.observed_generation.is_none_or(|generation| generation == 0)
        {
            new.observed_generation = Some(old);
        }
    }
}

pub(crate) fn new(
    type_: &str,
    holds: bool,
    reason: Option<&str>,
    message: Option<String>,
) -> PodCondition {
    PodCondition {
        type_: type_.to_owned(),
        status: if holds { "True" } else { "False" }.to_owned(),
        reason: reason.map(str::to_owned),
        message,
        ..PodCondition::default()
    }
}

/// Gives `condition` the status, reason and message of `source`. If the status changes, `condition`
/// loses its `lastTransitionTime`, so that it gets a new time later.
pub(crate) fn restate(condition: &mut PodCondition, source: PodCondition) {
    if condition.status != source.status {
        condition.last_transition_time = None;
    }
    condition.status = source.status;
    condition.reason = source.reason;
    condition.message = source.message;
}

/// The part of a condition whose change counts as a transition. That is normally its status. The
/// resize conditions are only ever True, so for them the reason counts too, as in the kubelet.
pub(crate) fn value(condition: &PodCondition) -> Cow<'_, str> {
    match condition.reason.as_deref() {
        Some(reason) if !reason.is_empty() && RESIZE.contains(&&*condition.type_) => {
            format!("{} {reason}", condition.status).into()
        }
        _ => condition.status.as_str().into(),
    }
}
