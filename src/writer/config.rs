use super::lanes::BudgetSettings;
use crate::api::{Client, is_name};
use crate::engine::{self, Budget, ConfigError};
use crate::object::WallClock;
use crate::pod::model::Change;
use crate::pod::{Event, PodSettings, WriteStrategy};
use crate::{Level, Transport};
use std::time::{Duration, SystemTime};
use std::{fmt, sync::Arc};

/// This name is stored in users' clusters as the owner of their pods' status fields. Never change
/// it.
const DEFAULT_FIELD_MANAGER: &str = "podstatus";
const HOUR: Duration = Duration::from_secs(3600);

/// How a [`Writer`](super::Writer) behaves.
///
/// Start from [`for_node`](Self::for_node), [`for_nodes`](Self::for_nodes) or
/// [`for_feeds`](Self::for_feeds), which say whose pods the writer serves. The defaults suit a node
/// agent, and most agents set only [`on_event`](Self::on_event). No method here fails: a value that
/// makes no sense is reported as a [`ConfigError`] when the writer starts.
///
/// ```
/// use podstatus::{Budget, Config};
///
/// let config = Config::for_node("node-a")
///     .budget(Budget::new(100.0, 200))
///     .on_event(|event| eprintln!("{event}"));
/// ```
///
/// | To | Set |
/// |---|---|
/// | Send more or fewer requests a second | [`budget`](Self::budget), [`node_budget`](Self::node_budget), [`event_budget`](Self::event_budget) |
/// | Have more or fewer requests under way at once | [`max_in_flight`](Self::max_in_flight) |
/// | Cost the API server less CPU | [`write_strategy`](Self::write_strategy), [`linger`](Self::linger) |
/// | Write a pod condition of your own | [`own_condition`](Self::own_condition) |
/// | Choose which changes go first | [`classifier`](Self::classifier) |
#[derive(Clone)]
#[must_use]
pub struct Config {
    pub(super) node: Option<String>,
    /// The settings that the three engines share. There is one engine each for pod statuses, Nodes
    /// and Events, and each gets its budget from `budgets`.
    pub(super) engine: engine::Config,
    pub(super) budgets: BudgetSettings,
    /// An added node's cap on requests in flight, unless its `NodeConfig` sets a cap.
    pub(super) node_max_in_flight: usize,
    pub(super) field_manager: String,
    pub(super) pods: PodSettings,
    pub(super) clock: Option<WallClock>,
    pub(super) linger: Duration,
    pub(super) request_timeout: Duration,
    pub(super) watch_timeout: Duration,
}

impl Config {
    /// For the pods of one node, which the writer lists and watches itself.
    pub fn for_node(name: impl Into<String>) -> Self {
        Self { node: Some(name.into()), ..Self::for_feeds() }
    }

    /// For a writer [of many nodes](super::Writer::for_nodes). You then
    /// [add](super::Writer::add_node) each node.
    pub fn for_nodes() -> Self {
        Self::for_feeds()
    }

    /// For an agent that already watches its pods, on any number of nodes, and passes the watch
    /// events to a [`Feed`](crate::Feed).
    pub fn for_feeds() -> Self {
        Self {
            node: None,
            engine: engine::Config::default(),
            budgets: BudgetSettings::default(),
            node_max_in_flight: 32,
            field_manager: DEFAULT_FIELD_MANAGER.to_owned(),
            pods: PodSettings::default(),
            clock: None,
            linger: Duration::ZERO,
            request_timeout: Duration::from_secs(15),
            watch_timeout: Duration::from_secs(45),
        }
    }

