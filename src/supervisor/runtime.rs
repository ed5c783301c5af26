//! What the supervisor asks of a container runtime, and the answers that it takes.

use k8s_openapi::api::core::v1::{Container, LifecycleHandler, Pod, Probe};
use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::time::SystemTime;

/// Why a call of a [`Runtime`] failed. Its text is shown in a Warning Event of the pod.
pub type RuntimeError = Box<dyn std::error::Error + Send + Sync>;

/// What a runtime has of each pod, by the pod's UID. See [`Runtime::recover`].
pub type Inventory = BTreeMap<String, Vec<Found>>;

/// Runs containers. This trait is the only part of a supervisor that differs between agents.
///
/// Write the methods as `async fn`. Five are required, and the rest have defaults. Images, volumes,
/// networking and isolation are the runtime's business, and the supervisor never looks at them.
///
/// A call that fails, hangs or panics holds up only its own pod, and is shown in that pod's Events.
/// Calls run side by side on the agent's tokio runtime, so move blocking work to `spawn_blocking`.
///
/// # When a call is dropped or repeated
///
/// The supervisor drops a call whose answer it no longer needs, and all calls when it stops. So a
/// container must not live inside the future of `start` or `wait`.
///
/// | Call | It is dropped | After an error or a panic |
/// |---|---|---|
/// | `start` | When its pod is ending and the grace period is over | See [`start`](Self::start) |
/// | `wait` | Only when the supervisor stops | It is repeated |
/// | `probe` | At its timeout, or when its container exits | The result is ignored |
/// | `hook` | When its container exits, or must be stopped | The hook has failed |
/// | `signal` | After two minutes | A kill is repeated every 10 s |
/// | All others | After two minutes | It is repeated, after 1 s at first and 10 s at most |
///
/// # Example
///
/// A runtime whose containers are tasks in the agent's own process, as WebAssembly instances might
/// be. They die with the agent, so it has nothing to recover.
///
/// ```
/// use podstatus::k8s_openapi::api::core::v1::{Container, Pod, Probe};
/// use podstatus::supervisor::{
///     Exit, Inventory, ProbeResult, RunId, Runtime, RuntimeError, Signal, StartError, Started,
/// };
/// use std::collections::HashMap;
/// use std::sync::{Arc, Mutex};
/// use tokio::sync::{Notify, watch};
/// # async fn run_module(_image: &str) -> i32 { 0 }
///
/// #[derive(Clone)]
/// struct Instance {
///     stop: Arc<Notify>,
///     exit_code: watch::Receiver<Option<i32>>,
/// }
///
/// #[derive(Default)]
/// struct Tasks(Mutex<HashMap<RunId, Instance>>);
///
/// impl Tasks {
///     fn get(&self, run: &RunId) -> Option<Instance> {
///         self.0.lock().unwrap().get(run).cloned()
///     }
/// }
///
/// impl Runtime for Tasks {
///     async fn start(&self, run: &RunId, _: &Pod, spec: &Container) -> Result<Started, StartError> {
///         let image = spec.image.clone().ok_or("the container has no image")?;
///         let stop = Arc::new(Notify::new());
///         let (exited, exit_code) = watch::channel(None);
///         self.0.lock().unwrap().insert(run.clone(), Instance { stop: stop.clone(), exit_code });
///         tokio::spawn(async move {
///             let code = tokio::select! {
///                 code = run_module(&image) => code,
///                 () = stop.notified() => 137,
///             };
///             exited.send_replace(Some(code));
///         });
///         Ok(Started::default())
///     }
///
///     // These instances cannot be asked to exit, so either signal ends them at once.
///     async fn signal(&self, run: &RunId, _: Signal) -> Result<(), RuntimeError> {
///         if let Some(instance) = self.get(run) {
///             instance.stop.notify_one();
///         }
///         Ok(())
///     }
///
///     async fn wait(&self, run: &RunId) -> Result<Exit, RuntimeError> {
///         let Some(mut instance) = self.get(run) else { return Ok(Exit::unknown()) };
///         // A task that panics sends no code. An error would say that it still runs.
///         let code = instance.exit_code.wait_for(Option::is_some).await.ok().and_then(|code| *code);
///         self.0.lock().unwrap().remove(run);
///         Ok(code.map_or_else(Exit::unknown, Exit::code))
///     }
///
///     async fn probe(&self, _: &RunId, _: &Container, _: &Probe) -> Result<ProbeResult, RuntimeError> {
///         Err("this runtime makes no probes".into())
///     }
///
///     async fn recover(&self) -> Result<Inventory, RuntimeError> {
///         Ok(Inventory::new())
///     }
/// }
/// ```
pub trait Runtime: Send + Sync + 'static {
    /// Creates and starts a container, and pulls its image first if need be.
    ///
    /// The pod has no `status`. An ephemeral container comes as a [`Container`] of the same name.
    ///
    /// If you return an error, you must leave nothing of `run` running, since the supervisor
    /// neither signals that run nor waits for it. After [`StartError::Waiting`],
    /// [`recover`](Self::recover) must not list the run.
    ///
    /// The call may take as long as it needs. If it panics, or is still not done when the pod's
    /// grace period ends, the supervisor drops it, [kills](Self::signal) `run` and
    /// [waits](Self::wait) for it. A dropped call must not start the container later.
    fn start(
        &self,
        run: &RunId,
        pod: &Pod,
        container: &Container,
    ) -> impl Future<Output = Result<Started, StartError>> + Send;

    /// Sends a signal to a container, and does not wait for it to exit. A container that has exited
    /// or does not exist is not an error.
    fn signal(
        &self,
        run: &RunId,
        signal: Signal,
    ) -> impl Future<Output = Result<(), RuntimeError>> + Send;

    /// Waits until a container has exited. For a container that does not exist, return
    /// [`Exit::unknown`].
    ///
    /// The container may have exited before the call, or have been started by an earlier process of
    /// the agent. Return an error only if you cannot tell whether the container runs. It is then
    /// taken to be still running, and the call is made again.
    fn wait(&self, run: &RunId) -> impl Future<Output = Result<Exit, RuntimeError>> + Send;

    /// Makes one probe. The supervisor applies the probe's delay, period, timeout and thresholds.
    ///
    /// A refused connection or a bad answer is a [`ProbeResult::Failure`]. Return an error only if
    /// the probe could not be made. An error counts neither as a success nor as a failure.
    fn probe(
        &self,
        run: &RunId,
        container: &Container,
        probe: &Probe,
    ) -> impl Future<Output = Result<ProbeResult, RuntimeError>> + Send;

    /// Lists what an earlier process of the agent has left: for each pod that was not
    /// [removed](Self::remove), the latest run of each container, whether it has exited or not.
    /// Earlier runs may be listed too, and are ignored.
    ///
    /// This method is called before any other, and again until it succeeds. A runtime whose
    /// containers die with the agent may return nothing. Every container that still runs must be
    /// listed, or the supervisor might start it a second time. List a pod that has only a sandbox
    /// too, with no runs.
    ///
    /// List only this node's pods: the supervisor stops and removes any listed pod that the node
    /// does not have.
    fn recover(&self) -> impl Future<Output = Result<Inventory, RuntimeError>> + Send;

    /// Runs a `postStart` or `preStop` hook. The supervisor does a `sleep` hook itself.
    ///
    /// By default every hook fails, and a container whose `postStart` hook fails is stopped.
    fn hook(
        &self,
        run: &RunId,
        container: &Container,
        hook: &LifecycleHandler,
    ) -> impl Future<Output = Result<(), RuntimeError>> + Send {
        let _ = (run, container, hook);
        async { Err("this runtime does not run hooks".into()) }
    }

    /// Says whether this node will run the pod. A rejected pod becomes Failed.
    ///
    /// After a restart of the agent, this method is called again for each pod that has not ended.
    /// If it then rejects a pod, that pod's containers are stopped. By default every pod is
    /// admitted.
    fn admit(&self, pod: &Pod) -> impl Future<Output = Result<(), Rejection>> + Send {
        let _ = pod;
        async { Ok(()) }
    }

    /// Makes sure that the pod has what its containers share, such as its network and volumes.
    ///
    /// This method is called before the first container starts, before a start that follows an
    /// exit, and after a restart of the agent. If the sandbox is there already, just describe it.
    /// If making the sandbox can take over two minutes, as booting a virtual machine might, do that
    /// in a task that the next call can wait for.
    fn start_sandbox(
        &self,
        pod: &Pod,
    ) -> impl Future<Output = Result<PodSandbox, RuntimeError>> + Send {
        let _ = pod;
        async { Ok(PodSandbox::default()) }
    }

    /// Releases the sandbox of a pod whose containers have all stopped for good. The pod might have
    /// no sandbox. The pod's deletion is not completed until this call has succeeded.
    fn stop_sandbox(&self, pod_uid: &str) -> impl Future<Output = Result<(), RuntimeError>> + Send {
        let _ = pod_uid;
        async { Ok(()) }
    }

    /// Deletes all that is left of a pod that has stopped and no longer exists, such as its logs
    /// and the records of its runs. There might be nothing to delete.
    fn remove(&self, pod_uid: &str) -> impl Future<Output = Result<(), RuntimeError>> + Send {
        let _ = pod_uid;
        async { Ok(()) }
    }

    /// Whether [`recover`](Self::recover) lists every container that [`start`](Self::start) may
    /// have started, even after a crash at any moment or a power cut. The default is false.
    ///
    /// Return true only if `start` has synced a record of the run to disk before the container
    /// begins, and only [`remove`](Self::remove) deletes a container's latest record.
    ///
    /// Without such records, a container that must not run twice starts only after the API server
    /// has stored that it is being started. With them, the supervisor skips that wait. That saves a
    /// request, and lets such a container start while the server is out of reach.
    fn keeps_records(&self) -> bool {
        false
    }
}

