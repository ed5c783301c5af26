//! Helpers that read and change JSON of any shape. Unlike `value[key] = ..`, they never panic.

use serde_json::Value;

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(super) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn items_mut<'a>(object: &'a mut Value, key: &str) -> &'a mut [Value] {
    match object.get_mut(key) {
        Some(Value::Array(items)) => items,
        _ => &mut [],
    }
}

/// Whether Go's `omitempty` would leave the value out.
pub(super) fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(flag) => !flag,
        Value::Number(number) => number.as_i64() == Some(0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
    }
}

pub(super) fn take(object: &mut Value, key: &str) -> Value {
    let removed = object.as_object_mut().and_then(|fields| fields.remove(key));
    removed.unwrap_or_default()
}

pub(super) fn set(object: &mut Value, key: &str, value: impl Into<Value>) {
    if let Value::Object(fields) = object {
        fields.insert(key.to_owned(), value.into());
    }
}

pub(super) fn set_default(object: &mut Value, key: &str, value: impl Into<Value>) {
    if object[key].is_null() {
        set(object, key, value);
    }
}

pub(super) fn set_or_omit(object: &mut Value, key: &str, value: Value) {
    if is_empty(&value) {
        take(object, key);
    } else {
        set(object, key, value);
    }
}
