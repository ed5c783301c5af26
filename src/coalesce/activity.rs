//! How busy the slot of one key has been lately. A busy slot is served after a quiet slot.

/// Time is kept in steps of about 65 ms, so that it fits in 32 bits. The count of steps wraps after
/// eight years.
const STEP_BITS: u32 = 16;
const HALF_LIFE_STEPS: f32 = 30e6 / (1 << STEP_BITS) as f32;

/// A count of the times that a slot was served, and of the Critical changes that came while it was
/// already waiting. The count halves every 30 s.
#[derive(Clone, Copy, Default)]
pub(super) struct RecentActivity {
    count: f32,
    /// The time, in steps, up to which `count` has been decayed.
    as_of: u32,
}

impl RecentActivity {
    /// Adds `events` at `now`, which is in microseconds, and returns the count. The result is
    /// rounded, so that slots with similar histories tie, and are then ordered by how long they
    /// have waited.
    #[inline]
    pub(super) fn add(&mut self, events: f32, now: u64) -> u8 {
        let step = (now >> STEP_BITS) as u32;
        if step != self.as_of {
            self.count *= (-(step.wrapping_sub(self.as_of) as f32) / HALF_LIFE_STEPS).exp2();
            self.as_of = step;
        }
        self.count = (self.count + events).min(u8::MAX.into());
        (self.count + 0.5) as u8
    }

    pub(super) fn take_one_back(&mut self) {
        self.count = (self.count - 1.0).max(0.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000;

    #[test]
    fn an_event_counts_in_full_after_any_idleness_and_then_fades() {
        for idle in [0, 1200, 86_400, 86_400 * 3650] {
            let mut activity = RecentActivity::default();
            assert_eq!(activity.add(8.0, idle * SECOND), 8);
            assert_eq!(activity.add(0.0, (idle + 30) * SECOND), 4);
        }
    }
}
