//! How an agent steers a supervisor that is running.

use super::planner::Eviction;
use k8s_openapi::api::core::v1::Pod;
use std::time::Duration;
use tokio::sync::mpsc;

/// A container has at least 2 s to exit even after its grace period, and the kill takes a moment too.
const TIME_TO_KILL: Duration = Duration::from_secs(5);

pub(super) enum Command {
    Evict {
        pod_uid: String,
        eviction: Eviction,
    },
    SetStaticPods(Vec<Pod>),
    /// Each pod that is evicted for this holds a clone of `finished` until it has stopped.
    ShutDown {
        is_for_critical_pods: bool,
        max_grace: Duration,
        finished: mpsc::Sender<()>,
    },
}

/// Evicts pods, sets the static pods and shuts the node down. See [`Supervisor::control`].
///
/// Clones share the supervisor. A call takes effect once the supervisor runs, and does nothing after
/// it has stopped.
///
/// [`Supervisor::control`]: super::Supervisor::control
#[derive(Clone, Debug)]
pub struct Control(pub(super) mpsc::UnboundedSender<Command>);

impl Control {
    /// Stops a pod because of the node, as when the node is short of memory. The pod becomes Failed,
    /// with the condition DisruptionTarget. One that is ending already only gets less time to stop.
    ///
    /// If the agent restarts before the pod is Failed, evict it again. Do so before
    /// [`run`](super::Supervisor::run), so that the eviction counts before any exit that is recovered.
    pub fn evict(&self, pod_uid: &str, eviction: Eviction) {
        _ = self.0.send(Command::Evict { pod_uid: pod_uid.to_owned(), eviction });
    }

    /// Runs these static pods, and stops any others. One whose manifest has changed is stopped before
    /// its successor starts. They run even while the API server is out of reach.
    ///
    /// Make the first call before [`run`](super::Supervisor::run), or the containers that an earlier
    /// process started for them may be stopped as orphans. Their statuses go to their mirror pods,
    /// which are yours to create and delete.
    pub fn set_static_pods(&self, manifests: impl IntoIterator<Item = Pod>) {
        _ = self.0.send(Command::SetStaticPods(manifests.into_iter().collect()));
    }

    /// Evicts every pod because the node is shutting down, and rejects those that come later.
    ///
    /// Ordinary pods get up to `grace` to stop. Then pods with a system-critical priority get up to
    /// `critical_grace`. It returns when all have stopped, and waits for neither group more than 5 s
    /// past its time. Keep the supervisor running meanwhile, and shut the writer down afterwards.
    ///
    /// It stops only pods that the supervisor knows. If the agent has not reached the API server since
    /// it started, those are its static pods alone.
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
