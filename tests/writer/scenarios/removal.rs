//! The final delete is sent only where the server waits for it, and is believed only when seen.

use crate::support::*;
use podstatus::{EventKind, engine::Delay};
use serde_json::json;

scenarios![
    a_finished_pod_that_the_server_removes_costs_no_request,
    a_report_about_a_pod_that_the_server_is_removing_costs_no_request,
    the_last_exit_of_a_pod_that_is_deleted_by_force_costs_no_request,
    a_finished_pod_that_only_a_finalizer_holds_costs_no_request,
    a_delete_that_is_forbidden_does_not_count_while_the_pod_is_there,
    a_delete_that_is_forbidden_counts_once_a_read_finds_no_pod,
];

async fn a_finished_pod_that_the_server_removes_costs_no_request(world: World) {
    let (writer, pod) = world.published(never(), running(true)).await;
    pod.finish_with(exited(0)).unwrap().await.unwrap();
    let finished = world.pods.get("pod").await.unwrap();
    world.proxy.clear_log();

    // The server marks the pod and then removes it. The writer has a turn between the two events.
    world.proxy.hold_events(true);
    let marked = world.pods.delete("pod", &Default::default()).await.unwrap().left().unwrap();
    assert_eq!(marked.metadata.uid, finished.metadata.uid);
    let mut feed = writer.feed();
    feed.apply(&marked);
    assert_eq!(writer.flush(PATIENCE).await, []);
    world.proxy.hold_events(false);
    until(async || !pod.is_tracked()).await;
    assert_eq!((world.kinds(), world.events()), (vec![], vec![EventKind::Gone]));
}

/// The deletion raises the pod's generation, so the same report makes another status.
async fn a_report_about_a_pod_that_the_server_is_removing_costs_no_request(world: World) {
    let (writer, pod) = world.tracked(never()).await;
    let sync = || pod.report([seen("app", exit(0))]).map(|_| pod.finish());
    sync().unwrap().await.unwrap();
    world.proxy.clear_log();

    world.proxy.hold_events(true);
    let marked = world.pods.delete("pod", &Default::default()).await.unwrap().left().unwrap();
    let mut feed = writer.feed();
    feed.apply(&marked);
    sync().unwrap();
    until(async || pod.explain().delay == Some(Delay::Deferred) || !world.kinds().is_empty()).await;
    world.proxy.hold_events(false);
    until(async || !pod.is_tracked()).await;
    assert_eq!(world.kinds(), []);
}

async fn the_last_exit_of_a_pod_that_is_deleted_by_force_costs_no_request(world: World) {
    let (writer, pod) = world.published(never(), running(true)).await;
    world.proxy.hold_events(true);
    let by_force = kube::api::DeleteParams::default().grace_period(0);
    let marked = world.pods.delete("pod", &by_force).await.unwrap().left().unwrap();
    let mut feed = writer.feed();
    feed.apply(&marked);
    let ticket = pod.publish(exited(143)).unwrap();
    until(async || pod.explain().delay == Some(Delay::Deferred) || !world.kinds().is_empty()).await;
    world.proxy.hold_events(false);
    assert_eq!((ticket.await, world.kinds()), (Err(podstatus::Error::Gone), vec![]));
}

async fn a_finished_pod_that_only_a_finalizer_holds_costs_no_request(world: World) {
    let held = merged(never(), json!({"metadata": {"finalizers": ["example.com/f"]}}));
    let (writer, pod) = world.published(held, exited(0)).await;
    pod.finish().await.unwrap();
    world.proxy.clear_log();
    world.delete("pod", 30).await;
    world.settle(&writer).await;
    if world.stand_in.is_some() {
        tokio::time::sleep(seconds(100)).await;
    }
    world.patch_metadata("pod", json!({"finalizers": null})).await;
    until(async || !pod.is_tracked()).await;
    assert_eq!(world.kinds(), []);
}

/// As when the server that was removing it died between its two steps.
#[tokio::test(start_paused = true)]
async fn a_pod_that_the_server_marks_and_fails_to_remove_is_deleted_in_the_end() {
    let world = World::stand_in();
    let (writer, pod) = world.published(never(), exited(0)).await;
    pod.finish().await.unwrap();
    let marks = json!({
        "deletionTimestamp": "2020-01-01T00:00:00Z", "deletionGracePeriodSeconds": 0,
        "resourceVersion": "999999",
    });
    let marked = merged(untyped(&world.pods.get("pod").await.unwrap()), json!({"metadata": marks}));
    let mut feed = writer.feed();
    feed.apply(&typed(marked));
    until(async || world.events() == [EventKind::Deleted]).await;
    assert!(world.status("pod").await.is_null());
}

/// What admission says while its cache still has an earlier pod of that name, on another node.
fn forbid_deletes(world: &World) {
    let words = "can only delete pods with spec.nodeName set to itself";
    let message = format!("pods \"pod\" is forbidden: node {:?} {words}", world.node);
    world.proxy.set(move |sent| match sent.kind {
        Kind::Delete => Fault::status(403, &message),
        _ => Fault::None,
    });
}

async fn a_delete_that_is_forbidden_does_not_count_while_the_pod_is_there(world: World) {
    let (writer, pod) = world.published(json!({}), running(true)).await;
    world.delete("pod", 30).await;
    world.settle(&writer).await;
    forbid_deletes(&world);
    let ticket = pod.finish();
    let deletes = || world.kinds().iter().filter(|kind| **kind == Kind::Delete).count();
    until(async || deletes() >= 2 || !pod.is_tracked()).await;
    assert_eq!((pod.is_tracked(), world.events()), (true, vec![]));
    world.proxy.heal();
    ticket.await.unwrap();
    assert!(world.status("pod").await.is_null());
    assert_eq!(world.events(), [EventKind::Deleted]);
}

async fn a_delete_that_is_forbidden_counts_once_a_read_finds_no_pod(world: World) {
    let (writer, pod) = world.published(json!({}), running(true)).await;
    world.delete("pod", 30).await;
    pod.publish(exited(0)).unwrap();
    world.settle(&writer).await;
    world.proxy.hold_events(true);
    world.delete("pod", 0).await;
    forbid_deletes(&world);
    pod.finish().await.unwrap();
    assert_eq!(world.events(), [EventKind::Deleted]);
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_a_restore_brings_back_can_be_tracked_once_its_feed_lists_it() {
    let world = World::stand_in();
    let (writer, pod) = (world.fed_writer(), world.create("pod", json!({})).await);
    let (mut feed, mut stalled) = (writer.feed(), writer.feed());
    let list = |feed: &mut podstatus::Feed| {
        feed.begin_list();
        feed.apply(&pod);
        feed.end_list();
    };
    list(&mut feed);
    feed.delete(&pod);
    list(&mut stalled);
    assert!(writer.track(&pod).is_err());
    list(&mut feed);
    writer.track(&pod).unwrap().publish(running(true)).unwrap().await.unwrap();
}
