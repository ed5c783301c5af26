//! Answers that look like something else than they are.

use super::{burst, control, impersonating};
use crate::support::*;
use kube::runtime::watcher::Event;
use podstatus::{Error, EventKind, Obstacle, PodHandle, Writer};
use serde_json::json;
use std::time::Duration;

scenarios![
    a_write_is_retried_while_admission_is_not_ready,
    a_patch_lands_on_a_status_that_is_too_large_to_quote,
    an_answer_that_is_not_the_pod_proves_no_deletion,
];

fn obstacle(pod: &PodHandle) -> Option<Obstacle> {
    if let Err(Error::Pending(obstacle)) = pod.confirmed() { obstacle } else { None }
}

async fn a_write_is_retried_while_admission_is_not_ready(world: World) {
    let (_writer, pod) = world.published(json!({}), running(false)).await;
    let message = "pods \"pod\" is forbidden: not yet ready to handle request";
    let status = json!({"kind": "Status", "reason": "Forbidden", "message": message});
    world.proxy.once(Fault::answer(403, status.to_string()));
    pod.publish(running(true)).unwrap().await.unwrap();
    assert!(is_ready(&world.status("pod").await));
    assert_eq!(world.events(), []);
}

/// The server writes each `<` as six bytes.
async fn a_patch_lands_on_a_status_that_is_too_large_to_quote(world: World) {
    let at = |ip| running(true).with(json!({"podIP": ip}));
    let (writer, pod) = world.published(json!({}), at("10.0.0.1")).await;
    let theirs =
        merged(condition("example.com/theirs", true), json!({"message": "<".repeat(600_000)}));
    world.patch_status("pod", json!({"conditions": [theirs]})).await;
    world.settle(&writer).await;
    pod.publish(at("10.0.0.2")).unwrap().await.unwrap();
    assert_eq!(world.kinds(), [Kind::Patch]);
    assert!(world.requests()[0].body.len() < 4096);
    let status = world.status("pod").await;
    assert_eq!(status["podIP"], "10.0.0.2");
    assert!(condition_of(&status, "example.com/theirs")["message"] == theirs["message"]);
}

async fn an_answer_that_is_not_the_pod_proves_no_deletion(world: World) {
    let (_writer, pod) = world.published(json!({}), running(true)).await;
    let conflict = json!({"kind": "Status", "reason": "Conflict", "message": "try again"});
    let mut lies = vec![Fault::answer(200, "{}"), Fault::answer(409, conflict.to_string())];
    world.proxy.set(move |sent| {
        if sent.kind == Kind::Delete { lies.pop().unwrap_or(Fault::None) } else { Fault::None }
    });
    world.delete("pod", 30).await;
    pod.finish();
    until(async || !pod.is_tracked()).await;
    assert!(world.status("pod").await.is_null());
    until(async || world.events() == [EventKind::Deleted]).await;
}

