use std::time::Duration;

/// Where a slot stands among others of its level.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Placement {
    pub(super) priority: i32,
    pub(super) first_wait: Option<Duration>,
    pub(crate) first_linger: Duration,
}

impl Placement {
    /// Higher goes first. The default is 0.
    pub fn priority(mut self, priority: i32) -> Self {
        self.priority = priority;
        self
    }

    /// Until its first claim, the slot ranks as if it had waited since `time`, on the consumer's
    /// clock, which for an engine is the time since it started. This fixes the order of slots that
    /// are inserted together.
    pub fn first_wait_from(mut self, time: Duration) -> Self {
        self.first_wait = Some(time);
        self
    }

    /// For an engine's key: its first write lingers until this long after it was registered, even in
    /// a group that does not linger. A critical change, an awaited ticket and a flush end the wait. A
    /// [`ReadyQueue`](super::ReadyQueue) has no timers, and ignores this.
    pub fn first_linger(mut self, time: Duration) -> Self {
        self.first_linger = time;
        self
    }
}
