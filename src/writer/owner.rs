//! The writer as its owner sees it: start, track, flush, stop.

use super::common::common_methods;
use super::config::Config;
use super::flush::{EVENT_PATIENCE, deadline_for_events, log_lost_events, wait_for_statuses};
use super::lanes::{ByLane, Lanes};
use super::node::Node;
use super::node_config::NodeConfig;
use super::node_registry::NodeRegistry;
use super::registrar::Tasks;
use super::served_node::ServedNode;
use super::stats::Stats;
use crate::Transport;
use crate::engine::{Budget, ConfigError, GroupConfig};
use crate::events::Outbox;
use crate::object::{Clock, LazyGroup, NodeContext, NodeSource};
use crate::pod::registry::{Index, NodePods, PodSink, PodSlot, TrackOptions};
use crate::pod::{Error, PodHandle, Unconfirmed, add_held};
use k8s_openapi::api::core::v1::Pod;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;
use tokio::runtime::Handle as Runtime;

/// Keeps the API server's copy of each tracked pod's status up to date.
///
/// An agent starts one writer, and [tracks](Self::track) each of its pods. That gives a
/// [`PodHandle`], through which the agent says what the pod's containers are doing. Those calls
/// return at once. The writer's own tasks then send the latest status of each pod, the most urgent
/// first, and retry until it is stored.
///
/// ```no_run
/// use podstatus::k8s_openapi::api::core::v1::{ContainerStatus, Pod};
/// use podstatus::{Config, Writer, kube};
/// use std::time::Duration;
///
/// # async fn run(pod: Pod, containers: Vec<ContainerStatus>) -> Result<(), Box<dyn std::error::Error>> {
/// let writer = Writer::start(kube::Config::infer().await?, Config::for_node("node-a"))?;
/// writer.track(&pod)?.report(containers)?;
/// for unconfirmed in writer.shutdown(Duration::from_secs(5)).await {
///     eprintln!("{unconfirmed}");
/// }
/// # Ok(())
/// # }
/// ```
///
/// # Which pods it serves
///
/// | The agent | Starts it with |
/// |---|---|
/// | Is one node | [`Config::for_node`]. The writer lists and watches that node's pods, and [`pod_events`](Self::pod_events) passes them on. |
/// | Watches its pods already | [`Config::for_feeds`], and shows the writer what it sees through a [`feed`](Self::feed). |
/// | Is many nodes, each with its own credentials | [`Writer::for_nodes`], and then [`add_node`](Self::add_node) for each. |
///
/// With [`register`](Self::register), the writer also keeps the Node object and its Lease. Pod
/// statuses, Nodes and Events each have [a budget of their own](Config::budget), which limits their
/// requests a second. So none of the three waits for another.
///
/// # When something goes wrong
///
/// A failure of the server or the network is not returned to the caller: the writer retries for
/// ever, with the newest status. To learn that a status is stored, or why it was refused, await the
/// [`Ticket`](crate::Ticket) that the call returned. [`Config::on_event`] tells of what the agent
/// must react to, such as a pod that is gone, and [`stats`](Self::stats) has the numbers to alert
/// on.
///
/// # Stopping
///
/// Share the writer by reference or in an [`Arc`]. Dropping the writer stops its tasks and fails
/// the tickets that have not resolved. [`shutdown`](Self::shutdown) first writes what is waiting.
/// Nothing is kept on disk, so after a restart the agent reports its pods again. That costs no
/// write for a pod whose status is unchanged.
pub struct Writer {
    lanes: Arc<Lanes>,
    config: Config,
    index: Arc<Index>,
    /// Serves the pods that are on no added node, through the writer's own client.
    own: ServedNode,
    registry: Arc<NodeRegistry>,
    tasks: Arc<Tasks>,
}

common_methods!(Writer);

