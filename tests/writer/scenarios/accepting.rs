//! Accepting a status: which may follow which, and the times that they get.

use super::common::{container_run, exit_of, on_failure, resize, status_with};
use crate::support::*;
use k8s_openapi::api::core::v1::PodStatus;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use podstatus::{Error, EventKind, PodHandle, Refusal};
use serde_json::{Value, json};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

scenarios![
    the_first_terminal_phase_is_final_under_coalescing,
    a_terminal_phase_on_the_server_is_final,
    a_terminal_phase_that_another_client_undoes_is_put_back,
    fail_fixes_the_outcome_and_later_publishes_update_the_containers,
    a_terminated_container_runs_again_only_if_it_would_restart,
    a_container_terminated_on_the_server_is_not_revived,
    a_failed_container_succeeds_only_after_a_restart,
    the_start_time_never_changes,
    a_transition_time_moves_only_with_the_value,
    stamps_precede_neither_the_creation_nor_the_previous_stamp,
    the_observed_generation_never_falls,
    the_start_time_survives_a_wipe,
    a_container_that_was_lost_or_restarted_unseen_can_succeed,
    the_very_run_that_failed_cannot_succeed,
    a_completed_init_container_can_fail_and_run_again,
    a_stored_reason_outlives_a_bare_terminal_phase,
    a_conditions_generation_is_kept_with_one_request,
    a_stamp_far_in_the_future_holds_back_no_transition,
    a_new_resize_reason_is_a_transition,
];

fn refusal(pod: &PodHandle, status: PodStatus) -> Option<Refusal> {
    pod.publish(status).err().map(|error| match error {
        Error::Refused(refusal) => refusal,
        other => panic!("{other}"),
    })
}

/// Seconds into the year 2100, which is after any pod's creation.
fn clock() -> (Arc<AtomicU64>, impl Fn() -> SystemTime + Send + Sync) {
    let seconds = Arc::new(AtomicU64::new(0));
    let read = seconds.clone();
    (seconds, move || {
        SystemTime::UNIX_EPOCH + Duration::from_secs(4_102_444_800 + read.load(Relaxed))
    })
}

async fn ready_since(world: &World) -> Value {
    condition_of(&world.status("pod").await, "Ready")["lastTransitionTime"].clone()
}

async fn the_first_terminal_phase_is_final_under_coalescing(world: World) {
    let (_writer, pod) = world.tracked(json!({})).await;
    let ticket = pod.publish(exited(1)).unwrap();
    for later in [running(true), exited(1).with(json!({"phase": "Succeeded"}))] {
        assert!(
            matches!(refusal(&pod, later), Some(Refusal::PhaseIsFinal { terminal, .. }) if terminal == "Failed")
        );
    }
    assert!(pod.publish(exited(1).with(json!({"phase": null}))).is_ok());
    ticket.await.unwrap();
    assert_eq!(world.status("pod").await["phase"], "Failed");
}

async fn a_terminal_phase_on_the_server_is_final(world: World) {
    let created = world.create("pod", json!({})).await;
    world
        .patch_status(
            "pod",
            json!({"phase": "Failed", "reason": "Theirs", "startTime": "2020-01-01T00:00:00Z"}),
        )
        .await;
    world.proxy.set(|_| Fault::code(503));
    let writer = world.writer();
    let pod = writer.track(&created).unwrap();
    let too_early_to_tell = pod.publish(exited(0)).unwrap();
    world.proxy.heal();
    assert!(matches!(too_early_to_tell.await, Err(Error::Refused(Refusal::PhaseIsFinal { .. }))));
    assert!(refusal(&pod, running(true)).is_some());
    assert!(matches!(world.events()[..], [EventKind::Refused(_)]));

    pod.finish().await.unwrap();
    let status = world.status("pod").await;
    assert_eq!(exit_code(&status, "containerStatuses", 0), Some(0));
    assert_eq!((&status["phase"], &status["reason"]), (&json!("Failed"), &json!("Theirs")));
}

async fn a_terminal_phase_that_another_client_undoes_is_put_back(world: World) {
    let (writer, _) = world.published(json!({}), exited(1)).await;
    world.patch_status("pod", json!({"phase": "Succeeded"})).await;
    world.settle(&writer).await;
    assert_eq!(world.status("pod").await["phase"], "Failed");
}

async fn fail_fixes_the_outcome_and_later_publishes_update_the_containers(world: World) {
    let (_writer, pod) = world.published(json!({}), running(true)).await;
    pod.fail("Evicted", "low on memory").unwrap();
    pod.fail("Later", "ignored").unwrap();
    pod.publish(exited(0).saying("all is well")).unwrap().await.unwrap();
    let status = world.status("pod").await;
    assert_eq!(
        [&status["phase"], &status["reason"], &status["message"]],
        ["Failed", "Evicted", "low on memory"]
    );
    assert_eq!(exit_code(&status, "containerStatuses", 0), Some(0));
}

