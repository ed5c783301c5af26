//! A new pod and its defaults.

use bytes::Bytes;
use k8s_openapi::{api::core::v1::PodSpec, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    access::Identity,
    canonical::canonicalize_resources,
    json::{items, items_mut, set, set_default, take, text},
    ownership::Owners,
    pod::{Definition, Draft, PodKey},
    quantity::Quantity,
    refusal::Refusal,
    request::Request,
    store::Store,
    validate,
};

pub(super) fn create(
    store: &mut Store,
    identity: &Identity,
    request: &Request,
) -> Result<Bytes, Refusal> {
    let undecodable = |why| {
        Refusal::bad_request(format!("Pod in version \"v1\" cannot be handled as a Pod: {why}"))
    };
    let mut body = request.json_object()?;
    set_default(&mut body, "metadata", json!({}));
    set_default(&mut body, "spec", json!({}));
    let (mut metadata, mut spec) = (take(&mut body, "metadata"), take(&mut body, "spec"));
    ObjectMeta::deserialize(&metadata).map_err(|error| undecodable(error.to_string()))?;
    default_spec(&mut spec).map_err(undecodable)?;

    let namespace = request.key.namespace.as_str();
    if !["", namespace].contains(&text(&metadata["namespace"])) {
        return Err(Refusal::bad_request(
            "the namespace of the provided object does not match the namespace sent on the request",
        ));
    }
    identity.admit_create(&metadata)?;
    let (serial, uid) = store.next_identity();
    if let Some(name) =
        metadata["generateName"].as_str().map(|prefix| format!("{prefix}{serial:05}"))
    {
        set_default(&mut metadata, "name", name);
    }
    let key = PodKey::new(namespace, text(&metadata["name"]));
    validate::new_pod(&key.name, &spec)?;
    if !text(&metadata["resourceVersion"]).is_empty() {
        return Err(Refusal::internal(
            "resourceVersion should not be set on objects to be created",
        ));
    }
    if store.get(&key).is_ok() {
        return Err(Refusal::already_exists(&key.name));
    }

    for field in ["deletionTimestamp", "deletionGracePeriodSeconds", "managedFields"] {
        take(&mut metadata, field);
    }
    set(&mut metadata, "namespace", namespace);
    set(&mut metadata, "uid", uid);
    set(&mut metadata, "generation", 1);
    set(&mut metadata, "creationTimestamp", store.now().to_string());
    let status = json!({"phase": "Pending", "qosClass": qos_class(&spec)});
    store.put(Draft {
        definition: Definition::new(key, spec),
        metadata,
        status,
        owners: Owners::default(),
    })
}

/// Fills in the defaults that bear on a status, or says why this is no pod spec.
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
