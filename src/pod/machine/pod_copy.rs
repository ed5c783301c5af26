//! The newest version of the pod that is known to be stored, and what is kept beside it.

use super::identity::Identity;
use crate::object::{Moment, Origin, ServerCopy};
use crate::pod::compose::Context;
use crate::pod::model::{Ownership, Phase, Spec, phase::PENDING, spec::Revision};
use crate::pod::wire::ObservedPod;
use k8s_openapi::{api::core::v1::PodStatus, jiff::Timestamp};
use serde_json::value::RawValue;
use std::{sync::Arc, time::Duration};

/// What the agent's calls read of the server's pod, without the pod's lock.
#[derive(Clone)]
pub(crate) struct Known {
    pub(crate) view: Option<Arc<ObservedPod>>,
    pub(crate) spec: Arc<Spec>,
    pub(crate) first_revision: Option<Revision>,
    /// The first terminal phase seen on the server.
    pub(crate) stored_end: Option<Arc<Phase>>,
}

impl Known {
    fn without_a_view(spec: Arc<Spec>) -> Arc<Self> {
        Arc::new(Self { view: None, spec, first_revision: None, stored_end: None })
    }

    /// Empty if there is no view, or its status cannot be read.
    pub(crate) fn stored_status(&self) -> PodStatus {
        self.view.as_ref().and_then(|view| view.status.typed().ok()).unwrap_or_default()
    }

    /// As `stored_status`. With no view, a pod that was Pending when it was tracked is taken to be so still.
    pub(crate) fn best_guess(&self, pod: &Identity) -> PodStatus {
        match self.view.is_none() && pod.was_pending {
            true => PodStatus { phase: Some(PENDING.to_owned()), ..PodStatus::default() },
            false => self.stored_status(),
        }
    }

    /// What composing a status needs, short of what was last agreed with the server.
    pub(crate) fn context<'a>(
        &'a self,
        pod: &Identity,
        ownership: &'a Ownership,
        stored: &'a PodStatus,
        now: Timestamp,
    ) -> Context<'a> {
        let created = self.view.as_ref().and_then(|view| view.created);
        Context {
            spec: &self.spec,
            ownership,
            stored,
            stored_end: self.stored_end.as_deref(),
            agreed: &[],
            first_revision: self.first_revision,
            start_time: None,
            created: created.filter(|_| !pod.is_static).or(pod.created),
            tracked_at: pod.tracked_at,
            now,
            is_static: pod.is_static,
        }
    }
}

/// What a version that was shown changed.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Learned {
    /// It may change what the pod needs next.
    pub(super) matters: bool,
    /// It is of another pod with the same name: a static pod's new mirror.
    pub(super) is_another_pod: bool,
    pub(super) has_new_spec: bool,
}

pub(super) struct PodCopy {
    pub(super) server: ServerCopy<ObservedPod>,
    known: Arc<Known>,
    /// The status as the server wrote it, which a JSON patch quotes. A pod from a feed has none,
    /// and one at rest gives it up.
    json: Option<Box<RawValue>>,
    /// A GET was turned away, so the read that is due is made by a list.
    pub(super) reads_by_list: bool,
}

impl PodCopy {
    pub(super) fn unknown(spec: Spec, now: Duration) -> Self {
        Self {
            server: ServerCopy::unknown(now),
            known: Known::without_a_view(Arc::new(spec)),
            json: None,
            reads_by_list: false,
        }
    }

    pub(super) fn known(&self) -> &Arc<Known> {
        &self.known
    }

    pub(super) fn view(&self) -> Option<&Arc<ObservedPod>> {
        self.server.get()
    }

    pub(super) fn json(&self) -> Option<&str> {
        self.json.as_deref().map(RawValue::get)
    }

    pub(super) fn drop_json(&mut self) {
        self.json = None;
    }

    /// The server no longer has the pod that this was a copy of.
    pub(super) fn discard(&mut self) {
        let spec = self.known.spec.clone();
        self.server.discard();
        self.known = Known::without_a_view(spec);
        self.json = None;
        self.reads_by_list = false;
    }

    /// Takes `view` if it supersedes the one known.
    pub(super) fn learn(&mut self, view: ObservedPod, origin: Origin, moment: Moment) -> Learned {
        let arrival = self.server.arrived(&view.version, origin);
        self.reads_by_list &= !arrival.ends_wait;
        let mut learned = Learned::default();
        if arrival.supersedes {
            learned = self.replace(view, moment);
        } else if origin != Origin::Event {
            self.take_json_from(view);
        }
        Learned { matters: learned.matters || arrival.ends_wait, ..learned }
    }

    /// An answer that a feed has overtaken still gives the server's own JSON of the same status,
    /// which a patch needs.
    fn take_json_from(&mut self, mut answer: ObservedPod) {
        if let Some(own) = self.view().filter(|own| self.json.is_none() && own.uid == answer.uid) {
            self.json = answer.status.pack().filter(|_| answer.status.reads_like(&own.status));
        }
    }

    fn replace(&mut self, mut view: ObservedPod, moment: Moment) -> Learned {
        let has_same_json = self.json.is_some() && self.json() == view.status.json();
        if let Some(own) = self.view().filter(|_| has_same_json) {
            view.status.parse_as(&own.status);
        }
        let json = view.status.pack();
        let mut known = Known::clone(&self.known);
        let old = known.view.take();
        let is_another_pod = old.as_ref().is_some_and(|old| old.uid != view.uid);
        let has_same_status = old.as_ref().is_some_and(|old| old.status.reads_like(&view.status));
        self.json = json.or(self.json.take().filter(|_| has_same_status));
        let deletion_of =
            |it: &ObservedPod| it.deleting.then_some((it.grace_seconds, it.has_finalizers));
        let has_new_spec = view.spec != known.spec;
        let matters = !has_same_status
            || is_another_pod
            || has_new_spec
            || old.is_some_and(|old| deletion_of(&old) != deletion_of(&view));
        if has_new_spec {
            known.spec = view.spec.clone();
        } else {
            view.spec = known.spec.clone();
        }
        known.first_revision =
            known.first_revision.filter(|_| !is_another_pod).or(known.spec.revision);
        if is_another_pod || (matters && known.stored_end.is_none()) {
            known.stored_end = view.status.terminal_phase().map(Arc::new);
        }
        self.server.replace(known.view.insert(Arc::new(view)).clone(), moment);
        self.known = Arc::new(known);
        Learned { matters, is_another_pod, has_new_spec }
    }
}
