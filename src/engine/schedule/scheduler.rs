//! The scheduler itself. A write goes through it in three steps:
//!
//! 1. [`Scheduler::collect`] puts the keys that have changed into the wait lists of their flows.
//! 2. [`Scheduler::next`] chooses a kind of work, a group and then a key, and grants a write.
//! 3. [`Scheduler::settle`] takes the outcome, and updates limits, budgets and backoffs.
//!
//! A *group* is a set of keys such as one node's pods, a *scope* is one namespace in a group, and a
//! *flow* is one workload's pods in a scope. Keys, flows, scopes and groups are known by their
//! numbers. A key's number is the index of its entry, and the entry's field `list` is the number of
//! its flow.
//!
//! A key's *slot* holds its latest value, and a *claim* is the sole right to write that value. A
//! *touch* asks for another write without giving a new value. A *permit* is a token of the request
//! budget, for a request that the engine's owner makes itself.

mod snapshot;

use super::grant::Grant;
use super::group::{AttemptKind, GroupCounters, GroupId, GroupState, Lifecycle};
use super::limits::LimitCheck;
use super::order::{Head, Heads, Order, RetryRank};
use super::permits::{PermitId, Permits};
use super::rotation::RotationState;
use super::shares::{Shares, Work};
use super::thresholds::{Counted, Limit};
use super::timers::Timers;
use super::tree::{FlowName, FlowPath, Tree};
use super::window::{Throttle, Window, WriteStamp, bounded_pause};
use crate::coalesce::{Cell, Entries, FAIR_SHARE, Level, Placement, micros};
use crate::engine::budget::Bucket;
use crate::engine::progress::KeyState;
use crate::engine::sink::{FailureKind, Verdict};
use crate::engine::{Budget, Cause, Claim, Config, GroupConfig, Outcome, Slot, backoff};
use std::collections::{BTreeMap, BTreeSet};
use std::{sync::Arc, time::Duration};

/// A key that the sink has deferred normally waits for a touch. During a shutdown its slot is
/// closed and accepts no touch, so the key is polled this often instead.
const CLOSED_SLOT_POLL: Duration = Duration::from_millis(100);

/// What the scheduler's caller is to do.
pub(in crate::engine) enum Decision<K, V, C: Cell<V>> {
    /// Start this write.
    Write(Grant<K, V, C>),
    /// Wake the task that waits for this permit.
    Permit(PermitId),
    /// Do nothing until a value is published, a write ends, or this time comes.
    Wait(Option<Duration>),
}

/// A change in a group's health, for the log. `group` is the group's name.
pub(in crate::engine) enum HealthChange {
    /// `is_first` says that no other group is in an outage.
    Outage {
        group: Arc<str>,
        cause: Cause,
        is_first: bool,
    },
    Recovered {
        group: Arc<str>,
    },
    Paused {
        group: Arc<str>,
        pause: Duration,
    },
}

/// A key whose latest value has failed at least once.
struct FailedKey<K, V, C: Cell<V>> {
    /// The key stays claimed between attempts, so that a new publish is not queued as a first
    /// attempt. This is `None` while a retry is in flight, since the retry has the claim.
    claim: Option<Claim<K, V, C>>,
    failures: u8,
    /// Whether the last failure was a "slow down".
    was_throttled: bool,
    failed_at: Duration,
    /// The earliest time for a retry that the destination allows.
    not_before: Duration,
    /// The key's position among its flow's retries. This is empty until the key's backoff is over.
    heads: Heads,
}

/// What a key's timer is for.
#[derive(Clone, Copy, PartialEq)]
enum KeyTimer {
    /// The wait between a failure and the retry.
    Backoff,
    /// The wait for later changes that could share the key's next write.
    Linger,
    /// The wait of [`Outcome::deferred`].
    Deferral,
    /// The wait of [`Outcome::again_after`].
    Resync,
}

/// A part of the tree that has a timer.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Branch {
    /// The group has spent its retry budget, and the timer is for its next retry.
    Group(u32),
    /// The timer is for the end of the scope's pause after a "slow down", or for the end of its
    /// window, which is the lower limit on writes in flight that follows the pause.
    Scope(u32),
}

