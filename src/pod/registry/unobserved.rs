//! The tracked pods that no watch has shown, and so none will report as gone.
//!
//! Such a pod may have come and gone while its watch was broken. So it is read when a list ends
//! without it. With many feeds, it is not known which list should have had the pod, and reading it
//! after each one would flood the server. Those reads are therefore spaced out.

use super::slot::PodSlot;
use super::tracked::PodKey;
use crate::object::Moment;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// Lists that may not cover a pod lead to at most one read of it in this time.
const RECHECK_AFTER: Duration = Duration::from_secs(600);

/// A node's name and a pod's UID.
type NodeAndUid = (Box<str>, Box<str>);

#[derive(Default)]
pub(super) struct Unobserved {
    /// Each with the time from which any list leads to a read of it.
    pods: BTreeMap<NodeAndUid, (PodSlot, Duration)>,
    by_time: BTreeSet<(Duration, NodeAndUid)>,
    /// How many watches have shown a pod of each node.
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

    /// The pods to read because a list has left them out. The list `began` at that moment, and is
    /// known to cover `nodes`. If it `may_cover_more`, as a feed's does, the pods of other nodes
    /// are read too, unless that was done lately.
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
            // The list need not have a pod that was first seen after it began, or not seen at all yet.
            let is_missing = slot.pod().with_machine(|machine| machine.was_known_before(began));
            if is_missing || slot.pod().identity.is_static {
                self.check_from(&slot, now + RECHECK_AFTER);
            }
            to_read.extend(is_missing.then_some(slot));
        }
        to_read
    }
}
