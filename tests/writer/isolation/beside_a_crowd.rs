//! The p99 of a healthy pod's Ready while most of the node flaps, as the benchmarks time it.

use crate::support::*;
use podstatus::PodHandle;
use std::time::Duration;
use tokio::time::{Instant, sleep, sleep_until};

const CROWD: usize = 450;
const FLAP_PERIOD: Duration = seconds(2);
/// For how long the crowd has flapped when the first healthy pod changes.
const LEAD: Duration = seconds(6);
const SAMPLES: usize = 200;
/// The healthy pods change one after another, each at a random moment within this long.
const SLOT_MILLIS: u64 = 100;

/// The crowd's changes come at once, or a few at a time over the period.
async fn flap(crowd: Vec<PodHandle>, at_once: usize) {
    for ready in [true, false].into_iter().cycle() {
        for pods in crowd.chunks(at_once) {
            publish_all(pods, &running(ready));
            sleep(FLAP_PERIOD * at_once as u32 / CROWD as u32).await;
        }
    }
}

/// Neither the namespace nor the labels tell the crowd from the healthy pods.
async fn p99(trouble: Option<Trouble>, at_once: usize) -> Duration {
    let node = BusyNode::start();
    let healthy = node.unready("default", "healthy", SAMPLES).await;
    let crowd = node.unready("default", "crowd", CROWD).await;
    if let Some(trouble) = trouble {
        node.spoil(trouble, |sent| sent.is_write() && sent.pod.starts_with("crowd-"));
    }
    let flaps = tokio::spawn(flap(crowd, at_once));

    let (first_slot, mut rng) = (Instant::now() + LEAD, fastrand::Rng::with_seed(1));
    let mut timed = Vec::new();
    for (slot, pod) in (0..).zip(healthy) {
        sleep_until(first_slot + millis(slot * SLOT_MILLIS + rng.u64(..SLOT_MILLIS))).await;
        timed.push(tokio::spawn(wait_for([pod.publish(running(true)).unwrap()])));
    }
    let mut waits = futures_util::future::try_join_all(timed).await.unwrap();
    flaps.abort();
    waits.sort();
    println!("- the longest waits: {:?}", &waits[SAMPLES - 5..]);
    waits[SAMPLES * 99 / 100 - 1]
}

async fn check(trouble: Option<Trouble>) {
    let mut bounds = Bounds::default();
    for &at_once in &[5, CROWD][..quick_or_thorough(1, 2)] {
        let case = format!("p99 beside {CROWD} pods that flap {at_once} at once, with {trouble:?}");
        bounds.at_most(case, p99(trouble, at_once).await, 2 * ROUND_TRIP);
    }
    bounds.check();
}

#[tokio::test(start_paused = true)]
async fn that_flaps() {
    check(None).await;
}

#[tokio::test(start_paused = true)]
async fn that_is_behind_a_webhook_that_is_down() {
    check(Some(Trouble::WebhookDown)).await;
}

#[tokio::test(start_paused = true)]
async fn that_gets_a_bare_503() {
    check(Some(Trouble::Bare(503))).await;
}

#[tokio::test(start_paused = true)]
async fn that_gets_429() {
    check(Some(Trouble::Throttled(1))).await;
}
