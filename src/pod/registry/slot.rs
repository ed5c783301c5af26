//! A pod's slot in the engine that schedules status writes. The *slot* holds the pod's latest
//! desired status. No other file names the engine's key and value types.
//!
//! A *sync* is one turn that the engine gives to a pod, and makes at most one request.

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
    /// Adds `pod` to `group`, the engine's set of one node's pods. If another pod with an equal key
    /// is registered already, this returns that pod's slot instead.
    pub(super) fn register(
        group: &Group,
        pod: PodKey,
        placement: Placement,
    ) -> Result<Self, engine::Error> {
        group.register(pod, placement).map(Self)
    }

    /// Wraps the handles that an engine or a group has listed.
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

    /// Replaces the desired status, as the engine's `update` does. `change` runs again if another
    /// thread replaced the status meanwhile.
    pub(crate) fn change<E: From<engine::Error>>(
        &self,
        mut change: impl FnMut(&PackedDesired) -> Result<(PackedDesired, Level), E>,
    ) -> Result<Version, E> {
        self.0.update(|latest| match latest {
            Some(latest) => change(latest),
            // This thread found the pod before `track` gave the slot its first value.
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
    // Mark a pod that is being deleted as ending. Ending pods take turns with the other critical
    // changes, so that a mass deletion does not delay those. A static pod does not end when its
    // mirror pod on the server is deleted.
    if !pod.identity.is_static
        && pod.snapshot.load().observed.as_ref().is_some_and(|observed| observed.deleting)
    {
        slot.mark_ending();
    }
    // `track` was given a pod with no `startTime`, but the server's pod has a `startTime`. So the
    // given pod was out of date, and is not new. A new pod's first write waits in case the pod soon
    // turns Ready, and this pod's write need not.
    if pod.looks_new.load(Relaxed) && pod.snapshot.load().stored_status().start_time.is_some() {
        pod.looks_new.store(false, Relaxed);
        slot.hurry(slot.version());
    }
    replay_early_calls(slot);
    let due = |desired: &PackedDesired| pod.due_level(&pod.inputs(desired));
    if let Some(level) = slot.read(due).flatten() {
        // `touch` fails only once the pod is removed or the writer is shutting down.
        _ = slot.touch(level);
    }
}

/// Rebuilds the desired status on top of the server's status, if the agent made calls (such as
/// `report`) before the server's status was known.
///
/// Any code that unpacks the desired status would replay those calls too, but would not keep the
/// result. Keeping it ties the desired status to the first status that the server showed. A later
/// change by another client is then undone, and not adopted.
pub(crate) fn replay_early_calls(slot: &PodSlot) {
    if slot.read(PackedDesired::has_early_calls) == Some(true) {
        // `change` fails if the server's status is still unknown, or if the writer is shutting
        // down.
        _ = slot.change(|desired| {
            let rebased = slot.pod().with_context(|pod| desired.rebased(pod));
            Ok::<_, engine::Error>((rebased.ok_or(engine::Error::Pending(None))?, Level::Normal))
        });
    }
}
