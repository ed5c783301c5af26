//! The Lease, on a paused clock.

use super::*;
use podstatus::{Config, NodeChange};
use tokio::time::sleep;

#[tokio::test(start_paused = true)]
async fn renewals_are_ten_seconds_apart_with_jitter_and_keep_what_others_add() {
    let world = World::stand_in();
    let _node = world.registered(json!({})).await;
    let labelled = Patch::Merge(json!({"metadata": {"labels": {"theirs": "x"}}}));
    world.leases().patch(&world.node, &Default::default(), &labelled).await.unwrap();
    sleep(seconds(15)).await;
    world.proxy.clear_log();
    world.proxy.set(|_| Fault::RoundTrip(seconds(3)));
    sleep(seconds(300)).await;
    let gaps: Vec<_> =
        world.sent(Resource::Lease).windows(2).map(|two| two[1].at - two[0].at).collect();
    assert!(gaps.iter().all(|gap| (millis(9500)..millis(10_500)).contains(gap)), "{gaps:?}");
    assert!(gaps.len() > 25 && gaps.iter().any(|gap| *gap != gaps[0]), "{gaps:?}");
    assert_eq!(world.stored_lease().await["metadata"]["labels"]["theirs"], "x");
}

#[tokio::test(start_paused = true)]
async fn a_renewal_that_goes_wrong_is_soon_made_good() {
    let mut bounds = Bounds::default();
    for (what, fault, limit) in [
        ("fails", Fault::code(503), 11),
        ("is lost", Fault::LoseRequest, 11),
        ("loses its answer", Fault::LoseAnswer, 11),
        ("hangs", Fault::Stall, 15),
        ("is told to wait an hour", Fault::code(429).retry_after(3600), 21),
    ] {
        let world = World::stand_in();
        let _node = world.registered(json!({})).await;
        world.inject_fault_once(about(Resource::Lease), fault);
        bounds.at_most(
            format!("one renewal {what}"),
            world.longest_lease_gap(seconds(60)).await,
            seconds(limit),
        );
    }
    let world = World::stand_in();
    let (writer, _) = world.registered(json!({})).await;
    world.proxy.set(|_| Fault::RoundTrip(seconds(9)));
    bounds.at_most("each takes 9 s", world.longest_lease_gap(seconds(300)).await, seconds(16));
    assert!(writer.stats().leases.renewed >= 29);

    for (what, fault) in [("fail", (|| Fault::code(503)) as fn() -> _), ("hang", || Fault::Stall)] {
        world.inject_fault(about(Resource::Lease), fault);
        sleep(seconds(60)).await;
        world.proxy.clear_log();
        sleep(seconds(600)).await;
        bounds.at_most(
            format!("requests a minute while all {what}"),
            world.sent(Resource::Lease).len() / 10,
            22,
        );
    }
    assert!(writer.stats().leases.oldest > Some(seconds(1200)));
    bounds.check();
}

#[tokio::test(start_paused = true)]
async fn a_slow_server_is_not_taken_for_an_outage() {
    let world = World::stand_in();
    let _node = world.registered(json!({})).await;
    let mut delays = [0, 7].into_iter().cycle();
    let mut slow = (Instant::now(), 0);
    world.proxy.set(move |sent| {
        if sent.verb != Kind::Replace {
            return Fault::None;
        }
        // A second try is as slow as the first.
        if slow.0.elapsed() > seconds(9) {
            slow = (Instant::now(), delays.next().unwrap());
        }
        Fault::RoundTrip(seconds(slow.1))
    });
    sleep(seconds(200)).await;
    assert!(world.proxy.log().iter().all(|sent| ![Kind::List, Kind::Patch].contains(&sent.verb)));
    assert_eq!(world.verbs_sent(Resource::Node), []);
}

