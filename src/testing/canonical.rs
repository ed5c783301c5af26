//! What a round trip through the server's Go types does to a status.

use k8s_openapi::jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::{
    json::{is_empty, set},
    mismatch::Mismatch,
    quantity::Quantity,
    schema::{
        Member,
        Presence::*,
        RESOURCES, STATUS,
        Shape::{self, *},
    },
};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum UnknownFields {
    Refuse,
    Drop,
}

pub(super) fn canonicalize_status(
    status: &mut Value,
    unknown: UnknownFields,
) -> Result<(), Mismatch> {
    STATUS.canonicalize(status, unknown).map_err(|mismatch| mismatch.within(".status"))?;
    // If `podIP` and the first of `podIPs` disagree, the server goes by `podIP`.
    match (&status["podIP"], &status["podIPs"][0]["ip"]) {
        (single, first) if single == first => {}
        (Value::Null, first) => {
            let first = first.clone();
            set(status, "podIP", first);
        }
        (single, _) => {
            let list = json!([{"ip": single}]);
            set(status, "podIPs", list);
        }
    }
    Ok(())
}

pub(super) fn canonicalize_resources(resources: &mut Value) -> Result<(), Mismatch> {
    RESOURCES.canonicalize(resources, UnknownFields::Drop)
}

pub(super) fn canonicalize_quantities(amounts: &mut Value) -> Result<(), Mismatch> {
    Quantities.canonicalize(amounts, UnknownFields::Drop)
}

impl Shape {
    fn zero(&self) -> Value {
        match self {
            Text => "".into(),
            Int32 | Int64 => 0.into(),
            Flag => false.into(),
            Struct(_) | OpenStruct(_) | Quantities => json!({}),
            Time | List(_) | Unchecked => Value::Null,
        }
    }

    fn canonicalize(&self, value: &mut Value, unknown: UnknownFields) -> Result<(), Mismatch> {
        if value.is_null() {
            *value = self.zero();
        }
        match (self, value) {
            (Unchecked, _)
            | (_, Value::Null)
            | (Text, Value::String(_))
            | (Flag, Value::Bool(_)) => Ok(()),
            (Int64, value) if value.is_i64() => Ok(()),
            (Int32, value)
                if value.as_i64().is_some_and(|number| i32::try_from(number).is_ok()) =>
            {
                Ok(())
            }
            (Time, Value::String(time)) => canonicalize_time(time),
            (Quantities, Value::Object(amounts)) => {
                for amount in amounts.values_mut() {
                    canonicalize_quantity(amount)?;
                }
                Ok(())
            }
            (List(shape), Value::Array(items)) => {
                for (index, item) in items.iter_mut().enumerate() {
                    shape
                        .canonicalize(item, unknown)
                        .map_err(|mismatch| mismatch.within(&format!("[{index}]")))?;
                }
                Ok(())
            }
            (OpenStruct(members), Value::Object(fields)) => {
                canonicalize_members(members, fields, unknown).map(drop)
            }
            (Struct(members), Value::Object(fields)) => {
                if canonicalize_members(members, fields, unknown)? == fields.len() {
                    return Ok(());
                }
                let is_known = |name: &str| members.iter().any(|(known, ..)| *known == name);
                if let Some(name) =
                    fields.keys().find(|name| unknown == UnknownFields::Refuse && !is_known(name))
                {
                    return Err(Mismatch::structural("field not declared in schema".into())
                        .within(&format!(".{name}")));
                }
                fields.retain(|name, _| is_known(name));
                Ok(())
            }
            (Text | Time, other) => Err(Mismatch::wrong_type("string", other)),
            (Int32 | Int64, other) => Err(Mismatch::wrong_type("numeric (int or float)", other)),
            (Flag, other) => Err(Mismatch::wrong_type("boolean", other)),
            (List(_), other) => Err(Mismatch::wrong_type("list", other)),
            (Quantities | Struct(_) | OpenStruct(_), other) => {
                Err(Mismatch::wrong_type("map", other))
            }
        }
    }
}

/// Returns how many of the members are present afterwards.
fn canonicalize_members(
    members: &[Member],
    fields: &mut Map<String, Value>,
    unknown: UnknownFields,
) -> Result<usize, Mismatch> {
    let mut present = 0;
    for (name, presence, shape) in members {
        match (fields.get_mut(*name), presence) {
            (None, Always) => drop(fields.insert((*name).to_owned(), shape.zero())),
            (None, _) => continue,
            (Some(value), _) => {
                let was_null = value.is_null();
                shape
                    .canonicalize(value, unknown)
                    .map_err(|mismatch| mismatch.within(&format!(".{name}")))?;
                if matches!(presence, IfSet if was_null)
                    || matches!(presence, UnlessEmpty if is_empty(value))
                {
                    fields.remove(*name);
                    continue;
                }
            }
        }
        present += 1;
    }
    Ok(present)
}

fn canonicalize_time(time: &mut String) -> Result<(), Mismatch> {
    let parsed: Timestamp = time.parse().map_err(|_| {
        Mismatch::unparsable(format!("parsing time {time:?} as \"2006-01-02T15:04:05Z07:00\""))
    })?;
    if time.len() != "2006-01-02T15:04:05Z".len() {
        *time = format!("{parsed:.0}");
    }
    Ok(())
}

fn canonicalize_quantity(amount: &mut Value) -> Result<(), Mismatch> {
    const PATTERN: &str = "^([+-]?[0-9.]+)([eEinumkKMGTP]*[-+]?[0-9]*)$";
    let parsed = match &*amount {
        Value::String(text) => Quantity::parse(text),
        other => Quantity::parse(&other.to_string()),
    };
    let unparsable = || {
        Mismatch::unparsable(format!("quantities must match the regular expression '{PATTERN}'"))
    };
    *amount = parsed.ok_or_else(unparsable)?.to_string().into();
    Ok(())
}
