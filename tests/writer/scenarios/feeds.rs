//! An agent's own watches in place of the writer's.

use crate::support::*;
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::watcher::Event;
use podstatus::{Config, EventKind, Feed, Writer};
use serde_json::json;

scenarios![
    a_fed_writer_neither_lists_nor_watches_nor_reads,
    a_stalled_feed_costs_one_read,
    a_feed_retires_only_its_own_pods,
    a_feed_drives_repairs_and_its_late_events_cause_none,
    a_fed_pod_is_read_before_it_is_patched,
];

fn fed_writer(world: &World) -> Writer {
    world.start(world.recording(Config::for_feeds()).acknowledge_after(PATIENCE))
}

fn list(feed: &mut Feed, pods: &[&Pod]) {
    feed.observe(&Event::Init);
    pods.iter().for_each(|&pod| feed.observe(&Event::InitApply(pod.clone())));
    feed.observe(&Event::InitDone);
}

/// The real authorizer learns of a pod a moment after it is created.
async fn wait_until_readable(world: &World, name: &str) {
    let as_node = kube::Api::<Pod>::namespaced(world.proxy.client(), &world.namespace);
    until(async || as_node.get(name).await.is_ok()).await;
    world.proxy.clear_log();
}

async fn a_fed_writer_neither_lists_nor_watches_nor_reads(world: World) {
    let (pod, writer) = (world.create("pod", json!({})).await, fed_writer(&world));
    let mut feed = writer.feed();
    list(&mut feed, &[&pod]);
    writer.track(&pod).unwrap().publish(running(true)).unwrap().await.unwrap();
    assert_eq!(world.proxy.log().iter().map(|sent| sent.kind).collect::<Vec<_>>(), [Kind::Apply]);
    assert!(writer.stats().watch.is_none());
}

async fn a_stalled_feed_costs_one_read(world: World) {
    let (created, writer) = (world.create("pod", json!({})).await, fed_writer(&world));
    wait_until_readable(&world, "pod").await;
    let pod = writer.track(&created).unwrap();
    for ready in [false, true] {
        pod.publish(running(ready)).unwrap().await.unwrap();
    }
    assert_eq!(world.kinds(), [Kind::Get, Kind::Apply, Kind::Apply]);
}

async fn a_feed_retires_only_its_own_pods(world: World) {
    let (pods, writer) = (world.create_many(3).await, fed_writer(&world));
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
    let (created, writer) = (world.create("pod", json!({})).await, fed_writer(&world));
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
    assert_eq!(world.kinds(), [Kind::Apply; 2]);

    world.patch_status("pod", json!({"conditions": [condition("Ready", false)]})).await;
    feed.observe(&Event::Apply(world.pods.get("pod").await.unwrap()));
    assert_eq!(writer.flush(PATIENCE).await, []);
    assert!(is_ready(&world.status("pod").await));
}

async fn a_fed_pod_is_read_before_it_is_patched(world: World) {
    world.create("pod", json!({})).await;
    world
        .patch_status("pod", untyped(&running(true).plus(condition("PodResizePending", true))))
        .await;
    wait_until_readable(&world, "pod").await;
    let (pod, writer) = (world.pods.get("pod").await.unwrap(), fed_writer(&world));
    let mut feed = writer.feed();
    list(&mut feed, &[&pod]);
    writer.track(&pod).unwrap().publish(running(true)).unwrap().await.unwrap();
    assert_eq!(world.kinds(), [Kind::Get, Kind::Patch]);
}
