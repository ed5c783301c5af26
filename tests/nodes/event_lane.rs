//! Events have a budget of their own, Warnings go first, and one node's trouble is its own.

use crate::fleet::*;
use k8s_openapi::api::core::v1::Event;
use podstatus::EventType::{self, Normal, Warning};
use podstatus::testing::{Fault, Proxy, Resource};
use podstatus::{Config, PodHandle};
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// Records an Event, and returns how long it takes until that is sent through `proxy`.
async fn time_to_send(proxy: &Proxy, record: impl FnOnce(&str)) -> Duration {
    let began = Instant::now();
    record("TheOne");
    let sent_at = || {
        let mut log = proxy.log().into_iter().filter(|sent| sent.at >= began);
        log.find(|sent| {
            sent.resource == Some(Resource::Event) && sent.json()["message"] == "TheOne"
        })
    };
    time_until(|| sent_at().is_some()).await;
    sent_at().map_or(Duration::MAX, |sent| sent.at - began)
}

fn record_on_each(pods: &[PodHandle], type_: EventType, reasons: std::ops::Range<usize>) {
    for reason in reasons {
        for pod in pods {
            pod.event(type_, &format!("Reason{reason}"), "");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_warning_waits_neither_for_statuses_nor_for_normal_events() {
    let fleet = Fleet::start(Config::for_nodes());
    let (pods, (node, proxy)) = (fleet.create("a", 0..400).await, fleet.add("a"));
    let pods = make_ready(&node, &pods);
    record_on_each(&pods, Normal, 0..3);
    sleep(SECOND).await;
    let wait = time_to_send(&proxy, |text| pods[399].event(Warning, "Failed", text)).await;
    assert_at_most("a Warning while 400 pods start", wait, 2 * SECOND);
    let lanes = fleet.writer.stats().lanes;
    assert!(lanes.statuses.waiting > 200 && lanes.events.waiting > 1000, "{lanes:?}");
}

#[tokio::test(start_paused = true)]
async fn a_healthy_nodes_event_does_not_wait_for_two_hundred_that_get_401() {
    let fleet = Fleet::start(Config::for_nodes());
    let nodes = fleet.at_rest(201).await;
    for Registered { proxy, handle, .. } in &nodes[1..] {
        spoil(proxy, unauthorized);
        proxy.cut_watches();
        handle.event(Warning, "Unauthorized", "");
    }
    for pause in [5, 5, 60] {
        sleep(pause * SECOND).await;
        let record = |text: &str| nodes[0].handle.event(Normal, "Healthy", text);
        assert_at_most(
            "beside 200 that get 401",
            time_to_send(&nodes[0].proxy, record).await,
            2 * SECOND,
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_event_does_not_wait_for_a_node_that_hangs_in_the_same_namespace() {
    let fleet = Fleet::start(Config::for_nodes());
    let (stuck_pods, pods) = (fleet.create("stuck", 0..100).await, fleet.create("a", 0..1).await);
    let ((stuck, stuck_proxy), (node, proxy)) = (fleet.add("stuck"), fleet.add("a"));
    let pod = make_ready(&node, &pods).remove(0);
    sleep(SECOND).await;
    spoil(&stuck_proxy, || Fault::Stall);
    record_on_each(&make_ready(&stuck, &stuck_pods), Warning, 0..3);
    for pause in [SECOND / 2, 20 * SECOND, 60 * SECOND] {
        sleep(pause).await;
        let wait = time_to_send(&proxy, |text| pod.event(Normal, "Started", text)).await;
        assert_at_most("beside a node that hangs", wait, 4 * SECOND);
    }
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_normal_events_costs_no_warning() {
    let fleet = Fleet::start(Config::for_nodes());
    let (pods, (node, _)) = (fleet.create("a", 0..250).await, fleet.add("a"));
    let pods = make_ready(&node, &pods);
    record_on_each(&pods, Warning, 0..2);
    record_on_each(&pods, Normal, 0..20);
    let stats = fleet.writer.stats().events;
    assert_eq!((stats.waiting, stats.dropped), (4096, 5500 - 4096));

    sleep(15 * SECOND).await;
    let stored =
        kube::Api::<Event>::all(fleet.server.client()).list(&Default::default()).await.unwrap();
    assert_eq!(
        stored.iter().filter(|event| event.type_.as_deref() == Some("Warning")).count(),
        500
    );
}

#[tokio::test(start_paused = true)]
async fn a_backlog_of_warnings_that_cannot_be_sent_costs_a_healthy_node_no_event() {
    let fleet = Fleet::start(Config::for_nodes());
    let (stuck_pods, pods) = (fleet.create("stuck", 0..250).await, fleet.create("a", 0..20).await);
    let ((stuck, stuck_proxy), (node, _)) = (fleet.add("stuck"), fleet.add("a"));
    spoil(&stuck_proxy, || Fault::Stall);
    record_on_each(&make_ready(&stuck, &stuck_pods), Warning, 0..20);
    sleep(5 * SECOND).await;
    record_on_each(&make_ready(&node, &pods), Normal, 0..3);
    sleep(5 * SECOND).await;
    assert_eq!((node.stats().events.written, stuck.stats().events.dropped), (60, 5000 - 4096));
}
