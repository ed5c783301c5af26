//! How far the writer has come with deleting a finished pod.

use super::inputs::Inputs;
use super::messages::Vanished;
use crate::api::View;

/// `serial` counts the calls of the agent that were stored before the first delete was sent.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Deletion {
    #[default]
    NotSent,
    /// It is under way, or its answer was lost. `again`: so was the answer to an earlier one.
    Sent {
        serial: u64,
        again: bool,
    },
    /// The watch showed the pod go after it was sent.
    SeenToGo {
        serial: u64,
    },
    HeldByFinalizer,
}

impl Deletion {
    pub(super) fn is_due(
        self,
        view: &View,
        Inputs { pod, accepted, options, .. }: &Inputs<'_>,
    ) -> bool {
        options.delete_finished
            && accepted.is_finished()
            && !pod.is_static
            && self != Self::HeldByFinalizer
            && view.deleting
            && !view.is_mirror
            && view.status.terminal_phase().is_some()
    }

    pub(super) fn sent(&mut self, serial: u64) {
        match self {
            Self::NotSent => *self = Self::Sent { serial, again: false },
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
            Self::NotSent => Vanished::Gone,
            Self::HeldByFinalizer => Vanished::Deleted,
            // A ticket waits for this delete, and only a turn can resolve it.
            Self::Sent { serial, .. } | Self::SeenToGo { serial } => {
                *self = Self::SeenToGo { serial };
                Vanished::Stays
            }
        }
    }
}
