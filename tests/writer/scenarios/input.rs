//! Statuses, pods and text that are odd or wrong.

use crate::support::*;
use k8s_openapi::api::core::v1::PodStatus;
use k8s_openapi::jiff::Timestamp;
use podstatus::status::MAX_STATUS_BYTES;
use podstatus::{Error, Refusal};
use serde_json::json;

scenarios![
    every_unicode_scalar_value_arrives_intact,
    names_cannot_alter_the_request,
    a_pod_without_identity_or_on_another_node_is_not_tracked,
    an_oversized_status_is_refused_at_once_and_the_largest_lands,
    an_eviction_with_a_huge_message_is_cut_and_ends_the_pod,
    a_container_that_the_spec_lacks_is_left_out,
    nothing_that_the_server_rejects_is_retried,
    fields_that_the_server_lacks_are_left_out,
    a_time_beyond_our_calendar_does_not_block_the_pod,
];

async fn every_unicode_scalar_value_arrives_intact(world: World) {
    let (_writer, pod) = world.tracked(json!({})).await;
    let all: Vec<_> = ('\0'..=char::MAX).collect();
    let (basic, astral) = all.split_at(all.partition_point(|c| c.len_utf16() == 1));
    let spaced = basic.iter().flat_map(|c| [' ', *c, ' ']).collect::<String>();
    let texts = [spaced, basic.iter().collect()]
        .into_iter()
        .chain(astral.chunks(220_000).map(String::from_iter));
    for text in texts {
        pod.publish(running(true).saying(&text)).unwrap().await.unwrap();
        assert!(world.status("pod").await["message"] == text);
    }
    let hostile = " \u{85} \u{2028} \u{7f}\u{feff}😀<&> \u{8}\u{c}\u{1}/ \"\\ ";
    for ip in ["10.0.0.1", "10.0.0.2"] {
        pod.publish(running(true).with(json!({"podIP": ip})).saying(format!("{hostile}{ip}")))
            .unwrap()
            .await
            .unwrap();
        assert_eq!(world.status("pod").await["message"], format!("{hostile}{ip}"));
    }
    assert_eq!(world.events(), []);
}

async fn names_cannot_alter_the_request(world: World) {
    let victim = world.create("victim", json!({})).await;
    let writer = world.start(world.config().field_manager("a b&force=false#é"));
    let named = |name: &str| {
        typed(pod_json(name, json!({"metadata": {"uid": name, "namespace": world.namespace}})))
    };
    for name in ["..", "victim/status", "victim%2Fstatus", "", "victim?x=", "victim#", "a,b=c", "é"]
    {
        assert!(
            matches!(
                writer.track(&named(name)),
                Err(Error::InvalidPod { field: "metadata.name", .. })
            ),
            "{name}"
        );
    }
    writer.track(&victim).unwrap().publish(running(true)).unwrap().await.unwrap();
    assert!(
        world
            .requests()
            .pop()
            .unwrap()
            .uri
            .contains(&format!("?fieldManager=a%20b%26force%3Dfalse%23%C3%A9&{}", usual_option()))
    );
}

async fn a_pod_without_identity_or_on_another_node_is_not_tracked(world: World) {
    let writer = world.writer();
    let track = |changes| writer.track(&typed(pod_json("pod", changes))).unwrap_err();
    assert!(matches!(track(json!({})), Error::InvalidPod { field: "metadata.uid", .. }));
    assert!(matches!(
        track(json!({"metadata": {"uid": "1", "name": null}})),
        Error::InvalidPod { field: "metadata.name", .. }
    ));
    assert!(matches!(
        track(json!({"metadata": {"uid": "1", "namespace": "a/b"}})),
        Error::InvalidPod { field: "metadata.namespace", .. }
    ));
    assert!(matches!(
        track(json!({"metadata": {"uid": "1"}, "spec": {"nodeName": "other"}})),
        Error::OtherNode { .. }
    ));
}

async fn an_oversized_status_is_refused_at_once_and_the_largest_lands(world: World) {
    let (_writer, pod) = world.tracked(json!({})).await;
    let ticket = pod.publish(running(true).saying("x".repeat(MAX_STATUS_BYTES - 200))).unwrap();
    let huge = "x".repeat(MAX_STATUS_BYTES);
    for status in [
        running(true).saying(&huge),
        running(true).with(json!({"containerStatuses": [merged(container("app", up(), true), json!({"image": huge}))]})),
    ] {
        assert!(matches!(pod.publish(status), Err(Error::Refused(Refusal::TooLarge { .. }))));
    }
    ticket.await.unwrap();
    assert!(is_ready(&world.status("pod").await));
    let waits = pod.publish(status("Pending", json!({"waiting": {"message": huge}}), false));
    assert!(matches!(waits, Err(Error::Refused(Refusal::TooLarge { .. }))));
}

