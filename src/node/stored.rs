//! How far the server has caught up with the agent, field by field.
//!
//! Some fields are ours for one write only: the zone label when a Node is adopted, say, or a
//! resource that the agent has just dropped. Once that write is stored, other clients may do as they
//! like with the field. This is tracked for each field, so that one field that the server keeps
//! refusing does not make us go on claiming all the others.

use super::field::Field;
use std::collections::BTreeMap;

/// For each field, the newest generation of the desired status whose value for it was stored. It is
/// 0 until the field is first stored, when the Node is created or adopted.
#[derive(Default)]
pub(super) struct StoredGenerations {
    of_other_fields: u64,
    /// The fields that are behind the others.
    behind: BTreeMap<Field, u64>,
}

impl StoredGenerations {
    pub(super) fn of(&self, field: &Field) -> u64 {
        self.behind.get(field).copied().unwrap_or(self.of_other_fields)
    }

    /// The generation that every field has reached.
    pub(super) fn of_all(&self) -> u64 {
        self.behind.values().copied().min().unwrap_or(self.of_other_fields)
    }

    /// The server holds `generation`, except for the fields in `unstored`.
    pub(super) fn advance(&mut self, generation: u64, unstored: Vec<Field>) {
        let with_generation = |field: Field| {
            let generation = self.of(&field);
            (field, generation)
        };
        self.behind = unstored.into_iter().map(with_generation).collect();
        self.of_other_fields = generation;
    }
}
