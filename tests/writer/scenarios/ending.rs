//! Ending: the held phase, `fail`, `evict`, `finish` and the final delete.

use super::common::{add_a_debug_container, again, resize, run_after, sidecar};
use crate::support::*;
use k8s_openapi::api::core::v1::ContainerStatus;
use podstatus::status::Report;
use podstatus::{Error, EventKind};
use serde_json::{Value, json};

scenarios![
    a_terminal_phase_is_held_while_a_container_runs,
    a_terminal_status_is_never_ready,
    finish_with_nothing_published_fails_the_pod,
    finish_leaves_unattempted_containers_waiting,
    finish_takes_a_final_status_in_the_same_write,
    a_deleted_pod_goes_only_after_finish,
    a_finished_pod_goes_when_it_is_deleted_later,
    a_finalizer_holds_the_pod_after_one_delete,
    the_final_delete_can_be_turned_off,
    a_delete_whose_answer_is_lost_still_confirms,
    the_final_delete_spares_a_new_pod_of_the_same_name,
    shutdown_names_a_pod_whose_phase_is_held,
    an_eviction_leaves_a_stored_ending_alone,
    an_eviction_leaves_an_ending_alone_that_is_not_written_yet,
    an_evictions_own_ending_is_repaired,
    a_pod_that_was_not_admitted_has_no_exit,
    a_container_that_never_ran_has_no_exit,
    a_container_in_back_off_ends_with_its_last_exit,
    an_exit_that_an_earlier_agent_assumed_stands,
    a_container_that_never_ran_does_not_hide_the_pods_reason,
    a_finished_pod_with_no_reason_does_not_seem_to_be_starting,
    a_phase_stays_held_while_the_running_container_is_denied,
    an_exit_that_finish_stored_stands_when_the_next_agent_reports_the_wait,
    a_container_that_an_earlier_agent_gave_up_on_stays_as_stored,
    a_wait_that_is_repeated_after_finish_need_not_spell_its_exit_as_stored,
    a_real_exit_replaces_an_assumed_one_with_the_same_code,
    a_wait_in_a_pod_that_has_ended_leaves_the_exit,
    the_conditions_follow_an_ending_that_another_client_wrote,
    an_ending_does_not_take_back_the_generation_of_the_conditions,
    a_graceful_delete_ends_with_the_real_exit_code,
    sidecars_are_to_be_stopped_once_they_are_alone,
    an_eviction_carries_a_disruption_target,
    finish_ends_resizes_and_restarts,
    finish_gives_no_exit_code_that_contradicts_the_phase,
    an_assumed_exit_follows_an_ending_that_another_client_wrote_first,
    a_status_that_is_refused_for_its_phase_turns_no_failure_into_a_success,
    a_bare_failure_over_a_running_container_is_unready_and_shows_as_held,
    a_held_phase_is_counted_and_reported_once,
];

fn is_disrupted(status: &Value) -> bool {
    condition_of(status, "DisruptionTarget")["status"] == "True"
}

fn backing_off() -> Value {
    json!({"waiting": {"reason": "CrashLoopBackOff"}})
}

async fn a_terminal_phase_is_held_while_a_container_runs(world: World) {
    let (_writer, pod) = world.tracked(json!({})).await;
    pod.publish(running(true)).unwrap();
    let failed =
        json!({"phase": "Failed", "reason": "Evicted", "message": "bye", "podIP": "10.0.0.1"});
    pod.publish(running(true).with(failed.clone())).unwrap().await.unwrap();
    let held = world.status("pod").await;
    assert_eq!([&held["phase"], &held["podIP"]], ["Running", "10.0.0.1"]);
    assert!(held["reason"].is_null() && held["message"].is_null() && !is_ready(&held));
    assert_eq!(pod.status().phase.unwrap(), "Failed");

    pod.publish(exited(143).with(failed)).unwrap().await.unwrap();
    let released = world.status("pod").await;
    assert_eq!([&released["phase"], &released["reason"]], ["Failed", "Evicted"]);
}

async fn a_terminal_status_is_never_ready(world: World) {
    let writer = world.writer();
    for (name, phase, code, reason) in
        [("a", "Succeeded", 0, "PodCompleted"), ("b", "Failed", 1, "PodFailed")]
    {
        let pod = writer.track(&world.create(name, never()).await).unwrap();
        pod.publish(status(phase, exit(code), true)).unwrap().await.unwrap();
        let stored = world.status(name).await;
        for condition in ["Ready", "ContainersReady"].map(|type_| condition_of(&stored, type_)) {
            assert_eq!([&condition["status"], &condition["reason"]], ["False", reason]);
        }
    }
}

