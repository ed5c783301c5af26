//! The bodies of an apply and of a JSON patch.

use crate::api::{Guard, UnknownFields};
use crate::pod::model::ObservedPod;
use k8s_openapi::api::core::v1::{PodCondition, PodStatus};
use serde_json::{Value, json, value::RawValue};
use std::collections::BTreeMap;
use std::{borrow::Cow, fmt::Display, fmt::Write};

/// The largest status that a JSON patch quotes in a `test` operation.
pub(super) const MAX_QUOTED_BYTES: usize = 256 << 10;

/// A server-side apply of `wanted`, to replace `stored`. With `guard`, the apply fails unless the
/// pod is still at the version of `observed`.
pub(crate) fn apply_body(
    observed: &ObservedPod,
    stored: &PodStatus,
    wanted: &PodStatus,
    unknown: &UnknownFields,
    guard: bool,
) -> Vec<u8> {
    let wanted = clearing_stale_text(stored, wanted);
    let status = if unknown.is_empty() {
        serde_json::to_string(&wanted).unwrap_or_default()
    } else {
        unknown.strip(&wanted).to_string()
    };
    let mut metadata =
        json!({"name": observed.name, "namespace": observed.namespace, "uid": observed.uid});
    if guard {
        metadata["resourceVersion"] = observed.version.as_str().into();
    }
    yaml_safe(format!(
        r#"{{"apiVersion":"v1","kind":"Pod","metadata":{metadata},"status":{status}}}"#
    ))
}

/// Returns `wanted` with "" for each reason or message that has to be cleared. If an apply merely
/// left the field out, a value that another manager set would stay.
fn clearing_stale_text<'a>(stored: &PodStatus, wanted: &'a PodStatus) -> Cow<'a, PodStatus> {
    let is_stale =
        |stored: &Option<String>, wanted: &Option<String>| stored.is_some() && wanted.is_none();
    let mut cleared = Cow::Borrowed(wanted);
    if is_stale(&stored.reason, &wanted.reason) || is_stale(&stored.message, &wanted.message) {
        let status = cleared.to_mut();
        status.reason.get_or_insert_default();
        status.message.get_or_insert_default();
    }
    for (at, new) in wanted.conditions.iter().flatten().enumerate() {
        let keeps_text = |old: &PodCondition| {
            is_stale(&old.reason, &new.reason) || is_stale(&old.message, &new.message)
        };
        if stored.conditions.iter().flatten().any(|old| old.type_ == new.type_ && keeps_text(old))
            && let Some(condition) = cleared.to_mut().conditions.iter_mut().flatten().nth(at)
        {
            condition.reason.get_or_insert_default();
            condition.message.get_or_insert_default();
        }
    }
    cleared
}

/// A JSON patch that turns `stored`, the writer's part of the pod's status, into `wanted`. `status`
/// is the whole status, as the server encoded it.
///
/// What other clients wrote can be of any size, above all with the server's escapes, and a request
/// is limited to 3 MiB. So the operations that change the status never quote other clients' fields.
/// If the status is large, the patch tests the resourceVersion instead of the status.
pub(crate) fn json_patch_body(
    observed: &ObservedPod,
    status: &str,
    stored: &Value,
    wanted: Value,
    guard: Guard,
) -> Vec<u8> {
    let before: Value = serde_json::from_str(status).unwrap_or_default();
    let mut operations = vec![test("/metadata/uid", json!(observed.uid))];
    if guard == Guard::Status && status.len() <= MAX_QUOTED_BYTES {
        operations.extend(test_our_part(observed, status, &before, stored));
    } else {
        operations.push(test("/metadata/resourceVersion", json!(observed.version)));
    }
    operations.extend(changes(&before, stored, &wanted).iter().map(Value::to_string));
    format!("[{}]", operations.join(",")).into_bytes()
}

