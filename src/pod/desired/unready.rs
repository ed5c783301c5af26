//! Keeps a pod unready after we refused a status that showed it unready.
//!
//! Traffic must not go to a container that the agent has reported dead, even if that report was
//! refused for some other reason. So the refused call leaves an override, which forces readiness to
//! false. The override lasts until a `report` or a `publish` is accepted, or until a probe or an
//! `update` says that the container is ready.

use crate::pod::kubelet::{gates, implied_conditions};
use crate::pod::model::conditions::{self, CONTAINERS_READY, READINESS, READY};
use crate::pod::model::containers::{self, is_stopped};
use crate::pod::model::phase::is_terminal;
use crate::pod::model::spec::{ContainerKind, Spec, Specs};
use k8s_openapi::api::core::v1::{ContainerStatus, PodStatus};
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct UnreadyOverride {
    /// The containers to keep unready. The key is the name, since a refused status may give a
    /// container any ID.
    containers: BTreeMap<String, BadState>,
    /// The refused status had a terminal phase, or said that the pod was unready although its
    /// regular containers were ready.
    whole_pod: bool,
}

#[derive(Clone, Debug, PartialEq)]
enum BadState {
    /// The container runs under this ID, so a passed readiness probe makes it ready again.
    Unready(Option<String>),
    /// The container is waiting or terminated, so a probe cannot make it ready.
    Stopped,
}

impl UnreadyOverride {
    pub(super) fn is_empty(&self) -> bool {
        self.containers.is_empty() && !self.whole_pod
    }

    /// Records the containers that `refused` shows stopped or unready, and whether it has a
    /// terminal phase. `is_unready` judges the containers that are not stopped.
    pub(super) fn add(
        &mut self,
        refused: &PodStatus,
        spec: &Spec,
        is_unready: impl Fn(&ContainerStatus) -> bool,
    ) {
        let specs = Specs::of(spec);
        for (_, container) in containers::all(refused) {
            let state = if is_stopped(container) {
                BadState::Stopped
            } else if is_unready(container) {
                BadState::Unready(container.container_id.clone())
            } else {
                continue;
            };
            // Record only names that the spec has. Otherwise wrong names would pile up here.
            if specs.are_unknown() || specs.kind_of(&container.name).is_some() {
                self.containers.insert(container.name.clone(), state);
            }
        }
        self.whole_pod |= is_terminal(refused);
    }

    /// Records that the whole pod is unready, if the conditions of `refused` say so and no regular
    /// container explains it. This is not for reports, whose conditions we derive.
    pub(super) fn add_conditions(&mut self, refused: &PodStatus) {
        let mut readiness = READINESS.iter().filter_map(|type_| conditions::get(refused, type_));
        let says_unready = readiness.any(|condition| !gates::holds_but_for_gates(condition));
        let mut regular = containers::list(refused, ContainerKind::Regular).iter();
        self.whole_pod |= says_unready && regular.all(|one| one.ready && !is_stopped(one));
    }

    /// A readiness probe has passed for the container with this ID or name.
    pub(super) fn lift_for_probe(&mut self, id_or_name: &str) {
        self.containers.retain(|name, state| match state {
            BadState::Unready(id) => name != id_or_name && id.as_deref() != Some(id_or_name),
            BadState::Stopped => true,
        });
    }

    /// Ends the override for whatever an `update` has made ready. `changes` has the fields that the
    /// update changed. A container that the update did not touch stays unready.
    pub(super) fn lift_for_update(&mut self, changes: &PodStatus) {
        for (_, changed) in containers::all(changes) {
            match self.containers.get_mut(&changed.name) {
                Some(state) if is_stopped(changed) => *state = BadState::Stopped,
                Some(_) if changed.ready => _ = self.containers.remove(&changed.name),
                _ => {}
            }
        }
        if conditions::get(changes, READY).is_some() {
            self.whole_pod = false;
        }
    }

    /// Clears `ready` on the recorded containers. Returns whether the pod must be unready.
    pub(super) fn apply(&self, status: &mut PodStatus, specs: &Specs<'_>) -> bool {
        for (kind, container) in containers::all_mut(status) {
            if self.containers.contains_key(&container.name)
                && specs.decides_readiness(kind, &container.name)
            {
                container.ready = false;
            }
        }
        let counts = |name: &String| {
            ContainerKind::ALL.iter().any(|&kind| specs.decides_readiness(kind, name))
        };
        self.whole_pod || self.containers.keys().any(counts)
    }
}

/// Makes Ready and ContainersReady False. A condition that is False already keeps its reason,
/// unless that reason is only a readiness gate.
pub(crate) fn withhold_readiness(status: &mut PodStatus, spec: &Spec) {
    let phase = status.phase.as_deref().unwrap_or_default();
    let mut verdict = implied_conditions::containers_ready(spec, status, phase);
    if verdict.status == "True" {
        let message = "the node reported the pod as not ready, in a status that was refused";
        verdict =
            conditions::new(CONTAINERS_READY, false, Some("StatusRefused"), Some(message.into()));
    }
    for condition in conditions::list_mut(status) {
        if READINESS.contains(&&*condition.type_) && gates::holds_but_for_gates(condition) {
            conditions::restate(condition, verdict.clone());
        }
    }
}
