//! The writer says why a status is not stored, and how its feeds are.

use crate::support::*;
use podstatus::engine::Delay;
use podstatus::{Budget, Error, EventKind, Level, Obstacle};
use serde_json::json;
use std::time::Duration;
use tokio::time::sleep;

const HOUR: Duration = Duration::from_secs(3600);

#[tokio::test(start_paused = true)]
async fn a_pod_says_what_it_waits_for() {
    let world = World::stand_in();
    world.proxy.set(|_| Fault::code(503));
    let writer = world.start(world.config().acknowledge_after(Duration::ZERO));
    let pod = writer.track(&world.create("pod", json!({})).await).unwrap();
    let stored = pod.publish(running(false)).unwrap();
    assert_eq!(pod.explain().delay, Some(Delay::Held));
    assert_eq!(pod.explain().view_age, None);
    world.proxy.heal();
    stored.await.unwrap();
    assert_eq!(pod.explain().to_string(), "stored; the server's copy is 0.0 s old");

    for (fault, delay, words) in [
        (
            Fault::code(503),
            Delay::Backoff,
            "503: not now; at level critical, it waits for its backoff",
        ),
        (Fault::answer(429, "").retry_after(5), Delay::Paused, "a pause of 5s"),
        (Fault::Stall, Delay::InFlight, "it waits for an answer"),
    ] {
        sleep(HOUR).await;
        world.proxy.once(fault);
        let stored = pod.publish(running(true)).unwrap();
        sleep(Duration::from_millis(10)).await;
        let why = pod.explain();
        assert_eq!((why.level, why.delay), (Some(Level::Critical), Some(delay)));
        assert!(why.to_string().contains(words), "{why}");
        stored.await.unwrap();
        pod.publish(running(false)).unwrap().await.unwrap();
    }

    writer.set_budget(Budget::new(0.001, 1)).unwrap();
    pod.publish(running(false).saying("takes the last token")).unwrap();
    sleep(Duration::from_secs(1)).await;
    pod.publish(running(false).saying("routine")).unwrap();
    let why = pod.explain();
    assert_eq!(why.error, Some(Error::Pending(None)));
    assert_eq!(why.delay, Some(Delay::Budget));
}

#[tokio::test(start_paused = true)]
async fn the_view_ages_only_while_the_watch_is_down() {
    let world = World::stand_in();
    let (_writer, pod) = world.published(json!({}), running(true)).await;
    sleep(HOUR).await;
    assert!(pod.explain().view_age.unwrap() <= Duration::from_secs(35));
    world.proxy.set(|_| Fault::code(503));
    world.proxy.cut_watches();
    sleep(HOUR).await;
    pod.publish(running(false)).unwrap();
    sleep(Duration::from_secs(1)).await;
    let why = pod.explain();
    assert!(why.view_age.unwrap() >= HOUR);
    assert!(matches!(why.error, Some(Error::Pending(Some(Obstacle::Unavailable { .. })))));
}

#[tokio::test(start_paused = true)]
async fn a_feed_that_stalls_shows_in_the_statistics() {
    let world = World::stand_in();
    let writer = world.fed_writer();
    let created = world.create("pod", json!({})).await;
    let mut stalled = writer.feed();
    let mut lively = writer.feed();
    stalled.begin_list();
    stalled.apply(&created);
    stalled.end_list();
    let pod = writer.track(&created).unwrap();
    pod.publish(running(true)).unwrap().await.unwrap();
    world.patch_status("pod", json!({"conditions": [condition("Ready", false)]})).await;
    sleep(HOUR).await;
    lively.apply(&world.create("other", json!({"spec": {"nodeName": "node-b"}})).await);

    let feeds = writer.stats().feeds;
    let seen: Vec<_> =
        feeds.iter().map(|feed| (feed.node.as_deref(), feed.silent_for, feed.lists)).collect();
    assert_eq!(seen, [(Some("node-a"), HOUR, 1), (Some("node-b"), Duration::ZERO, 0)]);
    assert_eq!(pod.explain().view_age, Some(HOUR));
    drop(stalled);
    assert_eq!(writer.stats().feeds.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_feed_needs_no_event_of_kubes() {
    let world = World::stand_in();
    let writer = world.fed_writer();
    let pods = world.create_many(3).await;
    let mut feed = writer.feed();
    for pod in pods.iter() {
        feed.apply(pod);
    }
    let handles: Vec<_> = writer.track_all(&pods).into_iter().map(Result::unwrap).collect();
    feed.delete(&pods[0]);
    feed.begin_list();
    feed.apply(&pods[2]);
    feed.end_list();
    assert_eq!(world.events(), [EventKind::Gone, EventKind::Gone]);
    handles[2].publish(running(true)).unwrap().await.unwrap();
    assert_eq!(world.kinds(), [usual_write()]);
}
