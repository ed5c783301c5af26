//! The agent's health check, on a paused clock.

use super::*;
use podstatus::Config;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};
use tokio::time::{sleep, timeout};

/// The check passes while the flag is set, as it is at first.
fn register_checked(writer: &Writer) -> (NodeHandle, Arc<AtomicBool>) {
    let is_healthy = Arc::new(AtomicBool::new(true));
    let seen = is_healthy.clone();
    let check = move || std::future::ready(seen.load(Relaxed));
    (writer.register_with_check(manifest(json!({})), check).unwrap(), is_healthy)
}

/// Fails the health check for so long that the node controller sets the Node to Unknown.
async fn stay_unhealthy_until_marked(world: &World, is_healthy: &AtomicBool) {
    sleep(seconds(15)).await;
    is_healthy.store(false, Relaxed);
    sleep(seconds(50)).await;
    world.mark_unknown().await;
    sleep(seconds(1)).await;
}

#[tokio::test(start_paused = true)]
async fn an_agent_whose_check_fails_hangs_or_panics_does_not_look_alive() {
    for failure in 1..=3 {
        let (world, state) = (World::stand_in(), Arc::new(AtomicU8::new(0)));
        let (writer, pod) = world.published(json!({}), running(true)).await;
        let seen = state.clone();
        let check = move || {
            let state = seen.load(Relaxed);
            async move {
                match state {
                    2 => std::future::pending().await,
                    3 => std::panic::resume_unwind(Box::new(())),
                    _ => state == 0,
                }
            }
        };
        let me = writer.register_with_check(manifest(json!({})), check).unwrap();
        sleep(seconds(15)).await;
        assert_eq!(
            (world.readiness().await, writer.stats().node_requests.patched),
            (json!("True"), 0)
        );

        state.store(failure, Relaxed);
        let lease = world.stored_lease().await;
        sleep(seconds(40)).await;
        world.mark_unknown().await;
        world.patch_status("pod", json!({"conditions": [condition("Ready", false)]})).await;
        me.update(|status| status.phase = Some("Running".into())).unwrap();
        sleep(seconds(900)).await;
        assert_eq!(
            (world.stored_lease().await, world.readiness().await),
            (lease, json!("Unknown"))
        );
        assert!(!is_ready(&world.status("pod").await) && pod.is_tracked());
        assert!(writer.stats().leases.withheld > 0);

        state.store(0, Relaxed);
        let is_back =
            async || world.readiness().await == "True" && is_ready(&world.status("pod").await);
        assert!(time_until(is_back).await < seconds(5));
    }
}

#[tokio::test(start_paused = true)]
async fn the_check_runs_once_for_each_renewal() {
    let (world, checks) = (World::stand_in(), Arc::new(AtomicU8::new(0)));
    let (writer, counted) = (world.writer(), checks.clone());
    let check = move || std::future::ready(counted.fetch_add(1, Relaxed) < u8::MAX);
    writer.register_with_check(manifest(json!({})), check).unwrap();
    sleep(seconds(35)).await;
    // The first attempt renews nothing, because there is no Node yet to own the Lease.
    assert_eq!((checks.load(Relaxed), writer.stats().leases.renewed), (5, 4));
}

#[tokio::test(start_paused = true)]
async fn an_unhealthy_agent_gives_bad_news_once_and_does_not_fight_the_node_controller() {
    let world = World::stand_in();
    let writer = world.writer();
    let me = writer.register_with_check(manifest(json!({})), async || false).unwrap();
    me.set_ready(false, "Down", "").unwrap().await.unwrap();
    world.proxy.clear_log();
    world.mark_unknown().await;
    sleep(seconds(900)).await;
    assert_eq!(world.verbs_sent(Resource::Node), []);

    me.update(|status| status.phase = Some("Running".into())).unwrap();
    sleep(seconds(1)).await;
    assert_eq!(world.readiness().await, "Unknown");
    me.set_ready(false, "StillDown", "").unwrap().await.unwrap();
    assert_eq!(world.readiness().await, "False");
}

#[tokio::test(start_paused = true)]
async fn only_a_call_that_says_ready_waits_for_the_agents_health() {
    let world = World::stand_in();
    let writer = world.writer();
    let (me, is_healthy) = register_checked(&writer);
    stay_unhealthy_until_marked(&world, &is_healthy).await;
    assert_eq!(writer.stats().oldest_unconfirmed, None);
    let updated = me.update(|status| status.phase = Some("Running".into())).unwrap();
    assert_eq!(wait_for([updated]).await, Duration::ZERO);
    for _ in 0..2 {
        assert_eq!(wait_for([me.set_ready(false, "Down", "").unwrap()]).await, Duration::ZERO);
        world.mark_unknown().await;
    }

    let mut ready = me.set_ready(true, "Up", "").unwrap();
    assert!(timeout(seconds(600), &mut ready).await.is_err());
    is_healthy.store(true, Relaxed);
    assert!(wait_for([ready]).await <= seconds(1) && world.readiness().await == "True");
}

#[tokio::test(start_paused = true)]
async fn an_agent_that_turns_unhealthy_before_its_node_exists_does_not_create_it_ready() {
    let world = World::stand_in();
    let writer = world.writer();
    world.inject_fault(|sent| sent.verb == Kind::Create, || Fault::code(503));
    let (_me, is_healthy) = register_checked(&writer);
    sleep(seconds(1)).await;
    is_healthy.store(false, Relaxed);
    sleep(seconds(11)).await;
    world.proxy.heal();
    sleep(seconds(20)).await;
    assert_ne!(world.readiness().await, "True");
    is_healthy.store(true, Relaxed);
    assert!(time_until(async || world.readiness().await == "True").await < seconds(5));
}

#[tokio::test(start_paused = true)]
async fn pods_are_repaired_when_an_unhealthy_node_is_registered_anew_with_no_check() {
    let world = World::stand_in();
    let (writer, _pod) = world.published(json!({}), running(true)).await;
    stay_unhealthy_until_marked(&world, &register_checked(&writer).1).await;
    world.patch_status("pod", json!({"conditions": [condition("Ready", false)]})).await;
    world.nodes().delete(&world.node, &Default::default()).await.unwrap();
    sleep(seconds(1)).await;
    writer.register(manifest(json!({}))).unwrap();
    assert!(time_until(async || is_ready(&world.status("pod").await)).await < seconds(1));
}

#[tokio::test(start_paused = true)]
async fn a_first_check_that_hangs_does_not_overrule_later_ones() {
    let world = World::stand_in();
    let writer = Writer::for_nodes(world.dated(Config::for_nodes())).unwrap();
    let add = |name| writer.add_node(name, world.admin.clone().into()).unwrap();
    // The second node's first renewal is put off.
    add("first").register(manifest(json!({}))).unwrap();
    let has_begun = AtomicBool::new(false);
    let check = move || {
        let hangs = !has_begun.swap(true, Relaxed);
        async move { !hangs || std::future::pending().await }
    };
    add("second").register_with_check(manifest(json!({})), check).unwrap();
    sleep(seconds(30)).await;
    assert_eq!(writer.stats().leases.withheld, 0);
}
