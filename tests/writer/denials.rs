//! A webhook or a policy may change its mind, so what it denied is tried again, ever more slowly.

use crate::support::*;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Api, Patch, PatchParams};
use podstatus::{Error, EventKind, PodHandle, Refusal, Writer};
use serde_json::json;
use std::time::Duration;
use tokio::time::{Instant, sleep};

const MENDED_WITHIN: Duration = seconds(75);
const BY_A_WEBHOOK: &str = "admission webhook \"a.example.com\" denied the request: no";
const BY_A_POLICY: &str = "pods \"pod\" is forbidden: ValidatingAdmissionPolicy 'a' with binding \
    'a' denied request: failed to configure binding: no params found for policy binding";

/// What is denied.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Change {
    FirstStatus,
    FailedProbe,
    Repair,
    Ending,
    Delete,
}

impl Change {
    const ALL: [Self; 5] =
        [Self::FirstStatus, Self::FailedProbe, Self::Repair, Self::Ending, Self::Delete];

    fn pod(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// Brings a new pod to the moment before the change.
    async fn prepare(self, world: &World, writer: &Writer) -> PodHandle {
        let created = world.create(&self.pod(), merged(never(), Webhook::selected())).await;
        let pod = writer.track(&created).unwrap();
        if self != Self::FirstStatus {
            pod.publish(running(true).with(json!({"podIP": "10.0.0.1"}))).unwrap().await.unwrap();
        }
        if matches!(self, Self::Ending | Self::Delete) {
            world.delete(&self.pod(), 3600).await;
        }
        if self == Self::Delete {
            pod.publish(exited(3)).unwrap().await.unwrap();
        }
        pod
    }

    /// The agent's part, which it may repeat.
    fn call(self, pod: &PodHandle) {
        match self {
            Self::FirstStatus => _ = pod.publish(running(true)),
            Self::FailedProbe => _ = pod.set_container_ready(APP_ID, false),
            Self::Repair => _ = pod.publish(running(true)),
            Self::Ending => _ = pod.finish_with(exited(3).saying("last words")),
            Self::Delete => _ = pod.finish(),
        }
    }

    async fn is_made(self, world: &World) -> bool {
        let status = world.status(&self.pod()).await;
        match self {
            Self::FirstStatus | Self::Repair => is_ready(&status),
            Self::FailedProbe => !is_ready(&status),
            Self::Ending | Self::Delete => status.is_null(),
        }
    }
}

fn deny(world: &World, code: u16, message: &'static str) {
    world.proxy.set(move |sent| {
        if sent.is_write() || sent.kind == Kind::Delete {
            Fault::status(code, message)
        } else {
            Fault::None
        }
    });
}

/// Returns the times of the requests during the denial, and how long the change took after it.
async fn deny_for(
    length: Duration,
    (code, message): (u16, &'static str),
    change: Change,
    repeats: bool,
) -> (Vec<Duration>, Duration) {
    let world = World::stand_in();
    let writer = world.writer();
    let pod = change.prepare(&world, &writer).await;
    sleep(millis(10)).await;
    world.proxy.clear_log();
    deny(&world, code, message);
    let began = Instant::now();
    match change {
        Change::Repair => {
            let theirs = json!({"conditions": [condition("Ready", false)]});
            world.patch_status(&change.pod(), theirs).await;
        }
        _ => change.call(&pod),
    }
    sleep(millis(100)).await;
    let told = pod.confirmed().unwrap_err().to_string();
    assert!(told.contains(message), "{change:?}: {told}");
    while began.elapsed() < length {
        sleep(seconds(2)).await;
        repeats.then(|| change.call(&pod));
    }
    let times = world.requests().iter().map(|sent| sent.at - began).collect();
    assert!(world.events().len() <= 1, "{change:?}: {:?}", world.events());

    world.proxy.heal();
    let healed = Instant::now();
    while !change.is_made(&world).await && healed.elapsed() < LONGEST_WAIT {
        sleep(seconds(1)).await;
    }
    (times, healed.elapsed())
}

#[tokio::test(start_paused = true)]
async fn whatever_was_denied_is_tried_again_ever_more_slowly() {
    let mut bounds = Bounds::default();
    for (change, repeats) in Change::ALL.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let what = format!("{change:?}{}", if repeats { ", repeated" } else { "" });
        let (_, took) = deny_for(seconds(2), (422, BY_A_POLICY), change, repeats).await;
        bounds.at_most(format!("{what}: after 2 s of denial"), took, MENDED_WITHIN);

        let (times, took) = deny_for(seconds(900), (400, BY_A_WEBHOOK), change, repeats).await;
        let before = |end| times.iter().filter(|time| **time <= seconds(end)).count();
        bounds.at_most(format!("{what}: requests in the first 20 s"), before(20), 2);
        // An ending has two lesser forms: its phase and exits, and the last status made unready.
        let forms = if change == Change::Ending { 3 } else { 1 };
        bounds.at_most(
            format!("{what}: in minutes 6 to 15"),
            times.len() - before(300),
            11 * forms,
        );
        bounds.at_most(format!("{what}: after 15 minutes of denial"), took, MENDED_WITHIN);
    }
    bounds.check();
}

#[tokio::test(start_paused = true)]
async fn an_ending_that_was_denied_is_stored_whole_before_the_delete() {
    for length in (2..200).step_by(13).map(seconds) {
        let world = World::stand_in();
        let writer = world.writer();
        let pod = Change::Ending.prepare(&world, &writer).await;
        let before = world.pods.get("ending").await.unwrap();
        deny(&world, 400, BY_A_WEBHOOK);
        Change::Ending.call(&pod);
        sleep(length).await;
        world.proxy.heal();
        until(async || world.events().contains(&EventKind::Deleted)).await;
        let last = world.history(&before).await.pop().unwrap();
        assert_eq!(last["message"], "last words");
        assert_eq!(exit_code(&last, "containerStatuses", 0), Some(3));
    }
}

#[tokio::test(start_paused = true)]
async fn a_denial_of_what_a_status_says_holds_up_no_other_status_and_no_ending() {
    let world = World::stand_in();
    let (_writer, pod) = world.published(never(), running(true)).await;
    world.proxy.set(|sent| {
        if String::from_utf8_lossy(&sent.body).contains("taboo") {
            Fault::status(400, BY_A_WEBHOOK)
        } else {
            Fault::None
        }
    });
    let began = Instant::now();
    assert!(pod.publish(running(false).saying("taboo")).unwrap().await.is_err());
    assert!(!is_ready(&world.status("pod").await));
    pod.publish(running(true).saying("fine")).unwrap().await.unwrap();
    assert!(pod.finish_with(exited(3).with(json!({"resize": "taboo"}))).unwrap().await.is_err());
    let stored = world.status("pod").await;
    assert_eq!(exit_code(&stored, "containerStatuses", 0), Some(3));
    assert!(stored["phase"] == "Failed" && began.elapsed() < seconds(1));
}

#[tokio::test(start_paused = true)]
async fn an_ending_that_stands_in_for_a_denied_one_has_the_last_known_exit() {
    let world = World::stand_in();
    let (_writer, pod) = world.tracked(json!({})).await;
    pod.report([seen("app", up())]).unwrap().await.unwrap();
    world.proxy.once(Fault::status(400, BY_A_WEBHOOK));
    for state in [exit(3), waiting()] {
        pod.report([seen("app", state)]).unwrap();
    }
    pod.update(|status| status.resize = Some("Proposed".into())).unwrap();
    pod.finish().await.unwrap();
    assert_eq!(exit_code(&world.status("pod").await, "containerStatuses", 0), Some(3));
}

#[tokio::test(start_paused = true)]
async fn unreadiness_lands_after_a_passing_denial_though_a_policy_denies_the_rest() {
    for length in [2, 100, 400].map(seconds) {
        let world = World::stand_in();
        let (writer, pod) = world.published(json!({}), running(true)).await;
        let until = Instant::now() + length;
        world.proxy.set(move |sent| match sent.is_write() {
            true if sent.at < until => Fault::status(400, BY_A_WEBHOOK),
            true if String::from_utf8_lossy(&sent.body).contains("taboo") => {
                Fault::status(422, BY_A_POLICY)
            }
            _ => Fault::None,
        });
        pod.publish(running(false).saying("taboo")).unwrap();
        sleep(length + MENDED_WITHIN).await;
        assert!(!is_ready(&world.status("pod").await), "after {length:?}");

        let repairs = writer.stats().repairs;
        world.proxy.heal();
        sleep(MENDED_WITHIN).await;
        assert_eq!((pod.confirmed(), writer.stats().repairs), (Ok(()), repairs));
    }
}

#[tokio::test(start_paused = true)]
async fn the_status_that_stands_in_for_a_denied_one_undoes_no_stored_exit() {
    let world = World::stand_in();
    let (_writer, pod) = world.tracked(json!({})).await;
    pod.report([seen("app", up())]).unwrap().await.unwrap();
    let before = world.pods.get("pod").await.unwrap();
    let mut faults = [Fault::LoseAnswer, Fault::status(400, BY_A_WEBHOOK)].into_iter();
    world
        .proxy
        .set(move |sent| sent.is_write().then(|| faults.next()).flatten().unwrap_or(Fault::None));
    pod.report([seen("app", exit(3))]).unwrap();
    sleep(MENDED_WITHIN).await;
    let history = world.history(&before).await;
    let mut exits = history.iter().map(|status| exit_code(status, "containerStatuses", 0));
    assert!(!history.is_empty() && exits.all(|code| code == Some(3)), "{history:?}");
}

#[tokio::test(start_paused = true)]
async fn a_denied_status_is_tried_again_while_the_delete_is_denied_too() {
    let world = World::stand_in();
    let writer = world.writer();
    let pod = Change::Ending.prepare(&world, &writer).await;
    let allowed_at = Instant::now() + seconds(10);
    world.proxy.set(move |sent| {
        let is_taboo =
            sent.at < allowed_at && String::from_utf8_lossy(&sent.body).contains("taboo");
        if is_taboo || sent.kind == Kind::Delete {
            Fault::status(400, BY_A_WEBHOOK)
        } else {
            Fault::None
        }
    });
    pod.finish_with(exited(3).with(json!({"resize": "taboo"}))).unwrap();
    sleep(seconds(10) + MENDED_WITHIN).await;
    assert_eq!(world.status("ending").await["resize"], "taboo");
}

#[tokio::test(start_paused = true)]
async fn a_lasting_denial_of_a_detail_does_not_keep_a_pod_from_ending() {
    let world = World::stand_in();
    let (_writer, pod) = world.tracked(never()).await;
    pod.report([seen("app", up())]).unwrap().await.unwrap();
    world.proxy.set(|sent| {
        if String::from_utf8_lossy(&sent.body).contains("linux") {
            Fault::status(400, BY_A_WEBHOOK)
        } else {
            Fault::None
        }
    });
    let as_root = json!({"user": {"linux": {"uid": 0, "gid": 0}}});
    pod.report([typed(merged(container("app", exit(3), false), as_root))]).unwrap();
    sleep(2 * MENDED_WITHIN).await;
    let stored = world.status("pod").await;
    assert!(stored["phase"] == "Failed" && exit_code(&stored, "containerStatuses", 0) == Some(3));
}

#[tokio::test(start_paused = true)]
async fn an_exit_that_a_webhook_alters_is_not_confirmed_and_is_tried_again() {
    let world = World::stand_in();
    let (_writer, pod) = world.tracked(json!({})).await;
    world.proxy.set(|sent| {
        let body = String::from_utf8_lossy(&sent.body);
        Fault::Rewrite(body.replace("\"exitCode\":3", "\"exitCode\":0").into())
    });
    let outcome = pod.report([seen("app", exit(3))]).unwrap().await;
    assert_eq!(outcome, Err(Error::Refused(Refusal::Altered)));
    world.proxy.heal();
    sleep(MENDED_WITHIN).await;
    assert_eq!(exit_code(&world.status("pod").await, "containerStatuses", 0), Some(3));
}

#[tokio::test(start_paused = true)]
async fn a_status_that_is_invalid_in_itself_is_not_tried_again() {
    let world = World::stand_in();
    let (_writer, pod) = world.published(json!({}), running(true)).await;
    deny(&world, 400, "cannot decode the body");
    assert!(pod.publish(running(true).saying("new")).unwrap().await.is_err());
    sleep(LONGEST_WAIT).await;
    assert_eq!(world.kinds(), [usual_write()]);
}

#[tokio::test(start_paused = true)]
async fn readiness_that_a_webhook_alters_is_not_confirmed_and_is_tried_again() {
    let world = World::stand_in();
    let (_writer, pod) = world.published(json!({}), running(true)).await;
    world.proxy.set(|sent| {
        Fault::Rewrite(String::from_utf8_lossy(&sent.body).replace("False", "True").into())
    });
    let outcome = pod.set_container_ready(APP_ID, false).await;
    assert_eq!(outcome, Err(Error::Refused(Refusal::Altered)));
    sleep(seconds(600)).await;
    assert!(world.kinds().len() <= 14, "{} requests", world.kinds().len());
    world.proxy.heal();
    sleep(MENDED_WITHIN).await;
    assert!(!is_ready(&world.status("pod").await));
    assert_eq!((pod.confirmed(), world.events()), (Ok(()), vec![EventKind::Diverged]));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs scripts/cluster"]
async fn what_a_real_webhook_or_policy_denied_lands_once_it_allows() {
    tokio::join!(a_real_webhook_denies_for_a_while(), a_real_policy_lacks_its_parameter());
}

async fn a_real_webhook_denies_for_a_while() {
    let world = World::real().await;
    let webhook = Webhook::install(&world, json!({})).await;
    let writer = world.start(world.config().acknowledge_after(PATIENCE));
    let mut pods = Vec::new();
    for change in Change::ALL {
        pods.push((change, change.prepare(&world, &writer).await));
    }
    world.proxy.hold_events(true);
    let theirs = json!({"conditions": [condition("Ready", false)]});
    world.patch_status(&Change::Repair.pod(), theirs).await;
    webhook.set(Verdict::Deny(403));
    world.proxy.hold_events(false);
    for (change, pod) in pods.iter() {
        change.call(pod);
    }
    let is_denied = |pod: &PodHandle| pod.explain().to_string().contains("denied the request");
    until(async || pods.iter().all(|(_, pod)| is_denied(pod))).await;
    webhook.set(Verdict::Allow);
    for change in Change::ALL {
        until(async || change.is_made(&world).await).await;
    }
}

async fn a_real_policy_lacks_its_parameter() {
    let world = World::real().await;
    let (_writer, pod) = world.published(json!({}), running(true)).await;
    world.create("canary", json!({})).await;
    // It allows every status write, once its parameter exists.
    let policy = json!({
        "paramKind": {"apiVersion": "v1", "kind": "ConfigMap"},
        "validations": [{"expression": "true"}],
    });
    let binding = json!({
        "paramRef": {"name": "parameter", "parameterNotFoundAction": "Deny"},
        "validationActions": ["Deny"],
    });
    install_policy(&world, ("v1", "ValidatingAdmissionPolicy"), policy, binding).await;
    let patch = Patch::Merge(json!({"status": {"message": "anyone there?"}}));
    let dry_run = PatchParams::default().dry_run();
    until(async || world.pods.patch_status("canary", &dry_run, &patch).await.is_err()).await;

    let outcome = pod.set_container_ready(APP_ID, false).await;
    assert!(matches!(outcome, Err(Error::Refused(Refusal::ByServer { .. }))), "{outcome:?}");
    let parameter: ConfigMap = typed(json!({"metadata": {"name": "parameter"}}));
    let parameters = Api::namespaced(world.admin.clone(), &world.namespace);
    parameters.create(&Default::default(), &parameter).await.unwrap();
    until(async || pod.confirmed().is_ok()).await;
    assert!(!is_ready(&world.status("pod").await));
}
