//! A restarted agent knows only a part of its pod. The rest is what the server holds.

use crate::support::*;
use k8s_openapi::api::core::v1::ContainerStatus;
use podstatus::status::Report;
use podstatus::{Error, PodHandle, Refusal, Writer};
use serde_json::{Value, json};

scenarios![
    a_stored_failure_never_ends_as_a_success,
    an_update_outlasts_the_reports_of_the_same_phase,
    a_success_that_the_agent_names_stands_beside_a_container_that_it_then_stops,
    a_message_ends_with_its_phase_though_some_containers_are_never_reported,
    finish_keeps_the_last_words_of_an_ending_that_a_partial_report_brought,
    an_edit_of_a_condition_that_has_not_been_read_is_refused,
    withdrawn_readiness_stays_withdrawn_through_partial_reports,
    an_eviction_leaves_an_ending_alone_that_only_the_stored_exits_show,
    a_stored_endings_exit_stands_against_a_report_with_no_state,
    a_stored_endings_exit_stands_beside_the_details_of_a_report,
    a_probe_that_fails_and_passes_at_once_makes_the_pod_ready,
    finish_with_no_report_goes_by_the_stored_exits,
    a_sandbox_condition_that_is_set_is_stored,
];

fn two_containers(policy: &str) -> Value {
    json!({"spec": {"restartPolicy": policy, "containers": [spec_of("a"), spec_of("b")]}})
}

/// An agent that follows one which reported `containers` and gave the message "old". It has read
/// the pod, which is new for each call.
async fn after(
    world: &World,
    changes: Value,
    containers: impl IntoIterator<Item = ContainerStatus>,
) -> (Writer, PodHandle) {
    if !world.status("pod").await.is_null() {
        world.delete("pod", 0).await;
    }
    let (writer, pod) = world.tracked(changes).await;
    pod.report(Report::new(containers)).unwrap();
    pod.update(|status| status.message = Some("old".into())).unwrap().await.unwrap();
    drop(writer);
    read_by_the_next_agent(world).await
}

async fn read_by_the_next_agent(world: &World) -> (Writer, PodHandle) {
    let (writer, pod) = world.next_agent().await;
    until(async || pod.status().phase.is_some()).await;
    (writer, pod)
}

async fn a_stored_failure_never_ends_as_a_success(world: World) {
    for case in 0..8 {
        let [reports, finishes, has_read] = [1, 2, 4].map(|bit| case & bit != 0);
        let on_failure = json!({"spec": {"restartPolicy": "OnFailure"}});
        let (mut writer, mut pod) = after(&world, on_failure, [seen("app", exit(3))]).await;
        if !has_read {
            writer = world.fed_writer();
            pod = writer.track(&world.pods.get("pod").await.unwrap()).unwrap();
        }
        let said =
            if reports { pod.report([seen("app", exit(0))]) } else { pod.publish(exited(0)) };
        if finishes {
            pod.finish().await.unwrap();
        }
        let outcome = async { said?.await }.await;
        assert!(matches!(outcome, Err(Error::Refused(_))), "case {case}: {outcome:?}");
        let status = world.status("pod").await;
        assert_eq!(status["phase"], if finishes { "Failed" } else { "Running" }, "case {case}");
        assert_eq!(exit_code(&status, "containerStatuses", 0), Some(3));
        if has_read && !finishes {
            pod.evict("Evicted", "It has not succeeded").unwrap().await.unwrap();
        }
        drop(writer);
    }
}

async fn a_success_that_the_agent_names_stands_beside_a_container_that_it_then_stops(world: World) {
    let earlier = [seen("a", exit(0)), seen("b", up())];
    let (_writer, pod) = after(&world, two_containers("Never"), earlier.clone()).await;
    pod.report(earlier).unwrap();
    pod.update(|status| status.phase = Some("Succeeded".into())).unwrap().await.unwrap();
    pod.report([seen("b", exit(143))]).unwrap().await.unwrap();
    assert_eq!(world.status("pod").await["phase"], "Succeeded");
}

