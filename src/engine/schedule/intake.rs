//! Files the keys that have become ready: by a publish, or by the end of a wait.

use super::order::Heads;
use super::{Branch, Scheduler, Wait};
use crate::coalesce::{Cell, Level, micros};
use crate::engine::Slot;
use std::time::Duration;

impl<K, V, C: Cell<V>> Scheduler<K, V, C> {
    /// Takes in the new publishes, and the waits that are over.
    pub(in crate::engine) fn collect(&mut self, now: Duration) {
        while let Some((key, wait)) = self.waits.take_due(now) {
            self.end_wait(key, wait, now);
        }
        while let Some((branch, ())) = self.reviews.take_due(now) {
            match branch {
                Branch::Group(number) => _ = self.tree.group_mut(number),
                Branch::Scope(number) => self.review_window(number, now),
            }
        }
        self.take_rings(now);
    }

    fn end_wait(&mut self, key: u32, wait: Wait, now: Duration) {
        let Some(entry) = self.entries.at(key) else {
            return;
        };
        match wait {
            Wait::Backoff => self.file_retry(key),
            Wait::Linger | Wait::Deferral => entry.slot.resume(),
            Wait::AnotherTurn => _ = self.file_last(key, now),
        }
    }

    /// Gives a key a turn that no change called for. It is routine and ranks last, so that any
    /// number of them delays no change by much.
    fn file_last(&mut self, key: u32, now: Duration) -> Option<()> {
        let entry = self.entries.at_mut(key)?;
        // It fails only during a shutdown, when no more is to be written.
        entry.slot.touch(Level::Normal).ok()?;
        let lane = entry.on_ring(Some(Level::Normal), micros(now))?;
        entry.file_last(lane, &mut self.tree.waiting_mut(entry.section).first);
        Some(())
    }

    /// Has the scope looked at again when its window next changes, or drops a window that is over.
    pub(super) fn review_window(&mut self, number: u32, now: Duration) {
        let scope = self.tree.scope_mut(number);
        match scope.window.and_then(|window| window.next_change(now)) {
            Some(time) => self.reviews.set(Branch::Scope(number), time, ()),
            None => scope.users -= u32::from(scope.window.take().is_some()),
        }
    }

    fn take_rings(&mut self, now: Duration) {
        let (mut changed_while_claimed, now_micros) = (Vec::new(), micros(now));
        self.entries.take_rung(|entry, rung| {
            let key = entry.slot.index();
            let Some(lane) = entry.on_ring(rung, now_micros) else {
                changed_while_claimed.extend((!self.failed.is_empty()).then_some(key));
                return;
            };
            let config = &self.tree.group_of(entry.section).config;
            let since = || entry.unserved_since().map_or(now, Duration::from_micros);
            if config.is_background && self.background.get(key).is_none() {
                self.background.set(key, since(), ());
            }
            let may_linger = !config.linger.is_zero() && lane.level() < Level::Critical;
            if may_linger && !entry.is_filed() && !entry.slot.tag().is_awaited() {
                let end = since().saturating_add(config.linger);
                if now < end {
                    return self.waits.set(key, end, Wait::Linger);
                }
            }
            if !self.blocked.contains(&key) {
                // Whatever else it was waiting for, this turn will see to it.
                self.waits.take(key);
                entry.file(lane, &mut self.tree.waiting_mut(entry.section).first, now_micros);
            }
        });
        // The change may have raised the level of a retry.
        for key in changed_while_claimed {
            if self.unfile(key) {
                self.file_retry(key);
            }
        }
    }

    /// Has a key that failed wait among its flow's retries.
    pub(super) fn file_retry(&mut self, key: u32) {
        let Some(entry) = self.entries.at(key) else {
            return;
        };
        let group = self.tree.flows[entry.section as usize].group;
        let Some(failed) = self.failed.get_mut(&(group, key)) else {
            return;
        };
        if let Some(claim) = &failed.claim {
            let urgency = (entry.unserved_level().unwrap_or(claim.level()), entry.priority());
            let times = (micros(claim.since()), micros(failed.failed_at));
            let heads = Heads::of_retry(key, urgency, failed.failures, times);
            self.tree.waiting_mut(entry.section).retries.refile(key, &mut failed.filed, heads);
        }
    }

    /// Takes a key out of its flow's first attempts or retries. Returns whether it was among them.
    pub(super) fn unfile(&mut self, key: u32) -> bool {
        let Some(entry) = self.entries.at_mut(key) else {
            return false;
        };
        if entry.is_filed() {
            entry.unfile(&mut self.tree.waiting_mut(entry.section).first);
            return true;
        }
        let group = self.tree.flows[entry.section as usize].group;
        let failed = self.failed.get_mut(&(group, key)).filter(|failed| !failed.filed.is_empty());
        failed.is_some_and(|failed| {
            let retries = &mut self.tree.waiting_mut(entry.section).retries;
            retries.refile(key, &mut failed.filed, Heads::default());
            true
        })
    }

    /// The background key that has waited longest, if too many wait. The caller is to remove it.
    pub(in crate::engine) fn next_to_drop(&mut self) -> Option<Slot<K, V, C>> {
        if self.background.len() <= self.max_background {
            return None;
        }
        let (key, ()) = self.background.take_due(Duration::MAX)?;
        let entry = self.entries.at(key)?;
        let group = self.tree.flows[entry.section as usize].group;
        self.tree.group_mut(group).counts.dropped += 1;
        Some(entry.slot.clone())
    }
}