#[tokio::test(start_paused = true)]
async fn a_lease_is_renewed_though_the_clock_goes_back() {
    let (world, origin) = (World::stand_in(), Instant::now());
    let config =
        world.config().clock(move || std::time::UNIX_EPOCH + seconds(9999) - origin.elapsed());
    let _node = world.register_on(world.start(config), json!({})).await;
    let renewed = async || world.leases().get(&world.node).await.unwrap().spec.unwrap().renew_time;
    let first = renewed().await;
    sleep(seconds(11)).await;
    assert!(renewed().await > first);
}

/// `permissions` has the same on a real server, with the admission plugin that does this.
#[tokio::test(start_paused = true)]
async fn a_lease_whose_owner_may_not_be_set_is_renewed_without_one() {
    let world = World::stand_in();
    world.create_ownerless_lease().await;
    world.inject_fault(
        |sent| sent.verb == Kind::Replace && sent.json()["metadata"]["ownerReferences"].is_array(),
        || Fault::status(403, "forbidden: cannot set an ownerRef on a resource you can't delete"),
    );
    let (writer, _me) = world.registered(json!({})).await;
    sleep(seconds(65)).await;
    let leases = writer.stats().leases;
    assert_eq!((leases.renewed, leases.failed), (7, 0));
    assert!(
        world.verbs_sent(Resource::Lease).len() <= 7,
        "{:?}",
        world.verbs_sent(Resource::Lease)
    );
}

#[tokio::test(start_paused = true)]
async fn a_deleted_lease_comes_back_but_not_without_its_node() {
    let world = World::stand_in();
    let (writer, me) = world.registered(json!({})).await;
    let owners = world.stored_lease().await["metadata"]["ownerReferences"].take();
    world.leases().delete(&world.node, &Default::default()).await.unwrap();
    assert!(
        time_until(async || world.stored_lease().await["metadata"]["ownerReferences"] == owners)
            .await
            < seconds(11)
    );

    // The Lease goes with its Node, as the garbage collector has it, before the watch shows either.
    world.proxy.hold_events(true);
    world.nodes().delete(&world.node, &Default::default()).await.unwrap();
    world.leases().delete(&world.node, &Default::default()).await.unwrap();
    sleep(seconds(11)).await;
    assert_eq!(me.changes().next().await, Some(NodeChange::Deleted));
    world.proxy.clear_log();
    sleep(seconds(600)).await;
    assert!(world.stored_lease().await.is_null() && world.stored_node().await.is_null());
    assert!(world.sent(Resource::Lease).is_empty() && world.sent(Resource::Node).is_empty());
    assert_eq!(writer.stats().leases.oldest, None);
}

#[tokio::test(start_paused = true)]
async fn a_fleet_keeps_its_leases_through_a_restart_whatever_the_budget() {
    let nodes = quick_or_thorough(100, 1000);
    let server = podstatus::testing::StandIn::new();
    let proxy = Proxy::new(server.client());
    let start = |budget| {
        let writer =
            Writer::for_nodes(Config::for_nodes().clock(server.clock()).budget(budget)).unwrap();
        let transport = podstatus::Transport::from(proxy.client());
        for number in 0..nodes {
            let node = writer.add_node(format!("node-{number}"), transport.clone()).unwrap();
            node.register(manifest(json!({}))).unwrap();
        }
        writer
    };
    let first = start(podstatus::Budget::unlimited());
    sleep(seconds(11)).await;
    assert_eq!(first.stats().node_requests.created, nodes);
    drop(first);

    // On this budget, the lists of all the nodes take minutes.
    let second = start(podstatus::Budget::new(1.0, 1));
    for _ in 0..30 {
        sleep(seconds(1)).await;
        assert!(second.stats().leases.oldest.unwrap() < seconds(12));
    }
    let node = second.node("node-0").unwrap();
    node.shutdown(Duration::ZERO).await;
    let renewed = (node.stats().leases.renewed, second.stats().leases.renewed);
    sleep(seconds(11)).await;
    assert!(
        node.stats().leases.renewed == renewed.0
            && second.stats().leases.renewed >= renewed.1 + nodes - 1
    );
}
