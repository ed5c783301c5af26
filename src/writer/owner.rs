//! The writer as its owner sees it: start, track, flush, stop.

use super::common::common_methods;
use super::member::{Member, explain};
use super::registrar::Tasks;
use super::roster::Roster;
use super::{Config, Error, Node, NodeConfig, PodHandle, Stats, Unconfirmed};
use crate::Transport;
use crate::engine::{Budget, ConfigError, GroupConfig};
use crate::events::Outbox;
use crate::object::{Clock, Lane, LazyGroup, NodeContext, Role, start_lane};
use crate::pod::add_held;
use crate::pod::registry::{Engine, Index, NodePods, PodSink, PodSlot, Tracking};
use futures_util::future::join3;
use k8s_openapi::api::core::v1::Pod;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;
use tokio::runtime::Handle as Runtime;

/// Keeps the API server's copy of each tracked pod's status up to date.
///
/// Share it by reference or in an [`Arc`]. Dropping it stops its tasks and fails the open tickets;
/// [`shutdown`](Self::shutdown) writes what is waiting first.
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
pub struct Writer {
    engine: Engine,
    lanes: Lanes,
    config: Config,
    index: Arc<Index>,
    /// For the pods that are on no added node.
    own: Member,
    roster: Arc<Roster>,
    tasks: Arc<Tasks>,
}

common_methods!(Writer);

/// The engines beside the one for pod statuses.
struct Lanes {
    nodes: Arc<Lane>,
    events: Arc<Lane>,
}

impl Lanes {
    /// Builds what the objects of one node share.
    fn connect(
        &self,
        name: Option<String>,
        role: Role,
        transport: Option<Transport>,
        config: &Config,
        clock: Arc<Clock>,
    ) -> (Arc<NodeContext>, Arc<Outbox>) {
        let node_group = LazyGroup::new(&self.nodes);
        let connect = |transport| config.client(transport);
        let context = Arc::new(NodeContext::new(name, role, transport, connect, clock, node_group));
        let outbox = Arc::new(Outbox::new(context.clone(), LazyGroup::new(&self.events)));
        (context, outbox)
    }
}

impl Writer {
    /// Starts the writer's tasks on the current tokio runtime, with a client of its own.
    ///
    /// # Errors
    ///
    /// If a setting makes no sense, there is no runtime with a timer, or no client can be built.
    #[cfg(feature = "kube")]
    pub fn start(kube_config: kube::Config, config: Config) -> Result<Self, ConfigError> {
        // The transport's log lines stay in this span.
        let span = tracing::warn_span!("transport", node = config.node);
        Self::with_transport(span.in_scope(|| Transport::from_kube_config(kube_config))?, config)
    }

