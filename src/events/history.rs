//! What one object's recent Events were, and so what becomes of the next. The figures are client-go's.

use std::time::Duration;

use super::EventType;
use crate::digest::digest;

/// An object's series beyond these are forgotten, the least recent first.
const MAX_SERIES: usize = 64;
/// Further messages for one reason go into one combined Event.
const MAX_MESSAGES: usize = 9;
/// A reason that has not come up for this long starts afresh.
const WINDOW: Duration = Duration::from_secs(600);
const BURST: u32 = 25;
const REFILL: Duration = Duration::from_secs(300);

/// A token bucket, kept as the time at which it is full again.
#[derive(Clone, Copy, Default)]
struct Bucket(Duration);

impl Bucket {
    /// Takes a token, if that leaves at least `reserve`.
    fn take(&mut self, now: Duration, reserve: u32) -> bool {
        let full_at = self.0.max(now) + REFILL;
        let has_token = full_at <= now + REFILL * (BURST - reserve);
        if has_token {
            self.0 = full_at;
        }
        has_token
    }
}

/// Events that are counted in one, of which `T` is the caller's record.
struct Series<T> {
    /// Digests, so that a series is small whatever its text. The reason's covers the type.
    reason: u64,
    /// `None` for the combined Event.
    message: Option<u64>,
    recorded: Duration,
    has_passed: bool,
    record: T,
}

pub(super) struct History<T> {
    /// The least recent first.
    series: Vec<Series<T>>,
    /// By type.
    all: [Bucket; 2],
    /// By type, for the first Event of each reason. Repeats cannot empty these.
    firsts: [Bucket; 2],
}

/// What becomes of an Event.
pub(super) struct Admission<'a, T> {
    pub(super) record: &'a T,
    pub(super) is_combined: bool,
    /// If not, it is only counted, and the count goes with the next of its series that passes.
    pub(super) passes: bool,
}

impl<T> Default for History<T> {
    fn default() -> Self {
        Self { series: Vec::new(), all: Default::default(), firsts: Default::default() }
    }
}

impl<T> History<T> {
    /// `begin` makes the record of a new series. A repeat of one that `is_waiting` to be written
    /// adds no request, so it always passes.
    pub(super) fn admit(
        &mut self,
        (type_, reason, message): (EventType, &str, &str),
        now: Duration,
        begin: impl FnOnce() -> T,
        is_waiting: impl FnOnce(&T) -> bool,
    ) -> Admission<'_, T> {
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
            None => (begin(), false),
        };
        let passes = is_waiting(&record) || self.take_token(type_, (is_first, is_known), now);
        if self.series.len() == MAX_SERIES {
            self.series.remove(0);
        }
        // Most objects have a series or two for good.
        self.series.reserve_exact(1);
        self.series.push(Series {
            reason,
            message,
            recorded: now,
            has_passed: had_passed || passes,
            record,
        });
        Admission { record: &self.series[self.series.len() - 1].record, is_combined, passes }
    }

    fn take_token(
        &mut self,
        type_: EventType,
        (is_first, is_known): (bool, bool),
        now: Duration,
    ) -> bool {
        // A reason that comes back now and then starts afresh, and must leave some for new ones.
        let reserve = if is_known { BURST / 2 } else { 0 };
        let as_a_first = is_first && self.firsts[type_ as usize].take(now, reserve);
        self.all[type_ as usize].take(now, 0) || as_a_first
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whatever is recorded, and however fast.
    #[test]
    fn memory_and_writes_are_bounded_and_a_rare_reason_always_passes() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (reasons, messages, gap) =
                (random.u32(1..200), random.u32(1..200), random.u64(1..5000));
            let (mut history, mut now, mut passed) = (History::default(), Duration::ZERO, 0);
            let mut record = |reason: &str, message: &str, now| {
                let passes = history
                    .admit((EventType::Warning, reason, message), now, || (), |()| false)
                    .passes;
                assert!(history.series.len() <= MAX_SERIES);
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
