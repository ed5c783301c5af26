//! What the pods, the Node and the Events of one node share: its name, its client and its health.

use super::clock::Clock;
use super::lane::{LaneGroup, LazyGroup, ListQueue, ListTurn};
use crate::api::{Client, ListGate};
use crate::engine::GroupConfig;
use crate::{Level, Transport};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// How a node came to be in the writer.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum NodeSource {
    /// The writer's own client, which watches its node if it has one.
    Own,
    /// An added node whose pods the writer watches.
    WatchedNode,
    /// An added node whose pods the agent watches, and shows to the writer through a feed.
    FedNode,
}

/// The atomics guard no data, so all their accesses are relaxed.
pub(crate) struct NodeContext {
    /// `None` for a writer's own client that serves whatever its feeds show.
    pub(crate) name: Option<String>,
    source: NodeSource,
    pub(crate) client: Client,
    pub(crate) clock: Arc<Clock>,
    /// The group of this node's Node object, in the Nodes' lane.
    pub(crate) node_group: LazyGroup,
    lists: ListQueue,
    has_transport: AtomicBool,
    /// False while the health check of a registered node fails.
    is_healthy: AtomicBool,
}

impl NodeContext {
    pub(crate) fn new(
        name: Option<String>,
        source: NodeSource,
        transport: Option<Transport>,
        connect: impl FnOnce(Transport) -> Client,
        clock: Arc<Clock>,
        node_group: LazyGroup,
        lists: ListQueue,
    ) -> Self {
        Self {
            name,
            source,
            has_transport: transport.is_some().into(),
            client: connect(transport.unwrap_or_else(Transport::nowhere)),
            clock,
            node_group,
            lists,
            is_healthy: true.into(),
        }
    }

    /// The node's name, if the writer watches its pods itself.
    pub(crate) fn watched_node(&self) -> Option<&str> {
        self.name.as_deref().filter(|_| self.source != NodeSource::FedNode)
    }

    /// The node's name, if it was added to the writer.
    pub(crate) fn added_name(&self) -> Option<&str> {
        self.name.as_deref().filter(|_| self.source != NodeSource::Own)
    }

    /// This node's group in the Nodes' lane. `None` once the node is shut down.
    pub(crate) fn join_nodes_lane(&self) -> Option<LaneGroup> {
        let name = self.name.as_deref().unwrap_or("feeds");
        self.node_group.get(|| GroupConfig::named(&format!("{name}'s Node")).max_in_flight(1))
    }

    pub(crate) fn has_transport(&self) -> bool {
        self.has_transport.load(Relaxed)
    }

    pub(crate) fn set_transport(&self, transport: Transport) {
        self.client.replace_transport(transport);
        self.has_transport.store(true, Relaxed);
    }

    pub(crate) fn is_healthy(&self) -> bool {
        self.is_healthy.load(Relaxed)
    }

    /// Returns whether it was healthy before.
    pub(crate) fn set_healthy(&self, is_healthy: bool) -> bool {
        self.is_healthy.swap(is_healthy, Relaxed)
    }
}

impl ListGate for NodeContext {
    type Turn = ListTurn;

    async fn before_list(&self, level: Level) -> Self::Turn {
        match self.lists.turn(level).await {
            Some(turn) => turn,
            // The writer is shutting down, which ends the task that wanted to list.
            None => std::future::pending().await,
        }
    }
}
