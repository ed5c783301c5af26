//! Follows a node's pods, and keeps one task for each.
//!
//! At the start, the runtime lists the containers that an earlier process of the agent left. Each
//! pod claims its own containers when it gets its task. Containers that no pod claims are orphans,
//! and are stopped.

use super::calls::{limit, retry};
use super::control::{Command, Control};
use super::planner::{Eviction, Input, Planner, Settings};
use super::runtime::{Inventory, Rejection, Runtime};
use super::worker::{Message, UnstoredStarts, WallClock, Worker};
use crate::status::{Action, action_for};
use crate::{ConfigError, Error, EventType, Node, PodEvent, PodEvents, PodHandle, Writer};
use futures_util::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::Pod;
use std::collections::BTreeMap;
use std::fmt;
use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

/// The priority of the class `system-cluster-critical`. In a shutdown of the node, pods with this
/// priority or a higher one are stopped last.
const CRITICAL_PRIORITY: i32 = 2_000_000_000;

/// Runs the pods of one node on a [`Runtime`], and reports them through the writer.
///
/// ```no_run
/// use podstatus::supervisor::{Runtime, Supervisor};
/// use podstatus::Writer;
/// use std::time::Duration;
///
/// # async fn agent(writer: Writer, runtime: impl Runtime, power_button: impl Future<Output = ()>) -> Result<(), podstatus::ConfigError> {
/// let supervisor = Supervisor::new(&writer, runtime);
/// let control = supervisor.control();
/// let shut_down = async {
///     power_button.await;
///     control.shut_down_node(Duration::from_secs(20), Duration::from_secs(10)).await;
/// };
/// tokio::select! {
///     result = supervisor.run() => result?,
///     () = shut_down => {}
/// }
/// writer.shutdown(Duration::from_secs(5)).await;
/// # Ok(())
/// # }
/// ```
pub struct Supervisor<'a, R> {
    events: Result<PodEvents, ConfigError>,
    control: Control,
    dispatcher: Dispatcher<'a, R>,
}

/// Passes each event and command on to the task of the pod that it is about.
struct Dispatcher<'a, R> {
    source: Source<'a>,
    runtime: Arc<R>,
    settings: Settings,
    clock: WallClock,
    commands: mpsc::UnboundedReceiver<Command>,
    /// Each task returns its pod's UID.
    tasks: JoinSet<String>,
    /// The pods that have a task, by UID.
    pods: BTreeMap<String, Supervised>,
    /// What the runtime has recovered of pods that have no task yet.
    unclaimed: Inventory,
    /// By namespace and name.
    static_pods: BTreeMap<(Option<String>, Option<String>), StaticPod>,
    /// Evictions of pods that have no task yet, by UID. The field is `None` once the pods have been
    /// listed. From then on, an unknown UID belongs to no pod.
    early_evictions: Option<BTreeMap<String, Eviction>>,
    is_shutting_down: bool,
}

