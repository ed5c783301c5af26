//! Plain numbers about a writer.

use super::member::Member;
use crate::engine::{self, ByLevel, Histogram};
use crate::node::Counts;
use crate::pod::registry::{Counters, FeedHealth, WatchHealth};
use crate::{EventStats, LeaseStats, Requests};
use std::time::Duration;

/// A snapshot of a [`Writer`](super::Writer), with all its nodes, or of one [`Node`](super::Node).
/// Counters run from its start. In a writer's, the figures about turns count each registered Node
/// as one more pod.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Stats {
    /// Pods tracked.
    pub pods: usize,
    /// Pods whose terminal phase is held back, because containers are still reported as running.
    pub held: usize,
    /// Pods waiting for a first attempt.
    pub waiting: ByLevel<usize>,
    /// Pods whose last attempt failed, and that wait for a retry.
    pub backing_off: usize,
    /// Pods whose change [lingers](super::Config::linger).
    pub lingering: usize,
    /// Pods whose turn is in progress.
    pub in_flight: usize,
    /// The age of the oldest change that is neither stored nor refused.
    pub oldest_unconfirmed: Option<Duration>,
    /// Whether four pods of one node have begun to fail since its last success.
    pub in_outage: bool,
    /// Accepted calls on pods: publishes, probe results that changed something, and the rest.
    pub publishes: u64,
    /// Publishes that a later one replaced before their turn.
    pub coalesced: u64,
    /// Publishes that needed no request, since the server held them already.
    pub suppressed: u64,
    /// Writes that no publish caused: after another client's change, or a readiness gate's.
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
    /// Each [`Feed`](super::Feed) that has not been dropped, oldest first.
    pub feeds: Vec<FeedHealth>,
    /// For each stored write, the time from the pod's first unconfirmed change.
    pub latency: ByLevel<Histogram>,
}

impl Stats {
    /// All but the engine's figures.
    pub(super) fn of(member: &Member) -> Self {
        let (link, Counts { requests: node_requests, leases }) =
            (&member.link, member.registrar.counts());
        let Counters { pods, held, publishes, coalesced, suppressed, repairs, requests, watch } =
            link.count();
        let feeds = link.feeds.health(link.context.clock.now());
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
            events: link.outbox.stats(),
            ..Self::default()
        }
    }

    pub(super) fn with_engine(self, engine: engine::Stats) -> Self {
        Self {
            // The engine is the last to drop a pod that is removed, and the first at a shutdown.
            pods: self.pods.min(engine.keys),
            held: self.held.min(engine.keys),
            waiting: engine.waiting,
            backing_off: engine.backing_off,
            lingering: engine.lingering,
            in_flight: engine.in_flight,
            oldest_unconfirmed: engine.oldest_unconfirmed,
            in_outage: engine.in_outage,
            latency: engine.latency,
            ..self
        }
    }

    /// Adds what only ever rises.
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

    /// For a node that is shut down, whose last Events are dropped only afterwards.
    pub(super) fn add_departed(&mut self, node: &Self) {
        self.add_counters(node);
        self.events.dropped += node.events.waiting as u64;
    }

    pub(super) fn add_node(&mut self, node: Self) {
        self.add_counters(&node);
        self.pods += node.pods;
        self.held += node.held;
        self.events.waiting += node.events.waiting;
        self.leases.oldest = self.leases.oldest.max(node.leases.oldest);
        self.nodes += 1;
        self.nodes_disconnected += usize::from(node.watch.is_some_and(|watch| !watch.connected));
        self.feeds.extend(node.feeds);
    }
}
