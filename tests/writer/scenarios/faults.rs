//! A bad network, a bad server, and other clients in the way.

use crate::support::*;
use podstatus::{Error, EventKind, Obstacle};
use serde_json::json;
use std::time::Duration;
use tokio::{sync::oneshot, time::Instant};

scenarios![
    an_abandoned_write_cannot_overwrite_a_newer_one,
    an_abandoned_json_patch_cannot_overwrite_a_newer_write,
    a_late_write_after_a_write_that_changed_nothing_is_repaired,
    a_write_with_no_answer_is_given_up_and_sent_again,
    only_the_newest_status_lands_after_an_outage,
    nothing_is_sent_for_as_long_as_retry_after_says,
    a_recreated_pod_is_untouched_by_the_old_handle,
    a_pod_recreated_on_another_node_is_gone,
    a_conflict_is_resolved_by_one_read_when_the_watch_is_silent,
    constant_metadata_edits_do_not_starve_a_write,
    a_client_that_keeps_rewriting_its_own_condition_does_not_starve_a_write,
    an_abandoned_json_patch_cannot_land_once_a_field_or_a_gate_has_changed,
    a_guarded_patch_is_refused_once_the_status_has_changed,
    a_patch_lands_even_if_its_test_of_the_status_never_passes,
    a_silent_watch_is_noticed,
];

/// Holds the next write. Sending on the first channel delivers it; the second gives its code.
fn hold_next_write(world: &World) -> (oneshot::Sender<()>, oneshot::Receiver<u16>) {
    let ((release, released), (answer, answered)) = (oneshot::channel(), oneshot::channel());
    let due = Box::pin(async { released.await.unwrap() });
    world.proxy.once(Fault::DeliverLate(due, Box::new(|code| answer.send(code).unwrap())));
    (release, answered)
}

async fn an_abandoned_write_cannot_overwrite_a_newer_one(world: World) {
    for (name, old_ip) in [("applied", "10.0.0.1"), ("patched", "10.0.0.2")] {
        let (created, writer) = (world.create(name, json!({})).await, world.writer());
        let pod = writer.track(&created).unwrap();
        let at = |ip| running(true).with(json!({"podIP": ip}));
        pod.publish(at("10.0.0.1")).unwrap().await.unwrap();
        world.proxy.clear_log();
        let (release, answered) = hold_next_write(&world);
        pod.publish(at(old_ip).saying("older")).unwrap();
        until(async || !world.requests().is_empty()).await;
        pod.publish(at("10.0.0.1").saying("newer")).unwrap().await.unwrap();

        release.send(()).unwrap();
        assert_eq!(answered.await.unwrap(), 409);
        let history = world.history(&created).await;
        let since_newer: Vec<_> =
            history.iter().skip_while(|status| status["message"] != "newer").collect();
        assert_eq!(since_newer.len(), 1);
    }
}

async fn an_abandoned_json_patch_cannot_overwrite_a_newer_write(world: World) {
    let (_writer, pod) = world.published(json!({}), running(true)).await;
    let ((release, released), (answer, answered)) = (oneshot::channel(), oneshot::channel());
    let due = Box::pin(async { released.await.unwrap() });
    let late = std::sync::Mutex::new(Some(Fault::DeliverLate(
        due,
        Box::new(|code| _ = answer.send(code)),
    )));
    let is_json_patch = |sent: &Sent| sent.is_write() && sent.json().is_array();
    // Conflicts are what lead to a JSON patch.
    world.proxy.set(move |sent| {
        if is_json_patch(sent) {
            late.lock().unwrap().take().unwrap_or(Fault::None)
        } else if sent.is_write() {
            Fault::status(409, "Conflict")
        } else {
            Fault::None
        }
    });
    pod.publish(running(false).saying("older")).unwrap();
    until(async || world.requests().iter().any(is_json_patch)).await;
    pod.publish(running(false).saying("newer")).unwrap().await.unwrap();

    release.send(()).unwrap();
    assert_eq!(answered.await.unwrap(), 422);
    assert_eq!(world.status("pod").await["message"], "newer");
}

async fn a_late_write_after_a_write_that_changed_nothing_is_repaired(world: World) {
    let (writer, pod) = world.published(json!({}), running(true).saying("X")).await;
    let (release, answered) = hold_next_write(&world);
    pod.publish(running(true).saying("Y")).unwrap();
    until(async || !world.requests().is_empty()).await;
    pod.publish(running(true).saying("X")).unwrap().await.unwrap();
    release.send(()).unwrap();
    answered.await.unwrap();
    world.settle(&writer).await;
    assert_eq!(world.status("pod").await["message"], "X");
}

async fn a_write_with_no_answer_is_given_up_and_sent_again(world: World) {
    let writer = world.start(world.config().request_timeout(Duration::from_secs(1)));
    world.proxy.once(Fault::Stall);
    let pod = writer.track(&world.create("pod", json!({})).await).unwrap();
    pod.publish(running(true)).unwrap().await.unwrap();
    assert!(writer.stats().requests.failed >= 1 && is_ready(&world.status("pod").await));
}

