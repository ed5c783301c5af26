//! Finds a group's first key that has a place in flight, and keeps count of the places.

use super::group::Group;
use super::order::{Head, Order};
use super::thresholds::{Charge, Limit, admits_flow, admits_retry, scope_room};
use super::tree::Tree;
use std::time::Duration;

/// The place that one write holds.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub(super) flow: u32,
    pub(super) is_retry: bool,
    /// It is the group's own, outside the pool.
    is_own: bool,
}

/// The tests for one more write of a group. Each notes the limit of the pool that failed it.
pub(super) struct Admission<'a> {
    tree: &'a Tree,
    group: &'a Group,
    is_retry: bool,
    pub(super) closed: Vec<Limit>,
}

impl<'a> Admission<'a> {
    #[inline]
    pub(super) fn new(tree: &'a Tree, group: &'a Group, is_retry: bool) -> Self {
        Self { tree, group, is_retry, closed: Vec::new() }
    }

    /// The first key in `order` that has a place, with its flow. Each branch that this passes over
    /// holds several places, so their cap bounds the search, however many keys wait.
    pub(super) fn first(&mut self, order: Order, now: Duration) -> Option<(Head, u32)> {
        if !self.admits_group() {
            return None;
        }
        let (tree, mut best) = (self.tree, None::<(Head, u32)>);
        for (bound, number) in self.group.scopes.iter(order) {
            // A scope is filed by its first flow, which may have no place.
            if best.is_some_and(|(head, _)| head <= bound) {
                break;
            }
            let scope = &tree.scopes[number as usize];
            let in_force = scope.order_in_force(order, now).filter(|_| self.admits_scope(number));
            let mut flows = in_force.into_iter().flat_map(|order| scope.flows.iter(order));
            let found = flows.find(|(_, flow)| self.admits_flow(*flow)).filter(|(head, _)| {
                in_force == Some(order) || scope.window.is_some_and(|w| w.passes(head.changed_at()))
            });
            best = best.into_iter().chain(found).min();
        }
        best
    }

    #[inline]
    pub(super) fn admits(&mut self, flow: u32) -> bool {
        let scope = self.tree.flows[flow as usize].scope;
        self.admits_group() && self.admits_scope(scope) && self.admits_flow(flow)
    }

    #[inline]
    fn admits_group(&mut self) -> bool {
        self.group.free_places() > 0
            && (!self.is_retry || admits_retry(self.group.retries_in_flight, self.group.cap()))
            && self.pool_allows(Limit::Cap)
            && (!self.is_retry || self.pool_allows(Limit::Retries))
    }

    #[inline]
    fn admits_scope(&mut self, number: u32) -> bool {
        let scope = &self.tree.scopes[number as usize];
        scope_room(scope.in_flight, self.group.free_places()) > 0
            && self.pool_allows(Limit::Scope(scope.account))
    }

    #[inline]
    fn admits_flow(&mut self, number: u32) -> bool {
        let flow = &self.tree.flows[number as usize];
        let scope = &self.tree.scopes[flow.scope as usize];
        admits_flow(flow.in_flight, scope_room(scope.in_flight, self.group.free_places()))
            && self.pool_allows(Limit::Flow(scope.account, flow.account))
    }

    #[inline]
    fn pool_allows(&mut self, limit: Limit) -> bool {
        let has_own_place = self.group.is_own_place_free && !self.is_retry;
        let allows = has_own_place || self.tree.tiers[self.group.tier()].pool.allows(limit);
        if !allows && !self.closed.contains(&limit) {
            self.closed.push(limit);
        }
        allows
    }
}

impl Tree {
    /// For a write that was admitted.
    #[inline]
    pub(super) fn take_place(&mut self, flow: u32, is_retry: bool) -> Place {
        let is_own = self.group_of(flow).is_own_place_free && !is_retry;
        let place = Place { flow, is_retry, is_own };
        self.count(place, true, |count| *count += 1);
        place
    }

    #[inline]
    pub(super) fn free_place(&mut self, place: Place) {
        self.count(place, false, |count| *count -= 1);
    }

    #[inline]
    fn count(&mut self, place: Place, is_taken: bool, change: impl Fn(&mut u32)) {
        let flow = self.flow_mut(place.flow);
        change(&mut flow.users);
        change(&mut flow.in_flight);
        let (group, scope, account) = (flow.group, flow.scope, flow.account);
        let (group, scope) = (&mut self.groups[group as usize], &mut self.scopes[scope as usize]);
        change(&mut group.in_flight);
        change(&mut scope.in_flight);
        if place.is_retry {
            change(&mut group.retries_in_flight);
        }
        let charge = Charge { scope: scope.account, flow: account, is_retry: place.is_retry };
        let pool = &mut self.tiers[group.tier()].pool;
        match (place.is_own, is_taken) {
            (true, _) => group.is_own_place_free = !is_taken,
            (false, true) => pool.take(charge),
            (false, false) => pool.free(charge),
        }
    }
}
