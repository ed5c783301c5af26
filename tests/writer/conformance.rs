//! Holds the writer and the helpers to what the real kubelet wrote, as recorded in
//! `tests/data/kubelet-traces`.

use crate::support::*;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams};
use podstatus::{PodHandle, Writer, status};
use serde_json::{Value, json};
use std::collections::BTreeSet;

scenarios![
    the_server_shows_the_kubelets_status_at_each_step,
    the_traces_fed_at_once_end_in_the_same_statuses
];

struct Trace {
    name: String,
    events: Vec<Value>,
}

fn traces() -> Vec<Trace> {
    let folder =
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/kubelet-traces"));
    let mut paths: Vec<_> = folder.unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "jsonl"));
    paths.sort();
    assert_eq!(paths.len(), 24);
    let read = |path: std::path::PathBuf| Trace {
        name: path.file_stem().unwrap().to_str().unwrap().into(),
        events: std::fs::read_to_string(&path)
            .unwrap()
            .lines()
            .map(|line| line.parse().unwrap())
            .collect(),
    };
    paths.into_iter().map(read).collect()
}

/// Less the times and the conditions' order, and what an older server does not store.
fn essence(status: &Value, minor: u32) -> Value {
    fn strip(value: &mut Value, minor: u32) {
        if let Value::Object(fields) = value {
            let is_newer = |name: &str| {
                ["observedGeneration", "resources", "allocatedResources", "user"].contains(&name)
            };
            fields.retain(|name, _| !(name.ends_with("Time") || minor < 34 && is_newer(name)));
            for value in fields.values_mut() {
                strip(value, minor);
            }
        }
        for value in value.as_array_mut().into_iter().flatten() {
            strip(value, minor);
        }
    }
    let mut status = status.clone();
    strip(&mut status, minor);
    if let Some(conditions) = status.get_mut("conditions").and_then(Value::as_array_mut) {
        conditions.sort_by_key(|condition| condition["type"].to_string());
    }
    status
}

impl Trace {
    async fn start(&self, world: &World, writer: &Writer) -> PodHandle {
        let spec = merged(self.events[0]["pod"]["spec"].clone(), json!({"nodeName": world.node}));
        writer.track(&world.create(&self.name, json!({"spec": spec})).await).unwrap()
    }

    /// Each event after the first, with the pod before it.
    fn steps(&self) -> impl Iterator<Item = (&Value, &Value)> {
        self.events.windows(2).map(|pair| (&pair[0]["pod"], &pair[1]))
    }

    async fn play_other_client(&self, world: &World, before: &Value, after: &Value) {
        let changed = |path| before.pointer(path) != after.pointer(path);
        let patch_spec = async |subresource, field: &str| {
            let patch = Patch::Strategic(json!({"spec": {field: after["spec"][field]}}));
            world
                .pods
                .patch_subresource(subresource, &self.name, &PatchParams::default(), &patch)
                .await
                .unwrap();
        };
        if changed("/metadata/deletionGracePeriodSeconds") {
            world
                .delete(&self.name, typed(after["metadata"]["deletionGracePeriodSeconds"].clone()))
                .await;
        } else if changed("/spec/ephemeralContainers") {
            patch_spec("ephemeralcontainers", "ephemeralContainers").await;
        } else if changed("/spec/containers") && world.minor >= 33 {
            patch_spec("resize", "containers").await;
        } else if changed("/status") {
            let old = before["status"]["conditions"].as_array().unwrap();
            let new = after["status"]["conditions"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|new| !old.contains(new));
            world.patch_status(&self.name, json!({"conditions": new.collect::<Vec<_>>()})).await;
        }
    }

    async fn expect(&self, world: &World, writer: &Writer, pod: &Value) {
        let expected = essence(&untyped(&typed::<Pod>(pod.clone()).status), world.minor);
        if essence(&world.status(&self.name).await, world.minor) != expected {
            // The writer may not have seen the other client's last write yet.
            world.settle(writer).await;
            assert_eq!(
                essence(&world.status(&self.name).await, world.minor),
                expected,
                "{}",
                self.name
            );
        }
    }
}

