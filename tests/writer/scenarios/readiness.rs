//! Readiness: probes and readiness gates.

use super::common::{
    after_an_agent_that_reported, again, read_by_the_next_agent, with_both_probes,
};
use crate::support::*;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use podstatus::{Error, Refusal};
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
    a_failed_probe_counts_while_a_refusal_keeps_its_container_unready,
    a_probed_pod_that_is_finished_needs_no_second_write,
    probes_find_their_container_by_name_too,
    a_result_that_no_container_can_match_is_refused,
    withdrawn_readiness_stays_withdrawn_through_partial_reports,
    a_probe_that_fails_and_passes_at_once_makes_the_pod_ready,
    readiness_that_was_withdrawn_while_the_agent_was_down_needs_a_probe,
    readiness_that_the_pod_itself_withholds_is_not_withdrawn,
    a_probes_result_lasts_as_long_as_the_run,
    a_result_that_comes_before_its_report_counts,
    a_report_gives_readiness_where_no_probe_has,
    a_new_runs_first_failed_probe_outranks_a_report,
];

fn gated() -> Value {
    json!({"spec": {"readinessGates": [{"conditionType": GATE}]}})
}

async fn set_gate(world: &World, open: bool) {
    world.patch_status("pod", json!({"conditions": [condition(GATE, open)]})).await;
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

fn probed_pod() -> Value {
    let app = merged(spec_of("app"), json!({"readinessProbe": {"tcpSocket": {"port": 80}}}));
    json!({"spec": {"containers": [app]}})
}

fn with_no_id() -> ContainerStatus {
    ContainerStatus { container_id: None, ..seen("app", up()) }
}

fn with_readiness_probe(name: &str) -> Value {
    merged(spec_of(name), json!({"readinessProbe": {"tcpSocket": {"port": 80}}}))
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
            for round in 0..2000 {
                pod.set_container_ready(APP_ID, round % 2 == 0);
            }
        });
        for number in 0..500 {
            pod.publish(running(false).saying(number)).unwrap();
            assert_eq!(pod.status().message, Some(number.to_string()));
        }
    });
    assert_eq!(writer.flush(PATIENCE).await, []);
    assert_eq!(world.status("pod").await["message"], "499");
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

async fn a_failed_probe_counts_while_a_refusal_keeps_its_container_unready(world: World) {
    let spec = json!({"restartPolicy": "Never", "containers": [spec_of("app"), spec_of("b")]});
    let both = json!({"containerStatuses": [container("app", up(), true), container("b", exit(1), false)]});
    let writer = world.writer();
    for name in ["at-once", "after-a-publish"] {
        let pod = writer.track(&world.create(name, json!({"spec": spec})).await).unwrap();
        pod.publish(running(false).with(both.clone())).unwrap().await.unwrap();
        assert!(pod.report([seen("app", exit(2)), seen("b", up())]).is_err());
        if name == "after-a-publish" {
            pod.publish(typed(json!({"phase": "Running"}))).unwrap().await.unwrap();
        }
        pod.set_container_ready(APP_ID, false);
        pod.report([seen("app", up())]).unwrap().await.unwrap();
        assert_eq!(world.status(name).await["containerStatuses"][0]["ready"], false, "{name}");
    }
}

async fn a_probed_pod_that_is_finished_needs_no_second_write(world: World) {
    let (_writer, pod) = world.published(never(), running(false)).await;
    pod.set_container_ready(APP_ID, true);
    pod.finish().await.unwrap();
    world.proxy.clear_log();
    pod.finish().await.unwrap();
    assert_eq!(world.kinds(), []);
}

async fn probes_find_their_container_by_name_too(world: World) {
    let writer = world.writer();
    for name in ["reported", "no-id", "early", "published"] {
        let pod = writer.track(&world.create(name, probed_pod()).await).unwrap();
        let mut ticket = match name {
            "reported" => pod.report([seen("app", up())]),
            "no-id" => pod.report([with_no_id()]),
            "early" => pod.report([seen("app", waiting())]),
            _ => pod.publish(running(false)),
        };
        ticket.unwrap().await.unwrap();
        ticket = Ok(pod.set_container_ready("app", true));
        if name == "early" {
            ticket = pod.report([seen("app", up())]);
        }
        ticket.unwrap().await.unwrap();
        assert!(is_ready(&world.status(name).await), "{name}");
    }
}

