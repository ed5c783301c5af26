//! Creating, reading, changing and deleting pods, and who may.

use serde_json::{Value, json};

use super::{NODE, create};
use crate::stand_in::row::{Row, apply, delete, get, json_patch, other_writes, patch, request};

const MODIFIED: &str =
    "Operation cannot be fulfilled on pods \"$NAME\": the object has been modified";

fn with_resources(resources: Value) -> Value {
    json!({"spec": {"containers": [{"name": "app", "image": "app", "resources": resources}]}})
}

pub(super) fn creation() -> Vec<Row> {
    vec![
        create("new")
            .with(json!({"status": {"phase": "Running", "message": "ignored"}}))
            .shows("/spec/restartPolicy", "Always")
            .shows("/spec/terminationGracePeriodSeconds", 30)
            .shows("/metadata/namespace", "$NAMESPACE"),
        get("/$NAME").since(34).shows("/metadata/generation", 1),
        create("new")
            .refused(409, "AlreadyExists", "pods \"new\" already exists")
            .shows("/details", json!({"name": "new", "kind": "pods"})),
        create("Bad_Name")
            .invalid("metadata.name: Invalid value: \"Bad_Name\": a lowercase RFC 1123 subdomain"),
        create("empty")
            .with(json!({"spec": {"containers": []}}))
            .invalid("spec.containers: Required value"),
        create("garbled").with(json!({"spec": {"nodeName": 1}})).refused(
            400,
            "BadRequest",
            "cannot be handled as a Pod",
        ),
        create("critical")
            .with(json!({"spec": {"priorityClassName": "system-node-critical"}}))
            .shows("/spec/priority", 2_000_001_000),
        create("guaranteed")
            .with(with_resources(json!({"limits": {"cpu": "0.5", "memory": "1024Mi"}})))
            .stores(json!({"phase": "Pending", "qosClass": "Guaranteed"}))
            .shows(
                "/spec/containers/0/resources/requests",
                json!({"cpu": "500m", "memory": "1Gi"}),
            ),
    ]
}

pub(super) fn reading() -> Vec<Row> {
    let watch = "?watch=true&timeoutSeconds=1&fieldSelector=metadata.name%3D$NAME";
    let running = || json!({"phase": "Running"});
    vec![
        create("read").with(json!({"spec": {"nodeName": "lonely"}})),
        get("/missing")
            .refused(404, "NotFound", "pods \"missing\" not found")
            .shows("/details", json!({"name": "missing", "kind": "pods"})),
        get("/$NAME/nonsense").refused(404, "NotFound", "the server could not find the requested resource"),
        request("POST", "/$NAME/status", "{}").refused(405, "MethodNotAllowed", "does not allow this method"),
        get("?fieldSelector=spec.nodeName%3Dlonely").shows("/items/0/metadata/uid", "$UID").shows("/items/1", ()),
        get("/api/v1/pods?fieldSelector=metadata.name==read,metadata.namespace=$NAMESPACE,spec.nodeName!=other")
            .shows("/items/0/metadata/uid", "$UID"),
        get("?fieldSelector=spec.nodeName=nobody").shows("/items", json!([])),
        get("?fieldSelector=colour=red").refused(400, "BadRequest", "field label not supported: colour"),
        Row { accept: "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1", ..get("/$NAME") }
            .shows("/kind", "PartialObjectMetadata")
            .shows("/metadata/uid", "$UID")
            .shows("/status", ()),
        get(watch).shows("/0/type", "ADDED").shows("/0/object/metadata/uid", "$UID").shows("/1", ()),
        other_writes(running()).stores(running()),
        other_writes(running()),
        delete(json!({"gracePeriodSeconds": 0})).removes(),
        get(&format!("{watch}&resourceVersion=$CREATED"))
            .shows("/0/type", "MODIFIED")
            .shows("/0/object/status/phase", "Running")
            .shows("/1/type", "MODIFIED")
            .shows("/1/object/metadata/deletionGracePeriodSeconds", 0)
            .shows("/2/type", "DELETED")
            .shows("/3", ()),
        get(&format!("{watch}&resourceVersion=999999999")).shows("", json!([])),
    ]
}

