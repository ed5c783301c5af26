//! The end of a pod's life.

use crate::support::*;
use podstatus::{Error, EventKind};
use serde_json::json;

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
];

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