/// Builds what the pods, the Node and the Events of one node share. `max_in_flight` is an added
/// node's cap on requests in flight, or `None` for the writer's own client.
fn connect(
    (name, source): (Option<String>, NodeSource),
    transport: Option<Transport>,
    max_in_flight: Option<usize>,
    config: &Config,
    lanes: &Lanes,
    clock: Arc<Clock>,
) -> (Arc<NodeContext>, Arc<Outbox>) {
    let (node_group, lists) = (LazyGroup::new(&lanes.nodes), lanes.lists.clone());
    let client = |transport| config.client(transport);
    let context =
        Arc::new(NodeContext::new(name, source, transport, client, clock, node_group, lists));
    let (event_group, backlog) = (LazyGroup::new(&lanes.events), lanes.event_backlog.clone());
    let outbox = Arc::new(Outbox::new(context.clone(), event_group, max_in_flight, backlog));
    (context, outbox)
}

impl Writer {
    /// Starts the writer's tasks on the current tokio runtime, with a client of its own.
    ///
    /// # Errors
    ///
    /// If a setting makes no sense, there is no runtime with a timer, or no client can be built.
    #[cfg(feature = "kube")]
    pub fn start(kube_config: kube::Config, config: Config) -> Result<Self, ConfigError> {
        // The transport keeps this span for its log lines, so that they name the node.
        let span = tracing::warn_span!("transport", node = config.node);
        Self::with_transport(span.in_scope(|| Transport::from_kube_config(kube_config))?, config)
    }

    /// As [`start`](Self::start), with a client that you have built.
    ///
    /// Build the client from a `kube::Config` with `default_retry = false`. Otherwise the client
    /// resends an old status on 429, 503 and 504 until the request times out. The writer does not
    /// see those retries, and its budget does not limit them.
    ///
    /// # Errors
    ///
    /// If a setting makes no sense, or there is no runtime with a timer.
    #[cfg(feature = "kube")]
    pub fn with_client(client: kube::Client, config: Config) -> Result<Self, ConfigError> {
        Self::with_transport(client.into(), config)
    }

    /// Starts the writer's tasks on the current tokio runtime, on any HTTP client.
    ///
    /// # Errors
    ///
    /// If a setting makes no sense, or there is no runtime with a timer.
    pub fn with_transport(transport: Transport, config: Config) -> Result<Self, ConfigError> {
        Self::launch(Some(transport), config)
    }

    /// Starts a writer with no client of its own, for the nodes that are [added](Self::add_node).
    ///
    /// # Errors
    ///
    /// If a setting makes no sense, `config` is [for a node](Config::for_node), or there is no
    /// runtime with a timer.
    pub fn for_nodes(config: Config) -> Result<Self, ConfigError> {
        ConfigError::check(config.node.is_none(), "node", "left out: use `Config::for_nodes`")?;
        Self::launch(None, config)
    }

    fn launch(transport: Option<Transport>, config: Config) -> Result<Self, ConfigError> {
        config.validate()?;
        let index = Arc::<Index>::default();
        let lanes = Arc::new(Lanes::start(PodSink(index.clone()), &config.engine, config.budgets)?);
        let runtime = Runtime::try_current().map_err(|_| ConfigError::NoRuntime)?;
        let node = config.node.clone();
        let group = lanes.statuses.add_group(
            GroupConfig::named(node.as_deref().unwrap_or("feeds"))
                .linger(config.linger)
                .without_reserve(),
        )?;
        let clock = Arc::new(Clock::start(config.clock.clone()));
        let (context, outbox) =
            connect((node, NodeSource::Own), transport, None, &config, &lanes, clock);
        let pods = NodePods::new(context, Arc::new(config.pods.clone()), outbox);
        let tasks = Arc::new(Tasks {
            runtime,
            watch_timeout: config.watch_timeout,
            stagger: Default::default(),
        });
        let own = ServedNode::start(pods, group, index.clone(), &tasks);
        let registry = Arc::new(NodeRegistry::new(lanes.clone()));
        Ok(Self { lanes, config, index, own, registry, tasks })
    }

