use crate::pod::Moment;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use tokio::time::Instant;

/// One writer's time, and the order of its events.
pub(super) struct Timeline {
    began: Instant,
    moments: AtomicU64,
}

impl Timeline {
    pub(super) fn start() -> Self {
        Self { began: Instant::now(), moments: AtomicU64::new(0) }
    }

    pub(super) fn now(&self) -> Duration {
        self.began.elapsed()
    }

    /// Later than all that were drawn before.
    pub(super) fn moment(&self) -> Moment {
        // Relaxed: the word's own order agrees with every happens-before between two draws.
        Moment(self.moments.fetch_add(1, Relaxed) + 1)
    }
}
