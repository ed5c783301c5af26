//! Pods, statuses, runtimes and meters for all the parts.

use futures_util::{StreamExt, stream};
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use kube::Api;
use serde_json::{from_value, json};
use std::time::Duration;

pub(crate) const HOUR: Duration = Duration::from_secs(3600);

/// On one thread, whose clock moves only when all its tasks wait.
pub(crate) fn on_paused_clock<T>(work: impl Future<Output = T>) -> T {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().unwrap().block_on(work)
}

pub(crate) fn node_name(number: usize) -> String {
    format!("node-{number}")
}

/// The pods of these numbers, each on the node that `node_of` gives.
pub(crate) async fn create(
    admin: &Api<Pod>,
    numbers: std::ops::Range<usize>,
    node_of: impl Fn(usize) -> usize,
) -> Vec<Pod> {
    let create = async |number| {
        let spec = json!({"nodeName": node_name(node_of(number)), "containers": [{"name": "app", "image": "app"}]});
        let pod = json!({"metadata": {"name": format!("pod-{number}")}, "spec": spec});
        admin.create(&Default::default(), &from_value(pod).unwrap()).await.unwrap()
    };
    stream::iter(numbers).map(create).buffered(16).collect().await
}

pub(crate) fn running(ready: bool) -> PodStatus {
    let container =
        json!({"name": "app", "image": "app", "ready": ready, "state": {"running": {}}});
    let condition = json!({"type": "Ready", "status": if ready { "True" } else { "False" }});
    from_value(
        json!({"phase": "Running", "conditions": [condition], "containerStatuses": [container]}),
    )
    .unwrap()
}

/// It leaves out the time in which other processes had the core.
pub(crate) fn thread_cpu() -> Duration {
    // The kernel brings the count up to date when the thread gives way.
    std::thread::sleep(Duration::from_nanos(1));
    let counts = std::fs::read_to_string("/proc/thread-self/schedstat").unwrap();
    Duration::from_nanos(counts.split(' ').next().unwrap().parse().unwrap())
}

pub(crate) fn live_bytes() -> usize {
    let stats = crate::ALLOCATOR.stats();
    stats.bytes_allocated - stats.bytes_deallocated
}
