//! The UIDs of the pods that went most recently, in fixed memory.

use super::sightings::SourceId;
use crate::object::Moment;
use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};

/// A pod that went longer ago than this many others is found gone by one request.
const CAPACITY: usize = 4096;

pub(super) struct Tombstones<T> {
    hasher: RandomState,
    /// The UID's hash, and what is noted of the pod. Newest first.
    stones: VecDeque<(u64, T)>,
}

impl<T> Default for Tombstones<T> {
    fn default() -> Self {
        Self { hasher: RandomState::new(), stones: VecDeque::with_capacity(CAPACITY) }
    }
}

impl<T> Tombstones<T> {
    pub(super) fn add(&mut self, uid: &str, note: T) {
        if self.stones.len() == CAPACITY {
            self.stones.pop_back();
        }
        self.stones.push_front((self.hasher.hash_one(uid), note));
    }

    pub(super) fn get(&self, uid: &str) -> Option<&T> {
        let hash = self.hasher.hash_one(uid);
        self.stones.iter().find(|(stone, _)| *stone == hash).map(|(_, note)| note)
    }

    pub(super) fn contains(&self, uid: &str) -> bool {
        self.get(uid).is_some()
    }

    pub(super) fn get_mut(&mut self, uid: &str) -> Option<&mut T> {
        let hash = self.hasher.hash_one(uid);
        self.stones.iter_mut().find(|(stone, _)| *stone == hash).map(|(_, note)| note)
    }

    pub(super) fn remove(&mut self, uid: &str) {
        let hash = self.hasher.hash_one(uid);
        self.stones.retain(|(stone, _)| *stone != hash);
    }
}

/// How the writer learned that a pod is gone.
pub(super) struct Departure {
    pub(super) at: Moment,
    /// The last watch that showed it go, if one has.
    pub(super) shown_by: Option<SourceId>,
}
