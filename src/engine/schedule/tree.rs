//! The tree of groups, scopes and flows. A group is a set of keys such as one node's pods, a scope
//! is one namespace in a group, and a flow is one workload's pods in a scope. A scope or a flow
//! exists only while something uses it.
//!
//! Each scope or flow is sorted within its parent by its *heads*, which are the keys that it would
//! write next, one for each `Order`. A change only marks its flow, scope or group as stale.
//! [`Tree::refresh`] then works the heads out again, from the flows up to the rotations in which
//! the groups take turns. So many changes cost only one refresh.

use super::group::{AttemptKind, GroupState, Lifecycle};
use super::order::{FlowHealth, Head, Heads, Order, Ranking};
use super::retry_budget::Trickle;
use super::rotation::{Rotation, RotationState};
use super::thresholds::{Counted, InFlight, InFlightPool};
use super::window::Window;
use crate::coalesce::WaitList;
use slab::Slab;
use std::{collections::BTreeMap, time::Duration};

/// A flow's name within its group.
#[derive(Clone, Copy, Default, PartialEq)]
pub(in crate::engine) struct FlowName {
    /// The hash of the scope's name, such as a namespace.
    pub(in crate::engine) scope: u64,
    /// The hash of what the flow's keys belong to, such as a workload.
    pub(in crate::engine) owner: u64,
}

/// The flows of a group that are told to slow down together.
pub(super) struct Scope {
    pub(super) group: u32,
    name: u64,
    /// The number of the account in `InFlightPool` that counts its writes in flight.
    pub(super) account: u32,
    /// The number of the scope's flows, plus one if it has a `window`. At zero the scope is
    /// removed.
    pub(super) users: u32,
    pub(super) in_flight: InFlight,
    /// The pause and the lower limit on writes in flight that follow an answer of "slow down". This
    /// is `None` unless the scope was recently told to slow down.
    pub(super) window: Option<Window>,
    /// The id of the scope's latest retry. Scopes take turns at retries by this id.
    pub(super) last_retry: u64,
    pub(super) flows: Ranking,
    /// What the scope is sorted by within its group.
    heads: Heads,
    is_stale: bool,
}

/// Keys that are likely to fail together.
pub(super) struct Flow {
    pub(super) group: u32,
    pub(super) scope: u32,
    owner: u64,
    /// The number of the account in `InFlightPool` that counts its writes in flight.
    pub(super) account: u32,
    /// The number of the flow's keys, plus its writes in flight. At zero the flow is removed.
    pub(super) users: u32,
    pub(super) in_flight: InFlight,
    pub(super) health: FlowHealth,
    /// How many of the flow's keys have failed, and have not been stored since.
    failed_keys: u32,
    /// `None` while no key of the flow is waiting, which is true of most flows.
    pub(super) queue: Option<Box<FlowQueue>>,
    is_stale: bool,
}

/// What all groups share.
pub(super) struct SharedByGroups {
    pub(super) pool: InFlightPool,
    /// Indexed by [`AttemptKind`].
    pub(super) rotations: [Rotation; 3],
    /// Paces the retries of the groups that have spent their retry budgets.
    pub(super) trickle: Trickle,
}

impl SharedByGroups {
    pub(super) fn rotation(&self, attempt: AttemptKind) -> &Rotation {
        &self.rotations[attempt as usize]
    }
}

/// The keys of a flow that wait for a write.
#[derive(Default)]
pub(super) struct FlowQueue {
    pub(super) first_attempts: WaitList,
    pub(super) retries: Ranking,
    /// What the flow is sorted by within its scope.
    heads: Heads,
}

/// A flow together with its scope, its group and the state that all groups share.
pub(super) struct FlowPath<'a> {
    pub(super) flow: &'a mut Flow,
    pub(super) scope: &'a mut Scope,
    pub(super) group: &'a mut GroupState,
    pub(super) shared: &'a mut SharedByGroups,
}

pub(super) struct Tree {
    pub(super) shared: SharedByGroups,
    pub(super) groups: Slab<Box<GroupState>>,
    pub(super) scopes: Slab<Scope>,
    pub(super) flows: Slab<Flow>,
    /// This map and the next find a scope or a flow by its parent's number and its own name.
    scope_numbers: BTreeMap<(u32, u64), u32>,
    flow_numbers: BTreeMap<(u32, u64), u32>,
    stale_groups: Vec<u32>,
    stale_scopes: Vec<u32>,
    stale_flows: Vec<u32>,
    /// How many flows have a [`FlowQueue`].
    waiting_flows: usize,
    /// An empty queue that is kept for reuse, so that a flow whose keys come and go one at a time
    /// allocates nothing.
    spare: Option<Box<FlowQueue>>,
}

