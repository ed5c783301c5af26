//! Slows one group when its destination is down or overloaded.
//!
//! In an *outage* the group sends only single *trial* writes. In a *pause* it sends nothing, and
//! then comes back on a *ramp*.

use super::Failure;
use crate::engine::backoff;
use fastrand::Rng;
use std::time::Duration;

/// This many keys failing, with no sign of life between, are an outage.
const OUTAGE_KEYS: u32 = 4;
pub(super) const TRIAL_GAP_CAP: Duration = Duration::from_secs(2);
/// A new change may go ahead of its time as a trial: this many at once, and then one a second.
const EARLY_TRIALS: u32 = 8;
const EARLY_TRIAL_GAP: Duration = Duration::from_secs(1);
/// The gap between requests after a pause. Each success shortens it by an eighth.
const RAMP_FIRST_GAP: Duration = Duration::from_millis(100);
const RAMP_LENGTH: Duration = Duration::from_secs(10);
/// A wrong `Retry-After` must not silence a group for good.
const PAUSE_CAP: Duration = Duration::from_secs(300);
/// How long it is remembered that the destination throttles some keys and not others.
const SELECTIVE_FOR: Duration = Duration::from_secs(60);

pub(super) fn bounded_pause(pause: Duration) -> Duration {
    pause.clamp(RAMP_FIRST_GAP, PAUSE_CAP)
}

#[derive(Default)]
pub(super) struct Brake {
    /// Keys that failed for the first time since the last sign of life. Keys that keep failing
    /// while others succeed count once, so they cannot fake an outage.
    failing_keys: u32,
    trials: u32,
    next_trial: Duration,
    /// When the early trials made so far will have been paid off, at one for each gap.
    early_trials_paid: Duration,
    paused_until: Duration,
    ramp_gap: Duration,
    next_on_ramp: Duration,
    successes: u64,
    last_throttled_key: Option<usize>,
    selective_until: Duration,
}

impl Brake {
    pub(super) fn in_outage(&self) -> bool {
        self.failing_keys >= OUTAGE_KEYS
    }

    pub(super) fn successes(&self) -> u64 {
        self.successes
    }

    pub(super) fn paused_until(&self) -> Duration {
        self.paused_until
    }

    /// No write of any kind may start before this.
    pub(super) fn opens_at(&self) -> Duration {
        self.paused_until.max(self.next_on_ramp)
    }

    /// When any key may go. In the past, unless there is an outage.
    pub(super) fn next_trial(&self) -> Duration {
        self.next_trial
    }

    /// When a new change may go, if that is sooner.
    pub(super) fn next_early_trial(&self) -> Duration {
        self.early_trials_paid.saturating_sub(EARLY_TRIAL_GAP * (EARLY_TRIALS - 1))
    }

    pub(super) fn on_ramp(&self, now: Duration) -> bool {
        !self.ramp_gap.is_zero() && now < self.paused_until + RAMP_LENGTH
    }

    pub(super) fn granted(&mut self, now: Duration, random: &mut Rng) {
        if now < self.next_trial {
            self.early_trials_paid = self.early_trials_paid.max(now) + EARLY_TRIAL_GAP;
        } else if self.in_outage() {
            self.trials = self.trials.saturating_add(1);
            self.next_trial = now + backoff(self.trials, TRIAL_GAP_CAP, random);
        }
        if self.on_ramp(now) {
            self.next_on_ramp = now + self.ramp_gap;
        }
    }

    /// A turn made no request, so the next need not wait for it.
    pub(super) fn refunded(&mut self, was_early_trial: bool) {
        self.next_on_ramp = Duration::ZERO;
        if was_early_trial {
            self.early_trials_paid = self.early_trials_paid.saturating_sub(EARLY_TRIAL_GAP);
        } else {
            self.trials = self.trials.saturating_sub(1);
            self.try_now();
        }
    }

    pub(super) fn try_now(&mut self) {
        self.next_trial = Duration::ZERO;
    }

    /// The destination is up, whatever became of the write. Returns whether this ends an outage.
    pub(super) fn answered(&mut self) -> bool {
        let recovered = self.in_outage();
        self.failing_keys = 0;
        self.trials = 0;
        self.early_trials_paid = Duration::ZERO;
        self.try_now();
        recovered
    }

    pub(super) fn succeeded(&mut self) {
        self.successes += 1;
        if !self.ramp_gap.is_zero() {
            let gap = self.ramp_gap * 7 / 8;
            self.ramp_gap = if gap < Duration::from_millis(1) { Duration::ZERO } else { gap };
        }
    }

    /// A key failed for the first time. Returns whether this begins an outage.
    pub(super) fn key_failed(&mut self, now: Duration, random: &mut Rng) -> bool {
        self.failing_keys = self.failing_keys.saturating_add(1);
        let begins = self.failing_keys == OUTAGE_KEYS;
        if begins {
            self.next_trial = now + backoff(1, TRIAL_GAP_CAP, random);
        }
        begins
    }

    /// Whether a request to slow down is meant for the whole group, and not for `key` alone.
    ///
    /// It is, unless this key is the only one to be asked again and again, or some key was lately
    /// asked twice running while others got through.
    pub(super) fn throttles_all(
        &mut self,
        key: usize,
        earlier: Option<Failure>,
        now: Duration,
    ) -> bool {
        let earlier = earlier.filter(|earlier| earlier.was_throttled);
        if earlier.is_some_and(|earlier| earlier.successes_then != self.successes) {
            self.selective_until = now + SELECTIVE_FOR;
        }
        let is_alone = self.last_throttled_key.replace(key) == Some(key) && earlier.is_some();
        !is_alone && now >= self.selective_until
    }

    /// Returns whether this begins a pause, and does not only prolong one.
    pub(super) fn pause(&mut self, pause: Duration, now: Duration) -> bool {
        let begins = !self.on_ramp(now);
        self.paused_until = self.paused_until.max(now + bounded_pause(pause));
        self.ramp_gap = RAMP_FIRST_GAP;
        begins
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn throttled_before(brake: &Brake) -> Option<Failure> {
        Some(Failure { in_a_row: 1, was_throttled: true, successes_then: brake.successes() })
    }

    #[test]
    fn early_trials_come_as_a_few_at_once_and_then_one_a_second() {
        let (mut brake, mut random) = (Brake::default(), Rng::with_seed(1));
        let now = 100 * SECOND;
        (0..OUTAGE_KEYS).for_each(|_| _ = brake.key_failed(now, &mut random));
        for _ in 0..EARLY_TRIALS {
            assert!(brake.next_early_trial() <= now);
            brake.granted(now, &mut random);
        }
        assert_eq!(brake.next_early_trial(), now + SECOND);
    }

    #[test]
    fn a_key_that_alone_is_throttled_again_pauses_nobody() {
        let mut brake = Brake::default();
        assert!(brake.throttles_all(1, None, SECOND));
        assert!(!brake.throttles_all(1, throttled_before(&brake), SECOND));
        assert!(brake.throttles_all(2, None, SECOND));
        assert!(brake.throttles_all(1, throttled_before(&brake), SECOND));
    }

    #[test]
    fn a_success_between_two_throttles_of_a_key_shows_that_they_are_selective() {
        let mut brake = Brake::default();
        let earlier = throttled_before(&brake);
        brake.succeeded();
        assert!(!brake.throttles_all(1, earlier, SECOND));
        assert!(!brake.throttles_all(2, None, SECOND));
        assert!(brake.throttles_all(3, None, SECOND + SELECTIVE_FOR));
    }
}
