//! The running parts of one node in a writer: its pods, its watch and its registration.
//!
//! Each node from `Writer::add_node` has a `ServedNode`. The writer has one more for its own
//! client, which writes the pods that are on no added node.
//!
//! The writer schedules its requests in three *lanes*: one for pod statuses, one for Nodes and one
//! for Events. A *group* is one node's share of a lane.

use super::flush::{EVENT_PATIENCE, deadline_for_events, log_lost_events, wait_for_statuses};
use super::registrar::{Registrar, Tasks};
use super::stats::Stats;
use crate::engine::ConfigError;
use crate::node::{HealthCheck, NodeHandle};
use crate::object::LaneGroup;
use crate::pod::registry::{
    Feed, Group, Index, NodePods, OwnWatch, PodEvents, PodSlot, Removal, Subscribers, TrackOptions,
    WatchSource, track,
};
use crate::pod::{Error, PodHandle, PodId, Unconfirmed, add_held};
use k8s_openapi::api::core::v1::{Node, Pod};
use std::{collections::HashSet, sync::Arc, time::Duration};
use tokio::task::AbortHandle;

pub(super) struct ServedNode {
    pub(super) pods: Arc<NodePods>,
    /// The group of the node's pods, in the lane for statuses.
    pub(super) group: Group,
    registrar: Registrar,
    index: Arc<Index>,
    /// The task that watches the node's pods, and the readers of `pod_events`. `None` if the writer
    /// does not watch these pods itself.
    watch: Option<(AbortHandle, Arc<Subscribers>)>,
}

impl ServedNode {
    /// Opens the watch of the node's pods, unless the agent watches them itself.
    pub(super) fn start(
        pods: NodePods,
        group: Group,
        index: Arc<Index>,
        tasks: &Arc<Tasks>,
    ) -> Self {
        let pods = Arc::new(pods);
        let watch = pods.context.watched_node().map(str::to_owned).map(|node| {
            let subscribers = Arc::<Subscribers>::default();
            let watch =
                OwnWatch::new(&node, pods.clone(), group.clone(), &index, subscribers.clone());
            (tasks.runtime.spawn(watch.run(node, tasks.watch_timeout)).abort_handle(), subscribers)
        });
        let registrar = Registrar::new(tasks.clone());
        Self { pods, group, registrar, index, watch }
    }

    pub(super) fn register(
        &self,
        manifest: Node,
        check: Option<HealthCheck>,
    ) -> Result<NodeHandle, ConfigError> {
        self.registrar.register(&self.pods, &self.group, manifest, check)
    }

    pub(super) fn track(&self, pod: &Pod, tracking: TrackOptions) -> Result<PodHandle, Error> {
        let handle = track(&self.index, &self.pods, &self.group, pod, tracking)?;
        Ok(self.pod_handle(handle).found_by_pod(pod))
    }

    pub(super) fn pod_handle(&self, handle: PodSlot) -> PodHandle {
        PodHandle::new(handle, Arc::downgrade(&self.index))
    }

    pub(super) fn tracked_among(&self, handles: Vec<PodSlot>) -> Vec<PodHandle> {
        handles
            .into_iter()
            .map(|handle| self.pod_handle(handle))
            .filter(PodHandle::is_tracked)
            .collect()
    }

    /// Forgets each of `pods` whose UID is not among `uids`. A static pod is also kept if the UID
    /// of its mirror pod is among them.
    pub(super) fn keep_only<S: AsRef<str>>(
        &self,
        pods: &[PodHandle],
        uids: impl IntoIterator<Item = S>,
    ) {
        let listed = uids.into_iter().filter_map(|uid| self.index.get(uid.as_ref()));
        let kept: HashSet<_> = listed.map(|handle| handle.pod().identity.id.uid.clone()).collect();
        for pod in pods {
            if !kept.contains(&pod.id().uid) {
                pod.forget();
            }
        }
    }

    pub(super) fn feed(&self) -> Feed {
        if self.pods.context.added_name().is_none() {
            self.index.tables().has_feeds = true;
        }
        let clock = &self.pods.context.clock;
        Feed::new(WatchSource::feed(&self.index, clock.clone()), clock.clone(), &self.pods.feeds)
    }

    pub(super) fn pod_events(&self) -> Result<PodEvents, ConfigError> {
        let expected = "one that the writer watches itself, to read its events";
        let (_, subscribers) =
            self.watch.as_ref().ok_or(ConfigError::Invalid { setting: "node", expected })?;
        Ok(subscribers.join())
    }