/// Names one run of one container. It is shown as `POD_UID/CONTAINER/RESTART_COUNT`.
///
/// The supervisor chooses the name before the start, so it can ask about a container whose start
/// never answered. A start that ends in [`StartError::Waiting`] is tried again under the same name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RunId {
    /// The pod's UID.
    pub pod_uid: String,
    /// The container's name.
    pub container: String,
    /// How many runs of this container came before.
    pub restart_count: i32,
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.pod_uid, self.container, self.restart_count)
    }
}

/// What a runtime may tell of a container that it has started. The default tells nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Started {
    /// The status's `containerID`, such as `containerd://5f3a`. Each run needs its own ID. If this
    /// is `None`, an ID is made from the [`RunId`].
    pub container_id: Option<String>,
    /// The status's `imageID`.
    pub image_id: Option<String>,
}

/// Why a container was not started.
///
/// `?` turns any other error into [`Failed`](Self::Failed), which ends a pod whose restart policy
/// is Never. So map trouble that may pass, such as a failed download, to
/// [`Waiting`](Self::Waiting).
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StartError {
    /// The container could not be created, and a later attempt may succeed. The container waits
    /// with this reason, and is tried again whatever its restart policy.
    Waiting {
        /// The `reason` of its waiting state, such as `ErrImagePull` or
        /// `CreateContainerConfigError`.
        reason: String,
        /// What went wrong.
        message: String,
    },
    /// The container's command could not be run. This counts as a run that exited with code 128 and
    /// the reason `StartError`, so the restart policy applies.
    Failed(String),
}

