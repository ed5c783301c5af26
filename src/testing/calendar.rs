//! The date and time of the stand-in for the API server, which follow tokio's clock.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};
use tokio::time::Instant;

/// 2025-01-01T00:00:00Z.
const START: Duration = Duration::from_secs(1_735_689_600);

/// A clock that shows `START` when it is first read, and runs from then on. Clones show the same
/// time.
#[derive(Clone, Default)]
pub(super) struct Calendar(Arc<OnceLock<Instant>>);

impl Calendar {
    pub(super) fn now(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + START + self.0.get_or_init(Instant::now).elapsed()
    }
}