pub(in crate::engine) struct Scheduler<K, V, C: Cell<V>> {
    entries: Entries<V, KeyState<K>, C>,
    tree: Tree,
    permits: Permits,
    shares: Shares,
    /// The request budget.
    bucket: Bucket,
    /// The upper limit of a key's exponential backoff.
    longest_backoff: Duration,
    /// The keys that have failed, by the group's number and then the key's number.
    failed: BTreeMap<(u32, u32), FailedKey<K, V, C>>,
    /// Keys that were removed and registered again, and must wait for their old write to end.
    blocked: BTreeSet<u32>,
    key_timers: Timers<u32, KeyTimer>,
    branch_timers: Timers<Branch, ()>,
    /// Whether the next retry is an [`AttemptKind::Trickle`]. Trickle retries alternate with
    /// [`AttemptKind::Retry`].
    is_trickle_next: bool,
    /// The latest id that was given to a write, a permit or a group. Each new id is higher.
    last_id: u64,
    groups_in_outage: usize,
    /// Once this is set, the scheduler takes no new keys.
    is_closed: bool,
    /// The statistics of the groups that were removed, which still count in the engine's totals.
    removed_counters: GroupCounters,
    random: fastrand::Rng,
}

/// Adding and removing groups, keys and permits.
impl<K, V, C: Cell<V>> Scheduler<K, V, C> {
    /// Publishers call `wake` while the scheduler is [parked](Self::park).
    pub(in crate::engine) fn new(config: &Config, wake: impl Fn() + Send + Sync + 'static) -> Self {
        let mut tree = Tree::new(config.max_in_flight);
        let default = GroupConfig::named("default").without_reserve();
        tree.groups.insert(Box::new(GroupState::new(GroupId::DEFAULT.serial, &default)));
        Self {
            entries: Entries::new(wake),
            tree,
            permits: Permits::default(),
            shares: Shares::new(),
            bucket: Bucket::full(config.budget),
            longest_backoff: config.longest_backoff,
            failed: BTreeMap::new(),
            blocked: BTreeSet::new(),
            key_timers: Timers::default(),
            branch_timers: Timers::default(),
            is_trickle_next: false,
            last_id: 0,
            groups_in_outage: 0,
            is_closed: false,
            removed_counters: GroupCounters::default(),
            random: fastrand::Rng::new(),
        }
    }

    pub(in crate::engine) fn add_group(&mut self, config: &GroupConfig) -> GroupId {
        let serial = self.next_id();
        let number = self.tree.groups.insert(Box::new(GroupState::new(serial, config))) as u32;
        GroupId { number, serial }
    }

    /// Removes a group that has no keys left. Returns the group's permits that were still waiting.
    pub(in crate::engine) fn remove_group(&mut self, id: GroupId) -> Vec<PermitId> {
        let Some(group) = self.group_mut(id) else {
            return Vec::new();
        };
        group.lifecycle = Lifecycle::Removed;
        let counters = std::mem::take(&mut group.counters);
        let permits = std::mem::take(&mut group.permits);
        self.removed_counters.add(&counters);
        self.branch_timers.take(Branch::Group(id.number));
        self.permits.remove_group(permits)
    }

    pub(in crate::engine) fn has_group(&self, id: GroupId) -> bool {
        self.group(id).is_some()
    }

    pub(in crate::engine) fn is_open(&self, id: GroupId) -> bool {
        !self.is_closed && self.group(id).is_some_and(|group| group.lifecycle == Lifecycle::Open)
    }

    /// Stops the group `only` from taking new keys. With `None`, this stops all groups.
    pub(in crate::engine) fn close(&mut self, only: Option<GroupId>) {
        self.is_closed |= only.is_none();
        if let Some(group) = only.and_then(|id| self.group_mut(id)) {
            group.lifecycle = Lifecycle::Closed;
        }
    }

    /// Sets whether the group is on hold. No key of a group on hold is written.
    pub(in crate::engine) fn hold(&mut self, id: GroupId, held: bool) {
        if let Some(group) = self.group_mut(id) {
            group.is_held = held;
        }
    }

    /// Adds a key to an open group. If `blocked` is set, the key is not written until it is
    /// [unblocked](Self::unblock).
    pub(in crate::engine) fn insert(
        &mut self,
        id: GroupId,
        key: K,
        placement: Placement,
        blocked: bool,
        now: Duration,
    ) -> Slot<K, V, C> {
        let flow = self.tree.join(id.number, FlowName::default());
        let group = &mut self.tree.groups[id.number as usize];
        let first_linger = placement.first_linger;
        let tag = KeyState::new(key, !group.config.linger.is_zero() || !first_linger.is_zero());
        let slot = self.entries.insert(flow, tag, placement);
        if !first_linger.is_zero() {
            self.key_timers.set(slot.index(), now.saturating_add(first_linger), KeyTimer::Linger);
        }
        if let Some(keys) = &mut group.keys {
            keys.insert(slot.index());
        }
        if blocked {
            self.blocked.insert(slot.index());
        }
        slot
    }

