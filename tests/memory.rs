//! Memory, counted at the allocator. `PODSTATUS_PODS` sets how many pods come and go.

#[path = "../benches/in_memory/sample.rs"]
mod sample;

use kube::runtime::watcher::Event;
use podstatus::engine::{Config, Engine, Outcome, Placement, Sink};
use podstatus::{Budget, Level};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use std::{alloc::System, time::Duration};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

fn live_bytes() -> isize {
    let stats = ALLOCATOR.stats();
    stats.bytes_allocated as isize - stats.bytes_deallocated as isize
}

struct Discard;

impl Sink<u64, u64> for Discard {
    async fn write(&self, _: &u64, _: &u64) -> Outcome {
        Outcome::stored()
    }
}

/// One test, since the allocator counts for every thread.
#[tokio::test(start_paused = true)]
async fn memory_is_bounded_by_what_is_tracked() {
    let churn = std::env::var("PODSTATUS_PODS").map_or(5000, |pods| pods.parse().unwrap());
    for keys in [1000, 100_000.min(churn * 20), churn] {
        generic_layers(keys as isize).await;
    }
    for pods in [1000, (churn / 10).max(500)] {
        tracked_pods(pods).await;
    }
    pods_that_come_and_go(churn).await;
    publishes_after_finish().await;
    probe_results_that_change_nothing().await;
    a_list_among_other_feeds(churn).await;
    registered_nodes_and_their_events().await;
}

async fn generic_layers(keys: isize) {
    let engine =
        Engine::start(Discard, Config::default().budget(Budget::new(0.001, 1)).shards(2)).unwrap();
    tokio::task::yield_now().await;
    let before = live_bytes();
    for key in 0..keys {
        // A touch makes the key wait, which is when it is largest, and stores no value.
        engine.register(key as u64, Placement::default()).unwrap().touch(Level::Normal).unwrap();
    }
    let per_key = {
        // Keys with no value need no permit, so hold the only one first.
        let holder = engine.get(&0).unwrap();
        holder.ticket(holder.publish(0, Level::Critical).unwrap()).await.unwrap();
        assert!(engine.stats().waiting[Level::Normal] as isize >= keys - 10);
        (live_bytes() - before) / keys
    };
    println!("- {keys} waiting keys in the generic layers: {per_key} B a key");
    assert!(per_key <= 256);

    let hot = engine.get(&1).unwrap();
    let allocations = ALLOCATOR.stats().allocations;
    for value in 0..1000 {
        hot.publish(value, Level::ALL[value as usize % 3]).unwrap();
    }
    assert_eq!(ALLOCATOR.stats().allocations - allocations, 1000, "only the values are allocated");

    drop(hot);
    for handle in engine.handles() {
        assert!(handle.remove());
    }
    assert!(live_bytes() - before < 16 << 10, "{} B are left", live_bytes() - before);
}

async fn tracked_pods(pods: usize) {
    let with_resources = sample::running(true, 2);
    let mut without = with_resources.clone();
    for container in without.container_statuses.iter_mut().flatten() {
        (container.resources, container.allocated_resources) = (None, None);
    }
    for (kind, status) in [("without", without), ("with", with_resources)] {
        let writer = sample::writer(&sample::pod(0, 2));
        let (mut feed, before) = (writer.feed(), live_bytes());
        let (copy, typed) = (Box::new(status.clone()), live_bytes() - before);
        drop(copy);
        for number in 0..pods {
            sample::track(&writer, &mut feed, &sample::pod(number, 2))
                .publish(status.clone())
                .unwrap();
        }
        assert_eq!(writer.flush(Duration::MAX).await, []);
        let per_pod = (live_bytes() - before) / pods as isize;
        println!(
            "- {pods} two-container pods {kind} resources: {per_pod} B a pod, where a `PodStatus` takes {typed} B"
        );
        assert!(per_pod <= 5700);
        drop((writer, feed));
        tokio::task::yield_now().await;
    }
}