async fn only_the_newest_status_lands_after_an_outage(world: World) {
    let (_writer, pod) = world.published(json!({}), running(true)).await;
    let since = world.pods.get("pod").await.unwrap();
    world.proxy.set(|_| Fault::code(503));
    let (began, older) = (Instant::now(), pod.publish(running(true).saying("older")).unwrap());
    until(async || world.requests().len() >= 2).await;
    assert!(matches!(pod.confirmed(), Err(Error::Pending(Some(Obstacle::Unavailable { .. })))));
    pod.publish(running(true).saying("newer")).unwrap();
    let sent_before = world.requests().len();
    until(async || {
        began.elapsed() > Duration::from_secs(4) && world.requests().len() > sent_before
    })
    .await;
    assert!(world.requests().len() < 15);
    world.proxy.heal();
    older.await.unwrap();
    let history = world.history(&since).await;
    assert_eq!(history.iter().map(|status| &status["message"]).collect::<Vec<_>>(), ["newer"]);
}

async fn nothing_is_sent_for_as_long_as_retry_after_says(world: World) {
    let others = world.create_many(5).await;
    let (writer, pod) = world.published(json!({}), running(false)).await;
    world
        .proxy
        .once(Fault::answer(429, "Too many requests, please try again later.").retry_after(1));
    pod.publish(running(true)).unwrap();
    until(async || matches!(pod.confirmed(), Ok(()) | Err(Error::Pending(Some(_))))).await;
    for other in &others {
        writer.track(other).unwrap().publish(running(true)).unwrap();
    }
    assert_eq!(writer.flush(PATIENCE).await, []);
    let requests = world.requests();
    assert!(requests[1].at - requests[0].at >= Duration::from_secs(1));
}

async fn a_recreated_pod_is_untouched_by_the_old_handle(world: World) {
    for (name, guard) in [("guarded", true), ("unguarded", false)] {
        let writer = world.start(world.config().guard_writes(guard));
        let old = writer.track(&world.create(name, json!({})).await).unwrap();
        old.publish(running(false)).unwrap().await.unwrap();
        world.proxy.hold_events(true);
        world.delete(name, 0).await;
        let created = world.create(name, json!({})).await;

        assert_eq!(old.publish(running(true)).unwrap().await, Err(Error::Gone));
        assert_eq!(world.pods.get(name).await.unwrap(), created);
        let new = writer.track(&created).unwrap();
        new.publish(running(true).saying("new")).unwrap().await.unwrap();
        world.proxy.hold_events(false);
        world.settle(&writer).await;
        assert_eq!(
            (new.confirmed(), &world.status(name).await["message"]),
            (Ok(()), &json!("new"))
        );
        assert_eq!(writer.get_by_name(&world.namespace, name).unwrap().id().uid, uid(&created));
    }
    assert_eq!(world.events(), [EventKind::Gone, EventKind::Gone]);
}

async fn a_pod_recreated_on_another_node_is_gone(world: World) {
    let (_writer, pod) = world.published(json!({}), running(false)).await;
    world.proxy.hold_events(true);
    world.delete("pod", 0).await;
    let created = world.create("pod", json!({"spec": {"nodeName": "elsewhere"}})).await;
    assert_eq!(pod.publish(running(true)).unwrap().await, Err(Error::Gone));
    assert_eq!(world.pods.get("pod").await.unwrap(), created);
}

async fn a_conflict_is_resolved_by_one_read_when_the_watch_is_silent(world: World) {
    let (writer, pod) = world.published(json!({}), running(false)).await;
    world.settle(&writer).await;
    world.proxy.hold_events(true);
    world.patch_metadata("pod", json!({"labels": {"a": "b"}})).await;
    let before = writer.stats().requests.conflicts;
    pod.publish(running(true)).unwrap().await.unwrap();
    assert_eq!(world.kinds(), [usual_write(), Kind::Get, usual_write()]);
    assert_eq!(writer.stats().requests.conflicts, before + 1);
}