#[tokio::test(start_paused = true)]
async fn a_write_heeds_the_retry_after_of_a_5xx_for_up_to_five_minutes() {
    for (asked, waited) in [(30, 30..32), (u32::MAX, 300..302)] {
        let world = World::stand_in();
        let (_writer, pod) = world.published(json!({}), running(false)).await;
        world.proxy.once(Fault::code(503).retry_after(asked));
        let began = tokio::time::Instant::now();
        let ticket = pod.publish(running(true)).unwrap();
        tokio::time::timeout(Duration::from_secs(600), ticket).await.unwrap().unwrap();
        assert!(waited.contains(&began.elapsed().as_secs()), "{:?}", began.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_is_stored_however_long_the_server_lets_its_webhooks_take() {
    for (seconds, requests) in [(10, 1), (20, 2), (34, 2)] {
        let world = World::stand_in();
        let (_writer, pod) = world.published(json!({}), running(false)).await;
        world.proxy.set(move |sent| {
            if sent.is_write() {
                Fault::RoundTrip(Duration::from_secs(seconds))
            } else {
                Fault::None
            }
        });
        let pods = [pod];
        burst(&pods, "first").await;
        assert!(world.requests().len() <= requests + 1, "{seconds} s: {:?}", world.kinds());
        world.proxy.clear_log();
        burst(&pods, "second").await;
        assert_eq!(world.kinds(), [usual_write()], "{seconds} s");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs scripts/cluster"]
async fn a_write_outlasts_a_webhook_that_hangs_and_fails_open() {
    let world = World::real().await;
    let webhook = Webhook::install(&world, json!({"failurePolicy": "Ignore"})).await;
    let (_writer, pod) = world.published(Webhook::selected(), running(false)).await;
    webhook.set(Verdict::Hang);
    burst(&[pod], "after 10 s").await;
    assert_eq!(world.kinds(), [usual_write()]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs scripts/cluster"]
async fn a_webhooks_denial_is_a_refusal_whatever_its_code() {
    let world = World::real().await;
    let webhook = Webhook::install(&world, json!({})).await;
    let (writer, pod) = world.published(Webhook::selected(), running(true)).await;
    for code in [401, 404, 409, 429, 500] {
        webhook.set(Verdict::Deny(code));
        world.proxy.clear_log();
        let ticket = pod.publish(running(true).saying(code)).unwrap();
        let outcome = tokio::time::timeout(PATIENCE, ticket).await.expect("still being tried");
        assert!(matches!(outcome, Err(Error::Refused(_))), "{code}: {outcome:?}");
        world.settle(&writer).await;
        assert_eq!(world.kinds(), [usual_write()], "{code}");
    }
    assert!(matches!(world.events()[..], [EventKind::Refused(_), _, _, _, EventKind::Refused(_)]));
    assert_eq!(writer.stats().requests.throttled, 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs scripts/cluster"]
async fn a_delete_that_a_webhook_denies_is_tried_again() {
    let world = World::real().await;
    let webhook = Webhook::install(&world, json!({})).await;
    let writer = world.writer();
    for code in [409, 404] {
        let name = format!("pod-{code}");
        let pod = writer.track(&world.create(&name, Webhook::selected()).await).unwrap();
        burst(std::slice::from_ref(&pod), "running").await;
        world.delete(&name, 30).await;
        world.settle(&writer).await;
        // The final status goes through, and the delete after it does not.
        let denying = webhook.clone();
        world.proxy.set(move |sent| {
            if sent.kind == Kind::Delete {
                denying.set(Verdict::Deny(code));
            }
            Fault::None
        });
        let finished = pod.finish();
        until(async || matches!(obstacle(&pod), Some(Obstacle::Denied { .. }))).await;
        assert!(pod.is_tracked());
        world.proxy.heal();
        webhook.set(Verdict::Allow);
        finished.await.unwrap();
        assert!(world.status(&name).await.is_null());
    }
    until(async || world.events() == [EventKind::Deleted, EventKind::Deleted]).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs scripts/cluster"]
async fn another_nodes_identity_is_not_permitted_and_the_pod_is_not_gone() {
    let world = World::real().await;
    let created = world.create("pod", json!({})).await;
    for is_fed in [true, false] {
        let writer = Writer::start(impersonating("other"), podstatus::Config::for_feeds()).unwrap();
        let mut feed = writer.feed();
        if is_fed {
            feed.observe(&Event::Apply(created.clone()));
        }
        let pod = writer.track(&created).unwrap();
        pod.publish(running(true)).unwrap();
        until(async || matches!(obstacle(&pod), Some(Obstacle::NotPermitted { .. }))).await;
        assert!(pod.is_tracked());
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs scripts/cluster"]
async fn a_mutating_policy_that_fails_is_a_denial() {
    let world = World::real_and_alone().await;
    if world.minor < 34 {
        return;
    }
    let beta = "--runtime-config=admissionregistration.k8s.io/v1beta1=true";
    control(&["restart", "--feature-gates=MutatingAdmissionPolicy=true", beta]).await;
    let (_writer, pod) = world.published(json!({}), running(true)).await;
    let patch = "[JSONPatch{op: 'add', path: '/status/reason', value: object.spec.hostname}]";
    let mutation = json!({"patchType": "JSONPatch", "jsonPatch": {"expression": patch}});
    let spec = json!({"mutations": [mutation], "reinvocationPolicy": "Never"});
    install_policy(&world, ("v1beta1", "MutatingAdmissionPolicy"), spec, json!({})).await;
    let (mut round, mut outcome) = (0, Ok(()));
    until(async || {
        round += 1;
        outcome = pod.publish(running(true).saying(round)).unwrap().await;
        outcome.is_err()
    })
    .await;
    control(&["restart"]).await;
    let Err(Error::Refused(why)) = outcome else { panic!("{outcome:?}") };
    assert!(why.to_string().contains("' denied request"), "{why}");
}

#[tokio::test(start_paused = true)]
async fn a_finished_pod_is_shown_as_finished_though_one_of_its_times_cannot_be_read() {
    let world = World::stand_in();
    let mut pod = untyped(&world.create("pod", never()).await);
    let theirs = json!({"type": "a/b", "status": "True", "lastProbeTime": "9999-12-31T23:59:59Z"});
    pod["status"] = json!({"phase": "Succeeded", "conditions": [theirs]});
    let list = json!({"metadata": {"resourceVersion": "9"}, "items": [pod]});
    world.proxy.set(move |_| Fault::answer(200, list.to_string()));
    let writer = world.writer();
    let Some(podstatus::PodEvent::Changed(pod)) = writer.pod_events().unwrap().next().await else {
        panic!("the pod is not shown");
    };
    assert_eq!(untyped(&pod.status)["phase"], "Succeeded");
}
