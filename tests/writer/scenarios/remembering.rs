//! What an agent that reports need not remember or work out.

use crate::support::*;
use k8s_openapi::api::core::v1::{ContainerStatus, PodStatus};
use kube::api::{Patch, PatchParams};
use podstatus::status::{Report, Sandbox};
use serde_json::{Value, json};

scenarios![
    the_last_exit_is_the_next_runs_last_state,
    an_empty_last_state_says_that_there_is_none,
    an_exit_with_no_reason_gets_the_usual_one,
    a_container_with_no_state_waits,
    an_ephemeral_container_waits_once_its_generation_is_observed,
    a_nomination_is_cleared,
    readiness_that_was_withdrawn_while_the_agent_was_down_needs_a_probe,
    readiness_that_the_pod_itself_withholds_is_not_withdrawn,
    the_sandboxs_reason_and_message_are_stored,
];

fn run(number: i32, state: Value) -> ContainerStatus {
    let container_id = Some(format!("test://run-{number}"));
    ContainerStatus { container_id, restart_count: number, ..seen("app", state) }
}

fn probed(name: &str) -> Value {
    merged(spec_of(name), json!({"readinessProbe": {"tcpSocket": {"port": 80}}}))
}

async fn app(world: &World) -> Value {
    world.status("pod").await["containerStatuses"][0].take()
}

async fn the_last_exit_is_the_next_runs_last_state(world: World) {
    let killed = json!({"terminated": {"exitCode": 137, "reason": "OOMKilled"}});
    let failed = json!({"terminated": {"exitCode": 1, "reason": "Error"}});
    let (writer, pod) = world.tracked(json!({})).await;
    pod.report([run(0, killed.clone())]).unwrap();
    for state in [up(), up(), failed.clone()] {
        pod.report([run(1, state)]).unwrap().await.unwrap();
        assert_eq!(app(&world).await["lastState"], killed);
    }
    drop(writer);

    let (_writer, pod) = world.next_agent().await;
    pod.report([run(1, failed.clone())]).unwrap().await.unwrap();
    assert_eq!(world.kinds(), []);
    drop(_writer);

    let (_writer, pod) = world.next_agent().await;
    for _ in 0..2 {
        pod.report([run(2, up())]).unwrap().await.unwrap();
        assert_eq!(app(&world).await["lastState"], failed);
    }
    assert_eq!(world.kinds().len(), 1);
}

async fn an_empty_last_state_says_that_there_is_none(world: World) {
    let (_writer, pod) = world.tracked(json!({})).await;
    pod.report([run(0, exit(1))]).unwrap().await.unwrap();
    let next = ContainerStatus { last_state: typed(json!({})), ..run(1, up()) };
    pod.report([next]).unwrap().await.unwrap();
    assert!(app(&world).await["lastState"]["terminated"].is_null());
}

async fn an_exit_with_no_reason_gets_the_usual_one(world: World) {
    let (_writer, pod) = world.tracked(json!({})).await;
    pod.report([ContainerStatus { last_state: typed(exit(2)), ..run(1, exit(0)) }])
        .unwrap()
        .await
        .unwrap();
    let stored = app(&world).await;
    let reasons = ["state", "lastState"].map(|field| &stored[field]["terminated"]["reason"]);
    assert_eq!(reasons, ["Completed", "Error"]);
}

async fn a_container_with_no_state_waits(world: World) {
    let (_writer, pod) = world.tracked(json!({})).await;
    pod.report([seen("app", Value::Null)]).unwrap().await.unwrap();
    assert_eq!(app(&world).await["state"]["waiting"]["reason"], "ContainerCreating");
}

