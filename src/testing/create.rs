//! Creates a pod, and fills in its defaults.

use bytes::Bytes;
use k8s_openapi::{api::core::v1::PodSpec, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    access::Requester,
    canonical::canonicalize_resources,
    json::{items, items_mut, set, set_default, set_or_omit, take, text},
    object::{Definition, ObjectKey, PendingWrite},
    ownership::Owners,
    quantity::Quantity,
    request::Request,
    status_error::StatusError,
    store::Store,
    validate,
};

pub(super) fn create(
    store: &mut Store,
    identity: &Requester,
    request: &Request,
) -> Result<Bytes, StatusError> {
    let undecodable = |why| {
        StatusError::bad_request(format!("Pod in version \"v1\" cannot be handled as a Pod: {why}"))
    };
    let mut body = request.json_object()?;
    set_default(&mut body, "metadata", json!({}));
    set_default(&mut body, "spec", json!({}));
    let (mut metadata, mut spec) = (take(&mut body, "metadata"), take(&mut body, "spec"));
    ObjectMeta::deserialize(&metadata).map_err(|error| undecodable(error.to_string()))?;
    default_spec(&mut spec).map_err(undecodable)?;

    let (key, uid) = identify(store, &request.key, &mut metadata)?;
    identity.admit_create(&key, &metadata)?;
    validate::new_pod(&key, &spec)?;
    if !text(&metadata["resourceVersion"]).is_empty() {
        return Err(StatusError::versioned_creation());
    }
    if store.get(&key).is_ok() {
        return Err(StatusError::already_exists(&key));
    }
    stamp(store, &key, uid, &mut metadata);
    set(&mut metadata, "generation", 1);
    let status = json!({"phase": "Pending", "qosClass": qos_class(&spec)});
    store.put(PendingWrite {
        definition: Definition::new(key, spec),
        metadata,
        status,
        owners: Owners::default(),
    })
}

/// Returns the key and the UID of a new object of any kind. If `metadata` has a `generateName` and
/// no `name`, this also sets the `name`.
pub(super) fn identify(
    store: &mut Store,
    collection: &ObjectKey,
    metadata: &mut Value,
) -> Result<(ObjectKey, String), StatusError> {
    let claimed = text(&metadata["namespace"]);
    if !collection.namespace.is_empty() && !["", &collection.namespace].contains(&claimed) {
        return Err(StatusError::bad_request(
            "the namespace of the provided object does not match the namespace sent on the request",
        ));
    }
    let (serial, uid) = store.next_identity();
    if let Some(name) =
        metadata["generateName"].as_str().map(|prefix| format!("{prefix}{serial:05}"))
    {
        set_default(metadata, "name", name);
    }
    Ok((collection.named(text(&metadata["name"])), uid))
}

/// Sets the metadata that only the server may set on a new object, whatever the client sent for
/// those fields.
pub(super) fn stamp(store: &mut Store, key: &ObjectKey, uid: String, metadata: &mut Value) {
    for field in ["deletionTimestamp", "deletionGracePeriodSeconds", "managedFields"] {
        take(metadata, field);
    }
    set_or_omit(metadata, "namespace", key.namespace.as_str().into());
    set(metadata, "uid", uid);
    set(metadata, "creationTimestamp", store.now().to_string());
}

/// Fills in the defaults that affect a pod's status. Fails with the reason if `spec` cannot be
/// decoded as a pod's spec.
pub(super) fn default_spec(spec: &mut Value) -> Result<(), String> {
    let priority = match text(&spec["priorityClassName"]) {
        "system-node-critical" => 2_000_001_000,
        "system-cluster-critical" => 2_000_000_000,
        _ => 0,
    };
    set_default(spec, "priority", priority);
    set_default(spec, "restartPolicy", "Always");
    set_default(spec, "terminationGracePeriodSeconds", 30);
    for list in ["initContainers", "containers"] {
        for resources in
            items_mut(spec, list).iter_mut().filter_map(|container| container.get_mut("resources"))
        {
            canonicalize_resources(resources).map_err(|mismatch| mismatch.to_string())?;
            if let Value::Object(mut requests) = resources["limits"].clone() {
                if let Value::Object(given) = take(resources, "requests") {
                    requests.extend(given);
                }
                set(resources, "requests", requests);
            }
        }
    }
    PodSpec::deserialize(&*spec).map(drop).map_err(|error| error.to_string())
}

pub(super) fn qos_class(spec: &Value) -> &'static str {
    let containers = items(&spec["containers"]).iter().chain(items(&spec["initContainers"]));
    let (mut any_set, mut all_pinned) = (false, true);
    for container in containers {
        for resource in ["cpu", "memory"] {
            let amount = |kind: &str| {
                let quantity =
                    container["resources"][kind][resource].as_str().and_then(Quantity::parse);
                quantity.map_or(0, |quantity| quantity.thousandths)
            };
            let (request, limit) = (amount("requests"), amount("limits"));
            any_set |= request > 0 || limit > 0;
            all_pinned &= limit > 0 && request == limit;
        }
    }
    match (any_set, all_pinned) {
        (false, _) => "BestEffort",
        (true, true) => "Guaranteed",
        (true, false) => "Burstable",
    }
}