impl Tree {
    pub(super) fn new(max_in_flight: usize) -> Self {
        Self {
            shared: SharedByGroups {
                pool: InFlightPool::new(max_in_flight.try_into().unwrap_or(u32::MAX)),
                rotations: Default::default(),
                trickle: Trickle::default(),
            },
            groups: Slab::new(),
            scopes: Slab::new(),
            flows: Slab::new(),
            scope_numbers: BTreeMap::new(),
            flow_numbers: BTreeMap::new(),
            stale_groups: Vec::new(),
            stale_scopes: Vec::new(),
            stale_flows: Vec::new(),
            waiting_flows: 0,
            spare: None,
        }
    }

    /// Counts one more key in the flow of this name, and returns the flow's number. The flow and
    /// its scope are created if they are new.
    pub(super) fn join(&mut self, group: u32, FlowName { scope: name, owner }: FlowName) -> u32 {
        let parent = &mut self.groups[group as usize];
        let pool = &mut self.shared.pool;
        let scope = *self.scope_numbers.entry((group, name)).or_insert_with(|| {
            parent.scope_count += 1;
            self.scopes.insert(Scope {
                group,
                name,
                account: pool.open((name, None)),
                users: 0,
                in_flight: [0; 2],
                window: None,
                last_retry: 0,
                flows: Ranking::default(),
                heads: Heads::default(),
                is_stale: false,
            }) as u32
        });
        let flow = *self.flow_numbers.entry((scope, owner)).or_insert_with(|| {
            self.scopes[scope as usize].users += 1;
            self.flows.insert(Flow {
                group,
                scope,
                owner,
                account: pool.open((name, Some(owner))),
                users: 0,
                in_flight: [0; 2],
                health: FlowHealth::default(),
                failed_keys: 0,
                queue: None,
                is_stale: false,
            }) as u32
        });
        self.flows[flow as usize].users += 1;
        flow
    }

    /// Counts one key less in the flow. If the flow then has no keys and no writes in flight, the
    /// next refresh removes it.
    #[inline]
    pub(super) fn leave(&mut self, flow: u32) {
        self.flow_mut(flow).users -= 1;
    }

    /// This, and each method below whose name ends in `_mut`, marks what it returns as stale.
    #[inline]
    pub(super) fn group_mut(&mut self, number: u32) -> &mut GroupState {
        let group = &mut self.groups[number as usize];
        mark_stale(&mut group.is_stale, &mut self.stale_groups, number);
        group
    }

    #[inline]
    pub(super) fn scope_mut(&mut self, number: u32) -> &mut Scope {
        let scope = &mut self.scopes[number as usize];
        mark_stale(&mut scope.is_stale, &mut self.stale_scopes, number);
        scope
    }

    #[inline]
    pub(super) fn flow_mut(&mut self, number: u32) -> &mut Flow {
        let flow = &mut self.flows[number as usize];
        mark_stale(&mut flow.is_stale, &mut self.stale_flows, number);
        flow
    }