async fn an_ephemeral_container_waits_once_its_generation_is_observed(world: World) {
    let (writer, pod) = world.tracked(json!({})).await;
    pod.report([seen("app", up())]).unwrap().await.unwrap();
    let debug = Patch::Strategic(json!({"spec": {"ephemeralContainers": [spec_of("debug")]}}));
    let params = PatchParams::default();
    world.pods.patch_subresource("ephemeralcontainers", "pod", &params, &debug).await.unwrap();
    world.settle(&writer).await;
    let state =
        async || world.status("pod").await["ephemeralContainerStatuses"][0]["state"].clone();
    if world.minor >= 33 {
        assert_eq!(state().await, Value::Null);
    }
    pod.report([seen("app", up())]).unwrap().await.unwrap();
    assert_eq!(state().await, json!({"waiting": {"reason": "ContainerCreating"}}));
    pod.report([seen("debug", up())]).unwrap().await.unwrap();
    assert_eq!(state().await, up());
}

async fn a_nomination_is_cleared(world: World) {
    world.create("pod", json!({})).await;
    world.patch_status("pod", json!({"nominatedNodeName": world.node})).await;
    let (writer, pod) = world.next_agent().await;
    for ready in [false, true] {
        pod.publish(running(ready)).unwrap().await.unwrap();
        assert_eq!(world.status("pod").await["nominatedNodeName"], Value::Null);
    }
    world.settle(&writer).await;
    assert_eq!((world.kinds(), world.events()), (vec![usual_write(); 2], vec![]));
}

async fn readiness_that_was_withdrawn_while_the_agent_was_down_needs_a_probe(world: World) {
    let withdraw = || world.patch_status("pod", json!({"conditions": [condition("Ready", false)]}));
    let (writer, pod) = world.tracked(json!({"spec": {"containers": [probed("app")]}})).await;
    pod.report([seen("app", up())]).unwrap();
    pod.set_container_ready(APP_ID, true).await.unwrap();
    drop(writer);
    withdraw().await;

    let (writer, pod) = world.next_agent().await;
    for _ in 0..2 {
        pod.report([seen("app", up())]).unwrap().await.unwrap();
        assert!(!is_ready(&world.status("pod").await));
    }
    pod.set_container_ready(APP_ID, true).await.unwrap();
    assert!(is_ready(&world.status("pod").await));
    drop(writer);

    // While the agent is up, it is one more change to repair.
    let (writer, pod) = world.next_agent().await;
    pod.report([seen("app", up())]).unwrap().await.unwrap();
    withdraw().await;
    world.settle(&writer).await;
    assert!(is_ready(&world.status("pod").await));
}

async fn readiness_that_the_pod_itself_withholds_is_not_withdrawn(world: World) {
    let spec = json!({"containers": [probed("app"), probed("slow")], "readinessGates": [{"conditionType": GATE}]});
    let both = || [seen("app", up()), seen("slow", up())];
    let (mut _writer, mut pod) = world.tracked(json!({"spec": spec})).await;
    pod.report(both()).unwrap();
    // First the other container keeps the pod unready, and then the gate.
    for id in [APP_ID, "test://slow"] {
        pod.set_container_ready(id, true).await.unwrap();
        (_writer, pod) = world.next_agent().await;
        pod.report(both()).unwrap().await.unwrap();
        assert_eq!(world.kinds(), []);
    }
}

async fn the_sandboxs_reason_and_message_are_stored(world: World) {
    const TYPE: &str = "PodReadyToStartContainers";
    let (_writer, pod) = world.tracked(json!({})).await;
    let said = async || {
        let stored = world.status("pod").await;
        json!(["status", "reason", "message"].map(|field| &condition_of(&stored, TYPE)[field]))
    };
    let why =
        merged(condition(TYPE, false), json!({"reason": "NoNetwork", "message": "no address"}));
    pod.report(PodStatus::default().plus(why)).unwrap().await.unwrap();
    pod.report([seen("app", waiting())]).unwrap().await.unwrap();
    assert_eq!(said().await, json!(["False", "NoNetwork", "no address"]));
    pod.report(Report::default().sandbox(Sandbox::Ready)).unwrap().await.unwrap();
    assert_eq!(said().await, json!(["True", null, null]));
}
