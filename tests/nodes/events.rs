//! The agent reads the writer's own watch.

use crate::fleet::*;
use kube::ResourceExt;
use podstatus::testing::{Kind, Proxy};
use podstatus::{Config, PodEvent, PodEvents};
use tokio::time::{sleep, timeout};

/// Reads events until none has come for a minute, and returns a short text for each.
async fn read(events: &mut PodEvents) -> Vec<String> {
    let mut seen = Vec::new();
    while let Ok(Some(event)) = timeout(60 * SECOND, events.next()).await {
        seen.push(match event {
            PodEvent::Changed(pod) => pod.name_any(),
            PodEvent::Gone(pod) => format!("{} gone", pod.name),
            other => format!("{other:?}"),
        });
    }
    seen
}

fn lists(proxy: &Proxy) -> usize {
    proxy.log().iter().filter(|sent| sent.kind == Kind::List).count()
}

#[tokio::test(start_paused = true)]
async fn a_single_nodes_writer_shares_its_one_list_and_watch() {
    let fleet = Fleet::start(Config::for_feeds());
    fleet.create("a", 0..2).await;
    let proxy = Proxy::new(fleet.server.node_client("a"));
    let writer = fleet.writer_on(proxy.client(), Config::for_node("a"));
    let mut events = writer.pod_events().unwrap();
    assert_eq!(read(&mut events).await, ["a-0", "a-1", "Listed"]);
    fleet.create("a", 2..3).await;
    fleet.delete("a-0").await;
    assert_eq!(read(&mut events).await, ["a-2", "a-0 gone"]);
    assert_eq!(lists(&proxy), 1);
    drop(writer);
    assert_eq!(events.next().await, None);
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_comes_late_gets_every_pod_and_the_first_gets_none_twice() {
    let fleet = Fleet::start(Config::for_feeds());
    fleet.create("a", 0..1).await;
    let (node, proxy) = fleet.add("a");
    let mut first = node.pod_events().unwrap();
    read(&mut first).await;
    assert_eq!(read(&mut node.pod_events().unwrap()).await, ["a-0", "Listed"]);
    assert_eq!(read(&mut first).await, ["Listed"]);
    assert_eq!(lists(&proxy), 2);
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_stalls_holds_up_no_write_and_then_gets_one_event_a_pod() {
    let fleet = Fleet::start(Config::for_feeds());
    let (node, _) = fleet.add("a");
    let mut events = node.pod_events().unwrap();
    let lasting = node.track(&fleet.create("a", 0..1).await[0]).unwrap();
    for round in 1..100 {
        make_ready(&node, &fleet.create("a", round..round + 1).await);
        let status =
            k8s_openapi::api::core::v1::PodStatus { message: Some(round.to_string()), ..ready() };
        lasting.publish(status).unwrap().await.unwrap();
        fleet.delete(&format!("a-{round}")).await;
    }
    sleep(SECOND).await;
    let mut seen = read(&mut events).await;
    seen.sort();
    assert_eq!(seen, ["Listed", "a-0"]);
}

#[tokio::test(start_paused = true)]
async fn a_reader_hears_of_trouble_and_of_what_happened_meanwhile() {
    let fleet = Fleet::start(Config::for_feeds());
    fleet.create("a", 0..2).await;
    let (node, proxy) = fleet.add("a");
    let mut events = node.pod_events().unwrap();
    read(&mut events).await;
    spoil(&proxy, unauthorized);
    proxy.cut_watches();
    fleet.delete("a-1").await;
    sleep(60 * SECOND).await;
    proxy.heal();
    sleep(60 * SECOND).await;
    let seen = read(&mut events).await;
    assert!(seen[0].starts_with("Trouble") && seen[0].contains("401"), "{seen:?}");
    assert_eq!(seen[1..], ["a-1 gone", "Listed"]);
}
