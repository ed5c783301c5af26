//! What the shards and the handles share. Locks go in this order: arbiter, schedules by index,
//! registry. No sink is called under any of them.

use super::arbiter::Arbiter;
use super::progress::{Keyed, Progress};
use super::schedule::{Removal, Schedule};
use super::{Config, Error, Key, Placement, Slot};
use crate::coalesce::{Cell, ReadyQueue, Version};
use crate::lock;
use crossbeam_utils::CachePadded;
use dashmap::DashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::{task::Waker, time::Duration};
use tokio::time::Instant;

/// The most turns that a shard starts between two looks at its queue, when it runs free.
const BATCH: usize = 64;
/// Room left for changes that other shards have not seen yet, for a shard to run free.
const RESERVE: usize = 16;

pub(super) struct Core<K, V, C: Cell<V>> {
    epoch: Instant,
    pub(super) arbiter: CachePadded<Mutex<Arbiter>>,
    pub(super) shards: Box<[CachePadded<Shard<K, V, C>>]>,
    pub(super) registry: DashMap<K, Slot<K, V, C>>,
}

pub(super) struct Shard<K, V, C: Cell<V>> {
    pub(super) schedule: Mutex<Schedule<K, V, C>>,
    /// Set once, by the shard's task before it first parks, so that waking it takes no lock.
    pub(super) waker: Arc<OnceLock<Waker>>,
}

fn wake(waker: &OnceLock<Waker>) {
    if let Some(waker) = waker.get() {
        waker.wake_by_ref();
    }
}

impl<K: Key, V, C: Cell<V>> Core<K, V, C> {
    pub(super) fn new(config: &Config, shards: usize) -> Self {
        let shard = |_| {
            let waker = Arc::new(OnceLock::new());
            let on_ring = waker.clone();
            let schedule = Mutex::new(Schedule::new(move || wake(&on_ring)));
            CachePadded::new(Shard { schedule, waker })
        };
        Self {
            epoch: Instant::now(),
            arbiter: CachePadded::new(Mutex::new(Arbiter::new(config))),
            shards: (0..shards).map(shard).collect(),
            registry: DashMap::with_shard_amount(16),
        }
    }

    pub(super) fn now(&self) -> Duration {
        self.epoch.elapsed()
    }

    pub(super) fn instant(&self, time: Duration) -> Option<Instant> {
        self.epoch.checked_add(time)
    }