    /// As [`start`](Self::start), with a ready client.
    ///
    /// Build it from a `kube::Config` with `default_retry = false`. Otherwise it resends an old
    /// status on 429, 503 and 504 until the request times out, outside the budget and unseen.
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
        let engine = Engine::start(PodSink(index.clone()), config.engine.clone())?;
        let lanes = Lanes {
            nodes: start_lane(config.engine.clone())?,
            events: start_lane(config.engine.clone())?,
        };
        let runtime = Runtime::try_current().map_err(|_| ConfigError::NoRuntime)?;
        let node = config.node.clone();
        let group = engine.add_group(
            GroupConfig::named(node.as_deref().unwrap_or("feeds"))
                .linger(config.linger)
                .without_own_place(),
        )?;
        let clock = Arc::new(Clock::start(config.clock.clone()));
        let (context, outbox) = lanes.connect(node, Role::Own, transport, &config, clock);
        let link = NodePods::new(context, Arc::new(config.pods.clone()), outbox);
        let tasks = Arc::new(Tasks {
            runtime,
            watch_timeout: config.watch_timeout,
            stagger: Default::default(),
        });
        let own = Member::start(link, group, index.clone(), &tasks);
        Ok(Self { engine, lanes, config, index, own, roster: Arc::default(), tasks })
    }

    /// Serves one more node, through `transport` and within the writer's budget.
    ///
    /// Nodes with the same credentials can share a transport by cloning it. The node's lists wait
    /// for the budget, so adding a thousand at once is no stampede. It makes no request before
    /// returning: bad credentials show in [`Node::stats`] and [`Node::pod_events`].
    ///
    /// # Errors
    ///
    /// If a setting makes no sense, the writer has this node already, or it is shut down.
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
        let role = if has_own_watch { Role::WatchedNode } else { Role::FedNode };
        let clock = self.own.link.context.clock.clone();
        let (context, outbox) =
            self.lanes.connect(Some(name.clone()), role, Some(transport), config, clock);
        let link = NodePods::new(context, self.own.link.settings.clone(), outbox);
        let group = GroupConfig::named(&name)
            .linger(config.linger)
            .max_in_flight(max_in_flight.unwrap_or(config.node_max_in_flight));
        let start = || {
            Ok(Member::start(link, self.engine.add_group(group)?, self.index.clone(), &self.tasks))
        };
        Ok(self.node_handle(self.roster.add(&name, start)?))
    }

    /// The added node of this name.
    pub fn node(&self, name: &str) -> Option<Node> {
        self.roster.get(name).map(|member| self.node_handle(member))
    }

    /// All added nodes, by name.
    pub fn nodes(&self) -> Vec<Node> {
        self.roster.all().into_iter().map(|member| self.node_handle(member)).collect()
    }

    /// The handle of the tracked pod with this UID. A mirror's UID finds its static pod.
    pub fn get(&self, uid: &str) -> Option<PodHandle> {
        self.index.get(uid).map(|handle| self.own.pod_handle(handle).found_by(uid, false))
    }

    /// The handle of the tracked pod with this name; of the newest, if an old one is still tracked.
    pub fn get_by_name(&self, namespace: &str, name: &str) -> Option<PodHandle> {
        self.index.find(namespace, name).map(|handle| self.own.pod_handle(handle))
    }

    /// Changes the budget from now on.
    ///
    /// # Errors
    ///
    /// If the budget makes no sense. The old one then stands.
    pub fn set_budget(&self, budget: Budget) -> Result<(), ConfigError> {
        self.engine.set_budget(budget)
    }

    /// A snapshot of the writer. It visits every pod.
    pub fn stats(&self) -> Stats {
        let mut stats = Stats::of(&self.own);
        self.roster.add_to(&mut stats);
        stats.with_engine(self.engine.stats())
    }

    /// Waits up to `deadline` for everything published so far, and returns the pods whose latest
    /// status is not stored. It waits for Nodes and Events too, but does not list them.
    ///
    /// It ends each pod's backoff once. The budget and a pause that the server asked for still hold.
    /// Any executor may await it.
    pub async fn flush(&self, deadline: Duration) -> Vec<Unconfirmed> {
        let Lanes { nodes, events } = &self.lanes;
        explain(
            join3(self.engine.flush(deadline), nodes.flush(deadline), events.flush(deadline))
                .await
                .0,
        )
    }

    /// Refuses new statuses, [flushes](Self::flush), and stops.
    ///
    /// A terminal phase that is [held back](PodHandle::held_phase) is not written, and its pod is
    /// listed too. A publish on another thread at that very moment may fail, and yet be written.
    pub async fn shutdown(&self, deadline: Duration) -> Vec<Unconfirmed> {
        let Lanes { nodes, events } = &self.lanes;
        let mut unconfirmed = explain(
            join3(
                self.engine.shutdown(deadline),
                nodes.shutdown(deadline),
                events.shutdown(deadline),
            )
            .await
            .0,
        );
        let pods = self.index.tables().slots();
        add_held(&mut unconfirmed, &pods);
        self.stop();
        unconfirmed
    }

    fn member(&self) -> &Member {
        &self.own
    }

    fn slots(&self) -> Vec<PodSlot> {
        PodSlot::among(self.engine.handles())
    }

    fn track_as(&self, pod: &Pod, tracking: Tracking) -> Result<PodHandle, Error> {
        let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref());
        let added = node.and_then(|node| self.roster.get(node));
        added.as_deref().unwrap_or(&self.own).track(pod, tracking)
    }

    fn node_handle(&self, member: Arc<Member>) -> Node {
        Node { member, roster: Arc::downgrade(&self.roster) }
    }

    fn stop(&self) {
        self.roster.close().iter().for_each(|member| member.stop_tasks());
        self.own.stop_tasks();
        self.engine.stop();
        self.lanes.nodes.stop();
        self.lanes.events.stop();
        self.index.clear();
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
