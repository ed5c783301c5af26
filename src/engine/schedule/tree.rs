//! The groups, their scopes and their flows. A scope or a flow exists while something uses it.
//!
//! A change marks its branch stale. [`Tree::refresh`] then carries the new heads up to the
//! rotations, once for however many changes there were.

use super::group::{Attempt, Group, Phase, Tier};
use super::order::{Head, Heads, Order, Ranking, Record};
use super::rotation::Standing;
use super::thresholds::{Among, Held};
use super::window::Window;
use crate::coalesce::Section;
use slab::Slab;
use std::{collections::BTreeMap, time::Duration};

/// A flow's name within its group.
#[derive(Clone, Copy, Default, PartialEq)]
pub(in crate::engine) struct FlowName {
    pub(in crate::engine) scope: u64,
    pub(in crate::engine) owner: u64,
}

/// The flows of a group that are told to slow down together.
pub(super) struct Scope {
    pub(super) group: u32,
    name: u64,
    /// In its tier's pool.
    pub(super) account: u32,
    /// Its flows, and its window.
    pub(super) users: u32,
    pub(super) in_flight: Held,
    pub(super) window: Option<Window>,
    /// The id of its latest retry.
    pub(super) last_retry: u64,
    pub(super) flows: Ranking,
    filed: Heads,
    is_stale: bool,
}

/// Keys that are likely to fail together.
pub(super) struct Flow {
    pub(super) group: u32,
    pub(super) scope: u32,
    owner: u64,
    /// In its tier's pool.
    pub(super) account: u32,
    /// Its keys, and its writes in flight.
    pub(super) users: u32,
    pub(super) in_flight: Held,
    pub(super) record: Record,
    /// How many of its keys have failed, and are not stored since.
    failed_keys: u32,
    /// Most flows have nothing waiting, and so go without.
    pub(super) waiting: Option<Box<Waiting>>,
    is_stale: bool,
}

#[derive(Default)]
pub(super) struct Waiting {
    pub(super) first: Section,
    pub(super) retries: Ranking,
    filed: Heads,
}

/// A flow, and all that it is part of.
pub(super) struct Path<'a> {
    pub(super) flow: &'a mut Flow,
    pub(super) scope: &'a mut Scope,
    pub(super) group: &'a mut Group,
    pub(super) tier: &'a mut Tier,
}

pub(super) struct Tree {
    /// Foreground and background.
    pub(super) tiers: [Tier; 2],
    pub(super) groups: Slab<Box<Group>>,
    pub(super) scopes: Slab<Scope>,
    pub(super) flows: Slab<Flow>,
    /// By the number of the parent and the name within it.
    scope_numbers: BTreeMap<(u32, u64), u32>,
    flow_numbers: BTreeMap<(u32, u64), u32>,
    stale_groups: Vec<u32>,
    stale_scopes: Vec<u32>,
    stale_flows: Vec<u32>,
    /// How many flows have a [`Waiting`].
    waiting_flows: usize,
    /// So that a flow whose keys come and go one at a time allocates nothing.
    spare: Option<Box<Waiting>>,
}

