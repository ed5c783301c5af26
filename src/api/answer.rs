//! What each failed request means. This is the only place that decides.

use super::skew::{Path, undeclared_fields};
use crate::status::Refusal;
use serde::Deserialize;
use std::time::Duration;

const DEFAULT_RETRY_AFTER: Duration = Duration::from_secs(1);
const MAX_MESSAGE_BYTES: usize = 1024;

/// 500s that the same body gets for ever.
const HOPELESS: [&str; 6] = [
    "failed to create typed patch object",
    "duplicate entries for key",
    "request is too large",
    "larger than max",
    "failed to convert",
    "field not declared in schema",
];

/// Why a status has not been stored yet. The writer keeps trying.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Obstacle {
    /// The server was not reached, did not answer in time, failed, or did not accept the credentials.
    #[error("the API server is unavailable: {message}")]
    #[non_exhaustive]
    Unavailable {
        /// What happened.
        message: String,
    },
    /// The server asked for a pause.
    #[error("the API server asked for a pause of {retry_after:?}")]
    #[non_exhaustive]
    Throttled {
        /// How long.
        retry_after: Duration,
    },
    /// The writer's identity lacks a permission.
    #[error("not permitted: grant `{permission}` to this identity ({message})")]
    #[non_exhaustive]
    NotPermitted {
        /// The verb and resource, such as `patch pods/status`.
        permission: &'static str,
        /// The server's words.
        message: String,
    },
    /// Other clients change the pod's status faster than a write can get through.
    #[error("other clients keep changing the pod's status")]
    Contended,
    /// A static pod has no mirror pod to write to.
    #[error("the static pod has no mirror pod; create one")]
    NoMirror,
}

