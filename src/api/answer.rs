//! Turns the server's answer to a failed request into an [`ApiError`], which says what to do next.
//!
//! The status code alone is not enough. For example, a 500 can be temporary or permanent, and a 403
//! may mean that a pod is gone. So this file also reads the message. No other file interprets an
//! answer.

use super::skew::{Path, undeclared_fields, unknown_fields};
use super::{Obstacle, Resource, Verb};
use crate::transport::BoxError;
use serde::Deserialize;
use std::{error::Error, fmt::Display, time::Duration};

const DEFAULT_RETRY_AFTER: Duration = Duration::from_secs(1);
const MAX_MESSAGE_BYTES: usize = 1024;

/// If the message of a 500 has one of these phrases, the same request body will fail every time.
const PERMANENT_500S: [&str; 6] = [
    "failed to create typed patch object",
    "duplicate entries for key",
    "request is too large",
    "larger than max",
    "failed to convert",
    "field not declared in schema",
];

/// The server's answer to a write that it would not take.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("the API server answered {code}: {message}")]
pub(crate) struct Rejection {
    /// The HTTP status code.
    pub(crate) code: u16,
    pub(crate) message: String,
}

/// Why a request failed.
#[derive(Debug, PartialEq)]
pub(crate) enum ApiError {
    /// Try again later. After `Unavailable`, a write may or may not have been stored.
    Obstacle(Obstacle),
    /// A webhook could not be called, or admission turned the request away whatever its body. The
    /// server is up, and nothing was stored.
    TurnedAway(Obstacle),
    /// The object changed since the version that the write was computed from. For a create: the
    /// object exists already. For a list or a watch: the server cannot start from the version that
    /// was asked for.
    Conflict,
    /// There is no object of that name and UID, or for a pod, none on this node.
    Gone,
    /// The server refused a get or a delete of a pod, because its caches do not show the pod as
    /// bound to this node. Either the pod is gone, or those caches are behind.
    Hidden,
    /// The server cannot apply anything to this object, but a patch might work.
    CannotApply,
    /// The status has fields that this server does not know.
    UnknownFields(Vec<Path>, Rejection),
    /// These fields fail validation, so the same body will always fail. There is at least one
    /// field. Each has the name that the server gives it, such as
    /// `status.containerStatuses[0].user.linux.uid`.
    Invalid(Vec<String>, Rejection),
    /// The same body will always be refused, and the server names no field.
    Refused(Rejection),
    /// A webhook or an admission policy turned this body away. That depends on the state of the
    /// cluster, so the same body might be stored later.
    Denied(Rejection),
}

impl From<Obstacle> for ApiError {
    fn from(obstacle: Obstacle) -> Self {
        ApiError::Obstacle(obstacle)
    }
}

impl ApiError {
    /// Whether the request might have taken effect, or might still take effect.
    pub(crate) fn leaves_outcome_open(&self) -> bool {
        matches!(self, ApiError::Obstacle(Obstacle::Unavailable { .. }))
    }

