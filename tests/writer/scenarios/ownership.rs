//! Who owns what: which fields are kept, which are left alone, and which are repaired.

use super::common::MINE;
use crate::support::*;
use podstatus::EventKind;
use podstatus::status::{Report, Sandbox};
use serde_json::{Value, json};

scenarios![
    a_condition_of_ours_that_the_status_lacks_is_removed,
    pod_scheduled_is_never_removed,
    another_writers_disruption_target_is_kept,
    our_disruption_target_goes_with_the_terminal_write_and_stays,
    other_owners_fields_are_never_sent_and_never_lost,
    a_takeover_leaves_exactly_the_published_status,
    leftovers_that_an_apply_leaves_are_patched_away,
    an_outside_ready_false_is_repaired_by_one_write,
    an_answer_that_still_differs_is_reported_once,
    the_words_of_a_published_pod_that_finish_ended_are_repaired,
    gates_that_change_are_no_fight,
    a_nomination_is_cleared,
    the_addresses_go_with_the_sandbox,
    addresses_go_with_the_sandbox,
    a_foreign_condition_is_reported_once,
    a_server_that_drops_the_generation_has_not_diverged,
];

const THEIRS: &str = "example.com/theirs";

fn disruption(reason: &str) -> serde_json::Value {
    json!({"type": "DisruptionTarget", "status": "True", "reason": reason})
}

async fn a_condition_of_ours_that_the_status_lacks_is_removed(world: World) {
    let writer = world.start(world.config().own_condition(MINE));
    let pod = writer.track(&world.create("pod", json!({})).await).unwrap();
    pod.publish(
        running(true).plus(condition(MINE, true)).plus(condition("PodResizePending", true)),
    )
    .unwrap()
    .await
    .unwrap();
    assert_eq!(world.status("pod").await["conditions"].as_array().unwrap().len(), 4);

    world.proxy.clear_log();
    pod.publish(running(true)).unwrap().await.unwrap();
    assert_eq!(world.kinds(), [usual_write()]);
    world
        .patch_status("pod", json!({"conditions": [condition("PodResizeInProgress", true)]}))
        .await;
    world.settle(&writer).await;
    assert_eq!(world.status("pod").await["conditions"].as_array().unwrap().len(), 2);
    assert_eq!(world.kinds(), [usual_write(), Kind::Patch]);
}

async fn pod_scheduled_is_never_removed(world: World) {
    drop(world.published(json!({}), running(true).plus(condition("PodScheduled", true))).await);
    let before = world.status("pod").await;
    let writer = world.writer();
    let pod = writer.track(&world.pods.get("pod").await.unwrap()).unwrap();
    pod.publish(running(false)).unwrap().await.unwrap();
    assert_eq!(condition_of(&before, "PodScheduled")["status"], "True");
    assert_eq!(
        condition_of(&world.status("pod").await, "PodScheduled"),
        condition_of(&before, "PodScheduled")
    );
}

async fn another_writers_disruption_target_is_kept(world: World) {
    let (writer, pod) = world.published(json!({}), running(true)).await;
    world.patch_status("pod", json!({"conditions": [disruption("Theirs")]})).await;
    for status in [running(false), exited(1).plus(disruption("Ours")), exited(1).saying("later")] {
        pod.publish(status).unwrap().await.unwrap();
        assert_eq!(
            condition_of(&world.status("pod").await, "DisruptionTarget")["reason"],
            "Theirs"
        );
    }
    world.settle(&writer).await;
    assert_eq!(writer.stats().repairs, 0);
}

async fn our_disruption_target_goes_with_the_terminal_write_and_stays(world: World) {
    let (writer, pod) = world.published(json!({}), running(true).plus(disruption("Ours"))).await;
    assert!(condition_of(&world.status("pod").await, "DisruptionTarget").is_null());
    pod.publish(exited(1)).unwrap().await.unwrap();
    drop(writer);
    let writer = world.writer();
    let pod = writer.track(&world.pods.get("pod").await.unwrap()).unwrap();
    pod.publish(exited(1).saying("later")).unwrap().await.unwrap();
    assert_eq!(condition_of(&world.status("pod").await, "DisruptionTarget")["reason"], "Ours");
}

