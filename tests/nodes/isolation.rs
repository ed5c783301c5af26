//! One node's trouble does not delay the others, and a server that is down gets few requests from them all.

use crate::fleet::*;
use podstatus::testing::{Fault, Sent};
use podstatus::{Config, Error, Obstacle};
use std::time::Duration;
use tokio::time::{Instant, sleep};

#[tokio::test(start_paused = true)]
async fn a_quiet_nodes_ready_takes_at_most_three_round_trips_beside_a_node_in_any_trouble() {
    let troubles: [Option<fn() -> Fault>; 4] =
        [None, Some(unauthorized), Some(throttled), Some(|| Fault::Stall)];
    for (number, trouble) in troubles.into_iter().enumerate() {
        let fleet = Fleet::start(Config::for_feeds());
        let ((quiet, _), (busy, proxy)) = (fleet.add("quiet"), fleet.add("busy"));
        let (few, many) = (fleet.create("quiet", 0..6).await, fleet.create("busy", 0..500).await);
        sleep(5 * SECOND).await;
        if let Some(fault) = trouble {
            spoil(&proxy, fault);
        }
        make_ready(&busy, &many);
        for (pod, pause) in few.iter().zip([0, 10, 100, 1000, 3000, 70_000]) {
            sleep(Duration::from_millis(pause)).await;
            let began = Instant::now();
            quiet.track(pod).unwrap().publish(ready()).unwrap().await.unwrap();
            let wait = began.elapsed();
            assert!(wait <= 3 * ROUND_TRIP, "trouble {number}, after {pause} ms: {wait:?}");
        }
        assert_eq!(quiet.stats().requests.total(), 6);
        assert!(!quiet.stats().in_outage);
    }
}

#[tokio::test(start_paused = true)]
async fn new_credentials_end_a_nodes_wait_at_once() {
    let fleet = Fleet::start(Config::for_feeds());
    let (node, proxy) = fleet.add("a");
    let pods = fleet.create("a", 0..50).await;
    sleep(SECOND).await;
    spoil(&proxy, unauthorized);
    let handles = make_ready(&node, &pods);
    sleep(300 * SECOND).await;
    assert!(matches!(
        handles[0].confirmed(),
        Err(Error::Pending(Some(Obstacle::Unavailable { .. })))
    ));
    assert!(node.stats().in_outage);
    assert_eq!(fleet.writer.stats().nodes_disconnected, 1);

    node.set_transport(fleet.server.node_transport("a"));
    sleep(10 * ROUND_TRIP).await;
    assert!(handles.iter().all(|handle| handle.confirmed().is_ok()));
}

#[tokio::test(start_paused = true)]
async fn a_server_that_is_down_gets_a_tenth_of_the_budget_from_all_nodes() {
    let fleet = Fleet::start(Config::for_feeds());
    let mut nodes = Vec::new();
    for name in (0..50).map(|number| format!("n{number}")) {
        nodes.push((fleet.add(&name), fleet.create(&name, 0..5).await));
    }
    sleep(SECOND).await;
    for ((node, proxy), pods) in &nodes {
        spoil(proxy, || Fault::code(503));
        make_ready(node, pods);
    }
    sleep(60 * SECOND).await;
    for ((_, proxy), _) in nodes.iter() {
        proxy.clear_log();
    }
    sleep(60 * SECOND).await;
    let writes = nodes.iter().flat_map(|((_, proxy), _)| proxy.log()).filter(Sent::is_write);
    assert!(writes.count() <= 50 * 60 / 10);

    for ((_, proxy), _) in nodes.iter() {
        proxy.heal();
    }
    // Allow 3 s for the first retry to succeed, and 3 s for 250 writes at this budget.
    sleep(6 * SECOND).await;
    assert_eq!(fleet.writer.stats().oldest_unconfirmed, None);
}
