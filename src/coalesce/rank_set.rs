//! An ordered set that is cheapest when ranks arrive in order and leave from the front.

use super::rank::Rank;
use std::collections::{BTreeSet, VecDeque};

/// `run` is never shrunk below this capacity, so that a small set does not keep reallocating.
const KEPT_CAPACITY: usize = 64;

#[derive(Default)]
pub(super) struct RankSet {
    /// The ranks that arrived in ascending order. A rank that is removed from the middle stays as a
    /// tombstone, so that no other rank has to move. The first and last are never tombstones.
    run: VecDeque<Rank>,
    tombstones: usize,
    /// The ranks that would have broken the run's order.
    others: BTreeSet<Rank>,
}

impl RankSet {
    #[inline]
    pub(super) fn insert(&mut self, rank: Rank) {
        if self.run.back().is_none_or(|last| *last < rank) {
            self.run.push_back(rank);
        } else {
            self.others.insert(rank);
        }
    }

    #[inline]
    pub(super) fn remove(&mut self, rank: Rank) {
        if self.run.front() == Some(&rank) {
            self.run.pop_front();
        } else {
            self.remove_from_within(rank);
        }
        if self.tombstones > 0 {
            self.drop_tombstones();
        }
        if self.run.capacity() > KEPT_CAPACITY.max(self.run.len() * 8) {
            self.run.shrink_to(KEPT_CAPACITY.max(self.run.len() * 2));
        }
    }

    fn remove_from_within(&mut self, rank: Rank) {
        if !self.others.remove(&rank)
            && let Ok(at) = self.run.binary_search(&rank)
        {
            self.run[at] = rank.tombstone();
            self.tombstones += 1;
        }
    }

    /// Drops the tombstones at either end, and drops all tombstones once they make up more than
    /// half of `run`.
    fn drop_tombstones(&mut self) {
        while self.run.front().is_some_and(|first| first.is_tombstone()) {
            self.run.pop_front();
            self.tombstones -= 1;
        }
        while self.run.back().is_some_and(|last| last.is_tombstone()) {
            self.run.pop_back();
            self.tombstones -= 1;
        }
        if self.tombstones * 2 > self.run.len() {
            self.run.retain(|rank| !rank.is_tombstone());
            self.tombstones = 0;
        }
    }

    #[inline]
    pub(super) fn first(&self) -> Option<Rank> {
        match (self.run.front(), self.others.first()) {
            (Some(first), Some(other)) => Some(*first.min(other)),
            (first, other) => first.or(other).copied(),
        }
    }

    pub(super) fn last(&self) -> Option<Rank> {
        self.run.back().max(self.others.last()).copied()
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.run.len() - self.tombstones + self.others.len()
    }
}
