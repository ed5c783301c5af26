//! Exclusive access to a slot, as a type.

use super::rank::WaitStart;
use super::{Cell, Level, ReadBack, Slot, Version};
use std::{fmt, time::Duration};

/// The sole right to serve a slot, which holds the latest value of one key. While a claim exists,
/// the queue hands out no other claim for that slot.
///
/// Dropping a claim queues the slot again at the same level, so a panic or a cancelled future loses
/// nothing. A claim can be sent to any thread, and ended there.
#[must_use = "dropping a claim queues its slot again"]
pub struct Claim<V, T = (), C: Cell<V> = ReadBack<V>> {
    slot: Slot<V, T, C>,
    value: Option<C::Held>,
    version: Version,
    since: u64,
    level: Level,
    /// The start of the slot's wait, as it was before this claim. `Entry::refund` restores it.
    pub(super) earlier_wait: WaitStart,
    on_drop: Release,
}

/// What happens to the slot when its claim is dropped.
#[derive(Clone, Copy, PartialEq)]
enum Release {
    /// The value was not served, and the slot is queued again at once.
    Requeue,
    /// The value was not served, and waits for the slot's next publish, touch or resume.
    Defer,
    /// The value was served.
    Complete,
}

impl<V, T, C: Cell<V>> Claim<V, T, C> {
    pub(super) fn take(
        slot: Slot<V, T, C>,
        level: Level,
        since: u64,
        earlier_wait: WaitStart,
    ) -> Self {
        // Read the version before the value. The value may then be newer than the version says, but
        // never older.
        let version = slot.0.state.claim();
        let value = slot.0.cell.hold();
        Self { slot, value, version, since, level, earlier_wait, on_drop: Release::Requeue }
    }

    /// The latest value at the time of the claim.
    ///
    /// `None` if no value was ever published, or if an earlier claim took the value from a
    /// [`TakeOnly`](super::TakeOnly) cell and completed.
    pub fn value(&self) -> Option<&V> {
        self.value.as_deref()
    }

    /// The claimed slot.
    pub fn slot(&self) -> &Slot<V, T, C> {
        &self.slot
    }

    /// The last publish that this claim is sure to cover.
    pub fn version(&self) -> Version {
        self.version
    }

    /// The highest level among the changes that this claim covers.
    pub fn level(&self) -> Level {
        self.level
    }

    /// When the queue first saw the oldest change that this claim covers, on the consumer's clock.
    pub fn since(&self) -> Duration {
        Duration::from_micros(self.since)
    }

    /// Ends the claim, and says that the value was served. The slot is queued again only if it
    /// changed meanwhile.
    pub fn complete(mut self) {
        self.on_drop = Release::Complete;
    }

    /// Ends the claim, and says that the value was not served. The value waits for the slot's next
    /// publish, touch or [`resume`](Slot::resume), and keeps its level.
    pub fn defer(mut self) {
        self.on_drop = Release::Defer;
    }
}

impl<V, T, C: Cell<V>> Drop for Claim<V, T, C> {
    fn drop(&mut self) {
        let unfinished = (self.on_drop != Release::Complete).then_some(self.level);
        if let Some(value) = self.value.take_if(|_| unfinished.is_some()) {
            self.slot.0.cell.give_back(value);
        }
        let changed_meanwhile = self.slot.0.state.release(unfinished);
        if changed_meanwhile || self.on_drop == Release::Requeue {
            self.slot.resume();
        }
    }
}

impl<V, T: fmt::Debug, C: Cell<V>> fmt::Debug for Claim<V, T, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Claim")
            .field("tag", self.slot.tag())
            .field("version", &self.version)
            .field("level", &self.level)
            .finish_non_exhaustive()
    }
}
