//! Remembers the UIDs of the pods that went most recently, in fixed memory and with look-ups in
//! constant time.
//!
//! The entries are numbered as they come, and kept in a ring. Entries whose hashes fall in one
//! bucket are chained from the newest to the oldest, as in the window of an LZ77 compressor.
//! Nothing is ever unlinked: a chain simply ends at the first number that the ring has overwritten.

use std::hash::{BuildHasher, RandomState};

/// How many pods are remembered. Forgetting an older pod is safe: if that pod is tracked again, one
/// request finds out that it is gone.
const CAPACITY: usize = 4096;

pub(super) struct Tombstones<T> {
    hasher: RandomState,
    ring: Vec<Tombstone<T>>,
    /// For each bucket, the number of its newest entry. Numbers begin at 1, so 0 stands for none.
    newest: Box<[u64]>,
    last_number: u64,
}

struct Tombstone<T> {
    uid_hash: u64,
    /// The number of the next older entry in the same bucket.
    older: u64,
    /// What the caller recorded about the pod. `None` once the entry is removed.
    note: Option<T>,
}

impl<T> Default for Tombstones<T> {
    fn default() -> Self {
        Self {
            hasher: RandomState::new(),
            ring: Vec::with_capacity(CAPACITY),
            newest: vec![0; CAPACITY].into(),
            last_number: 0,
        }
    }
}

fn wrap(number: u64) -> usize {
    (number % CAPACITY as u64) as usize
}

impl<T> Tombstones<T> {
    /// Records `note` for the pod, in place of any earlier note of the same pod.
    pub(super) fn add(&mut self, uid: &str, note: T) {
        self.remove(uid);
        let (uid_hash, position) = (self.hasher.hash_one(uid), wrap(self.last_number));
        self.last_number += 1;
        let older = std::mem::replace(&mut self.newest[wrap(uid_hash)], self.last_number);
        let entry = Tombstone { uid_hash, older, note: Some(note) };
        match self.ring.get_mut(position) {
            Some(oldest) => *oldest = entry,
            None => self.ring.push(entry),
        }
    }

    pub(super) fn get(&self, uid: &str) -> Option<&T> {
        self.ring[self.position(uid)?].note.as_ref()
    }

    pub(super) fn contains(&self, uid: &str) -> bool {
        self.get(uid).is_some()
    }

    pub(super) fn get_mut(&mut self, uid: &str) -> Option<&mut T> {
        let position = self.position(uid)?;
        self.ring[position].note.as_mut()
    }

    pub(super) fn remove(&mut self, uid: &str) {
        if let Some(position) = self.position(uid) {
            self.ring[position].note = None;
        }
    }

    /// The position in `ring` of the pod's newest entry.
    fn position(&self, uid: &str) -> Option<usize> {
        let uid_hash = self.hasher.hash_one(uid);
        let overwritten = self.last_number.saturating_sub(CAPACITY as u64);
        let mut number = self.newest[wrap(uid_hash)];
        while number > overwritten {
            let position = wrap(number - 1);
            if self.ring[position].uid_hash == uid_hash {
                return Some(position);
            }
            number = self.ring[position].older;
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::HashMap;

    #[test]
    fn exactly_the_latest_notes_of_the_last_pods_are_found() {
        let mut rng = fastrand::Rng::with_seed(0);
        let (mut tombstones, mut expected) = (Tombstones::default(), HashMap::new());
        for number in 0..4 * CAPACITY {
            let [added, removed, asked] = [(); 3].map(|()| rng.usize(..3 * CAPACITY).to_string());
            tombstones.add(&added, number);
            expected.insert(added, number);
            if number % 8 == 0 {
                tombstones.remove(&removed);
                expected.remove(&removed);
            }
            let recent = expected.get(&asked).filter(|added_at| number - **added_at < CAPACITY);
            assert_eq!(tombstones.get(&asked), recent);
        }
    }
}
