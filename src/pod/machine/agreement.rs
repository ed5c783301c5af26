//! What the writer and the server last agreed on.

use crate::pod::admit::{Accepted, Kept};
use crate::pod::model::Transition;
use k8s_openapi::{api::core::v1::PodStatus, jiff::Timestamp};

#[derive(Default)]
pub(super) struct Agreement {
    /// How many calls the agent had made by then.
    serial: Option<u64>,
    /// The conditions' transition times, so that a repair can put them back.
    transitions: Box<[Transition]>,
    /// The last status that the server took in full. It is kept up while a later one is refused.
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
