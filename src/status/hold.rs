//! What keeps a pod that is over from showing it.

use super::accepted::Accepted;
use super::compose::{Context, is_held, read_back};
use super::containers::{self, is_running};
use super::ending::is_terminal;
use super::index::Statuses;
use super::phase;
use super::spec::Kind;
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

/// What the agent has left to do for the pod to end.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Outlook {
    pub(crate) held: Option<HeldPhase>,
    /// The running sidecars, last first, if they have nothing left to serve.
    pub(crate) idle_sidecars: Vec<String>,
}

impl Outlook {
    pub(crate) fn of(accepted: &Accepted, pod: &Context<'_>) -> Self {
        let has_sidecars = pod.spec.sidecars().next().is_some();
        let may_end = accepted.failure.is_some()
            || accepted
                .published
                .as_ref()
                .is_some_and(|it| it.is_incomplete() || is_terminal(&it.status));
        if accepted.finished || !(may_end || has_sidecars) {
            return Self::default();
        }
        let status = read_back(accepted, pod);
        let running = || containers::all(&status).filter(|(_, found)| is_running(found));
        let held = is_held(&status, accepted, pod).then(|| HeldPhase {
            phase: status.phase.clone().unwrap_or_default(),
            running: running().map(|(_, found)| found.name.clone()).collect(),
        });

        let statuses = Statuses::of(&status);
        let mut sidecars: Vec<_> = pod
            .spec
            .sidecars()
            .filter(|sidecar| statuses.get(Kind::Init, &sidecar.name).is_some_and(is_running))
            .map(|sidecar| sidecar.name.clone())
            .collect();
        sidecars.reverse();
        let are_alone =
            running().filter(|(kind, _)| *kind != Kind::Ephemeral).count() == sidecars.len();
        let deleting =
            !pod.is_static && pod.spec.revision.is_some_and(|revision| revision.deleting);
        let is_over =
            deleting || is_terminal(&status) || phase::outcome(pod.spec, &status, false).is_some();
        Self { held, idle_sidecars: if are_alone && is_over { sidecars } else { Vec::new() } }
    }
}
