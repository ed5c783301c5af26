//! Finds a group's first key that has a place in flight, and keeps count of the places.

use super::group::Group;
use super::order::{Head, Order};
use super::thresholds::{Among, Charge, Limit, Pool};
use super::tree::{Flow, Path, Scope, Tree};
use std::time::Duration;

/// The place that one write holds.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub(super) flow: u32,
    pub(super) is_retry: bool,
    /// It is the group's own, outside the pool.
    is_own: bool,
}

/// The tests for one more write of a group, against its own cap and against the pool.
pub(super) struct Admission<'a> {
    group: &'a Group,
    pool: &'a Pool,
    is_retry: bool,
    /// The limits of the pool that have failed a test.
    pub(super) closed: Vec<Limit>,
}

impl<'a> Admission<'a> {
    #[inline]
    pub(super) fn new(group: &'a Group, pool: &'a Pool, is_retry: bool) -> Self {
        Self { group, pool, is_retry, closed: Vec::new() }
    }

    /// The first key in `order` that has a place, with its flow. Each branch that this passes over
    /// holds several places, so their cap bounds the search, however many keys wait.
    pub(super) fn first(
        &mut self,
        tree: &Tree,
        order: Order,
        now: Duration,
    ) -> Option<(Head, u32)> {
        if !self.admits_group() {
            return None;
        }
        let mut best = None::<(Head, u32)>;
        for (bound, number) in self.group.scopes.iter(order) {
            // A scope is filed by its first flow, which may have no place.
            if best.is_some_and(|(head, _)| head <= bound) {
                break;
            }
            let scope = &tree.scopes[number as usize];
            if self.admits_scope(scope) {
                let mut flows = scope.flows_on_offer(order, now);
                let found = flows.find(|(_, flow)| self.admits(scope, &tree.flows[*flow as usize]));
                best = best.into_iter().chain(found).min();
            }
        }
        best
    }

    /// A flow's threshold is within its scope's, and that within the cap.
    #[inline]
    pub(super) fn admits(&mut self, scope: &Scope, flow: &Flow) -> bool {
        Among::of(self.is_retry).iter().all(|&among| {
            among.admits_flow(flow.in_flight, self.room(among, scope))
                && self.pool_allows(Limit::Flow(among, scope.account, flow.account))
        })
    }

    fn admits_group(&mut self) -> bool {
        Among::of(self.is_retry)
            .iter()
            .all(|&among| self.group.free_places(among) > 0 && self.pool_allows(Limit::Cap(among)))
    }

    fn admits_scope(&mut self, scope: &Scope) -> bool {
        Among::of(self.is_retry).iter().all(|&among| {
            self.room(among, scope) > 0 && self.pool_allows(Limit::Scope(among, scope.account))
        })
    }

    /// What the scope could still take of the group's own cap.
    #[inline]
    fn room(&self, among: Among, scope: &Scope) -> u64 {
        among.scope_room(scope.in_flight, self.group.free_places(among))
    }

    #[inline(always)]
    fn pool_allows(&mut self, limit: Limit) -> bool {
        let allows = self.group.has_own_place_for(self.is_retry) || self.pool.allows(limit);
        if !allows && !self.closed.contains(&limit) {
            self.closed.push(limit);
        }
        allows
    }
}

impl Path<'_> {
    /// For a write of the flow with this number, which was admitted.
    #[inline]
    pub(super) fn take_place(&mut self, flow: u32, is_retry: bool) -> Place {
        let place = Place { flow, is_retry, is_own: self.group.has_own_place_for(is_retry) };
        let charge = self.count(place, |count| *count += 1);
        match place.is_own {
            true => self.group.is_own_place_free = false,
            false => self.tier.pool.take(charge),
        }
        place
    }

    #[inline]
    pub(super) fn free_place(&mut self, place: Place) {
        let charge = self.count(place, |count| *count -= 1);
        match place.is_own {
            true => self.group.is_own_place_free = true,
            false => self.tier.pool.free(charge),
        }
    }

    #[inline]
    fn count(&mut self, Place { is_retry, .. }: Place, change: impl Fn(&mut u32)) -> Charge {
        change(&mut self.flow.users);
        for &among in Among::of(is_retry) {
            change(&mut self.flow.in_flight[among as usize]);
            change(&mut self.scope.in_flight[among as usize]);
            change(&mut self.group.in_flight[among as usize]);
        }
        Charge { scope: self.scope.account, flow: self.flow.account, is_retry }
    }
}
