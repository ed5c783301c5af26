//! The writer as its owner sees it: start, track, flush, stop.

use super::config::timestamp;
use super::driver::Driver;
use super::index::Index;
use super::link::Link;
use super::own_watch::OwnWatch;
use super::source::Source;
use super::timeline::Timeline;
use super::tracked::{Group, Handle, PodKey};
use super::tracking::{Tracking, track};
use super::{Config, Error, Feed, PodHandle, Stats, Unconfirmed};
use crate::api::Transport;
use crate::engine::{self, Budget, ConfigError, Engine, GroupConfig, Placement};
use crate::status::Accepted;
use k8s_openapi::api::core::v1::Pod;
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{collections::HashSet, fmt};
use tokio::task::AbortHandle;

/// Keeps the API server's copy of each tracked pod's status up to date.
///
/// Share it by reference or in an [`Arc`]. Dropping it stops its tasks and fails the open tickets;
/// [`shutdown`](Self::shutdown) writes what is waiting first.
///
/// ```no_run
/// use podstatus::k8s_openapi::api::core::v1::{Pod, PodStatus};
/// use podstatus::{Config, Writer, kube};
/// use std::time::Duration;
///
/// # async fn run(pod: Pod, status: PodStatus) -> Result<(), Box<dyn std::error::Error>> {
/// let writer = Writer::start(kube::Config::infer().await?, Config::for_node("node-a"))?;
/// writer.track(&pod)?.publish(status)?;
/// for unconfirmed in writer.shutdown(Duration::from_secs(5)).await {
///     eprintln!("{unconfirmed}");
/// }
/// # Ok(())
/// # }
/// ```
pub struct Writer {
    engine: Engine<PodKey, Accepted>,
    index: Arc<Index>,
    link: Arc<Link>,
    group: Group,
    watch: Option<AbortHandle>,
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
        config.validate()?;
        let (index, timeline) = (Arc::<Index>::default(), Arc::new(Timeline::start()));
        // Only its guard keeps a write that was dropped from landing on top of a later one.
        let pacing = config.engine.clone().may_abandon_writes(config.rules.guard_writes);
        let engine = Engine::start(Driver(index.clone()), pacing)?;
        let node = config.node.clone();
        let group = engine.add_group(GroupConfig::named(node.as_deref().unwrap_or("feeds")))?;
        let link = Arc::new(Link::new(node.clone(), transport, Arc::new(config), timeline.clone()));
        let watch = node.map(|node| {
            group.hold(true);
            let source = Source::own_watch(&index, timeline, &node);
            let watch = OwnWatch { link: link.clone(), group: group.clone(), source };
            tokio::spawn(watch.run(node)).abort_handle()
        });
        Ok(Self { engine, index, link, group, watch })
    }

    /// Returns the pod's handle, and starts tracking it if it is new.
    ///
    /// `pod` gives the identity and the spec; its status is ignored. If the server has no
    /// `startTime` for it, the writer acknowledges it with the present time.
    ///
    /// # Errors
    ///
    /// If the pod has no name or UID, is on another node or is known to be gone, or the writer is
    /// shut down.
    pub fn track(&self, pod: &Pod) -> Result<PodHandle, Error> {
        self.track_as(pod, self.tracking())
    }

    /// As [`track`](Self::track), with `first_seen` for the `startTime`.
    ///
    /// # Errors
    ///
    /// As `track`.
    pub fn track_since(&self, pod: &Pod, first_seen: SystemTime) -> Result<PodHandle, Error> {
        self.track_as(pod, Tracking { first_seen: timestamp(first_seen), ..self.tracking() })
    }

    /// Tracks pods together, as after a restart. Within a level, their first writes go by priority
    /// and then by creation time. The results are in the order given.
    pub fn track_all<'a>(
        &self,
        pods: impl IntoIterator<Item = &'a Pod>,
    ) -> Vec<Result<PodHandle, Error>> {
        let (tracking, now) = (self.tracking(), self.engine.now());
        let priority = |pod: &Pod| {
            std::cmp::Reverse(pod.spec.as_ref().and_then(|spec| spec.priority).unwrap_or(0))
        };
        let mut pods: Vec<_> = pods.into_iter().enumerate().collect();
        pods.sort_by_key(|(_, pod)| (priority(pod), &pod.metadata.creation_timestamp));
        let track = |((position, pod), place)| {
            let placement =
                Placement::default().first_wait_from(now + Duration::from_micros(place));
            (position, self.track_as(pod, Tracking { placement, ..tracking }))
        };
        let mut results: Vec<_> = pods.into_iter().zip(0..).map(track).collect();
        results.sort_by_key(|(position, _)| *position);
        results.into_iter().map(|(_, result)| result).collect()
    }

    /// Tracks a static pod under its local UID. Its status goes to the mirror pod of the same
    /// namespace and name: it waits while there is none, and is sent again to a new one. The writer
    /// neither creates nor deletes mirrors. An earlier static pod of that name is forgotten.
    ///
    /// # Errors
    ///
    /// As [`track`](Self::track).
    pub fn track_static(&self, pod: &Pod) -> Result<PodHandle, Error> {
        self.track_as(pod, Tracking { is_static: true, ..self.tracking() })
    }

    /// The handle of the tracked pod with this UID. A mirror's UID finds its static pod.
    pub fn get(&self, uid: &str) -> Option<PodHandle> {
        self.index.get(uid).map(|handle| self.pod_handle(handle))
    }

    /// The handle of the tracked pod with this name; of the newest, if an old one is still tracked.
    pub fn get_by_name(&self, namespace: &str, name: &str) -> Option<PodHandle> {
        self.index.find(namespace, name).map(|handle| self.pod_handle(handle))
    }

    /// The handles of all tracked pods.
    pub fn pods(&self) -> Vec<PodHandle> {
        let handles = self.engine.handles().into_iter().map(|handle| self.pod_handle(handle));
        handles.filter(PodHandle::is_tracked).collect()
    }

    /// [Forgets](PodHandle::forget) every pod but those with these UIDs, and the static pods of
    /// mirrors with these UIDs.
    pub fn keep_only<S: AsRef<str>>(&self, uids: impl IntoIterator<Item = S>) {
        let listed = uids.into_iter().filter_map(|uid| self.get(uid.as_ref()));
        let kept: HashSet<_> = listed.map(|pod| pod.id().uid.clone()).collect();
        self.pods().iter().filter(|pod| !kept.contains(&pod.id().uid)).for_each(PodHandle::forget);
    }

    /// A new feed, for the events of one watch. See [`Config::for_feeds`].
    pub fn feed(&self) -> Feed {
        let timeline = &self.link.timeline;
        self.link.feeds.open(Source::feed(&self.index, timeline.clone()), timeline.clone())
    }

    /// Changes the budget from now on.
    ///
    /// # Errors
    ///
    /// If the budget makes no sense. The old one then stands.
    pub fn set_budget(&self, budget: Budget) -> Result<(), ConfigError> {
        self.engine.set_budget(budget)
    }

    /// Sends through `transport` from now on, and opens the writer's own watch again on it.
    /// Requests that are under way end on the old one. It must lead to the same cluster.
    pub fn set_transport(&self, transport: Transport) {
        self.link.api.replace_transport(transport);
    }

    /// A snapshot of the writer. It visits every pod.
    pub fn stats(&self) -> Stats {
        self.link.stats(self.engine.stats())
    }

    /// Waits up to `deadline` for everything published so far, and returns the pods whose latest
    /// status is not stored.
    ///
    /// It ends each pod's backoff once. The budget and a pause that the server asked for still hold.
    /// Any executor may await it.
    pub async fn flush(&self, deadline: Duration) -> Vec<Unconfirmed> {
        self.explain(self.engine.flush(deadline).await)
    }

    /// Refuses new statuses, [flushes](Self::flush), and stops.
    pub async fn shutdown(&self, deadline: Duration) -> Vec<Unconfirmed> {
        let unconfirmed = self.explain(self.engine.shutdown(deadline).await);
        self.stop();
        unconfirmed
    }

    fn explain(&self, unconfirmed: Vec<engine::Unconfirmed<PodKey>>) -> Vec<Unconfirmed> {
        let explain = |engine::Unconfirmed { key, error }: engine::Unconfirmed<PodKey>| {
            Unconfirmed { error: key.explain(error), pod: key.identity.id.clone() }
        };
        let mut report: Vec<_> = unconfirmed.into_iter().map(explain).collect();
        report.sort_by(|a, b| a.pod.cmp(&b.pod));
        report
    }

    fn tracking(&self) -> Tracking {
        Tracking {
            is_static: false,
            first_seen: self.link.config.now(),
            placement: Placement::default(),
        }
    }

    fn track_as(&self, pod: &Pod, tracking: Tracking) -> Result<PodHandle, Error> {
        track(&self.index, &self.link, &self.group, pod, tracking)
            .map(|handle| self.pod_handle(handle))
    }

    fn pod_handle(&self, handle: Handle) -> PodHandle {
        PodHandle { handle, index: Arc::downgrade(&self.index) }
    }

    fn stop(&self) {
        self.watch.iter().for_each(AbortHandle::abort);
        self.engine.stop();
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
        f.debug_struct("Writer").field("config", &self.link.config).finish_non_exhaustive()
    }
}
