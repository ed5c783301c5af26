//! Reads from a Node's `metadata.managedFields` which client last wrote a field.
//!
//! The server keeps an entry for each field manager, with a tree of the fields that this manager
//! changed. Two habits of the server matter here:
//!
//! - The server records nothing about the status that a Node was created with. So a field that no
//!   entry names was written by whoever created the Node.
//! - A Node that was created with no label, annotation or spec never gets any entry. Then nothing
//!   is known to be ours.

use super::field::Field;
use serde_json::{Value, json};

pub(super) struct ManagedFields<'a> {
    entries: &'a [Value],
    /// Our own field manager.
    manager: &'a str,
}

impl<'a> ManagedFields<'a> {
    pub(super) fn new(managed_fields: &'a Value, manager: &'a str) -> Self {
        Self { entries: managed_fields.as_array().map_or(&[], Vec::as_slice), manager }
    }

    /// Whether this process or an earlier one wrote `field`, and no other client has changed it
    /// since.
    pub(super) fn is_ours(&self, field: &Field) -> bool {
        let was_written = self.managers_of(field).next().is_some();
        !self.was_written_by_another(field) && (was_written || self.we_created_the_node())
    }

    /// Whether another client wrote any part of `field`.
    pub(super) fn was_written_by_another(&self, field: &Field) -> bool {
        self.managers_of(field).any(|manager| manager != self.manager)
    }

    /// Apart from the creation, we write only to the subresource `status`. So if our field manager
    /// has an entry with no subresource, that entry comes from the creation.
    fn we_created_the_node(&self) -> bool {
        let is_creation =
            |entry: &Value| entry["manager"] == self.manager && entry["subresource"].is_null();
        self.entries.iter().any(is_creation)
    }

    fn managers_of(&self, field: &Field) -> impl Iterator<Item = &'a Value> {
        let (parents, key) = field.path();
        let mut steps: Vec<_> = parents.into_iter().map(|parent| format!("f:{parent}")).collect();
        steps.push(if field.is_condition() {
            format!("k:{}", json!({"type": key}))
        } else {
            format!("f:{key}")
        });
        let has_field = move |entry: &&Value| {
            steps.iter().fold(&entry["fieldsV1"], |tree, step| &tree[step]).is_object()
        };
        self.entries.iter().filter(has_field).map(|entry| &entry["manager"])
    }
}
