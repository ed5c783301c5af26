//! Tracking, acknowledging, forgetting and stopping.

use crate::support::*;
use podstatus::{Error, EventKind, Obstacle};
use serde_json::json;
use std::time::{Duration, SystemTime};

scenarios![
    a_tracked_pod_is_acknowledged_and_nothing_is_removed,
    a_pod_with_a_start_time_is_not_acknowledged,
    an_acknowledgement_that_another_client_makes_needless_stops_waiting,
    the_first_write_waits_for_the_list,
    a_restarted_agent_writes_nothing_that_the_server_holds,
    a_deleted_pod_is_retired_and_never_revived,
    a_pod_that_never_existed_is_found_gone,
    a_pod_that_vanished_in_a_gap_is_retired,
    a_forgotten_pod_tells_its_waiters_and_can_be_tracked_again,
    shutdown_writes_what_waits_and_refuses_more,
    dropping_the_writer_fails_its_tickets,
];

async fn a_tracked_pod_is_acknowledged_and_nothing_is_removed(world: World) {
    let pod = world.create("pod", json!({})).await;
    world.patch_status("pod", untyped(&running(true).with(json!({"podIP": "10.0.0.1"})))).await;
    let before = world.status("pod").await;
    let now = SystemTime::UNIX_EPOCH + Duration::from_secs(4_102_444_800);
    let writer = world.start(world.config().clock(move || now));
    writer.track(&pod).unwrap();
    assert_eq!(writer.flush(PATIENCE).await, []);
    assert_eq!(
        world.status("pod").await,
        merged(before, json!({"startTime": "2100-01-01T00:00:00Z"}))
    );
    assert_eq!(world.kinds(), [usual_write()]);
}

async fn a_pod_with_a_start_time_is_not_acknowledged(world: World) {
    let pod = world.create("pod", json!({})).await;
    world.patch_status("pod", json!({"startTime": "2020-01-01T00:00:00Z"})).await;
    let writer = world.writer();
    let handle = writer.track(&pod).unwrap();
    world.settle(&writer).await;
    assert_eq!(world.kinds(), []);
    assert_eq!(writer.get(uid(&pod)).unwrap().id(), handle.id());
    assert_eq!(writer.get_by_name(&world.namespace, "pod").unwrap().id(), handle.id());
}

async fn an_acknowledgement_that_another_client_makes_needless_stops_waiting(world: World) {
    let created = world.create("pod", json!({})).await;
    let writer = world.start(world.config().acknowledge_after(10 * PATIENCE));
    let pod = writer.track(&created).unwrap();
    until(async || writer.stats().watch.unwrap().connected).await;
    world.patch_status("pod", json!({"startTime": "2020-01-01T00:00:00Z"})).await;
    until(async || pod.confirmed().is_ok()).await;
    assert_eq!(world.kinds(), []);
}

async fn the_first_write_waits_for_the_list(world: World) {
    world.proxy.set(|sent| if sent.kind == Kind::List { Fault::code(503) } else { Fault::None });
    let (writer, pod) = world.tracked(json!({})).await;
    let ticket = pod.publish(running(true)).unwrap();
    until(async || writer.stats().watch.unwrap().failures >= 3).await;
    assert_eq!(world.kinds(), []);
    let cause = &writer.flush(Duration::ZERO).await[0].error;
    assert!(
        matches!(cause, Error::Pending(Some(Obstacle::Unavailable { message, .. })) if message.contains("503"))
    );
    world.proxy.heal();
    ticket.await.unwrap();
    assert_eq!(world.kinds(), [usual_write()]);
}