async fn a_result_that_no_container_can_match_is_refused(world: World) {
    let (_writer, pod) = world.tracked(probed_pod()).await;
    pod.report([with_no_id()]).unwrap().await.unwrap();
    let answer = pod.set_container_ready("process-17", true).await;
    assert!(matches!(answer, Err(Error::Refused(Refusal::UnknownContainer { .. }))));
    assert_eq!(pod.confirmed(), Ok(()));
}

async fn withdrawn_readiness_stays_withdrawn_through_partial_reports(world: World) {
    let probed = merged(spec_of("b"), json!({"readinessProbe": {"tcpSocket": {"port": 80}}}));
    let changes = json!({"spec": {"containers": [spec_of("a"), probed]}});
    let passed = ContainerStatus { ready: true, ..seen("b", up()) };
    drop(after_an_agent_that_reported(&world, changes, [seen("a", up()), passed]).await);
    assert!(is_ready(&world.status("pod").await));
    world.patch_status("pod", json!({"conditions": [condition("Ready", false)]})).await;

    let (_writer, pod) = world.next_agent().await;
    for containers in [vec![], vec![seen("a", up())], vec![seen("b", up())]] {
        pod.report(containers).unwrap().await.unwrap();
        assert!(!is_ready(&world.status("pod").await));
    }
    pod.set_container_ready("test://b", true).await.unwrap();
    assert!(is_ready(&world.status("pod").await));
}

async fn a_probe_that_fails_and_passes_at_once_makes_the_pod_ready(world: World) {
    drop(world.published(json!({}), running(true)).await);
    world.patch_status("pod", json!({"conditions": [condition("Ready", false)]})).await;
    let (_writer, pod) = read_by_the_next_agent(&world).await;
    pod.set_container_ready(APP_ID, false);
    pod.set_container_ready(APP_ID, true).await.unwrap();
    assert!(is_ready(&world.status("pod").await));
}

async fn readiness_that_was_withdrawn_while_the_agent_was_down_needs_a_probe(world: World) {
    let withdraw = || world.patch_status("pod", json!({"conditions": [condition("Ready", false)]}));
    let (writer, pod) =
        world.tracked(json!({"spec": {"containers": [with_readiness_probe("app")]}})).await;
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
    let spec = json!({"containers": [with_readiness_probe("app"), with_readiness_probe("slow")], "readinessGates": [{"conditionType": GATE}]});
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

async fn a_probes_result_lasts_as_long_as_the_run(world: World) {
    let (_writer, pod) = world.tracked(with_both_probes()).await;
    pod.report([seen("app", up())]).unwrap().await.unwrap();
    assert_eq!(world.status("pod").await["containerStatuses"][0]["started"], false);
    pod.set_container_started(APP_ID, true);
    pod.set_container_ready(APP_ID, true);
    pod.report([seen("app", up())]).unwrap().await.unwrap();
    assert!(is_ready(&world.status("pod").await));

    pod.set_container_ready(APP_ID, false);
    pod.report([ContainerStatus { ready: true, ..seen("app", up()) }]).unwrap().await.unwrap();
    assert!(!is_ready(&world.status("pod").await));

    pod.set_container_ready(APP_ID, true);
    pod.report([again("app", up())]).unwrap();
    pod.set_container_ready(APP_ID, true).await.unwrap();
    let stored = world.status("pod").await;
    assert!(!is_ready(&stored));
    assert_eq!(stored["containerStatuses"][0]["started"], false);
}

async fn a_result_that_comes_before_its_report_counts(world: World) {
    let (_writer, pod) = world.tracked(with_both_probes()).await;
    pod.report([seen("app", exit(1))]).unwrap();
    pod.set_container_ready("test://again", true);
    pod.report([again("app", up())]).unwrap().await.unwrap();
    assert!(is_ready(&world.status("pod").await));
}

async fn a_report_gives_readiness_where_no_probe_has(world: World) {
    let (_writer, pod) = world.tracked(with_both_probes()).await;
    for ready in [true, false, true] {
        pod.report([ContainerStatus { ready, ..seen("app", up()) }]).unwrap().await.unwrap();
        assert_eq!(is_ready(&world.status("pod").await), ready);
    }
}

async fn a_new_runs_first_failed_probe_outranks_a_report(world: World) {
    let (_writer, pod) = world.tracked(with_both_probes()).await;
    pod.report([seen("app", up())]).unwrap();
    pod.report([again("app", up())]).unwrap();
    pod.set_container_ready("test://again", false);
    pod.report([ContainerStatus { ready: true, ..again("app", up()) }]).unwrap().await.unwrap();
    assert!(!is_ready(&world.status("pod").await));
}
