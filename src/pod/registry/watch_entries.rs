//! One entry for each pod that a watch has shown, tracked or not.

use crate::api::compare_versions;
use crate::object::Moment;
use crate::object::Stamp;
use crate::pod::model::ObservedPod;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// Identifies a watch, whether the writer or the agent runs it, by the moment at which it was made.
pub(super) type SourceId = Moment;

pub(super) struct WatchEntry {
    /// The pod as the watch showed it, kept only until the pod is tracked. If the agent later
    /// forgets the pod, this stays `None`, as the watch might not have shown our last write yet.
    pub(super) observed: Option<Box<ObservedPod>>,
    pub(super) version: Box<str>,
    pub(super) source: SourceId,
    /// When the watch last showed the pod, as a logical time to compare with the start of a list.
    pub(super) shown_at: Moment,
    /// When the watch last showed the pod, by the writer's clock.
    pub(super) time: Stamp,
    /// `namespace/name`, if this is a mirror pod, which stands for a static pod on the server.
    pub(super) mirror_name: Option<Box<str>>,
}

#[derive(Default)]
pub(super) struct WatchEntries {
    by_uid: BTreeMap<Arc<str>, WatchEntry>,
    /// Indexes of `by_uid`, to find the pods of one watch and the mirrors of one name.
    by_source: BTreeSet<(SourceId, Arc<str>)>,
    mirrors: BTreeSet<(Box<str>, Arc<str>)>,
}

impl WatchEntries {
    pub(super) fn get(&self, uid: &str) -> Option<&WatchEntry> {
        self.by_uid.get(uid)
    }

    pub(super) fn get_mut(&mut self, uid: &str) -> Option<&mut WatchEntry> {
        self.by_uid.get_mut(uid)
    }

    pub(super) fn put(&mut self, uid: &str, new: WatchEntry) {
        match self.by_uid.get_mut(uid) {
            Some(old) if old.source == new.source && old.mirror_name == new.mirror_name => {
                *old = new
            }
            _ => {
                self.remove(uid);
                let uid = Arc::<str>::from(uid);
                self.by_source.insert((new.source, uid.clone()));
                self.mirrors.extend(new.mirror_name.clone().map(|name| (name, uid.clone())));
                self.by_uid.insert(uid, new);
            }
        }
    }

    pub(super) fn remove(&mut self, uid: &str) -> Option<WatchEntry> {
        let (uid, entry) = self.by_uid.remove_entry(uid)?;
        if let Some(name) = &entry.mirror_name {
            self.mirrors.remove(&(name.clone(), uid.clone()));
        }
        self.by_source.remove(&(entry.source, uid));
        Some(entry)
    }

    pub(super) fn of_source(
        &self,
        source: SourceId,
    ) -> impl Iterator<Item = (&Arc<str>, &WatchEntry)> {
        let from_first = self.by_source.range((source, Arc::default())..);
        let own = from_first.take_while(move |(found, _)| *found == source);
        own.filter_map(|(_, uid)| Some((uid, self.by_uid.get(uid)?)))
    }

    /// The entry of the newest mirror pod with this name. During a list, a mirror and the mirror
    /// that replaced it can both have entries.
    pub(super) fn newest_mirror(&mut self, name: &str) -> Option<&mut WatchEntry> {
        let from_first = self.mirrors.range((name.into(), Arc::default())..);
        let uids = from_first.take_while(|(found, _)| **found == *name).map(|(_, uid)| uid);
        let versions = uids.filter_map(|uid| Some((uid, &self.by_uid.get(uid)?.version)));
        let (uid, _) = versions.max_by(|(_, a), (_, b)| compare_versions(a, b))?;
        self.by_uid.get_mut(uid)
    }
}
