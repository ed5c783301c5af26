//! The request budget, which is a rate limit, and the token bucket that enforces it. The bucket
//! reads no clock, since its caller passes in the time.

use super::ConfigError;
use std::time::Duration;

/// How many requests may be made.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Budget {
    per_second: f64,
    burst: u32,
}

impl Budget {
    /// A budget with a steady rate of `per_second`. Up to `burst` requests may go at once after a
    /// quiet time.
    pub const fn new(per_second: f64, burst: u32) -> Self {
        Self { per_second, burst }
    }

    /// No limit but the cap on writes in flight.
    pub const fn unlimited() -> Self {
        Self::new(f64::INFINITY, u32::MAX)
    }

    /// The steady rate. It is infinite for an [unlimited](Self::unlimited) budget.
    pub const fn per_second(self) -> f64 {
        self.per_second
    }

    /// How many requests may go at once after a quiet time.
    pub const fn burst(self) -> u32 {
        self.burst
    }

    /// `setting` names the budget in the error.
    pub(crate) fn validate(self, setting: &'static str) -> Result<(), ConfigError> {
        ConfigError::check(self.per_second >= 0.001, setting, "at least 0.001 requests a second")?;
        ConfigError::check(self.burst > 0, setting, "a burst of at least 1")
    }
}

/// The kubelet's default: 50 requests a second, with bursts of 100.
impl Default for Budget {
    fn default() -> Self {
        Self::new(50.0, 100)
    }
}

pub(super) struct Bucket {
    budget: Budget,
    tokens: f64,
    /// The time at which `tokens` was last refilled.
    as_of: Duration,
}

impl Bucket {
    pub(super) fn full(budget: Budget) -> Self {
        Self { budget, tokens: budget.burst.into(), as_of: Duration::ZERO }
    }

    /// How long the bucket takes to gain one token.
    pub(super) fn token_gap(&self) -> Duration {
        Duration::from_secs_f64(self.budget.per_second.recip())
    }

    pub(super) fn set_budget(&mut self, budget: Budget, now: Duration) {
        self.refill(now);
        self.budget = budget;
        self.add(0.0);
    }

    /// The time at which the bucket will hold a whole token. That is `now` or earlier if it holds
    /// one already.
    #[inline]
    pub(super) fn time_with_one(&self, now: Duration) -> Duration {
        let missing = 1.0 - self.tokens;
        if missing <= 0.0 || self.budget.per_second.is_infinite() {
            return now;
        }
        // Round up. Otherwise the timer could fire just before the token is whole, again and again.
        self.as_of + Duration::from_micros((missing / self.budget.per_second * 1e6).ceil() as u64)
    }

    #[inline]
    pub(super) fn take(&mut self, now: Duration) {
        self.refill(now);
        self.tokens -= 1.0;
    }

    pub(super) fn add(&mut self, tokens: f64) {
        self.tokens = (self.tokens + tokens).min(self.budget.burst.into());
    }

    #[inline]
    fn refill(&mut self, now: Duration) {
        if self.budget.per_second.is_infinite() {
            self.tokens = self.budget.burst.into();
        } else if now > self.as_of {
            self.add((now - self.as_of).as_secs_f64() * self.budget.per_second);
        }
        self.as_of = self.as_of.max(now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes all the tokens that the bucket has at `now`, and returns how many there were.
    fn drain(bucket: &mut Bucket, now: Duration) -> usize {
        std::iter::from_fn(|| (bucket.time_with_one(now) <= now).then(|| bucket.take(now))).count()
    }

    #[test]
    fn a_quiet_time_refills_no_more_than_the_burst() {
        let mut bucket = Bucket::full(Budget::new(10.0, 3));
        assert_eq!(drain(&mut bucket, Duration::ZERO), 3);
        assert_eq!(drain(&mut bucket, Duration::from_millis(250)), 2);
        assert_eq!(drain(&mut bucket, Duration::from_secs(3600)), 3);
    }

    #[test]
    fn a_token_is_there_at_the_time_named() {
        let mut bucket = Bucket::full(Budget::new(7.0, 1));
        let mut now = Duration::ZERO;
        for _ in 0..1000 {
            now = bucket.time_with_one(now);
            assert_eq!(drain(&mut bucket, now), 1);
        }
        assert_eq!(now.as_secs(), 999 / 7);
    }
}
