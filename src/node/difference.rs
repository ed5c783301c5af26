//! How a stored Node differs from what the agent wants of it, and the patch that mends that.
//!
//! A status is taken apart into items, each of which has one owner: a resource, a condition, an
//! entry of `nodeInfo`, or a whole list. Only the items that the agent names are compared.

use crate::api::thousandths;
use k8s_openapi::api::core::v1::NodeStatus;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;

pub(super) const READY: &str = "Ready";
const CONDITIONS: &str = "conditions";
/// Not a field of the status, though a patch of the status can carry them.
const LABELS: &str = "labels";

/// Where an item is: a field, and the key or the condition type within it, or else nothing.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Place(String, Option<String>);

impl Place {
    pub(super) fn label(name: &str) -> Self {
        Self(LABELS.into(), Some(name.into()))
    }

    pub(super) fn is_condition(&self) -> bool {
        self.0 == CONDITIONS
    }

    pub(super) fn is_ready(&self) -> bool {
        self.is_condition() && self.1.as_deref() == Some(READY)
    }

    pub(super) fn find_in<'a>(&self, node: &'a Value) -> &'a Value {
        let status = &node["status"];
        match (self.0.as_str(), &self.1) {
            (LABELS, Some(name)) => &node["metadata"][LABELS][name],
            (CONDITIONS, Some(type_)) => {
                let mut all = status[CONDITIONS].as_array().into_iter().flatten();
                all.find(|condition| condition["type"] == **type_).unwrap_or_default()
            }
            (field, Some(key)) => &status[field][key],
            (field, None) => &status[field],
        }
    }
}

/// Null stands for an item that is to be removed.
pub(super) type Items = BTreeMap<Place, Value>;

/// The items that `status` names. Its conditions have no times.
pub(super) fn items_of(status: &NodeStatus) -> Items {
    let Value::Object(mut fields) = json!(status) else { return Items::new() };
    // As with the kubelet, all of a resource is allocatable unless some is reserved.
    if let Some(Value::Object(mut whole)) = fields.get("capacity").cloned() {
        whole.extend(
            fields.get("allocatable").and_then(Value::as_object).cloned().unwrap_or_default(),
        );
        fields.insert("allocatable".into(), whole.into());
    }
    let mut items = Items::new();
    for (field, value) in fields {
        let place = |key| Place(field.clone(), key);
        match value {
            Value::Array(conditions) if field == CONDITIONS => items.extend(
                conditions.into_iter().map(|it| (place(it["type"].as_str().map(String::from)), it)),
            ),
            // The typed `nodeInfo` cannot leave an entry out, only empty.
            Value::Object(entries) => items.extend(
                entries
                    .into_iter()
                    .filter(|(_, it)| it != "")
                    .map(|(key, it)| (place(Some(key)), it)),
            ),
            whole => _ = items.insert(place(None), whole),
        }
    }
    items
}

/// An item that the server holds otherwise than it is wanted.
#[derive(Clone, Debug, Hash)]
pub(super) struct Difference {
    pub(super) place: Place,
    pub(super) wanted: Value,
    /// Reduced to its meaning.
    stored: Value,
}

impl Difference {
    pub(super) fn changes_readiness(&self) -> bool {
        self.place.is_ready() && self.wanted["status"] != self.stored["status"]
    }
}

pub(super) fn differences(wanted: &Items, node: &Value) -> Vec<Difference> {
    let differing = |(place, wanted): (&Place, &Value)| {
        let stored = meaning(place, place.find_in(node));
        (meaning(place, wanted) != stored).then(|| Difference {
            place: place.clone(),
            wanted: wanted.clone(),
            stored,
        })
    };
    wanted.iter().filter_map(differing).collect()
}

/// The same for any two spellings of an item that the server stores alike.
fn meaning(place: &Place, item: &Value) -> Value {
    match place.0.as_str() {
        LABELS => item.clone(),
        CONDITIONS if item.is_null() => Value::Null,
        CONDITIONS => ["status", "reason", "message"]
            .into_iter()
            .map(|field| (field, without_zeros(&item[field])))
            .collect(),
        "capacity" | "allocatable" => {
            item.as_str().and_then(thousandths).map_or(item.clone(), |it| it.to_string().into())
        }
        _ => without_zeros(item),
    }
}

/// Go leaves out most zero values, and writes out others.
fn without_zeros(value: &Value) -> Value {
    let reduced = match value {
        Value::Array(all) => all.iter().map(without_zeros).collect(),
        Value::Object(all) => {
            let all = all.iter().map(|(key, it)| (key.clone(), without_zeros(it)));
            Value::Object(all.filter(|(_, it)| !it.is_null()).collect())
        }
        other => other.clone(),
    };
    match [json!(""), json!(0), json!([]), json!({})].contains(&reduced) {
        true => Value::Null,
        false => reduced,
    }
}

/// A strategic merge patch that gives `node` these `items`. It is for that version alone.
pub(super) fn patch(items: &Items, node: &Value, now: Timestamp) -> Value {
    let [uid, version] = ["uid", "resourceVersion"].map(|field| &node["metadata"][field]);
    let mut patch = json!({"metadata": {"uid": uid, "resourceVersion": version}, "status": {}});
    let mut conditions = Vec::new();
    for (place, item) in items {
        let stored = place.find_in(node);
        match (place.0.as_str(), &place.1, item) {
            (LABELS, Some(name), _) => patch["metadata"][LABELS][name] = item.clone(),
            (CONDITIONS, type_, Value::Null) => {
                conditions.push(json!({"type": type_, "$patch": "delete"}))
            }
            (CONDITIONS, ..) => conditions.push(stamped(item, stored, now)),
            (field, Some(key), _) => patch["status"][field][key] = item.clone(),
            // The server would merge them by type, which two addresses of a dual stack share.
            ("addresses", _, Value::Array(all)) if !stored.is_null() => {
                patch["status"]["addresses"] =
                    all.iter().cloned().chain([json!({"$patch": "replace"})]).collect();
            }
            (field, None, _) => patch["status"][field] = item.clone(),
        }
    }
    if !conditions.is_empty() {
        patch["status"][CONDITIONS] = conditions.into();
    }
    patch
}

/// `manifest` with a status of these `items`.
pub(super) fn creation(mut manifest: Value, items: &Items, now: Timestamp) -> Value {
    let named = items.iter().filter(|(_, item)| !item.is_null());
    let named = named.map(|(place, item)| (place.clone(), item.clone())).collect();
    manifest["status"] = patch(&named, &Value::Null, now)["status"].take();
    manifest
}

/// `condition` with its times. Its transition time moves only when its status does.
fn stamped(condition: &Value, stored: &Value, now: Timestamp) -> Value {
    let now = json!(now);
    let kept = Some(&stored["lastTransitionTime"])
        .filter(|time| time.is_string() && stored["status"] == condition["status"]);
    let mut fields: Map<_, _> = condition.as_object().cloned().unwrap_or_default();
    // A merge would keep the stored text.
    for text in ["reason", "message"].into_iter().filter(|text| !stored[text].is_null()) {
        fields.entry(text).or_insert(Value::Null);
    }
    fields.insert("lastTransitionTime".into(), kept.unwrap_or(&now).clone());
    fields.insert("lastHeartbeatTime".into(), now);
    fields.into()
}
