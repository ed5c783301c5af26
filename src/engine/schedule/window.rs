//! Additive increase and multiplicative decrease (Chiu and Jain), for a destination that says "slow
//! down".
//!
//! Such an answer pauses the writes, and halves the number that may be in flight. A window's worth
//! of successes widens it by one. As in NewReno's recovery period (RFC 6582), the answer to a write
//! from before the cut changes nothing.
//!
//! If the pauses follow one another, it may be that only some keys are throttled. So, as a
//! half-open circuit breaker does, a repeated pause lets new changes through until one of them is
//! throttled too.

use std::time::Duration;

/// Neither a missing pause nor a wrong one is obeyed to the letter.
const PAUSES: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(300));
/// A window is dropped this long after its last pause, so that it does not slow a later burst.
const MEMORY: Duration = Duration::from_secs(60);

pub(super) fn bounded(pause: Duration) -> Duration {
    pause.clamp(PAUSES.0, PAUSES.1)
}

/// A write, as a window tells it from others. Ids rise with time.
#[derive(Clone, Copy)]
pub(super) struct Sent {
    pub(super) id: u64,
    pub(super) began: Duration,
}

/// A write was told to slow down.
pub(super) struct Signal {
    pub(super) write: Sent,
    pub(super) pause: Duration,
    /// The writes in flight in this window, that one included.
    pub(super) in_flight: u32,
    /// The id of the latest write of all.
    pub(super) latest_id: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Window {
    size: f32,
    /// The id of the latest write before the last cut.
    cut_after: u64,
    opens_at: Duration,
    /// A change that came after this time may go during the pause.
    passes_after: Option<Duration>,
}

impl Window {
    /// What becomes of the window, or of none, on a signal.
    pub(super) fn cut(before: Option<Self>, signal: &Signal, now: Duration) -> Self {
        let opens_at = now + signal.pause;
        let size = (signal.in_flight as f32 / 2.0).max(1.0);
        let cut = Self { size, cut_after: signal.latest_id, opens_at, passes_after: None };
        match before {
            Some(before) if signal.write.id <= before.cut_after => before,
            // It was let through a pause, which from now on holds for all.
            Some(before) if signal.write.began < before.opens_at => {
                Self { opens_at: opens_at.max(before.opens_at), ..cut }
            }
            Some(before) if signal.write.began <= before.opens_at + signal.pause => {
                Self { passes_after: Some(signal.write.began), ..cut }
            }
            _ => cut,
        }
    }

    pub(super) fn succeeded(&mut self, write: Sent) {
        if write.id > self.cut_after {
            self.size += 1.0 / self.size;
        }
    }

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

    /// When the pause ends, or else the window does. `None` once it has.
    pub(super) fn next_change(&self, now: Duration) -> Option<Duration> {
        [self.opens_at, self.opens_at + MEMORY].into_iter().find(|time| now < *time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const ANSWERED: Duration = Duration::from_millis(50);

    /// Write `id` began at `began` and is throttled for a second. No write began after it.
    fn throttle(before: Option<Window>, id: u64, began: Duration, in_flight: u32) -> Window {
        let signal = Signal { write: Sent { id, began }, pause: SECOND, in_flight, latest_id: id };
        Window::cut(before, &signal, began + ANSWERED)
    }

    fn room(window: Window) -> usize {
        (0..).take_while(|held| window.has_room(*held)).count()
    }

    #[test]
    fn a_signal_halves_it_and_a_windows_worth_of_successes_widens_it_by_one() {
        let mut window = throttle(None, 1, SECOND, 20);
        assert_eq!(room(window), 10);
        (2..13).for_each(|id| window.succeeded(Sent { id, began: 3 * SECOND }));
        assert_eq!(room(window), 11);
        assert_eq!(room(throttle(None, 1, SECOND, 1)), 1);
    }

    #[test]
    fn answers_to_writes_from_before_the_cut_change_nothing() {
        let mut window = throttle(None, 100, SECOND, 2);
        (0..50).for_each(|id| window.succeeded(Sent { id, began: SECOND }));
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
    fn it_ends_a_minute_after_its_pause() {
        let window = throttle(None, 1, Duration::ZERO, 1);
        let end = window.next_change(2 * SECOND).unwrap();
        assert_eq!((end.as_secs(), window.next_change(end)), (61, None));
    }
}
