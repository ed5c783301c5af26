//! Plain numbers about a writer.

use super::lanes::ByLane;
use crate::engine::{self, Budget, ByLevel, Histogram};
use crate::events::EventStats;
use crate::node::{Counts, LeaseStats};
use crate::object::Requests;
use crate::pod::registry::{FeedHealth, NodePods, PodCounters, WatchHealth};
use std::time::Duration;

/// A snapshot of a [`Writer`](super::Writer), with all its nodes, or of one [`Node`](super::Node).
///
/// A field of the type `u64` is a counter. It runs from the start and never falls, even when a pod or a
/// node is removed. A `usize` says how things stand now. Taking a snapshot visits every pod, so take
/// one for each scrape of your metrics, and not for each change.
///
/// Three figures are enough to alert on:
///
/// ```
/// # use std::time::Duration;
/// fn is_in_trouble(stats: &podstatus::Stats, earlier: &podstatus::Stats) -> bool {
///     let is_behind = stats.oldest_unconfirmed > Some(Duration::from_secs(60));
///     let was_refused = stats.requests.refused > earlier.requests.refused;
///     let missed_a_lease = stats.leases.oldest > Some(Duration::from_secs(20));
///     is_behind || was_refused || missed_a_lease
/// }
/// ```
///
/// If the writer is behind, [`lanes`](Self::lanes) tells why. Requests that are
/// [`waiting`](LaneStats::waiting) need a larger budget, and those that are
/// [`backing_off`](LaneStats::backing_off) have failed.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Stats {
    /// Pods tracked.
    pub pods: usize,
    /// Pods whose terminal phase is held back, because containers are still reported as running.
    pub held: usize,
    /// Pods whose change waits for its first request, by how urgent it is.
    pub waiting: ByLevel<usize>,
    /// Pods whose last attempt failed, and that wait for a retry.
    pub backing_off: usize,
    /// Pods whose change [lingers](super::Config::linger).
    pub lingering: usize,
    /// Pods that have a request in flight.
    pub in_flight: usize,
    /// The age of the oldest change of a pod or a Node that is neither stored nor refused.
    pub oldest_unconfirmed: Option<Duration>,
    /// Whether four pods of one node have begun to fail since its last success.
    pub in_outage: bool,
    /// Calls on a [`PodHandle`](crate::PodHandle) that set a status or a part of it, such as `report`. A
    /// probe result counts only if it changed something.
    pub publishes: u64,
    /// Publishes that needed no request of their own, since a later one came before they were sent.
    pub coalesced: u64,
    /// Publishes that needed no request, since the server held them already.
    pub suppressed: u64,
    /// Writes that no publish caused. Another client had changed our fields, or a readiness gate's condition.
    pub repairs: u64,
    /// Requests about single pods, by outcome.
    pub requests: Requests,
    /// Requests about [registered](super::Writer::register) Nodes, by outcome.
    pub node_requests: Requests,
    /// The renewals of their Leases.
    pub leases: LeaseStats,
    /// What became of the Events that were recorded.
    pub events: EventStats,
    /// Nodes that were [added](super::Writer::add_node) and not shut down. 0 in a node's own snapshot.
    pub nodes: usize,
    /// Those of them whose watch is not open.
    pub nodes_disconnected: usize,
    /// The writer's or the node's own watch. `None` if it has only feeds, or only added nodes.
    pub watch: Option<WatchHealth>,
    /// Each [`Feed`](crate::Feed) that has not been dropped, oldest first.
    pub feeds: Vec<FeedHealth>,
    /// For each stored write of a pod or a Node, the time from its first unconfirmed change.
    pub latency: ByLevel<Histogram>,
    /// The three budgets, for pod statuses, Nodes and Events, and what waits for each.
    pub lanes: ByLane<LaneStats>,
}