async fn pods_that_come_and_go(pods: usize) {
    let (writer, status) = (sample::writer(&sample::pod(0, 2)), sample::running(true, 2));
    let (mut feed, mut after_the_first) = (writer.feed(), None);
    for first in (0..pods).step_by(250) {
        let batch: Vec<_> = (first..first + 250).map(|number| sample::pod(number, 2)).collect();
        for pod in &batch {
            sample::track(&writer, &mut feed, pod).publish(status.clone()).unwrap();
        }
        assert_eq!(writer.flush(Duration::MAX).await, []);
        for pod in batch {
            feed.observe(&Event::Delete(pod));
        }
        after_the_first.get_or_insert_with(live_bytes);
    }
    let growth = live_bytes() - after_the_first.unwrap();
    println!("- {pods} pods come and go: {growth} B more than after the first 250");
    assert!(growth < 8 << 10 && writer.pods().is_empty());
}

async fn publishes_after_finish() {
    let writer = sample::writer(&sample::pod(0, 2));
    let pod = sample::track(&writer, &mut writer.feed(), &sample::pod(0, 2));
    let publish = |count| {
        for _ in 0..count {
            pod.publish(sample::running(false, 2)).unwrap();
        }
    };
    pod.fail("Evicted", "").unwrap();
    pod.finish();
    publish(5);
    let before = live_bytes();
    publish(200);
    assert!(live_bytes() - before < 1 << 10);
}

async fn probe_results_that_change_nothing() {
    let (writer, id) = (sample::writer(&sample::pod(0, 2)), sample::container_id(0, 0));
    let pod = sample::track(&writer, &mut writer.feed(), &sample::pod(0, 2));
    pod.publish(sample::running(true, 2)).unwrap().await.unwrap();
    let before = ALLOCATOR.stats().allocations;
    for _ in 0..100 {
        pod.set_container_ready(&id, true).await.unwrap();
        pod.set_container_started(&id, true).await.unwrap();
        pod.set_container_ready("containerd://earlier", false).await.unwrap();
    }
    assert_eq!(ALLOCATOR.stats().allocations - before, 0);
}

/// Allocations stand in for work, which a test cannot time. A scan that allocates nothing escapes.
async fn a_list_among_other_feeds(others: usize) {
    let writer = sample::writer(&sample::pod(0, 2));
    let own: Vec<_> = (0..110).map(|number| sample::pod(number, 2)).collect();
    let mut feed = writer.feed();
    let mut bytes_to_end_a_list = || {
        feed.observe(&Event::Init);
        for pod in &own {
            feed.observe(&Event::InitApply(pod.clone()));
        }
        let before = ALLOCATOR.stats().bytes_allocated;
        feed.observe(&Event::InitDone);
        ALLOCATOR.stats().bytes_allocated - before
    };
    assert!(writer.track_all(&own).iter().all(Result::is_ok));
    let alone = bytes_to_end_a_list();
    let mut other_feed = writer.feed();
    for number in own.len()..own.len() + others {
        sample::track(&writer, &mut other_feed, &sample::pod(number, 2));
    }
    let among_others = bytes_to_end_a_list();
    println!("- a list of 110 pods ends: {alone} B alone, {among_others} B among {others} others");
    assert!(among_others <= alone + 1024);
}

async fn registered_nodes_and_their_events() {
    const NODES: isize = 200;
    let server = podstatus::testing::StandIn::new();
    let config = podstatus::Config::for_nodes().clock(server.clock());
    let writer = podstatus::Writer::for_nodes(config).unwrap();
    let register = |number| {
        let name = format!("node-{number}");
        let node = writer.add_node(&name, server.node_transport(&name)).unwrap();
        node.register(Default::default()).unwrap()
    };
    let nodes: Vec<_> = (0..NODES).map(register).collect();
    let record =
        |number: u32| nodes[0].event(podstatus::EventType::Normal, &number.to_string(), "text");
    for number in 0..100 {
        record(number);
    }
    tokio::time::sleep(Duration::from_secs(60)).await;

    let before = live_bytes();
    for number in 100..10_000 {
        record(number);
    }
    assert!(live_bytes() - before < 1 << 10, "Events have added {} B", live_bytes() - before);

    // What the writer frees, so that the stand-in's objects do not count.
    drop((writer, nodes));
    tokio::time::sleep(Duration::from_secs(1)).await;
    let per_node = (before - live_bytes()) / NODES;
    println!("- a registered node: {per_node} B");
    assert!(per_node < 20_000);
}
