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
    /// The writer's own client. The writer watches that client's node, if a node was named.
    Own,
    /// An added node whose pods the writer watches.
    WatchedNode,
    /// An added node whose pods the agent watches. The agent passes the watch events on to the
    /// writer, which is called a *feed*.
    FedNode,
}

/// One node's name, client and health. The atomics guard no data, so all their accesses are
/// relaxed.
pub(crate) struct NodeContext {
    /// The node's name. It is `None` for a writer's own client that was given no node. Such a
    /// client serves whichever pods the agent's watches show.
    pub(crate) name: Option<String>,
    source: NodeSource,
    pub(crate) client: Client,
    pub(crate) clock: Arc<Clock>,
    /// This node's group in the Nodes' lane. That lane is the scheduler of all writes to Node
    /// objects, and a group is one node's share of it.
    pub(crate) node_group: LazyGroup,
    lists: ListQueue,
    /// False while the client has no transport, and so cannot reach any server.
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

    /// Returns whether the node was healthy before.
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
