//! Server-side apply of a status.

use serde_json::{Map, Value};

use super::{
    json::{items, text},
    mismatch::Mismatch,
    object::Stored,
    ownership::{Manager, OwnedField, Owners, list_key},
    status_error::Cause,
};

/// The result of an apply as if it were forced, and the conflicts that forcing overrides. The
/// caller refuses an apply that has conflicts and is not forced.
pub(super) struct Applied {
    pub(super) status: Value,
    pub(super) owners: Owners,
    pub(super) conflicts: Vec<Cause>,
}

pub(super) fn apply(old: &Stored, applied: Value, manager: &str) -> Result<Applied, Mismatch> {
    let manager = Manager::applying(manager);
    let applied_fields = OwnedField::all_in(&applied);
    let mut status = merge(&old.status, applied)?;

    let mut owners = old.owners.clone();
    for abandoned in owners.release(&manager).difference(&applied_fields) {
        // The manager applied this field before and now leaves it out, so remove it unless another
        // manager owns it. A list item is removed whole, even if other managers own some of the
        // item's fields.
        if !owners.owns(abandoned) {
            abandoned.remove_from(&mut status);
        }
    }
    let conflicts = owners
        .revoke_changed(&old.status, &status)
        .into_iter()
        .filter(|(_, field)| applied_fields.contains(field))
        .map(|(owner, field)| Cause::conflict(field, owner))
        .collect();
    owners.grant(manager, applied_fields);
    Ok(Applied { status, owners, conflicts })
}

fn merge(live: &Value, applied: Value) -> Result<Value, Mismatch> {
    let mut merged = match applied {
        Value::Object(fields) => fields,
        Value::Null => Map::new(),
        other => return Err(Mismatch::wrong_type("map", &other).within(".status")),
    };
    for (name, value) in &mut merged {
        if let (Some(key), Value::Array(applied)) = (list_key(name), &mut *value) {
            check_unique(applied, key)
                .map_err(|mismatch| mismatch.within(&format!(".status.{name}")))?;
            *applied = merge_list(items(&live[name]), std::mem::take(applied), key);
        }
    }
    for (name, value) in live.as_object().into_iter().flatten() {
        let is_given =
            merged.get(name).is_some_and(|given| !given.is_null() || list_key(name).is_none());
        if !is_given {
            merged.insert(name.clone(), value.clone());
        }
    }
    Ok(merged.into())
}

fn check_unique(list: &[Value], key: &str) -> Result<(), Mismatch> {
    let mut ids: Vec<_> = list.iter().map(|item| text(&item[key])).collect();
    ids.sort_unstable();
    match ids.windows(2).find(|pair| pair[0] == pair[1]).map(|pair| pair[0]) {
        Some(id) => Err(Mismatch::structural(format!("duplicate entries for key [{key}={id:?}]"))),
        None => Ok(()),
    }
}

/// Merges a list whose items are told apart by `key`. The applied items keep the order that the
/// apply gave them. A stored item that the apply leaves out stays ahead of the applied item that it
/// preceded.
fn merge_list(live: &[Value], applied: Vec<Value>, key: &str) -> Vec<Value> {
    let positions: Vec<_> = applied
        .iter()
        .map(|item| live.iter().position(|stored| stored[key] == item[key]))
        .collect();
    let mut others =
        live.iter().enumerate().filter(|(index, _)| !positions.contains(&Some(*index))).peekable();
    let mut merged = Vec::new();
    let mut passed = 0;
    for (index, mut item) in applied.into_iter().enumerate() {
        let next_shared = positions.iter().skip(index).flatten().next();
        passed = next_shared.copied().filter(|&position| position >= passed).unwrap_or(live.len());
        while let Some((_, other)) = others.next_if(|(position, _)| *position < passed) {
            merged.push(other.clone());
        }
        let stored = positions.get(index).and_then(|position| live.get((*position)?)?.as_object());
        if let (Some(stored), Value::Object(fields)) = (stored, &mut item) {
            for (name, value) in stored {
                if !fields.contains_key(name) {
                    fields.insert(name.clone(), value.clone());
                }
            }
        }
        merged.push(item);
    }
    merged.extend(others.map(|(_, other)| other.clone()));
    merged
}
