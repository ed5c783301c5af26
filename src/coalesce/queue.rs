//! The consumer's side of all keys.

use super::bell::Bell;
use super::entry::{Entry, micros};
use super::order::{Lane, Lines};
use super::table::Table;
use super::{Cell, Claim, Level, Pick, Placement, ReadBack, Slot, TakeOnly, Turns};
use std::{fmt, time::Duration};

/// A multi-level priority queue of the [`Slot`]s that have something to serve.
///
/// It has any number of producers and one consumer, who holds it by `&mut`. A slot is in it at
/// most once, so its size is bounded by the number of slots however many publishes come.
///
/// # Order
///
/// 1. The higher [`Level`]. At Critical, [ending](Slot::mark_ending) slots and the rest take turns.
/// 2. The higher [priority](Placement::priority).
/// 3. The fewer recent claims, so that flapping slots cannot crowd out a quiet one. Critical
///    publishes that coalesced count too, and each counts half as much after 30 s.
/// 4. The longer wait, which starts when the consumer first collects the change.
///
/// Every eighth claim goes to the longest waiter of any level, so nothing starves.
///
/// # Time
///
/// The queue reads no clock. `now` is the time since any fixed moment of the caller's choice.
/// It must advance, if only by a microsecond a claim, or all waits are equal and a slot can starve.
pub struct ReadyQueue<V, T = (), C = ReadBack<V>> {
    bell: Bell,
    table: Table<Entry<V, T, C>>,
    lines: Lines,
    turns: Turns,
}

impl<V: Send + Sync + 'static, T> ReadyQueue<V, T> {
    /// An empty queue. Producers call `wake` while the consumer is [parked](Self::park).
    pub fn new(wake: impl Fn() + Send + Sync + 'static) -> Self {
        Self::with_any_cell(wake)
    }
}

impl<V: Send + Sync + 'static, T> ReadyQueue<V, T, TakeOnly<V>> {
    /// As [`new`](ReadyQueue::new), for slots with a [`TakeOnly`] cell.
    pub fn take_only(wake: impl Fn() + Send + Sync + 'static) -> Self {
        Self::with_any_cell(wake)
    }
}

impl<V, T, C: Cell<V>> ReadyQueue<V, T, C> {
    pub(crate) fn with_any_cell(wake: impl Fn() + Send + Sync + 'static) -> Self {
        Self {
            bell: Bell::new(Box::new(wake)),
            table: Table::new(),
            lines: Lines::default(),
            turns: Turns::default(),
        }
    }

    /// Adds an empty slot, which stays until it is [removed](Self::remove).
    pub fn insert(&mut self, tag: T, placement: Placement) -> Slot<V, T, C> {
        let make = |page, index| Entry::new(Slot::new(tag, page, index), placement);
        self.table.insert(&self.bell, make).slot.clone()
    }

    /// Closes a slot and drops whatever it had waiting. Returns false if it is not in this queue.
    pub fn remove(&mut self, slot: &Slot<V, T, C>) -> bool {
        let Some(entry) = entry_of(&mut self.table, slot) else {
            return false;
        };
        slot.close();
        entry.unfile(&mut self.lines);
        self.table.remove(slot.0.index).is_some()
    }

    /// Takes the next slot in order, if any is waiting.
    pub fn claim(&mut self, now: Duration) -> Option<Claim<V, T, C>> {
        self.unpark();
        self.collect(now);
        self.claim_collected(now)
    }

    /// Takes note of new publishes, which starts their wait. [`claim`](Self::claim) does this too.
    pub fn collect(&mut self, now: Duration) {
        let (lines, now) = (&mut self.lines, micros(now));
        let answer = |entry: &mut Entry<V, T, C>, level| entry.answer(level, lines, now);
        self.table.take_rung(&mut self.bell, answer);
    }

    /// Has producers call `wake` from now until the next [`claim`](Self::claim).
    ///
    /// Returns whether the consumer may sleep: false if there is something to collect.
    #[must_use = "sleeping after `false` loses a wake-up"]
    pub fn park(&mut self) -> bool {
        self.bell.park()
    }

    /// The number of slots waiting at `level`, as of the last collection.
    pub fn waiting(&self, level: Level) -> usize {
        self.lines.len_at(level)
    }

    /// The number of slots, waiting or not.
    pub fn len(&self) -> usize {
        self.table.len()
    }

    /// Whether there are no slots at all.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Every slot, waiting or not.
    pub fn slots(&self) -> impl Iterator<Item = &Slot<V, T, C>> {
        self.table.iter().map(|entry| &entry.slot)
    }

    pub(crate) fn unpark(&mut self) {
        self.bell.unpark();
    }

    pub(crate) fn waiting_in_all(&self) -> usize {
        self.lines.len()
    }

    pub(crate) fn claim_collected(&mut self, now: Duration) -> Option<Claim<V, T, C>> {
        self.rerank(now);
        let (_, index) = self.turns.choose(std::iter::once(&self.lines), Pick::InOrder)?;
        self.table.get_mut(index)?.claim(&mut self.lines, micros(now))
    }

    /// Takes the next slot in order across several queues, and says which queue it is from.
    pub(crate) fn claim_across(
        queues: &mut [&mut Self],
        turns: &mut Turns,
        pick: Pick,
        now: Duration,
    ) -> Option<(usize, Claim<V, T, C>)> {
        queues.iter_mut().for_each(|queue| queue.rerank(now));
        let (position, index) = turns.choose(queues.iter().map(|queue| &queue.lines), pick)?;
        let queue = &mut queues[position];
        Some((position, queue.table.get_mut(index)?.claim(&mut queue.lines, micros(now))?))
    }

    /// A publish to a waiting slot rings no bell, so its effect on the rank is found at the head.
    fn rerank(&mut self, now: Duration) {
        for _ in 0..self.lines.len() {
            let head = self.lines.first(Lane::Critical);
            let entry = head.and_then(|rank| self.table.get_mut(rank.index()));
            if !entry.is_some_and(|entry| entry.rerank(&mut self.lines, micros(now))) {
                break;
            }
        }
    }

    /// Has a claim that turned out to cost nothing not count against its slot.
    pub(crate) fn refund(&mut self, claim: &Claim<V, T, C>) {
        if let Some(entry) = entry_of(&mut self.table, claim.slot()) {
            entry.refund();
        }
    }

    pub(crate) fn contains(&mut self, slot: &Slot<V, T, C>) -> bool {
        entry_of(&mut self.table, slot).is_some()
    }

    /// When the oldest change that is not yet served was collected. Visits every slot.
    pub(crate) fn oldest_unserved(&self) -> Option<Duration> {
        let since = self.table.iter().filter_map(Entry::unserved_since);
        since.min().map(Duration::from_micros)
    }
}

fn entry_of<'a, V, T, C>(
    table: &'a mut Table<Entry<V, T, C>>,
    slot: &Slot<V, T, C>,
) -> Option<&'a mut Entry<V, T, C>> {
    // An index is reused, and means nothing in another queue.
    table.get_mut(slot.0.index).filter(|entry| entry.slot.id() == slot.id())
}

impl<V, T, C> Drop for ReadyQueue<V, T, C> {
    fn drop(&mut self) {
        for entry in self.table.iter() {
            entry.slot.close();
        }
    }
}

impl<V, T, C> fmt::Debug for ReadyQueue<V, T, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReadyQueue")
            .field("slots", &self.table.len())
            .field("waiting", &self.lines.len())
            .finish_non_exhaustive()
    }
}
