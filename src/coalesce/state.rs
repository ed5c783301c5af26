//! The state word of a slot. No other file reads or changes its bits.
//!
//! ```text
//!  63        7     6        5        4       3      2     1    0
//! |  version  | ENDING | CLOSED | CLAIMED | unfinished | queued |
//! ```
//!
//! Each field but the version has one writer at a time, who knows its value, so every transition
//! on the way of a publish is a single `fetch_add`.
//!
//! A publisher stores its value first and counts it second; a claim reads the count first and the
//! value second. That is why no counted value is missed.

use super::Level;
use crate::sync::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

const UNFINISHED_SHIFT: u32 = 2;
const CLAIMED: u64 = 1 << 4;
const CLOSED: u64 = 1 << 5;
const ENDING: u64 = 1 << 6;
const VERSION_SHIFT: u32 = 7;

/// Counts the publishes and touches of one slot.
///
/// A [`Claim`](super::Claim) of version `n` holds the value of every publish up to `n`, or one
/// stored after it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version(pub(crate) u64);

/// What a publisher must do after counting its value.
pub(super) enum Published {
    /// Nothing: the consumer has the slot at this level or above, and has yet to claim it.
    AlreadyQueued(Version),
    /// Notify the consumer through the ready bitmap.
    MustNotify(Version),
    /// An error to its caller.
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

    /// The level of a claim that was given back unfinished.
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

    /// Acquire: whoever sees a slot closed also sees why.
    #[inline]
    pub(super) fn load(&self) -> StateBits {
        StateBits(self.0.load(Acquire))
    }

    /// Counts a value that is already in the cell.
    ///
    /// Only the consumer sets `queued`, so a publisher that skips the notification never relies
    /// on another publisher to make it.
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

    /// Consumer only: raises `queued`. If the result is claimed, the holder of the claim will
    /// notify the consumer when it ends.
    #[inline]
    pub(super) fn mark_queued(&self, from: Option<Level>, to: Level) -> StateBits {
        debug_assert!(from < Some(to), "the queued level may only rise");
        // Relaxed: this only has to fall before or after `release` in this word's own order.
        let before = StateBits(self.0.fetch_add(to as u64 - Level::encode(from), Relaxed));
        debug_assert_eq!(before.queued(), from, "only the consumer changes the queued level");
        before
    }

    /// Consumer only, on an unclaimed slot: takes everything counted so far.
    #[inline]
    pub(super) fn claim(&self) -> Version {
        let pending = self.0.load(Relaxed) & (CLAIMED - 1);
        // Acquire: sees the values of the counted publishes, and the work of the last holder.
        let before = StateBits(self.0.fetch_add(CLAIMED - pending, Acquire));
        debug_assert!(!before.is_claimed(), "a slot has one claim at a time");
        debug_assert!(before.queued().is_some(), "only a queued slot is claimed");
        debug_assert_eq!(before.0 & (CLAIMED - 1), pending, "the levels changed during a claim");
        before.version()
    }

    /// Holder only: ends the claim. Returns whether the consumer queued a publish meanwhile, in
    /// which case the caller must notify it again.
    #[inline]
    pub(super) fn release(&self, unfinished: Option<Level>) -> bool {
        let change = (Level::encode(unfinished) << UNFINISHED_SHIFT).wrapping_sub(CLAIMED);
        // Release: the next holder sees this one's work.
        let before = StateBits(self.0.fetch_add(change, AcqRel));
        debug_assert!(before.is_claimed(), "only a claimed slot is released");
        debug_assert_eq!(before.unfinished(), None, "the claim took the unfinished level");
        before.queued().is_some()
    }

    /// Refuses later publishes, and returns the version of the last accepted one.
    pub(super) fn close(&self) -> Version {
        // Release: for `load` and `publish`. Acquire: the closer can read the final value.
        StateBits(self.0.fetch_or(CLOSED, AcqRel)).version()
    }

    pub(super) fn mark_ending(&self) {
        // Relaxed: a hint for the order, which guards no data.
        self.0.fetch_or(ENDING, Relaxed);
    }
}
