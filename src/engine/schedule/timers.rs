//! A set of timers. Each has a name `N` and a value `T`, and setting a name again replaces its
//! timer.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub(super) struct Timers<N, T> {
    by_name: BTreeMap<N, (Duration, T)>,
    by_time: BTreeSet<(Duration, N)>,
}

impl<N, T> Default for Timers<N, T> {
    fn default() -> Self {
        Self { by_name: BTreeMap::new(), by_time: BTreeSet::new() }
    }
}

impl<N: Copy + Ord, T> Timers<N, T> {
    pub(super) fn next_deadline(&self) -> Option<Duration> {
        self.by_time.first().map(|(deadline, _)| *deadline)
    }

    pub(super) fn get(&self, name: N) -> Option<&T> {
        self.by_name.get(&name).map(|(_, value)| value)
    }

    /// When the timer of this name is due, if it has this value.
    #[inline]
    pub(super) fn deadline_of(&self, name: N, value: &T) -> Option<Duration>
    where
        T: PartialEq,
    {
        let (deadline, found) = self.by_name.get(&name)?;
        (found == value).then_some(*deadline)
    }

    pub(super) fn set(&mut self, name: N, deadline: Duration, value: T) {
        self.take(name);
        self.by_name.insert(name, (deadline, value));
        self.by_time.insert((deadline, name));
    }

    #[inline]
    pub(super) fn take(&mut self, name: N) -> Option<T> {
        // Most of the time there are no timers, and this check saves the call to `remove`.
        if self.by_name.is_empty() {
            return None;
        }
        let (deadline, value) = self.by_name.remove(&name)?;
        self.by_time.remove(&(deadline, name));
        Some(value)
    }

    pub(super) fn take_due(&mut self, now: Duration) -> Option<(N, T)> {
        let &(_, name) = self.by_time.first().filter(|(deadline, _)| *deadline <= now)?;
        Some((name, self.take(name)?))
    }
}
