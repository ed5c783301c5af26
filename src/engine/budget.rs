//! The request budget, as a token bucket that is handed the time.

use super::ConfigError;
use std::time::Duration;

/// How many requests may be made.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Budget {
    per_second: f64,
    burst: u32,
}

impl Budget {
    /// A steady rate, and how many requests may go at once after a quiet time.
    pub const fn new(per_second: f64, burst: u32) -> Self {
        Self { per_second, burst }
    }

    /// No limit but the cap on writes in flight.
    pub const fn unlimited() -> Self {
        Self::new(f64::INFINITY, u32::MAX)
    }

    pub(super) fn validate(self) -> Result<(), ConfigError> {
        ConfigError::check(self.per_second >= 0.001, "budget", "at least 0.001 requests a second")?;
        ConfigError::check(self.burst > 0, "budget", "a burst of at least 1")
    }
}

/// The kubelet's: 50 requests a second, with bursts of 100.
impl Default for Budget {
    fn default() -> Self {
        Self::new(50.0, 100)
    }
}

pub(super) struct Bucket {
    budget: Budget,
    tokens: f64,
    as_of: Duration,
}

impl Bucket {
    pub(super) fn full(budget: Budget) -> Self {
        Self { budget, tokens: budget.burst.into(), as_of: Duration::ZERO }
    }

    pub(super) fn set_budget(&mut self, budget: Budget, now: Duration) {
        self.available(now);
        self.budget = budget;
        self.add(0.0);
    }

    pub(super) fn available(&mut self, now: Duration) -> usize {
        if self.budget.per_second.is_infinite() {
            self.tokens = self.budget.burst.into();
        } else {
            self.add(now.saturating_sub(self.as_of).as_secs_f64() * self.budget.per_second);
        }
        self.as_of = self.as_of.max(now);
        self.tokens as usize
    }

    pub(super) fn take(&mut self, tokens: usize) {
        self.tokens -= tokens as f64;
    }

    pub(super) fn add(&mut self, tokens: f64) {
        self.tokens = (self.tokens + tokens).min(self.budget.burst.into());
    }

    pub(super) fn next_token_at(&self) -> Duration {
        let missing = (1.0 - self.tokens).max(0.0);
        // Rounded up, or the timer could fire with the token a hair short, for ever.
        self.as_of + Duration::from_micros((missing / self.budget.per_second * 1e6).ceil() as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quiet_time_refills_no_more_than_the_burst() {
        let mut bucket = Bucket::full(Budget::new(10.0, 3));
        bucket.take(3);
        assert_eq!(bucket.available(Duration::from_millis(250)), 2);
        assert_eq!(bucket.available(Duration::from_secs(3600)), 3);
    }

    #[test]
    fn a_token_is_there_at_the_time_named() {
        let mut bucket = Bucket::full(Budget::new(7.0, 1));
        for _ in 0..1000 {
            bucket.take(1);
            assert_eq!(bucket.available(bucket.next_token_at()), 1);
        }
    }
}
