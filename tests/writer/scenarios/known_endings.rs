//! An ending says only what is known.

use crate::support::*;
use k8s_openapi::api::core::v1::ContainerStatus;
use podstatus::status::Report;
use serde_json::{Value, json};

scenarios![
    the_words_of_a_published_pod_that_finish_ended_are_repaired,
    an_eviction_leaves_a_stored_ending_alone,
    an_eviction_leaves_an_ending_alone_that_is_not_written_yet,
    an_eviction_before_the_servers_copy_leaves_its_ending_alone,
    an_evictions_own_ending_is_repaired,
    a_pod_that_was_not_admitted_has_no_exit,
    a_container_that_never_ran_has_no_exit,
    a_container_in_back_off_ends_with_its_last_exit,
    an_exit_that_an_earlier_agent_assumed_stands,
];

fn backing_off() -> Value {
    json!({"waiting": {"reason": "CrashLoopBackOff"}})
}

fn is_disrupted(status: &Value) -> bool {
    condition_of(status, "DisruptionTarget")["status"] == "True"
}

async fn an_eviction_leaves_a_stored_ending_alone(world: World) {
    let (writer, pod) = world.tracked(never()).await;
    pod.report([seen("app", exit(3))]).unwrap().await.unwrap();
    let ended = world.status("pod").await;
    pod.evict("Terminated", "the node shuts down").unwrap().await.unwrap();
    assert_eq!(world.status("pod").await, ended);
    drop(writer);

    let writer = world.writer();
    let pod = writer.track(&world.pods.get("pod").await.unwrap()).unwrap();
    pod.fail("DeadlineExceeded", "too late").unwrap().await.unwrap();
    pod.evict("Terminated", "the node shuts down").unwrap().await.unwrap();
    assert_eq!(world.status("pod").await, ended);
}

async fn an_eviction_leaves_an_ending_alone_that_is_not_written_yet(world: World) {
    let writer = world.writer();
    for (name, reason) in [("exited", Value::Null), ("late", json!("DeadlineExceeded"))] {
        let pod = writer.track(&world.create(name, never()).await).unwrap();
        world.proxy.set(|sent| if sent.is_write() { Fault::LoseRequest } else { Fault::None });
        if let Some(reason) = reason.as_str() {
            pod.fail(reason, "too late").unwrap();
        }
        pod.report([seen("app", exit(3))]).unwrap();
        let evicted = pod.evict("Terminated", "the node shuts down").unwrap();
        world.proxy.heal();
        evicted.await.unwrap();
        let stored = world.status(name).await;
        assert_eq!([&stored["phase"], &stored["reason"]], [&json!("Failed"), &reason]);
        assert!(!is_disrupted(&stored));
    }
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

async fn an_evictions_own_ending_is_repaired(world: World) {
    let (writer, pod) = world.tracked(never()).await;
    pod.evict("Evicted", "no room").unwrap();
    pod.report([seen("app", exit(143))]).unwrap().await.unwrap();
    let undone = json!({"reason": "Other", "conditions": [condition("DisruptionTarget", false)]});
    world.patch_status("pod", undone).await;
    world.settle(&writer).await;
    let stored = world.status("pod").await;
    assert!(is_disrupted(&stored) && stored["reason"] == "Evicted", "{stored}");
}

async fn a_pod_that_was_not_admitted_has_no_exit(world: World) {
    let (writer, pod) = world.tracked(never()).await;
    pod.fail("OutOfcpu", "no room").unwrap();
    pod.finish().await.unwrap();
    let other = writer.track(&world.create("other", never()).await).unwrap();
    other.fail("OutOfcpu", "no room").unwrap();
    other.report(Report::default()).unwrap().await.unwrap();
    assert!(world.status("other").await["containerStatuses"].is_null());
    let stored = world.status("pod").await;
    assert_eq!([&stored["phase"], &stored["reason"]], ["Failed", "OutOfcpu"]);
    // `kubectl get` would show a waiting container's reason in place of the pod's.
    assert!(stored["containerStatuses"].is_null(), "{stored}");
    drop(writer);

    let writer = world.writer();
    let pod = writer.track(&world.pods.get("pod").await.unwrap()).unwrap();
    pod.report(Report::default()).unwrap();
    pod.finish().await.unwrap();
    assert!(world.status("pod").await["containerStatuses"].is_null());
}

async fn a_container_that_never_ran_has_no_exit(world: World) {
    let containers = ["app", "pulls", "unseen"].map(spec_of);
    let (_writer, pod) = world.tracked(json!({"spec": {"containers": containers}})).await;
    let pulling = json!({"waiting": {"reason": "ImagePullBackOff"}});
    pod.report([seen("app", up()), seen("pulls", pulling.clone())]).unwrap();
    pod.finish().await.unwrap();
    let stored = world.status("pod").await;
    assert_eq!(stored["phase"], "Failed");
    assert_eq!(
        [0, 1, 2].map(|at| exit_code(&stored, "containerStatuses", at)),
        [Some(137), None, None]
    );
    assert_eq!(stored["containerStatuses"][1]["state"], pulling);
}

async fn a_container_in_back_off_ends_with_its_last_exit(world: World) {
    let writer = world.writer();
    let kept = json!({"metadata": {"finalizers": ["example.com/kept"]}});
    for (name, code, phase) in
        [("a", 3, "Failed"), ("b", 0, "Succeeded"), ("published", 3, "Failed")]
    {
        let pod = writer.track(&world.create(name, kept.clone()).await).unwrap();
        let told = if name == "published" {
            let app =
                ContainerStatus { last_state: typed(exit(code)), ..seen("app", backing_off()) };
            pod.publish(running(false).with(json!({"containerStatuses": [app]})))
        } else {
            pod.report([seen("app", exit(code))]).unwrap();
            pod.report([seen("app", backing_off())])
        };
        told.unwrap().await.unwrap();
        world.delete(name, 30).await;
        pod.finish().await.unwrap();
        let stored = world.status(name).await;
        assert_eq!(stored["phase"], phase, "{name}");
        assert_eq!(exit_code(&stored, "containerStatuses", 0), Some(code.into()), "{name}");
    }
}

/// The kubelet gives such an exit to a container that never ran, and so did earlier releases.
async fn an_exit_that_an_earlier_agent_assumed_stands(world: World) {
    let (writer, pod) = world.tracked(json!({})).await;
    pod.report([seen("app", waiting())]).unwrap();
    pod.finish().await.unwrap();
    drop(writer);
    let assumed = json!({"terminated": {"exitCode": 137, "reason": "ContainerStatusUnknown"}});
    world.patch_status("pod", json!({"containerStatuses": [seen("app", assumed)]})).await;

    let writer = world.writer();
    let pod = writer.track(&world.pods.get("pod").await.unwrap()).unwrap();
    world.proxy.clear_log();
    pod.report([seen("app", waiting())]).unwrap().await.unwrap();
    pod.finish().await.unwrap();
    assert_eq!(world.kinds(), []);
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