async fn finish_with_nothing_published_fails_the_pod(world: World) {
    let (_writer, pod) = world.tracked(json!({})).await;
    pod.finish().await.unwrap();
    let status = world.status("pod").await;
    assert_eq!([&status["phase"], &status["containerStatuses"]], [&json!("Failed"), &json!(null)]);
    assert!(pod.publish(exited(0)).is_err());
}

async fn finish_leaves_unattempted_containers_waiting(world: World) {
    let cases = [
        ([waiting(), waiting(), waiting()], [None; 3]),
        ([exit(0), up(), waiting()], [Some(0), Some(137), None]),
        ([exit(0), exit(0), exit(0)], [Some(0); 3]),
    ];
    let writer = world.writer();
    for (number, (states, init_codes)) in cases.into_iter().enumerate() {
        let (name, inits) = (format!("pod-{number}"), ["a", "b", "c"]);
        let pod =
            world.create(&name, json!({"spec": {"initContainers": inits.map(spec_of)}})).await;
        let statuses: Vec<_> =
            inits.iter().zip(states).map(|(name, state)| container(name, state, false)).collect();
        let status =
            status("Pending", waiting(), false).with(json!({"initContainerStatuses": statuses}));
        writer.track(&pod).unwrap().finish_with(status).unwrap().await.unwrap();
        let stored = world.status(&name).await;
        assert_eq!([0, 1, 2].map(|at| exit_code(&stored, "initContainerStatuses", at)), init_codes);
        assert_eq!(exit_code(&stored, "containerStatuses", 0), None);
    }
}

async fn finish_takes_a_final_status_in_the_same_write(world: World) {
    let (writer, pod) = world.published(never(), running(true)).await;
    pod.finish_with(exited(0)).unwrap().await.unwrap();
    assert_eq!(
        (world.kinds(), &world.status("pod").await["phase"]),
        (vec![usual_write()], &json!("Succeeded"))
    );

    let other = writer.track(&world.create("other", never()).await).unwrap();
    other.publish(status("Running", exit(1), false)).unwrap();
    assert!(other.finish_with(exited(0)).is_err());
    assert_eq!(writer.flush(PATIENCE).await, []);
    assert_eq!(world.status("other").await["phase"], "Failed");
}

async fn a_deleted_pod_goes_only_after_finish(world: World) {
    let (writer, pod) = world.published(json!({}), running(true)).await;
    let since = world.pods.get("pod").await.unwrap();
    world.delete("pod", 30).await;
    world.settle(&writer).await;
    assert_eq!(world.kinds(), []);

    pod.finish().await.unwrap();
    assert!(world.status("pod").await.is_null());
    let last = world.history(&since).await.pop().unwrap();
    assert_eq!(
        (&last["phase"], exit_code(&last, "containerStatuses", 0)),
        (&json!("Failed"), Some(137))
    );
    assert_eq!(
        (world.kinds(), world.events()),
        (vec![usual_write(), Kind::Delete], vec![EventKind::Deleted])
    );
    let options = world.requests()[1].json();
    assert_eq!(
        (&options["gracePeriodSeconds"], &options["preconditions"]["uid"]),
        (&json!(0), &json!(pod.id().uid))
    );
    assert!(writer.get(&pod.id().uid).is_none());
}

async fn a_finished_pod_goes_when_it_is_deleted_later(world: World) {
    let (writer, pod) = world.published(json!({}), running(true)).await;
    // The server removes a terminal pod by itself, so the deletion has to come first and be seen last.
    world.settle(&writer).await;
    world.proxy.set(|sent| if sent.is_write() { Fault::LoseRequest } else { Fault::None });
    pod.finish();
    world.delete("pod", 30).await;
    until(async || world.kinds().len() >= 2).await;
    assert!(!world.kinds().contains(&Kind::Delete), "the terminal phase is not stored yet");
    world.proxy.heal();
    until(async || world.events() == [EventKind::Deleted]).await;
}

