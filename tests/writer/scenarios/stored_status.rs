//! Starting from the stored status: a restarted agent, and calls that come before the pod is read.

use super::common::{
    add_a_debug_container, after_an_agent_that_reported, again, left_by_an_earlier_agent,
    restarted, with_both_probes,
};
use crate::support::*;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodStatus};
use podstatus::Error;
use podstatus::status::{Report, Sandbox};
use serde_json::{Value, json};

scenarios![
    an_update_before_the_first_list_changes_only_what_it_edits,
    an_update_clears_a_stored_field_before_the_pod_is_read,
    an_update_runs_once_on_true_values_though_the_pod_is_read_meanwhile,
    an_update_edits_a_stored_container_before_the_pod_is_read,
    an_update_of_a_stale_container_changes_only_the_fields_that_it_edits,
    after_an_update_the_whole_status_is_repaired,
    an_eviction_before_the_servers_copy_leaves_its_ending_alone,
    a_stored_failure_never_ends_as_a_success,
    a_success_that_the_agent_names_stands_beside_a_container_that_it_then_stops,
    a_message_ends_with_its_phase_though_some_containers_are_never_reported,
    finish_keeps_the_last_words_of_an_ending_that_a_partial_report_brought,
    an_update_outlasts_the_reports_of_the_same_phase,
    an_update_edits_a_stored_condition_before_the_pod_is_read,
    an_eviction_leaves_an_ending_alone_that_only_the_stored_exits_show,
    a_stored_endings_exit_stands_against_a_report_with_no_state,
    a_stored_endings_exit_stands_beside_the_details_of_a_report,
    finish_with_no_report_goes_by_the_stored_exits,
    a_success_before_the_pod_is_read_is_not_turned_into_an_eviction,
    many_calls_before_the_pod_is_read_lose_no_exit_and_no_stored_container,
    repeated_calls_before_the_pod_is_read_do_not_change_how_it_ends,
    an_agent_that_has_not_spoken_of_readiness_does_not_put_it_back,
    a_watch_that_is_behind_the_tracked_pod_takes_no_container_back,
    fail_before_the_first_list_does_not_block_later_statuses,
    an_ephemeral_container_that_track_was_given_outlasts_a_lagging_watch,
    a_spec_that_track_was_given_outlasts_the_late_answer_to_an_earlier_write,
    the_spec_is_followed_though_track_was_given_a_version_that_a_restore_has_undone,
    a_deletion_does_not_count_for_the_calls_before_it,
    a_restarted_agent_reports_with_no_write,
    a_pod_tracked_by_its_metadata_is_sorted_out_by_the_servers_spec,
];

fn drop_the_resize(status: &mut PodStatus) {
    if let Some(all) = &mut status.conditions {
        all.retain(|it| it.type_ != "PodResizePending");
    }
}

fn make_unready(status: &mut PodStatus) {
    status.container_statuses.as_mut().unwrap()[0].ready = false;
}

fn two_containers(policy: &str) -> Value {
    json!({"spec": {"restartPolicy": policy, "containers": [spec_of("a"), spec_of("b")]}})
}

/// The pod as it is stored, as it was created, and with its metadata alone.
async fn seeds(world: &World) -> [Pod; 3] {
    let stored = world.pods.get("pod").await.unwrap();
    let created = Pod { status: typed(json!({"phase": "Pending"})), ..stored.clone() };
    let bare = Pod { metadata: stored.metadata.clone(), ..Pod::default() };
    [stored, created, bare]
}

async fn an_update_before_the_first_list_changes_only_what_it_edits(world: World) {
    let earlier = running(true).with(json!({"reason": "Kept", "podIP": "10.0.0.1"}));
    drop(world.published(json!({}), earlier.plus(condition("PodResizePending", true))).await);
    let before = world.status("pod").await;
    let writer = world.fed_writer();
    let pod = writer.track(&world.pods.get("pod").await.unwrap()).unwrap();
    pod.update(|status| status.message = Some("new".into())).unwrap().await.unwrap();
    assert_eq!(world.status("pod").await, merged(before, json!({"message": "new"})));

    pod.clear_resize_pending().unwrap().await.unwrap();
    let stored = world.status("pod").await;
    assert!(condition_of(&stored, "PodResizePending").is_null());
    assert!(is_ready(&stored));
}

