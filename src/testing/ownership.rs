//! Which field manager owns which field of a pod's status. Server-side apply uses this to find
//! conflicts, and to decide which fields to remove.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use serde_json::Value;

use super::json::{items, take, text};

/// The field that tells the items of `list` apart, such as `type` for `conditions`. `None` for a
/// list that is owned as a whole.
pub(super) fn list_key(list: &str) -> Option<&'static str> {
    match list {
        "conditions" => Some("type"),
        "podIPs" => Some("ip"),
        "resourceClaimStatuses" => Some("name"),
        _ => None,
    }
}

/// The smallest part of a status that a field manager can own.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(super) enum OwnedField {
    /// A top-level field of the status, such as `phase`, with all that it contains.
    Whole(String),
    /// The presence of an item in a keyed list, such as a condition. `id` is the value of the
    /// item's key. The item's fields may have other owners.
    Item { list: String, id: String },
    /// The field `name` of such an item, such as a condition's `reason`.
    OfItem { list: String, id: String, name: String },
}

impl OwnedField {
    pub(super) fn all_in(status: &Value) -> BTreeSet<Self> {
        let mut fields = BTreeSet::new();
        for (name, value) in status.as_object().into_iter().flatten() {
            let Some(key) = list_key(name) else {
                fields.insert(Self::Whole(name.clone()));
                continue;
            };
            for item in items(value) {
                let (list, id) = (name, text(&item[key]));
                fields.insert(Self::Item { list: list.clone(), id: id.to_owned() });
                for (name, _) in item.as_object().into_iter().flatten() {
                    fields.insert(Self::OfItem {
                        list: list.clone(),
                        id: id.to_owned(),
                        name: name.clone(),
                    });
                }
            }
        }
        fields
    }

    pub(super) fn value_in<'a>(&self, status: &'a Value) -> Option<&'a Value> {
        let item = |list: &str, id: &str| {
            let key = list_key(list)?;
            items(&status[list]).iter().find(|item| text(&item[key]) == id)
        };
        match self {
            Self::Whole(name) => status.get(name),
            Self::Item { list, id } => item(list, id).map(|_| &Value::Null),
            Self::OfItem { list, id, name } => item(list, id)?.get(name),
        }
    }

    pub(super) fn remove_from(&self, status: &mut Value) {
        let (list, id, name) = match self {
            Self::Whole(name) => return drop(take(status, name)),
            Self::Item { list, id } => (list, id, None),
            Self::OfItem { list, id, name } => (list, id, Some(name)),
        };
        let (Some(key), Some(Value::Array(items))) = (list_key(list), status.get_mut(list)) else {
            return;
        };
        match name {
            None => items.retain(|item| text(&item[key]) != id),
            Some(name) if name == key => {}
            Some(name) => {
                for item in items.iter_mut().filter(|item| text(&item[key]) == id) {
                    take(item, name);
                }
            }
        }
    }
}

impl fmt::Display for OwnedField {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = |list: &str| list_key(list).unwrap_or_default();
        match self {
            Self::Whole(name) => write!(f, ".status.{name}"),
            Self::Item { list, id } => write!(f, ".status.{list}[{}={id:?}]", key(list)),
            Self::OfItem { list, id, name } => {
                write!(f, ".status.{list}[{}={id:?}].{name}", key(list))
            }
        }
    }
}

/// The server counts a client's applies and its other writes as two managers of the same name.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(super) struct Manager {
    name: String,
    applies: bool,
}

impl Manager {
    pub(super) fn applying(name: &str) -> Self {
        Self { name: name.to_owned(), applies: true }
    }

    pub(super) fn updating(name: &str) -> Self {
        Self { name: name.to_owned(), applies: false }
    }
}

impl fmt::Display for Manager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let version = if self.applies { "" } else { " using v1" };
        write!(f, "{:?} with subresource \"status\"{version}", self.name)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Owners(BTreeMap<Manager, Arc<BTreeSet<OwnedField>>>);

impl Owners {
    pub(super) fn owns(&self, field: &OwnedField) -> bool {
        self.0.values().any(|fields| fields.contains(field))
    }

    /// Takes all of `manager`'s fields away from it, and returns them.
    pub(super) fn release(&mut self, manager: &Manager) -> Arc<BTreeSet<OwnedField>> {
        self.0.remove(manager).unwrap_or_default()
    }

    pub(super) fn grant(&mut self, manager: Manager, fields: BTreeSet<OwnedField>) {
        if !fields.is_empty() {
            self.0.insert(manager, Arc::new(fields));
        }
    }

    /// Takes from every manager the fields that differ between `old` and `new`. Returns each such
    /// field with the manager that lost it.
    pub(super) fn revoke_changed(
        &mut self,
        old: &Value,
        new: &Value,
    ) -> Vec<(Manager, OwnedField)> {
        let mut revoked = Vec::new();
        for (manager, fields) in &mut self.0 {
            let changed: Vec<_> = fields
                .iter()
                .filter(|field| field.value_in(old) != field.value_in(new))
                .cloned()
                .collect();
            for field in changed {
                Arc::make_mut(fields).remove(&field);
                revoked.push((manager.clone(), field));
            }
        }
        self.0.retain(|_, fields| !fields.is_empty());
        revoked
    }

    /// The owners after a write that is not an apply. `manager` keeps its unchanged fields, and
    /// takes over only the fields that the write changes.
    pub(super) fn after_update(&self, manager: Manager, old: &Value, new: &Value) -> Self {
        let mut owners = self.clone();
        owners.revoke_changed(old, new);
        let mut fields = OwnedField::all_in(new);
        fields.retain(|field| field.value_in(old) != field.value_in(new));
        fields.extend(Arc::unwrap_or_clone(owners.release(&manager)));
        owners.grant(manager, fields);
        owners
    }
}
