//! The writer's three lanes. Each is an engine with a budget of its own, so that no kind of request
//! can starve another. The kubelet has three clients for the same reason.
//!
//! | Lane | Carries |
//! |---|---|
//! | Statuses | The writes, reads and deletes of pods, and the agent's permits |
//! | Nodes | The reads and writes of registered Nodes, and every list |
//! | Events | Events, Warnings first |
//!
//! Leases and watches are outside all three.

use crate::engine::{self, Budget, ConfigError};
use crate::events::SharedBacklog;
use crate::lock;
use crate::object::{Lane, ListQueue, start_lane};
use crate::pod::registry::{Engine, PodSink};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// What the Nodes' budget grows by for each added node, in requests a second. After an outage a node
/// needs two lists, a read and a write, so a fleet of any size has made them all in ten seconds.
const PER_ADDED_NODE: f64 = 0.4;
/// The longest wait between tries of a Node's write, which is how often the kubelet tries. At the
/// statuses' 5 s, a node would send more than a kubelet during an outage. The end of an outage cuts
/// this wait short, since the node's Lease is then renewed.
const NODE_BACKOFF: Duration = Duration::from_secs(10);

/// One `T` for each of a writer's three *lanes*. A lane is a kind of request that has
/// [a budget](super::Config::budget) and a queue of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct ByLane<T> {
    /// For the writes, reads and deletes of pods, and the agent's permits.
    pub statuses: T,
    /// For the reads and writes of registered Nodes, and every list.
    pub nodes: T,
    /// For Events.
    pub events: T,
}

impl<T> ByLane<T> {
    /// Each lane's name, for a metric's label, with its value.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, &T)> {
        [("statuses", &self.statuses), ("nodes", &self.nodes), ("events", &self.events)].into_iter()
    }
}

/// What the budgets depend on. A lane whose budget is `None` follows that of the statuses.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct BudgetSettings {
    pub(super) statuses: Budget,
    pub(super) nodes: Option<Budget>,
    pub(super) events: Option<Budget>,
    pub(super) added_nodes: usize,
}

impl BudgetSettings {
    fn budgets(&self) -> Result<ByLane<Budget>, ConfigError> {
        let statuses = self.statuses;
        let grown = statuses.per_second() + PER_ADDED_NODE * self.added_nodes as f64;
        let nodes = self.nodes.unwrap_or(Budget::new(grown, statuses.burst()));
        let events = self.events.unwrap_or(statuses);
        statuses.validate("budget")?;
        nodes.validate("node_budget")?;
        events.validate("event_budget")?;
        Ok(ByLane { statuses, nodes, events })
    }
}

pub(super) struct Lanes {
    pub(super) statuses: Engine,
    pub(super) nodes: Arc<Lane>,
    /// A part of the Nodes' lane.
    pub(super) lists: ListQueue,
    pub(super) events: Arc<Lane>,
    pub(super) event_backlog: SharedBacklog,
    /// The settings, and the budgets that came of them. This lock comes before the engines' own.
    budgets: Mutex<(BudgetSettings, ByLane<Budget>)>,
}

impl Lanes {
    /// Each lane gets `config`, with its own budget.
    pub(super) fn start(
        pods: PodSink,
        config: &engine::Config,
        settings: BudgetSettings,
    ) -> Result<Self, ConfigError> {
        let budgets = settings.budgets()?;
        let statuses = Engine::start(pods, config.clone().budget(budgets.statuses))?;
        let mut for_nodes = config.clone().budget(budgets.nodes);
        for_nodes.longest_backoff = NODE_BACKOFF;
        let nodes = start_lane(for_nodes)?;
        Ok(Self {
            statuses,
            lists: ListQueue::new(&nodes)?,
            nodes,
            events: start_lane(config.clone().budget(budgets.events))?,
            event_backlog: SharedBacklog::default(),
            budgets: Mutex::new((settings, budgets)),
        })
    }

    pub(super) fn budgets(&self) -> ByLane<Budget> {
        lock(&self.budgets).1
    }

    /// If a budget makes no sense after `change`, the old ones all stand.
    pub(super) fn change_budgets(
        &self,
        change: impl FnOnce(&mut BudgetSettings),
    ) -> Result<(), ConfigError> {
        let mut current = lock(&self.budgets);
        let mut settings = current.0;
        change(&mut settings);
        let budgets = settings.budgets()?;
        self.statuses.set_budget(budgets.statuses)?;
        self.nodes.set_budget(budgets.nodes)?;
        self.events.set_budget(budgets.events)?;
        *current = (settings, budgets);
        Ok(())
    }

    pub(super) fn stop(&self) {
        self.statuses.stop();
        self.nodes.stop();
        self.events.stop();
    }
}
