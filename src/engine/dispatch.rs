//! The scheduler behind its lock, and the hand-offs between the scheduler, the shards and the
//! tickets. A *ticket* is a future that waits for a value to be stored.
//!
//! There is one lock. A *shard* is a task that runs writes. A shard takes the lock to hand in the
//! outcomes of the writes that ended, and to fetch *grants*, each of which allows it to start one
//! write. So a grant goes straight to the task that will run it.
//!
//! Wakers are collected under the lock, and woken after the lock is released. `loom-tests` checks
//! this file as it is.

use super::progress::KeyState;
use super::runtime::Stopwatch;
use super::schedule::{Decision, Grant, GroupId, HealthChange, PermitId, Scheduler};
use super::sink::Verdict;
use super::{Config, Error, Key, Outcome, Slot};
use crate::coalesce::{Cell, Placement, Version};
use crate::sync::{Mutex, OnceLock, lock};
use dashmap::DashMap;
use std::collections::{BTreeMap, HashSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{sync::Arc, task::Waker, time::Duration};

/// The shard that is woken when a value is published or a setting changes. It wakes the next shard
/// if there are more writes than fit in its batch.
const FIRST_SHARD: usize = 0;

pub(super) struct Dispatch<K, V, C: Cell<V>> {
    pub(super) clock: Stopwatch,
    state: Mutex<Locked<K, V, C>>,
    /// The slot of each registered key, which holds the key's latest value. This map is changed
    /// only under the lock of `state`, and can be read without that lock.
    registry: DashMap<K, Slot<K, V, C>>,
    /// The waker of each shard. Each is set once, before its shard's first step, so that waking a
    /// shard takes no lock.
    shard_wakers: Arc<[OnceLock<Waker>]>,
}

/// What the lock guards.
pub(super) struct Locked<K, V, C: Cell<V>> {
    pub(super) scheduler: Scheduler<K, V, C>,
    /// The waker of each task that waits for a permit, which is a token of the request budget for a
    /// request of the task's own. The waker is `None` from when the permit is granted until the
    /// task sees the grant.
    pub(super) permits: BTreeMap<PermitId, Option<Waker>>,
    /// Removed keys whose last write is still in flight. If such a key is registered again, it is
    /// blocked until that write ends. Otherwise the key would have two writes at once.
    still_in_flight: HashSet<K>,
    /// The latest time that was given to the scheduler. Threads read the clock before they take the
    /// lock, so their times can arrive out of order.
    latest: Duration,
    /// Once this is set, no more permits are granted.
    is_stopped: bool,
}

/// What a shard and the scheduler pass each other in one step.
pub(super) struct Exchange<K, V, C: Cell<V>> {
    pub(super) ended: Vec<(Grant<K, V, C>, Outcome)>,
    pub(super) granted: Vec<Grant<K, V, C>>,
    pub(super) health_changes: Vec<HealthChange>,
}

impl<K, V, C: Cell<V>> Default for Exchange<K, V, C> {
    fn default() -> Self {
        Self { ended: Vec::new(), granted: Vec::new(), health_changes: Vec::new() }
    }
}

/// What a shard does after a step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum AfterStep {
    /// Step again, without waiting.
    Step,
    /// Sleep until woken, or until this time.
    Sleep(Option<Duration>),
}

impl<K, V, C: Cell<V>> Locked<K, V, C> {
    /// Returns the time to give the scheduler: `now`, or a later time that the scheduler has seen
    /// already. The scheduler must never see time go back.
    pub(super) fn advance_to(&mut self, now: Duration) -> Duration {
        self.latest = self.latest.max(now);
        self.latest
    }

    pub(super) fn is_stopped(&self, group: GroupId) -> bool {
        self.is_stopped || !self.scheduler.has_group(group)
    }
}

impl<K: Key, V, C: Cell<V>> Dispatch<K, V, C> {
    pub(super) fn new(config: &Config, shards: usize) -> Self {
        let shard_wakers: Arc<[OnceLock<Waker>]> = (0..shards).map(|_| OnceLock::new()).collect();
        let wakers = shard_wakers.clone();
        let wake = move || {
            if let Some(waker) = wakers[FIRST_SHARD].get() {
                waker.wake_by_ref();
            }
        };
        let state = Locked {
            scheduler: Scheduler::new(config, wake),
            permits: BTreeMap::new(),
            still_in_flight: HashSet::new(),
            latest: Duration::ZERO,
            is_stopped: false,
        };
        Self {
            clock: Stopwatch::start(),
            state: Mutex::new(state),
            registry: DashMap::with_shard_amount(16),
            shard_wakers,
        }
    }

