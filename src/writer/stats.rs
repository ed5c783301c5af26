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
/// A field of the type `u64` is a counter. A counter runs from the writer's start and never falls,
/// even when a pod or a node is removed. A field of the type `usize` says how things stand now.
/// Taking a snapshot visits every pod, so take a snapshot for each scrape of your metrics, and not
/// for each change.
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
/// If the writer is behind, [`lanes`](Self::lanes) tells why. Many requests that are
/// [`waiting`](LaneStats::waiting) mean that the budget, which is the limit on requests a second,
/// is too small. Requests that are [`backing_off`](LaneStats::backing_off) have failed.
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
    /// Pods whose change [lingers](super::Config::linger): it waits so that later changes can share
    /// its write.
    pub lingering: usize,
    /// Pods that have a request in flight.
    pub in_flight: usize,
    /// The age of the oldest change of a pod or a Node that is neither stored nor refused.
    pub oldest_unconfirmed: Option<Duration>,
    /// Whether any node is in an outage. That is the case when the writes of four of its pods have
    /// begun to fail since the node's last successful write.
    pub in_outage: bool,
    /// Calls on a [`PodHandle`](crate::PodHandle) that set a status or a part of it, such as
    /// `report`. Each such call is a *publish*. A probe result counts only if it changed something.
    pub publishes: u64,
    /// Publishes that needed no request of their own, since a later publish came before they were
    /// sent.
    pub coalesced: u64,
    /// Publishes that needed no request, since the server had that status already.
    pub suppressed: u64,
    /// Writes that no publish caused. They were needed because another client had changed our
    /// fields, or the condition of a readiness gate.
    pub repairs: u64,
    /// Requests about single pods, by outcome.
    pub requests: Requests,
    /// Requests about [registered](super::Writer::register) Nodes, by outcome.
    pub node_requests: Requests,
    /// The renewals of the Leases of registered Nodes.
    pub leases: LeaseStats,
    /// What became of the Events that were recorded.
    pub events: EventStats,
    /// Nodes that were [added](super::Writer::add_node) and not shut down. 0 in a node's own
    /// snapshot.
    pub nodes: usize,
    /// The added nodes whose watch is not open.
    pub nodes_disconnected: usize,
    /// The health of the watch that the writer or the node runs itself. `None` if there is no such
    /// watch, because the agent runs the watches, or because the writer serves only added nodes.
    pub watch: Option<WatchHealth>,
    /// The health of each [`Feed`](crate::Feed) that has not been dropped, oldest first. A feed
    /// passes on a watch that the agent runs itself.
    pub feeds: Vec<FeedHealth>,
    /// For each stored write of a pod or a Node, the time from the oldest change in that write
    /// until the write was stored.
    pub latency: ByLevel<Histogram>,
    /// The three budgets, for pod statuses, Nodes and Events, and the requests that wait for each.
    pub lanes: ByLane<LaneStats>,
}

/// One of a writer's three budgets, with the requests that wait for it.
///
/// In the snapshot of one [`Node`](super::Node), `budget` is the budget that all nodes share. The
/// other figures count only that node's requests, and leave out its list requests.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LaneStats {
    /// The budget that is in force.
    pub budget: Budget,
    /// Requests that wait for a first attempt. If this number stays high, the budget is too small.
    pub waiting: usize,
    /// Requests that have failed, and wait for a retry.
    pub backing_off: usize,
    /// Requests in flight.
    pub in_flight: usize,
    /// How long the oldest request has waited, among those that are waiting, backing off or in
    /// flight.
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
    /// One node's own counters. `unstored_node` is the age of the oldest change to the Node object
    /// that is neither stored nor refused.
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

    /// Adds the figures that the three lanes' engines keep. `lanes` has them either for the whole
    /// writer or for one node.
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
            // At a shutdown, the engine drops its pods before our own counters are lowered. So we
            // take the smaller number.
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
