//! A mirror pod gets one write at a time, at a bounded rate, however many tracked pods lead to it.

use crate::support::*;
use k8s_openapi::api::core::v1::Pod;
use podstatus::{Error, Obstacle, PodHandle, Writer};
use serde_json::{Value, json};
use tokio::time::sleep;

pub(super) fn mirror() -> Value {
    json!({"metadata": {"annotations": {"kubernetes.io/config.mirror": "hash"}}})
}

pub(super) fn manifest(world: &World, uid: &str) -> Pod {
    let metadata = json!({"namespace": world.namespace, "uid": uid});
    typed(pod_json("pod", json!({"metadata": metadata, "spec": {"nodeName": world.node}})))
}

/// Whether the pod is held up by something other than a missing mirror, since it has one.
pub(super) fn names_an_obstacle(pod: &PodHandle) -> bool {
    let state = pod.confirmed();
    println!("{state:?}");
    matches!(state, Err(Error::Pending(Some(obstacle))) if obstacle != Obstacle::NoMirror)
}

/// As when its namespace was finalized by force.
#[tokio::test(start_paused = true)]
async fn a_mirror_that_reads_find_and_writes_do_not_backs_off() {
    let not_found = |kind: &str, name: &str| {
        let message = format!("{kind} {name:?} not found");
        json!({"code": 404, "reason": "NotFound", "message": message, "details": {"kind": kind, "name": name}})
    };
    let mut bounds = Bounds::default();
    for answer in [not_found("namespaces", "default"), not_found("pods", "pod")] {
        let node = BusyNode::start();
        node.world.create("pod", mirror()).await;
        let body = merged(json!({"kind": "Status"}), answer.clone()).to_string();
        node.world.proxy.set(move |sent| {
            if sent.is_write() {
                Fault::After(ROUND_TRIP, Box::new(Fault::answer(404, body.clone())))
            } else {
                Fault::None
            }
        });
        let pod = node.writer.track_static(&manifest(&node.world, "local")).unwrap();
        let ticket = pod.publish(running(true)).unwrap();
        let case = &answer["message"];
        bounds.at_most(
            format!("{case}: requests in 10 s"),
            node.requests_in(seconds(10)).await,
            20,
        );
        let later = node.requests_in(seconds(60)).await;
        bounds.at_most(format!("{case}: requests in the next minute"), later, 20);
        if answer["details"]["kind"] == "namespaces" {
            bounds.at_most("unnamed obstacles", usize::from(!names_an_obstacle(&pod)), 0);
        }
        node.world.proxy.heal();
        bounds.at_most(
            format!("{case}: wait once it ends"),
            wait_for([ticket]).await,
            LONGEST_BACKOFF + seconds(1),
        );
    }
    bounds.check();
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_changes_hands_during_a_write_has_one_in_flight() {
    type Track = fn(&World, &Writer, &Pod) -> PodHandle;
    let old_static: Track = |world, writer, _| writer.track_static(&manifest(world, "a")).unwrap();
    let new_static: Track = |world, writer, _| writer.track_static(&manifest(world, "b")).unwrap();
    let ordinary: Track = |_, writer, pod| writer.track(pod).unwrap();
    let cases = [
        ("a static pod is replaced", old_static, false, new_static),
        ("a static pod is forgotten and replaced", old_static, true, new_static),
        ("a static pod is forgotten and tracked again", old_static, true, old_static),
        ("a static pod takes over its tracked mirror", ordinary, false, new_static),
        ("a static pod is forgotten and its mirror tracked", old_static, true, ordinary),
        ("a pod is forgotten and tracked again", ordinary, true, ordinary),
    ];
    let mut bounds = Bounds::default();
    for (case, first, forgets, second) in cases {
        let BusyNode { world, writer } = BusyNode::start();
        let on_server = world.create("pod", mirror()).await;
        world
            .proxy
            .set(|sent| if sent.is_write() { Fault::RoundTrip(seconds(2)) } else { Fault::None });
        let old = first(&world, &writer, &on_server);
        old.publish(running(false).saying("old")).unwrap();
        until(async || world.requests().iter().any(Sent::is_write)).await;
        if forgets {
            old.forget();
        }
        let new = second(&world, &writer, &on_server);
        let wait = wait_for([new.publish(running(true).saying("new")).unwrap()]).await;
        sleep(seconds(10)).await;
        assert_eq!(world.status("pod").await["message"], "new", "{case}");
        bounds.at_most(format!("{case}: overlapping writes"), world.proxy.overlaps(), 0);
        bounds.at_most(format!("{case}: wait"), wait, seconds(7));
    }
    bounds.check();
}

/// Pods that are ending alternate with the rest, so a pod that wrongly counted as ending would go second.
#[tokio::test(start_paused = true)]
async fn a_static_pod_whose_mirror_was_deleted_is_ranked_as_before() {
    let node = BusyNode::start_with(|config| config.max_in_flight(1));
    let others = node.unready("default", "other", 5).await;
    node.world.create("pod", mirror()).await;
    let pod = node.writer.track_static(&manifest(&node.world, "local")).unwrap();
    pod.publish(running(false)).unwrap().await.unwrap();
    for grace_seconds in [30, 0] {
        node.world.delete("pod", grace_seconds).await;
        sleep(seconds(1)).await;
    }
    node.world.create("pod", mirror()).await;
    sleep(seconds(1)).await;
    node.world.proxy.clear_log();
    wait_for(publish_all(&[others, vec![pod]].concat(), &running(true))).await;
    assert_eq!(node.world.requests().last().unwrap().pod, "pod");
}
