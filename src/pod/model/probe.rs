//! The result of a readiness or startup probe.

use super::containers::{is_running, is_stopped};
use k8s_openapi::api::core::v1::ContainerStatus;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ProbeKind {
    Readiness,
    Startup,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Probe {
    pub(crate) kind: ProbeKind,
    pub(crate) passed: bool,
}

/// The part of a container's status that tells whether a probe's result would change it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct ProbedState {
    ready: bool,
    started: Option<bool>,
    pub(crate) is_running: bool,
    is_stopped: bool,
}

impl ProbedState {
    pub(crate) fn of(container: &ContainerStatus) -> Self {
        Self {
            ready: container.ready,
            started: container.started,
            is_running: is_running(container),
            is_stopped: is_stopped(container),
        }
    }
}

impl Probe {
    /// Whether this result would change the container's status. A passed probe that arrives after
    /// its container has stopped changes nothing.
    pub(crate) fn changes(self, container: ProbedState) -> bool {
        let current = match self.kind {
            ProbeKind::Readiness => Some(container.ready),
            ProbeKind::Startup => container.started,
        };
        current != Some(self.passed) && !(self.passed && container.is_stopped)
    }

    /// Sets the container's `ready` or `started`, and returns whether the value changed.
    pub(crate) fn apply(self, container: &mut ContainerStatus) -> bool {
        let changes = self.changes(ProbedState::of(container));
        match self.kind {
            _ if !changes => {}
            ProbeKind::Readiness => container.ready = self.passed,
            ProbeKind::Startup => container.started = Some(self.passed),
        }
        changes
    }
}
