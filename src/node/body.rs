//! The bodies of a Node's writes.
//!
//! Each patch has a precondition. So if a patch that we gave up on reaches the server late, it
//! cannot overwrite a newer status.

use super::field::{Field, FieldValues, READY};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use std::collections::BTreeSet;

const CONDITIONS: &str = "/status/conditions";

/// If a stored heartbeat time is this far ahead of our clock, we assume that the clock that made it
/// was wrong.
const MAX_HEARTBEAT_LEAD: SignedDuration = SignedDuration::from_secs(60);

/// What a write is to do.
pub(super) struct Write<'a> {
    pub(super) fields: &'a FieldValues,
    /// The Node that the write is for, or null if it is to be created.
    pub(super) node: &'a Value,
    pub(super) now: Timestamp,
    /// Whether an earlier write might still be on its way to the server. If so, this write must
    /// change the heartbeat times, even within the same second, so that the earlier write fails its
    /// precondition.
    pub(super) must_change_the_node: bool,
}

impl Write<'_> {
    /// The body that creates the Node: `manifest`, with our fields set in it.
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

    /// The server does not check the names of a Node's resources, but a strategic merge patch takes
    /// a key such as `$patch` for a directive. Only a JSON patch can write such a resource.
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
            // The server merges addresses by type, but a dual-stack node has two addresses of one
            // type. So we add a directive that tells the server to replace the list. We add it only
            // if a list is stored. Otherwise the server would store the directive as an address.
            if *field == Field::whole("addresses")
                && let (Value::Array(addresses), Value::Array(_)) = (&mut value, stored)
            {
                addresses.push(json!({"$patch": "replace"}));
            }
            parent_mut(&mut patch, &parents)[key] = value;
        }

        let order = self.order_of_conditions();
        let mut conditions: Vec<_> = self.conditions().collect();
        // The server insists that the patch lists the conditions in the same order as the patch's
        // `$setElementOrder` does.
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

    /// A JSON patch, which fails only if one of the fields that it writes has changed. So this
    /// patch succeeds even while other clients keep editing the rest of the Node.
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

    /// Adds the tests and the edits for the conditions. A JSON patch finds a condition by its
    /// index, so the patch tests that the condition at that index still has the same type. The
    /// patch also tests the heartbeat time. Every later write of ours changes that time, so this
    /// patch fails if it arrives after such a write.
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

    /// The conditions to write, each as its type and its value with the times filled in. Ready
    /// comes last. A null value means that the condition is to be removed.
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

    /// Fills in the times of `condition`. The transition time changes only if the condition's
    /// status differs from the `stored` one.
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

    /// The heartbeat time to write. That is the present time, but never earlier than the stored
    /// heartbeat, and with `must_change_the_node` at least a second later than it. If we went back
    /// to an earlier value, a delayed write that tests for that value could still succeed.
    fn heartbeat_after(&self, stored: &Value) -> Timestamp {
        let last = stored["lastHeartbeatTime"].as_str().and_then(|time| time.parse().ok());
        let step = SignedDuration::from_secs(self.must_change_the_node.into());
        last.filter(|last: &Timestamp| last.duration_since(self.now) < MAX_HEARTBEAT_LEAD)
            .and_then(|last| last.checked_add(step).ok())
            .map_or(self.now, |earliest| earliest.max(self.now))
    }
}

/// Operations that fail if the types of the conditions are no longer those of `stored`, so that we
/// do not add a type that another client has just added. A JSON patch cannot test a list's length.
/// So the operations append a marker, test the marker's index, and remove the marker again.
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

/// Returns `value` with a null for each member that only `stored` has. Without the null, a merge
/// patch would keep that member.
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

/// If the field is missing, the server lets a test for null pass.
fn test(path: &str, value: &Value) -> Value {
    json!({"op": "test", "path": path, "value": value})
}

fn add(path: &str, value: Value) -> Value {
    json!({"op": "add", "path": path, "value": value})
}

fn remove(path: &str) -> Value {
    json!({"op": "remove", "path": path})
}

/// Escapes the characters that Go's JSON encoder escapes. The server's `test` operation compares
/// the bytes of our string, escapes included, with the bytes of the server's own encoding. These
/// characters occur in JSON only inside strings, so it is safe to replace them everywhere.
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
