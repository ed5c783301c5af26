//! `update` and the setters of conditions, which change a part of the status.

use super::common::{MINE, after_an_agent_that_reported, restarted};
use crate::support::*;
use k8s_openapi::api::core::v1::PodStatus;
use podstatus::{Error, Refusal, ResizePending};
use serde_json::json;

scenarios![
    updates_from_two_threads_lose_nothing,
    an_update_clears_and_replaces_fields,
    an_update_after_a_report_is_derived_from,
    a_condition_that_was_set_stands_until_it_is_removed,
    a_condition_that_is_not_for_the_caller_to_set_is_refused,
    the_resize_conditions_come_and_go,
    what_an_update_set_is_repaired_even_if_the_server_had_it_already,
    an_update_after_a_publish_takes_what_the_status_only_happened_to_show,
    a_readiness_condition_that_only_the_server_has_can_be_removed,
    a_sandbox_condition_that_is_set_is_stored,
];

async fn updates_from_two_threads_lose_nothing(world: World) {
    let (writer, pod) = world.published(json!({}), running(true).saying(0)).await;
    let count = |status: &mut PodStatus| {
        let so_far: u32 = status.message.as_ref().unwrap().parse().unwrap();
        status.message = Some((so_far + 1).to_string());
    };
    std::thread::scope(|threads| {
        for _ in 0..2 {
            threads.spawn(|| {
                for _ in 0..200 {
                    pod.update(count).unwrap();
                }
            });
        }
    });
    assert_eq!(writer.flush(PATIENCE).await, []);
    assert_eq!(world.status("pod").await["message"], "400");
}

async fn an_update_clears_and_replaces_fields(world: World) {
    let full = running(true).saying("old").with(json!({"podIP": "10.0.0.1", "hostIP": "10.1.0.1"}));
    let (_writer, pod) = world.published(json!({}), full).await;
    let edit = |status: &mut PodStatus| {
        status.message = None;
        status.host_ip = None;
        status.pod_ips.as_mut().unwrap()[0].ip = "10.0.0.2".into();
    };
    pod.update(edit).unwrap().await.unwrap();
    let stored = world.status("pod").await;
    assert_eq!(
        json!([stored["message"], stored["hostIP"], stored["podIP"]]),
        json!([null, null, "10.0.0.2"])
    );
    assert!(is_ready(&stored));
}

async fn an_update_after_a_report_is_derived_from(world: World) {
    let (_writer, pod) = world.tracked(never()).await;
    pod.report([typed(container("app", up(), false))]).unwrap();
    let unready =
        |status: &mut PodStatus| status.container_statuses.as_mut().unwrap()[0].ready = false;
    pod.update(unready).unwrap().await.unwrap();
    assert!(!is_ready(&world.status("pod").await));

    let exits = |status: &mut PodStatus| {
        status.container_statuses.as_mut().unwrap()[0].state = typed(exit(0))
    };
    pod.update(exits).unwrap().await.unwrap();
    assert_eq!(world.status("pod").await["phase"], "Succeeded");
}

async fn a_condition_that_was_set_stands_until_it_is_removed(world: World) {
    let gated = json!({"spec": {"readinessGates": [{"conditionType": MINE}]}});
    let writer = world.start(world.config().own_condition(MINE));
    let pod = writer.track(&world.create("pod", gated).await).unwrap();
    pod.set_condition(typed(condition(MINE, true))).unwrap();
    pod.publish(running(true)).unwrap().await.unwrap();
    assert!(is_ready(&world.status("pod").await));
    pod.report([typed(container("app", up(), false))]).unwrap().await.unwrap();
    assert!(is_ready(&world.status("pod").await));

    pod.remove_condition(MINE).unwrap();
    pod.report([]).unwrap().await.unwrap();
    let stored = world.status("pod").await;
    assert!(condition_of(&stored, MINE).is_null());
    assert!(!is_ready(&stored));
}

async fn a_condition_that_is_not_for_the_caller_to_set_is_refused(world: World) {
    let (_writer, pod) = world.published(json!({}), running(true)).await;
    let foreign = || typed(condition("example.com/theirs", true));
    for answer in [
        pod.set_condition(foreign()),
        pod.remove_condition("PodScheduled"),
        pod.update(|status| status.conditions.as_mut().unwrap().push(foreign())),
    ] {
        assert!(matches!(answer, Err(Error::Refused(Refusal::ConditionNotOwned { .. }))));
    }
    pod.set_condition(typed(condition("Ready", false))).unwrap().await.unwrap();
    assert!(!is_ready(&world.status("pod").await));

    pod.report([]).unwrap();
    let answer = pod.set_condition(typed(condition("Ready", true)));
    assert!(matches!(answer, Err(Error::Refused(Refusal::ConditionIsDerived { .. }))));
}