    /// For a caller that retries every error alike, and only needs an `Obstacle` to show to the
    /// agent.
    pub(crate) fn into_obstacle(self) -> Obstacle {
        match self {
            ApiError::Obstacle(obstacle) | ApiError::TurnedAway(obstacle) => obstacle,
            ApiError::Denied(why) | ApiError::Refused(why) | ApiError::Invalid(_, why) => {
                Obstacle::Denied { message: why.to_string() }
            }
            other => Obstacle::unavailable(format_args!("unexpected answer: {other:?}")),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    kind: String,
    reason: String,
    message: String,
    details: Details,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Details {
    kind: String,
    causes: Vec<Cause>,
    retry_after_seconds: Option<u64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Cause {
    field: String,
}

impl Status {
    fn says(&self, words: &str) -> bool {
        self.message.contains(words)
    }

    fn blames(&self, field: &str) -> bool {
        self.details.causes.iter().any(|cause| cause.field == field)
    }

    fn blamed_fields(&self) -> Vec<String> {
        let fields = self.details.causes.iter().map(|cause| &cause.field);
        fields.filter(|field| !field.is_empty()).cloned().collect()
    }

    fn is_not_found_for(&self, kind: &str) -> bool {
        self.reason == "NotFound" && self.details.kind == kind
    }

    /// Whether an admission webhook or policy denied the request. A webhook or policy can choose
    /// any code, reason and details, so the only sign is the prefix that the server adds to the
    /// message.
    fn is_denial(&self) -> bool {
        const WORDS: [(&str, &str); 4] = [
            ("admission webhook \"", "\" denied the request"),
            ("AdmissionPolicy '", "' denied request"),
            // A MutatingAdmissionPolicy, with a binding and without.
            ("policy '", "' denied request"),
            ("policy \"", "\" denied request"),
        ];
        WORDS.iter().any(|(speaker, verdict)| self.says(speaker) && self.says(verdict))
    }

    /// Whether the authorizer refused the request's verb, or our impersonation of a user.
    fn lacks_permission(&self) -> bool {
        let verbs = ["get", "create", "update", "patch", "delete", "impersonate"];
        verbs.iter().any(|verb| self.says(&format!("\" cannot {verb} resource \"")))
    }

    /// Whether a delete failed its UID precondition. The server checks that in two places, with a
    /// different message in each.
    fn is_of_another_uid(&self) -> bool {
        self.says("the UID in the precondition") || self.says("UID in precondition")
    }
}

/// What we need to know about a request to interpret its answer.
#[derive(Clone, Copy)]
pub(super) struct RequestInfo<'a> {
    pub(super) verb: Verb,
    pub(super) resource: &'static Resource,
    pub(super) is_status: bool,
    /// For a pod, the node that it is known to be bound to.
    pub(super) node: Option<&'a str>,
}

impl RequestInfo<'_> {
    /// A list or a watch.
    pub(super) fn for_collection(verb: Verb, resource: &'static Resource) -> Self {
        Self { verb, resource, is_status: false, node: None }
    }
}

/// Interprets an answer whose code is not a success. The order of the `match` arms matters.
pub(super) fn interpret(
    request: RequestInfo,
    code: u16,
    retry_after: Option<&str>,
    body: &[u8],
) -> ApiError {
    let RequestInfo { verb, resource, is_status, node } = request;
    // The API server answers with a `Status`. Any other body is from a proxy or a load balancer, so
    // even a 404 with such a body says nothing about the object.
    let status =
        serde_json::from_slice(body).ok().filter(|status: &Status| status.kind == "Status");
    let from_api = status.is_some();
    let status = status.unwrap_or_else(|| Status {
        message: String::from_utf8_lossy(body).into(),
        ..Status::default()
    });
    let says = |words: &str| status.says(words);
    let message = shorten(status.message.trim());
    let refusal = || Rejection { code, message: message.clone() };
    let lacking = |fields_in: fn(&str) -> Vec<Path>| match fields_in(&status.message) {
        paths if paths.is_empty() => ApiError::Refused(refusal()),
        paths => ApiError::UnknownFields(paths, refusal()),
    };
    let denied = || ApiError::TurnedAway(Obstacle::Denied { message: message.clone() });
    let permission = (resource.permission)(verb, is_status);
    let not_permitted = || Obstacle::NotPermitted { permission, message: message.clone() };
    let writes = verb.writes();
    let follows = matches!(verb, Verb::List | Verb::Watch);
    let is_denial = from_api && status.is_denial();
    let asked_to_wait = retry_after
        .and_then(parse_retry_after)
        .or(status.details.retry_after_seconds.map(Duration::from_secs));
    let unavailable = || Obstacle::Unavailable {
        message: format!("{code}: {message}"),
        retry_after: asked_to_wait.filter(|_| code >= 500),
    };

    match code {
        _ if is_denial && writes => ApiError::Denied(refusal()),
        _ if is_denial => denied(),
        429 => {
            Obstacle::Throttled { retry_after: asked_to_wait.unwrap_or(DEFAULT_RETRY_AFTER) }.into()
        }
        413 if writes => ApiError::Refused(refusal()),
        _ if !from_api => unavailable().into(),
        403 if says("not yet ready to handle request") => unavailable().into(),

        403 if follows => not_permitted().into(),
        410 if follows => ApiError::Conflict,
        504 if follows && says("Too large resource version") => ApiError::Conflict,
        _ if follows => unavailable().into(),

        500 if says("failed calling webhook") => ApiError::TurnedAway(unavailable()),
        404 if status.is_not_found_for(resource.plural) => ApiError::Gone,
        // Admission says this of an object whose namespace is gone.
        404 if status.is_not_found_for("namespaces") => denied(),
        403 if verb == Verb::Get && resource.plural == "pods" => ApiError::Hidden,
        // NodeRestriction says that the pod is on another node. A pod never moves, so if our
        // identity is that of our pod's node, a new pod has taken the name and ours is gone. A
        // delete is the exception: it is checked against a cache, which may hold an earlier pod.
        403 if says("with spec.nodeName set to itself") => match node {
            Some(node) if says(&format!("node {node:?} can only")) => match verb {
                Verb::Delete => ApiError::Hidden,
                _ => ApiError::Gone,
            },
            _ => not_permitted().into(),
        },
        403 if status.lacks_permission() => not_permitted().into(),
        409 if verb == Verb::Delete && status.is_of_another_uid() => ApiError::Gone,
        403 if !writes => denied(),
        _ if !writes => unavailable().into(),

        409 => ApiError::Conflict,
        422 if status.blames("metadata.uid") => ApiError::Gone,
        // Our JSON patch's `test` failed. That error names no field, while a validation error does.
        422 if verb == Verb::JsonPatch && status.details.causes.is_empty() => ApiError::Conflict,
        422 if verb == Verb::MergePatch && status.blames("patch") => lacking(unknown_fields),
        500 if verb == Verb::Apply && says("failed to create typed live object") => {
            ApiError::CannotApply
        }
        415 if verb == Verb::Apply => ApiError::CannotApply,
        500 if PERMANENT_500S.iter().any(|words| says(words)) => lacking(undeclared_fields),
        // NodeRestriction, about a field that a node is not allowed to change.
        403 if says("forbidden: node \"") => ApiError::Refused(refusal()),
        // Admission also answers 403 when it has a problem of its own, so the same body may work
        // later.
        403 => denied(),
        422 if !status.blamed_fields().is_empty() => {
            ApiError::Invalid(status.blamed_fields(), refusal())
        }
        400 | 422 => ApiError::Refused(refusal()),
        _ => unavailable().into(),
    }
}

pub(super) fn unreadable(error: impl Display) -> ApiError {
    Obstacle::unavailable(format_args!("unreadable answer: {error}")).into()
}

/// For a request that got no answer. We keep the innermost error, since that is the useful one,
/// such as "connection refused".
pub(super) fn broken(error: BoxError) -> ApiError {
    let outermost: &(dyn Error + 'static) = &*error;
    let innermost = std::iter::successors(Some(outermost), |&error| error.source()).last();
    Obstacle::unavailable(innermost.unwrap_or(outermost)).into()
}

/// Cuts the middle out of a long message. Both ends matter: the server may quote the whole object
/// before it gives its reason.
fn shorten(message: &str) -> String {
    if message.len() <= MAX_MESSAGE_BYTES {
        return message.to_owned();
    }
    let head = &message[..message.floor_char_boundary(MAX_MESSAGE_BYTES / 8)];
    let tail = &message[message.ceil_char_boundary(message.len() - MAX_MESSAGE_BYTES / 4)..];
    format!("{head} … {tail}")
}

/// The header is a number of seconds or, from some proxies, a date.
fn parse_retry_after(header: &str) -> Option<Duration> {
    use k8s_openapi::jiff::{Timestamp, fmt::rfc2822};
    header.trim().parse().ok().map(Duration::from_secs).or_else(|| {
        let at = rfc2822::DateTimeParser::new().parse_timestamp(header).ok()?;
        at.duration_since(Timestamp::now()).try_into().ok()
    })
}

#[cfg(test)]
mod tests;
