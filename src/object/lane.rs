//! An engine for objects that keep their own latest value: Nodes and Events.
//!
//! A pod's status lives in the engine's slot. These objects use the slot only to count their changes
//! and to wait for the budget, so the value in it is `()`.

use crate::coalesce::Version;
use crate::engine::{self, ConfigError, GroupConfig, Outcome, Placement, Sink};
use crate::{Level, lock};
use futures_util::future::BoxFuture;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::{Arc, Mutex, Weak};

/// An object that is written through a [`Lane`].
pub(crate) trait Syncable: Send + Sync {
    /// Makes at most one request, to bring the server's copy closer to the latest value.
    fn sync(&self) -> BoxFuture<'_, Outcome>;
}

/// Equal only to its own clones.
#[derive(Clone)]
pub(crate) struct ObjectKey(Arc<dyn Syncable>);

impl PartialEq for ObjectKey {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for ObjectKey {}

impl Hash for ObjectKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).addr().hash(state);
    }
}

pub(crate) type Lane = engine::Engine<ObjectKey, ()>;
pub(crate) type LaneGroup = engine::Group<ObjectKey, ()>;
pub(crate) type ObjectTicket = engine::Ticket<ObjectKey, ()>;

pub(crate) fn start_lane(config: engine::Config) -> Result<Arc<Lane>, ConfigError> {
    Lane::start(ObjectSink, config).map(Arc::new)
}

struct ObjectSink;

impl Sink<ObjectKey, ()> for ObjectSink {
    async fn write(&self, key: &ObjectKey, (): &()) -> Outcome {
        key.0.sync().await
    }
}

/// The engine's handle for one object.
pub(crate) struct ObjectSlot(engine::Handle<ObjectKey, ()>);

impl ObjectSlot {
    pub(crate) fn register(
        group: &LaneGroup,
        object: Arc<dyn Syncable>,
    ) -> Result<Self, engine::Error> {
        group.register(ObjectKey(object), Placement::default()).map(Self)
    }

    /// Counts a change that the object already holds, and queues the object to be synced.
    pub(crate) fn request_sync(&self, level: Level) -> Result<Version, engine::Error> {
        self.0.publish((), level)
    }
}

impl Deref for ObjectSlot {
    type Target = engine::Handle<ObjectKey, ()>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// A group that is added to the engine when it is first needed, so that it costs others nothing.
pub(crate) struct LazyGroup(Mutex<(Weak<Lane>, Option<LaneGroup>)>);

impl LazyGroup {
    pub(crate) fn new(engine: &Arc<Lane>) -> Self {
        Self(Mutex::new((Arc::downgrade(engine), None)))
    }

    /// `None` if it is too late to add it.
    pub(crate) fn get(&self, config: impl FnOnce() -> GroupConfig) -> Option<LaneGroup> {
        let (engine, group) = &mut *lock(&self.0);
        if group.is_none() {
            *group = engine.upgrade()?.add_group(config()).ok();
        }
        group.clone()
    }

    /// The group, if it was added. With `close`, it will not be from now on.
    pub(crate) fn existing(&self, close: bool) -> Option<LaneGroup> {
        let (engine, group) = &mut *lock(&self.0);
        if close {
            *engine = Weak::new();
        }
        group.clone()
    }
}
