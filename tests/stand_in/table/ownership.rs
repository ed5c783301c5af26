//! How writes by several clients combine.

use serde_json::{Value, json};

use super::{condition, create};
use crate::stand_in::row::{Row, apply, json_patch, other_writes, patch};

fn conditions<const N: usize>(list: [Value; N]) -> Value {
    json!({"conditions": list.as_slice()})
}

fn holds(kind: &str) -> Value {
    condition(kind, "True")
}

fn ready(status: &str, reason: &str) -> Value {
    let mut ready = condition("Ready", status);
    ready["reason"] = reason.into();
    ready
}

pub(super) fn one_manager() -> Vec<Row> {
    let running =
        || json!({"phase": "Running", "hostIP": "10.1.0.1", "conditions": [holds("Ready")]});
    let started = json!({"startTime": "2025-01-01T00:00:00Z"});
    let phase = |phase: &str| json!({"phase": phase});
    vec![
        create("applied"),
        apply(running()).query("fieldManager=writer").stores(running()),
        apply(running()),
        apply(started.clone()).stores(json!({"phase": null, "hostIP": null, "conditions": null, "startTime": started["startTime"]})),
        apply(phase("Failed")).stores(json!({"phase": "Failed", "startTime": null})),
        apply(phase("Running")).stores(phase("Running")),
        // A second owner is a change, and keeps the field when the first lets go.
        apply(phase("Running")).query("fieldManager=second").keeps_status(),
        apply(phase("Failed")).query("fieldManager=writer").refused(
            409,
            "Conflict",
            "Apply failed with 1 conflict: conflict with \"second\" with subresource \"status\": .status.phase",
        ),
        apply(json!({})).keeps_status(),
        apply(json!({})).query("fieldManager=second").stores(json!({"phase": null})),
        // What a manager patched, its own apply neither removes nor overwrites unforced.
        other_writes(json!({"reason": "Patched"})).query("fieldManager=writer").stores(json!({"reason": "Patched"})),
        apply(json!({})),
        apply(json!({"reason": "Applied"})).query("fieldManager=writer").refused(409, "Conflict", "\"writer\" with subresource \"status\" using v1"),
        apply(json!({"qosClass": "Guaranteed"})).since(34).invalid("status.qosClass: Invalid value: \"Guaranteed\": field is immutable"),
    ]
}

pub(super) fn shared_conditions() -> Vec<Row> {
    vec![
        create("ours-first"),
        apply(conditions([holds("Ready"), holds("B")]))
            .stores(conditions([holds("Ready"), holds("B")])),
        other_writes(conditions([holds("X"), ready("False", "Stale"), holds("Y")]))
            .stores(conditions([holds("X"), ready("False", "Stale"), holds("Y"), holds("B")])),
        apply(conditions([holds("Ready"), holds("B")]))
            .query("fieldManager=writer")
            .refused(409, "Conflict", "Apply failed with 1 conflict")
            .shows(
                "/details/causes",
                json!([{
                    "reason": "FieldManagerConflict",
                    "message": "conflict with \"other\" with subresource \"status\" using v1",
                    "field": ".status.conditions[type=\"Ready\"].status",
                }]),
            ),
        apply(conditions([holds("Ready"), holds("B")])).stores(conditions([
            holds("X"),
            ready("True", "Stale"),
            holds("Y"),
            holds("B"),
        ])),
        apply(conditions([holds("New"), holds("B"), ready("True", "")])).stores(conditions([
            holds("X"),
            holds("Y"),
            holds("New"),
            holds("B"),
            holds("Ready"),
        ])),
        // A condition that we added goes when we omit it, whatever another client has changed in it.
        other_writes(conditions([ready("False", "Theirs")])).stores(conditions([
            holds("X"),
            holds("Y"),
            holds("New"),
            holds("B"),
            ready("False", "Theirs"),
        ])),
        apply(json!({})).stores(conditions([holds("X"), holds("Y")])),
        // One that another client added stays, but loses the fields that we took over.
        create("theirs-first"),
        other_writes(conditions([ready("False", "Theirs")]))
            .stores(conditions([ready("False", "Theirs")])),
        apply(conditions([holds("Ready")])).stores(conditions([ready("True", "Theirs")])),
        apply(json!({})).stores(conditions([ready("", "Theirs")])),
        other_writes(conditions([json!({"type": "Ready", "$patch": "delete"})]))
            .stores(json!({"conditions": null})),
    ]
}

