//! A pod's place in the engine. No other file about pods names the engine's key and value types.

use super::driver::Driver;
use super::tracked::PodKey;
use crate::Level;
use crate::coalesce::Version;
use crate::engine::{self, Outcome, Placement, Sink};
use crate::pod::admit::Kept;
use std::ops::Deref;

type Key = PodKey;
type Value = Kept;

pub(crate) type Engine = engine::Engine<Key, Value>;
pub(crate) type Group = engine::Group<Key, Value>;
pub(crate) type SlotTicket = engine::Ticket<Key, Value>;

/// The engine's handle for a pod. What involves neither key nor value is reached by `Deref`.
#[derive(Clone)]
pub(crate) struct PodSlot(engine::Handle<Key, Value>);

impl PodSlot {
    /// Returns another pod's slot if that one has an equal key.
    pub(super) fn register(
        group: &Group,
        pod: PodKey,
        placement: Placement,
    ) -> Result<Self, engine::Error> {
        group.register(pod, placement).map(Self)
    }

    /// The pods among an engine's or a group's handles.
    pub(crate) fn among(handles: Vec<engine::Handle<Key, Value>>) -> Vec<Self> {
        handles.into_iter().map(Self).collect()
    }

    pub(crate) fn pod(&self) -> &PodKey {
        self.0.key()
    }

    /// Shows all that the agent has said of the pod to `read`. `None` while tracking it begins.
    pub(crate) fn read<T>(&self, read: impl FnOnce(&Kept) -> T) -> Option<T> {
        self.0.latest().map(|kept| read(&kept))
    }

    /// As the engine's `update`: `change` runs again if another call came between.
    pub(crate) fn change<E: From<engine::Error>>(
        &self,
        mut change: impl FnMut(&Kept) -> Result<(Kept, Level), E>,
    ) -> Result<Version, E> {
        self.0.update(|latest| change(latest.unwrap_or(&Kept::default())))
    }
}

impl Deref for PodSlot {
    type Target = engine::Handle<Key, Value>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Sink<Key, Value> for Driver {
    fn write(&self, pod: &Key, kept: &Value) -> impl Future<Output = Outcome> + Send {
        self.turn(pod, kept)
    }
}