fn is_final_delete(event: &Value) -> bool {
    event["pod"]["metadata"]["deletionGracePeriodSeconds"] == 0
}

async fn the_server_shows_the_kubelets_status_at_each_step(world: World) {
    let writer = world.writer();
    for trace in traces() {
        let pod = trace.start(&world, &writer).await;
        for (before, event) in trace.steps() {
            if event["type"] == "DELETED" {
                until(async || writer.get(&pod.id().uid).is_none()).await;
                assert!(world.status(&trace.name).await.is_null(), "{}", trace.name);
            } else if event["by"] == "other" {
                trace.play_other_client(&world, before, &event["pod"]).await;
            } else if is_final_delete(event) {
                pod.finish().await.unwrap();
            } else {
                pod.publish(typed(event["pod"]["status"].clone())).unwrap().await.unwrap();
                trace.expect(&world, &writer, &event["pod"]).await;
            }
        }
    }
}

async fn the_traces_fed_at_once_end_in_the_same_statuses(world: World) {
    let writer = world.writer();
    for trace in traces() {
        let pod = trace.start(&world, &writer).await;
        let steps = trace.steps().filter(|(_, event)| !is_final_delete(event));
        let (others, kubelets): (Vec<_>, Vec<_>) =
            steps.partition(|(_, event)| event["by"] == "other");
        for (before, event) in others {
            trace.play_other_client(&world, before, &event["pod"]).await;
        }
        let publish =
            |(_, event): &(_, &Value)| pod.publish(typed(event["pod"]["status"].clone())).unwrap();
        kubelets.iter().map(publish).collect::<Vec<_>>().pop().unwrap().await.unwrap();
        trace.expect(&world, &writer, &kubelets.last().unwrap().1["pod"]).await;
    }
}

const HELD: &str = "the kubelet holds a terminal phase back until the sandbox is stopped too";

/// Trace, line, what differs, and what the kubelet knew that the status does not show.
const EXCEPTIONS: [(&str, usize, &str, &str); 11] = [
    ("active-deadline", 4, "Ready", "the deadline has failed the pod, and that phase is held"),
    ("active-deadline", 4, "ContainersReady", "the same"),
    ("delete-while-pending", 6, "Ready", "the phase was forced after the conditions were derived"),
    ("delete-while-pending", 6, "ContainersReady", "the same"),
    ("init-failure", 4, "phase", HELD),
    ("job-failure", 4, "phase", HELD),
    ("job-success", 4, "phase", HELD),
    ("long-termination-messages", 7, "phase", HELD),
    ("native-sidecar", 4, "Initialized", "a startup probe sets `started` and nothing else"),
    ("native-sidecar", 8, "phase", HELD),
    ("on-failure-retry", 9, "phase", HELD),
];

#[test]
fn the_helpers_derive_what_the_kubelet_wrote() {
    let (traces, mut differences, mut checked) = (traces(), BTreeSet::new(), 0);
    for trace in &traces {
        for (line, event) in (1..)
            .zip(&trace.events)
            .filter(|(_, event)| event["by"] == "kubelet" && !is_final_delete(event))
        {
            let recorded = &event["pod"]["status"];
            let pod: Pod = typed(merged(event["pod"].clone(), json!({"status": {"phase": null}})));
            let seen = typed(merged(recorded.clone(), json!({"phase": null, "conditions": null})));
            let derived = untyped(&status::derive(&pod, seen));
            if derived["phase"] != recorded["phase"] {
                differences.insert((trace.name.as_str(), line, "phase"));
            }
            for type_ in ["Initialized", "ContainersReady", "Ready"] {
                let [ours, theirs] = [&derived, recorded].map(|status| condition_of(status, type_));
                if ["status", "reason", "message"].iter().any(|field| ours[field] != theirs[field])
                {
                    differences.insert((trace.name.as_str(), line, type_));
                }
            }
            checked += 1;
        }
    }
    assert_eq!(checked, 124);
    assert_eq!(
        differences,
        EXCEPTIONS.iter().map(|&(trace, line, what, _why)| (trace, line, what)).collect()
    );
}
