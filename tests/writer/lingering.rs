//! A change below Critical waits for later ones to share its write.

use crate::support::*;
use podstatus::engine::Delay;
use podstatus::{PodHandle, Writer};
use serde_json::json;
use std::time::{Duration, SystemTime};
use tokio::time::{Instant, sleep};

const LINGER: Duration = seconds(10);

/// The writer's clock begins at 2027-01-15T08:00:00Z.
async fn start(world: &World) -> (Writer, PodHandle) {
    let (created, began) = (world.create("pod", json!({})).await, Instant::now());
    let clock = move || SystemTime::UNIX_EPOCH + seconds(1_800_000_000) + began.elapsed();
    let writer = world.start(world.config().linger(LINGER).clock(clock));
    let pod = writer.track(&created).unwrap();
    (writer, pod)
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_starts_within_it_costs_one_write_with_its_true_start_time() {
    let world = World::stand_in();
    let (writer, pod) = start(&world).await;
    for next in [status("Pending", waiting(), false), running(false)] {
        sleep(seconds(2)).await;
        pod.publish(next).unwrap();
    }
    assert_eq!(pod.explain().delay, Some(Delay::Linger));
    assert!(pod.explain().to_string().contains("later changes to share its write"));
    assert_eq!(writer.stats().lingering, 1);
    pod.publish(running(true)).unwrap();
    sleep(millis(1)).await;
    assert_eq!((pod.confirmed(), writer.stats().lingering), (Ok(()), 0));
    sleep(2 * LINGER).await;
    assert_eq!(world.kinds(), [usual_write()]);
    assert_eq!(world.status("pod").await["startTime"], "2027-01-15T08:00:00Z");
}

/// As for an agent whose own watcher is ahead of the writer's.
#[tokio::test(start_paused = true)]
async fn a_new_pod_lingers_though_the_watch_has_not_shown_it() {
    let world = World::stand_in();
    let writer = world.start(world.config().linger(LINGER));
    sleep(seconds(1)).await;
    world.proxy.lag_events(millis(50));
    let pod = writer.track(&world.create("pod", json!({})).await).unwrap();
    pod.publish(running(false)).unwrap();
    sleep(LINGER / 2).await;
    assert_eq!(world.kinds(), []);
}

#[tokio::test(start_paused = true)]
async fn changes_that_never_stop_are_written_once_a_linger() {
    let world = World::stand_in();
    let (_writer, pod) = start(&world).await;
    for number in 0..95 {
        pod.publish(running(false).saying(number)).unwrap();
        sleep(millis(1001)).await;
    }
    assert_eq!(world.requests().len(), 9);
}

#[tokio::test(start_paused = true)]
async fn a_ticket_a_flush_and_a_shutdown_each_end_it() {
    let world = World::stand_in();
    let ((writer, pod), began) = (start(&world).await, Instant::now());
    pod.publish(running(false).saying("awaited")).unwrap().await.unwrap();
    pod.publish(running(false).saying("flushed")).unwrap();
    assert_eq!(writer.flush(seconds(1)).await, []);
    pod.publish(running(false).saying("last")).unwrap();
    assert_eq!(writer.shutdown(seconds(1)).await, []);
    assert_eq!((world.requests().len(), began.elapsed()), (3, Duration::ZERO));
}

#[tokio::test(start_paused = true)]
async fn the_repair_of_readiness_and_the_end_of_a_deleted_pod_do_not_linger() {
    let world = World::stand_in();
    let (_writer, pod) = start(&world).await;
    pod.publish(running(true)).unwrap().await.unwrap();
    world.patch_status("pod", json!({"conditions": [condition("Ready", false)]})).await;
    sleep(seconds(1)).await;
    assert!(is_ready(&world.status("pod").await));
    world.delete("pod", 30).await;
    pod.finish();
    sleep(seconds(1)).await;
    assert!(world.pods.get_opt("pod").await.unwrap().is_none());
}
