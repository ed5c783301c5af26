//! Why a status is not stored.

use crate::api::Rejection;

/// The largest status that is accepted: 1 MiB, counting its text and 16 bytes for each item of a
/// list or map. Real statuses have a few KiB, and etcd stops at 1.5 MiB for the whole pod.
pub const MAX_STATUS_BYTES: usize = 1 << 20;

/// Why a status was refused. The previous status stays in place, and the agent can still give a new
/// status.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// The pod already has another terminal phase, from this writer or on the server.
    #[error("the pod's phase is {terminal} for good; publish that phase, not {published}")]
    #[non_exhaustive]
    PhaseIsFinal {
        /// The phase that stands.
        terminal: String,
        /// The phase that was refused.
        published: String,
    },
    /// A terminated container is running or waiting again, against its restart policy.
    #[error("container {container:?} has terminated and does not restart; report it as terminated")]
    #[non_exhaustive]
    ContainerRevived {
        /// The container's name.
        container: String,
    },
    /// A container that failed is reported as having succeeded, with no restart between.
    #[error(
        "container {container:?} failed; it can succeed only after a restart, with a higher restartCount"
    )]
    #[non_exhaustive]
    FailureUndone {
        /// The container's name.
        container: String,
    },
    /// The status is over [`MAX_STATUS_BYTES`].
    #[error("the status has about {bytes} bytes; shorten it to {} or fewer", MAX_STATUS_BYTES)]
    #[non_exhaustive]
    TooLarge {
        /// The status's size.
        bytes: usize,
    },
    /// A condition cannot be set or removed, since it is not the writer's own.
    #[error("condition {condition:?} is not this writer's; claim it with Config::own_condition")]
    #[non_exhaustive]
    ConditionNotOwned {
        /// The condition's type.
        condition: String,
    },
    /// A condition cannot be set or removed, since it is derived from what was reported.
    #[error(
        "condition {condition:?} follows from the containers; report those, or a probe's result"
    )]
    #[non_exhaustive]
    ConditionIsDerived {
        /// The condition's type.
        condition: String,
    },
    /// `finish_with` was called for a mirror pod that is being deleted or is gone. A mirror only
    /// represents a static pod on the server, and the static pod goes on running.
    #[error("only the mirror is deleted; to end its static pod, use the handle from track_static")]
    OnlyTheMirrorEnds,
    /// A probe's result matches neither the ID nor the name of any container. This is an error only
    /// while a running container has no ID, since the result may be meant for that container.
    #[error("no container has the ID or name {container:?}; give its name, or report its ID")]
    #[non_exhaustive]
    UnknownContainer {
        /// The ID or name that was given with the result.
        container: String,
    },
    /// The server stored something other than what was sent, for example because of a mutating
    /// webhook. For a pod, only a different phase, readiness or exit code counts. The writer tries
    /// again.
    #[error("the API server stored another value than the one sent")]
    Altered,
    /// The API server refused the status. If a webhook or a policy denied it, the writer tries
    /// again.
    #[error("the API server answered {code}: {message}{}", all_but(left_out))]
    #[non_exhaustive]
    ByServer {
        /// The HTTP status code.
        code: u16,
        /// The server's reason.
        message: String,
        /// If this is not empty, the status was stored without these fields. Each field is named
        /// like `containerStatuses[app].user`.
        left_out: Vec<String>,
    },
}

impl From<Rejection> for Refusal {
    fn from(Rejection { code, message }: Rejection) -> Self {
        Self::ByServer { code, message, left_out: Vec::new() }
    }
}

fn all_but(left_out: &[String]) -> String {
    match left_out {
        [] => String::new(),
        fields => format!("; it is stored without {}", fields.join(", ")),
    }
}
