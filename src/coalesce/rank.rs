//! A waiting slot's position among those of its level, as one number. Times are in microseconds.

use std::time::Duration;

const SINCE_BITS: u32 = 55;
const SINCE_SHIFT: u32 = 33;
const ACTIVITY_SHIFT: u32 = SINCE_BITS + SINCE_SHIFT;

pub(crate) fn micros(time: Duration) -> u64 {
    let whole = time.as_secs().saturating_mul(1_000_000);
    whole.saturating_add(time.subsec_micros().into())
}

/// The least rank goes first. From the top bit down, it holds the inverted priority, the activity,
/// the start of the wait and the slot's index. The lowest bit marks a tombstone in a `RankSet`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank(u128);

impl Rank {
    #[inline]
    pub(crate) fn new(priority: i32, activity: u8, since: u64, index: u32) -> Self {
        let since = since.min((1 << SINCE_BITS) - 1);
        let high = u128::from(i32::MAX.abs_diff(priority)) << 8 | u128::from(activity);
        Self(high << ACTIVITY_SHIFT | u128::from(since) << SINCE_SHIFT | u128::from(index) << 1)
    }

    pub(crate) fn index(self) -> u32 {
        (self.0 >> 1) as u32
    }

    pub(crate) fn since(self) -> Duration {
        Duration::from_micros((self.by_wait_alone().0 >> SINCE_SHIFT) as u64)
    }

    /// The same slot's rank in an order where the shorter wait goes first, and nothing else counts.
    pub(crate) fn newest_first(self) -> Self {
        Self(self.by_wait_alone().0 ^ ((1 << ACTIVITY_SHIFT) - (1 << SINCE_SHIFT)))
    }

    pub(super) fn by_wait_alone(self) -> Self {
        Self(self.0 & ((1 << ACTIVITY_SHIFT) - 1))
    }

    /// Sorts where it did, but equals no slot's rank.
    pub(super) fn tombstone(self) -> Self {
        Self(self.0 | 1)
    }

    pub(super) fn is_tombstone(self) -> bool {
        self.0 & 1 != 0
    }
}

/// From when a slot's wait counts, for its rank. The top bit tells the two kinds apart.
#[derive(Clone, Copy)]
pub(super) struct WaitStart(u64);

impl WaitStart {
    const FIXED: u64 = 1 << 63;

    /// From `time`, whenever the change came.
    pub(super) fn fixed(time: u64) -> Self {
        Self(time | Self::FIXED)
    }

    /// From the change, or from `time` if that is later.
    pub(super) fn not_before(time: u64) -> Self {
        Self(time.min(Self::FIXED - 1))
    }

    #[inline]
    pub(super) fn for_change_at(self, changed: u64) -> u64 {
        if self.0 & Self::FIXED != 0 { self.0 & !Self::FIXED } else { self.0.max(changed) }
    }
}
