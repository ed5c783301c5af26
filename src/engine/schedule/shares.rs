//! Decides which kind of work gets the next token of the request budget. Handing out a token is
//! called a grant.
//!
//! The kinds are a key's first attempt, a retry, and a permit, which is a request that the engine's
//! owner makes itself. The work with the most urgent level (Critical, High or Normal) goes first,
//! whatever its kind. Each kind is also sure of a share of the grants, so that no kind starves.
//!
//! How far retries can be trusted depends on how the latest ones went:
//!
//! - Normally a retry goes after the first attempts of its level, and before those of lower levels.
//! - If the last retry succeeded, the trouble is probably over. Retries then go first within their
//!   level, since they have waited longer.
//! - If retries keep failing, a token spent on a retry is probably wasted. Retries then go after
//!   all other work, whatever their level, and get only their share of one grant in eight.

use crate::coalesce::{FAIR_SHARE, Level};

/// After this many failed retries in a row, retries go after all other work, whatever their levels.
const MAX_RETRY_CREDIT: u8 = 8;
/// A success makes up for two failures. So retries keep their levels for as long as a third of them
/// succeed.
const CREDIT_FOR_A_SUCCESS: u8 = 2;

/// A kind of work that is waiting, with the level of the most urgent item of that kind.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Work {
    FirstAttempt(Level),
    Retry(Level),
    /// A request that the engine's owner makes itself. Each level is a kind of its own.
    Permit(Level),
}

impl Work {
    /// The position of this kind of work in [`Shares::passed_over`].
    fn index(self) -> usize {
        match self {
            Work::FirstAttempt(_) => 0,
            Work::Retry(_) => 1,
            Work::Permit(level) => 1 + level as usize,
        }
    }

    /// How many grants in a row may go to other work while this kind waits.
    fn max_passed_over(self) -> u8 {
        match self {
            Work::FirstAttempt(_) => 3,
            Work::Retry(_) => FAIR_SHARE - 1,
            Work::Permit(_) => 4,
        }
    }
}

pub(super) struct Shares {
    /// For each kind of work, how many grants in a row have gone to other kinds while it waited.
    passed_over: [u8; 5],
    /// A failed retry takes one credit, and a successful retry adds `CREDIT_FOR_A_SUCCESS`. At
    /// zero, retries rank last.
    retry_credit: u8,
    has_last_retry_succeeded: bool,
}

impl Shares {
    pub(super) fn new() -> Self {
        Self {
            passed_over: [0; 5],
            retry_credit: MAX_RETRY_CREDIT,
            has_last_retry_succeeded: false,
        }
    }

    pub(super) fn choose(&self, waiting: impl Iterator<Item = Work>) -> Option<Work> {
        waiting.max_by_key(|&work| {
            // `overdue` is `Some` once the work has been passed over as often as it may be. `Some`
            // sorts above `None`, so overdue work goes first.
            let overdue = self.passed_over[work.index()].checked_sub(work.max_passed_over());
            let (level, within_level) = match work {
                Work::Permit(level) => (Some(level), 3),
                Work::Retry(level) if self.has_last_retry_succeeded => (Some(level), 2),
                Work::FirstAttempt(level) => (Some(level), 1),
                Work::Retry(level) if self.retry_credit > 0 => (Some(level), 0),
                Work::Retry(_) => (None, 0),
            };
            (overdue, level, within_level)
        })
    }

    #[inline]
    pub(super) fn granted(&mut self, chosen: Work, waiting: impl Iterator<Item = Work>) {
        let before = std::mem::take(&mut self.passed_over);
        // Retries count as passed over even while no retry is waiting. So a retry that comes after
        // a long time without any is already overdue, and goes at once.
        for index in waiting.chain([Work::Retry(Level::Normal)]).map(Work::index) {
            self.passed_over[index] = before[index].saturating_add(1);
        }
        self.passed_over[chosen.index()] = 0;
    }

    pub(super) fn retry_succeeded(&mut self) {
        self.has_last_retry_succeeded = true;
        self.retry_credit = (self.retry_credit + CREDIT_FOR_A_SUCCESS).min(MAX_RETRY_CREDIT);
    }

    pub(super) fn retry_failed(&mut self) {
        self.has_last_retry_succeeded = false;
        self.retry_credit = self.retry_credit.saturating_sub(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Level::{Critical, High, Normal};
    use Work::{FirstAttempt, Permit, Retry};

    /// How many of 800 grants go to each kind of work in `waiting`.
    fn grants<const N: usize>(shares: &mut Shares, waiting: [Work; N]) -> [usize; N] {
        let mut counts = [0; N];
        shares.passed_over = [0; 5];
        for _ in 0..800 {
            let chosen = shares.choose(waiting.into_iter()).unwrap();
            shares.granted(chosen, waiting.into_iter());
            counts[waiting.iter().position(|work| *work == chosen).unwrap()] += 1;
        }
        counts
    }

    #[test]
    fn a_level_counts_for_more_than_whether_an_attempt_is_the_first() {
        let shares = &mut Shares::new();
        assert_eq!(grants(shares, [FirstAttempt(Normal), Retry(Critical)]), [200, 600]);
        assert_eq!(grants(shares, [FirstAttempt(Critical), Retry(Normal)]), [700, 100]);
    }

    #[test]
    fn within_a_level_retries_go_first_only_after_one_has_succeeded() {
        let shares = &mut Shares::new();
        assert_eq!(grants(shares, [FirstAttempt(High), Retry(High)]), [700, 100]);
        shares.retry_succeeded();
        assert_eq!(grants(shares, [FirstAttempt(High), Retry(High)]), [200, 600]);
    }

    #[test]
    fn retries_that_keep_failing_get_one_grant_in_eight_until_one_succeeds() {
        let shares = &mut Shares::new();
        for _ in 0..MAX_RETRY_CREDIT {
            shares.retry_failed();
        }
        assert_eq!(grants(shares, [FirstAttempt(Normal), Retry(Critical)]), [700, 100]);
        shares.retry_succeeded();
        assert_eq!(grants(shares, [FirstAttempt(Normal), Retry(Critical)]), [200, 600]);
    }

    #[test]
    fn a_permit_goes_ahead_of_its_level_and_neither_starves_the_other() {
        let shares = &mut Shares::new();
        assert_eq!(grants(shares, [FirstAttempt(High), Permit(High)]), [200, 600]);
        assert_eq!(grants(shares, [FirstAttempt(High), Permit(Normal)]), [640, 160]);
    }

    #[test]
    fn nothing_starves_when_all_kinds_wait() {
        let waiting =
            [Permit(Critical), Permit(High), Permit(Normal), FirstAttempt(Normal), Retry(Normal)];
        let counts = grants(&mut Shares::new(), waiting);
        assert!(counts.iter().all(|count| *count >= 80), "{counts:?}");
    }
}