    pub(in crate::engine) fn unblock(&mut self, slot: &Slot<K, V, C>) {
        self.blocked.remove(&slot.index());
        slot.resume();
    }

    pub(in crate::engine) fn contains(&self, slot: &Slot<K, V, C>) -> bool {
        self.entries.of(slot).is_some()
    }

    /// Moves a key to another flow of its group.
    pub(in crate::engine) fn set_flow(&mut self, slot: &Slot<K, V, C>, name: FlowName) {
        let Some(old) = self.entries.of(slot).map(|entry| entry.list) else {
            return;
        };
        let (key, group) = (slot.index(), self.tree.flows[old as usize].group);
        let was_waiting = self.dequeue(key);
        let new = self.tree.join(group, name);
        if self.failed.contains_key(&(group, key)) {
            self.tree.flow_mut(new).add_failed_key();
            self.tree.flow_mut(old).remove_failed_key();
        }
        self.tree.leave(old);
        if let Some(entry) = self.entries.of_mut(slot) {
            entry.list = new;
        }
        if was_waiting {
            // `enqueue_retry` queues the key if it had failed, and `resume` queues it if it had
            // not.
            self.enqueue_retry(key);
            slot.resume();
        }
    }

    pub(in crate::engine) fn remove(&mut self, slot: &Slot<K, V, C>) {
        let Some(flow) = self.entries.of(slot).map(|entry| entry.list) else {
            return;
        };
        let (key, group) = (slot.index(), self.tree.flows[flow as usize].group);
        self.dequeue(key);
        self.forget_failures(group, key);
        self.blocked.remove(&key);
        self.key_timers.take(key);
        if let Some(keys) = &mut self.tree.group_mut(group).keys {
            keys.remove(&key);
        }
        self.tree.leave(flow);
        self.entries.remove(key);
    }

    pub(in crate::engine) fn set_budget(&mut self, budget: Budget, now: Duration) {
        self.bucket.set_budget(budget, now);
        self.tree.shared.trickle.budget_changed(self.bucket.token_gap(), now);
    }

    /// Ends the backoff of each failed key, except for a wait that the destination asked for. It
    /// also lets each group make one retry at once. If that retry succeeds, it pays for more
    /// retries.
    pub(in crate::engine) fn retry_now(&mut self, only: Option<GroupId>) {
        let groups = match only {
            Some(id) if !self.has_group(id) => return,
            Some(id) => (id.number, 0)..=(id.number, u32::MAX),
            None => (0, 0)..=(u32::MAX, u32::MAX),
        };
        for (&(group, key), failed) in self.failed.range(groups) {
            self.tree.group_mut(group).retry_budget.allow_one();
            if self.key_timers.get(key) == Some(&KeyTimer::Backoff) {
                self.key_timers.set(key, failed.not_before, KeyTimer::Backoff);
            }
        }
    }

    /// Queues a permit. The group must [exist](Self::has_group). A later [`Decision::Permit`] names
    /// the returned id.
    pub(in crate::engine) fn request_permit(&mut self, id: GroupId, level: Level) -> PermitId {
        let serial = self.next_id();
        let of_group = &mut self.tree.groups[id.number as usize].permits;
        self.permits.request(id.number, of_group, level, serial)
    }

    /// Cancels a permit that nobody will use. If the permit was already `granted`, its token goes
    /// back to the request budget.
    pub(in crate::engine) fn cancel_permit(&mut self, permit: PermitId, granted: bool) {
        if granted {
            self.bucket.add(1.0);
        } else if let Some(group) = self.tree.groups.get_mut(permit.group as usize) {
            self.permits.remove(permit, &mut group.permits);
        }
    }

    /// Asks publishers to call `wake` from now on. Returns false if a publish has come since the
    /// last `collect`, in which case the caller must not sleep.
    pub(in crate::engine) fn park(&mut self) -> bool {
        self.entries.park()
    }

    pub(in crate::engine) fn unpark(&mut self) {
        self.entries.unpark();
    }

    #[inline]
    fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    fn group(&self, id: GroupId) -> Option<&GroupState> {
        let group = self.tree.groups.get(id.number as usize)?;
        (group.serial == id.serial && group.lifecycle != Lifecycle::Removed).then_some(group)
    }

    fn group_mut(&mut self, id: GroupId) -> Option<&mut GroupState> {
        self.has_group(id).then(|| self.tree.group_mut(id.number))
    }
}

