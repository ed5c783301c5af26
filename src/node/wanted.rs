//! What the agent wants its Node's status to be: the value in the Node's slot.

use super::difference::{Items, Place, READY, items_of};
use crate::Level;
use k8s_openapi::api::core::v1::{NodeCondition, NodeStatus};
use serde_json::Value;
use std::collections::HashSet;

/// The conditions that the node controller sets to Unknown when a node falls silent, as they are
/// on a sound node. Only the agent can set them back, so it always has them.
const STANDING: [(&str, &str, &str); 4] = [
    ("MemoryPressure", "False", "AgentHasSufficientMemory"),
    ("DiskPressure", "False", "AgentHasNoDiskPressure"),
    ("PIDPressure", "False", "AgentHasSufficientPID"),
    (READY, "True", "AgentReady"),
];

#[derive(Clone, Debug, Default)]
pub(crate) struct Wanted {
    /// As JSON, which is a fraction of the size. It is seldom read.
    status: Box<str>,
    /// Counts the changes.
    pub(super) serial: u64,
    /// The last change of the condition Ready.
    pub(super) ready_serial: u64,
    /// The items that were named and no longer are, each with the change that dropped it.
    withdrawn: Vec<(Place, u64)>,
}

impl Wanted {
    pub(super) fn status(&self) -> NodeStatus {
        serde_json::from_str(&self.status).unwrap_or_default()
    }

    /// What follows when the agent gives `status`, and how urgent that is. The changes up to
    /// `stored_serial` are stored, so what they withdrew is free for others.
    pub(super) fn followed_by(&self, status: NodeStatus, stored_serial: u64) -> (Self, Level) {
        let before = self.status();
        let status = normalised(status, &before);
        if status == before {
            return (self.clone(), Level::Normal);
        }
        let (serial, named) = (self.serial + 1, items_of(&status));
        let earlier = self.withdrawn.iter().filter(|(_, at)| *at > stored_serial).cloned();
        let named_before = items_of(&before).into_keys().map(|place| (place, serial));
        let withdrawn =
            earlier.chain(named_before).filter(|(place, _)| !named.contains_key(place)).collect();
        let readiness = |status| condition(status, READY).map(|ready| &ready.status);
        let level = match readiness(&before) {
            None => Level::High,
            before if before == readiness(&status) => Level::Normal,
            _ => Level::Critical,
        };
        let ready_serial = if condition(&before, READY) == condition(&status, READY) {
            self.ready_serial
        } else {
            serial
        };
        let status = serde_json::to_string(&status).unwrap_or_default().into();
        (Self { status, serial, ready_serial, withdrawn }, level)
    }

    pub(super) fn items(&self, stored_serial: u64) -> Items {
        let mut items = items_of(&self.status());
        let to_remove = self.withdrawn.iter().filter(|(_, at)| *at > stored_serial);
        items.extend(to_remove.map(|(place, _)| (place.clone(), Value::Null)));
        items
    }
}

fn condition<'a>(status: &'a NodeStatus, type_: &str) -> Option<&'a NodeCondition> {
    status.conditions.iter().flatten().find(|condition| condition.type_ == type_)
}

/// Has each condition and address once, and each standing condition. The times are the writer's.
fn normalised(mut status: NodeStatus, before: &NodeStatus) -> NodeStatus {
    let standing = STANDING.map(|(type_, value, reason)| {
        let (status, reason) = (value.into(), Some(reason.into()));
        let sound =
            NodeCondition { type_: type_.into(), status, reason, ..NodeCondition::default() };
        condition(before, type_).cloned().unwrap_or(sound)
    });
    let mut conditions = Vec::from(standing);
    for given in status.conditions.take().into_iter().flatten() {
        let given =
            NodeCondition { last_heartbeat_time: None, last_transition_time: None, ..given };
        match conditions.iter_mut().find(|known| known.type_ == given.type_) {
            Some(known) => *known = given,
            None => conditions.push(given),
        }
    }
    status.conditions = Some(conditions);
    if let Some(addresses) = &mut status.addresses {
        let mut seen = HashSet::new();
        addresses.retain(|it| seen.insert((it.type_.clone(), it.address.clone())));
    }
    status
}