async fn the_resize_conditions_come_and_go(world: World) {
    let (_writer, pod) = world.tracked(json!({})).await;
    let resizing = async || {
        let stored = world.status("pod").await;
        let both = ["PodResizePending", "PodResizeInProgress"].map(|it| condition_of(&stored, it));
        json!(both.map(|found| [&found["status"], &found["reason"], &found["message"]]))
    };
    pod.set_resize_pending(2, ResizePending::Deferred, "no room").unwrap();
    pod.set_resize_in_progress(1, Some("busy")).unwrap();
    pod.report([typed(container("app", up(), false))]).unwrap().await.unwrap();
    assert_eq!(
        resizing().await,
        json!([["True", "Deferred", "no room"], ["True", "Error", "busy"]])
    );

    pod.clear_resize_pending().unwrap();
    pod.set_resize_in_progress(2, None).unwrap().await.unwrap();
    assert_eq!(resizing().await, json!([[null, null, null], ["True", null, null]]));
    pod.clear_resize_in_progress().unwrap().await.unwrap();
    assert_eq!(resizing().await, json!([[null, null, null], [null, null, null]]));
}

async fn what_an_update_set_is_repaired_even_if_the_server_had_it_already(world: World) {
    let (writer, pod) = restarted(&world).await;
    let edit = |status: &mut PodStatus| {
        status.message = Some("old".into());
        status.host_ip = Some("10.1.0.1".into());
        status.resize = None;
        status.container_statuses.as_mut().unwrap()[0].ready = true;
        let mut conditions = status.conditions.iter_mut().flatten();
        conditions.find(|it| it.type_ == "PodResizePending").unwrap().status = "True".into();
    };
    let before = world.status("pod").await;
    pod.update(edit).unwrap().await.unwrap();
    assert_eq!(world.kinds(), []);

    let theirs = json!({
        "message": "theirs", "resize": "Proposed",
        "hostIP": "10.1.0.2", "hostIPs": [{"ip": "10.1.0.2"}, {"$patch": "replace"}],
        "containerStatuses": [container("app", up(), false)],
        "conditions": [condition("PodResizePending", false)],
    });
    world.patch_status("pod", theirs).await;
    world.settle(&writer).await;
    let after = world.status("pod").await;
    for field in ["message", "resize", "hostIP", "containerStatuses"] {
        assert_eq!(after[field], before[field], "{field}");
    }
    assert_eq!(condition_of(&after, "PodResizePending")["status"], "True");
}

async fn an_update_after_a_publish_takes_what_the_status_only_happened_to_show(world: World) {
    let (writer, pod) = world.published(json!({}), running(true)).await;
    world.patch_status("pod", json!({"podIP": "10.0.0.1"})).await;
    world.settle(&writer).await;
    pod.update(|status| status.pod_ip = Some("10.0.0.1".into())).unwrap().await.unwrap();
    world.patch_status("pod", json!({"podIP": null, "podIPs": null})).await;
    world.settle(&writer).await;
    assert_eq!(world.status("pod").await["podIP"], "10.0.0.1");
}

async fn a_readiness_condition_that_only_the_server_has_can_be_removed(world: World) {
    let (_writer, pod) = restarted(&world).await;
    pod.remove_condition("Ready").unwrap().await.unwrap();
    assert!(condition_of(&world.status("pod").await, "Ready").is_null());
    pod.report([seen("app", up())]).unwrap().await.unwrap();
    assert!(is_ready(&world.status("pod").await));
}

async fn a_sandbox_condition_that_is_set_is_stored(world: World) {
    const SANDBOX: &str = "PodReadyToStartContainers";
    let (_writer, pod) = after_an_agent_that_reported(&world, json!({}), [seen("app", up())]).await;
    pod.report([seen("app", exit(1))]).unwrap().await.unwrap();
    let lost = merged(condition(SANDBOX, false), json!({"reason": "NoNetwork"}));
    pod.set_condition(typed(lost)).unwrap().await.unwrap();
    let status = world.status("pod").await;
    let stored = condition_of(&status, SANDBOX);
    assert_eq!([&stored["status"], &stored["reason"]], ["False", "NoNetwork"]);
}
