//! An ordered set that is cheapest when ranks arrive in order and leave from the front.

use super::rank::Rank;
use std::collections::{BTreeSet, VecDeque};

const KEPT_CAPACITY: usize = 64;

#[derive(Default)]
pub(super) struct RankSet {
    /// Sorted. A rank that leaves from the middle is struck out, and neither end ever is.
    run: VecDeque<Rank>,
    struck_out: usize,
    /// The ranks that would have broken the run's order.
    others: BTreeSet<Rank>,
}

impl RankSet {
    pub(super) fn insert(&mut self, rank: Rank) {
        if self.run.back().is_none_or(|last| *last < rank) {
            self.run.push_back(rank);
        } else {
            self.others.insert(rank);
        }
    }

    pub(super) fn remove(&mut self, rank: Rank) {
        if self.run.front() == Some(&rank) {
            self.run.pop_front();
        } else if !self.others.remove(&rank)
            && let Ok(at) = self.run.binary_search(&rank)
        {
            self.run[at] = rank.struck_out();
            self.struck_out += 1;
        }
        while self.run.front().is_some_and(|first| first.is_struck_out()) {
            self.run.pop_front();
            self.struck_out -= 1;
        }
        while self.run.back().is_some_and(|last| last.is_struck_out()) {
            self.run.pop_back();
            self.struck_out -= 1;
        }
        if self.struck_out * 2 > self.run.len() {
            self.run.retain(|rank| !rank.is_struck_out());
            self.struck_out = 0;
        }
        if self.run.capacity() > KEPT_CAPACITY.max(self.run.len() * 8) {
            self.run.shrink_to(KEPT_CAPACITY.max(self.run.len() * 2));
        }
    }

    pub(super) fn first(&self) -> Option<Rank> {
        self.run.front().into_iter().chain(self.others.first()).min().copied()
    }

    pub(super) fn last_first(&self) -> impl Iterator<Item = Rank> {
        let mut run = self.run.iter().rev().filter(|rank| !rank.is_struck_out()).peekable();
        let mut others = self.others.iter().rev().peekable();
        std::iter::from_fn(move || match run.peek() > others.peek() {
            true => run.next().copied(),
            false => others.next().copied(),
        })
    }

    pub(super) fn len(&self) -> usize {
        self.run.len() - self.struck_out + self.others.len()
    }
}
