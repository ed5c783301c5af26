//! Who owns each part of a Node: the rows of the table in `docs/whole-node.md`.

use super::*;
use tokio::time::sleep;

scenarios!(
    a_resource_that_another_client_adds_becomes_allocatable_and_follows,
    a_reservation_that_another_client_made_stays,
    resources_that_an_earlier_process_offered_are_withdrawn,
    an_adopted_node_loses_page_sizes_and_the_devices_of_another_machine,
    a_cloud_controllers_addresses_and_labels_stay,
    dropping_a_field_that_another_client_has_set_leaves_theirs,
    a_field_that_is_changed_and_then_dropped_goes_from_a_node_with_no_managers,
    a_copy_of_the_stored_node_claims_nothing_of_others,
    network_unavailable_is_written_when_it_is_said_and_never_repaired,
    a_restarted_agent_clears_its_own_network_unavailable_and_no_one_elses,
    adoption_sets_the_kubelets_labels_and_annotations,
    a_manifest_with_no_labels_gets_hostname_os_and_architecture,
    pressure_outlasts_a_restart_until_it_is_measured,
    ready_is_the_last_condition,
    addresses_that_the_server_regroups_cost_no_write_at_a_restart,
    declared_features_are_sorted_and_folded,
);

const PORT: &str = "example.com/port";
const HOSTNAME: &str = "kubernetes.io/hostname";

async fn a_resource_that_another_client_adds_becomes_allocatable_and_follows(world: World) {
    let _node = world.registered(json!({})).await;
    // These are more changes than repairs may make in a burst, and none has to wait.
    for amount in
        ["9", "4", "9", "4", "9", "4", "9", "0"].map(Value::from).into_iter().chain([Value::Null])
    {
        world.edit_node_status(json!({"capacity": {PORT: amount}})).await;
        let follows = async || world.node_status().await["allocatable"][PORT] == amount;
        assert!(time_until(follows).await < seconds(15));
        assert_eq!(world.node_status().await["capacity"][PORT], amount);
    }
    assert_eq!(world.verbs_sent(Resource::Node), [Kind::Patch; 9]);
}

async fn a_reservation_that_another_client_made_stays(world: World) {
    let (_writer, me) = world.registered(json!({})).await;
    let storage = |amount| json!({"ephemeral-storage": amount});
    world
        .edit_node_status(json!({"capacity": storage("9Gi"), "allocatable": storage("8Gi")}))
        .await;
    edit(&me, json!({"capacity": {"cpu": "2"}})).await.unwrap();
    assert_eq!(world.node_status().await["allocatable"]["ephemeral-storage"], "8Gi");
}

async fn resources_that_an_earlier_process_offered_are_withdrawn(world: World) {
    // The server records who wrote a patched field, and nothing about one that was created.
    let created = json!({"hugepages-2Mi": "1Gi", "example.com/created": "1"});
    let (writer, me) = world.registered(json!({"status": {"capacity": created}})).await;
    edit(&me, json!({"capacity": {"example.com/patched": "1"}})).await.unwrap();
    drop(writer);
    world.edit_node_status(json!({"capacity": {PORT: "9"}})).await;

    let _node = world.registered(json!({"status": {"capacity": {"hugepages-1Gi": "2Gi"}}})).await;
    let status = world.node_status().await;
    let capacity =
        json!({"cpu": "4", "memory": "8Gi", "pods": "110", "hugepages-1Gi": "2Gi", PORT: "9"});
    assert_eq!(status["capacity"], capacity);
    assert_eq!(status["allocatable"], merged(capacity, json!({"memory": "6Gi"})));
}

async fn an_adopted_node_loses_page_sizes_and_the_devices_of_another_machine(world: World) {
    let on = |machine: &str| json!({"status": {"nodeInfo": {"machineID": machine}}});
    let theirs = json!({
        "metadata": {"labels": {"made-by": "kubelet"}},
        "status": {"capacity": {"hugepages-2Mi": "1Gi", PORT: "9"}},
    });
    world.create_node(merged(on("first"), theirs)).await;
    for (machine, ports) in [("first", "9"), ("second", "0"), ("second", "0")] {
        drop(world.registered(on(machine)).await);
        let status = world.node_status().await;
        let offered = json!({"cpu": "4", "memory": "8Gi", "pods": "110", PORT: ports});
        assert_eq!([&status["capacity"], &status["allocatable"]], [&offered; 2], "{machine}");
    }
}

