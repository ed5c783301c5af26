//! The queue from which the consumer takes the next slot to serve.

use super::entries::Entries;
use super::rank::micros;
use super::wait_list::{Band, Turns, WaitList};
use super::{Cell, Claim, Level, Placement, ReadBack, Slot, TakeOnly};
use std::{fmt, time::Duration};

/// A multi-level priority queue of the [`Slot`]s that have something to serve.
///
/// The queue has any number of producers and one consumer, who holds it by `&mut`. A slot is in the
/// queue at most once, so the queue's size is bounded by the number of slots, however many
/// publishes come. The consumer serves a slot by taking a claim on it.
///
/// # Order
///
/// 1. The higher [`Level`]. At Critical, slots that are [marked as ending](Slot::mark_ending), such
///    as those of pods that are being deleted, take turns with the rest. So a mass deletion does not
///    hold up other urgent changes.
/// 2. The higher [priority](Placement::priority).
/// 3. The slot with fewer recent claims, so that flapping slots cannot crowd out a quiet slot. A
///    Critical publish to a waiting slot counts like a claim. The count halves every 30 s.
/// 4. The longer wait, which starts when the consumer first collects the change.
///
/// Every eighth claim goes to the longest waiter of any level, so nothing starves.
///
/// # Time
///
/// The queue reads no clock. `now` is the time since any fixed moment of the caller's choice. `now`
/// must advance, if only by a microsecond for each claim. Otherwise all waits are equal and a slot
/// can starve.
pub struct ReadyQueue<V, T = (), C = ReadBack<V>> {
    entries: Entries<V, T, C>,
    waiting: WaitList,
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
        Self { entries: Entries::new(wake), waiting: WaitList::default(), turns: Turns::default() }
    }

    /// Adds an empty slot, which stays until it is [removed](Self::remove).
    pub fn insert(&mut self, tag: T, placement: Placement) -> Slot<V, T, C> {
        self.entries.insert(0, tag, placement)
    }

    /// Closes a slot and drops whatever it had waiting. Returns false if the slot is not in this
    /// queue.
    pub fn remove(&mut self, slot: &Slot<V, T, C>) -> bool {
        let Some(entry) = self.entries.of_mut(slot) else {
            return false;
        };
        entry.remove_from(&mut self.waiting);
        self.entries.remove(slot.index());
        true
    }

    /// Takes the next slot in order, if any is waiting.
    pub fn claim(&mut self, now: Duration) -> Option<Claim<V, T, C>> {
        self.entries.unpark();
        self.collect(now);
        // A Critical publish to a slot that is already waiting lowers the slot's rank, but does not
        // notify us. So we work out a slot's rank again when it reaches the head of the queue.
        for _ in 0..self.waiting.len() {
            let head = self.waiting.first(Band::Critical);
            let entry = head.and_then(|rank| self.entries.at_mut(rank.index()));
            if !entry.is_some_and(|entry| entry.rerank(&mut self.waiting, micros(now))) {
                break;
            }
        }
        let (band, rank) = self.turns.choose(|pick| self.waiting.head(pick))?;
        self.turns.served(band);
        let entry = self.entries.at_mut(rank.index())?;
        entry.remove_from(&mut self.waiting);
        Some(entry.claim(band.level(), micros(now)))
    }

    /// Takes note of new publishes, which starts their wait. [`claim`](Self::claim) does this too.
    pub fn collect(&mut self, now: Duration) {
        let now = micros(now);
        self.entries.take_notified(|entry, notified| {
            if let Some(band) = entry.on_notify(notified, now) {
                entry.add_to(band, &mut self.waiting, now);
            }
        });
    }

    /// Asks producers to call `wake` from now until the next [`claim`](Self::claim).
    ///
    /// Returns whether the consumer may sleep: false if there is something to collect.
    #[must_use = "sleeping after `false` loses a wake-up"]
    pub fn park(&mut self) -> bool {
        self.entries.park()
    }

    /// The number of slots waiting at `level`, as of the last collection.
    pub fn waiting(&self, level: Level) -> usize {
        self.waiting.len_at(level)
    }

    /// The number of slots, waiting or not.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether there are no slots at all.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl<V, T, C> fmt::Debug for ReadyQueue<V, T, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReadyQueue")
            .field("slots", &self.entries.len())
            .field("waiting", &self.waiting.len())
            .finish_non_exhaustive()
    }
}