impl Tree {
    pub(super) fn new(tiers: [Tier; 2]) -> Self {
        Self {
            tiers,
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

    /// Adds a user to the flow of that name, and returns its number.
    pub(super) fn join(&mut self, group: u32, FlowName { scope: name, owner }: FlowName) -> u32 {
        let parent = &mut self.groups[group as usize];
        let pool = &mut self.tiers[parent.tier()].pool;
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
                filed: Heads::default(),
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
                record: Record::default(),
                failed_keys: 0,
                waiting: None,
                is_stale: false,
            }) as u32
        });
        self.flows[flow as usize].users += 1;
        flow
    }

    /// The flow goes at the next refresh, if that was its last user.
    #[inline]
    pub(super) fn leave(&mut self, flow: u32) {
        self.flow_mut(flow).users -= 1;
    }

    /// This, and each method below whose name ends in `_mut`, marks what it returns as stale.
    #[inline]
    pub(super) fn group_mut(&mut self, number: u32) -> &mut Group {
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
    pub(super) fn path_mut(&mut self, number: u32) -> Path<'_> {
        let flow = &mut self.flows[number as usize];
        mark_stale(&mut flow.is_stale, &mut self.stale_flows, number);
        let (scope, group) =
            (&mut self.scopes[flow.scope as usize], &mut *self.groups[flow.group as usize]);
        Path { tier: &mut self.tiers[group.tier()], flow, scope, group }
    }

    #[inline(always)]
    pub(super) fn waiting_mut(&mut self, number: u32) -> &mut Waiting {
        let flow = &mut self.flows[number as usize];
        mark_stale(&mut flow.is_stale, &mut self.stale_flows, number);
        flow.waiting.get_or_insert_with(|| {
            self.waiting_flows += 1;
            self.spare.take().unwrap_or_default()
        })
    }

    #[inline]
    pub(super) fn group_of(&self, flow: u32) -> &Group {
        &self.groups[self.flows[flow as usize].group as usize]
    }

    /// The only branch that has changed, if it is a flow and no other has anything waiting.
    #[inline]
    pub(super) fn lone_flow(&self) -> Option<u32> {
        let is_alone =
            self.waiting_flows == 1 && self.stale_scopes.is_empty() && self.stale_groups.is_empty();
        match self.stale_flows[..] {
            [number] if is_alone && self.flows[number as usize].waiting.is_some() => Some(number),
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
        if let Some(waiting) = &mut flow.waiting {
            let heads = Heads::of_flow(&waiting.first, &waiting.retries, flow.record);
            scope.flows.refile(number, &mut waiting.filed, heads);
            if waiting.first.len() == 0 && waiting.retries.is_empty() {
                self.spare = flow.waiting.take();
                self.waiting_flows -= 1;
            }
        }
        if flow.users == 0 {
            scope.users -= 1;
            self.tiers[self.groups[flow.group as usize].tier()].pool.close(flow.account);
            self.flow_numbers.remove(&(flow.scope, flow.owner));
            self.flows.remove(number as usize);
        }
    }

    fn refresh_scope(&mut self, number: u32, now: Duration) {
        let scope = &mut self.scopes[number as usize];
        let group = &mut self.groups[scope.group as usize];
        scope.is_stale = false;
        mark_stale(&mut group.is_stale, &mut self.stale_groups, scope.group);
        let heads = Heads::from_fn(|order| Some(scope.flows_on_offer(order, now).next()?.0));
        group.scopes.refile(number, &mut scope.filed, heads);
        if scope.users == 0 {
            group.scope_count -= 1;
            self.tiers[group.tier()].pool.close(scope.account);
            self.scope_numbers.remove(&(scope.group, scope.name));
            self.scopes.remove(number as usize);
        }
    }

    fn refresh_group(&mut self, number: u32, now: Duration) {
        let group = &mut self.groups[number as usize];
        group.is_stale = false;
        for attempt in Attempt::ALL {
            let standing = group.bid(number, attempt, now).map_or(Standing::Out, Standing::Ready);
            let rotation = &mut self.tiers[group.tier()].rotations[attempt as usize];
            rotation.set(&mut group.standings[attempt as usize], standing);
        }
        if group.phase == Phase::Removed && group.scope_count == 0 {
            self.groups.remove(number as usize);
        }
    }
}

impl Flow {
    pub(super) fn add_failed_key(&mut self) {
        self.failed_keys += 1;
    }

    /// A flow is failing no longer than its keys are.
    pub(super) fn remove_failed_key(&mut self) {
        self.failed_keys -= 1;
        self.record.is_failing &= self.failed_keys > 0;
    }
}

impl Scope {
    pub(super) fn window_has_room(&self) -> bool {
        self.window.is_none_or(|window| window.has_room(self.in_flight[Among::All as usize]))
    }

    /// Its flows in `order`, as far as its window lets them go. During a pause that is at most
    /// those with a new change, newest first.
    pub(super) fn flows_on_offer(
        &self,
        order: Order,
        now: Duration,
    ) -> impl Iterator<Item = (Head, u32)> {
        let pause = self.window.filter(|window| window.is_paused(now));
        let in_force = match order {
            _ if !self.window_has_room() => None,
            Order::Newest => None,
            Order::Urgent | Order::Oldest if pause.is_some() => Some(Order::Newest),
            _ => pause.is_none().then_some(order),
        };
        let flows = in_force.into_iter().flat_map(|order| self.flows.iter(order));
        flows.map_while(move |(head, flow)| match pause {
            Some(pause) => pause.passes(head.changed_at()).then(|| (head.standing_in(), flow)),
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
