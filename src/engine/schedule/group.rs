//! What the scheduler keeps for each group.
//!
//! A group is a set of keys that are written with the same credentials, such as the pods of one
//! node. Its keys are divided into scopes, such as the pods of one namespace.

use super::order::{Order, Ranking};
use super::permits::GroupPermits;
use super::retry_budget::RetryBudget;
use super::rotation::{GroupRank, RotationState};
use super::thresholds::{Counted, InFlight};
use crate::coalesce::Turns;
use crate::engine::{ByLevel, GroupConfig, Histogram};
use std::{collections::BTreeSet, time::Duration};

/// A group is reported as being in an outage once this many of its keys have begun to fail with no
/// success in between.
const OUTAGE_KEYS: u32 = 4;

/// Names a group. A later group may reuse the `number`, but never the `serial`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::engine) struct GroupId {
    pub(super) number: u32,
    pub(super) serial: u64,
}

impl GroupId {
    /// The group of the keys that are registered directly with the engine.
    pub(in crate::engine) const DEFAULT: Self = Self { number: 0, serial: 0 };
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum AttemptKind {
    /// A write that is not the retry of a failed one.
    First,
    /// A retry that the group's retry budget pays for.
    Retry,
    /// One of the few retries that a group gets once its retry budget is spent.
    Trickle,
}

impl AttemptKind {
    pub(super) const ALL: [Self; 3] = [Self::First, Self::Retry, Self::Trickle];

    pub(super) fn is_retry(self) -> bool {
        self != Self::First
    }
}

/// The statistics of a group that stay in the engine's totals after the group is removed.
#[derive(Clone, Default)]
pub(super) struct GroupCounters {
    /// The histograms would be over half of a group's size, so they are allocated only when the
    /// group's first write is stored.
    pub(super) latency: Option<Box<ByLevel<Histogram>>>,
    pub(super) panics: u64,
}

impl GroupCounters {
    pub(super) fn add(&mut self, other: &Self) {
        for (level, histogram) in other.latency.iter().flat_map(|latency| latency.iter()) {
            self.latency.get_or_insert_default().at(level).add(histogram);
        }
        self.panics += other.panics;
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Lifecycle {
    Open,
    /// The group takes no new keys.
    Closed,
    /// The group was removed. Its state is kept only until its last write in flight has ended.
    Removed,
}

pub(super) struct GroupState {
    pub(super) serial: u64,
    pub(super) config: GroupConfig,
    pub(super) lifecycle: Lifecycle,
    /// Whether the engine's owner has put the group on hold. None of its keys is written meanwhile.
    pub(super) is_held: bool,
    /// The indexes of the group's keys. This is `None` for the default group, which may have
    /// millions of keys.
    pub(super) keys: Option<BTreeSet<u32>>,
    /// How many scopes the group has. A removed group is freed when this reaches zero.
    pub(super) scope_count: u32,

    /// The scopes that have a key waiting, sorted by the key that each scope would write next.
    pub(super) scopes: Ranking,
    /// Decides which key gets the group's next first attempt: the most urgent key, the longest
    /// waiter, or a key that is *ending*, as a pod that is being deleted is.
    pub(super) turns: Turns,
    /// Counts the group's retries modulo eight. Every eighth retry goes to the key that was tried
    /// longest ago.
    pub(super) retry_turn: u8,
    /// The sequence numbers of the group's latest first attempt and of its latest retry. Among
    /// equally urgent groups, the lowest number goes first, since that group was served longest
    /// ago.
    pub(super) last_served: [u64; 2],
    /// The group's position in the round robin among groups, for each [`AttemptKind`].
    pub(super) rotation_states: [RotationState; 3],
    /// Whether the group has changed since `rotation_states` was worked out.
    pub(super) is_stale: bool,
    /// The group's waiting permits. A permit is a token of the request budget, for a request that
    /// the engine's owner makes itself and that is not the write of a key.
    pub(super) permits: GroupPermits,

    /// Two counts of the group's writes in flight: all writes, and the retries among them.
    pub(super) in_flight: InFlight,
    /// Whether the group has a reserve that is not in use. The reserve is room for one write in
    /// flight that does not count against the engine's cap.
    pub(super) is_reserve_free: bool,
    pub(super) retry_budget: RetryBudget,
    /// How many keys have begun to fail since the group's last success. Only the log and the
    /// statistics use this count.
    pub(super) newly_failing: u32,
    pub(super) counters: GroupCounters,
}

impl GroupState {
    pub(super) fn new(serial: u64, config: &GroupConfig) -> Self {
        Self {
            serial,
            config: config.clone(),
            lifecycle: Lifecycle::Open,
            is_held: false,
            keys: (serial != GroupId::DEFAULT.serial).then(BTreeSet::new),
            scope_count: 0,
            scopes: Ranking::default(),
            turns: Turns::default(),
            retry_turn: 0,
            last_served: [0; 2],
            rotation_states: Default::default(),
            is_stale: false,
            permits: GroupPermits::default(),
            in_flight: [0; 2],
            is_reserve_free: config.has_reserve,
            retry_budget: RetryBudget::default(),
            newly_failing: 0,
            counters: GroupCounters::default(),
        }
    }

    pub(super) fn is_in_outage(&self) -> bool {
        self.newly_failing >= OUTAGE_KEYS
    }

    /// How many more writes the group's own cap allows. `counted` says whether to answer for all
    /// writes, or for retries, which may use only half of the cap.
    #[inline]
    pub(super) fn room(&self, counted: Counted) -> u32 {
        counted.room(self.config.max_in_flight.try_into().unwrap_or(u32::MAX), self.in_flight)
    }

    /// Whether the next write would use the group's reserve, and so need no room under the engine's
    /// cap.
    ///
    /// A retry is likely to hang again, so the reserve is kept for first attempts. The exception is
    /// a group whose own cap is one write. No first attempt could start beside its retry anyway, so
    /// the retry may use the reserve.
    #[inline]
    pub(super) fn can_use_reserve(&self, is_retry: bool) -> bool {
        self.is_reserve_free && (!is_retry || self.config.max_in_flight == 1)
    }

    /// The group's rank among the groups that want to make this kind of `attempt`. Returns `None`
    /// if the group has no such attempt to make now. `number` is the group's own number.
    pub(super) fn rank(
        &self,
        number: u32,
        attempt: AttemptKind,
        now: Duration,
    ) -> Option<GroupRank> {
        if self.is_held {
            return None;
        }
        let urgency = |order| self.scopes.first(order).map(|head| head.urgency());
        let is_spent = self.retry_budget.is_spent();
        let urgency = match attempt {
            AttemptKind::First => {
                [Order::Urgent, Order::Ending].into_iter().filter_map(urgency).min()
            }
            AttemptKind::Retry if !is_spent => urgency(Order::UrgentRetry),
            // Trickle retries are there to find out which groups have recovered. So all groups get
            // the same urgency, and simply take turns.
            AttemptKind::Trickle if is_spent && self.retry_budget.next_trickle() <= now => {
                urgency(Order::LikelyRetry).and(Some(0))
            }
            AttemptKind::Retry | AttemptKind::Trickle => None,
        };
        let last_served = self.last_served[usize::from(attempt.is_retry())];
        Some(GroupRank { urgency: urgency?, last_served, group: number })
    }
}
