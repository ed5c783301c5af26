//! When the next attempt to renew a Lease begins.

use crate::engine::backoff;
use std::time::Duration;

/// The time between renewals, as the kubelet has it. The node controller waits 40 s or more for one.
pub(super) const INTERVAL: Duration = Duration::from_secs(10);
/// The share of the interval by which it varies either way, so that nodes drift apart.
const JITTER: f64 = 0.04;
/// No attempt follows another by more than this while renewals fail, so the end of an outage is
/// soon noticed. One that is still unanswered then goes on beside the next: the server may only
/// be slow. Dean and Barroso call that a hedged request.
const LONGEST_RETRY: Duration = Duration::from_secs(4);
/// While the health check fails, it runs this often.
pub(super) const RECHECK_HEALTH: Duration = Duration::from_secs(1);
/// After a gap this long, the node controller may have given the node up.
const LAPSE: Duration = Duration::from_secs(15);
/// A process does not know how long the gap before its start was, so it allows itself less.
const LAPSE_AT_START: Duration = Duration::from_secs(3);

/// Each time here is a `Duration` since the same start.
pub(super) struct Schedule {
    due: Duration,
    lapses_at: Duration,
    failures: u32,
    random: fastrand::Rng,
}

impl Schedule {
    pub(super) fn starting_at(due: Duration) -> Self {
        Self { due, lapses_at: due + LAPSE_AT_START, failures: 0, random: fastrand::Rng::new() }
    }

    pub(super) fn due(&self) -> Duration {
        self.due
    }

    pub(super) fn began(&mut self, now: Duration) {
        self.due = now + LONGEST_RETRY;
    }

    /// Returns whether the Lease had lapsed. Times count from when the attempt `began`, so that a
    /// slow answer neither lengthens the interval nor looks like an outage.
    pub(super) fn renewed(&mut self, began: Duration) -> bool {
        self.failures = 0;
        self.due = began + INTERVAL.mul_f64(1.0 + JITTER * (2.0 * self.random.f64() - 1.0));
        began > std::mem::replace(&mut self.lapses_at, began + LAPSE)
    }

    /// `pause` is the server's `Retry-After`. We wait at most one interval for it, since a longer wait
    /// could lose the node, and would save the server only one request.
    pub(super) fn failed(&mut self, now: Duration, pause: Option<Duration>) {
        self.failures = self.failures.saturating_add(1);
        let retry = now + backoff(self.failures, LONGEST_RETRY, &mut self.random);
        self.due = self.due.min(retry).max(now + pause.unwrap_or_default().min(INTERVAL));
    }

    pub(super) fn withheld(&mut self, now: Duration) {
        self.due = now + RECHECK_HEALTH;
    }
}

/// Spreads the first renewals of nodes that register together over one interval.
#[derive(Default)]
pub(crate) struct Stagger {
    next: Duration,
}

impl Stagger {
    const STEP: Duration = Duration::from_millis(10);

    /// How long a node that registers at `now` waits for its first renewal. A lone node does not wait.
    pub(crate) fn wait(&mut self, now: Duration) -> Duration {
        let wait = Some(self.next.saturating_sub(now)).filter(|wait| *wait < INTERVAL);
        let wait = wait.unwrap_or_default();
        self.next = now + wait + Self::STEP;
        wait
    }
}
