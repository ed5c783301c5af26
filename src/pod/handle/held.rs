//! The pods that a shutdown leaves with their ending unwritten.

use super::calls::Calls;
use crate::pod::registry::PodSlot;
use crate::pod::{Error, Unconfirmed};

/// Adds each of `pods` whose terminal phase is held back to `report`, which is sorted by pod.
///
/// Such a pod's tickets have resolved, but only this process knows how the pod ends.
pub(crate) fn add_held(report: &mut Vec<Unconfirmed>, pods: &[PodSlot]) {
    let held = pods.iter().filter(|slot| slot.pod().counts_as_held()).filter_map(|slot| {
        let pod = slot.pod();
        Some(Unconfirmed {
            error: Error::PhaseHeld(Calls(slot).pending_termination().held?),
            pod: pod.identity.id.clone(),
            node: pod.link.context.added_name().map(str::to_owned),
        })
    });
    report.extend(held);
    // The sort is stable, so a pod that was listed already keeps that reason.
    report.sort_by(|a, b| a.pod.cmp(&b.pod));
    report.dedup_by(|a, b| a.pod == b.pod);
}
