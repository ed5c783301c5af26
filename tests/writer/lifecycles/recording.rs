//! The lifecycles in `tests/data/kubelet-lifecycles`, and how two statuses differ.

use crate::support::*;
use k8s_openapi::api::core::v1::PodStatus;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

pub(super) struct Lifecycle {
    pub(super) name: String,
    pub(super) spec: Value,
    /// Up to the final delete, which changes no status.
    pub(super) steps: Vec<Step>,
}

pub(super) struct Step {
    /// Since the pod was created.
    pub(super) at: std::time::Duration,
    pub(super) action: Action,
    pub(super) status: Value,
    pub(super) generation: Value,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Action {
    KubeletWrites,
    OtherDeletes,
    OtherEnds,
}

pub(super) static LIFECYCLES: LazyLock<Vec<Lifecycle>> = LazyLock::new(|| {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/kubelet-lifecycles");
    let mut all = BTreeMap::<String, Vec<Value>>::new();
    for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.extension().is_some_and(|extension| extension == "gz") {
            let unzipped = flate2::read::GzDecoder::new(std::fs::File::open(path).unwrap());
            let text = std::io::read_to_string(unzipped).unwrap();
            all.append(&mut serde_json::from_str(&text).unwrap());
        }
    }
    all.into_iter().map(|(name, events)| Lifecycle::of(name, &events)).collect()
});

impl Lifecycle {
    fn of(name: String, events: &[Value]) -> Self {
        let grace = |event: &Value| event["pod"]["metadata"]["deletionGracePeriodSeconds"].as_i64();
        let step = |pair: &[Value]| Step {
            at: millis(pair[1]["ms"].as_u64().unwrap()),
            action: match &pair[1] {
                event if event["by"] == "kubelet" => Action::KubeletWrites,
                event if grace(event) != grace(&pair[0]) => Action::OtherDeletes,
                _ => Action::OtherEnds,
            },
            status: untyped(&typed::<PodStatus>(pair[1]["pod"]["status"].clone())),
            generation: pair[1]["pod"]["metadata"]["generation"].clone(),
        };
        let steps = events.windows(2).take_while(|pair| grace(&pair[1]) != Some(0));
        Self { name, spec: events[0]["pod"]["spec"].clone(), steps: steps.map(step).collect() }
    }

    pub(super) fn container_spec(&self, name: &Value) -> &Value {
        let lists = ["initContainers", "containers"].map(|list| self.spec[list].as_array());
        lists.into_iter().flatten().flatten().find(|spec| spec["name"] == *name).unwrap()
    }

    pub(super) fn last_write(&self) -> usize {
        self.steps.iter().rposition(|step| step.action == Action::KubeletWrites).unwrap()
    }
}

pub(super) fn containers(status: &Value) -> impl Iterator<Item = &Value> {
    let lists = ["initContainerStatuses", "containerStatuses"].map(|list| status[list].as_array());
    lists.into_iter().flatten().flatten()
}

pub(super) fn is_running(container: &Value) -> bool {
    container["state"]["running"].is_object()
}

pub(super) fn is_terminal(status: &Value) -> bool {
    status["phase"] == "Succeeded" || status["phase"] == "Failed"
}

/// The terminal phase that the kubelet has settled on, shown yet or not.
pub(super) fn verdict(status: &Value) -> Option<&'static str> {
    match condition_of(status, "Ready")["reason"].as_str() {
        Some("PodCompleted") => Some("Succeeded"),
        Some("PodFailed") => Some("Failed"),
        _ => None,
    }
}

/// Whether the kubelet ended the pod, and not its containers.
pub(super) fn is_forced(status: &Value) -> bool {
    is_terminal(status) && verdict(status).is_none()
}

/// The places where two statuses differ, such as `phase`, `Ready.message` or `app-0.state`. It
/// passes over the times that the writer stamps, and what an older server does not store.
pub(super) fn differences(a: &Value, b: &Value, minor: u32) -> BTreeSet<String> {
    let [a, b] = [a, b].map(|status| flatten(status, minor));
    a.keys().chain(b.keys()).filter(|place| a.get(*place) != b.get(*place)).cloned().collect()
}

fn flatten(status: &Value, minor: u32) -> BTreeMap<String, &Value> {
    let is_compared = |field: &str, value: &Value| {
        let is_newer = ["observedGeneration", "resources", "user"].contains(&field);
        let is_empty = value.is_null() || value.as_object().is_some_and(|it| it.is_empty());
        let is_nested = field == "conditions" || field.ends_with("Statuses");
        !(field.ends_with("Time") || is_empty || is_nested || (is_newer && minor < 34))
    };
    let conditions = status["conditions"].as_array().into_iter().flatten();
    let parts = conditions
        .map(|condition| (condition["type"].as_str(), condition))
        .chain(containers(status).map(|container| (container["name"].as_str(), container)))
        .chain([(None, status)]);
    let mut places = BTreeMap::new();
    for (name, part) in parts {
        for (field, value) in part.as_object().unwrap().iter().filter(|(k, v)| is_compared(k, v)) {
            places.insert(name.map_or(field.clone(), |name| format!("{name}.{field}")), value);
        }
    }
    places
}
