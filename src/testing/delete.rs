//! The deletion of a pod. The server first marks the pod with a `deletionTimestamp` and a grace
//! period. It removes the pod once the grace period is set to zero and no finalizer is left.

use bytes::Bytes;
use serde_json::Value;

use super::{
    access::Requester,
    json::{set, text},
    object::Stored,
    request::Request,
    status_error::StatusError,
    store::{Store, add_seconds},
};

pub(super) fn delete(
    store: &mut Store,
    identity: &Requester,
    request: &Request,
) -> Result<Bytes, StatusError> {
    let options = options(request)?;
    let requested_grace = if request.body.is_empty() {
        request.number("gracePeriodSeconds")?
    } else {
        options["gracePeriodSeconds"].as_i64()
    };
    let requested_grace = requested_grace.map(|seconds| if seconds < 0 { 1 } else { seconds });
    let pod = store.get(&request.key)?;
    check_preconditions(&pod, &options["preconditions"])?;
    identity.admit_delete(&pod)?;

    let mut draft = pod.draft();
    let (began, grace) =
        match (pod.metadata["deletionGracePeriodSeconds"].as_i64(), requested_grace) {
            (None, _) => {
                draft.bump_generation();
                (store.now(), first_grace_period(&pod, requested_grace))
            }
            (Some(current), Some(shorter)) if shorter < current => {
                let deadline = text(&pod.metadata["deletionTimestamp"])
                    .parse()
                    .unwrap_or_else(|_| store.now());
                (add_seconds(deadline, -current), shorter)
            }
            (Some(_), _) => return Ok(pod.encoded()),
        };
    set(&mut draft.metadata, "deletionTimestamp", format!("{:.0}", add_seconds(began, grace)));
    set(&mut draft.metadata, "deletionGracePeriodSeconds", grace);

    // Even an immediate deletion is two events: the pod is marked, then removed.
    let is_released = draft.is_released();
    let marked = store.put(draft)?;
    if !is_released {
        return Ok(marked);
    }
    let last_state = store.get(&request.key)?.draft();
    Ok(store.remove(last_state))
}

pub(super) fn options(request: &Request) -> Result<Value, StatusError> {
    let options = if request.body.is_empty() { Value::Null } else { request.json_object()? };
    match options["dryRun"] {
        Value::Null => Ok(options),
        _ => Err(StatusError::unsupported("dryRun")),
    }
}

fn first_grace_period(pod: &Stored, requested: Option<i64>) -> i64 {
    if pod.node().is_empty() || matches!(text(&pod.status["phase"]), "Succeeded" | "Failed") {
        return 0;
    }
    requested.or(pod.spec()["terminationGracePeriodSeconds"].as_i64()).unwrap_or_default().max(0)
}

pub(super) fn check_preconditions(
    object: &Stored,
    preconditions: &Value,
) -> Result<(), StatusError> {
    for (field, label, guess) in [
        ("uid", "UID", "deleted and then recreated"),
        ("resourceVersion", "ResourceVersion", "modified"),
    ] {
        let stored = text(&object.metadata[field]);
        if let Some(wanted) = preconditions[field].as_str().filter(|&wanted| wanted != stored) {
            let why = format!(
                "the {label} in the precondition ({wanted}) does not match the {label} in record ({stored}). \
                 The object might have been {guess}"
            );
            return Err(StatusError::conflict(object.key().resource.kind(), object.key(), why));
        }
    }
    Ok(())
}