    /// Serves one more node, through `transport` and within the writer's budgets.
    ///
    /// Nodes with the same credentials can share a transport by cloning it. The node's list
    /// requests wait for the [Nodes' budget](Config::node_budget), so you can add a thousand nodes
    /// at once. This call returns before any request is made, so bad credentials show only later,
    /// in [`Node::stats`] and [`Node::pod_events`].
    ///
    /// # Errors
    ///
    /// If a setting makes no sense, the writer has this node already, or the writer is shut down.
    pub fn add_node(
        &self,
        node: impl Into<NodeConfig>,
        transport: Transport,
    ) -> Result<Node, ConfigError> {
        let node = node.into();
        node.validate()?;
        let NodeConfig { name, has_own_watch, max_in_flight } = node;
        let config = &self.config;
        if config.node.as_ref() == Some(&name) {
            return Err(ConfigError::NodeExists { node: name });
        }
        let source = if has_own_watch { NodeSource::WatchedNode } else { NodeSource::FedNode };
        let clock = self.own.pods.context.clock.clone();
        let max_in_flight = max_in_flight.unwrap_or(config.node_max_in_flight);
        let identity = (Some(name.clone()), source);
        let (context, outbox) =
            connect(identity, Some(transport), Some(max_in_flight), config, &self.lanes, clock);
        let pods = NodePods::new(context, self.own.pods.settings.clone(), outbox);
        let group = GroupConfig::named(&name).linger(config.linger).max_in_flight(max_in_flight);
        let start = || {
            let group = self.lanes.statuses.add_group(group)?;
            Ok(ServedNode::start(pods, group, self.index.clone(), &self.tasks))
        };
        Ok(self.node_handle(self.registry.add(&name, start)?))
    }

    /// The added node of this name.
    pub fn node(&self, name: &str) -> Option<Node> {
        self.registry.get(name).map(|served| self.node_handle(served))
    }

    /// All added nodes, in the order of their names.
    pub fn nodes(&self) -> Vec<Node> {
        self.registry.all().into_iter().map(|served| self.node_handle(served)).collect()
    }

    /// The handle of the tracked pod with this UID. The UID of a mirror pod finds the static pod
    /// that it mirrors.
    pub fn get(&self, uid: &str) -> Option<PodHandle> {
        self.index.get(uid).map(|handle| self.own.pod_handle(handle).found_by(uid, false))
    }

    /// The handle of the tracked pod with this name. If several tracked pods have the name, this
    /// returns the newest.
    pub fn get_by_name(&self, namespace: &str, name: &str) -> Option<PodHandle> {
        self.index.find(namespace, name).map(|handle| self.own.pod_handle(handle))
    }

    /// Changes the [budget for pod statuses](Config::budget) from now on. The budgets for Nodes and
    /// Events change with it, unless you have set them separately.
    ///
    /// # Errors
    ///
    /// If the budget makes no sense. The old budget then stays in force.
    pub fn set_budget(&self, budget: Budget) -> Result<(), ConfigError> {
        self.lanes.change_budgets(|settings| settings.statuses = budget)
    }

    /// Changes the [budget for Nodes and lists](Config::node_budget) from now on.
    ///
    /// # Errors
    ///
    /// As [`set_budget`](Self::set_budget).
    pub fn set_node_budget(&self, budget: Budget) -> Result<(), ConfigError> {
        self.lanes.change_budgets(|settings| settings.nodes = Some(budget))
    }

    /// Changes the [budget for Events](Config::event_budget) from now on.
    ///
    /// # Errors
    ///
    /// As [`set_budget`](Self::set_budget).
    pub fn set_event_budget(&self, budget: Budget) -> Result<(), ConfigError> {
        self.lanes.change_budgets(|settings| settings.events = Some(budget))
    }

