//! The status that the agent wants its Node to have. Each call of `NodeHandle::update` that changes
//! something makes a new `Desired`, with the next generation number.

use super::field::{Field, FieldValues, READY, fields_of, group_by_key};
use crate::Level;
use crate::digest::digest;
use k8s_openapi::api::core::v1::{NodeCondition, NodeStatus};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet, HashSet};

/// The types of the pressure conditions, each with the reason that we give when it is False.
///
/// The node controller sets these conditions and Ready to Unknown when a node falls silent, and
/// only the agent sets them back. So our Nodes always have all four conditions.
const PRESSURES: [(&str, &str); 3] = [
    ("MemoryPressure", "AgentHasSufficientMemory"),
    ("DiskPressure", "AgentHasNoDiskPressure"),
    ("PIDPressure", "AgentHasSufficientPID"),
];

/// The reasons that the node controller gives when it sets a condition to Unknown.
const NODE_CONTROLLERS_REASONS: [&str; 2] = ["NodeStatusUnknown", "NodeStatusNeverUpdated"];

/// How many earlier values of a field are remembered while its changes wait to be stored.
const EARLIER_VALUES: usize = 32;

/// The pressure conditions of a node that has no pressure, in a fixed order.
pub(super) fn no_pressure() -> [(Field, Value); 3] {
    PRESSURES
        .map(|(type_, reason)| (Field::condition(type_), json!(condition(type_, "False", reason))))
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Desired {
    /// A `NodeStatus` as JSON text, which takes much less memory than the struct. The status always
    /// has Ready, but has only those pressure conditions that the agent has given.
    status: Box<str>,
    /// Counts the changes. The status that the agent passed to `register` is generation 1.
    pub(super) generation: u64,
    /// The fields that calls of `update` have set or dropped. An entry is kept until its change is
    /// known to be stored.
    changes: BTreeMap<Field, PendingUpdate>,
}

#[derive(Clone, Debug, Default)]
struct PendingUpdate {
    /// The generation that last changed the field.
    generation: u64,
    /// Digests of the values that the agent gave the field before, oldest first.
    earlier_values: Vec<u64>,
}

impl Desired {
    fn status(&self) -> NodeStatus {
        serde_json::from_str(&self.status).unwrap_or_default()
    }

    /// Applies the closure `change` of an `update`. Returns the new desired status and the priority
    /// of its write, or `None` if the closure changes nothing. The generations up to
    /// `stored_generation` are stored, so their entries in `changes` are dropped. For
    /// `may_be_inherited`, see [`status_to_edit`].
    pub(super) fn updated(
        &self,
        change: impl FnOnce(&mut NodeStatus),
        may_be_inherited: [bool; 3],
        stored_generation: u64,
    ) -> Option<(Self, Level)> {
        let mut before = self.status();
        let mut after = status_to_edit(before.clone(), may_be_inherited);
        change(&mut after);
        let mut after = normalised(after, &before);
        if after == before {
            return None;
        }
        let mut next = Self {
            status: serde_json::to_string(&after).unwrap_or_default().into(),
            generation: self.generation + 1,
            changes: self.changes.clone(),
        };
        if self.generation == 0 {
            return Some((next, Level::High));
        }
        // The images are most of a status and seldom change, so we avoid converting them to JSON.
        if before.images == after.images {
            (before.images, after.images) = (None, None);
        }
        next.changes.retain(|_, change| change.generation > stored_generation);
        next.record_changes(&named_fields(&json!(before)), &named_fields(&json!(after)));
        let is_critical = readiness(&before) != readiness(&after);
        Some((next, if is_critical { Level::Critical } else { Level::Normal }))
    }

    fn record_changes(&mut self, before: &FieldValues, after: &FieldValues) {
        let all: BTreeSet<_> = before.keys().chain(after.keys()).collect();
        for field in all.into_iter().filter(|field| before.get(field) != after.get(field)) {
            let change = self.changes.entry(field.clone()).or_default();
            change.generation = self.generation;
            if let Some(value) = before.get(field) {
                // If the list is full, drop the second oldest value. The oldest value stays, since
                // the server most likely holds that one.
                if change.earlier_values.len() == EARLIER_VALUES {
                    change.earlier_values.remove(1);
                }
                change.earlier_values.push(digest(field.canonical(value)));
            }
        }
    }

    /// The fields that this status has. The conditions among them have no times.
    pub(super) fn fields(&self) -> FieldValues {
        named_fields(&serde_json::from_str(&self.status).unwrap_or_default())
    }

    /// The `status` of the condition Ready.
    pub(super) fn readiness(&self) -> Option<String> {
        readiness(&self.status()).map(String::from)
    }

    /// Whether a call of `update` set or dropped `field` after `generation`.
    pub(super) fn was_updated_after(&self, field: &Field, generation: u64) -> bool {
        self.changes.get(field).is_some_and(|change| change.generation > generation)
    }

    /// As [`Self::was_updated_after`], but always true if `generation` is 0. The status that the
    /// agent passed to `register` then counts as a change too.
    pub(super) fn is_newer_than(&self, field: &Field, generation: u64) -> bool {
        generation == 0 || self.was_updated_after(field, generation)
    }

    /// Whether `value` is one that the agent gave `field` before its latest change.
    pub(super) fn had_value(&self, field: &Field, value: &Value) -> bool {
        let value = digest(field.canonical(value));
        self.changes.get(field).is_some_and(|change| change.earlier_values.contains(&value))
    }
}

/// The status to hand to the closure of an `update`.
///
/// A pressure condition that the agent has not given is shown as False. But the Node might still
/// have another value for that condition from before a restart. The condition is then shown as
/// Unknown, because otherwise we could not tell whether the closure has set it to False.
/// `may_be_inherited` marks those conditions, in the order of [`no_pressure`].
fn status_to_edit(mut status: NodeStatus, may_be_inherited: [bool; 3]) -> NodeStatus {
    let conditions = status.conditions.get_or_insert_default();
    for ((type_, reason), is_inherited) in PRESSURES.into_iter().zip(may_be_inherited).rev() {
        if conditions.iter().all(|given| given.type_ != type_) {
            let value = if is_inherited { "Unknown" } else { "False" };
            conditions.insert(0, condition(type_, value, reason));
        }
    }
    status
}

fn named_fields(status: &Value) -> FieldValues {
    let mut fields = fields_of(status);
    // The server refuses `declaredFeatures` unless the list is sorted and has no repeats. We sort
    // it here, in JSON, because older versions of k8s-openapi lack the field.
    if let Some(Value::Array(features)) = fields.get_mut(&Field::whole("declaredFeatures")) {
        features.sort_by(|a, b| a.as_str().cmp(&b.as_str()));
        features.dedup();
    }
    fields
}

fn condition(type_: &str, status: &str, reason: &str) -> NodeCondition {
    NodeCondition {
        type_: type_.into(),
        status: status.into(),
        reason: Some(reason.into()),
        ..NodeCondition::default()
    }
}

fn readiness(status: &NodeStatus) -> Option<&str> {
    let ready = status.conditions.iter().flatten().find(|condition| condition.type_ == READY);
    ready.map(|ready| ready.status.as_str())
}

/// Puts `status` in the form that the server stores. Also leaves out what the agent never owns,
/// such as `volumesAttached`.
fn normalised(mut status: NodeStatus, before: &NodeStatus) -> NodeStatus {
    status.conditions = Some(merged_conditions(status.conditions.unwrap_or_default(), before));
    status.volumes_attached = None;
    if let Some(mut addresses) = status.addresses.take() {
        let mut seen = HashSet::new();
        addresses.retain(|it| seen.insert((it.type_.clone(), it.address.clone())));
        status.addresses = Some(group_by_key(addresses, |address| address.type_.clone()));
    }
    status
}

/// Returns one condition of each type, with Ready at the end. If `given` has several of a type, the
/// last one counts. Ready and the pressure conditions cannot be dropped, so those that are not
/// `given` stay as they were `before`.
fn merged_conditions(given: Vec<NodeCondition>, before: &NodeStatus) -> Vec<NodeCondition> {
    let is_permanent = |condition: &NodeCondition| {
        condition.type_ == READY || PRESSURES.iter().any(|(type_, _)| condition.type_ == *type_)
    };
    let kept = before.conditions.iter().flatten().filter(|it| is_permanent(it)).cloned();
    let mut by_type = BTreeMap::new();
    for condition in [condition(READY, "True", "AgentReady")].into_iter().chain(kept).chain(given) {
        if comes_from_the_agent(&condition) {
            let untimed = NodeCondition {
                last_heartbeat_time: None,
                last_transition_time: None,
                ..condition
            };
            by_type.insert((untimed.type_ == READY, untimed.type_.clone()), untimed);
        }
    }
    by_type.into_values().collect()
}

/// Returns false for an Unknown condition that the agent did not make, and only hands back. The
/// agent either copied such a condition from what the node controller stored, or got it from
/// `status_to_edit`.
fn comes_from_the_agent(condition: &NodeCondition) -> bool {
    let reason = condition.reason.as_deref().unwrap_or_default();
    let is_copied = NODE_CONTROLLERS_REASONS.contains(&reason)
        || PRESSURES.contains(&(condition.type_.as_str(), reason));
    !(condition.status == "Unknown" && is_copied)
}
