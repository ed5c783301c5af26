//! Another client that keeps undoing a status does not draw the writer into an endless fight.

use crate::support::*;
use podstatus::{Budget, Error, Obstacle, PodHandle, Writer};
use serde_json::json;
use tokio::time::{Instant, sleep};

scenarios![two_agents_that_disagree_slow_down_and_say_so];

fn claim(pod: &PodHandle, address: &str) {
    pod.publish(running(true).with(json!({"podIP": address}))).unwrap();
}

const ADDRESSES: [&str; 2] = ["10.0.0.1", "10.0.0.2"];

async fn two_agents(world: &World) -> [(Writer, PodHandle); 2] {
    let created = world.create("pod", json!({})).await;
    ADDRESSES.map(|address| {
        let writer = world.start(world.config().budget(Budget::default()));
        let pod = writer.track(&created).unwrap();
        claim(&pod, address);
        (writer, pod)
    })
}

async fn two_agents_that_disagree_slow_down_and_say_so(world: World) {
    let agents = two_agents(&world).await;
    until(async || !world.events().is_empty() || world.kinds().len() > 16).await;
    assert!(world.kinds().len() <= 16, "{} requests", world.kinds().len());
    assert!(world.events()[0].to_string().contains("podIP"), "{}", world.events()[0]);
    let contended = Err(Error::Pending(Some(Obstacle::Contended)));
    until(async || agents.iter().any(|(_, pod)| pod.confirmed() == contended)).await;
}

#[tokio::test(start_paused = true)]
async fn a_fight_costs_few_writes_a_minute_and_ends_when_one_side_leaves() {
    let mut bounds = Bounds::default();
    for repeats in [false, true] {
        let world = World::stand_in();
        world.stand_in.as_ref().unwrap().set_round_trip(millis(50));
        let agents = two_agents(&world).await;
        for minute in 1..=3 {
            for _ in 0..60 {
                sleep(seconds(1)).await;
                let callers = agents.iter().zip(ADDRESSES).filter(|_| repeats);
                for ((_, pod), address) in callers {
                    claim(pod, address);
                }
            }
            let what = format!("requests in minute {minute}, with repeated calls: {repeats}");
            bounds.at_most(what, world.kinds().len(), 16);
            world.proxy.clear_log();
        }
        bounds.at_most("events", world.events().len(), 2);
        let [first, _stays] = agents;
        drop(first);
        sleep(seconds(30)).await;
        assert_eq!(world.status("pod").await["podIP"], ADDRESSES[1]);
    }
    bounds.check();
}

#[tokio::test(start_paused = true)]
async fn a_fight_holds_up_no_new_status_no_gate_and_no_later_repair() {
    let world = World::stand_in();
    let gated = json!({"spec": {"readinessGates": [{"conditionType": GATE}]}});
    let (_writer, pod) = world.published(gated, running(true).saying("ours")).await;
    let after = async |theirs| {
        world.patch_status("pod", theirs).await;
        sleep(millis(10)).await;
        world.status("pod").await
    };
    for open in [true, false].repeat(5) {
        assert_eq!(is_ready(&after(json!({"conditions": [condition(GATE, open)]})).await), open);
    }
    assert_eq!(world.events(), []);

    let mut repairs = 0;
    while after(json!({"message": "theirs"})).await["message"] == "ours" {
        repairs += 1;
        assert!(repairs < 10, "it never backs off");
    }
    assert!(repairs >= 1 && is_ready(&after(json!({"conditions": [condition(GATE, true)]})).await));
    let began = Instant::now();
    pod.publish(running(true).saying("new")).unwrap().await.unwrap();
    assert!(began.elapsed() < millis(10));

    sleep(seconds(120)).await;
    assert_eq!(after(json!({"message": "theirs"})).await["message"], "new");
}

#[tokio::test(start_paused = true)]
async fn calls_that_differ_but_mean_the_same_do_not_keep_a_fight_fast() {
    let world = World::stand_in();
    let agents = two_agents(&world).await;
    for second in 0..120 {
        if second == 60 {
            world.proxy.clear_log();
        }
        for ((_, pod), address) in agents.iter().zip(ADDRESSES) {
            let mut status = running(true).with(json!({"podIP": address}));
            let probed = json!(format!("2025-01-01T00:{:02}:{:02}Z", second / 60, second % 60));
            status.conditions.as_mut().unwrap()[0].last_probe_time = typed(probed);
            pod.publish(status).unwrap();
            sleep(millis(500)).await;
        }
    }
    assert!(world.kinds().len() <= 16, "{} requests in a minute", world.kinds().len());
}
