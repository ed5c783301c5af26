//! The bodies of status writes.

use super::View;
use serde_json::{Value, json};
use std::fmt::Write;

/// A server-side apply of `wanted`, to replace `stored`. With `guard`, it fails unless the pod is
/// still at the view's version.
pub(crate) fn apply_body(view: &View, stored: &Value, mut wanted: Value, guard: bool) -> Vec<u8> {
    clear_stale_text(stored, &mut wanted);
    for condition in
        wanted.get_mut("conditions").and_then(Value::as_array_mut).into_iter().flatten()
    {
        if let Some(old) = conditions(stored).find(|old| old["type"] == condition["type"]) {
            clear_stale_text(old, condition);
        }
    }
    let mut metadata = json!({"name": view.name, "namespace": view.namespace, "uid": view.uid});
    if guard {
        metadata["resourceVersion"] = view.version.as_str().into();
    }
    let mut pod = json!({"apiVersion": "v1", "kind": "Pod"});
    (pod["metadata"], pod["status"]) = (metadata, wanted);
    encode(&pod)
}

/// An apply leaves alone a field that another manager set, unless it gives the empty string.
fn clear_stale_text(stored: &Value, wanted: &mut Value) {
    for field in ["reason", "message"] {
        if stored.get(field).is_some()
            && let Some(wanted) = wanted.as_object_mut()
        {
            wanted.entry(field).or_insert_with(|| "".into());
        }
    }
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
pub(super) fn encode(value: &Value) -> Vec<u8> {
    let json = value.to_string();
    let is_unsafe = |c| {
        matches!(
            c,
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
        )
    };
    if !json.contains(is_unsafe) {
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
