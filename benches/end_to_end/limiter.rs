//! The peers' request budget: a token bucket that serves in order of arrival, as client-go's does.

use std::sync::Mutex;
use std::time::Duration;
use tokio::time::{Instant, sleep_until};

pub(crate) struct Limiter {
    interval: Duration,
    time_to_fill: Duration,
    /// When the bucket will be full again, given every token promised so far.
    full_at: Mutex<Instant>,
}

impl Limiter {
    pub(crate) fn new(per_second: f64, burst: u32) -> Self {
        let interval = Duration::from_secs_f64(per_second.recip());
        Self { interval, time_to_fill: interval * burst, full_at: Mutex::new(Instant::now()) }
    }

    pub(crate) async fn acquire(&self) {
        let now = Instant::now();
        let wait = {
            let mut full_at = self.full_at.lock().unwrap();
            *full_at = now.max(*full_at) + self.interval;
            (*full_at - now).saturating_sub(self.time_to_fill)
        };
        // Even a sleep of nothing waits for the timer's next tick.
        if !wait.is_zero() {
            sleep_until(now + wait).await;
        }
    }
}
