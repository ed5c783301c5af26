//! A waiting slot's position among the slots that are equally urgent, as one number. A slot holds
//! the latest value of one key. Times are in microseconds.

use std::time::Duration;

const SINCE_BITS: u32 = 55;
const SINCE_SHIFT: u32 = 33;
const ACTIVITY_SHIFT: u32 = SINCE_BITS + SINCE_SHIFT;

pub(crate) fn micros(time: Duration) -> u64 {
    let whole = time.as_secs().saturating_mul(1_000_000);
    whole.saturating_add(time.subsec_micros().into())
}

/// The smallest rank goes first. From the top bit down, a rank holds the inverted priority, the
/// activity (how busy the slot has been lately), the start of the wait and the slot's index. The
/// lowest bit marks a tombstone in a `RankSet`.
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

    /// When the slot's wait began.
    pub(crate) fn since(self) -> Duration {
        Duration::from_micros((self.by_wait_alone().0 >> SINCE_SHIFT) as u64)
    }

    /// The same slot's rank in an order where the shorter wait goes first, and nothing else counts.
    pub(crate) fn newest_first(self) -> Self {
        Self(self.by_wait_alone().0 ^ ((1 << ACTIVITY_SHIFT) - (1 << SINCE_SHIFT)))
    }

    /// The same slot's rank in an order where the longer wait goes first, and nothing else counts.
    pub(super) fn by_wait_alone(self) -> Self {
        Self(self.0 & ((1 << ACTIVITY_SHIFT) - 1))
    }

    /// A marker for this rank once it is removed. The marker sorts in the same place, but equals no
    /// slot's rank.
    pub(super) fn tombstone(self) -> Self {
        Self(self.0 | 1)
    }

    pub(super) fn is_tombstone(self) -> bool {
        self.0 & 1 != 0
    }
}

/// The time from which a slot's wait counts in its rank. The top bit says whether this was made by
/// `fixed` or by `not_before`.
#[derive(Clone, Copy)]
pub(super) struct WaitStart(u64);

impl WaitStart {
    const FIXED: u64 = 1 << 63;

    /// The wait counts from `time`, no matter when the change came.
    pub(super) fn fixed(time: u64) -> Self {
        Self(time | Self::FIXED)
    }

    /// The wait counts from the change, or from `time` if that is later.
    pub(super) fn not_before(time: u64) -> Self {
        Self(time.min(Self::FIXED - 1))
    }

    #[inline]
    pub(super) fn for_change_at(self, changed: u64) -> u64 {
        if self.0 & Self::FIXED != 0 { self.0 & !Self::FIXED } else { self.0.max(changed) }
    }
}