async fn other_owners_fields_are_never_sent_and_never_lost(world: World) {
    let metadata =
        json!({"labels": {"a": "b"}, "annotations": {"c": "d"}, "finalizers": ["example.com/e"]});
    let (writer, pod) = world
        .published(json!({"metadata": metadata}), running(false).with(json!({"podIP": "10.0.0.1"})))
        .await;
    world.patch_status("pod", json!({"conditions": [condition(THEIRS, true)]})).await;
    world.settle(&writer).await;

    let foreign = json!({"qosClass": "Guaranteed", "nominatedNodeName": "x", "resourceClaimStatuses": [{"name": "y"}]});
    for ip in ["10.0.0.1", "10.0.0.2"] {
        let status = running(true)
            .with(foreign.clone())
            .with(json!({"podIP": ip}))
            .plus(condition(THEIRS, false));
        pod.publish(status).unwrap().await.unwrap();
    }
    assert_eq!(world.kinds(), [usual_write(), Kind::Patch]);
    let applied = world.requests()[0].json().to_string();
    assert!(
        ["qosClass", "nominated", "resourceClaim", "example.com", "labels"]
            .iter()
            .all(|word| !applied.contains(word))
    );
    let stored = untyped(&world.pods.get("pod").await.unwrap());
    assert_eq!(merged(stored["metadata"].clone(), metadata), stored["metadata"]);
    assert_eq!(
        [&stored["status"]["qosClass"], &condition_of(&stored["status"], THEIRS)["status"]],
        ["BestEffort", "True"]
    );
}

