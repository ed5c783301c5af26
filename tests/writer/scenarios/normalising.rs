//! Normalising and comparing: the one form that is sent, and when there is nothing to send.

use super::common::{listed, resize};
use crate::support::*;
use podstatus::status::Report;
use serde_json::{Value, json};
use std::time::Duration;

scenarios![
    times_are_cut_to_whole_seconds,
    termination_messages_share_twelve_kibibytes,
    containers_are_sorted_and_init_containers_follow_the_spec,
    addresses_are_filled_in_and_repeats_are_folded,
    omitted_containers_and_addresses_keep_their_last_values,
    statuses_are_compared_by_meaning,
    x_y_x_ends_at_x_though_the_watch_lags,
    nothing_is_suppressed_after_an_unknown_outcome,
    a_write_can_be_forced_and_suppression_turned_off,
    a_probe_time_alone_is_no_change,
    two_requests_of_one_claim_are_stored,
    the_first_address_of_each_family_is_written_in_canonical_form,
    the_order_of_devices_is_no_change,
];

fn names(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|container| container["name"].as_str().unwrap()).collect()
}

fn addresses(ips: &[&str]) -> Value {
    ips.iter().map(|ip| json!({"ip": ip})).collect()
}

async fn times_are_cut_to_whole_seconds(world: World) {
    let (_writer, pod) =
        world.tracked(json!({"spec": {"initContainers": [spec_of("init")]}})).await;
    for fraction in ["25", "75"] {
        let time = format!("2020-01-01T00:00:01.{fraction}Z");
        let earlier = json!({"lastState": {"terminated": {"exitCode": 1, "startedAt": time, "finishedAt": time}}});
        let status = |name| {
            merged(container(name, json!({"running": {"startedAt": time}}), true), earlier.clone())
        };
        let all = json!({"startTime": time, "containerStatuses": [status("app")], "initContainerStatuses": [status("init")]});
        pod.publish(typed(all)).unwrap().await.unwrap();
    }
    assert_eq!(world.kinds(), [usual_write()]);
    let read_back = pod.status().init_container_statuses.unwrap().remove(0);
    assert_eq!(
        read_back
            .last_state
            .unwrap()
            .terminated
            .unwrap()
            .finished_at
            .unwrap()
            .0
            .subsec_nanosecond(),
        0
    );
}

async fn termination_messages_share_twelve_kibibytes(world: World) {
    let spec = json!({"spec": {"initContainers": (["a", "b", "c", "d"].map(spec_of))}});
    let state = json!({"terminated": {"exitCode": 1, "message": "é".repeat(4000)}});
    let _pod = world.published(spec, status("Running", state, false)).await;
    // A fifth of 12288 is 2457, which falls inside a character.
    assert_eq!(
        world.status("pod").await["containerStatuses"][0]["state"]["terminated"]["message"],
        "é".repeat(1228)
    );
}

async fn containers_are_sorted_and_init_containers_follow_the_spec(world: World) {
    let spec = json!({"spec": {"containers": (["b", "a"].map(spec_of)), "initContainers": (["z", "y"].map(spec_of))}});
    let all = |names: [&str; 2]| names.map(|name| container(name, waiting(), false));
    let status =
        json!({"containerStatuses": all(["b", "a"]), "initContainerStatuses": all(["y", "z"])});
    let _pod = world.published(spec, typed(status)).await;
    let stored = world.status("pod").await;
    assert_eq!(
        [names(&stored["containerStatuses"]), names(&stored["initContainerStatuses"])],
        [["a", "b"], ["z", "y"]]
    );
}

async fn addresses_are_filled_in_and_repeats_are_folded(world: World) {
    let first = json!({"podIPs": addresses(&["10.0.0.1", "fd00::1", "10.0.0.1"]), "hostIPs": addresses(&["10.1.0.1"])});
    let (_writer, pod) =
        world.published(json!({}), running(false).with(first).plus(condition("Ready", true))).await;
    let stored = world.status("pod").await;
    assert_eq!([&stored["podIP"], &stored["hostIP"]], ["10.0.0.1", "10.1.0.1"]);
    assert_eq!(stored["podIPs"], addresses(&["10.0.0.1", "fd00::1"]));
    assert!(is_ready(&stored));

    pod.publish(running(true).with(json!({"podIP": "10.0.0.2", "hostIP": "10.1.0.2"})))
        .unwrap()
        .await
        .unwrap();
    let stored = world.status("pod").await;
    assert_eq!(
        [&stored["podIPs"], &stored["hostIPs"]],
        [&addresses(&["10.0.0.2"]), &addresses(&["10.1.0.2"])]
    );
    assert_eq!(world.kinds().len(), 1);
}