async fn a_cloud_controllers_addresses_and_labels_stay(world: World) {
    let given = merged(
        in_a_cloud(),
        json!({"metadata": {"labels": {ZONE: "guessed"}}, "status": {"addresses": addresses(&["10.0.0.1"])}}),
    );
    let (writer, me) = world.registered(given.clone()).await;
    assert_eq!(world.node_status().await["addresses"], addresses(&["10.0.0.1"]));

    let clouds = addresses(&["10.9.9.9", "fd00::9"]);
    world
        .edit_node(json!({"metadata": {"labels": {ZONE: "real"}}, "spec": {"taints": null}}))
        .await;
    world.replace_addresses(&clouds).await;
    edit(&me, json!({"capacity": {"cpu": "2"}})).await.unwrap();
    drop(writer);
    let _restarted = world.registered(given).await;
    let node = world.stored_node().await;
    assert_eq!(node["status"]["addresses"], clouds);
    assert_eq!(node["metadata"]["labels"][ZONE], "real");

    world.edit_node_status(json!({"addresses": null})).await;
    until(async || world.node_status().await["addresses"] == addresses(&["10.0.0.1"])).await;
}

async fn dropping_a_field_that_another_client_has_set_leaves_theirs(world: World) {
    let named = json!({"addresses": addresses(&["10.0.0.1"]), "capacity": {PORT: "1"}, "conditions": [condition("Shared", true)]});
    let (_writer, me) = world.registered(json!({"status": named})).await;
    // Otherwise ours would be put back before the agent drops them.
    world.proxy.hold_events(true);
    world.replace_addresses(&addresses(&["10.9.9.9"])).await;
    world
        .edit_node_status(
            json!({"capacity": {PORT: "2"}, "conditions": [condition("Shared", false)]}),
        )
        .await;
    edit(&me, json!({"addresses": null, "capacity": {PORT: null}, "conditions": null}))
        .await
        .unwrap();

    let status = world.node_status().await;
    assert_eq!(status["addresses"], addresses(&["10.9.9.9"]));
    assert_eq!([&status["capacity"][PORT], &status["allocatable"][PORT]], ["2", "2"]);
    assert_eq!(condition_of(&status, "Shared")["status"], "False");
}

async fn a_field_that_is_changed_and_then_dropped_goes_from_a_node_with_no_managers(world: World) {
    world.create_node(json!({})).await;
    let (_writer, me) = world.registered(json!({"status": {"capacity": {PORT: "1"}}})).await;
    assert!(world.stored_node().await["metadata"]["managedFields"].is_null());
    world.inject_fault(|sent| sent.verb == Kind::Patch, || Fault::code(503));
    edit(&me, json!({"capacity": {PORT: "2"}}));
    let dropped = edit(&me, json!({"capacity": {PORT: null}}));
    world.proxy.heal();
    dropped.await.unwrap();
    let status = world.node_status().await;
    assert!(status["capacity"][PORT].is_null() && status["allocatable"][PORT].is_null());
}

async fn a_copy_of_the_stored_node_claims_nothing_of_others(world: World) {
    drop(world.registered(json!({})).await);
    let others = |holds: bool, volume: &str, ports: &str| {
        json!({
            "conditions": [condition("NetworkUnavailable", holds), condition("KernelDeadlock", holds)],
            "volumesAttached": [{"name": volume, "devicePath": "/dev/a"}],
            "capacity": {PORT: ports},
            "addresses": addresses(&[&format!("10.9.9.{ports}")]),
        })
    };
    world.edit_node_status(others(true, "first", "1")).await;
    world.mark_unknown().await;
    let copy = world.nodes().get(&world.node).await.unwrap();

    let writer = world.writer();
    let me = writer.register(copy).unwrap();
    me.stored().await.unwrap();
    let status = world.node_status().await;
    assert!(is_ready(&status) && !status.to_string().contains("Unknown"), "{status}");

    world.edit_node_status(others(false, "second", "2")).await;
    edit(&me, json!({"capacity": {"cpu": "2"}})).await.unwrap();
    let status = world.node_status().await;
    for type_ in ["NetworkUnavailable", "KernelDeadlock"] {
        assert_eq!(condition_of(&status, type_)["status"], "False", "{type_}");
    }
    assert_eq!([&status["volumesAttached"][0]["name"], &status["capacity"][PORT]], ["second", "2"]);
    assert_eq!(status["addresses"], addresses(&["10.9.9.2"]));
}

async fn network_unavailable_is_written_when_it_is_said_and_never_repaired(world: World) {
    let saying = |holds| json!({"conditions": [condition("NetworkUnavailable", holds)]});
    let stored =
        async || condition_of(&world.node_status().await, "NetworkUnavailable")["status"].clone();
    let (_writer, me) = world.registered(json!({"status": saying(true)})).await;
    assert_eq!(stored().await, "True");
    edit(&me, saying(false)).await.unwrap();
    assert_eq!(stored().await, "False");

    world.edit_node_status(saying(true)).await;
    edit(&me, json!({"capacity": {"cpu": "2"}})).await.unwrap();
    edit(&me, json!({"capacity": {"cpu": "3"}, "conditions": null})).await.unwrap();
    assert_eq!(stored().await, "True");
}

