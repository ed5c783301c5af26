//! Measures waits and counts, and holds them to their limits.

use podstatus::Ticket;
use std::fmt::{Debug, Display};
use std::time::Duration;
use tokio::time::{Instant, timeout};

/// A wait is cut off here, so that a starved pod fails its test and does not hang it.
pub(crate) const LONGEST_WAIT: Duration = Duration::from_secs(900);

pub(crate) const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub(crate) const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// How long from now until all are stored, up to [`LONGEST_WAIT`].
pub(crate) async fn wait_for(tickets: impl IntoIterator<Item = Ticket>) -> Duration {
    let began = Instant::now();
    let all = futures_util::future::try_join_all(tickets);
    if let Ok(stored) = timeout(LONGEST_WAIT, all).await {
        stored.unwrap();
    }
    began.elapsed()
}

/// Prints every measurement and fails only at the end, so that one run shows all the cases.
#[derive(Default)]
#[must_use]
pub(crate) struct Bounds {
    broken: Vec<String>,
}

impl Bounds {
    pub(crate) fn at_most<T: Debug + PartialOrd>(&mut self, what: impl Display, seen: T, limit: T) {
        let line = format!("{what}: {seen:?} (at most {limit:?})");
        println!("- {line}");
        if seen > limit {
            self.broken.push(line);
        }
    }

    #[track_caller]
    pub(crate) fn check(self) {
        assert!(self.broken.is_empty(), "out of bounds:\n{}", self.broken.join("\n"));
    }
}
