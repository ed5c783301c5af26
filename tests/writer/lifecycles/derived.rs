//! The pure helpers, on each status that the kubelet wrote.

use super::recording::{
    Action, LIFECYCLES, Lifecycle, containers, is_running, is_terminal, verdict,
};
use crate::support::*;
use k8s_openapi::api::core::v1::Pod;
use podstatus::status;
use serde_json::{Value, json};

/// The pod as it was just before the kubelet's write at `at`.
fn pod_before(lifecycle: &Lifecycle, at: usize) -> Pod {
    let earlier = &lifecycle.steps[..at];
    let is_deleted = earlier.iter().any(|step| step.action == Action::OtherDeletes);
    typed(json!({
        "metadata": {"deletionTimestamp": is_deleted.then_some("2020-01-01T00:00:00Z")},
        "spec": lifecycle.spec,
        "status": earlier.last().map(|step| &step.status),
    }))
}

fn kubelet_writes() -> impl Iterator<Item = (&'static Lifecycle, usize, &'static Value)> {
    LIFECYCLES.iter().flat_map(|lifecycle| {
        let steps = lifecycle.steps.iter().enumerate();
        let writes = steps.filter(|(_, step)| step.action == Action::KubeletWrites);
        writes.map(move |(at, step)| (lifecycle, at, &step.status))
    })
}

#[test]
fn pending_and_running_are_told_apart_as_the_kubelet_does() {
    let (mut checked, mut different) = (0, Vec::new());
    for (lifecycle, at, recorded) in kubelet_writes() {
        let derived = status::phase(&pod_before(lifecycle, at), &typed(recorded.clone()));
        // The kubelet shows the previous phase while it holds a terminal one back.
        let has_ended = is_terminal(recorded) || verdict(recorded).is_some();
        if !has_ended && ["Pending", "Running"].contains(&derived) {
            checked += 1;
            if recorded["phase"] != derived {
                different.push((&*lifecycle.name, at));
            }
        }
    }
    assert!(different.is_empty(), "{different:?}");
    assert!(checked > 3000, "{checked}");
}

/// In the same sandbox: a new one runs the init containers again, whatever the policy.
#[test]
fn each_container_that_the_kubelet_restarted_was_to_be_restarted() {
    let mut restarts = 0;
    for (lifecycle, at, recorded) in kubelet_writes() {
        let mut pod = pod_before(lifecycle, at);
        // A restart that was under way when the pod ended may still show.
        pod.metadata.deletion_timestamp = None;
        let before = untyped(&pod.status);
        if is_terminal(&before) || before["podIP"] != recorded["podIP"] {
            continue;
        }
        for (old, new) in containers(&before).zip(containers(recorded)) {
            let has_completed = old["ready"] == true;
            if old["state"]["terminated"].is_object() && !has_completed && is_running(new) {
                let name = new["name"].as_str().unwrap();
                let again = status::should_restart(&pod, &Default::default(), name);
                assert!(again, "{} at {at}: {name}", lifecycle.name);
                restarts += 1;
            }
        }
    }
    assert!(restarts > 100, "{restarts}");
}