/// Step 1: queueing the keys that have become ready, by a publish or by the end of a wait.
impl<K, V, C: Cell<V>> Scheduler<K, V, C> {
    pub(in crate::engine) fn collect(&mut self, now: Duration) {
        while let Some((key, timer)) = self.key_timers.take_due(now) {
            self.on_key_timer(key, timer, now);
        }
        while let Some((branch, ())) = self.branch_timers.take_due(now) {
            match branch {
                // This marks the group as stale, so its rank is worked out again.
                Branch::Group(number) => _ = self.tree.group_mut(number),
                Branch::Scope(number) => self.review_window(number, now),
            }
        }
        self.collect_publishes(now);
    }

    fn on_key_timer(&mut self, key: u32, timer: KeyTimer, now: Duration) {
        let Some(entry) = self.entries.at_mut(key) else {
            return;
        };
        match timer {
            KeyTimer::Backoff => self.enqueue_retry(key),
            KeyTimer::Linger | KeyTimer::Deferral => entry.slot.resume(),
            KeyTimer::Resync => {
                // The key has not changed, so it goes behind the Normal keys that have changed. The
                // touch fails only during a shutdown, when nothing more is to be written.
                if entry.slot.touch(Level::Normal).is_ok()
                    && let Some(band) = entry.on_notify(Some(Level::Normal), micros(now))
                {
                    entry.add_last_to(band, &mut self.tree.queue_mut(entry.list).first_attempts);
                }
            }
        }
    }

    /// Sets the scope's timer for the next change of its window, or drops a window that is over.
    fn review_window(&mut self, number: u32, now: Duration) {
        let scope = self.tree.scope_mut(number);
        if let Some(time) = scope.window.and_then(|window| window.next_change(now)) {
            self.branch_timers.set(Branch::Scope(number), time, ());
        } else if scope.window.take().is_some() {
            scope.users -= 1;
        }
    }

    fn collect_publishes(&mut self, now: Duration) {
        let (mut changed_while_claimed, now_micros) = (Vec::new(), micros(now));
        self.entries.take_notified(|entry, level| {
            let key = entry.slot.index();
            let Some(band) = entry.on_notify(level, now_micros) else {
                if !self.failed.is_empty() {
                    changed_while_claimed.push(key);
                }
                return;
            };
            let linger = self.tree.group_of(entry.list).config.linger;
            // A new key may have a linger of its own, whose timer was set when it was registered.
            let lingers_until = self.key_timers.deadline_of(key, &KeyTimer::Linger);
            let may_linger =
                (!linger.is_zero() || lingers_until.is_some()) && band.level() < Level::Critical;
            if may_linger && !entry.is_listed() && !entry.slot.tag().is_awaited() {
                let since = entry.unserved_since().map_or(now, Duration::from_micros);
                let end = since.saturating_add(linger).max(lingers_until.unwrap_or_default());
                if now < end {
                    self.key_timers.set(key, end, KeyTimer::Linger);
                    return;
                }
            }
            if !self.blocked.contains(&key) {
                // A timer that the key still has would only queue it, which we do now.
                self.key_timers.take(key);
                entry.add_to(band, &mut self.tree.queue_mut(entry.list).first_attempts, now_micros);
            }
        });
        // A key that waits for a retry is still claimed, so the code above did not queue it. Its
        // new change may have raised its level, so sort it among the retries again.
        for key in changed_while_claimed {
            if self.dequeue(key) {
                self.enqueue_retry(key);
            }
        }
    }

    /// Puts a key among its flow's retries, if the key has failed and has no retry in flight.
    fn enqueue_retry(&mut self, key: u32) {
        let Some(entry) = self.entries.at(key) else {
            return;
        };
        let group = self.tree.flows[entry.list as usize].group;
        if let Some(failed) = self.failed.get_mut(&(group, key))
            && let Some(claim) = &failed.claim
        {
            let heads = Heads::of_retry(RetryRank {
                key,
                level: entry.unserved_level().unwrap_or(claim.level()),
                priority: entry.priority(),
                failures: failed.failures,
                was_throttled: failed.was_throttled,
                changed_at: claim.since(),
                failed_at: failed.failed_at,
            });
            self.tree.queue_mut(entry.list).retries.update(key, &mut failed.heads, heads);
        }
    }

    /// Takes a key out of its flow's first attempts or retries. Returns whether it was among them.
    fn dequeue(&mut self, key: u32) -> bool {
        let Some(entry) = self.entries.at_mut(key) else {
            return false;
        };
        if entry.is_listed() {
            entry.remove_from(&mut self.tree.queue_mut(entry.list).first_attempts);
            return true;
        }
        let group = self.tree.flows[entry.list as usize].group;
        if let Some(failed) = self.failed.get_mut(&(group, key))
            && !failed.heads.is_empty()
        {
            let retries = &mut self.tree.queue_mut(entry.list).retries;
            retries.update(key, &mut failed.heads, Heads::default());
            return true;
        }
        false
    }
}