fn test(path: &str, json: impl Display) -> String {
    format!(r#"{{"op":"test","path":"{path}","value":{json}}}"#)
}

/// The operations that fail unless the status is still `status`, apart from other owners'
/// conditions. A client that keeps rewriting its own condition must not keep our write out.
///
/// A patch cannot test that a field is absent, so a test of each field would miss a field that a
/// later write has added. Instead the patch copies the status to a scratch field, takes the other
/// owners' conditions out of the copy, tests what is left as a whole, and removes the copy.
fn test_our_part(
    observed: &ObservedPod,
    status: &str,
    before: &Value,
    stored: &Value,
) -> Vec<String> {
    const SCRATCH: &str = "/statusToTest";
    let all = conditions(before).enumerate();
    let theirs: Vec<_> = all.filter(|(_, condition)| !is_among(stored, condition)).collect();
    let positions: Vec<_> = theirs.iter().map(|(at, _)| *at).collect();
    let Some(ours) = without_conditions(status, &positions).filter(|_| !theirs.is_empty()) else {
        return vec![test("/status", status)];
    };
    let remove = |path: &str| json!({"op": "remove", "path": path}).to_string();
    let mut operations =
        vec![json!({"op": "copy", "from": "/status", "path": SCRATCH}).to_string()];
    // From the back, so that one removal does not move the next.
    for (at, condition) in theirs.into_iter().rev() {
        operations.push(remove(&format!("{SCRATCH}/conditions/{at}")));
        // Ready was worked out from the conditions that are readiness gates, so test that those
        // have not changed either.
        if observed
            .spec
            .readiness_gates
            .iter()
            .any(|gate| condition["type"] == *gate.condition_type)
        {
            for field in ["type", "status"] {
                operations
                    .push(test(&format!("/status/conditions/{at}/{field}"), &condition[field]));
            }
        }
    }
    operations.extend([test(SCRATCH, ours), remove(SCRATCH)]);
    operations
}

/// `status` without the conditions at these `positions`, which are sorted. The rest stays byte for
/// byte as the server encoded it, since the server's `test` compares strings with their escapes.
fn without_conditions(status: &str, positions: &[usize]) -> Option<String> {
    let mut fields: BTreeMap<&str, &RawValue> = serde_json::from_str(status).ok()?;
    let all: Vec<&RawValue> = serde_json::from_str(fields.get("conditions")?.get()).ok()?;
    let kept = all.into_iter().enumerate().filter(|(at, _)| positions.binary_search(at).is_err());
    let kept: Vec<_> = kept.map(|(_, condition)| condition).collect();
    let kept = serde_json::value::to_raw_value(&kept).ok()?;
    fields.insert("conditions", &kept);
    serde_json::to_string(&fields).ok()
}

/// Whether `status` has a condition of the same type as `condition`.
fn is_among(status: &Value, condition: &Value) -> bool {
    conditions(status).any(|other| other["type"] == condition["type"])
}

/// The operations that replace `stored` with `wanted` inside `before`, the whole status. The names
/// of our own fields need no escaping in a path.
fn changes(before: &Value, stored: &Value, wanted: &Value) -> Vec<Value> {
    let set = |path: &str, value: &Value| json!({"op": "add", "path": format!("/status{path}"), "value": value});
    let remove = |path: &str| json!({"op": "remove", "path": format!("/status{path}")});
    if !before.is_object() {
        return vec![set("", wanted)];
    }
    let dropped = fields(stored)
        .filter(|(field, _)| wanted.get(field).is_none() && before.get(field).is_some());
    let changed = fields(wanted).filter(|(field, value)| before.get(field) != Some(value));
    let mut changes: Vec<_> = dropped.map(|(field, _)| remove(&format!("/{field}"))).collect();
    changes.extend(changed.map(|(field, value)| set(&format!("/{field}"), value)));

    let Some(old_conditions) = before["conditions"].as_array() else {
        changes.push(set("/conditions", &conditions(wanted).cloned().collect()));
        return changes;
    };
    // From the back, so that one removal does not move the next.
    let ours = old_conditions
        .iter()
        .enumerate()
        .rev()
        .filter(|(_, condition)| is_among(stored, condition));
    changes.extend(ours.map(|(at, _)| remove(&format!("/conditions/{at}"))));
    changes.extend(conditions(wanted).map(|condition| set("/conditions/-", condition)));
    changes
}

/// The fields of `status` other than `conditions`, which is a list that several clients share.
fn fields(status: &Value) -> impl Iterator<Item = (&String, &Value)> {
    status.as_object().into_iter().flatten().filter(|(field, _)| *field != "conditions")
}

fn conditions(status: &Value) -> impl Iterator<Item = &Value> {
    status["conditions"].as_array().into_iter().flatten()
}

/// JSON that means the same to the server's YAML parser, which rejects or changes some characters
/// that JSON allows raw, and rejects escaped surrogate pairs.
fn yaml_safe(json: String) -> Vec<u8> {
    let is_unsafe = |c| {
        matches!(
            c,
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
        )
    };
    if json.is_ascii() && !json.contains('\u{7f}') {
        return json.into_bytes();
    }
    // The unsafe characters can occur only inside strings, where an escape means the same.
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        if is_unsafe(c) {
            _ = write!(escaped, "\\u{:04x}", u32::from(c));
        } else {
            escaped.push(c);
        }
    }
    escaped.into_bytes()
}
