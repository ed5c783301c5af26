//! The README's example of the writer.

use crate::support::*;
use serde_json::json;

include!("agent.rs");

scenarios![the_pod_becomes_ready_and_then_succeeds];

#[test]
fn the_example_here_is_the_readmes() {
    let readme = include_str!("../../../README.md");
    assert!(readme.contains(include_str!("agent.rs")), "copy it to tests/writer/readme/agent.rs");
}

async fn the_pod_becomes_ready_and_then_succeeds(world: World) {
    let probed = merged(spec_of("app"), json!({"readinessProbe": {"tcpSocket": {"port": 80}}}));
    let spec = json!({"spec": {"restartPolicy": "Never", "containers": [probed]}});
    let pod = world.create("pod", spec).await;
    let container = &pod.spec.as_ref().unwrap().containers[0];
    report_one_run(&world.writer(), &pod, container).await.unwrap();

    let history = world.history(&pod).await;
    assert!(history.iter().any(|status| status["phase"] == "Running" && is_ready(status)));
    let end = history.last().unwrap();
    assert_eq!(end["phase"], "Succeeded");
    assert!(end["containerStatuses"][0]["state"]["terminated"]["startedAt"].is_string());
}