    pub(super) fn registry(&self) -> &DashMap<K, Slot<K, V, C>> {
        &self.registry
    }

    /// Runs `change` under the lock, and then wakes the wakers that it collected.
    pub(super) fn locked<T>(
        &self,
        change: impl FnOnce(&mut Locked<K, V, C>, &mut Vec<Waker>) -> T,
    ) -> T {
        let mut wakers = Vec::new();
        let result = change(&mut lock(&self.state), &mut wakers);
        for waker in wakers {
            // One caller's broken waker must not keep the others waiting, or end a shard.
            _ = catch_unwind(AssertUnwindSafe(|| waker.wake()));
        }
        result
    }

    /// Runs `change` on the scheduler, and wakes the first shard, since the change may allow a
    /// write to start.
    pub(super) fn adjust<T>(&self, change: impl FnOnce(&mut Scheduler<K, V, C>) -> T) -> T {
        self.locked(|state, wakers| {
            self.wake_first_shard(wakers);
            change(&mut state.scheduler)
        })
    }

    pub(super) fn wake_first_shard(&self, wakers: &mut Vec<Waker>) {
        self.wake_shard(FIRST_SHARD, wakers);
    }

    /// A shard that has no waker yet needs no waking, since its first step is still to come.
    fn wake_shard(&self, shard: usize, wakers: &mut Vec<Waker>) {
        wakers.extend(self.shard_wakers[shard].get().cloned());
    }

    pub(super) fn attach(&self, shard: usize, waker: &Waker) {
        self.shard_wakers[shard].get_or_init(|| waker.clone());
    }

    /// Hands in the outcomes of the writes that ended, and fetches up to `batch` grants for `shard`
    /// to run.
    pub(super) fn step(
        &self,
        shard: usize,
        batch: usize,
        exchange: &mut Exchange<K, V, C>,
    ) -> AfterStep {
        let now = self.clock.now();
        self.locked(|state, wakers| {
            let now = state.advance_to(now);
            state.scheduler.unpark();
            for (grant, outcome) in exchange.ended.drain(..) {
                self.settle(state, grant, outcome, wakers, &mut exchange.health_changes);
            }
            state.scheduler.collect(now);
            let is_blocked = state.scheduler.serve_lone_flow(&mut exchange.granted, batch, now);
            let wake_at = loop {
                if is_blocked {
                    break state.scheduler.next_timer();
                }
                if exchange.granted.len() == batch {
                    self.wake_shard((shard + 1) % self.shard_wakers.len(), wakers);
                    break None;
                }
                match state.scheduler.next(now) {
                    Decision::Write(grant) => exchange.granted.push(grant),
                    Decision::Permit(id) => {
                        wakers.extend(state.permits.get_mut(&id).and_then(Option::take))
                    }
                    Decision::Wait(until) => break until,
                }
            };
            // A shard that has writes to start steps again without sleeping, so it need not ask
            // publishers to wake it.
            let is_idle = exchange.granted.is_empty() && state.scheduler.park();
            if is_idle { AfterStep::Sleep(wake_at) } else { AfterStep::Step }
        })
    }

    fn settle(
        &self,
        state: &mut Locked<K, V, C>,
        grant: Grant<K, V, C>,
        outcome: Outcome,
        wakers: &mut Vec<Waker>,
        log: &mut Vec<HealthChange>,
    ) {
        let (slot, version) = (grant.claim.slot(), grant.claim.version());
        let KeyState { key, progress, .. } = slot.tag();
        // If the sink asked for another write, queue the key for it before its tickets resolve.
        // Otherwise someone could see the key as confirmed while it still has work to do.
        let is_refused_touch = outcome.again.is_some_and(|level| slot.touch(level).is_err());
        match &outcome.verdict {
            Verdict::Stored | Verdict::Gone { stored: true, .. } => {
                progress.stored(version, wakers)
            }
            Verdict::AsBefore => progress.as_before(version, wakers),
            Verdict::Refused(cause) => progress.refused(version, cause.clone(), wakers),
            Verdict::Failed(_, cause) => progress.failed(cause.clone()),
            Verdict::Gone { .. } | Verdict::Deferred(_) => {}
        }
        if !state.still_in_flight.is_empty() && state.still_in_flight.remove(key) {
            let successor = self.registry.get(key).map(|found| found.clone());
            if let Some(successor) = successor {
                state.scheduler.unblock(&successor);
            }
        }
        let needs_more = is_refused_touch || matches!(outcome.verdict, Verdict::Gone { .. });
        let slot = needs_more.then(|| slot.clone());
        state.scheduler.settle(grant, &outcome, state.latest, log);
        match (slot, outcome.verdict) {
            (Some(slot), Verdict::Gone { cause, .. }) => {
                self.remove_locked(state, &slot, Error::Gone(cause), wakers);
            }
            (Some(slot), _) => slot.resume(),
            (None, _) => {}
        }
    }

