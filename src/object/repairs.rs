//! Limits how often an object is repaired. A *repair* is a write that undoes another client's
//! change to our fields.
//!
//! Two clients that each undo the other's write would go on as fast as the server lets them. So
//! repairs draw on a token bucket: a few go at once, and after that three a minute.

use std::time::Duration;

const BURST: u32 = 3;
const ONE_EVERY: Duration = Duration::from_secs(20);

#[derive(Default)]
pub(crate) struct Repairs {
    /// When the bucket is full again.
    full_at: Duration,
    /// Whether the agent has been told of the current fight with another client. A fight lasts
    /// until the bucket is full again.
    was_told: bool,
}

impl Repairs {
    /// The earliest time for the next repair.
    pub(crate) fn next_at(&self) -> Duration {
        self.full_at.saturating_sub(ONE_EVERY * (BURST - 1))
    }

    /// Whether the bucket has yet to fill up again.
    pub(crate) fn are_recent(&self, now: Duration) -> bool {
        now < self.full_at
    }

    pub(crate) fn add(&mut self, now: Duration) {
        self.was_told &= self.are_recent(now);
        self.full_at = self.full_at.max(now) + ONE_EVERY;
    }

    /// Call this when a repair must wait. It returns true only once in each fight, so that the
    /// agent is told once.
    pub(crate) fn wait_is_news(&mut self) -> bool {
        !std::mem::replace(&mut self.was_told, true)
    }
}
