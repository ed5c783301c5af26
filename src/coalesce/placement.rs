use std::time::Duration;

/// Where a key's slot stands in the queue, among the slots whose changes are equally urgent.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Placement {
    pub(super) priority: i32,
    pub(super) first_wait: Option<Duration>,
    pub(crate) first_linger: Duration,
}

impl Placement {
    /// A slot with a higher priority goes first. The default is 0.
    pub fn priority(mut self, priority: i32) -> Self {
        self.priority = priority;
        self
    }

    /// Until it is first served, the slot ranks as if it had waited since `time`. Use this to set
    /// the order of slots that are inserted together.
    ///
    /// `time` is on the consumer's clock. For an engine, that is the time since the engine started.
    pub fn first_wait_from(mut self, time: Duration) -> Self {
        self.first_wait = Some(time);
        self
    }

    /// Delays the first write of an engine's key until this long after the key was registered, so
    /// that later changes can share the write. This applies even if the key's group has no linger
    /// of its own. The wait ends early if a Critical change comes, if a ticket of the key is
    /// awaited, or if the key is flushed. A [`ReadyQueue`](super::ReadyQueue) has no timers, and
    /// ignores this.
    pub fn first_linger(mut self, time: Duration) -> Self {
        self.first_linger = time;
        self
    }
}
