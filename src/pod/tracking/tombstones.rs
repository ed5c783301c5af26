//! The UIDs of the pods that went most recently, in fixed memory.

use crate::object::Moment;
use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};

/// A pod that went longer ago than this many others is found gone by one request.
const CAPACITY: usize = 4096;

pub(super) struct Tombstones {
    hasher: RandomState,
    /// The UID's hash, and the moment at which the pod went.
    stones: VecDeque<(u64, Moment)>,
}

impl Default for Tombstones {
    fn default() -> Self {
        Self { hasher: RandomState::new(), stones: VecDeque::with_capacity(CAPACITY) }
    }
}

impl Tombstones {
    pub(super) fn add(&mut self, uid: &str, went: Moment) {
        if self.stones.len() == CAPACITY {
            self.stones.pop_back();
        }
        self.stones.push_front((self.hasher.hash_one(uid), went));
    }

    pub(super) fn contains(&self, uid: &str) -> bool {
        let hash = self.hasher.hash_one(uid);
        self.stones.iter().any(|(stone, _)| *stone == hash)
    }

    /// For a pod that a request made at `asked` found alive: a restore has brought it back.
    pub(super) fn revive(&mut self, uid: &str, asked: Moment) {
        let hash = self.hasher.hash_one(uid);
        self.stones.retain(|(stone, went)| *stone != hash || *went > asked);
    }
}