#[derive(Clone, Copy)]
enum Source<'a> {
    Writer(&'a Writer),
    Node(&'a Node),
}

/// What the dispatcher keeps of a pod that has a task.
struct Supervised {
    inbox: mpsc::UnboundedSender<Message>,
    /// Whether the pod is stopped last in a shutdown: it is static, or has a critical priority.
    is_critical: bool,
    /// Whether the task was told that the pod no longer exists.
    is_gone: bool,
    /// The pod's latest version, if the pod has come back after `is_gone` was set, as after a
    /// restore of etcd. The pod gets a new task when the old task has ended.
    restored: Option<Box<Pod>>,
    handle: Option<PodHandle>,
    unstored_starts: UnstoredStarts,
}

impl Drop for Supervised {
    fn drop(&mut self) {
        if let Some(handle) = &self.handle {
            self.unstored_starts.withdraw(handle);
        }
    }
}

#[derive(Default)]
struct StaticPod {
    /// The manifest that is to run under this name.
    wanted: Option<Pod>,
    /// The UID and the manifest of the pod that has a task.
    running: Option<(String, Pod)>,
}

/// What wakes the supervisor.
enum Wakeup {
    Command(Command),
    TaskEnded(String),
    Event(PodEvent),
}

impl<'a, R: Runtime> Supervisor<'a, R> {
    /// A supervisor for the node that `writer` is [for](crate::Config::for_node).
    ///
    /// Create the supervisor right after the writer. The supervisor reads [`Writer::pod_events`],
    /// and if it subscribes late, the writer must list the pods again.
    pub fn new(writer: &'a Writer, runtime: R) -> Self {
        Self::with(Source::Writer(writer), writer.pod_events(), runtime)
    }

    /// A supervisor for one of a writer's many nodes. Each supervisor needs a runtime of its own,
    /// since it stops every container that [`Runtime::recover`] lists for a pod that is not on its
    /// node.
    pub fn for_node(node: &'a Node, runtime: R) -> Self {
        Self::with(Source::Node(node), node.pod_events(), runtime)
    }

    fn with(source: Source<'a>, events: Result<PodEvents, ConfigError>, runtime: R) -> Self {
        let (control, commands) = mpsc::unbounded_channel();
        let dispatcher = Dispatcher {
            source,
            settings: Settings { keeps_records: runtime.keeps_records(), ..Settings::default() },
            runtime: Arc::new(runtime),
            clock: WallClock(Arc::new(SystemTime::now)),
            commands,
            tasks: JoinSet::new(),
            pods: BTreeMap::new(),
            unclaimed: Inventory::new(),
            static_pods: BTreeMap::new(),
            early_evictions: Some(BTreeMap::new()),
            is_shutting_down: false,
        };
        Self { events, control: Control(control), dispatcher }
    }

    /// The longest wait before a container is restarted. The default is the kubelet's, five
    /// minutes, and a value below one second is raised to one second.
    #[must_use]
    pub fn max_restart_delay(mut self, delay: Duration) -> Self {
        self.dispatcher.settings.max_restart_delay = delay;
        self
    }

    /// Where the times in statuses come from, as with [`Config::clock`](crate::Config::clock). This
    /// setting is for tests on a paused clock. Timers always follow tokio's clock.
    #[must_use]
    pub fn clock(mut self, clock: impl Fn() -> SystemTime + Send + Sync + 'static) -> Self {
        self.dispatcher.clock = WallClock(Arc::new(clock));
        self
    }

    /// A handle with which to steer the supervisor while it runs.
    pub fn control(&self) -> Control {
        self.control.clone()
    }

    /// Runs the node's pods until the writer stops, with one tokio task for each.
    ///
    /// When this future returns or is dropped, those tasks end and the containers are left running.
    /// The next supervisor picks the containers up.
    ///
    /// # Errors
    ///
    /// Fails at once if the writer or node does not watch its own pods.
    pub async fn run(self) -> Result<(), ConfigError> {
        self.dispatcher.run(self.events?).await;
        Ok(())
    }
}

impl<R: Runtime> Dispatcher<'_, R> {
    async fn run(mut self, mut events: PodEvents) {
        let runtime = self.runtime.clone();
        let warn = |why: &str| tracing::warn!("cannot recover the runtime's containers: {why}");
        self.unclaimed = retry(|| limit(runtime.recover()), warn).await;

        while let Some(wakeup) = poll_fn(|context| self.poll_wakeup(&mut events, context)).await {
            match wakeup {
                Wakeup::Command(command) => self.handle_command(command),
                Wakeup::TaskEnded(uid) => self.task_ended(&uid),
                Wakeup::Event(PodEvent::Changed(pod)) => {
                    // A writer that is shutting down tracks no more pods. If we went on, the
                    // containers of those pods would stay unclaimed, and be stopped as orphans.
                    if self.changed(pod) == Err(Error::ShutDown) {
                        break;
                    }
                }
                Wakeup::Event(PodEvent::Gone(pod)) => self.gone(&pod.uid),
                Wakeup::Event(PodEvent::Listed) => {
                    self.early_evictions = None;
                    self.stop_orphans();
                }
                // The writer has logged the trouble, and keeps trying.
                Wakeup::Event(PodEvent::Trouble(_)) => {}
            }
            // During a long list the next event is always ready, so let the pods' tasks run too.
            tokio::task::consume_budget().await;
        }
    }

    /// Commands come first, so that static pods claim their containers before orphans are sought.
    fn poll_wakeup(
        &mut self,
        events: &mut PodEvents,
        context: &mut Context<'_>,
    ) -> Poll<Option<Wakeup>> {
        // `poll_recv` returns Pending when this task has used up its tokio budget, even if a
        // command is waiting. `try_recv` ignores that budget.
        if let Poll::Ready(Some(command)) = self.commands.poll_recv(context) {
            return Poll::Ready(Some(Wakeup::Command(command)));
        } else if let Ok(command) = self.commands.try_recv() {
            return Poll::Ready(Some(Wakeup::Command(command)));
        }
        if let Poll::Ready(Some(Ok(uid))) = self.tasks.poll_join_next(context) {
            return Poll::Ready(Some(Wakeup::TaskEnded(uid)));
        }
        events.poll_next_unpin(context).map(|event| event.map(Wakeup::Event))
    }

    fn changed(&mut self, pod: Box<Pod>) -> Result<(), Error> {
        let uid = pod.metadata.uid.clone().unwrap_or_default();
        if let Some(known) = self.pods.get_mut(&uid) {
            if known.is_gone {
                known.restored = Some(pod);
            } else {
                self.send(&uid, Input::Changed(pod));
            }
        } else if action_for(&pod) != Action::Ignore {
            let handle = match self.source {
                Source::Writer(writer) => writer.track(&pod),
                Source::Node(node) => node.track(&pod),
            }?;
            self.supervise(*pod, handle, self.settings);
        }
        Ok(())
    }

    fn gone(&mut self, uid: &str) {
        if let Some(known) = self.pods.get_mut(uid) {
            known.is_gone = true;
            known.restored = None;
        }
        self.send(uid, Input::Gone);
    }

    fn supervise(&mut self, pod: Pod, handle: PodHandle, settings: Settings) {
        let uid = handle.id().uid.clone();
        let priority = pod.spec.as_ref().and_then(|spec| spec.priority);
        let is_critical = handle.is_static() || priority >= Some(CRITICAL_PRIORITY);
        let found = self.unclaimed.remove(&uid).unwrap_or_default();
        let now = self.clock.now();
        let mut planner = Planner::new(pod, &found, settings, now);
        if let Some(eviction) = self.early_evictions.as_mut().and_then(|all| all.remove(&uid)) {
            planner.handle(Input::Evict(eviction), now);
        }
        if self.is_shutting_down {
            let rejection = Rejection::new("NodeShutdown", "the node is shutting down");
            planner.handle(Input::Admission(Err(rejection)), now);
        }
        self.spawn(uid, planner, Some(handle), is_critical);
    }

    /// Stops the containers that are still unclaimed. The list of pods is complete by now, so those
    /// containers belong to no pod.
    fn stop_orphans(&mut self) {
        for (uid, found) in std::mem::take(&mut self.unclaimed) {
            let planner = Planner::for_orphan(&uid, &found, self.clock.now());
            self.spawn(uid, planner, None, false);
        }
    }

    fn spawn(
        &mut self,
        uid: String,
        planner: Planner,
        handle: Option<PodHandle>,
        is_critical: bool,
    ) {
        let (inbox, messages) = mpsc::unbounded_channel();
        let worker = Worker::new(self.runtime.clone(), planner, handle.clone(), self.clock.clone());
        let unstored_starts = worker.unstored_starts.clone();
        let supervised = Supervised {
            inbox,
            is_critical,
            is_gone: handle.is_none(),
            restored: None,
            handle: handle.clone(),
            unstored_starts,
        };
        self.pods.insert(uid.clone(), supervised);
        let work = Box::pin(worker.run(messages));
        self.tasks.spawn(async move {
            if AssertUnwindSafe(work).catch_unwind().await.is_err() {
                // A new task would not know of this pod's containers, and could start them twice.
                let message = "the pod's task panicked; restart the agent";
                tracing::error!(pod_uid = uid, "{message}");
                if let Some(handle) = handle {
                    handle.event(EventType::Warning, "FailedSync", message);
                }
                std::future::pending::<()>().await;
            }
            uid
        });
    }

    fn task_ended(&mut self, uid: &str) {
        if let Some(pod) = self.pods.remove(uid).and_then(|mut ended| ended.restored.take()) {
            // This fails only if the pod has gone again, or the writer has stopped.
            _ = self.changed(pod);
        }
        for pod in self.static_pods.values_mut() {
            pod.running.take_if(|(running, _)| running == uid);
        }
        self.sync_static_pods();
    }

    fn send(&self, uid: &str, input: Input) {
        if let Some(pod) = self.pods.get(uid) {
            _ = pod.inbox.send(Message::Input(Box::new(input)));
        }
    }

    fn handle_command(&mut self, command: Command) {
        match command {
            Command::Evict { pod_uid, eviction } => {
                if self.pods.contains_key(&pod_uid) {
                    self.send(&pod_uid, Input::Evict(eviction));
                } else if let Some(early) = &mut self.early_evictions {
                    early.insert(pod_uid, eviction);
                }
            }
            Command::SetStaticPods(manifests) => {
                for pod in self.static_pods.values_mut() {
                    pod.wanted = None;
                }
                for manifest in manifests {
                    let key = (manifest.metadata.namespace.clone(), manifest.metadata.name.clone());
                    self.static_pods.entry(key).or_default().wanted = Some(manifest);
                }
                self.sync_static_pods();
            }
            Command::ShutDown { is_for_critical_pods, max_grace, finished } => {
                self.is_shutting_down = true;
                let eviction = Eviction {
                    reason: "Terminated".into(),
                    message: "Pod was terminated in response to imminent node shutdown.".into(),
                    max_grace,
                };
                for (uid, pod) in &self.pods {
                    if pod.is_critical == is_for_critical_pods {
                        self.send(uid, Input::Evict(eviction.clone()));
                        _ = pod.inbox.send(Message::NotifyWhenFinished(finished.clone()));
                    }
                }
            }
        }
    }

    /// Stops each static pod whose manifest has changed or gone, and starts each wanted pod whose
    /// name no running static pod has.
    fn sync_static_pods(&mut self) {
        let mut all = std::mem::take(&mut self.static_pods);
        all.retain(|_, pod| pod.wanted.is_some() || pod.running.is_some());
        for StaticPod { wanted, running } in all.values_mut() {
            if let Some((uid, manifest)) = running {
                if wanted.as_ref() != Some(manifest) {
                    self.send(uid, Input::Stop);
                }
            } else if let Some(manifest) = wanted {
                match self.start_static(manifest) {
                    Ok(uid) => *running = uid.map(|uid| (uid, manifest.clone())),
                    Err(error) => {
                        let name = &manifest.metadata.name;
                        tracing::warn!(name, %error, "cannot run a static pod");
                        *wanted = None;
                    }
                }
            }
        }
        self.static_pods = all;
    }

    /// Returns the pod's UID, or `None` if its containers are still being stopped as orphans.
    fn start_static(&mut self, manifest: &Pod) -> Result<Option<String>, Error> {
        let handle = match self.source {
            Source::Writer(writer) => writer.track_static(manifest),
            Source::Node(node) => node.track_static(manifest),
        }?;
        let id = handle.id().clone();
        if self.pods.contains_key(&id.uid) {
            return Ok(None);
        }
        let mut pod = Pod { status: None, ..manifest.clone() };
        pod.metadata.uid = Some(id.uid.clone());
        pod.metadata.namespace = Some(id.namespace);
        self.supervise(pod, handle, Settings { is_static: true, ..self.settings });
        Ok(Some(id.uid))
    }
}

impl<R> fmt::Debug for Supervisor<'_, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Supervisor")
            .field("settings", &self.dispatcher.settings)
            .finish_non_exhaustive()
    }
}
