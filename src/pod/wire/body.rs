//! The bodies of status writes.

use super::ObservedPod;
use crate::api::{Guard, UnknownFields};
use k8s_openapi::api::core::v1::{PodCondition, PodStatus};
use serde_json::{Value, json};
use std::{borrow::Cow, fmt::Write};

const MAX_QUOTED_BYTES: usize = 256 << 10;

/// A server-side apply of `wanted`, to replace `stored`. With `guard`, it fails unless the pod is
/// still at the version of `view`.
pub(crate) fn apply_body(
    view: &ObservedPod,
    stored: &PodStatus,
    wanted: &PodStatus,
    unknown: &UnknownFields,
    guard: bool,
) -> Vec<u8> {
    let wanted = clearing_stale_text(stored, wanted);
    let status = match unknown.is_empty() {
        true => serde_json::to_string(&wanted).unwrap_or_default(),
        false => unknown.strip(&wanted).to_string(),
    };
    let mut metadata = json!({"name": view.name, "namespace": view.namespace, "uid": view.uid});
    if guard {
        metadata["resourceVersion"] = view.version.as_str().into();
    }
    yaml_safe(format!(
        r#"{{"apiVersion":"v1","kind":"Pod","metadata":{metadata},"status":{status}}}"#
    ))
}

/// An apply leaves alone a reason or message that another manager set, unless it gives "".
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

/// A JSON patch that turns `stored`, the writer's part of the pod's status, into `wanted`.
/// `status` is all of it, as the server wrote it.
///
/// What others wrote may be of any size, above all with the server's escapes, and a request is
/// limited to 3 MiB. So the changes never quote it, and a large status is guarded by its version.
pub(crate) fn json_patch_body(
    view: &ObservedPod,
    status: &str,
    stored: &Value,
    wanted: Value,
    guard: Guard,
) -> Vec<u8> {
    let (path, expected) = match guard {
        // Byte for byte as the server wrote it: its `test` compares strings with their escapes.
        Guard::Status if status.len() <= MAX_QUOTED_BYTES => ("/status", status.to_owned()),
        _ => ("/metadata/resourceVersion", json!(view.version).to_string()),
    };
    let same_pod = json!({"op": "test", "path": "/metadata/uid", "value": view.uid});
    let mut patch = format!(r#"[{same_pod},{{"op":"test","path":"{path}","value":{expected}}}"#);
    for change in changes(&serde_json::from_str(status).unwrap_or_default(), stored, &wanted) {
        _ = write!(patch, ",{change}");
    }
    patch.push(']');
    patch.into_bytes()
}

/// The operations on `before`, the whole status. The names of our own fields need no escape.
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
    let is_ours =
        |condition: &Value| conditions(stored).any(|ours| ours["type"] == condition["type"]);
    // From the back, so that one removal does not move the next.
    let ours = old_conditions.iter().enumerate().rev().filter(|(_, condition)| is_ours(condition));
    changes.extend(ours.map(|(at, _)| remove(&format!("/conditions/{at}"))));
    changes.extend(conditions(wanted).map(|condition| set("/conditions/-", condition)));
    changes
}

/// All but the conditions, which several clients share.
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
    // These can only be inside strings, where an escape means the same.
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        match is_unsafe(c) {
            true => _ = write!(escaped, "\\u{:04x}", u32::from(c)),
            false => escaped.push(c),
        }
    }
    escaped.into_bytes()
}
