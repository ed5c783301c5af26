//! A tracked pod: its state machine behind a lock, and the data that the agent's calls (such as
//! `report`) read without that lock.
//!
//! The *engine* schedules the writes. A *sync* is one turn that the engine gives to the pod. A
//! *mirror* is the pod on the server that receives a static pod's status.

use super::node_pods::NodePods;
use crate::events::Journal;
use crate::object::LastTime;
use crate::pod::Error;
use crate::pod::desired::{PackedDesired, PodContext};
use crate::pod::model::Change;
use crate::pod::sync::{GivenSpec, Inputs, PodIdentity, PodMachine, PodSnapshot};
use crate::{Level, Obstacle, engine, lock};
use arc_swap::ArcSwap;
use std::cell::OnceCell;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};

/// Why a pod is no longer tracked.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Removal {
    /// The pod no longer exists on the server, and our delete is not known to be the cause.
    Gone,
    /// The writer deleted the pod.
    Deleted,
    /// The agent asked to forget the pod, or another pod has taken over its mirror.
    Forgotten,
    /// The pod's node was shut down.
    ShutDown,
}

impl Removal {
    pub(crate) fn error(self) -> engine::Error {
        match self {
            Self::Gone | Self::Deleted => engine::Error::Gone(Arc::new(Error::Gone)),
            Self::Forgotten => engine::Error::Removed,
            Self::ShutDown => engine::Error::ShutDown,
        }
    }
}

pub(crate) struct Tracked {
    pub(crate) identity: PodIdentity,
    /// Whether this is a static pod, or a mirror that is tracked like any other pod.
    pub(crate) writes_to_mirror: bool,
    /// The name of the pod's node when it was tracked. Empty if that is not known.
    pub(crate) node: Box<str>,
    pub(crate) node_pods: Arc<NodePods>,
    /// A copy of the state machine's snapshot. The agent's calls read it without the machine's
    /// lock.
    pub(crate) snapshot: ArcSwap<PodSnapshot>,
    /// How many of the agent's calls are known to be covered by the engine's version number for
    /// this pod. A call stores the new desired status first, and raises that version a moment
    /// later.
    pub(crate) counted_calls: AtomicU64,
    /// When a request about this pod last succeeded.
    pub(crate) answered: LastTime,
    /// The pod's recent Kubernetes Events, by which repeats and spam are recognised.
    pub(crate) events: Journal,
    /// Why the pod is no longer tracked. The index sets it, once.
    pub(crate) removal: OnceLock<Removal>,
    /// Set until the first sync of a pod that was tracked with no `startTime`. The first write of
    /// such a pod waits a little, in case the pod soon turns Ready. Accesses are relaxed, since the
    /// flag guards no data.
    pub(crate) looks_new: AtomicBool,
    /// Whether `Stats::held` counts this pod, as one whose terminal phase is held back while
    /// containers still run. The lock on the counters guards this flag.
    is_held: AtomicBool,
    /// A copy of `PodMachine::is_refused`. Accesses are SeqCst. A call stores the desired status
    /// and then reads this flag, while a sync stores this flag and then reads the desired status.
    /// At least one of the two must see what the other stored.
    is_refused: AtomicBool,
    machine: Mutex<PodMachine>,
}

impl Tracked {
    pub(crate) fn new(
        identity: PodIdentity,
        is_mirror: bool,
        given: GivenSpec,
        looks_new: bool,
        node_pods: Arc<NodePods>,
    ) -> Self {
        let named = given.spec().node_name.as_deref().filter(|node| !node.is_empty());
        let node = named.or(node_pods.context.name.as_deref()).unwrap_or_default().into();
        let machine = PodMachine::new(given, node_pods.context.clock.now());
        Self {
            writes_to_mirror: is_mirror || identity.is_static,
            identity,
            node,
            node_pods,
            snapshot: ArcSwap::new(machine.snapshot().clone()),
            counted_calls: AtomicU64::new(0),
            answered: LastTime::default(),
            events: Journal::default(),
            removal: OnceLock::new(),
            looks_new: AtomicBool::new(looks_new),
            is_held: AtomicBool::new(false),
            is_refused: AtomicBool::new(false),
            machine: Mutex::new(machine),
        }
    }

    /// Runs `change` on the state machine, under its lock. This is the only way to reach the
    /// machine. The agent's calls that change a status never use it.
    pub(crate) fn with_machine<T>(&self, change: impl FnOnce(&mut PodMachine) -> T) -> T {
        let mut machine = lock(&self.machine);
        let result = change(&mut machine);
        if !Arc::ptr_eq(&self.snapshot.load(), machine.snapshot()) {
            self.snapshot.store(machine.snapshot().clone());
        }
        self.is_refused.store(machine.is_refused(), SeqCst);
        result
    }

