//! What is kept for each group, and what the groups share.

use super::order::{Order, Ranking};
use super::permits::Rounds;
use super::retry_budget::{RetryBudget, Trickle};
use super::rotation::{Bid, Rotation, Standing};
use super::thresholds::{Among, Held, Pool};
use crate::coalesce::Turns;
use crate::engine::{ByLevel, GroupConfig, Histogram};
use std::{collections::BTreeSet, time::Duration};

/// Names a group, and no later one.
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
pub(super) enum Attempt {
    First,
    /// A retry that the group's budget pays for.
    Retry,
    /// A retry of a group whose budget is spent.
    Trickle,
}

impl Attempt {
    pub(super) const ALL: [Self; 3] = [Self::First, Self::Retry, Self::Trickle];
}

/// What the foreground groups share among themselves. The background groups have another.
pub(super) struct Tier {
    pub(super) pool: Pool,
    /// Indexed by [`Attempt`].
    pub(super) rotations: [Rotation; 3],
    pub(super) trickle: Trickle,
    /// The two kinds of retry alternate.
    pub(super) is_trickle_next: bool,
}

impl Tier {
    pub(super) fn new(places: usize) -> Self {
        Self {
            pool: Pool::new(places.try_into().unwrap_or(u32::MAX)),
            rotations: Default::default(),
            trickle: Trickle::default(),
            is_trickle_next: false,
        }
    }
}

/// What outlasts a group, in the engine's statistics.
#[derive(Clone, Default)]
pub(super) struct Counts {
    /// Over half of a group's size, so one that has stored nothing goes without.
    pub(super) latency: Option<Box<ByLevel<Histogram>>>,
    pub(super) panics: u64,
    pub(super) dropped: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    Open,
    /// It takes no more keys.
    Closed,
    /// It stays only until its last write has ended.
    Removed,
}

pub(super) struct Group {
    pub(super) serial: u64,
    pub(super) config: GroupConfig,
    pub(super) phase: Phase,
    pub(super) is_held: bool,
    /// The indexes of its keys. The default group, which may have millions, keeps no list.
    pub(super) members: Option<BTreeSet<u32>>,
    pub(super) scope_count: u32,

    pub(super) scopes: Ranking,
    pub(super) turns: Turns,
    /// Counts its retries up to eight, since each eighth goes to the key that was tried longest ago.
    pub(super) retry_turn: u8,
    /// The id of its latest first attempt, and of its latest retry.
    pub(super) last_served: [u64; 2],
    /// Indexed by [`Attempt`]. Out of date while `is_stale`.
    pub(super) standings: [Standing; 3],
    pub(super) is_stale: bool,
    pub(super) permit_rounds: Rounds,

    pub(super) in_flight: Held,
    pub(super) is_own_place_free: bool,
    pub(super) retry_budget: RetryBudget,
    /// How many keys have begun to fail since its last success. It is only reported.
    pub(super) newly_failing: u32,
    pub(super) counts: Counts,
}

impl Group {
    pub(super) fn new(serial: u64, config: &GroupConfig) -> Self {
        Self {
            serial,
            config: config.clone(),
            phase: Phase::Open,
            is_held: false,
            members: (serial != GroupId::DEFAULT.serial).then(BTreeSet::new),
            scope_count: 0,
            scopes: Ranking::default(),
            turns: Turns::default(),
            retry_turn: 0,
            last_served: [0; 2],
            standings: Default::default(),
            is_stale: false,
            permit_rounds: Rounds::default(),
            in_flight: [0; 2],
            is_own_place_free: config.has_own_place,
            retry_budget: RetryBudget::default(),
            newly_failing: 0,
            counts: Counts::default(),
        }
    }

    /// The index of its [`Tier`].
    #[inline]
    pub(super) fn tier(&self) -> usize {
        self.config.is_background.into()
    }

    /// How many more writes its own cap allows.
    #[inline]
    pub(super) fn free_places(&self, among: Among) -> u32 {
        among.free(self.config.max_in_flight.try_into().unwrap_or(u32::MAX), self.in_flight)
    }

    /// Whether a write would take the group's own place, and so need none of the pool's.
    #[inline]
    pub(super) fn has_own_place_for(&self, is_retry: bool) -> bool {
        self.is_own_place_free && (!is_retry || self.config.has_one_key)
    }

    /// Its position in the rotation for `attempt`, if it has one to make now.
    pub(super) fn bid(&self, number: u32, attempt: Attempt, now: Duration) -> Option<Bid> {
        let urgency = |order| self.scopes.first(order).map(|head| head.urgency());
        let is_spent = self.retry_budget.is_spent();
        let urgency = match attempt {
            _ if self.is_held => None,
            Attempt::First => [Order::Urgent, Order::Ending].into_iter().filter_map(urgency).min(),
            Attempt::Retry if !is_spent => urgency(Order::UrgentRetry),
            // A trickle is there to find out who has recovered, so levels do not count in it. A
            // group of one key has no other success to earn its retries, and goes first.
            Attempt::Trickle if is_spent && self.retry_budget.next_trickle() <= now => {
                urgency(Order::LikelyRetry).map(|_| u8::from(!self.config.has_one_key))
            }
            Attempt::Retry | Attempt::Trickle => None,
        };
        let last_served = self.last_served[usize::from(attempt != Attempt::First)];
        Some(Bid { urgency: urgency?, last_served, group: number })
    }
}
