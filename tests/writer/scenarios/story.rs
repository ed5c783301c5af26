//! What a status that says little must not erase, invent or rewrite.

use crate::support::*;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use podstatus::EventKind;
use serde_json::{Value, json};

scenarios![
    a_stored_reason_outlives_a_bare_terminal_phase,
    a_conditions_generation_is_kept_with_one_request,
    a_stamp_far_in_the_future_holds_back_no_transition,
    a_new_resize_reason_is_a_transition,
    finish_ends_resizes_and_restarts,
    a_probe_time_alone_is_no_change,
    finish_gives_no_exit_code_that_contradicts_the_phase,
    a_bare_failure_over_a_running_container_is_unready_and_shows_as_held,
    addresses_go_with_the_sandbox,
    a_held_phase_is_counted_and_reported_once,
    a_foreign_condition_is_reported_once,
    two_requests_of_one_claim_are_stored,
    a_server_that_drops_the_generation_has_not_diverged,
];

fn resize(reason: &str) -> Value {
    json!({"type": "PodResizePending", "status": "True", "reason": reason})
}

async fn a_stored_reason_outlives_a_bare_terminal_phase(world: World) {
    let evicted = exited(137).with(json!({"reason": "Evicted", "message": "no room"}));
    drop(world.published(json!({}), evicted).await);
    let before = world.status("pod").await;
    let writer = world.writer();
    let pod = writer.track(&world.pods.get("pod").await.unwrap()).unwrap();
    for status in [typed(json!({"phase": "Failed"})), exited(137)] {
        pod.publish(status).unwrap().await.unwrap();
    }
    assert_eq!(world.status("pod").await, before);
    assert_eq!(world.kinds(), []);
}

async fn a_conditions_generation_is_kept_with_one_request(world: World) {
    let created = world.create("pod", json!({})).await;
    let observed = json!({"type": "Ready", "status": "False", "observedGeneration": 1});
    world.patch_status("pod", json!({"conditions": [observed]})).await;
    let writer = world.writer();
    let pod = writer.track(&created).unwrap();
    for ready in [true, false] {
        pod.publish(running(ready)).unwrap().await.unwrap();
    }
    world.settle(&writer).await;
    assert_eq!(world.kinds(), [usual_write(); 2]);
    assert_eq!(world.events(), []);
}

async fn a_stamp_far_in_the_future_holds_back_no_transition(world: World) {
    let created = world.create("pod", json!({})).await;
    let ahead = Timestamp::try_from(world.clock_ahead(seconds(8 * 3600))()).unwrap();
    let ahead = Timestamp::from_second(ahead.as_second()).unwrap();
    let stamped = json!({"type": "Ready", "status": "False", "lastTransitionTime": ahead});
    world.patch_status("pod", json!({"conditions": [stamped]})).await;
    let writer = world.writer();
    let pod = writer.track(&created).unwrap();
    for ready in [false, true] {
        pod.publish(running(ready)).unwrap().await.unwrap();
    }
    let since: Timestamp =
        typed(condition_of(&world.status("pod").await, "Ready")["lastTransitionTime"].clone());
    assert!(since.duration_until(ahead) > SignedDuration::from_hours(7), "{since}");
}

async fn a_new_resize_reason_is_a_transition(world: World) {
    let writer = world.start(world.config().clock(world.racing_clock()));
    let pod = writer.track(&world.create("pod", json!({})).await).unwrap();
    let mut times = Vec::new();
    for (reason, message) in [("Infeasible", "a"), ("Infeasible", "b"), ("Deferred", "b")] {
        let pending = merged(resize(reason), json!({"message": message}));
        pod.publish(running(true).plus(pending)).unwrap().await.unwrap();
        let stored = world.status("pod").await;
        times.push(condition_of(&stored, "PodResizePending")["lastTransitionTime"].to_string());
    }
    assert_eq!(times[0], times[1]);
    assert!(times[1] < times[2], "{times:?}");
}

async fn finish_ends_resizes_and_restarts(world: World) {
    let busy = running(true)
        .plus(resize("Deferred"))
        .plus(condition("PodResizeInProgress", true))
        .plus(condition("AllContainersRestarting", true));
    let (_writer, pod) = world.published(json!({}), busy).await;
    pod.finish().await.unwrap();
    let stored = world.status("pod").await;
    assert!(condition_of(&stored, "PodResizePending").is_null());
    assert!(condition_of(&stored, "PodResizeInProgress").is_null());
    let restarting = condition_of(&stored, "AllContainersRestarting");
    assert_eq!([&restarting["status"], &restarting["reason"]], ["False", "PodFailed"]);
}

async fn a_probe_time_alone_is_no_change(world: World) {
    let probed = |time: Value| {
        running(true).plus(merged(resize("Deferred"), json!({"lastProbeTime": time})))
    };
    let (writer, pod) = world.published(json!({}), probed(json!("2020-01-01T00:00:00Z"))).await;
    for time in [json!("2021-01-01T00:00:00Z"), Value::Null] {
        pod.publish(probed(time)).unwrap().await.unwrap();
    }
    world.settle(&writer).await;
    assert_eq!(world.kinds(), []);
}

