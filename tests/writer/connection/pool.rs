//! How many connections the writer uses, and how it leaves dead ones.

use super::relay::{Greeting, Relay};
use super::{burst, control, track_new};
use crate::support::*;
use k8s_openapi::api::core::v1::Pod;
use podstatus::{Config, Transport, Writer};
use std::time::Duration;
use tokio::time::Instant;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs scripts/cluster"]
async fn one_connection_serves_a_burst_and_is_replaced_by_one_when_it_goes_dead() {
    let world = World::real().await;
    let mut cluster = world.direct_config().await;
    let relay = Relay::before(&mut cluster).await;
    let transport = Transport::from_kube_config(cluster).unwrap();
    let writer = Writer::with_transport(transport.clone(), world.config()).unwrap();
    let pods = track_new(&world, &writer, 60).await;
    burst(&pods, "before").await;
    let as_agent = kube::Api::<Pod>::namespaced(transport.kube_client(), &world.namespace);
    assert_eq!(untyped(&as_agent.get("pod-0").await.unwrap())["status"]["message"], "before");
    assert_eq!(relay.accepted(), 1);

    relay.lose_connections();
    let began = Instant::now();
    burst(&pods[..1], "after").await;
    println!("a dead HTTP/2 connection cost {:?}", began.elapsed());
    assert!(began.elapsed() < Duration::from_secs(15));
    burst(&pods, "all after").await;
    until(async || writer.stats().watch.unwrap().connected).await;
    assert_eq!(relay.accepted(), 2);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs scripts/cluster"]
async fn without_http2_one_timeout_drops_every_dead_connection() {
    let world = World::real().await;
    let relay = Relay::start(world.proxy_url.as_ref().unwrap(), Greeting::None, true).await;
    let mut cluster = world.direct_config().await;
    cluster.cluster_url = relay.url("https");
    cluster.auth_info.token = None;
    let config = world.config().request_timeout(Duration::from_secs(3));
    let writer = Writer::start(cluster, config).unwrap();
    let pods = track_new(&world, &writer, 20).await;
    world.proxy.set(|_| Fault::RoundTrip(Duration::from_millis(100)));
    burst(&pods, "before").await;
    assert!(relay.accepted() > 5, "it is not HTTP/1.1, or no burst");

    relay.lose_connections();
    let failed_before = writer.stats().requests.failed;
    burst(&pods[..1], "after").await;
    assert_eq!(writer.stats().requests.failed - failed_before, 1);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs scripts/cluster"]
async fn goaways_and_a_low_limit_on_streams_fail_one_write_at_most() {
    let world = World::real_and_alone().await;
    control(&["restart", "--goaway-chance=0.02", "--http2-max-streams-per-connection=4"]).await;
    let mut cluster = world.direct_config().await;
    let relay = Relay::before(&mut cluster).await;
    let transport = Transport::from_kube_config(cluster).unwrap();
    let start = |config| Writer::with_transport(transport.clone(), config).unwrap();
    // Their watches alone are more than one connection can take.
    let mut idle = Vec::new();
    for _ in 0..6 {
        let writer = start(Config::for_node(&world.node));
        until(async || writer.stats().watch.unwrap().connected).await;
        idle.push(writer);
    }
    let writer = start(world.config().max_in_flight(8));
    let pods = track_new(&world, &writer, 30).await;
    burst(&pods, "first").await;
    // 15 streams need 4 connections, so the rest replace those that were sent a GOAWAY.
    let enough = relay.accepted() + 8;
    let mut round = 0;
    while relay.accepted() < enough {
        round += 1;
        burst(&pods, round).await;
    }
    let requests = writer.stats().requests;
    control(&["restart"]).await;
    // The GOAWAYs are random, so no limit on sends rules out a failure. With no resend, many fail.
    assert!(requests.failed <= 1, "{requests:?}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs scripts/cluster"]
async fn streams_that_nobody_reads_hold_up_no_write() {
    let world = World::real().await;
    let transport = Transport::from_kube_config(world.direct_config().await).unwrap();
    let writer = Writer::with_transport(transport.clone(), world.config()).unwrap();
    let pods = track_new(&world, &writer, 1).await;
    let watch = format!("/api/v1/pods?watch=true&fieldSelector=spec.nodeName%3D{}", world.node);
    let (client, mut unread) = (transport.kube_client(), Vec::new());
    for _ in 0..8 {
        let request = http::Request::get(&watch).body(Vec::new().into()).unwrap();
        unread.push(client.send(request).await.unwrap());
    }
    // 12 MB in all, where hyper's own window for a connection is 5 MB.
    for round in 0..5 {
        burst(&pods, round.to_string().repeat(300_000)).await;
    }
    assert_eq!(writer.stats().requests.failed, 0);
}
