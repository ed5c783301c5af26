//! What the pods of one node share: the API client, what is known about the server, and the
//! counters.

use super::feed_health::Feeds;
use crate::api::{Api, ApiError, Skew, UnknownFields};
use crate::events::Outbox;
use crate::object::{LastTime, NodeContext, Requests};
use crate::pod::model::ObservedPod;
use crate::pod::{Event, EventKind, PodId, PodSettings};
use crate::{Obstacle, lock};
use crossbeam_utils::CachePadded;
use serde_json::{Value, json};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard};

/// The state that one node's pods share. The atomics guard no data, so all their accesses are
/// relaxed.
pub(crate) struct NodePods {
    pub(crate) context: Arc<NodeContext>,
    is_closed: AtomicBool,
    /// Where the node's Kubernetes Events wait to be written.
    pub(crate) outbox: Arc<Outbox>,
    pub(crate) api: Api<ObservedPod>,
    pub(crate) settings: Arc<PodSettings>,
    /// The health of the feeds, which are the watches that the agent runs and passes on.
    pub(crate) feeds: Feeds,
    /// When the writer's own watch last showed that it is alive.
    pub(crate) watch_heard: LastTime,
    pub(crate) newest_write: NewestWrite,
    /// The status fields that the server is too old to know.
    skew: Mutex<Skew>,
    counters: Mutex<PodCounters>,
    /// Counts the agent's calls, such as `report`. These counts are not in `counters`, since such a
    /// call must take no lock.
    calls: CachePadded<CallCounts>,
    awaits_first_list: AtomicBool,
    warned: Warned,
}

/// The resourceVersion of the newest write to any of this node's pods, or 0. A later write that
/// gets a lower version shows that etcd was restored. Accesses are relaxed, since the value guards
/// no data.
#[derive(Default)]
pub(crate) struct NewestWrite(pub(crate) AtomicU64);

impl NewestWrite {
    /// Call this when all of the node's pods have just been listed, or are about to be read.
    pub(crate) fn forget(&self) {
        self.0.store(0, Relaxed);
    }
}

#[derive(Default)]
struct CallCounts {
    accepted: AtomicU64,
    /// The accepted calls that only repeated what was stored.
    repeated: AtomicU64,
}

/// Which problems have been logged as a warning. Each of these tends to hit every pod alike, so
/// only the first pod gets a warning.
#[derive(Default)]
struct Warned {
    skew: AtomicBool,
    diverged: AtomicBool,
    denied: AtomicBool,
    ignored: AtomicBool,
}

impl NodePods {
    pub(crate) fn new(
        context: Arc<NodeContext>,
        settings: Arc<PodSettings>,
        outbox: Arc<Outbox>,
    ) -> Self {
        let watch = context.watched_node().map(|_| WatchHealth::default());
        Self {
            is_closed: false.into(),
            outbox,
            api: context.client.for_kind(),
            awaits_first_list: watch.is_some().into(),
            context,
            settings,
            feeds: Feeds::default(),
            watch_heard: LastTime::default(),
            newest_write: NewestWrite::default(),
            skew: Mutex::default(),
            counters: Mutex::new(PodCounters { watch, ..PodCounters::default() }),
            calls: CachePadded::default(),
            warned: Warned::default(),
        }
    }

    /// Stops new pods from being tracked. The caller holds the index's lock, as does `track`.
    pub(crate) fn close(&self) {
        self.is_closed.store(true, Relaxed);
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }

    pub(crate) fn awaits_first_list(&self) -> bool {
        self.awaits_first_list.load(Relaxed)
    }

    /// Notes that a list is complete. Returns whether it was the first.
    pub(crate) fn list_arrived(&self) -> bool {
        self.awaits_first_list.swap(false, Relaxed)
    }

    /// Why none of the node's pods can be written, if their first list has not arrived.
    pub(crate) fn list_obstacle(&self) -> Option<Obstacle> {
        self.awaits_first_list().then(|| {
            let failure = self.counters().watch.as_ref().and_then(|watch| watch.last_error.clone());
            failure
                .unwrap_or_else(|| Obstacle::unavailable("the first list of pods has not arrived"))
        })
    }

    pub(crate) fn unknown_fields(&self) -> UnknownFields {
        lock(&self.skew).unknown_fields(self.context.clock.now())
    }

    /// If `error` says that the server does not know some fields, this remembers them, so that
    /// later writes leave them out. If the error names no field that is in `sent`, leaving fields
    /// out would not help, so the error is turned into a refusal.
    pub(crate) fn learn_skew(
        &self,
        node: &str,
        error: ApiError,
        sent: impl FnOnce() -> Value,
    ) -> ApiError {
        let ApiError::UnknownFields(paths, refusal) = &error else {
            return error;
        };
        let sent = sent();
        if !lock(&self.skew).learn(paths, sent, self.context.clock.now()) {
            return ApiError::Refused(refusal.clone());
        }
        if !self.warned.skew.swap(true, Relaxed) {
            let fields: Vec<_> = paths.iter().map(|path| path.join(".")).collect();
            tracing::warn!(
                node,
                ?fields,
                "the API server is too old for some status fields; leaving out those it lacks"
            );
        }
        error
    }

    /// Makes later writes leave out `observedGeneration`. Kubernetes 1.33 accepts that field, but
    /// by default does not store it.
    pub(crate) fn leave_out_generations(&self) {
        let paths = [&["observedGeneration"][..], &["conditions", "observedGeneration"]];
        let paths = paths.map(|path| path.iter().map(|name| (*name).to_owned()).collect());
        let sent = json!({"observedGeneration": 1, "conditions": [{"observedGeneration": 1}]});
        lock(&self.skew).learn(&paths, sent, self.context.clock.now());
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
            node: self.context.added_name().map(str::to_owned),
            kind,
        });
    }

    pub(crate) fn counters(&self) -> MutexGuard<'_, PodCounters> {
        lock(&self.counters)
    }

    pub(crate) fn count_call(&self, is_repeat: bool) {
        self.calls.accepted.fetch_add(1, Relaxed);
        if is_repeat {
            self.calls.repeated.fetch_add(1, Relaxed);
        }
    }

    pub(crate) fn count(&self) -> PodCounters {
        let counters = self.counters().clone();
        PodCounters {
            publishes: self.calls.accepted.load(Relaxed),
            suppressed: counters.suppressed + self.calls.repeated.load(Relaxed),
            ..counters
        }
    }
}

/// What is counted about the pods of one node. `Stats` documents each field.
#[derive(Clone, Default)]
pub(crate) struct PodCounters {
    pub(crate) pods: usize,
    pub(crate) held: usize,
    pub(crate) publishes: u64,
    pub(crate) coalesced: u64,
    pub(crate) suppressed: u64,
    pub(crate) repairs: u64,
    pub(crate) requests: Requests,
    pub(crate) watch: Option<WatchHealth>,
}

/// The state of the writer's own list and watch.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct WatchHealth {
    /// Whether a watch is open now.
    pub connected: bool,
    /// Lists that succeeded. No status is written before the first.
    pub lists: u64,
    /// Lists and watches that failed or went silent.
    pub failures: u64,
    /// The latest failure. It is cleared when a watch is open again.
    pub last_error: Option<Obstacle>,
}