    /// A snapshot of the writer. Taking it visits every pod.
    pub fn stats(&self) -> Stats {
        let mut stats = self.own.stats();
        self.registry.add_to(&mut stats);
        let Lanes { statuses, nodes, events, .. } = &*self.lanes;
        let lanes =
            ByLane { statuses: statuses.stats(), nodes: nodes.stats(), events: events.stats() };
        stats.with_lanes(lanes, self.lanes.budgets())
    }

    /// Waits up to `deadline` for everything published so far, and returns the pods and the
    /// registered Nodes whose latest status is not stored.
    ///
    /// The flush then waits for the Events that are left, for at most half of the time that
    /// remains. If half is less than 5 s, it waits for up to 5 s, but never beyond `deadline`. It
    /// stops early when 5 s pass in which none of those Events is written. The result does not list
    /// Events: [`Stats::events`] counts them.
    ///
    /// Each write that is backing off gets one retry without waiting for its backoff to end. The
    /// budgets still apply, and so does a pause that the server asked for. You can await this
    /// future on any executor.
    pub async fn flush(&self, deadline: Duration) -> Vec<Unconfirmed> {
        self.drain(deadline, false).await
    }

    /// Refuses new statuses and nodes, [flushes](Self::flush), and stops. If you drop the future
    /// before it is done, the writer stops at once.
    ///
    /// A terminal phase that is [held back](PodHandle::held_phase), because containers are still
    /// reported as running, is not written. The result lists such a pod too. If another thread
    /// publishes a status just as the shutdown begins, that call can fail although its status is
    /// written.
    ///
    /// Events that are still not written are lost. A warning in the log says how many, and
    /// [`EventStats::dropped`](crate::EventStats::dropped) has counted them when this returns.
    pub async fn shutdown(&self, deadline: Duration) -> Vec<Unconfirmed> {
        let _stop = StopOnDrop(self);
        self.registry.close();
        let mut unconfirmed = self.drain(deadline, true).await;
        let pods = self.index.tables().slots();
        add_held(&mut unconfirmed, &pods);
        unconfirmed
    }

    /// Waits for the pods, the Nodes and then the Events. With `stop`, pods and Nodes take no more
    /// changes. List requests go on either way, since a pod's first write might be waiting for a
    /// list.
    async fn drain(&self, deadline: Duration, stop: bool) -> Vec<Unconfirmed> {
        let Lanes { statuses, events, .. } = &*self.lanes;
        let pods = async {
            if stop { statuses.shutdown(deadline).await } else { statuses.flush(deadline).await }
        };
        let added = self.registry.all();
        let mut nodes = vec![self.own.flush_node(deadline, stop)];
        for node in &added {
            nodes.push(node.flush_node(deadline, stop));
        }
        let (unconfirmed, time_left) =
            wait_for_statuses(pods, nodes, deadline, &self.own.pods.context.clock).await;
        events.flush_while_progressing(deadline_for_events(time_left), EVENT_PATIENCE).await;
        unconfirmed
    }

    fn served(&self) -> &ServedNode {
        &self.own
    }

    fn slots(&self) -> Vec<PodSlot> {
        PodSlot::among(self.lanes.statuses.handles())
    }

    fn track_as(&self, pod: &Pod, tracking: TrackOptions) -> Result<PodHandle, Error> {
        let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref());
        let added = node.and_then(|node| self.registry.get(node));
        added.as_deref().unwrap_or(&self.own).track(pod, tracking)
    }

    fn node_handle(&self, served: Arc<ServedNode>) -> Node {
        Node { served, registry: Arc::downgrade(&self.registry) }
    }

    fn stop(&self) {
        log_lost_events(self.registry.stop_all() + self.own.stop(), None);
        self.lanes.stop();
        self.index.clear();
    }
}

/// Stops the writer at the end of `shutdown`, even if that call is cancelled. Otherwise the
/// writer's nodes would go on renewing their Leases, and look alive, while their pods take no
/// statuses.
struct StopOnDrop<'a>(&'a Writer);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.stop();
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.stop();
    }
}

impl fmt::Debug for Writer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writer").field("config", &self.config).finish_non_exhaustive()
    }
}