/// One of a writer's three budgets, with the requests that wait for it.
///
/// In the snapshot of one [`Node`](super::Node), the budget is the one that
/// all nodes share, and the other figures are that node's own, without its lists.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LaneStats {
    /// The budget that is in force.
    pub budget: Budget,
    /// Requests that wait for a first attempt. If there are many for long, the budget is too small.
    pub waiting: usize,
    /// Requests that have failed, and wait for a retry.
    pub backing_off: usize,
    /// Requests in flight.
    pub in_flight: usize,
    /// For how long the oldest of all these has waited.
    pub oldest: Option<Duration>,
}

impl LaneStats {
    fn new(engine: &engine::Stats, budget: Budget) -> Self {
        Self {
            budget,
            waiting: engine.waiting.iter().map(|(_, keys)| keys).sum(),
            backing_off: engine.backing_off,
            in_flight: engine.in_flight,
            oldest: engine.oldest_unconfirmed,
        }
    }
}

impl Stats {
    /// One node's own counters. `unstored_node` is the age of its Node's oldest unconfirmed change.
    pub(super) fn of_node(
        of_pods: &NodePods,
        counts: Counts,
        unstored_node: Option<Duration>,
    ) -> Self {
        let Counts { requests: node_requests, leases } = counts;
        let PodCounters { pods, held, publishes, coalesced, suppressed, repairs, requests, watch } =
            of_pods.count();
        let feeds = of_pods.feeds.health(of_pods.context.clock.now());
        Self {
            pods,
            held,
            publishes,
            coalesced,
            suppressed,
            repairs,
            requests,
            watch,
            feeds,
            node_requests,
            leases,
            events: of_pods.outbox.stats(),
            oldest_unconfirmed: unstored_node,
            ..Self::default()
        }
    }

    /// Adds what the engines know, of the whole writer or of one node's groups.
    pub(super) fn with_lanes(self, lanes: ByLane<engine::Stats>, budgets: ByLane<Budget>) -> Self {
        let ByLane { statuses, nodes, events } = lanes;
        let lanes = ByLane {
            statuses: LaneStats::new(&statuses, budgets.statuses),
            nodes: LaneStats::new(&nodes, budgets.nodes),
            events: LaneStats::new(&events, budgets.events),
        };
        let mut latency = statuses.latency;
        for (level, of_nodes) in nodes.latency.iter() {
            latency.at(level).add(of_nodes);
        }
        Self {
            // At a shutdown, the engine drops its pods before the counters hear of it.
            pods: self.pods.min(statuses.keys),
            held: self.held.min(statuses.keys),
            waiting: statuses.waiting,
            backing_off: statuses.backing_off,
            lingering: statuses.lingering,
            in_flight: statuses.in_flight,
            oldest_unconfirmed: self.oldest_unconfirmed.max(statuses.oldest_unconfirmed),
            in_outage: statuses.in_outage,
            latency,
            lanes,
            ..self
        }
    }

    /// Adds the counters, and none of the figures that say how things stand now.
    pub(super) fn add_counters(&mut self, other: &Self) {
        self.publishes += other.publishes;
        self.coalesced += other.coalesced;
        self.suppressed += other.suppressed;
        self.repairs += other.repairs;
        self.requests.add(&other.requests);
        self.node_requests.add(&other.node_requests);
        self.leases.add_counters(&other.leases);
        self.events.add_counters(&other.events);
    }

    pub(super) fn add_node(&mut self, node: Self) {
        self.add_counters(&node);
        self.pods += node.pods;
        self.held += node.held;
        self.events.waiting += node.events.waiting;
        self.leases.oldest = self.leases.oldest.max(node.leases.oldest);
        self.oldest_unconfirmed = self.oldest_unconfirmed.max(node.oldest_unconfirmed);
        self.nodes += 1;
        self.nodes_disconnected += usize::from(node.watch.is_some_and(|watch| !watch.connected));
        self.feeds.extend(node.feeds);
    }
}
