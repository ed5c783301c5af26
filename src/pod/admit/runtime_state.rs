//! What is remembered of a pod's reports that a `PodStatus` has no place for.

use super::doubt::Doubt;
use crate::pod::kubelet::readiness::Readiness;
use crate::pod::model::Sandbox;
use crate::pod::model::by_name::{Specs, Statuses};
use crate::pod::model::containers::{self, is_running, still_runs};
use crate::pod::model::probe::Probe;
use crate::pod::model::spec::{Kind, Revision, Spec};
use k8s_openapi::api::core::v1::{ContainerStatus, PodStatus};
use std::sync::Arc;

/// What the reports have said, beyond the status itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct RuntimeState {
    /// One for each container of the status, in the order of `containers::all`.
    pub(crate) readiness: Box<[Readiness]>,
    /// The server's generation and deletion mark at the last report, if they were known.
    pub(crate) revision: Option<Revision>,
    /// As the last report gave it.
    pub(crate) sandbox: Option<Sandbox>,
    /// Whether any report has spoken of the sandbox.
    pub(crate) has_named_sandbox: bool,
    /// Whether a regular container has started in the present sandbox, if the reports show that.
    pub(crate) past_init: Option<bool>,
    /// If so, a container that runs only in the server's copy was lost with the old sandbox.
    pub(crate) sandbox_was_replaced: bool,
    /// Whether a container, or a probe's result, must come from the server's copy.
    pub(crate) is_incomplete: bool,
}

impl RuntimeState {
    pub(crate) fn follow_sandbox(
        &mut self,
        said: Option<Sandbox>,
        given: &PodStatus,
        previous: Option<&PodStatus>,
        spec: &Spec,
    ) {
        let fresh = Statuses::of(given);
        let earlier = previous.map_or_else(Statuses::none, Statuses::of);
        let mut regular = spec.containers.iter().filter_map(|own| fresh.named(&own.name));
        // One that came and went between two reports counts too, unless the sandbox changed then.
        let came_and_went = |new: &ContainerStatus| {
            said != Some(Sandbox::New)
                && containers::terminated(new).is_some()
                && earlier.named(&new.name).is_some_and(|old| containers::is_new_run(old, new))
        };
        let starts = regular.any(|new| is_running(new) || came_and_went(new));
        self.has_named_sandbox |= said.is_some();
        self.past_init = match said {
            Some(Sandbox::NotReady) => Some(false),
            Some(Sandbox::New) => Some(starts),
            _ if starts && self.has_named_sandbox => Some(true),
            _ => self.past_init,
        };
        self.sandbox = said;
        self.sandbox_was_replaced |= said == Some(Sandbox::New);
    }

    /// With a result for the container at position `at`.
    pub(crate) fn with_probe(
        &self,
        status: &PodStatus,
        at: usize,
        probe: Probe,
        spec: &Spec,
    ) -> Arc<Self> {
        let mut next = self.clone();
        next.readiness[at] = self.readiness[at].after_probe(probe);
        next.beside(status, spec)
    }

    /// Notes whether `status` and this are enough to derive from, without the server's copy.
    pub(crate) fn beside(mut self, status: &PodStatus, spec: &Spec) -> Arc<Self> {
        let statuses = Statuses::of(status);
        self.is_incomplete = spec.containers.is_empty()
            || spec.permanent().any(|(kind, own)| statuses.get(kind, &own.name).is_none())
            || self.readiness.iter().any(|readiness| readiness.need_the_server());
        Arc::new(self)
    }

    /// The bad news in `status`, for when the server refuses it.
    pub(crate) fn doubt(&self, status: &PodStatus) -> Doubt {
        let statuses = Statuses::of(status);
        let is_known = |at: usize| !self.readiness[at].need_the_server();
        Doubt::of(status, |found| {
            !found.ready && statuses.position(&found.name).is_some_and(is_known)
        })
    }

    /// Sets each container's `started` and `ready`. `is_withdrawn`: a stored `ready` does not count.
    pub(crate) fn judge(
        &self,
        status: &mut PodStatus,
        specs: &Specs<'_>,
        stored: &Statuses<'_>,
        is_withdrawn: bool,
    ) {
        for ((kind, container), readiness) in containers::all_mut(status).zip(&self.readiness) {
            let kind = specs.kind_of(&container.name).unwrap_or(kind);
            let same_run = stored.named(&container.name).filter(|old| still_runs(old, container));
            readiness.apply(
                kind,
                container,
                specs.get(kind, &container.name),
                same_run,
                is_withdrawn,
            );
        }
    }
}

/// Moves each container to the list that the spec has it in.
pub(crate) fn sort_into_lists(status: &mut PodStatus, specs: &Specs<'_>) {
    let kind_of = |found: &ContainerStatus| specs.kind_of(&found.name).unwrap_or(Kind::Ephemeral);
    if specs.are_unknown() || containers::all(status).all(|(kind, found)| kind == kind_of(found)) {
        return;
    }
    let lists = Kind::ALL.map(|kind| containers::list_mut(status, kind).take());
    let all = lists.into_iter().flatten().flatten();
    containers::append(status, all.map(|found| (kind_of(&found), found)));
}
