//! The tracked pods that no watch has shown, and so none will report as gone.
//!
//! One may have come and gone while its watch was broken. The end of a list is the moment to look,
//! but with many feeds, reading each such pod at each list would be a flood.

use super::tracked::{Handle, PodKey};
use crate::pod::Moment;
use std::collections::{BTreeMap, BTreeSet};

/// A node's name and a pod's UID.
type Place = (Box<str>, Box<str>);

#[derive(Default)]
pub(super) struct Unshown {
    pods: BTreeMap<Place, Handle>,
    /// Those that no list has led to a read of.
    unchecked: BTreeSet<Place>,
    /// How many watches have shown a pod of each node.
    watchers: BTreeMap<Box<str>, usize>,
}

fn place(pod: &PodKey) -> Place {
    (pod.node.clone(), pod.identity.id.uid.as_str().into())
}

impl Unshown {
    pub(super) fn insert(&mut self, handle: &Handle) {
        self.unchecked.insert(place(handle.key()));
        self.pods.insert(place(handle.key()), handle.clone());
    }

    pub(super) fn remove(&mut self, pod: &PodKey) {
        if !self.pods.is_empty() {
            let place = place(pod);
            self.pods.remove(&place);
            self.unchecked.remove(&place);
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
    /// that it covers, and if it `may_cover_more`, those that were never read for this reason.
    pub(super) fn left_out(
        &mut self,
        nodes: &[&str],
        may_cover_more: bool,
        began: Moment,
    ) -> Vec<Handle> {
        let mut places = if may_cover_more { self.unchecked.clone() } else { BTreeSet::new() };
        for &node in nodes {
            let from_first =
                self.pods.range((node.into(), Box::default())..).map(|(place, _)| place);
            places.extend(from_first.take_while(|(found, _)| **found == *node).cloned());
        }
        let mut to_read = Vec::new();
        for place in places {
            let Some(handle) = self.pods.get(&place) else { continue };
            // A pod that is newer than the list, or is still to be read, is rightly not in it.
            let is_missing = handle.key().with_state(|state| state.was_known_before(began));
            if is_missing || handle.key().identity.is_static {
                self.unchecked.remove(&place);
            }
            to_read.extend(is_missing.then(|| handle.clone()));
        }
        to_read
    }
}
