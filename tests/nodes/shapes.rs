//! Shapes of trouble across many nodes, at the default settings, and what the healthy then wait.

use crate::fleet::*;
use futures_util::future::join_all;
use k8s_openapi::api::core::v1::Pod;
use podstatus::testing::{Fault, Proxy, Sent};
use podstatus::{Config, Level, Node, PodHandle};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout};

struct TestNode {
    node: Node,
    proxy: Proxy,
    /// Not tracked yet.
    pods: Vec<Pod>,
}

/// Nodes with this many pods each. Their lists are in, and the budget is full.
async fn start(pods: impl IntoIterator<Item = usize>) -> (Fleet, Vec<TestNode>) {
    let fleet = Fleet::start(Config::for_feeds());
    let add = async |(number, pods)| {
        let name = format!("n{number}");
        let pods = fleet.create(&name, 0..pods).await;
        let (node, proxy) = fleet.add(&name);
        TestNode { node, proxy, pods }
    };
    let nodes = join_all(pods.into_iter().enumerate().map(add)).await;
    sleep(10 * SECOND).await;
    (fleet, nodes)
}

impl TestNode {
    /// Its first `count` pods turn Ready, and their writes meet `fault`.
    fn spoil(&self, count: usize, fault: fn() -> Fault) -> Vec<PodHandle> {
        let pods = &self.pods[..count];
        let names: Vec<_> = pods.iter().flat_map(|pod| pod.metadata.name.clone()).collect();
        self.proxy.set(move |sent: &Sent| {
            if sent.is_write() && names.contains(&sent.pod) {
                Fault::After(ROUND_TRIP, Box::new(fault()))
            } else {
                Fault::None
            }
        });
        make_ready(&self.node, pods)
    }
}

fn unavailable() -> Fault {
    Fault::code(503)
}

async fn assert_stored_within(limit: Duration, pods: &[PodHandle]) {
    let began = Instant::now();
    while let Some(pod) = pods.iter().find(|pod| pod.confirmed().is_err()) {
        assert!(began.elapsed() <= limit, "{}", pod.explain());
        sleep(ROUND_TRIP / 5).await;
    }
    println!("stored in {:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_pod_of_a_daemon_set_fails_on_each_of_a_hundred_nodes() {
    let (_fleet, nodes) = start([2; 100]).await;
    for test_node in nodes.iter() {
        test_node.spoil(1, unavailable);
    }
    sleep(90 * SECOND).await;
    let TestNode { node, pods, .. } = &nodes[99];
    assert_stored_within(2 * ROUND_TRIP, &make_ready(node, &pods[1..])).await;
}

#[tokio::test(start_paused = true)]
async fn a_node_heals_after_ten_minutes_just_as_others_begin_to_fail() {
    let (_fleet, nodes) = start([5; 4]).await;
    let pods = nodes[0].spoil(5, unavailable);
    sleep(600 * SECOND).await;
    for test_node in nodes[1..].iter() {
        test_node.spoil(5, unavailable);
    }
    sleep(5 * SECOND).await;
    nodes[0].proxy.heal();
    assert_stored_within(10 * SECOND, &pods).await;
}

#[tokio::test(start_paused = true)]
async fn a_node_loses_two_requests_while_a_hundred_get_401() {
    let (_fleet, nodes) = start([1; 101]).await;
    for test_node in nodes[1..].iter() {
        test_node.spoil(1, unauthorized);
    }
    sleep(20 * SECOND).await;
    let (TestNode { node, proxy, pods }, writes) = (&nodes[0], AtomicUsize::new(0));
    proxy.set(move |sent| {
        if sent.is_write() && writes.fetch_add(1, Relaxed) < 2 {
            Fault::LoseRequest
        } else {
            Fault::None
        }
    });
    assert_stored_within(5 * SECOND, &make_ready(node, pods)).await;
}

#[tokio::test(start_paused = true)]
async fn all_writes_of_sixty_nodes_hang() {
    for after in [SECOND / 10, 90 * SECOND] {
        let (_fleet, nodes) = start([5; 60].into_iter().chain([25; 4])).await;
        for test_node in nodes[..60].iter() {
            test_node.spoil(5, || Fault::Stall);
        }
        sleep(after).await;
        let pods =
            nodes[60..].iter().flat_map(|test_node| make_ready(&test_node.node, &test_node.pods));
        assert_stored_within(5 * SECOND, &pods.collect::<Vec<_>>()).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_heartbeat_does_not_wait_for_a_pod_that_is_throttled() {
    let (fleet, nodes) = start([1]).await;
    nodes[0].spoil(1, || Fault::answer(429, "busy").retry_after(60));
    for _ in 0..20 {
        sleep(10 * SECOND).await;
        timeout(ROUND_TRIP, nodes[0].node.permit(Level::Critical)).await.unwrap().unwrap();
        timeout(ROUND_TRIP, fleet.writer.permit(Level::Critical)).await.unwrap().unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn one_nodes_successes_do_not_pay_for_the_retries_of_two_hundred_that_fail() {
    let (_fleet, nodes) = start([1; 201]).await;
    for test_node in nodes[1..].iter() {
        test_node.spoil(1, unavailable);
    }
    let good = nodes[0].node.track(&nodes[0].pods[0]).unwrap();
    for second in 0..120 {
        good.update(|status| status.message = Some(second.to_string())).unwrap();
        sleep(SECOND).await;
        if second == 59 {
            for test_node in nodes.iter() {
                test_node.proxy.clear_log();
            }
        }
    }
    let sent = nodes[1..].iter().flat_map(|test_node| test_node.proxy.log());
    let failed = sent.filter(Sent::is_write).count();
    println!("{failed} failed requests in the second minute");
    assert!((200..=400).contains(&failed));
}

#[tokio::test(start_paused = true)]
async fn two_hundred_nodes_with_heartbeats_get_their_watches_back_beside_pods_that_flap() {
    let (fleet, nodes) = start([110].into_iter().chain([0; 200])).await;
    let flapping = make_ready(&nodes[0].node, &nodes[0].pods);
    tokio::spawn(async move {
        for is_ready in [false, true].into_iter().cycle() {
            let mut status = ready();
            status.conditions.take_if(|_| !is_ready);
            for pod in flapping.iter() {
                _ = pod.publish(status.clone());
            }
            sleep(SECOND).await;
        }
    });
    for (TestNode { node, proxy, .. }, number) in nodes[1..].iter().zip(0..) {
        let node = node.clone();
        tokio::spawn(async move {
            sleep(number * ROUND_TRIP).await;
            while node.permit(Level::Critical).await.is_ok() {
                sleep(10 * SECOND).await;
            }
        });
        spoil(proxy, unavailable);
        proxy.cut_watches();
    }
    sleep(20 * SECOND).await;
    assert_eq!(fleet.writer.stats().nodes_disconnected, 200);
    assert!(fleet.writer.stats().waiting[Level::Critical] > 0);
    for test_node in nodes.iter() {
        test_node.proxy.heal();
    }
    let healed = Instant::now();
    while fleet.writer.stats().nodes_disconnected > 0 {
        assert!(healed.elapsed() <= 30 * SECOND, "{}", fleet.writer.stats().nodes_disconnected);
        sleep(SECOND).await;
    }
    println!("all back in {:?}", healed.elapsed());
}
