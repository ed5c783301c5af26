//! A static pod outlives its mirrors, and may have more than one life.

use super::static_pods::{local, mirror};
use crate::support::*;
use podstatus::{Error, Refusal};
use serde_json::json;

scenarios![
    a_static_pod_runs_again_on_a_mirror_that_failed,
    a_finished_static_pod_can_come_back,
    a_new_mirror_starts_the_generations_again,
    a_mirror_that_is_finished_like_any_pod_leaves_its_static_pod_alive,
    a_manifest_with_no_uid_is_known_by_its_content,
];

async fn a_static_pod_runs_again_on_a_mirror_that_failed(world: World) {
    world.create("pod", mirror()).await;
    let at_shutdown = exited(143).with(json!({"reason": "Terminated", "message": "shutting down"}));
    world.patch_status("pod", untyped(&at_shutdown)).await;
    let writer = world.writer();
    let pod = writer.track_static(&local(&world, "local")).unwrap();
    pod.publish(running(true)).unwrap().await.unwrap();
    world.settle(&writer).await;
    let stored = world.status("pod").await;
    assert_eq!(json!([stored["phase"], stored["reason"]]), json!(["Running", null]));
    assert!(is_ready(&stored));
}

/// Under this policy, the server would take no new run after the old exit.
async fn a_finished_static_pod_can_come_back(world: World) {
    let manifest = typed(merged(untyped(&local(&world, "local")), never()));
    world.create("pod", merged(mirror(), never())).await;
    let writer = world.writer();
    let pod = writer.track_static(&manifest).unwrap();
    pod.publish(running(true)).unwrap();
    pod.finish().await.unwrap();
    world.delete("pod", 0).await;
    world.create("pod", merged(mirror(), never())).await;
    world.settle(&writer).await;

    let pod = writer.track_static(&manifest).unwrap();
    pod.publish(running(true)).unwrap().await.unwrap();
    let stored = world.status("pod").await;
    assert_eq!(stored["containerStatuses"][0]["state"], up());
    assert!(is_ready(&stored));
}

async fn a_new_mirror_starts_the_generations_again(world: World) {
    world.create("pod", mirror()).await;
    world.delete("pod", 30).await;
    let writer = world.writer();
    let pod = writer.track_static(&local(&world, "local")).unwrap();
    let observed = async || {
        let stored = world.status("pod").await;
        [&stored, condition_of(&stored, "Ready")].map(|part| part["observedGeneration"].as_i64())
    };
    world.settle(&writer).await;
    pod.report([typed(container("app", up(), false))]).unwrap().await.unwrap();
    assert_eq!(observed().await, [(world.minor >= 34).then_some(2); 2]);

    world.delete("pod", 0).await;
    world.create("pod", mirror()).await;
    until(async || is_ready(&world.status("pod").await)).await;
    assert_eq!(observed().await, [(world.minor >= 34).then_some(1); 2]);
}

async fn a_mirror_that_is_finished_like_any_pod_leaves_its_static_pod_alive(world: World) {
    world.create("pod", mirror()).await;
    let writer = world.writer();
    let pod = writer.track_static(&local(&world, "local")).unwrap();
    pod.publish(running(true)).unwrap().await.unwrap();
    world.delete("pod", 30).await;

    let by_mirror = writer.track(&world.pods.get("pod").await.unwrap()).unwrap();
    assert!(by_mirror.is_static());
    by_mirror.finish().await.unwrap();
    let answer = by_mirror.finish_with(exited(0));
    assert_eq!(answer.unwrap_err(), Error::Refused(Refusal::OnlyTheMirrorEnds));
    by_mirror.forget();
    world.delete("pod", 0).await;
    world.create("pod", mirror()).await;
    until(async || is_ready(&world.status("pod").await)).await;
    assert!(!writer.track(&world.create("other", json!({})).await).unwrap().is_static());
}

async fn a_manifest_with_no_uid_is_known_by_its_content(world: World) {
    let manifest = merged(untyped(&local(&world, "")), json!({"metadata": {"uid": null}}));
    world.create("pod", mirror()).await;
    let writer = world.writer();
    let first = writer.track_static(&typed(manifest.clone())).unwrap();
    first.publish(running(true)).unwrap().await.unwrap();
    assert_eq!(writer.track_static(&typed(manifest.clone())).unwrap().id(), first.id());
    assert!(first.is_tracked());

    let edited = typed(merged(manifest.clone(), json!({"spec": {"hostname": "new"}})));
    assert_ne!(writer.track_static(&edited).unwrap().id(), first.id());
    assert!(!first.is_tracked());
    assert!(matches!(writer.track(&typed(manifest)), Err(Error::InvalidPod { .. })));
}
