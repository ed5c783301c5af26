//! What the kubelet tidies before it writes.

use crate::support::*;
use podstatus::status::{Report, Sandbox};
use serde_json::{Value, json};

scenarios![
    the_first_address_of_each_family_is_written_in_canonical_form,
    a_pod_on_the_hosts_network_has_the_hosts_addresses,
    the_order_of_devices_is_no_change,
];

fn listed(addresses: &[&str]) -> Value {
    addresses.iter().map(|ip| json!({"ip": ip})).collect()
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

async fn a_pod_on_the_hosts_network_has_the_hosts_addresses(world: World) {
    let (writer, pod) = world.tracked(json!({"spec": {"hostNetwork": true}})).await;
    for addresses in [&["10.1.0.1"][..], &["10.1.0.1", "fd01::1"]] {
        let report = Report::new([seen("app", up())]).host_ips(addresses.to_vec());
        pod.report(report).unwrap().await.unwrap();
        assert_eq!(world.status("pod").await["podIPs"], listed(addresses));
    }
    // They were never the sandbox's, so they do not go with it.
    pod.report(Report::new([seen("app", exit(0))]).sandbox(Sandbox::NotReady)).unwrap();
    pod.finish().await.unwrap();
    world.settle(&writer).await;
    assert_eq!(world.status("pod").await["podIP"], "10.1.0.1");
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