    pub(super) fn register(
        &self,
        group: GroupId,
        key: K,
        placement: Placement,
    ) -> Result<Slot<K, V, C>, Error> {
        let (tag, now) = (key.clone(), self.clock.now());
        self.locked(|state, _| {
            if !state.scheduler.is_open(group) {
                return Err(Error::ShutDown);
            }
            if let Some(slot) = self.registry.get(&key) {
                return Ok(slot.clone());
            }
            let blocked = state.still_in_flight.contains(&key);
            let slot = state.scheduler.insert(group, tag, placement, blocked, now);
            self.registry.insert(key, slot.clone());
            Ok(slot)
        })
    }

    /// Removes a key, and fails its open tickets with `why`. Returns false if the key was already
    /// removed.
    pub(super) fn remove(&self, slot: &Slot<K, V, C>, why: Error) -> bool {
        self.locked(|state, wakers| self.remove_locked(state, slot, why, wakers))
    }

    fn remove_locked(
        &self,
        state: &mut Locked<K, V, C>,
        slot: &Slot<K, V, C>,
        why: Error,
        wakers: &mut Vec<Waker>,
    ) -> bool {
        if !state.scheduler.contains(slot) {
            return false;
        }
        let KeyState { key, progress, .. } = slot.tag();
        // Take the key out of the registry first, so that whoever sees its tickets fail can no
        // longer look it up.
        self.registry.remove(key);
        // Record the reason before the slot closes, so that a publisher that is refused finds the
        // reason.
        progress.end(why, wakers);
        state.scheduler.remove(slot);
        if slot.is_claimed() {
            state.still_in_flight.insert(key.clone());
        }
        // Free the registry's memory once it is mostly empty. Check only now and then, since
        // measuring the registry locks all of it.
        if state.scheduler.len().is_multiple_of(256)
            && self.registry.len() * 8 < self.registry.capacity()
        {
            self.registry.shrink_to_fit();
        }
        true
    }

    /// The keys whose latest version is not stored. If `close` is set, all selected keys stop
    /// taking values, and no key can be added to their groups.
    pub(super) fn unstored(
        &self,
        only: Option<GroupId>,
        close: bool,
    ) -> Vec<(Slot<K, V, C>, Version)> {
        self.locked(|state, _| {
            if close {
                state.scheduler.close(only);
            }
            let unstored = |slot: &Slot<K, V, C>| {
                let version = if close { slot.close() } else { slot.version() };
                (slot.tag().progress.stored_version() < version).then(|| (slot.clone(), version))
            };
            state.scheduler.slots(only).filter_map(unstored).collect()
        })
    }

    /// Removes the group `only` with its keys or, with `None`, the keys of all groups. The tickets
    /// and permits that still wait then fail.
    pub(super) fn stop(&self, only: Option<GroupId>) {
        // The closure returns the slots, so that their keys and values are dropped outside the
        // lock.
        let _slots = self.locked(|state, wakers| {
            let slots: Vec<_> = state.scheduler.slots(only).cloned().collect();
            for slot in &slots {
                self.remove_locked(state, slot, Error::ShutDown, wakers);
            }
            // Take no more keys, since a key that was added now would never be written.
            state.scheduler.close(only);
            state.is_stopped |= only.is_none();
            let permits = match only {
                Some(group) => state.scheduler.remove_group(group),
                None => state.permits.keys().copied().collect(),
            };
            wakers.extend(permits.iter().filter_map(|id| state.permits.remove(id).flatten()));
            // The scheduler's next step frees what it kept for these keys' flows and scopes (their
            // workloads and namespaces).
            self.wake_first_shard(wakers);
            slots
        });
    }
}