async fn an_update_clears_a_stored_field_before_the_pod_is_read(world: World) {
    left_by_an_earlier_agent(&world).await;
    let stored = async || world.pods.get("pod").await.unwrap();
    type Edit = fn(&mut PodStatus);
    let edits: [(Edit, Value); 4] = [
        (|status| status.message = None, json!({"message": null})),
        (|status| drop(status.reason.take()), json!({"reason": null})),
        (|status| status.pod_ip = None, json!({"podIP": null, "podIPs": null})),
        (|status| status.host_ip = Some(String::new()), json!({"hostIP": null, "hostIPs": null})),
    ];
    for (edit, change) in edits {
        let (before, writer) = (world.status("pod").await, world.fed_writer());
        writer.track(&stored().await).unwrap().update(edit).unwrap().await.unwrap();
        assert_eq!(world.status("pod").await, merged(before, change));
    }
    let writer = world.fed_writer();
    writer.track(&stored().await).unwrap().update(drop_the_resize).unwrap().await.unwrap();
    let stored = world.status("pod").await;
    assert!(condition_of(&stored, "PodResizePending").is_null() && is_ready(&stored));
}

async fn an_update_runs_once_on_true_values_though_the_pod_is_read_meanwhile(world: World) {
    drop(world.published(json!({}), running(true).saying("old")).await);
    let (writer, stored) = (world.fed_writer(), world.pods.get("pod").await.unwrap());
    let (pod, mut feed) = (writer.track(&stored).unwrap(), writer.feed());
    pod.set_container_ready(APP_ID, true);
    let mut seen = Vec::new();
    let edit = |status: &mut PodStatus| {
        feed.apply(&stored);
        seen.push((status.pod_ip.clone(), status.message.take()));
    };
    pod.update(edit).unwrap().await.unwrap();
    assert_eq!(seen, [(None, Some("old".to_owned()))]);
    assert!(world.status("pod").await["message"].is_null());
}

async fn an_update_edits_a_stored_container_before_the_pod_is_read(world: World) {
    left_by_an_earlier_agent(&world).await;
    let writer = world.fed_writer();
    let pod = writer.track(&world.pods.get("pod").await.unwrap()).unwrap();
    pod.update(make_unready).unwrap().await.unwrap();
    assert_eq!(world.status("pod").await["containerStatuses"][0]["ready"], false);
}

async fn an_update_of_a_stale_container_changes_only_the_fields_that_it_edits(world: World) {
    let (writer, pod) = world.published(json!({}), running(true)).await;
    let stale = world.pods.get("pod").await.unwrap();
    let restarted = merged(container("app", up(), true), json!({"restartCount": 1}));
    let later = running(true).with(json!({"containerStatuses": [restarted]}));
    pod.publish(later).unwrap().await.unwrap();
    drop(writer);

    let writer = world.fed_writer();
    writer.track(&stale).unwrap().update(make_unready).unwrap().await.unwrap();
    let stored = &world.status("pod").await["containerStatuses"][0];
    assert_eq!([&stored["ready"], &stored["restartCount"]], [&json!(false), &json!(1)]);
}

async fn after_an_update_the_whole_status_is_repaired(world: World) {
    let (writer, pod) = restarted(&world).await;
    pod.update(|status| status.message.as_mut().unwrap().push('!')).unwrap().await.unwrap();
    let theirs = json!({"reason": "Theirs", "conditions": [condition("PodResizePending", false)]});
    world.patch_status("pod", theirs).await;
    world.settle(&writer).await;
    let stored = world.status("pod").await;
    assert_eq!([&stored["message"], &stored["reason"]], ["old!", "Old"]);
    assert_eq!(world.kinds(), [usual_write(); 2]);
}

