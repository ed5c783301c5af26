//! When the next attempt to renew a Lease begins.

use crate::engine::backoff;
use std::time::Duration;

/// The time between renewals, which is the same as the kubelet's. The node controller waits 40 s or
/// more for a renewal before it treats the node as dead.
pub(super) const INTERVAL: Duration = Duration::from_secs(10);
/// Each interval is longer or shorter at random by up to this fraction, so that nodes drift apart.
const JITTER: f64 = 0.04;
/// While renewals fail, attempts begin at most this far apart, so that the end of an outage is soon
/// noticed. If an attempt is still unanswered when the next one begins, both go on, since the
/// server might only be slow. Dean and Barroso call that a hedged request.
const LONGEST_RETRY: Duration = Duration::from_secs(4);
/// While the health check fails, it runs this often.
pub(super) const RECHECK_HEALTH: Duration = Duration::from_secs(1);
/// After a gap this long between two renewals, we say that the Lease has lapsed: the node
/// controller might have treated the node as dead.
const LAPSE: Duration = Duration::from_secs(15);
/// The Lease also counts as lapsed if the first renewal is this late. The limit is shorter than
/// `LAPSE`, because a new process does not know how long the Lease went without a renewal before
/// the process started.
const LAPSE_AT_START: Duration = Duration::from_secs(3);

/// Every time in a schedule is a `Duration` since the renewals were started.
pub(super) struct Schedule {
    /// When the next attempt begins.
    due: Duration,
    /// If the next successful attempt begins after this time, the Lease has lapsed.
    lapses_at: Duration,
    /// The number of attempts that have failed since the last renewal.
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

    /// Records a renewal, and returns whether the Lease had lapsed before it. Times count from when
    /// the attempt `began`, so that a slow answer neither lengthens the interval nor looks like an
    /// outage.
    pub(super) fn renewed(&mut self, began: Duration) -> bool {
        self.failures = 0;
        self.due = began + INTERVAL.mul_f64(1.0 + JITTER * (2.0 * self.random.f64() - 1.0));
        began > std::mem::replace(&mut self.lapses_at, began + LAPSE)
    }

    /// Records a failed attempt. `pause` is the server's `Retry-After`. We pause for one `INTERVAL`
    /// at most. A longer pause could make the cluster treat the node as dead, and would save the
    /// server only one request.
    pub(super) fn failed(&mut self, now: Duration, pause: Option<Duration>) {
        self.failures = self.failures.saturating_add(1);
        let retry = now + backoff(self.failures, LONGEST_RETRY, &mut self.random);
        self.due = self.due.min(retry).max(now + pause.unwrap_or_default().min(INTERVAL));
    }

    /// Records that an attempt sent nothing, because the health check failed.
    pub(super) fn withheld(&mut self, now: Duration) {
        self.due = now + RECHECK_HEALTH;
    }
}

/// Spreads the first renewals of nodes that register together over one interval.
#[derive(Default)]
pub(crate) struct Stagger {
    /// The earliest time for the first renewal of the next node that registers.
    next: Duration,
}

impl Stagger {
    const STEP: Duration = Duration::from_millis(10);

    /// How long a node that registers at `now` waits for its first renewal. A lone node does not
    /// wait.
    pub(crate) fn wait(&mut self, now: Duration) -> Duration {
        let wait = Some(self.next.saturating_sub(now)).filter(|wait| *wait < INTERVAL);
        let wait = wait.unwrap_or_default();
        self.next = now + wait + Self::STEP;
        wait
    }
}
