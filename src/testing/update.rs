//! The steps that every change to a pod goes through. They are in the real server's order, because
//! the order decides which error a request gets if it is wrong in two ways.

use bytes::Bytes;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    access::Requester,
    apply::apply,
    canonical::{UnknownFields, canonicalize_status},
    create::{default_spec, qos_class},
    json::{is_empty, items, items_mut, set, set_default, set_or_omit, take, text},
    mismatch::Mismatch,
    object::{Definition, ObjectKey, PendingWrite, Stored},
    ownership::Manager,
    patch::{json_patch, strategic_merge},
    request::{Part, Request, Verb},
    status_error::{Cause, StatusError},
    store::Store,
    validate, yaml,
};

pub(super) const EDITABLE_METADATA: [&str; 3] = ["labels", "annotations", "finalizers"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Method {
    Replace,
    Apply,
    JsonPatch,
    MergePatch,
    StrategicMergePatch,
}

/// The result of a request, before it is checked and stored.
struct Proposal {
    /// The pod as the request would leave it.
    draft: PendingWrite,
    /// The metadata that the request gave. Its name, UID and `resourceVersion` say which pod the
    /// client means, and are checked against the stored pod.
    claimed_metadata: Value,
}

pub(super) fn update(
    store: &mut Store,
    identity: &Requester,
    request: &Request,
) -> Result<Bytes, StatusError> {
    let method = method(request)?;
    let old = store.get(&request.key)?;
    let Proposal { mut draft, claimed_metadata } = match method {
        Method::Replace => {
            propose_document(&old, request, request.json_object()?, StatusError::bad_request)?
        }
        Method::Apply => propose_apply(&old, request)?,
        _ => {
            let document = patched(&old, request, method)?;
            propose_document(&old, request, document, |why| {
                StatusError::undecodable_patch_result(&why)
            })?
        }
    };
    if draft.metadata != old.metadata {
        ObjectMeta::deserialize(&draft.metadata)
            .map_err(|error| StatusError::undecodable_patch_result(&error.to_string()))?;
    }
    set_default(&mut draft.status, "qosClass", old.status["qosClass"].clone());
    identity.admit_update(&old, &draft)?;
    check_preconditions(&old, &claimed_metadata, method)?;
    validate::update(&old, &draft, &claimed_metadata["uid"])?;

    if old.is_same_as(&draft) {
        Ok(old.encoded())
    } else if draft.is_released() {
        // This change removed the last finalizer of a deleted pod, so the pod goes. Watchers see
        // the pod deleted with its finalizers still on. Only the answer shows the change.
        let version = text(&old.metadata["resourceVersion"]).parse().unwrap_or_default();
        store.remove(old.draft());
        Ok(draft.seal(version, "DELETED").encoded())
    } else {
        store.put(draft)
    }
}

pub(super) fn method(request: &Request) -> Result<Method, StatusError> {
    let method = match request.media_type() {
        _ if request.verb == Verb::Update => return Ok(Method::Replace),
        "application/apply-patch+yaml" => Method::Apply,
        "application/json-patch+json" => Method::JsonPatch,
        "application/merge-patch+json" => Method::MergePatch,
        "application/strategic-merge-patch+json" => Method::StrategicMergePatch,
        _ => return Err(StatusError::unsupported_media_type()),
    };
    let cause = if method == Method::Apply && request.parameter("fieldManager").is_none() {
        Cause::required("fieldManager", Some("is required for apply patch"))
    } else if method != Method::Apply && request.parameter("force").is_some() {
        Cause::forbidden("force", "may not be specified for non-apply patch")
    } else {
        return Ok(method);
    };
    Err(StatusError::invalid_patch_options(cause))
}

pub(super) fn patched(
    old: &Stored,
    request: &Request,
    method: Method,
) -> Result<Value, StatusError> {
    let mut document = old.document();
    match method {
        Method::JsonPatch => json_patch(&mut document, &request.body)?,
        Method::MergePatch => json_patch::merge(&mut document, &request.json_object()?),
        _ => strategic_merge(&mut document, request.json_object()?),
    }
    Ok(document)
}

fn propose_apply(old: &Stored, request: &Request) -> Result<Proposal, StatusError> {
    if request.part != Part::Status {
        return Err(StatusError::unsupported("apply, except to pods/status"));
    }
    let mut body = yaml::parse(&request.body)?;
    let (api_version, kind) = (text(&body["apiVersion"]), text(&body["kind"]));
    if (api_version, kind) != ("v1", "Pod") {
        return Err(StatusError::bad_request(format!(
            "invalid object type: /{api_version}, Kind={kind}"
        )));
    }
    let claimed_metadata = take(&mut body, "metadata");
    let refuse = |mismatch: Mismatch| {
        let (namespace, name) =
            (text(&claimed_metadata["namespace"]), text(&claimed_metadata["name"]));
        mismatch.refuse_apply(&format!("{namespace}/{name}"))
    };
    let applied = apply(old, take(&mut body, "status"), request.manager()).map_err(refuse)?;
    let mut draft = old.draft_with(applied.status, applied.owners);
    canonicalize_status(&mut draft.status, UnknownFields::Refuse).map_err(refuse)?;
    if !applied.conflicts.is_empty() && !request.flag("force") {
        return Err(StatusError::apply_conflict(&applied.conflicts));
    }
    for field in EDITABLE_METADATA {
        if !is_empty(&claimed_metadata[field]) {
            strategic_merge(&mut draft.metadata, json!({field: claimed_metadata[field]}));
        }
    }
    Ok(Proposal { draft, claimed_metadata })
}

/// `document` is a whole pod. This takes from it only the parts that the request may change, such
/// as the status for `pods/status`.
fn propose_document(
    old: &Stored,
    request: &Request,
    mut document: Value,
    undecodable: fn(String) -> StatusError,
) -> Result<Proposal, StatusError> {
    let mut claimed_metadata = take(&mut document, "metadata");
    let mut draft = if request.part == Part::Status {
        set_default(&mut document, "status", json!({}));
        let mut status = take(&mut document, "status");
        let is_strict = request.parameter("fieldValidation").is_some_and(|how| how == "Strict");
        let unknown = if is_strict { UnknownFields::Refuse } else { UnknownFields::Drop };
        canonicalize_status(&mut status, unknown)
            .map_err(|mismatch| undecodable(mismatch.in_a_decoders_words()))?;
        let owners =
            old.owners.after_update(Manager::updating(request.manager()), &old.status, &status);
        old.draft_with(status, owners)
    } else {
        let mut proposed = take(&mut document, "spec");
        default_spec(&mut proposed).map_err(undecodable)?;
        let spec = changed_spec(old, request.part, proposed)?;
        let mut draft = old.draft();
        if spec != *old.spec() {
            draft.definition = Definition::new(old.key().clone(), spec);
            draft.bump_generation();
        }
        draft
    };
    if matches!(request.part, Part::Whole | Part::Status) {
        for field in EDITABLE_METADATA {
            set_or_omit(&mut draft.metadata, field, take(&mut claimed_metadata, field));
        }
    }
    Ok(Proposal { draft, claimed_metadata })
}

fn changed_spec(old: &Stored, part: Part, mut proposed: Value) -> Result<Value, StatusError> {
    let mut spec = old.spec().clone();
    match part {
        Part::EphemeralContainers => {
            set_or_omit(
                &mut spec,
                "ephemeralContainers",
                take(&mut proposed, "ephemeralContainers"),
            );
        }
        Part::Resize => {
            for list in ["initContainers", "containers"] {
                for container in items_mut(&mut spec, list) {
                    let resized = items(&proposed[list])
                        .iter()
                        .find(|other| other["name"] == container["name"]);
                    if let Some(resources) = resized.and_then(|resized| resized.get("resources")) {
                        set(container, "resources", resources.clone());
                    }
                }
            }
            if qos_class(&spec) != qos_class(old.spec()) {
                let why = "Pod QOS Class may not change as a result of resizing";
                let cause = Cause::invalid("spec", &old.status["qosClass"], why);
                return Err(StatusError::invalid(old.key(), &[cause]));
            }
        }
        _ if proposed != spec => {
            return Err(StatusError::unsupported("a change of the spec through the pod itself"));
        }
        _ => {}
    }
    Ok(spec)
}

pub(super) fn check_preconditions(
    old: &Stored,
    claimed_metadata: &Value,
    method: Method,
) -> Result<(), StatusError> {
    let mismatch = |field: &str| {
        let claimed = text(&claimed_metadata[field]);
        (!claimed.is_empty() && old.metadata[field] != claimed).then_some(claimed)
    };
    let (key, name) = (old.key(), &old.key().name);
    if let Some(claimed) = mismatch("name") {
        let why = format!(
            "the name of the object ({claimed}) does not match the name on the URL ({name})"
        );
        return Err(StatusError::bad_request(why));
    }
    // The UID is a precondition only for a `PUT`. A patch with another UID fails later, in
    // validation, because the field is immutable.
    if let Some(claimed) = mismatch("uid").filter(|_| method == Method::Replace) {
        return Err(uid_conflict(key, claimed, text(&old.metadata["uid"])));
    }
    if mismatch("resourceVersion").is_some() {
        let why = "the object has been modified; please apply your changes to the latest version and try again";
        return Err(StatusError::conflict(key.resource.plural(), key, why));
    }
    Ok(())
}

pub(super) fn uid_conflict(key: &ObjectKey, claimed: &str, stored: &str) -> StatusError {
    let (plural, ObjectKey { namespace, name, .. }) = (key.resource.plural(), key);
    let why = format!(
        "StorageError: invalid object, Code: 4, Key: /registry/{plural}/{namespace}/{name}, ResourceVersion: 0, \
         AdditionalErrorMsg: Precondition failed: UID in precondition: {claimed}, UID in object meta: {stored}",
    );
    StatusError::conflict(plural, key, why)
}