    pub(super) fn schedules(&self) -> impl Iterator<Item = MutexGuard<'_, Schedule<K, V, C>>> {
        self.shards.iter().map(|shard| lock(&shard.schedule))
    }

    fn schedule_of(&self, key: &K) -> MutexGuard<'_, Schedule<K, V, C>> {
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(key);
        lock(&self.shards[hash as usize % self.shards.len()].schedule)
    }

    /// Changes the arbiter, and has the shards act on it.
    pub(super) fn adjust<T>(&self, change: impl FnOnce(&mut Arbiter, Duration) -> T) -> T {
        let result = change(&mut lock(&self.arbiter), self.now());
        self.shards.iter().for_each(|shard| wake(&shard.waker));
        result
    }

    pub(super) fn register(&self, key: K, placement: Placement) -> Result<Slot<K, V, C>, Error> {
        let mut schedule = self.schedule_of(&key);
        if schedule.closed {
            return Err(Error::ShutDown);
        }
        let entry = self.registry.entry(key.clone());
        let progress = Progress::default();
        Ok(entry
            .or_insert_with(|| schedule.queue.insert(Keyed { key, progress }, placement))
            .clone())
    }

    pub(super) fn remove(&self, slot: &Slot<K, V, C>, why: Error) -> bool {
        self.remove_from(&mut self.schedule_of(&slot.tag().key), slot, why.into())
    }

    pub(super) fn remove_from(
        &self,
        schedule: &mut Schedule<K, V, C>,
        slot: &Slot<K, V, C>,
        removal: Removal,
    ) -> bool {
        if !schedule.queue.contains(slot) {
            return false;
        }
        // First, so that whoever a ticket wakes no longer finds the key.
        self.registry.remove(&slot.tag().key);
        schedule.remove(slot, removal);
        // Now and then, since measuring the registry locks all of it.
        if schedule.queue.len().is_multiple_of(256)
            && self.registry.len() * 8 < self.registry.capacity()
        {
            self.registry.shrink_to_fit();
        }
        true
    }

    /// The keys whose latest version is not stored. With `close`, none takes another value.
    pub(super) fn unstored(&self, close: bool) -> Vec<(Slot<K, V, C>, Version)> {
        let mut unstored = Vec::new();
        for mut schedule in self.schedules() {
            schedule.closed |= close;
            for slot in schedule.queue.slots() {
                let version = if close { slot.close() } else { slot.version() };
                if slot.tag().progress.check(version).is_err() {
                    unstored.push((slot.clone(), version));
                }
            }
        }
        unstored
    }

    /// Removes every key, which fails its open tickets.
    pub(super) fn stop(&self) {
        for mut schedule in self.schedules() {
            schedule.closed = true;
            let slots: Vec<_> = schedule.queue.slots().cloned().collect();
            for slot in &slots {
                self.remove_from(&mut schedule, slot, Error::ShutDown.into());
            }
            drop(schedule);
        }
    }

    /// Grants permits on behalf of shard `me`, which has `waiting` keys in its queue. Returns when
    /// to call again, if keys are left waiting for time to pass.
    pub(super) fn grant(&self, me: usize, waiting: usize, now: Duration) -> Option<Duration> {
        let mut arbiter = lock(&self.arbiter);
        let contested = arbiter.backlog || arbiter.cut_backoff;
        if !contested && waiting == 0 {
            return None;
        }
        if contested || arbiter.permits(now) < (waiting + RESERVE) * self.shards.len() {
            return self.grant_in_order(&mut arbiter, me, now);
        }
        let permits = waiting.min(BATCH);
        arbiter.take(permits, now);
        drop(arbiter);

        let mut schedule = lock(&self.shards[me].schedule);
        let mut unused = permits;
        while unused > 0
            && let Some(claim) = schedule.queue.claim_collected(now)
        {
            unused -= usize::from(schedule.grant(claim));
        }
        drop(schedule);
        if unused > 0 {
            self.adjust(|arbiter, _| arbiter.give_back(unused));
        }
        None
    }

    /// Permits are short, so they go to the best keys of all shards.
    fn grant_in_order(&self, arbiter: &mut Arbiter, me: usize, now: Duration) -> Option<Duration> {
        let mut schedules: Vec<_> = self.schedules().collect();
        for schedule in &mut schedules {
            if arbiter.cut_backoff {
                schedule.cut_backoff();
            }
            schedule.collect(now);
        }
        arbiter.cut_backoff = false;

        let (permits, pick) = (arbiter.permits(now), arbiter.brake.pick());
        let mut queues: Vec<_> = schedules.iter_mut().map(|schedule| &mut schedule.queue).collect();
        let next = || ReadyQueue::claim_across(&mut queues, &mut arbiter.turns, pick, now);
        let claims: Vec<_> = std::iter::from_fn(next).take(permits).collect();
        arbiter.backlog = queues.iter().any(|queue| queue.waiting_in_all() > 0);

        let (mut granted, mut woken) = (0, vec![false; schedules.len()]);
        for (shard, claim) in claims {
            granted += usize::from(schedules[shard].grant(claim));
            woken[shard] = shard != me;
        }
        drop(schedules);
        arbiter.take(granted, now);
        for (shard, _) in self.shards.iter().zip(woken).filter(|(_, woken)| *woken) {
            wake(&shard.waker);
        }
        arbiter.next_permit_at().filter(|_| arbiter.backlog)
    }
}
