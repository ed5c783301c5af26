//! The running parts of one node in a writer: its link, its groups in the engine, its watch and its
//! registration.
//!
//! A writer's own client is a member too, for the pods that are on no added node.

use super::registrar::{Registrar, Tasks};
use super::{Error, Feed, PodHandle, Unconfirmed};
use crate::engine::{self, ConfigError};
use crate::node::{HealthCheck, NodeHandle};
use crate::object::LaneGroup;
use crate::pod::add_held;
use crate::pod::registry::{
    Group, Index, NodePods, OwnWatch, PodEvents, PodKey, PodSlot, Removal, Source, Subscribers,
    Tracking, track,
};
use futures_util::future::{join, join_all};
use k8s_openapi::api::core::v1::{Node, Pod};
use std::{collections::HashSet, sync::Arc, time::Duration};
use tokio::task::AbortHandle;

pub(super) struct Member {
    pub(super) link: Arc<NodePods>,
    /// Its pods'.
    pub(super) group: Group,
    pub(super) registrar: Registrar,
    index: Arc<Index>,
    watch: Option<(AbortHandle, Arc<Subscribers>)>,
}

impl Member {
    /// Opens the watch, if the link is to have one.
    pub(super) fn start(
        link: NodePods,
        group: Group,
        index: Arc<Index>,
        tasks: &Arc<Tasks>,
    ) -> Self {
        let link = Arc::new(link);
        let watch = link.context.watched_node().map(str::to_owned).map(|node| {
            let subscribers = Arc::<Subscribers>::default();
            let watch =
                OwnWatch::new(&node, link.clone(), group.clone(), &index, subscribers.clone());
            (tasks.runtime.spawn(watch.run(node, tasks.watch_timeout)).abort_handle(), subscribers)
        });
        let registrar = Registrar::new(tasks.clone());
        Self { link, group, registrar, index, watch }
    }

    pub(super) fn register(
        &self,
        manifest: Node,
        check: Option<HealthCheck>,
    ) -> Result<NodeHandle, ConfigError> {
        self.registrar.register(&self.link, &self.group, manifest, check)
    }

    pub(super) fn track(&self, pod: &Pod, tracking: Tracking) -> Result<PodHandle, Error> {
        let handle = track(&self.index, &self.link, &self.group, pod, tracking)?;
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

    /// Forgets each of `pods` that none of `uids` leads to.
    pub(super) fn keep_only<S: AsRef<str>>(
        &self,
        pods: &[PodHandle],
        uids: impl IntoIterator<Item = S>,
    ) {
        let listed = uids.into_iter().filter_map(|uid| self.index.get(uid.as_ref()));
        let kept: HashSet<_> = listed.map(|handle| handle.pod().identity.id.uid.clone()).collect();
        pods.iter().filter(|pod| !kept.contains(&pod.id().uid)).for_each(PodHandle::forget);
    }

    pub(super) fn feed(&self) -> Feed {
        if self.link.context.added_name().is_none() {
            self.index.tables().has_feeds = true;
        }
        let clock = &self.link.context.clock;
        Feed::new(Source::feed(&self.index, clock.clone()), clock.clone(), &self.link.feeds)
    }

    pub(super) fn pod_events(&self) -> Result<PodEvents, ConfigError> {
        let expected = "one that the writer watches itself, to read its events";
        let (_, subscribers) =
            self.watch.as_ref().ok_or(ConfigError::Invalid { setting: "node", expected })?;
        Ok(subscribers.join())
    }

    pub(super) fn set_transport(&self, transport: crate::Transport) {
        self.link.context.set_transport(transport);
        // The old credentials may be why its pods are backing off.
        self.group.retry_now();
        self.other_groups(false).for_each(|group| group.retry_now());
    }

    /// Those of its Node and its Events, if it has used them. With `close`, it gets no more.
    fn other_groups(&self, close: bool) -> impl Iterator<Item = LaneGroup> {
        [&self.link.context.node_group, &self.link.outbox.group]
            .into_iter()
            .filter_map(move |it| it.existing(close))
    }

    pub(super) async fn flush(&self, deadline: Duration) -> Vec<Unconfirmed> {
        let others = self.other_groups(false).map(async |group| group.flush(deadline).await);
        explain(join(self.group.flush(deadline), join_all(others)).await.0)
    }

    /// Flushes and removes the member's pods, and no others.
    pub(super) async fn shutdown(&self, deadline: Duration) -> Vec<Unconfirmed> {
        // Under the lock that tracking holds, so that no pod is added after the handles are taken.
        {
            let _tables = self.index.tables();
            self.link.close();
        }
        let handles = PodSlot::among(self.group.handles());
        let others = self.other_groups(true).map(async |group| group.shutdown(deadline).await);
        let mut unconfirmed =
            explain(join(self.group.shutdown(deadline), join_all(others)).await.0);
        add_held(&mut unconfirmed, &handles);
        self.stop_tasks();
        handles.iter().for_each(|handle| self.index.remove(handle, Removal::ShutDown));
        unconfirmed
    }

    pub(super) fn stop_tasks(&self) {
        self.registrar.stop();
        if let Some((task, subscribers)) = &self.watch {
            task.abort();
            subscribers.end();
        }
    }
}

/// The pods in the engine's report of a flush, in the writer's terms.
pub(super) fn explain(unconfirmed: Vec<engine::Unconfirmed<PodKey>>) -> Vec<Unconfirmed> {
    let explain = |engine::Unconfirmed { key: pod, error }: engine::Unconfirmed<PodKey>| {
        let node = pod.link.context.added_name().map(str::to_owned);
        Unconfirmed { pod: pod.identity.id.clone(), node, error: pod.explain(error) }
    };
    let mut report: Vec<_> = unconfirmed.into_iter().map(explain).collect();
    report.sort_by(|a, b| a.pod.cmp(&b.pod));
    report
}
