//! The clock, and timers that do not panic, whichever thread or executor the caller is on.

use futures_util::future::select;
use std::{panic::catch_unwind, pin::pin, time::Duration};
use tokio::{runtime::Handle, sync::oneshot, time};

/// This thread's runtime, if it has a timer. tokio tells that only by panicking.
pub(super) fn current() -> Option<Handle> {
    let has_timer = |_: &Handle| catch_unwind(|| drop(time::sleep(Duration::ZERO))).is_ok();
    Handle::try_current().ok().filter(has_timer)
}

/// Waits for `work`, or until `limit` is over. The caller's runtime keeps the time if it can, so
/// that the limit holds even while `fallback` is stuck.
pub(super) async fn wait_up_to(limit: Duration, work: impl Future<Output = ()>, fallback: &Handle) {
    // The task ends early if this future is dropped, and the wait does if the runtime stops.
    let (mut ticking, time_is_up) = oneshot::channel::<()>();
    let timer = async move { _ = time::timeout(limit, ticking.closed()).await };
    current().as_ref().unwrap_or(fallback).spawn(timer);
    select(pin!(work), time_is_up).await;
}

/// The time since a fixed moment, on tokio's clock, which tests can pause.
#[derive(Clone, Copy, Debug)]
pub(super) struct Clock(time::Instant);

impl Clock {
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
