//! The newest version of the pod that is known to be stored, and what is kept beside it.
//!
//! A *mirror* is the pod on the server that receives a static pod's status. A *feed* is a watch
//! that the agent runs and passes on to the writer. A feed gives parsed pods, without their JSON.

use super::body::MAX_QUOTED_BYTES;
use super::inputs::{GivenSpec, PodIdentity};
use crate::object::{Freshness, Moment, Origin, ServerCopy};
use crate::pod::desired::PodContext;
use crate::pod::model::{ObservedPod, Phase, Spec, StatusOwnership};
use k8s_openapi::{api::core::v1::PodStatus, jiff::Timestamp};
use serde_json::value::RawValue;
use std::{sync::Arc, time::Duration};

/// What is known of the server's pod. When the agent changes a status, it reads this snapshot
/// without taking the pod's lock.
#[derive(Clone)]
pub(crate) struct PodSnapshot {
    pub(crate) observed: Option<Arc<ObservedPod>>,
    /// False while the pod has to be read first, because the watch may lag behind our own writes.
    is_recent: bool,
    /// The newer of the observed spec and the last spec that was given to `track`. For a static
    /// pod, this is the spec in the manifest.
    pub(crate) spec: Arc<Spec>,
    /// The resourceVersion of the pod that `spec` came with, if that pod was given to `track` and
    /// is newer than the observed pod. Otherwise 0.
    given_spec_version: u64,
    /// The first terminal phase seen on the server.
    stored_end: Option<Arc<Phase>>,
}

impl PodSnapshot {
    fn unobserved(spec: Arc<Spec>, given_spec_version: u64) -> Arc<Self> {
        Arc::new(Self {
            observed: None,
            is_recent: false,
            spec,
            given_spec_version,
            stored_end: None,
        })
    }

    /// Whether the desired status can be built on the observed one.
    pub(crate) fn has_recent_status(&self) -> bool {
        self.is_recent
    }

    /// The observed status. It is empty if the pod has not been observed, or cannot be parsed.
    pub(crate) fn stored_status(&self) -> PodStatus {
        self.observed.as_ref().and_then(|pod| pod.status.typed().ok()).unwrap_or_default()
    }

    /// Whether this resourceVersion is later than both the observed pod and the pod that `spec`
    /// came with.
    pub(crate) fn is_older_than(&self, version: u64) -> bool {
        let observed = self.observed.as_ref().and_then(|pod| pod.version.parse().ok());
        version > self.given_spec_version.max(observed.unwrap_or(0))
    }

    /// Whether `track` was given a later version than `pod`.
    fn is_newer_than(&self, pod: &ObservedPod) -> bool {
        pod.version.parse().is_ok_and(|version: u64| version < self.given_spec_version)
    }

    pub(crate) fn context<'a>(
        &'a self,
        pod: &PodIdentity,
        ownership: &'a StatusOwnership,
        now: &'a dyn Fn() -> Timestamp,
    ) -> PodContext<'a> {
        let created = self.observed.as_ref().and_then(|observed| observed.created);
        PodContext {
            spec: &self.spec,
            ownership,
            stored: self.observed.as_ref().filter(|_| self.is_recent).map(|pod| &pod.status),
            stored_end: self.stored_end.as_deref().filter(|_| !pod.is_static),
            is_static: pod.is_static,
            is_deleting: self.spec.is_deleting && !pod.is_static,
            created: created.filter(|_| !pod.is_static).or(pod.created),
            tracked_at: pod.tracked_at,
            now,
        }
    }
}

/// What a newly observed version changed.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Learned {
    /// The new version might change what the pod needs next.
    pub(super) matters: bool,
    /// The new version has another UID under the same name: it is a static pod's new mirror.
    pub(super) is_another_pod: bool,
    pub(super) has_new_spec: bool,
}

/// The status as the server encoded it. A JSON patch quotes this, to test that it is unchanged.
pub(super) struct RawStatus {
    pub(super) json: Box<RawValue>,
    /// False if a feed has shown a later status. A patch that quotes `json` then still succeeds if
    /// only other owners' conditions have changed.
    pub(super) is_current: bool,
}

pub(super) struct PodCache {
    pub(super) server: ServerCopy<ObservedPod>,
    snapshot: Arc<PodSnapshot>,
    /// When `track` was last given a new spec.
    spec_given_at: Moment,
    /// See [`GivenSpec::Manifest`].
    spec_is_a_manifest: bool,
    /// `None` if the pod came from a feed, which gives no JSON. It is also dropped while the pod is
    /// idle, to save memory.
    raw: Option<RawStatus>,
    /// The server refused a request because it does not see the pod as this node's. So the next
    /// read is made with a list request.
    pub(super) reads_by_list: bool,
}

impl PodCache {
    pub(super) fn new(given: GivenSpec, now: Duration) -> Self {
        let (spec, version, spec_is_a_manifest) = match given {
            GivenSpec::Stored(spec, version) => (spec, version, false),
            GivenSpec::Manifest(spec) => (spec, 0, true),
        };
        Self {
            spec_given_at: Moment::default(),
            spec_is_a_manifest,
            server: ServerCopy::unknown(now),
            snapshot: PodSnapshot::unobserved(Arc::new(spec), version),
            raw: None,
            reads_by_list: false,
        }
    }

    pub(super) fn snapshot(&self) -> &Arc<PodSnapshot> {
        &self.snapshot
    }

    pub(super) fn observed(&self) -> Option<&Arc<ObservedPod>> {
        self.server.get()
    }

