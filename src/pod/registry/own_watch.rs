//! Runs the writer's own list and watch of a node's pods. Each event goes first to the index of
//! tracked pods, and then to the agent.

use super::index::Index;
use super::node_pods::NodePods;
use super::node_pods::WatchHealth;
use super::pod_events::Subscribers;
use super::slot::Group;
use super::source::WatchSource;
use crate::api::{Follower, Obstacle, follow};
use crate::pod::PodId;
use crate::pod::model::{ObservedPod, on_node};
use futures_util::future::select;
use std::{pin::pin, sync::Arc, time::Duration};

pub(crate) struct OwnWatch {
    node_pods: Arc<NodePods>,
    /// The node's pods in the engine that schedules their writes. The group is paused until the
    /// first list is complete.
    group: Group,
    source: WatchSource,
    subscribers: Arc<Subscribers>,
}

impl OwnWatch {
    pub(crate) fn new(
        node: &str,
        node_pods: Arc<NodePods>,
        group: Group,
        index: &Arc<Index>,
        subscribers: Arc<Subscribers>,
    ) -> Self {
        group.hold(true);
        let source = WatchSource::own_watch(index, node_pods.context.clock.clone(), node);
        Self { node_pods, group, source, subscribers }
    }

    /// Runs until the task is aborted. It starts again with a new list whenever a subscriber joins
    /// too late to have seen every pod.
    pub(crate) async fn run(mut self, node: String, timeout: Duration) {
        let (node_pods, subscribers) = (self.node_pods.clone(), self.subscribers.clone());
        let fields = [on_node(&node)];
        loop {
            let following =
                follow(&node_pods.api, &*node_pods.context, &node, &fields, timeout, &mut self);
            select(pin!(subscribers.wants_list.notified()), pin!(following)).await;
        }
    }

    fn has_failed(&self) -> bool {
        self.node_pods.counters().watch.as_ref().is_some_and(|watch| watch.last_error.is_some())
    }

    /// Tells the index before the agent, so that the agent finds the writer up to date.
    fn show(&mut self, pod: ObservedPod, json: &str, to_index: fn(&mut WatchSource, ObservedPod)) {
        let id = PodId {
            namespace: pod.namespace.clone(),
            name: pod.name.clone(),
            uid: pod.uid.clone(),
        };
        let version = pod.version.clone();
        to_index(&mut self.source, pod);
        self.subscribers.changed(&id, &version, json);
    }

    fn note_alive(&self) {
        self.node_pods.watch_heard.set(self.node_pods.context.clock.stamp());
    }

    fn update_health(&self, change: impl FnOnce(&mut WatchHealth)) {
        change(self.node_pods.counters().watch.get_or_insert_default());
    }
}

/// Ends the agent's streams of pod events, even if the task was dropped because its runtime ended.
impl Drop for OwnWatch {
    fn drop(&mut self) {
        self.subscribers.end();
    }
}

impl Follower<ObservedPod> for &mut OwnWatch {
    fn list_begins(&mut self) {
        self.source.list_begins();
        self.subscribers.list_begins();
    }

    fn listed(&mut self, pod: ObservedPod, json: &str) {
        self.show(pod, json, WatchSource::listed);
    }

    fn list_ends(&mut self) {
        self.source.list_ends();
        self.node_pods.newest_write.forget();
        self.note_alive();
        self.update_health(|health| health.lists += 1);
        if self.node_pods.list_arrived() {
            self.group.hold(false);
        }
        self.subscribers.list_ends();
    }

    fn changed(&mut self, pod: ObservedPod, json: &str) {
        self.note_alive();
        self.show(pod, json, WatchSource::changed);
    }

    fn deleted(&mut self, pod: ObservedPod, _: &str) {
        self.source.deleted(&pod.uid, pod.is_mirror().then_some((&pod.namespace, &pod.name)));
        self.subscribers.gone(&pod.uid);
    }

    fn connected(&mut self) {
        if self.has_failed() {
            // The watch works again. Whatever broke it might have failed the writes too, so retry
            // those without waiting for their backoff.
            self.group.retry_now();
            self.subscribers.trouble(None);
        }
        self.note_alive();
        self.update_health(|health| {
            health.connected = true;
            health.last_error = None;
        });
    }

    fn interrupted(&mut self, obstacle: Obstacle) {
        self.update_health(|health| {
            health.connected = false;
            health.last_error = Some(obstacle);
            health.failures += 1;
        });
    }

    fn failed(&mut self, obstacle: Obstacle) {
        self.interrupted(obstacle.clone());
        self.subscribers.trouble(Some(&obstacle));
    }
}
