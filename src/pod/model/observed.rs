//! One version of a pod as the server holds it, cut down to what the writer needs.
//!
//! The pod's status arrives as JSON, and is kept as compact bytes once it has been parsed.

use super::packed::PackedStatus;
use super::phase::Phase;
use super::spec::{Spec, mirror_hash};
use crate::api::{Object, Resource, is_name};
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, value::RawValue};
use std::sync::Arc;

/// The term of a field selector that picks the pods of one node.
pub(crate) fn on_node(node: &str) -> (&str, &str) {
    ("spec.nodeName", node)
}

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Wire")]
pub(crate) struct ObservedPod {
    pub(crate) uid: String,
    pub(crate) namespace: String,
    pub(crate) name: String,
    /// The pod's `resourceVersion`.
    pub(crate) version: String,
    pub(crate) created: Option<Timestamp>,
    /// Whether the pod has a `deletionTimestamp`.
    pub(crate) deleting: bool,
    /// The pod's `deletionGracePeriodSeconds`.
    pub(crate) grace_seconds: Option<i64>,
    pub(crate) has_finalizers: bool,
    /// Set only for a mirror pod, which represents a static pod on the server. It is the value of
    /// the annotation `kubernetes.io/config.mirror`.
    pub(crate) mirror_hash: Option<Box<str>>,
    pub(crate) spec: Arc<Spec>,
    pub(crate) status: StoredStatus,
}

/// The fields that we read from a pod's JSON.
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
    mirror: Option<Box<str>>,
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
            mirror_hash: metadata.annotations.and_then(|annotations| annotations.mirror),
            spec: Arc::new(
                spec.with_metadata(metadata.generation, metadata.deletion_timestamp.is_some()),
            ),
            status: StoredStatus::from_json(status.unwrap_or_default()),
        }
    }
}

impl ObservedPod {
    pub(crate) fn is_mirror(&self) -> bool {
        self.mirror_hash.is_some()
    }

    /// Returns `None` for a pod that cannot have come from a server, because it lacks a UID, a
    /// `resourceVersion`, or a valid name or namespace.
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
            mirror_hash: mirror_hash(pod).map(Box::from),
            spec: Arc::new(Spec::of_stored(pod)),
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

/// Why a status could not be parsed.
type Unreadable = Arc<str>;

/// A pod's status on the server: as JSON, in parsed form, or both.
#[derive(Clone, Debug)]
pub(crate) struct StoredStatus {
    /// The JSON as the server sent it, including the fields that `PodStatus` does not have.
    json: Option<Box<RawValue>>,
    /// `None` until the JSON is parsed. We parse late, since most watch events only repeat the
    /// status that the answer to our own write has already shown.
    parsed: Option<Result<PackedStatus, Unreadable>>,
}

impl StoredStatus {
    pub(crate) fn from_json(json: Box<RawValue>) -> Self {
        Self { json: Some(json), parsed: None }
    }

    pub(crate) fn from_typed(status: &PodStatus) -> Self {
        Self { json: None, parsed: Some(Ok(PackedStatus::of(status))) }
    }

    pub(crate) fn json(&self) -> Option<&str> {
        self.json.as_deref().map(RawValue::get)
    }

    /// Parses the JSON, if that has not been done. Then moves the JSON out and returns it.
    pub(crate) fn pack(&mut self) -> Option<Box<RawValue>> {
        self.parsed = Some(self.packed());
        self.json.take()
    }

    /// Reuses the parsed form of `earlier`, which had the same JSON.
    pub(crate) fn parse_as(&mut self, earlier: &Self) {
        self.parsed.clone_from(&earlier.parsed);
    }

    /// As [`typed`](Self::typed), but keeps the result so that the JSON is parsed only once.
    pub(crate) fn parse(&mut self) -> Result<PodStatus, Unreadable> {
        let typed = self.typed();
        self.parsed.get_or_insert_with(|| typed.as_ref().map(PackedStatus::of).map_err(Arc::clone));
        typed
    }

    pub(crate) fn typed(&self) -> Result<PodStatus, Unreadable> {
        match &self.parsed {
            Some(parsed) => parsed.as_ref().map(PackedStatus::unpack).map_err(Arc::clone),
            None => parse(self.json().unwrap_or_default()),
        }
    }

    /// Whether the two statuses are the same in every field that `PodStatus` has.
    pub(crate) fn reads_like(&self, other: &Self) -> bool {
        self.packed() == other.packed()
    }

    pub(crate) fn terminal_phase(&self) -> Option<Phase> {
        self.packed().ok().map(|packed| packed.phase()).filter(Phase::is_terminal)
    }

    fn packed(&self) -> Result<PackedStatus, Unreadable> {
        self.parsed.clone().unwrap_or_else(|| self.typed().map(|typed| PackedStatus::of(&typed)))
    }
}

fn parse(json: &str) -> Result<PodStatus, Unreadable> {
    let typed = serde_json::from_str::<Option<PodStatus>>(json).or_else(|_| {
        // The server accepts years that our time type cannot hold. Drop such times, so that they do
        // not make the pod's whole status unreadable.
        let mut status = serde_json::from_str(json)?;
        drop_unreadable_times(&mut status);
        serde_json::from_value(status)
    });
    typed.map(Option::unwrap_or_default).map_err(|error| error.to_string().into())
}

pub(crate) fn drop_unreadable_times(value: &mut Value) {
    match value {
        Value::Array(items) => {
            for item in items {
                drop_unreadable_times(item);
            }
        }
        Value::Object(fields) => fields.retain(|name, value| {
            drop_unreadable_times(value);
            let is_time = name.ends_with("Time") || name.ends_with("At");
            !is_time || value.as_str().is_some_and(|text| text.parse::<Timestamp>().is_ok())
        }),
        _ => {}
    }
}
