//! The server's error answers, worded as the real server words them.

use std::fmt::Display;

use http::StatusCode;
use serde_json::{Value, json};

use super::{
    json::{set, set_or_omit},
    object::ObjectKey,
};

#[derive(Debug)]
pub(super) struct StatusError {
    pub(super) code: StatusCode,
    reason: &'static str,
    message: String,
    details: Value,
}

/// What is wrong with one field.
#[derive(Debug)]
pub(super) struct Cause {
    reason: &'static str,
    field: String,
    message: String,
}

impl Cause {
    fn new(reason: &'static str, field: impl Display, message: String) -> Self {
        Self { reason, field: field.to_string(), message }
    }

    pub(super) fn invalid(field: impl Display, value: &Value, why: &str) -> Self {
        Self::new("FieldValueInvalid", field, format!("Invalid value: {value}: {why}"))
    }

    pub(super) fn forbidden(field: impl Display, why: &str) -> Self {
        Self::new("FieldValueForbidden", field, format!("Forbidden: {why}"))
    }

    pub(super) fn duplicate(field: impl Display, value: &Value) -> Self {
        Self::new("FieldValueDuplicate", field, format!("Duplicate value: {value}"))
    }

    pub(super) fn required(field: &str, why: Option<&str>) -> Self {
        let why = why.map(|why| format!(": {why}")).unwrap_or_default();
        Self::new("FieldValueRequired", field, format!("Required value{why}"))
    }

    pub(super) fn conflict(field: impl Display, manager: impl Display) -> Self {
        Self::new("FieldManagerConflict", field, manager.to_string())
    }
}

impl StatusError {
    fn new(code: StatusCode, reason: &'static str, message: impl Display) -> Self {
        Self { code, reason, message: message.to_string(), details: Value::Null }
    }

    fn about(self, kind: &str, key: &ObjectKey) -> Self {
        self.with_details(details(kind, key))
    }

    fn with_details(self, details: Value) -> Self {
        Self { details, ..self }
    }

