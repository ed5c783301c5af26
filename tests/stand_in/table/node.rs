//! The rest of a node: its Node, its Lease and its Events.

use serde_json::{Value, json};

use super::NODE;
use crate::stand_in::row::{Row, delete, get, json_patch, other_writes, patch, request};

const NODES: &str = "/api/v1/nodes";
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
const EVENTS: &str = "/api/v1/namespaces/$NAMESPACE/events";
const TIME: &str = "2025-01-01T00:00:00Z";

#[track_caller]
fn create(collection: &'static str, name: &'static str, body: Value) -> Row {
    let row = request("POST", "", body).with(json!({"metadata": {"name": name}}));
    Row { code: 201, ..row }.among(collection, name).keeps_status().by_node()
}

#[track_caller]
fn edit(body: Value) -> Row {
    patch("strategic-merge-patch+json", "", body)
}

fn condition(kind: &str, status: &str) -> Value {
    json!({"type": kind, "status": status, "lastHeartbeatTime": TIME, "lastTransitionTime": TIME})
}

fn address(ip: &str) -> Value {
    json!({"type": "InternalIP", "address": ip})
}

pub(super) fn registration() -> Vec<Row> {
    let labelled = |label: &str| json!({"metadata": {"labels": {label: "x"}}});
    let room = json!({"cpu": "500m", "memory": "1Gi"});
    let no_information = json!(k8s_openapi::api::core::v1::NodeSystemInfo::default());
    vec![
        create(NODES, "another", json!({}))
            .forbidden("node \"node-511\" is not allowed to modify node \"another\""),
        create(NODES, NODE, labelled("node-role.kubernetes.io/worker")).forbidden(
            "is not allowed to set the following labels: node-role.kubernetes.io/worker",
        ),
        create(NODES, NODE, json!({"status": {"capacity": {"cpu": "lots"}}})).refused(
            400,
            "BadRequest",
            "cannot be handled as a Node",
        ),
        get("/$NAME")
            .by_node()
            .refused(404, "NotFound", "nodes \"node-511\" not found")
            .shows("/details/kind", "nodes"),
        other_writes(json!({})).by_node().refused(404, "NotFound", "nodes \"node-511\" not found"),
        create(NODES, NODE, labelled("topology.kubernetes.io/zone"))
            .with(json!({"spec": {"taints": [{"key": "mine", "effect": "NoSchedule"}]}}))
            .with(json!({"status": {"capacity": {"cpu": "0.5", "memory": "1024Mi"}}}))
            .stores(json!({
                "capacity": room, "allocatable": room,
                "daemonEndpoints": {"kubeletEndpoint": {"Port": 0}}, "nodeInfo": no_information,
            }))
            .shows("/spec/taints/0/key", "mine")
            .shows(
                "/spec/taints/1",
                json!({"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}),
            ),
        create(NODES, NODE, json!({})).refused(
            409,
            "AlreadyExists",
            "nodes \"node-511\" already exists",
        ),
    ]
}

pub(super) fn status() -> Vec<Row> {
    let (ready, theirs) = (condition("Ready", "True"), condition("Theirs", "False"));
    let [first, second, replace] =
        [address("10.0.0.1"), address("fd00::1"), json!({"$patch": "replace"})];
    let host = json!({"type": "Hostname", "address": "host"});
    let order = json!([{"type": "Theirs"}, {"type": "Ready"}]);
    let claiming = |metadata: Value| {
        other_writes(json!({"phase": "Running"})).with(json!({"metadata": metadata}))
    };
    let watch =
        "?watch=true&timeoutSeconds=1&fieldSelector=metadata.name%3D$NAME&resourceVersion=$CREATED";
    vec![
        other_writes(json!({"conditions": [theirs]})).stores(json!({"conditions": [theirs]})),
        get(watch)
            .by_node()
            .shows("/0/type", "MODIFIED")
            .shows("/0/object/kind", "Node")
            .shows("/1", ()),
        other_writes(json!({"conditions": [ready]}))
            .by_node()
            .stores(json!({"conditions": [ready, theirs]})),
        other_writes(json!({"conditions": [ready]})).by_node(),
        other_writes(json!({"conditions": [{"type": "Theirs", "$patch": "delete"}]}))
            .stores(json!({"conditions": [ready]})),
        other_writes(json!({"capacity": {"memory": null, "example.com/gpu": "2"}}))
            .stores(json!({"capacity": {"cpu": "500m", "example.com/gpu": "2"}})),
        other_writes(json!({"capacity": {"cpu": "-1"}}))
            .invalid("status.capacity.cpu: Invalid value: \"-1\""),
        other_writes(json!({"addresses": [first, second]}))
            .stores(json!({"addresses": [first, second]})),
        other_writes(json!({"addresses": [second, first, replace]}))
            .stores(json!({"addresses": [second, first]})),
        other_writes(json!({"addresses": [first, first, replace]}))
            .invalid("status.addresses[1]: Duplicate value"),
        other_writes(json!({"addresses": [first, host, second, replace]}))
            .stores(json!({"addresses": [first, second, host]})),
        other_writes(json!({"addresses": null})).stores(json!({"addresses": null})),
        other_writes(json!({"addresses": [first, host, second]}))
            .stores(json!({"addresses": [first, host, second]})),
        other_writes(json!({"conditions": [theirs, ready], "$setElementOrder/conditions": order}))
            .stores(json!({"conditions": [theirs, ready]})),
        other_writes(json!({"allocatable": {"example.com/gpu": "0.5"}}))
            // How the message spells the amount depends on the server's version.
            .invalid("must be an integer")
            .shows("/details/causes/0/field", "status.allocatable.example.com/gpu"),
        other_writes(json!({"capacity": {"cpu": "lots"}}))
            .invalid("quantities must match the regular expression")
            .shows("/details/causes/0/field", "patch"),
        claiming(json!({"labels": {"a": "b c"}}))
            .invalid("a valid label must be an empty string or consist of")
            .shows("/details/causes/0/field", "metadata.labels"),
        claiming(json!({"labels": {"a": "b".repeat(64)}})).invalid("must be no more than 63"),
        other_writes(json!({"declaredFeatures": ["B", "A"]}))
            .since(36)
            .invalid("status.declaredFeatures[1]: Invalid value: \"A\": list must be sorted"),
        other_writes(json!({"declaredFeatures": ["A", "A"]}))
            .since(36)
            .invalid("status.declaredFeatures[1]: Duplicate value"),
        claiming(json!({"resourceVersion": "1"})).refused(
            409,
            "Conflict",
            "on nodes \"node-511\": the object has been modified",
        ),
        claiming(json!({"uid": "old"})).invalid("Node \"node-511\" is invalid: metadata.uid"),
        other_writes(json!({}))
            .with(json!({"spec": {"unschedulable": true}}))
            .shows("/spec/unschedulable", ()),
        edit(json!({"spec": {"unschedulable": true}, "status": {"phase": "Running"}}))
            .keeps_status()
            .shows("/spec/unschedulable", true),
    ]
}

pub(super) fn permissions() -> Vec<Row> {
    let label = |name: &str| {
        other_writes(json!({})).with(json!({"metadata": {"labels": {name: "y"}}})).by_node()
    };
    vec![
        get("?fieldSelector=metadata.name%3D$NAME")
            .by_node()
            .shows("/kind", "NodeList")
            .shows("/items/0/metadata/uid", "$UID"),
        get("")
            .by_node()
            .since(34)
            .forbidden("node 'node-511' cannot read all nodes, only its own Node object"),
        get("/another")
            .by_node()
            .since(34)
            .forbidden("node 'node-511' cannot read 'another', only its own Node object"),
        label("kubernetes.io/os").keeps_status().shows("/metadata/labels/kubernetes.io~1os", "y"),
        label("kubernetes.io/role")
            .forbidden("is not allowed to modify labels: kubernetes.io/role"),
        edit(json!({"spec": {"taints": null}}))
            .by_node()
            .forbidden("node \"node-511\" is not allowed to modify taints"),
        delete(json!({}))
            .by_node()
            .forbidden("cannot delete resource \"nodes\" in API group \"\" at the cluster scope"),
        delete(json!({})).removes().shows("/status", "Success"),
    ]
}

/// A new Node with one cpu and no other status.
#[track_caller]
fn create_small_node(metadata: Value) -> Row {
    let cpu = json!({"cpu": "1"});
    let no_information = json!(k8s_openapi::api::core::v1::NodeSystemInfo::default());
    create(NODES, NODE, json!({"metadata": metadata, "status": {"capacity": cpu}}))
        .query("fieldManager=agent")
        .stores(json!({
            "capacity": cpu, "allocatable": cpu,
            "daemonEndpoints": {"kubeletEndpoint": {"Port": 0}}, "nodeInfo": no_information,
        }))
}

/// The server sorts the entries by time and then by name, so the managers write in the order of
/// their names.
pub(super) fn managers() -> Vec<Row> {
    let agent_writes = |status| other_writes(status).query("fieldManager=agent").by_node();
    let (ready, unready) = (condition("Ready", "True"), condition("Ready", "False"));
    let dual_stack = json!([address("10.0.0.1"), address("fd00::1")]);
    let (ready_key, address_key) = (r#"k:{"type":"Ready"}"#, r#"k:{"type":"InternalIP"}"#);
    let all_but_status =
        json!({".": {}, "f:type": {}, "f:lastHeartbeatTime": {}, "f:lastTransitionTime": {}});
    vec![
        create_small_node(json!({"labels": {"a": "b"}}))
            .shows("/metadata/managedFields/0/manager", "agent")
            .shows("/metadata/managedFields/0/operation", "Update")
            .shows("/metadata/managedFields/0/subresource", ())
            .shows(
                "/metadata/managedFields/0/fieldsV1",
                json!({"f:metadata": {"f:labels": {".": {}, "f:a": {}}}}),
            )
            .shows("/metadata/managedFields/1", ()),
        agent_writes(json!({"capacity": {"cpu": "1", "pods": "9"}, "conditions": [ready], "addresses": dual_stack}))
            .stores(json!({"capacity": {"cpu": "1", "pods": "9"}, "conditions": [ready], "addresses": dual_stack}))
            .shows("/metadata/managedFields/1/subresource", "status")
            .shows("/metadata/managedFields/1/fieldsV1/f:status/f:capacity", json!({"f:pods": {}}))
            .shows(
                "/metadata/managedFields/1/fieldsV1/f:status/f:addresses",
                json!({".": {}, address_key: {}}),
            ),
        // To write the value that a field has does not make a client its manager.
        other_writes(json!({"capacity": {"pods": "9"}})).shows("/metadata/managedFields/2", ()),
        other_writes(json!({"capacity": {"pods": "8"}, "conditions": [unready], "addresses": null}))
            .stores(json!({"capacity": {"cpu": "1", "pods": "8"}, "conditions": [unready], "addresses": null}))
            .shows(
                "/metadata/managedFields/1/fieldsV1",
                json!({"f:status": {"f:conditions": {".": {}, ready_key: all_but_status}}}),
            )
            .shows("/metadata/managedFields/2/manager", "other")
            .shows(
                "/metadata/managedFields/2/fieldsV1",
                json!({"f:status": {"f:capacity": {"f:pods": {}}, "f:conditions": {ready_key: {"f:status": {}}}}}),
            ),
        delete(json!({})).removes(),
    ]
}

pub(super) fn no_managers() -> Vec<Row> {
    vec![
        create_small_node(json!({})).shows("/metadata/managedFields", ()),
        other_writes(json!({"phase": "Running"}))
            .stores(json!({"phase": "Running"}))
            .shows("/metadata/managedFields", ()),
        delete(json!({})).removes(),
    ]
}

pub(super) fn json_patches() -> Vec<Row> {
    let ready = condition("Ready", "True");
    let add_if_missing = |path: &str, value: Value| {
        json_patch(json!([
            {"op": "test", "path": path, "value": null},
            {"op": "add", "path": path, "value": value},
        ]))
    };
    let if_length_is = |length: usize| {
        let end = format!("/status/conditions/{length}");
        json_patch(json!([
            {"op": "add", "path": "/status/conditions/-", "value": {"end": true}},
            {"op": "test", "path": end, "value": {"end": true}},
            {"op": "remove", "path": end},
        ]))
    };
    let gpus = "/status/capacity/example.com~1gpu";
    vec![
        create_small_node(json!({})),
        add_if_missing(gpus, json!("2"))
            .stores(json!({"capacity": {"cpu": "1", "example.com/gpu": "2"}})),
        add_if_missing(gpus, json!("3")).invalid("").shows("/details/causes", ()),
        add_if_missing("/status/conditions", json!([ready])).stores(json!({"conditions": [ready]})),
        if_length_is(1),
        if_length_is(0).invalid("").shows("/details/causes", ()),
        if_length_is(2).invalid("").shows("/details/causes", ()),
        delete(json!({})).removes(),
    ]
}

pub(super) fn leases() -> Vec<Row> {
    let renewal =
        |second: u8| json!({"spec": {"renewTime": format!("2025-01-01T00:00:0{second}.000001Z")}});
    let put = |metadata: Value, second| {
        request("PUT", "/$NAME", renewal(second))
            .with(json!({"metadata": {"name": "$NAME"}}))
            .with(json!({"metadata": metadata}))
            .by_node()
    };
    vec![
        create(LEASES, "another", renewal(0))
            .forbidden("can only access node lease with the same name as the requesting node"),
        get("/$NAME")
            .by_node()
            .forbidden("cannot get resource \"leases\" in API group \"coordination.k8s.io\""),
        get("").by_node().forbidden("can only get, create, update, patch, or delete a node lease"),
        create(LEASES, NODE, json!({"spec": {"leaseDurationSeconds": 0}})).invalid(
            "Lease.coordination.k8s.io \"node-511\" is invalid: spec.leaseDurationSeconds",
        ),
        get("/apis/coordination.k8s.io/v1/namespaces/default/leases/$NAME")
            .by_node()
            .forbidden("system namespace"),
        get("/$NAME")
            .by_node()
            .refused(404, "NotFound", "leases.coordination.k8s.io \"node-511\" not found")
            .shows(
                "/details",
                json!({"name": NODE, "group": "coordination.k8s.io", "kind": "leases"}),
            ),
        create(LEASES, NODE, renewal(0)).shows("/spec/renewTime", "2025-01-01T00:00:00.000001Z"),
        create(LEASES, NODE, renewal(0)).refused(409, "AlreadyExists", "already exists"),
        put(json!({"uid": "$UID", "resourceVersion": "$VERSION"}), 1)
            .keeps_status()
            .shows("/spec", renewal(1)["spec"].clone()),
        put(json!({"resourceVersion": "$CREATED"}), 2).refused(
            409,
            "Conflict",
            "the object has been modified",
        ),
        put(json!({}), 2).invalid("must be specified for an update"),
        delete(json!({})).by_node().removes(),
        put(json!({"uid": "old", "resourceVersion": "$CREATED"}), 2).refused(
            409,
            "Conflict",
            "UID in precondition: old",
        ),
        Row { code: 201, ..put(json!({"resourceVersion": "$CREATED"}), 2) }.keeps_status(),
    ]
}

pub(super) fn events() -> Vec<Row> {
    let about = |namespace: &str| json!({"involvedObject": {"kind": "Pod", "namespace": namespace, "name": "web"}, "type": "Normal", "count": 1});
    let text = "a\u{0}\u{85}\u{2028}😀".repeat(200);
    let repeat = || edit(json!({"count": 2, "message": text, "lastTimestamp": TIME})).by_node();
    vec![
        create(EVENTS, "web.1", about("other"))
            .invalid("involvedObject.namespace: Invalid value: \"other\": does not match"),
        create(EVENTS, "web.1", about("")).invalid("does not match event.namespace"),
        repeat().refused(404, "NotFound", "events \"web.1\" not found"),
        create(EVENTS, "web.1", about("$NAMESPACE")).shows("/type", "Normal"),
        create(EVENTS, "web.1", about("$NAMESPACE")).refused(
            409,
            "AlreadyExists",
            "events \"web.1\" already exists",
        ),
        repeat()
            .keeps_status()
            .shows("/count", 2)
            .shows("/message", text.as_str())
            .shows("/type", "Normal"),
        get("?fieldSelector=involvedObject.name=web,involvedObject.kind=Pod")
            .shows("/items/0/metadata/uid", "$UID"),
        get("?fieldSelector=involvedObject.name=other").shows("/items", json!([])),
        get("/$NAME").by_node().forbidden("cannot get resource \"events\""),
        delete(json!({})).removes(),
    ]
}
