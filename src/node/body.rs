//! The bodies of a Node's writes.
//!
//! Each patch has a precondition, so that one that we gave up on cannot land on a newer status.

use super::field::{Field, FieldValues, READY};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use std::collections::BTreeSet;

const CONDITIONS: &str = "/status/conditions";

/// A stored heartbeat that is further ahead than this was made by a clock that was wrong.
const MAX_HEARTBEAT_LEAD: SignedDuration = SignedDuration::from_secs(60);

/// What a write is to do.
pub(super) struct Write<'a> {
    pub(super) fields: &'a FieldValues,
    /// The Node that the write is for, or null if it is to be created.
    pub(super) node: &'a Value,
    pub(super) now: Timestamp,
    /// An earlier write may still be on its way. This one must then change the heartbeat times, even
    /// within the same second, so that the earlier one fails its precondition.
    pub(super) must_change_the_node: bool,
}

impl Write<'_> {
    /// `manifest` with our fields.
    pub(super) fn creation(&self, mut manifest: Value) -> String {
        for (field, value) in self.fields_other_than_conditions() {
            let (parents, key) = field.path();
            if !value.is_null() {
                parent_mut(&mut manifest, &parents)[key] = value.clone();
            } else if let Some(Value::Object(parent)) = manifest.pointer_mut(&pointer(&parents)) {
                parent.remove(key);
            }
        }
        let conditions = self.conditions().filter(|(_, condition)| !condition.is_null());
        manifest["status"]["conditions"] = conditions.map(|(_, condition)| condition).collect();
        manifest.to_string()
    }

    /// The server does not check the names of a Node's resources, but a strategic merge patch takes a
    /// key such as `$patch` for a directive. Only a JSON patch can write such a resource.
    pub(super) fn needs_a_json_patch(&self) -> bool {
        self.fields_other_than_conditions().any(|(field, _)| field.path().1.starts_with('$'))
    }

    /// A strategic merge patch, which fails if anything in the Node has changed.
    pub(super) fn merge_patch(&self) -> String {
        let metadata = &self.node["metadata"];
        let mut patch = json!({
            "metadata": {"uid": metadata["uid"], "resourceVersion": metadata["resourceVersion"]},
            "status": {},
        });
        for (field, value) in self.fields_other_than_conditions() {
            let (stored, (parents, key)) = (field.value_in(self.node), field.path());
            let mut value = replacing(stored, value.clone());
            // The server merges addresses by type, but a dual-stack node has two of one type. So we
            // tell it to replace the list. If no list is stored, it would store that directive as an
            // address.
            if *field == Field::whole("addresses")
                && let (Value::Array(addresses), Value::Array(_)) = (&mut value, stored)
            {
                addresses.push(json!({"$patch": "replace"}));
            }
            parent_mut(&mut patch, &parents)[key] = value;
        }

        let order = self.order_of_conditions();
        let mut conditions: Vec<_> = self.conditions().collect();
        // The server insists that the patch lists them in the order that it asks for.
        conditions.sort_by_key(|(type_, _)| order.iter().position(|other| other == type_));
        let entries = conditions.into_iter().map(|(type_, condition)| match condition {
            Value::Null => json!({"type": type_, "$patch": "delete"}),
            condition => replacing(Field::condition(type_).value_in(self.node), condition),
        });
        let entries: Vec<_> = entries.collect();
        if !entries.is_empty() {
            patch["status"]["conditions"] = entries.into();
            if !self.stored_conditions().is_empty() && !order.is_empty() {
                patch["status"]["$setElementOrder/conditions"] =
                    order.iter().map(|type_| json!({"type": type_})).collect();
            }
        }
        patch.to_string()
    }

    /// A JSON patch, which fails only if one of the fields that it writes has changed. So it gets
    /// through to a Node that other clients keep editing.
    pub(super) fn json_patch(&self) -> String {
        let mut tests = vec![test("/metadata/uid", &self.node["metadata"]["uid"])];
        let mut edits = Vec::new();
        let mut new_parents = BTreeSet::new();
        for (field, value) in self.fields_other_than_conditions() {
            let (parents, key) = field.path();
            let parent = pointer(&parents);
            let path = format!("{parent}{}", pointer(&[key]));
            if self.node.pointer(&parent).is_some_and(Value::is_object) {
                tests.push(test(&path, field.value_in(self.node)));
            } else if new_parents.insert(parent.clone()) {
                tests.push(test(&parent, &Value::Null));
                edits.push(add(&parent, json!({})));
            }
            edits.push(if value.is_null() { remove(&path) } else { add(&path, value.clone()) });
        }
        self.patch_conditions(&mut tests, &mut edits);
        tests.append(&mut edits);
        escaped_as_go_does(&Value::from(tests).to_string())
    }

    /// A JSON patch finds a condition by its index, so it tests the type there. It tests the heartbeat
    /// time because every later write of ours changes that.
    fn patch_conditions(&self, tests: &mut Vec<Value>, edits: &mut Vec<Value>) {
        let stored = self.stored_conditions();
        let (mut removed, mut added) = (Vec::new(), Vec::new());
        let mut has_new_type = false;
        for (type_, condition) in self.conditions() {
            let Some(index) = stored.iter().position(|stored| stored["type"] == type_) else {
                has_new_type = true;
                added.push((type_, condition));
                continue;
            };
            for part in ["type", "status", "lastHeartbeatTime"] {
                tests.push(test(&format!("{CONDITIONS}/{index}/{part}"), &stored[index][part]));
            }
            if condition.is_null() || type_ == READY {
                removed.push(index);
                added.extend(Some((type_, condition)).filter(|(_, it)| !it.is_null()));
            } else {
                edits.push(
                    json!({"op": "replace", "path": format!("{CONDITIONS}/{index}"), "value": condition}),
                );
            }
        }
        if has_new_type && stored.is_empty() {
            tests.push(test(CONDITIONS, &self.node["status"]["conditions"]));
            edits.push(add(CONDITIONS, json!([])));
        } else if has_new_type {
            tests.extend(tests_for_no_new_type(stored));
        }
        removed.sort_unstable();
        edits.extend(
            removed.into_iter().rev().map(|index| remove(&format!("{CONDITIONS}/{index}"))),
        );
        for (type_, condition) in added {
            let index = if type_ == READY { "-" } else { "0" };
            edits.push(add(&format!("{CONDITIONS}/{index}"), condition));
        }
    }

    fn fields_other_than_conditions(&self) -> impl Iterator<Item = (&Field, &Value)> {
        self.fields.iter().filter(|(field, _)| !field.is_condition())
    }

    /// Each condition to write, by type and with its times, and Ready last. Null removes one.
    fn conditions(&self) -> impl Iterator<Item = (&str, Value)> {
        let mut conditions: Vec<_> =
            self.fields.iter().filter(|(it, _)| it.is_condition()).collect();
        conditions.sort_by_key(|(field, _)| field.is_ready());
        conditions.into_iter().map(|(field, condition)| {
            (field.path().1, self.with_times(condition.clone(), field.value_in(self.node)))
        })
    }

    fn stored_conditions(&self) -> &[Value] {
        self.node["status"]["conditions"].as_array().map_or(&[], Vec::as_slice)
    }

    /// The types of all conditions after the write. Ready goes last, since some clients look for it
    /// there, and the rest keep their order.
    fn order_of_conditions(&self) -> Vec<&str> {
        let stored = self.stored_conditions().iter().filter_map(|it| it["type"].as_str());
        let written = self.fields.keys().filter(|it| it.is_condition()).map(|it| it.path().1);
        let mut order = Vec::new();
        for type_ in stored.chain(written) {
            let is_removed = self.fields.get(&Field::condition(type_)).is_some_and(Value::is_null);
            if !is_removed && !order.contains(&type_) {
                order.push(type_);
            }
        }
        order.sort_by_key(|type_| *type_ == READY);
        order
    }

    /// The transition time moves only when the condition's status does.
    fn with_times(&self, mut condition: Value, stored: &Value) -> Value {
        if condition.is_object() {
            let since = &stored["lastTransitionTime"];
            let is_unchanged = since.is_string() && stored["status"] == condition["status"];
            condition["lastTransitionTime"] =
                if is_unchanged { since.clone() } else { json!(self.now) };
            condition["lastHeartbeatTime"] = json!(self.heartbeat_after(stored));
        }
        condition
    }

    /// The present time, unless the stored heartbeat is as late. Going back to an earlier value would
    /// let a write that tests for that value land.
    fn heartbeat_after(&self, stored: &Value) -> Timestamp {
        let last = stored["lastHeartbeatTime"].as_str().and_then(|time| time.parse().ok());
        let step = SignedDuration::from_secs(self.must_change_the_node.into());
        last.filter(|last: &Timestamp| last.duration_since(self.now) < MAX_HEARTBEAT_LEAD)
            .and_then(|last| last.checked_add(step).ok())
            .map_or(self.now, |earliest| earliest.max(self.now))
    }
}

