//! The tracked pods that no watch has shown. No watch will report such a pod as gone.
//!
//! The pod might have come and gone while its watch was broken. So the pod is read when a list ends
//! without it. But the agent can pass on many watches of its own, called *feeds*, and it is then
//! not known which list should have had the pod. Reading the pod after every list would flood the
//! server, so those reads are spaced out.

use super::slot::PodSlot;
use super::tracked::PodKey;
use crate::object::Moment;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// Lists that are not known to cover a pod's node cause at most one read of the pod in this time.
const RECHECK_AFTER: Duration = Duration::from_secs(600);

/// A node's name and a pod's UID.
type NodeAndUid = (Box<str>, Box<str>);

#[derive(Default)]
pub(super) struct Unobserved {
    /// Each pod, with the time from which a list of any feed causes a read of that pod.
    pods: BTreeMap<NodeAndUid, (PodSlot, Duration)>,
    /// The keys of `pods`, ordered by that time.
    by_time: BTreeSet<(Duration, NodeAndUid)>,
    /// How many watches are known to cover each node.
    watchers: BTreeMap<Box<str>, usize>,
}

fn key_of(pod: &PodKey) -> NodeAndUid {
    (pod.node.clone(), pod.identity.id.uid.as_str().into())
}

impl Unobserved {
    pub(super) fn insert(&mut self, slot: &PodSlot) {
        self.check_from(slot, Duration::ZERO);
    }

    fn check_from(&mut self, slot: &PodSlot, time: Duration) {
        self.remove(slot.pod());
        self.by_time.insert((time, key_of(slot.pod())));
        self.pods.insert(key_of(slot.pod()), (slot.clone(), time));
    }

    pub(super) fn remove(&mut self, pod: &PodKey) {
        if !self.pods.is_empty()
            && let Some((key, (_, time))) = self.pods.remove_entry(&key_of(pod))
        {
            self.by_time.remove(&(time, key));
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

    /// The pods to read because a list has left them out. The list started at the moment `began`,
    /// and is known to cover `nodes`. `may_cover_more` is set for a feed, whose list might cover
    /// other nodes too. The pods of those nodes are then read as well, unless they were read
    /// lately.
    pub(super) fn left_out(
        &mut self,
        nodes: &[&str],
        may_cover_more: bool,
        began: Moment,
        now: Duration,
    ) -> Vec<PodSlot> {
        let due = self.by_time.iter().take_while(|(time, _)| may_cover_more && *time <= now);
        let mut keys: BTreeSet<_> = due.map(|(_, key)| key.clone()).collect();
        for &node in nodes {
            let from_first = self.pods.range((node.into(), Box::default())..).map(|(key, _)| key);
            keys.extend(from_first.take_while(|(found, _)| **found == *node).cloned());
        }
        let mut to_read = Vec::new();
        for key in keys {
            let Some((slot, _)) = self.pods.get(&key).cloned() else { continue };
            // A pod counts as missing only if we had a copy of it before the list began. Any other
            // pod might be newer than the list.
            let is_missing = slot.pod().with_machine(|machine| machine.was_known_before(began));
            if is_missing || slot.pod().identity.is_static {
                self.check_from(&slot, now + RECHECK_AFTER);
            }
            to_read.extend(is_missing.then_some(slot));
        }
        to_read
    }
}
