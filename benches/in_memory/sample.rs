//! A realistic two-container pod, and a server that costs almost nothing.

use http::{Request, Response};
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use kube::client::Body;
use kube::runtime::watcher::Event;
use podstatus::{Budget, Config, Feed, PodHandle, Writer, status};
use serde_json::{Value, from_value, json, value::RawValue};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const CONTAINERS: [&str; 2] = ["app", "proxy"];
const CREATED: &str = "2025-01-01T00:00:00Z";

fn spec() -> Value {
    let containers = CONTAINERS
        .map(|name| json!({"name": name, "image": format!("images.example/team/{name}:1.2.3")}));
    json!({"nodeName": "node-a", "restartPolicy": "Always", "priority": 0, "containers": containers})
}

pub(crate) fn pod(number: usize) -> Pod {
    let metadata = json!({
        "name": format!("web-5d4f8b7c9-{number:07}"), "namespace": "default", "creationTimestamp": CREATED,
        "uid": format!("28dad4f3-3ca3-424f-b8fa-{number:012}"), "resourceVersion": "1",
    });
    from_value(json!({"metadata": metadata, "spec": spec(), "status": {"phase": "Pending"}}))
        .unwrap()
}

/// With the fields that a 1.34 kubelet writes.
pub(crate) fn running(ready: bool) -> PodStatus {
    let (hash, amounts) = ("d2267b36".repeat(8), json!({"cpu": "100m", "memory": "64Mi"}));
    let container = |name| {
        json!({
            "name": name, "ready": ready, "started": true, "restartCount": 0, "lastState": {},
            "image": format!("images.example/team/{name}:1.2.3"), "imageID": format!("images.example/team/{name}@sha256:{hash}"),
            "containerID": format!("containerd://{hash}{name}"), "state": {"running": {"startedAt": CREATED}},
            "allocatedResources": amounts, "resources": {"requests": amounts, "limits": {"memory": "128Mi"}},
            "user": {"linux": {"uid": 0, "gid": 0, "supplementalGroups": [0]}},
            "volumeMounts": [{"name": "kube-api-access-6qx42", "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount", "readOnly": true, "recursiveReadOnly": "Disabled"}],
        })
    };
    let seen = json!({
        "observedGeneration": 1, "containerStatuses": CONTAINERS.map(container),
        "conditions": (["PodReadyToStartContainers", "PodScheduled"].map(|type_| json!({"type": type_, "status": "True"}))),
        "hostIP": "192.0.2.10", "hostIPs": [{"ip": "192.0.2.10"}], "podIP": "10.244.0.15", "podIPs": [{"ip": "10.244.0.15"}],
    });
    status::derive(&pod(0), from_value(seen).unwrap())
}

pub(crate) fn container_id() -> String {
    running(true).container_statuses.unwrap().remove(0).container_id.unwrap()
}

/// A fed writer with no budget, whose server answers each apply with what it was sent.
pub(crate) fn writer() -> Writer {
    #[derive(serde::Deserialize)]
    struct Sent<'a> {
        metadata: Value,
        #[serde(borrow)]
        status: &'a RawValue,
    }
    static VERSION: AtomicU64 = AtomicU64::new(2);
    let spec: std::sync::Arc<str> = spec().to_string().into();
    let echo = tower::service_fn(move |request: Request<Body>| {
        let spec = spec.clone();
        async move {
            let body = request.into_body().collect_bytes().await?;
            let Sent { mut metadata, status } = serde_json::from_slice(&body).unwrap();
            metadata["resourceVersion"] = VERSION.fetch_add(1, Relaxed).to_string().into();
            let pod = format!(r#"{{"metadata":{metadata},"spec":{spec},"status":{status}}}"#);
            Ok::<_, kube::Error>(Response::new(Body::from(pod.into_bytes())))
        }
    });
    Writer::with_client(
        kube::Client::new(echo, "default"),
        Config::for_feeds().budget(Budget::unlimited()),
    )
    .unwrap()
}

pub(crate) fn track(writer: &Writer, feed: &mut Feed, pod: &Pod) -> PodHandle {
    feed.observe(&Event::Apply(pod.clone()));
    writer.track(pod).unwrap()
}