async fn a_terminated_container_runs_again_only_if_it_would_restart(world: World) {
    let sidecar = merged(spec_of("c"), json!({"restartPolicy": "Always"}));
    let rules = json!([{"action": "Restart", "exitCodes": {"operator": "In", "values": [42]}}]);
    let ruled =
        merged(spec_of("c"), json!({"restartPolicy": "Never", "restartPolicyRules": rules}));
    let cases = [
        ("Always", "container", spec_of("c"), 0, true),
        ("OnFailure", "container", spec_of("c"), 1, true),
        ("OnFailure", "container", spec_of("c"), 0, false),
        ("Never", "container", spec_of("c"), 1, false),
        ("Never", "initContainer", spec_of("c"), 1, false),
        ("Never", "initContainer", sidecar, 0, true),
        ("Always", "container", ruled.clone(), 42, true),
        ("Always", "container", ruled, 1, false),
        ("Always", "ephemeralContainer", spec_of("c"), 1, false),
    ];
    let writer = world.writer();
    for (number, (policy, kind, spec, code, restarts)) in cases.into_iter().enumerate() {
        let name = format!("pod-{number}");
        let changes = json!({"spec": {"restartPolicy": policy, format!("{kind}s"): [spec]}});
        // A server takes these two only in a later request, or behind a feature gate.
        let is_stored = kind != "ephemeralContainer" && spec["restartPolicyRules"].is_null();
        let pod = if is_stored {
            world.create(&name, changes).await
        } else {
            typed(pod_json(&name, merged(changes, json!({"metadata": {"uid": name}}))))
        };
        let pod = if is_stored { writer.track(&pod) } else { writer.track_static(&pod) }.unwrap();
        let in_state =
            |state| typed(json!({format!("{kind}Statuses"): [container("c", state, false)]}));
        let ticket = pod.publish(in_state(exit(code))).unwrap();
        if is_stored {
            ticket.await.unwrap();
        }
        match pod.publish(in_state(up())) {
            Ok(ticket) => {
                assert!(restarts && (!is_stored || ticket.await.is_ok()), "case {number}")
            }
            Err(error) => assert!(
                !restarts && matches!(error, Error::Refused(Refusal::ContainerRevived { .. })),
                "case {number}"
            ),
        }
    }
}

async fn a_container_terminated_on_the_server_is_not_revived(world: World) {
    drop(world.published(never(), status("Running", exit(3), false)).await);
    let writer = world.writer();
    let pod = writer.track(&world.pods.get("pod").await.unwrap()).unwrap();
    assert!(matches!(refusal(&pod, running(true)), Some(Refusal::ContainerRevived { .. })));
    world.settle(&writer).await;
    assert_eq!(world.kinds(), []);

    pod.finish().await.unwrap();
    let status = world.status("pod").await;
    assert_eq!(
        (&status["phase"], exit_code(&status, "containerStatuses", 0)),
        (&json!("Failed"), Some(3))
    );
}

async fn a_failed_container_succeeds_only_after_a_restart(world: World) {
    let policy = json!({"spec": {"restartPolicy": "OnFailure"}});
    let (_writer, pod) = world.published(policy, status("Running", exit(1), false)).await;
    for between in [exit(1), waiting(), up()] {
        pod.publish(status("Running", between, false)).unwrap();
        assert!(matches!(refusal(&pod, exited(0)), Some(Refusal::FailureUndone { .. })));
    }
    let mut restarted = exited(0);
    restarted.container_statuses.as_mut().unwrap()[0].restart_count = 1;
    pod.publish(restarted).unwrap().await.unwrap();
    assert_eq!(world.status("pod").await["phase"], "Succeeded");
}

async fn the_start_time_never_changes(world: World) {
    let starting = |year: u32| {
        running(true).with(json!({"startTime": format!("{year}-01-01T00:00:00Z")})).saying(year)
    };
    let (writer, pod) = world.tracked(json!({})).await;
    pod.publish(starting(2021)).unwrap();
    pod.publish(starting(2022)).unwrap().await.unwrap();
    drop(writer);
    let writer = world.writer();
    let pod = writer.track(&world.pods.get("pod").await.unwrap()).unwrap();
    pod.publish(starting(2023)).unwrap().await.unwrap();
    assert_eq!(world.status("pod").await["startTime"], "2021-01-01T00:00:00Z");
}

async fn a_transition_time_moves_only_with_the_value(world: World) {
    let (seconds, clock) = clock();
    let writer = world.start(world.config().clock(clock).shards(1));
    let pod = writer.track(&world.create("pod", json!({})).await).unwrap();
    pod.publish(running(true)).unwrap().await.unwrap();
    seconds.store(10, Relaxed);
    pod.publish(running(true).saying("same value")).unwrap().await.unwrap();
    assert_eq!(ready_since(&world).await, "2100-01-01T00:00:00Z");

    world.proxy.set(|_| Fault::LoseRequest);
    pod.publish(running(false)).unwrap();
    seconds.store(20, Relaxed);
    let ticket = pod.publish(running(true)).unwrap();
    seconds.store(30, Relaxed);
    world.proxy.heal();
    ticket.await.unwrap();
    assert_eq!(ready_since(&world).await, "2100-01-01T00:00:20Z");
}

