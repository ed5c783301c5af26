//! One shard's keys: its ready-queue, and the keys that wait for a time. Handed the time.

use super::error::Panicked;
use super::progress::Keyed;
use super::sink::Verdict;
use super::{ByLevel, Claim, Error, Histogram, Key, Outcome, Slot, Stats, backoff};
use crate::coalesce::{Cell, Level, ReadyQueue, Version};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::{sync::Arc, time::Duration};

const RETRY_CAP: Duration = Duration::from_secs(5);
/// When many keys keep failing, the cap grows by this for each, so their retries stay few.
const RETRY_CAP_PER_KEY: Duration = Duration::from_secs(1);
const STRETCHED_RETRY_CAP: Duration = Duration::from_secs(60);

pub(super) struct Schedule<K, V, C: Cell<V>> {
    pub(super) queue: ReadyQueue<V, Keyed<K>, C>,
    /// Claims that have their permit, for the shard to start.
    granted: Vec<Claim<K, V, C>>,
    /// At most one for each slot, by the slot's id.
    timers: BTreeMap<usize, (Duration, Timer<K, V, C>)>,
    deadlines: BTreeSet<(Duration, usize)>,
    /// Removed keys whose last write is still in flight. If one is registered again, its claims
    /// wait here, or the key would have two writes at once.
    lingering: HashMap<K, Vec<Claim<K, V, C>>>,
    pub(super) closed: bool,
    latency: ByLevel<Histogram>,
    panics: u64,
    random: fastrand::Rng,
}

pub(super) struct Removal {
    why: Error,
    /// What was stored before the key went.
    stored: Option<Version>,
}

impl From<Error> for Removal {
    fn from(why: Error) -> Self {
        Self { why, stored: None }
    }
}

enum Timer<K, V, C: Cell<V>> {
    /// Keeps the claim, so that a new publish cannot cut the wait short.
    Backoff(Claim<K, V, C>),
    Deferred(Slot<K, V, C>),
}

impl<K: Key, V, C: Cell<V>> Schedule<K, V, C> {
    pub(super) fn new(wake: impl Fn() + Send + Sync + 'static) -> Self {
        Self {
            queue: ReadyQueue::with_any_cell(wake),
            granted: Vec::new(),
            timers: BTreeMap::new(),
            deadlines: BTreeSet::new(),
            lingering: HashMap::new(),
            closed: false,
            latency: ByLevel::default(),
            panics: 0,
            random: fastrand::Rng::new(),
        }
    }

    /// Brings the queue up to date with timers that are due and with new publishes.
    pub(super) fn collect(&mut self, now: Duration) {
        while let Some(&(deadline, id)) = self.deadlines.first()
            && deadline <= now
        {
            if let Some(Timer::Deferred(slot)) = self.take_timer(id) {
                slot.resume();
            }
        }
        self.queue.collect(now);
    }

    pub(super) fn next_deadline(&self) -> Option<Duration> {
        self.deadlines.first().map(|(deadline, _)| *deadline)
    }

    pub(super) fn cut_backoff(&mut self) {
        self.timers.retain(|id, (deadline, timer)| {
            let cut = matches!(timer, Timer::Backoff(_));
            !(cut && self.deadlines.remove(&(*deadline, *id)))
        });
    }

    /// Hands a claim to the shard. Returns false if it has to wait, and so needs no permit.
    pub(super) fn grant(&mut self, claim: Claim<K, V, C>) -> bool {
        if !self.lingering.is_empty()
            && let Some(waiting) = self.lingering.get_mut(&claim.slot().tag().key)
        {
            waiting.push(claim);
            return false;
        }
        self.granted.push(claim);
        true
    }

    pub(super) fn take_granted(&mut self, into: &mut Vec<Claim<K, V, C>>) {
        into.append(&mut self.granted);
    }

