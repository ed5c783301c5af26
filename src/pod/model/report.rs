//! What a runtime sees of a pod, as its agent hands it over.

use super::conditions::{self, SANDBOX_READY};
use k8s_openapi::api::core::v1::{ContainerStatus, HostIP, PodIP, PodStatus};

/// What a runtime sees of one pod. See `PodHandle::report`.
///
/// A list of [`ContainerStatus`] converts into a report. So does a [`PodStatus`], which lets you
/// give fields that have no method here.
///
/// ```
/// use podstatus::status::{Report, Sandbox};
/// # let containers = Vec::new();
///
/// let seen = Report::new(containers).sandbox(Sandbox::Ready).pod_ips(["10.244.0.7"]);
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Report {
    pub(crate) status: PodStatus,
    pub(crate) sandbox: Option<Sandbox>,
}

/// The state of a pod's sandbox: its namespaces and its network.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sandbox {
    /// The pod has no sandbox yet, or its sandbox has stopped.
    NotReady,
    /// Containers can be started in the sandbox.
    Ready,
    /// The sandbox is ready, and was made since the last report. Give this in one report only. A
    /// container that was running, and that this report leaves out, counts as lost with the old
    /// sandbox.
    New,
}

impl Sandbox {
    /// What the condition PodReadyToStartContainers says, if `status` has it.
    pub(crate) fn of(status: &PodStatus) -> Option<Self> {
        let found = conditions::get(status, SANDBOX_READY)?;
        Some(if found.status == "True" { Self::Ready } else { Self::NotReady })
    }
}

impl Report {
    /// A report of init, regular and ephemeral containers, in any order. The spec tells which is
    /// which. A container that the spec lacks is assumed to be an ephemeral container that has just
    /// been added.
    pub fn new(containers: impl IntoIterator<Item = ContainerStatus>) -> Self {
        let container_statuses = Some(containers.into_iter().collect());
        Self { status: PodStatus { container_statuses, ..PodStatus::default() }, sandbox: None }
    }

    /// Gives the state of the sandbox, which decides PodReadyToStartContainers. If the report gives
    /// no state, a running container implies a ready sandbox. With [`Sandbox::NotReady`], the pod's
    /// addresses are cleared unless this report gives addresses.
    pub fn sandbox(self, sandbox: Sandbox) -> Self {
        Self { sandbox: Some(sandbox), ..self }
    }

    /// The pod's addresses, the primary one first. An empty list clears them.
    pub fn pod_ips(mut self, addresses: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.status.pod_ip = None;
        self.status.pod_ips =
            Some(addresses.into_iter().map(|ip| PodIP { ip: ip.into() }).collect());
        self
    }

    /// The node's addresses, the primary one first. An empty list clears them.
    pub fn host_ips(mut self, addresses: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.status.host_ip = None;
        self.status.host_ips =
            Some(addresses.into_iter().map(|ip| HostIP { ip: ip.into() }).collect());
        self
    }

    /// The `metadata.generation` that the agent has acted on, which becomes `observedGeneration`.
    /// By default, `observedGeneration` is the newest generation that the writer has seen.
    pub fn generation(mut self, generation: i64) -> Self {
        self.status.observed_generation = Some(generation);
        self
    }
}

impl From<Vec<ContainerStatus>> for Report {
    fn from(containers: Vec<ContainerStatus>) -> Self {
        Self::new(containers)
    }
}

impl<const N: usize> From<[ContainerStatus; N]> for Report {
    fn from(containers: [ContainerStatus; N]) -> Self {
        Self::new(containers)
    }
}

/// A terminal phase is kept. Any other phase, and Initialized, Ready and ContainersReady, are
/// derived anew. The condition PodReadyToStartContainers gives the [`Sandbox`], and that
/// condition's reason and message are kept.
impl From<PodStatus> for Report {
    fn from(status: PodStatus) -> Self {
        Self { sandbox: Sandbox::of(&status), status }
    }
}
