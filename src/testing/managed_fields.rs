//! A Node's `metadata.managedFields`, which say who last changed each field.
//!
//! Each entry has a field manager, a subresource, and a tree of paths such as `f:status`,
//! `f:conditions`, `k:{"type":"Ready"}`, `f:reason`. When a write changes a field, the field's path
//! moves to the writer's entry from every other entry. The key `.` marks a map or a list item that
//! the manager itself added.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    json::{items, set, set_or_omit, text},
    request::{Part, Request},
};

type FieldPath = Vec<String>;

/// The `managedFields` of a new Node. The server leaves the status out of the creator's entry, and
/// makes no entry at all if the entry would be empty.
pub(super) fn after_creation(node: &Value, manager: &str, now: Timestamp) -> Value {
    let paths: BTreeSet<_> =
        values_by_path(node).into_keys().filter(|path| path[0] != "f:status").collect();
    if paths.is_empty() {
        return Value::Null;
    }
    let mut entry = new_entry(manager, "", now);
    set(&mut entry, "fieldsV1", tree_of(&paths));
    json!([entry])
}

/// The `managedFields` of a Node after an update. If the Node had no entries before, the update
/// adds no entry.
pub(super) fn after_update(old: &Value, new: &Value, request: &Request, now: Timestamp) -> Value {
    let entries = &old["metadata"]["managedFields"];
    if items(entries).is_empty() {
        return Value::Null;
    }
    let (before, after) = (values_by_path(old), values_by_path(new));
    let is_unchanged = |path: &FieldPath| before.get(path) == after.get(path);
    let changed: BTreeSet<_> = after.keys().filter(|path| !is_unchanged(path)).cloned().collect();

    let subresource = if request.part == Part::Status { "status" } else { "" };
    let mut written = (new_entry(request.manager(), subresource, now), changed);
    let mut result = Vec::new();
    for entry in items(entries) {
        let mut paths = BTreeSet::new();
        collect_paths(&entry["fieldsV1"], &mut FieldPath::new(), &mut paths);
        paths.retain(is_unchanged);
        let is_the_writers =
            entry["manager"] == request.manager() && text(&entry["subresource"]) == subresource;
        if is_the_writers && !written.1.is_empty() {
            written.1.extend(paths);
        } else {
            result.push((entry.clone(), paths));
        }
    }
    result.push(written);
    result.retain(|(_, paths)| !paths.is_empty());
    result.sort_by_key(|(entry, _)| {
        ["time", "manager", "subresource"].map(|field| text(&entry[field]).to_owned())
    });
    let with_tree = |(mut entry, paths)| {
        set(&mut entry, "fieldsV1", tree_of(&paths));
        entry
    };
    result.into_iter().map(with_tree).collect()
}

fn new_entry(manager: &str, subresource: &str, now: Timestamp) -> Value {
    let mut entry = json!({
        "manager": manager, "operation": "Update", "apiVersion": "v1",
        "time": now.to_string(), "fieldsType": "FieldsV1",
    });
    set_or_omit(&mut entry, "subresource", subresource.into());
    entry
}

/// Every path that a manager can own, with the value at that path. The value is null for a map or a
/// list whose parts have their own paths.
fn values_by_path(node: &Value) -> BTreeMap<FieldPath, Value> {
    let mut values = BTreeMap::new();
    for name in ["labels", "annotations"] {
        if let Some(map) = node["metadata"].get(name) {
            add_values(map, vec!["f:metadata".into(), format!("f:{name}")], &mut values);
        }
    }
    for part in ["spec", "status"] {
        for (name, value) in node[part].as_object().into_iter().flatten() {
            add_values(value, vec![format!("f:{part}"), format!("f:{name}")], &mut values);
        }
    }
    values
}

fn add_values(value: &Value, path: FieldPath, values: &mut BTreeMap<FieldPath, Value>) {
    let below = |step: String| [&path[..], &[step]].concat();
    match value {
        Value::Object(members) => {
            for (name, member) in members {
                add_values(member, below(format!("f:{name}")), values);
            }
        }
        Value::Array(list) if path[1..] == ["f:conditions"] || path[1..] == ["f:addresses"] => {
            for item in list {
                let item_path = below(format!("k:{}", json!({"type": item["type"]})));
                let namesakes = list.iter().filter(|other| other["type"] == item["type"]);
                let namesakes: Vec<_> = namesakes.cloned().collect();
                // Items that share a key are owned together, as one value. An example is the two
                // `InternalIP` addresses of a dual-stack node.
                if namesakes.len() == 1 {
                    add_values(item, item_path, values);
                } else {
                    values.insert(item_path, namesakes.into());
                }
            }
        }
        _ => {
            values.insert(path, value.clone());
            return;
        }
    }
    values.insert(path, Value::Null);
}

fn tree_of(paths: &BTreeSet<FieldPath>) -> Value {
    let mut tree = json!({});
    // A path sorts before the paths below it. So in reverse order, a path's children are in the
    // tree before the path itself is added.
    for path in paths.iter().rev() {
        let branch = path.iter().fold(&mut tree, |branch, step| &mut branch[step]);
        if branch.is_null() {
            *branch = json!({});
        } else {
            set(branch, ".", json!({}));
        }
    }
    tree
}

fn collect_paths(tree: &Value, path: &mut FieldPath, paths: &mut BTreeSet<FieldPath>) {
    for (step, branch) in tree.as_object().into_iter().flatten() {
        if step == "." {
            paths.insert(path.clone());
            continue;
        }
        path.push(step.clone());
        if *branch == json!({}) {
            paths.insert(path.clone());
        }
        collect_paths(branch, path, paths);
        path.pop();
    }
}
