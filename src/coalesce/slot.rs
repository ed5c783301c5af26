//! The producers' side of one key.

use super::ready_bitmap::Page;
use super::state::{Published, SlotState};
use super::{Cell, Level, ReadBack, Version};
use crate::sync::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::{fmt, marker::PhantomData, sync::Arc};

/// The slot was closed or removed from its queue, and takes no more values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Closed;

impl fmt::Display for Closed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the slot is closed and takes no more values")
    }
}

impl std::error::Error for Closed {}

/// Holds the latest value of one key, with a fixed tag `T` such as the key itself.
///
/// [`ReadyQueue::insert`](super::ReadyQueue::insert) creates a slot. Clones refer to the same slot,
/// and work on any thread.
pub struct Slot<V, T = (), C = ReadBack<V>>(pub(super) Arc<SlotData<V, T, C>>);

// The fields keep this order, so that a publish touches only the first cache line or two, and not
// the line that holds the tag.
#[repr(C)]
pub(super) struct SlotData<V, T, C> {
    pub(super) state: SlotState,
    pub(super) cell: C,
    /// The part of the ready bitmap through which this slot notifies the consumer.
    pub(super) page: Arc<Page>,
    pub(super) index: u32,
    /// About how many Critical publishes have replaced a waiting value since the consumer last
    /// looked. A slot with many such publishes is flapping, and ranks lower.
    flaps: AtomicU8,
    tag: T,
    value: PhantomData<fn(V) -> V>,
}

impl<V, T, C: Cell<V>> Slot<V, T, C> {
    pub(super) fn new(tag: T, page: Arc<Page>, index: u32) -> Self {
        Self(Arc::new(SlotData {
            state: SlotState::new(),
            cell: C::empty(),
            page,
            index,
            flaps: AtomicU8::new(0),
            tag,
            value: PhantomData,
        }))
    }

    /// Replaces the value, and queues the slot to be served at least as urgently as `level`.
    ///
    /// # Errors
    ///
    /// If the slot is closed. A publish that races with the closing can return an error and still
    /// take effect: it can raise the version, and its value can be read back and served.
    #[inline]
    pub fn publish(&self, value: V, level: Level) -> Result<Version, Closed> {
        self.check_open()?;
        self.0.cell.store(value);
        self.announce(level, level == Level::Critical)
    }

    /// Queues the slot to be served again, at least as urgently as `level`, with no new value.
    ///
    /// # Errors
    ///
    /// If the slot is closed.
    pub fn touch(&self, level: Level) -> Result<Version, Closed> {
        self.check_open()?;
        self.announce(level, false)
    }

    /// Raises the version, and notifies the consumer unless the slot is already queued at `level`
    /// or above. If it is, and `may_flap` is set, the publish is counted in `flaps`.
    #[inline]
    pub(super) fn announce(&self, level: Level, may_flap: bool) -> Result<Version, Closed> {
        match self.0.state.publish(level) {
            Published::AlreadyQueued(version) => {
                if may_flap {
                    // A load and a store are cheaper than an atomic addition. If two publishers
                    // race, one count is lost, which hardly changes the slot's rank.
                    let flaps = self.0.flaps.load(Relaxed);
                    self.0.flaps.store(flaps.saturating_add(1), Relaxed);
                }
                Ok(version)
            }
            Published::MustNotify(version) => {
                self.0.page.notify(self.0.index, Some(level));
                Ok(version)
            }
            Published::Closed => Err(Closed),
        }
    }
}

impl<V: Send + Sync + 'static, T> Slot<V, T> {
    /// The latest value, served or not.
    pub fn latest(&self) -> Option<Arc<V>> {
        self.0.cell.load()
    }

    /// Publishes the value and level that `change` makes of the latest value.
    ///
    /// `change` runs again if another store to this slot came in between, so that no update is
    /// lost.
    ///
    /// # Errors
    ///
    /// The error that `change` returns, which leaves the slot as it was, or [`Closed`].
    pub fn update<E: From<Closed>>(
        &self,
        change: impl FnMut(Option<&V>) -> Result<(V, Level), E>,
    ) -> Result<Version, E> {
        self.check_open()?;
        let level = self.0.cell.update(change)?;
        Ok(self.announce(level, level == Level::Critical)?)
    }
}

impl<V, T, C> Slot<V, T, C> {
    /// The tag given to [`ReadyQueue::insert`](super::ReadyQueue::insert).
    pub fn tag(&self) -> &T {
        &self.0.tag
    }

    /// The version of the latest publish or touch.
    pub fn version(&self) -> Version {
        self.0.state.load().version()
    }

    /// Refuses further values, and returns the version of the last value that was accepted. That
    /// value is still served.
    pub fn close(&self) -> Version {
        self.0.state.close()
    }

    /// Marks the key as ending, as a pod that is being deleted is. This cannot be undone.
    ///
    /// At [`Level::Critical`], ending slots take turns with the other slots. So when many keys end
    /// at once, they do not hold up other urgent changes.
    pub fn mark_ending(&self) {
        self.0.state.mark_ending();
    }

    /// Queues the slot if its last claim was [deferred](super::Claim::defer).
    pub fn resume(&self) {
        self.0.page.notify(self.0.index, None);
    }

    #[inline]
    pub(super) fn check_open(&self) -> Result<(), Closed> {
        if self.0.state.load().is_closed() {
            return Err(Closed);
        }
        Ok(())
    }

    pub(super) fn take_flaps(&self) -> u8 {
        // Most slots have no flaps, and a load is cheaper than a swap.
        if self.0.flaps.load(Relaxed) == 0 { 0 } else { self.0.flaps.swap(0, Relaxed) }
    }

    /// A number that is unique among the slots that are alive.
    pub(crate) fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// The slot's index in its queue's table. Once the slot is removed, a new slot may get this
    /// index.
    pub(crate) fn index(&self) -> u32 {
        self.0.index
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.0.state.load().is_closed()
    }

    pub(crate) fn is_claimed(&self) -> bool {
        self.0.state.load().is_claimed()
    }
}

impl<V, T, C> Clone for Slot<V, T, C> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<V, T: fmt::Debug, C> fmt::Debug for Slot<V, T, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Slot")
            .field("tag", self.tag())
            .field("version", &self.version())
            .finish_non_exhaustive()
    }
}
