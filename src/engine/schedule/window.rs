//! Additive increase and multiplicative decrease (Chiu and Jain), for a destination that says "slow
//! down", as an HTTP server does with 429.
//!
//! Such an answer pauses the writes of a scope, such as the pods of one namespace on one node. It
//! also *cuts* the scope's *window*, which is the number of writes that the scope may have in
//! flight, to half of the writes that were in flight. A window of n writes grows by one after n
//! successes. As in NewReno's recovery period (RFC 6582), the answer to a write that began before
//! the cut does not change the window's size.
//!
//! The answer does not say whether the destination is full or throttles only some keys, as a
//! webhook might. What happens to the retries tells the two apart:
//!
//! - If a key that was throttled is stored on its retry, the destination is full. The next "slow
//!   down" is then not the fault of the key that happens to get it.
//! - If pauses follow one another and no retry succeeds, it may be that only some keys are
//!   throttled. So, like a half-open circuit breaker, the pause lets new changes through until one
//!   of them is throttled too.

use std::time::Duration;

/// A pause that the destination asks for is clamped between `SHORTEST_PAUSE` and `LONGEST_PAUSE`,
/// in case the value is missing or absurd.
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// A window is dropped this long after its last pause, so that it does not slow a later burst.
const KEPT_FOR: Duration = Duration::from_secs(60);

pub(super) fn bounded_pause(pause: Duration) -> Duration {
    pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
}

/// Says when a write was granted.
#[derive(Clone, Copy)]
pub(super) struct WriteStamp {
    /// A later write has a higher id.
    pub(super) id: u64,
    pub(super) began: Duration,
}

/// The facts about a write that the destination answered with "slow down".
pub(super) struct Throttle {
    pub(super) write: WriteStamp,
    pub(super) pause: Duration,
    /// How many writes the scope had in flight, including the throttled write.
    pub(super) in_flight: u32,
    /// The latest id that the scheduler has given out, in any scope.
    pub(super) latest_id: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Window {
    /// How many writes the scope may have in flight. Each success adds a fraction, and only the
    /// whole part counts.
    size: f32,
    /// The id of the latest write before the last cut.
    cut_after: u64,
    /// The end of the pause.
    opens_at: Duration,
    /// If this is set, a change that came after this time may be written during the pause.
    passes_after: Option<Duration>,
    /// Whether a retry has succeeded since the last cut.
    has_recovered: bool,
    /// What `has_recovered` was at the last cut.
    had_recovered: bool,
}

impl Window {
    /// The scope's window after `throttle`. `before` is `None` if it had no window.
    pub(super) fn cut(before: Option<Self>, throttle: &Throttle, now: Duration) -> Self {
        let cut = Self {
            size: (throttle.in_flight as f32 / 2.0).max(1.0),
            cut_after: throttle.latest_id,
            opens_at: now + throttle.pause,
            passes_after: None,
            has_recovered: false,
            had_recovered: before.is_some_and(|before| before.has_recovered),
        };
        let Some(before) = before else {
            return cut;
        };
        let write = throttle.write;
        if write.id <= before.cut_after {
            return before;
        }
        if write.began < before.opens_at {
            // This write was let through the pause and was throttled too. Let no more through.
            return Self { opens_at: cut.opens_at.max(before.opens_at), ..cut };
        }
        let is_repeated = write.began <= before.opens_at + throttle.pause;
        if is_repeated && !before.has_recovered {
            return Self { passes_after: Some(write.began), ..cut };
        }
        cut
    }

    pub(super) fn succeeded(&mut self, write: WriteStamp, is_retry: bool) {
        // As in NewReno, the first retry that succeeds ends the recovery and widens nothing. It
        // only makes up for the write that was throttled.
        if is_retry && !self.has_recovered {
            self.has_recovered = true;
        } else if write.id > self.cut_after {
            self.size += 1.0 / self.size;
        }
    }

    /// Whether `write` was throttled because the destination is full, and not because of its key.
    pub(super) fn is_destination_full(&self, write: WriteStamp) -> bool {
        self.has_recovered || (write.id <= self.cut_after && self.had_recovered)
    }

