//! The clock, and timers that do not panic, whichever thread or executor the caller is on.

use futures_util::future::{Either, select};
use std::{panic::catch_unwind, pin::pin, time::Duration};
use tokio::{runtime::Handle, sync::oneshot, time};

/// This thread's runtime, if it has a timer. tokio tells that only by panicking.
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
    // The timer's task says that time is up by dropping `sender`, so a runtime that stops says so
    // too. If this future is dropped first, the channel closes, and that ends the task.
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
