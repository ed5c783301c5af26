//! Some pods' writes fail or hang. The others must hardly notice.

use crate::support::*;
use podstatus::PodHandle;
use std::time::Duration;
use tokio::time::sleep;

/// The limit if the failing pods are in the healthy pod's namespace, so that the writer cannot tell them apart.
const WAIT: Duration = seconds(2);
/// The limit if they are in another namespace.
const SHORT_WAIT: Duration = millis(500);
const RIGHT_AFTER: Duration = millis(100);
const LONG_AFTER: Duration = seconds(90);

#[derive(Clone, Copy, Debug)]
enum Healthy {
    /// Tracked at the moment of its change.
    New,
    /// Last written ten minutes before the trouble.
    Quiet,
    /// Written three times just before the trouble, so it ranks below pods that were written less.
    Busy,
}

fn is_failing(sent: &Sent) -> bool {
    sent.is_write() && sent.pod.starts_with("failing-")
}

/// `count` pods of `namespace` turn Ready and meet `trouble`. After `delay`, so does a healthy pod
/// of the namespace `default`. Returns its wait.
async fn healthy_wait(
    trouble: Trouble,
    (count, namespace): (usize, &str),
    delay: Duration,
    healthy: Healthy,
) -> Duration {
    let node = BusyNode::start();
    let quiet = node.unready("default", "quiet", 1).await.remove(0);
    let new = node.create("default", "new").await;
    let failing = node.unready(namespace, "failing", count).await;
    sleep(seconds(600)).await;
    if let Healthy::Busy = healthy {
        for number in 0..3 {
            quiet.publish(running(false).saying(number)).unwrap().await.unwrap();
        }
    }

    node.spoil(trouble, is_failing);
    publish_all(&failing, &running(true));
    sleep(delay).await;
    let pod = match healthy {
        Healthy::New => node.writer.track(&new).unwrap(),
        Healthy::Quiet | Healthy::Busy => quiet,
    };
    let wait = wait_for([pod.publish(running(true)).unwrap()]).await;
    assert!(failing.iter().all(|pod| pod.confirmed().is_err()), "the trouble must last");
    wait
}

/// A large crowd is slow to run, so a quick run gives it only the first two.
const MOMENTS: [(Duration, Healthy); 5] = [
    (RIGHT_AFTER, Healthy::Busy),
    (LONG_AFTER, Healthy::New),
    (RIGHT_AFTER, Healthy::New),
    (RIGHT_AFTER, Healthy::Quiet),
    (LONG_AFTER, Healthy::Quiet),
];

async fn check_each_moment(trouble: Trouble, crowds: &[((usize, &str), Duration)]) {
    let mut bounds = Bounds::default();
    for &(crowd @ (count, namespace), limit) in crowds {
        let moments = if count < 300 { &MOMENTS[..] } else { &MOMENTS[..quick_or_thorough(2, 5)] };
        for &(delay, healthy) in moments {
            let wait = healthy_wait(trouble, crowd, delay, healthy).await;
            let case =
                format!("{trouble:?}, {count} pods of {namespace}; {healthy:?} pod at {delay:?}");
            bounds.at_most(case, wait, limit);
        }
    }
    bounds.check();
}

#[tokio::test(start_paused = true)]
async fn a_webhook_is_down_for_another_namespace() {
    let crowds = [((109, "other"), SHORT_WAIT), ((499, "other"), SHORT_WAIT)];
    check_each_moment(Trouble::WebhookDown, &crowds).await;
}

#[tokio::test(start_paused = true)]
async fn a_webhook_is_down_for_pods_of_the_same_namespace() {
    let crowds = [((40, "default"), WAIT), ((499, "default"), WAIT)];
    check_each_moment(Trouble::WebhookDown, &crowds).await;
}

/// Fewer than the cap on writes in flight; more than it; and more than the budget's burst by far.
const CROWDS: [((usize, &str), Duration); 3] =
    [((10, "default"), WAIT), ((109, "other"), WAIT), ((300, "default"), WAIT)];

#[tokio::test(start_paused = true)]
async fn pods_get_a_bare_500() {
    check_each_moment(Trouble::Bare(500), &CROWDS[..2]).await;
}

#[tokio::test(start_paused = true)]
async fn pods_get_a_bare_503() {
    check_each_moment(Trouble::Bare(503), &CROWDS).await;
}

