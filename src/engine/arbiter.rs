//! The permits that all shards share: the budget, the cap on writes in flight, and the brake.

use super::brake::Brake;
use super::budget::Bucket;
use super::sink::Verdict;
use super::{Config, Outcome};
use crate::coalesce::Turns;
use std::time::Duration;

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
        is_first_failure: impl FnOnce() -> bool,
        now: Duration,
    ) -> Option<News> {
        if !outcome.requested {
            self.give_back(1);
            return None;
        }
        self.in_flight -= 1;
        match &outcome.verdict {
            Verdict::Panicked => None,
            Verdict::Failed(cause) => (is_first_failure() && self.brake.key_failed(now))
                .then(|| News::Outage(cause.clone())),
            Verdict::Throttled(pause, _) => self.pause(*pause, now),
            _ => self.brake.succeeded().then(|| {
                self.cut_backoff = true;
                News::Recovered
            }),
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
