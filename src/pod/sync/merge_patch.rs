//! The body of a strategic merge patch, which says only what changed.

use crate::api::UnknownFields;
use crate::pod::model::ObservedPod;
use k8s_openapi::api::core::v1::{ContainerStatus, PodStatus};
use serde::Serialize;
use serde_json::{Map, Value, json};

/// The server merges these lists item by item, unless it is told to replace them.
const ADDRESS_LISTS: [&str; 2] = ["podIPs", "hostIPs"];

/// A patch that turns `stored`, the writer's part of the pod's status, into `wanted`.
///
/// The patch is right only for the resourceVersion of `observed`. So it names that version, and
/// gets a 409 at any other. `stored` and `wanted` are unchanged when this function returns.
pub(crate) fn merge_body(
    observed: &ObservedPod,
    stored: &mut PodStatus,
    wanted: &mut PodStatus,
    unknown: &UnknownFields,
) -> Vec<u8> {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Changes<'a> {
        #[serde(skip_serializing_if = "Option::is_none")]
        container_statuses: Option<&'a Option<Vec<ContainerStatus>>>,
        #[serde(flatten)]
        rest: Map<String, Value>,
    }

    // The containers are most of a status, and are replaced whole. So they are set aside while the
    // rest is compared as a `Value`, which is costly to make.
    let aside = (!unknown.touch("containerStatuses"))
        .then(|| (stored.container_statuses.take(), wanted.container_statuses.take()));
    let changes = Changes {
        container_statuses: aside.as_ref().and_then(|(old, new)| (old != new).then_some(new)),
        rest: changed_status(unknown.strip(stored), unknown.strip(wanted)),
    };
    let status = serde_json::to_string(&changes).unwrap_or_default();
    if let Some(lists) = aside {
        (stored.container_statuses, wanted.container_statuses) = lists;
    }
    let metadata = json!({"uid": observed.uid, "resourceVersion": observed.version});
    format!(r#"{{"metadata":{metadata},"status":{status}}}"#).into_bytes()
}

fn changed_status(mut stored: Value, mut wanted: Value) -> Map<String, Value> {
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
    status
}

/// Whether a strategic merge patch might fail to turn `stored` into `wanted`.
pub(crate) fn is_beyond_merge(stored: &PodStatus, wanted: &PodStatus) -> bool {
    k8s_openapi::k8s_if_ge_1_37! {
        // The server might merge the `volumeHealth` list by key, or might replace it. A server that
        // replaces the list would store a `$patch` directive as an item.
        if stored.volume_health.is_some() && stored.volume_health != wanted.volume_health {
            return true;
        }
    }
    // If a condition type is stored twice, a merge patch would change only the first of the two.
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

/// The patch for the fields that differ. In a patch, null removes a field, an object is merged, and
/// any other value replaces the stored value.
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

/// The patch for our conditions. The server merges conditions by type, so the patch need not
/// mention other clients' conditions.
fn changed_conditions(stored: &[Value], wanted: Vec<Value>) -> Map<String, Value> {
    let order: Vec<_> = wanted.iter().map(|condition| json!({"type": condition["type"]})).collect();
    let dropped = stored.iter().filter(|old| of_same_type(&wanted, old).is_none());
    let dropped: Vec<_> =
        dropped.map(|old| json!({"type": old["type"], "$patch": "delete"})).collect();

    let (mut items, mut adds_one) = (Vec::new(), false);
    for condition in wanted {
        // `respell_like` has copied the wanted `lastProbeTime` into `stored`, so that a new probe
        // time alone causes no write. The two conditions then look equal even if the server has
        // another time. So the time is always sent.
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
        // Without an order, the server would put the new condition first.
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
