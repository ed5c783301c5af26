//! An agent's own watches in place of the writer's.

use crate::support::*;
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::watcher::Event;
use podstatus::{EventKind, Feed};
use serde_json::json;
use std::time::Duration;
use tokio::time::{sleep, timeout};

scenarios![
    a_fed_writer_neither_lists_nor_watches_nor_reads,
    a_stalled_feed_costs_one_read,
    a_feed_retires_only_its_own_pods,
    a_feed_drives_repairs_and_its_late_events_cause_none,
    a_fed_pod_is_repaired_with_no_read,
    metadata_edits_do_not_starve_a_fed_pod,
    a_retracked_pod_is_not_judged_by_a_stale_event,
];

fn list(feed: &mut Feed, pods: &[&Pod]) {
    feed.observe(&Event::Init);
    for &pod in pods.iter() {
        feed.observe(&Event::InitApply(pod.clone()));
    }
    feed.observe(&Event::InitDone);
}

/// The real authorizer learns of a pod a moment after it is created.
async fn wait_until_readable(world: &World, name: &str) {
    let as_node = kube::Api::<Pod>::namespaced(world.proxy.client(), &world.namespace);
    until(async || as_node.get(name).await.is_ok()).await;
    world.proxy.clear_log();
}

async fn a_fed_writer_neither_lists_nor_watches_nor_reads(world: World) {
    let (pod, writer) = (world.create("pod", json!({})).await, world.fed_writer());
    let mut feed = writer.feed();
    list(&mut feed, &[&pod]);
    writer.track(&pod).unwrap().publish(running(true)).unwrap().await.unwrap();
    assert_eq!(world.proxy.log().iter().map(|sent| sent.kind).collect::<Vec<_>>(), [usual_write()]);
    assert!(writer.stats().watch.is_none());
}

async fn a_stalled_feed_costs_one_read(world: World) {
    let (created, writer) = (world.create("pod", json!({})).await, world.fed_writer());
    wait_until_readable(&world, "pod").await;
    let pod = writer.track(&created).unwrap();
    for ready in [false, true] {
        pod.publish(running(ready)).unwrap().await.unwrap();
    }
    assert_eq!(world.kinds(), [Kind::Get, usual_write(), usual_write()]);
}

async fn a_feed_retires_only_its_own_pods(world: World) {
    let (pods, writer) = (world.create_many(3).await, world.fed_writer());
    let (mut first, mut second) = (writer.feed(), writer.feed());
    list(&mut first, &[&pods[0], &pods[1]]);
    list(&mut second, &[&pods[2]]);
    assert!(writer.track_all(&pods).iter().all(Result::is_ok));

    list(&mut first, &[&pods[1]]);
    assert!(writer.get(uid(&pods[0])).is_none() && writer.pods().len() == 2);
    first.observe(&Event::Delete(pods[1].clone()));
    drop(second);
    assert!(writer.get(uid(&pods[2])).is_some() && writer.pods().len() == 1);
    assert_eq!(world.events(), [EventKind::Gone, EventKind::Gone]);
}

async fn a_feed_drives_repairs_and_its_late_events_cause_none(world: World) {
    let (created, writer) = (world.create("pod", json!({})).await, world.fed_writer());
    let mut feed = writer.feed();
    let mut versions = vec![created.clone()];
    feed.observe(&Event::Apply(created.clone()));
    let pod = writer.track(&created).unwrap();
    for ready in [false, true] {
        pod.publish(running(ready)).unwrap().await.unwrap();
        versions.push(world.pods.get("pod").await.unwrap());
    }
    for version in versions {
        feed.observe(&Event::Apply(version));
        assert_eq!(writer.flush(PATIENCE).await, []);
    }
    assert_eq!(world.kinds(), [usual_write(); 2]);

    world.patch_status("pod", json!({"conditions": [condition("Ready", false)]})).await;
    feed.observe(&Event::Apply(world.pods.get("pod").await.unwrap()));
    assert_eq!(writer.flush(PATIENCE).await, []);
    assert!(is_ready(&world.status("pod").await));
}

async fn a_fed_pod_is_repaired_with_no_read(world: World) {
    world.create("pod", json!({})).await;
    world
        .patch_status("pod", untyped(&running(true).plus(condition("PodResizePending", true))))
        .await;
    wait_until_readable(&world, "pod").await;
    let (pod, writer) = (world.pods.get("pod").await.unwrap(), world.fed_writer());
    let mut feed = writer.feed();
    list(&mut feed, &[&pod]);
    writer.track(&pod).unwrap().publish(running(true)).unwrap().await.unwrap();
    assert_eq!(world.kinds(), [Kind::Patch]);
}

async fn metadata_edits_do_not_starve_a_fed_pod(world: World) {
    let (created, writer) = (world.create("pod", json!({})).await, world.fed_writer());
    let mut feed = writer.feed();
    feed.observe(&Event::Apply(created.clone()));
    world.proxy.set(|_| Fault::RoundTrip(Duration::from_millis(200)));
    let ticket = writer.track(&created).unwrap().publish(running(true)).unwrap();
    let edit = async {
        for number in 0..100_000 {
            world.patch_metadata("pod", json!({"annotations": {"n": number.to_string()}})).await;
            feed.observe(&Event::Apply(world.pods.get("pod").await.unwrap()));
            sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::select! {
        stored = timeout(PATIENCE, ticket) => assert!(stored.is_ok(), "{:?}", world.kinds()),
        () = edit => panic!("the write starved"),
    }
}

async fn a_retracked_pod_is_not_judged_by_a_stale_event(world: World) {
    let (created, writer) = (world.create("pod", json!({})).await, world.fed_writer());
    let (mut feed, pod) = (writer.feed(), writer.track(&created).unwrap());
    pod.publish(running(true)).unwrap().await.unwrap();
    let stale = world.pods.get("pod").await.unwrap();
    pod.publish(running(false)).unwrap().await.unwrap();
    pod.forget();
    feed.observe(&Event::Apply(stale));
    writer.track(&created).unwrap().publish(running(true)).unwrap().await.unwrap();
    assert!(is_ready(&world.status("pod").await), "the ticket said stored");
}