impl StartError {
    /// See [`Waiting`](Self::Waiting).
    pub fn waiting(reason: impl Into<String>, message: impl Into<String>) -> Self {
        Self::Waiting { reason: reason.into(), message: message.into() }
    }
}

impl<E: Into<RuntimeError>> From<E> for StartError {
    fn from(error: E) -> Self {
        Self::Failed(error.into().to_string())
    }
}

/// How to stop a container.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// Ask the container to exit: SIGTERM, or the container's own stop signal.
    Terminate,
    /// End the container now, with all its processes: SIGKILL.
    Kill,
}

/// How a container ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exit {
    /// Its exit code. For a process that a signal ended, that is 128 plus the signal's number.
    pub code: i32,
    /// A word such as `OOMKilled`. If this is `None`, the reason is `Completed` or `Error`.
    pub reason: Option<String>,
    /// Its [termination message](crate::status::termination_message).
    pub message: Option<String>,
    /// When the container ended, if that was not just now.
    pub finished_at: Option<SystemTime>,
}

impl Exit {
    /// An exit with this code, just now.
    pub fn code(code: i32) -> Self {
        Self { code, reason: None, message: None, finished_at: None }
    }

    /// The container is gone, and nobody saw how it ended. As with the kubelet, that is exit code
    /// 137 with the reason `ContainerStatusUnknown`.
    pub fn unknown() -> Self {
        Self {
            reason: Some("ContainerStatusUnknown".into()),
            message: Some("The container is gone, and its exit code is not known".into()),
            ..Self::code(137)
        }
    }
}

/// The answer to one probe.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ProbeResult {
    /// The probe passed.
    Success,
    /// The probe failed. The text is shown in the `Unhealthy` Event.
    Failure(String),
}

/// A container that an earlier process of the agent started.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Found {
    /// The run's name, as it was given to [`Runtime::start`].
    pub run: RunId,
    /// What `start` returned for this run.
    pub started: Started,
    /// When the container started.
    pub started_at: SystemTime,
    /// How the container ended, or `None` if it still runs.
    pub exit: Option<Exit>,
}

/// What a runtime may tell of a pod's sandbox. The default tells nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodSandbox {
    /// The pod's addresses, the primary one first.
    pub pod_ips: Vec<IpAddr>,
    /// The node's addresses, the primary one first.
    pub host_ips: Vec<IpAddr>,
    /// When the sandbox was made. Give this time if a sandbox can be lost, as in a reboot: init
    /// containers that ran in an earlier sandbox are then run again.
    ///
    /// Store the time with the sandbox, and return the same time on every call. A different time
    /// means a new sandbox, and containers that began before that time are stopped and restarted.
    /// The time is compared with the containers' start times, so take it from the agent's clock.
    pub created_at: Option<SystemTime>,
}

/// Why the node will not run a pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejection {
    /// The pod's `status.reason`: a word such as `OutOfmemory`.
    pub reason: String,
    /// What is wrong. The pod's `status.message` is "Pod was rejected: " followed by this text.
    pub message: String,
}

impl Rejection {
    /// A rejection with this reason and message.
    pub fn new(reason: impl Into<String>, message: impl Into<String>) -> Self {
        Self { reason: reason.into(), message: message.into() }
    }
}
