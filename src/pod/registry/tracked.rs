//! A tracked pod: its state machine behind a lock, and what the agent's calls read without it.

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
    Gone,
    Deleted,
    /// By the agent, or because another pod has taken over its mirror.
    Forgotten,
    /// With its node.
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
    /// It is a static pod, or a mirror that is tracked like any other pod.
    pub(crate) writes_to_mirror: bool,
    /// The name of the pod's node when it was tracked. Empty if that is not known.
    pub(crate) node: Box<str>,
    pub(crate) node_pods: Arc<NodePods>,
    /// A copy of the state machine's, which the agent's calls read without its lock.
    pub(crate) snapshot: ArcSwap<PodSnapshot>,
    /// How many of the agent's calls the engine's version is known to cover. A call stores its
    /// value first, and raises the version a moment later.
    pub(crate) counted_calls: AtomicU64,
    /// When a request about it last succeeded.
    pub(crate) answered: LastTime,
    pub(crate) events: Journal,
    /// Why the pod is no longer tracked. The index sets it, once.
    pub(crate) removal: OnceLock<Removal>,
    /// Set until the first sync of a pod that was tracked with no `startTime`, whose first write
    /// lingers. Relaxed: it guards no data.
    pub(crate) looks_new: AtomicBool,
    /// Whether `Stats::held` counts it. The lock on the counters guards it.
    is_held: AtomicBool,
    /// A copy of the state machine's. SeqCst: a call stores its value and then reads this, while a
    /// sync stores this and then reads the value. One of the two must see the other.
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

    /// The only way to the state machine. No call that changes a status comes this way.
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
        // One call has one time, however often it asks.
        let time = OnceCell::new();
        let now = || *time.get_or_init(|| node_pods.context.clock.wall_seconds());
        use_it(&snapshot.context(&self.identity, &node_pods.settings.options.ownership, &now))
    }

    /// It calls the agent's clock, so the caller holds no lock.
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

    /// How urgently the pod needs to be queued, if it does. The caller holds no lock.
    pub(crate) fn due_level(&self, inputs: &Inputs<'_>) -> Option<Level> {
        let due = self.with_machine(|machine| machine.due(inputs))?;
        // The node controller has made the pod unready because the node is unhealthy. Leave it so.
        if !self.node_pods.context.is_healthy() && due.change().is_some_and(Change::makes_ready) {
            return None;
        }
        Some(due.change().map_or(Level::Normal, |change| self.node_pods.settings.classify(&change)))
    }

    /// Adds what the engine cannot know about a status that is still waiting.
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
/// the engine never has both in flight: a static pod waits for the one that it replaced.
#[derive(Clone)]
pub(crate) struct PodKey(pub(crate) Arc<Tracked>);

impl PodKey {
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// A namespace is never empty, so a name cannot be taken for a UID.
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
