//! How urgent a change of status is. The urgency is a `Level`, and higher levels are written first.

use super::conditions::{self, READY};
use super::containers::{self, Statuses, any_running, is_running, terminated};
use super::phase::is_terminal;
use crate::Level;
use k8s_openapi::api::core::v1::{ContainerState, ContainerStatus, PodStatus};

/// A change of one pod's status, as a [classifier](crate::Config::classifier) sees it.
#[derive(Clone, Copy, Debug)]
pub struct Change<'a> {
    previous: &'a PodStatus,
    next: &'a PodStatus,
    acknowledges: bool,
    ends: bool,
}

impl<'a> Change<'a> {
    /// The change from `previous` to `next`.
    pub fn new(previous: &'a PodStatus, next: &'a PodStatus) -> Self {
        // A terminal phase is held back while containers run, so it becomes due when the last
        // running container stops.
        let releases_hold = || any_running(previous) && !any_running(next);
        let ends = is_terminal(next) && (!is_terminal(previous) || releases_hold());
        Self { previous, next, acknowledges: false, ends }
    }

    pub(crate) fn acknowledging(mut self, acknowledges: bool) -> Self {
        self.acknowledges = acknowledges;
        self
    }

    pub(crate) fn or_ending(mut self, ends: bool) -> Self {
        self.ends |= ends;
        self
    }

    /// The status before the agent's call. If the write repairs another client's change, this is
    /// the status on the server.
    pub fn previous(&self) -> &'a PodStatus {
        self.previous
    }

    /// The status to be written.
    pub fn next(&self) -> &'a PodStatus {
        self.next
    }

    /// Whether the change gives the server the pod's first `startTime`.
    pub fn acknowledges(&self) -> bool {
        self.acknowledges
    }

    /// Whether the change ends the pod, or is a step towards that. This is true if the change
    /// brings a terminal phase, or stops the last container for which a terminal phase was held
    /// back. It is also true if the change lets a pod's deletion complete, or leaves only sidecars
    /// running.
    pub fn ends(&self) -> bool {
        self.ends
    }

    pub(crate) fn makes_ready(self) -> bool {
        conditions::is_true(self.next, READY) && !conditions::is_true(self.previous, READY)
    }

    /// The level that the built-in classifier gives.
    ///
    /// | Level | A change of |
    /// |---|---|
    /// | Critical | Ready, either way; a change that [`ends`](Self::ends) the pod |
    /// | High | first `startTime`; pod IP; phase; a container starting or ending |
    /// | Normal | everything else |
    pub fn default_level(&self) -> Level {
        let Self { previous, next, .. } = *self;
        if self.ends || conditions::is_true(previous, READY) != conditions::is_true(next, READY) {
            return Level::Critical;
        }
        let earlier = Statuses::of(previous);
        let starts_or_ends = containers::all(next).any(|(kind, now)| {
            let before = earlier.get(kind, &now.name);
            is_running(now) != before.is_some_and(is_running)
                || (terminated(now).is_some() && before.and_then(terminated).is_none())
                || now.restart_count != before.map_or(0, |before| before.restart_count)
        });
        let new_address = next.pod_ips.is_some() && next.pod_ips != previous.pod_ips;
        let new_phase = next.phase.is_some() && next.phase != previous.phase;
        if self.acknowledges || new_address || new_phase || starts_or_ends {
            Level::High
        } else {
            Level::Normal
        }
    }
}

/// A copy of those parts of `status` that [`Change::default_level`] looks at. It costs a fraction
/// of a whole copy.
pub(crate) fn outline(status: &PodStatus) -> PodStatus {
    let outline_of = |container: &ContainerStatus| ContainerStatus {
        name: container.name.clone(),
        restart_count: container.restart_count,
        state: Some(ContainerState {
            running: is_running(container).then(Default::default),
            terminated: terminated(container).map(|_| Default::default()),
            waiting: None,
        }),
        ..ContainerStatus::default()
    };
    let outlines = |list: &Option<Vec<ContainerStatus>>| {
        list.as_ref().map(|list| list.iter().map(outline_of).collect())
    };
    let is_ready = conditions::is_true(status, READY);
    PodStatus {
        phase: status.phase.clone(),
        pod_ips: status.pod_ips.clone(),
        conditions: is_ready.then(|| vec![conditions::new(READY, true, None, None)]),
        init_container_statuses: outlines(&status.init_container_statuses),
        container_statuses: outlines(&status.container_statuses),
        ephemeral_container_statuses: outlines(&status.ephemeral_container_statuses),
        ..PodStatus::default()
    }
}
