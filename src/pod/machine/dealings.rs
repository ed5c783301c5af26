//! What has passed between the writer and one pod on the server.

use super::agreement::Agreement;
use super::attempts::Attempts;
use super::deletion::Deletion;
use super::omissions::Omissions;
use crate::object::{Denials, Refusals, Repairs};
use crate::pod::model::Refusal;

/// A static pod starts these anew with each mirror.
#[derive(Default)]
pub(super) struct Dealings {
    pub(super) agreement: Agreement,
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
    pub(super) fn forget_what_was_refused(&mut self) {
        self.refusals = Refusals::default();
        self.omissions = Omissions::default();
    }
}
