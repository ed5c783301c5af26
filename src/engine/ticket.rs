use super::progress::Waiter;
use super::{Error, Key, Slot};
use crate::coalesce::{Cell, ReadBack, Version};
use std::task::{Context, Poll};
use std::{fmt, pin::Pin};

/// Resolves when a published value, or a later one, is stored, or with the reason why not.
///
/// Dropping it changes nothing.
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
        slot.tag().progress.poll(waiter, context.waker())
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