    /// The JSON that a JSON patch can be built from, if there is any. For a large status, the patch
    /// tests the observed resourceVersion instead of quoting the status. The JSON must then be
    /// current.
    pub(super) fn raw_status(&self) -> Option<&RawStatus> {
        self.raw.as_ref().filter(|raw| raw.is_current || raw.json.get().len() <= MAX_QUOTED_BYTES)
    }

    pub(super) fn drop_raw_status(&mut self) {
        self.raw = None;
    }

    /// The server no longer has the pod that was observed.
    pub(super) fn discard(&mut self) {
        self.server.discard();
        self.snapshot = PodSnapshot::unobserved(self.snapshot.spec.clone(), 0);
        self.raw = None;
        self.reads_by_list = false;
    }

    /// Takes a spec that was given to `track`, if it is the newest. Returns whether the spec
    /// changed.
    pub(super) fn take_spec(&mut self, spec: Spec, version: u64, moment: Moment) -> bool {
        let is_new = self.snapshot.is_older_than(version) && spec != *self.snapshot.spec;
        if is_new {
            let snapshot = Arc::make_mut(&mut self.snapshot);
            (snapshot.spec, snapshot.given_spec_version) = (Arc::new(spec), version);
            self.spec_given_at = moment;
        }
        is_new
    }

    /// Takes `pod` if it is newer than the one that is known.
    pub(super) fn learn(&mut self, pod: ObservedPod, origin: Origin, moment: Moment) -> Learned {
        if self.observed().is_none() && self.snapshot.is_newer_than(&pod) {
            // `pod` is older than the pod that `track` was given, and the desired status must not
            // be built on it. A watch will catch up, so ignore its event. A list may come from a
            // stale cache, and only a read can tell.
            if origin == Origin::Event {
                return Learned::default();
            } else if self.server.freshness() != Freshness::MustRead {
                self.server.demand_read();
                return Learned { matters: true, ..Learned::default() };
            }
        }
        let arrival = self.server.arrived(&pod.version, origin);
        self.reads_by_list &= !arrival.ends_wait;
        let mut learned = Learned::default();
        if arrival.supersedes {
            learned = self.replace(pod, origin, moment);
        } else if origin != Origin::Event {
            self.take_raw_status_from(pod);
        }
        if !self.snapshot.is_recent && self.server.freshness() == Freshness::Good {
            Arc::make_mut(&mut self.snapshot).is_recent = true;
        }
        Learned { matters: learned.matters || arrival.ends_wait, ..learned }
    }

    /// Keeps the raw JSON of an answer that is no newer than what a feed has shown. The feed gave
    /// no JSON, and a JSON patch needs some.
    fn take_raw_status_from(&mut self, mut answer: ObservedPod) {
        let has_current = self.raw.as_ref().is_some_and(|raw| raw.is_current);
        if let Some(own) = self.server.get().filter(|own| !has_current && own.uid == answer.uid) {
            let json = answer.status.pack();
            let is_current = answer.status.reads_like(&own.status);
            self.raw = json.map(|json| RawStatus { json, is_current });
        }
    }

    fn replace(&mut self, mut pod: ObservedPod, origin: Origin, moment: Moment) -> Learned {
        let mut snapshot = PodSnapshot::clone(&self.snapshot);
        let old = snapshot.observed.take();
        if let (Some(old), Some(raw)) = (&old, &self.raw)
            && raw.is_current
            && pod.status.json() == Some(raw.json.get())
        {
            pod.status.parse_as(&old.status);
        }
        let json = pod.status.pack();
        let is_another_pod = old.as_ref().is_some_and(|old| old.uid != pod.uid);
        let has_same_status = old.as_ref().is_some_and(|old| old.status.reads_like(&pod.status));
        match (json, &mut self.raw) {
            (Some(json), _) => self.raw = Some(RawStatus { json, is_current: true }),
            (None, Some(raw)) if !is_another_pod => raw.is_current &= has_same_status,
            (None, _) => self.raw = None,
        }

        let has_new_spec = self.update_spec(&mut snapshot, &mut pod, origin);
        let deletion_of =
            |it: &ObservedPod| it.deleting.then_some((it.grace_seconds, it.has_finalizers));
        let matters = !has_same_status
            || is_another_pod
            || has_new_spec
            || old.is_some_and(|old| deletion_of(&old) != deletion_of(&pod));
        if is_another_pod || (matters && snapshot.stored_end.is_none()) {
            snapshot.stored_end = pod.status.terminal_phase().map(Arc::new);
        }
        self.server.replace(snapshot.observed.insert(Arc::new(pod)).clone(), moment);
        self.snapshot = Arc::new(snapshot);
        Learned { matters, is_another_pod, has_new_spec }
    }

    /// Gives `snapshot` the spec of the newly observed `pod`, unless the snapshot has a manifest or
    /// a newer spec. Returns whether the snapshot's spec changed.
    fn update_spec(
        &self,
        snapshot: &mut PodSnapshot,
        pod: &mut ObservedPod,
        origin: Origin,
    ) -> bool {
        if self.spec_is_a_manifest {
            let spec = snapshot.spec.with_metadata_of(&pod.spec);
            let is_new = spec != *snapshot.spec;
            snapshot.spec = Arc::new(spec);
            return is_new;
        }
        // An event, or the answer to an earlier request, can be older than the pod that `track` was
        // given. If the answer to a later request has a lower version, etcd was restored.
        let was_asked_later = matches!(origin, Origin::Answer(asked) if asked > self.spec_given_at);
        if was_asked_later || !snapshot.is_newer_than(pod) {
            snapshot.given_spec_version = 0;
            if pod.spec != snapshot.spec {
                snapshot.spec = pod.spec.clone();
                return true;
            }
        }
        // Let the pod and the snapshot share one copy of the spec.
        pod.spec = snapshot.spec.clone();
        false
    }
}
