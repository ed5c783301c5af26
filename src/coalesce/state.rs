//! The state word of a slot. No other file reads or changes its bits.
//!
//! ```text
//!  63        7     6        5        4       3      2     1    0
//! |  version  | ENDING | CLOSED | CLAIMED | unfinished | queued |
//! ```
//!
//! Each field but the version has only one writer at a time, and that writer knows the field's
//! value. So each step from a publish to the end of its claim is a single `fetch_add`. A *claim* is
//! the consumer's sole right to serve the slot.
//!
//! A publisher stores its value first, and *counts* it second, by raising the version. A claim
//! reads the version first and the value second. That is why no counted value is missed.

use super::Level;
use crate::sync::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

const UNFINISHED_SHIFT: u32 = 2;
const CLAIMED: u64 = 1 << 4;
const CLOSED: u64 = 1 << 5;
/// The key is about to go away, as a pod that is being deleted is. This affects only the order.
const ENDING: u64 = 1 << 6;
const VERSION_SHIFT: u32 = 7;

/// Counts the publishes and touches of one slot.
///
/// A [`Claim`](super::Claim) of version `n` covers every publish up to `n`. It holds the value that
/// was stored last by those publishes, or a value that was stored later.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version(pub(crate) u64);

/// What a publisher must do after counting its value.
pub(super) enum Published {
    /// Nothing: the consumer has the slot at this level or above, and has yet to claim it.
    AlreadyQueued(Version),
    /// Notify the consumer through the ready bitmap.
    MustNotify(Version),
    /// Return an error, because the slot is closed.
    Closed,
}

#[derive(Clone, Copy)]
pub(super) struct StateBits(u64);

impl StateBits {
    pub(super) fn version(self) -> Version {
        Version(self.0 >> VERSION_SHIFT)
    }

    /// The level at which the consumer knows the slot to be waiting.
    pub(super) fn queued(self) -> Option<Level> {
        Level::decode(self.0)
    }

    /// The level of the last claim, if that claim ended without its value having been served.
    pub(super) fn unfinished(self) -> Option<Level> {
        Level::decode(self.0 >> UNFINISHED_SHIFT)
    }

    pub(super) fn is_claimed(self) -> bool {
        self.0 & CLAIMED != 0
    }

    pub(super) fn is_closed(self) -> bool {
        self.0 & CLOSED != 0
    }

    pub(super) fn is_ending(self) -> bool {
        self.0 & ENDING != 0
    }
}

pub(super) struct SlotState(AtomicU64);

impl SlotState {
    pub(super) fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    /// The load is Acquire, so that whoever sees the slot closed also sees the reason that was
    /// recorded before it was closed.
    #[inline]
    pub(super) fn load(&self) -> StateBits {
        StateBits(self.0.load(Acquire))
    }

    /// Counts a value that is already in the cell.
    ///
    /// Only the consumer sets `queued`. So a publisher skips the notification only if the consumer
    /// already knows of the slot, and never relies on another publisher to notify the consumer.
    #[inline]
    pub(super) fn publish(&self, level: Level) -> Published {
        // Release: a claim that counts this version must find the value. Acquire: as in `load`.
        let before = StateBits(self.0.fetch_add(1 << VERSION_SHIFT, AcqRel));
        debug_assert!(before.version().0 < u64::MAX >> VERSION_SHIFT, "the version overflows");
        let version = Version(before.version().0 + 1);
        if before.is_closed() {
            Published::Closed
        } else if before.queued() >= Some(level) {
            Published::AlreadyQueued(version)
        } else {
            Published::MustNotify(version)
        }
    }

    /// Raises `queued`, and returns the state from before. Only the consumer may call this. If that
    /// state is claimed, the holder of the claim will notify the consumer when the claim ends.
    #[inline]
    pub(super) fn mark_queued(&self, from: Option<Level>, to: Level) -> StateBits {
        debug_assert!(from < Some(to), "the queued level may only rise");
        // Relaxed is enough. All that matters is whether this comes before or after `release`, and
        // the changes of one atomic word always have a single order.
        let before = StateBits(self.0.fetch_add(to as u64 - Level::encode(from), Relaxed));
        debug_assert_eq!(before.queued(), from, "only the consumer changes the queued level");
        before
    }

    /// Marks the slot as claimed, clears both levels, and returns the version that the claim
    /// covers. Only the consumer may call this, and only on a slot that is not claimed.
    #[inline]
    pub(super) fn claim(&self) -> Version {
        let pending = self.0.load(Relaxed) & (CLAIMED - 1);
        // Acquire: sees the values of the counted publishes, and the work of the last claim's
        // holder.
        let before = StateBits(self.0.fetch_add(CLAIMED - pending, Acquire));
        debug_assert!(!before.is_claimed(), "a slot has one claim at a time");
        debug_assert!(before.queued().is_some(), "only a queued slot is claimed");
        debug_assert_eq!(before.0 & (CLAIMED - 1), pending, "the levels changed during a claim");
        before.version()
    }

    /// Ends the claim. Only the claim's holder may call this. Returns whether the consumer queued a
    /// publish meanwhile, in which case the caller must notify the consumer again.
    #[inline]
    pub(super) fn release(&self, unfinished: Option<Level>) -> bool {
        let change = (Level::encode(unfinished) << UNFINISHED_SHIFT).wrapping_sub(CLAIMED);
        // Release: the holder of the next claim sees this holder's work.
        let before = StateBits(self.0.fetch_add(change, AcqRel));
        debug_assert!(before.is_claimed(), "only a claimed slot is released");
        debug_assert_eq!(before.unfinished(), None, "the claim took the unfinished level");
        before.queued().is_some()
    }

    /// Refuses later publishes, and returns the version of the last publish that was accepted.
    pub(super) fn close(&self) -> Version {
        // Release: pairs with the Acquire in `load` and `publish`. Acquire: the closer can read the
        // final value.
        StateBits(self.0.fetch_or(CLOSED, AcqRel)).version()
    }

    pub(super) fn mark_ending(&self) {
        // Relaxed: the flag is only a hint for the order of the slots, and guards no data.
        self.0.fetch_or(ENDING, Relaxed);
    }
}
