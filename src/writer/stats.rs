//! Plain numbers about a writer.

use super::FeedHealth;
use crate::Obstacle;
use crate::api::{Fault, Verb};
use crate::engine::{self, ByLevel, Histogram};
use std::time::Duration;

/// A snapshot of a [`Writer`](super::Writer), with all its nodes, or of one [`Node`](super::Node).
/// Counters run from its start.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Stats {
    /// Pods tracked.
    pub pods: usize,
    /// Pods whose terminal phase is held back, because containers are still reported as running.
    pub held: usize,
    /// Pods waiting for their turn.
    pub waiting: ByLevel<usize>,
    /// Pods waiting out the backoff after a failure.
    pub backing_off: usize,
    /// Pods whose turn is in progress.
    pub in_flight: usize,
    /// The age of the oldest change that is neither stored nor refused.
    pub oldest_unconfirmed: Option<Duration>,
    /// Whether requests are failing, so that only single trials are sent.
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
    pub(super) fn with_engine(self, engine: engine::Stats) -> Self {
        Self {
            // The engine is the last to drop a pod that is removed, and the first at a shutdown.
            pods: self.pods.min(engine.keys),
            held: self.held.min(engine.keys),
            waiting: engine.waiting,
            backing_off: engine.backing_off,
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
    }

    pub(super) fn add_node(&mut self, node: Self) {
        self.add_counters(&node);
        self.pods += node.pods;
        self.held += node.held;
        self.nodes += 1;
        self.nodes_disconnected += usize::from(node.watch.is_some_and(|watch| !watch.connected));
        self.feeds.extend(node.feeds);
    }
}

/// Requests about single pods, by outcome.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Requests {
    /// Applies that succeeded.
    pub applied: u64,
    /// Guarded patches that succeeded.
    pub patched: u64,
    /// Reads that succeeded.
    pub read: u64,
    /// Deletes that succeeded.
    pub deleted: u64,
    /// Writes that found the pod changed.
    pub conflicts: u64,
    /// Writes that the server would not take.
    pub refused: u64,
    /// Requests that did not find the pod.
    pub gone: u64,
    /// Requests that lacked a permission.
    pub not_permitted: u64,
    /// Requests answered with 429.
    pub throttled: u64,
    /// Requests that failed in any other way.
    pub failed: u64,
}

impl Requests {
    /// Each outcome's name, for a metric's label, with its count.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        [
            ("applied", self.applied),
            ("patched", self.patched),
            ("read", self.read),
            ("deleted", self.deleted),
            ("conflict", self.conflicts),
            ("refused", self.refused),
            ("gone", self.gone),
            ("not_permitted", self.not_permitted),
            ("throttled", self.throttled),
            ("failed", self.failed),
        ]
        .into_iter()
    }

    /// All of them.
    pub fn total(&self) -> u64 {
        self.iter().map(|(_, count)| count).sum()
    }

    fn add(&mut self, other: &Self) {
        // Taken apart, so that a new outcome cannot be left out here.
        let Self {
            applied,
            patched,
            read,
            deleted,
            conflicts,
            refused,
            gone,
            not_permitted,
            throttled,
            failed,
        } = self;
        let ours = [
            applied,
            patched,
            read,
            deleted,
            conflicts,
            refused,
            gone,
            not_permitted,
            throttled,
            failed,
        ];
        ours.into_iter().zip(other.iter()).for_each(|(count, (_, more))| *count += more);
    }

    pub(super) fn record(&mut self, verb: Verb, fault: Option<&Fault>) {
        *match (verb, fault) {
            (Verb::Apply, None) => &mut self.applied,
            (Verb::MergePatch | Verb::JsonPatch, None) => &mut self.patched,
            (Verb::Delete, None) => &mut self.deleted,
            (_, None) => &mut self.read,
            (_, Some(Fault::Conflict)) => &mut self.conflicts,
            (_, Some(Fault::Gone | Fault::Hidden)) => &mut self.gone,
            (_, Some(Fault::Refused(_) | Fault::Denied(_) | Fault::Invalid(..))) => {
                &mut self.refused
            }
            (_, Some(Fault::UnknownFields(..) | Fault::CannotApply)) => &mut self.refused,
            (_, Some(Fault::Obstacle(Obstacle::NotPermitted { .. }))) => &mut self.not_permitted,
            (_, Some(Fault::Obstacle(Obstacle::Throttled { .. }))) => &mut self.throttled,
            (_, Some(Fault::Obstacle(_) | Fault::PodObstacle(_))) => &mut self.failed,
        } += 1;
    }
}

/// The state of the writer's own list and watch.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct WatchHealth {
    /// Whether a watch is open now.
    pub connected: bool,
    /// Lists that succeeded. No status is written before the first.
    pub lists: u64,
    /// Lists and watches that failed or went silent.
    pub failures: u64,
    /// The latest failure, until a watch is open again.
    pub last_error: Option<Obstacle>,
}
