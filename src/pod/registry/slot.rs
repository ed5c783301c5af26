//! A pod's slot in the statuses' engine. No other file names the engine's key and value types.

use super::tracked::PodKey;
use crate::Level;
use crate::coalesce::Version;
use crate::engine::{self, Placement};
use crate::pod::desired::PackedDesired;
use k8s_openapi::api::core::v1::PodStatus;
use std::ops::Deref;
use std::sync::atomic::Ordering::Relaxed;

pub(crate) type Engine = engine::Engine<PodKey, PackedDesired>;
pub(crate) type Group = engine::Group<PodKey, PackedDesired>;
pub(crate) type SlotTicket = engine::Ticket<PodKey, PackedDesired>;
type Handle = engine::Handle<PodKey, PackedDesired>;

/// The engine's handle for a pod. The engine's other methods are reached by `Deref`.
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

    /// Shows the desired status to `read`. `None` until `track` has given the slot its first value.
    pub(crate) fn read<T>(&self, read: impl FnOnce(&PackedDesired) -> T) -> Option<T> {
        Some(read(&*self.0.latest()?))
    }

    /// As the engine's `update`: `change` runs again if another call came between.
    pub(crate) fn change<E: From<engine::Error>>(
        &self,
        mut change: impl FnMut(&PackedDesired) -> Result<(PackedDesired, Level), E>,
    ) -> Result<Version, E> {
        self.0.update(|latest| match latest {
            Some(latest) => change(latest),
            // Another thread has found the pod while `track` is still giving it its first value.
            None => change(&PackedDesired::new(&PodStatus::default())),
        })
    }
}

impl Deref for PodSlot {
    type Target = Handle;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// Queues the pod if what the server now holds calls for a sync. The caller holds no lock.
pub(crate) fn queue_if_due(slot: &PodSlot) {
    let pod = slot.pod();
    // The engine keeps many endings at once from delaying other critical changes. The deletion of a
    // static pod's mirror is no ending.
    if !pod.identity.is_static
        && pod.snapshot.load().observed.as_ref().is_some_and(|observed| observed.deleting)
    {
        slot.mark_ending();
    }
    // `track` was given a pod with no `startTime`, but the server's has one. So that copy was out of
    // date, the pod is not new, and its next write need not wait for it to turn Ready.
    if pod.looks_new.load(Relaxed) && pod.snapshot.load().stored_status().start_time.is_some() {
        pod.looks_new.store(false, Relaxed);
        slot.hurry(slot.version());
    }
    replay_early_calls(slot);
    let due = |desired: &PackedDesired| pod.due_level(&pod.inputs(desired));
    if let Some(level) = slot.read(due).flatten() {
        // It fails only once the pod is removed or the writer is shutting down.
        _ = slot.touch(level);
    }
}

/// Rebuilds the desired status on the server's, if the agent's calls came before that was known.
///
/// Whoever unpacks the status would do the same. Keeping the result ties it to the first status
/// that the server showed, so that a later change by another client is repaired and not adopted.
pub(crate) fn replay_early_calls(slot: &PodSlot) {
    if slot.read(PackedDesired::has_early_calls) == Some(true) {
        // It fails if there is nothing to replay on yet, or if the writer is shutting down.
        _ = slot.change(|desired| {
            let rebased = slot.pod().with_context(|pod| desired.rebased(pod));
            Ok::<_, engine::Error>((rebased.ok_or(engine::Error::Pending(None))?, Level::Normal))
        });
    }
}
