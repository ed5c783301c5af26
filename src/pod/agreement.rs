//! What the writer and the server last agreed on.

use crate::pod::admit::{Accepted, Kept};
use crate::pod::model::Transition;
use k8s_openapi::{api::core::v1::PodStatus, jiff::Timestamp};

#[derive(Default)]
pub(super) struct Agreement {
    /// `Accepted::serial` at the time.
    serial: Option<u64>,
    /// So that a repair can put the earlier times back.
    transitions: Box<[Transition]>,
    /// What was accepted when nothing of it was refused. It stands while a later status is.
    last_good: Option<Kept>,
    start_time: Option<Timestamp>,
    /// The digests of a status that was sent, and of the other one that the server made of it.
    divergence: Option<(u64, u64)>,
}

impl Agreement {
    pub(super) fn covers(&self, accepted: &Accepted) -> bool {
        self.serial == Some(accepted.serial)
    }

    pub(super) fn exists(&self) -> bool {
        self.serial.is_some()
    }

    pub(super) fn transitions(&self) -> &[Transition] {
        &self.transitions
    }

    pub(super) fn last_good(&self) -> Option<Accepted> {
        self.last_good.as_ref().map(Kept::unpack)
    }

    pub(super) fn start_time(&self) -> Option<Timestamp> {
        self.start_time
    }

    pub(super) fn divergence(&self) -> Option<(u64, u64)> {
        self.divergence
    }

    /// The server took the times of `status`, which was composed from `source`.
    pub(super) fn on_times(&mut self, status: &PodStatus, source: &Accepted) {
        self.transitions = source.transitions_in(status);
    }

    /// The server holds `status`, which is as much of `accepted` as it takes.
    pub(super) fn on_status(&mut self, status: &PodStatus, accepted: &Kept, is_whole: bool) {
        self.serial = Some(accepted.serial());
        if is_whole {
            self.last_good = Some(accepted.clone());
            self.start_time = status.start_time.as_ref().map(|time| time.0);
        }
    }

    /// Returns whether a divergence begins with this write.
    pub(super) fn set_divergence(&mut self, divergence: Option<(u64, u64)>) -> bool {
        std::mem::replace(&mut self.divergence, divergence).is_none() && divergence.is_some()
    }
}
