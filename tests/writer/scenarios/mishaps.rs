//! What a real node reports when things go wrong, and what a refusal leaves on the server.

use crate::support::*;
use k8s_openapi::api::core::v1::PodStatus;
use podstatus::status::{MAX_STATUS_BYTES, derive};
use podstatus::{Error, EventKind, Refusal};
use serde_json::{Value, json};

scenarios![
    a_container_that_was_lost_or_restarted_unseen_can_succeed,
    the_very_run_that_failed_cannot_succeed,
    a_completed_init_container_can_fail_and_run_again,
    a_failure_that_the_server_must_see_is_not_coalesced_away,
    a_refusal_by_the_rules_leaves_a_dead_pod_unready,
    a_refusal_by_the_server_leaves_a_dead_pod_unready_whatever_its_id,
    a_refusal_after_a_restart_leaves_a_dead_pod_unready,
    a_passed_probe_ends_the_doubt_about_a_running_container,
    a_terminal_phase_lands_though_the_server_refuses_the_rest,
    another_clients_phase_stands_beside_the_real_exit,
    an_exit_is_kept_from_a_status_that_another_clients_phase_rules_out,
];

fn on_failure() -> Value {
    json!({"spec": {"restartPolicy": "OnFailure"}})
}

fn run(name: &str, id: Option<&str>, count: i32, state: Value, last: Value) -> Value {
    let changes = json!({"containerID": id, "restartCount": count, "lastState": last});
    merged(container(name, state, false), changes)
}

fn app(phase: &str, container: Value) -> PodStatus {
    status(phase, up(), false).with(json!({"containerStatuses": [container]}))
}

fn exit_of(id: &str, code: i32) -> Value {
    json!({"terminated": {"exitCode": code, "containerID": id, "startedAt": "2020-01-01T00:00:00Z"}})
}

async fn a_container_that_was_lost_or_restarted_unseen_can_succeed(world: World) {
    let none = Value::Null;
    let lost = vec![
        run("app", Some("a"), 0, up(), none.clone()),
        run("app", None, 1, waiting(), exit(137)),
        run("app", Some("b"), 1, up(), none.clone()),
    ];
    let quick = vec![
        run("app", Some("a"), 0, exit_of("a", 1), none.clone()),
        run("app", Some("b"), 1, waiting(), exit_of("a", 1)),
    ];
    let writer = world.writer();
    for (name, steps, waits) in
        [("a", &lost, true), ("b", &lost, false), ("c", &quick, true), ("d", &quick, false)]
    {
        let pod = writer.track(&world.create(name, on_failure()).await).unwrap();
        for step in steps {
            let ticket = pod.publish(app("Running", step.clone())).unwrap();
            if waits {
                ticket.await.unwrap();
            }
        }
        let end = app("Succeeded", run("app", Some("b"), 1, exit_of("b", 0), none.clone()));
        pod.finish_with(end).unwrap().await.unwrap();
        let stored = world.status(name).await;
        assert_eq!(stored["phase"], "Succeeded");
        assert_eq!(exit_code(&stored, "containerStatuses", 0), Some(0));
    }
}

async fn the_very_run_that_failed_cannot_succeed(world: World) {
    let backing_off = app("Running", run("app", Some("a"), 0, waiting(), exit_of("a", 1)));
    let (_writer, pod) = world.published(on_failure(), backing_off).await;
    let answer =
        pod.publish(app("Succeeded", run("app", Some("a"), 0, exit_of("a", 0), Value::Null)));
    assert!(matches!(answer, Err(Error::Refused(Refusal::FailureUndone { .. }))));
}

async fn a_completed_init_container_can_fail_and_run_again(world: World) {
    let spec = merged(on_failure(), json!({"spec": {"initContainers": [spec_of("init")]}}));
    let init = |id, state| {
        let init = run("init", Some(id), 0, state, Value::Null);
        status("Pending", waiting(), false).with(json!({"initContainerStatuses": [init]}))
    };
    let (_writer, pod) = world.published(spec, init("a", exit(0))).await;
    for (id, state) in [("b", exit(1)), ("c", up())] {
        pod.publish(init(id, state.clone())).unwrap().await.unwrap();
        assert_eq!(world.status("pod").await["initContainerStatuses"][0]["state"], state);
    }
}

async fn a_failure_that_the_server_must_see_is_not_coalesced_away(world: World) {
    let spec = merged(on_failure(), json!({"spec": {"initContainers": [spec_of("init")]}}));
    let init = |id, state, last| {
        let init = run("init", Some(id), 0, state, last);
        status("Pending", waiting(), false).with(json!({"initContainerStatuses": [init]}))
    };
    let by_its_status = vec![init("b", exit(1), Value::Null), init("c", up(), Value::Null)];
    let by_its_last_state = vec![init("c", up(), exit_of("b", 1))];
    for (name, statuses) in [("told", by_its_status), ("restarted", by_its_last_state)] {
        world.create(name, spec.clone()).await;
        world.patch_status(name, untyped(&init("a", exit(0), Value::Null))).await;
        let before = world.pods.get(name).await.unwrap();
        let writer = world.fed_writer();
        let pod = writer.track(&before).unwrap();
        let mut tickets: Vec<_> = statuses.into_iter().map(|it| pod.publish(it).unwrap()).collect();
        tickets.pop().unwrap().await.unwrap();
        let history = world.history(&before).await;
        let exits = history.iter().map(|status| exit_code(status, "initContainerStatuses", 0));
        assert_eq!(Vec::from_iter(exits), [Some(1), None]);
    }
}

