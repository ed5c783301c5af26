//! Coalescing, and the order of writes.

use crate::support::*;
use k8s_openapi::api::core::v1::Pod;
use podstatus::{Budget, Level, PodHandle, Writer};
use serde_json::json;
use std::time::Duration;

scenarios![
    a_change_costs_one_forced_apply_and_no_read,
    three_thousand_publishes_coalesce_and_leave_the_last,
    a_stalled_write_delays_no_other_pod,
    a_pod_that_turns_ready_overtakes_routine_writes,
    first_statuses_are_ranked_against_the_server,
    a_node_critical_pod_published_last_goes_first,
    pods_tracked_together_go_by_priority_and_then_by_creation,
    a_mass_deletion_does_not_hold_up_readiness,
    a_custom_classifier_sets_the_levels,
];

/// Grants nothing, so that a test can queue writes at leisure.
async fn exhaust_budget(writer: &Writer, any: &PodHandle) {
    writer.set_budget(Budget::new(0.001, 1)).unwrap();
    any.force().await.unwrap();
}

/// Pods that run, unready, with a spent budget and an empty log.
async fn running_pods(world: &World, writer: &Writer, pods: &[Pod]) -> Vec<PodHandle> {
    let handles: Vec<_> = pods.iter().map(|pod| writer.track(pod).unwrap()).collect();
    for handle in &handles {
        handle.publish(running(false)).unwrap();
    }
    world.settle(writer).await;
    exhaust_budget(writer, &handles[0]).await;
    world.proxy.clear_log();
    handles
}

/// One request at a time, so that the proxy sees them in the order granted.
fn serial_writer(world: &World) -> Writer {
    world.start(world.config().max_in_flight(1))
}

async fn order_of_writes(world: &World, writer: &Writer) -> Vec<String> {
    writer.set_budget(Budget::unlimited()).unwrap();
    assert_eq!(writer.flush(PATIENCE).await, []);
    world.requests().into_iter().map(|sent| sent.pod).collect()
}

fn node_critical() -> serde_json::Value {
    json!({"spec": {"priorityClassName": "system-node-critical", "priority": 2_000_001_000}})
}

async fn a_change_costs_one_forced_apply_and_no_read(world: World) {
    let (writer, pod) = world.tracked(json!({})).await;
    for status in [running(false), running(true), running(true), running(true).saying("hello")] {
        pod.publish(status).unwrap().await.unwrap();
    }
    world.settle(&writer).await;
    assert_eq!(world.kinds(), [usual_write(); 3]);
    for sent in world.requests() {
        let end = format!("/pods/pod/status?fieldManager=podstatus&{}", usual_option());
        assert!(sent.uri.contains(&end), "{}", sent.uri);
        assert!(sent.headers["user-agent"].as_bytes().starts_with(b"podstatus/"));
        assert_eq!(sent.json()["metadata"]["uid"], pod.id().uid);
    }
    let stats = writer.stats();
    let writes = by_strategy(stats.requests.applied, stats.requests.patched);
    assert_eq!((stats.publishes, stats.suppressed, writes), (4, 1, 3));
    assert_eq!(stats.latency[Level::Critical].count(), 1);
    assert_eq!(stats.oldest_unconfirmed, None);
}

async fn three_thousand_publishes_coalesce_and_leave_the_last(world: World) {
    let (writer, pod) = world.published(json!({}), running(true)).await;
    world.proxy.set(|_| Fault::RoundTrip(Duration::from_millis(200)));
    let statuses: Vec<_> = (1..=3000).map(|number| running(true).saying(number)).collect();
    for (number, status) in statuses.into_iter().enumerate() {
        pod.publish(status).unwrap();
        if number % 1000 == 0 {
            until(async || world.requests().len() > number / 1000).await;
        }
    }
    assert_eq!(writer.flush(PATIENCE).await, []);
    assert!(world.requests().len() <= 10, "{}", world.requests().len());
    assert_eq!(world.proxy.overlaps(), 0);
    assert_eq!(world.status("pod").await["message"], "3000");
    assert_eq!(writer.stats().coalesced as usize, 3000 - world.requests().len());
}

async fn a_stalled_write_delays_no_other_pod(world: World) {
    let pods = world.create_many(12).await;
    world.proxy.set(|sent| if sent.pod == "pod-0" { Fault::Stall } else { Fault::None });
    let writer = world.start(world.config().shards(1).request_timeout(4 * PATIENCE));
    writer.track(&pods[0]).unwrap().publish(running(true)).unwrap();
    until(async || world.requests().len() == 1).await;
    for pod in &pods[1..] {
        writer.track(pod).unwrap().publish(running(true)).unwrap().await.unwrap();
    }
    let unconfirmed = writer.shutdown(Duration::ZERO).await;
    assert_eq!(unconfirmed.iter().map(|left| &left.pod.name).collect::<Vec<_>>(), ["pod-0"]);
}

