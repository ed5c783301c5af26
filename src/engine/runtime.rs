//! The clock, and timers that do not panic, whichever thread or executor the caller is on.

use futures_util::future::{Either, select};
use std::{panic::catch_unwind, pin::pin, time::Duration};
use tokio::{runtime::Handle, sync::oneshot, time};

/// This thread's runtime, if that runtime has its timer enabled. tokio has no way to ask, so we
/// create a timer and see whether that panics.
pub(super) fn current() -> Option<Handle> {
    let has_timer = |_: &Handle| catch_unwind(|| drop(time::sleep(Duration::ZERO))).is_ok();
    Handle::try_current().ok().filter(has_timer)
}

/// Waits for `work`, and returns `None` if `limit` is over first.
///
/// The timer runs on the caller's runtime if there is one, so that the limit holds even while the
/// engine's own runtime, `fallback`, is stuck.
pub(super) async fn wait_up_to<T>(
    limit: Duration,
    work: impl Future<Output = T>,
    fallback: &Handle,
) -> Option<T> {
    // The timer's task signals that time is up by dropping `sender`. A runtime that shuts down
    // drops the task, and so also ends the wait. If this future is dropped first, the channel
    // closes, and that ends the task.
    let (mut sender, time_is_up) = oneshot::channel::<()>();
    let timer = async move { _ = time::timeout(limit, sender.closed()).await };
    current().as_ref().unwrap_or(fallback).spawn(timer);
    match select(pin!(work), time_is_up).await {
        Either::Left((output, _)) => Some(output),
        Either::Right(_) => None,
    }
}

/// The time since a fixed moment, on tokio's clock, which tests can pause.
#[derive(Clone, Copy, Debug)]
pub(super) struct Stopwatch(time::Instant);

impl Stopwatch {
    pub(super) fn start() -> Self {
        Self(time::Instant::now())
    }

    pub(super) fn now(self) -> Duration {
        self.0.elapsed()
    }

    pub(super) fn instant(self, time: Duration) -> Option<time::Instant> {
        self.0.checked_add(time)
    }
}
