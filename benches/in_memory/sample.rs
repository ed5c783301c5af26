//! A realistic pod, and a server that costs almost nothing.

use http::{Request, Response};
use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodStatus};
use kube::client::Body;
use kube::runtime::watcher::Event;
use podstatus::{Budget, Config, Feed, PodHandle, Writer, status};
use serde_json::{Value, from_value, json, value::RawValue};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub(crate) const NODE: &str = "node-a";
const CREATED: &str = "2025-01-01T00:00:00Z";
const HASH: &str = "d2267b36d2267b36d2267b36d2267b36d2267b36d2267b36d2267b36d2267b36";

/// A new pod, as the server gives it.
pub(crate) fn pod(number: usize, containers: usize) -> Pod {
    let container = |at| json!({"name": container_name(at), "image": image(at)});
    let containers: Vec<_> = (0..containers).map(container).collect();
    let pod = json!({
        "metadata": {"namespace": "default", "creationTimestamp": CREATED, "resourceVersion": "1", "generation": 1},
        "spec": {"nodeName": NODE, "restartPolicy": "Always", "priority": 0, "containers": containers},
        "status": {"phase": "Pending"},
    });
    numbered(from_value(pod).unwrap(), number)
}

/// Gives `pod` the name and the UID that go with `number`.
pub(crate) fn numbered(mut pod: Pod, number: usize) -> Pod {
    pod.metadata.name = Some(format!("web-5d4f8b7c9-{number:07}"));
    pod.metadata.uid = Some(format!("28dad4f3-3ca3-424f-b8fa-{number:012}"));
    pod
}

pub(crate) fn container_name(at: usize) -> String {
    format!("app-{at:03}")
}

fn image(at: usize) -> String {
    format!("images.example/team/{}:1.2.3", container_name(at))
}

pub(crate) fn container_id(at: usize, restarts: i32) -> String {
    format!("containerd://{at:08x}{restarts:08x}{}", &HASH[16..])
}

/// Running containers with the fields that a 1.34 kubelet writes, but for `ready` and `started`.
pub(crate) fn containers(count: usize) -> Vec<ContainerStatus> {
    let amounts = json!({"cpu": "100m", "memory": "64Mi"});
    let container = |at| {
        json!({
            "name": container_name(at), "restartCount": 0,
            "image": image(at), "imageID": format!("images.example/team/{}@sha256:{HASH}", container_name(at)),
            "containerID": container_id(at, 0), "state": {"running": {"startedAt": CREATED}},
            "allocatedResources": amounts, "resources": {"requests": amounts, "limits": {"memory": "128Mi"}},
            "user": {"linux": {"uid": 0, "gid": 0, "supplementalGroups": [0]}},
            "volumeMounts": [{"name": "kube-api-access-6qx42", "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount", "readOnly": true, "recursiveReadOnly": "Disabled"}],
        })
    };
    from_value((0..count).map(container).collect()).unwrap()
}

/// The whole status of a running pod.
pub(crate) fn running(ready: bool, count: usize) -> PodStatus {
    let mut status: PodStatus = from_value(json!({
        "observedGeneration": 1,
        "conditions": (["PodReadyToStartContainers", "PodScheduled"].map(|type_| json!({"type": type_, "status": "True"}))),
        "hostIP": "192.0.2.10", "hostIPs": [{"ip": "192.0.2.10"}], "podIP": "10.244.0.15", "podIPs": [{"ip": "10.244.0.15"}],
    }))
    .unwrap();
    for container in status.container_statuses.insert(containers(count)) {
        container.ready = ready;
        container.started = Some(true);
        container.last_state = Some(Default::default());
    }
    status::derive(&pod(0, count), status)
}

/// A resourceVersion that is newer than any before it.
pub(crate) fn next_version() -> String {
    static VERSION: AtomicU64 = AtomicU64::new(2);
    VERSION.fetch_add(1, Relaxed).to_string()
}

/// A fed writer with no budget. Its server answers each request with what it was sent, and gives
/// every pod the spec of `template`.
pub(crate) fn writer(template: &Pod) -> Writer {
    #[derive(serde::Deserialize)]
    struct Sent<'a> {
        metadata: Value,
        #[serde(borrow)]
        status: &'a RawValue,
    }
    let spec: Arc<str> = serde_json::to_string(&template.spec).unwrap().into();
    let echo = tower::service_fn(move |request: Request<Body>| {
        let spec = spec.clone();
        async move {
            let is_a_status = request.uri().path().ends_with("/status");
            let body = request.into_body().collect_bytes().await?;
            if !is_a_status {
                return Ok(Response::new(Body::from(body)));
            }
            let Sent { mut metadata, status } = serde_json::from_slice(&body).unwrap();
            metadata["resourceVersion"] = next_version().into();
            metadata["generation"] = 1.into();
            let pod = format!(r#"{{"metadata":{metadata},"spec":{spec},"status":{status}}}"#);
            Ok::<_, kube::Error>(Response::new(Body::from(pod.into_bytes())))
        }
    });
    let config = Config::for_feeds().budget(Budget::unlimited());
    Writer::with_client(kube::Client::new(echo, "default"), config).unwrap()
}

pub(crate) fn track(writer: &Writer, feed: &mut Feed, pod: &Pod) -> PodHandle {
    feed.observe(&Event::Apply(pod.clone()));
    writer.track(pod).unwrap()
}
