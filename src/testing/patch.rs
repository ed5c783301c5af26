//! JSON patch and strategic merge patch.

use std::slice;

use json_patch::{AddOperation, PatchOperation};
use serde_json::{Map, Value};

use super::{
    json::{items, text},
    ownership::list_key,
    status_error::StatusError,
};

/// Applies a JSON patch. The real server is more lenient than RFC 6902: a `test` for null passes on
/// a missing field, and a `replace` of a missing field adds it.
pub(super) fn json_patch(document: &mut Value, body: &[u8]) -> Result<(), StatusError> {
    let operations: Vec<PatchOperation> = serde_json::from_slice(body)
        .map_err(|error| StatusError::bad_request(format!("error decoding patch: {error}")))?;
    let mut copies = 0;
    for operation in operations {
        let path = operation.path();
        let parent = path.parent().and_then(|parent| document.pointer(parent.as_str()));
        let is_missing_field =
            parent.is_some_and(Value::is_object) && document.pointer(path.as_str()).is_none();
        let operation = match operation {
            PatchOperation::Test(test) if is_missing_field && test.value.is_null() => continue,
            PatchOperation::Replace(replace) if is_missing_field => {
                PatchOperation::Add(AddOperation { path: replace.path, value: replace.value })
            }
            // Each `copy` can double the document, so a few dozen of them could fill the memory.
            PatchOperation::Copy(_) if copies > 0 => {
                return Err(StatusError::unsupported("a second `copy` in a JSON patch"));
            }
            copy @ PatchOperation::Copy(_) => {
                copies += 1;
                copy
            }
            other => other,
        };
        json_patch::patch_unsafe(document, slice::from_ref(&operation))
            .map_err(|_| StatusError::failed_json_patch())?;
    }
    Ok(())
}

fn merge_key(list: &str) -> Option<&'static str> {
    match list {
        "containers" | "initContainers" | "ephemeralContainers" => Some("name"),
        // An apply replaces this list whole, but a patch merges it.
        "hostIPs" => Some("ip"),
        "addresses" => Some("type"),
        "ownerReferences" => Some("uid"),
        _ => list_key(list),
    }
}

pub(super) fn strategic_merge(target: &mut Value, patch: Value) {
    let Value::Object(patch) = patch else {
        *target = patch;
        return;
    };
    let (directives, patch): (Map<_, _>, Map<_, _>) =
        patch.into_iter().partition(|(name, _)| name.starts_with('$'));
    let mut fields = match (target.take(), directives.get("$patch").map(text)) {
        (_, Some("delete")) => return *target = Map::new().into(),
        (Value::Object(fields), None) => fields,
        _ => Map::new(),
    };
    for (name, value) in patch {
        let mut field = fields.remove(&name).unwrap_or_default();
        match (value, merge_key(&name)) {
            (Value::Null, _) => continue,
            (Value::Array(patch), Some(key)) => {
                field = merge_list(items(&field), patch, key).into()
            }
            (Value::Array(mut patch), None) if name == "finalizers" => {
                let kept: Vec<_> =
                    items(&field).iter().filter(|item| !patch.contains(item)).cloned().collect();
                patch.extend(kept);
                field = patch.into();
            }
            (value, _) => strategic_merge(&mut field, value),
        }
        fields.insert(name, field);
    }
    for (directive, argument) in &directives {
        let Some((action, name)) = directive.split_once('/') else { continue };
        let Some(Value::Array(list)) = fields.get_mut(name) else { continue };
        match (action, merge_key(name)) {
            ("$deleteFromPrimitiveList", _) => list.retain(|item| !items(argument).contains(item)),
            ("$setElementOrder", Some(key)) => set_order(list, items(argument), key),
            _ => {}
        }
    }
    *target = fields.into();
}

/// Merges a list whose items are told apart by `key`. The items in the patch keep the patch's
/// order. A new item goes ahead of the stored items that the patch leaves out, unless an earlier
/// item of the patch was stored behind them.
fn merge_list(live: &[Value], patch: Vec<Value>, key: &str) -> Vec<Value> {
    // If the stored list is empty, the patch's items are taken as they are, even items that repeat
    // a key.
    if live.is_empty() {
        return patch.into_iter().filter(|item| item["$patch"].is_null()).collect();
    }
    // With `$patch: replace`, the items are sorted by where each key first occurs in the patch. So
    // items that repeat a key end up next to each other.
    if patch.iter().any(|item| item["$patch"] == "replace") {
        let mut replacement = patch.clone();
        replacement.retain(|item| item["$patch"].is_null());
        set_order(&mut replacement, &patch, key);
        return replacement;
    }
    let mut untouched: Vec<_> = live
        .iter()
        .enumerate()
        .filter(|(_, stored)| patch.iter().all(|item| item[key] != stored[key]))
        .collect();
    let mut merged: Vec<Value> = Vec::new();
    for item in patch.into_iter().filter(|item| item["$patch"].is_null()) {
        if let Some(earlier) = merged.iter_mut().find(|earlier| earlier[key] == item[key]) {
            strategic_merge(earlier, item);
            continue;
        }
        let mut result = Value::Null;
        if let Some((position, stored)) =
            live.iter().enumerate().find(|(_, stored)| stored[key] == item[key])
        {
            merged.extend(
                untouched
                    .extract_if(.., |(other, _)| *other < position)
                    .map(|(_, other)| other.clone()),
            );
            result = stored.clone();
        }
        strategic_merge(&mut result, item);
        merged.push(result);
    }
    merged.extend(untouched.into_iter().map(|(_, other)| other.clone()));
    merged
}

fn set_order(list: &mut [Value], order: &[Value], key: &str) {
    list.sort_by_key(|item| {
        order.iter().position(|wanted| wanted[key] == item[key]).unwrap_or(order.len())
    });
}
