//! The places in the engine: a pod's, and those of the other objects that share its budget. No other
//! file names the engine's key and value types.

use super::driver::Driver;
use super::tracked::PodKey;
use crate::coalesce::Version;
use crate::engine::{self, GroupConfig, Outcome, Placement, Sink};
use crate::pod::admit::Kept;
use crate::{Level, lock};
use futures_util::future::BoxFuture;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::{Arc, Mutex, Weak};

/// An object that is no pod. It keeps its own latest value, and reads it when its turn comes.
pub(crate) trait Turn: Send + Sync {
    fn turn(&self) -> BoxFuture<'_, Outcome>;
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Key {
    Pod(PodKey),
    Other(OtherKey),
}

/// Equal only to its own clones.
#[derive(Clone)]
pub(crate) struct OtherKey(Arc<dyn Turn>);

/// `None` for an object that is no pod.
type Value = Option<Kept>;

pub(crate) type Engine = engine::Engine<Key, Value>;
pub(crate) type Group = engine::Group<Key, Value>;
pub(crate) type SlotTicket = engine::Ticket<Key, Value>;
type Handle = engine::Handle<Key, Value>;

/// The engine's handle for a pod. What involves neither key nor value is reached by `Deref`.
#[derive(Clone)]
pub(crate) struct PodSlot(Handle);

impl PodSlot {
    /// Returns another pod's slot if that one has an equal key.
    pub(super) fn register(
        group: &Group,
        pod: PodKey,
        placement: Placement,
    ) -> Result<Self, engine::Error> {
        group.register(Key::Pod(pod), placement).map(Self)
    }

    /// The pods among an engine's or a group's handles.
    pub(crate) fn among(handles: Vec<Handle>) -> Vec<Self> {
        handles.into_iter().filter(|handle| matches!(handle.key(), Key::Pod(_))).map(Self).collect()
    }

    pub(crate) fn pod(&self) -> &PodKey {
        match self.0.key() {
            Key::Pod(pod) => pod,
            Key::Other(_) => unreachable!("`register` and `among` take only pods"),
        }
    }

    /// Shows all that the agent has said of the pod to `read`. `None` while tracking it begins.
    pub(crate) fn read<T>(&self, read: impl FnOnce(&Kept) -> T) -> Option<T> {
        Option::as_ref(&*self.0.latest()?).map(read)
    }

    /// As the engine's `update`: `change` runs again if another call came between.
    pub(crate) fn change<E: From<engine::Error>>(
        &self,
        mut change: impl FnMut(&Kept) -> Result<(Kept, Level), E>,
    ) -> Result<Version, E> {
        self.0.update(|latest| {
            let (kept, level) =
                change(latest.and_then(Option::as_ref).unwrap_or(&Kept::default()))?;
            Ok((Some(kept), level))
        })
    }
}

impl Deref for PodSlot {
    type Target = Handle;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// The engine's handle for an object that is no pod.
pub(crate) struct OtherSlot(Handle);

impl OtherSlot {
    pub(crate) fn register(group: &Group, object: Arc<dyn Turn>) -> Result<Self, engine::Error> {
        group.register(Key::Other(OtherKey(object)), Placement::default()).map(Self)
    }

    /// Counts a change that the object has stored already.
    pub(crate) fn request_turn(&self, level: Level) -> Result<Version, engine::Error> {
        self.0.publish(None, level)
    }
}

impl Deref for OtherSlot {
    type Target = Handle;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl PartialEq for OtherKey {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for OtherKey {}

impl Hash for OtherKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).addr().hash(state);
    }
}

impl Sink<Key, Value> for Driver {
    async fn write(&self, key: &Key, value: &Value) -> Outcome {
        match (key, value) {
            (Key::Pod(pod), Some(kept)) => self.turn(pod, kept).await,
            (Key::Pod(_), None) => unreachable!("`PodSlot::change` publishes only statuses"),
            (Key::Other(object), _) => object.0.turn().await,
        }
    }
}

/// A group that is added to the engine when it is first needed, so that it costs others nothing.
pub(crate) struct LazyGroup(Mutex<(Weak<Engine>, Option<Group>)>);

impl LazyGroup {
    pub(crate) fn new(engine: &Arc<Engine>) -> Self {
        Self(Mutex::new((Arc::downgrade(engine), None)))
    }

    /// `None` if it is too late to add it.
    pub(crate) fn get(&self, config: impl FnOnce() -> GroupConfig) -> Option<Group> {
        let (engine, group) = &mut *lock(&self.0);
        if group.is_none() {
            *group = engine.upgrade()?.add_group(config()).ok();
        }
        group.clone()
    }

    /// The group, if it was added. With `close`, it will not be from now on.
    pub(crate) fn existing(&self, close: bool) -> Option<Group> {
        let (engine, group) = &mut *lock(&self.0);
        if close {
            *engine = Weak::new();
        }
        group.clone()
    }
}