async fn a_finalizer_holds_the_pod_after_one_delete(world: World) {
    let (writer, pod) = world
        .published(json!({"metadata": {"finalizers": ["example.com/f"]}}), running(true))
        .await;
    world.delete("pod", 30).await;
    pod.publish(exited(0)).unwrap();
    world.settle(&writer).await;
    assert!(!world.kinds().contains(&Kind::Delete), "a terminal phase is not a finish");
    world.proxy.clear_log();
    pod.finish().await.unwrap();
    world.settle(&writer).await;
    assert_eq!((world.kinds(), world.events()), (vec![Kind::Delete], vec![]));
    world.patch_metadata("pod", json!({"finalizers": null})).await;
    until(async || world.events() == [EventKind::Deleted]).await;
}

async fn the_final_delete_can_be_turned_off(world: World) {
    let created = world.create("pod", json!({})).await;
    world.delete("pod", 30).await;
    let writer = world.start(world.config().delete_finished(false));
    writer.track(&created).unwrap().finish().await.unwrap();
    world.settle(&writer).await;
    assert_eq!(
        (world.kinds(), &world.status("pod").await["phase"]),
        (vec![usual_write()], &json!("Failed"))
    );
}

async fn a_delete_whose_answer_is_lost_still_confirms(world: World) {
    let (writer, pod) = world.published(json!({}), running(true)).await;
    world.delete("pod", 30).await;
    world.settle(&writer).await;
    world.proxy.set(|sent| if sent.kind == Kind::Delete { Fault::LoseAnswer } else { Fault::None });
    assert_eq!(pod.finish().await, Ok(()));
    assert_eq!(world.events(), [EventKind::Deleted]);
}

async fn the_final_delete_spares_a_new_pod_of_the_same_name(world: World) {
    let (writer, pod) = world.published(json!({}), running(true)).await;
    world.delete("pod", 30).await;
    pod.publish(exited(0)).unwrap();
    world.settle(&writer).await;
    world.proxy.hold_events(true);
    world.delete("pod", 0).await;
    let new = world.create("pod", json!({})).await;
    assert_eq!(pod.finish().await, Ok(()));
    assert_eq!(world.pods.get("pod").await.unwrap(), new);
    assert_eq!(pod.publish(exited(0)).unwrap_err(), Error::Gone);
}