async fn a_takeover_leaves_exactly_the_published_status(world: World) {
    let created = world.create("pod", json!({})).await;
    let ips = |second| json!({"podIP": "10.0.0.1", "podIPs": [{"ip": "10.0.0.1"}, {"ip": second}]});
    let stale_ready = json!({"type": "Ready", "status": "True", "reason": "Stale", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    let earlier = json!({"reason": "Stale", "message": "stale", "conditions": [stale_ready, condition("PodResizePending", true)]});
    world.patch_status("pod", merged(earlier, ips("fd00::1"))).await;

    let writer = world.writer();
    let pod = writer.track(&created).unwrap();
    pod.publish(running(true).with(ips("fd00::2"))).unwrap().await.unwrap();
    world.settle(&writer).await;
    let stored = world.status("pod").await;
    assert_eq!(stored["podIPs"], ips("fd00::2")["podIPs"]);
    assert!(
        stored["reason"].is_null()
            && stored["message"].is_null()
            && condition_of(&stored, "PodResizePending").is_null()
    );
    assert_eq!(
        *condition_of(&stored, "Ready"),
        json!({"type": "Ready", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"})
    );
    assert_eq!((world.kinds(), world.events()), (vec![Kind::Patch], vec![]));
}

async fn leftovers_that_an_apply_leaves_are_patched_away(world: World) {
    let (writer, _) = world.published(json!({}), running(true)).await;
    let before = world.status("pod").await;
    world
        .patch_status(
            "pod",
            json!({"conditions": [{"type": "Ready", "lastProbeTime": "2020-01-01T00:00:00Z"}]}),
        )
        .await;
    world.settle(&writer).await;
    let after = world.status("pod").await;
    assert_eq!(condition_of(&after, "Ready"), condition_of(&before, "Ready"));
    assert_eq!(world.kinds(), by_strategy(vec![Kind::Apply, Kind::Patch], vec![Kind::Patch]));
}

async fn an_outside_ready_false_is_repaired_by_one_write(world: World) {
    let (writer, _) = world.published(json!({}), running(true)).await;
    let before = world.status("pod").await;
    let not_ready = json!({"type": "Ready", "status": "False", "reason": "NodeNotReady", "message": "m", "lastTransitionTime": "2200-01-01T00:00:00Z"});
    world.patch_status("pod", json!({"conditions": [not_ready]})).await;
    world.settle(&writer).await;
    assert_eq!(world.status("pod").await, before);
    assert_eq!((world.kinds(), writer.stats().repairs), (vec![usual_write()], 1));
}

async fn an_answer_that_still_differs_is_reported_once(world: World) {
    let (writer, pod) = world.published(json!({}), running(true)).await;
    // As a mutating webhook would.
    world.proxy.set(|sent| {
        Fault::Rewrite(String::from_utf8_lossy(&sent.body).replace("ours", "theirs").into())
    });
    for message in ["ours 1", "ours 1", "ours 2"] {
        pod.publish(running(true).saying(message)).unwrap().await.unwrap();
    }
    world.settle(&writer).await;
    assert_eq!(
        (world.kinds(), world.events()),
        (vec![usual_write(); 2], vec![EventKind::Diverged])
    );
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_is_not_admitted_loses_its_nomination() {
    let world = World::stand_in();
    let (_writer, pod) = world.tracked(never()).await;
    world.patch_status("pod", json!({"nominatedNodeName": world.node})).await;
    pod.fail("OutOfcpu", "No room").unwrap().await.unwrap();
    assert!(world.status("pod").await["nominatedNodeName"].is_null());
}

async fn the_words_of_a_published_pod_that_finish_ended_are_repaired(world: World) {
    let (_writer, pod) = world.published(json!({}), running(true)).await;
    pod.finish().await.unwrap();
    world.patch_status("pod", json!({"reason": "Theirs"})).await;
    until(async || world.status("pod").await["reason"].is_null()).await;
}

async fn gates_that_change_are_no_fight(world: World) {
    let gates = json!([{"conditionType": GATE}, {"conditionType": "example.com/shut"}]);
    let gated = json!({"spec": {"readinessGates": gates}});
    let (writer, _pod) = world.published(gated, running(true)).await;
    for open in [true, false].repeat(3) {
        world.patch_status("pod", json!({"conditions": [condition(GATE, open)]})).await;
        world.settle(&writer).await;
    }
    assert!(!world.events().iter().any(|kind| matches!(kind, EventKind::Contested { .. })));
}

async fn a_nomination_is_cleared(world: World) {
    world.create("pod", json!({})).await;
    world.patch_status("pod", json!({"nominatedNodeName": world.node})).await;
    let (writer, pod) = world.next_agent().await;
    for ready in [false, true] {
        pod.publish(running(ready)).unwrap().await.unwrap();
        assert_eq!(world.status("pod").await["nominatedNodeName"], Value::Null);
    }
    world.settle(&writer).await;
    assert_eq!((world.kinds(), world.events()), (vec![usual_write(); 2], vec![]));
}

async fn the_addresses_go_with_the_sandbox(world: World) {
    let (_writer, pod) = world.tracked(json!({})).await;
    let running = Report::new([seen("app", up())]).sandbox(Sandbox::Ready).pod_ips(["10.0.0.1"]);
    pod.report(running).unwrap().await.unwrap();
    let stopped = || Report::new([seen("app", exit(1))]).sandbox(Sandbox::NotReady);
    pod.report(stopped().pod_ips(["10.0.0.1"])).unwrap().await.unwrap();
    assert_eq!(world.status("pod").await["podIP"], "10.0.0.1");
    pod.report(stopped()).unwrap().await.unwrap();
    assert_eq!(world.status("pod").await["podIP"], Value::Null);
}

async fn addresses_go_with_the_sandbox(world: World) {
    let (_writer, pod) =
        world.published(json!({}), running(true).with(json!({"podIP": "10.0.0.1"}))).await;
    for (sandbox_is_ready, address) in [(true, json!("10.0.0.1")), (false, Value::Null)] {
        let status = running(false).plus(condition("PodReadyToStartContainers", sandbox_is_ready));
        pod.publish(status).unwrap().await.unwrap();
        assert_eq!(world.status("pod").await["podIP"], address);
    }
}

async fn a_foreign_condition_is_reported_once(world: World) {
    let (_writer, pod) = world.published(json!({}), running(true)).await;
    for (type_, ready) in
        [("example.com/a", true), ("example.com/a", false), ("example.com/b", false)]
    {
        pod.publish(running(ready).plus(condition(type_, ready))).unwrap().await.unwrap();
    }
    let ignored =
        ["example.com/a", "example.com/b"].map(|it| EventKind::ConditionIgnored(it.into()));
    assert_eq!(world.events(), ignored);
}

/// As Kubernetes 1.33 does by default.
async fn a_server_that_drops_the_generation_has_not_diverged(world: World) {
    let (writer, pod) = world.tracked(json!({})).await;
    world.proxy.set(|sent| {
        let body = String::from_utf8_lossy(&sent.body);
        Fault::Rewrite(
            body.replace(r#""observedGeneration":1"#, r#""observedGeneration":0"#).into(),
        )
    });
    for ready in [true, false] {
        pod.publish(running(ready).with(json!({"observedGeneration": 1}))).unwrap().await.unwrap();
    }
    world.settle(&writer).await;
    assert_eq!(world.kinds(), [usual_write(); 2]);
    assert_eq!(world.events(), []);
}
