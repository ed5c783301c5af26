use super::progress::Waiter;
use super::{Error, Key, Slot};
use crate::coalesce::{Cell, ReadBack, Version};
use std::task::{Context, Poll};
use std::{fmt, pin::Pin};

/// A future that resolves when a published value, or a later value of the same key, is stored. If
/// that will not happen, it resolves with the reason.
///
/// Awaiting a ticket ends the key's [linger](super::GroupConfig::linger), which is a wait for later
/// changes to share the write. Dropping a ticket does not cancel the write.
pub struct Ticket<K, V, C = ReadBack<V>> {
    slot: Slot<K, V, C>,
    waiter: Waiter,
}

impl<K, V, C> Ticket<K, V, C> {
    pub(super) fn new(slot: Slot<K, V, C>, version: Version) -> Self {
        Self { slot, waiter: Waiter::new(version) }
    }
}

impl<K: Key, V: 'static, C: Cell<V>> Future for Ticket<K, V, C> {
    type Output = Result<(), Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { slot, waiter } = &mut *self;
        let poll = slot.tag().progress.poll(waiter, context.waker());
        if poll.is_pending() {
            hurry(slot, waiter.version);
        }
        poll
    }
}

/// Ends the key's lingering, since someone waits for `version`.
pub(super) fn hurry<K, V, C>(slot: &Slot<K, V, C>, version: Version) {
    // Mark the version as awaited first, and notify the scheduler second, so that the scheduler
    // sees the mark when it looks at the key.
    if slot.tag().mark_awaited(version) {
        slot.resume();
    }
}

impl<K, V, C> Drop for Ticket<K, V, C> {
    fn drop(&mut self) {
        self.slot.tag().progress.stop_waiting(&mut self.waiter);
    }
}

impl<K, V, C> fmt::Debug for Ticket<K, V, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Ticket").field(&self.waiter.version).finish()
    }
}
