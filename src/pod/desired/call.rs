//! The agent's calls on a `PodHandle` as plain data, so that a call can be applied a second time.

use crate::pod::model::containers::{self, Statuses};
use crate::pod::model::probe::{Probe, ProbeKind};
use crate::pod::model::spec::ContainerKind;
use crate::pod::model::{PackedStatus, Sandbox, conditions};
use k8s_openapi::api::core::v1::{ContainerStatus, PodCondition, PodStatus};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};

/// One call on a pod. `S` is the type of the status in the call: `PodStatus`, or the compact
/// `PackedStatus` while the call is kept for later.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum PodCall<S = PodStatus> {
    /// A call that gives a status, or a part of a status.
    Status(S, StatusKind),
    /// `set_container_ready` or `set_container_started`.
    Probe(ContainerProbe),
    /// `fail`, or `evict`.
    Fail { reason: String, message: String, is_eviction: bool },
    /// `finish`: nothing of the pod runs any more.
    Finish,
    /// `force`: write the status even if the server seems to hold it.
    Force,
}

/// What the status in a call stands for.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum StatusKind {
    /// What the runtime sees. The phase and conditions are derived from it.
    Report(Option<Sandbox>),
    /// The whole status. `finish_with` also finishes the pod.
    Publish { then_finish: bool },
    /// Only the fields that are to change. An empty value clears a field.
    Update(Edit),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ContainerProbe {
    /// The container's ID, or its name.
    pub(crate) container: String,
    pub(crate) probe: Probe,
}

impl ContainerProbe {
    /// Whether the two results are for the same container and the same kind of probe.
    pub(super) fn is_of_the_same_probe_as(&self, other: &Self) -> bool {
        self.container == other.container && self.probe.kind == other.probe.kind
    }
}

/// What an update needs beside the new values of the fields that it changes.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Edit {
    /// The containers that the update changes, by name, as they were before the update.
    originals: BTreeMap<String, ContainerStatus>,
    pub(super) removed_conditions: Vec<String>,
    /// The update comes from `set_condition` or `remove_condition`. Its effect lasts through a
    /// later `publish` that leaves the condition out.
    pub(super) is_from_setter: bool,
}

impl PodCall {
    pub(crate) fn set_condition(condition: PodCondition) -> Self {
        let changes = PodStatus { conditions: Some(vec![condition]), ..PodStatus::default() };
        Self::Status(changes, StatusKind::Update(Edit { is_from_setter: true, ..Edit::default() }))
    }

    pub(crate) fn remove_condition(type_: &str) -> Self {
        let removed_conditions = vec![type_.to_owned()];
        let edit = Edit { removed_conditions, is_from_setter: true, ..Edit::default() };
        Self::Status(PodStatus::default(), StatusKind::Update(edit))
    }

    /// The update that turns `before` into `after`.
    pub(crate) fn update(before: &PodStatus, mut after: PodStatus) -> Self {
        let earlier = Statuses::of(before);
        let mut originals = BTreeMap::new();
        for kind in ContainerKind::ALL {
            let Some(list) = containers::list_mut(&mut after, kind) else { continue };
            list.retain(|new| earlier.get(kind, &new.name) != Some(new));
            for old in list.iter().filter_map(|new| earlier.get(kind, &new.name)) {
                originals.insert(old.name.clone(), old.clone());
            }
        }
        let removed_conditions = conditions::only_in(before, &after).map(Into::into).collect();
        if let Some(list) = &mut after.conditions {
            list.retain(|new| conditions::get(before, &new.type_) != Some(new));
        }

        after.phase.take_if(|phase| before.phase.as_ref() == Some(phase));
        after.start_time.take_if(|time| before.start_time.as_ref() == Some(time));
        keep_if_changed(&mut after.reason, &before.reason);
        keep_if_changed(&mut after.message, &before.message);
        keep_if_changed(&mut after.resize, &before.resize);
        keep_if_changed(&mut after.observed_generation, &before.observed_generation);
        keep_addresses(&mut after.pod_ip, &mut after.pod_ips, &before.pod_ip, &before.pod_ips);
        keep_addresses(&mut after.host_ip, &mut after.host_ips, &before.host_ip, &before.host_ips);
        k8s_openapi::k8s_if_ge_1_35! {
            keep_if_changed(&mut after.allocated_resources, &before.allocated_resources);
            keep_if_changed(&mut after.resources, &before.resources);
        }
        k8s_openapi::k8s_if_ge_1_37! {
            keep_if_changed(&mut after.volume_health, &before.volume_health);
        }
        let edit = Edit { originals, removed_conditions, is_from_setter: false };
        Self::Status(after, StatusKind::Update(edit))
    }