async fn a_message_ends_with_its_phase_though_some_containers_are_never_reported(world: World) {
    let staged = json!({"spec": {"initContainers": [spec_of("init")]}});
    let (_writer, pod) =
        after(&world, staged, [seen("init", exit(0)), seen("app", waiting())]).await;
    pod.update(|status| status.message = Some("pulling".into())).unwrap();
    pod.report([seen("app", up())]).unwrap().await.unwrap();
    assert_eq!(world.status("pod").await["message"], Value::Null);

    let steps = [
        (up(), waiting(), up(), None),
        (exit(0), up(), exit(3), None),
        (up(), up(), exit(3), Some("new")),
    ];
    for (other, before, then, message) in steps {
        for is_reported in [false, true] {
            let earlier = [seen("a", other.clone()), seen("b", before.clone())];
            let (_writer, pod) = after(&world, two_containers("Never"), earlier).await;
            if is_reported {
                pod.report([seen("b", before.clone())]).unwrap();
            }
            pod.update(|status| status.message = Some("new".into())).unwrap().await.unwrap();
            pod.report([seen("b", then.clone())]).unwrap().await.unwrap();
            assert_eq!(
                world.status("pod").await["message"],
                json!(message),
                "{before:?} to {then:?}"
            );
        }
    }
}

async fn finish_keeps_the_last_words_of_an_ending_that_a_partial_report_brought(world: World) {
    let earlier = [seen("a", exit(0)), seen("b", up())];
    let (_writer, pod) = after(&world, two_containers("Never"), earlier).await;
    pod.report([seen("b", exit(3))]).unwrap().await.unwrap();
    pod.update(|status| status.message = Some("last words".into())).unwrap().await.unwrap();
    pod.finish().await.unwrap();
    assert_eq!(world.status("pod").await["message"], "last words");
}

async fn an_update_outlasts_the_reports_of_the_same_phase(world: World) {
    for (reported_first, message) in [(0, None), (0, Some("new")), (1, Some("new"))] {
        let both = [seen("a", up()), seen("b", up())];
        let (_writer, pod) = after(&world, two_containers("Never"), both.clone()).await;
        for container in &both[..reported_first] {
            pod.report([container.clone()]).unwrap().await.unwrap();
        }
        pod.update(|status| status.message = message.map(Into::into)).unwrap();
        pod.report(both).unwrap().await.unwrap();
        assert_eq!(world.status("pod").await["message"], json!(message));
    }
    let (_writer, pod) = after(&world, json!({}), [seen("app", waiting())]).await;
    pod.update(|status| status.message = Some("pulling".into())).unwrap();
    pod.report([seen("app", up())]).unwrap().await.unwrap();
    assert_eq!(world.status("pod").await["message"], Value::Null, "that phase is over");
}

async fn an_edit_of_a_condition_that_has_not_been_read_is_refused(world: World) {
    drop(world.published(json!({}), running(true)).await);
    for (from, to) in [(None, "False"), (None, "True"), (None, "Unknown"), (Some("True"), "False")]
    {
        let writer = world.fed_writer();
        let set = writer.track(&world.pods.get("pod").await.unwrap()).unwrap().update(|status| {
            let all = status.conditions.iter_mut().flatten().filter(|it| it.type_ == "Ready");
            all.filter(|it| from.is_none_or(|from| it.status == from))
                .for_each(|it| it.status = to.into());
        });
        let is_refused = matches!(set, Err(Error::Refused(Refusal::ConditionNotRead { .. })));
        assert!(is_refused, "{from:?} to {to}");
    }
}

async fn withdrawn_readiness_stays_withdrawn_through_partial_reports(world: World) {
    let probed = merged(spec_of("b"), json!({"readinessProbe": {"tcpSocket": {"port": 80}}}));
    let changes = json!({"spec": {"containers": [spec_of("a"), probed]}});
    let passed = ContainerStatus { ready: true, ..seen("b", up()) };
    drop(after(&world, changes, [seen("a", up()), passed]).await);
    assert!(is_ready(&world.status("pod").await));
    world.patch_status("pod", json!({"conditions": [condition("Ready", false)]})).await;

    let (_writer, pod) = world.next_agent().await;
    for containers in [vec![], vec![seen("a", up())], vec![seen("b", up())]] {
        pod.report(containers).unwrap().await.unwrap();
        assert!(!is_ready(&world.status("pod").await));
    }
    pod.set_container_ready("test://b", true).await.unwrap();
    assert!(is_ready(&world.status("pod").await));
}

