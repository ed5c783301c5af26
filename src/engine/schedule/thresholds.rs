//! Dynamic thresholds (Choudhury and Hahne), by which switches share a buffer among their queues:
//! each may hold no more than a multiple of what is still free.
//!
//! Here the buffer is a cap on writes in flight, shared at two levels: among scopes, and within a
//! scope's part among its flows. One that is alone gets most of the places, and one whose writes
//! hang leaves some for the others. Retries may hold half of the places, which they share likewise.

use slab::Slab;
use std::collections::BTreeMap;

/// By [`Among`]. Alone, a scope gets seven eighths of the places. Retries are rare outside an
/// outage, so they need less kept free.
const SCOPE_FACTORS: [u64; 2] = [7, 15];
/// By [`Among`]. Alone, a flow gets three quarters of its scope's part.
const FLOW_FACTORS: [u64; 2] = [3, 7];

/// The writes that share some places. An index into [`Held`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Among {
    All,
    Retries,
}

impl Among {
    /// Those that a write counts among.
    #[inline]
    pub(super) fn of(is_retry: bool) -> &'static [Self] {
        &[Self::All, Self::Retries][..=usize::from(is_retry)]
    }

    /// How many of `cap` places are left to them.
    #[inline]
    pub(super) fn free(self, cap: u32, held: Held) -> u32 {
        let share = if self == Self::All { cap } else { cap.div_ceil(2) };
        share - held[self as usize]
    }

    /// How many more places a scope that has `held` could take, if nobody else took any.
    #[inline]
    pub(super) fn scope_room(self, held: Held, free: u32) -> u64 {
        let factor = SCOPE_FACTORS[self as usize];
        (u64::from(free) * factor).saturating_sub(held[self as usize].into()).div_ceil(factor + 1)
    }

    #[inline]
    pub(super) fn admits_flow(self, held: Held, scope_room: u64) -> bool {
        u64::from(held[self as usize]) < scope_room * FLOW_FACTORS[self as usize]
    }
}

/// Writes in flight: all, and the retries among them.
pub(super) type Held = [u32; 2];

/// A limit on who may take a place in a [`Pool`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Limit {
    Cap(Among),
    /// The threshold of a scope, by its [account](Pool::open).
    Scope(Among, u32),
    /// That of a flow, by its scope's account and its own.
    Flow(Among, u32, u32),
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
    held: Held,
}

/// The places that groups share. Scopes and flows of one name count together across the groups, or
/// a workload that hangs on every node would take them all.
pub(super) struct Pool {
    cap: u32,
    held: Held,
    accounts: Slab<Account>,
    by_name: BTreeMap<Name, u32>,
}

impl Pool {
    pub(super) fn new(cap: u32) -> Self {
        Self { cap, held: [0; 2], accounts: Slab::new(), by_name: BTreeMap::new() }
    }

    /// The account of that name. It lasts until each `open` has had its `close`.
    pub(super) fn open(&mut self, name: Name) -> u32 {
        let new = || self.accounts.insert(Account { name, users: 0, held: [0; 2] }) as u32;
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
        let free = |among: Among| among.free(self.cap, self.held);
        let room = |among: Among, scope| among.scope_room(held(scope), free(among));
        match limit {
            Limit::Cap(among) => free(among) > 0,
            Limit::Scope(among, scope) => room(among, scope) > 0,
            Limit::Flow(among, scope, flow) => among.admits_flow(held(flow), room(among, scope)),
        }
    }

    #[inline]
    pub(super) fn take(&mut self, charge: Charge) {
        debug_assert!(self.allows(Limit::Cap(Among::All)), "a write needs a place");
        self.count(charge, |count| *count += 1);
    }

    #[inline]
    pub(super) fn free(&mut self, charge: Charge) {
        self.count(charge, |count| *count -= 1);
    }

    #[inline]
    fn count(&mut self, charge: Charge, change: impl Fn(&mut u32)) {
        for &among in Among::of(charge.is_retry) {
            change(&mut self.held[among as usize]);
            change(&mut self.accounts[charge.scope as usize].held[among as usize]);
            change(&mut self.accounts[charge.flow as usize].held[among as usize]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Has a flow take all that it may, and returns how many places that is.
    fn fill(pool: &mut Pool, scope: u64, owner: u64, is_retry: bool) -> usize {
        let (scope, flow) = (pool.open((scope, None)), pool.open((scope, Some(owner))));
        std::iter::from_fn(|| {
            let allows = |among: &Among| pool.allows(Limit::Flow(*among, scope, flow));
            let is_allowed = Among::of(is_retry).iter().all(allows);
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
    fn retries_share_half_of_the_places_by_the_same_rule() {
        let mut pool = Pool::new(64);
        assert_eq!([0, 1, 2, 3, 4].map(|scope| fill(&mut pool, scope, 0, true)), [27, 5, 0, 0, 0]);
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
