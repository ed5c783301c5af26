//! The writes that the server would not take, and when to try them again.
//!
//! A write is known by a digest of what it says. One that is *invalid* would be refused again, so
//! it is not retried. One that a webhook or a policy *denied* is, since the cluster changes: soon
//! at first, and in the end once a minute.
//!
//! While a write is denied, a fallback may be tried in its place. But whatever denies one write often
//! denies all. So each of the first, quick retries may be followed by only one new fallback. Once
//! the retries have slowed down, each may be followed by all the fallbacks.

use std::time::Duration;

/// How many refused writes are remembered, which is more than one write has fallbacks.
const KEPT: usize = 16;
/// An invalid write is sent again if it is asked for again after this long.
const INVALID_FOR: Duration = Duration::from_secs(30);
/// In seconds. The last one repeats.
const WAITS_AFTER_DENIAL: [u64; 4] = [4, 20, 40, 56];

/// Counts denials in a row, to tell how long to wait after each.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Denials(u8);

impl Denials {
    fn are_slow(self) -> bool {
        usize::from(self.0) + 1 >= WAITS_AFTER_DENIAL.len()
    }

    /// The wait is up to a quarter longer at random, as one webhook denies many objects at once.
    pub(crate) fn add(&mut self) -> Duration {
        let step = usize::from(self.0).min(WAITS_AFTER_DENIAL.len() - 1);
        self.0 = self.0.saturating_add(1);
        Duration::from_secs(WAITS_AFTER_DENIAL[step]).mul_f64(1.01 + 0.24 * fastrand::f64())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Grounds {
    Invalid,
    Denied,
    /// Denied too, when it was sent in place of a denied write.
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
    retry_at: Option<Duration>,
    denials: Denials,
    has_tried_a_fallback: bool,
}

impl<Why> Default for Refusals<Why> {
    fn default() -> Self {
        let denials = Denials::default();
        Self { writes: Vec::new(), retry_at: None, denials, has_tried_a_fallback: false }
    }
}

impl<Why> Refusals<Why> {
    /// The digest is costly, and is worked out only if the server has refused something.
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

    pub(crate) fn allow_a_fallback(&self) -> bool {
        !self.has_tried_a_fallback || self.denials.are_slow()
    }

    /// When the object needs a sync, even if nothing else happens.
    pub(crate) fn retry_at(&self) -> Option<Duration> {
        self.retry_at
    }

    /// Forgets the refusals that are due for another try. Call it as each sync begins.
    /// `was_asked`: the agent has made a call since the last sync. `may_retry`: a denied write may go again.
    pub(crate) fn expire(&mut self, now: Duration, was_asked: bool, may_retry: bool) {
        let retries = self.retry_at.take_if(|time| may_retry && *time <= now).is_some();
        let are_slow = self.denials.are_slow();
        self.has_tried_a_fallback &= !retries;
        self.writes.retain(|refused| match refused.grounds {
            Grounds::Invalid => !was_asked || now < refused.at + INVALID_FOR,
            Grounds::Denied => !retries,
            Grounds::DeniedAsFallback => !(retries && are_slow),
        });
    }

    /// The server holds a write that was no fallback for a denied one.
    pub(crate) fn end_denial(&mut self) {
        let mut writes = std::mem::take(&mut self.writes);
        writes.retain(|refused| refused.grounds == Grounds::Invalid);
        *self = Self { writes, ..Self::default() };
    }
}