async fn stamps_precede_neither_the_creation_nor_the_previous_stamp(world: World) {
    let created = world.create("pod", json!({})).await;
    let creation = untyped(&created.metadata.creation_timestamp);
    let writer = world.start(world.config().clock(|| SystemTime::UNIX_EPOCH));
    writer.track(&created).unwrap().publish(running(true)).unwrap().await.unwrap();
    assert_eq!(
        [&ready_since(&world).await, &world.status("pod").await["startTime"]],
        [&creation; 2]
    );
    drop(writer);

    let (seconds, clock) = clock();
    let writer = world.start(world.config().clock(clock));
    let pod = writer.track(&created).unwrap();
    for (now, ready) in [(50, false), (5, true)] {
        seconds.store(now, Relaxed);
        pod.publish(running(ready)).unwrap().await.unwrap();
        assert_eq!(ready_since(&world).await, "2100-01-01T00:00:50Z");
    }
}

async fn the_observed_generation_never_falls(world: World) {
    let seen = |generation: Value| running(true).with(json!({"observedGeneration": generation}));
    let (_writer, pod) = world.published(json!({}), seen(json!(2))).await;
    for lower in [json!(1), Value::Null] {
        pod.publish(seen(lower.clone()).saying(lower)).unwrap().await.unwrap();
        assert_eq!(pod.status().observed_generation, Some(2));
        assert_eq!(
            world.status("pod").await["observedGeneration"].as_i64(),
            (world.minor >= 34).then_some(2)
        );
    }
}

async fn the_start_time_survives_a_wipe(world: World) {
    let (created, start) = (world.create("pod", json!({})).await, "2020-01-01T00:00:00Z");
    world.patch_status("pod", json!({"startTime": start})).await;
    let writer = world.writer();
    writer.track(&created).unwrap().publish(running(true)).unwrap().await.unwrap();
    world.patch_status("pod", json!({"startTime": null})).await;
    world.settle(&writer).await;
    assert_eq!(world.status("pod").await["startTime"], start);
}

async fn a_container_that_was_lost_or_restarted_unseen_can_succeed(world: World) {
    let none = Value::Null;
    let lost = vec![
        container_run("app", Some("a"), 0, up(), none.clone()),
        container_run("app", None, 1, waiting(), exit(137)),
        container_run("app", Some("b"), 1, up(), none.clone()),
    ];
    let quick = vec![
        container_run("app", Some("a"), 0, exit_of("a", 1), none.clone()),
        container_run("app", Some("b"), 1, waiting(), exit_of("a", 1)),
    ];
    let writer = world.writer();
    for (name, steps, waits) in
        [("a", &lost, true), ("b", &lost, false), ("c", &quick, true), ("d", &quick, false)]
    {
        let pod = writer.track(&world.create(name, on_failure()).await).unwrap();
        for step in steps {
            let ticket = pod.publish(status_with("Running", step.clone())).unwrap();
            if waits {
                ticket.await.unwrap();
            }
        }
        let end = status_with(
            "Succeeded",
            container_run("app", Some("b"), 1, exit_of("b", 0), none.clone()),
        );
        pod.finish_with(end).unwrap().await.unwrap();
        let stored = world.status(name).await;
        assert_eq!(stored["phase"], "Succeeded");
        assert_eq!(exit_code(&stored, "containerStatuses", 0), Some(0));
    }
}

async fn the_very_run_that_failed_cannot_succeed(world: World) {
    let backing_off =
        status_with("Running", container_run("app", Some("a"), 0, waiting(), exit_of("a", 1)));
    let (_writer, pod) = world.published(on_failure(), backing_off).await;
    let answer = pod.publish(status_with(
        "Succeeded",
        container_run("app", Some("a"), 0, exit_of("a", 0), Value::Null),
    ));
    assert!(matches!(answer, Err(Error::Refused(Refusal::FailureUndone { .. }))));
}

async fn a_completed_init_container_can_fail_and_run_again(world: World) {
    let spec = merged(on_failure(), json!({"spec": {"initContainers": [spec_of("init")]}}));
    let init = |id, state| {
        let init = container_run("init", Some(id), 0, state, Value::Null);
        status("Pending", waiting(), false).with(json!({"initContainerStatuses": [init]}))
    };
    let (_writer, pod) = world.published(spec, init("a", exit(0))).await;
    for (id, state) in [("b", exit(1)), ("c", up())] {
        pod.publish(init(id, state.clone())).unwrap().await.unwrap();
        assert_eq!(world.status("pod").await["initContainerStatuses"][0]["state"], state);
    }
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
