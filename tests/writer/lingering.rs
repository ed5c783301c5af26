//! A new pod's first write waits for the pod to turn Ready. With a linger, so does every change
//! below Critical.

use crate::support::*;
use podstatus::engine::Delay;
use podstatus::status::{Report, Sandbox};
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

#[tokio::test(start_paused = true)]
async fn readiness_that_is_withdrawn_while_a_restarted_agents_report_lingers_is_repaired() {
    let world = World::stand_in();
    let probed = merged(spec_of("app"), json!({"readinessProbe": {"tcpSocket": {"port": 80}}}));
    let (writer, pod) = world.tracked(json!({"spec": {"containers": [probed]}})).await;
    pod.report([seen("app", up())]).unwrap();
    pod.set_container_ready(APP_ID, true).await.unwrap();
    drop(writer);

    for waits_for_the_list in [false, true] {
        let writer = world.start(world.config().linger(LINGER));
        let pod = writer.track(&world.pods.get("pod").await.unwrap()).unwrap();
        if waits_for_the_list {
            sleep(seconds(1)).await;
        }
        pod.report([seen("app", up())]).unwrap();
        sleep(seconds(1)).await;
        world.patch_status("pod", json!({"conditions": [condition("Ready", false)]})).await;
        sleep(millis(10)).await;
        assert!(is_ready(&world.status("pod").await));
    }
}

/// A writer with the default settings that has been idle for an hour, and a pod that it has just
/// been given.
async fn new_pod(world: &World) -> (Writer, PodHandle, Instant) {
    let writer = world.start(world.defaults().write_strategy(strategy()));
    sleep(seconds(3600)).await;
    let pod = writer.track(&world.create("pod", never()).await).unwrap();
    (writer, pod, Instant::now())
}

fn times_of_requests(world: &World, began: Instant) -> Vec<Duration> {
    world.requests().iter().map(|sent| sent.at - began).collect()
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_turns_ready_or_ends_within_a_second_costs_one_write_at_that_moment() {
    for state in [up(), exit(0)] {
        let world = World::stand_in();
        let (_writer, pod, began) = new_pod(&world).await;
        let tracked_at = untyped(&pod.status().start_time);
        pod.report([seen("app", waiting())]).unwrap();
        sleep(millis(400)).await;
        pod.report(Report::default().sandbox(Sandbox::Ready).pod_ips(["10.0.0.1"])).unwrap();
        sleep(millis(500)).await;
        pod.report([seen("app", state)]).unwrap();
        sleep(seconds(10)).await;
        assert_eq!(times_of_requests(&world, began), [millis(900)]);
        assert_eq!(world.status("pod").await["startTime"], tracked_at);
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_pod_is_written_a_second_after_track_and_at_once_from_then_on() {
    for reports_meanwhile in [false, true] {
        let world = World::stand_in();
        let (_writer, pod, began) = new_pod(&world).await;
        sleep(millis(700)).await;
        if reports_meanwhile {
            pod.report([seen("app", waiting())]).unwrap();
        }
        sleep(millis(400)).await;
        pod.update(|status| status.message = Some("pulling".into())).unwrap();
        sleep(seconds(10)).await;
        assert_eq!(times_of_requests(&world, began), [millis(1000), millis(1100)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_ticket_or_a_flush_ends_the_first_wait_for_good() {
    for flushes in [false, true] {
        let world = World::stand_in();
        let (writer, pod, began) = new_pod(&world).await;
        let ticket = pod.report([seen("app", waiting())]).unwrap();
        if flushes {
            assert_eq!(writer.flush(PATIENCE).await, []);
        } else {
            ticket.await.unwrap();
        }
        sleep(millis(100)).await;
        pod.update(|status| status.message = Some("pulling".into())).unwrap();
        sleep(seconds(10)).await;
        assert_eq!(times_of_requests(&world, began), [Duration::ZERO, millis(100)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_has_a_status_of_ours_does_not_wait_even_if_track_is_given_an_old_copy() {
    let world = World::stand_in();
    let created = world.create("pod", json!({})).await;
    let first = world.writer();
    first.track(&created).unwrap().publish(running(false)).unwrap().await.unwrap();
    drop(first);
    for (number, given) in [world.pods.get("pod").await.unwrap(), created].iter().enumerate() {
        let writer = world.start(world.defaults());
        writer.track(given).unwrap().publish(running(false).saying(number)).unwrap();
        sleep(millis(10)).await;
        assert_eq!(world.status("pod").await["message"], number.to_string());
    }
}

/// The gate's controller acts on what is stored, so a wait for Ready would only delay Ready.
#[tokio::test(start_paused = true)]
async fn a_pod_with_a_readiness_gate_waits_only_until_it_has_an_address_or_ready_containers() {
    for news in [Report::default().pod_ips(["10.0.0.1"]), Report::new([seen("app", up())])] {
        let world = World::stand_in();
        let writer = world.start(world.defaults());
        let gated = json!({"spec": {"readinessGates": [{"conditionType": GATE}]}});
        let (pod, began) =
            (writer.track(&world.create("pod", gated).await).unwrap(), Instant::now());
        pod.report([seen("app", waiting())]).unwrap();
        sleep(millis(300)).await;
        pod.report(news).unwrap();
        sleep(seconds(10)).await;
        assert_eq!(times_of_requests(&world, began), [millis(300)]);
    }
}
