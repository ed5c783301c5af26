//! Which values the server takes, and in what form it keeps them.

use serde_json::{Value, json};

use super::{condition, create};
use crate::stand_in::row::{Row, apply, json_patch, other_writes, patch};

fn container(name: &str, state: Value) -> Value {
    json!({"name": name, "state": state, "lastState": {}, "ready": false, "restartCount": 0, "image": "", "imageID": ""})
}

pub(super) fn canonical_forms() -> Vec<Row> {
    let spellings = [
        ("0.5", "500m"),
        ("1000m", "1"),
        ("1000", "1k"),
        ("100000k", "100M"),
        ("0.0001", "1m"),
        ("0", "0"),
        ("1024Mi", "1Gi"),
        ("1.5Gi", "1536Mi"),
        ("1500Mi", "1500Mi"),
        ("0.5Ki", "512"),
        ("0.1Ki", "102400m"),
        ("12e6", "12e6"),
        ("1e4", "10e3"),
    ];
    let (mut sent, mut kept) = (container("app", json!({})), container("app", json!({})));
    for (index, (given, canonical)) in spellings.into_iter().enumerate() {
        sent["resources"]["limits"][format!("example.com/r{index}")] = given.into();
        kept["resources"]["limits"][format!("example.com/r{index}")] = canonical.into();
    }
    let mut waiting = container("app", json!({"waiting": {}}));
    waiting["started"] = false.into();
    vec![
        create("canonical"),
        apply(json!({"startTime": "2025-01-01T02:00:00.987654321+02:00"})).stores(json!({"startTime": "2025-01-01T00:00:00Z"})),
        apply(json!({
            "message": "",
            "podIPs": [],
            "conditions": [{"type": "A", "status": "True", "reason": ""}],
            "containerStatuses": [{"name": "app", "started": false, "containerID": "", "state": {"waiting": {"reason": ""}}}],
        }))
        .stores(json!({"startTime": null, "conditions": [condition("A", "True")], "containerStatuses": [waiting]})),
        apply(json!({"containerStatuses": [sent]})).since(34).stores(json!({"conditions": null, "containerStatuses": [kept]})),
    ]
}

pub(super) fn restarts() -> Vec<Row> {
    const STAYS_ENDED: &str = "state: Forbidden: may not be transitioned to non-terminated state";
    let ended = |list: &str, name: &str, code: i32| json!({list: [container(name, json!({"terminated": {"exitCode": code, "startedAt": null, "finishedAt": null}}))]});
    let running = |list: &str, name: &str| json!({list: [container(name, json!({"running": {"startedAt": null}}))]});
    let policy = |policy: &str| json!({"spec": {"restartPolicy": policy}});
    let sidecar = json!({"spec": {"initContainers": [{"name": "proxy", "image": "proxy", "restartPolicy": "Always"}]}});
    let (app, init, ephemeral) =
        ("containerStatuses", "initContainerStatuses", "ephemeralContainerStatuses");
    vec![
        create("always"),
        apply(ended(app, "app", 0)).stores(ended(app, "app", 0)),
        apply(running(app, "app")).stores(running(app, "app")),
        other_writes(ended(ephemeral, "shell", 1)).stores(ended(ephemeral, "shell", 1)),
        other_writes(running(ephemeral, "shell")).invalid(STAYS_ENDED),
        create("on-failure").with(policy("OnFailure")),
        apply(ended(app, "app", 1)).stores(ended(app, "app", 1)),
        apply(running(app, "app")).stores(running(app, "app")),
        apply(ended(app, "app", 0)).stores(ended(app, "app", 0)),
        apply(running(app, "app")).invalid(STAYS_ENDED),
        create("never").with(policy("Never")).with(sidecar),
        apply(ended(init, "proxy", 0)).stores(ended(init, "proxy", 0)),
        apply(running(init, "proxy")).since(34).stores(running(init, "proxy")),
        other_writes(ended(app, "app", 1)).stores(ended(app, "app", 1)),
        apply(running(app, "app"))
            .invalid(STAYS_ENDED)
            .shows("/details/causes/0/field", "status.containerStatuses[0].state"),
    ]
}