pub(super) fn preconditions() -> Vec<Row> {
    let running = || json!({"phase": "Running"});
    let claiming = |metadata: Value| json!({"metadata": metadata});
    let put = |metadata: Value| {
        request(
            "PUT",
            "/$NAME/status",
            json!({"metadata": metadata, "status": {"reason": "R", "qosClass": "BestEffort"}}),
        )
    };
    vec![
        create("guarded"),
        apply(running())
            .with(claiming(json!({"uid": "old"})))
            .invalid("Pod \"guarded\" is invalid: metadata.uid: Invalid value: \"old\": field is immutable")
            .shows("/details/causes/0/field", "metadata.uid")
            .shows("/details/causes/0/reason", "FieldValueInvalid"),
        apply(running()).with(claiming(json!({"uid": "old", "resourceVersion": "1"}))).refused(409, "Conflict", MODIFIED),
        apply(running()).with(claiming(json!({"resourceVersion": "1"}))).refused(409, "Conflict", MODIFIED),
        other_writes(running()).with(claiming(json!({"resourceVersion": "1"}))).refused(409, "Conflict", MODIFIED),
        other_writes(running()).with(claiming(json!({"uid": "old"}))).invalid("metadata.uid"),
        json_patch(json!([{"op": "test", "path": "/metadata/uid", "value": "old"}])).invalid("rejected our request"),
        apply(running()).with(claiming(json!({"uid": "$UID", "resourceVersion": "$VERSION"}))).stores(running()),
        put(json!({"name": "$NAME", "uid": "old"})).refused(409, "Conflict", "UID in precondition: old, UID in object meta: $UID"),
        put(json!({"name": "$NAME", "resourceVersion": "1"})).refused(409, "Conflict", MODIFIED),
        put(json!({"name": "another"})).refused(400, "BadRequest", "does not match the name on the URL"),
        put(json!({"name": "$NAME", "resourceVersion": "$VERSION"})).stores(json!({"phase": null, "reason": "R"})),
        delete(json!({"preconditions": {"uid": "old"}}))
            .refused(409, "Conflict", "the UID in the precondition (old) does not match the UID in record ($UID)"),
        delete(json!({"preconditions": {"resourceVersion": "1"}})).refused(409, "Conflict", "might have been modified"),
        delete(json!({"gracePeriodSeconds": 0, "preconditions": {"uid": "$UID"}})).by_node().removes(),
        apply(running()).with(claiming(json!({"uid": "old"}))).refused(404, "NotFound", "pods \"guarded\" not found"),
        delete(json!({})).by_node().refused(404, "NotFound", "pods \"guarded\" not found"),
        get("/$NAME").by_node().since(34).forbidden("no relationship found between node 'node-511' and this object"),
    ]
}

pub(super) fn node_permissions() -> Vec<Row> {
    vec![
        get("/new").about("new").by_node().shows("/metadata/uid", "$UID"),
        get(&format!("/api/v1/pods?fieldSelector=spec.nodeName={NODE}")).by_node().shows("/kind", "PodList"),
        get("").by_node().since(34).forbidden(
            "pods is forbidden: User \"system:node:node-511\" cannot list resource \"pods\" in API group \"\" in the \
             namespace \"$NAMESPACE\": can only list/watch pods with spec.nodeName field selector",
        ),
        get("/api/v1/pods?watch=true&fieldSelector=spec.nodeName=other")
            .by_node()
            .since(34)
            .forbidden("cannot watch resource \"pods\" in API group \"\" at the cluster scope"),
        get("/$NAME/status").by_node().forbidden("cannot get resource \"pods/status\""),
        patch("merge-patch+json", "", "{}").by_node().forbidden("cannot patch resource \"pods\""),
        apply(json!({})).with(json!({"metadata": {"labels": {"a": "b"}}})).forbidden("cannot update labels through pod status"),
        apply(json!({"resourceClaimStatuses": [{"name": "gpu"}]})).forbidden("cannot update resource claim statues"),
        create("by-node").by_node().forbidden("node \"node-511\" can only create mirror pods"),
        create("elsewhere").with(json!({"spec": {"nodeName": "other"}})),
        get("/$NAME").by_node().since(34).forbidden("no relationship found"),
        apply(json!({}))
            .with(json!({"metadata": {"uid": "old", "resourceVersion": "1"}}))
            .forbidden("node \"node-511\" can only update pod status for pods with spec.nodeName set to itself")
            .shows("/details", json!({"name": "elsewhere", "kind": "pods"})),
        delete(json!({})).by_node().forbidden("can only delete pods with spec.nodeName set to itself"),
        delete(json!({"preconditions": {"uid": "old"}})).by_node().refused(409, "Conflict", "UID in the precondition"),
    ]
}

