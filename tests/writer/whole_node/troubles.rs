//! A node must stay alive while its pods or Events cannot be written, and recover after an outage.
//! `controllers.rs` runs the same cases under the real node controller.

use super::*;
use podstatus::{Budget, Config, EventType};
use tokio::time::sleep;

#[derive(Clone, Copy, Debug)]
pub(super) enum Trouble {
    PodsAreThrottled,
    EventsHang,
    BacklogOnATinyBudget,
}

impl Trouble {
    pub(super) const ALL: [Self; 3] =
        [Self::PodsAreThrottled, Self::EventsHang, Self::BacklogOnATinyBudget];

    /// The longest gap between renewals during `time`.
    pub(super) async fn lease_gap(self, world: &World, time: Duration) -> Duration {
        let pods = world.create_many(40).await;
        let (writer, _me) = world.register_on(world.start(world.defaults()), json!({})).await;
        match self {
            Self::PodsAreThrottled => {
                world.inject_fault(Sent::is_write, || Fault::code(429).retry_after(60))
            }
            Self::EventsHang => world.inject_fault(about(Resource::Event), || Fault::Stall),
            Self::BacklogOnATinyBudget => writer.set_budget(Budget::new(0.05, 1)).unwrap(),
        }
        for pod in &pods {
            let pod = writer.track(pod).unwrap();
            pod.publish(running(true)).unwrap();
            for reason in 0..5 {
                pod.event(EventType::Normal, &format!("Reason{reason}"), "");
            }
        }
        let gap = world.longest_lease_gap(time).await;
        let stats = writer.stats();
        let has_lasted = match self {
            Self::EventsHang => stats.events.written == 0 && stats.events.waiting > 0,
            _ => stats.oldest_unconfirmed > Some(time / 2),
        };
        assert!(has_lasted, "{self:?}: {stats:?}");
        gap
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Outage {
    Refused,
    Silent,
}

impl Outage {
    pub(super) const ALL: [Self; 2] = [Self::Refused, Self::Silent];

    /// Runs an outage for as long as `meanwhile` takes. Returns how long after its end the Node is
    /// Ready, and how long until its pod is.
    pub(super) async fn recovery(
        self,
        world: &World,
        meanwhile: impl AsyncFnOnce(&NodeHandle),
    ) -> [Duration; 2] {
        let (writer, me) = world.register_on(world.start(world.defaults()), json!({})).await;
        let pod = writer.track(&world.create("pod", json!({})).await).unwrap();
        pod.publish(running(true)).unwrap().await.unwrap();
        match self {
            Self::Refused => world.inject_fault(|_| true, || Fault::LoseRequest),
            Self::Silent => world.inject_fault(|_| true, || Fault::Stall),
        }
        world.proxy.hold_events(true);
        if matches!(self, Self::Refused) {
            world.proxy.cut_watches();
        }
        meanwhile(&me).await;

        // What was open during the outage stays dead, as behind a NAT.
        world.proxy.heal();
        let ended = Instant::now();
        until(async || world.readiness().await == "True").await;
        let node = ended.elapsed();
        until(async || is_ready(&world.status("pod").await)).await;
        [node, ended.elapsed()]
    }
}

#[tokio::test(start_paused = true)]
async fn no_trouble_of_pods_or_events_delays_a_renewal() {
    let mut bounds = Bounds::default();
    for trouble in Trouble::ALL {
        bounds.at_most(
            format!("{trouble:?}"),
            trouble.lease_gap(&World::stand_in(), seconds(120)).await,
            seconds(12),
        );
    }
    bounds.check();
}

#[test]
fn a_node_is_ready_soon_after_an_outage_of_any_length_and_its_pods_follow() {
    for_each_seed(quick_or_thorough(40, 1000), async |random| {
        let (world, outage) = (World::stand_in(), Outage::ALL[random.usize(..2)]);
        world.stand_in.as_ref().unwrap().set_round_trip(millis(50));
        let waits = outage.recovery(&world, async |me| {
            sleep(seconds(40)).await;
            world.mark_unknown().await;
            world.patch_status("pod", json!({"conditions": [condition("Ready", false)]})).await;
            if random.bool() {
                me.update(|status| status.phase = Some("Running".into())).unwrap();
            }
            let longest = [10_000, 100_000, 1_000_000][random.usize(..3)];
            sleep(millis(random.u64(..longest))).await;
        });
        let waits = waits.await;
        assert!(waits.iter().all(|wait| *wait < seconds(8)), "{outage:?}: {waits:?}");
    });
}

#[tokio::test(start_paused = true)]
async fn a_fleet_is_ready_after_an_outage_as_fast_as_its_budget_allows() {
    let world = World::stand_in();
    let proxy = Proxy::new(world.admin.clone());
    let writer = Writer::for_nodes(world.dated(Config::for_nodes())).unwrap();
    let names: Vec<_> = (0..100).map(|number| format!("node-{number}")).collect();
    for name in &names {
        writer
            .add_node(name, proxy.client().into())
            .unwrap()
            .register(manifest(json!({})))
            .unwrap();
    }
    sleep(seconds(20)).await;
    proxy.set(|_| Fault::code(503));
    proxy.cut_watches();
    sleep(seconds(60)).await;
    let unknown = Patch::Strategic(
        json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}),
    );
    for name in &names {
        world.nodes().patch_status(name, &Default::default(), &unknown).await.unwrap();
    }
    proxy.heal();
    let ended = Instant::now();
    for name in &names {
        until(async || is_ready(&untyped(&world.nodes().get(name).await.unwrap().status))).await;
    }
    let mut bounds = Bounds::default();
    bounds.at_most("100 nodes at the default budget", ended.elapsed(), seconds(8));
    bounds.check();
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_comes_back_does_not_cut_short_the_retry_after_of_a_watch() {
    let world = World::stand_in();
    let (writer, _me) = world.registered(json!({})).await;
    let follows = |sent: &Sent| [Kind::List, Kind::Watch].contains(&sent.verb);
    let throttle = || Fault::code(429).retry_after(120);
    world.inject_fault(|_| true, throttle);
    world.proxy.cut_watches();
    sleep(seconds(30)).await;

    let renewed = writer.stats().leases.renewed;
    world.inject_fault(follows, throttle);
    world.proxy.clear_log();
    sleep(seconds(60)).await;
    assert!(writer.stats().leases.renewed > renewed);
    assert!(!world.proxy.log().iter().any(follows));
    sleep(seconds(60)).await;
    assert!(world.proxy.log().iter().any(follows));
}

#[tokio::test(start_paused = true)]
async fn pods_that_hang_on_every_node_do_not_hold_back_a_nodes_retry() {
    let world = World::stand_in();
    let proxy = Proxy::new(world.admin.clone());
    let writer = Writer::for_nodes(world.dated(Config::for_nodes())).unwrap();
    let mut fails = [true, false].into_iter().cycle();
    proxy.set(move |sent| match sent.verb {
        _ if sent.is_write() => Fault::Stall,
        Kind::Patch if fails.next() == Some(true) => Fault::code(503),
        _ => Fault::None,
    });
    let mut nodes = Vec::new();
    for name in (0..10).map(|number| format!("node-{number}")) {
        let node = writer.add_node(&name, proxy.client().into()).unwrap();
        nodes.push(node.register(manifest(json!({}))).unwrap());
        for app in (0..10).map(|number| format!("app-{number}")) {
            let changes = json!({"spec": {"nodeName": name}, "metadata": {"labels": {"app": app}}});
            node.track(&world.create(&format!("{app}-{name}"), changes).await).unwrap();
        }
    }
    for is_ready in [false, true].repeat(8) {
        sleep(seconds(7)).await;
        let wait = wait_for([nodes[0].set_ready(is_ready, "Turned", "").unwrap()]).await;
        assert!((millis(100)..seconds(1)).contains(&wait), "{wait:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_keeps_lapsing_does_not_keep_cutting_a_slow_list_short() {
    let world = World::stand_in();
    let pod = world.create("pod", json!({})).await;
    let mut is_throttled = [true, false].into_iter().cycle();
    world.proxy.set(move |sent| match sent.verb {
        _ if sent.kind == Kind::List => Fault::After(seconds(20), Box::new(Fault::None)),
        Kind::Replace if is_throttled.next() == Some(true) => Fault::code(429).retry_after(6),
        _ => Fault::None,
    });
    let writer = world.start(world.defaults());
    writer.register(manifest(json!({}))).unwrap();
    let wait = wait_for([writer.track(&pod).unwrap().publish(running(true)).unwrap()]).await;
    assert!(wait <= seconds(40), "{wait:?}");
}

#[tokio::test(start_paused = true)]
async fn a_write_of_the_node_that_the_end_of_an_outage_cuts_short_is_counted() {
    let world = World::stand_in();
    let (writer, me) = world.registered(json!({})).await;
    let before = writer.stats().node_requests.total();
    world.inject_fault(|_| true, || Fault::Stall);
    let ticket = me.set_ready(false, "Down", "").unwrap();
    sleep(seconds(30)).await;
    world.proxy.heal();
    ticket.await.unwrap();
    assert_eq!(
        writer.stats().node_requests.total() - before,
        world.verbs_sent(Resource::Node).len() as u64
    );
}
