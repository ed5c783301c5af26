//! One version of a Node as the server holds it.

use crate::api::{Object, Resource};
use k8s_openapi::api::core::v1::Node;
use serde::Deserialize;
use serde_json::Value;
use std::sync::Arc;

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct StoredNode {
    name: String,
    uid: String,
    version: String,
    /// Text is a fraction of the size of a `Node`, and a Node seldom changes.
    json: Arc<str>,
}

impl TryFrom<Value> for StoredNode {
    type Error = &'static str;

    fn try_from(mut node: Value) -> Result<Self, Self::Error> {
        let metadata =
            node.get_mut("metadata").and_then(Value::as_object_mut).ok_or("it has no metadata")?;
        metadata.remove("managedFields");
        let field = |name| {
            metadata
                .get(name)
                .and_then(Value::as_str)
                .map(String::from)
                .ok_or("its metadata is not whole")
        };
        let (name, uid, version) = (field("name")?, field("uid")?, field("resourceVersion")?);
        Ok(Self { name, uid, version, json: node.to_string().into() })
    }
}

impl StoredNode {
    pub(super) fn value(&self) -> Value {
        serde_json::from_str(&self.json).unwrap_or_default()
    }

    pub(super) fn typed(&self) -> serde_json::Result<Node> {
        serde_json::from_str(&self.json)
    }
}

impl Object for StoredNode {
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
