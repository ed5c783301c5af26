//! A Node that is slow or hard to create, and an agent that starts at a bad time.

use super::*;
use tokio::time::{sleep, timeout};

fn creates_the_node(sent: &Sent) -> bool {
    about(Resource::Node)(sent) && sent.verb == Kind::Create
}

#[tokio::test(start_paused = true)]
async fn a_restart_near_the_end_of_a_silent_outage_delays_nothing() {
    let mut bounds = Bounds::default();
    for before_the_end in [1, 5, 11, 20].map(seconds) {
        let world = World::stand_in();
        drop(world.registered(json!({})).await);
        world.mark_unknown().await;
        world.inject_fault(|_| true, || Fault::Stall);
        let writer = world.start(world.defaults());
        writer.register(manifest(json!({}))).unwrap();
        sleep(before_the_end).await;
        world.proxy.heal();
        let wait = time_until(async || world.readiness().await == "True").await;
        bounds.at_most(format!("a start {before_the_end:?} before the end"), wait, seconds(8));
    }
    bounds.check();
}

#[tokio::test(start_paused = true)]
async fn a_manifest_that_was_turned_away_may_be_corrected_at_any_moment() {
    for code in [403, 422] {
        let world = World::stand_in();
        let writer = world.writer();
        let mut refusal = Some(Fault::status(code, "nodes \"node-a\" is forbidden: no such owner"));
        // The first creation is refused, and its retry hangs.
        world.proxy.set(move |sent| {
            if creates_the_node(sent) {
                refusal.take().unwrap_or(Fault::Stall)
            } else {
                Fault::None
            }
        });
        writer.register(manifest(json!({}))).unwrap();
        until(async || world.verbs_sent(Resource::Node).len() == 2).await;
        world.proxy.heal();
        writer.register(manifest(json!({}))).unwrap().stored().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_is_created_behind_a_slow_webhook() {
    let world = World::stand_in();
    world.inject_fault(creates_the_node, || Fault::After(seconds(20), Box::new(Fault::None)));
    let writer = world.writer();
    let me = writer.register(manifest(json!({}))).unwrap();
    assert_eq!(timeout(seconds(40), me.stored()).await, Ok(Ok(())));
}

#[tokio::test(start_paused = true)]
async fn each_resource_is_allocatable_in_full_unless_the_agent_says_otherwise() {
    let world = World::stand_in();
    let _node = world.registered(json!({"status": {"allocatable": {"cpu": "3"}}})).await;
    assert_eq!(
        world.stored_node().await["status"]["allocatable"],
        json!({"cpu": "3", "memory": "8Gi", "pods": "110"})
    );
}
