//! The task of one pod. It carries out its planner's steps, and brings back the answers.
//!
//! The calls of a pod run side by side within this task, and pods share nothing. So a call that
//! hangs holds up neither another pod nor this pod's timers.

use super::calls::{attempt, catch_panic, limit, retry, warn_if_slow};
use super::container_status;
use super::planner::{HookKind, Input, Now, Planner, ProbeKind, Step};
use super::runtime::{ProbeResult, RunId, Runtime, Signal};
use crate::{Error, EventType, PodHandle, Ticket, lock};
use futures_util::future::{AbortHandle, BoxFuture, abortable};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::{Container, LifecycleHandler, Probe};
use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::{Duration, SystemTime};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout, timeout_at};

/// How long a removed static pod waits for its mirror pod on the API server to show that the pod
/// has ended.
const MIRROR_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(super) struct WallClock(pub(super) Arc<dyn Fn() -> SystemTime + Send + Sync>);

impl WallClock {
    pub(super) fn now(&self) -> Now {
        Now { instant: Instant::now().into_std(), wall: self.0() }
    }
}

/// What the supervisor tells a pod's task. An `Input` is boxed because each pod's channel allocates
/// room for 32 messages at a time.
pub(super) enum Message {
    Input(Box<Input>),
    /// The task drops this sender once the pod has finished.
    NotifyWhenFinished(mpsc::Sender<()>),
}

/// The containers whose status says that they are being started, and which wait for the API server
/// to store that status.
///
/// If the agent exited now, its next process would read that status and count the container as
/// lost, although the container never ran. So when the supervisor is dropped, it reports these
/// containers as merely waiting again, in time for the writer's last flush.
#[derive(Clone, Default)]
pub(super) struct UnstoredStarts(Arc<Mutex<BTreeSet<String>>>);

impl UnstoredStarts {
    pub(super) fn withdraw(&self, handle: &PodHandle) {
        let names = std::mem::take(&mut *lock(&self.0));
        for name in names {
            let container = Container { name, ..Container::default() };
            let status = container_status::current(&handle.status(), &container);
            _ = handle.report([container_status::waiting(&status, "ContainerCreating", None)]);
        }
    }
}

/// Identifies a call that can be cancelled. A pod has at most one call under way for each key.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum CallKey {
    /// The pod's admission, or the start or stop of its sandbox.
    Pod,
    /// The start or a hook of the container of this name, or the write that its start waits for.
    Container(String),
    /// A probe of the container of this name.
    Probe(String, ProbeKind),
}

pub(super) struct Worker<R> {
    runtime: Arc<R>,
    planner: Planner,
    /// `None` for an orphan, which is what the runtime still has of a pod that no longer exists.
    handle: Option<PodHandle>,
    clock: WallClock,
    /// The calls that are under way. A call that was cancelled, or needs no answer, gives `None`.
    calls: FuturesUnordered<BoxFuture<'static, Option<Input>>>,
    /// The latest call for each key, so that the call can be dropped when its answer is no longer
    /// needed.
    cancellable: BTreeMap<CallKey, AbortHandle>,
    pub(super) unstored_starts: UnstoredStarts,
    /// The senders from `Message::NotifyWhenFinished`, which are dropped when the pod finishes.
    waiting_for_finish: Vec<mpsc::Sender<()>>,
    /// Whether the pod no longer exists, so that the runtime can remove it once it has finished.
    is_gone: bool,
}

impl<R: Runtime> Worker<R> {
    pub(super) fn new(
        runtime: Arc<R>,
        planner: Planner,
        handle: Option<PodHandle>,
        clock: WallClock,
    ) -> Self {
        Self {
            runtime,
            planner,
            is_gone: handle.is_none(),
            handle,
            clock,
            calls: FuturesUnordered::new(),
            cancellable: BTreeMap::new(),
            unstored_starts: UnstoredStarts::default(),
            waiting_for_finish: Vec::new(),
        }
    }

