//! The table. Each section starts with an object of its own.

mod lifecycle;
mod node;
mod ownership;
mod values;

use serde_json::{Value, json};

use super::row::{Row, request};

pub(crate) const NODE: &str = "node-511";

pub(crate) fn rows() -> Vec<Row> {
    [
        lifecycle::creation,
        lifecycle::reading,
        lifecycle::preconditions,
        lifecycle::node_permissions,
        lifecycle::deletion,
        lifecycle::spec_and_metadata,
        ownership::one_manager,
        ownership::shared_conditions,
        ownership::addresses,
        ownership::patches,
        values::canonical_forms,
        values::restarts,
        values::text,
        values::malformed,
        node::registration,
        node::status,
        node::permissions,
        node::managers,
        node::no_managers,
        node::json_patches,
        node::leases,
        node::events,
    ]
    .iter()
    .flat_map(|section| section())
    .collect()
}

#[track_caller]
fn create(name: &'static str) -> Row {
    let spec = json!({"nodeName": NODE, "containers": [{"name": "app", "image": "app"}]});
    let row = request("POST", "", json!({"metadata": {"name": name}, "spec": spec}));
    Row { code: 201, ..row }
        .about(name)
        .stores(json!({"phase": "Pending", "qosClass": "BestEffort"}))
}

/// With both times null, as the server shows a condition that has neither.
fn condition(kind: &str, status: &str) -> Value {
    json!({"type": kind, "status": status, "lastProbeTime": null, "lastTransitionTime": null})
}