#[tokio::test(start_paused = true)]
async fn pods_get_429() {
    check_each_moment(Trouble::Throttled(1), &CROWDS).await;
}

#[tokio::test(start_paused = true)]
async fn pods_hang() {
    // The pods of `default` are one flow, whose whole share of the cap may be hanging.
    let [few, other, many] = CROWDS;
    check_each_moment(Trouble::Hang, &[few, other, (many.0, REQUEST_TIMEOUT)]).await;
}

/// The failing pods keep changing, so the healthy pod's change is never the newest.
#[tokio::test(start_paused = true)]
async fn failing_pods_keep_changing() {
    let mut bounds = Bounds::default();
    for trouble in Trouble::ALL {
        let node = BusyNode::start();
        let healthy = node.unready("default", "healthy", 3).await;
        let failing = node.unready("default", "failing", 80).await;
        node.spoil(trouble, is_failing);
        let changes = tokio::spawn(keep_changing(failing));
        let mut longest = Duration::ZERO;
        for pod in healthy {
            sleep(millis(9900)).await;
            longest = longest.max(wait_for([pod.publish(running(true)).unwrap()]).await);
        }
        changes.abort();
        let limit = if trouble == Trouble::Hang { REQUEST_TIMEOUT } else { WAIT };
        bounds.at_most(format!("{trouble:?}, 80 pods that change each second"), longest, limit);
    }
    bounds.check();
}

async fn keep_changing(pods: Vec<PodHandle>) {
    for round in 0..60 {
        publish_all(&pods, &running(true).saying(round));
        sleep(seconds(1)).await;
    }
}

/// The writer cannot tell the healthy pod from the others, so it may have to wait until each pod before it has been tried once.
#[tokio::test(start_paused = true)]
async fn a_healthy_pod_changes_in_the_midst_of_those_behind_a_webhook() {
    let node = BusyNode::start();
    let healthy = node.unready("default", "healthy", 1).await;
    let failing = node.unready("default", "failing", 300).await;
    node.spoil(Trouble::WebhookDown, is_failing);
    publish_all(&failing[..150], &running(true));
    let ticket = publish_all(&healthy, &running(true));
    publish_all(&failing[150..], &running(true));
    let mut bounds = Bounds::default();
    bounds.at_most("one healthy pod among 300", wait_for(ticket).await, budget_time(301) + WAIT);
    bounds.check();
}

#[tokio::test(start_paused = true)]
async fn one_pod_in_trouble_does_not_slow_routine_changes() {
    let mut bounds = Bounds::default();
    for trouble in Trouble::ALL.into_iter().chain([Trouble::Bare(429), Trouble::Throttled(30)]) {
        for delay in [RIGHT_AFTER, LONG_AFTER] {
            let node = BusyNode::start();
            let others = node.unready("default", "healthy", 20).await;
            let failing = node.unready("default", "failing", 1).await;
            node.spoil(trouble, is_failing);
            publish_all(&failing, &running(true));
            sleep(delay).await;
            let wait = wait_for(publish_all(&others, &running(false).saying("routine"))).await;
            let case = format!("{trouble:?}, one pod; 20 routine changes at {delay:?}");
            // The first 429 looks like one that is meant for everyone, so its pause holds for all.
            let is_first_pause = matches!(trouble, Trouble::Throttled(30)) && delay == RIGHT_AFTER;
            bounds.at_most(case, wait, seconds(if is_first_pause { 35 } else { 5 }));
        }
    }
    bounds.check();
}

/// Ranking below the healthy pods must not mean starving.
#[tokio::test(start_paused = true)]
async fn failing_pods_are_stored_once_their_trouble_ends() {
    let mut bounds = Bounds::default();
    for trouble in Trouble::ALL {
        let node = BusyNode::start();
        let healthy = node.unready("default", "healthy", 1).await;
        let failing = node.unready("other", "failing", 109).await;
        node.spoil(trouble, is_failing);
        let tickets = publish_all(&failing, &running(true));
        let changes = tokio::spawn(keep_changing(healthy));
        sleep(seconds(45)).await;
        node.world.proxy.heal();
        let limit = LONGEST_REQUEST + LONGEST_BACKOFF + WAIT;
        bounds.at_most(format!("{trouble:?} ends for 109 pods"), wait_for(tickets).await, limit);
        changes.abort();
    }
    bounds.check();
}
