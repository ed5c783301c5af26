//! The three budgets, the lists in the Nodes' lane, and the agent's own requests.

use crate::fleet::*;
use podstatus::testing::{Fault, Kind, Proxy, Resource, Sent};
use podstatus::{Budget, Config, ConfigError, Error, EventType, Level, Node, NodeConfig, Writer};
use std::time::Duration;
use tokio::time::{Instant, sleep};

fn count_lists(proxies: &[Proxy]) -> usize {
    proxies.iter().flat_map(Proxy::log).filter(|sent| sent.kind == Kind::List).count()
}

fn rates(writer: &Writer) -> Vec<f64> {
    writer.stats().lanes.iter().map(|(_, lane)| lane.budget.per_second()).collect()
}

#[tokio::test(start_paused = true)]
async fn the_other_budgets_follow_the_statuses_until_they_are_set() {
    let fleet = Fleet::start(Config::for_nodes().budget(Budget::new(20.0, 40)));
    let nodes: Vec<_> = (0..10).map(|number| fleet.add(&format!("n{number}")).0).collect();
    assert_eq!(rates(&fleet.writer), [20.0, 24.0, 20.0]);
    for node in &nodes[5..] {
        node.shutdown(SECOND).await;
    }
    fleet.writer.set_budget(Budget::new(30.0, 40)).unwrap();
    assert_eq!(rates(&fleet.writer), [30.0, 32.0, 30.0]);

    fleet.writer.set_node_budget(Budget::new(2.0, 4)).unwrap();
    fleet.writer.set_event_budget(Budget::new(3.0, 6)).unwrap();
    fleet.writer.set_budget(Budget::new(5.0, 10)).unwrap();
    fleet.add("one-more");
    assert_eq!(rates(&fleet.writer), [5.0, 2.0, 3.0]);
    assert_eq!(nodes[0].stats().lanes.events.budget, Budget::new(3.0, 6));
}

#[tokio::test(start_paused = true)]
async fn a_budget_that_makes_no_sense_is_named_and_changes_nothing() {
    let (none, no_burst) = (Budget::new(0.0, 1), Budget::new(1.0, 0));
    let setting = |error| match error {
        ConfigError::Invalid { setting, .. } => setting,
        other => panic!("{other}"),
    };
    let start = |config| setting(Writer::for_nodes(config).unwrap_err());
    assert_eq!(start(Config::for_nodes().budget(none)), "budget");
    assert_eq!(start(Config::for_nodes().node_budget(no_burst)), "node_budget");
    assert_eq!(start(Config::for_nodes().event_budget(none)), "event_budget");

    let writer = Writer::for_nodes(Config::for_nodes()).unwrap();
    assert_eq!(setting(writer.set_budget(Budget::new(f64::NAN, 1)).unwrap_err()), "budget");
    assert_eq!(setting(writer.set_node_budget(none).unwrap_err()), "node_budget");
    assert_eq!(setting(writer.set_event_budget(no_burst).unwrap_err()), "event_budget");
    assert_eq!(rates(&writer), [50.0; 3]);
}

