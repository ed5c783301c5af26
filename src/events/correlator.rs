//! Decides what becomes of a new Event, from the recent Events about the same object or container.
//! The rules and their figures are those of client-go's `EventCorrelator`:
//!
//! - An Event with the same type, reason and message as an earlier Event is a repeat, and only
//!   raises the earlier Event's count. An Event together with its repeats is a *series*.
//! - After nine messages for one reason, further messages go into one combined Event.
//! - Each type, Normal or Warning, has a bucket of 25 tokens, which gains a token every five
//!   minutes. A write takes a token. An Event that finds the bucket empty is spam: it is counted,
//!   but not written. An Event that is not spam *passes*.
//!
//! With those rules alone, a probe that keeps failing empties the bucket with `Unhealthy`, and a
//! later `BackOff` is never seen. So each type has a second bucket of the same size, which only the
//! first Event of a reason may use. For example, after a thousand `Unhealthy` the first `BackOff`
//! is still written, though its repeats might be treated as spam.

use std::time::Duration;

use super::body::EventType;
use crate::digest::digest;

/// How many series one correlator remembers. To make room, it forgets the series that was recorded
/// longest ago.
const MAX_SERIES: usize = 64;
/// After this many different messages for one reason, further messages go into one combined Event.
const MAX_MESSAGES: usize = 9;
/// If a reason has had no Event for this long, its next Event counts as the first of that reason
/// again.
const WINDOW: Duration = Duration::from_secs(600);
/// How many tokens a full bucket has.
const BURST: u32 = 25;
/// The time in which a bucket gains one token.
const REFILL: Duration = Duration::from_secs(300);

/// A token bucket, kept as the time at which it is full again.
#[derive(Clone, Copy, Default)]
struct TokenBucket(Duration);

impl TokenBucket {
    /// Takes a token, if that leaves at least `reserve` tokens. Returns whether it took one.
    fn take(&mut self, now: Duration, reserve: u32) -> bool {
        let full_at = self.0.max(now) + REFILL;
        let has_token = full_at <= now + REFILL * (BURST - reserve);
        if has_token {
            self.0 = full_at;
        }
        has_token
    }
}

/// One Event on the server, in which repeats are counted. `T` is what the caller keeps for that
/// Event.
struct RecentSeries<T> {
    /// A digest of the type and the reason. Digests keep a series small, whatever its text.
    reason: u64,
    /// A digest of the message, or `None` for the combined Event.
    message: Option<u64>,
    /// When the Event or its latest repeat was recorded.
    recorded: Duration,
    /// Whether the Event or any of its repeats has passed. This is reset when the reason has had no
    /// Event for a whole `WINDOW`.
    has_passed: bool,
    record: T,
}

pub(super) struct Correlator<T> {
    /// The series that was recorded longest ago comes first.
    series: Vec<RecentSeries<T>>,
    /// For each type, the bucket that all Events of that type take from.
    all: [TokenBucket; 2],
    /// For each type, the bucket for the first Event of each reason. Repeats cannot empty it.
    firsts: [TokenBucket; 2],
}

/// What becomes of an Event.
pub(super) struct Correlated<'a, T> {
    pub(super) record: &'a T,
    pub(super) is_combined: bool,
    /// Whether the Event is to be written. If not, it is spam, and shows only in the count that is
    /// sent with the next repeat that passes.
    pub(super) passes: bool,
}

impl<T> Default for Correlator<T> {
    fn default() -> Self {
        Self { series: Vec::new(), all: Default::default(), firsts: Default::default() }
    }
}

impl<T> Correlator<T> {
    /// Adds an Event to its series, and decides whether it passes. `new_record` makes the caller's
    /// record if the series is new. `is_waiting` says whether a series is waiting to be written
    /// already. A repeat of such a series adds no request, so it always passes.
    pub(super) fn correlate(
        &mut self,
        (type_, reason, message): (EventType, &str, &str),
        now: Duration,
        new_record: impl FnOnce() -> T,
        is_waiting: impl FnOnce(&T) -> bool,
    ) -> Correlated<'_, T> {
        let (reason, message) = (digest((type_, reason)), Some(digest(message)));
        let position = |message| {
            self.series.iter().position(|it| (it.reason, it.message) == (reason, message))
        };
        let similar =
            || self.series.iter().filter(|it| it.reason == reason && now < it.recorded + WINDOW);
        let is_first = !similar().any(|it| it.has_passed);
        let is_known = self.series.iter().any(|it| it.reason == reason);
        let is_crowded =
            similar().count() >= MAX_MESSAGES || similar().any(|it| it.message.is_none());
        let is_combined = is_crowded && position(message).is_none();
        let message = message.filter(|_| !is_combined);

        let (record, had_passed) = match position(message).map(|at| self.series.remove(at)) {
            Some(known) => (known.record, known.has_passed && !is_first),
            None => (new_record(), false),
        };
        let passes = is_waiting(&record) || self.take_token(type_, (is_first, is_known), now);
        if self.series.len() == MAX_SERIES {
            self.series.remove(0);
        }
        // Most objects never have more than a series or two, so leave no spare capacity.
        self.series.reserve_exact(1);
        self.series.push(RecentSeries {
            reason,
            message,
            recorded: now,
            has_passed: had_passed || passes,
            record,
        });
        Correlated { record: &self.series[self.series.len() - 1].record, is_combined, passes }
    }

    /// Returns whether the Event gets a token from either bucket. `is_first` says that no Event
    /// with this reason has passed lately. `is_known` says that we still remember a series with
    /// this reason.
    fn take_token(
        &mut self,
        type_: EventType,
        (is_first, is_known): (bool, bool),
        now: Duration,
    ) -> bool {
        // When a reason comes back after ten quiet minutes, its Event counts as a first Event
        // again. Many such reasons could empty `firsts`, so they must leave half of that bucket's
        // tokens for reasons that we have not seen.
        let reserve = if is_known { BURST / 2 } else { 0 };
        let as_a_first = is_first && self.firsts[type_ as usize].take(now, reserve);
        self.all[type_ as usize].take(now, 0) || as_a_first
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_and_writes_are_bounded_and_a_rare_reason_always_passes() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (reasons, messages, gap) =
                (random.u32(1..200), random.u32(1..200), random.u64(1..5000));
            let (mut correlator, mut now, mut passed) = (Correlator::default(), Duration::ZERO, 0);
            let mut record = |reason: &str, message: &str, now| {
                let passes = correlator
                    .correlate((EventType::Warning, reason, message), now, || (), |()| false)
                    .passes;
                assert!(correlator.series.len() <= MAX_SERIES);
                passes
            };
            let reasons = if seed % 2 == 0 { reasons } else { 1 + reasons % 5 };
            for _ in 0..1000 {
                now += Duration::from_millis(random.u64(..gap));
                let [reason, message] =
                    [reasons, messages].map(|count| random.u32(..count).to_string());
                passed += u64::from(record(&reason, &message, now));
            }
            assert!(
                passed <= 2 * (u64::from(BURST) + now.as_secs() / REFILL.as_secs()),
                "seed {seed}"
            );
            assert!(reasons > 5 || record("Rare", "", now), "seed {seed}");
        }
    }
}
