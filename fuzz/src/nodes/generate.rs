//! Nodes and their statuses from the fuzzer's bytes.

use crate::statuses::generate::{
    ADDRESSES, Input, maybe, maybe_list, maybe_one_of, maybe_text, maybe_time, text,
};
use arbitrary::Result;
use k8s_openapi::api::core::v1::{Node, NodeStatus};
use serde_json::{Value, from_value, json};

const CONDITIONS: &[&str] =
    &["Ready", "DiskPressure", "NetworkUnavailable", "example.com/ours", ""];
const LABELS: &[&str] = &["kubernetes.io/os", "kubernetes.io/role", "example.com/rack", ""];
const RESOURCES: &[&str] = &["cpu", "memory", "pods", "example.com/gpu"];
const AMOUNTS: &[&str] =
    &["0", "1", "1000m", "0.5", "1Gi", "1024Mi", "1e3", "1n", "+2", "-1", "9E", "lots", ""];

pub(super) fn manifest(input: Input) -> Result<Node> {
    let label = |input: Input| Ok(json!({*input.choose(LABELS)?: text(input)?}));
    let node = json!({
        "metadata": {
            "labels": maybe(input, label)?,
            "annotations": maybe(input, label)?,
            "uid": maybe_text(input)?,
            "resourceVersion": maybe_text(input)?,
        },
        "spec": {"providerID": maybe_text(input)?},
        "status": status(input)?,
    });
    Ok(from_value(node).expect("it has the shape of a Node"))
}

pub(super) fn status(input: Input) -> Result<NodeStatus> {
    let status = json!({
        "capacity": maybe(input, resources)?,
        "allocatable": maybe(input, resources)?,
        "conditions": maybe_list(input, 3, condition)?,
        "addresses": maybe_list(input, 3, address)?,
        "nodeInfo": maybe(input, |input| Ok(json!({"osImage": text(input)?, "bootID": text(input)?})))?,
        "daemonEndpoints": maybe(input, |input| Ok(json!({"kubeletEndpoint": {"Port": input.int_in_range(0..=2)?}})))?,
        "features": maybe(input, |input| Ok(json!({"supplementalGroupsPolicy": input.arbitrary::<Option<bool>>()?})))?,
        "images": maybe_list(input, 2, image)?,
        "volumesInUse": maybe_list(input, 2, |input| text(input).map(Value::from))?,
    });
    Ok(from_value(status).expect("it has the shape of a status"))
}

fn resources(input: Input) -> Result<Value> {
    let count = input.int_in_range(0..=3)?;
    (0..count).map(|_| Ok((*input.choose(RESOURCES)?, *input.choose(AMOUNTS)?))).collect()
}

fn condition(input: Input) -> Result<Value> {
    Ok(json!({
        "type": input.choose(CONDITIONS)?,
        "status": input.choose(&["True", "False", "Unknown", ""])?,
        "reason": maybe_one_of(input, &["Reason", ""])?,
        "message": maybe_text(input)?,
        "lastTransitionTime": maybe_time(input)?,
    }))
}

fn address(input: Input) -> Result<Value> {
    let type_ = input.choose(&["InternalIP", "Hostname", ""])?;
    Ok(json!({"type": type_, "address": input.choose(ADDRESSES)?}))
}

fn image(input: Input) -> Result<Value> {
    let names = maybe_list(input, 2, |input| text(input).map(Value::from))?;
    Ok(json!({"names": names, "sizeBytes": input.choose(&[None, Some(0), Some(i64::MAX)])?}))
}
