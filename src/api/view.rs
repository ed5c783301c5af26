//! One version of a pod as the server holds it, cut down to what the writer needs.

use super::is_name;
pub(crate) use crate::status::is_mirror;
use crate::status::{Phase, Spec};
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, value::RawValue};
use std::{cmp::Ordering, sync::Arc};

/// Several times the largest pod that a server stores, escapes included.
pub(super) const MAX_POD_BYTES: usize = 16 << 20;

/// The metadata of a list or a bookmark.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Versioned {
    pub(super) resource_version: String,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Wire")]
pub(crate) struct View {
    pub(crate) uid: String,
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) version: String,
    pub(crate) created: Option<Timestamp>,
    pub(crate) deleting: bool,
    pub(crate) is_mirror: bool,
    pub(crate) spec: Arc<Spec>,
    /// As JSON, which is a third of the size of the typed form.
    pub(crate) status: Arc<RawValue>,
    /// Whether `status` is the server's own JSON. A typed pod has lost the fields it did not know.
    pub(crate) exact: bool,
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
    annotations: Option<Annotations>,
}

#[derive(Deserialize)]
struct Annotations {
    #[serde(rename = "kubernetes.io/config.mirror")]
    mirror: Option<IgnoredAny>,
}

impl From<Wire> for View {
    fn from(Wire { metadata, spec, status }: Wire) -> Self {
        Self {
            uid: metadata.uid,
            namespace: metadata.namespace,
            name: metadata.name,
            version: metadata.resource_version,
            created: metadata.creation_timestamp,
            deleting: metadata.deletion_timestamp.is_some(),
            is_mirror: metadata.annotations.is_some_and(|annotations| annotations.mirror.is_some()),
            spec: Arc::new(spec.stored(metadata.generation, metadata.deletion_timestamp.is_some())),
            status: status.unwrap_or_default().into(),
            exact: true,
        }
    }
}

impl View {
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
            is_mirror: is_mirror(pod),
            spec: Arc::new(
                Spec::of(pod).stored(metadata.generation, metadata.deletion_timestamp.is_some()),
            ),
            status: serde_json::value::to_raw_value(&pod.status).ok()?.into(),
            exact: false,
        })
    }

    /// Orders resource versions, which the API server gives as decimal numbers of any length.
    pub(crate) fn compare_versions(a: &str, b: &str) -> Ordering {
        a.len().cmp(&b.len()).then_with(|| a.cmp(b))
    }

    pub(crate) fn typed_status(&self) -> Result<PodStatus, serde_json::Error> {
        let typed = serde_json::from_str::<Option<PodStatus>>(self.status.get()).or_else(|_| {
            // The server takes years that our time type does not. One must not block the pod.
            let mut status = serde_json::from_str(self.status.get())?;
            drop_unreadable_times(&mut status);
            serde_json::from_value(status)
        });
        typed.map(Option::unwrap_or_default)
    }

    pub(crate) fn terminal_phase(&self) -> Option<Phase> {
        serde_json::from_str(self.status.get()).ok().filter(Phase::is_terminal)
    }
}

fn drop_unreadable_times(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_unreadable_times),
        Value::Object(fields) => fields.retain(|name, value| {
            drop_unreadable_times(value);
            let is_time = name.ends_with("Time") || name.ends_with("At");
            !is_time || value.as_str().is_some_and(|text| text.parse::<Timestamp>().is_ok())
        }),
        _ => {}
    }
}
