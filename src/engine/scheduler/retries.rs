//! The keys of one group whose last write failed, and their waits.

use super::brake::TRIAL_GAP_CAP;
use super::failure::Failure;
use super::timers::Timers;
use crate::engine::backoff;
use fastrand::Rng;
use std::{collections::BTreeMap, time::Duration};

const WAIT_CAP: Duration = Duration::from_secs(5);
/// When many keys keep failing, the cap grows by this for each, so their retries stay few.
const WAIT_CAP_PER_KEY: Duration = Duration::from_secs(1);
const STRETCHED_WAIT_CAP: Duration = Duration::from_secs(60);
/// While this many keys wait, one of them is retried every 1 to 2 s, to notice a recovery.
const MANY_KEYS: usize = 4;

/// `T` is a key's claim. Holding it keeps a new publish from cutting the wait short, and dropping
/// it queues the key again.
pub(super) struct Retries<T> {
    failures: BTreeMap<usize, Failure>,
    /// Each with the earliest time that the destination allows.
    waits: Timers<(T, Duration)>,
    next_early_retry: Duration,
}

impl<T> Default for Retries<T> {
    fn default() -> Self {
        Self {
            failures: BTreeMap::new(),
            waits: Timers::default(),
            next_early_retry: Duration::MAX,
        }
    }
}

impl<T> Retries<T> {
    pub(super) fn backing_off(&self) -> usize {
        self.waits.len()
    }

    pub(super) fn is_backing_off(&self, key: usize) -> bool {
        self.waits.contains(key)
    }

    pub(super) fn failure(&self, key: usize) -> Option<Failure> {
        self.failures.get(&key).copied()
    }

    pub(super) fn back_off(
        &mut self,
        key: usize,
        claim: T,
        failure: Failure,
        not_before: Duration,
        now: Duration,
        random: &mut Rng,
    ) {
        let cap = (WAIT_CAP_PER_KEY * self.waits.len().min(1000) as u32)
            .clamp(WAIT_CAP, STRETCHED_WAIT_CAP);
        let deadline = not_before.max(now + backoff(failure.in_a_row, cap, random));
        self.failures.insert(key, failure);
        self.waits.set(key, deadline, (claim, not_before));
        self.delay_early_retry(now, random);
    }

    /// Returns the key's failures, if it had any.
    pub(super) fn forget(&mut self, key: usize) -> Option<Failure> {
        let failure = self.failures.remove(&key)?;
        self.waits.take(key);
        Some(failure)
    }

    /// Ends every wait, as far as the destination allows.
    pub(super) fn cut_short(&mut self) {
        self.waits.advance(usize::MAX, |(_, not_before)| *not_before);
    }

    pub(super) fn release_due(&mut self, now: Duration, random: &mut Rng) {
        if self.early_retry().is_some_and(|due| due <= now) {
            self.waits.advance(1, |(_, not_before)| *not_before);
            self.delay_early_retry(now, random);
        }
        while self.waits.take_due(now).is_some() {}
    }

    pub(super) fn next_deadline(&self) -> Option<Duration> {
        self.waits.next_deadline().into_iter().chain(self.early_retry()).min()
    }

    fn early_retry(&self) -> Option<Duration> {
        (self.waits.len() >= MANY_KEYS).then_some(self.next_early_retry)
    }

    fn delay_early_retry(&mut self, now: Duration, random: &mut Rng) {
        self.next_early_retry = now + backoff(u32::MAX, TRIAL_GAP_CAP, random);
    }
}
