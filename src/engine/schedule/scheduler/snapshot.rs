//! Reads the scheduler's state without changing it: its keys, its statistics, and why a key waits.
//!
//! A parameter named `only` selects one group of keys, such as the pods of one node. `None` selects
//! all groups.

use super::{KeyTimer, Scheduler};
use crate::coalesce::{Cell, Entry, Level};
use crate::engine::progress::KeyState;
use crate::engine::schedule::group::{GroupCounters, GroupId, GroupState};
use crate::engine::schedule::limits::LimitCheck;
use crate::engine::schedule::thresholds::Counted;
use crate::engine::{Delay, Slot, Stats};
use std::time::Duration;

impl<K, V, C: Cell<V>> Scheduler<K, V, C> {
    pub(in crate::engine) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(in crate::engine) fn slots(
        &self,
        only: Option<GroupId>,
    ) -> impl Iterator<Item = &Slot<K, V, C>> {
        self.entries_in(only).map(|entry| &entry.slot)
    }

    /// The entries of the selected keys. If `only` names a group, the keys of other groups are not
    /// visited.
    fn entries_in(&self, only: Option<GroupId>) -> impl Iterator<Item = &Entry<V, KeyState<K>, C>> {
        let all = only.is_none().then(|| self.entries.iter());
        let keys_of_one = only.and_then(|id| self.group(id)?.keys.as_ref());
        let of_one = keys_of_one.into_iter().flatten().filter_map(|key| self.entries.at(*key));
        all.into_iter().flatten().chain(of_one)
    }

    pub(in crate::engine) fn stats(&self, only: Option<GroupId>, now: Duration) -> Stats {
        let (groups, mut counters): (Vec<&GroupState>, _) = match only {
            Some(id) => (self.group(id).into_iter().collect(), GroupCounters::default()),
            None => {
                let all = self.tree.groups.iter().map(|(_, group)| &**group);
                (all.collect(), self.removed_counters.clone())
            }
        };
        let mut stats = Stats::default();
        for group in groups {
            stats.in_flight += group.in_flight[Counted::All as usize] as usize;
            stats.in_outage |= group.is_in_outage();
            counters.add(&group.counters);
        }
        for entry in self.entries_in(only) {
            stats.keys += 1;
            let Some((level, since)) = entry.unserved_level().zip(entry.unserved_since()) else {
                continue;
            };
            let age = now.saturating_sub(Duration::from_micros(since));
            stats.oldest_unconfirmed = stats.oldest_unconfirmed.max(Some(age));
            let key = entry.slot.index();
            if self.awaits_retry(entry) {
                stats.backing_off += 1;
            } else if self.key_timers.get(key) == Some(&KeyTimer::Linger) {
                stats.lingering += 1;
            } else if entry.is_listed() || self.blocked.contains(&key) {
                *stats.waiting.at(level) += 1;
            }
        }
        Stats { latency: *counters.latency.unwrap_or_default(), panics: counters.panics, ..stats }
    }

    fn awaits_retry(&self, entry: &Entry<V, KeyState<K>, C>) -> bool {
        let group = self.tree.flows[entry.list as usize].group;
        self.failed.get(&(group, entry.slot.index())).is_some_and(|failed| failed.claim.is_some())
    }

    /// The level (the urgency) at which a key waits, and what it waits for. Returns `None` if the
    /// key has nothing to write.
    pub(in crate::engine) fn delay(
        &self,
        slot: &Slot<K, V, C>,
        now: Duration,
    ) -> Option<(Level, Delay)> {
        let entry = self.entries.of(slot)?;
        let (level, is_retry) = (entry.unserved_level()?, self.awaits_retry(entry));
        let group = self.tree.group_of(entry.list);
        let flow = &self.tree.flows[entry.list as usize];
        let scope = &self.tree.scopes[flow.scope as usize];
        let has_room = scope.window_has_room()
            && LimitCheck::new(group, &self.tree.shared.pool, is_retry).allows(scope, flow);
        let is_unpaid = is_retry && group.retry_budget.is_spent();
        let delay = match self.key_timers.get(slot.index()) {
            _ if slot.is_claimed() && !is_retry => Delay::InFlight,
            Some(KeyTimer::Linger) => Delay::Linger,
            _ if self.blocked.contains(&slot.index()) => Delay::InFlight,
            _ if !is_retry && !entry.is_listed() => Delay::Deferred,
            _ if scope.window.is_some_and(|window| window.is_paused(now)) => Delay::Paused,
            Some(KeyTimer::Backoff) => Delay::Backoff,
            _ if group.is_held => Delay::Held,
            _ if is_unpaid && group.is_in_outage() => Delay::Outage,
            _ if is_unpaid => Delay::RetryBudget,
            _ if !has_room => Delay::MaxInFlight,
            _ => Delay::Budget,
        };
        Some((level, delay))
    }
}