    pub(super) fn bad_request(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "BadRequest", message)
    }

    /// The error for a request that a real server would serve and the stand-in cannot. The stand-in
    /// refuses such a request instead of ignoring the unsupported part, so that no test passes by
    /// accident.
    pub(super) fn unsupported(what: &str) -> Self {
        Self::bad_request(format!("the stand-in does not support {what}"))
    }

    pub(super) fn forbidden(key: &ObjectKey, why: impl Display) -> Self {
        let plural = key.resource.plural();
        let message = match key.name.as_str() {
            "" => format!("{} is forbidden: {why}", key.resource.qualify(plural)),
            _ => format!("{} is forbidden: {why}", subject(plural, key)),
        };
        Self::new(StatusCode::FORBIDDEN, "Forbidden", message).about(plural, key)
    }

    pub(super) fn not_found(key: &ObjectKey) -> Self {
        let plural = key.resource.plural();
        let message = format!("{} not found", subject(plural, key));
        Self::new(StatusCode::NOT_FOUND, "NotFound", message).about(plural, key)
    }

    pub(super) fn no_such_resource() -> Self {
        let message = "the server could not find the requested resource";
        Self::new(StatusCode::NOT_FOUND, "NotFound", message).with_details(json!({}))
    }

    pub(super) fn method_not_allowed() -> Self {
        let message = "the server does not allow this method on the requested resource";
        Self::new(StatusCode::METHOD_NOT_ALLOWED, "MethodNotAllowed", message)
            .with_details(json!({}))
    }

    pub(super) fn already_exists(key: &ObjectKey) -> Self {
        let plural = key.resource.plural();
        let message = format!("{} already exists", subject(plural, key));
        Self::new(StatusCode::CONFLICT, "AlreadyExists", message).about(plural, key)
    }

    pub(super) fn conflict(kind: &str, key: &ObjectKey, why: impl Display) -> Self {
        let message = format!("Operation cannot be fulfilled on {}: {why}", subject(kind, key));
        Self::new(StatusCode::CONFLICT, "Conflict", message).about(kind, key)
    }

    pub(super) fn versioned_creation() -> Self {
        Self::internal("resourceVersion should not be set on objects to be created")
    }

    pub(super) fn unversioned_update(key: &ObjectKey) -> Self {
        let why = "must be specified for an update";
        let (plural, cause) =
            (key.resource.plural(), Cause::invalid("metadata.resourceVersion", &0.into(), why));
        Self::unprocessable(&subject(plural, key), &[cause], details(plural, key))
    }

    /// `conflicts` must be grouped by manager.
    pub(super) fn apply_conflict(conflicts: &[Cause]) -> Self {
        let message = if let [only] = conflicts {
            format!("Apply failed with 1 conflict: conflict with {}: {}", only.message, only.field)
        } else {
            let mut lines = Vec::new();
            for group in conflicts.chunk_by(|a, b| a.message == b.message) {
                lines.extend(
                    group.first().map(|cause| format!("conflicts with {}:", cause.message)),
                );
                lines.extend(group.iter().map(|cause| format!("- {}", cause.field)));
            }
            format!("Apply failed with {} conflicts: {}", conflicts.len(), lines.join("\n"))
        };
        let causes = encode_causes(conflicts, "conflict with ");
        Self::new(StatusCode::CONFLICT, "Conflict", message).with_details(json!({"causes": causes}))
    }

    pub(super) fn expired(version: u64, oldest: u64) -> Self {
        Self::new(
            StatusCode::GONE,
            "Expired",
            format!("too old resource version: {version} ({oldest})"),
        )
    }

    pub(super) fn body_too_large(limit: usize) -> Self {
        let message = format!("Request entity too large: limit is {limit}");
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, "RequestEntityTooLarge", message)
    }

    pub(super) fn unsupported_media_type() -> Self {
        let message = "415: Unsupported Media Type";
        Self::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "UnsupportedMediaType", message)
            .with_details(json!({}))
    }

    fn unprocessable(subject: &str, causes: &[Cause], mut details: Value) -> Self {
        let lines: Vec<_> =
            causes.iter().map(|cause| format!("{}: {}", cause.field, cause.message)).collect();
        let message = match lines.as_slice() {
            [only] => format!("{subject} is invalid: {only}"),
            _ => format!("{subject} is invalid: [{}]", lines.join(", ")),
        };
        set_or_omit(&mut details, "causes", encode_causes(causes, ""));
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, "Invalid", message).with_details(details)
    }

    pub(super) fn invalid(key: &ObjectKey, causes: &[Cause]) -> Self {
        let kind = key.resource.kind();
        Self::unprocessable(&subject(kind, key), causes, details(kind, key))
    }

    pub(super) fn invalid_patch_options(cause: Cause) -> Self {
        let details = json!({"group": "meta.k8s.io", "kind": "PatchOptions"});
        Self::unprocessable("PatchOptions.meta.k8s.io \"\"", &[cause], details)
    }

    pub(super) fn undecodable_patch_result(why: &str) -> Self {
        Self::unprocessable(" \"\"", &[Cause::invalid("patch", &"".into(), why)], json!({}))
    }

    pub(super) fn failed_json_patch() -> Self {
        let message = "the server rejected our request due to an error in our request";
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, "Invalid", message).with_details(json!({}))
    }

    /// An error that the real server does not classify, so its `reason` is empty.
    pub(super) fn internal(message: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "", message)
    }

    pub(super) fn future_version(version: u64, current: u64) -> Self {
        let message = format!("Timeout: Too large resource version: {version}, current: {current}");
        Self::new(StatusCode::GATEWAY_TIMEOUT, "Timeout", message).with_details(json!({
            "causes": [{"reason": "ResourceVersionTooLarge", "message": "Too large resource version"}],
            "retryAfterSeconds": 1,
        }))
    }

    pub(super) fn encode(&self) -> String {
        let mut status = json!({
            "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
            "message": self.message, "code": self.code.as_u16(),
        });
        set_or_omit(&mut status, "reason", self.reason.into());
        if !self.details.is_null() {
            set(&mut status, "details", self.details.clone());
        }
        status.to_string()
    }
}

/// Names an object in a message, as in `pods "web"`. `kind` is the object's kind or its plural,
/// since the server uses each in some messages.
fn subject(kind: &str, key: &ObjectKey) -> String {
    format!("{} {:?}", key.resource.qualify(kind), key.name)
}

fn details(kind: &str, key: &ObjectKey) -> Value {
    let mut details = json!({"kind": kind});
    set_or_omit(&mut details, "name", key.name.as_str().into());
    set_or_omit(&mut details, "group", key.resource.group().into());
    details
}

fn encode_causes(causes: &[Cause], message_prefix: &str) -> Value {
    let encode = |cause: &Cause| {
        let message = format!("{message_prefix}{}", cause.message);
        json!({"reason": cause.reason, "message": message, "field": cause.field})
    };
    causes.iter().map(encode).collect()
}
