//! The result of a readiness or startup probe.

use super::containers::{self, is_running, is_stopped};
use super::spec::Kind;
use super::stamps::Stamp;
use k8s_openapi::api::core::v1::{ContainerStatus, PodStatus};
use std::collections::HashMap;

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

/// The little of a container's status that is needed to apply a probe's result.
#[derive(Debug)]
pub(crate) struct Probed {
    pub(crate) id: Option<Box<str>>,
    pub(crate) state: ProbedState,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ProbedState {
    ready: bool,
    started: Option<bool>,
    pub(crate) is_running: bool,
    is_stopped: bool,
}

impl Probed {
    /// In the order of `containers::all`.
    pub(crate) fn all(status: &PodStatus) -> Box<[Self]> {
        let of = |(_, container): (Kind, &ContainerStatus)| Self {
            id: container.container_id.as_deref().map(Box::from),
            state: ProbedState::of(container),
        };
        containers::all(status).map(of).collect()
    }
}

impl ProbedState {
    fn of(container: &ContainerStatus) -> Self {
        Self {
            ready: container.ready,
            started: container.started,
            is_running: is_running(container),
            is_stopped: is_stopped(container),
        }
    }
}

impl Probe {
    /// A pass that arrives after its container stopped changes nothing.
    pub(crate) fn changes(self, container: ProbedState) -> bool {
        let current = match self.kind {
            ProbeKind::Readiness => Some(container.ready),
            ProbeKind::Startup => container.started,
        };
        current != Some(self.passed) && !(self.passed && container.is_stopped)
    }

    /// Sets the container's field, and returns whether that changed it.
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

/// A result for a container that the accepted status does not have.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PendingProbe {
    pub(crate) container_id: String,
    pub(crate) probe: Probe,
    pub(crate) stamp: Stamp,
    /// False once a later publish has given the conditions.
    pub(crate) decides_conditions: bool,
}

impl PendingProbe {
    pub(crate) fn is_about(&self, id: &str, kind: ProbeKind) -> bool {
        self.container_id == id && self.probe.kind == kind
    }
}

/// Pending results, by container ID.
pub(crate) struct Pending<'a>(HashMap<(&'a str, ProbeKind), &'a PendingProbe>);

impl<'a> Pending<'a> {
    pub(crate) fn of(probes: &'a [PendingProbe]) -> Self {
        Self(probes.iter().map(|one| ((one.container_id.as_str(), one.probe.kind), one)).collect())
    }

    pub(crate) fn about(&self, container: &ContainerStatus) -> [Option<&'a PendingProbe>; 2] {
        let find = |kind| self.0.get(&(container.container_id.as_deref()?, kind)).copied();
        [ProbeKind::Readiness, ProbeKind::Startup].map(find)
    }
}