    /// The budget for pod statuses. A budget is a limit on requests a second. This one covers the
    /// writes, reads and deletes of pods, and the [permits](super::Writer::permit) that the agent
    /// takes for requests of its own. Default: the kubelet's budget, 50 a second with bursts of
    /// 100.
    ///
    /// [Nodes](Self::node_budget) and [Events](Self::event_budget) each have a separate budget,
    /// which is derived from this one unless you set it. For one ceiling on all requests, set all
    /// three budgets so that they add up to that ceiling. No budget limits Leases and watches.
    ///
    /// ```
    /// use podstatus::{Budget, Config};
    ///
    /// // At most 10 requests a second.
    /// let config = Config::for_node("node-a")
    ///     .budget(Budget::new(7.0, 14))
    ///     .node_budget(Budget::new(1.0, 2))
    ///     .event_budget(Budget::new(2.0, 4));
    /// ```
    pub fn budget(mut self, budget: Budget) -> Self {
        self.budgets.statuses = budget;
        self
    }

    /// The budget for the reads and writes of registered Nodes, and for every list request.
    ///
    /// By default it is as large as the [budget for statuses](Self::budget), plus 0.4 requests a
    /// second for each [added](super::Writer::add_node) node, so that a large fleet recovers from
    /// an outage as fast as a small one. A budget that you set does not grow with the number of
    /// nodes.
    pub fn node_budget(mut self, budget: Budget) -> Self {
        self.budgets.nodes = Some(budget);
        self
    }

    /// The budget for Events. By default it is as large as the [budget for statuses](Self::budget).
    pub fn event_budget(mut self, budget: Budget) -> Self {
        self.budgets.events = Some(budget);
        self
    }

    /// The cap on requests in flight, each of which takes a connection on HTTP/1.1. Pod statuses,
    /// lists and Events each have a cap of this size. Default: 64.
    ///
    /// The pods of one workload, such as a ReplicaSet, may use at most two thirds of the cap for
    /// statuses. So there is room for other pods if that workload's writes hang. In addition to the
    /// caps, each added node may have one status write and one Event write in flight, and each
    /// registered Node may have one request in flight.
    pub fn max_in_flight(mut self, requests: usize) -> Self {
        self.engine = self.engine.max_in_flight(requests);
        self.node_max_in_flight = requests.div_ceil(2);
        self
    }

    /// The number of tasks that run the writes. Pod statuses, Nodes and Events each have this many
    /// tasks. Default: one for each runtime worker, up to 4.
    pub fn shards(mut self, shards: usize) -> Self {
        self.engine = self.engine.shards(shards);
        self
    }

    /// The name that owns the written fields. Keep it the same across restarts and upgrades.
    /// Default: `podstatus`.
    pub fn field_manager(mut self, name: impl Into<String>) -> Self {
        self.field_manager = name.into();
        self
    }

    /// Makes the writer own one more type of pod condition. A condition of that type is sent when a
    /// status has it. The condition is removed from the server when a published status lacks it,
    /// unless it was set with [`set_condition`](crate::PodHandle::set_condition). Conditions of
    /// types that the writer does not own are never sent.
    pub fn own_condition(mut self, condition_type: impl Into<String>) -> Self {
        self.pods.options.ownership.extra_conditions.push(condition_type.into());
        self
    }

    /// How long a new pod's first write waits for the pod to turn Ready or end, counted from
    /// `track`. A pod that starts within this time costs one write. A critical change, an awaited
    /// ticket and a flush end the wait. Default: 1 s.
    ///
    /// A pod that has a `startTime` already does not wait. With zero, the first write goes at once.
    pub fn acknowledge_after(mut self, wait: Duration) -> Self {
        self.pods.acknowledge_after = wait;
        self
    }

    /// How long a pod's change below [`Level::Critical`] waits, so that later changes can share its
    /// write. A critical change, an awaited ticket and a flush end the wait. Default: zero.
    ///
    /// The wait starts at the pod's oldest change that is not stored yet. So changes such as the
    /// pod IP and `startTime` reach the server that much later, and are lost if the agent crashes
    /// during the wait.
    pub fn linger(mut self, time: Duration) -> Self {
        self.linger = time;
        self
    }

    /// How long the writer waits for an answer before it gives a request up and tries again. A list
    /// gets three times as long. If a pod's write timed out, its next write also gets three times
    /// as long, in case a webhook is slow. Default: 15 s.
    pub fn request_timeout(mut self, timeout: Duration) -> Self {
        self.request_timeout = timeout;
        self
    }

