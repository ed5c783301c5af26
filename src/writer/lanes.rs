//! The writer's three lanes. Each lane is an engine, which schedules one kind of request. Each has
//! its own budget, which is a limit on requests a second, so that no kind of request can starve
//! another. The kubelet has three clients for the same reason.
//!
//! | Lane | Carries |
//! |---|---|
//! | Statuses | The writes, reads and deletes of pods, and the calls of `Writer::permit` |
//! | Nodes | The reads and writes of registered Nodes, and every list |
//! | Events | Events, Warnings first |
//!
//! The renewals of Leases and the watches go through no lane.

use crate::engine::{self, Budget, ConfigError};
use crate::events::SharedBacklog;
use crate::lock;
use crate::object::{Lane, ListQueue, start_lane};
use crate::pod::registry::{Engine, PodSink};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// How much the default budget for Nodes grows for each added node, in requests a second. After an
/// outage a node needs four requests: two lists, a read and a write. So a fleet of any size can
/// make all of those requests in ten seconds.
const PER_ADDED_NODE: f64 = 0.4;
/// The longest wait between tries of a Node's write. The kubelet tries this often. With the 5 s
/// that pod statuses use, a node would send more requests than a kubelet does during an outage.
/// When an outage ends, the renewal of the node's Lease cuts this wait short.
const NODE_BACKOFF: Duration = Duration::from_secs(10);

/// One `T` for each of a writer's three *lanes*. A lane is a kind of request that has
/// [a budget](super::Config::budget) and a queue of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct ByLane<T> {
    /// For the writes, reads and deletes of pods, and for the agent's own requests, for which it
    /// calls `permit`.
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

/// The settings from which the budgets are worked out. If a lane's budget is `None` here, it is
/// derived from `statuses`.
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
    /// Where list requests wait. This queue is a part of the Nodes' lane.
    pub(super) lists: ListQueue,
    pub(super) events: Arc<Lane>,
    pub(super) event_backlog: SharedBacklog,
    /// The settings, and the budgets that were worked out from them. This lock is taken before any
    /// lock of the engines.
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

    /// Applies `change` to the settings, and gives each lane its new budget. If any new budget is
    /// invalid, all three lanes keep their old budgets.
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
