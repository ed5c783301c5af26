//! The queue's documented behaviour, as a list that is searched.
//!
//! It keeps no count of recent claims, so it judges the queue's choice and does not make its own.

use podstatus::Level;
use std::time::Duration;

const FAIR_SHARE: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum End {
    Complete,
    Retry,
    Defer,
}

/// Changes that are not served: their highest level, and when the first was collected.
#[derive(Clone, Copy)]
struct Work {
    level: Level,
    since: Duration,
}

fn combine(older: Option<Work>, newer: Option<Work>) -> Option<Work> {
    let both = older.zip(newer);
    both.map(|(older, newer)| Work { level: older.level.max(newer.level), ..older })
        .or(older)
        .or(newer)
}

#[derive(Default)]
struct Slot {
    priority: i32,
    first_wait: Option<Duration>,
    value: Option<u32>,
    uncollected: Option<Level>,
    resumed: bool,
    collected: Option<Work>,
    claimed: Option<(Work, Option<u32>)>,
    unfinished: Option<Work>,
    waiting: bool,
    last_claim: Option<Duration>,
    ending: bool,
    closed: bool,
    removed: bool,
}

impl Slot {
    fn level(&self) -> Option<Level> {
        self.collected.filter(|_| self.waiting && !self.removed).map(|work| work.level)
    }

    fn waits_from(&self) -> Option<Duration> {
        let since = self.collected?.since;
        Some(self.last_claim.map_or(self.first_wait.unwrap_or(since), |claim| claim.max(since)))
    }
}

pub(super) struct Model {
    slots: Vec<Slot>,
    claims: usize,
    keeps_served_values: bool,
}

impl Model {
    pub(super) fn new(keeps_served_values: bool) -> Self {
        Self { slots: Vec::new(), claims: 0, keeps_served_values }
    }

    pub(super) fn insert(&mut self, priority: i32, first_wait: Option<Duration>) {
        self.slots.push(Slot { priority, first_wait, ..Slot::default() });
    }

    /// Returns whether it is accepted.
    pub(super) fn publish(&mut self, tag: usize, value: Option<u32>, level: Level) -> bool {
        let slot = &mut self.slots[tag];
        if !slot.closed {
            slot.value = value.or(slot.value);
            slot.uncollected = slot.uncollected.max(Some(level));
        }
        !slot.closed
    }

    pub(super) fn resume(&mut self, tag: usize) {
        self.slots[tag].resumed = true;
    }

    pub(super) fn mark_ending(&mut self, tag: usize) {
        self.slots[tag].ending = true;
    }

    pub(super) fn close(&mut self, tag: usize) {
        self.slots[tag].closed = true;
    }

    /// Returns whether it was there.
    pub(super) fn remove(&mut self, tag: usize) -> bool {
        self.close(tag);
        !std::mem::replace(&mut self.slots[tag].removed, true)
    }

    pub(super) fn is_removed(&self, tag: usize) -> bool {
        self.slots[tag].removed
    }

    pub(super) fn collect(&mut self, now: Duration) {
        for slot in &mut self.slots {
            let new = slot.uncollected.take().map(|level| Work { level, since: now });
            let resumed = std::mem::take(&mut slot.resumed);
            slot.collected = combine(slot.collected, new);
            if slot.claimed.is_none() && (resumed || slot.collected.is_some()) {
                slot.collected = combine(slot.unfinished.take(), slot.collected);
                slot.waiting = slot.collected.is_some();
            }
        }
    }

    pub(super) fn waiting(&self, level: Level) -> usize {
        self.slots.iter().filter(|slot| slot.level() == Some(level)).count()
    }

    /// Panics if it is not this slot's turn. Returns the claim's value, level and time.
    pub(super) fn claim(&mut self, tag: usize, now: Duration) -> (Option<u32>, Level, Duration) {
        self.claims += 1;
        self.judge(&self.slots[tag]);
        let slot = &mut self.slots[tag];
        let work = slot.collected.take().expect("it was judged to be waiting");
        let value = if self.keeps_served_values { slot.value } else { slot.value.take() };
        (slot.claimed, slot.waiting, slot.last_claim) = (Some((work, value)), false, Some(now));
        (value, work.level, work.since)
    }

    fn judge(&self, chosen: &Slot) {
        assert!(chosen.level().is_some(), "claimed a slot that is not waiting");
        for other in self.slots.iter().filter(|slot| slot.level().is_some()) {
            let waited_longer = other.waits_from() < chosen.waits_from();
            if self.claims.is_multiple_of(FAIR_SHARE) {
                assert!(!waited_longer, "the fair share missed the longest waiter");
                continue;
            }
            assert!(other.level() <= chosen.level(), "passed over a higher level");
            let is_critical = chosen.level() == Some(Level::Critical);
            if other.level() < chosen.level() || is_critical && (other.ending || chosen.ending) {
                continue;
            }
            assert!(other.priority <= chosen.priority, "passed over a higher priority");
            // Nothing counts against a slot that was never claimed and cannot have flapped.
            if other.priority == chosen.priority && other.last_claim.is_none() && !is_critical {
                assert!(!waited_longer, "passed over a quiet slot that waited longer");
            }
        }
    }

    pub(super) fn end(&mut self, tag: usize, end: End) {
        let slot = &mut self.slots[tag];
        let (work, value) = slot.claimed.take().expect("a claim ends once");
        if end != End::Complete {
            (slot.unfinished, slot.value) = (Some(work), slot.value.or(value));
        }
        slot.resumed |= end == End::Retry;
    }

    pub(super) fn all_is_served(&self) -> bool {
        let is_served = |slot: &Slot| slot.collected.or(slot.unfinished).is_none();
        self.slots.iter().all(|slot| slot.removed || is_served(slot))
    }
}
