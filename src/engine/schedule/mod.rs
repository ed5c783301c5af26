//! Decides which key is written next, and when. It is handed the time, and has no lock or task.
//!
//! It never guesses what kind of fault there is. Five known rules keep keys in trouble from
//! delaying the others, and keep trouble from adding load:
//!
//! | File | Rule |
//! |---|---|
//! | `shares` | First attempts are not braked, and retries rank below them |
//! | `order` | Fair queuing among flows, with adaptive LIFO |
//! | `thresholds` | Dynamic thresholds on the places in flight |
//! | `window` | Additive increase and multiplicative decrease, when told to slow down |
//! | `retry_budget` | Retries are paid for by successes |
//!
//! `intake` files the changes in the `tree` of groups, scopes and flows, `grant` takes them out,
//! and `settle` tells the rules what came of each write.

mod grant;
mod group;
mod intake;
mod lone_flow;
mod order;
mod permits;
mod places;
mod report;
mod retry_budget;
mod rotation;
mod settle;
mod shares;
mod thresholds;
mod timers;
mod tree;
mod window;

pub(super) use grant::{Action, Grant};
pub(super) use group::GroupId;
pub(super) use permits::PermitId;
pub(super) use settle::News;
pub(super) use tree::FlowName;

use super::budget::Bucket;
use super::progress::Keyed;
use super::{Budget, Claim, Config, GroupConfig, Slot};
use crate::coalesce::{Cell, Entries, Level, Placement};
use group::{Counts, Group, Phase, Tier};
use order::Heads;
use permits::Permits;
use shares::Shares;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use timers::Timers;
use tree::Tree;

/// The background groups have a pool of their own, this many times smaller.
const BACKGROUND_SHARE: usize = 4;

/// A key whose latest value has failed at least once.
struct Failed<K, V, C: Cell<V>> {
    /// Held between attempts, so that a new publish cannot pass for a first attempt.
    claim: Option<Claim<K, V, C>>,
    failures: u8,
    failed_at: Duration,
    /// The earliest time that the destination allows.
    not_before: Duration,
    /// Where it is among its flow's retries, once its backoff is over.
    filed: Heads,
}

/// What a key's timer is for.
#[derive(Clone, Copy, PartialEq)]
enum Wait {
    Backoff,
    Linger,
    Deferral,
    AnotherTurn,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Branch {
    Group(u32),
    Scope(u32),
}

/// Keys are known by their index among the entries, and an entry's section is its flow.
pub(super) struct Scheduler<K, V, C: Cell<V>> {
    entries: Entries<V, Keyed<K>, C>,
    tree: Tree,
    permits: Permits,
    shares: Shares,
    bucket: Bucket,
    /// By group and key.
    failed: BTreeMap<(u32, u32), Failed<K, V, C>>,
    /// Keys that must wait for the write of an earlier, equal key.
    blocked: BTreeSet<u32>,
    waits: Timers<u32, Wait>,
    /// When a scope's window changes, or a group's trickle allows a retry.
    reviews: Timers<Branch, ()>,
    /// The background keys that wait for a write, by when they began to wait.
    background: Timers<u32, ()>,
    max_background: usize,
    /// The latest id of a write, a permit or a group. Ids rise with time.
    last_id: u64,
    groups_in_outage: usize,
    /// It takes no more keys or values.
    is_closed: bool,
    /// What the groups that were removed had counted.
    departed: Counts,
    random: fastrand::Rng,
}

impl<K, V, C: Cell<V>> Scheduler<K, V, C> {
    /// Publishers call `wake` while the scheduler is [parked](Self::park).
    pub(super) fn new(config: &Config, wake: impl Fn() + Send + Sync + 'static) -> Self {
        let places = [config.max_in_flight, config.max_in_flight.div_ceil(BACKGROUND_SHARE)];
        let mut tree = Tree::new(places.map(Tier::new));
        let default = GroupConfig::named("default").without_own_place();
        tree.groups.insert(Box::new(Group::new(GroupId::DEFAULT.serial, &default)));
        Self {
            entries: Entries::new(wake),
            tree,
            permits: Permits::default(),
            shares: Shares::default(),
            bucket: Bucket::full(config.budget),
            failed: BTreeMap::new(),
            blocked: BTreeSet::new(),
            waits: Timers::default(),
            reviews: Timers::default(),
            background: Timers::default(),
            max_background: config.max_background_waiting,
            last_id: 0,
            groups_in_outage: 0,
            is_closed: false,
            departed: Counts::default(),
            random: fastrand::Rng::new(),
        }
    }

    pub(super) fn add_group(&mut self, config: &GroupConfig) -> GroupId {
        let serial = self.next_id();
        let number = self.tree.groups.insert(Box::new(Group::new(serial, config))) as u32;
        GroupId { number, serial }
    }

    /// For a group with no keys left. Returns the permits that were waiting.
    pub(super) fn remove_group(&mut self, id: GroupId) -> Vec<PermitId> {
        let Some(group) = self.group_mut(id) else {
            return Vec::new();
        };
        group.phase = Phase::Removed;
        let mut counts = std::mem::take(&mut group.counts);
        if group.config.is_background {
            counts = Counts { dropped: counts.dropped, ..Counts::default() };
        }
        self.departed.add(&counts);
        self.reviews.take(Branch::Group(id.number));
        self.permits.remove_group(id.number)
    }

