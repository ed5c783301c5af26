//! Dynamic thresholds (Choudhury and Hahne), by which switches share a buffer among their queues:
//! each may hold no more than a multiple of what is still free.
//!
//! Here the buffer is a cap on writes in flight, shared at two levels: among scopes, and within a
//! scope's part among its flows. One that is alone gets most of the places, and one whose writes
//! hang leaves some for the others.

use slab::Slab;
use std::collections::BTreeMap;

/// Alone, a scope gets seven eighths of the places.
const SCOPE_FACTOR: u64 = 7;
/// Alone, a flow gets three quarters of its scope's part.
const FLOW_FACTOR: u64 = 3;

/// How many more places a scope that has `held` could take, if nobody else took any.
#[inline]
pub(super) fn scope_room(held: u32, free: u32) -> u64 {
    (u64::from(free) * SCOPE_FACTOR).saturating_sub(held.into()).div_ceil(SCOPE_FACTOR + 1)
}

#[inline]
pub(super) fn admits_flow(held: u32, scope_room: u64) -> bool {
    u64::from(held) < scope_room * FLOW_FACTOR
}

/// Retries may hold half of the places.
#[inline]
pub(super) fn admits_retry(retries: u32, cap: u32) -> bool {
    retries < cap.div_ceil(2)
}

/// A limit on who may take a place in a [`Pool`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Limit {
    Cap,
    Retries,
    /// The threshold of a scope, by its [account](Pool::open).
    Scope(u32),
    /// That of a flow, by its scope's account and its own.
    Flow(u32, u32),
}

/// The accounts that one write is charged to.
#[derive(Clone, Copy)]
pub(super) struct Charge {
    pub(super) scope: u32,
    pub(super) flow: u32,
    pub(super) is_retry: bool,
}

/// A scope, or a scope and an owner.
pub(super) type Name = (u64, Option<u64>);

struct Account {
    name: Name,
    users: u32,
    held: u32,
}

/// The places that groups share. Scopes and flows of one name count together across the groups, or
/// a workload that hangs on every node would take them all.
pub(super) struct Pool {
    cap: u32,
    held: u32,
    retries: u32,
    accounts: Slab<Account>,
    by_name: BTreeMap<Name, u32>,
}

impl Pool {
    pub(super) fn new(cap: u32) -> Self {
        Self { cap, held: 0, retries: 0, accounts: Slab::new(), by_name: BTreeMap::new() }
    }

    /// The account of that name. It lasts until each `open` has had its `close`.
    pub(super) fn open(&mut self, name: Name) -> u32 {
        let new = || self.accounts.insert(Account { name, users: 0, held: 0 }) as u32;
        let number = *self.by_name.entry(name).or_insert_with(new);
        self.accounts[number as usize].users += 1;
        number
    }

    pub(super) fn close(&mut self, number: u32) {
        self.accounts[number as usize].users -= 1;
        if self.accounts[number as usize].users == 0 {
            self.by_name.remove(&self.accounts.remove(number as usize).name);
        }
    }

    #[inline(always)]
    pub(super) fn allows(&self, limit: Limit) -> bool {
        let held = |number: u32| self.accounts[number as usize].held;
        let room = |scope| scope_room(held(scope), self.cap - self.held);
        match limit {
            Limit::Cap => self.held < self.cap,
            Limit::Retries => admits_retry(self.retries, self.cap),
            Limit::Scope(scope) => room(scope) > 0,
            Limit::Flow(scope, flow) => admits_flow(held(flow), room(scope)),
        }
    }

    #[inline]
    pub(super) fn take(&mut self, charge: Charge) {
        debug_assert!(self.held < self.cap, "a write needs a place");
        self.count(charge, |count| *count += 1);
    }

    #[inline]
    pub(super) fn free(&mut self, charge: Charge) {
        self.count(charge, |count| *count -= 1);
    }

    #[inline]
    fn count(&mut self, charge: Charge, change: impl Fn(&mut u32)) {
        change(&mut self.held);
        change(&mut self.accounts[charge.scope as usize].held);
        change(&mut self.accounts[charge.flow as usize].held);
        if charge.is_retry {
            change(&mut self.retries);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Has a flow take all that it may, and returns how many places that is.
    fn fill(pool: &mut Pool, scope: u64, owner: u64, is_retry: bool) -> usize {
        let (scope, flow) = (pool.open((scope, None)), pool.open((scope, Some(owner))));
        let limits = [Limit::Scope(scope), Limit::Flow(scope, flow), Limit::Retries];
        let limits = &limits[..2 + usize::from(is_retry)];
        std::iter::from_fn(|| {
            let is_allowed = limits.iter().all(|limit| pool.allows(*limit));
            is_allowed.then(|| pool.take(Charge { scope, flow, is_retry }))
        })
        .count()
    }

    #[test]
    fn each_flow_leaves_a_quarter_of_what_its_scope_could_still_take() {
        let mut pool = Pool::new(64);
        assert_eq!([0, 1, 2].map(|owner| fill(&mut pool, 0, owner, false)), [42, 11, 3]);
        assert_eq!(fill(&mut Pool::new(1), 0, 0, false), 1);
    }

    #[test]
    fn a_scope_leaves_an_eighth_however_many_flows_it_has() {
        let mut pool = Pool::new(64);
        assert_eq!((0..100).map(|owner| fill(&mut pool, 0, owner, false)).sum::<usize>(), 56);
        assert_eq!(fill(&mut pool, 1, 0, false), 6);
    }

    #[test]
    fn retries_hold_half_at_most() {
        let mut pool = Pool::new(64);
        assert_eq!([0, 1].map(|scope| fill(&mut pool, scope, 0, true)), [32, 0]);
    }

    #[test]
    fn an_account_goes_with_its_last_user() {
        let mut pool = Pool::new(1);
        let [first, second] = [(); 2].map(|()| pool.open((7, None)));
        pool.close(first);
        assert_eq!((first, pool.by_name.len()), (second, 1));
        pool.close(second);
        assert!(pool.by_name.is_empty() && pool.accounts.is_empty());
    }
}