async fn omitted_containers_and_addresses_keep_their_last_values(world: World) {
    let (writer, pod) = world.tracked(json!({})).await;
    pod.publish(running(true).with(json!({"podIP": "10.0.0.1", "hostIP": "10.1.0.1"}))).unwrap();
    pod.publish(typed(json!({"message": "coalesced"}))).unwrap().await.unwrap();
    drop(writer);

    let writer = world.writer();
    let pod = writer.track(&world.pods.get("pod").await.unwrap()).unwrap();
    pod.publish(typed(json!({"message": "restarted"}))).unwrap().await.unwrap();
    let stored = world.status("pod").await;
    assert_eq!(
        [&stored["phase"], &stored["podIP"], &stored["hostIP"]],
        ["Running", "10.0.0.1", "10.1.0.1"]
    );
    assert_eq!(names(&stored["containerStatuses"]), ["app"]);

    pod.publish(typed(json!({"podIPs": [], "hostIPs": []}))).unwrap();
    pod.publish(typed(json!({}))).unwrap().await.unwrap();
    let stored = world.status("pod").await;
    assert!(
        ["podIP", "podIPs", "hostIP", "hostIPs"].iter().all(|field| stored[field].is_null()),
        "{stored}"
    );
}

async fn statuses_are_compared_by_meaning(world: World) {
    let app = |extra| json!({"containerStatuses": [merged(container("app", up(), true), extra)]});
    let resources =
        |cpu, memory| json!({"resources": {"requests": {"cpu": cpu, "memory": memory}}});
    let (writer, pod) =
        world.published(json!({}), running(true).with(app(resources("1000m", "1024Mi")))).await;
    world.patch_status("pod", json!({"conditions": [condition("example.com/theirs", true)]})).await;

    let respelled = merged(
        resources("1", "1Gi"),
        json!({"lastState": {}, "volumeMounts": [], "allocatedResources": {}}),
    );
    let mut same =
        running(true).with(app(respelled)).with(json!({"reason": "", "initContainerStatuses": []}));
    same.conditions.as_mut().unwrap().reverse();
    pod.publish(same).unwrap();
    world.settle(&writer).await;
    assert_eq!(world.kinds(), []);

    let mut stateless = running(true).with(app(resources("1", "1Gi")));
    stateless.container_statuses.as_mut().unwrap()[0].state = Some(Default::default());
    pod.publish(stateless).unwrap().await.unwrap();
    assert_eq!(world.kinds(), [usual_write()]);
}

async fn x_y_x_ends_at_x_though_the_watch_lags(world: World) {
    let (writer, pod) = world.published(json!({}), running(true).saying("X")).await;
    world.settle(&writer).await;
    world.proxy.lag_events(Duration::from_secs(4));
    for message in ["Y", "X"] {
        pod.publish(running(true).saying(message)).unwrap().await.unwrap();
        assert_eq!(world.status("pod").await["message"], message);
    }
    world.proxy.lag_events(Duration::ZERO);
    world.settle(&writer).await;
    assert_eq!(world.kinds(), [usual_write(); 2]);
}

async fn nothing_is_suppressed_after_an_unknown_outcome(world: World) {
    let (_writer, pod) = world.published(json!({}), running(true).saying("X")).await;
    world.proxy.hold_events(true);
    let mut first = Some(Fault::LoseAnswer);
    world.proxy.set(move |_| first.take().unwrap_or(Fault::LoseRequest));
    pod.publish(running(true).saying("Y")).unwrap();
    until(async || world.status("pod").await["message"] == "Y").await;
    let ticket = pod.publish(running(true).saying("X")).unwrap();
    world.proxy.heal();
    ticket.await.unwrap();
    assert_eq!(world.status("pod").await["message"], "X");
}

async fn a_write_can_be_forced_and_suppression_turned_off(world: World) {
    let (writer, pod) = world.published(json!({}), running(true)).await;
    pod.force();
    pod.publish(running(true)).unwrap().await.unwrap();
    world.settle(&writer).await;
    assert_eq!(world.kinds(), [usual_write()]);
    drop(writer);

    let writer = world.start(world.config().suppress_unchanged(false));
    let pod = writer.track(&world.pods.get("pod").await.unwrap()).unwrap();
    for _ in 0..2 {
        pod.publish(running(true)).unwrap().await.unwrap();
    }
    world.settle(&writer).await;
    assert_eq!(world.kinds(), [usual_write(); 3]);
}