pub(super) fn deletion() -> Vec<Row> {
    const GRACE: &str = "/metadata/deletionGracePeriodSeconds";
    let failed = || json!({"phase": "Failed"});
    let finalizers =
        |list: Value| patch("merge-patch+json", "", json!({"metadata": {"finalizers": list}}));
    vec![
        create("graceful"),
        delete(json!({})).keeps_status().shows(GRACE, 30),
        get("/$NAME").since(34).shows("/metadata/generation", 2),
        delete(json!({"gracePeriodSeconds": 60})).shows(GRACE, 30),
        request("DELETE", "/$NAME?gracePeriodSeconds=20", "").keeps_status().shows(GRACE, 20),
        apply(failed()).stores(failed()),
        delete(json!({})).shows(GRACE, 20),
        delete(json!({"gracePeriodSeconds": 0})).by_node().removes().shows(GRACE, 0),
        create("ended"),
        apply(failed()).stores(failed()),
        delete(json!({})).removes(),
        create("unbound").with(json!({"spec": {"nodeName": null}})),
        delete(json!({})).removes(),
        create("held").with(json!({"metadata": {"finalizers": ["example.com/a"]}})),
        delete(json!({"gracePeriodSeconds": 0})).keeps_status().shows(GRACE, 0),
        delete(json!({"gracePeriodSeconds": 0})),
        apply(failed()).stores(failed()),
        finalizers(json!(["example.com/a", "example.com/b"]))
            .invalid("no new finalizers can be added"),
        finalizers(json!(null)).removes().shows("/metadata/finalizers", ()),
    ]
}

pub(super) fn spec_and_metadata() -> Vec<Row> {
    let strategic = |path: &str, body: Value| patch("strategic-merge-patch+json", path, body);
    let debugger =
        |name: &str| json!({"spec": {"ephemeralContainers": [{"name": name, "image": "shell"}]}});
    let labelled = json!({"metadata": {"labels": {"a": "b"}, "annotations": {"c": "d"}}, "status": {"reason": "Ignored"}});
    vec![
        create("edited")
            .with(with_resources(json!({"requests": {"cpu": "1"}})))
            .stores(json!({"phase": "Pending", "qosClass": "Burstable"})),
        patch("merge-patch+json", "", &labelled)
            .keeps_status()
            .shows("/metadata/labels/a", "b")
            .shows("/metadata/annotations/c", "d"),
        patch("merge-patch+json", "", &labelled),
        patch("merge-patch+json", "/ephemeralcontainers", debugger("first")).keeps_status(),
        strategic("/ephemeralcontainers", debugger("second"))
            .keeps_status()
            .shows("/spec/ephemeralContainers/0/name", "second")
            .shows("/spec/ephemeralContainers/1/name", "first"),
        strategic("/resize", with_resources(json!({"requests": {"cpu": "1.5"}})))
            .since(34)
            .keeps_status()
            .shows("/spec/containers/0/resources/requests/cpu", "1500m")
            .shows("/metadata/generation", 4),
        strategic(
            "/resize",
            with_resources(
                json!({"limits": {"cpu": "1.5", "memory": "1Gi"}, "requests": {"memory": "1Gi"}}),
            ),
        )
        .since(34)
        .invalid("Pod QOS Class may not change as a result of resizing"),
    ]
}
