//! The manifest is the Node that the agent passes to `register`. This file splits off its status,
//! and keeps the metadata and the spec.

use super::field::Field;
use super::managed_fields::ManagedFields;
use k8s_openapi::api::core::v1::{Node, NodeStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};

/// Tells a cloud controller which of the machine's addresses the agent uses.
pub(super) const PROVIDED_NODE_IP: &str = "alpha.kubernetes.io/provided-node-ip";
/// Keeps pods away until a cloud controller has set the Node up.
const CLOUD_TAINT: &str = "node.cloudprovider.kubernetes.io/uninitialized";

/// The Node to create, without a status. It is kept as JSON text, which takes much less memory than
/// a `Node`.
pub(super) struct Manifest(Box<str>);

impl Manifest {
    /// Splits `node` into a manifest and the agent's first status.
    ///
    /// `node` might be a copy of a stored Node. So the metadata that only a server sets is left
    /// out. So are the conditions, extended resources and addresses that a field manager other than
    /// `manager` wrote.
    pub(super) fn split(name: &str, node: Node, manager: &str) -> (Self, NodeStatus) {
        let mut status = node.status.unwrap_or_default();
        let managed_fields = json!(node.metadata.managed_fields);
        drop_what_others_wrote(&mut status, &ManagedFields::new(&managed_fields, manager));

        let ObjectMeta { labels, annotations, owner_references, finalizers, .. } = node.metadata;
        let metadata = ObjectMeta {
            name: Some(name.to_owned()),
            labels,
            annotations,
            owner_references,
            finalizers,
            ..ObjectMeta::default()
        };
        let manifest = json!(Node { metadata, spec: node.spec, status: None });
        (Self(manifest.to_string().into()), status)
    }

    pub(super) fn value(&self) -> Value {
        serde_json::from_str(&self.0).unwrap_or_default()
    }
}

/// Whether `manifest` says that a cloud controller looks after the Node. A kubelet sets the taint
/// and the annotation only when it runs with `--cloud-provider=external`.
pub(super) fn expects_a_cloud_controller(manifest: &Value) -> bool {
    let mut taints = manifest["spec"]["taints"].as_array().into_iter().flatten();
    taints.any(|taint| taint["key"] == CLOUD_TAINT)
        || manifest["metadata"]["annotations"][PROVIDED_NODE_IP].is_string()
}

/// A resource such as `example.com/gpu`, as opposed to one that Kubernetes itself defines.
pub(super) fn is_extended_resource(name: &str) -> bool {
    name.contains('/') && !name.contains("kubernetes.io/") && !name.starts_with("requests.")
}

fn drop_what_others_wrote(status: &mut NodeStatus, managed_fields: &ManagedFields) {
    if let Some(conditions) = &mut status.conditions {
        conditions.retain(|condition| {
            // These conditions belong to the agent, whoever wrote them last. The last writer might
            // be a kubelet that the agent replaces.
            let belongs_to_the_agent = matches!(
                condition.type_.as_str(),
                "Ready" | "MemoryPressure" | "DiskPressure" | "PIDPressure"
            );
            belongs_to_the_agent
                || !managed_fields.was_written_by_another(&Field::condition(&condition.type_))
        });
    }
    if managed_fields.was_written_by_another(&Field::whole("addresses")) {
        status.addresses = None;
    }
    for resources in [&mut status.capacity, &mut status.allocatable].into_iter().flatten() {
        resources.retain(|name, _| {
            !is_extended_resource(name)
                || !managed_fields.was_written_by_another(&Field::Capacity(name.clone()))
        });
    }
}
