//! Whether a reported container is started and ready.

use crate::pod::model::containers::{has_succeeded, is_running};
use crate::pod::model::probe::{Probe, ProbeKind};
use crate::pod::model::spec::{ContainerSpec, Kind};
use k8s_openapi::api::core::v1::ContainerStatus;

/// What is known of `ready` or of `started`, in the container's present run.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Evidence {
    #[default]
    Unknown,
    /// It was running when first reported, so an earlier agent may have written a probe's result.
    AsStored,
    /// A report said so, and a later one may say otherwise.
    Given(bool),
    /// A probe's result, which only another can change.
    Probed(bool),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Readiness {
    ready: Evidence,
    started: Evidence,
}

/// A container that the spec here does not have yet is taken to have both probes.
fn has_probes(spec: Option<&ContainerSpec>) -> (bool, bool) {
    spec.map_or((true, true), |spec| (spec.has_readiness_probe, spec.has_startup_probe))
}

impl Readiness {
    /// For a running container of which this writer has been told nothing.
    pub(crate) fn at_first_sight(spec: Option<&ContainerSpec>) -> Self {
        let (readiness, startup) = has_probes(spec);
        let verdict = |has_probe| if has_probe { Evidence::AsStored } else { Evidence::Unknown };
        Self { ready: verdict(readiness), started: verdict(startup) }
    }

    /// What a published status says of a container that has probes is their result.
    pub(crate) fn of_published(
        container: &ContainerStatus,
        spec: Option<&ContainerSpec>,
        was_probed: bool,
    ) -> Self {
        let (readiness, startup) = has_probes(spec);
        let ready = match container.ready {
            ready if was_probed => Evidence::Probed(ready),
            true if readiness => Evidence::Probed(true),
            _ => Evidence::Unknown,
        };
        let has_started = startup && container.started == Some(true);
        Self {
            ready,
            started: if has_started { Evidence::Probed(true) } else { Evidence::Unknown },
        }
    }

    /// Takes in what a report says. `ready: false` is also how a report says nothing.
    pub(crate) fn after_report(self, given: &ContainerStatus) -> Self {
        let ready = match (self.ready, given.ready) {
            (Evidence::Probed(_), _) => self.ready,
            (Evidence::Given(_), _) | (_, true) => Evidence::Given(given.ready),
            (_, false) => self.ready,
        };
        let started = match (self.started, given.started) {
            (Evidence::Probed(_), _) => self.started,
            (_, Some(started)) => Evidence::Given(started),
            (Evidence::Given(false), None) => Evidence::Unknown,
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

    pub(crate) fn need_the_server(self) -> bool {
        let implies_a_start = matches!(self.ready, Evidence::Probed(true) | Evidence::Given(true));
        self.ready == Evidence::AsStored || (self.started == Evidence::AsStored && !implies_a_start)
    }

    /// Sets `started` and `ready` as the kubelet does. `stored` is the server's copy of this run,
    /// whose `ready` does not count if it `is_withdrawn`.
    pub(crate) fn apply(
        self,
        kind: Kind,
        container: &mut ContainerStatus,
        spec: Option<&ContainerSpec>,
        stored: Option<&ContainerStatus>,
        is_withdrawn: bool,
    ) {
        if kind == Kind::Ephemeral {
            return;
        }
        let (has_readiness, has_startup) = has_probes(spec);
        let started = match (self.started, self.ready) {
            (Evidence::Probed(started), _) => started,
            // Readiness is not probed before the start.
            (_, Evidence::Probed(true) | Evidence::Given(true)) => true,
            (Evidence::Given(started), _) => started,
            _ if !has_startup => true,
            (Evidence::AsStored, _) => {
                stored.is_some_and(|old| old.started == Some(true) || old.ready)
            }
            (Evidence::Unknown, _) => false,
        };
        let passes = match self.ready {
            Evidence::Probed(ready) => ready,
            _ if !has_readiness => true,
            Evidence::Given(ready) => ready,
            Evidence::AsStored => stored.is_some_and(|old| old.ready) && !is_withdrawn,
            Evidence::Unknown => false,
        };
        let started = started && is_running(container);
        let is_plain_init = kind == Kind::Init && !spec.is_some_and(ContainerSpec::is_sidecar);
        container.ready = if is_plain_init { has_succeeded(container) } else { started && passes };
        container.started = Some(started);
    }
}
