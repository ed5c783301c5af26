//! A pod as it is stored, and as it goes over the wire.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use serde_json::{Value, json, value::RawValue};

use super::{
    json::{items, set, text},
    ownership::Owners,
};

#[derive(Clone, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub(super) struct PodKey {
    pub(super) namespace: String,
    pub(super) name: String,
}

impl PodKey {
    pub(super) fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.to_owned(), name: name.to_owned() }
    }
}

/// The parts of a pod that a status write leaves alone, shared among its versions.
#[derive(Debug)]
pub(super) struct Definition {
    pub(super) key: PodKey,
    pub(super) node: String,
    pub(super) spec: Value,
    encoded_spec: Vec<u8>,
}

impl Definition {
    pub(super) fn new(key: PodKey, spec: Value) -> Arc<Self> {
        let node = text(&spec["nodeName"]).to_owned();
        Arc::new(Self { key, node, encoded_spec: encode(&spec), spec })
    }
}

/// A version of a pod that is not stored yet.
#[derive(Debug)]
pub(super) struct Draft {
    pub(super) definition: Arc<Definition>,
    pub(super) metadata: Value,
    pub(super) status: Value,
    pub(super) owners: Owners,
}

impl Draft {
    pub(super) fn bump_generation(&mut self) {
        let generation = self.metadata["generation"].as_i64().unwrap_or_default();
        set(&mut self.metadata, "generation", generation.saturating_add(1));
    }

    /// Whether its grace period is over and no finalizer holds it.
    pub(super) fn is_released(&self) -> bool {
        self.metadata["deletionGracePeriodSeconds"] == 0
            && items(&self.metadata["finalizers"]).is_empty()
    }

    pub(super) fn seal(mut self, version: u64, event_type: &str) -> StoredPod {
        set(&mut self.metadata, "resourceVersion", version.to_string());
        let event = watch_event(
            event_type,
            &[
                br#"{"kind":"Pod","apiVersion":"v1","metadata":"#,
                &encode(&self.metadata),
                br#","spec":"#,
                &self.definition.encoded_spec,
                br#","status":"#,
                &encode(&self.status),
                b"}",
            ],
        );
        let Self { definition, metadata, status, owners } = self;
        StoredPod { definition, metadata, status, owners, event }
    }
}

#[derive(Debug)]
pub(super) struct StoredPod {
    pub(super) definition: Arc<Definition>,
    pub(super) metadata: Value,
    pub(super) status: Value,
    pub(super) owners: Owners,
    /// The watch event that announced this version. Answers are slices of it.
    pub(super) event: Bytes,
}

impl StoredPod {
    pub(super) fn key(&self) -> &PodKey {
        &self.definition.key
    }

    pub(super) fn node(&self) -> &str {
        &self.definition.node
    }

    pub(super) fn spec(&self) -> &Value {
        &self.definition.spec
    }

    pub(super) fn encoded(&self) -> Bytes {
        split_event(&self.event).1
    }

    pub(super) fn draft(&self) -> Draft {
        self.draft_with(self.status.clone(), self.owners.clone())
    }

    pub(super) fn draft_with(&self, status: Value, owners: Owners) -> Draft {
        Draft {
            definition: Arc::clone(&self.definition),
            metadata: self.metadata.clone(),
            status,
            owners,
        }
    }

    pub(super) fn document(&self) -> Value {
        let mut document = json!({"kind": "Pod", "apiVersion": "v1"});
        set(&mut document, "metadata", self.metadata.clone());
        set(&mut document, "spec", self.spec().clone());
        set(&mut document, "status", self.status.clone());
        document
    }

    pub(super) fn is_same_as(&self, draft: &Draft) -> bool {
        Arc::ptr_eq(&self.definition, &draft.definition)
            && self.status == draft.status
            && self.metadata == draft.metadata
            && self.owners == draft.owners
    }
}

fn encode(value: &Value) -> Vec<u8> {
    // A `Value` always serialises.
    serde_json::to_vec(value).unwrap_or_default()
}

const BEFORE_TYPE: &[u8] = br#"{"type":""#;
const BEFORE_OBJECT: &[u8] = br#"","object":"#;
const AFTER_OBJECT: &[u8] = b"}\n";

pub(super) fn watch_event(event_type: &str, object: &[&[u8]]) -> Bytes {
    [&[BEFORE_TYPE, event_type.as_bytes(), BEFORE_OBJECT], object, &[AFTER_OBJECT]]
        .concat()
        .concat()
        .into()
}

/// The type and the object of an event that [`watch_event`] made.
pub(super) fn split_event(event: &Bytes) -> (&str, Bytes) {
    let rest = event.strip_prefix(BEFORE_TYPE).unwrap_or_default();
    let event_type = rest.split(|&byte| byte == b'"').next().unwrap_or_default();
    let object = rest.get(event_type.len() + BEFORE_OBJECT.len()..);
    let object = object.and_then(|object| object.strip_suffix(AFTER_OBJECT)).unwrap_or_default();
    (str::from_utf8(event_type).unwrap_or_default(), event.slice_ref(object))
}

/// An encoded pod as `PartialObjectMetadata`.
pub(super) fn metadata_only(pod: &[u8]) -> Bytes {
    let fields: BTreeMap<&str, &RawValue> = serde_json::from_slice(pod).unwrap_or_default();
    let metadata = fields.get("metadata").map_or("{}", |metadata| metadata.get());
    format!(
        r#"{{"kind":"PartialObjectMetadata","apiVersion":"meta.k8s.io/v1","metadata":{metadata}}}"#
    )
    .into()
}