async fn a_probe_time_alone_is_no_change(world: World) {
    let probed = |time: Value| {
        running(true).plus(merged(resize("Deferred"), json!({"lastProbeTime": time})))
    };
    let (writer, pod) = world.published(json!({}), probed(json!("2020-01-01T00:00:00Z"))).await;
    for time in [json!("2021-01-01T00:00:00Z"), Value::Null] {
        pod.publish(probed(time)).unwrap().await.unwrap();
    }
    world.settle(&writer).await;
    assert_eq!(world.kinds(), []);
}

async fn two_requests_of_one_claim_are_stored(world: World) {
    let claims = json!([{"name": "gpu", "request": "a"}, {"name": "gpu", "request": "b"}]);
    let (writer, pod) = world.tracked(json!({})).await;
    for ready in [false, true] {
        let app = merged(container("app", up(), ready), json!({"resources": {"claims": claims}}));
        pod.publish(running(ready).with(json!({"containerStatuses": [app]})))
            .unwrap()
            .await
            .unwrap();
    }
    let stored = world.status("pod").await;
    assert!(is_ready(&stored));
    assert!(world.minor < 34 || stored["containerStatuses"][0]["resources"]["claims"] == claims);
    assert_eq!(writer.stats().requests.refused, 0);
}

async fn the_first_address_of_each_family_is_written_in_canonical_form(world: World) {
    let cases: [(&[&str], &[&str]); 5] = [
        (&["10.0.0.5", "10.0.1.5"], &["10.0.0.5"]),
        (&["FD00:0:0::01", "fd00::2", "10.0.0.5", "10.0.1.5"], &["fd00::1", "10.0.0.5"]),
        (&["::ffff:10.0.0.5", "10.0.1.5"], &["10.0.0.5"]),
        (&["010.000.000.009"], &["10.0.0.9"]),
        (&["fe80::1%eth0", "10.0.0.5"], &["10.0.0.5"]),
    ];
    let writer = world.writer();
    for (number, (given, tidy)) in cases.into_iter().enumerate() {
        let [reported, published] = ["reported", "published"].map(|it| format!("{it}-{number}"));
        let pod = writer.track(&world.create(&reported, json!({})).await).unwrap();
        let report =
            Report::new([seen("app", up())]).pod_ips(given.to_vec()).host_ips(given.to_vec());
        pod.report(report).unwrap().await.unwrap();
        let pod = writer.track(&world.create(&published, json!({})).await).unwrap();
        let addresses =
            json!({"podIP": given[0], "podIPs": listed(given), "hostIPs": listed(given)});
        pod.publish(running(true).with(addresses)).unwrap().await.unwrap();

        for name in [reported, published] {
            let stored = world.status(&name).await;
            assert_eq!([&stored["podIP"], &stored["hostIP"]], [tidy[0]; 2], "{name}");
            assert_eq!([&stored["podIPs"], &stored["hostIPs"]], [&listed(tidy); 2], "{name}");
        }
    }
}

async fn the_order_of_devices_is_no_change(world: World) {
    const KINDS: [&str; 2] = ["example.com/fpga", "example.com/gpu"];
    let with_devices = |turn: usize| {
        let mut devices = ["a", "b", "c"].map(|id| json!({"resourceID": id, "health": "Healthy"}));
        devices.rotate_left(turn % 3);
        let mut kinds = KINDS.map(|name| json!({"name": name, "resources": devices}));
        kinds.rotate_left(turn % 2);
        json!([merged(container("app", up(), true), json!({"allocatedResourcesStatus": kinds}))])
    };
    let status = |turn| running(true).with(json!({"containerStatuses": with_devices(turn)}));
    let limits = json!({"resources": {"limits": {KINDS[0]: "3", KINDS[1]: "3"}}});
    let spec = json!({"spec": {"containers": [merged(spec_of("app"), limits)]}});
    let (writer, pod) = world.published(spec, status(1)).await;
    for turn in 2..6 {
        pod.publish(status(turn)).unwrap().await.unwrap();
    }
    assert_eq!(world.kinds(), []);

    // Nor is it one if the server has them from an earlier writer.
    world.patch_status("pod", json!({"containerStatuses": with_devices(5)})).await;
    world.settle(&writer).await;
    assert_eq!(world.kinds(), []);
}
