//! When the server really is down, it gets few requests, and the writer is quick to see it return.

use crate::support::*;
use futures_util::FutureExt;
use podstatus::{PodHandle, Ticket};
use std::time::Duration;
use tokio::time::{Instant, sleep};

const TRICKLE_A_MINUTE: usize = 120;
/// The longest gap between retries in an outage, plus the round trips of that retry and of one more write.
const RECOVERY: Duration = millis(2500);

#[derive(Clone, Copy, Debug)]
struct Outage {
    trouble: Trouble,
    pods: usize,
    namespaces: usize,
    breaks_the_watch: bool,
    /// Whether a pod has a new urgent change every 100 ms, which must not raise the number of requests.
    changes_go_on: bool,
}

const PLAIN: Outage = Outage {
    trouble: Trouble::Bare(503),
    pods: 500,
    namespaces: 1,
    breaks_the_watch: false,
    changes_go_on: false,
};

async fn check(outages: &[Outage]) {
    let mut bounds = Bounds::default();
    for &outage in outages {
        measure(outage, &mut bounds).await;
    }
    bounds.check();
}

async fn measure(outage: Outage, bounds: &mut Bounds) {
    let node = BusyNode::start();
    let mut pods = Vec::new();
    for number in 0..outage.namespaces {
        let namespace = format!("team-{number}");
        pods.extend(node.unready(&namespace, &namespace, outage.pods / outage.namespaces).await);
    }
    node.spoil(outage.trouble, move |sent| sent.is_write() || outage.breaks_the_watch);
    if outage.breaks_the_watch {
        node.world.proxy.cut_watches();
    }
    let tickets = publish_all(&pods, &running(true));
    let changes = outage.changes_go_on.then(|| tokio::spawn(change_in_turn(pods.clone())));

    let first_minute = node.requests_in(seconds(60)).await;
    let second_minute = node.requests_in(seconds(60)).await;
    for task in changes.iter() {
        task.abort();
    }
    println!("{outage:?}");
    // Each pod may be tried once, since the writer cannot know beforehand that it will fail too.
    bounds.at_most("requests in the first minute", first_minute, outage.pods + TRICKLE_A_MINUTE);
    bounds.at_most("requests in the second minute", second_minute, TRICKLE_A_MINUTE);

    node.world.proxy.heal();
    let healed = Instant::now();
    let allowed = match outage.trouble {
        Trouble::Hang => RECOVERY + REQUEST_TIMEOUT,
        // Allow for the pause itself, and for the few writes in flight after it.
        Trouble::Throttled(pause) => RECOVERY + seconds(u64::from(pause) + 1),
        _ => RECOVERY,
    };
    until(async || pods.iter().any(|pod| pod.confirmed().is_ok())).await;
    bounds.at_most("until the first is stored", healed.elapsed(), allowed);
    wait_for(tickets).await;
    // No write is dropped before its timeout, which is the long one for a pod that hung before.
    let hanging = if outage.trouble == Trouble::Hang { LONGEST_REQUEST } else { allowed };
    let all_allowed = hanging + budget_time(outage.pods);
    bounds.at_most("until all are stored", healed.elapsed(), all_allowed);
}

async fn change_in_turn(pods: Vec<PodHandle>) {
    for (number, pod) in pods.iter().cycle().enumerate() {
        pod.publish(running(number / pods.len() % 2 == 1).saying(number)).unwrap();
        sleep(millis(100)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn every_write_gets_503() {
    check(&[PLAIN, Outage { namespaces: 50, ..PLAIN }, Outage { changes_go_on: true, ..PLAIN }])
        .await;
}

#[tokio::test(start_paused = true)]
async fn every_request_fails_or_hangs() {
    let troubles = [Trouble::Bare(500), Trouble::Throttled(1), Trouble::Reset, Trouble::Hang];
    let total = Outage { pods: 200, namespaces: 10, breaks_the_watch: true, ..PLAIN };
    check(&troubles.map(|trouble| Outage { trouble, ..total })).await;
}

/// Makes `call` on a confirmed pod while every write meets each kind of trouble.
async fn check_that_it_needs_no_turn(call: fn(&PodHandle) -> Ticket) {
    let mut bounds = Bounds::default();
    for trouble in [Trouble::Throttled(60), Trouble::Bare(503), Trouble::Hang] {
        let node = BusyNode::start();
        let pod = node.unready("default", "confirmed", 1).await.remove(0);
        let others = node.unready("default", "other", 70).await;
        node.spoil(trouble, Sent::is_write);
        publish_all(&others, &running(true));
        sleep(seconds(5)).await;

        let ticket = call(&pod);
        sleep(millis(1)).await;
        let resolved = ticket.now_or_never();
        let confirmed = pod.confirmed();
        let report = node.writer.shutdown(seconds(1)).await;
        let signs = [
            resolved != Some(Ok(())),
            confirmed.is_err(),
            report.iter().any(|left| left.pod == *pod.id()),
            node.world.requests().iter().any(|sent| sent.pod == pod.id().name),
        ];
        let case = format!("{trouble:?}: open ticket, unconfirmed, reported, requested {signs:?}");
        bounds.at_most(case, signs.iter().filter(|sign| **sign).count(), 0);
    }
    bounds.check();
}

#[tokio::test(start_paused = true)]
async fn a_probe_result_that_changes_nothing_needs_no_turn() {
    check_that_it_needs_no_turn(|pod| pod.set_container_ready(APP_ID, false)).await;
}

#[tokio::test(start_paused = true)]
async fn a_probe_result_for_an_unknown_container_needs_no_turn() {
    check_that_it_needs_no_turn(|pod| pod.set_container_ready("test://earlier", true)).await;
    check_that_it_needs_no_turn(|pod| pod.set_container_started("test://earlier", true)).await;
}

#[tokio::test(start_paused = true)]
async fn the_same_status_again_needs_no_turn() {
    check_that_it_needs_no_turn(|pod| pod.publish(running(false)).unwrap()).await;
}
