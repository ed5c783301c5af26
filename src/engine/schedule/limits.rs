//! Applies the limits on writes in flight: finds the first key of a group that they allow, and
//! counts each write against them.
//!
//! A group is a set of keys such as one node's pods, a scope is one namespace in a group, and a
//! flow is one workload's pods in a scope.
//!
//! A write must fit under two caps: the cap of its own group, and the cap of the *pool*, which all
//! groups share. Under each cap, the write must also fit within the thresholds of its scope and its
//! flow. A threshold is the part of a cap that one scope or one flow may use.

use super::group::GroupState;
use super::order::{Head, Order};
use super::thresholds::{Charge, Counted, InFlightPool, Limit};
use super::tree::{Flow, FlowPath, Scope, Tree};
use std::time::Duration;

/// What one write in flight was counted against.
#[derive(Clone, Copy)]
pub(super) struct Reservation {
    pub(super) flow: u32,
    pub(super) is_retry: bool,
    /// Whether the write uses the group's reserve, which is room for one write that does not count
    /// against the pool.
    uses_reserve: bool,
}

/// Tests whether the limits allow one more write of a group.
pub(super) struct LimitCheck<'a> {
    group: &'a GroupState,
    pool: &'a InFlightPool,
    is_retry: bool,
    /// The limits of the pool that had no room when they were tested. If no key is allowed, the
    /// group waits until one of these limits has room.
    pub(super) reached: Vec<Limit>,
}

impl<'a> LimitCheck<'a> {
    #[inline]
    pub(super) fn new(group: &'a GroupState, pool: &'a InFlightPool, is_retry: bool) -> Self {
        Self { group, pool, is_retry, reached: Vec::new() }
    }

    /// The first key in `order` that the limits allow, with the number of its flow.
    ///
    /// The limits only skip a scope or a flow that has writes in flight. So the cap on writes in
    /// flight bounds the length of the search, however many keys wait.
    pub(super) fn first_allowed(
        &mut self,
        tree: &Tree,
        order: Order,
        now: Duration,
    ) -> Option<(Head, u32)> {
        if !self.allows_group() {
            return None;
        }
        let mut best = None::<(Head, u32)>;
        for (first_of_scope, number) in self.group.scopes.iter(order) {
            // Scopes are sorted by the key that each would write next. But the limits may block
            // that key's flow, and allow only a later key of the scope. So go on until no scope can
            // beat the best key found so far.
            if best.is_some_and(|(head, _)| head <= first_of_scope) {
                break;
            }
            let scope = &tree.scopes[number as usize];
            if self.allows_scope(scope) {
                let mut flows = scope.flows_that_may_go(order, now);
                let found = flows.find(|(_, flow)| self.allows(scope, &tree.flows[*flow as usize]));
                best = best.into_iter().chain(found).min();
            }
        }
        best
    }

    /// Whether the limits allow one more write of `flow`. A flow's threshold lies within its
    /// scope's threshold, which lies within the cap. So testing the flow's threshold tests all
    /// three.
    #[inline]
    pub(super) fn allows(&mut self, scope: &Scope, flow: &Flow) -> bool {
        Counted::of(self.is_retry).iter().all(|&counted| {
            counted.allows_flow(flow.in_flight, self.room_in_group(counted, scope))
                && self.pool_allows(Limit::Flow(counted, scope.account, flow.account))
        })
    }

    fn allows_group(&mut self) -> bool {
        Counted::of(self.is_retry)
            .iter()
            .all(|&counted| self.group.room(counted) > 0 && self.pool_allows(Limit::Cap(counted)))
    }

    fn allows_scope(&mut self, scope: &Scope) -> bool {
        Counted::of(self.is_retry).iter().all(|&counted| {
            self.room_in_group(counted, scope) > 0
                && self.pool_allows(Limit::Scope(counted, scope.account))
        })
    }

    /// How many more writes the scope could start under the group's own cap.
    #[inline]
    fn room_in_group(&self, counted: Counted, scope: &Scope) -> u64 {
        counted.scope_room(scope.in_flight, self.group.room(counted))
    }

    #[inline(always)]
    fn pool_allows(&mut self, limit: Limit) -> bool {
        let allows = self.group.can_use_reserve(self.is_retry) || self.pool.allows(limit);
        if !allows && !self.reached.contains(&limit) {
            self.reached.push(limit);
        }
        allows
    }
}

impl FlowPath<'_> {
    /// Counts a write that the limits have allowed. `flow` is the number of this path's flow.
    #[inline]
    pub(super) fn reserve(&mut self, flow: u32, is_retry: bool) -> Reservation {
        let uses_reserve = self.group.can_use_reserve(is_retry);
        let charge = self.count(is_retry, |count| *count += 1);
        if uses_reserve {
            self.group.is_reserve_free = false;
        } else {
            self.shared.pool.take(charge);
        }
        Reservation { flow, is_retry, uses_reserve }
    }

    /// Stops counting a write that has ended.
    #[inline]
    pub(super) fn release(&mut self, reservation: Reservation) {
        let charge = self.count(reservation.is_retry, |count| *count -= 1);
        if reservation.uses_reserve {
            self.group.is_reserve_free = true;
        } else {
            self.shared.pool.free(charge);
        }
    }

    #[inline]
    fn count(&mut self, is_retry: bool, change: impl Fn(&mut u32)) -> Charge {
        change(&mut self.flow.users);
        for &counted in Counted::of(is_retry) {
            change(&mut self.flow.in_flight[counted as usize]);
            change(&mut self.scope.in_flight[counted as usize]);
            change(&mut self.group.in_flight[counted as usize]);
        }
        Charge { scope: self.scope.account, flow: self.flow.account, is_retry }
    }
}
