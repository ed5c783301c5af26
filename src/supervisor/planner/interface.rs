//! What goes into a planner, and what comes out.

use crate::EventType;
use crate::status::Report;
use crate::supervisor::runtime::{
    Exit, PodSandbox, ProbeResult, Rejection, RunId, Signal, StartError, Started,
};
use k8s_openapi::api::core::v1::{Container, LifecycleHandler, Pod, Probe};
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

/// The present moment, on two clocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Now {
    /// For back-offs, periods and deadlines, which must not jump when the system's time is set.
    pub instant: Instant,
    /// For the times in a status.
    pub wall: SystemTime,
}

/// The settings of a [`Planner`](super::Planner).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// The longest wait before a container is restarted. The default is the kubelet's, five
    /// minutes, and a value below one second is raised to one second.
    pub max_restart_delay: Duration,
    /// Whether the runtime [keeps records](crate::supervisor::Runtime::keeps_records). The default
    /// is false.
    pub keeps_records: bool,
    /// Whether this is a static pod. A static pod might have no mirror pod on the API server to
    /// hold its status, so its starts never wait for a status to be stored.
    pub is_static: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self { max_restart_delay: Duration::from_secs(300), keeps_records: false, is_static: false }
    }
}

/// Why the node ends a pod. See [`Control::evict`](crate::supervisor::Control::evict).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Eviction {
    /// The pod's `status.reason`. The kubelet's are `Evicted`, `Preempting` and `Terminated`.
    pub reason: String,
    /// The pod's `status.message`.
    pub message: String,
    /// The most time that the pod's containers get to exit. The pod's own grace period applies if
    /// it is shorter.
    pub max_grace: Duration,
}

/// One of a container's three probes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ProbeKind {
    /// The container's `startupProbe`.
    Startup,
    /// The container's `readinessProbe`.
    Readiness,
    /// The container's `livenessProbe`.
    Liveness,
}

/// One of a container's two hooks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HookKind {
    /// The container's `postStart` hook.
    PostStart,
    /// The container's `preStop` hook.
    PreStop,
}

impl fmt::Display for ProbeKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl fmt::Display for HookKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// Something that has happened. An input that comes too late to matter is ignored.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Input {
    /// The API server has this version of the pod.
    Changed(Box<Pod>),
    /// The pod was deleted by force, so its containers get the shortest grace period.
    Gone,
    /// The pod is to stop within its own grace period, as when a static pod's manifest is removed.
    Stop,
    /// The node needs the pod to go.
    Evict(Eviction),
    /// The answer to [`Step::Admit`].
    Admission(Result<(), Rejection>),
    /// The answer to [`Step::StartSandbox`].
    SandboxStarted(PodSandbox),
    /// The answer to [`Step::StopSandbox`].
    SandboxStopped,
    /// The answer to [`Step::AwaitStored`].
    Stored(RunId, Result<(), String>),
    /// The answer to [`Step::Start`].
    Started(RunId, Result<Started, StartError>),
    /// [`Step::Start`] will never answer, so the container might or might not be running.
    StartAbandoned(RunId),
    /// The answer to [`Step::Wait`].
    Exited(RunId, Exit),
    /// The answer to [`Step::Hook`].
    HookEnded(RunId, HookKind, Result<(), String>),
    /// The answer to [`Step::Probe`]. An error says why the probe could not be made.
    Probed(RunId, ProbeKind, Result<ProbeResult, String>),
}

/// Something to do. Begin the steps in order, and do not wait for one to end before the next.
///
/// The steps that call the runtime are named after the methods of
/// [`Runtime`](crate::supervisor::Runtime). If the [`Input`] that answers a step cannot carry an
/// error, repeat the call until it succeeds.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Decide whether the node will run the pod.
    Admit,
    /// Make sure that the pod has its sandbox.
    StartSandbox,
    /// Drop an `Admit` or `StartSandbox` that is still under way, and release the sandbox.
    StopSandbox,
    /// Start a container.
    Start(RunId, Arc<Container>),
    /// Wait for a container to exit.
    Wait(RunId),
    /// Signal a container. This needs no answer: a kill is repeated until the container exits.
    Signal(RunId, Signal),
    /// Run a hook.
    Hook(RunId, Arc<Container>, HookKind, Box<LifecycleHandler>),
    /// Make one probe. It has failed if it takes longer than the timeout.
    Probe {
        /// The run to probe.
        run: RunId,
        /// The container's spec.
        container: Arc<Container>,
        /// Which probe this is.
        kind: ProbeKind,
        /// What to check.
        probe: Arc<Probe>,
        /// How long to wait for the answer.
        timeout: Duration,
    },
    /// Drop the `AwaitStored`, `Start` or `Hook` of this run, which then needs no answer.
    Cancel(RunId),
    /// Call [`PodHandle::report`](crate::PodHandle::report).
    Report(Box<Report>),
    /// Wait until the API server has stored this plan's `Report`, by awaiting the ticket that
    /// `PodHandle::report` returned. The run is started after that. One plan can have several
    /// `AwaitStored` steps, which all wait for the same ticket.
    AwaitStored(RunId),
    /// Call [`PodHandle::set_container_ready`](crate::PodHandle::set_container_ready) with this
    /// container ID.
    SetReady(String, bool),
    /// Call [`PodHandle::fail`](crate::PodHandle::fail).
    Fail {
        /// The pod's `status.reason`.
        reason: String,
        /// The pod's `status.message`.
        message: String,
    },
    /// Call [`PodHandle::evict`](crate::PodHandle::evict).
    Evict(Eviction),
    /// Record a Kubernetes Event.
    Event {
        /// The container that the Event is about, or `None` if the Event is about the whole pod.
        container: Option<String>,
        /// Normal or Warning.
        type_: EventType,
        /// The Event's `reason`, such as `Started`.
        reason: String,
        /// What happened.
        message: String,
    },
    /// Call [`PodHandle::finish`](crate::PodHandle::finish). This is the pod's last step.
    Finish,
}

/// What to do now, and when to ask again.
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
#[non_exhaustive]
pub struct Plan {
    /// The steps to begin now. A later plan does not repeat them.
    pub steps: Vec<Step>,
    /// Ask again at this time, even if nothing has happened.
    pub next: Option<Instant>,
}
