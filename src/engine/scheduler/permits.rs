//! One group's waits for a permit. They take their turns apart from its keys, and apart for each
//! level, so that neither its writes nor its heartbeats push its other requests back.

use crate::Level;
use std::collections::BTreeSet;

/// Most urgent first. Ids rise with time.
#[derive(Default)]
pub(super) struct Permits([Queue; 3]);

#[derive(Default)]
struct Queue {
    ids: BTreeSet<u64>,
    /// The newest id there was at its last grant.
    last_granted: u64,
}

impl Permits {
    fn at(&mut self, level: Level) -> &mut Queue {
        &mut self.0[Level::Critical as usize - level as usize]
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.iter().all(|queue| queue.ids.is_empty())
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = u64> {
        self.0.iter().flat_map(|queue| queue.ids.iter().copied())
    }

    /// By the longest wait, which each grant starts anew, so that groups take turns.
    pub(super) fn places(&self) -> [Option<u64>; 3] {
        self.0.each_ref().map(|queue| Some(queue.last_granted.max(*queue.ids.first()?)))
    }

    pub(super) fn insert(&mut self, level: Level, id: u64) {
        self.at(level).ids.insert(id);
    }

    pub(super) fn remove(&mut self, level: Level, id: u64) {
        self.at(level).ids.remove(&id);
    }

    pub(super) fn grant(&mut self, level: Level, newest_id: u64) -> Option<u64> {
        self.at(level).last_granted = newest_id;
        self.at(level).ids.pop_first()
    }
}