async fn a_refusal_by_the_rules_leaves_a_dead_pod_unready(world: World) {
    let dead = || app("Running", run("app", Some("another"), 1, exit(1), Value::Null));
    let (writer, pod) = world.published(json!({}), running(true)).await;
    assert!(pod.publish(dead().saying("x".repeat(MAX_STATUS_BYTES))).is_err());
    pod.set_container_ready(APP_ID, true);
    assert!(pod.publish(running(true).saying("x".repeat(MAX_STATUS_BYTES))).is_err());
    world.patch_status("pod", json!({"conditions": [condition("Ready", true)]})).await;
    world.settle(&writer).await;
    assert!(!is_ready(&world.status("pod").await));

    pod.publish(running(true)).unwrap().await.unwrap();
    assert!(is_ready(&world.status("pod").await), "an accepted status ends the doubt");
}

async fn a_refusal_by_the_server_leaves_a_dead_pod_unready_whatever_its_id(world: World) {
    let writer = world.writer();
    for (name, id, state) in
        [("a", None, waiting()), ("b", Some("new"), up()), ("c", Some("new"), exit(1))]
    {
        let pod = writer.track(&world.create(name, json!({})).await).unwrap();
        pod.publish(running(true)).unwrap().await.unwrap();
        let refused = app("Running", run("app", id, 1, state, Value::Null))
            .with(json!({"podIP": "nonsense"}));
        assert!(pod.publish(refused).unwrap().await.is_err());
        pod.set_container_ready(APP_ID, true);
        world.settle(&writer).await;
        assert!(!is_ready(&world.status(name).await), "{name}");
    }
}

/// The refusal comes from the server's copy, which another client has ended.
async fn a_refusal_after_a_restart_leaves_a_dead_pod_unready(world: World) {
    let created = world.create("pod", json!({})).await;
    world.patch_status("pod", untyped(&running(true).with(json!({"phase": "Failed"})))).await;
    let writer = world.fed_writer();
    let ticket = writer.track(&created).unwrap().publish(status("Running", exit(1), false));
    assert!(ticket.unwrap().await.is_err());
    assert!(!is_ready(&world.status("pod").await));
}

async fn a_passed_probe_ends_the_doubt_about_a_running_container(world: World) {
    let (writer, pod) = world.published(json!({}), running(true)).await;
    assert!(pod.publish(running(false).saying("x".repeat(MAX_STATUS_BYTES))).is_err());
    writer.flush(PATIENCE).await;
    assert!(!is_ready(&world.status("pod").await));
    pod.set_container_ready(APP_ID, true).await.unwrap();
    assert!(is_ready(&world.status("pod").await));
}

async fn a_terminal_phase_lands_though_the_server_refuses_the_rest(world: World) {
    let (_writer, pod) = world.published(never(), running(true)).await;
    assert!(pod.publish(exited(3).with(json!({"podIP": "nonsense"}))).unwrap().await.is_err());
    let stored = world.status("pod").await;
    assert_eq!(stored["phase"], "Failed");
    assert_eq!(exit_code(&stored, "containerStatuses", 0), Some(3));
}

async fn another_clients_phase_stands_beside_the_real_exit(world: World) {
    let writer = world.writer();
    for (name, knows) in [("fresh", true), ("stale", false)] {
        let created = world.create(name, never()).await;
        let pod = writer.track(&created).unwrap();
        pod.publish(running(true)).unwrap().await.unwrap();
        world.patch_status(name, json!({"phase": "Succeeded"})).await;
        world.settle(&writer).await;

        let copy = if knows { world.pods.get(name).await.unwrap() } else { created };
        let seen = typed(json!({"containerStatuses": [container("app", exit(143), false)]}));
        pod.finish_with(derive(&copy, seen)).unwrap().await.unwrap();
        let stored = world.status(name).await;
        assert_eq!(stored["phase"], "Succeeded");
        assert_eq!(exit_code(&stored, "containerStatuses", 0), Some(143));
        assert_eq!(condition_of(&stored, "Ready")["reason"], "PodCompleted");
    }
    let overruled = |event: &EventKind| matches!(event, EventKind::Refused(Refusal::PhaseIsFinal { published, .. }) if published == "Failed");
    assert_eq!(world.events().into_iter().filter(overruled).count(), 1);
}

async fn an_exit_is_kept_from_a_status_that_another_clients_phase_rules_out(world: World) {
    let (writer, pod) = world.published(never(), running(true)).await;
    world.patch_status("pod", json!({"phase": "Succeeded"})).await;
    world.settle(&writer).await;
    assert!(pod.publish(exited(143)).is_err());
    pod.finish().await.unwrap();
    assert_eq!(exit_code(&world.status("pod").await, "containerStatuses", 0), Some(143));
}
