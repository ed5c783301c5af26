//! The tracked pods that no watch has shown, and so none will report as gone.
//!
//! One may have come and gone while its watch was broken. The end of a list is the moment to look,
//! but with many feeds, reading each such pod at each list would be a flood.

use super::slot::PodSlot;
use super::tracked::PodKey;
use crate::object::Moment;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// Lists that may not cover a pod lead to at most one read of it in this time.
const RECHECK_AFTER: Duration = Duration::from_secs(600);

/// A node's name and a pod's UID.
type Place = (Box<str>, Box<str>);

#[derive(Default)]
pub(super) struct Unshown {
    /// Each with the time from which any list leads to a read of it.
    pods: BTreeMap<Place, (PodSlot, Duration)>,
    by_time: BTreeSet<(Duration, Place)>,
    /// How many watches have shown a pod of each node.
    watchers: BTreeMap<Box<str>, usize>,
}

fn place(pod: &PodKey) -> Place {
    (pod.node.clone(), pod.identity.id.uid.as_str().into())
}

impl Unshown {
    pub(super) fn insert(&mut self, slot: &PodSlot) {
        self.check_from(slot, Duration::ZERO);
    }

    fn check_from(&mut self, slot: &PodSlot, time: Duration) {
        self.remove(slot.pod());
        self.by_time.insert((time, place(slot.pod())));
        self.pods.insert(place(slot.pod()), (slot.clone(), time));
    }

    pub(super) fn remove(&mut self, pod: &PodKey) {
        if !self.pods.is_empty()
            && let Some((place, (_, time))) = self.pods.remove_entry(&place(pod))
        {
            self.by_time.remove(&(time, place));
        }
    }

    pub(super) fn add_watcher(&mut self, node: &str) {
        *self.watchers.entry(node.into()).or_default() += 1;
    }

    pub(super) fn remove_watcher(&mut self, node: &str) {
        match self.watchers.get_mut(node) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = self.watchers.remove(node),
        }
    }

    pub(super) fn has_one_watcher(&self, node: &str) -> bool {
        self.watchers.get(node) == Some(&1)
    }

    /// The pods to read after a list that `began` then and left them out: those of the `nodes`
    /// that it covers, and if it `may_cover_more`, those not lately read for this reason.
    pub(super) fn left_out(
        &mut self,
        nodes: &[&str],
        may_cover_more: bool,
        began: Moment,
        now: Duration,
    ) -> Vec<PodSlot> {
        let due = self.by_time.iter().take_while(|(time, _)| may_cover_more && *time <= now);
        let mut places: BTreeSet<_> = due.map(|(_, place)| place.clone()).collect();
        for &node in nodes {
            let from_first =
                self.pods.range((node.into(), Box::default())..).map(|(place, _)| place);
            places.extend(from_first.take_while(|(found, _)| **found == *node).cloned());
        }
        let mut to_read = Vec::new();
        for place in places {
            let Some((slot, _)) = self.pods.get(&place).cloned() else { continue };
            // A pod that is newer than the list, or is still to be read, is rightly not in it.
            let is_missing = slot.pod().with_state(|state| state.was_known_before(began));
            if is_missing || slot.pod().identity.is_static {
                self.check_from(&slot, now + RECHECK_AFTER);
            }
            to_read.extend(is_missing.then_some(slot));
        }
        to_read
    }
}
