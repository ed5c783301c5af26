//! What the pods of one node share: the way to the server, what is known of it, and the counters.

use super::counters::{Counters, WatchHealth};
use super::feed_health::Feeds;
use super::outbox::Outbox;
use super::timeline::{LastTime, Timeline};
use crate::api::{Api, Fault, Skew, UnknownFields};
use crate::pod::{Event, EventKind, PodId, Settings};
use crate::{Obstacle, Transport, lock};
use crossbeam_utils::CachePadded;
use serde_json::{Value, json};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    /// The writer's own client, which watches its node if it has one.
    Own,
    WatchedNode,
    FedNode,
}

/// The atomics guard no data, so all their accesses are relaxed.
pub(crate) struct Link {
    /// `None` for a writer's own client that serves whatever its feeds show.
    pub(crate) node: Option<String>,
    role: Role,
    has_transport: AtomicBool,
    is_closed: AtomicBool,
    /// False while the health check of a registered node fails.
    is_healthy: AtomicBool,
    pub(crate) outbox: Outbox,
    pub(crate) api: Api,
    pub(crate) settings: Arc<Settings>,
    pub(crate) timeline: Arc<Timeline>,
    pub(crate) feeds: Feeds,
    /// When the writer's own watch last showed that it is alive.
    pub(crate) watch_heard: LastTime,
    pub(crate) newest_write: NewestWrite,
    skew: Mutex<Skew>,
    counters: Mutex<Counters>,
    /// Apart from the other counters, since the agent's calls take no lock.
    calls: CachePadded<Calls>,
    awaits_first_list: AtomicBool,
    warned: Warned,
}

/// The version of the newest write through one link, or 0. Relaxed: it guards no data.
#[derive(Default)]
pub(crate) struct NewestWrite(pub(crate) AtomicU64);

impl NewestWrite {
    /// For when all of the link's pods have been checked, or will be.
    pub(crate) fn forget(&self) {
        self.0.store(0, Relaxed);
    }
}

#[derive(Default)]
struct Calls {
    accepted: AtomicU64,
    /// Those that only repeated what was stored.
    repeated: AtomicU64,
}

/// Troubles that hit every pod alike are a warning for the first pod only.
#[derive(Default)]
struct Warned {
    skew: AtomicBool,
    diverged: AtomicBool,
    denied: AtomicBool,
    ignored: AtomicBool,
}

impl Link {
    pub(crate) fn new(
        node: Option<String>,
        role: Role,
        transport: Option<Transport>,
        connect: impl FnOnce(Transport) -> Api,
        settings: Arc<Settings>,
        timeline: Arc<Timeline>,
        outbox: Outbox,
    ) -> Self {
        let watch = (node.is_some() && role != Role::FedNode).then(WatchHealth::default);
        Self {
            has_transport: transport.is_some().into(),
            is_closed: false.into(),
            is_healthy: true.into(),
            outbox,
            role,
            api: connect(transport.unwrap_or_else(Transport::nowhere)),
            awaits_first_list: watch.is_some().into(),
            node,
            settings,
            timeline,
            feeds: Feeds::default(),
            watch_heard: LastTime::default(),
            newest_write: NewestWrite::default(),
            skew: Mutex::default(),
            counters: Mutex::new(Counters { watch, ..Counters::default() }),
            calls: CachePadded::default(),
            warned: Warned::default(),
        }
    }

    pub(crate) fn watched_node(&self) -> Option<&str> {
        self.node.as_deref().filter(|_| self.role != Role::FedNode)
    }

    /// The name of its node, if that was added to the writer.
    pub(crate) fn added_name(&self) -> Option<&str> {
        self.node.as_deref().filter(|_| self.role != Role::Own)
    }

    pub(crate) fn has_transport(&self) -> bool {
        self.has_transport.load(Relaxed)
    }

    pub(crate) fn set_transport(&self, transport: Transport) {
        self.api.replace_transport(transport);
        self.has_transport.store(true, Relaxed);
    }

    /// Set and read under the index's lock.
    pub(crate) fn close(&self) {
        self.is_closed.store(true, Relaxed);
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }

    pub(crate) fn is_healthy(&self) -> bool {
        self.is_healthy.load(Relaxed)
    }

    /// Returns whether it was.
    pub(crate) fn set_healthy(&self, is_healthy: bool) -> bool {
        self.is_healthy.swap(is_healthy, Relaxed)
    }

    pub(crate) fn awaits_first_list(&self) -> bool {
        self.awaits_first_list.load(Relaxed)
    }

    /// Returns whether it was the first.
    pub(crate) fn list_arrived(&self) -> bool {
        self.awaits_first_list.swap(false, Relaxed)
    }

    /// What is in the way of all its pods, if the server's copies have not come yet.
    pub(crate) fn list_obstacle(&self) -> Option<Obstacle> {
        self.awaits_first_list().then(|| {
            let failure = self.counters().watch.as_ref().and_then(|watch| watch.last_error.clone());
            failure
                .unwrap_or_else(|| Obstacle::unavailable("the first list of pods has not arrived"))
        })
    }

    pub(crate) fn unknown_fields(&self) -> UnknownFields {
        lock(&self.skew).unknown_fields(self.timeline.now())
    }

    /// Remembers the fields that a failed write of `sent` shows the server to lack. If it names
    /// none that were sent, leaving them out would not help, and the fault becomes a refusal.
    pub(crate) fn learn_skew(
        &self,
        node: &str,
        fault: Fault,
        sent: impl FnOnce() -> Value,
    ) -> Fault {
        let Fault::UnknownFields(paths, refusal) = &fault else {
            return fault;
        };
        let sent = sent();
        if !lock(&self.skew).learn(paths, sent, self.timeline.now()) {
            return Fault::Refused(refusal.clone());
        }
        if !self.warned.skew.swap(true, Relaxed) {
            let fields: Vec<_> = paths.iter().map(|path| path.join(".")).collect();
            tracing::warn!(
                node,
                ?fields,
                "the API server is too old for some status fields; leaving out those it lacks"
            );
        }
        fault
    }

    /// Kubernetes 1.33 takes `observedGeneration`, but by default does not store it.
    pub(crate) fn leave_out_generations(&self) {
        let paths = [&["observedGeneration"][..], &["conditions", "observedGeneration"]];
        let paths = paths.map(|path| path.iter().map(|name| (*name).to_owned()).collect());
        let sent = json!({"observedGeneration": 1, "conditions": [{"observedGeneration": 1}]});
        lock(&self.skew).learn(&paths, sent, self.timeline.now());
    }

    /// Logs an event, and calls the agent's callback. The caller holds no lock.
    pub(crate) fn report(&self, node: &str, pod: &PodId, kind: EventKind) {
        let is_warning = match kind {
            EventKind::Refused(_) | EventKind::Contested { .. } => true,
            EventKind::Diverged => !self.warned.diverged.swap(true, Relaxed),
            EventKind::NotPermitted(_) => !self.warned.denied.swap(true, Relaxed),
            EventKind::ConditionIgnored(_) => !self.warned.ignored.swap(true, Relaxed),
            EventKind::Gone | EventKind::Deleted => false,
            EventKind::PhaseHeld(_) | EventKind::OnlySidecarsRun(_) => false,
        };
        if is_warning {
            tracing::warn!(node, %pod, uid = pod.uid, "{kind}");
        } else {
            tracing::debug!(node, %pod, uid = pod.uid, "{kind}");
        }
        self.settings.notify(Event {
            pod: pod.clone(),
            node: self.added_name().map(str::to_owned),
            kind,
        });
    }

    pub(crate) fn counters(&self) -> MutexGuard<'_, Counters> {
        lock(&self.counters)
    }

    pub(crate) fn count_call(&self, is_repeat: bool) {
        self.calls.accepted.fetch_add(1, Relaxed);
        if is_repeat {
            self.calls.repeated.fetch_add(1, Relaxed);
        }
    }

    pub(crate) fn count(&self) -> Counters {
        let counters = self.counters().clone();
        Counters {
            publishes: self.calls.accepted.load(Relaxed),
            suppressed: counters.suppressed + self.calls.repeated.load(Relaxed),
            ..counters
        }
    }
}
