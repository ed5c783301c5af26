//! Compares our Node with the real kubelet's, from the same existing Node and the same outside patches.
//!
//! `benches/kubelet_rig/node_oracle.py` made the recording. Every difference is listed here with its
//! reason, and the test fails if another appears or one of these goes.

use super::*;
use std::collections::{BTreeMap, BTreeSet};

scenarios!(our_node_differs_from_the_kubelets_only_where_we_mean_it_to);

/// These labels are deprecated, so we set them only if the manifest has them.
const BETA_LABELS: [&str; 2] = ["labels/beta.kubernetes.io/arch", "labels/beta.kubernetes.io/os"];

fn expected_differences(scenario: &str, step: &Value) -> BTreeSet<String> {
    let particular: &[&str] = match scenario {
        "adopted" => &[
            // Our manifest gives no hostname, and a default does not replace another client's value.
            "labels/kubernetes.io/hostname",
            // Our manifest does not have this annotation, and we remove it only if we set it.
            "annotations/alpha.kubernetes.io/provided-node-ip",
        ],
        "adopted in a cloud" => &[
            "labels/kubernetes.io/hostname",
            // Where there is a cloud controller, we leave the zone that another client gave.
            "labels/topology.kubernetes.io/zone",
            "labels/failure-domain.beta.kubernetes.io/zone",
        ],
        // We repair this at once. The kubelet does so with its next write, which is the next step.
        "in a cloud" if step == "the annotation is edited" => {
            &["annotations/alpha.kubernetes.io/provided-node-ip"]
        }
        _ => &[],
    };
    // The existing Node has another `machineID`, so we set its devices to 0. The kubelet means to do
    // the same when its folder for device plugins is empty. But it counts its own socket there as a
    // checkpoint, which is a known bug, and so the recorded kubelet kept the devices.
    let devices = ["capacity/example.com/gpu", "allocatable/example.com/gpu"];
    let devices = devices.iter().filter(|_| scenario.starts_with("adopted"));
    BETA_LABELS.iter().chain(particular).chain(devices).map(ToString::to_string).collect()
}

/// The manifest of an agent on the kubelet's machine, from the Node that the kubelet `created`. It
/// leaves out all that the writer is to work out by itself.
fn manifest_like(created: &Value) -> Node {
    let defaults = [
        "kubernetes.io/hostname",
        "kubernetes.io/os",
        "kubernetes.io/arch",
        "beta.kubernetes.io/os",
        "beta.kubernetes.io/arch",
    ];
    let labels: Value = defaults.into_iter().map(|name| (name, Value::Null)).collect();
    let derived = json!({"metadata": {"labels": labels}, "status": {"allocatable": null, "conditions": null}});
    typed(merged(created.clone(), derived))
}

/// The fields to compare. Of a condition that is only the status, since each program has its own reasons.
fn by_path(node: &Value) -> BTreeMap<String, Value> {
    let (metadata, status) = (&node["metadata"], &node["status"]);
    let conditions = status["conditions"].as_array().unwrap();
    let by_type: Value =
        conditions.iter().map(|it| (it["type"].as_str().unwrap(), it["status"].clone())).collect();
    let rest =
        merged(status.clone(), json!({"conditions": null, "capacity": null, "allocatable": null}));
    let maps = [
        ("labels", &metadata["labels"]),
        ("annotations", &metadata["annotations"]),
        ("spec", &node["spec"]),
        ("capacity", &status["capacity"]),
        ("allocatable", &status["allocatable"]),
        ("conditions", &by_type),
        ("status", &rest),
    ];
    let mut values =
        BTreeMap::from([("last condition".into(), conditions.last().unwrap()["type"].clone())]);
    for (name, map) in maps {
        for (key, value) in map.as_object().into_iter().flatten() {
            values.insert(format!("{name}/{key}"), value.clone());
        }
    }
    values
}

/// Returns once the writer has seen the stored Node and has acted on it.
async fn catch_up(world: &World, me: &NodeHandle) {
    let version = |node: Value| node["metadata"]["resourceVersion"].clone();
    until(async || version(untyped(&me.node())) == version(world.stored_node().await)).await;
    me.update(|_| {}).unwrap().await.unwrap();
}

async fn our_node_differs_from_the_kubelets_only_where_we_mean_it_to(world: World) {
    let text = include_str!("../../data/kubelet-node.json").replace("node-a", &world.node);
    // An older server drops this field from a Node that is created.
    let too_new =
        if world.minor < 33 { r#","features":{"supplementalGroupsPolicy":true}"# } else { "" };
    let recordings: BTreeMap<String, Value> =
        serde_json::from_str(&text.replace(too_new, "")).unwrap();
    let mut compared = 0;
    for (scenario, recording) in &recordings {
        if recording["existing"].is_object() {
            world.create_node(recording["existing"].clone()).await;
        }
        let fresh = if scenario.contains("cloud") { "in a cloud" } else { "created" };
        let writer = world.writer();
        let me = writer.register(manifest_like(&recordings[fresh]["steps"][0]["node"])).unwrap();
        me.stored().await.unwrap();
        for step in recording["steps"].as_array().unwrap() {
            if step["patch"].is_object() {
                let patch = Patch::Strategic(&step["patch"]);
                world
                    .nodes()
                    .patch_status(&world.node, &as_another_client(), &patch)
                    .await
                    .unwrap();
            }
            catch_up(&world, &me).await;
            let (ours, kubelets) = (by_path(&world.stored_node().await), by_path(&step["node"]));
            let paths = ours.keys().chain(kubelets.keys());
            let differing: BTreeSet<_> =
                paths.filter(|path| ours.get(*path) != kubelets.get(*path)).cloned().collect();
            assert_eq!(
                differing,
                expected_differences(scenario, &step["name"]),
                "{scenario}, {}: {ours:?}",
                step["name"]
            );
            compared += 1;
        }
        drop(writer);
        world.nodes().delete(&world.node, &Default::default()).await.unwrap();
    }
    assert_eq!(compared, 19);
}
