//! What the supervisor asks of a container runtime, and the answers that it takes.

use k8s_openapi::api::core::v1::{Container, LifecycleHandler, Pod, Probe};
use std::collections::BTreeMap;
use std::fmt;
use std::time::SystemTime;

/// Why a call of a [`Runtime`] failed. Its text is shown in a Warning Event of the pod.
pub type RuntimeError = Box<dyn std::error::Error + Send + Sync>;

/// What a runtime has of each pod, by the pod's UID. See [`Runtime::recover`].
pub type Inventory = BTreeMap<String, Vec<Found>>;

/// Runs containers. This is all that is particular to one kind of agent.
///
/// Write the methods as `async fn`. Five are required, and the rest have defaults. Images, volumes,
/// networking and isolation are the runtime's business, and the supervisor never looks at them.
///
/// A call that fails, hangs or panics holds up only its own pod, and is shown in that pod's Events.
/// Calls run on the agent's tokio runtime, so move blocking work to `spawn_blocking`. The supervisor
/// drops a call whose answer it no longer needs, such as a probe that has passed its timeout.
pub trait Runtime: Send + Sync + 'static {
    /// Creates and starts a container, and pulls its image first if need be.
    ///
    /// The pod has no `status`. An ephemeral container comes as a [`Container`] of the same name.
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
    /// or does not exist is no error.
    fn signal(
        &self,
        run: &RunId,
        signal: Signal,
    ) -> impl Future<Output = Result<(), RuntimeError>> + Send;

    /// Waits until a container has exited. For one that does not exist, return [`Exit::unknown`].
    ///
    /// After an error the container is taken to be still running, and the call is made again.
    fn wait(&self, run: &RunId) -> impl Future<Output = Result<Exit, RuntimeError>> + Send;

    /// Makes one probe. The supervisor applies its delay, period, timeout and thresholds.
    ///
    /// Return an error only if the probe could not be made. That counts neither for the container
    /// nor against it.
    fn probe(
        &self,
        run: &RunId,
        container: &Container,
        probe: &Probe,
    ) -> impl Future<Output = Result<ProbeResult, RuntimeError>> + Send;

    /// Lists what an earlier process of the agent has left: for each pod that was not
    /// [removed](Self::remove), the latest run of each container, whether it has exited or not.
    ///
    /// It is called before anything else, and again until it succeeds. A runtime whose containers
    /// die with the agent may return nothing. Every container that still runs must be listed.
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
    /// After a restart of the agent it is asked again about each pod that has not ended, and the
    /// containers of one that it then rejects are stopped. By default every pod is admitted.
    fn admit(&self, pod: &Pod) -> impl Future<Output = Result<(), Rejection>> + Send {
        let _ = pod;
        async { Ok(()) }
    }

    /// Makes sure that the pod has what its containers share, such as its network and volumes.
    ///
    /// It is called before the first container starts, before a start that follows an exit, and
    /// after a restart of the agent. If the sandbox is there already, just describe it.
    fn start_sandbox(
        &self,
        pod: &Pod,
    ) -> impl Future<Output = Result<PodSandbox, RuntimeError>> + Send {
        let _ = pod;
        async { Ok(PodSandbox::default()) }
    }

    /// Releases the sandbox of a pod whose containers have all stopped for good. The pod may have
    /// none. Its deletion is not completed until this has succeeded.
    fn stop_sandbox(&self, pod_uid: &str) -> impl Future<Output = Result<(), RuntimeError>> + Send {
        let _ = pod_uid;
        async { Ok(()) }
    }

    /// Deletes all that is left of a pod that has stopped and no longer exists, such as its logs and
    /// the records of its runs. There may be nothing.
    fn remove(&self, pod_uid: &str) -> impl Future<Output = Result<(), RuntimeError>> + Send {
        let _ = pod_uid;
        async { Ok(()) }
    }

    /// Whether [`recover`](Self::recover) lists every container that [`start`](Self::start) may have
    /// started, even after a crash at any moment or a power cut. By default it is not relied on.
    ///
    /// If so, the supervisor need not have the API server store that a container is being started,
    /// as it otherwise does for one that may not run twice. That saves a request, and lets such a
    /// container start while the server is out of reach.
    fn keeps_records(&self) -> bool {
        false
    }
}

/// Names one run of one container. It is shown as `POD_UID/CONTAINER/RESTART_COUNT`.
///
/// The supervisor chooses it before the start, so it can ask about a container whose start never
/// answered. A start that ends in [`StartError::Waiting`] is tried again under the same name.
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
    /// The status's `containerID`, such as `containerd://5f3a`. Each run needs its own. Without it,
    /// one is made from the [`RunId`].
    pub container_id: Option<String>,
    /// The status's `imageID`.
    pub image_id: Option<String>,
}

/// Why a container was not started.
///
/// `?` turns any other error into [`Failed`](Self::Failed).
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StartError {
    /// The container could not be created, and a later attempt may succeed. It waits with this
    /// reason, and is tried again whatever its restart policy.
    Waiting {
        /// The kubelet's word for it, such as `ErrImagePull` or `CreateContainerConfigError`.
        reason: String,
        /// What went wrong.
        message: String,
    },
    /// Its command could not be run. This counts as a run that exited with code 128 and the reason
    /// `StartError`, so the restart policy applies.
    Failed(String),
}

impl StartError {
    /// See [`Waiting`](Self::Waiting).
    pub fn waiting(reason: impl Into<String>, message: impl Into<String>) -> Self {
        Self::Waiting { reason: reason.into(), message: message.into() }
    }
}

impl<E: std::error::Error> From<E> for StartError {
    fn from(error: E) -> Self {
        Self::Failed(error.to_string())
    }
}

/// How to stop a container.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// Ask it to exit: SIGTERM, or the container's own stop signal.
    Terminate,
    /// End it now, with all its processes: SIGKILL.
    Kill,
}

/// How a container ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exit {
    /// Its exit code. For a process that a signal ended, that is 128 plus the signal's number.
    pub code: i32,
    /// A word such as `OOMKilled`. Without it, the reason is `Completed` or `Error`.
    pub reason: Option<String>,
    /// Its [termination message](crate::status::termination_message).
    pub message: Option<String>,
    /// When it ended, if that was not just now.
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
    /// It passed.
    Success,
    /// It failed. The text is shown in the `Unhealthy` Event.
    Failure(String),
}

/// A container that an earlier process of the agent started.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Found {
    /// As it was given to [`Runtime::start`].
    pub run: RunId,
    /// As `start` returned it.
    pub started: Started,
    /// When it started.
    pub started_at: SystemTime,
    /// How it ended, or `None` if it still runs.
    pub exit: Option<Exit>,
}

/// What a runtime may tell of a pod's sandbox. The default tells nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodSandbox {
    /// The pod's addresses, the primary one first.
    pub pod_ips: Vec<String>,
    /// The node's addresses, the primary one first.
    pub host_ips: Vec<String>,
    /// When the sandbox was made. Give it if a sandbox can be lost, as in a reboot: init containers
    /// that ran in an earlier one are then run again.
    pub created_at: Option<SystemTime>,
}

/// Why the node will not run a pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejection {
    /// The pod's `status.reason`: a word such as `OutOfmemory`.
    pub reason: String,
    /// What is wrong. The pod's `status.message` is "Pod was rejected: " and this.
    pub message: String,
}

impl Rejection {
    /// A rejection with this reason and message.
    pub fn new(reason: impl Into<String>, message: impl Into<String>) -> Self {
        Self { reason: reason.into(), message: message.into() }
    }
}
