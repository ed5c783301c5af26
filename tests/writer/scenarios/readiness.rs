//! Readiness gates and probes.

use crate::support::*;
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

scenarios![
    a_gated_pod_is_ready_exactly_while_its_gate_is_true,
    an_open_gate_does_not_make_unready_containers_ready,
    a_closed_gate_keeps_the_transition_time_still,
    probes_find_their_container_by_id,
    probes_before_the_first_publish_build_on_the_server,
    probes_lose_no_concurrent_publish,
    a_probe_counts_containers_that_only_the_server_has,
    a_publish_keeps_the_probe_of_a_container_that_it_omits,
    a_probed_pod_that_is_finished_needs_no_second_write,
];

fn gated() -> Value {
    json!({"spec": {"readinessGates": [{"conditionType": GATE}]}})
}

async fn set_gate(world: &World, open: bool) {
    world.patch_status("pod", json!({"conditions": [condition(GATE, open)]})).await;
}

async fn a_gated_pod_is_ready_exactly_while_its_gate_is_true(world: World) {
    let (writer, pod) = world.published(gated(), running(true)).await;
    assert_eq!(
        condition_of(&world.status("pod").await, "Ready")["reason"],
        "ReadinessGatesNotReady"
    );
    // As an agent would publish it that derives Ready from its own, older copy of the pod.
    let stale = podstatus::status::derive(&world.pods.get("pod").await.unwrap(), running(true));
    for (round, open) in [true, false, true].into_iter().enumerate() {
        set_gate(&world, open).await;
        world.settle(&writer).await;
        let status = world.status("pod").await;
        assert_eq!(
            (is_ready(&status), condition_of(&status, "Ready")["reason"].is_null()),
            (open, open)
        );
        assert_eq!(world.kinds().len(), round + 1);
    }
    pod.publish(stale).unwrap().await.unwrap();
    assert!(is_ready(&world.status("pod").await));
}

async fn an_open_gate_does_not_make_unready_containers_ready(world: World) {
    let (writer, _) = world.published(gated(), running(false)).await;
    set_gate(&world, true).await;
    world.settle(&writer).await;
    assert!(!is_ready(&world.status("pod").await) && world.kinds().is_empty());
}

async fn a_closed_gate_keeps_the_transition_time_still(world: World) {
    let writer = world.start(world.config().clock(world.racing_clock()));
    let pod = writer.track(&world.create("pod", gated()).await).unwrap();
    let mut times = Vec::new();
    for ready in [false, true, false] {
        pod.publish(running(ready)).unwrap().await.unwrap();
        times.push(condition_of(&world.status("pod").await, "Ready")["lastTransitionTime"].clone());
    }
    set_gate(&world, true).await;
    world.settle(&writer).await;
    let last = &condition_of(&world.status("pod").await, "Ready")["lastTransitionTime"].clone();
    assert!(times.iter().all(|time| time == last), "{times:?} {last}");
}

async fn probes_find_their_container_by_id(world: World) {
    let (_writer, pod) = world.published(json!({}), running(false)).await;
    pod.set_container_ready("test://an-earlier-container", true).await.unwrap();
    assert_eq!(world.kinds(), []);

    pod.set_container_started(APP_ID, true).await.unwrap();
    let status = world.status("pod").await;
    assert!(status["containerStatuses"][0]["started"] == true && !is_ready(&status));

    pod.set_container_ready(APP_ID, true).await.unwrap();
    let status = world.status("pod").await;
    assert!(is_ready(&status) && condition_of(&status, "ContainersReady")["status"] == "True");

    pod.set_container_ready(APP_ID, false).await.unwrap();
    assert_eq!(condition_of(&world.status("pod").await, "Ready")["reason"], "ContainersNotReady");

    pod.publish(crate::support::status("Running", exit(1), false)).unwrap();
    pod.set_container_ready(APP_ID, true).await.unwrap();
    assert!(!is_ready(&world.status("pod").await), "a pass after the exit must not count");
}

async fn probes_before_the_first_publish_build_on_the_server(world: World) {
    drop(world.published(json!({}), running(false).saying("kept")).await);
    let writer = world.writer();
    let pod = writer.track(&world.pods.get("pod").await.unwrap()).unwrap();
    pod.set_container_ready(APP_ID, true).await.unwrap();
    world.settle(&writer).await;
    let status = world.status("pod").await;
    assert!(is_ready(&status) && status["message"] == "kept");
    assert_eq!(world.kinds(), [usual_write()]);
}

async fn probes_lose_no_concurrent_publish(world: World) {
    let (writer, pod) = world.published(json!({}), running(false)).await;
    std::thread::scope(|threads| {
        threads.spawn(|| {
            (0..2000).for_each(|round| drop(pod.set_container_ready(APP_ID, round % 2 == 0)))
        });
        for number in 0..500 {
            pod.publish(running(false).saying(number)).unwrap();
            assert_eq!(pod.status().message, Some(number.to_string()));
        }
    });
    assert_eq!(writer.flush(PATIENCE).await, []);
    assert_eq!(world.status("pod").await["message"], "499");
}

/// A pod whose containers `app` and `b` were reported ready by an earlier run of the agent.
async fn two_ready_containers(world: &World) -> Pod {
    let spec = json!({"spec": {"containers": [spec_of("app"), spec_of("b")]}});
    let pod = world.create("pod", spec).await;
    let both =
        json!({"containerStatuses": [container("app", up(), true), container("b", up(), true)]});
    world.patch_status("pod", untyped(&running(true).with(both))).await;
    pod
}

async fn a_probe_counts_containers_that_only_the_server_has(world: World) {
    let (created, writer) = (two_ready_containers(&world).await, world.writer());
    let pod = writer.track(&created).unwrap();
    pod.publish(running(false)).unwrap().await.unwrap();
    pod.set_container_ready(APP_ID, true).await.unwrap();
    let stored = world.status("pod").await;
    assert!(is_ready(&stored), "{stored}");
}

async fn a_publish_keeps_the_probe_of_a_container_that_it_omits(world: World) {
    let (created, writer) = (two_ready_containers(&world).await, world.fed_writer());
    let pod = writer.track(&created).unwrap();
    pod.set_container_ready("test://b", false);
    pod.publish(running(false)).unwrap().await.unwrap();
    assert_eq!(world.status("pod").await["containerStatuses"][1]["ready"], false);
}

async fn a_probed_pod_that_is_finished_needs_no_second_write(world: World) {
    let (_writer, pod) = world.published(never(), running(false)).await;
    pod.set_container_ready(APP_ID, true);
    pod.finish().await.unwrap();
    world.proxy.clear_log();
    pod.finish().await.unwrap();
    assert_eq!(world.kinds(), []);
}