    /// Whether a scope with `in_flight` writes in flight may start another.
    pub(super) fn has_room(&self, in_flight: u32) -> bool {
        (in_flight + 1) as f32 <= self.size
    }

    pub(super) fn is_paused(&self, now: Duration) -> bool {
        now < self.opens_at
    }

    /// Whether a change that came at `changed` may go during the pause.
    pub(super) fn passes(&self, changed: Duration) -> bool {
        self.passes_after.is_some_and(|after| changed > after)
    }

    /// The end of the pause. Once the pause is over, this returns the time at which to drop the
    /// window, and after that time it returns `None`.
    pub(super) fn next_change(&self, now: Duration) -> Option<Duration> {
        [self.opens_at, self.opens_at + KEPT_FOR].into_iter().find(|time| now < *time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const ANSWERED: Duration = Duration::from_millis(50);

    /// Write `id` began at `began` and is throttled for a second. No write began after it.
    fn throttle(before: Option<Window>, id: u64, began: Duration, in_flight: u32) -> Window {
        let write = WriteStamp { id, began };
        let throttle = Throttle { write, pause: SECOND, in_flight, latest_id: id };
        Window::cut(before, &throttle, began + ANSWERED)
    }

    fn room(window: Window) -> usize {
        (0..).take_while(|held| window.has_room(*held)).count()
    }

    #[test]
    fn a_throttle_halves_it_and_a_windows_worth_of_successes_widens_it_by_one() {
        let mut window = throttle(None, 1, SECOND, 20);
        assert_eq!(room(window), 10);
        for id in 2..13 {
            window.succeeded(WriteStamp { id, began: 3 * SECOND }, false);
        }
        assert_eq!(room(window), 11);
        assert_eq!(room(throttle(None, 1, SECOND, 1)), 1);
    }

    #[test]
    fn answers_to_writes_from_before_the_cut_change_nothing() {
        let mut window = throttle(None, 100, SECOND, 2);
        for id in 0..50 {
            window.succeeded(WriteStamp { id, began: SECOND }, false);
        }
        let window = throttle(Some(window), 99, SECOND + ANSWERED, 40);
        assert_eq!((room(window), window.next_change(SECOND)), (1, Some(2 * SECOND + ANSWERED)));
    }

    #[test]
    fn only_a_repeated_pause_lets_new_changes_through_and_only_until_one_is_throttled() {
        let first = throttle(None, 1, SECOND, 1);
        assert!(!first.passes(Duration::MAX));
        let reopened = 2 * SECOND + ANSWERED;
        let second = throttle(Some(first), 2, reopened, 1);
        assert!(second.passes(reopened + ANSWERED) && !second.passes(reopened));
        let third = throttle(Some(second), 3, reopened + 2 * ANSWERED, 1);
        assert!(!third.passes(Duration::MAX));
        assert!(third.next_change(reopened) > second.next_change(reopened));
        assert!(!throttle(Some(first), 2, 10 * SECOND, 1).passes(Duration::MAX));
    }

    #[test]
    fn a_retry_that_succeeds_shows_the_destination_to_be_full_until_the_next_cut() {
        let reopened = 2 * SECOND + ANSWERED;
        let write = |id| WriteStamp { id, began: reopened };
        let mut window = throttle(None, 1, SECOND, 1);
        assert!(!window.is_destination_full(write(2)));
        window.succeeded(write(2), true);
        assert!(window.is_destination_full(write(4)));

        let window = throttle(Some(window), 4, reopened, 2);
        assert!(!window.passes(Duration::MAX));
        assert!(window.is_destination_full(write(3)) && !window.is_destination_full(write(5)));
    }

    #[test]
    fn it_ends_a_minute_after_its_pause() {
        let window = throttle(None, 1, Duration::ZERO, 1);
        let end = window.next_change(2 * SECOND).unwrap();
        assert_eq!((end.as_secs(), window.next_change(end)), (61, None));
    }
}
