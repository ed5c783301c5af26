//! What `flush` and `shutdown` wait for, and what they report.
//!
//! Both calls first wait for pod statuses and Nodes, up to the deadline, and list those that are
//! not stored. Events have their own queue, and are written meanwhile. The Events that remain then
//! get a shorter wait, since an agent that is told to stop has more important things to do than to
//! wait for Events.

use crate::engine;
use crate::object::Clock;
use crate::pod::Unconfirmed;
use crate::pod::registry::PodKey;
use futures_util::future::{join, join_all};
use std::time::Duration;

/// The wait for Events ends early if this much time passes and none of the awaited Events is
/// written.
pub(super) const EVENT_PATIENCE: Duration = Duration::from_secs(5);

/// Waits for the flushes in `pods` and `nodes`. Returns the Nodes and pods that are not stored,
/// Nodes first, and how much of `deadline` is left.
pub(super) async fn wait_for_statuses(
    pods: impl Future<Output = Vec<engine::Unconfirmed<PodKey>>>,
    nodes: impl IntoIterator<Item = impl Future<Output = Option<Unconfirmed>>>,
    deadline: Duration,
    clock: &Clock,
) -> (Vec<Unconfirmed>, Duration) {
    let began = clock.now();
    let (pods, nodes) = join(pods, join_all(nodes)).await;
    let mut unconfirmed: Vec<_> = nodes.into_iter().flatten().collect();
    for engine::Unconfirmed { key: pod, error } in pods {
        let node = pod.node_pods.context.added_name().map(str::to_owned);
        let error = pod.explain(error);
        unconfirmed.push(Unconfirmed { pod: pod.identity.id.clone(), node, error });
    }
    unconfirmed.sort_by(|a, b| a.pod.cmp(&b.pod));
    (unconfirmed, deadline.saturating_sub(clock.now().saturating_sub(began)))
}

/// The longest wait for Events, when `time_left` remains of the caller's deadline. The wait is half
/// of `time_left`, or [`EVENT_PATIENCE`] if that is longer, but never more than `time_left`.
pub(super) fn deadline_for_events(time_left: Duration) -> Duration {
    (time_left / 2).max(EVENT_PATIENCE).min(time_left)
}

/// `node` is `None` if the whole writer is stopping.
pub(super) fn log_lost_events(lost: usize, node: Option<&str>) {
    if lost > 0 {
        tracing::warn!(node, lost, "stopping with Events that are not written; they are lost");
    }
}
