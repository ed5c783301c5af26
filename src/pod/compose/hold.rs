//! Holds a terminal phase back while containers still run, and names those containers.

use super::context::Context;
use crate::pod::admit::accepted::Accepted;
use crate::pod::kubelet::ending::{self};
use crate::pod::kubelet::implied_phase;
use crate::pod::model::by_name::Specs;
use crate::pod::model::containers::{self, is_running};
use crate::pod::model::phase::is_terminal;
use crate::pod::model::spec::Kind;
use k8s_openapi::api::core::v1::{ContainerStatus, PodStatus};
use std::fmt;

/// A terminal phase that is not written yet, because containers are still reported as running.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HeldPhase {
    /// Succeeded or Failed.
    pub phase: String,
    /// The names of those containers.
    pub running: Vec<String>,
}

impl fmt::Display for HeldPhase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { phase, running } = self;
        write!(f, "phase {phase} is held back while {running:?} run; report their exits, or finish")
    }
}

/// A terminal phase frees the pod's address and its place on the node, so it waits for the
/// containers.
pub(super) fn is_held(status: &PodStatus, accepted: &Accepted, pod: &Context<'_>) -> bool {
    is_terminal(status)
        && !pod.shows_an_end()
        && !accepted.finished
        && ending::has_running_container(status)
}

/// What the agent has left to do for the pod to end.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Outlook {
    pub(crate) held: Option<HeldPhase>,
    /// The running sidecars, last first, if they have nothing left to serve.
    pub(crate) idle_sidecars: Vec<String>,
}

impl Outlook {
    /// `status` is as `read_back` gives it.
    pub(crate) fn of(status: &PodStatus, accepted: &Accepted, pod: &Context<'_>) -> Self {
        let held = is_held(status, accepted, pod).then(|| HeldPhase {
            phase: status.phase.clone().unwrap_or_default(),
            running: running(status).map(|(_, found)| found.name.clone()).collect(),
        });
        Self { held, idle_sidecars: idle_sidecars(status, pod) }
    }
}

fn running(status: &PodStatus) -> impl Iterator<Item = (Kind, &ContainerStatus)> {
    containers::all(status).filter(|(_, found)| is_running(found))
}

fn idle_sidecars(status: &PodStatus, pod: &Context<'_>) -> Vec<String> {
    let specs = Specs::of(pod.spec);
    let serving = || running(status).filter(|(kind, _)| *kind != Kind::Ephemeral);
    let are_alone = serving().all(|(kind, found)| specs.is_sidecar(kind, &found.name));
    let deleting = !pod.is_static && pod.spec.revision.is_some_and(|revision| revision.deleting);
    let is_over = || {
        deleting || is_terminal(status) || implied_phase::outcome(pod.spec, status, false).is_some()
    };
    if !(are_alone && serving().next().is_some() && is_over()) {
        return Vec::new();
    }
    // The statuses are in the spec's order, which is the order of their starts.
    let mut names: Vec<_> = serving().map(|(_, found)| found.name.clone()).collect();
    names.reverse();
    names
}
