//! The result of a readiness or startup probe.

use super::conditions::{self, CONTAINERS_READY, READY};
use super::containers::{self, is_waiting, terminated};
use super::spec::{Kind, Spec};
use k8s_openapi::api::core::v1::{ContainerStatus, PodStatus};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ProbeKind {
    Readiness,
    Startup,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Probe {
    pub(super) container_id: String,
    pub(super) kind: ProbeKind,
    pub(super) passed: bool,
}

impl Probe {
    pub(super) fn finds(&self, container: &ContainerStatus) -> bool {
        container.container_id.as_ref() == Some(&self.container_id)
    }

    /// A pass that arrives after its container stopped changes nothing.
    pub(super) fn changes(&self, container: &ContainerStatus) -> bool {
        let stopped = is_waiting(container) || terminated(container).is_some();
        let current = match self.kind {
            ProbeKind::Readiness => Some(container.ready),
            ProbeKind::Startup => container.started,
        };
        self.finds(container) && current != Some(self.passed) && !(self.passed && stopped)
    }

    /// Sets the container's field, and returns whether that changed it.
    pub(super) fn apply(&self, status: &mut PodStatus) -> bool {
        let mut changed = false;
        for kind in Kind::ALL {
            let list = containers::list_mut(status, kind).iter_mut().flatten();
            for container in list.filter(|container| self.changes(container)) {
                changed = true;
                match self.kind {
                    ProbeKind::Readiness => container.ready = self.passed,
                    ProbeKind::Startup => container.started = Some(self.passed),
                }
            }
        }
        changed
    }
}

pub(super) fn derive_readiness(status: &mut PodStatus, spec: &Spec) {
    let containers_ready =
        conditions::containers_ready(spec, status, status.phase.as_deref().unwrap_or_default());
    let ready = conditions::ready_from(&containers_ready);
    for (type_, derived) in [(READY, ready), (CONTAINERS_READY, containers_ready)] {
        match conditions::get_mut(status, type_) {
            Some(condition) => conditions::restate(condition, derived),
            None => conditions::put(status, derived),
        }
    }
}
