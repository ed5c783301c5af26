//! How far the writer has come with deleting a finished pod.

use super::inputs::Inputs;
use super::messages::Vanished;
use crate::pod::model::ObservedPod;
use std::time::Duration;

/// How long to wait for a server that is removing a pod. It marks the pod first and removes it
/// second, and if it dies in between, the pod stays.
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

/// `calls` counts the calls of the agent that were stored before the first delete was sent.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Deletion {
    #[default]
    NotSent,
    /// The server is removing the pod. A delete is sent only if the pod is still there at this
    /// time. `None` says that the time has come.
    LeftToServer {
        until: Option<Duration>,
    },
    /// The delete is under way, or its answer was lost. If `again`, an earlier answer was lost too.
    Sent {
        calls: u64,
        again: bool,
    },
    /// The watch showed the pod go after the delete was sent.
    SeenToGo {
        calls: u64,
    },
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

    /// Begins the wait for a server that is removing the pod, or ends it when its time is up.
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

    /// When the wait for the server to remove the pod ends, if it is still on.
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

    /// The server has refused the last delete. An earlier one whose answer was lost may still land.
    pub(super) fn rejected(&mut self) {
        if matches!(self, Self::Sent { again: false, .. }) {
            *self = Self::NotSent;
        }
    }

    pub(super) fn held(&mut self) {
        if !matches!(self, Self::SeenToGo { .. }) {
            *self = Self::HeldByFinalizer;
        }
    }

    pub(super) fn pod_vanished(&mut self) -> Vanished {
        match *self {
            Self::NotSent | Self::LeftToServer { .. } => Vanished::Gone,
            Self::HeldByFinalizer => Vanished::Deleted,
            // A ticket waits for this delete, and only a sync can resolve it.
            Self::Sent { calls, .. } | Self::SeenToGo { calls } => {
                *self = Self::SeenToGo { calls };
                Vanished::Stays
            }
        }
    }
}