async fn a_pod_that_turns_ready_overtakes_routine_writes(world: World) {
    let writer = serial_writer(&world);
    let handles = running_pods(&world, &writer, &world.create_many(28).await).await;
    let (subject, others) = handles.split_last().unwrap();
    for pod in others.iter() {
        pod.publish(running(false).saying("routine")).unwrap();
    }
    writer.set_budget(Budget::new(10.0, 1)).unwrap();
    until(async || world.requests().len() >= 2).await;

    subject.publish(running(true)).unwrap();
    let before = world.requests().len();
    subject.publish(running(true).saying("cosmetic")).unwrap().await.unwrap();
    let requests = world.requests();
    assert!(requests.iter().take(before + 3).any(|sent| sent.pod == "pod-27"));
}

async fn first_statuses_are_ranked_against_the_server(world: World) {
    let pods = world.create_many(8).await;
    let earlier = world.writer();
    for pod in &pods {
        earlier.track(pod).unwrap().publish(running(name(pod) != "pod-7")).unwrap().await.unwrap();
    }
    drop(earlier);

    world.proxy.set(|_| Fault::code(503));
    let writer = serial_writer(&world);
    for pod in &pods {
        writer.track(pod).unwrap().publish(running(true).saying("again")).unwrap();
    }
    world.proxy.clear_log();
    world.proxy.heal();
    assert_eq!(order_of_writes(&world, &writer).await[0], "pod-7");
}

async fn a_node_critical_pod_published_last_goes_first(world: World) {
    let mut pods = world.create_many(12).await;
    pods.push(world.create("critical", node_critical()).await);
    let writer = serial_writer(&world);
    for pod in running_pods(&world, &writer, &pods).await {
        pod.publish(running(true)).unwrap();
    }
    assert!(order_of_writes(&world, &writer).await[..2].contains(&"critical".to_owned()));
}

async fn pods_tracked_together_go_by_priority_and_then_by_creation(world: World) {
    let writer = serial_writer(&world);
    let mut pods = world.create_many(5).await;
    pods.push(world.create("critical", node_critical()).await);
    for (pod, day) in pods.iter_mut().zip([3, 5, 1, 4, 2, 6]) {
        pod.metadata.creation_timestamp = Some(typed(json!(format!("2020-01-0{day}T00:00:00Z"))));
    }
    running_pods(&world, &writer, &[world.create("other", json!({})).await]).await;
    for handle in writer.track_all(&pods) {
        handle.unwrap().publish(running(true)).unwrap();
    }
    let mut order = order_of_writes(&world, &writer).await;
    // The longest waiter's share may go to the oldest pod before the critical one.
    assert!(order[..2].contains(&"critical".to_owned()), "{order:?}");
    order.retain(|pod| pod != "critical");
    assert_eq!(order, ["pod-2", "pod-4", "pod-0", "pod-3", "pod-1"]);
}

async fn a_mass_deletion_does_not_hold_up_readiness(world: World) {
    let writer = serial_writer(&world);
    let handles = running_pods(&world, &writer, &world.create_many(12).await).await;
    let (subject, others) = handles.split_first().unwrap();
    for pod in others.iter() {
        pod.finish();
    }
    subject.publish(running(true)).unwrap();
    assert!(order_of_writes(&world, &writer).await[..3].contains(&"pod-0".to_owned()));
}

async fn a_custom_classifier_sets_the_levels(world: World) {
    let config = world.config().max_in_flight(1).classifier(|change| {
        match change.next().message.as_deref() {
            Some("urgent") => Level::Critical,
            Some("panic") => panic!("a classifier's panic must not reach the publisher"),
            _ => Level::Normal,
        }
    });
    let writer = world.start(config);
    let handles = running_pods(&world, &writer, &world.create_many(6).await).await;
    handles[1].publish(running(false).saying("panic")).unwrap();
    for pod in &handles[2..] {
        pod.publish(running(true)).unwrap();
    }
    handles[0].publish(running(false).saying("urgent")).unwrap();
    let order = order_of_writes(&world, &writer).await;
    assert!(order.len() == 6 && order[..2].contains(&"pod-0".to_owned()), "{order:?}");
}