async fn a_restarted_agent_writes_nothing_that_the_server_holds(world: World) {
    let status = || running(true).with(json!({"podIP": "10.0.0.1", "hostIP": "10.1.0.1"}));
    drop(world.published(json!({}), status()).await);
    let before = world.pods.get("pod").await.unwrap();

    let writer = world.start(world.config().clock(world.clock_ahead(Duration::from_secs(1000))));
    let pod = writer.track(&before).unwrap();
    pod.publish(status()).unwrap().await.unwrap();
    world.settle(&writer).await;
    assert_eq!(world.kinds(), []);

    pod.publish(status().saying("new")).unwrap().await.unwrap();
    assert_eq!(
        world.status("pod").await,
        merged(untyped(&before.status), json!({"message": "new"}))
    );
}

async fn a_deleted_pod_is_retired_and_never_revived(world: World) {
    let (writer, pod) = world.published(json!({}), running(true)).await;
    let old = world.pods.get("pod").await.unwrap();
    world.delete("pod", 0).await;
    until(async || world.events() == [EventKind::Gone]).await;
    assert_eq!(pod.publish(running(false)).unwrap_err(), Error::Gone);
    assert_eq!((pod.finish().await, pod.is_tracked()), (Err(Error::Gone), false));
    assert_eq!(writer.track(&old).unwrap_err(), Error::Gone);
    assert!(writer.pods().is_empty() && writer.get_by_name(&world.namespace, "pod").is_none());
    assert_eq!(world.kinds(), []);
}

async fn a_pod_that_never_existed_is_found_gone(world: World) {
    let writer = world.writer();
    let pod =
        typed(pod_json("ghost", json!({"metadata": {"uid": "1", "namespace": world.namespace}})));
    assert_eq!(writer.track(&pod).unwrap().publish(running(true)).unwrap().await, Err(Error::Gone));
    assert_eq!(world.kinds(), [Kind::Get]);
}

async fn a_pod_that_vanished_in_a_gap_is_retired(world: World) {
    let (writer, _) = world.published(json!({}), running(true)).await;
    world.settle(&writer).await;
    world.proxy.hold_events(true);
    world.delete("pod", 0).await;
    world.proxy.cut_watches();
    until(async || world.events() == [EventKind::Gone]).await;
    assert_eq!(world.kinds(), []);
}

async fn a_forgotten_pod_tells_its_waiters_and_can_be_tracked_again(world: World) {
    let (writer, old) = world.published(json!({}), running(true).saying("X")).await;
    world.settle(&writer).await;
    world.proxy.hold_events(true);
    old.publish(running(true).saying("Y")).unwrap().await.unwrap();
    world.proxy.set(|_| Fault::LoseRequest);
    let ticket = old.publish(running(false)).unwrap();
    until(async || writer.stats().backing_off == 1).await;
    writer.keep_only(["another UID"]);
    assert_eq!(ticket.await, Err(Error::Forgotten));
    assert_eq!(old.publish(running(true)).unwrap_err(), Error::Forgotten);

    // The watch still shows X.
    world.proxy.heal();
    let new = writer.track(&world.pods.get("pod").await.unwrap()).unwrap();
    new.publish(running(true).saying("X")).unwrap().await.unwrap();
    assert_eq!(world.status("pod").await["message"], "X");
    old.forget();
    assert_eq!(writer.pods().len(), 1, "an old handle must not forget the new one");
}

async fn shutdown_writes_what_waits_and_refuses_more(world: World) {
    let (writer, pod) = world.tracked(json!({})).await;
    let ticket = pod.publish(running(true)).unwrap();
    assert_eq!(writer.shutdown(PATIENCE).await, []);
    assert_eq!(ticket.await, Ok(()));
    assert!(is_ready(&world.status("pod").await));
    assert_eq!(pod.publish(running(false)).unwrap_err(), Error::ShutDown);
    assert_eq!(writer.track(&world.pods.get("pod").await.unwrap()).unwrap_err(), Error::ShutDown);
}

async fn dropping_the_writer_fails_its_tickets(world: World) {
    world.proxy.set(|_| Fault::Stall);
    let (writer, pod) = world.tracked(json!({})).await;
    let ticket = pod.publish(running(true)).unwrap();
    drop(writer);
    assert_eq!(ticket.await, Err(Error::ShutDown));
}
