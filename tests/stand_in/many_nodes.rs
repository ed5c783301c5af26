//! One node's watch and list are untouched by the other nodes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::Context;
use std::time::Duration;

use futures_util::task::{ArcWake, waker};
use futures_util::{StreamExt, TryStreamExt};
use kube::ResourceExt;
use kube::api::{DeleteParams, ListParams, WatchEvent};
use podstatus::{Config, Writer, testing::StandIn};

use super::simulation::{create, pods, set_message, watch_after};

#[derive(Default)]
struct Wakes(AtomicUsize);

impl ArcWake for Wakes {
    fn wake_by_ref(this: &Arc<Self>) {
        this.0.fetch_add(1, Relaxed);
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_watch_is_woken_neither_by_time_nor_by_other_nodes() {
    let server = StandIn::new();
    let mut events = watch_after(&server, &create(&server, "web", "node-a").await).await;
    let wakes = Arc::<Wakes>::default();
    assert!(events.poll_next_unpin(&mut Context::from_waker(&waker(wakes.clone()))).is_pending());

    create(&server, "other", "node-b").await;
    set_message(&server, "other", "hello").await;
    tokio::time::sleep(Duration::from_secs(59)).await;
    assert_eq!(wakes.0.load(Relaxed), 0);
    set_message(&server, "web", "hello").await;
    assert_eq!(wakes.0.load(Relaxed), 1);
}

#[tokio::test(start_paused = true)]
async fn other_nodes_filling_the_history_expire_a_new_watch_but_not_an_open_one() {
    let server = StandIn::new();
    let created = create(&server, "web", "node-a").await;
    let mut open = watch_after(&server, &created).await;
    create(&server, "other", "node-b").await;
    let megabyte = "x".repeat(1 << 20);
    for round in 0..33 {
        set_message(&server, "other", &format!("{round}{megabyte}")).await;
    }
    let changed = set_message(&server, "web", "hello").await;

    let event = open.try_next().await.unwrap();
    assert!(matches!(event, Some(WatchEvent::Modified(pod)) if pod == changed));
    let event = watch_after(&server, &created).await.try_next().await.unwrap();
    assert!(matches!(event, Some(WatchEvent::Error(error)) if error.code == 410));
}

#[tokio::test(start_paused = true)]
async fn a_list_follows_writes_deletes_and_restores_in_the_order_of_names() {
    let server = StandIn::new();
    let names = async |fields| {
        let list = pods(&server).list(&ListParams::default().fields(fields)).await.unwrap();
        list.iter().map(ResourceExt::name_any).collect::<Vec<_>>()
    };
    for (name, node) in [("d", "node-a"), ("b", "node-b"), ("c", "node-a"), ("a", "node-a")] {
        create(&server, name, node).await;
    }
    let snapshot = server.snapshot();
    pods(&server).delete("c", &DeleteParams::default().grace_period(0)).await.unwrap();
    create(&server, "c", "node-b").await;
    assert_eq!(names("spec.nodeName=node-a").await, ["a", "d"]);
    assert_eq!(names("spec.nodeName!=node-a").await, ["b", "c"]);
    assert_eq!(names("spec.nodeName=node-b,metadata.name=c").await, ["c"]);
    assert_eq!(names("spec.nodeName=node-a,metadata.name=c").await, [""; 0]);
    assert_eq!(names("").await, ["a", "b", "c", "d"]);
    server.restore(&snapshot);
    assert_eq!(names("spec.nodeName=node-a").await, ["a", "c", "d"]);
}

#[tokio::test(start_paused = true)]
async fn a_transport_has_the_permissions_of_its_node() {
    let server = StandIn::new();
    let pod = create(&server, "web", "node-a").await;
    for (transport, may_write) in [
        (server.node_transport("node-b"), false),
        (server.node_transport("node-a"), true),
        (server.transport(), true),
    ] {
        let config = Config::for_node("node-a").clock(server.clock());
        let writer = Writer::with_transport(transport, config).unwrap();
        let ticket = writer.track(&pod).unwrap().force();
        let stored = tokio::time::timeout(Duration::from_secs(60), ticket).await;
        assert_eq!(stored == Ok(Ok(())), may_write);
    }
}
