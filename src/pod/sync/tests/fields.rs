//! Tests the rule for each field of a status. If a new version of k8s-openapi has a field that is
//! not listed here, a test fails.

use crate::pod::desired::{self, PackedDesired, PodContext, StatusKind};
use crate::pod::model::{PackedStatus, Phase, Spec, StatusOwnership, StoredStatus, size};
use crate::pod::sync::merge::merge;
use k8s_openapi::api::core::v1::{ContainerStatus, PodCondition, PodStatus};
use k8s_openapi::jiff::Timestamp;
use serde::de::{self, DeserializeOwned, Visitor};
use serde_json::{Value, from_value, json, to_value};
use std::collections::BTreeSet;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Rule {
    /// Written as given. A publish that leaves it out clears it; a report or an update keeps it.
    Replaced,
    /// Written as given, and kept by any call that leaves it out.
    Kept,
    /// The field belongs to another client, and is never sent.
    Foreign,
}

use Rule::*;

fn pod_fields() -> Vec<(&'static str, Rule, Value)> {
    let named = |name| json!([{"name": name, "image": "i", "imageID": "", "ready": false, "restartCount": 0}]);
    let resize = json!({"type": "PodResizePending", "status": "True", "lastTransitionTime": TIME});
    vec![
        ("allocatedResources", Replaced, json!({"cpu": "1"})),
        ("conditions", Replaced, json!([resize])),
        ("containerStatuses", Kept, named("app")),
        ("ephemeralContainerStatuses", Kept, named("debug")),
        (
            "extendedResourceClaimStatus",
            Foreign,
            json!({"resourceClaimName": "c", "requestMappings": []}),
        ),
        ("hostIP", Kept, json!("10.1.0.1")),
        ("hostIPs", Kept, json!([{"ip": "10.1.0.1"}])),
        ("initContainerStatuses", Kept, named("init")),
        ("message", Replaced, json!("text")),
        ("nodeAllocatableResourceClaimStatuses", Foreign, json!([{"resourceClaimName": "c"}])),
        ("nominatedNodeName", Foreign, json!("node")),
        ("observedGeneration", Kept, json!(2)),
        ("phase", Kept, json!("Pending")),
        ("podIP", Kept, json!("10.0.0.1")),
        ("podIPs", Kept, json!([{"ip": "10.0.0.1"}])),
        ("qosClass", Foreign, json!("Burstable")),
        ("reason", Replaced, json!("Text")),
        ("resize", Replaced, json!("InProgress")),
        ("resourceClaimStatuses", Foreign, json!([{"name": "c"}])),
        ("resources", Replaced, json!({"limits": {"cpu": "1"}})),
        ("startTime", Kept, json!("2021-01-01T00:00:00Z")),
        ("volumeHealth", Kept, json!([{"name": "data"}])),
    ]
}

/// A container's status is taken whole. `report` decides only `ready` and `started`, and fills in
/// a waiting container's `lastState`.
fn container_fields() -> Value {
    json!({
        "allocatedResources": {"cpu": "1"},
        "allocatedResourcesStatus": [{"name": "gpu"}],
        "containerID": "x://1",
        "image": "image",
        "imageID": "id",
        "lastState": {"terminated": {"exitCode": 1, "reason": "Error"}},
        "name": "app",
        "ready": true,
        "resources": {"limits": {"cpu": "1"}},
        "restartCount": 1,
        "started": true,
        "state": {"waiting": {"reason": "Text"}},
        "stopSignal": "SIGTERM",
        "user": {"linux": {"uid": 1, "gid": 1, "supplementalGroups": [1]}},
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    })
}

const TIME: &str = "2020-01-01T00:00:00Z";

/// The names that a type's `Deserialize` asks for.
fn fields_of<T: DeserializeOwned>() -> BTreeSet<&'static str> {
    struct Asks<'a>(&'a mut &'static [&'static str]);

    impl<'de> de::Deserializer<'de> for Asks<'_> {
        type Error = de::value::Error;

        fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
            Err(de::Error::custom("only the names were wanted"))
        }

        fn deserialize_struct<V: Visitor<'de>>(
            self,
            _: &'static str,
            fields: &'static [&'static str],
            visitor: V,
        ) -> Result<V::Value, Self::Error> {
            *self.0 = fields;
            self.deserialize_any(visitor)
        }

        serde::forward_to_deserialize_any! {
            bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
            unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
        }
    }
    let mut fields = &[][..];
    _ = T::deserialize(Asks(&mut fields));
    fields.iter().copied().collect()
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum PodCall {
    Publish,
    Report,
    Update,
}

