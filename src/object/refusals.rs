//! The writes that the server would not take, and when to try them again.
//!
//! A write is identified by a digest of its content. An *invalid* write would be refused again, so
//! it is not retried. A write that a webhook or a policy *denied* is retried, since the cluster can
//! change. The retries come soon at first, and in the end once a minute.
//!
//! While a write is denied, a *fallback* (a write with less in it) may be tried in its place. But
//! whatever denies one write often denies all writes. So after each of the first, quick retries,
//! only one new fallback is allowed. Once the retries have slowed down, all the fallbacks are
//! allowed after each retry.

use std::time::Duration;

/// How many refused writes are remembered. This is enough for a write and all of its fallbacks.
const KEPT: usize = 16;
/// An invalid write is never retried on a timer. After this long, it can be sent again if the agent
/// gives a new desired value.
const INVALID_FOR: Duration = Duration::from_secs(30);
/// The wait after each denial in a row, in seconds. The last wait repeats.
const WAITS_AFTER_DENIAL: [u64; 4] = [4, 20, 40, 56];

/// Counts denials in a row, to tell how long to wait after each.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Denials(u8);

impl Denials {
    /// Whether the next denial would be followed by the longest wait.
    fn are_slow(self) -> bool {
        usize::from(self.0) + 1 >= WAITS_AFTER_DENIAL.len()
    }

    /// Counts a denial, and returns how long to wait. The wait is up to a quarter longer at random.
    /// One webhook denies many objects at once, and their retries should not all come together.
    pub(crate) fn add(&mut self) -> Duration {
        let step = usize::from(self.0).min(WAITS_AFTER_DENIAL.len() - 1);
        self.0 = self.0.saturating_add(1);
        Duration::from_secs(WAITS_AFTER_DENIAL[step]).mul_f64(1.01 + 0.24 * fastrand::f64())
    }
}

/// Why the server refused a write.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Grounds {
    Invalid,
    Denied,
    /// The write was a fallback for a denied write, and was denied too.
    DeniedAsFallback,
}

pub(crate) struct Refused<Why> {
    digest: u64,
    at: Duration,
    pub(crate) grounds: Grounds,
    pub(crate) why: Why,
}

pub(crate) struct Refusals<Why> {
    /// Oldest first.
    writes: Vec<Refused<Why>>,
    /// When the denied writes may be tried again.
    retry_at: Option<Duration>,
    denials: Denials,
    /// Whether the last denial was of a fallback, and no retry has come due since.
    has_tried_a_fallback: bool,
}

impl<Why> Default for Refusals<Why> {
    fn default() -> Self {
        let denials = Denials::default();
        Self { writes: Vec::new(), retry_at: None, denials, has_tried_a_fallback: false }
    }
}

impl<Why> Refusals<Why> {
    /// The refusal of the write with this digest, if there is one. The digest is costly, so it is
    /// worked out only if the server has refused something.
    pub(crate) fn of(&self, digest: impl FnOnce() -> u64) -> Option<&Refused<Why>> {
        let digest = (!self.writes.is_empty()).then(digest)?;
        self.writes.iter().find(|refused| refused.digest == digest)
    }

    pub(crate) fn add(&mut self, digest: u64, grounds: Grounds, why: Why, now: Duration) {
        self.writes.retain(|refused| refused.digest != digest);
        if self.writes.len() == KEPT {
            self.writes.remove(0);
        }
        self.writes.push(Refused { digest, at: now, grounds, why });
        if grounds != Grounds::Invalid {
            self.retry_at = Some(now + self.denials.add());
            self.has_tried_a_fallback = grounds == Grounds::DeniedAsFallback;
        }
    }

    /// Whether a new fallback can be tried before the next retry.
    pub(crate) fn may_try_a_fallback(&self) -> bool {
        !self.has_tried_a_fallback || self.denials.are_slow()
    }

    /// When the retry of a denied write is due. The object needs a sync (a turn to make a request)
    /// at that time, even if nothing else happens.
    pub(crate) fn retry_at(&self) -> Option<Duration> {
        self.retry_at
    }

    /// Forgets the refusals of the writes that are due for another try. Call this as each sync
    /// begins.
    ///
    /// `has_changed` says that the agent has changed the object's desired value since the last
    /// sync. `may_retry` says that this sync is allowed to retry a denied write.
    pub(crate) fn expire(&mut self, now: Duration, has_changed: bool, may_retry: bool) {
        let retries = self.retry_at.take_if(|time| may_retry && *time <= now).is_some();
        let are_slow = self.denials.are_slow();
        self.has_tried_a_fallback &= !retries;
        self.writes.retain(|refused| match refused.grounds {
            Grounds::Invalid => !has_changed || now < refused.at + INVALID_FOR,
            Grounds::Denied => !retries,
            Grounds::DeniedAsFallback => !(retries && are_slow),
        });
    }

    /// Forgets all denials. Call this once the server has stored the full write. A stored fallback
    /// does not end the denial.
    pub(crate) fn end_denial(&mut self) {
        let mut writes = std::mem::take(&mut self.writes);
        writes.retain(|refused| refused.grounds == Grounds::Invalid);
        *self = Self { writes, ..Self::default() };
    }
}