async fn finish_gives_no_exit_code_that_contradicts_the_phase(world: World) {
    let (_writer, pod) = world.published(never(), running(true)).await;
    pod.publish(typed(json!({"phase": "Succeeded"}))).unwrap();
    pod.finish().await.unwrap();
    let stored = world.status("pod").await;
    assert_eq!(stored["phase"], "Succeeded");
    assert_eq!(exit_code(&stored, "containerStatuses", 0), Some(0));
    assert_eq!(
        stored["containerStatuses"][0]["state"]["terminated"]["reason"],
        "ContainerStatusUnknown"
    );
}

async fn a_bare_failure_over_a_running_container_is_unready_and_shows_as_held(world: World) {
    let (_writer, pod) =
        world.published(json!({}), running(true).plus(condition("Initialized", true))).await;
    assert_eq!(pod.held_phase(), None);
    pod.publish(typed(json!({"phase": "Failed", "reason": "Evicted"}))).unwrap().await.unwrap();
    let stored = world.status("pod").await;
    assert_eq!(stored["phase"], "Running");
    assert_eq!(condition_of(&stored, "Ready")["status"], "False");
    assert_eq!(condition_of(&stored, "Initialized")["status"], "True");
    let held = pod.held_phase().unwrap();
    assert_eq!(held.phase, "Failed");
    assert_eq!(held.running, ["app"]);

    pod.publish(exited(143)).unwrap().await.unwrap();
    assert_eq!(pod.held_phase(), None);
    assert_eq!(world.status("pod").await["reason"], "Evicted");
}

async fn addresses_go_with_the_sandbox(world: World) {
    let (_writer, pod) =
        world.published(json!({}), running(true).with(json!({"podIP": "10.0.0.1"}))).await;
    for (sandbox_is_ready, address) in [(true, json!("10.0.0.1")), (false, Value::Null)] {
        let status = running(false).plus(condition("PodReadyToStartContainers", sandbox_is_ready));
        pod.publish(status).unwrap().await.unwrap();
        assert_eq!(world.status("pod").await["podIP"], address);
    }
}

async fn a_held_phase_is_counted_and_reported_once(world: World) {
    let writer = world.writer();
    let mut pods = Vec::new();
    for created in world.create_many(3).await {
        let pod = writer.track(&created).unwrap();
        pod.publish(running(true)).unwrap();
        pod.fail("DeadlineExceeded", "late").unwrap().await.unwrap();
        pod.publish(running(false)).unwrap().await.unwrap();
        pods.push(pod);
    }
    assert_eq!(world.events(), vec![EventKind::PhaseHeld(pods[0].held_phase().unwrap()); 3]);
    assert_eq!(writer.stats().held, 3);

    pods[0].publish(exited(143)).unwrap().await.unwrap();
    assert_eq!(writer.stats().held, 2);
    pods[1].forget();
    assert_eq!(writer.stats().held, 1);
    world
        .patch_status(
            "pod-2",
            json!({"phase": "Failed", "reason": "DeadlineExceeded", "message": "late"}),
        )
        .await;
    until(async || writer.stats().held == 0).await;
}

async fn a_foreign_condition_is_reported_once(world: World) {
    let (_writer, pod) = world.published(json!({}), running(true)).await;
    for (type_, ready) in
        [("example.com/a", true), ("example.com/a", false), ("example.com/b", false)]
    {
        pod.publish(running(ready).plus(condition(type_, ready))).unwrap().await.unwrap();
    }
    let ignored =
        ["example.com/a", "example.com/b"].map(|it| EventKind::ConditionIgnored(it.into()));
    assert_eq!(world.events(), ignored);
}

async fn two_requests_of_one_claim_are_stored(world: World) {
    let claims = json!([{"name": "gpu", "request": "a"}, {"name": "gpu", "request": "b"}]);
    let (writer, pod) = world.tracked(json!({})).await;
    for ready in [false, true] {
        let app = merged(container("app", up(), ready), json!({"resources": {"claims": claims}}));
        pod.publish(running(ready).with(json!({"containerStatuses": [app]})))
            .unwrap()
            .await
            .unwrap();
    }
    let stored = world.status("pod").await;
    assert!(is_ready(&stored));
    assert!(world.minor < 34 || stored["containerStatuses"][0]["resources"]["claims"] == claims);
    assert_eq!(writer.stats().requests.refused, 0);
}

/// As Kubernetes 1.33 does by default.
async fn a_server_that_drops_the_generation_has_not_diverged(world: World) {
    let (writer, pod) = world.tracked(json!({})).await;
    world.proxy.set(|sent| {
        let body = String::from_utf8_lossy(&sent.body);
        Fault::Rewrite(
            body.replace(r#""observedGeneration":1"#, r#""observedGeneration":0"#).into(),
        )
    });
    for ready in [true, false] {
        pod.publish(running(ready).with(json!({"observedGeneration": 1}))).unwrap().await.unwrap();
    }
    world.settle(&writer).await;
    assert_eq!(world.kinds(), [usual_write(); 2]);
    assert_eq!(world.events(), []);
}
