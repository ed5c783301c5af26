//! The three ways in which a writer tells the time: a monotonic clock for its timers, the wall
//! clock for the timestamps that it writes, and a counter that puts its own events in order.

use super::server_copy::Moment;
use crate::api::whole_seconds;
use crate::catch_panic;
use k8s_openapi::jiff::Timestamp;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};
use tokio::time::Instant;

/// The agent's replacement for the system's wall clock.
pub(crate) type WallClock = Arc<dyn Fn() -> SystemTime + Send + Sync>;

/// Shared by all the nodes of one writer.
pub(crate) struct Clock {
    began: Instant,
    /// The counter from which `moment` takes its numbers.
    moments: AtomicU64,
    wall: Option<WallClock>,
}

impl Clock {
    pub(crate) fn start(wall: Option<WallClock>) -> Self {
        Self { began: Instant::now(), moments: AtomicU64::new(0), wall }
    }

    /// The date and time. This may run the agent's code, so the caller holds no lock.
    pub(crate) fn wall_time(&self) -> Timestamp {
        let from_agent = self.wall.as_ref().and_then(|wall| catch_panic(|| wall()));
        let time = from_agent.unwrap_or_else(SystemTime::now);
        time.max(SystemTime::UNIX_EPOCH).try_into().unwrap_or(Timestamp::MAX)
    }

    /// As [`wall_time`](Self::wall_time), in the whole seconds that the server stores.
    pub(crate) fn wall_seconds(&self) -> Timestamp {
        whole_seconds(self.wall_time())
    }

    /// The time since the writer started.
    pub(crate) fn now(&self) -> Duration {
        self.began.elapsed()
    }

    pub(crate) fn stamp(&self) -> Stamp {
        Stamp(self.now().as_micros() as u64)
    }

    /// A moment that is later than every one returned before.
    pub(crate) fn moment(&self) -> Moment {
        // Relaxed is enough: if one call happens before another, it also comes first in the
        // counter's modification order.
        Moment(self.moments.fetch_add(1, Relaxed) + 1)
    }
}

/// A time since the writer started. It is in microseconds, so that it fits in an `AtomicU64`.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Stamp(u64);

impl From<Stamp> for Duration {
    fn from(stamp: Stamp) -> Self {
        Self::from_micros(stamp.0)
    }
}

/// When something last happened. The time is only reported and guards no data, so its accesses are
/// relaxed.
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