async fn a_restarted_agent_clears_its_own_network_unavailable_and_no_one_elses(world: World) {
    let saying = |holds| json!({"conditions": [condition("NetworkUnavailable", holds)]});
    let after_a_start_with = async |holds| {
        drop(world.registered(json!({"status": saying(holds)})).await);
        condition_of(&world.node_status().await, "NetworkUnavailable")["status"].clone()
    };
    assert_eq!(after_a_start_with(true).await, "True");
    assert_eq!(after_a_start_with(false).await, "False");
    // A manifest's True is only the value for a new Node.
    assert_eq!(after_a_start_with(true).await, "False");
    world.edit_node_status(saying(true)).await;
    assert_eq!(after_a_start_with(false).await, "True");
}

async fn adoption_sets_the_kubelets_labels_and_annotations(world: World) {
    let labelled = |value: &str| -> Value {
        let names = [
            HOSTNAME,
            "kubernetes.io/os",
            "kubernetes.io/arch",
            "beta.kubernetes.io/os",
            "beta.kubernetes.io/arch",
            "node.kubernetes.io/windows-build",
            "node.kubernetes.io/instance-type",
            "beta.kubernetes.io/instance-type",
            ZONE,
            "failure-domain.beta.kubernetes.io/zone",
            "topology.kubernetes.io/region",
            "failure-domain.beta.kubernetes.io/region",
            "pool",
        ];
        names.into_iter().map(|name| (name, value)).collect()
    };
    let annotations =
        json!({ATTACH_DETACH: "true", "alpha.kubernetes.io/provided-node-ip": "10.0.0.1"});
    world.create_node(json!({"metadata": {"labels": labelled("old")}})).await;
    let (writer, me) = world
        .registered(json!({"metadata": {"labels": labelled("new"), "annotations": {ATTACH_DETACH: "true", "note": "x"}}}))
        .await;
    let metadata = async || world.stored_node().await["metadata"].take();
    assert_eq!(metadata().await["labels"], merged(labelled("new"), json!({"pool": "old"})));
    assert_eq!(metadata().await["annotations"], json!({ATTACH_DETACH: "true"}));

    // From now on, only the OS and the architecture are repaired.
    world.edit_node(json!({"metadata": {"labels": labelled("edited")}})).await;
    edit(&me, json!({"capacity": {"cpu": "2"}})).await.unwrap();
    let platform = json!({"kubernetes.io/os": "new", "kubernetes.io/arch": "new"});
    assert_eq!(metadata().await["labels"], merged(labelled("edited"), platform));
    drop(writer);

    let restarted = world.registered(json!({"metadata": {"annotations": annotations}})).await;
    world
        .edit_node(
            json!({"metadata": {"annotations": {"alpha.kubernetes.io/provided-node-ip": "x"}}}),
        )
        .await;
    until(async || metadata().await["annotations"] == annotations).await;
    drop(restarted);

    let _node = world.registered(json!({"metadata": {"labels": {ZONE: ""}}})).await;
    let metadata = metadata().await;
    assert!(metadata["annotations"].is_null() && metadata["labels"][ZONE].is_null(), "{metadata}");
    assert_eq!(metadata["labels"][HOSTNAME], "edited");
}

async fn a_manifest_with_no_labels_gets_hostname_os_and_architecture(world: World) {
    let info = json!({"nodeInfo": {"operatingSystem": "Linux", "architecture": "arm64"}});
    let (writer, me) = world.registered(json!({"status": info})).await;
    let labels = async || world.stored_node().await["metadata"]["labels"].take();
    let expected =
        json!({HOSTNAME: world.node, "kubernetes.io/os": "linux", "kubernetes.io/arch": "arm64"});
    assert_eq!((labels().await, writer.stats().node_requests.patched), (expected, 0));
    edit(&me, json!({"nodeInfo": {"architecture": "wasm32"}})).await.unwrap();
    assert_eq!(labels().await["kubernetes.io/arch"], "wasm32");
}

#[tokio::test(start_paused = true)]
async fn a_default_label_that_would_be_invalid_is_left_out() {
    let (world, name) = (World::stand_in(), "n".repeat(64));
    let writer =
        Writer::with_client(world.admin.clone(), podstatus::Config::for_node(&name)).unwrap();
    let info = json!({"status": {"nodeInfo": {"operatingSystem": "my os", "architecture": "x"}}});
    let me = writer.register(manifest(info)).unwrap();
    me.stored().await.unwrap();
    assert_eq!(untyped(&me.node())["metadata"]["labels"], json!({"kubernetes.io/arch": "x"}));
}

