//! Creates, changes and deletes Nodes, Leases and Events. Unlike pods, these objects have no
//! server-side apply here, and no graceful deletion. The steps are in the real server's order.

use bytes::Bytes;
use http::StatusCode;
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Event, core::v1::Node};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    access::Requester,
    create::{identify, stamp},
    delete,
    json::{items, set, set_default, set_or_omit, take, text},
    managed_fields, node,
    object::{ObjectKey, PendingWrite, Stored},
    request::{Part, Request},
    resource::Resource,
    status_error::{Cause, StatusError},
    store::Store,
    update::{EDITABLE_METADATA, Method, check_preconditions, method, patched, uid_conflict},
    validate,
};

pub(super) fn create(
    store: &mut Store,
    identity: &Requester,
    request: &Request,
) -> Result<Bytes, StatusError> {
    let mut document =
        decode(request.key.resource, request.json_object()?).map_err(StatusError::bad_request)?;
    let (key, uid) = identify(store, &request.key, &mut document["metadata"])?;
    if !text(&document["metadata"]["resourceVersion"]).is_empty() {
        return Err(StatusError::versioned_creation());
    }
    insert(store, identity, request, key, uid, document)
}

fn insert(
    store: &mut Store,
    identity: &Requester,
    request: &Request,
    key: ObjectKey,
    uid: String,
    mut document: Value,
) -> Result<Bytes, StatusError> {
    let mut managers = Value::Null;
    if key.resource == Resource::Node {
        managers = managed_fields::after_creation(&document, request.manager(), store.now());
        node::taint_as_not_ready(&mut document);
    }
    identity.admit_plain(&key, None, &document)?;
    check(&key, &document, validate::name(&key.name).into_iter().collect())?;
    if store.get(&key).is_ok() {
        return Err(StatusError::already_exists(&key));
    }
    stamp(store, &key, uid, &mut document["metadata"]);
    set_or_omit(&mut document["metadata"], "managedFields", managers);
    store.put(PendingWrite::of_document(key, document))
}

pub(super) fn update(
    store: &mut Store,
    identity: &Requester,
    request: &Request,
) -> Result<(StatusCode, Bytes), StatusError> {
    let (key, method) = (&request.key, method(request)?);
    let replacement =
        || decode(key.resource, request.json_object()?).map_err(StatusError::bad_request);
    let (old, proposed) = match (store.get(key), method) {
        (_, Method::Apply) => return Err(StatusError::unsupported("apply, except to pods/status")),
        (Ok(old), Method::Replace) => (old, replacement()?),
        // A `PUT` of a Lease or an Event that does not exist creates it. But if the body has a UID,
        // the client meant an object that is gone, and gets a conflict.
        (Err(_), Method::Replace) if key.resource != Resource::Node => {
            let document = replacement()?;
            if let Some(claimed) = document["metadata"]["uid"].as_str() {
                return Err(uid_conflict(key, claimed, ""));
            }
            let (_, uid) = store.next_identity();
            return Ok((
                StatusCode::CREATED,
                insert(store, identity, request, key.clone(), uid, document)?,
            ));
        }
        (Err(missing), _) => return Err(missing),
        (Ok(old), _) => {
            let decoded = decode(key.resource, patched(&old, request, method)?);
            (old, decoded.map_err(|why| StatusError::undecodable_patch_result(&why))?)
        }
    };
    let (before, claimed) = (old.document(), proposed["metadata"].clone());
    identity.admit_plain(key, Some(&before), &proposed)?;
    check_preconditions(&old, &claimed, method)?;
    if key.resource == Resource::Lease && text(&claimed["resourceVersion"]).is_empty() {
        return Err(StatusError::unversioned_update(key));
    }
    let mut document = covered_by(request.part, &old, proposed);
    if key.resource == Resource::Node {
        let managers = managed_fields::after_update(&before, &document, request, store.now());
        set_or_omit(&mut document["metadata"], "managedFields", managers);
    }
    check(key, &document, validate::uid(&old, &claimed["uid"]).into_iter().collect())?;
    let stored = if document == before {
        old.encoded()
    } else {
        store.put(PendingWrite::of_document(key.clone(), document))?
    };
    Ok((StatusCode::OK, stored))
}

/// The stored object, with those parts of `proposed` that a request for `part` may change.
fn covered_by(part: Part, old: &Stored, mut proposed: Value) -> Value {
    let mut metadata = old.metadata.clone();
    for field in EDITABLE_METADATA.into_iter().chain(["ownerReferences"]) {
        set_or_omit(&mut metadata, field, take(&mut proposed["metadata"], field));
    }
    set(&mut proposed, "metadata", metadata);
    match (old.key().resource, part) {
        (Resource::Node, Part::Status) => set(&mut proposed, "spec", old.spec().clone()),
        (Resource::Node, _) => set(&mut proposed, "status", old.status.clone()),
        _ => {}
    }
    proposed
}

pub(super) fn delete(store: &mut Store, request: &Request) -> Result<Bytes, StatusError> {
    let (key, options) = (&request.key, delete::options(request)?);
    let old = store.get(key)?;
    delete::check_preconditions(&old, &options["preconditions"])?;
    if !items(&old.metadata["finalizers"]).is_empty() {
        return Err(StatusError::unsupported("finalizers, except on pods"));
    }
    store.remove(old.draft());
    let details =
        json!({"name": key.name, "kind": key.resource.plural(), "uid": old.metadata["uid"]});
    let status =
        json!({"kind": "Status", "apiVersion": "v1", "status": "Success", "details": details});
    Ok(status.to_string().into())
}

/// Decodes `document` into its Kubernetes type and encodes it again, as the server does. This drops
/// unknown fields and fills in defaults.
fn decode(resource: Resource, document: Value) -> Result<Value, String> {
    fn through<T: DeserializeOwned + Serialize>(document: Value) -> Result<Value, String> {
        let typed = serde_json::from_value::<T>(document);
        typed.and_then(serde_json::to_value).map_err(|error| error.to_string())
    }
    let decoded = match resource {
        Resource::Node => through::<Node>(document).and_then(node::with_defaults),
        Resource::Lease => through::<Lease>(document).map(|mut lease| {
            set_default(&mut lease, "spec", json!({}));
            lease
        }),
        _ => through::<Event>(document),
    };
    let kind = resource.kind();
    decoded.map_err(|why| format!("{kind} in version \"v1\" cannot be handled as a {kind}: {why}"))
}

fn check(key: &ObjectKey, document: &Value, mut causes: Vec<Cause>) -> Result<(), StatusError> {
    match key.resource {
        Resource::Node => node::check(document, &mut causes),
        Resource::Lease => {
            let seconds = &document["spec"]["leaseDurationSeconds"];
            if seconds.as_i64().is_some_and(|seconds| seconds <= 0) {
                let why = "must be greater than 0";
                causes.push(Cause::invalid("spec.leaseDurationSeconds", seconds, why));
            }
        }
        _ => {
            let involved = text(&document["involvedObject"]["namespace"]);
            if key.namespace != if involved.is_empty() { "default" } else { involved } {
                let why = "does not match event.namespace";
                causes.push(Cause::invalid("involvedObject.namespace", &involved.into(), why));
            }
        }
    }
    validate::verdict(key, &causes)
}