    /// Ends a turn. Returns the removal that the caller owes, if the sink found the key gone.
    pub(super) fn settle(
        &mut self,
        claim: Claim<K, V, C>,
        outcome: Outcome,
        now: Duration,
    ) -> Option<(Slot<K, V, C>, Removal)> {
        let Keyed { key, progress } = claim.slot().tag();
        if !outcome.requested {
            self.queue.refund(&claim);
        }
        if !self.lingering.is_empty() {
            self.lingering.remove(key);
        }
        match outcome.verdict {
            Verdict::Stored => {
                if outcome.requested {
                    self.latency.at(claim.level()).record(now.saturating_sub(claim.since()));
                }
                progress.stored(claim.version());
            }
            Verdict::AsBefore => progress.as_before(claim.version()),
            Verdict::Refused(cause) => progress.refused(claim.version(), cause),
            Verdict::Gone { cause, stored } => {
                let removal =
                    Removal { why: Error::Gone(cause), stored: stored.then(|| claim.version()) };
                let slot = claim.slot().clone();
                claim.complete();
                return Some((slot, removal));
            }
            Verdict::Throttled(_, cause) => {
                progress.delayed(cause);
                return None;
            }
            Verdict::Failed(cause) => {
                self.back_off(claim, cause, now);
                return None;
            }
            Verdict::Panicked => {
                self.panics += 1;
                self.back_off(claim, Arc::new(Panicked), now);
                return None;
            }
            Verdict::Deferred(Duration::ZERO) => return None,
            Verdict::Deferred(wait) => {
                let slot = claim.slot().clone();
                claim.defer();
                let deadline = now.checked_add(wait).filter(|_| wait != Duration::MAX)?;
                self.set_timer(&slot, deadline, Timer::Deferred(slot.clone()));
                return None;
            }
        }
        claim.complete();
        None
    }

    fn back_off(&mut self, claim: Claim<K, V, C>, cause: super::Cause, now: Duration) {
        let slot = claim.slot().clone();
        let cap = (RETRY_CAP_PER_KEY * self.timers.len().min(1000) as u32)
            .clamp(RETRY_CAP, STRETCHED_RETRY_CAP);
        let wait = backoff(slot.tag().progress.failed(cause), cap, &mut self.random);
        self.set_timer(&slot, now + wait, Timer::Backoff(claim));
    }

    /// For a slot that is in the queue.
    pub(super) fn remove(&mut self, slot: &Slot<K, V, C>, Removal { why, stored }: Removal) {
        let progress = &slot.tag().progress;
        stored.into_iter().for_each(|version| progress.stored(version));
        // Before the slot closes, so that a refused publisher finds the reason.
        progress.end(why);
        self.queue.remove(slot);
        self.take_timer(slot.id());
        if slot.is_claimed() {
            self.lingering.entry(slot.tag().key.clone()).or_default().clear();
        }
    }

    pub(super) fn add_to(&self, stats: &mut Stats, now: Duration) {
        stats.keys += self.queue.len();
        stats.panics += self.panics;
        let timers = self.timers.values();
        stats.backing_off += timers.filter(|(_, timer)| matches!(timer, Timer::Backoff(_))).count();
        let age = self.queue.oldest_unserved().map(|since| now.saturating_sub(since));
        stats.oldest_unconfirmed = stats.oldest_unconfirmed.max(age);
        for &level in Level::ALL {
            *stats.waiting.at(level) += self.queue.waiting(level);
            stats.latency.at(level).add(&self.latency[level]);
        }
    }

    fn set_timer(&mut self, slot: &Slot<K, V, C>, deadline: Duration, timer: Timer<K, V, C>) {
        if self.queue.contains(slot) {
            self.take_timer(slot.id());
            self.timers.insert(slot.id(), (deadline, timer));
            self.deadlines.insert((deadline, slot.id()));
        }
    }

    /// Dropping a backoff's timer drops its claim, which queues the key again.
    fn take_timer(&mut self, id: usize) -> Option<Timer<K, V, C>> {
        let (deadline, timer) = self.timers.remove(&id)?;
        self.deadlines.remove(&(deadline, id));
        Some(timer)
    }
}
