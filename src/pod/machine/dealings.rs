//! What has passed between the writer and one pod on the server.

use super::agreement::Agreement;
use super::attempts::Attempts;
use super::deletion::Deletion;
use super::divergence::Divergence;
use super::draft::Draft;
use super::omissions::Omissions;
use crate::object::{Denials, Refusals, Repairs};
use crate::pod::model::Refusal;
use std::time::Duration;

/// A static pod starts these anew with each mirror.
#[derive(Default)]
pub(super) struct Dealings {
    pub(super) agreement: Agreement,
    pub(super) divergence: Option<Box<Divergence>>,
    pub(super) attempts: Attempts,
    pub(super) refusals: Refusals<Refusal>,
    pub(super) omissions: Omissions,
    /// Why the server's status falls short of the accepted one, as of the last turn.
    pub(super) shortfall: Option<Box<Refusal>>,
    /// The last refusal that the agent had an event for.
    pub(super) refusal_told: Option<Box<Refusal>>,
    pub(super) repairs: Repairs,
    pub(super) deletion: Deletion,
    pub(super) denied_deletes: Denials,
}

impl Dealings {
    /// Whether the server holds the wanted status, or what it is known to make of it.
    pub(super) fn are_in_step(&self, Draft { wanted, stored, .. }: &Draft) -> bool {
        wanted.means_the_same_as(stored)
            || self.divergence.as_ref().is_some_and(|it| it.explains(wanted, stored))
    }

    /// Whether what it is known to make of the wanted status has another phase, readiness or exit.
    pub(super) fn have_altered(&self, Draft { wanted, stored, .. }: &Draft) -> bool {
        self.divergence
            .as_ref()
            .is_some_and(|it| it.retry_at().is_some() && it.explains(wanted, stored))
    }

    /// When the pod needs a turn, even if nothing else happens.
    pub(super) fn next_turn_at(&self) -> Option<Duration> {
        let altered = self.divergence.as_ref().and_then(|it| it.retry_at());
        [self.refusals.retry_at(), altered, self.deletion.check_at()].into_iter().flatten().min()
    }

    pub(super) fn forget_what_was_refused(&mut self) {
        self.refusals = Refusals::default();
        self.omissions = Omissions::default();
    }
}
