//! How far the server has caught up with the agent, field by field.
//!
//! Some fields are ours for one write only. Examples are the zone label when we adopt a Node that
//! exists already, and a resource that the agent has just dropped. Once that write is stored, other
//! clients may do as they like with the field. We track this for each field separately. Otherwise
//! one field that the server keeps refusing would make us go on treating all the others as ours.
//!
//! A *generation* is the number of one version of the desired status. It rises with each change
//! that the agent makes.

use super::field::Field;
use std::collections::BTreeMap;

/// For each field, the newest generation of the desired status whose value for that field was
/// stored. A field's generation is 0 until the field is first stored, when the Node is created or
/// adopted.
#[derive(Default)]
pub(super) struct StoredGenerations {
    /// The generation of every field that is not in `behind`.
    of_other_fields: u64,
    /// The fields whose latest value is not stored, each with the generation that it has reached.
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

    /// Records that the server holds `generation`, except for the fields in `unstored`.
    pub(super) fn advance(&mut self, generation: u64, unstored: Vec<Field>) {
        let with_generation = |field: Field| {
            let generation = self.of(&field);
            (field, generation)
        };
        self.behind = unstored.into_iter().map(with_generation).collect();
        self.of_other_fields = generation;
    }
}
