//! Static pods, which outlive their mirrors and may have more than one life.

use crate::support::*;
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::watcher::Event;
use podstatus::{Error, Obstacle, Refusal};
use serde_json::{Value, json};

scenarios![
    a_static_pod_follows_its_mirrors,
    a_new_static_pod_is_not_bound_by_the_old_mirror,
    a_mirror_tracked_before_the_first_list_is_displaced,
    a_static_pod_tracked_during_a_relist_finds_the_new_mirror,
    a_static_pod_finds_its_new_mirror_while_the_feed_stalls,
    a_static_pod_with_no_node_name_is_not_denied,
    a_mirror_that_comes_during_shutdown_is_written,
    keep_only_takes_the_uid_that_track_took,
    a_static_pod_runs_again_on_a_mirror_that_failed,
    a_finished_static_pod_can_come_back,
    a_new_mirror_starts_the_generations_again,
    a_mirror_that_is_finished_like_any_pod_leaves_its_static_pod_alive,
    a_manifest_with_no_uid_is_known_by_its_content,
    a_container_that_only_the_manifest_has_reaches_the_next_mirror,
    a_container_that_only_the_mirror_has_does_not_keep_the_pod_unready,
];

fn local(world: &World, uid: &str) -> Pod {
    let metadata = json!({"namespace": world.namespace, "uid": uid});
    typed(pod_json("pod", json!({"metadata": metadata, "spec": {"nodeName": world.node}})))
}

fn mirror() -> Value {
    json!({"metadata": {"annotations": {"kubernetes.io/config.mirror": "hash"}}})
}

async fn a_static_pod_follows_its_mirrors(world: World) {
    let local =
        typed(pod_json("web", json!({"metadata": {"uid": "local", "namespace": world.namespace}})));
    let writer = world.writer();
    let pod = writer.track_static(&local).unwrap();
    let ticket = pod.publish(running(true)).unwrap();

    world.create("web", json!({})).await;
    until(async || {
        pod.confirmed() == Err(Error::Pending(Some(Obstacle::NoMirror)))
            && !world.kinds().is_empty()
    })
    .await;
    assert!(!is_ready(&world.status("web").await), "a pod that is no mirror must be left alone");
    world.delete("web", 0).await;

    let first = world.create("web", mirror()).await;
    ticket.await.unwrap();
    assert!(is_ready(&world.status("web").await));
    assert_eq!(writer.track(&first).unwrap().id().uid, "local");

    world.delete("web", 0).await;
    world.create("web", mirror()).await;
    until(async || is_ready(&world.status("web").await)).await;

    world.delete("web", 30).await;
    pod.finish().await.unwrap();
    world.settle(&writer).await;
    let status = world.status("web").await;
    assert_eq!(
        (&status["phase"], exit_code(&status, "containerStatuses", 0)),
        (&json!("Running"), Some(137))
    );
    assert!(!world.kinds().contains(&Kind::Delete) && world.events().is_empty());
}

async fn a_new_static_pod_is_not_bound_by_the_old_mirror(world: World) {
    world.create("pod", mirror()).await;
    let writer = world.writer();
    let old = writer.track_static(&local(&world, "old")).unwrap();
    old.finish_with(exited(0)).unwrap().await.unwrap();
    world.settle(&writer).await;
    let new = writer.track_static(&local(&world, "new")).unwrap();
    until(async || new.status().phase.is_some()).await;
    let outcome = new.publish(running(true)).map(drop);
    world.delete("pod", 0).await;
    world.create("pod", mirror()).await;
    world.settle(&writer).await;
    assert_eq!(world.status("pod").await["phase"], "Running", "{outcome:?}");
}

async fn a_mirror_tracked_before_the_first_list_is_displaced(world: World) {
    let (created, writer) = (world.create("pod", mirror()).await, world.fed_writer());
    let mut feed = writer.feed();
    writer.track(&created).unwrap();
    writer.track_static(&local(&world, "local")).unwrap();
    feed.observe(&Event::Apply(created.clone()));
    feed.observe(&Event::Delete(created.clone()));
    assert!(writer.get(uid(&created)).is_none(), "a deleted pod is still tracked");
}

async fn a_static_pod_tracked_during_a_relist_finds_the_new_mirror(world: World) {
    let (new, writer) = (world.create("pod", mirror()).await, world.fed_writer());
    let earlier = json!({"metadata": {"uid": "0", "resourceVersion": "1"}});
    let mut feed = writer.feed();
    feed.observe(&Event::Apply(typed(merged(untyped(&new), earlier))));
    feed.observe(&Event::Init);
    feed.observe(&Event::InitApply(new));
    let pod = writer.track_static(&local(&world, "local")).unwrap();
    feed.observe(&Event::InitDone);
    pod.publish(running(true)).unwrap();
    assert_eq!(writer.flush(PATIENCE).await, []);
}

