//! Things that wait for a time, at most one for each key.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub(super) struct Timers<T> {
    by_key: BTreeMap<usize, (Duration, T)>,
    by_time: BTreeSet<(Duration, usize)>,
}

impl<T> Default for Timers<T> {
    fn default() -> Self {
        Self { by_key: BTreeMap::new(), by_time: BTreeSet::new() }
    }
}

impl<T> Timers<T> {
    pub(super) fn len(&self) -> usize {
        self.by_key.len()
    }

    pub(super) fn next_deadline(&self) -> Option<Duration> {
        self.by_time.first().map(|(deadline, _)| *deadline)
    }

    pub(super) fn contains(&self, key: usize) -> bool {
        self.by_key.contains_key(&key)
    }

    pub(super) fn set(&mut self, key: usize, deadline: Duration, value: T) {
        self.take(key);
        self.by_key.insert(key, (deadline, value));
        self.by_time.insert((deadline, key));
    }

    pub(super) fn take(&mut self, key: usize) -> Option<T> {
        let (deadline, value) = self.by_key.remove(&key)?;
        self.by_time.remove(&(deadline, key));
        Some(value)
    }

    pub(super) fn take_due(&mut self, now: Duration) -> Option<T> {
        let (_, key) = self.by_time.first().filter(|(deadline, _)| *deadline <= now)?;
        self.take(*key)
    }

    /// Moves the first `count` timers to the time that `sooner` gives for each.
    pub(super) fn advance(&mut self, count: usize, sooner: impl Fn(&T) -> Duration) {
        let keys: Vec<_> = self.by_time.iter().take(count).map(|(_, key)| *key).collect();
        for key in keys {
            if let Some(value) = self.take(key) {
                self.set(key, sooner(&value), value);
            }
        }
    }
}
