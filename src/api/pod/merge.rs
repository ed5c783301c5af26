//! The body of a strategic merge patch, which says only what changed.

use super::View;
use k8s_openapi::api::core::v1::PodStatus;
use serde_json::{Map, Value, json};

/// The server merges these lists item by item, unless it is told to replace them.
const ADDRESS_LISTS: [&str; 2] = ["podIPs", "hostIPs"];

/// A patch that turns `stored`, the writer's part of the view's status, into `wanted`.
///
/// It is right only for the view's version, so it carries that, and gets 409 at any other.
pub(crate) fn merge_body(view: &View, mut stored: Value, mut wanted: Value) -> Vec<u8> {
    let (old_conditions, new_conditions) =
        (take_conditions(&mut stored), take_conditions(&mut wanted));
    let mut status = changed_fields(&stored, wanted);
    for list in ADDRESS_LISTS {
        if let Some(addresses) = status.get_mut(list).and_then(Value::as_array_mut)
            && stored.get(list).is_some()
        {
            addresses.push(json!({"$patch": "replace"}));
        }
    }
    status.extend(changed_conditions(&old_conditions, new_conditions));
    let metadata = json!({"uid": view.uid, "resourceVersion": view.version});
    format!(r#"{{"metadata":{metadata},"status":{}}}"#, Value::Object(status)).into_bytes()
}

/// Whether no such patch is sure to turn `stored` into `wanted`.
pub(crate) fn is_beyond_merge(stored: &PodStatus, wanted: &PodStatus) -> bool {
    k8s_openapi::k8s_if_ge_1_37! {
        // The server may merge this list by key or replace it, and a directive meant for the one
        // kind would be stored as an item of the other.
        if stored.volume_health.is_some() && stored.volume_health != wanted.volume_health {
            return true;
        }
    }
    // It would change only the first of two conditions of one type.
    wanted.conditions.iter().flatten().any(|wanted| {
        stored.conditions.iter().flatten().filter(|stored| stored.type_ == wanted.type_).count() > 1
    })
}

fn take_conditions(status: &mut Value) -> Vec<Value> {
    match status.as_object_mut().and_then(|fields| fields.remove("conditions")) {
        Some(Value::Array(conditions)) => conditions,
        _ => Vec::new(),
    }
}

/// Null removes a field. An object is merged, and anything else is replaced.
fn changed_fields(stored: &Value, wanted: Value) -> Map<String, Value> {
    let names = stored.as_object().into_iter().flat_map(Map::keys);
    let dropped = names.filter(|name| wanted.get(name).is_none());
    let mut changes: Map<_, _> = dropped.map(|name| (name.clone(), Value::Null)).collect();
    let Value::Object(fields) = wanted else {
        return changes;
    };
    for (name, value) in fields {
        match stored.get(&name) {
            Some(old) if *old == value => None,
            Some(old) if old.is_object() => changes.insert(name, changed_fields(old, value).into()),
            _ => changes.insert(name, value),
        };
    }
    changes
}

/// The server merges conditions by type, so those of other clients need no mention.
fn changed_conditions(stored: &[Value], wanted: Vec<Value>) -> Map<String, Value> {
    let order: Vec<_> = wanted.iter().map(|condition| json!({"type": condition["type"]})).collect();
    let dropped = stored.iter().filter(|old| of_same_type(&wanted, old).is_none());
    let dropped: Vec<_> =
        dropped.map(|old| json!({"type": old["type"], "$patch": "delete"})).collect();

    let (mut items, mut adds_one) = (Vec::new(), false);
    for condition in wanted {
        // `stored` has been given the new probe time, since that alone causes no write.
        let probed = condition.get("lastProbeTime").cloned();
        match of_same_type(stored, &condition) {
            Some(old) if *old == condition && probed.is_none() => {}
            Some(old) => {
                let mut changes = changed_fields(old, condition);
                changes.extend(probed.map(|time| ("lastProbeTime".to_owned(), time)));
                changes.insert("type".to_owned(), old["type"].clone());
                items.push(changes.into());
            }
            None => {
                adds_one = true;
                items.push(condition);
            }
        }
    }
    items.extend(dropped);

    let mut fields = Map::new();
    if adds_one {
        // Or the server would put the new one first.
        fields.insert("$setElementOrder/conditions".to_owned(), order.into());
    }
    if !items.is_empty() {
        fields.insert("conditions".to_owned(), items.into());
    }
    fields
}

fn of_same_type<'a>(conditions: &'a [Value], like: &Value) -> Option<&'a Value> {
    conditions.iter().find(|condition| condition["type"] == like["type"])
}