/// Step 2: choosing the next write or permit.
impl<K, V, C: Cell<V>> Scheduler<K, V, C> {
    /// Decides what the caller does next. Only the changes that `collect` has seen are considered.
    pub(in crate::engine) fn next(&mut self, now: Duration) -> Decision<K, V, C> {
        // A key that was published again may move back when its turn comes. Publishers could keep
        // that up for ever, so the number of such moves is limited.
        let mut reranks_left = self.entries.len();
        loop {
            self.tree.refresh(now);
            self.unpark_groups();
            let first = self.tree.shared.rotation(AttemptKind::First).most_urgent();
            let first = first.map(|rank| Work::FirstAttempt(Head::level_of(rank.urgency)));
            let retry = self.next_retry(now);
            let keys = first.into_iter().chain(retry.map(|(_, level)| Work::Retry(level)));
            let waiting = self.permits.levels().map(Work::Permit).chain(keys);

            let Some(work) = self.shares.choose(waiting.clone()) else {
                return Decision::Wait(self.next_wake(None, now));
            };
            let token_at = self.bucket.time_with_one(now);
            if now < token_at {
                return Decision::Wait(self.next_wake(Some(token_at), now));
            }
            let action = match (work, retry) {
                (Work::Permit(level), _) => self.grant_permit(level, now).map(Decision::Permit),
                (Work::Retry(_), Some((attempt, _))) => {
                    self.serve_group(attempt, &mut reranks_left, now).map(Decision::Write)
                }
                _ => self
                    .serve_group(AttemptKind::First, &mut reranks_left, now)
                    .map(Decision::Write),
            };
            if let Some(action) = action {
                self.shares.granted(work, waiting);
                return action;
            }
        }
    }

    pub(in crate::engine) fn next_timer(&self) -> Option<Duration> {
        let deadlines = [self.key_timers.next_deadline(), self.branch_timers.next_deadline()];
        deadlines.into_iter().flatten().min()
    }

    /// When the caller should ask again. This is the earliest of the next timer, `token_at` (when
    /// the request budget has a token for the waiting work), and the time of the next trickle retry
    /// that a group waits for.
    fn next_wake(&self, token_at: Option<Duration>, now: Duration) -> Option<Duration> {
        let shared = &self.tree.shared;
        let is_trickle_wanted = shared.rotation(AttemptKind::Trickle).most_urgent().is_some();
        let trickle_at =
            Some(shared.trickle.opens_at()).filter(|at| is_trickle_wanted && now < *at);
        [self.next_timer(), token_at, trickle_at].into_iter().flatten().min()
    }

    /// A group is parked when a limit on writes in flight allows none of its keys. This puts parked
    /// groups back into their rotation once that limit has room.
    fn unpark_groups(&mut self) {
        let shared = &mut self.tree.shared;
        for attempt in AttemptKind::ALL {
            // Check the pool's caps first. Otherwise we would wake every parked group, and park
            // each one again.
            let caps = Counted::of(attempt.is_retry());
            let has_room = caps.iter().all(|counted| shared.pool.allows(Limit::Cap(*counted)));
            let rotation = &mut shared.rotations[attempt as usize];
            for rank in rotation.next_to_unpark(|limit| has_room && shared.pool.allows(limit)) {
                let group = &mut self.tree.groups[rank.group as usize];
                let state = &mut group.rotation_states[attempt as usize];
                rotation.set(state, RotationState::Ready(rank));
            }
        }
    }

    /// The kind of retry that would go next, and the level at which retries compete with other
    /// work.
    fn next_retry(&self, now: Duration) -> Option<(AttemptKind, Level)> {
        let shared = &self.tree.shared;
        let paid = shared.rotation(AttemptKind::Retry).most_urgent();
        let paid = paid.map(|rank| Head::level_of(rank.urgency));
        let trickling = shared.rotation(AttemptKind::Trickle).next();
        let trickle = trickling.filter(|_| shared.trickle.opens_at() <= now).and_then(|number| {
            let head = self.tree.groups[number as usize].scopes.first(Order::LikelyRetry)?;
            Some(head.band.level())
        });
        let is_trickle = trickle.is_some() && (self.is_trickle_next || paid.is_none());
        let attempt = if is_trickle { AttemptKind::Trickle } else { AttemptKind::Retry };
        // Paid retries and trickle retries take turns, so an urgent retry of one kind may have to
        // wait for a retry of the other kind. Both kinds therefore compete at the higher of their
        // two levels.
        Some((attempt, paid.max(trickle)?))
    }