/// What is written over `stored` after these calls.
fn written(stored: &Value, calls: &[(PodCall, &Value)]) -> Value {
    let containers = json!({"containers": [{"name": "app"}], "initContainers": [{"name": "init"}], "ephemeralContainers": [{"name": "debug"}]});
    let spec: Spec = from_value(containers).unwrap();
    let ownership = StatusOwnership::default();
    let now: Timestamp = TIME.parse().unwrap();
    let stored: PodStatus = from_value(stored.clone()).unwrap();
    let pod = PodContext {
        spec: &spec,
        ownership: &ownership,
        stored: Some(&StoredStatus::from_typed(&stored)),
        stored_end: None,
        is_static: false,
        is_deleting: false,
        created: None,
        tracked_at: now,
        now: &|| now,
    };
    let mut packed = PackedDesired::new(&PodStatus::default());
    for (call, given) in calls {
        let given = from_value((*given).clone()).unwrap();
        let call = match call {
            PodCall::Publish => {
                desired::PodCall::Status(given, StatusKind::Publish { then_finish: false })
            }
            PodCall::Report => desired::PodCall::Status(given, StatusKind::Report(None)),
            PodCall::Update => desired::PodCall::update(&PodStatus::default(), given),
        };
        let outcome;
        (packed, outcome) =
            packed.apply(&mut packed.unpack(&pod), call.clone(), &call.pack(), &pod);
        outcome.unwrap();
        packed.tally.calls += 1;
    }
    to_value(merge(packed.unpack(&pod), &stored, &Default::default(), &pod).status).unwrap()
}

/// Whether `found` has all that `wanted` has.
fn has(found: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Object(fields) => fields.iter().all(|(name, value)| has(&found[name], value)),
        Value::Array(items) => items
            .iter()
            .all(|item| found.as_array().into_iter().flatten().any(|one| has(one, item))),
        _ => found == wanted,
    }
}

#[test]
fn every_field_survives_packing() {
    let fields = pod_fields().into_iter().map(|(name, _, value)| (name, value));
    let mut status: Value = fields.collect();
    status["containerStatuses"] = json!([container_fields()]);
    let status: PodStatus = from_value(status).unwrap();
    let packed = PackedStatus::of(&status);
    assert_eq!((packed.phase(), packed.unpack()), (Phase::of(&status), status));
}

#[test]
fn every_field_has_a_rule() {
    assert_eq!(fields_of::<PodStatus>(), pod_fields().iter().map(|(name, ..)| *name).collect());
    let container = container_fields();
    let names: BTreeSet<_> = container.as_object().unwrap().keys().map(String::as_str).collect();
    assert_eq!(names, fields_of::<ContainerStatus>());
    let times = ["lastProbeTime", "lastTransitionTime"];
    let others = ["message", "observedGeneration", "reason", "status", "type"];
    assert_eq!(fields_of::<PodCondition>(), times.into_iter().chain(others).collect());
}

#[test]
fn every_field_of_a_pod_follows_its_rule() {
    let nothing = json!({});
    for (name, rule, value) in pod_fields() {
        let status = json!({"phase": "Pending", name: value});
        for call in [PodCall::Publish, PodCall::Report, PodCall::Update] {
            let shows = |written: Value| has(&written[name], &value);
            let is_kept = rule == Kept || (rule == Replaced && call != PodCall::Publish);
            let case = format!("{name} by {call:?}");
            assert_eq!(shows(written(&nothing, &[(call, &status)])), rule != Foreign, "{case}");
            assert_eq!(
                shows(written(&nothing, &[(call, &status), (call, &nothing)])),
                is_kept,
                "{case}"
            );
            assert_eq!(
                shows(written(&status, &[(call, &nothing)])),
                is_kept,
                "{case}, from the server"
            );
        }
    }
}

#[test]
fn every_field_of_a_container_is_written_as_given() {
    let running = json!({"running": {}});
    let mut container = container_fields();
    container["state"] = running;
    let status = json!({"containerStatuses": [container]});
    for call in [PodCall::Publish, PodCall::Report, PodCall::Update] {
        assert_eq!(written(&json!({}), &[(call, &status)])["containerStatuses"][0], container);
    }
}

#[test]
fn every_field_that_can_grow_counts_towards_the_size() {
    let can_grow = |name: &str, value: &Value| {
        !(value.is_number() || value.is_boolean() || name == "startTime")
    };
    let size_of = |status: Value| size::of(&from_value(status).unwrap());
    for (name, rule, value) in pod_fields() {
        assert_eq!(
            size_of(json!({name: value})) > 0,
            rule != Foreign && can_grow(name, &value),
            "{name}"
        );
    }
    for (name, value) in container_fields().as_object().unwrap() {
        let [with, without] =
            [json!({name: value}), json!({})].map(|it| size_of(json!({"containerStatuses": [it]})));
        assert_eq!(with > without, can_grow(name, value), "{name}");
    }
}