pub(super) fn addresses() -> Vec<Row> {
    let list = |addresses: &[&str]| addresses.iter().map(|ip| json!({"ip": ip})).collect::<Value>();
    let pod = |addresses: &[&str]| json!({"podIP": addresses[0], "podIPs": list(addresses)});
    let host =
        |first: &str, addresses: &[&str]| json!({"hostIP": first, "hostIPs": list(addresses)});
    vec![
        create("addressed"),
        other_writes(pod(&["10.0.0.1", "fd00::1"])).stores(pod(&["10.0.0.1", "fd00::1"])),
        apply(pod(&["10.0.0.1", "fd00::2"]))
            .invalid("may specify no more than one IP for each IP family")
            .shows("/details/causes/0/field", "status.podIPs"),
        other_writes(json!({"podIPs": [{"ip": "fd00::1", "$patch": "delete"}, {"ip": "10.0.0.1"}, {"ip": "fd00::2"}]}))
            .stores(pod(&["10.0.0.1", "fd00::2"])),
        apply(pod(&["10.0.0.2"])).stores(pod(&["10.0.0.2"])),
        create("pod-ip-wins"),
        other_writes(json!({"podIP": "10.0.0.1"})).stores(pod(&["10.0.0.1"])),
        apply(json!({"podIP": "10.0.0.1", "podIPs": list(&["10.0.0.2", "10.0.0.1"])})).keeps_status(),
        patch("merge-patch+json", "/status", json!({"status": {"podIPs": list(&["10.0.0.3"])}})),
        create("hosted"),
        apply(json!({"podIPs": list(&["10.0.0.1"])})).stores(pod(&["10.0.0.1"])),
        apply(json!({"podIPs": list(&["10.0.0.2"])})).keeps_status(),
        apply(json!({"podIP": "nonsense"})).invalid("must be a valid IP address"),
        apply(host("10.1.0.1", &["10.1.0.2"])).invalid("status.hostIPs[0].ip: Invalid value: \"10.1.0.2\": must be equal to `hostIP`"),
        other_writes(host("10.1.0.1", &["10.1.0.1", "fd01::1"])).stores(host("10.1.0.1", &["10.1.0.1", "fd01::1"])),
        apply(host("10.1.0.1", &["10.1.0.1", "fd01::2"])).stores(host("10.1.0.1", &["10.1.0.1", "fd01::2"])),
        other_writes(host("10.1.0.2", &["10.1.0.2"])).invalid("no more than one IP for each IP family"),
    ]
}

pub(super) fn patches() -> Vec<Row> {
    let merge = |status: Value| patch("merge-patch+json", "/status", json!({"status": status}));
    let guarded = json!([
        {"op": "test", "path": "/metadata/uid", "value": "$UID"},
        {"op": "test", "path": "/status", "value": {"phase": "Pending", "qosClass": "BestEffort"}},
        {"op": "replace", "path": "/status", "value": {
            "phase": "Running", "qosClass": "BestEffort", "conditions": [holds("A"), holds("B")],
        }},
    ]);
    let order = json!({"$setElementOrder/conditions": [{"type": "B"}, {"type": "A"}]});
    vec![
        create("patched"),
        json_patch(guarded.clone())
            .stores(json!({"phase": "Running", "conditions": [holds("A"), holds("B")]})),
        json_patch(guarded)
            .invalid("the server rejected our request due to an error in our request"),
        json_patch(json!([{"op": "test", "path": "/status/reason", "value": null}])),
        json_patch(json!([{"op": "remove", "path": "/status/reason"}]))
            .invalid("rejected our request"),
        json_patch(json!([{"op": "replace", "path": "/status/reason", "value": "R"}]))
            .stores(json!({"reason": "R"})),
        other_writes(order).stores(conditions([holds("B"), holds("A")])),
        other_writes(conditions([holds("C"), json!({"$patch": "replace"})]))
            .stores(conditions([holds("C")])),
        merge(conditions([holds("D")])).stores(conditions([holds("D")])),
        merge(json!({"reason": null})).stores(json!({"reason": null})),
        merge(json!({"unheardOf": 1})),
        // Older servers let the qosClass go too.
        merge(json!(null)).since(34).stores(json!({"phase": null, "conditions": null})),
    ]
}
