//! How urgent a change of status is.

use super::by_name::Statuses;
use super::conditions::{self, READY};
use super::containers::{self, is_running, terminated};
use super::phase::is_terminal;
use crate::Level;
use crate::pod::kubelet::ending::has_running_container;
use k8s_openapi::api::core::v1::PodStatus;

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
        let releases_hold = || has_running_container(previous) && !has_running_container(next);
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

    /// The last accepted status; or the server's, for a first status or a repair.
    pub fn previous(&self) -> &'a PodStatus {
        self.previous
    }

    /// The status to be written.
    pub fn next(&self) -> &'a PodStatus {
        self.next
    }

    /// Whether it gives the server the pod's first `startTime`.
    pub fn acknowledges(&self) -> bool {
        self.acknowledges
    }

    /// Whether it brings a terminal phase, lets a held one or a deleted pod go, or leaves only sidecars.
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
        match self.acknowledges || new_address || new_phase || starts_or_ends {
            true => Level::High,
            false => Level::Normal,
        }
    }
}
