//! A Node and a Lease that an earlier release stored. Its recorded writes are sent again, so that the
//! server makes the same `managedFields`.

use super::*;

scenarios!(
    a_node_with_nothing_to_correct_costs_no_write,
    a_node_with_something_to_correct_costs_one_write,
    a_resource_that_the_earlier_release_offered_is_withdrawn,
);

/// Returns the manifest that the earlier release was given.
async fn replay(world: &World, case: &str) -> Value {
    let text = include_str!("../../data/earlier-releases/5d415da-nodes.json");
    let mut all: Value =
        serde_json::from_str(&text.replace(&format!("recorded-{case}"), &world.node)).unwrap();
    let mut recording = all[case].take();
    for write in recording["writes"].as_array().unwrap() {
        let mut body = merged(
            write["body"].clone(),
            json!({"metadata": {"uid": null, "resourceVersion": null}}),
        );
        if let Some(owner) = body.pointer_mut("/metadata/ownerReferences/0/uid") {
            *owner = world.stored_node().await["metadata"]["uid"].take();
        }
        let request = http::Request::builder()
            .method(write["method"].as_str().unwrap())
            .uri(write["uri"].as_str().unwrap())
            .header("content-type", write["contentType"].as_str().unwrap())
            .body(body.to_string().into());
        world.admin.request::<Value>(request.unwrap()).await.unwrap();
    }
    let essentials = |node: &Value| {
        let entries = node["metadata"]["managedFields"].as_array().into_iter().flatten();
        let owned: Vec<_> = entries.map(|entry| &entry["fieldsV1"]).collect();
        json!([node["metadata"]["labels"], owned, node["spec"], node["status"]])
    };
    assert_eq!(essentials(&world.stored_node().await), essentials(&recording["node"]));
    recording["manifest"].take()
}

/// Returns the number of requests about the Node, once the Lease has been renewed.
async fn take_over(world: &World, manifest: Value) -> u64 {
    let (lease, writer) = (world.stored_lease().await, world.writer());
    writer.register(typed(manifest)).unwrap().stored().await.unwrap();
    until(async || writer.stats().leases.renewed > 0).await;
    let renewed = world.stored_lease().await;
    for kept in ["uid", "ownerReferences"] {
        assert_eq!(renewed["metadata"][kept], lease["metadata"][kept]);
    }
    assert_eq!(world.verbs_sent(Resource::Lease), [Kind::Get, Kind::Replace]);
    // What a new process does not name is removed after a minute. Only a paused clock can wait for that.
    if world.stand_in.is_some() {
        tokio::time::sleep(seconds(120)).await;
    }
    writer.stats().node_requests.total()
}

async fn a_node_with_nothing_to_correct_costs_no_write(world: World) {
    let manifest = replay(&world, "complete").await;
    let before = world.stored_node().await;
    assert_eq!(take_over(&world, manifest).await, 0);
    assert_eq!(world.stored_node().await, before);
}

async fn a_node_with_something_to_correct_costs_one_write(world: World) {
    let manifest = replay(&world, "bare").await;
    let mut expected = world.node_status().await;
    assert_eq!(take_over(&world, manifest).await, 1);

    let mut node = world.stored_node().await;
    assert_eq!(
        node["metadata"]["labels"],
        json!({"kubernetes.io/hostname": world.node, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"})
    );
    // Ready moves behind StorageDegraded, and the huge pages come out of the allocatable memory.
    expected["conditions"].as_array_mut().unwrap().swap(3, 4);
    expected["allocatable"]["memory"] = "7Gi".into();
    for status in [&mut expected, &mut node["status"]] {
        for condition in status["conditions"].as_array_mut().unwrap() {
            condition["lastHeartbeatTime"].take();
        }
    }
    assert_eq!(node["status"], expected);
}

async fn a_resource_that_the_earlier_release_offered_is_withdrawn(world: World) {
    let manifest = replay(&world, "complete").await;
    let manifest = merged(manifest, json!({"status": {"capacity": {"example.com/gpu": null}}}));
    assert_eq!(take_over(&world, manifest).await, 1);
    assert_eq!(
        world.node_status().await["allocatable"],
        json!({"cpu": "3", "memory": "8Gi", "pods": "110"})
    );
}