    /// Grants a write to the next group in the rotation for `attempt`. Returns `None` if it changed
    /// the order instead, by parking the group or by moving a key back.
    fn serve_group(
        &mut self,
        attempt: AttemptKind,
        reranks_left: &mut usize,
        now: Duration,
    ) -> Option<Grant<K, V, C>> {
        let number = self.tree.shared.rotation(attempt).next()?;
        let group = &self.tree.groups[number as usize];
        let mut limits = LimitCheck::new(group, &self.tree.shared.pool, attempt.is_retry());
        let mut first_in = |order| {
            let (head, flow) = limits.first_allowed(&self.tree, order, now)?;
            Some((head.band, (head.key(), flow)))
        };
        let found = match attempt {
            AttemptKind::First => group.turns.choose(|pick| first_in(Order::of(pick))),
            _ if group.retry_turn + 1 == FAIR_SHARE => first_in(Order::OldestRetry),
            AttemptKind::Retry => first_in(Order::UrgentRetry),
            AttemptKind::Trickle => first_in(Order::LikelyRetry),
        };
        let Some((band, (key, flow))) = found else {
            let reached = limits.reached;
            let state = &mut self.tree.groups[number as usize].rotation_states[attempt as usize];
            if let RotationState::Ready(rank) = *state {
                let rotation = &mut self.tree.shared.rotations[attempt as usize];
                rotation.set(state, RotationState::Parked(rank, reached));
            }
            return None;
        };
        if attempt.is_retry() {
            return self.grant_retry(flow, key, attempt, now);
        }
        let entry = self.entries.at_mut(key)?;
        let mut path = self.tree.path_mut(flow);
        if *reranks_left > 0 && path.rerank(entry, band, micros(now)) {
            *reranks_left -= 1;
            return None;
        }
        let claim = path.claim(entry, band, micros(now))?;
        Some(self.grant(claim, flow, AttemptKind::First, now))
    }

    fn grant_retry(
        &mut self,
        flow: u32,
        key: u32,
        attempt: AttemptKind,
        now: Duration,
    ) -> Option<Grant<K, V, C>> {
        self.dequeue(key);
        let number = self.tree.flows[flow as usize].group;
        let earlier = self.failed.get_mut(&(number, key))?.claim.take()?;
        let claim = self.entries.at_mut(key)?.renew(earlier, micros(now));

        let group = &mut self.tree.groups[number as usize];
        group.retry_turn = (group.retry_turn + 1) % FAIR_SHARE;
        group.retry_budget.spend(now, &mut self.random);
        self.is_trickle_next = attempt == AttemptKind::Retry;
        if attempt == AttemptKind::Trickle {
            self.tree.shared.trickle.spend(self.bucket.token_gap(), now);
            self.branch_timers.set(Branch::Group(number), group.retry_budget.next_trickle(), ());
        }
        let grant = self.grant(claim, flow, attempt, now);
        let path = self.tree.path_mut(flow);
        path.flow.health.last_retry = grant.stamp.id;
        path.scope.last_retry = grant.stamp.id;
        Some(grant)
    }

    fn grant(
        &mut self,
        claim: Claim<K, V, C>,
        flow: u32,
        attempt: AttemptKind,
        now: Duration,
    ) -> Grant<K, V, C> {
        let stamp = WriteStamp { id: self.next_id(), began: now };
        self.bucket.take(now);
        self.tree.path_mut(flow).grant(flow, claim, attempt, stamp)
    }

    fn grant_permit(&mut self, level: Level, now: Duration) -> Option<PermitId> {
        let id = self.permits.next(level)?;
        self.permits.remove(id, &mut self.tree.groups[id.group as usize].permits);
        self.bucket.take(now);
        Some(id)
    }

