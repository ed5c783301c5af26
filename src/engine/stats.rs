//! An engine's statistics, and the reasons why a key can be waiting.

use crate::Level;
use std::{ops::Index, time::Duration};

/// The upper bounds of a histogram's buckets.
const BOUNDS: [Duration; 17] = {
    let millis =
        [1, 2, 5, 10, 25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 30_000, 60_000, 300_000];
    let (mut bounds, mut at) = ([Duration::MAX; 17], 0);
    while at < millis.len() {
        bounds[at] = Duration::from_millis(millis[at]);
        at += 1;
    }
    bounds
};

/// A snapshot of an [`Engine`](super::Engine) or of a [`Group`](super::Group). The counters start
/// when the engine or the group is created.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Stats {
    /// Keys registered.
    pub keys: usize,
    /// Keys waiting for a first attempt.
    pub waiting: ByLevel<usize>,
    /// Keys whose last attempt failed, and that wait for a retry.
    pub backing_off: usize,
    /// Keys whose write is put off so that later changes can share it. See
    /// [linger](super::GroupConfig::linger).
    pub lingering: usize,
    /// Writes in flight.
    pub in_flight: usize,
    /// The age of the oldest change that is neither stored nor refused.
    pub oldest_unconfirmed: Option<Duration>,
    /// Whether four keys of one group have begun to fail since that group's last success. This is
    /// only reported: the scheduler does not act on it.
    pub in_outage: bool,
    /// Attempts in which the sink panicked.
    pub panics: u64,
    /// For each write that was stored, the time from the key's oldest unwritten change to the end
    /// of the write. The clock starts when one of the engine's tasks first sees the change.
    pub latency: ByLevel<Histogram>,
}

/// What a key's latest value is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Delay {
    /// The answer to a write.
    InFlight,
    /// The key's turn within the request budget.
    Budget,
    /// Room for one more write in flight. The writes in flight have reached a cap, or the share of
    /// a cap that the key's flow (such as one workload's pods) may use, or the lower limit that
    /// follows a pause.
    MaxInFlight,
    /// The end of the key's backoff, after a failure.
    Backoff,
    /// The end of a pause that the destination asked for.
    Paused,
    /// The key's turn among the few retries that its group gets, now that the group has spent its
    /// retry budget.
    RetryBudget,
    /// As `RetryBudget`, but the group is also in an [outage](Stats::in_outage).
    Outage,
    /// Later changes that could share the key's write. The wait ends with the key's
    /// [linger](super::GroupConfig::linger).
    Linger,
    /// The end of a [hold](super::Group::hold), by which the engine's owner has stopped the writes
    /// of the key's group.
    Held,
    /// The end of a wait that the sink asked for when it [deferred](super::Outcome::deferred) the
    /// value.
    Deferred,
}

/// One `T` for each [`Level`]. Index it by level.
#[derive(Clone, Debug, Default)]
pub struct ByLevel<T>([T; 3]);

impl<T> ByLevel<T> {
    /// Each level with its value, most urgent first.
    pub fn iter(&self) -> impl Iterator<Item = (Level, &T)> {
        Level::ALL.iter().map(|&level| (level, &self[level]))
    }

    pub(crate) fn at(&mut self, level: Level) -> &mut T {
        &mut self.0[level as usize - 1]
    }
}

impl<T> Index<Level> for ByLevel<T> {
    type Output = T;

    fn index(&self, level: Level) -> &T {
        &self.0[level as usize - 1]
    }
}

/// Durations, counted in fixed buckets from 1 ms to 5 minutes.
#[derive(Clone, Debug, Default)]
pub struct Histogram {
    counts: [u64; BOUNDS.len()],
    sum: Duration,
}

impl Histogram {
    /// The number of durations.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// The sum of the durations.
    pub fn sum(&self) -> Duration {
        self.sum
    }

    /// Each bucket's upper bound and its own count, not a running total. The last bound is
    /// [`Duration::MAX`].
    pub fn buckets(&self) -> impl Iterator<Item = (Duration, u64)> {
        BOUNDS.into_iter().zip(self.counts)
    }

    /// The upper bound of the bucket that holds `quantile` (0 to 1). Returns `None` if the
    /// histogram is empty.
    pub fn quantile(&self, quantile: f64) -> Option<Duration> {
        let rank = ((self.count() as f64 * quantile.clamp(0.0, 1.0)).ceil() as u64).max(1);
        let mut seen = 0;
        self.buckets().find_map(|(bound, count)| {
            seen += count;
            (seen >= rank).then_some(bound)
        })
    }

    #[inline]
    pub(super) fn record(&mut self, duration: Duration) {
        self.counts[BOUNDS.iter().take_while(|bound| **bound < duration).count()] += 1;
        self.sum = self.sum.saturating_add(duration);
    }

    pub(crate) fn add(&mut self, other: &Self) {
        for (count, more) in self.counts.iter_mut().zip(other.counts) {
            *count += more;
        }
        self.sum = self.sum.saturating_add(other.sum);
    }
}
