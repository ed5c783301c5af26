//! All slots of one consumer, with the bitmap through which they notify the consumer. A slot holds
//! the latest value of one key, and its entry is what the consumer knows about it. The order in
//! which slots are served is left to the user of this type.

use super::entry::Entry;
use super::ready_bitmap::ReadyBitmap;
use super::table::Table;
use super::{Cell, Level, Placement, Slot};

pub(crate) struct Entries<V, T, C> {
    bitmap: ReadyBitmap,
    table: Table<Entry<V, T, C>>,
}

impl<V, T, C: Cell<V>> Entries<V, T, C> {
    /// Producers call `wake` while the consumer is [parked](Self::park).
    pub(crate) fn new(wake: impl Fn() + Send + Sync + 'static) -> Self {
        Self { bitmap: ReadyBitmap::new(Box::new(wake)), table: Table::new() }
    }

    /// `list` is the caller's own number for the wait list that the slot belongs in.
    pub(crate) fn insert(&mut self, list: u32, tag: T, at: Placement) -> Slot<V, T, C> {
        let make = |page, index| Entry::new(Slot::new(tag, page, index), list, at);
        self.table.insert(&self.bitmap, make).slot.clone()
    }

    /// Removes and closes the slot at `index`. The slot must not be in a wait list.
    pub(crate) fn remove(&mut self, index: u32) {
        if let Some(entry) = self.table.remove(index) {
            entry.slot.close();
        }
    }

    /// Clears the bitmap, and visits each entry that was notified, with its highest level.
    pub(crate) fn take_notified(&mut self, visit: impl FnMut(&mut Entry<V, T, C>, Option<Level>)) {
        self.table.take_notified(&mut self.bitmap, visit);
    }

    /// Asks producers to call `wake` from now on. Returns false if there is a notification to take
    /// first, in which case the consumer must not sleep.
    pub(crate) fn park(&mut self) -> bool {
        self.bitmap.park()
    }

    pub(crate) fn unpark(&mut self) {
        self.bitmap.unpark();
    }
}

impl<V, T, C> Entries<V, T, C> {
    pub(crate) fn len(&self) -> usize {
        self.table.len()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Entry<V, T, C>> {
        self.table.iter()
    }

    #[inline]
    pub(crate) fn at(&self, index: u32) -> Option<&Entry<V, T, C>> {
        self.table.get(index)
    }

    #[inline]
    pub(crate) fn at_mut(&mut self, index: u32) -> Option<&mut Entry<V, T, C>> {
        self.table.get_mut(index)
    }

    /// The entry of `slot`, or `None` if the slot was removed or belongs to another consumer. The
    /// index alone cannot tell, since indexes are reused and each consumer has its own.
    #[inline]
    pub(crate) fn of(&self, slot: &Slot<V, T, C>) -> Option<&Entry<V, T, C>> {
        self.at(slot.index()).filter(|entry| entry.slot.id() == slot.id())
    }

    #[inline]
    pub(crate) fn of_mut(&mut self, slot: &Slot<V, T, C>) -> Option<&mut Entry<V, T, C>> {
        self.at_mut(slot.index()).filter(|entry| entry.slot.id() == slot.id())
    }
}

impl<V, T, C> Drop for Entries<V, T, C> {
    fn drop(&mut self) {
        for entry in self.table.iter() {
            entry.slot.close();
        }
    }
}