async fn a_static_pod_finds_its_new_mirror_while_the_feed_stalls(world: World) {
    let (first, writer) = (world.create("pod", mirror()).await, world.fed_writer());
    let mut feed = writer.feed();
    feed.observe(&Event::Apply(first.clone()));
    let pod = writer.track_static(&local(&world, "local")).unwrap();
    world.delete("pod", 0).await;
    feed.observe(&Event::Delete(first));
    world.create("pod", mirror()).await;
    pod.publish(running(true)).unwrap();
    assert_eq!(writer.flush(PATIENCE).await, []);
}

async fn a_static_pod_with_no_node_name_is_not_denied(world: World) {
    let writer = world.fed_writer();
    let manifest = merged(untyped(&local(&world, "local")), json!({"spec": {"nodeName": null}}));
    writer.track_static(&typed(manifest)).unwrap().publish(running(true)).unwrap();
    until(async || !world.kinds().is_empty() && writer.stats().in_flight == 0).await;
    writer.flush(std::time::Duration::from_millis(100)).await;
    assert_eq!(world.events(), [], "{} requests", world.proxy.log().len());
}

async fn a_mirror_that_comes_during_shutdown_is_written(world: World) {
    let writer = world.writer();
    writer.track_static(&local(&world, "local")).unwrap().publish(running(true)).unwrap();
    let create = async {
        until(async || writer.stats().requests.gone > 0).await;
        world.create("pod", mirror()).await
    };
    assert_eq!(tokio::join!(writer.shutdown(PATIENCE), create).0, []);
}

async fn keep_only_takes_the_uid_that_track_took(world: World) {
    let (created, writer) = (world.create("pod", mirror()).await, world.writer());
    writer.track_static(&local(&world, "local")).unwrap();
    let pod = writer.track(&created).unwrap();
    world.settle(&writer).await;
    writer.keep_only([uid(&created)]);
    assert_eq!(pod.publish(running(true)).map(drop), Ok(()));
}

#[tokio::test(start_paused = true)]
async fn a_finish_goes_to_the_next_mirror_only_if_no_mirror_has_stored_it() {
    for is_denied in [true, false] {
        let world = World::stand_in();
        world.create("web", mirror()).await;
        let metadata = json!({"metadata": {"uid": "local", "namespace": world.namespace}});
        let writer = world.writer();
        let pod = writer.track_static(&typed(pod_json("web", metadata))).unwrap();
        pod.publish(running(false)).unwrap().await.unwrap();
        if is_denied {
            let denial = "admission webhook \"a\" denied the request";
            world.proxy.set(move |_| Fault::status(400, denial));
        }
        assert_eq!(pod.finish_with(exited(3)).unwrap().await.is_err(), is_denied);
        world.proxy.heal();
        world.delete("web", 0).await;
        tokio::time::sleep(seconds(1)).await;
        pod.update(|status| status.message = Some("late".into())).unwrap();
        world.create("web", mirror()).await;
        tokio::time::sleep(seconds(100)).await;
        assert_eq!(
            world.status("web").await["phase"],
            if is_denied { "Failed" } else { "Pending" }
        );
    }
}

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

fn with_two_containers() -> Value {
    json!({"spec": {"containers": [spec_of("app"), spec_of("new")]}})
}

async fn a_container_that_only_the_manifest_has_reaches_the_next_mirror(world: World) {
    let both = [seen("app", up()), seen("new", up())];
    for publishes in [false, true] {
        world.create("pod", mirror()).await;
        let writer = world.writer();
        let manifest = typed(merged(untyped(&local(&world, "local")), with_two_containers()));
        let pod = writer.track_static(&manifest).unwrap();
        world.settle(&writer).await;
        if publishes {
            pod.publish(running(false).with(json!({"containerStatuses": both}))).unwrap();
        } else {
            pod.report(both.clone()).unwrap();
        }
        world.delete("pod", 0).await;
        world.create("pod", merged(mirror(), with_two_containers())).await;
        world.settle(&writer).await;
        let stored = world.status("pod").await;
        assert_eq!(stored["containerStatuses"][1]["state"], up(), "{stored}");
        assert!(stored["ephemeralContainerStatuses"].is_null(), "{stored}");
        drop(writer);
        world.delete("pod", 0).await;
    }
}

/// A mutating webhook can add a container to a mirror. Nothing ever runs it.
async fn a_container_that_only_the_mirror_has_does_not_keep_the_pod_unready(world: World) {
    world.create("pod", merged(mirror(), with_two_containers())).await;
    let writer = world.writer();
    let pod = writer.track_static(&local(&world, "local")).unwrap();
    pod.report([seen("app", up())]).unwrap().await.unwrap();
    assert!(is_ready(&world.status("pod").await));
}
