//! A Node taken apart into fields, each of which has one owner and is compared and written whole.
//!
//! A field is one condition, resource, label or annotation, one member of a struct such as
//! `nodeInfo`, or a whole list such as `addresses`. Values are JSON, so that the code works with
//! the fields of every Kubernetes version.

use crate::api::thousandths;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::fmt;

pub(super) const READY: &str = "Ready";

/// The order of the variants matters when a rejected write is tried again in parts. Conditions are
/// sent first, and a resource's capacity is sent before its allocatable amount.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Field {
    /// The condition of this type.
    Condition(String),
    Capacity(String),
    Allocatable(String),
    Label(String),
    Annotation(String),
    /// The name of a struct in the status and the name of one of its members, such as `nodeInfo`
    /// and `osImage`.
    Member(String, String),
    /// A list or a single value in the status, such as `addresses`.
    Whole(String),
}

/// Fields with their values. Null stands for a field that is to be removed.
pub(super) type FieldValues = BTreeMap<Field, Value>;

impl Field {
    pub(super) fn condition(type_: &str) -> Self {
        Self::Condition(type_.into())
    }

    pub(super) fn node_info(member: &str) -> Self {
        Self::Member("nodeInfo".into(), member.into())
    }

    pub(super) fn whole(name: &str) -> Self {
        Self::Whole(name.into())
    }

    pub(super) fn is_condition(&self) -> bool {
        matches!(self, Self::Condition(_))
    }

    pub(super) fn is_metadata(&self) -> bool {
        matches!(self, Self::Label(_) | Self::Annotation(_))
    }

    pub(super) fn is_ready(&self) -> bool {
        matches!(self, Self::Condition(type_) if type_ == READY)
    }

    /// Returns the keys that lead from the Node to the map or list that holds this field, and the
    /// field's own key in that map or list. The key of a condition is its type.
    pub(super) fn path(&self) -> (Vec<&str>, &str) {
        match self {
            Self::Condition(type_) => (vec!["status", "conditions"], type_),
            Self::Capacity(name) => (vec!["status", "capacity"], name),
            Self::Allocatable(name) => (vec!["status", "allocatable"], name),
            Self::Label(name) => (vec!["metadata", "labels"], name),
            Self::Annotation(name) => (vec!["metadata", "annotations"], name),
            Self::Member(parent, name) => (vec!["status", parent], name),
            Self::Whole(name) => (vec!["status"], name),
        }
    }

    /// Null if `node` does not have this field.
    pub(super) fn value_in<'a>(&self, node: &'a Value) -> &'a Value {
        let (parents, key) = self.path();
        let parent = parents.into_iter().fold(node, |value, key| &value[key]);
        if self.is_condition() {
            let mut conditions = parent.as_array().into_iter().flatten();
            conditions.find(|condition| condition["type"] == key).unwrap_or_default()
        } else {
            &parent[key]
        }
    }

    /// The form of `value` to use in comparisons. Two values that the server stores alike, such as
    /// `1000m` and `1`, have the same form. A condition's times are left out.
    pub(super) fn canonical(&self, value: &Value) -> Value {
        match self {
            _ if value.is_null() => Value::Null,
            Self::Label(_) | Self::Annotation(_) => value.clone(),
            Self::Condition(_) => {
                let parts = ["status", "reason", "message"];
                parts.into_iter().map(|part| without_zeros(&value[part])).collect()
            }
            Self::Capacity(_) | Self::Allocatable(_) => {
                match value.as_str().and_then(thousandths) {
                    Some(amount) => format!("{amount}m").into(),
                    None => value.clone(),
                }
            }
            Self::Whole(name) if name == "addresses" => {
                let addresses = value.as_array().cloned().unwrap_or_default();
                without_zeros(&group_by_key(addresses, |address| address["type"].clone()).into())
            }
            Self::Member(..) | Self::Whole(_) => without_zeros(value),
        }
    }

    /// Whether a validation error could be about this field. `cause` is the path that the error
    /// names, such as `status.addresses[1]`.
    pub(super) fn matches_cause(&self, cause: &str) -> bool {
        let (parents, key) = self.path();
        let Some(rest) = cause.strip_prefix(&parents.join(".")) else { return false };
        match self {
            // For a label or an annotation, the server names only the map. For a condition, it
            // gives an index into its own list. So the error could be about any of them.
            Self::Label(_) | Self::Annotation(_) | Self::Condition(_) => true,
            Self::Capacity(_) | Self::Allocatable(_) => rest.strip_prefix('.') == Some(key),
            Self::Member(..) | Self::Whole(_) => rest.split(['.', '[']).nth(1) == Some(key),
        }
    }

    /// Whether some servers lack this field, because they are too old or have a feature gate off.
    pub(super) fn depends_on_the_server(&self) -> bool {
        match self {
            Self::Member(parent, name) if parent == "nodeInfo" => name == "swap",
            Self::Member(parent, _) => parent != "daemonEndpoints",
            Self::Whole(name) => {
                !["addresses", "images", "phase", "volumesInUse"].contains(&&**name)
            }
            _ => false,
        }
    }
}