    /// Whether the last sync found a status refused, in whole or in part.
    pub(crate) fn is_refused(&self) -> bool {
        self.is_refused.load(SeqCst)
    }

    pub(crate) fn count_as_held(&self, is_held: bool) {
        let mut counters = self.node_pods.counters();
        // A sync may end after the pod's removal.
        let is_held = is_held && self.removal.get().is_none();
        counters.held -= usize::from(self.is_held.swap(is_held, Relaxed));
        counters.held += usize::from(is_held);
    }

    pub(crate) fn counts_as_held(&self) -> bool {
        self.is_held.load(Relaxed)
    }

    /// Lets `use_it` see what is known of the pod now. It takes no lock.
    pub(crate) fn with_context<T>(&self, use_it: impl FnOnce(&PodContext<'_>) -> T) -> T {
        let (snapshot, node_pods) = (self.snapshot.load(), &self.node_pods);
        // Read the clock once at most, so that all timestamps of one call are equal.
        let time = OnceCell::new();
        let now = || *time.get_or_init(|| node_pods.context.clock.wall_seconds());
        use_it(&snapshot.context(&self.identity, &node_pods.settings.options.ownership, &now))
    }

    /// Gathers the inputs of the state machine. This calls the agent's clock, so the caller must
    /// hold no lock.
    pub(crate) fn inputs<'a>(&'a self, desired: &'a PackedDesired) -> Inputs<'a> {
        Inputs {
            pod: &self.identity,
            desired,
            options: &self.node_pods.settings.options,
            node: self.node_pods.context.name.as_deref(),
            unknown_fields: self.node_pods.unknown_fields(),
            now: self.node_pods.context.clock.now(),
            wall: self.node_pods.context.clock.wall_seconds(),
        }
    }

    /// The urgency with which to queue the pod, or `None` if the pod needs no sync. The caller
    /// holds no lock.
    pub(crate) fn due_level(&self, inputs: &Inputs<'_>) -> Option<Level> {
        let due = self.with_machine(|machine| machine.due(inputs))?;
        // While the node is unhealthy, do not queue a write that makes the pod Ready again. The
        // node controller has made the pod unready for that very reason.
        if !self.node_pods.context.is_healthy() && due.change().is_some_and(Change::makes_ready) {
            return None;
        }
        Some(due.change().map_or(Level::Normal, |change| self.node_pods.settings.classify(&change)))
    }

    /// Converts the engine's error. If a status is still pending and the engine knows no cause,
    /// this adds one: the first list is missing, there is no usable mirror, or another client keeps
    /// undoing our writes.
    pub(crate) fn explain(&self, error: engine::Error) -> Error {
        let lacks_mirror = || {
            let snapshot = self.snapshot.load();
            self.identity.is_static
                && snapshot
                    .observed
                    .as_ref()
                    .is_none_or(|observed| observed.status.terminal_phase().is_some())
        };
        match Error::from_engine(error) {
            Error::Pending(None) => {
                let no_mirror = || lacks_mirror().then_some(Obstacle::NoMirror);
                let contested =
                    || self.with_machine(|it| it.is_contested()).then_some(Obstacle::Contended);
                Error::Pending(self.node_pods.list_obstacle().or_else(no_mirror).or_else(contested))
            }
            error => error,
        }
    }
}

/// A pod as the engine's key. Two keys are equal if they write to the same pod on the server, so
/// the engine never has writes for both in flight. Thus a static pod waits for the last write of
/// the static pod that it replaced.
#[derive(Clone)]
pub(crate) struct PodKey(pub(crate) Arc<Tracked>);

impl PodKey {
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Identifies the pod on the server: by namespace and name for a mirror, and otherwise by ""
    /// and the UID. A namespace is never empty, so a name cannot be mistaken for a UID.
    fn target(&self) -> (&str, &str) {
        let id = &self.identity.id;
        if self.writes_to_mirror { (&id.namespace, &id.name) } else { ("", &id.uid) }
    }
}

impl Deref for PodKey {
    type Target = Tracked;

    fn deref(&self) -> &Tracked {
        &self.0
    }
}

impl PartialEq for PodKey {
    fn eq(&self, other: &Self) -> bool {
        self.target() == other.target()
    }
}

impl Eq for PodKey {}

impl Hash for PodKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.target().hash(state);
    }
}