    /// A fast path for when only one flow has keys waiting, and that flow is healthy. The flow's
    /// next key is then the next key overall, so the order among flows and groups need not be
    /// updated between grants.
    ///
    /// This adds grants to `granted` until that holds `batch` of them. It returns true if no more
    /// writes can start until a write ends, a publish comes or [a timer](Self::next_timer) is due.
    /// Otherwise the caller goes on with [`next`](Self::next).
    pub(in crate::engine) fn serve_lone_flow(
        &mut self,
        granted: &mut Vec<Grant<K, V, C>>,
        batch: usize,
        now: Duration,
    ) -> bool {
        let Some(number) = self.tree.lone_flow() else {
            return false;
        };
        let mut path = self.tree.path_mut(number);
        if !path.is_untroubled() || self.permits.levels().next().is_some() {
            return false;
        }
        let now_micros = micros(now);
        while granted.len() < batch && self.bucket.time_with_one(now) <= now {
            let has_room =
                LimitCheck::new(path.group, &path.shared.pool, false).allows(path.scope, path.flow);
            let head = |pick| path.flow.queue.as_ref()?.first_attempts.head(pick);
            let Some((band, rank)) = path.group.turns.choose(head) else {
                break;
            };
            let Some(entry) = self.entries.at_mut(rank.index()).filter(|_| has_room) else {
                return true;
            };
            if path.rerank(entry, band, now_micros) {
                break;
            }
            let Some(claim) = path.claim(entry, band, now_micros) else {
                break;
            };
            self.last_id += 1;
            self.bucket.take(now);
            self.shares.granted(Work::FirstAttempt(band.level()), std::iter::empty());
            let stamp = WriteStamp { id: self.last_id, began: now };
            granted.push(path.grant(number, claim, AttemptKind::First, stamp));
        }
        false
    }
}

/// Step 3: acting on the outcome of a write.
impl<K, V, C: Cell<V>> Scheduler<K, V, C> {
    /// Updates the limits, the budgets and the backoff with the outcome of a write. The key's claim
    /// is kept for the retry if the write failed, and is ended otherwise.
    #[inline]
    pub(in crate::engine) fn settle(
        &mut self,
        grant: Grant<K, V, C>,
        outcome: &Outcome,
        now: Duration,
        log: &mut Vec<HealthChange>,
    ) {
        let (claim, reservation) = (&grant.claim, grant.reservation);
        let is_registered = self.contains(claim.slot());
        let mut path = self.tree.path_mut(reservation.flow);
        let group = path.flow.group;
        // A retry may need several requests. The later requests are queued like first attempts, but
        // their outcomes still count as those of a retry.
        let had_failed =
            || is_registered && self.failed.contains_key(&(group, claim.slot().index()));
        let is_retry = reservation.is_retry || had_failed();
        path.release(reservation);

        let mut is_keys_fault = false;
        match &outcome.verdict {
            _ if !outcome.requested => self.refund(&grant, &outcome.verdict),
            Verdict::Failed(FailureKind::Throttled, _) => {
                is_keys_fault = self.on_throttled(&grant, is_retry, outcome.not_before, now, log);
            }
            Verdict::Failed(..) => is_keys_fault = true,
            // The sink will be called again for this value, so the write is neither a success nor a
            // failure yet.
            Verdict::Deferred(_) => {}
            verdict => {
                if path.group.is_in_outage() {
                    self.groups_in_outage -= 1;
                    log.push(HealthChange::Recovered { group: path.group.config.name.clone() });
                }
                path.succeeded(grant.stamp, is_retry);
                if is_retry {
                    self.shares.retry_succeeded();
                }
                if matches!(verdict, Verdict::Stored) && is_registered {
                    let latency = path.group.counters.latency.get_or_insert_default();
                    latency.at(claim.level()).record(now.saturating_sub(claim.since()));
                }
            }
        }
        if is_keys_fault && is_retry {
            self.shares.retry_failed();
        }

        match &outcome.verdict {
            _ if !is_registered => grant.claim.complete(),
            Verdict::Failed(..) => self.back_off(grant.claim, outcome, is_keys_fault, now, log),
            Verdict::Deferred(wait) => self.defer(grant.claim, *wait, now),
            _ => self.complete(grant.claim, group, outcome, now),
        }
    }

    /// Gives back the tokens of a grant for which the sink made no request.
    fn refund(&mut self, grant: &Grant<K, V, C>, verdict: &Verdict) {
        self.bucket.add(1.0);
        if let Some(entry) = self.entries.of_mut(grant.claim.slot()) {
            entry.refund(&grant.claim);
        }
        // Give back the price of a retry, unless the key was deferred. A deferred key comes back
        // among the first attempts, and that later attempt is the retry that its group paid for.
        if grant.reservation.is_retry && !matches!(verdict, Verdict::Deferred(_)) {
            self.tree.path_mut(grant.reservation.flow).group.retry_budget.refund();
        }
    }