    /// Returns once the pod has finished, no longer exists, and has been removed from the runtime.
    pub(super) async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Message>) {
        loop {
            let next = self.carry_out_plan();
            if self.planner.is_finished() {
                self.waiting_for_finish.clear();
                if self.is_gone {
                    break;
                }
            }
            let input = poll_fn(|context| self.poll_input(&mut inbox, context));
            let input = match next {
                Some(next) => timeout_at(next, input).await.ok().flatten(),
                None => input.await,
            };
            if let Some(input) = input {
                self.is_gone |= matches!(input, Input::Gone | Input::Stop);
                if let Input::Exited(run, _) = &input {
                    self.cancel_probes(run);
                }
                self.planner.handle(input, self.clock.now());
            }
        }
        drop(inbox);
        self.calls.clear();
        let uid = self.pod_uid();
        let remove =
            retry(|| limit(self.runtime.remove(&uid)), self.warning(None, "FailedKillPod"));
        Box::pin(remove).await;
        if let Some(handle) = self.handle.filter(PodHandle::is_static) {
            _ = timeout(MIRROR_TIMEOUT, handle.finish()).await;
            handle.forget();
        }
    }

    /// The supervisor's messages come first, so that the planner sees an eviction before any exit
    /// that follows the eviction.
    fn poll_input(
        &mut self,
        inbox: &mut mpsc::UnboundedReceiver<Message>,
        context: &mut std::task::Context<'_>,
    ) -> Poll<Option<Input>> {
        match inbox.poll_recv(context) {
            Poll::Ready(Some(Message::Input(input))) => Poll::Ready(Some(*input)),
            Poll::Ready(Some(Message::NotifyWhenFinished(sender))) => {
                self.waiting_for_finish.push(sender);
                Poll::Ready(None)
            }
            _ => match self.calls.poll_next_unpin(context) {
                Poll::Ready(Some(answer)) => Poll::Ready(answer),
                _ => Poll::Pending,
            },
        }
    }

    /// Begins every step that is due, and returns when to plan again.
    fn carry_out_plan(&mut self) -> Option<Instant> {
        let plan = self.planner.plan(self.clock.now());
        let mut report_ticket = None;
        let mut runs_to_store = Vec::new();
        for step in plan.steps {
            match step {
                Step::Report(report) => report_ticket = self.write(|handle| handle.report(*report)),
                Step::AwaitStored(run) => runs_to_store.push(run),
                Step::SetReady(id, ready) => {
                    self.write(|handle| Ok(handle.set_container_ready(&id, ready)));
                }
                Step::Fail { reason, message } => {
                    self.write(|handle| handle.fail(&reason, &message));
                }
                Step::Evict(eviction) => {
                    self.write(|handle| handle.evict(&eviction.reason, &eviction.message));
                }
                Step::Finish => {
                    self.write(|handle| Ok(handle.finish()));
                }
                Step::Event { container, type_, reason, message } => {
                    record(self.handle.as_ref(), container.as_deref(), type_, &reason, &message);
                }
                Step::Cancel(run) => {
                    lock(&self.unstored_starts.0).remove(&run.container);
                    self.cancel(&CallKey::Container(run.container));
                }
                Step::Admit => self.admit(),
                Step::StartSandbox => self.start_sandbox(),
                Step::StopSandbox => self.stop_sandbox(),
                Step::Start(run, container) => self.start(run, container),
                Step::Hook(run, container, kind, hook) => self.hook(run, container, kind, hook),
                Step::Wait(run) => self.wait(run),
                Step::Signal(run, signal) => self.signal(run, signal),
                Step::Probe { run, container, kind, probe, timeout } => {
                    self.probe(run, container, kind, probe, timeout);
                }
            }
        }
        if !runs_to_store.is_empty() {
            self.await_stored(runs_to_store, report_ticket.unwrap_or(Err(Error::Gone)));
        }
        plan.next.map(Instant::from_std)
    }

    /// Makes a call on the pod's handle, and logs a status that the handle refuses. The call's
    /// other errors say that the pod or the writer is gone, which the supervisor learns anyway.
    fn write(
        &self,
        call: impl FnOnce(&PodHandle) -> Result<Ticket, Error>,
    ) -> Option<Result<Ticket, Error>> {
        let handle = self.handle.as_ref()?;
        let result = call(handle);
        if let Err(Error::Refused(refusal)) = &result {
            tracing::warn!(pod = %handle.id(), %refusal, "the supervisor's status was refused");
        }
        Some(result)
    }

    /// Answers each run with `Input::Stored` once `ticket` says whether the API server has stored
    /// the report. One report can announce several starts, as when two ephemeral containers are
    /// added together.
    fn await_stored(&mut self, runs: Vec<RunId>, ticket: Result<Ticket, Error>) {
        let stored = async { ticket?.await }.shared();
        for run in runs {
            let (stored, unstored) = (stored.clone(), self.unstored_starts.clone());
            lock(&unstored.0).insert(run.container.clone());
            self.begin_cancellable(CallKey::Container(run.container.clone()), async move {
                let result = stored.await.map_err(|error| error.to_string());
                let was_withdrawn = !lock(&unstored.0).remove(&run.container);
                if was_withdrawn {
                    // The supervisor was dropped, and has reported the container as merely waiting,
                    // so the container must not start. This task is about to be dropped.
                    std::future::pending::<()>().await;
                }
                Input::Stored(run, result)
            });
        }
    }

    fn admit(&mut self) {
        let (runtime, pod) = (self.runtime.clone(), self.planner.pod().clone());
        let warn = self.warning(None, "FailedSync");
        self.begin_cancellable(CallKey::Pod, async move {
            let call = || limit(async { Ok(runtime.admit(&pod).await) });
            Input::Admission(retry(call, warn).await)
        });
    }

    fn start_sandbox(&mut self) {
        let (runtime, pod) = (self.runtime.clone(), self.planner.pod().clone());
        let warn = self.warning(None, "FailedCreatePodSandBox");
        self.begin_cancellable(CallKey::Pod, async move {
            Input::SandboxStarted(retry(|| limit(runtime.start_sandbox(&pod)), warn).await)
        });
    }

    fn stop_sandbox(&mut self) {
        let (runtime, uid) = (self.runtime.clone(), self.pod_uid());
        let warn = self.warning(None, "FailedKillPod");
        self.begin_cancellable(CallKey::Pod, async move {
            retry(|| limit(runtime.stop_sandbox(&uid)), warn).await;
            Input::SandboxStopped
        });
    }

    fn start(&mut self, run: RunId, container: Arc<Container>) {
        let (runtime, pod) = (self.runtime.clone(), self.planner.pod().clone());
        let warn = self.warning(Some(&run), "Failed");
        self.begin_cancellable(CallKey::Container(run.container.clone()), async move {
            let call = catch_panic(async { runtime.start(&run, &pod, &container).await });
            match warn_if_slow(call, &warn).await {
                Ok(answer) => Input::Started(run, answer),
                Err(panic) => {
                    warn(&panic);
                    Input::StartAbandoned(run)
                }
            }
        });
    }

    fn hook(
        &mut self,
        run: RunId,
        container: Arc<Container>,
        kind: HookKind,
        hook: Box<LifecycleHandler>,
    ) {
        let runtime = self.runtime.clone();
        let warn = self.warning(Some(&run), "FailedSync");
        self.begin_cancellable(CallKey::Container(run.container.clone()), async move {
            let result = if let Some(action) = &hook.sleep {
                sleep(Duration::from_secs(action.seconds.try_into().unwrap_or(0))).await;
                Ok(())
            } else {
                let call = attempt(async { runtime.hook(&run, &container, &hook).await });
                warn_if_slow(call, |why| warn(&format!("{kind}Hook: {why}"))).await
            };
            Input::HookEnded(run, kind, result)
        });
    }

    fn wait(&mut self, run: RunId) {
        let (runtime, warn) = (self.runtime.clone(), self.warning(Some(&run), "FailedSync"));
        self.calls.push(Box::pin(async move {
            let exit = retry(|| runtime.wait(&run), warn).await;
            Some(Input::Exited(run, exit))
        }));
    }

    /// A signal that fails is not repeated here. The planner repeats `Signal::Kill` until the
    /// container exits.
    fn signal(&mut self, run: RunId, signal: Signal) {
        let (runtime, warn) = (self.runtime.clone(), self.warning(Some(&run), "FailedKillPod"));
        self.calls.push(Box::pin(async move {
            let call = limit(async { runtime.signal(&run, signal).await });
            if let Err(why) = attempt(call).await {
                warn(&why);
            }
            None
        }));
    }

    fn probe(
        &mut self,
        run: RunId,
        container: Arc<Container>,
        kind: ProbeKind,
        probe: Arc<Probe>,
        allowed: Duration,
    ) {
        let runtime = self.runtime.clone();
        self.begin_cancellable(CallKey::Probe(run.container.clone(), kind), async move {
            let call = attempt(async { runtime.probe(&run, &container, &probe).await });
            let result = match timeout(allowed, call).await {
                Ok(result) => result,
                Err(_) => Ok(ProbeResult::Failure(format!("timed out after {allowed:?}"))),
            };
            Input::Probed(run, kind, result)
        });
    }

    /// Begins a call, and drops the previous one with the same key.
    fn begin_cancellable(
        &mut self,
        key: CallKey,
        call: impl Future<Output = Input> + Send + 'static,
    ) {
        let (call, handle) = abortable(call);
        if let Some(previous) = self.cancellable.insert(key, handle) {
            previous.abort();
        }
        self.calls.push(Box::pin(call.map(Result::ok)));
    }

    fn cancel(&mut self, key: &CallKey) {
        if let Some(call) = self.cancellable.remove(key) {
            call.abort();
        }
    }

    /// A probe that hangs would otherwise outlive its container by up to its `timeoutSeconds`.
    fn cancel_probes(&mut self, run: &RunId) {
        for kind in [ProbeKind::Startup, ProbeKind::Readiness, ProbeKind::Liveness] {
            self.cancel(&CallKey::Probe(run.container.clone(), kind));
        }
    }

    /// A function that shows a runtime's trouble in the log and in a Warning Event with this
    /// reason.
    fn warning(
        &self,
        run: Option<&RunId>,
        reason: &'static str,
    ) -> impl Fn(&str) + Send + Sync + use<R> {
        let (handle, uid) = (self.handle.clone(), self.pod_uid());
        let container = run.map(|run| run.container.clone());
        move |message| {
            tracing::warn!(pod_uid = uid, container, reason, "{message}");
            record(handle.as_ref(), container.as_deref(), EventType::Warning, reason, message);
        }
    }

    fn pod_uid(&self) -> String {
        self.planner.pod().metadata.uid.clone().unwrap_or_default()
    }
}

fn record(
    handle: Option<&PodHandle>,
    container: Option<&str>,
    type_: EventType,
    reason: &str,
    message: &str,
) {
    match (handle, container) {
        (Some(handle), Some(name)) => handle.container_event(name, type_, reason, message),
        (Some(handle), None) => handle.event(type_, reason, message),
        (None, _) => {}
    }
}
