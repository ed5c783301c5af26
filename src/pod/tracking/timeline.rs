//! The writer's monotonic clock, and a counter that orders its events.

use crate::object::Moment;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use tokio::time::Instant;

/// One writer's time, and the order of its events.
pub(crate) struct Timeline {
    began: Instant,
    moments: AtomicU64,
}

impl Timeline {
    pub(crate) fn start() -> Self {
        Self { began: Instant::now(), moments: AtomicU64::new(0) }
    }

    pub(crate) fn now(&self) -> Duration {
        self.began.elapsed()
    }

    pub(crate) fn stamp(&self) -> Stamp {
        Stamp(self.now().as_micros() as u64)
    }

    /// Later than all that were drawn before.
    pub(crate) fn moment(&self) -> Moment {
        // Relaxed: the word's own order agrees with every happens-before between two draws.
        Moment(self.moments.fetch_add(1, Relaxed) + 1)
    }
}

/// A time on the timeline, in microseconds so as to fit a word.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Stamp(u64);

impl From<Stamp> for Duration {
    fn from(stamp: Stamp) -> Self {
        Self::from_micros(stamp.0)
    }
}

/// When something last happened. Relaxed: it is only reported.
#[derive(Default)]
pub(crate) struct LastTime(AtomicU64);

impl LastTime {
    pub(crate) fn set(&self, now: Stamp) {
        self.0.store(now.0, Relaxed);
    }

    pub(crate) fn get(&self) -> Stamp {
        Stamp(self.0.load(Relaxed))
    }
}