    /// Acts on a "slow down". Returns whether the key itself may be the cause of that answer.
    fn on_throttled(
        &mut self,
        grant: &Grant<K, V, C>,
        is_retry: bool,
        pause: Duration,
        now: Duration,
        log: &mut Vec<HealthChange>,
    ) -> bool {
        let FlowPath { flow, scope, group, .. } = self.tree.path_mut(grant.reservation.flow);
        let is_full = scope.window.is_some_and(|window| window.is_destination_full(grant.stamp));
        if is_retry && !is_full {
            // This key has failed before, and may be the only one that is throttled. It waits by
            // itself, and the rest of its scope goes on.
            return true;
        }
        if grant.reservation.is_retry {
            // The destination is full, and the pause below already protects it. So this retry need
            // not cost the group anything.
            group.retry_budget.refund();
        }
        let throttle = Throttle {
            write: grant.stamp,
            pause: bounded_pause(pause),
            // The throttled write was released just now.
            in_flight: scope.in_flight[Counted::All as usize] + 1,
            latest_id: self.last_id,
        };
        if scope.window.is_none() {
            scope.users += 1;
            let group = group.config.name.clone();
            log.push(HealthChange::Paused { group, pause: throttle.pause });
        }
        scope.window = Some(Window::cut(scope.window, &throttle, now));
        let number = flow.scope;
        self.review_window(number, now);
        !is_full
    }

    /// Keeps the claim of a key that failed, and sets the timer for its retry.
    ///
    /// `is_keys_fault` is false if no request was made, or if the destination is full. The failure
    /// then does not count against the key's flow or its group.
    fn back_off(
        &mut self,
        claim: Claim<K, V, C>,
        outcome: &Outcome,
        is_keys_fault: bool,
        now: Duration,
        log: &mut Vec<HealthChange>,
    ) {
        let key = claim.slot().index();
        let (Some(entry), Verdict::Failed(failure, cause)) =
            (self.entries.at(key), &outcome.verdict)
        else {
            return;
        };
        let FlowPath { flow, group, .. } = self.tree.path_mut(entry.list);
        let earlier = self.failed.get(&(flow.group, key)).map(|failed| failed.failures);
        let is_destination_full = outcome.requested && !is_keys_fault;
        let failures = if is_destination_full { 1 } else { earlier.unwrap_or(0).saturating_add(1) };

        let asked_for = bounded_pause(outcome.not_before);
        let own_wait = backoff(failures.into(), self.longest_backoff, &mut self.random);
        self.key_timers.set(key, now + asked_for.max(own_wait), KeyTimer::Backoff);
        let failed = FailedKey {
            claim: Some(claim),
            failures,
            was_throttled: *failure == FailureKind::Throttled,
            failed_at: now,
            not_before: if outcome.not_before.is_zero() { now } else { now + asked_for },
            heads: Heads::default(),
        };
        self.failed.insert((flow.group, key), failed);

        flow.health.is_failing |= is_keys_fault;
        if earlier.is_none() {
            flow.add_failed_key();
        }
        if *failure == FailureKind::Panicked {
            group.counters.panics += 1;
        }
        if earlier.is_none() && is_keys_fault && !group.is_in_outage() {
            group.newly_failing += 1;
            if group.is_in_outage() {
                self.groups_in_outage += 1;
                log.push(HealthChange::Outage {
                    group: group.config.name.clone(),
                    cause: cause.clone(),
                    is_first: self.groups_in_outage == 1,
                });
            }
        }
    }

    fn defer(&mut self, claim: Claim<K, V, C>, wait: Duration, now: Duration) {
        let wait = if claim.slot().is_closed() { wait.min(CLOSED_SLOT_POLL) } else { wait };
        if wait.is_zero() {
            // Dropping a claim queues its key again.
            drop(claim);
            return;
        }
        if wait != Duration::MAX {
            self.key_timers.set(claim.slot().index(), now.saturating_add(wait), KeyTimer::Deferral);
        }
        claim.defer();
    }

    #[inline]
    fn complete(&mut self, claim: Claim<K, V, C>, group: u32, outcome: &Outcome, now: Duration) {
        let key = claim.slot().index();
        if let Some(wait) = outcome.again_after {
            self.key_timers.set(key, now.saturating_add(wait), KeyTimer::Resync);
        }
        if !self.failed.is_empty() {
            self.forget_failures(group, key);
        }
        claim.complete();
    }

    /// Drops the record of a key's failures. The caller must have taken the key out of its flow's
    /// retries.
    fn forget_failures(&mut self, group: u32, key: u32) {
        let Some(entry) = self.failed.remove(&(group, key)).and(self.entries.at(key)) else {
            return;
        };
        self.tree.flow_mut(entry.list).remove_failed_key();
        // End the group's outage once it has no failed keys left. If those keys were all removed,
        // no success would come to end the outage.
        if self.failed.range((group, 0)..=(group, u32::MAX)).next().is_none() {
            let group = &mut self.tree.groups[group as usize];
            if group.is_in_outage() {
                self.groups_in_outage -= 1;
            }
            group.newly_failing = 0;
        }
    }
}
