//! What the scheduler can say about itself. `only` names one group, or is `None` for all.

use super::group::{Counts, Group, GroupId};
use super::places::Admission;
use super::settle::OUTAGE_KEYS;
use super::thresholds::Among;
use super::{Scheduler, Wait};
use crate::coalesce::{Cell, Entry, Level};
use crate::engine::progress::Keyed;
use crate::engine::{Delay, Slot, Stats};
use std::time::Duration;

impl Counts {
    pub(super) fn add(&mut self, other: &Self) {
        for (level, histogram) in other.latency.iter().flat_map(|latency| latency.iter()) {
            self.latency.get_or_insert_default().at(level).add(histogram);
        }
        self.panics += other.panics;
        self.dropped += other.dropped;
    }
}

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

    /// For a group other than the default one, this visits no other group's keys.
    fn entries_in(&self, only: Option<GroupId>) -> impl Iterator<Item = &Entry<V, Keyed<K>, C>> {
        let members = only.and_then(|id| self.group(id)?.members.as_ref());
        let members = members.into_iter().flatten().filter_map(|key| self.entries.at(*key));
        only.is_none().then(|| self.entries.iter()).into_iter().flatten().chain(members)
    }

    pub(in crate::engine) fn stats(&self, only: Option<GroupId>, now: Duration) -> Stats {
        let mut counts = if only.is_none() { self.departed.clone() } else { Counts::default() };
        let mut stats = Stats::default();
        let all = only.is_none().then(|| self.tree.groups.iter().map(|(_, group)| &**group));
        // Work that may be dropped must not raise an alarm about the rest.
        let counts_here = |group: &Group| only.is_some() || !group.config.is_background;
        for group in all.into_iter().flatten().chain(only.and_then(|id| self.group(id))) {
            if !counts_here(group) {
                counts.dropped += group.counts.dropped;
                continue;
            }
            stats.in_flight += group.in_flight[Among::All as usize] as usize;
            stats.in_outage |= group.newly_failing >= OUTAGE_KEYS;
            counts.add(&group.counts);
        }
        let counted = |entry: &&Entry<_, _, _>| counts_here(self.tree.group_of(entry.section));
        for entry in self.entries_in(only).filter(counted) {
            stats.keys += 1;
            let Some((level, since)) = entry.unserved_level().zip(entry.unserved_since()) else {
                continue;
            };
            let age = now.saturating_sub(Duration::from_micros(since));
            stats.oldest_unconfirmed = stats.oldest_unconfirmed.max(Some(age));
            let key = entry.slot.index();
            if self.awaits_retry(entry) {
                stats.backing_off += 1;
            } else if self.waits.get(key) == Some(&Wait::Linger) {
                stats.lingering += 1;
            } else if entry.is_filed() || self.blocked.contains(&key) {
                *stats.waiting.at(level) += 1;
            }
        }
        let latency = *counts.latency.unwrap_or_default();
        Stats { latency, panics: counts.panics, dropped: counts.dropped, ..stats }
    }

    fn awaits_retry(&self, entry: &Entry<V, Keyed<K>, C>) -> bool {
        let group = self.tree.flows[entry.section as usize].group;
        self.failed.get(&(group, entry.slot.index())).is_some_and(|failed| failed.claim.is_some())
    }

    /// The level at which a key waits and what it waits for, unless it has nothing to write.
    pub(in crate::engine) fn delay(
        &self,
        slot: &Slot<K, V, C>,
        now: Duration,
    ) -> Option<(Level, Delay)> {
        let entry = self.entries.of(slot)?;
        let (level, is_retry) = (entry.unserved_level()?, self.awaits_retry(entry));
        let group = self.tree.group_of(entry.section);
        let flow = &self.tree.flows[entry.section as usize];
        let (scope, pool) =
            (&self.tree.scopes[flow.scope as usize], &self.tree.tiers[group.tier()].pool);
        let has_place =
            scope.window_has_room() && Admission::new(group, pool, is_retry).admits(scope, flow);
        let is_unpaid = is_retry && group.retry_budget.is_spent();
        let delay = match self.waits.get(slot.index()) {
            _ if slot.is_claimed() && !is_retry => Delay::InFlight,
            Some(Wait::Linger) => Delay::Linger,
            _ if self.blocked.contains(&slot.index()) => Delay::InFlight,
            _ if !is_retry && !entry.is_filed() => Delay::Deferred,
            _ if scope.window.is_some_and(|window| window.is_paused(now)) => Delay::Paused,
            Some(Wait::Backoff) => Delay::Backoff,
            _ if group.is_held => Delay::Held,
            _ if is_unpaid && group.newly_failing >= OUTAGE_KEYS => Delay::Outage,
            _ if is_unpaid => Delay::RetryBudget,
            _ if !has_place => Delay::MaxInFlight,
            _ => Delay::Budget,
        };
        Some((level, delay))
    }
}
