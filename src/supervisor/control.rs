//! How an agent steers a supervisor that is running.

use super::planner::Eviction;
use k8s_openapi::api::core::v1::Pod;
use std::time::Duration;
use tokio::sync::mpsc;

/// How long a shutdown waits beyond the grace period. A container has at least 2 s to exit even
/// after its grace period, and the kill takes a moment too.
const TIME_TO_KILL: Duration = Duration::from_secs(5);

pub(super) enum Command {
    Evict {
        pod_uid: String,
        eviction: Eviction,
    },
    SetStaticPods(Vec<Pod>),
    /// Evicts either the critical pods or all the others. Each evicted pod holds a clone of
    /// `finished` until the pod has stopped.
    ShutDown {
        is_for_critical_pods: bool,
        max_grace: Duration,
        finished: mpsc::Sender<()>,
    },
}

/// Evicts pods, sets the static pods and shuts the node down. See [`Supervisor::control`].
///
/// Clones share the supervisor. A call takes effect once the supervisor runs, and does nothing
/// after the supervisor has stopped.
///
/// [`Supervisor::control`]: super::Supervisor::control
#[derive(Clone, Debug)]
pub struct Control(pub(super) mpsc::UnboundedSender<Command>);

impl Control {
    /// Stops a pod because of the node, as when the node is short of memory. The pod becomes
    /// Failed, with the condition DisruptionTarget. If the pod is ending already, the call can only
    /// shorten its grace period.
    ///
    /// If the agent restarts before the pod is Failed, evict it again. Do so before
    /// [`run`](super::Supervisor::run), so that the eviction decides the pod's phase, and not an
    /// exit that the runtime recovers.
    pub fn evict(&self, pod_uid: &str, eviction: Eviction) {
        _ = self.0.send(Command::Evict { pod_uid: pod_uid.to_owned(), eviction });
    }

    /// Runs these static pods, and stops any others. A pod whose manifest has changed is stopped
    /// before its successor starts. Static pods run even while the API server is out of reach.
    ///
    /// Make the first call before [`run`](super::Supervisor::run), or the containers that an
    /// earlier process started for static pods may be stopped, as if their pods no longer existed.
    /// A static pod's status goes to its mirror pod on the API server. You must create and delete
    /// the mirror pods yourself.
    pub fn set_static_pods(&self, manifests: impl IntoIterator<Item = Pod>) {
        _ = self.0.send(Command::SetStaticPods(manifests.into_iter().collect()));
    }

    /// Evicts every pod because the node is shutting down, and rejects the pods that come later.
    ///
    /// Ordinary pods get up to `grace` to stop. Then pods with a system-critical priority get up to
    /// `critical_grace`. The call returns when all pods have stopped. It stops waiting for each of
    /// the two sets 5 s after that set's grace period. Keep the supervisor running meanwhile, and
    /// shut the writer down afterwards.
    ///
    /// The call stops only pods that the supervisor knows. If the agent has not reached the API
    /// server since it started, the supervisor knows only the static pods.
    ///
    /// Do not call this if only the agent restarts. Its containers can go on running.
    pub async fn shut_down_node(&self, grace: Duration, critical_grace: Duration) {
        for (is_for_critical_pods, max_grace) in [(false, grace), (true, critical_grace)] {
            let (finished, mut all_finished) = mpsc::channel(1);
            _ = self.0.send(Command::ShutDown { is_for_critical_pods, max_grace, finished });
            // Nothing is ever sent: `recv` returns when the last clone of `finished` is dropped.
            let limit = max_grace.saturating_add(TIME_TO_KILL);
            _ = tokio::time::timeout(limit, all_finished.recv()).await;
        }
    }
}
