//! The newest version of the pod that is known to be stored, and when to read a newer one.

use super::identity::Identity;
use crate::api::{View, compare_versions};
use crate::pod::compose::Context;
use crate::pod::model::{Ownership, Phase, Spec};
use k8s_openapi::{api::core::v1::PodStatus, jiff::Timestamp};
use serde_json::value::RawValue;
use std::{cmp::Ordering, sync::Arc, time::Duration};

/// How long to wait for the watch to show a pod, or a newer version of it, before reading it.
const WATCH_PATIENCE: Duration = Duration::from_millis(200);

/// A point in the order of the writer's own events, to tell what was known when.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment(pub(crate) u64);

/// Where a version of the pod came from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Origin {
    /// A watch, which may lag by any amount.
    Event,
    /// The answer to a request made at this moment. It outranks all that was known by then, even
    /// with a lower version: etcd was restored.
    Answer(Moment),
}

/// The part that publishers read, without the pod's lock.
#[derive(Clone)]
pub(crate) struct Known {
    pub(crate) view: Option<Arc<View>>,
    pub(crate) spec: Arc<Spec>,
    /// The first terminal phase seen on the server.
    pub(crate) stored_end: Option<Arc<Phase>>,
}

impl Known {
    /// Empty if there is no view, or its status cannot be read.
    pub(crate) fn stored_status(&self) -> PodStatus {
        self.view.as_ref().and_then(|view| view.status.typed().ok()).unwrap_or_default()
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
            start_time: None,
            created: created.filter(|_| !pod.is_static).or(pod.created),
            tracked_at: pod.tracked_at,
            now,
            is_static: pod.is_static,
        }
    }
}

/// Whether the copy will do for the next write.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Freshness {
    Good,
    /// A newer version is needed. If the watch shows none by this time, the pod is read.
    AwaitsWatch(Duration),
    /// The pod is read, whatever the watch shows meanwhile.
    MustRead,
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

pub(super) struct ServerCopy {
    known: Arc<Known>,
    /// The view's status as the server wrote it, which a JSON patch quotes. A pod from a feed has
    /// none, and one at rest gives it up.
    json: Option<Box<RawValue>>,
    /// When the view was last learned or confirmed.
    learned_at: Moment,
    freshness: Freshness,
    /// A GET was turned away, so the read that is due is made by a list.
    reads_by_list: bool,
}

impl ServerCopy {
    pub(super) fn unknown(spec: Spec, now: Duration) -> Self {
        Self {
            known: Arc::new(Known { view: None, spec: Arc::new(spec), stored_end: None }),
            json: None,
            learned_at: Moment::default(),
            freshness: Freshness::AwaitsWatch(now + WATCH_PATIENCE),
            reads_by_list: false,
        }
    }

    pub(super) fn known(&self) -> &Arc<Known> {
        &self.known
    }

    pub(super) fn view(&self) -> Option<&Arc<View>> {
        self.known.view.as_ref()
    }

    pub(super) fn json(&self) -> Option<&str> {
        self.json.as_deref().map(RawValue::get)
    }

    pub(super) fn drop_json(&mut self) {
        self.json = None;
    }

    /// Saves `view` its parsing, if the copy's status came from the same JSON.
    pub(super) fn share_parsing(&self, view: &mut View) {
        if let Some(own) =
            self.view().filter(|_| self.json.is_some() && self.json() == view.status.json())
        {
            view.status.parse_as(&own.status);
        }
    }

    pub(super) fn is_at(&self, version: &str) -> bool {
        self.view().is_some_and(|view| view.version == version)
    }

    pub(super) fn was_known_before(&self, moment: Moment) -> bool {
        self.view().is_some() && self.learned_at < moment
    }

    pub(super) fn freshness(&self) -> Freshness {
        self.freshness
    }

    pub(super) fn reads_by_list(&self) -> bool {
        self.reads_by_list
    }

    pub(super) fn await_watch(&mut self, now: Duration) {
        if self.freshness != Freshness::MustRead {
            self.freshness = Freshness::AwaitsWatch(now + WATCH_PATIENCE);
        }
    }

    pub(super) fn demand_read(&mut self) {
        self.freshness = Freshness::MustRead;
    }

    pub(super) fn read_by_list(&mut self) {
        self.reads_by_list = true;
    }

    /// The server no longer has the pod that this was a copy of.
    pub(super) fn discard(&mut self) {
        let spec = self.known.spec.clone();
        self.known = Arc::new(Known { view: None, spec, stored_end: None });
        self.json = None;
        self.freshness = Freshness::Good;
        self.reads_by_list = false;
    }

    /// Takes `view` if it is newer than the one known, or outranks it.
    pub(super) fn learn(&mut self, view: View, origin: Origin, moment: Moment) -> Learned {
        let order = self
            .view()
            .map_or(Ordering::Greater, |old| compare_versions(&view.version, &old.version));
        let outranks = matches!(origin, Origin::Answer(asked) if asked > self.learned_at);
        let ends_wait = match self.freshness {
            Freshness::Good => false,
            Freshness::AwaitsWatch(_) => origin != Origin::Event || order.is_gt(),
            Freshness::MustRead => origin != Origin::Event,
        };
        if ends_wait {
            self.freshness = Freshness::Good;
            self.reads_by_list = false;
        }
        let mut learned = Learned::default();
        if order.is_gt() || outranks {
            learned = self.replace(view, moment);
        } else if origin != Origin::Event {
            self.take_json_from(view);
        }
        Learned { matters: learned.matters || ends_wait, ..learned }
    }

    /// An answer that a feed has overtaken still gives the server's own JSON of the same status,
    /// which a patch needs.
    fn take_json_from(&mut self, mut answer: View) {
        if let Some(own) = self.view().filter(|own| self.json.is_none() && own.uid == answer.uid) {
            self.json = answer.status.pack().filter(|_| answer.status.reads_like(&own.status));
        }
    }

    fn replace(&mut self, mut view: View, moment: Moment) -> Learned {
        self.share_parsing(&mut view);
        let json = view.status.pack();
        let mut known = Known::clone(&self.known);
        let old = known.view.take();
        let is_another_pod = old.as_ref().is_some_and(|old| old.uid != view.uid);
        let has_same_status = old.as_ref().is_some_and(|old| old.status.reads_like(&view.status));
        self.json = json.or(self.json.take().filter(|_| has_same_status));
        let has_new_spec = view.spec != known.spec;
        let matters = !has_same_status
            || is_another_pod
            || has_new_spec
            || old.is_some_and(|old| old.deleting != view.deleting);
        if has_new_spec {
            known.spec = view.spec.clone();
        } else {
            view.spec = known.spec.clone();
        }
        if is_another_pod || (matters && known.stored_end.is_none()) {
            known.stored_end = view.status.terminal_phase().map(Arc::new);
        }
        known.view = Some(Arc::new(view));
        self.known = Arc::new(known);
        self.learned_at = moment;
        Learned { matters, is_another_pod, has_new_spec }
    }
}
