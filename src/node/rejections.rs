//! The fields of a Node that the server did not store, and the search for them when it does not say
//! which they are.
//!
//! A rejected field is left out of later writes, so that it costs only itself. All rejected fields
//! are tried again after a wait that grows to about a minute. Unlike a pod's, even an invalid one is
//! tried again: a rejection that was wrong, or has passed, could cost the whole node.
//!
//! A validation error names its fields, but a webhook's denial or a quantity that cannot be parsed
//! does not. We then first send a write that changes nothing. If that is rejected too, no field is
//! to blame. Otherwise we send half as many changes after each rejection and twice as many after
//! each success, until each has been stored or was rejected alone.

use super::field::{Field, FieldValues};
use crate::Refusal;
use crate::digest::digest;
use crate::object::Denials;
use serde_json::Value;
use std::collections::BTreeMap;
use std::time::Duration;

#[derive(Default)]
pub(super) struct Rejections {
    /// Each with a digest of its value. Another value is sent at once.
    fields: BTreeMap<Field, (u64, Refusal)>,
    /// Why the server rejected a write that changed nothing.
    of_every_write: Option<Refusal>,
    search: CulpritSearch,
    /// The server has stored a write since the last retry, so there is no need to probe it.
    has_stored_a_write: bool,
    retry_at: Option<Duration>,
    waits: Denials,
}

#[derive(Default)]
enum CulpritSearch {
    #[default]
    None,
    /// These changes were rejected together. The next write changes nothing.
    Probe(FieldValues),
    /// A write has at most this many changes.
    Limit(usize),
}

impl Rejections {
    /// Takes the rejected fields out of `changes`, and returns them with the server's reasons.
    pub(super) fn withhold(&self, changes: &mut FieldValues) -> Vec<(Field, Refusal)> {
        let mut withheld: Vec<(Field, Refusal)> = Vec::new();
        for (field, value) in &*changes {
            let own = self.fields.get(field).filter(|(rejected, _)| *rejected == digest(value));
            // More must not become allocatable while the capacity that it comes from is rejected.
            let of_capacity = withheld.iter().find(|(other, _)| {
                matches!((other, field), (Field::Capacity(a), Field::Allocatable(b)) if a == b)
            });
            if let Some(why) = own.map(|(_, why)| why).or(of_capacity.map(|(_, why)| why)) {
                withheld.push((field.clone(), why.clone()));
            }
        }
        for (field, _) in &withheld {
            changes.remove(field);
        }
        withheld
    }

    /// Those of `changes` that the search lets the next write have. Ready goes first.
    pub(super) fn next_batch(&self, changes: FieldValues) -> FieldValues {
        let limit = match self.search {
            CulpritSearch::None => return changes,
            CulpritSearch::Probe(_) => 0,
            CulpritSearch::Limit(limit) => limit,
        };
        let mut changes = Vec::from_iter(changes);
        changes.sort_by_key(|(field, _)| !field.is_ready());
        changes.into_iter().take(limit).collect()
    }

    pub(super) fn of_every_write(&self) -> Option<&Refusal> {
        self.of_every_write.as_ref()
    }

    pub(super) fn retry_at(&self) -> Option<Duration> {
        self.retry_at
    }

    /// The server rejected a write with these `changes`. `causes` are the fields that it named.
    pub(super) fn write_rejected(
        &mut self,
        changes: FieldValues,
        causes: &[String],
        is_creation: bool,
        why: Refusal,
        now: Duration,
    ) {
        self.schedule_retry(now);
        let named = fields_named_by(causes, &changes);
        let culprits = match (std::mem::take(&mut self.search), changes.len()) {
            _ if !named.is_empty() => named,
            (search, 0) => {
                self.of_every_write = Some(why.clone());
                if let CulpritSearch::Probe(suspects) = search { suspects } else { changes }
            }
            _ if self.of_every_write.is_some() => changes,
            // A creation has the manifest's metadata and spec too, which may be what is wrong. With
            // two changes or one, a probe would cost as much as it could save.
            (_, count) if is_creation || (count > 2 && !self.has_stored_a_write) => {
                self.search = CulpritSearch::Probe(changes);
                return;
            }
            (CulpritSearch::Limit(_), 1) => {
                // If one field of many is rejected, its neighbours may well be too.
                self.search = CulpritSearch::Limit(1);
                changes
            }
            (_, 1) => changes,
            (_, count) => {
                self.search = CulpritSearch::Limit(count / 2);
                return;
            }
        };
        for (field, value) in culprits {
            self.field_rejected(field, &value, why.clone(), now);
        }
    }

    pub(super) fn field_rejected(
        &mut self,
        field: Field,
        value: &Value,
        why: Refusal,
        now: Duration,
    ) {
        self.schedule_retry(now);
        self.fields.insert(field, (digest(value), why));
    }

    pub(super) fn write_stored(&mut self) {
        self.has_stored_a_write = true;
        self.search = match &self.search {
            CulpritSearch::None => CulpritSearch::None,
            CulpritSearch::Probe(suspects) => CulpritSearch::Limit(suspects.len().div_ceil(2)),
            CulpritSearch::Limit(limit) => CulpritSearch::Limit(limit.saturating_mul(2)),
        };
        if self.of_every_write.take().is_some() {
            self.fields.clear();
        }
    }

    /// There is nothing left to send.
    pub(super) fn end_search(&mut self) {
        self.search = CulpritSearch::None;
    }

    /// Lets all fields be sent again, if it is time for that and no search is under way.
    pub(super) fn expire(&mut self, now: Duration) {
        if matches!(self.search, CulpritSearch::None)
            && self.retry_at.is_some_and(|time| time <= now)
        {
            *self = Self { waits: self.waits, ..Self::default() };
        }
    }

    /// All rejections until the retry count as one, and lengthen the next wait once.
    fn schedule_retry(&mut self, now: Duration) {
        self.retry_at.get_or_insert_with(|| now + self.waits.add());
    }
}

/// A cause such as `metadata.labels` counts only if a single change fits it.
fn fields_named_by(causes: &[String], changes: &FieldValues) -> FieldValues {
    let mut named = FieldValues::new();
    for cause in causes {
        let mut fitting = changes.iter().filter(|(field, _)| field.matches_cause(cause));
        if let (Some((field, value)), None) = (fitting.next(), fitting.next()) {
            named.insert(field.clone(), value.clone());
        }
    }
    named
}