    pub(super) fn has_group(&self, id: GroupId) -> bool {
        self.group(id).is_some()
    }

    pub(super) fn is_open(&self, id: GroupId) -> bool {
        !self.is_closed && self.group(id).is_some_and(|group| group.phase == Phase::Open)
    }

    /// Has one group, or all, take no more keys.
    pub(super) fn close(&mut self, only: Option<GroupId>) {
        self.is_closed |= only.is_none();
        only.and_then(|id| self.group_mut(id))
            .into_iter()
            .for_each(|group| group.phase = Phase::Closed);
    }

    pub(super) fn hold(&mut self, id: GroupId, held: bool) {
        self.group_mut(id).into_iter().for_each(|group| group.is_held = held);
    }

    /// Adds a key to an open group. If `blocked`, it waits until it is [unblocked](Self::unblock).
    pub(super) fn insert(
        &mut self,
        id: GroupId,
        key: K,
        placement: Placement,
        blocked: bool,
    ) -> Slot<K, V, C> {
        let flow = self.tree.join(id.number, FlowName::default());
        let group = &mut self.tree.groups[id.number as usize];
        let tag = Keyed::new(key, !group.config.linger.is_zero());
        let slot = self.entries.insert(flow, tag, placement);
        group.members.iter_mut().for_each(|all| _ = all.insert(slot.index()));
        self.blocked.extend(blocked.then_some(slot.index()));
        slot
    }

    pub(super) fn unblock(&mut self, slot: &Slot<K, V, C>) {
        self.blocked.remove(&slot.index());
        slot.resume();
    }

    pub(super) fn contains(&self, slot: &Slot<K, V, C>) -> bool {
        self.entries.of(slot).is_some()
    }

    pub(super) fn set_flow(&mut self, slot: &Slot<K, V, C>, name: FlowName) {
        let Some(old) = self.entries.of(slot).map(|entry| entry.section) else {
            return;
        };
        let was_filed = self.unfile(slot.index());
        let new = self.tree.join(self.tree.flows[old as usize].group, name);
        if self.failed.contains_key(&(self.tree.flows[old as usize].group, slot.index())) {
            self.tree.flow_mut(new).add_failed_key();
            self.tree.flow_mut(old).remove_failed_key();
        }
        self.tree.leave(old);
        self.entries.of_mut(slot).into_iter().for_each(|entry| entry.section = new);
        if was_filed {
            self.file_retry(slot.index());
            slot.resume();
        }
    }

    pub(super) fn remove(&mut self, slot: &Slot<K, V, C>) {
        let Some(flow) = self.entries.of(slot).map(|entry| entry.section) else {
            return;
        };
        let (key, group) = (slot.index(), self.tree.flows[flow as usize].group);
        self.unfile(key);
        self.forget_failures(group, key);
        self.blocked.remove(&key);
        self.waits.take(key);
        self.background.take(key);
        self.tree.group_mut(group).members.iter_mut().for_each(|all| _ = all.remove(&key));
        self.tree.leave(flow);
        self.entries.remove(key);
    }

    pub(super) fn set_budget(&mut self, budget: Budget, now: Duration) {
        self.bucket.set_budget(budget, now);
    }

    /// Ends each backoff, as far as the destination allows, and lets each group make one retry at
    /// once. If that succeeds, it pays for more.
    pub(super) fn retry_now(&mut self, only: Option<GroupId>) {
        let groups = match only {
            Some(id) if !self.has_group(id) => return,
            Some(id) => (id.number, 0)..=(id.number, u32::MAX),
            None => (0, 0)..=(u32::MAX, u32::MAX),
        };
        for (&(group, key), failed) in self.failed.range(groups) {
            self.tree.group_mut(group).retry_budget.allow_one();
            if self.waits.get(key) == Some(&Wait::Backoff) {
                self.waits.set(key, failed.not_before, Wait::Backoff);
            }
        }
    }

    /// For a group that [exists](Self::has_group). A later grant names the id.
    pub(super) fn request_permit(&mut self, id: GroupId, level: Level) -> PermitId {
        let serial = self.next_id();
        let rounds = &mut self.tree.groups[id.number as usize].permit_rounds;
        self.permits.request((id.number, rounds), level, serial)
    }

    /// For a permit that nobody will use, whether or not it was granted.
    pub(super) fn cancel_permit(&mut self, permit: PermitId, granted: bool) {
        if granted {
            self.bucket.add(1.0);
        } else if let Some(group) = self.tree.groups.get_mut(permit.group as usize) {
            self.permits.remove(permit, &mut group.permit_rounds);
        }
    }

    /// Has publishers call `wake`. Returns false if there is something to collect first.
    pub(super) fn park(&mut self) -> bool {
        self.entries.park()
    }

    pub(super) fn unpark(&mut self) {
        self.entries.unpark();
    }

    #[inline]
    fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    fn group(&self, id: GroupId) -> Option<&Group> {
        let group = self.tree.groups.get(id.number as usize)?;
        (group.serial == id.serial && group.phase != Phase::Removed).then_some(group)
    }

    fn group_mut(&mut self, id: GroupId) -> Option<&mut Group> {
        self.has_group(id).then(|| self.tree.group_mut(id.number))
    }
}