/// Operations that fail if the types of the conditions are no longer those of `stored`, so that we
/// do not add a type that another client has just added. JSON patch cannot test a list's length, so
/// they append a marker, test where it is, and remove it again.
fn tests_for_no_new_type(stored: &[Value]) -> Vec<Value> {
    let mut operations = Vec::new();
    for (index, condition) in stored.iter().enumerate() {
        operations.push(test(&format!("{CONDITIONS}/{index}/type"), &condition["type"]));
    }
    let (marker, end) = (json!({"end": true}), format!("{CONDITIONS}/{}", stored.len()));
    operations.push(add(&format!("{CONDITIONS}/-"), marker.clone()));
    operations.extend([test(&end, &marker), remove(&end)]);
    operations
}

fn parent_mut<'a>(object: &'a mut Value, parents: &[&str]) -> &'a mut Value {
    parents.iter().fold(object, |value, key| &mut value[key])
}

/// `value` with a null for each member that only `stored` has. A merge would keep those.
fn replacing(stored: &Value, mut value: Value) -> Value {
    if let (Value::Object(stored), Value::Object(members)) = (stored, &mut value) {
        for (key, old) in stored {
            let new = members.remove(key).unwrap_or_default();
            members.insert(key.clone(), replacing(old, new));
        }
    }
    value
}

/// A JSON pointer, as RFC 6901 defines it.
fn pointer(keys: &[&str]) -> String {
    keys.iter().map(|key| format!("/{}", key.replace('~', "~0").replace('/', "~1"))).collect()
}

/// The server takes a test for null as passed if the field is missing.
fn test(path: &str, value: &Value) -> Value {
    json!({"op": "test", "path": path, "value": value})
}

fn add(path: &str, value: Value) -> Value {
    json!({"op": "add", "path": path, "value": value})
}

fn remove(path: &str) -> Value {
    json!({"op": "remove", "path": path})
}

/// The server's `test` compares a string's bytes, escapes included, with those of its own encoding.
/// These characters occur in JSON only inside strings.
fn escaped_as_go_does(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        if matches!(character, '<' | '>' | '&' | '\u{2028}' | '\u{2029}') {
            escaped.push_str(&format!("\\u{:04x}", u32::from(character)));
        } else {
            escaped.push(character);
        }
    }
    escaped
}
