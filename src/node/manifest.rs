//! What a manifest gives a Node apart from its status.

use super::difference::{Items, Place};
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};

/// They describe the machine, so the kubelet sets them on a Node that it adopts. Any other label is
/// a choice, which the cluster's owner may change.
const MACHINE_LABELS: [&str; 6] = [
    "kubernetes.io/arch",
    "kubernetes.io/hostname",
    "kubernetes.io/os",
    "node.kubernetes.io/instance-type",
    "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone",
];

pub(super) struct Manifest(Box<str>);

impl Manifest {
    /// `node` may be a copy of a stored one, so what only a server may set is left out.
    pub(super) fn new(name: &str, node: Node) -> Self {
        let ObjectMeta { labels, annotations, owner_references, finalizers, .. } = node.metadata;
        let name = Some(name.to_owned());
        let metadata = ObjectMeta {
            name,
            labels,
            annotations,
            owner_references,
            finalizers,
            ..ObjectMeta::default()
        };
        Self(json!(Node { metadata, spec: node.spec, status: None }).to_string().into())
    }

    pub(super) fn value(&self) -> Value {
        serde_json::from_str(&self.0).unwrap_or_default()
    }

    /// The labels that are kept as the manifest has them.
    pub(super) fn own_labels(&self) -> Items {
        let labels = &self.value()["metadata"]["labels"];
        let given = |name| Some((Place::label(name), labels.get(name)?.clone()));
        MACHINE_LABELS.into_iter().filter_map(given).collect()
    }
}
