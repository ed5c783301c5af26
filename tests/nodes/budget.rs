//! Lists and the agent's own requests, in the one budget.

use crate::fleet::*;
use podstatus::testing::Kind;
use podstatus::{Budget, Config, Error, Level, NodeConfig};
use std::time::Duration;
use tokio::time::{Instant, sleep};

#[tokio::test(start_paused = true)]
async fn the_lists_of_many_new_nodes_keep_to_the_budget() {
    let fleet = Fleet::start(Config::for_feeds());
    let proxies: Vec<_> = (0..400).map(|number| fleet.add(&format!("n{number}")).1).collect();
    let lists = || {
        proxies.iter().flat_map(|proxy| proxy.log()).filter(|sent| sent.kind == Kind::List).count()
    };
    sleep(2 * SECOND).await;
    assert!((190..=200).contains(&lists()), "{}", lists());
    sleep(5 * SECOND).await;
    assert_eq!((lists(), fleet.writer.stats().nodes_disconnected), (400, 0));
}

#[tokio::test(start_paused = true)]
async fn a_heartbeat_does_not_wait_behind_a_burst_of_pods() {
    let fleet = Fleet::start(Config::for_feeds());
    let (node, _) = fleet.add("a");
    make_ready(&node, &fleet.create("a", 0..500).await);
    for _ in 0..5 {
        sleep(SECOND).await;
        let began = Instant::now();
        node.permit(Level::Critical).await.unwrap();
        fleet.writer.permit(Level::Critical).await.unwrap();
        // One token each, at 50 a second.
        assert!(began.elapsed() <= Duration::from_millis(42), "{:?}", began.elapsed());
        assert!(node.stats().waiting[Level::Critical] > 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_permit_that_waits_fails_at_its_nodes_shutdown() {
    let fleet = Fleet::start(Config::for_feeds().budget(Budget::new(0.01, 1)));
    let (node, _) = fleet.add("a");
    sleep(SECOND).await;
    let (permit, _) = tokio::join!(node.permit(Level::Critical), node.shutdown(SECOND));
    assert_eq!(permit, Err(Error::ShutDown));
}

#[tokio::test(start_paused = true)]
async fn a_node_keeps_to_its_own_cap() {
    let fleet = Fleet::start(Config::for_feeds());
    let (node, _) = fleet.add_with("a", NodeConfig::new("a").max_in_flight(3));
    let pods = fleet.create("a", 0..10).await;
    sleep(SECOND).await;
    make_ready(&node, &pods);
    sleep(ROUND_TRIP / 2).await;
    assert_eq!(node.stats().in_flight, 3);
}