async fn constant_metadata_edits_do_not_starve_a_write(world: World) {
    let (writer, pod) = world.published(json!({}), running(false)).await;
    world.patch_status("pod", json!({"conditions": [condition("example.com/theirs", true)]})).await;
    world.settle(&writer).await;
    let before = writer.stats().requests.conflicts;
    world.proxy.set(|_| Fault::RoundTrip(Duration::from_millis(200)));
    let edit = async {
        for edit in 0..10_000 {
            world.patch_metadata("pod", json!({"annotations": {"edit": edit.to_string()}})).await;
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::select! {
        () = edit => panic!("the write starved"),
        stored = pod.publish(running(true)).unwrap() => stored.unwrap(),
    }
    assert!(writer.stats().requests.conflicts <= before + 3);
    let status = world.status("pod").await;
    assert!(is_ready(&status) && !condition_of(&status, "example.com/theirs").is_null());
}

async fn a_guarded_patch_is_refused_once_the_status_has_changed(world: World) {
    let (writer, pod) =
        world.published(json!({}), running(true).with(json!({"podIP": "10.0.0.1"}))).await;
    world.settle(&writer).await;
    world.proxy.hold_events(true);
    world.patch_status("pod", json!({"conditions": [condition("example.com/theirs", true)]})).await;
    pod.publish(running(true).with(json!({"podIP": "10.0.0.2"}))).unwrap().await.unwrap();
    assert_eq!(world.kinds(), [Kind::Patch, Kind::Get, Kind::Patch]);
    assert!(!condition_of(&world.status("pod").await, "example.com/theirs").is_null());
}

async fn a_patch_lands_even_if_its_test_of_the_status_never_passes(world: World) {
    let at = |ip| running(true).with(json!({"podIP": ip}));
    let (_writer, pod) = world.published(json!({}), at("10.0.0.1")).await;
    world.proxy.set(|sent| {
        Fault::Rewrite(String::from_utf8_lossy(&sent.body).replace("10.0.0.1", "mangled").into())
    });
    pod.publish(at("10.0.0.2")).unwrap().await.unwrap();
    assert_eq!(world.status("pod").await["podIP"], "10.0.0.2");
}

async fn a_silent_watch_is_noticed(world: World) {
    let writer = world.start(world.config().watch_timeout(Duration::from_secs(2)));
    writer
        .track(&world.create("pod", json!({})).await)
        .unwrap()
        .publish(running(true))
        .unwrap()
        .await
        .unwrap();
    world.proxy.hold_events(true);
    world.patch_status("pod", json!({"conditions": [condition("Ready", false)]})).await;
    until(async || is_ready(&world.status("pod").await)).await;
    assert!(writer.stats().watch.unwrap().failures >= 1);
}

async fn a_client_that_keeps_rewriting_its_own_condition_does_not_starve_a_write(world: World) {
    let gated = json!({"spec": {"readinessGates": [{"conditionType": GATE}]}});
    for (name, spec, is_fed) in
        [("watched", json!({}), false), ("fed", json!({}), true), ("gated", gated, false)]
    {
        world.proxy.heal();
        let writer = if is_fed { world.fed_writer() } else { world.writer() };
        let created = world.create(name, spec).await;
        let mut feed = is_fed.then(|| writer.feed());
        let mut rewrite = async |number: u32| {
            let theirs = merged(condition(GATE, true), json!({"message": number.to_string()}));
            world.patch_status(name, json!({"conditions": [theirs]})).await;
            if let Some(feed) = &mut feed {
                feed.apply(&world.pods.get(name).await.unwrap());
            }
        };
        rewrite(0).await;
        let pod = writer.track(&created).unwrap();
        pod.publish(running(true).saying("<escaped & \u{2028}>")).unwrap().await.unwrap();
        assert!(is_ready(&world.status(name).await));

        world.proxy.set(|_| Fault::RoundTrip(millis(200)));
        let began = Instant::now();
        let keep_rewriting = async {
            for number in 1..1000 {
                rewrite(number).await;
                tokio::time::sleep(millis(40)).await;
            }
        };
        tokio::select! {
            () = keep_rewriting => panic!("the write to {name} starved"),
            stored = pod.set_container_ready(APP_ID, false) => stored.unwrap(),
        }
        assert!(world.stand_in.is_none() || began.elapsed() < seconds(2), "{:?}", began.elapsed());
        let stored = world.status(name).await;
        assert!(!is_ready(&stored) && condition_of(&stored, GATE)["status"] == "True");
    }
}

/// Such a patch ignores other owners' conditions, and must not ignore more.
async fn an_abandoned_json_patch_cannot_land_once_a_field_or_a_gate_has_changed(world: World) {
    let gated = json!({"spec": {"readinessGates": [{"conditionType": GATE}]}});
    let changes = [
        json!({"resize": "Added"}),
        json!({"conditions": [condition("PodResizePending", true)]}),
        json!({"conditions": [condition(GATE, false)]}),
    ];
    for (number, change) in changes.into_iter().enumerate() {
        let (name, writer) = (format!("pod-{number}"), world.writer());
        let pod = writer.track(&world.create(&name, gated.clone()).await).unwrap();
        world.patch_status(&name, json!({"conditions": [condition(GATE, true)]})).await;
        world.proxy.heal();
        pod.publish(running(false)).unwrap().await.unwrap();

        let ((release, released), (answer, answered)) = (oneshot::channel(), oneshot::channel());
        let due = Box::pin(async { released.await.unwrap() });
        let mut late = Some(Fault::DeliverLate(due, Box::new(|code| _ = answer.send(code))));
        world.proxy.clear_log();
        world.proxy.set(move |sent| {
            if !sent.is_write() {
                Fault::None
            } else if sent.json().is_array() {
                late.take().unwrap_or(Fault::LoseRequest)
            } else {
                Fault::status(409, "Conflict")
            }
        });
        pod.publish(running(true)).unwrap();
        until(async || world.requests().iter().any(|it| it.is_write() && it.json().is_array()))
            .await;
        world.patch_status(&name, change).await;
        release.send(()).unwrap();
        assert_eq!(answered.await.unwrap(), 422, "case {number}");
    }
}
