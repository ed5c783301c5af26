//! A node that leaves a writer and is added to it again.

use crate::fleet::*;
use podstatus::testing::Kind;
use podstatus::{Config, NodeConfig, PodEvent};

#[tokio::test(start_paused = true)]
async fn a_node_that_is_added_again_costs_no_read_and_no_write() {
    let fleet = Fleet::start(Config::for_feeds());
    let pods = fleet.create("a", 0..300).await;
    let (node, _) = fleet.add("a");
    make_ready(&node, &pods);
    assert_eq!(node.shutdown(HOUR).await, []);

    let (node, proxy) = fleet.add("a");
    let mut events = node.pod_events().unwrap();
    while let Some(PodEvent::Changed(pod)) = events.next().await {
        make_ready(&node, &[*pod]);
    }
    assert_eq!((node.flush(HOUR).await, node.pods().len()), (vec![], 300));
    assert_eq!(proxy.log().iter().filter(|sent| !sent.pod.is_empty()).count(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_fed_node_that_is_added_again_reads_only_the_pods_that_its_feed_is_behind_on() {
    let fleet = Fleet::start(Config::for_feeds());
    let created = fleet.create("a", 0..2).await;
    let (node, _) = fleet.add("a");
    make_ready(&node, &created);
    assert_eq!(node.shutdown(HOUR).await, []);

    let (node, proxy) = fleet.add_with("a", NodeConfig::new("a").for_feed());
    let shown = [created[0].clone(), fleet.admin.get("a-1").await.unwrap()];
    let mut feed = node.feed();
    for pod in shown.iter() {
        feed.apply(pod);
    }
    make_ready(&node, &shown);
    assert_eq!(node.flush(HOUR).await, []);
    let requests: Vec<_> = proxy.log().into_iter().map(|sent| (sent.kind, sent.pod)).collect();
    assert_eq!(requests, [(Kind::Get, "a-0".to_owned())]);
}

#[tokio::test(start_paused = true)]
async fn a_nodes_shutdown_names_a_pod_whose_phase_is_held() {
    let fleet = Fleet::start(Config::for_feeds());
    let (node, _) = fleet.add("a");
    let pod = node.track(&fleet.create("a", 0..1).await[0]).unwrap();
    let running = serde_json::json!({"name": "app", "state": {"running": {}}});
    pod.report([serde_json::from_value(running).unwrap()]).unwrap();
    pod.evict("Terminated", "the node shuts down").unwrap();
    let left = node.shutdown(HOUR).await;
    assert!(matches!(&left[..], [only] if only.pod == *pod.id() && only.node.is_some()));
}