impl Obstacle {
    pub(crate) fn unavailable(message: impl ToString) -> Self {
        Self::Unavailable { message: message.to_string() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verb {
    Apply,
    Patch,
    Get,
    List,
    Watch,
    Delete,
}

impl Verb {
    fn permission(self) -> &'static str {
        match self {
            Verb::Apply | Verb::Patch => "patch pods/status",
            Verb::Get => "get pods",
            Verb::List => "list pods",
            Verb::Watch => "watch pods",
            Verb::Delete => "delete pods",
        }
    }
}

#[derive(Debug, PartialEq)]
pub(crate) enum Fault {
    /// Try again later. After `Unavailable`, a write may or may not have been stored.
    Obstacle(Obstacle),
    /// A webhook could not be called. The server is up, the write was not stored, and the trouble is
    /// this pod's.
    WebhookDown(Obstacle),
    /// The pod changed since the version that the write was computed from.
    Conflict,
    /// No pod of that name and UID is on this node.
    Gone,
    /// A node may not GET a pod that is missing, or so new that the authorizer has not seen it.
    Hidden,
    /// The server cannot apply anything to this pod, but a patch may work.
    CannotApply,
    /// The status has fields that this server does not know.
    UnknownFields(Vec<Path>, Refusal),
    Refused(Refusal),
}

impl From<Obstacle> for Fault {
    fn from(obstacle: Obstacle) -> Self {
        Fault::Obstacle(obstacle)
    }
}

impl Fault {
    /// For a request that is tried again whatever went wrong.
    pub(crate) fn into_obstacle(self) -> Obstacle {
        match self {
            Fault::Obstacle(obstacle) | Fault::WebhookDown(obstacle) => obstacle,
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

/// Interprets an answer whose code is not a success.
pub(super) fn interpret(verb: Verb, code: u16, retry_after: Option<&str>, body: &[u8]) -> Fault {
    // Anything else came from something in between, and says nothing about the pod.
    let status =
        serde_json::from_slice(body).ok().filter(|status: &Status| status.kind == "Status");
    let from_api = status.is_some();
    let status = status.unwrap_or_else(|| Status {
        message: String::from_utf8_lossy(body).into(),
        ..Status::default()
    });
    let says = |words: &str| status.message.contains(words);
    let blames = |field: &str| status.details.causes.iter().any(|cause| cause.field == field);
    let message = shorten(status.message.trim());
    let refusal = || Refusal::ByServer { code, message: message.clone() };
    let not_permitted =
        || Obstacle::NotPermitted { permission: verb.permission(), message: message.clone() };
    let unavailable = || Obstacle::unavailable(format_args!("{code}: {message}")).into();
    let writes = matches!(verb, Verb::Apply | Verb::Patch);
    let asked_to_wait = retry_after
        .and_then(parse_retry_after)
        .or(status.details.retry_after_seconds.map(Duration::from_secs));

    match code {
        429 => {
            Obstacle::Throttled { retry_after: asked_to_wait.unwrap_or(DEFAULT_RETRY_AFTER) }.into()
        }
        413 if writes => Fault::Refused(refusal()),
        _ if !from_api => unavailable(),
        403 if matches!(verb, Verb::List | Verb::Watch) => not_permitted().into(),
        _ if matches!(verb, Verb::List | Verb::Watch) => unavailable(),

        500 if says("failed calling webhook") => {
            Fault::WebhookDown(Obstacle::unavailable(format_args!("{code}: {message}")))
        }
        404 if status.reason == "NotFound"
            && matches!(&*status.details.kind, "pods" | "namespaces") =>
        {
            Fault::Gone
        }
        403 if verb == Verb::Get => Fault::Hidden,
        403 if says("with spec.nodeName set to itself") => Fault::Gone,
        403 if !writes || says("cannot patch resource") => not_permitted().into(),
        // The only precondition of a delete is the UID.
        409 if verb == Verb::Delete => Fault::Gone,
        409 => Fault::Conflict,
        _ if !writes => unavailable(),

        422 if blames("metadata.uid") => Fault::Gone,
        // A failed `test` names no field; validation and admission policies do, or name themselves.
        422 if verb == Verb::Patch && status.details.causes.is_empty() && !says("denied") => {
            Fault::Conflict
        }
        500 if verb == Verb::Apply && says("failed to create typed live object") => {
            Fault::CannotApply
        }
        415 if verb == Verb::Apply => Fault::CannotApply,
        500 if HOPELESS.iter().any(|words| says(words)) => match undeclared_fields(&status.message)
        {
            paths if paths.is_empty() => Fault::Refused(refusal()),
            paths => Fault::UnknownFields(paths, refusal()),
        },
        400 | 403 | 422 => Fault::Refused(refusal()),
        _ => unavailable(),
    }
}

/// Keeps both ends: the server may quote the whole pod before it gives its reason.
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
mod tests {
    use super::*;
    use serde_json::json;

    fn meaning(verb: Verb, code: u16, message: &str) -> Fault {
        let status = json!({"kind": "Status", "message": message, "reason": "NotFound"});
        interpret(verb, code, None, status.to_string().as_bytes())
    }

    fn is_retried(fault: Fault) -> bool {
        matches!(fault, Fault::Obstacle(Obstacle::Unavailable { .. }))
    }

    #[test]
    fn a_proxy_cannot_declare_a_pod_gone_or_a_status_refused() {
        for code in [400, 403, 404, 409, 422, 502] {
            assert!(is_retried(interpret(Verb::Apply, code, None, b"<html>no</html>")), "{code}");
        }
        assert!(is_retried(meaning(
            Verb::Apply,
            404,
            "the server could not find the requested resource"
        )));
    }

    #[test]
    fn expired_credentials_and_storage_errors_are_retried() {
        assert!(is_retried(meaning(Verb::Apply, 401, "Unauthorized")));
        assert!(is_retried(meaning(Verb::Apply, 500, "etcdserver: leader changed")));
    }

    #[test]
    fn a_webhook_that_cannot_be_called_is_told_from_a_server_that_is_down() {
        for verb in [Verb::Apply, Verb::Patch, Verb::Delete] {
            let fault = meaning(verb, 500, "Internal error occurred: failed calling webhook \"a\"");
            assert!(matches!(fault, Fault::WebhookDown(_)), "{fault:?}");
            assert!(is_retried(fault.into_obstacle().into()));
        }
    }

    #[test]
    fn a_webhook_denial_is_a_refusal_and_not_a_missing_permission() {
        for (verb, code) in [(Verb::Apply, 403), (Verb::Apply, 400), (Verb::Patch, 422)] {
            let fault = meaning(verb, code, "admission webhook \"a\" denied the request");
            assert!(matches!(fault, Fault::Refused(_)), "{fault:?}");
        }
    }

    #[test]
    fn an_unreadable_retry_after_means_one_second() {
        for (header, seconds) in [
            (Some("7"), 7),
            (Some("soon"), 1),
            (Some("Sun, 06 Nov 1994 08:49:37 GMT"), 1),
            (None, 1),
        ] {
            let retry_after = Duration::from_secs(seconds);
            assert_eq!(
                interpret(Verb::List, 429, header, b"slow down"),
                Obstacle::Throttled { retry_after }.into()
            );
        }
    }
}
