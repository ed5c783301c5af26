//! What the writer tells the agent about a pod.

use super::sync::PodId;
use crate::pod::kubelet::ending::HeldPhase;
use crate::{Obstacle, Refusal};
use std::fmt;

/// Something that the writer found out about a pod. See
/// [`Config::on_event`](crate::Config::on_event).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// The pod.
    pub pod: PodId,
    /// The pod's node, if that node was [added](crate::Writer::add_node) to the writer.
    pub node: Option<String>,
    /// What happened.
    pub kind: EventKind,
}

/// What an [`Event`] reports. Each event comes once, and not again for every attempt to write.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventKind {
    /// A status that the writer had accepted is not stored, or not in full. A refusal that
    /// `publish` itself returns does not also come as an event.
    Refused(Refusal),
    /// Someone else deleted or replaced the pod. The pod is no longer tracked.
    Gone,
    /// The writer deleted the finished pod. The pod is no longer tracked.
    Deleted,
    /// A request lacks a permission. The writer keeps trying.
    NotPermitted(Obstacle),
    /// The server stored something other than what was sent, for example because of a webhook or a
    /// feature gate. The writer tries again only if the phase, readiness or an exit code differs.
    Diverged,
    /// Another client keeps undoing the pod's status. The writer now restores the status only three
    /// times a minute. New statuses from the agent are not slowed down.
    #[non_exhaustive]
    Contested {
        /// The fields of the status that the other client changed.
        fields: Vec<String>,
    },
    /// A terminal phase is not written yet, because containers are still reported as running. See
    /// [`PodHandle::held_phase`](crate::PodHandle::held_phase).
    PhaseHeld(HeldPhase),
    /// These sidecars are all that keeps the pod from ending, and should be stopped in this order.
    OnlySidecarsRun(Vec<String>),
    /// A status had a condition of this type, which is not [the writer's
    /// own](crate::Config::own_condition) and is never sent.
    ConditionIgnored(String),
}

/// Writes `namespace/name on node NODE: what`.
pub(super) fn write_about(
    f: &mut fmt::Formatter<'_>,
    pod: &PodId,
    node: Option<&str>,
    what: &dyn fmt::Display,
) -> fmt::Result {
    match node {
        Some(node) => write!(f, "{pod} on node {node}: {what}"),
        None => write!(f, "{pod}: {what}"),
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_about(f, &self.pod, self.node.as_deref(), &self.kind)
    }
}

impl fmt::Display for EventKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(refusal) => write!(f, "status refused: {refusal}"),
            Self::Gone => f.write_str("the pod is gone"),
            Self::Deleted => f.write_str("the pod is finished and deleted"),
            Self::NotPermitted(obstacle) => obstacle.fmt(f),
            Self::PhaseHeld(held) => held.fmt(f),
            Self::OnlySidecarsRun(names) => {
                write!(f, "only the sidecars {names:?} still run; stop them")
            }
            Self::ConditionIgnored(type_) => {
                write!(f, "condition {type_:?} is not this writer's own, and is not sent")
            }
            Self::Contested { fields } => {
                write!(f, "another client keeps changing {}; repairs slow down", fields.join(", "))
            }
            Self::Diverged => f.write_str("the server stored another status than the one sent"),
        }
    }
}
