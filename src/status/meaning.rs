//! Compares statuses by what they mean, not by how they are spelled.

use super::quantity::thousandths;
use serde_json::{Map, Value};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

/// A status in JSON, less every difference that the server would not keep.
#[derive(Debug, PartialEq)]
pub(crate) struct Meaning(Value);

impl Meaning {
    pub(crate) fn of(status: &Value) -> Self {
        Self(reduce("", status).unwrap_or_default())
    }

    /// Stands in for the meaning where only equality is needed later. It leaves out transition
    /// times, since one that is not stored yet may be stamped anew.
    pub(crate) fn digest(&self) -> u64 {
        let mut timeless = self.0.clone();
        let conditions = timeless.get_mut("conditions").and_then(Value::as_object_mut);
        for condition in
            conditions.into_iter().flat_map(Map::values_mut).filter_map(Value::as_object_mut)
        {
            condition.remove("lastTransitionTime");
        }
        BuildHasherDefault::<DefaultHasher>::default().hash_one(timeless)
    }

    /// Whether this has a field, condition or pod IP that `wanted` lacks.
    pub(crate) fn exceeds(&self, wanted: &Self) -> bool {
        has_more_fields(&self.0, &wanted.0) || self.has_other_pod_ip(wanted)
    }

    pub(crate) fn has_other_pod_ip(&self, wanted: &Self) -> bool {
        self.pod_ips().iter().any(|address| !wanted.pod_ips().contains(address))
    }

    /// The types of the conditions that this has and `other` lacks.
    pub(crate) fn conditions_beyond(&self, other: &Self) -> impl Iterator<Item = &str> {
        let types = self.0["conditions"].as_object().into_iter().flat_map(Map::keys);
        types.map(String::as_str).filter(|type_| other.0["conditions"].get(type_).is_none())
    }

    fn pod_ips(&self) -> &[Value] {
        self.0["podIPs"].as_array().map_or(&[], Vec::as_slice)
    }
}

fn has_more_fields(stored: &Value, wanted: &Value) -> bool {
    let mut fields = stored.as_object().into_iter().flatten();
    fields.any(|(name, value)| wanted.get(name).is_none_or(|wanted| has_more_fields(value, wanted)))
}

/// `None` if the value of the field `name` means the same as its absence.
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
            Some(items.iter().map(|item| reduce("", item).unwrap_or_default()).collect())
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
