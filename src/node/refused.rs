//! The writes of a Node that the server has turned away since they were last tried.
//!
//! Unlike a pod's, even an invalid one is tried again: a refusal that was wrong or has passed would
//! cost the whole node, and a lasting one costs about a request a minute.

use crate::Refusal;
use crate::object::Denials;
use std::time::Duration;

/// More than there are fallbacks for one write.
const KEPT: usize = 16;

#[derive(Default)]
pub(super) struct Refused {
    /// By digest, oldest first.
    writes: Vec<(u64, Refusal)>,
    retry_at: Option<Duration>,
    rounds: Denials,
}

impl Refused {
    pub(super) fn why(&self, digest: u64) -> Option<&Refusal> {
        self.writes.iter().find(|(refused, _)| *refused == digest).map(|(_, why)| why)
    }

    /// A write and its fallbacks are one round, and lengthen the wait once.
    pub(super) fn add(&mut self, digest: u64, why: Refusal, now: Duration) {
        if self.writes.len() == KEPT {
            self.writes.remove(0);
        }
        self.writes.push((digest, why));
        self.retry_at.get_or_insert_with(|| now + self.rounds.add());
    }

    pub(super) fn retry_at(&self) -> Option<Duration> {
        self.retry_at
    }

    pub(super) fn expire(&mut self, now: Duration) {
        if self.retry_at.take_if(|time| *time <= now).is_some() {
            self.writes.clear();
        }
    }
}