    pub(crate) fn pack(&self) -> PodCall<PackedStatus> {
        self.map(PackedStatus::of)
    }
}

impl PodCall<PackedStatus> {
    pub(crate) fn unpack(&self) -> PodCall {
        self.map(PackedStatus::unpack)
    }
}

impl<S> PodCall<S> {
    fn map<T>(&self, convert: impl FnOnce(&S) -> T) -> PodCall<T> {
        match self {
            Self::Status(status, kind) => PodCall::Status(convert(status), kind.clone()),
            Self::Probe(result) => PodCall::Probe(result.clone()),
            Self::Fail { reason, message, is_eviction } => PodCall::Fail {
                reason: reason.clone(),
                message: message.clone(),
                is_eviction: *is_eviction,
            },
            Self::Finish => PodCall::Finish,
            Self::Force => PodCall::Force,
        }
    }
}

/// Unsets `after` if it equals `before`. If the edit cleared the field, `after` becomes an empty
/// value, which is how an update says "clear this".
fn keep_if_changed<T: PartialEq + Default>(after: &mut Option<T>, before: &Option<T>) {
    *after = (after != before).then(|| after.take().unwrap_or_default());
}

/// As `keep_if_changed`, for `podIP` with `podIPs` or for `hostIP` with `hostIPs`. The two fields
/// of a pair say the same thing, so the unedited field must not undo an edit of the other.
fn keep_addresses<T: PartialEq>(
    single: &mut Option<String>,
    list: &mut Option<Vec<T>>,
    single_before: &Option<String>,
    list_before: &Option<Vec<T>>,
) {
    if single == single_before {
        *single = None;
        keep_if_changed(list, list_before);
    } else if single.as_deref().is_none_or(str::is_empty) && (list == list_before || list.is_none())
    {
        *list = Some(Vec::new());
    }
}

impl Edit {
    /// The types of the conditions that `changes` sets, and of those that this edit removes.
    pub(super) fn condition_types<'a>(
        &'a self,
        changes: &'a PodStatus,
    ) -> impl Iterator<Item = &'a str> {
        let set = conditions::list(changes).iter().map(|condition| &condition.type_);
        set.chain(&self.removed_conditions).map(String::as_str)
    }

    /// The probe results that this edit amounts to. A change of `ready` or `started` counts as a
    /// probe's result, so that later reports do not undo the change.
    pub(super) fn probe_results(&self, edited: &ContainerStatus) -> Vec<Probe> {
        let mut results = Vec::new();
        if let Some(original) = self.originals.get(&edited.name) {
            if edited.ready != original.ready {
                results.push(Probe { kind: ProbeKind::Readiness, passed: edited.ready });
            }
            if let Some(passed) = edited.started.filter(|_| edited.started != original.started) {
                results.push(Probe { kind: ProbeKind::Startup, passed });
            }
        }
        results
    }

    /// The fields of `edited` that this edit changed, with their new values in JSON.
    fn changed_fields(&self, edited: &ContainerStatus) -> BTreeMap<String, Value> {
        let [before, after] = [self.originals.get(&edited.name), Some(edited)]
            .map(|container| serde_json::to_value(container).unwrap_or_default());
        let objects = [&before, &after].into_iter().filter_map(Value::as_object);
        let names: BTreeSet<_> = objects.flat_map(|fields| fields.keys()).collect();
        let changed = names.into_iter().filter(|name| before[name] != after[name]);
        changed.map(|name| (name.clone(), after[name].clone())).collect()
    }

    /// If the edit was made to another version of the container than `current`, replaces `edited`
    /// with `current` plus the fields that the edit changed. Otherwise a container that was out of
    /// date when it was edited would replace the server's newer copy.
    pub(super) fn rebase(&self, edited: &mut ContainerStatus, current: &ContainerStatus) {
        if self.originals.get(&edited.name).is_none_or(|original| original == current) {
            return;
        }
        let mut rebased = serde_json::to_value(current).unwrap_or_default();
        for (name, value) in self.changed_fields(edited) {
            rebased[name] = value;
        }
        if let Ok(rebased) = serde_json::from_value(rebased) {
            *edited = rebased;
        }
    }
}
