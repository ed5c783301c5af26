//! A request's body means to the server what it means to us.

use crate::api::Guard;
use crate::pod::model::{CanonicalForm, ObservedPod};
use crate::pod::sync::body::{apply_body, json_patch_body};
use k8s_openapi::api::core::v1::PodStatus;
use serde_json::{Value, json};

pub(super) fn check(observed: &ObservedPod, stored: &PodStatus, wanted: &PodStatus) {
    let apply = apply_body(observed, stored, wanted, &Default::default(), true);
    let (stored, wanted) = (&super::json(stored), &super::json(wanted));
    let as_json: Value = serde_json::from_slice(&apply).expect("an apply is JSON");
    let as_yaml: Value = serde_norway::from_slice(&apply).expect("an apply is YAML");
    assert_eq!(as_yaml, as_json);
    assert_eq!(CanonicalForm::of(&as_yaml["status"]), CanonicalForm::of(wanted));

    let before = super::json(&observed.status.typed().expect("it came from a typed pod"));
    let patch =
        json_patch_body(observed, &before.to_string(), stored, wanted.clone(), Guard::Status);
    let patch: json_patch::Patch = serde_json::from_slice(&patch).expect("a patch is JSON");
    let metadata = json!({"uid": observed.uid, "resourceVersion": observed.version});
    let mut pod = json!({"metadata": metadata, "status": before});
    json_patch::patch(&mut pod, &patch).expect("the patch fits the pod");
    let patched = &pod["status"];
    assert!(
        !CanonicalForm::of(wanted).exceeds(&CanonicalForm::of(patched)),
        "the patch leaves something out"
    );
}