    /// How soon the writer notices that its own watch has gone silent. The writer opens each watch
    /// anew after about two thirds of this time. Default: 45 s.
    pub fn watch_timeout(mut self, timeout: Duration) -> Self {
        self.watch_timeout = timeout;
        self
    }

    /// The form of the writes. Default: [`WriteStrategy::Apply`].
    pub fn write_strategy(mut self, strategy: WriteStrategy) -> Self {
        self.pods.options.strategy = strategy;
        self
    }

    /// Whether a server-side apply carries the resourceVersion that it was computed from. Without
    /// that precondition, a request that was given up can reach the server late and overwrite a
    /// newer status. The old status then stays until the watch shows it to the writer. A patch
    /// always has a precondition. Default: true.
    pub fn guard_writes(mut self, guard: bool) -> Self {
        self.pods.options.guard_writes = guard;
        self
    }

    /// Whether a published status that the server already holds costs no request. Default: true.
    pub fn suppress_unchanged(mut self, suppress: bool) -> Self {
        self.pods.suppress_unchanged = suppress;
        self
    }

    /// Whether to delete a pod that has a deletion timestamp, once it is
    /// [finished](crate::PodHandle::finish) and its terminal phase is stored. Default: true.
    pub fn delete_finished(mut self, delete: bool) -> Self {
        self.pods.options.delete_finished = delete;
        self
    }

    /// Sets the function that gives each change its level, which decides how soon the change is
    /// written. `classifier` replaces [`Change::default_level`], but the default is still used if
    /// `classifier` panics. Keep `classifier` quick. It runs on the thread that makes the change,
    /// or on the writer's tasks when they repair what another client has changed.
    pub fn classifier(
        mut self,
        classifier: impl Fn(&Change<'_>) -> Level + Send + Sync + 'static,
    ) -> Self {
        self.pods.classifier = Some(Arc::new(classifier));
        self
    }

    /// The wall clock for `startTime`, transition times, Leases and Events. Default: the system's.
    pub fn clock(mut self, clock: impl Fn() -> SystemTime + Send + Sync + 'static) -> Self {
        self.clock = Some(Arc::new(clock));
        self
    }

    /// `callback` is called with each [`Event`] that an agent might need to react to. It runs on
    /// the writer's tasks, inside a call of `track`, or inside a call on a [`Feed`](crate::Feed).
    /// So it must not block. It is allowed to call the writer.
    pub fn on_event(mut self, callback: impl Fn(Event) + Send + Sync + 'static) -> Self {
        self.pods.on_event = Some(Arc::new(callback));
        self
    }

    pub(super) fn client(&self, transport: Transport) -> Client {
        Client::new(transport, &self.field_manager, self.request_timeout)
    }

    pub(super) fn validate(&self) -> Result<(), ConfigError> {
        let check = ConfigError::check;
        check(self.node.as_deref().is_none_or(is_name), "node", "a node's name")?;
        let manager = &self.field_manager;
        let printable =
            !manager.contains(|c: char| c.is_control() || (c.is_whitespace() && c != ' '));
        check(
            (1..=128).contains(&manager.len()) && printable,
            "field_manager",
            "1 to 128 printable bytes",
        )?;
        let conditions = &self.pods.options.ownership.extra_conditions;
        check(!conditions.iter().any(String::is_empty), "own_condition", "a condition type")?;
        check(self.pods.acknowledge_after <= HOUR, "acknowledge_after", "at most an hour")?;
        check(self.linger <= HOUR, "linger", "at most an hour")?;
        check(
            (Duration::from_millis(1)..=HOUR).contains(&self.request_timeout),
            "request_timeout",
            "from 1 ms to an hour",
        )?;
        check(
            (Duration::from_secs(2)..=HOUR).contains(&self.watch_timeout),
            "watch_timeout",
            "from 2 s to an hour",
        )
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config")
            .field("node", &self.node)
            .field("budgets", &self.budgets)
            .field("field_manager", &self.field_manager)
            .finish_non_exhaustive()
    }
}