async fn nothing_that_the_server_rejects_is_retried(world: World) {
    let (_writer, pod) =
        world.published(json!({}), running(false).with(json!({"podIP": "10.0.0.1"}))).await;
    let app = |extra| json!({"containerStatuses": [merged(container("app", up(), true), extra)]});
    let mut before_the_calendar = running(true);
    before_the_calendar.conditions.as_mut().unwrap()[0].last_probe_time =
        Some(Timestamp::MIN.into());
    let cases = [
        running(true).with(app(json!({"allocatedResources": {"cpu": "lots"}}))),
        running(true).with(json!({"hostIPs": [{"ip": "nonsense"}]})),
        running(true).saying("\u{1}".repeat(900_000)),
        before_the_calendar,
    ];
    for (number, status) in cases.into_iter().enumerate() {
        // A new address goes by patch.
        let moved = PodStatus { pod_ip: Some("10.0.0.2".into()), ..status.clone() };
        for status in [status, moved] {
            world.proxy.clear_log();
            let answer = pod.publish(status).unwrap().await;
            assert!(matches!(answer, Err(Error::Refused(_))), "case {number}: {answer:?}");
            assert!(world.kinds().len() <= 2, "case {number}: {:?}", world.kinds());
            pod.publish(running(false).with(json!({"podIP": "10.0.0.1", "hostIPs": []})))
                .unwrap()
                .await
                .unwrap();
        }
    }
}

/// The stand-in knows every field, so there this shows only that nothing is dropped without need.
async fn fields_that_the_server_lacks_are_left_out(world: World) {
    let newest = |message| {
        let mut status = running(true).saying(message).with(json!({
            "observedGeneration": 1,
            "allocatedResources": {"cpu": "1"},
            "containerStatuses": [merged(container("app", up(), true), json!({"stopSignal": "SIGTERM"}))],
        }));
        for condition in status.conditions.iter_mut().flatten() {
            condition.observed_generation = Some(1);
        }
        status
    };
    let (writer, pod) = world.published(json!({}), newest("first")).await;
    for message in ["second", "second"] {
        pod.publish(newest(message)).unwrap().await.unwrap();
    }
    world.settle(&writer).await;
    let status = world.status("pod").await;
    assert!(is_ready(&status) && status["message"] == "second");
    assert_eq!(status["observedGeneration"].is_null(), world.minor < 33);
    assert_eq!(status["allocatedResources"].is_null(), world.stand_in.is_none());
    assert_eq!(world.kinds(), [usual_write()]);
}

async fn a_time_beyond_our_calendar_does_not_block_the_pod(world: World) {
    let (_writer, pod) = world.published(json!({}), running(false)).await;
    let theirs = json!({"type": "example.com/theirs", "status": "True", "lastTransitionTime": "9999-12-31T23:59:59Z"});
    // Its answer does not parse as a typed pod either.
    let patch = kube::api::Patch::Strategic(json!({"status": {"conditions": [theirs]}}));
    assert!(world.pods.patch_status("pod", &Default::default(), &patch).await.is_err());
    pod.publish(running(true)).unwrap().await.unwrap();
}

async fn an_eviction_with_a_huge_message_is_cut_and_ends_the_pod(world: World) {
    let writer = world.writer();
    for (name, bytes) in [("large", 800 << 10), ("larger", 2 * MAX_STATUS_BYTES)] {
        let pod = writer.track(&world.create(name, json!({})).await).unwrap();
        pod.evict("Evicted", &"é".repeat(bytes / 2)).unwrap().await.unwrap();
        let stored = world.status(name).await;
        assert_eq!([&stored["phase"], &stored["message"]], ["Failed", &"é".repeat(16 << 10)]);
        assert!(stored.to_string().len() < 100 << 10);
    }
}

/// As when a virtual kubelet's host cluster injects a sidecar.
async fn a_container_that_the_spec_lacks_is_left_out(world: World) {
    let (_writer, pod) = world.tracked(json!({})).await;
    let injected = json!({
        "containerStatuses": [container("app", up(), true), container("proxy", up(), true)],
        "initContainerStatuses": [container("proxy-init", exit(0), true)],
    });
    pod.publish(running(true).with(injected)).unwrap().await.unwrap();
    let stored = world.status("pod").await;
    assert_eq!(stored["containerStatuses"].as_array().unwrap().len(), 1);
    assert!(stored["initContainerStatuses"].is_null() && is_ready(&stored));
}