/// As in `allocatable.memory`, `conditions[Ready]` or `metadata.labels[kubernetes.io/os]`.
impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Condition(type_) => write!(f, "conditions[{type_}]"),
            Self::Capacity(name) => write!(f, "capacity.{name}"),
            Self::Allocatable(name) => write!(f, "allocatable.{name}"),
            Self::Label(name) => write!(f, "metadata.labels[{name}]"),
            Self::Annotation(name) => write!(f, "metadata.annotations[{name}]"),
            Self::Member(parent, name) => write!(f, "{parent}.{name}"),
            Self::Whole(name) => f.write_str(name),
        }
    }
}

/// The fields that a Node's `status` has.
pub(super) fn fields_of(status: &Value) -> FieldValues {
    let mut fields = FieldValues::new();
    for (name, value) in status.as_object().into_iter().flatten() {
        match value {
            Value::Array(conditions) if name == "conditions" => {
                for condition in conditions {
                    let type_ = condition["type"].as_str().unwrap_or_default();
                    fields.insert(Field::condition(type_), condition.clone());
                }
            }
            Value::Object(members) => {
                for (key, member) in members {
                    let field = match name.as_str() {
                        "capacity" => Field::Capacity(key.clone()),
                        "allocatable" => Field::Allocatable(key.clone()),
                        // The Rust and Go types of `nodeInfo` cannot leave a member out, so an
                        // empty string stands for a missing member.
                        _ if member == "" => continue,
                        _ => Field::Member(name.clone(), key.clone()),
                    };
                    fields.insert(field, member.clone());
                }
            }
            _ => {
                fields.insert(Field::whole(name), value.clone());
            }
        }
    }
    fields
}

/// The entries of `fields` whose value is not the one that `node` has.
pub(super) fn differences(fields: &FieldValues, node: &Value) -> FieldValues {
    let differing = fields
        .iter()
        .filter(|(field, value)| field.canonical(value) != field.canonical(field.value_in(node)));
    differing.map(|(field, value)| (field.clone(), value.clone())).collect()
}

/// Moves items of the same key together, and otherwise keeps their order. The server does this to
/// `addresses`, by type, whenever a patch replaces them.
pub(super) fn group_by_key<T, K: PartialEq>(items: Vec<T>, key: impl Fn(&T) -> K) -> Vec<T> {
    let mut groups: Vec<(K, Vec<T>)> = Vec::new();
    for item in items {
        let its_key = key(&item);
        match groups.iter_mut().find(|(known, _)| *known == its_key) {
            Some((_, group)) => group.push(item),
            None => groups.push((its_key, vec![item])),
        }
    }
    groups.into_iter().flat_map(|(_, group)| group).collect()
}

/// Turns `""`, 0, `[]` and `{}` into null, and drops null members, at any depth. The server leaves
/// out most zero values and writes out others, so they must not count in a comparison.
fn without_zeros(value: &Value) -> Value {
    let reduced = match value {
        Value::Array(items) => items.iter().map(without_zeros).collect(),
        Value::Object(members) => {
            let members = members.iter().map(|(key, member)| (key.clone(), without_zeros(member)));
            Value::Object(members.filter(|(_, member)| !member.is_null()).collect())
        }
        other => other.clone(),
    };
    if [json!(""), json!(0), json!([]), json!({})].contains(&reduced) {
        Value::Null
    } else {
        reduced
    }
}
