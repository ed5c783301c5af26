//! The permits that all shards share: the budget, the cap on writes in flight, and the brake.

use super::brake::Brake;
use super::budget::Bucket;
use super::sink::Verdict;
use super::{Config, Outcome};
use crate::coalesce::Turns;
use std::time::Duration;

/// Failures in a row after which a key's wait may be stretched by the others that fail.
const LONG_FAILURE: u32 = 5;

pub(super) struct Arbiter {
    pub(super) bucket: Bucket,
    pub(super) brake: Brake,
    pub(super) turns: Turns,
    pub(super) in_flight: usize,
    max_in_flight: usize,
    /// No permit is granted while this is set.
    pub(super) held: bool,
    /// Some shard has keys waiting for a permit, so whoever frees one must offer it to all.
    pub(super) backlog: bool,
    /// The next grant first ends every key's backoff.
    pub(super) cut_backoff: bool,
}

impl Arbiter {
    pub(super) fn new(config: &Config) -> Self {
        Self {
            bucket: Bucket::full(config.budget),
            brake: Brake::default(),
            turns: Turns::default(),
            in_flight: 0,
            max_in_flight: config.max_in_flight,
            held: false,
            backlog: false,
            cut_backoff: false,
        }
    }

    pub(super) fn permits(&mut self, now: Duration) -> usize {
        let room = if self.held { 0 } else { self.max_in_flight - self.in_flight };
        room.min(self.bucket.available(now)).min(self.brake.allowance(now))
    }

    /// When the next permit is due, unless it waits for a write to end or for a release.
    pub(super) fn next_permit_at(&self) -> Option<Duration> {
        let waits_for_time = !self.held && self.in_flight < self.max_in_flight;
        waits_for_time.then(|| self.bucket.next_token_at().max(self.brake.not_before()))
    }

    pub(super) fn take(&mut self, permits: usize, now: Duration) {
        if permits > 0 {
            self.in_flight += permits;
            self.bucket.take(permits);
            self.brake.granted(now);
        }
    }

    pub(super) fn give_back(&mut self, permits: usize) {
        self.in_flight -= permits;
        self.bucket.add(permits as f64);
        self.brake.refunded();
    }

    /// Takes back a turn's permit, and learns from its outcome. Returns what is worth logging.
    pub(super) fn account(
        &mut self,
        outcome: &Outcome,
        earlier_failures: impl FnOnce() -> u32,
        now: Duration,
    ) -> Option<News> {
        if !outcome.requested {
            self.give_back(1);
            return None;
        }
        self.in_flight -= 1;
        match &outcome.verdict {
            Verdict::Panicked => None,
            Verdict::Failed(cause) => (earlier_failures() == 0 && self.brake.key_failed(now))
                .then(|| News::Outage(cause.clone())),
            Verdict::Throttled(pause, _) => self.pause(*pause, now),
            _ => {
                let recovered = self.brake.succeeded();
                // What failed one key for this long may have failed the others, and be over.
                self.cut_backoff |= recovered || earlier_failures() >= LONG_FAILURE;
                recovered.then_some(News::Recovered)
            }
        }
    }

    pub(super) fn pause(&mut self, pause: Duration, now: Duration) -> Option<News> {
        let is_new = !self.brake.on_ramp(now);
        self.brake.pause(pause, now);
        is_new.then_some(News::Paused(pause))
    }
}

/// Logged once the lock is released, since a subscriber may be slow or read the statistics.
pub(super) enum News {
    Outage(super::Cause),
    Recovered,
    Paused(Duration),
}

impl News {
    pub(super) fn log(self) {
        match self {
            News::Outage(cause) => {
                tracing::warn!(%cause, "writes are failing; sending only probes")
            }
            News::Recovered => tracing::info!("writes succeed again"),
            News::Paused(pause) => tracing::warn!(?pause, "asked to slow down; pausing all writes"),
        }
    }
}
