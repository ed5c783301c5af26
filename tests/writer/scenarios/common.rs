//! What the scenarios of several files use.

use crate::support::*;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodStatus};
use kube::api::{Patch, PatchParams};
use podstatus::status::Report;
use podstatus::{PodHandle, Writer};
use serde_json::{Value, json};

pub(super) fn on_failure() -> Value {
    json!({"spec": {"restartPolicy": "OnFailure"}})
}

pub(super) fn container_run(
    name: &str,
    id: Option<&str>,
    count: i32,
    state: Value,
    last: Value,
) -> Value {
    let changes = json!({"containerID": id, "restartCount": count, "lastState": last});
    merged(container(name, state, false), changes)
}

pub(super) fn status_with(phase: &str, container: Value) -> PodStatus {
    status(phase, up(), false).with(json!({"containerStatuses": [container]}))
}

pub(super) fn exit_of(id: &str, code: i32) -> Value {
    json!({"terminated": {"exitCode": code, "containerID": id, "startedAt": "2020-01-01T00:00:00Z"}})
}

pub(super) fn resize(reason: &str) -> Value {
    json!({"type": "PodResizePending", "status": "True", "reason": reason})
}

pub(super) const MINE: &str = "example.com/mine";

/// A new agent's writer, which has read the pod.
pub(super) async fn restarted(world: &World) -> (Writer, PodHandle) {
    let created = left_by_an_earlier_agent(world).await;
    let writer = world.writer();
    let pod = writer.track(&created).unwrap();
    world.settle(&writer).await;
    world.proxy.clear_log();
    (writer, pod)
}

/// Has an earlier writer store a status. Returns the pod as it was before that.
pub(super) async fn left_by_an_earlier_agent(world: &World) -> Pod {
    let created = world.create("pod", json!({})).await;
    let more = json!({"reason": "Old", "podIP": "10.0.0.1", "hostIP": "10.1.0.1"});
    let status = running(true).saying("old").with(more).plus(condition("PodResizePending", true));
    let writer = world.writer();
    writer.track(&created).unwrap().publish(status).unwrap().await.unwrap();
    created
}

/// An agent that follows one which reported `containers` and gave the message "old". It has read
/// the pod, which is new for each call.
pub(super) async fn after_an_agent_that_reported(
    world: &World,
    changes: Value,
    containers: impl IntoIterator<Item = ContainerStatus>,
) -> (Writer, PodHandle) {
    if !world.status("pod").await.is_null() {
        world.delete("pod", 0).await;
    }
    let (writer, pod) = world.tracked(changes).await;
    pod.report(Report::new(containers)).unwrap();
    pod.update(|status| status.message = Some("old".into())).unwrap().await.unwrap();
    drop(writer);
    read_by_the_next_agent(world).await
}

pub(super) async fn read_by_the_next_agent(world: &World) -> (Writer, PodHandle) {
    let (writer, pod) = world.next_agent().await;
    until(async || pod.status().phase.is_some()).await;
    (writer, pod)
}

pub(super) async fn add_a_debug_container(world: &World) -> Pod {
    let debug = Patch::Strategic(json!({"spec": {"ephemeralContainers": [spec_of("debug")]}}));
    let params = PatchParams::default();
    world.pods.patch_subresource("ephemeralcontainers", "pod", &params, &debug).await.unwrap()
}

pub(super) fn with_both_probes() -> Value {
    let probe = json!({"tcpSocket": {"port": 80}});
    let app = merged(spec_of("app"), json!({"readinessProbe": probe, "startupProbe": probe}));
    json!({"spec": {"containers": [app]}})
}

pub(super) fn run_after(count: i32, state: Value, last: Value) -> ContainerStatus {
    let id = format!("test://{count}");
    let changes = json!({"restartCount": count, "containerID": id, "lastState": last});
    typed(merged(container("app", state, false), changes))
}

pub(super) fn again(name: &str, state: Value) -> ContainerStatus {
    ContainerStatus {
        container_id: Some("test://again".into()),
        restart_count: 1,
        ..seen(name, state)
    }
}

pub(super) fn sidecar(name: &str) -> Value {
    merged(spec_of(name), json!({"restartPolicy": "Always"}))
}

pub(super) fn listed(addresses: &[&str]) -> Value {
    addresses.iter().map(|ip| json!({"ip": ip})).collect()
}
