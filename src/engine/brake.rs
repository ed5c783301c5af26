//! Slows the whole engine when the destination is down or overloaded. Handed the time.

use crate::coalesce::Pick;
use std::time::Duration;

/// This many keys failing with no success between are an outage.
const OUTAGE_KEYS: u32 = 4;
const PROBE_GAP_CAP: Duration = Duration::from_secs(2);
/// The gap between requests after a pause. Each success shortens it by an eighth.
const RAMP_FIRST_GAP: Duration = Duration::from_millis(100);
const RAMP_LENGTH: Duration = Duration::from_secs(10);
/// A wrong `Retry-After` must not silence the engine for good.
const PAUSE_CAP: Duration = Duration::from_secs(300);

/// A wait that doubles from 0.2 s up to `cap`, less a random part of up to half.
pub(crate) fn backoff(failures: u32, cap: Duration, random: &mut fastrand::Rng) -> Duration {
    let full = Duration::from_millis(100 << failures.clamp(1, 20)).min(cap);
    full.mul_f64(1.0 - random.f64() / 2.0)
}

#[derive(Default)]
pub(super) struct Brake {
    /// Keys that failed for the first time since the last success. Keys that keep failing while
    /// others succeed count once, so they cannot fake an outage.
    failing_keys: u32,
    probes: u32,
    next_probe: Duration,
    paused_until: Duration,
    ramp_gap: Duration,
    next_on_ramp: Duration,
    random: fastrand::Rng,
}

impl Brake {
    pub(super) fn in_outage(&self) -> bool {
        self.failing_keys >= OUTAGE_KEYS
    }

    pub(super) fn on_ramp(&self, now: Duration) -> bool {
        self.ramp_gap >= Duration::from_millis(1) && now < self.paused_until + RAMP_LENGTH
    }

    #[cfg(feature = "kube")]
    pub(super) fn paused_until(&self) -> Duration {
        self.paused_until
    }

    pub(super) fn not_before(&self) -> Duration {
        self.paused_until.max(self.next_probe).max(self.next_on_ramp)
    }

    pub(super) fn allowance(&self, now: Duration) -> usize {
        if now < self.not_before() {
            0
        } else if self.in_outage() || self.on_ramp(now) {
            1
        } else {
            usize::MAX
        }
    }

    /// Every other probe goes to a key that has not been failing, in case the fault is the keys'.
    pub(super) fn pick(&self) -> Pick {
        match self.in_outage() && self.probes % 2 == 1 {
            true => Pick::Quietest,
            false => Pick::InOrder,
        }
    }

    pub(super) fn granted(&mut self, now: Duration) {
        if self.in_outage() {
            self.probes = self.probes.wrapping_add(1);
            self.next_probe = now + backoff(self.probes, PROBE_GAP_CAP, &mut self.random);
        }
        if self.on_ramp(now) {
            self.next_on_ramp = now + self.ramp_gap;
        }
    }

    /// A turn made no request, so the next need not wait.
    pub(super) fn refunded(&mut self) {
        if self.next_probe != Duration::ZERO {
            self.probes = self.probes.saturating_sub(1);
        }
        self.probe_now();
        self.next_on_ramp = Duration::ZERO;
    }

    pub(super) fn probe_now(&mut self) {
        self.next_probe = Duration::ZERO;
    }

    /// Returns whether this ends an outage.
    pub(super) fn succeeded(&mut self) -> bool {
        let recovered = self.in_outage();
        (self.failing_keys, self.probes) = (0, 0);
        self.probe_now();
        if !self.ramp_gap.is_zero() {
            let gap = self.ramp_gap * 7 / 8;
            self.ramp_gap = if gap < Duration::from_millis(1) { Duration::ZERO } else { gap };
        }
        recovered
    }

    /// A key failed for the first time. Returns whether this begins an outage.
    pub(super) fn key_failed(&mut self, now: Duration) -> bool {
        self.failing_keys = self.failing_keys.saturating_add(1);
        let begins = self.failing_keys == OUTAGE_KEYS;
        if begins {
            self.next_probe = now + backoff(1, PROBE_GAP_CAP, &mut self.random);
        }
        begins
    }

    pub(super) fn pause(&mut self, pause: Duration, now: Duration) {
        let until = now + pause.clamp(RAMP_FIRST_GAP, PAUSE_CAP);
        self.paused_until = self.paused_until.max(until);
        self.ramp_gap = RAMP_FIRST_GAP;
    }
}
