//! What the scheduler keeps for each group.

use super::order::{Order, Ranking};
use super::permits::GroupPermits;
use super::retry_budget::RetryBudget;
use super::rotation::{GroupRank, RotationState};
use super::thresholds::{Counted, InFlight};
use crate::coalesce::Turns;
use crate::engine::{ByLevel, GroupConfig, Histogram};
use std::{collections::BTreeSet, time::Duration};

/// A group is reported as in an outage once this many of its keys fail with no success between.
const OUTAGE_KEYS: u32 = 4;

/// Names a group. A later group may reuse the `number`, but never the `serial`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::engine) struct GroupId {
    pub(super) number: u32,
    pub(super) serial: u64,
}

impl GroupId {
    /// For keys that are registered with no group.
    pub(in crate::engine) const DEFAULT: Self = Self { number: 0, serial: 0 };
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum AttemptKind {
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

/// The statistics of a group that still count for the engine once the group is removed.
#[derive(Clone, Default)]
pub(super) struct GroupCounters {
    /// The histograms would be over half of a group's size, so they are allocated at its first stored write.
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
    /// It takes no more keys.
    Closed,
    /// It stays only until its last write has ended.
    Removed,
}

pub(super) struct GroupState {
    pub(super) serial: u64,
    pub(super) config: GroupConfig,
    pub(super) lifecycle: Lifecycle,
    /// None of its keys is written while this is set.
    pub(super) is_held: bool,
    /// The indexes of its keys. The default group, which may have millions, keeps no list.
    pub(super) keys: Option<BTreeSet<u32>>,
    pub(super) scope_count: u32,

    /// Its scopes, sorted by their first keys.
    pub(super) scopes: Ranking,
    /// Whether its next first attempt goes to the most urgent key, an ending one or the oldest.
    pub(super) turns: Turns,
    /// Counts its retries up to eight, since each eighth goes to the key that was tried longest ago.
    pub(super) retry_turn: u8,
    /// The id of its latest first attempt, and of its latest retry.
    pub(super) last_served: [u64; 2],
    /// Where it is in the rotation for each [`AttemptKind`]. Out of date while `is_stale` is set.
    pub(super) rotation_states: [RotationState; 3],
    pub(super) is_stale: bool,
    pub(super) permits: GroupPermits,

    pub(super) in_flight: InFlight,
    /// Whether the group has a reserved write, which does not count against the engine's cap, and
    /// is not using it.
    pub(super) is_reserve_free: bool,
    pub(super) retry_budget: RetryBudget,
    /// How many keys have begun to fail since its last success. Only the log and the statistics use it.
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

    /// How many more writes its own cap allows.
    #[inline]
    pub(super) fn room(&self, counted: Counted) -> u32 {
        counted.room(self.config.max_in_flight.try_into().unwrap_or(u32::MAX), self.in_flight)
    }

    /// Whether a write would be the group's reserved one, and so need no room in the shared pool.
    ///
    /// A retry is likely to hang again, so the reserve is kept for first attempts. A group that
    /// makes only one write at a time has nothing to keep it for.
    #[inline]
    pub(super) fn can_use_reserve(&self, is_retry: bool) -> bool {
        self.is_reserve_free && (!is_retry || self.config.max_in_flight == 1)
    }

    /// Its rank in the rotation for `attempt`, if it has such an attempt to make now.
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
            // These retries are there to find out which groups have recovered, so all get the same
            // urgency, and simply take turns.
            AttemptKind::Trickle if is_spent && self.retry_budget.next_trickle() <= now => {
                urgency(Order::LikelyRetry).and(Some(0))
            }
            AttemptKind::Retry | AttemptKind::Trickle => None,
        };
        let last_served = self.last_served[usize::from(attempt.is_retry())];
        Some(GroupRank { urgency: urgency?, last_served, group: number })
    }
}
