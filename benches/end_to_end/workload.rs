//! One pod's state on the node, and the status that the kubelet would give it.

use crate::Update;
use k8s_openapi::api::core::v1::{ContainerState, ContainerStateTerminated, Pod, PodStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;
use std::sync::Arc;

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Change {
    Ready,
    NotReady,
    Flip,
    /// A routine change: the next number in the message, by which a watcher can tell the order.
    Revise,
    /// For a pod that is being deleted.
    Stop,
    /// It ends by itself.
    Complete,
}

pub(crate) struct Workload {
    position: usize,
    pod: Arc<Pod>,
    is_deleted: bool,
    status: PodStatus,
    is_ready: bool,
    revision: u64,
}

impl Workload {
    /// Running, and ready unless an earlier agent stored that it is not.
    pub(crate) fn new(position: usize, mut pod: Pod) -> Self {
        // With no version, the FIFO's PUT cannot conflict and needs no GET before it.
        (pod.metadata.resource_version, pod.metadata.managed_fields) = (None, None);
        let stored = pod.status.iter().flat_map(|status| &status.container_statuses);
        let is_ready = stored.flatten().all(|container| container.ready);
        let status = running(position, &pod);
        let mut workload =
            Self { position, pod: pod.into(), is_deleted: false, status, is_ready, revision: 0 };
        workload.set_ready(is_ready);
        workload
    }

    pub(crate) fn update(&self) -> Update {
        let is_last = self.status.phase.as_deref() == Some("Succeeded");
        let Self { position, is_deleted, .. } = *self;
        Update { position, pod: self.pod.clone(), status: self.status.clone(), is_last, is_deleted }
    }

    /// As it was before its containers ran.
    pub(crate) fn starting(&self, has_sandbox: bool) -> Update {
        let mut status = self.status.clone();
        let waiting = json!({"waiting": {"reason": "ContainerCreating"}});
        for container in status.container_statuses.iter_mut().flatten() {
            container.state = serde_json::from_value(waiting.clone()).ok();
            (container.ready, container.started, container.container_id) =
                (false, Some(false), None);
        }
        if !has_sandbox {
            (status.pod_ip, status.pod_ips) = (None, None);
            let mut conditions = status.conditions.iter_mut().flatten();
            if let Some(sandbox) = conditions.find(|it| it.type_ == "PodReadyToStartContainers") {
                sandbox.status = "False".into();
            }
        }
        status.phase = None;
        Update { status: podstatus::status::derive(&self.pod, status), ..self.update() }
    }

    pub(crate) fn change(&mut self, change: Change) -> Update {
        match change {
            Change::Ready => self.set_ready(true),
            Change::NotReady => self.set_ready(false),
            Change::Flip => self.set_ready(!self.is_ready),
            Change::Revise => {
                self.revision += 1;
                self.status.message = Some(format!("revision {}", self.revision));
            }
            Change::Stop | Change::Complete => {
                self.is_deleted = matches!(change, Change::Stop);
                self.stop();
            }
        }
        self.update()
    }

    fn set_ready(&mut self, ready: bool) {
        self.is_ready = ready;
        // Only the first container has a readiness probe.
        if let Some(app) = self.status.container_statuses.iter_mut().flatten().next() {
            app.ready = ready;
        }
        let before = self.status.conditions.clone().unwrap_or_default();
        self.status = podstatus::status::derive(&self.pod, std::mem::take(&mut self.status));
        // podstatus would stamp these itself, but the peers must store as much as it does.
        for condition in self.status.conditions.iter_mut().flatten() {
            let same = before
                .iter()
                .find(|old| old.type_ == condition.type_ && old.status == condition.status);
            let since = same.and_then(|old| old.last_transition_time.clone());
            condition.last_transition_time = since.or(Some(Time(Timestamp::now())));
        }
    }

    fn stop(&mut self) {
        for container in self.status.container_statuses.iter_mut().flatten() {
            let end = ContainerStateTerminated {
                container_id: container.container_id.clone(),
                reason: Some("Completed".to_owned()),
                started_at: self.status.start_time.clone(),
                finished_at: Some(Time(Timestamp::now())),
                ..Default::default()
            };
            container.state = Some(ContainerState { terminated: Some(end), ..Default::default() });
            container.started = Some(false);
            container.ready = false;
        }
        self.status.phase = Some("Succeeded".to_owned());
        self.set_ready(false);
    }
}

/// The same for every agent that sees this pod, so that a restart changes nothing.
fn running(position: usize, pod: &Pod) -> PodStatus {
    let (created, generation) = (&pod.metadata.creation_timestamp, pod.metadata.generation);
    let (host, address) =
        ("192.0.2.10", format!("10.244.{}.{}", position / 250, position % 250 + 1));
    let since_creation = |kind| {
        json!({
            "type": kind, "status": "True",
            "lastTransitionTime": created, "observedGeneration": generation,
        })
    };
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers).map(|container| {
        let requests = container.resources.as_ref().map(|resources| &resources.requests);
        let mounts = container.volume_mounts.iter().flatten();
        let mounts = mounts.map(|mount| json!({"name": mount.name, "mountPath": mount.mount_path}));
        json!({
            "name": container.name, "image": container.image,
            "imageID": format!("registry.example/app@sha256:{:064x}", 1),
            "containerID": format!("fake://{position:064x}{}", container.name),
            "ready": true, "started": true, "restartCount": 0,
            "resources": container.resources, "allocatedResources": requests,
            "volumeMounts": mounts.collect::<Vec<_>>(),
            "state": {"running": {"startedAt": created}}, "lastState": {},
            "user": {"linux": {"uid": 0, "gid": 0, "supplementalGroups": [0]}},
        })
    });
    serde_json::from_value(json!({
        "observedGeneration": generation, "startTime": created,
        "hostIP": host, "hostIPs": [{"ip": host}], "podIP": address, "podIPs": [{"ip": address}],
        "conditions": (["PodReadyToStartContainers", "PodScheduled"].map(since_creation)),
        "containerStatuses": containers.collect::<Vec<_>>(),
    }))
    .expect("a well-formed status")
}
