//! How far the writer has come with deleting a finished pod.

use super::inputs::Inputs;
use super::messages::Vanished;
use crate::pod::model::ObservedPod;
use std::time::Duration;

/// The server marks a pod and then removes it. If it dies in between, the pod stays.
const SERVER_PATIENCE: Duration = Duration::from_secs(10);

fn may_go(view: &ObservedPod, Inputs { pod, desired, options, .. }: &Inputs<'_>) -> bool {
    options.delete_finished
        && desired.notes.is_finished
        && !pod.is_static
        && view.deleting
        && !view.is_mirror()
        && view.status.terminal_phase().is_some()
}

/// Our delete only cuts the grace period to nothing. A pod that was deleted when it had ended
/// has none, and the server removes it as soon as it has no finalizer.
fn is_released(view: &ObservedPod) -> bool {
    view.grace_seconds == Some(0)
}

/// `calls` counts the calls of the agent that were stored before the first delete was sent.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Deletion {
    #[default]
    NotSent,
    /// The server is removing it. One is sent only if it is still there at this time, and
    /// `None` says that the time has come.
    LeftToServer {
        until: Option<Duration>,
    },
    /// It is under way, or its answer was lost. `again`: so was the answer to an earlier one.
    Sent {
        calls: u64,
        again: bool,
    },
    /// The watch showed the pod go after it was sent.
    SeenToGo {
        calls: u64,
    },
    HeldByFinalizer,
}

impl Deletion {
    pub(super) fn is_due(self, view: &ObservedPod, inputs: &Inputs<'_>) -> bool {
        may_go(view, inputs)
            && match self {
                Self::HeldByFinalizer => false,
                _ if !is_released(view) => true,
                _ if view.has_finalizers => false,
                Self::NotSent => false,
                Self::LeftToServer { until } => until.is_none(),
                Self::Sent { .. } | Self::SeenToGo { .. } => true,
            }
    }

    /// Begins the wait for a server that is removing the pod, or ends it when its time is up.
    pub(super) fn beside(self, view: &ObservedPod, inputs: &Inputs<'_>) -> Self {
        let is_going =
            view.deleting && is_released(view) && !view.has_finalizers && !inputs.pod.is_static;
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

    /// The server answered that the last one deleted nothing.
    pub(super) fn turned_away(&mut self) {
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
            // A ticket waits for this delete, and only a turn can resolve it.
            Self::Sent { calls, .. } | Self::SeenToGo { calls } => {
                *self = Self::SeenToGo { calls };
                Vanished::Stays
            }
        }
    }
}
