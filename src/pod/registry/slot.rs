//! A pod's slot in the statuses' engine. No other file names the engine's key and value types.

use super::tracked::PodKey;
use crate::Level;
use crate::coalesce::Version;
use crate::engine::{self, Placement};
use crate::pod::admit::Kept;
use std::ops::Deref;

pub(crate) type Engine = engine::Engine<PodKey, Kept>;
pub(crate) type Group = engine::Group<PodKey, Kept>;
pub(crate) type SlotTicket = engine::Ticket<PodKey, Kept>;
type Handle = engine::Handle<PodKey, Kept>;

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
        group.register(pod, placement).map(Self)
    }

    /// The pods of an engine's or a group's handles.
    pub(crate) fn among(handles: Vec<Handle>) -> Vec<Self> {
        handles.into_iter().map(Self).collect()
    }

    pub(crate) fn pod(&self) -> &PodKey {
        self.0.key()
    }

    /// Shows all that the agent has said of the pod to `read`. `None` while tracking it begins.
    pub(crate) fn read<T>(&self, read: impl FnOnce(&Kept) -> T) -> Option<T> {
        Some(read(&*self.0.latest()?))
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
    type Target = Handle;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}
