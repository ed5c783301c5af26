//! One version of a Node, as the server holds it.

use super::field::{Field, fields_of};
use super::managed_fields::ManagedFields;
use crate::api::{Object, Resource};
use crate::digest::digest;
use k8s_openapi::api::core::v1::Node;
use serde::Deserialize;
use serde_json::Value;
use std::sync::Arc;

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct ObservedNode {
    name: String,
    uid: String,
    version: String,
    /// The Node as JSON text, without its `managedFields`. Text takes a fraction of the memory of a
    /// `Node`, and a Node changes so seldom that parsing it again costs little.
    json: Arc<str>,
    /// The Node's `managedFields`. They are kept only until `find_our_fields` has reduced them to
    /// `ours`, which is much smaller.
    managed_fields: Option<Arc<Value>>,
    /// Digests of the fields that `managedFields` shows to be ours.
    ours: Box<[u64]>,
}

impl TryFrom<Value> for ObservedNode {
    type Error = &'static str;

    fn try_from(mut node: Value) -> Result<Self, Self::Error> {
        let metadata =
            node.get_mut("metadata").and_then(Value::as_object_mut).ok_or("it has no metadata")?;
        let managed_fields = metadata.remove("managedFields").map(Arc::new);
        let text = |name| {
            let text = metadata.get(name).and_then(Value::as_str);
            text.map(String::from).ok_or("its metadata is not whole")
        };
        let (name, uid, version) = (text("name")?, text("uid")?, text("resourceVersion")?);
        let json = node.to_string().into();
        Ok(Self { name, uid, version, json, managed_fields, ours: Box::default() })
    }
}

impl ObservedNode {
    pub(super) fn value(&self) -> Value {
        serde_json::from_str(&self.json).unwrap_or_default()
    }

    pub(super) fn typed(&self) -> serde_json::Result<Node> {
        serde_json::from_str(&self.json)
    }

    /// Works out which fields the field manager `manager` wrote last, for [`Self::is_ours`].
    pub(super) fn find_our_fields(&mut self, manager: &str) {
        let Some(managed_fields) = self.managed_fields.take() else { return };
        let (managed_fields, node) = (ManagedFields::new(&managed_fields, manager), self.value());
        let keys = |map: &str| {
            let entries = node["metadata"][map].as_object().into_iter().flatten();
            entries.map(|(key, _)| key.clone())
        };
        let fields = fields_of(&node["status"])
            .into_keys()
            .chain(keys("labels").map(Field::Label))
            .chain(keys("annotations").map(Field::Annotation));
        let ours = fields.filter(|field| managed_fields.is_ours(field));
        self.ours = ours.map(|field| digest(&field)).collect();
    }

    /// Whether this process or an earlier one wrote `field`, and no other client has changed it
    /// since.
    pub(super) fn is_ours(&self, field: &Field) -> bool {
        self.ours.contains(&digest(field))
    }
}

impl Object for ObservedNode {
    const RESOURCE: &'static Resource = &Resource::NODES;

    fn namespace(&self) -> &str {
        ""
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
}
