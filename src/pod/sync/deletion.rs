//! How far the writer has come with deleting a finished pod.
//!
//! When a user deletes a pod, the server only marks it, and gives it a grace period. Once the agent
//! has finished the pod and a terminal phase is stored, the writer deletes the pod again, with a
//! grace period of zero.

use super::inputs::Inputs;
use super::messages::Vanished;
use crate::pod::model::ObservedPod;
use std::time::Duration;

/// How long to wait for a server that is removing a pod. The server marks the pod first and removes
/// it second. If the server dies between the two steps, the pod stays.
const SERVER_PATIENCE: Duration = Duration::from_secs(10);

fn may_go(observed: &ObservedPod, Inputs { pod, desired, options, .. }: &Inputs<'_>) -> bool {
    options.delete_finished
        && desired.notes.is_finished
        && !pod.is_static
        && observed.deleting
        && !observed.is_mirror()
        && observed.status.terminal_phase().is_some()
}

/// Whether the grace period is zero already, which is all that our delete would achieve. The server
/// then removes the pod as soon as it has no finalizer.
fn is_released(observed: &ObservedPod) -> bool {
    observed.grace_seconds == Some(0)
}

/// The progress of our delete. `calls` is how many changes the agent had made to the desired status
/// when the first delete was sent.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Deletion {
    #[default]
    NotSent,
    /// The server is removing the pod by itself. We send a delete only if the pod is still there at
    /// the time `until`. `None` means that this time has passed.
    LeftToServer { until: Option<Duration> },
    /// The delete is under way, or its answer was lost. If `again`, an earlier answer was lost too.
    Sent { calls: u64, again: bool },
    /// The watch showed the pod go after the delete was sent.
    SeenToGo { calls: u64 },
    /// Our delete was accepted, but a finalizer keeps the pod on the server.
    HeldByFinalizer,
}

impl Deletion {
    pub(super) fn is_due(self, observed: &ObservedPod, inputs: &Inputs<'_>) -> bool {
        may_go(observed, inputs)
            && match self {
                Self::HeldByFinalizer => false,
                _ if !is_released(observed) => true,
                _ if observed.has_finalizers => false,
                Self::NotSent => false,
                Self::LeftToServer { until } => until.is_none(),
                Self::Sent { .. } | Self::SeenToGo { .. } => true,
            }
    }

    /// Begins the wait for a server that is removing the pod, or ends the wait when its time is up.
    pub(super) fn advance(self, observed: &ObservedPod, inputs: &Inputs<'_>) -> Self {
        let is_going = observed.deleting
            && is_released(observed)
            && !observed.has_finalizers
            && !inputs.pod.is_static;
        match self {
            Self::NotSent if is_going => {
                Self::LeftToServer { until: Some(inputs.now + SERVER_PATIENCE) }
            }
            Self::LeftToServer { until } => {
                Self::LeftToServer { until: until.filter(|time| inputs.now < *time) }
            }
            _ => self,
        }
    }

    /// When the wait for the server to remove the pod ends, if we are still waiting.
    pub(super) fn check_at(self) -> Option<Duration> {
        match self {
            Self::LeftToServer { until } => until,
            _ => None,
        }
    }

    pub(super) fn sent(&mut self, calls: u64) {
        match self {
            Self::NotSent | Self::LeftToServer { .. } => *self = Self::Sent { calls, again: false },
            Self::Sent { again, .. } => *again = true,
            Self::SeenToGo { .. } | Self::HeldByFinalizer => {}
        }
    }

    /// Notes that the server refused the last delete. If the answer to an earlier delete was lost,
    /// that delete might still take effect, so the state stays `Sent`.
    pub(super) fn rejected(&mut self) {
        if matches!(self, Self::Sent { again: false, .. }) {
            *self = Self::NotSent;
        }
    }

    /// Notes that the server accepted the delete, but that a finalizer keeps the pod.
    pub(super) fn held(&mut self) {
        if !matches!(self, Self::SeenToGo { .. }) {
            *self = Self::HeldByFinalizer;
        }
    }

    pub(super) fn pod_vanished(&mut self) -> Vanished {
        match *self {
            Self::NotSent | Self::LeftToServer { .. } => Vanished::Gone,
            Self::HeldByFinalizer => Vanished::Deleted,
            // The agent may be awaiting the result of this delete. Only a sync (the pod's turn in
            // the scheduler) can give that result, so the pod stays until then.
            Self::Sent { calls, .. } | Self::SeenToGo { calls } => {
                *self = Self::SeenToGo { calls };
                Vanished::Stays
            }
        }
    }
}
