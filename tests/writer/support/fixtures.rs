use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodStatus};
use serde_json::{Value, json};

pub(crate) const APP_ID: &str = "test://app";
pub(crate) const GATE: &str = "example.com/gate";

pub(crate) fn typed<T: serde::de::DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

pub(crate) fn untyped(value: &impl serde::Serialize) -> Value {
    serde_json::to_value(value).unwrap()
}

pub(crate) fn merged(mut base: Value, changes: Value) -> Value {
    json_patch::merge(&mut base, &changes);
    base
}

/// A pod with one container, `app`, and `changes` merged in.
pub(crate) fn pod_json(name: &str, changes: Value) -> Value {
    let pod = json!({"metadata": {"name": name}, "spec": {"containers": [spec_of("app")]}});
    merged(pod, changes)
}

pub(crate) fn spec_of(container: &str) -> Value {
    json!({"name": container, "image": "image"})
}

pub(crate) fn never() -> Value {
    json!({"spec": {"restartPolicy": "Never"}})
}

pub(crate) fn container(name: &str, state: Value, ready: bool) -> Value {
    let id = format!("test://{name}");
    json!({"name": name, "image": "image", "imageID": "id", "containerID": id, "restartCount": 0, "ready": ready, "state": state})
}

/// As a runtime reports it.
pub(crate) fn seen(name: &str, state: Value) -> ContainerStatus {
    typed(container(name, state, false))
}

pub(crate) fn up() -> Value {
    json!({"running": {}})
}

pub(crate) fn waiting() -> Value {
    json!({"waiting": {"reason": "PodInitializing"}})
}

pub(crate) fn exit(code: i32) -> Value {
    json!({"terminated": {"exitCode": code}})
}

pub(crate) fn condition(type_: &str, holds: bool) -> Value {
    json!({"type": type_, "status": if holds { "True" } else { "False" }})
}

/// A status of the one-container pod.
pub(crate) fn status(phase: &str, state: Value, ready: bool) -> PodStatus {
    typed(json!({
        "phase": phase,
        "conditions": [condition("Ready", ready), condition("ContainersReady", ready)],
        "containerStatuses": [container("app", state, ready)],
    }))
}

pub(crate) fn running(ready: bool) -> PodStatus {
    status("Running", up(), ready)
}

pub(crate) fn exited(code: i32) -> PodStatus {
    status(if code == 0 { "Succeeded" } else { "Failed" }, exit(code), false)
}

pub(crate) trait StatusExt {
    fn with(self, changes: Value) -> Self;
    fn saying(self, message: impl ToString) -> Self;
    fn plus(self, condition: Value) -> Self;
}

impl StatusExt for PodStatus {
    fn with(self, changes: Value) -> Self {
        typed(merged(untyped(&self), changes))
    }

    fn saying(self, message: impl ToString) -> Self {
        Self { message: Some(message.to_string()), ..self }
    }

    fn plus(mut self, condition: Value) -> Self {
        self.conditions.get_or_insert_default().push(typed(condition));
        self
    }
}

/// The condition of that type in a status, or null.
pub(crate) fn condition_of<'a>(status: &'a Value, type_: &str) -> &'a Value {
    let mut all = status["conditions"].as_array().into_iter().flatten();
    all.find(|condition| condition["type"] == type_).unwrap_or(&Value::Null)
}

pub(crate) fn is_ready(status: &Value) -> bool {
    condition_of(status, "Ready")["status"] == "True"
}

pub(crate) fn exit_code(status: &Value, list: &str, index: usize) -> Option<i64> {
    status[list][index]["state"]["terminated"]["exitCode"].as_i64()
}

pub(crate) fn name(pod: &Pod) -> &str {
    pod.metadata.name.as_deref().unwrap()
}

pub(crate) fn uid(pod: &Pod) -> &str {
    pod.metadata.uid.as_deref().unwrap()
}