    pub(super) fn set_transport(&self, transport: crate::Transport) {
        self.pods.context.set_transport(transport);
        // The old credentials might be why this node's requests are backing off, so retry them now.
        self.group.retry_now();
        for group in [self.node_group(), self.event_group()].into_iter().flatten() {
            group.retry_now();
        }
    }

    /// The node's group in the lane for Nodes, if the node has been registered.
    pub(super) fn node_group(&self) -> Option<LaneGroup> {
        self.pods.context.node_group.existing()
    }

    /// The node's group in the lane for Events, if the node has recorded an Event.
    pub(super) fn event_group(&self) -> Option<LaneGroup> {
        self.pods.outbox.group.existing()
    }

    /// The counters that this node keeps itself. [`Stats::with_lanes`] adds the figures that the
    /// lanes keep.
    pub(super) fn stats(&self) -> Stats {
        let node = self.node_group().map(|group| group.stats());
        let unstored_node = node.and_then(|node| node.oldest_unconfirmed);
        Stats::of_node(&self.pods, self.registrar.counts(), unstored_node)
    }

    /// Waits up to `deadline` for the Node's status to be stored. If it is not stored, returns an
    /// `Unconfirmed` that names the Node. With `stop`, the Node takes no more changes, and is then
    /// removed from its lane.
    pub(super) async fn flush_node(&self, deadline: Duration, stop: bool) -> Option<Unconfirmed> {
        let context = &self.pods.context;
        let mut unstored = if stop {
            context.node_group.close()?.shutdown(deadline).await
        } else {
            self.node_group()?.flush(deadline).await
        };
        let error = Error::from_engine(unstored.pop()?.error);
        let id =
            PodId { namespace: String::new(), name: context.name.clone()?, uid: String::new() };
        Some(Unconfirmed { pod: id, node: context.added_name().map(str::to_owned), error })
    }

    async fn flush_events(&self, time_left: Duration) {
        if let Some(group) = self.event_group() {
            group.flush_while_progressing(deadline_for_events(time_left), EVENT_PATIENCE).await;
        }
    }

    pub(super) async fn flush(&self, deadline: Duration) -> Vec<Unconfirmed> {
        let (pods, node) = (self.group.flush(deadline), self.flush_node(deadline, false));
        let (unconfirmed, time_left) =
            wait_for_statuses(pods, [node], deadline, &self.pods.context.clock).await;
        self.flush_events(time_left).await;
        unconfirmed
    }

    /// The first step of an added node's shutdown: the node takes no more pods. Returns the pods
    /// that it has.
    pub(super) fn close(&self) -> Vec<PodSlot> {
        // `track` holds this lock too, so no pod can be added after we have taken the handles.
        {
            let _tables = self.index.tables();
            self.pods.close();
        }
        PodSlot::among(self.group.handles())
    }

    /// The second step of the shutdown: `pods` and the Node take no more changes. Waits for them to
    /// be written, and then for the Events.
    pub(super) async fn drain(&self, pods: &[PodSlot], deadline: Duration) -> Vec<Unconfirmed> {
        let (statuses, node) = (self.group.shutdown(deadline), self.flush_node(deadline, true));
        let (mut unconfirmed, time_left) =
            wait_for_statuses(statuses, [node], deadline, &self.pods.context.clock).await;
        add_held(&mut unconfirmed, pods);
        self.flush_events(time_left).await;
        unconfirmed
    }

    /// The last step of the shutdown: removes `pods`, the Node and the Events from the writer,
    /// whether they are written or not.
    pub(super) fn remove(&self, pods: &[PodSlot]) {
        log_lost_events(self.stop(), self.pods.context.name.as_deref());
        self.group.stop();
        for group in [self.pods.context.node_group.close(), self.event_group()].iter().flatten() {
            group.stop();
        }
        for pod in pods {
            self.index.remove(pod, Removal::ShutDown);
        }
    }

    /// Ends the node's tasks, and counts its unwritten Events as dropped. Returns the number of
    /// those Events.
    pub(super) fn stop(&self) -> usize {
        self.registrar.stop();
        if let Some((task, subscribers)) = &self.watch {
            task.abort();
            subscribers.end();
        }
        self.pods.outbox.close()
    }
}
