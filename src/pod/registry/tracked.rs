//! A tracked pod: its state machine behind a lock, and what the agent's calls read without it.

use super::node_pods::NodePods;
use super::slot::PodSlot;
use crate::events::Journal;
use crate::object::LastTime;
use crate::pod::Error;
use crate::pod::admit::{Accepted, Kept};
use crate::pod::machine::{Identity, Inputs, Known, PodState};
use crate::pod::model::{Change, Spec};
use crate::{Level, Obstacle, engine, lock};
use arc_swap::ArcSwap;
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
    pub(crate) identity: Identity,
    /// It is a static pod, or a mirror that is tracked like any other pod.
    pub(crate) writes_to_mirror: bool,
    /// As it was when the pod was tracked. Empty if that is not known.
    pub(crate) node: Box<str>,
    pub(crate) link: Arc<NodePods>,
    /// A copy of the state's, made after each change.
    pub(crate) known: ArcSwap<Known>,
    /// How many of the agent's calls the engine has counted. A call is stored first and counted second.
    pub(crate) counted_serial: AtomicU64,
    /// When a request about it last succeeded.
    pub(crate) answered: LastTime,
    pub(crate) events: Journal,
    /// Set by the index, once.
    pub(crate) removal: OnceLock<Removal>,
    /// Whether `Stats::held` counts it. The lock on the counters guards it.
    is_held: AtomicBool,
    /// A copy of the state's. SeqCst: a call stores its value and reads this, and a turn does the reverse.
    falls_short: AtomicBool,
    state: Mutex<PodState>,
}

impl Tracked {
    pub(crate) fn new(
        identity: Identity,
        is_mirror: bool,
        spec: Spec,
        link: Arc<NodePods>,
    ) -> Self {
        let named = spec.node_name.as_deref().filter(|node| !node.is_empty());
        let node = named.or(link.context.name.as_deref()).unwrap_or_default().into();
        let state = PodState::new(spec, link.context.clock.now());
        Self {
            writes_to_mirror: is_mirror || identity.is_static,
            identity,
            node,
            link,
            known: ArcSwap::new(state.known().clone()),
            counted_serial: AtomicU64::new(0),
            answered: LastTime::default(),
            events: Journal::default(),
            removal: OnceLock::new(),
            is_held: AtomicBool::new(false),
            falls_short: AtomicBool::new(false),
            state: Mutex::new(state),
        }
    }

    /// The only way to the state machine. No call that changes a status comes this way.
    pub(crate) fn with_state<T>(&self, change: impl FnOnce(&mut PodState) -> T) -> T {
        let mut state = lock(&self.state);
        let result = change(&mut state);
        if !Arc::ptr_eq(&self.known.load(), state.known()) {
            self.known.store(state.known().clone());
        }
        self.falls_short.store(state.falls_short(), SeqCst);
        result
    }

    /// Whether the last turn found a status refused, in whole or in part.
    pub(crate) fn falls_short(&self) -> bool {
        self.falls_short.load(SeqCst)
    }

    pub(crate) fn count_as_held(&self, is_held: bool) {
        let mut counters = self.link.counters();
        // A turn may end after the pod's removal.
        let is_held = is_held && self.removal.get().is_none();
        counters.held -= usize::from(self.is_held.swap(is_held, Relaxed));
        counters.held += usize::from(is_held);
    }

    pub(crate) fn counts_as_held(&self) -> bool {
        self.is_held.load(Relaxed)
    }

    /// It calls the agent's clock, so the caller holds no lock.
    pub(crate) fn inputs<'a>(&'a self, accepted: &'a Accepted, kept: &'a Kept) -> Inputs<'a> {
        Inputs {
            pod: &self.identity,
            accepted,
            kept,
            options: &self.link.settings.options,
            node: self.link.context.name.as_deref(),
            unknown_fields: self.link.unknown_fields(),
            now: self.link.context.clock.now(),
            wall: self.link.context.clock.wall_seconds(),
        }
    }

    /// How urgently the pod needs to be queued, if it does. The caller holds no lock.
    pub(crate) fn due_level(&self, inputs: &Inputs<'_>) -> Option<Level> {
        let due = self.with_state(|state| state.due(inputs))?;
        // The node controller marks the pods of a node that has fallen silent, and is right to.
        if !self.link.context.is_healthy() && due.change().is_some_and(Change::makes_ready) {
            return None;
        }
        Some(due.change().map_or(Level::Normal, |change| self.link.settings.classify(&change)))
    }

    /// Adds what the engine cannot know about a status that is still waiting.
    pub(crate) fn explain(&self, error: engine::Error) -> Error {
        let lacks_mirror = || {
            let known = self.known.load();
            self.identity.is_static
                && known.view.as_ref().is_none_or(|view| view.status.terminal_phase().is_some())
        };
        match Error::from_engine(error) {
            Error::Pending(None) => {
                let no_mirror = || lacks_mirror().then_some(Obstacle::NoMirror);
                let contested =
                    || self.with_state(|it| it.is_contested()).then_some(Obstacle::Contended);
                Error::Pending(self.link.list_obstacle().or_else(no_mirror).or_else(contested))
            }
            error => error,
        }
    }
}

/// Queues the pod if what the server now holds calls for a turn. The caller holds no lock.
pub(crate) fn review(slot: &PodSlot) {
    let pod = slot.pod();
    // A static pod outlives its mirror.
    if !pod.identity.is_static && pod.known.load().view.as_ref().is_some_and(|view| view.deleting) {
        slot.mark_ending();
    }
    let due = |kept: &Kept| pod.due_level(&pod.inputs(&kept.unpack(), kept));
    if let Some(level) = slot.read(due).flatten() {
        // It fails only once the pod is removed or the writer is shutting down.
        _ = slot.touch(level);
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
