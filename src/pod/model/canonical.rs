//! Compares statuses by what they mean, not by how they are spelled.

use super::spec::ContainerKind;
use super::{conditions, containers};
use crate::api::thousandths;
use crate::digest::digest;
use k8s_openapi::api::core::v1::{PodStatus, ResourceRequirements};
use serde_json::{Map, Value};
use std::collections::HashSet;

/// A status in JSON, in a form that is the same for all statuses that the server would store alike.
#[derive(Debug, PartialEq)]
pub(crate) struct CanonicalForm(Value);

impl CanonicalForm {
    pub(crate) fn of(status: &Value) -> Self {
        Self(reduce("", status).unwrap_or_default())
    }

    /// A hash of this form, for callers that only need to test equality later. The hash leaves out
    /// the conditions' times, since a condition that is not stored yet may still get a new time.
    pub(crate) fn digest(&self) -> u64 {
        let mut timeless = self.0.clone();
        let conditions = timeless.get_mut("conditions").and_then(Value::as_object_mut);
        for condition in
            conditions.into_iter().flat_map(Map::values_mut).filter_map(Value::as_object_mut)
        {
            condition.remove("lastTransitionTime");
            condition.remove("lastProbeTime");
        }
        digest(timeless)
    }

    /// Whether `self` has a field or condition that `wanted` lacks, or has more pod IPs.
    pub(crate) fn exceeds(&self, wanted: &Self) -> bool {
        let addresses = |form: &Self| form.0["podIPs"].as_array().map_or(0, Vec::len);
        has_more_fields(&self.0, &wanted.0) || addresses(self) > addresses(wanted)
    }
}

/// A quick test for the commonest changes. If it returns false, the two statuses may still differ.
pub(crate) fn plainly_differs(a: &PodStatus, b: &PodStatus) -> bool {
    let differ = |a: &Option<String>, b: &Option<String>| {
        a.as_deref().unwrap_or_default() != b.as_deref().unwrap_or_default()
    };
    differ(&a.phase, &b.phase)
        || differ(&a.message, &b.message)
        || conditions::list(a).iter().any(|ours| {
            conditions::get(b, &ours.type_).is_none_or(|theirs| theirs.status != ours.status)
        })
}

/// Rewrites `stored` to match `wanted` where they differ only in form: the order of the conditions,
/// and an empty value in place of a missing one. Two statuses that mean the same are then usually
/// equal. It also copies each `lastProbeTime`, since a new probe time alone is not worth a write.
pub(crate) fn respell_like(stored: &mut PodStatus, wanted: &PodStatus) {
    fn match_empty<T: Default + PartialEq>(stored: &mut Option<T>, wanted: &Option<T>) {
        stored.take_if(|value| wanted.is_none() && *value == T::default());
    }
    if let Some(list) = &mut stored.conditions {
        list.sort_by_key(|stored| {
            conditions::list(wanted).iter().position(|wanted| wanted.type_ == stored.type_)
        });
        for stored in list {
            let wanted = conditions::get(wanted, &stored.type_);
            if let Some(time) = wanted.and_then(|wanted| wanted.last_probe_time.clone()) {
                stored.last_probe_time = Some(time);
            }
        }
    }
    for kind in ContainerKind::ALL {
        for (stored, wanted) in containers::list_mut(stored, kind)
            .iter_mut()
            .flatten()
            .zip(containers::list(wanted, kind))
        {
            match_empty(&mut stored.last_state, &wanted.last_state);
            match_empty(&mut stored.resources, &wanted.resources);
        }
    }
}

/// Whether `stored` has a pod IP that `wanted` lacks.
pub(crate) fn has_other_pod_ip(stored: &PodStatus, wanted: &PodStatus) -> bool {
    let wanted = wanted.pod_ips.as_deref().unwrap_or_default();
    stored.pod_ips.iter().flatten().any(|address| !wanted.contains(address))
}

/// Whether a list of resource claims names one claim twice, for two of that claim's requests. That
/// is valid, but a server-side apply uses the name alone as the list's key, and so fails.
pub(crate) fn has_repeated_claim(status: &PodStatus) -> bool {
    let repeats = |resources: &Option<ResourceRequirements>| {
        let mut names = HashSet::new();
        let mut claims = resources.iter().flat_map(|resources| &resources.claims).flatten();
        claims.any(|claim| !names.insert(&claim.name))
    };
    k8s_openapi::k8s_if_ge_1_35! {
        if repeats(&status.resources) {
            return true;
        }
    }
    containers::all(status).any(|(_, container)| repeats(&container.resources))
}

fn has_more_fields(stored: &Value, wanted: &Value) -> bool {
    let mut fields = stored.as_object().into_iter().flatten();
    fields.any(|(name, value)| wanted.get(name).is_none_or(|wanted| has_more_fields(value, wanted)))
}

/// The canonical form of `value`, which is the value of the field `name`. Returns `None` if the
/// value means the same as a missing field.
fn reduce(name: &str, value: &Value) -> Option<Value> {
    match (name, value) {
        (_, Value::Null) => None,
        (_, Value::String(text)) if text.is_empty() => None,
        (_, Value::String(text))
            if text == "0001-01-01T00:00:00Z"
                && (name.ends_with("At") || name.ends_with("Time")) =>
        {
            None
        }
        ("signal" | "observedGeneration", _) if value == 0 => None,
        ("readOnly", Value::Bool(false)) => None,
        (_, Value::Array(items)) if items.is_empty() => None,
        ("conditions", Value::Array(conditions)) => object(conditions.iter().map(|condition| {
            (condition["type"].as_str().unwrap_or_default(), reduce("", condition))
        })),
        (_, Value::Array(items)) => {
            let mut items: Vec<_> =
                items.iter().map(|item| reduce("", item).unwrap_or_default()).collect();
            // The order of these lists has no meaning.
            if matches!(
                name,
                "allocatedResourcesStatus" | "resources" | "volumeMounts" | "volumeHealth"
            ) {
                items.sort_by_cached_key(Value::to_string);
            }
            Some(items.into())
        }
        ("limits" | "requests" | "allocatedResources", Value::Object(amounts)) => {
            object(amounts.iter().map(|(resource, amount)| {
                let value =
                    amount.as_str().and_then(thousandths).map(|value| format!("{value}m").into());
                (resource.as_str(), value.or_else(|| Some(amount.clone())))
            }))
        }
        (_, Value::Object(fields)) => {
            let reduced =
                object(fields.iter().map(|(name, value)| (name.as_str(), reduce(name, value))));
            let is_state = matches!(name, "running" | "waiting" | "terminated");
            reduced.or_else(|| is_state.then(|| Map::new().into()))
        }
        _ => Some(value.clone()),
    }
}

fn object<'a>(fields: impl Iterator<Item = (&'a str, Option<Value>)>) -> Option<Value> {
    let fields: Map<_, _> =
        fields.filter_map(|(name, value)| Some((name.to_owned(), value?))).collect();
    (!fields.is_empty()).then_some(fields.into())
}