async fn an_eviction_leaves_an_ending_alone_that_only_the_stored_exits_show(world: World) {
    for (code, phase) in [(0, "Succeeded"), (3, "Failed")] {
        let earlier = [seen("a", exit(0)), seen("b", up())];
        let (writer, pod) = after(&world, two_containers("Never"), earlier).await;
        pod.report([seen("b", exit(code))]).unwrap();
        assert_eq!(pod.evict("Terminated", "The node shuts down").is_ok(), code != 0);
        assert_eq!(writer.flush(PATIENCE).await, []);
        let status = world.status("pod").await;
        assert_eq!([&status["phase"], &status["reason"]], [&json!(phase), &Value::Null]);
        assert!(condition_of(&status, "DisruptionTarget").is_null());
    }
    let (_writer, pod) = after(&world, never(), [seen("app", exit(3))]).await;
    pod.update(|status| status.message = Some("last words".into())).unwrap().await.unwrap();
    pod.evict("Terminated", "The node shuts down").unwrap().await.unwrap();
    assert_eq!(world.status("pod").await["message"], "last words");
}

async fn a_stored_endings_exit_stands_against_a_report_with_no_state(world: World) {
    let (writer, pod) = after(&world, json!({}), [seen("app", up())]).await;
    pod.evict("Evicted", "No room").unwrap();
    pod.report([seen("app", exit(143))]).unwrap().await.unwrap();
    drop(writer);
    let (_writer, pod) = world.next_agent().await;
    let unknown =
        ContainerStatus { name: "app".into(), image: "image".into(), ..Default::default() };
    pod.report([unknown]).unwrap().await.unwrap();
    assert_eq!(exit_code(&world.status("pod").await, "containerStatuses", 0), Some(143));
}

async fn a_stored_endings_exit_stands_beside_the_details_of_a_report(world: World) {
    let backing_off = || seen("app", json!({"waiting": {"reason": "CrashLoopBackOff"}}));
    let (writer, pod) = after(&world, json!({}), [seen("app", exit(3))]).await;
    pod.report([backing_off()]).unwrap();
    pod.finish().await.unwrap();
    drop(writer);

    let (_writer, pod) = world.next_agent().await;
    let mounts = json!([{"name": "data", "mountPath": "/data"}]);
    let volume_mounts = Some(typed(mounts.clone()));
    pod.report([ContainerStatus { volume_mounts, ..backing_off() }]).unwrap();
    pod.finish().await.unwrap();
    let status = world.status("pod").await;
    assert_eq!(exit_code(&status, "containerStatuses", 0), Some(3));
    assert_eq!(status["containerStatuses"][0]["volumeMounts"], mounts);
}

async fn a_probe_that_fails_and_passes_at_once_makes_the_pod_ready(world: World) {
    drop(world.published(json!({}), running(true)).await);
    world.patch_status("pod", json!({"conditions": [condition("Ready", false)]})).await;
    let (_writer, pod) = read_by_the_next_agent(&world).await;
    pod.set_container_ready(APP_ID, false);
    pod.set_container_ready(APP_ID, true).await.unwrap();
    assert!(is_ready(&world.status("pod").await));
}

async fn finish_with_no_report_goes_by_the_stored_exits(world: World) {
    let sidecar = merged(spec_of("side"), json!({"restartPolicy": "Always"}));
    let changes = merged(never(), json!({"spec": {"initContainers": [sidecar]}}));
    let (_writer, pod) = after(&world, changes, [seen("side", up()), seen("app", exit(0))]).await;
    pod.finish().await.unwrap();
    assert_eq!(world.status("pod").await["phase"], "Succeeded");
}

async fn a_sandbox_condition_that_is_set_is_stored(world: World) {
    const SANDBOX: &str = "PodReadyToStartContainers";
    let (_writer, pod) = after(&world, json!({}), [seen("app", up())]).await;
    pod.report([seen("app", exit(1))]).unwrap().await.unwrap();
    let lost = merged(condition(SANDBOX, false), json!({"reason": "NoNetwork"}));
    pod.set_condition(typed(lost)).unwrap().await.unwrap();
    let status = world.status("pod").await;
    let stored = condition_of(&status, SANDBOX);
    assert_eq!([&stored["status"], &stored["reason"]], ["False", "NoNetwork"]);
}
