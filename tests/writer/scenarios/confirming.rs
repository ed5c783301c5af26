//! A ticket or a shutdown that says "stored" means it.

use crate::support::*;
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use podstatus::{Error, PodHandle, Writer};
use serde_json::{Value, json};

scenarios![
    an_update_clears_what_the_writer_has_not_read_yet,
    an_update_clears_what_arrives_while_it_edits,
    an_update_of_a_container_that_is_not_read_yet_is_refused,
    what_an_update_set_is_repaired_even_if_the_server_had_it_already,
    an_update_after_a_publish_takes_what_the_status_only_happened_to_show,
    a_readiness_condition_that_only_the_server_has_can_be_removed,
    what_an_update_left_alone_is_not_repaired,
    shutdown_names_a_pod_whose_phase_is_held,
];

/// Has an earlier writer store a status. Returns the pod as it was before that.
async fn left_by_an_earlier_agent(world: &World) -> Pod {
    let created = world.create("pod", json!({})).await;
    let more = json!({"reason": "Old", "podIP": "10.0.0.1", "hostIP": "10.1.0.1"});
    let status = running(true).saying("old").with(more).plus(condition("PodResizePending", true));
    let writer = world.writer();
    writer.track(&created).unwrap().publish(status).unwrap().await.unwrap();
    created
}

/// A new agent's writer, which has read the pod.
async fn restarted(world: &World) -> (Writer, PodHandle) {
    let created = left_by_an_earlier_agent(world).await;
    let writer = world.writer();
    let pod = writer.track(&created).unwrap();
    world.settle(&writer).await;
    world.proxy.clear_log();
    (writer, pod)
}

fn drop_the_resize(status: &mut PodStatus) {
    status.conditions.iter_mut().for_each(|all| all.retain(|it| it.type_ != "PodResizePending"));
}

async fn an_update_clears_what_the_writer_has_not_read_yet(world: World) {
    let created = left_by_an_earlier_agent(&world).await;
    type Edit = fn(&mut PodStatus);
    let edits: [(Edit, Value); 4] = [
        (|status| status.message = None, json!({"message": null})),
        (|status| drop(status.reason.take()), json!({"reason": null})),
        (|status| status.pod_ip = None, json!({"podIP": null, "podIPs": null})),
        (|status| status.host_ips = None, json!({"hostIP": null, "hostIPs": null})),
    ];
    for (edit, change) in edits {
        let (before, writer) = (world.status("pod").await, world.fed_writer());
        writer.track(&created).unwrap().update(edit).unwrap().await.unwrap();
        assert_eq!(world.status("pod").await, merged(before, change));
    }
    let writer = world.fed_writer();
    writer.track(&created).unwrap().update(drop_the_resize).unwrap().await.unwrap();
    let stored = world.status("pod").await;
    assert!(condition_of(&stored, "PodResizePending").is_null() && is_ready(&stored));
}

async fn an_update_clears_what_arrives_while_it_edits(world: World) {
    let created = left_by_an_earlier_agent(&world).await;
    let (writer, copy) = (world.fed_writer(), world.pods.get("pod").await.unwrap());
    let (pod, mut feed) = (writer.track(&created).unwrap(), writer.feed());
    let edit = |status: &mut PodStatus| {
        feed.apply(&copy);
        status.message = None;
    };
    pod.update(edit).unwrap().await.unwrap();
    assert!(world.status("pod").await["message"].is_null());
}

async fn an_update_of_a_container_that_is_not_read_yet_is_refused(world: World) {
    let created = left_by_an_earlier_agent(&world).await;
    let writer = world.fed_writer();
    let pod = writer.track(&created).unwrap();
    let unready = |status: &mut PodStatus| {
        status.container_statuses.iter_mut().flatten().for_each(|it| it.ready = false);
    };
    assert!(matches!(pod.update(unready), Err(Error::Refused(_))));
    assert_eq!(writer.flush(PATIENCE).await, []);
    pod.update(unready).unwrap().await.unwrap();
    assert_eq!(world.status("pod").await["containerStatuses"][0]["ready"], false);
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

async fn what_an_update_left_alone_is_not_repaired(world: World) {
    let (writer, pod) = restarted(&world).await;
    pod.update(|status| status.message.as_mut().unwrap().push('!')).unwrap().await.unwrap();
    let theirs = json!({"reason": "Theirs", "conditions": [condition("PodResizePending", false)]});
    world.patch_status("pod", theirs).await;
    world.settle(&writer).await;
    let stored = world.status("pod").await;
    assert_eq!([&stored["message"], &stored["reason"]], ["old!", "Theirs"]);
    assert_eq!(world.kinds(), [usual_write()]);
}

async fn shutdown_names_a_pod_whose_phase_is_held(world: World) {
    let (writer, pod) = world.published(never(), running(true)).await;
    let stopped = writer.track(&world.create("stopped", never()).await).unwrap();
    stopped.publish(running(true)).unwrap();
    for pod in [&pod, &stopped] {
        pod.evict("Terminated", "the node shuts down").unwrap().await.unwrap();
    }
    stopped.publish(exited(143)).unwrap();
    let left = writer.shutdown(PATIENCE).await;
    assert_eq!(left.iter().map(|left| &left.pod).collect::<Vec<_>>(), [pod.id()]);
    assert!(left[0].to_string().contains(r#"phase Failed is held back while ["app"] run"#));
}
