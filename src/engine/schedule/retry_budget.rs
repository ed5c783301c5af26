//! Retry budgets, as in Finagle and tower: retries are paid for by successes, so that retries do
//! not pile load on a destination that is failing.
//!
//! Each group of keys, such as the pods of one node, has a [`RetryBudget`]. Once that budget is
//! spent, the group gets only a trickle of retries, one every second or two. Those retries find out
//! when the trouble is over. The [`Trickle`] limits their sum over all groups to a tenth of the
//! request budget, which is the engine's rate limit for all requests.

use fastrand::Rng;
use std::time::Duration;

/// What a retry costs, in tokens. A successful first attempt earns one token, so ten successes pay
/// for a retry. The shared `Trickle` uses the same ratio: it runs at a tenth of the engine's rate
/// limit.
const PRICE: u32 = 10;
/// The tokens that a group starts with. Successful first attempts refill its budget only up to this
/// number.
const RESERVE: u32 = 4 * PRICE;
/// The tokens that a successful retry earns. This is more than the retry cost, so that a backlog
/// drains faster and faster.
const EARNED: u32 = 2 * PRICE;
/// The most tokens that can be saved up, so that one long recovery does not pay for a storm of
/// retries in the next outage.
const MOST_SAVED: u32 = 32 * PRICE;
/// A group with no budget waits from this long to twice as long between retries.
const TRICKLE_GAP: Duration = Duration::from_secs(1);

pub(super) struct RetryBudget {
    tokens: u32,
    next_trickle: Duration,
}

impl Default for RetryBudget {
    fn default() -> Self {
        Self { tokens: RESERVE, next_trickle: Duration::ZERO }
    }
}

impl RetryBudget {
    pub(super) fn is_spent(&self) -> bool {
        self.tokens < PRICE
    }

    /// The earliest time for the group's next retry while its budget is spent.
    pub(super) fn next_trickle(&self) -> Duration {
        self.next_trickle
    }

    pub(super) fn spend(&mut self, now: Duration, random: &mut Rng) {
        if self.is_spent() {
            self.next_trickle = now + TRICKLE_GAP.mul_f32(1.0 + random.f32());
        } else {
            self.tokens -= PRICE;
        }
    }

    /// Gives back the price of a retry.
    pub(super) fn refund(&mut self) {
        self.tokens = (self.tokens + PRICE).min(MOST_SAVED);
    }

    /// Allows one retry at once, since the cause of the failures may be over.
    pub(super) fn allow_one(&mut self) {
        self.tokens = self.tokens.max(PRICE);
    }

    pub(super) fn retry_succeeded(&mut self) {
        self.tokens = (self.tokens + EARNED).min(MOST_SAVED);
    }

    #[inline]
    pub(super) fn first_attempt_succeeded(&mut self) {
        if self.tokens < RESERVE {
            self.tokens += 1;
        }
    }
}

/// The pace of the retries of all groups that have no budget left.
#[derive(Default)]
pub(super) struct Trickle {
    /// Tokens that successful retries have earned, which speed the trickle up. One group's recovery
    /// suggests that others have recovered too.
    earned: u32,
    next: Duration,
}

impl Trickle {
    pub(super) fn opens_at(&self) -> Duration {
        if self.earned >= PRICE { Duration::ZERO } else { self.next }
    }

    /// `token_gap` is the time that the request budget takes to allow one more request.
    pub(super) fn spend(&mut self, token_gap: Duration, now: Duration) {
        self.earned = self.earned.saturating_sub(PRICE);
        self.next = now + token_gap * PRICE;
    }

    /// Takes note of a new request budget. If the rate has risen, the wait that was set under the
    /// old rate is shortened.
    pub(super) fn budget_changed(&mut self, token_gap: Duration, now: Duration) {
        self.next = self.next.min(now + token_gap * PRICE);
    }

    pub(super) fn retry_succeeded(&mut self) {
        self.earned = (self.earned + EARNED).min(MOST_SAVED);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn spend_all(budget: &mut RetryBudget) -> usize {
        let mut random = Rng::with_seed(1);
        std::iter::from_fn(|| (!budget.is_spent()).then(|| budget.spend(SECOND, &mut random)))
            .count()
    }

    #[test]
    fn a_group_has_four_retries_and_then_one_in_one_to_two_seconds() {
        let mut budget = RetryBudget::default();
        assert_eq!((spend_all(&mut budget), budget.next_trickle()), (4, Duration::ZERO));
        budget.spend(SECOND, &mut Rng::with_seed(1));
        assert!((2 * SECOND..=3 * SECOND).contains(&budget.next_trickle()));
    }

    #[test]
    fn successes_earn_retries_up_to_a_limit() {
        let earned = |count, succeed: fn(&mut RetryBudget)| {
            let mut budget = RetryBudget::default();
            spend_all(&mut budget);
            for _ in 0..count {
                succeed(&mut budget);
            }
            spend_all(&mut budget)
        };
        assert_eq!([3, 1000].map(|count| earned(count, RetryBudget::retry_succeeded)), [6, 32]);
        let first = RetryBudget::first_attempt_succeeded;
        assert_eq!([9, 25, 1000].map(|count| earned(count, first)), [0, 2, 4]);
    }

    #[test]
    fn the_shared_trickle_is_a_tenth_of_the_budget_and_what_successes_earned() {
        let mut trickle = Trickle::default();
        trickle.retry_succeeded();
        let times = [(); 3].map(|()| {
            let time = trickle.opens_at();
            trickle.spend(SECOND / 50, time);
            time
        });
        assert_eq!(times, [Duration::ZERO, Duration::ZERO, SECOND / 5]);
    }
}