async fn shutdown_names_a_pod_whose_phase_is_held(world: World) {
    let (writer, pod) = world.published(never(), running(true)).await;
    let stopped = writer.track(&world.create("stopped", never()).await).unwrap();
    stopped.publish(running(true)).unwrap();
    for pod in [&pod, &stopped] {
        pod.evict("Terminated", "the node shuts down").unwrap().await.unwrap();
    }
    stopped.publish(exited(143)).unwrap();
    let left = writer.shutdown(PATIENCE).await;
    assert_eq!(left.iter().map(|left| &left.pod).collect::<Vec<_>>(), [pod.id()]);
    assert!(left[0].to_string().contains(r#"phase Failed is held back while ["app"] run"#));
}

async fn an_eviction_leaves_a_stored_ending_alone(world: World) {
    let (writer, pod) = world.tracked(never()).await;
    pod.report([seen("app", exit(3))]).unwrap().await.unwrap();
    let ended = world.status("pod").await;
    pod.evict("Terminated", "the node shuts down").unwrap().await.unwrap();
    assert_eq!(world.status("pod").await, ended);
    drop(writer);

    let writer = world.writer();
    let pod = writer.track(&world.pods.get("pod").await.unwrap()).unwrap();
    pod.fail("DeadlineExceeded", "too late").unwrap().await.unwrap();
    pod.evict("Terminated", "the node shuts down").unwrap().await.unwrap();
    assert_eq!(world.status("pod").await, ended);
}

async fn an_eviction_leaves_an_ending_alone_that_is_not_written_yet(world: World) {
    let writer = world.writer();
    for (name, reason) in [("exited", Value::Null), ("late", json!("DeadlineExceeded"))] {
        let pod = writer.track(&world.create(name, never()).await).unwrap();
        world.proxy.set(|sent| if sent.is_write() { Fault::LoseRequest } else { Fault::None });
        if let Some(reason) = reason.as_str() {
            pod.fail(reason, "too late").unwrap();
        }
        pod.report([seen("app", exit(3))]).unwrap();
        let evicted = pod.evict("Terminated", "the node shuts down").unwrap();
        world.proxy.heal();
        evicted.await.unwrap();
        let stored = world.status(name).await;
        assert_eq!([&stored["phase"], &stored["reason"]], [&json!("Failed"), &reason]);
        assert!(!is_disrupted(&stored));
    }
}

async fn an_evictions_own_ending_is_repaired(world: World) {
    let (writer, pod) = world.tracked(never()).await;
    pod.evict("Evicted", "no room").unwrap();
    pod.report([seen("app", exit(143))]).unwrap().await.unwrap();
    let undone = json!({"reason": "Other", "conditions": [condition("DisruptionTarget", false)]});
    world.patch_status("pod", undone).await;
    world.settle(&writer).await;
    let stored = world.status("pod").await;
    assert!(is_disrupted(&stored) && stored["reason"] == "Evicted", "{stored}");
}

async fn a_pod_that_was_not_admitted_has_no_exit(world: World) {
    let (writer, pod) = world.tracked(never()).await;
    pod.fail("OutOfcpu", "no room").unwrap();
    pod.finish().await.unwrap();
    let other = writer.track(&world.create("other", never()).await).unwrap();
    other.fail("OutOfcpu", "no room").unwrap();
    other.report(Report::default()).unwrap().await.unwrap();
    assert!(world.status("other").await["containerStatuses"].is_null());
    let stored = world.status("pod").await;
    assert_eq!([&stored["phase"], &stored["reason"]], ["Failed", "OutOfcpu"]);
    // `kubectl get` would show a waiting container's reason in place of the pod's.
    assert!(stored["containerStatuses"].is_null(), "{stored}");
    drop(writer);

    let writer = world.writer();
    let pod = writer.track(&world.pods.get("pod").await.unwrap()).unwrap();
    pod.report(Report::default()).unwrap();
    pod.finish().await.unwrap();
    assert!(world.status("pod").await["containerStatuses"].is_null());
}

async fn a_container_that_never_ran_has_no_exit(world: World) {
    let containers = ["app", "pulls", "unseen"].map(spec_of);
    let (_writer, pod) = world.tracked(json!({"spec": {"containers": containers}})).await;
    let pulling = json!({"waiting": {"reason": "ImagePullBackOff"}});
    pod.report([seen("app", up()), seen("pulls", pulling.clone())]).unwrap();
    pod.finish().await.unwrap();
    let stored = world.status("pod").await;
    assert_eq!(stored["phase"], "Failed");
    assert_eq!(
        [0, 1, 2].map(|at| exit_code(&stored, "containerStatuses", at)),
        [Some(137), None, None]
    );
    assert_eq!(stored["containerStatuses"][1]["state"], pulling);
}

async fn a_container_in_back_off_ends_with_its_last_exit(world: World) {
    let writer = world.writer();
    let kept = json!({"metadata": {"finalizers": ["example.com/kept"]}});
    for (name, code, phase) in
        [("a", 3, "Failed"), ("b", 0, "Succeeded"), ("published", 3, "Failed")]
    {
        let pod = writer.track(&world.create(name, kept.clone()).await).unwrap();
        let told = if name == "published" {
            let app =
                ContainerStatus { last_state: typed(exit(code)), ..seen("app", backing_off()) };
            pod.publish(running(false).with(json!({"containerStatuses": [app]})))
        } else {
            pod.report([seen("app", exit(code))]).unwrap();
            pod.report([seen("app", backing_off())])
        };
        told.unwrap().await.unwrap();
        world.delete(name, 30).await;
        pod.finish().await.unwrap();
        let stored = world.status(name).await;
        assert_eq!(stored["phase"], phase, "{name}");
        assert_eq!(exit_code(&stored, "containerStatuses", 0), Some(code.into()), "{name}");
    }
}

/// The kubelet gives such an exit to a container that never ran, and so did earlier releases.
async fn an_exit_that_an_earlier_agent_assumed_stands(world: World) {
    let (writer, pod) = world.tracked(json!({})).await;
    pod.report([seen("app", waiting())]).unwrap();
    pod.finish().await.unwrap();
    drop(writer);
    let assumed = json!({"terminated": {"exitCode": 137, "reason": "ContainerStatusUnknown"}});
    world.patch_status("pod", json!({"containerStatuses": [seen("app", assumed)]})).await;

    let writer = world.writer();
    let pod = writer.track(&world.pods.get("pod").await.unwrap()).unwrap();
    world.proxy.clear_log();
    pod.report([seen("app", waiting())]).unwrap().await.unwrap();
    pod.finish().await.unwrap();
    assert_eq!(world.kinds(), []);
}

/// `kubectl get pods` shows a waiting container's reason in place of the pod's.
async fn a_container_that_never_ran_does_not_hide_the_pods_reason(world: World) {
    let (writer, pod) = world.tracked(json!({})).await;
    let creating = || [seen("app", json!({"waiting": {"reason": "ContainerCreating"}}))];
    pod.report(creating()).unwrap().await.unwrap();
    pod.fail("DeadlineExceeded", "too late").unwrap();
    pod.finish().await.unwrap();
    let state = &world.status("pod").await["containerStatuses"][0]["state"];
    assert_eq!(*state, json!({"waiting": {"reason": "DeadlineExceeded"}}));
    drop(writer);

    let (_writer, pod) = world.next_agent().await;
    pod.report(creating()).unwrap().await.unwrap();
    pod.finish().await.unwrap();
    assert_eq!(world.kinds(), []);
}

async fn a_finished_pod_with_no_reason_does_not_seem_to_be_starting(world: World) {
    let cases =
        [("ContainerCreating", json!({})), ("ErrImagePull", json!({"reason": "ErrImagePull"}))];
    for (its_reason, stored) in cases {
        let waits = || [seen("app", json!({"waiting": {"reason": its_reason}}))];
        let (writer, pod) = world.tracked(json!({})).await;
        pod.report(waits()).unwrap();
        pod.finish().await.unwrap();
        assert_eq!(world.status("pod").await["containerStatuses"][0]["state"]["waiting"], stored);
        drop(writer);

        let (_writer, pod) = world.next_agent().await;
        pod.report(waits()).unwrap().await.unwrap();
        assert!(world.minor < 34 || world.kinds().is_empty(), "{:?}", world.kinds());
        world.delete("pod", 0).await;
    }
}

async fn a_phase_stays_held_while_the_running_container_is_denied(world: World) {
    let (writer, pod) = world.tracked(json!({})).await;
    pod.report([seen("app", waiting())]).unwrap().await.unwrap();
    world.proxy.set(|sent| {
        if String::from_utf8_lossy(&sent.body).contains("\"running\"") {
            Fault::status(400, "admission webhook \"a\" denied the request")
        } else {
            Fault::None
        }
    });
    pod.report([seen("app", up())]).unwrap();
    _ = pod.evict("Evicted", "bye").unwrap().await;
    assert_eq!(world.status("pod").await["phase"], "Pending");
    assert_eq!((writer.stats().held, writer.shutdown(PATIENCE).await.len()), (1, 1));
}

async fn an_exit_that_finish_stored_stands_when_the_next_agent_reports_the_wait(world: World) {
    let backing_off = || [run_after(0, waiting(), exit(3))];
    let (writer, pod) = world.tracked(json!({})).await;
    pod.report(backing_off()).unwrap();
    pod.evict("Evicted", "bye").unwrap();
    pod.finish().await.unwrap();
    drop(writer);
    let (_writer, pod) = world.next_agent().await;
    pod.report(backing_off()).unwrap().await.unwrap();
    assert_eq!(exit_code(&world.status("pod").await, "containerStatuses", 0), Some(3));
}

async fn a_container_that_an_earlier_agent_gave_up_on_stays_as_stored(world: World) {
    let unknown = json!({"terminated": {"exitCode": 137, "reason": "ContainerStatusUnknown"}});
    let mut stored = status("Failed", unknown, false);
    stored.container_statuses.as_mut().unwrap()[0].started = Some(false);
    drop(world.published(json!({}), stored).await);
    let (_writer, pod) = world.next_agent().await;
    pod.finish_with(status("Failed", waiting(), false)).unwrap().await.unwrap();
    assert!(!world.requests().iter().any(Sent::is_write));
}

/// The writer cuts an exit's times to whole seconds, and gives a reported exit a reason.
async fn a_wait_that_is_repeated_after_finish_need_not_spell_its_exit_as_stored(world: World) {
    let writer = world.writer();
    let precise = json!({"exitCode": 3, "reason": "Error", "finishedAt": "2020-01-01T00:00:00.5Z"});
    for (name, last) in [("bare", json!({"exitCode": 3})), ("precise", precise)] {
        let pod = writer.track(&world.create(name, never()).await).unwrap();
        let app = run_after(0, backing_off(), json!({"terminated": last}));
        let mut failed = status("Failed", waiting(), false);
        failed.container_statuses = Some(vec![app.clone()]);
        pod.report([app]).unwrap();
        pod.finish().await.unwrap();
        let ended = world.status(name).await["containerStatuses"].clone();
        pod.publish(failed).unwrap().await.unwrap();
        assert_eq!(world.status(name).await["containerStatuses"], ended, "{name}");
    }
}

async fn a_real_exit_replaces_an_assumed_one_with_the_same_code(world: World) {
    let (_writer, pod) = world.tracked(json!({})).await;
    pod.report([run_after(0, up(), Value::Null)]).unwrap();
    pod.finish().await.unwrap();
    let killed = json!({"terminated": {"exitCode": 137, "reason": "OOMKilled"}});
    let mut failed = status("Failed", waiting(), false);
    failed.container_statuses = Some(vec![run_after(0, backing_off(), killed)]);
    pod.publish(failed).unwrap().await.unwrap();
    let state = &world.status("pod").await["containerStatuses"][0]["state"];
    assert_eq!(state["terminated"]["reason"], "OOMKilled");
}

async fn a_wait_in_a_pod_that_has_ended_leaves_the_exit(world: World) {
    let (writer, pod) = world.tracked(json!({})).await;
    pod.report([seen("app", exit(3))]).unwrap().await.unwrap();
    world.patch_status("pod", json!({"phase": "Failed"})).await;
    world.settle(&writer).await;
    pod.report([seen("app", backing_off())]).unwrap().await.unwrap();
    assert_eq!(exit_code(&world.status("pod").await, "containerStatuses", 0), Some(3));
}

async fn the_conditions_follow_an_ending_that_another_client_wrote(world: World) {
    let (writer, pod) = world.tracked(json!({})).await;
    pod.report([seen("app", up())]).unwrap();
    pod.report([seen("app", exit(3))]).unwrap().await.unwrap();
    let before = world.status("pod").await;
    world.proxy.clear_log();
    world.patch_status("pod", json!({"phase": "Failed", "reason": "Theirs"})).await;
    world.settle(&writer).await;
    let stored = world.status("pod").await;
    for type_ in ["Ready", "ContainersReady"] {
        let (old, new) = (condition_of(&before, type_), condition_of(&stored, type_));
        assert_eq!(new["reason"], "PodFailed");
        assert_eq!(new["lastTransitionTime"], old["lastTransitionTime"]);
    }
    assert_eq!(condition_of(&stored, "PodReadyToStartContainers")["status"], "False");
    assert_eq!(world.requests().iter().filter(|sent| sent.is_write()).count(), 1);
    drop(writer);

    let (_writer, pod) = world.next_agent().await;
    pod.report([seen("app", exit(3))]).unwrap().await.unwrap();
    assert!(world.minor < 34 || world.kinds().is_empty(), "{:?}", world.kinds());
}

/// No report comes after the new generation, which the writer has followed by itself.
async fn an_ending_does_not_take_back_the_generation_of_the_conditions(world: World) {
    for is_deleted in [false, true] {
        let (writer, pod) = world.tracked(json!({})).await;
        pod.report([seen("app", up())]).unwrap().await.unwrap();
        add_a_debug_container(&world).await;
        world.settle(&writer).await;
        let followed = world.status("pod").await["observedGeneration"].clone();
        if is_deleted {
            world.delete("pod", 30).await;
        } else {
            world.patch_status("pod", json!({"phase": "Failed"})).await;
        }
        world.settle(&writer).await;
        let stored = world.status("pod").await;
        for condition in stored["conditions"].as_array().unwrap() {
            assert_eq!(condition["observedGeneration"], followed, "{is_deleted}: {condition}");
        }
        world.delete("pod", 0).await;
    }
}

async fn a_graceful_delete_ends_with_the_real_exit_code(world: World) {
    let writer = world.writer();
    for (name, code, phase) in [("clean", 0, "Succeeded"), ("signalled", 143, "Failed")] {
        let created = world.create(name, json!({})).await;
        let pod = writer.track(&created).unwrap();
        pod.report([seen("app", up())]).unwrap().await.unwrap();
        // The agent's own watch may show the deletion before the writer's does.
        world.proxy.hold_events(true);
        world.delete(name, 30).await;
        pod.report([seen("app", exit(code))]).unwrap();
        let ticket = pod.finish();
        world.proxy.hold_events(false);
        ticket.await.unwrap();
        until(async || world.status(name).await.is_null()).await;
        let last = world.history(&created).await.pop().unwrap();
        assert_eq!(last["phase"], phase);
        assert_eq!(exit_code(&last, "containerStatuses", 0), Some(code.into()));
    }
}

async fn sidecars_are_to_be_stopped_once_they_are_alone(world: World) {
    let spec = json!({"restartPolicy": "OnFailure", "initContainers": [sidecar("first"), sidecar("second")]});
    let (_writer, pod) = world.tracked(json!({"spec": spec})).await;
    pod.report([seen("first", up()), seen("second", up())]).unwrap().await.unwrap();
    assert_eq!(pod.sidecars_to_stop(), [""; 0]);
    for state in [up(), exit(1)] {
        pod.report([seen("app", state)]).unwrap();
        assert_eq!(pod.sidecars_to_stop(), [""; 0]);
    }
    pod.report([again("app", exit(0))]).unwrap().await.unwrap();
    assert_eq!(pod.sidecars_to_stop(), ["second", "first"]);
    assert_eq!(world.events(), [EventKind::OnlySidecarsRun(pod.sidecars_to_stop())]);
    assert_eq!(world.status("pod").await["phase"], "Running");

    pod.report([seen("first", exit(143)), seen("second", exit(143))]).unwrap().await.unwrap();
    assert_eq!(pod.sidecars_to_stop(), [""; 0]);
    assert_eq!(world.status("pod").await["phase"], "Succeeded");
}

async fn an_eviction_carries_a_disruption_target(world: World) {
    let (_writer, pod) = world.tracked(never()).await;
    pod.report([seen("app", up())]).unwrap();
    pod.evict("Evicted", "no room").unwrap().await.unwrap();
    let held = world.status("pod").await;
    assert_eq!(held["phase"], "Running");
    assert!(condition_of(&held, "DisruptionTarget").is_null());

    pod.report([seen("app", exit(0))]).unwrap().await.unwrap();
    let stored = world.status("pod").await;
    assert_eq!([&stored["phase"], &stored["reason"]], ["Failed", "Evicted"]);
    let target = condition_of(&stored, "DisruptionTarget");
    assert_eq!(
        [&target["status"], &target["reason"], &target["message"]],
        ["True", "TerminationByKubelet", "no room"]
    );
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

/// The writer learns of the other client's phase only after `finish` has given `side` an exit.
async fn an_assumed_exit_follows_an_ending_that_another_client_wrote_first(world: World) {
    let writer = world.writer();
    let spec = json!({"spec": {"restartPolicy": "Never", "initContainers": [sidecar("side")]}});
    for (name, code, theirs, assumed) in [("a", 0, "Failed", 137), ("b", 1, "Succeeded", 0)] {
        let pod = writer.track(&world.create(name, spec.clone()).await).unwrap();
        pod.report([seen("side", up()), seen("app", exit(code))]).unwrap().await.unwrap();
        world.settle(&writer).await;
        world.proxy.hold_events(true);
        world.patch_status(name, json!({"phase": theirs})).await;
        let ticket = pod.finish();
        world.proxy.hold_events(false);
        ticket.await.unwrap();
        let stored = world.status(name).await;
        assert_eq!(stored["phase"], theirs);
        assert_eq!(exit_code(&stored, "initContainerStatuses", 0), Some(assumed.into()));
        assert_eq!(exit_code(&stored, "containerStatuses", 0), Some(code.into()));
    }
}

/// The exits of such a status are normally stored. Here the failure is no longer shown, so only the
/// writer remembers it.
async fn a_status_that_is_refused_for_its_phase_turns_no_failure_into_a_success(world: World) {
    let with_app = |state| json!({"containerStatuses": [container("app", state, false)]});
    let spec = json!({"spec": {"restartPolicy": "OnFailure"}});
    let (writer, pod) = world.published(spec, running(false).with(with_app(exit(1)))).await;
    let backs_off = json!({"waiting": {"reason": "CrashLoopBackOff"}});
    pod.publish(running(false).with(with_app(backs_off))).unwrap().await.unwrap();
    world.patch_status("pod", json!({"phase": "Failed"})).await;
    until(async || pod.status().phase.as_deref() == Some("Failed")).await;

    let success = running(false).with(with_app(exit(0))).with(json!({"phase": "Succeeded"}));
    assert!(pod.publish(success).is_err());
    world.settle(&writer).await;
    assert_eq!(exit_code(&world.status("pod").await, "containerStatuses", 0), None);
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
