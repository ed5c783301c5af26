//! One version of a pod as the server holds it, cut down to what the writer needs.

use super::StoredStatus;
use crate::api::{Object, Resource, is_name};
use crate::pod::model::{Spec, is_mirror};
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use std::sync::Arc;

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Wire")]
pub(crate) struct ObservedPod {
    pub(crate) uid: String,
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) version: String,
    pub(crate) created: Option<Timestamp>,
    pub(crate) deleting: bool,
    /// Its `deletionGracePeriodSeconds`.
    pub(crate) grace_seconds: Option<i64>,
    pub(crate) has_finalizers: bool,
    pub(crate) is_mirror: bool,
    pub(crate) spec: Arc<Spec>,
    pub(crate) status: StoredStatus,
}

#[derive(Deserialize)]
struct Wire {
    metadata: Metadata,
    #[serde(default)]
    spec: Spec,
    status: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    uid: String,
    namespace: String,
    name: String,
    resource_version: String,
    generation: Option<i64>,
    creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<IgnoredAny>,
    deletion_grace_period_seconds: Option<i64>,
    finalizers: Option<Vec<IgnoredAny>>,
    annotations: Option<Annotations>,
}

#[derive(Deserialize)]
struct Annotations {
    #[serde(rename = "kubernetes.io/config.mirror")]
    mirror: Option<IgnoredAny>,
}

impl From<Wire> for ObservedPod {
    fn from(Wire { metadata, spec, status }: Wire) -> Self {
        Self {
            uid: metadata.uid,
            namespace: metadata.namespace,
            name: metadata.name,
            version: metadata.resource_version,
            created: metadata.creation_timestamp,
            deleting: metadata.deletion_timestamp.is_some(),
            grace_seconds: metadata.deletion_grace_period_seconds,
            has_finalizers: metadata.finalizers.as_ref().is_some_and(|all| !all.is_empty()),
            is_mirror: metadata.annotations.is_some_and(|annotations| annotations.mirror.is_some()),
            spec: Arc::new(spec.stored(metadata.generation, metadata.deletion_timestamp.is_some())),
            status: StoredStatus::from_json(status.unwrap_or_default()),
        }
    }
}

impl ObservedPod {
    /// `None` for a pod that cannot have come from a server.
    pub(crate) fn of(pod: &Pod) -> Option<Self> {
        let metadata = &pod.metadata;
        Some(Self {
            uid: metadata.uid.clone()?,
            namespace: metadata.namespace.clone().filter(|name| is_name(name))?,
            name: metadata.name.clone().filter(|name| is_name(name))?,
            version: metadata.resource_version.clone()?,
            created: metadata.creation_timestamp.as_ref().map(|time| time.0),
            deleting: metadata.deletion_timestamp.is_some(),
            grace_seconds: metadata.deletion_grace_period_seconds,
            has_finalizers: metadata.finalizers.as_ref().is_some_and(|all| !all.is_empty()),
            is_mirror: is_mirror(pod),
            spec: Arc::new(
                Spec::of(pod).stored(metadata.generation, metadata.deletion_timestamp.is_some()),
            ),
            status: StoredStatus::from_typed(pod.status.as_ref().unwrap_or(&PodStatus::default())),
        })
    }
}

impl Object for ObservedPod {
    const RESOURCE: &'static Resource = &Resource::PODS;

    fn namespace(&self) -> &str {
        &self.namespace
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn uid(&self) -> &str {
        &self.uid
    }

    fn version(&self) -> &str {
        &self.version
    }

    fn node(&self) -> Option<&str> {
        self.spec.node_name.as_deref()
    }
}
