//! The bodies of status writes.

use super::{UnknownFields, View};
use k8s_openapi::api::core::v1::{PodCondition, PodStatus};
use serde_json::{Value, json};
use std::{borrow::Cow, fmt::Write};

/// A server-side apply of `wanted`, to replace `stored`. With `guard`, it fails unless the pod is
/// still at the view's version.
pub(crate) fn apply_body(
    view: &View,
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

/// What must be unchanged for a patch to land.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Guard {
    /// The whole status, but not the metadata.
    Status,
    Version,
}

/// A JSON patch that replaces `stored`, the writer's part of an exact view's status, with `wanted`.
pub(crate) fn patch_body(view: &View, stored: &Value, wanted: Value, guard: Guard) -> Vec<u8> {
    let before: Value = serde_json::from_str(view.status.get()).unwrap_or_default();
    let is_ours =
        |condition: &Value| conditions(stored).any(|ours| ours["type"] == condition["type"]);
    let theirs = conditions(&before).filter(|condition| !is_ours(condition));
    let all_conditions: Value = theirs.chain(conditions(&wanted)).cloned().collect();

    let mut after = before.as_object().cloned().unwrap_or_default();
    after.retain(|field, _| stored.get(field).is_none());
    if let Value::Object(wanted) = wanted {
        after.extend(wanted);
    }
    after.insert("conditions".to_owned(), all_conditions);
    let (path, expected) = match guard {
        // Byte for byte as the server wrote it: its `test` compares strings with their escapes.
        Guard::Status => ("/status", view.status.get().to_owned()),
        Guard::Version => ("/metadata/resourceVersion", json!(view.version).to_string()),
    };
    let same_pod = json!({"op": "test", "path": "/metadata/uid", "value": view.uid});
    let replace = json!({"op": "replace", "path": "/status", "value": after});
    format!(r#"[{same_pod},{{"op":"test","path":"{path}","value":{expected}}},{replace}]"#)
        .into_bytes()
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
    if json.bytes().all(|byte| byte < 0x7f) {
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
