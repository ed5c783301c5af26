//! Adding and removing nodes, and which node a pod goes to.

use crate::fleet::*;
use podstatus::testing::{Fault, Kind, Proxy};
use podstatus::{Config, ConfigError, Error, EventKind, EventType, NodeConfig, Transport, Writer};
use std::sync::Arc;
use tokio::time::sleep;

#[tokio::test(start_paused = true)]
async fn each_pod_is_written_with_its_own_nodes_credentials_and_counted_there() {
    let fleet = Fleet::start(Config::for_feeds());
    let nodes = [fleet.add("a"), fleet.add("b")];
    let pods = [fleet.create("a", 0..1).await, fleet.create("b", 0..2).await].concat();
    for handle in fleet.writer.track_all(&pods) {
        handle.unwrap().publish(ready()).unwrap();
    }
    assert_eq!(fleet.writer.flush(HOUR).await, []);
    for ((node, proxy), count) in nodes.iter().zip([1, 2]) {
        let writes: Vec<_> = proxy.log().into_iter().filter(|sent| sent.is_write()).collect();
        assert!(writes.iter().all(|sent| sent.pod.starts_with(node.name())));
        assert_eq!((writes.len(), node.stats().pods, node.pods().len()), (count, count, count));
        assert_eq!(node.pods()[0].node(), Some(node.name()));
    }
    let stats = fleet.writer.stats();
    assert_eq!((stats.nodes, stats.pods, stats.publishes, stats.requests.total()), (2, 3, 3, 3));

    nodes[1].0.keep_only([""; 0]);
    assert_eq!(fleet.writer.pods().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_pod_of_a_node_that_is_not_served_is_turned_away() {
    let fleet = Fleet::start(Config::for_feeds());
    let (node, _) = fleet.add("a");
    let stranger = &fleet.create("b", 0..1).await[0];
    for result in [node.track(stranger), fleet.writer.track(stranger)] {
        assert!(matches!(result, Err(Error::OtherNode { node, .. }) if node == "b"));
    }
    fleet.add("b").0.track(stranger).unwrap();
    assert!(matches!(node.track(stranger), Err(Error::OtherNode { .. })));
}

#[tokio::test(start_paused = true)]
async fn a_node_that_cannot_be_added_says_why() {
    let fleet = Fleet::start(Config::for_feeds());
    fleet.add("a");
    let add =
        |config: NodeConfig| fleet.writer.add_node(config, fleet.server.transport()).unwrap_err();
    assert!(matches!(add("a".into()), ConfigError::NodeExists { .. }));
    assert!(matches!(add("a,b=c".into()), ConfigError::Invalid { setting: "node", .. }));
    let no_room = NodeConfig::new("b").max_in_flight(0);
    assert!(matches!(add(no_room), ConfigError::Invalid { setting: "max_in_flight", .. }));
    fleet.writer.shutdown(SECOND).await;
    assert!(matches!(add("b".into()), ConfigError::ShutDown));
    assert!(Writer::for_nodes(Config::for_node("a")).is_err());
}

#[tokio::test(start_paused = true)]
async fn a_node_that_is_shut_down_is_flushed_and_names_what_is_left() {
    let fleet = Fleet::start(Config::for_feeds());
    let ((node, proxy), (other, _)) = (fleet.add("a"), fleet.add("b"));
    let (pods, others) = (fleet.create("a", 0..3).await, fleet.create("b", 0..1).await);
    proxy.set(|sent| if sent.pod == "a-1" { Fault::Stall } else { Fault::None });
    let handles = make_ready(&node, &pods);
    let left = node.shutdown(SECOND).await;
    assert_eq!(
        left.iter().map(ToString::to_string).collect::<Vec<_>>(),
        ["default/a-1 on node a: not stored yet"]
    );
    assert_eq!(handles[0].publish(ready()).unwrap_err(), Error::ShutDown);
    assert_eq!(node.track(&pods[0]).unwrap_err(), Error::ShutDown);
    assert!(fleet.writer.node("a").is_none());

    proxy.clear_log();
    make_ready(&other, &others);
    sleep(HOUR).await;
    assert!(proxy.log().is_empty());
    let stats = fleet.writer.stats();
    assert_eq!((stats.nodes, stats.pods, stats.requests.applied), (1, 1, 3));

    let (again, proxy) = fleet.add("a");
    make_ready(&again, &pods);
    assert_eq!(again.flush(HOUR).await, []);
    assert_eq!(proxy.log().iter().filter(|sent| sent.is_write()).count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_is_shut_down_lets_go_of_its_transport_once_its_writes_have_timed_out() {
    let fleet = Fleet::start(Config::for_feeds());
    let (client, alive) = (fleet.server.node_client("a"), Arc::new(()));
    let held = alive.clone();
    let transport = Transport::new(move |request: http::Request<Vec<u8>>| {
        let (client, _held) = (client.clone(), &held);
        async move {
            if request.method() == http::Method::PATCH {
                std::future::pending::<()>().await;
            }
            client.send(request.map(Into::into)).await
        }
    });
    let node = fleet.writer.add_node("a", transport).unwrap();
    make_ready(&node, &fleet.create("a", 0..3).await);
    assert_eq!(node.shutdown(SECOND).await.len(), 3);
    drop(node);
    sleep(15 * SECOND).await;
    assert_eq!(Arc::strong_count(&alive), 1);
}

#[tokio::test(start_paused = true)]
async fn events_name_the_node() {
    let fleet = Fleet::start(Config::for_feeds());
    let (node, _) = fleet.add("a");
    make_ready(&node, &fleet.create("a", 0..1).await);
    node.flush(HOUR).await;
    fleet.delete("a-0").await;
    sleep(SECOND).await;
    let event = fleet.events.lock().unwrap().pop().unwrap();
    assert_eq!((event.node.as_deref(), &event.kind), (Some("a"), &EventKind::Gone));
}

#[tokio::test(start_paused = true)]
async fn a_node_with_a_feed_neither_lists_nor_watches() {
    let fleet = Fleet::start(Config::for_feeds());
    let (node, proxy) = fleet.add_with("a", NodeConfig::new("a").for_feed());
    let (pods, mut feed) = (fleet.create("a", 0..1).await, node.feed());
    feed.apply(&pods[0]);
    make_ready(&node, &pods);
    assert_eq!(node.flush(HOUR).await, []);
    assert_eq!(proxy.log().iter().map(|sent| sent.kind).collect::<Vec<_>>(), [Kind::Apply]);
    assert_eq!((node.stats().feeds.len(), fleet.writer.stats().feeds.len()), (1, 1));
    assert!(node.pod_events().is_err());
}

#[tokio::test(start_paused = true)]
async fn an_added_nodes_feed_does_not_open_the_writers_own_client_to_other_nodes() {
    let fleet = Fleet::start(Config::for_feeds());
    let writer = fleet.writer_on(fleet.server.transport(), Config::for_node("a"));
    let fed = writer.add_node(NodeConfig::new("b").for_feed(), fleet.server.transport()).unwrap();
    let _feed = fed.feed();
    let stranger = &fleet.create("c", 0..1).await[0];
    assert!(matches!(writer.track(stranger), Err(Error::OtherNode { .. })));
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_was_tracked_before_its_node_was_added_can_be_tracked_again() {
    let fleet = Fleet::start(Config::for_feeds());
    let writer = fleet.writer_on(fleet.server.transport(), Config::for_feeds());
    let pod = &fleet.create("a", 0..1).await[0];
    let first = writer.track(pod).unwrap();
    writer.add_node("a", fleet.server.transport()).unwrap();
    writer.track(pod).unwrap().publish(ready()).unwrap().await.unwrap();
    assert_eq!(first.status().phase, ready().phase);
}

#[tokio::test(start_paused = true)]
async fn a_registered_node_with_events_that_wait_leaves_nothing_behind() {
    let fleet = Fleet::start(Config::for_nodes());
    let pods = fleet.create("a", 0..3).await;
    let alive = Arc::new(());
    for fault in [|| Fault::None, || Fault::Stall, unauthorized, throttled] {
        let proxy = Proxy::new(fleet.server.node_client("a"));
        let (client, held) = (proxy.client(), alive.clone());
        let transport = Transport::new(move |request: http::Request<Vec<u8>>| {
            let (client, _held) = (client.clone(), &held);
            async move { client.send(request.map(Into::into)).await }
        });
        let node = fleet.writer.add_node("a", transport).unwrap();
        let handle = node.register(Default::default()).unwrap();
        sleep(SECOND).await;
        spoil(&proxy, fault);
        proxy.cut_watches();
        handle.set_ready(false, "Leaving", "").unwrap();
        handle.event(EventType::Warning, "Leaving", "");
        for pod in make_ready(&node, &pods) {
            pod.event(EventType::Normal, "Killing", "");
        }
        node.shutdown(SECOND).await;
    }
    sleep(60 * SECOND).await;
    assert_eq!(Arc::strong_count(&alive), 1, "a transport is still held");
    let stats = fleet.writer.stats();
    assert_eq!((stats.events.written, stats.events.dropped, stats.events.waiting), (4, 12, 0));
    for (name, lane) in stats.lanes.iter() {
        assert_eq!((lane.waiting, lane.backing_off, lane.in_flight), (0, 0, 0), "{name}");
    }
}
