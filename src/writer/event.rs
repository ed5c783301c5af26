use super::PodId;
use crate::{Obstacle, Refusal};
use std::fmt;

/// Something that the writer found out about a pod. See [`Config::on_event`](super::Config::on_event).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// The pod.
    pub pod: PodId,
    /// What happened.
    pub kind: EventKind,
}

/// What an [`Event`] reports. Each comes once, not once for every attempt.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventKind {
    /// An accepted status cannot be stored. A refusal that `publish` itself returns is no event.
    Refused(Refusal),
    /// Someone else deleted or replaced the pod. It is no longer tracked.
    Gone,
    /// The writer deleted the finished pod. It is no longer tracked.
    Deleted,
    /// A request lacks a permission. The writer keeps trying.
    NotPermitted(Obstacle),
    /// The server stored something other than what was sent, as a webhook or a feature gate can
    /// make it. The writer does not try again.
    Diverged,
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.pod, self.kind)
    }
}

impl fmt::Display for EventKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(refusal) => write!(f, "status refused: {refusal}"),
            Self::Gone => f.write_str("the pod is gone"),
            Self::Deleted => f.write_str("the pod is finished and deleted"),
            Self::NotPermitted(obstacle) => obstacle.fmt(f),
            Self::Diverged => f.write_str("the server stored another status than the one sent"),
        }
    }
}