    #[inline]
    pub(super) fn path_mut(&mut self, number: u32) -> FlowPath<'_> {
        let flow = &mut self.flows[number as usize];
        mark_stale(&mut flow.is_stale, &mut self.stale_flows, number);
        let (scope, group) =
            (&mut self.scopes[flow.scope as usize], &mut *self.groups[flow.group as usize]);
        FlowPath { shared: &mut self.shared, flow, scope, group }
    }

    #[inline(always)]
    pub(super) fn queue_mut(&mut self, number: u32) -> &mut FlowQueue {
        let flow = &mut self.flows[number as usize];
        mark_stale(&mut flow.is_stale, &mut self.stale_flows, number);
        flow.queue.get_or_insert_with(|| {
            self.waiting_flows += 1;
            self.spare.take().unwrap_or_default()
        })
    }

    #[inline]
    pub(super) fn group_of(&self, flow: u32) -> &GroupState {
        &self.groups[self.flows[flow as usize].group as usize]
    }

    /// The number of the only flow that has keys waiting, provided that this flow is stale and
    /// nothing else is. The scheduler has a fast path for that case.
    #[inline]
    pub(super) fn lone_flow(&self) -> Option<u32> {
        let is_alone =
            self.waiting_flows == 1 && self.stale_scopes.is_empty() && self.stale_groups.is_empty();
        match self.stale_flows[..] {
            [number] if is_alone && self.flows[number as usize].queue.is_some() => Some(number),
            _ => None,
        }
    }

    /// Brings the rotations up to date.
    pub(super) fn refresh(&mut self, now: Duration) {
        while let Some(number) = self.stale_flows.pop() {
            self.refresh_flow(number);
        }
        while let Some(number) = self.stale_scopes.pop() {
            self.refresh_scope(number, now);
        }
        while let Some(number) = self.stale_groups.pop() {
            self.refresh_group(number, now);
        }
    }

    fn refresh_flow(&mut self, number: u32) {
        let flow = &mut self.flows[number as usize];
        let scope = &mut self.scopes[flow.scope as usize];
        flow.is_stale = false;
        mark_stale(&mut scope.is_stale, &mut self.stale_scopes, flow.scope);
        if let Some(queue) = &mut flow.queue {
            let heads = Heads::of_flow(&queue.first_attempts, &queue.retries, flow.health);
            scope.flows.update(number, &mut queue.heads, heads);
            if queue.first_attempts.len() == 0 && queue.retries.is_empty() {
                self.spare = flow.queue.take();
                self.waiting_flows -= 1;
            }
        }
        if flow.users == 0 {
            scope.users -= 1;
            self.shared.pool.close(flow.account);
            self.flow_numbers.remove(&(flow.scope, flow.owner));
            self.flows.remove(number as usize);
        }
    }

    fn refresh_scope(&mut self, number: u32, now: Duration) {
        let scope = &mut self.scopes[number as usize];
        let group = &mut self.groups[scope.group as usize];
        scope.is_stale = false;
        mark_stale(&mut group.is_stale, &mut self.stale_groups, scope.group);
        let heads = Heads::from_fn(|order| Some(scope.flows_that_may_go(order, now).next()?.0));
        group.scopes.update(number, &mut scope.heads, heads);
        if scope.users == 0 {
            group.scope_count -= 1;
            self.shared.pool.close(scope.account);
            self.scope_numbers.remove(&(scope.group, scope.name));
            self.scopes.remove(number as usize);
        }
    }

    fn refresh_group(&mut self, number: u32, now: Duration) {
        let group = &mut self.groups[number as usize];
        group.is_stale = false;
        for attempt in AttemptKind::ALL {
            let state =
                group.rank(number, attempt, now).map_or(RotationState::Out, RotationState::Ready);
            let rotation = &mut self.shared.rotations[attempt as usize];
            rotation.set(&mut group.rotation_states[attempt as usize], state);
        }
        if group.lifecycle == Lifecycle::Removed && group.scope_count == 0 {
            self.groups.remove(number as usize);
        }
    }
}

impl Flow {
    pub(super) fn add_failed_key(&mut self) {
        self.failed_keys += 1;
    }

    /// A flow stops counting as failing when its last failed key is stored or removed.
    pub(super) fn remove_failed_key(&mut self) {
        self.failed_keys -= 1;
        self.health.is_failing &= self.failed_keys > 0;
    }
}

impl Scope {
    pub(super) fn window_has_room(&self) -> bool {
        self.window.is_none_or(|window| window.has_room(self.in_flight[Counted::All as usize]))
    }

    /// The scope's flows in `order`, or no flows if the scope's window is full. During a pause, a
    /// flow may go only if its newest change [passes](Window::passes) the pause, and such flows go
    /// newest first.
    pub(super) fn flows_that_may_go(
        &self,
        order: Order,
        now: Duration,
    ) -> impl Iterator<Item = (Head, u32)> {
        let pause = self.window.filter(|window| window.is_paused(now));
        let order_to_use = match order {
            _ if !self.window_has_room() => None,
            Order::Newest => None,
            Order::Urgent | Order::Oldest if pause.is_some() => Some(Order::Newest),
            _ => pause.is_none().then_some(order),
        };
        let flows = order_to_use.into_iter().flat_map(|order| self.flows.iter(order));
        flows.map_while(move |(head, flow)| match pause {
            Some(pause) => pause.passes(head.changed_at()).then(|| (head.as_failing(), flow)),
            None => Some((head.in_turn(order, self.last_retry), flow)),
        })
    }
}

#[inline]
fn mark_stale(is_stale: &mut bool, stale: &mut Vec<u32>, number: u32) {
    if !std::mem::replace(is_stale, true) {
        stale.push(number);
    }
}