async fn an_eviction_before_the_servers_copy_leaves_its_ending_alone(world: World) {
    let mut outdated = world.create("pod", never()).await;
    outdated.metadata.resource_version = None;
    let first = world.writer();
    first.track(&outdated).unwrap().report([seen("app", exit(3))]).unwrap().await.unwrap();
    drop(first);
    let ended = world.status("pod").await;

    let writer = world.fed_writer();
    writer.track(&outdated).unwrap().evict("Terminated", "shutdown").unwrap().await.unwrap();
    assert_eq!(world.status("pod").await, ended);
}

async fn a_stored_failure_never_ends_as_a_success(world: World) {
    for case in 0..8 {
        let [reports, finishes, has_read] = [1, 2, 4].map(|bit| case & bit != 0);
        let on_failure = json!({"spec": {"restartPolicy": "OnFailure"}});
        let (mut writer, mut pod) =
            after_an_agent_that_reported(&world, on_failure, [seen("app", exit(3))]).await;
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
    let (_writer, pod) =
        after_an_agent_that_reported(&world, two_containers("Never"), earlier.clone()).await;
    pod.report(earlier).unwrap();
    pod.update(|status| status.phase = Some("Succeeded".into())).unwrap().await.unwrap();
    pod.report([seen("b", exit(143))]).unwrap().await.unwrap();
    assert_eq!(world.status("pod").await["phase"], "Succeeded");
}

async fn a_message_ends_with_its_phase_though_some_containers_are_never_reported(world: World) {
    let staged = json!({"spec": {"initContainers": [spec_of("init")]}});
    let (_writer, pod) = after_an_agent_that_reported(
        &world,
        staged,
        [seen("init", exit(0)), seen("app", waiting())],
    )
    .await;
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
            let (_writer, pod) =
                after_an_agent_that_reported(&world, two_containers("Never"), earlier).await;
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
    let (_writer, pod) =
        after_an_agent_that_reported(&world, two_containers("Never"), earlier).await;
    pod.report([seen("b", exit(3))]).unwrap().await.unwrap();
    pod.update(|status| status.message = Some("last words".into())).unwrap().await.unwrap();
    pod.finish().await.unwrap();
    assert_eq!(world.status("pod").await["message"], "last words");
}

async fn an_update_outlasts_the_reports_of_the_same_phase(world: World) {
    for (reported_first, message) in [(0, None), (0, Some("new")), (1, Some("new"))] {
        let both = [seen("a", up()), seen("b", up())];
        let (_writer, pod) =
            after_an_agent_that_reported(&world, two_containers("Never"), both.clone()).await;
        for container in &both[..reported_first] {
            pod.report([container.clone()]).unwrap().await.unwrap();
        }
        pod.update(|status| status.message = message.map(Into::into)).unwrap();
        pod.report(both).unwrap().await.unwrap();
        assert_eq!(world.status("pod").await["message"], json!(message));
    }
    let (_writer, pod) =
        after_an_agent_that_reported(&world, json!({}), [seen("app", waiting())]).await;
    pod.update(|status| status.message = Some("pulling".into())).unwrap();
    pod.report([seen("app", up())]).unwrap().await.unwrap();
    assert_eq!(world.status("pod").await["message"], Value::Null, "that phase is over");
}

async fn an_update_edits_a_stored_condition_before_the_pod_is_read(world: World) {
    drop(world.published(json!({}), running(true)).await);
    for to in ["False", "True", "Unknown"] {
        let writer = world.fed_writer();
        let set = writer.track(&world.pods.get("pod").await.unwrap()).unwrap().update(|status| {
            let mut all = status.conditions.iter_mut().flatten();
            all.find(|it| it.type_ == "Ready").unwrap().status = to.into();
        });
        set.unwrap().await.unwrap();
        assert_eq!(condition_of(&world.status("pod").await, "Ready")["status"], to);
    }
}

async fn an_eviction_leaves_an_ending_alone_that_only_the_stored_exits_show(world: World) {
    for (code, phase) in [(0, "Succeeded"), (3, "Failed")] {
        let earlier = [seen("a", exit(0)), seen("b", up())];
        let (writer, pod) =
            after_an_agent_that_reported(&world, two_containers("Never"), earlier).await;
        pod.report([seen("b", exit(code))]).unwrap();
        assert_eq!(pod.evict("Terminated", "The node shuts down").is_ok(), code != 0);
        assert_eq!(writer.flush(PATIENCE).await, []);
        let status = world.status("pod").await;
        assert_eq!([&status["phase"], &status["reason"]], [&json!(phase), &Value::Null]);
        assert!(condition_of(&status, "DisruptionTarget").is_null());
    }
    let (_writer, pod) =
        after_an_agent_that_reported(&world, never(), [seen("app", exit(3))]).await;
    pod.update(|status| status.message = Some("last words".into())).unwrap().await.unwrap();
    pod.evict("Terminated", "The node shuts down").unwrap().await.unwrap();
    assert_eq!(world.status("pod").await["message"], "last words");
}

async fn a_stored_endings_exit_stands_against_a_report_with_no_state(world: World) {
    let (writer, pod) = after_an_agent_that_reported(&world, json!({}), [seen("app", up())]).await;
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
    let (writer, pod) =
        after_an_agent_that_reported(&world, json!({}), [seen("app", exit(3))]).await;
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

async fn finish_with_no_report_goes_by_the_stored_exits(world: World) {
    let sidecar = merged(spec_of("side"), json!({"restartPolicy": "Always"}));
    let changes = merged(never(), json!({"spec": {"initContainers": [sidecar]}}));
    let (_writer, pod) =
        after_an_agent_that_reported(&world, changes, [seen("side", up()), seen("app", exit(0))])
            .await;
    pod.finish().await.unwrap();
    assert_eq!(world.status("pod").await["phase"], "Succeeded");
}

async fn a_success_before_the_pod_is_read_is_not_turned_into_an_eviction(world: World) {
    for seed in 0..3 {
        drop(
            after_an_agent_that_reported(
                &world,
                two_containers("Never"),
                [seen("a", exit(0)), seen("b", up())],
            )
            .await,
        );
        let writer = world.fed_writer();
        let pod = writer.track(&seeds(&world).await[seed]).unwrap();
        pod.report([seen("b", exit(0))]).unwrap();
        _ = pod.evict("Terminated", "The node shuts down");
        pod.finish().await.unwrap();
        let stored = world.status("pod").await;
        assert_eq!([&stored["phase"], &stored["reason"]], [&json!("Succeeded"), &Value::Null]);
        assert!(condition_of(&stored, "DisruptionTarget").is_null(), "seed {seed}");
    }
}

async fn many_calls_before_the_pod_is_read_lose_no_exit_and_no_stored_container(world: World) {
    let three = json!({"spec": {"containers": (["a", "b", "c"].map(spec_of))}});
    let run = |name, restart_count, state| ContainerStatus {
        restart_count,
        container_id: Some(format!("test://{name}-{restart_count}")),
        ..seen(name, state)
    };
    for seed in 0..3 {
        drop(
            after_an_agent_that_reported(
                &world,
                three.clone(),
                ["a", "b", "c"].map(|name| run(name, 0, up())),
            )
            .await,
        );
        let writer = world.fed_writer();
        let pod = writer.track(&seeds(&world).await[seed]).unwrap();
        world.proxy.set(|_| Fault::code(503));
        pod.report(Report::default().pod_ips(["10.0.0.1"])).unwrap();
        for state in [up(), exit(3)] {
            pod.report([run("a", 0, state), run("b", 0, up())]).unwrap();
        }
        pod.report([run("a", 1, up()), run("b", 0, up())]).unwrap();
        pod.set_container_ready("test://a-1", false);
        for count in 1..=300 {
            pod.report([run("a", 1, up()), run("b", count, up())]).unwrap();
            pod.set_container_ready(&format!("test://b-{count}"), count != 300);
        }
        world.proxy.heal();
        assert_eq!(writer.flush(PATIENCE).await, []);
        let stored = world.status("pod").await;
        let [a, b, c] = [0, 1, 2].map(|at| &stored["containerStatuses"][at]);
        assert_eq!(
            json!([
                a["lastState"]["terminated"]["exitCode"],
                b["restartCount"],
                b["ready"],
                c["state"]
            ]),
            json!([3, 300, false, up()]),
            "seed {seed}"
        );
        assert_eq!(a["ready"], false, "seed {seed}");
        assert_eq!([&stored["podIP"], &stored["phase"]], ["10.0.0.1", "Running"], "seed {seed}");
    }
}

async fn repeated_calls_before_the_pod_is_read_do_not_change_how_it_ends(world: World) {
    let created = world.create("pod", json!({})).await;
    let writer = world.fed_writer();
    world.proxy.set(|_| Fault::code(503));
    let pod = writer.track(&created).unwrap();
    pod.report([seen("app", up())]).unwrap();
    for number in 0..40 {
        let image = format!("image-{number}");
        pod.report([ContainerStatus { image, ..seen("app", exit(0)) }]).unwrap();
        pod.finish();
    }
    world.proxy.heal();
    assert_eq!(writer.flush(PATIENCE).await, []);
    assert_eq!(world.status("pod").await["phase"], "Succeeded");
}

async fn an_agent_that_has_not_spoken_of_readiness_does_not_put_it_back(world: World) {
    let (writer, pod) = after_an_agent_that_reported(&world, json!({}), [seen("app", up())]).await;
    pod.update(|status| status.message = Some("new".into())).unwrap().await.unwrap();
    world.patch_status("pod", json!({"conditions": [condition("Ready", false)]})).await;
    world.settle(&writer).await;
    assert!(!is_ready(&world.status("pod").await));
    pod.report([seen("app", up())]).unwrap().await.unwrap();
    assert!(is_ready(&world.status("pod").await));
}

async fn a_watch_that_is_behind_the_tracked_pod_takes_no_container_back(world: World) {
    let both = [seen("a", up()), seen("b", up())];
    let (writer, pod) = after_an_agent_that_reported(&world, two_containers("Always"), both).await;
    let older = world.pods.get("pod").await.unwrap();
    pod.report([seen("b", waiting())]).unwrap().await.unwrap();
    drop(writer);

    let writer = world.fed_writer();
    let pod = writer.track(&world.pods.get("pod").await.unwrap()).unwrap();
    let mut feed = writer.feed();
    feed.apply(&older);
    pod.report([seen("a", exit(1))]).unwrap().await.unwrap();
    assert_eq!(world.status("pod").await["containerStatuses"][1]["state"], waiting());
}

async fn fail_before_the_first_list_does_not_block_later_statuses(world: World) {
    let created = world.create("pod", never()).await;
    world.patch_status("pod", untyped(&exited(0))).await;
    let writer = world.fed_writer();
    let pod = writer.track(&created).unwrap();
    assert!(pod.fail("DeadlineExceeded", "late").unwrap().await.is_err());
    assert_eq!(pod.publish(exited(0).saying("done")).unwrap().await, Ok(()));
}

async fn an_ephemeral_container_that_track_was_given_outlasts_a_lagging_watch(world: World) {
    let (writer, pod) = world.tracked(json!({})).await;
    pod.report([seen("app", up())]).unwrap().await.unwrap();
    world.proxy.lag_events(seconds(2));
    world.patch_metadata("pod", json!({"labels": {"older": "event"}})).await;
    let pod = writer.track(&add_a_debug_container(&world).await).unwrap();
    pod.report([seen("debug", up())]).unwrap();
    pod.report([seen("app", up())]).unwrap().await.unwrap();
    let state = async || world.status("pod").await["ephemeralContainerStatuses"][0]["state"].take();
    assert_eq!(state().await, up());
    world.proxy.lag_events(seconds(0));
    world.settle(&writer).await;
    assert_eq!(state().await, up());
}

async fn a_spec_that_track_was_given_outlasts_the_late_answer_to_an_earlier_write(world: World) {
    let (writer, pod) = world.tracked(json!({})).await;
    pod.report([seen("app", waiting())]).unwrap().await.unwrap();
    world.proxy.hold_events(true);
    world.proxy.set(|_| Fault::RoundTrip(seconds(1)));
    let earlier_write = pod.report([seen("app", up())]).unwrap();
    until(async || is_ready(&world.status("pod").await)).await;
    world.proxy.set(|_| Fault::None);

    writer.track(&add_a_debug_container(&world).await).unwrap();
    pod.report([seen("debug", up())]).unwrap();
    earlier_write.await.unwrap();
    pod.report([seen("app", up())]).unwrap().await.unwrap();
    assert_eq!(world.status("pod").await["ephemeralContainerStatuses"][0]["state"], up());
}

async fn the_spec_is_followed_though_track_was_given_a_version_that_a_restore_has_undone(
    world: World,
) {
    let mut given = world.create("pod", json!({})).await;
    given.metadata.resource_version = Some("1000000000".into());
    let writer = world.writer();
    let pod = writer.track(&given).unwrap();
    pod.report([seen("app", up())]).unwrap().await.unwrap();
    add_a_debug_container(&world).await;
    world.settle(&writer).await;
    // A container that the writer's spec lacks would be dropped by the second report.
    pod.report([seen("debug", up())]).unwrap();
    pod.report([seen("app", up())]).unwrap().await.unwrap();
    assert_eq!(world.status("pod").await["ephemeralContainerStatuses"][0]["state"], up());
}

async fn a_deletion_does_not_count_for_the_calls_before_it(world: World) {
    let (created, writer) = (world.create("pod", json!({})).await, world.fed_writer());
    world.proxy.set(|_| Fault::code(503));
    let pod = writer.track(&created).unwrap();
    pod.report([seen("app", exit(0))]).unwrap();
    pod.report([again("app", up())]).unwrap();
    world.delete("pod", 30).await;
    writer.track(&world.pods.get("pod").await.unwrap()).unwrap();
    pod.report([again("app", exit(143))]).unwrap();
    world.proxy.heal();
    assert_eq!(writer.flush(PATIENCE).await, []);
    assert_eq!(world.status("pod").await["phase"], "Failed");
}

async fn a_restarted_agent_reports_with_no_write(world: World) {
    let spec = merged(with_both_probes(), json!({"spec": {"initContainers": [spec_of("init")]}}));
    let (writer, pod) = world.tracked(spec).await;
    let all = Report::new([seen("app", up()), seen("init", exit(0))]);
    pod.report(all.sandbox(Sandbox::Ready).pod_ips(["10.0.0.1"])).unwrap();
    pod.set_resize_in_progress(1, None).unwrap();
    pod.set_container_ready(APP_ID, true).await.unwrap();
    drop(writer);
    world.proxy.clear_log();

    let writer = world.writer();
    let pod = writer.track(&world.pods.get("pod").await.unwrap()).unwrap();
    pod.report([seen("app", up())]).unwrap().await.unwrap();
    pod.set_container_ready(APP_ID, true).await.unwrap();
    assert!(is_ready(&world.status("pod").await));
    // An older server has to be told again which fields it lacks.
    assert!(world.minor < 34 || world.kinds().is_empty(), "{:?}", world.kinds());
}

async fn a_pod_tracked_by_its_metadata_is_sorted_out_by_the_servers_spec(world: World) {
    let spec = json!({"spec": {"initContainers": [spec_of("init")]}});
    let created = world.create("pod", spec).await;
    let writer = world.writer();
    let pod = writer.track(&typed(json!({"metadata": created.metadata}))).unwrap();
    pod.report([seen("app", up()), seen("init", exit(0))]).unwrap().await.unwrap();
    let stored = world.status("pod").await;
    assert_eq!(stored["initContainerStatuses"][0]["name"], "init");
    assert_eq!(stored["phase"], "Running");
    assert!(is_ready(&stored));
}
