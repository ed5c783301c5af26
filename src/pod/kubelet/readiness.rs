//! Whether a reported container is started and ready.

use super::gates;
use crate::pod::model::conditions::{self, READY};
use crate::pod::model::containers::{self, has_succeeded, is_running};
use crate::pod::model::phase::is_terminal;
use crate::pod::model::probe::{Probe, ProbeKind};
use crate::pod::model::spec::{ContainerKind, ContainerSpec, Spec, Specs};
use k8s_openapi::api::core::v1::{ContainerStatus, PodStatus};

/// A value of `ready` or of `started` in the container's present run, and where that value came
/// from. The variants go from the weakest source to the strongest.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Evidence {
    /// What the status showed before any report, as after a restart of the agent.
    Shown(bool),
    /// A report gave this value, and a later report may change it.
    Reported(bool),
    /// A probe gave this value, and only another probe result can change it.
    Probed(bool),
}

impl Default for Evidence {
    fn default() -> Self {
        Self::Shown(false)
    }
}

/// What is known of one container's `ready` and `started`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Readiness {
    ready: Evidence,
    started: Evidence,
}

impl Readiness {
    /// Reads both values from a container in a stored or published status. The container's `ready`
    /// is ignored if the pod's readiness [was withdrawn](was_withdrawn).
    pub(crate) fn as_shown(container: &ContainerStatus, is_withdrawn: bool) -> Self {
        Self {
            ready: Evidence::Shown(container.ready && !is_withdrawn),
            started: Evidence::Shown(container.ready || container.started == Some(true)),
        }
    }

    /// Applies what a report says. `ready` is not optional, so a report that has no opinion also
    /// gives `ready: false`. That value therefore does not replace what the status showed before.
    pub(crate) fn after_report(self, given: &ContainerStatus) -> Self {
        let ready = match (self.ready, given.ready) {
            (Evidence::Probed(_), _) | (Evidence::Shown(_), false) => self.ready,
            (_, ready) => Evidence::Reported(ready),
        };
        let started = match (self.started, given.started) {
            (Evidence::Probed(_), _) => self.started,
            (_, Some(started)) => Evidence::Reported(started),
            (Evidence::Reported(false), None) => Evidence::default(),
            (_, None) => self.started,
        };
        Self { ready, started }
    }

    pub(crate) fn after_probe(self, probe: Probe) -> Self {
        match probe.kind {
            ProbeKind::Readiness => Self { ready: Evidence::Probed(probe.passed), ..self },
            ProbeKind::Startup => Self { started: Evidence::Probed(probe.passed), ..self },
        }
    }

    /// Whether the value that is known, from whatever source, is the opposite of this result.
    pub(crate) fn contradicts(self, probe: Probe) -> bool {
        let (Evidence::Shown(known) | Evidence::Reported(known) | Evidence::Probed(known)) =
            match probe.kind {
                ProbeKind::Readiness => self.ready,
                ProbeKind::Startup => self.started,
            };
        known != probe.passed
    }

    /// Sets `started` and `ready` as the kubelet does. A container that the spec lacks is taken to
    /// have both probes.
    pub(crate) fn apply(
        self,
        kind: ContainerKind,
        container: &mut ContainerStatus,
        spec: Option<&ContainerSpec>,
    ) {
        if kind == ContainerKind::Ephemeral {
            return;
        }
        let started = match (self.started, self.ready) {
            (Evidence::Probed(started), _) => started,
            // A container is probed for readiness only after it has started, so a ready container
            // has started.
            (_, Evidence::Probed(true) | Evidence::Reported(true)) => true,
            (Evidence::Reported(started), _) => started,
            (Evidence::Shown(started), _) => {
                started || spec.is_some_and(|spec| !spec.has_startup_probe)
            }
        };
        let passes = match self.ready {
            Evidence::Probed(ready) => ready,
            Evidence::Reported(ready) | Evidence::Shown(ready) => {
                ready || spec.is_some_and(|spec| !spec.has_readiness_probe)
            }
        };
        let started = started && is_running(container);
        let is_plain_init =
            kind == ContainerKind::Init && !spec.is_some_and(ContainerSpec::is_sidecar);
        container.ready = if is_plain_init { has_succeeded(container) } else { started && passes };
        container.started = Some(started);
    }
}

/// Whether the pod is unready in `stored` although all its containers are ready. The node
/// controller makes pods unready in this way when their node falls silent. The containers' stored
/// `ready` values are then too old to trust.
pub(crate) fn was_withdrawn(stored: &PodStatus, spec: &Spec) -> bool {
    let specs = Specs::of(spec);
    let explains_it = |(kind, found): (ContainerKind, &ContainerStatus)| {
        !found.ready && specs.decides_readiness(kind, &found.name)
    };
    conditions::get(stored, READY).is_some_and(|ready| !gates::holds_but_for_gates(ready))
        && !is_terminal(stored)
        && !containers::all(stored).any(explains_it)
}
