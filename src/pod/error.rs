//! Why a call failed, or a status is not stored.

use super::event::write_about;
use super::sync::PodId;
use crate::pod::kubelet::ending::HeldPhase;
use crate::{Obstacle, Refusal, engine};
use std::fmt;

/// Why a pod was not tracked, or a status not stored.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The pod cannot be tracked.
    #[error("the pod's {field} is missing or not valid; pass the pod as the API server gave it")]
    #[non_exhaustive]
    InvalidPod {
        /// The field at fault.
        field: &'static str,
    },
    /// The pod is bound to a node that this writer does not serve, or to another node than the
    /// `Node` that it was given to.
    #[error("the pod is on node {node:?}; add that node, or use a writer or a feed for it")]
    #[non_exhaustive]
    OtherNode {
        /// The pod's node.
        node: String,
    },
    /// This status is not stored, or not in full. A later status can still be stored.
    #[error("status refused: {0}")]
    Refused(Refusal),
    /// The writer was shut down while it held back the pod's terminal phase, because containers
    /// were still running. The next agent must [fail](crate::PodHandle::fail) or
    /// [evict](crate::PodHandle::evict) the pod again.
    #[error("{0}")]
    PhaseHeld(HeldPhase),
    /// The pod was deleted or replaced.
    #[error("the pod is gone; stop running it")]
    Gone,
    /// The [registered](crate::Writer::register) Node was deleted or replaced.
    #[error("the Node was deleted; register it again to come back")]
    NodeDeleted,
    /// The pod was [forgotten](crate::PodHandle::forget).
    #[error("the pod was forgotten; track it again to publish")]
    Forgotten,
    /// The writer was shut down or dropped, or the pod's node was shut down.
    #[error("the writer is shut down")]
    ShutDown,
    /// The status is not stored yet. The value is the last thing that went wrong, if anything did.
    #[error("not stored yet{}", .0.as_ref().map(|obstacle| format!(": {obstacle}")).unwrap_or_default())]
    Pending(Option<Obstacle>),
}

/// The pod's terminal phase is stored, but the status that the agent gave before ending the pod is
/// refused. The engine gives one result to all the calls that share a write. So each call's ticket
/// interprets this error: it is a success for `fail` and `finish`, and a refusal for other calls.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub(super) struct OnlyEnded(pub(super) Refusal);

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl Error {
    pub(crate) fn from_engine(error: engine::Error) -> Self {
        let obstacle = |cause: engine::Cause| {
            cause.downcast_ref().cloned().unwrap_or_else(|| Obstacle::unavailable(cause))
        };
        match error {
            engine::Error::Refused(cause) => match cause
                .downcast_ref::<Refusal>()
                .or(cause.downcast_ref().map(|it: &OnlyEnded| &it.0))
            {
                Some(refusal) => Self::Refused(refusal.clone()),
                None => Self::Pending(Some(obstacle(cause))),
            },
            engine::Error::Gone(cause) => cause.downcast_ref().cloned().unwrap_or(Self::Gone),
            engine::Error::ShutDown => Self::ShutDown,
            engine::Error::Pending(cause) => Self::Pending(cause.map(obstacle)),
            _ => Self::Forgotten,
        }
    }
}

/// A pod, or a [registered](crate::Writer::register) Node, whose latest status is not stored.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unconfirmed {
    /// The pod. For a Node, this has the Node's name, and an empty namespace and UID.
    pub pod: PodId,
    /// The pod's node, if that node was [added](crate::Writer::add_node) to the writer.
    pub node: Option<String>,
    /// Why the status is not stored.
    pub error: Error,
}

impl Unconfirmed {
    /// Whether this is about a Node, and not a pod.
    pub fn is_node(&self) -> bool {
        self.pod.namespace.is_empty()
    }
}

impl fmt::Display for Unconfirmed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_node() {
            return write!(f, "Node {}: {}", self.pod.name, self.error);
        }
        write_about(f, &self.pod, self.node.as_deref(), &self.error)
    }
}
