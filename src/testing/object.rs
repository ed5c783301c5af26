//! An object as it is stored, and as it goes over the wire.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use serde_json::{Value, value::RawValue};

use super::{
    json::{items, set, take, text},
    ownership::Owners,
    resource::Resource,
};

#[derive(Clone, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub(super) struct ObjectKey {
    pub(super) resource: Resource,
    pub(super) namespace: String,
    pub(super) name: String,
}

impl ObjectKey {
    pub(super) fn new(resource: Resource, namespace: &str, name: &str) -> Self {
        Self { resource, namespace: namespace.to_owned(), name: name.to_owned() }
    }

    /// The key of the object called `name`, of the same resource and in the same namespace.
    pub(super) fn named(&self, name: &str) -> Self {
        Self::new(self.resource, &self.namespace, name)
    }
}

/// The parts of an object that a status write leaves alone. Successive versions of the object share
/// one `Definition`.
#[derive(Debug)]
pub(super) struct Definition {
    pub(super) key: ObjectKey,
    /// A pod's node, or a Node's own name.
    pub(super) node: String,
    /// An Event has no spec, so for an Event this holds all its fields but the metadata.
    pub(super) spec: Value,
    encoded_spec: Vec<u8>,
}

impl Definition {
    pub(super) fn new(key: ObjectKey, spec: Value) -> Arc<Self> {
        let node = match key.resource {
            Resource::Node => key.name.clone(),
            _ => text(&spec["nodeName"]).to_owned(),
        };
        Arc::new(Self { key, node, encoded_spec: encode(&spec), spec })
    }
}

/// A version of an object that is not stored yet.
#[derive(Debug)]
pub(super) struct PendingWrite {
    pub(super) definition: Arc<Definition>,
    pub(super) metadata: Value,
    pub(super) status: Value,
    pub(super) owners: Owners,
}

impl PendingWrite {
    pub(super) fn of_document(key: ObjectKey, mut document: Value) -> Self {
        let [_, _, metadata, status] =
            ["kind", "apiVersion", "metadata", "status"].map(|field| take(&mut document, field));
        let spec = match key.resource {
            Resource::Event => document,
            _ => take(&mut document, "spec"),
        };
        Self { definition: Definition::new(key, spec), metadata, status, owners: Owners::default() }
    }

    pub(super) fn bump_generation(&mut self) {
        let generation = self.metadata["generation"].as_i64().unwrap_or_default();
        set(&mut self.metadata, "generation", generation.saturating_add(1));
    }

    /// Whether the pod is being deleted and can now be removed: its `deletionGracePeriodSeconds` is
    /// zero, and it has no finalizers.
    pub(super) fn is_released(&self) -> bool {
        self.metadata["deletionGracePeriodSeconds"] == 0
            && items(&self.metadata["finalizers"]).is_empty()
    }

    /// Sets the object's `resourceVersion`, and encodes the object as a watch event of
    /// `event_type`.
    pub(super) fn seal(mut self, version: u64, event_type: &str) -> Stored {
        set(&mut self.metadata, "resourceVersion", version.to_string());
        let (resource, spec) = (self.definition.key.resource, &self.definition.encoded_spec[..]);
        let (kind, api) = (resource.kind(), resource.api_version());
        let head = format!(r#"{{"kind":"{kind}","apiVersion":"{api}","metadata":"#);
        let (metadata, status) = (encode(&self.metadata), encode(&self.status));
        let rest: &[&[u8]] = match resource {
            Resource::Pod | Resource::Node => {
                &[br#","spec":"#, spec, br#","status":"#, &status, b"}"]
            }
            Resource::Lease => &[br#","spec":"#, spec, b"}"],
            // An Event's fields follow the metadata directly, so skip the opening brace of `spec`.
            // The comma is safe, because an Event always has the field `involvedObject`.
            Resource::Event => &[b",", &spec[1..]],
        };
        let event = watch_event(event_type, &[&[head.as_bytes(), &metadata], rest].concat());
        let Self { definition, mut metadata, status, owners } = self;
        // As parsed JSON, `managedFields` would be most of a Node's memory. So keep them only in
        // the encoded `event`, where `document` finds them.
        if resource == Resource::Node {
            take(&mut metadata, "managedFields");
        }
        Stored { definition, metadata, status, owners, event }
    }
}

/// One stored version of an object.
#[derive(Debug)]
pub(super) struct Stored {
    pub(super) definition: Arc<Definition>,
    pub(super) metadata: Value,
    pub(super) status: Value,
    pub(super) owners: Owners,
    /// The watch event that announced this version. The answer to a read is a slice of it.
    pub(super) event: Bytes,
}

impl Stored {
    pub(super) fn key(&self) -> &ObjectKey {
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

    /// A copy of this version, to be changed and then stored as the next version.
    pub(super) fn draft(&self) -> PendingWrite {
        self.draft_with(self.status.clone(), self.owners.clone())
    }

    pub(super) fn draft_with(&self, status: Value, owners: Owners) -> PendingWrite {
        PendingWrite {
            definition: Arc::clone(&self.definition),
            metadata: self.metadata.clone(),
            status,
            owners,
        }
    }

    pub(super) fn document(&self) -> Value {
        serde_json::from_slice(&self.encoded()).unwrap_or_default()
    }

    pub(super) fn is_same_as(&self, draft: &PendingWrite) -> bool {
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

/// An encoded object as `PartialObjectMetadata`.
pub(super) fn metadata_only(object: &[u8]) -> Bytes {
    let fields: BTreeMap<&str, &RawValue> = serde_json::from_slice(object).unwrap_or_default();
    let metadata = fields.get("metadata").map_or("{}", |metadata| metadata.get());
    format!(
        r#"{{"kind":"PartialObjectMetadata","apiVersion":"meta.k8s.io/v1","metadata":{metadata}}}"#
    )
    .into()
}