#[tokio::test(start_paused = true)]
async fn three_budgets_that_are_set_make_one_ceiling_and_each_lane_shows_its_backlog() {
    let config = Config::for_nodes()
        .budget(Budget::new(5.0, 1))
        .node_budget(Budget::new(3.0, 1))
        .event_budget(Budget::new(2.0, 1));
    let fleet = Fleet::start(config);
    let pods = fleet.create("n0", 0..200).await;
    let (nodes, proxies): (Vec<_>, Vec<_>) = (0..60).map(|n| fleet.add(&format!("n{n}"))).unzip();
    for node in &nodes {
        node.register(Default::default()).unwrap();
    }
    for pod in make_ready(&nodes[0], &pods) {
        pod.event(EventType::Normal, "Started", "");
    }
    sleep(20 * SECOND).await;
    // The only reads here are those that check on a Node before its Lease is created.
    let is_budgeted = |sent: &Sent| {
        ![Kind::Watch, Kind::Get].contains(&sent.verb) && sent.resource != Some(Resource::Lease)
    };
    let requests = proxies.iter().flat_map(Proxy::log).filter(is_budgeted).count();
    assert!((195..=203).contains(&requests), "{requests}");
    for (name, lane) in fleet.writer.stats().lanes.iter() {
        assert!(lane.waiting > 50 && lane.oldest >= Some(19 * SECOND), "{name}: {lane:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_lists_of_many_new_nodes_keep_to_the_nodes_budget() {
    let fleet = Fleet::start(Config::for_nodes());
    let proxies: Vec<_> = (0..400).map(|number| fleet.add(&format!("n{number}")).1).collect();
    sleep(SECOND).await;
    // A burst of 100, and then 50 a second and 0.4 for each node.
    assert!((300..=310).contains(&count_lists(&proxies)), "{}", count_lists(&proxies));
    sleep(SECOND).await;
    assert_eq!((count_lists(&proxies), fleet.writer.stats().nodes_disconnected), (400, 0));
}

#[tokio::test(start_paused = true)]
async fn a_server_that_is_slow_to_list_gets_no_more_lists_at_once_than_the_cap() {
    const LIST_TAKES: Duration = Duration::from_secs(4);
    let fleet = Fleet::start(Config::for_nodes());
    let proxies: Vec<_> = (0..500).map(|number| fleet.add(&format!("n{number}")).1).collect();
    for proxy in &proxies {
        proxy.set(
            |sent| if sent.kind == Kind::List { Fault::RoundTrip(LIST_TAKES) } else { Fault::None },
        );
    }
    sleep(40 * SECOND).await;
    let lists = proxies.iter().flat_map(Proxy::log).filter(|sent| sent.kind == Kind::List);
    let times: Vec<_> = lists.map(|sent| sent.at).collect();
    let under_way =
        |at: &Instant| times.iter().filter(|it| (**it..**it + LIST_TAKES).contains(at)).count();
    assert_eq!(times.iter().map(under_way).max(), Some(56));
    assert_eq!(fleet.writer.stats().nodes_disconnected, 0);
}

#[tokio::test(start_paused = true)]
async fn nodes_whose_lists_hang_do_not_keep_another_from_listing() {
    let fleet = Fleet::start(Config::for_nodes());
    for number in 0..200 {
        spoil(&fleet.add(&format!("n{number}")).1, || Fault::Stall);
    }
    // Only 56 lists are in flight at once, and each counts as such for 5 s. So a node that is added right
    // after these waits for them. Later their lists are retries, which go last.
    for (name, limit) in [("early", 16 * SECOND), ("late", SECOND), ("later", SECOND)] {
        let (node, _) = fleet.add(name);
        let wait = time_until(|| node.stats().watch.unwrap().connected).await;
        assert!(wait <= limit, "{name}: {wait:?}");
        sleep(50 * SECOND).await;
    }
}

#[tokio::test(start_paused = true)]
async fn ten_thousand_nodes_that_are_removed_while_they_wait_leave_nothing_in_the_queues() {
    let fleet = Fleet::start(
        Config::for_nodes().budget(Budget::new(0.1, 1)).node_budget(Budget::new(0.1, 1)),
    );
    let add =
        |number| fleet.writer.add_node(format!("n{number}"), fleet.server.transport()).unwrap();
    let nodes: Vec<_> = (0..10_000).map(add).collect();
    let permit = |node: Node| tokio::spawn(async move { node.permit(Level::High).await });
    let permits: Vec<_> = nodes.iter().cloned().map(permit).collect();
    sleep(SECOND).await;
    assert_eq!(fleet.writer.stats().lanes.nodes.waiting, 9_999);
    for node in &nodes {
        node.shutdown(Duration::ZERO).await;
    }
    let results = futures_util::future::try_join_all(permits).await.unwrap();
    assert_eq!(results.iter().filter(|result| **result == Err(Error::ShutDown)).count(), 9_999);

    let (node, _) = fleet.add("next");
    let wait = time_until(|| node.stats().watch.unwrap().connected).await;
    assert!(wait <= 10 * SECOND, "it should get the very next token, but waited {wait:?}");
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
    node.permit(Level::Critical).await.unwrap();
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
