//! One of a writer's many nodes, as its agent sees it.

use super::common::common_methods;
use super::lanes::ByLane;
use super::node_registry::NodeRegistry;
use super::served_node::ServedNode;
use super::stats::Stats;
use crate::object::LaneGroup;
use crate::pod::registry::{PodSlot, TrackOptions};
use crate::pod::{Error, PodHandle, Unconfirmed};
use k8s_openapi::api::core::v1::Pod;
use std::sync::{Arc, Weak};
use std::{fmt, time::Duration};

/// One node in a writer that serves many. See [`Writer::add_node`](super::Writer::add_node).
///
/// Each node has its own credentials, watch, statistics and cap on requests in flight. An outage of
/// one node, or a pause that the server asks of it, does not apply to the other nodes. All nodes
/// share the writer's budgets, which limit the requests a second. Among changes that are equally
/// urgent, the nodes take turns.
///
/// Clones share the node, and dropping a clone changes nothing. The node stays in the writer until
/// [`shutdown`](Self::shutdown).
///
/// ```
/// use podstatus::{Budget, Config, PodEvent, Transport, Writer};
///
/// # async fn run(transport: Transport) -> Result<(), Box<dyn std::error::Error>> {
/// let writer = Writer::for_nodes(Config::for_nodes().budget(Budget::new(500.0, 1000)))?;
/// let node = writer.add_node("n7", transport)?;
/// let mut events = node.pod_events()?;
/// node.register(Default::default())?; // its Node object and its Lease
/// while let Some(event) = events.next().await {
///     if let PodEvent::Changed(pod) = event {
///         let Ok(handle) = node.track(&pod) else { continue }; // it may be gone already
///     }
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Node {
    pub(super) served: Arc<ServedNode>,
    pub(super) registry: Weak<NodeRegistry>,
}

common_methods!(Node);

impl Node {
    /// The node's name.
    pub fn name(&self) -> &str {
        self.served.pods.context.added_name().unwrap_or_default()
    }

    /// A snapshot of this node. Taking it visits only this node's pods.
    pub fn stats(&self) -> Stats {
        let served = &self.served;
        let stats_of = |group: Option<LaneGroup>| group.map(|it| it.stats()).unwrap_or_default();
        let lanes = ByLane {
            statuses: served.group.stats(),
            nodes: stats_of(served.node_group()),
            events: stats_of(served.event_group()),
        };
        let budgets = self.registry.upgrade().map(|registry| registry.lanes.budgets());
        served.stats().with_lanes(lanes, budgets.unwrap_or_default())
    }

    /// As [`Writer::flush`](super::Writer::flush), for this node.
    pub async fn flush(&self, deadline: Duration) -> Vec<Unconfirmed> {
        self.served.flush(deadline).await
    }

    /// Refuses new statuses, [flushes](Self::flush), and removes the node with its pods and its
    /// watches from the writer. The node's Lease is no longer renewed, and a node of the same name
    /// can be added again. The node's transport is dropped when the last handle to the node or to
    /// its pods is dropped.
    ///
    /// If you drop the future before it is done, the node is removed at once.
    pub async fn shutdown(&self, deadline: Duration) -> Vec<Unconfirmed> {
        let leaving = RemoveOnDrop { node: self, pods: self.served.close() };
        self.served.drain(&leaving.pods, deadline).await
    }

    fn served(&self) -> &ServedNode {
        &self.served
    }

    fn slots(&self) -> Vec<PodSlot> {
        PodSlot::among(self.served.group.handles())
    }

    fn track_as(&self, pod: &Pod, tracking: TrackOptions) -> Result<PodHandle, Error> {
        self.served.track(pod, tracking)
    }
}

/// Removes a node at the end of its `shutdown`, even if that call is cancelled. Otherwise the node
/// would keep its name and renew its Lease for ever, while its pods take no statuses.
struct RemoveOnDrop<'a> {
    node: &'a Node,
    pods: Vec<PodSlot>,
}

impl Drop for RemoveOnDrop<'_> {
    fn drop(&mut self) {
        let Node { served, registry } = self.node;
        served.remove(&self.pods);
        if let Some(registry) = registry.upgrade() {
            registry.remove(self.node.name(), served);
        }
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Node").field(&self.name()).finish()
    }
}
