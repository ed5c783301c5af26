//! What is remembered of each container that its `ContainerStatus` has no field for.

use crate::pod::kubelet::readiness::Readiness;
use crate::pod::model::containers;
use crate::pod::model::probe::ProbedState;
use k8s_openapi::api::core::v1::{ContainerStatus, PodStatus};
use std::collections::HashSet;
use std::sync::Arc;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ContainerNote {
    name: Arc<str>,
    /// `id` and `state` are copies from the container's status. With them, we can drop a probe
    /// result that changes nothing without unpacking the whole pod status.
    pub(super) id: Option<Arc<str>>,
    pub(super) state: ProbedState,
    /// False while the container's status is still the server's copy, or a placeholder that we made
    /// because the agent has not reported the container.
    pub(crate) is_from_agent: bool,
    /// What probes and reports have said about `ready` and `started` in the present run.
    pub(super) readiness: Readiness,
    /// A failed run that the status no longer shows. We keep it to refuse a later claim that the
    /// same run succeeded. The server may also need to see this failure before it accepts the next
    /// run.
    pub(crate) past_failure: Option<Arc<ContainerStatus>>,
    /// A `RestartAllContainers` rule has matched, and this container has not started since.
    pub(super) must_restart: bool,
}

/// The notes of a pod's containers, sorted by name.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ContainerNotes(Vec<ContainerNote>);

impl ContainerNotes {
    pub(crate) fn get(&self, name: &str) -> Option<&ContainerNote> {
        self.position(name).ok().map(|at| &self.0[at])
    }

    /// Adds a blank note if the container has none.
    pub(super) fn entry(&mut self, name: &str) -> &mut ContainerNote {
        let at = self.position(name).unwrap_or_else(|at| {
            self.0.insert(at, ContainerNote { name: name.into(), ..ContainerNote::default() });
            at
        });
        &mut self.0[at]
    }

    /// The container with this ID, or else with this name.
    pub(super) fn find(&self, id_or_name: &str) -> Option<&ContainerNote> {
        let by_id = self.0.iter().find(|note| note.id.as_deref() == Some(id_or_name));
        by_id.or_else(|| self.get(id_or_name))
    }

    /// Whether a running container was reported with no ID. If so, a probe result for an unknown ID
    /// may be meant for that container, and we could never match the two.
    pub(super) fn any_runs_with_no_id(&self) -> bool {
        self.0.iter().any(|note| note.state.is_running && note.id.is_none())
    }

    /// Makes the notes agree with `status`. Each container gets one note with its ID and state, and
    /// other notes are dropped.
    pub(super) fn refresh(&mut self, status: &PodStatus) {
        for (_, container) in containers::all(status) {
            let note = self.entry(&container.name);
            note.state = ProbedState::of(container);
            if note.id.as_deref() != container.container_id.as_deref() {
                note.id = container.container_id.as_deref().map(Arc::from);
            }
        }
        if self.0.len() > containers::all(status).count() {
            let names: HashSet<_> = containers::all(status).map(|(_, one)| &*one.name).collect();
            self.0.retain(|note| names.contains(&*note.name));
        }
        self.0.shrink_to_fit();
    }

    fn position(&self, name: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|note| (*note.name).cmp(name))
    }
}

impl ContainerNote {
    pub(super) fn name(&self) -> &str {
        &self.name
    }
}
