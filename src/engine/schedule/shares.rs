//! Which kind of work gets the next token: the most urgent, with a share for each so that none
//! starves.
//!
//! A first attempt is never braked by the failures of others. So retries rank below all other work,
//! whatever their level, and go ahead of it once in eight grants at most.

use crate::coalesce::{FAIR_SHARE, Level};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Work {
    Retry,
    /// First attempts, the most urgent of which has this level.
    First(Level),
    /// The owner's own requests of this level.
    Permit(Level),
}

impl Work {
    fn number(self) -> usize {
        match self {
            Work::Retry => 0,
            Work::First(_) => 1,
            Work::Permit(level) => 1 + level as usize,
        }
    }

    /// How many grants in a row may pass it over.
    fn patience(self) -> u8 {
        match self {
            Work::Retry => FAIR_SHARE - 1,
            Work::First(_) => 3,
            Work::Permit(_) => 4,
        }
    }

    fn level(self) -> Option<Level> {
        match self {
            Work::Retry => None,
            Work::First(level) | Work::Permit(level) => Some(level),
        }
    }
}

/// How many grants each kind of work has seen go to others since its own last one.
#[derive(Default)]
pub(super) struct Shares([u8; 5]);

impl Shares {
    pub(super) fn choose(&self, waiting: impl Iterator<Item = Work>) -> Option<Work> {
        waiting.max_by_key(|&work| {
            // Among those that are overdue, the one that is most so.
            let overdue = self.0[work.number()].checked_sub(work.patience());
            (overdue, work.level(), work.number())
        })
    }

    #[inline]
    pub(super) fn granted(&mut self, chosen: Work, waiting: impl Iterator<Item = Work>) {
        let before = std::mem::take(&mut self.0);
        // Retries count on while none waits, so that a lone one goes at once.
        for number in waiting.chain([Work::Retry]).map(Work::number) {
            self.0[number] = before[number].saturating_add(1);
        }
        self.0[chosen.number()] = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 800 grants each of these gets.
    fn grants<const N: usize>(waiting: [Work; N]) -> [usize; N] {
        let (mut shares, mut counts) = (Shares::default(), [0; N]);
        for _ in 0..800 {
            let chosen = shares.choose(waiting.into_iter()).unwrap();
            shares.granted(chosen, waiting.into_iter());
            counts[waiting.iter().position(|work| *work == chosen).unwrap()] += 1;
        }
        counts
    }

    #[test]
    fn retries_get_one_grant_in_eight_beside_first_attempts_of_any_level() {
        assert_eq!(grants([Work::First(Level::Normal), Work::Retry]), [700, 100]);
    }

    #[test]
    fn a_permit_goes_ahead_of_its_level_and_neither_starves_the_other() {
        assert_eq!(grants([Work::First(Level::High), Work::Permit(Level::High)]), [200, 600]);
        assert_eq!(grants([Work::First(Level::High), Work::Permit(Level::Normal)]), [640, 160]);
    }

    #[test]
    fn nothing_starves_when_all_kinds_wait() {
        let [critical, high, normal] = [0, 1, 2].map(|at| Work::Permit(Level::ALL[at]));
        let counts = grants([critical, high, normal, Work::First(Level::Normal), Work::Retry]);
        assert!(counts.iter().all(|count| *count >= 80), "{counts:?}");
    }
}