pub(super) fn text() -> Vec<Row> {
    const CONTROL: &str = "yaml: control characters are not allowed";
    let message = |text: &str| json!({"message": text});
    let raw = |text: &str| apply(message("RAW")).raw(text);
    vec![
        create("text"),
        raw("\u{7f}").refused(400, "BadRequest", CONTROL),
        raw("\u{80}").refused(400, "BadRequest", CONTROL),
        raw("\u{9f}").refused(400, "BadRequest", CONTROL),
        raw("\u{fffe}").refused(400, "BadRequest", CONTROL),
        raw("\u{ffff}").refused(400, "BadRequest", CONTROL),
        raw(r"\u007f \u0085 \u2028 \uffff").stores(message("\u{7f} \u{85} \u{2028} \u{ffff}")),
        raw("a \u{85} b\u{85}\u{85}c").stores(message("a b\nc")),
        raw("a \u{2028} b \u{2029}\u{85} c").stores(message("a\u{2028}b\u{2029}\nc")),
        raw(r"\ud83d\ude00").refused(
            400,
            "BadRequest",
            "found invalid Unicode character escape code",
        ),
        raw(r"😀 \\ud83d").stores(message(r"😀 \ud83d")),
        other_writes(message("\u{7f} \u{85}")).stores(message("\u{7f} \u{85}")),
        raw(&"x".repeat(2_000_000)).refused(500, "", "etcdserver: request is too large"),
        raw(&"x".repeat(2_200_000)).refused(500, "", "trying to send message larger than max"),
        raw(&"x".repeat(3_150_000)).refused(413, "RequestEntityTooLarge", "limit is 3145728"),
    ]
}

pub(super) fn malformed() -> Vec<Row> {
    vec![
        create("malformed"),
        apply(json!({"conditions": [condition("A", "True"), condition("A", "False")]})).refused(
            500,
            "",
            ".status.conditions: duplicate entries for key [type=\"A\"]",
        ),
        apply(json!({"podIPs": [{"ip": "10.0.0.1"}, {"ip": "10.0.0.1"}]})).refused(
            500,
            "",
            ".status.podIPs: duplicate entries for key [ip=\"10.0.0.1\"]",
        ),
        apply(json!({"unheardOf": 1})).refused(
            500,
            "",
            ".status.unheardOf: field not declared in schema",
        ),
        apply(json!({"phase": 1})).refused(500, "", ".status.phase: expected string"),
        apply(json!({"conditions": "none"})).refused(500, "", ".status.conditions: expected list"),
        apply(json!({"startTime": "noon"})).refused(500, "", "parsing time \"noon\""),
        apply(json!({"containerStatuses": [{"allocatedResources": {"cpu": "lots"}}]})).refused(
            500,
            "",
            "quantities must match",
        ),
        apply(json!({"conditions": [condition("a b", "True")]}))
            .invalid(".conditions[0].Type: Invalid value: \"a b\""),
        apply(json!({"observedGeneration": -1}))
            .since(34)
            .invalid("must be a non-negative integer"),
        apply(json!({})).with(json!({"kind": null, "apiVersion": null})).refused(
            400,
            "BadRequest",
            "invalid object type",
        ),
        apply(json!({}))
            .query("force=true")
            .invalid("fieldManager: Required value: is required for apply patch"),
        other_writes(json!({}))
            .query("force=true")
            .invalid("force: Forbidden: may not be specified for non-apply patch"),
        other_writes(json!({"phase": 1})).invalid("patch: Invalid value"),
        json_patch(json!({})).refused(400, "BadRequest", "error decoding patch"),
        patch("apply-patch+yaml", "/status?fieldManager=writer", "{").refused(
            400,
            "BadRequest",
            "error decoding YAML",
        ),
        patch("merge-patch+json", "/status", "{").refused(400, "BadRequest", ""),
        patch("apply-patch+cbor", "/status?fieldManager=writer", "").refused(
            415,
            "UnsupportedMediaType",
            "",
        ),
    ]
}