async fn pressure_outlasts_a_restart_until_it_is_measured(world: World) {
    let full =
        json!({"conditions": [{"type": "DiskPressure", "status": "True", "reason": "Full"}]});
    drop(world.registered(json!({"status": full})).await);
    let before = world.stored_node().await;

    let (writer, me) = world.registered(json!({})).await;
    edit(&me, json!({})).await.unwrap();
    sleep(seconds(3)).await;
    edit(&me, full).await.unwrap();
    assert_eq!(world.stored_node().await, before);
    drop(writer);

    // An `update` that edits the condition in place also replaces the inherited value.
    let (_writer, me) = world.registered(json!({})).await;
    let measured = me.update(|status| {
        let mut conditions = status.conditions.iter_mut().flatten();
        conditions.find(|it| it.type_ == "DiskPressure").unwrap().status = "False".into();
    });
    measured.unwrap().await.unwrap();
    assert_eq!(condition_of(&world.node_status().await, "DiskPressure")["status"], "False");
}

#[tokio::test(start_paused = true)]
async fn what_a_restarted_agent_does_not_say_again_goes_after_a_minute() {
    let world = World::stand_in();
    let said = json!({
        "conditions": [condition("DiskPressure", true), condition("StorageDegraded", true)],
        "addresses": addresses(&["10.0.0.1"]), "images": [{"names": ["app"]}], "volumesInUse": ["disk"],
    });
    drop(world.registered(json!({"status": said})).await);
    world.edit_node_status(json!({"conditions": [condition("Theirs", true)]})).await;
    let before = world.node_status().await;

    let _node = world.registered(json!({"status": null})).await;
    sleep(seconds(59)).await;
    assert_eq!(world.node_status().await, before);
    sleep(seconds(2)).await;
    let status = world.node_status().await;
    assert_eq!(condition_of(&status, "DiskPressure")["status"], "False");
    assert_eq!(
        types_of_conditions(&status),
        ["Theirs", "DiskPressure", "MemoryPressure", "PIDPressure", "Ready"]
    );
    for gone in ["addresses", "images", "capacity", "allocatable"] {
        assert!(status[gone].is_null(), "{gone}");
    }
    assert_eq!(status["volumesInUse"], json!(["disk"]));
    assert_eq!(world.verbs_sent(Resource::Node), [Kind::Patch]);
}

async fn ready_is_the_last_condition(world: World) {
    let ours = |types: &[&str]| json!({"conditions": Value::from_iter(types.iter().map(|it| condition(it, true)))});
    let types = async || types_of_conditions(&world.node_status().await);
    let (_writer, me) =
        world.registered(json!({"status": ours(&["Ready", "StorageDegraded"])})).await;
    assert_eq!(types().await.last().unwrap(), "Ready");

    // Another client appends its condition. As with the kubelet, that alone costs no write.
    let mut node = world.stored_node().await;
    node["status"]["conditions"].as_array_mut().unwrap().push(condition("Theirs", true));
    let conditions = Patch::Merge(json!({"status": {"conditions": node["status"]["conditions"]}}));
    world.nodes().patch_status(&world.node, &as_another_client(), &conditions).await.unwrap();
    edit(&me, ours(&["Unplugged", "Zapped"])).await.unwrap();
    assert_eq!(
        types().await,
        ["DiskPressure", "MemoryPressure", "PIDPressure", "Theirs", "Unplugged", "Zapped", "Ready"]
    );
}

async fn addresses_that_the_server_regroups_cost_no_write_at_a_restart(world: World) {
    let [first, second] = typed::<[Value; 2]>(addresses(&["10.0.0.1", "fd00::1"]));
    let host = json!({"type": "Hostname", "address": "host"});
    let given = json!({"status": {"addresses": [first, host, second]}});
    drop(world.registered(json!({"status": {"addresses": [host]}})).await);
    drop(world.registered(given.clone()).await);
    assert_eq!(world.node_status().await["addresses"], json!([first, second, host]));

    let (writer, _me) = world.registered(given).await;
    assert_eq!(writer.stats().node_requests.total(), 0);
}

async fn declared_features_are_sorted_and_folded(world: World) {
    let writer = world.writer();
    let features = json!({"status": {"declaredFeatures": ["Zeta", "Alpha", "Zeta"]}});
    writer.register(manifest(features)).unwrap().stored().await.unwrap();
    let log = world.sent(Resource::Node);
    let creation = log.iter().find(|sent| sent.verb == Kind::Create).unwrap();
    assert_eq!(creation.json()["status"]["declaredFeatures"], json!(["Alpha", "Zeta"]));
    // Servers keep the field by default from 1.36 on.
    if world.stand_in.is_some() || world.minor >= 36 {
        assert_eq!(world.node_status().await["declaredFeatures"], json!(["Alpha", "Zeta"]));
    }
}
