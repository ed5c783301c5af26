//! Remembers the fields of a Node that the server did not store. If the server rejects a write
//! without naming a field, this file also searches for the field at fault.
//!
//! A rejected field is left out of later writes, so that the other fields can still be stored. All
//! rejected fields are tried again after a wait that grows to about a minute. Even a field that the
//! server called invalid is tried again, which we do not do for pods. The rejection might have been
//! a mistake or temporary, and a missing field could make the whole node unusable.
//!
//! A validation error names its fields. A webhook's denial does not, and nor does the error for a
//! quantity that cannot be parsed. In those cases we first send a *probe*, which is a write that
//! changes nothing. If the probe is rejected too, no field is to blame. Otherwise we send half as
//! many changes after each rejection and twice as many after each success, until each change has
//! been stored or was rejected alone.

use super::field::{Field, FieldValues};
use crate::Refusal;
use crate::digest::digest;
use crate::object::Denials;
use serde_json::Value;
use std::collections::BTreeMap;
use std::time::Duration;

#[derive(Default)]
pub(super) struct Rejections {
    /// The rejected fields, each with a digest of the rejected value and the server's reason. If
    /// the field is to have a different value, that value is sent at once.
    fields: BTreeMap<Field, (u64, Refusal)>,
    /// Why the server rejected a write that changed nothing.
    of_every_write: Option<Refusal>,
    search: CulpritSearch,
    /// Whether the server has stored a write since the last retry. If so, it does not reject every
    /// write, and no probe is needed.
    has_stored_a_write: bool,
    /// When to try all the rejected fields again.
    retry_at: Option<Duration>,
    /// Counts the rounds of rejections, so that the wait before a retry grows.
    waits: Denials,
}

/// The state of the search for the field that made the server reject a write.
#[derive(Default)]
enum CulpritSearch {
    #[default]
    None,
    /// These changes were rejected together. The next write changes nothing.
    Probe(FieldValues),
    /// The next write has at most this many changes.
    Limit(usize),
}

impl Rejections {
    /// Takes the rejected fields out of `changes`, and returns them with the server's reasons.
    pub(super) fn withhold(&self, changes: &mut FieldValues) -> Vec<(Field, Refusal)> {
        let mut withheld: Vec<(Field, Refusal)> = Vec::new();
        for (field, value) in &*changes {
            let own = self.fields.get(field).filter(|(rejected, _)| *rejected == digest(value));
            // If a resource's capacity was rejected, withhold its allocatable amount too. Otherwise
            // the Node could offer more than its stored capacity.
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

    /// Returns the `changes` to put in the next write. During a search that is only a part of them,
    /// and Ready is chosen first.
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

    /// Call this when the server has rejected a write with these `changes`. `causes` are the paths
    /// of the fields that the server named.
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
            // Send a probe next. A rejected creation always gets a probe, because the fault might
            // be in the manifest's metadata or spec. A patch gets a probe only if it had more than
            // two changes. With fewer, the probe would cost as many requests as it could save.
            (_, count) if is_creation || (count > 2 && !self.has_stored_a_write) => {
                self.search = CulpritSearch::Probe(changes);
                return;
            }
            (CulpritSearch::Limit(_), 1) => {
                // The search has found one rejected field. The fields next to it might well be
                // rejected too, so the next write again has a single change.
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

    /// Call this when there is nothing left to send.
    pub(super) fn end_search(&mut self) {
        self.search = CulpritSearch::None;
    }

    /// Forgets the rejections, so that all fields are sent again, if `retry_at` has come and no
    /// search is under way.
    pub(super) fn expire(&mut self, now: Duration) {
        if matches!(self.search, CulpritSearch::None)
            && self.retry_at.is_some_and(|time| time <= now)
        {
            *self = Self { waits: self.waits, ..Self::default() };
        }
    }

    /// Sets `retry_at`, unless it is set already. So all the rejections before one retry lengthen
    /// the next wait only once.
    fn schedule_retry(&mut self, now: Duration) {
        self.retry_at.get_or_insert_with(|| now + self.waits.add());
    }
}

/// Returns the `changes` that `causes` name. A cause such as `metadata.labels` can fit several
/// changes, and it counts only if exactly one change fits.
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
