//! What is kept of a refused status: its bad news.
//!
//! Traffic must not go to a container that the agent has reported dead, even in a status that was
//! refused. So the earlier status is written no readier than that one, until another is accepted.

use crate::pod::kubelet::{gates, implied_conditions, normalise::normalise, steps};
use crate::pod::model::by_name::{Specs, Statuses};
use crate::pod::model::conditions::{self, CONTAINERS_READY, READINESS, READY};
use crate::pod::model::containers::{self, is_stopped, terminated};
use crate::pod::model::phase::is_terminal;
use crate::pod::model::spec::{Kind, Spec};
use k8s_openapi::api::core::v1::{ContainerStatus, PodStatus};
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Doubt {
    /// By name, since a refused status may give a container any ID.
    containers: BTreeMap<String, Trouble>,
    /// The pod was said to be unready, for some other reason than these containers.
    pub(crate) whole_pod: bool,
}

#[derive(Clone, Debug, PartialEq)]
enum Trouble {
    /// It runs under this ID, so a passed probe ends the doubt.
    Unready(Option<String>),
    Stopped,
    /// Nothing was wrong with this exit. Only the phase beside it was refused.
    Exited(Box<ContainerStatus>),
}

impl Trouble {
    fn is_an_exit(&self) -> bool {
        matches!(self, Self::Exited(_))
    }
}

impl Doubt {
    /// `is_unready` judges the containers that are not stopped.
    pub(crate) fn of(status: &PodStatus, is_unready: impl Fn(&ContainerStatus) -> bool) -> Self {
        let trouble = |(_, found): (Kind, &ContainerStatus)| {
            let trouble = match is_stopped(found) {
                true => Trouble::Stopped,
                false => is_unready(found).then(|| Trouble::Unready(found.container_id.clone()))?,
            };
            Some((found.name.clone(), trouble))
        };
        let containers = containers::all(status).filter_map(trouble).collect();
        Self { containers, whole_pod: is_terminal(status) }
    }

    /// For a status whose conditions are the caller's own.
    pub(crate) fn of_published(status: &PodStatus) -> Self {
        let mut doubt = Self::of(status, |found| !found.ready);
        let mut readiness = READINESS.iter().filter_map(|type_| conditions::get(status, type_));
        let says_unready = readiness.any(|condition| !gates::holds_but_for_gates(condition));
        let mut regular = containers::list(status, Kind::Regular).iter();
        let is_explained = regular.any(|found| doubt.containers.contains_key(&found.name));
        doubt.whole_pod |= says_unready && !is_explained;
        doubt
    }

    /// For a status of which only the phase was refused.
    pub(crate) fn keep_exits_of(&mut self, refused: &PodStatus) {
        for (_, exit) in containers::all(refused).filter(|(_, one)| terminated(one).is_some()) {
            self.containers.insert(exit.name.clone(), Trouble::Exited(Box::new(exit.clone())));
        }
    }

    /// Forgets the names that the pod does not have, which would otherwise pile up.
    pub(crate) fn drop_strangers_to(&mut self, spec: &Spec) {
        let specs = Specs::of(spec);
        self.containers.retain(|name, _| specs.are_unknown() || specs.kind_of(name).is_some());
    }

    /// Only what concerns these containers.
    pub(crate) fn about(mut self, names: &HashSet<&str>) -> Self {
        self.containers.retain(|name, _| names.contains(&**name));
        Self { whole_pod: false, ..self }
    }

    pub(crate) fn join(mut self, earlier: Option<&Self>) -> Self {
        for (name, trouble) in earlier.into_iter().flat_map(|earlier| &earlier.containers) {
            // An exit that may have been written is not taken back.
            let keeps = |new: &Trouble| new.is_an_exit() || !trouble.is_an_exit();
            if !self.containers.get(name).is_some_and(keeps) {
                self.containers.insert(name.clone(), trouble.clone());
            }
        }
        self.whole_pod |= earlier.is_some_and(|earlier| earlier.whole_pod);
        self
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.containers.contains_key(name)
    }

    /// Whether it holds an exit of this container, which the accepted status lacks.
    pub(crate) fn has_exit_of(&self, name: &str) -> bool {
        self.containers.get(name).is_some_and(Trouble::is_an_exit)
    }

    pub(crate) fn into_any(self) -> Option<Arc<Self>> {
        (self != Self::default()).then(|| Arc::new(self))
    }

    /// What is left once that container has passed a readiness probe, if that is less.
    pub(crate) fn after_pass_of(&self, container_id: &str) -> Option<Self> {
        let is_lifted =
            |trouble: &Trouble| matches!(trouble, Trouble::Unready(Some(id)) if id == container_id);
        let mut left = self.containers.values().any(is_lifted).then(|| self.clone())?;
        left.containers.retain(|_, trouble| !is_lifted(trouble));
        Some(left)
    }

    /// What is left once an accepted update has made these changes. Only good news lifts it: the
    /// update was shown the bad news, so it may leave out what the accepted status does not say yet.
    pub(crate) fn after_changes(&self, changes: &PodStatus) -> Self {
        let mut left = self.clone();
        for (_, changed) in containers::all(changes) {
            match left.containers.get_mut(&changed.name) {
                Some(trouble) if is_stopped(changed) => *trouble = Trouble::Stopped,
                Some(_) if changed.ready => _ = left.containers.remove(&changed.name),
                _ => {}
            }
        }
        left.whole_pod &= conditions::get(changes, READY).is_none();
        left
    }

    /// Adds the exits of the containers that `status` lacks.
    pub(crate) fn add_unreported(&self, status: &mut PodStatus, spec: &Spec) {
        let specs = Specs::of(spec);
        let known = Statuses::of(status);
        let unreported = self.containers.iter().filter_map(|(name, trouble)| match trouble {
            Trouble::Exited(exit) if known.named(name).is_none() => {
                Some((specs.kind_of(name)?, ContainerStatus::clone(exit)))
            }
            _ => None,
        });
        let unreported: Vec<_> = unreported.collect();
        if !unreported.is_empty() {
            containers::append(status, unreported);
            normalise(status, spec);
        }
    }

    /// Makes the troubled containers unready, or exited. Returns whether the pod is unready.
    pub(crate) fn apply(&self, status: &mut PodStatus, spec: &Spec) -> bool {
        let specs = Specs::of(spec);
        for (kind, container) in containers::all_mut(status) {
            match self.containers.get(&container.name) {
                Some(Trouble::Exited(exit))
                    if steps::check(&specs, kind, container, exit).is_ok() =>
                {
                    container.clone_from(exit);
                }
                Some(_) if specs.decides_readiness(kind, &container.name) => {
                    container.ready = false
                }
                _ => {}
            }
        }
        let counts =
            |name: &String| Kind::ALL.iter().any(|&kind| specs.decides_readiness(kind, name));
        self.whole_pod || self.containers.keys().any(counts)
    }
}

/// Makes Ready and ContainersReady False where they are not.
pub(crate) fn withhold_readiness(status: &mut PodStatus, spec: &Spec) {
    let mut verdict = implied_conditions::containers_ready(
        spec,
        status,
        status.phase.as_deref().unwrap_or_default(),
    );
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
