//! Counts requests by how they ended.

use crate::api::{ApiError, Obstacle, Verb};

/// Requests about single pods, or about Nodes, by outcome.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Requests {
    /// Creations of a Node that succeeded.
    pub created: u64,
    /// Applies that succeeded.
    pub applied: u64,
    /// Strategic merge patches and JSON patches that succeeded.
    pub patched: u64,
    /// Reads that succeeded.
    pub read: u64,
    /// Deletes that succeeded.
    pub deleted: u64,
    /// Writes that found the object changed.
    pub conflicts: u64,
    /// Writes that the server would not take.
    pub refused: u64,
    /// Requests that did not find the object.
    pub gone: u64,
    /// Requests that lacked a permission.
    pub not_permitted: u64,
    /// Requests answered with 429.
    pub throttled: u64,
    /// Requests that failed in any other way.
    pub failed: u64,
}

impl Requests {
    /// Each outcome's name, for a metric's label, with its count.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        [
            ("created", self.created),
            ("applied", self.applied),
            ("patched", self.patched),
            ("read", self.read),
            ("deleted", self.deleted),
            ("conflict", self.conflicts),
            ("refused", self.refused),
            ("gone", self.gone),
            ("not_permitted", self.not_permitted),
            ("throttled", self.throttled),
            ("failed", self.failed),
        ]
        .into_iter()
    }

    /// The number of requests, whatever their outcome.
    pub fn total(&self) -> u64 {
        self.iter().map(|(_, count)| count).sum()
    }

    pub(crate) fn add(&mut self, other: &Self) {
        // Naming every field here makes the compiler point out a new field that this function
        // misses.
        let Self {
            created,
            applied,
            patched,
            read,
            deleted,
            conflicts,
            refused,
            gone,
            not_permitted,
            throttled,
            failed,
        } = self;
        let ours = [
            created,
            applied,
            patched,
            read,
            deleted,
            conflicts,
            refused,
            gone,
            not_permitted,
            throttled,
            failed,
        ];
        for (count, (_, more)) in ours.into_iter().zip(other.iter()) {
            *count += more;
        }
    }

    pub(crate) fn record(&mut self, verb: Verb, error: Option<&ApiError>) {
        *match (verb, error) {
            (Verb::Create, None) => &mut self.created,
            (Verb::Apply, None) => &mut self.applied,
            (Verb::MergePatch | Verb::JsonPatch, None) => &mut self.patched,
            (Verb::Delete, None) => &mut self.deleted,
            (_, None) => &mut self.read,
            (_, Some(ApiError::Conflict)) => &mut self.conflicts,
            (_, Some(ApiError::Gone | ApiError::Hidden)) => &mut self.gone,
            (_, Some(ApiError::Refused(_) | ApiError::Denied(_) | ApiError::Invalid(..))) => {
                &mut self.refused
            }
            (_, Some(ApiError::UnknownFields(..) | ApiError::CannotApply)) => &mut self.refused,
            (_, Some(ApiError::Obstacle(Obstacle::NotPermitted { .. }))) => &mut self.not_permitted,
            (_, Some(ApiError::Obstacle(Obstacle::Throttled { .. }))) => &mut self.throttled,
            (_, Some(ApiError::Obstacle(_) | ApiError::TurnedAway(_))) => &mut self.failed,
        } += 1;
    }
}
