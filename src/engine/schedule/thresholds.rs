//! Dynamic thresholds (Choudhury and Hahne), by which a network switch shares its buffer among its
//! queues: each queue may hold no more than a multiple of what is still free.
//!
//! Here the buffer is a cap on writes in flight. The cap is shared among scopes, such as
//! namespaces. Each scope's part is shared among its flows, and a flow is one workload's pods. A
//! flow that is alone gets most of the cap, but if its writes hang, there is still room for other
//! flows. With a cap of 64, one scope can have 56 writes in flight, and one flow 42. Retries may
//! use half of the cap, which they share by the same rule.

use slab::Slab;
use std::collections::BTreeMap;

/// The multiple for a scope, indexed by [`Counted`]. With 7, a scope that is alone gets seven
/// eighths of the cap. Retries are rare outside an outage, so their multiple is higher, and less of
/// their half of the cap is kept free.
const SCOPE_FACTORS: [u64; 2] = [7, 15];
/// The multiple for a flow. With 3, a flow that is alone gets three quarters of its scope's part.
const FLOW_FACTORS: [u64; 2] = [3, 7];

/// Which writes in flight a limit counts. It is also an index into [`InFlight`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Counted {
    All,
    Retries,
}

impl Counted {
    /// The counts that a write adds to: a retry adds to both.
    #[inline]
    pub(super) fn of(is_retry: bool) -> &'static [Self] {
        &[Self::All, Self::Retries][..=usize::from(is_retry)]
    }

    /// How many more writes of this kind `cap` allows, while the writes in `held` are in flight.
    #[inline]
    pub(super) fn room(self, cap: u32, held: InFlight) -> u32 {
        let share = if self == Self::All { cap } else { cap.div_ceil(2) };
        share - held[self as usize]
    }

    /// How many more writes a scope could start, if no other scope started any. `held` is the
    /// scope's writes in flight, and `free` is the room that is left under the cap.
    #[inline]
    pub(super) fn scope_room(self, held: InFlight, free: u32) -> u64 {
        let factor = SCOPE_FACTORS[self as usize];
        (u64::from(free) * factor).saturating_sub(held[self as usize].into()).div_ceil(factor + 1)
    }

    /// Whether a flow with the writes in `held` in flight may start another. `scope_room` is the
    /// result of `scope_room` for the flow's scope.
    #[inline]
    pub(super) fn allows_flow(self, held: InFlight, scope_room: u64) -> bool {
        u64::from(held[self as usize]) < scope_room * FLOW_FACTORS[self as usize]
    }
}

/// Two counts of writes in flight: all writes, and the retries among them.
pub(super) type InFlight = [u32; 2];

/// One of the limits of an [`InFlightPool`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Limit {
    /// The cap itself, or the half of it that retries may use.
    Cap(Counted),
    /// The threshold of a scope. The number is the scope's [account](InFlightPool::open).
    Scope(Counted, u32),
    /// The threshold of a flow. The numbers are the scope's account and then the flow's account.
    Flow(Counted, u32, u32),
}

/// The accounts that one write is charged to.
#[derive(Clone, Copy)]
pub(super) struct Charge {
    pub(super) scope: u32,
    pub(super) flow: u32,
    pub(super) is_retry: bool,
}

/// The hash of a scope's name. A flow's account also has the hash of the flow's owner, such as a
/// workload.
pub(super) type AccountName = (u64, Option<u64>);

/// The count of writes in flight for one scope or one flow, across all groups. A group is a set of
/// keys such as one node's pods, so one workload can have a flow in many groups.
struct Account {
    name: AccountName,
    /// How many calls of `open` have not yet been matched by a `close`.
    users: u32,
    held: InFlight,
}

/// The cap on writes in flight that all groups share. Scopes or flows that have the same name are
/// counted together, whichever groups they are in. Otherwise a workload that hangs on every node
/// would fill the cap.
pub(super) struct InFlightPool {
    cap: u32,
    held: InFlight,
    accounts: Slab<Account>,
    by_name: BTreeMap<AccountName, u32>,
}

impl InFlightPool {
    pub(super) fn new(cap: u32) -> Self {
        Self { cap, held: [0; 2], accounts: Slab::new(), by_name: BTreeMap::new() }
    }

    /// Returns the number of the account with this name, and creates the account if it is new. The
    /// account lasts until `close` has been called once for each `open`.
    pub(super) fn open(&mut self, name: AccountName) -> u32 {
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
        let free = |counted: Counted| counted.room(self.cap, self.held);
        let room = |counted: Counted, scope| counted.scope_room(held(scope), free(counted));
        match limit {
            Limit::Cap(counted) => free(counted) > 0,
            Limit::Scope(counted, scope) => room(counted, scope) > 0,
            Limit::Flow(counted, scope, flow) => {
                counted.allows_flow(held(flow), room(counted, scope))
            }
        }
    }

    #[inline]
    pub(super) fn take(&mut self, charge: Charge) {
        debug_assert!(self.allows(Limit::Cap(Counted::All)), "the cap is exceeded");
        self.count(charge, |count| *count += 1);
    }

    #[inline]
    pub(super) fn free(&mut self, charge: Charge) {
        self.count(charge, |count| *count -= 1);
    }

    #[inline]
    fn count(&mut self, charge: Charge, change: impl Fn(&mut u32)) {
        for &counted in Counted::of(charge.is_retry) {
            change(&mut self.held[counted as usize]);
            change(&mut self.accounts[charge.scope as usize].held[counted as usize]);
            change(&mut self.accounts[charge.flow as usize].held[counted as usize]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Starts as many writes for one flow as the limits allow, and returns how many that is.
    fn fill(pool: &mut InFlightPool, scope: u64, owner: u64, is_retry: bool) -> usize {
        let (scope, flow) = (pool.open((scope, None)), pool.open((scope, Some(owner))));
        std::iter::from_fn(|| {
            let allows = |counted: &Counted| pool.allows(Limit::Flow(*counted, scope, flow));
            let is_allowed = Counted::of(is_retry).iter().all(allows);
            is_allowed.then(|| pool.take(Charge { scope, flow, is_retry }))
        })
        .count()
    }

    #[test]
    fn each_flow_leaves_a_quarter_of_what_its_scope_could_still_take() {
        let mut pool = InFlightPool::new(64);
        assert_eq!([0, 1, 2].map(|owner| fill(&mut pool, 0, owner, false)), [42, 11, 3]);
        assert_eq!(fill(&mut InFlightPool::new(1), 0, 0, false), 1);
    }

    #[test]
    fn a_scope_leaves_an_eighth_however_many_flows_it_has() {
        let mut pool = InFlightPool::new(64);
        assert_eq!((0..100).map(|owner| fill(&mut pool, 0, owner, false)).sum::<usize>(), 56);
        assert_eq!(fill(&mut pool, 1, 0, false), 6);
    }

    #[test]
    fn retries_share_half_of_the_cap_by_the_same_rule() {
        let mut pool = InFlightPool::new(64);
        assert_eq!([0, 1, 2, 3, 4].map(|scope| fill(&mut pool, scope, 0, true)), [27, 5, 0, 0, 0]);
    }

    #[test]
    fn an_account_goes_with_its_last_user() {
        let mut pool = InFlightPool::new(1);
        let [first, second] = [(); 2].map(|()| pool.open((7, None)));
        pool.close(first);
        assert_eq!((first, pool.by_name.len()), (second, 1));
        pool.close(second);
        assert!(pool.by_name.is_empty() && pool.accounts.is_empty());
    }
}
