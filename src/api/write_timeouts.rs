//! How long a write is allowed to take.
//!
//! A short deadline lets us retry a lost request quickly. But the server lets its webhooks take up
//! to 34 s, and an object behind such a webhook would never be stored. So after a write has timed
//! out, the object's next write gets a long deadline. The object keeps the long deadline for as
//! long as its writes are slow.

use std::{collections::BTreeMap, time::Duration};
use tokio::time::Instant;

/// The long deadline is this many times the short deadline. Lists get the long deadline too.
pub(super) const LONG: u32 = 3;
/// An object that has not been written for this long may be gone, and is forgotten.
const MEMORY: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(super) struct WriteTimeouts {
    /// When each slow object's last write ended. The key is the object's UID, or its name if the
    /// write creates the object.
    slow: BTreeMap<Box<str>, Instant>,
    /// When the entries older than `MEMORY` were last removed from `slow`.
    swept: Option<Instant>,
}

impl WriteTimeouts {
    pub(super) fn timeout(&self, object: &str, short: Duration) -> Duration {
        if self.slow.contains_key(object) { short.saturating_mul(LONG) } else { short }
    }

    pub(super) fn record(&mut self, object: &str, short: Duration, began: Instant, now: Instant) {
        // A write counts as slow if it took between the two deadlines. No webhook takes as long as
        // the long deadline, so a write that missed the long deadline was lost.
        if (short..short.saturating_mul(LONG)).contains(&(now - began)) {
            self.slow.insert(object.into(), now);
        } else {
            self.slow.remove(object);
        }
        if self.swept.is_none_or(|swept| now - swept > MEMORY) {
            self.slow.retain(|_, ended| now - *ended < MEMORY);
            self.swept = Some(now);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHORT: Duration = Duration::from_secs(15);

    #[test]
    fn an_object_has_the_long_deadline_only_while_that_may_help() {
        let mut write_timeouts = WriteTimeouts::default();
        let began = Instant::now();
        for (took, next) in [(1, 15), (15, 45), (30, 45), (45, 15), (15, 45), (1, 15)] {
            write_timeouts.record("slow", SHORT, began, began + Duration::from_secs(took));
            assert_eq!(write_timeouts.timeout("slow", SHORT).as_secs(), next, "after {took} s");
            assert_eq!(write_timeouts.timeout("other", SHORT), SHORT);
        }
    }

    #[test]
    fn an_object_that_is_written_no_more_is_forgotten() {
        let mut write_timeouts = WriteTimeouts::default();
        let began = Instant::now();
        write_timeouts.record("gone", SHORT, began, began + SHORT);
        write_timeouts.record("other", SHORT, began + 2 * MEMORY, began + 2 * MEMORY);
        assert!(write_timeouts.slow.is_empty());
    }
}
