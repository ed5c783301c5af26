//! The reasons for which a request is tried again, as the agent sees them.

use crate::engine::Outcome;
use std::time::Duration;

/// Why a status has not been stored yet. The writer keeps trying.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Obstacle {
    /// The server was not reached, did not answer in time, failed, or did not accept the
    /// credentials.
    #[error("the API server is unavailable: {message}")]
    #[non_exhaustive]
    Unavailable {
        /// What happened.
        message: String,
        /// The server's `Retry-After`, if it sent one.
        retry_after: Option<Duration>,
    },
    /// The server asked for a pause.
    #[error("the API server asked for a pause of {retry_after:?}")]
    #[non_exhaustive]
    Throttled {
        /// How long the pause is.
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
    /// Other clients change the status faster than a write can get through, or keep undoing it.
    #[error("other clients keep changing the status")]
    Contended,
    /// A static pod has no mirror pod to write to.
    #[error("the static pod has no mirror pod; create one")]
    NoMirror,
    /// The server turns the request away for a reason that has nothing to do with the status. For
    /// example, a webhook denies the pod's deletion, or the pod's namespace no longer exists.
    #[error("the API server turns the request away: {message}")]
    #[non_exhaustive]
    Denied {
        /// The server's words.
        message: String,
    },
}

impl Obstacle {
    pub(crate) fn unavailable(message: impl ToString) -> Self {
        Self::Unavailable { message: message.to_string(), retry_after: None }
    }

    /// The least time before the next try, if the server named one.
    pub(crate) fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Unavailable { retry_after, .. } => *retry_after,
            Self::Throttled { retry_after } => Some(*retry_after),
            _ => None,
        }
    }

    /// The outcome to give the engine, which schedules the retries, for a write that failed this
    /// way.
    pub(crate) fn into_outcome(self) -> Outcome {
        let wait = self.retry_after().unwrap_or_default();
        match self {
            Self::Throttled { .. } => Outcome::throttled(wait, self),
            _ => Outcome::failed(self).not_before(wait),
        }
    }
}
