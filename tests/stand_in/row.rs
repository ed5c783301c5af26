//! One request and what must come of it.
//!
//! A row is about the object that the latest `create` row named. In a path, a body or an expected text, `$NAME` and
//! `$NAMESPACE` stand for that object's, `$UID` and `$VERSION` for what it has before the request, and `$CREATED` for
//! the version at which it was created.

use std::panic::Location;

use serde_json::{Value, json};

pub(crate) const PODS: &str = "/api/v1/namespaces/$NAMESPACE/pods";

pub(crate) struct Row {
    pub(crate) written_at: &'static Location<'static>,
    /// The path of its collection, and its name.
    pub(crate) new_subject: Option<(&'static str, &'static str)>,
    pub(crate) first_minor: u32,
    pub(crate) from_node: bool,
    pub(crate) method: &'static str,
    pub(crate) path: String,
    pub(crate) content_type: String,
    pub(crate) accept: &'static str,
    pub(crate) body: String,
    pub(crate) code: u16,
    pub(crate) reason: &'static str,
    pub(crate) message_part: &'static str,
    pub(crate) answer_parts: Vec<(&'static str, Value)>,
    pub(crate) effect: Effect,
}

pub(crate) enum Effect {
    /// Not even a new resourceVersion.
    Nothing,
    /// A new version, whose status has these fields replaced (null removes one) and no other change.
    Stores(Value),
    Removes,
}

#[track_caller]
pub(crate) fn request(method: &'static str, path: &str, body: impl ToString) -> Row {
    Row {
        written_at: Location::caller(),
        new_subject: None,
        first_minor: 0,
        from_node: false,
        method,
        path: if path.starts_with("/api") { path.into() } else { format!("$ALL{path}") },
        content_type: "application/json".into(),
        accept: "application/json",
        body: body.to_string(),
        code: 200,
        reason: "",
        message_part: "",
        answer_parts: Vec::new(),
        effect: Effect::Nothing,
    }
}

#[track_caller]
pub(crate) fn get(path: &str) -> Row {
    request("GET", path, "")
}

#[track_caller]
pub(crate) fn delete(options: Value) -> Row {
    request("DELETE", "/$NAME", options)
}

#[track_caller]
pub(crate) fn patch(kind: &str, path: &str, body: impl ToString) -> Row {
    Row {
        content_type: format!("application/{kind}"),
        ..request("PATCH", &format!("/$NAME{path}"), body)
    }
}

/// A strategic merge patch of the status, by another client than the node.
#[track_caller]
pub(crate) fn other_writes(status: Value) -> Row {
    patch("strategic-merge-patch+json", "/status?fieldManager=other", json!({"status": status}))
}

#[track_caller]
pub(crate) fn json_patch(operations: Value) -> Row {
    patch("json-patch+json", "/status", operations)
}

/// A forced apply of the status, by the node.
#[track_caller]
pub(crate) fn apply(status: Value) -> Row {
    let body =
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "$NAME"}, "status": status});
    patch("apply-patch+yaml", "/status?fieldManager=writer&force=true&fieldValidation=Ignore", body)
        .by_node()
}

impl Row {
    pub(crate) fn by_node(self) -> Self {
        Self { from_node: true, ..self }
    }

    pub(crate) fn about(self, pod: &'static str) -> Self {
        self.among(PODS, pod)
    }

    pub(crate) fn among(self, collection: &'static str, name: &'static str) -> Self {
        Self { new_subject: Some((collection, name)), ..self }
    }

    /// Skipped on servers older than 1.`minor`.
    pub(crate) fn since(self, minor: u32) -> Self {
        Self { first_minor: minor, ..self }
    }

    pub(crate) fn query(self, query: &str) -> Self {
        Self { path: format!("{}?{query}", self.path.split('?').next().unwrap()), ..self }
    }

    /// Merges `more` into the body.
    pub(crate) fn with(self, more: Value) -> Self {
        let mut body = serde_json::from_str(&self.body).unwrap();
        json_patch::merge(&mut body, &more);
        Self { body: body.to_string(), ..self }
    }

    /// Puts `raw` in the body in place of `RAW`, with no escaping.
    pub(crate) fn raw(self, raw: &str) -> Self {
        Self { body: self.body.replace("RAW", raw), ..self }
    }

    pub(crate) fn stores(self, status_fields: Value) -> Self {
        Self { effect: Effect::Stores(status_fields), ..self }
    }

    pub(crate) fn keeps_status(self) -> Self {
        self.stores(json!({}))
    }

    pub(crate) fn removes(self) -> Self {
        Self { effect: Effect::Removes, ..self }
    }

    pub(crate) fn refused(
        self,
        code: u16,
        reason: &'static str,
        message_part: &'static str,
    ) -> Self {
        Self { code, reason, message_part, effect: Effect::Nothing, ..self }
    }

    pub(crate) fn invalid(self, message_part: &'static str) -> Self {
        self.refused(422, "Invalid", message_part)
    }

    pub(crate) fn forbidden(self, message_part: &'static str) -> Self {
        self.refused(403, "Forbidden", message_part)
    }

    /// Expects `value` at a JSON pointer into the answer, which for a watch is the array of its events.
    pub(crate) fn shows(mut self, pointer: &'static str, value: impl Into<Value>) -> Self {
        self.answer_parts.push((pointer, value.into()));
        self
    }
}
