//! The writer's pods, by UID and by name, and the only way to remove one.

use super::slot::PodSlot;
use super::tombstones::Tombstones;
use super::tracked::{PodKey, Removal};
use super::unobserved::Unobserved;
use super::watch_entries::{SourceId, WatchEntries};
use crate::lock;
use crate::object::Moment;
use crate::object::Stamp;
use crate::pod::EventKind;
use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

#[derive(Default)]
pub(crate) struct Index(Mutex<Tables>);

#[derive(Default)]
pub(crate) struct Tables {
    by_uid: BTreeMap<Box<str>, PodSlot>,
    /// By [`name_key`]. Of two pods with one name, this has the static one, or else the newer.
    by_name: BTreeMap<Box<str>, PodSlot>,
    pub(super) watch_entries: WatchEntries,
    pub(super) unobserved: Unobserved,
    pub(super) gone: Tombstones<Departure>,
    /// If one of these is tracked again, the watch may not have shown our last write to it yet. Each
    /// has the resourceVersion of that write, if it is known.
    pub(super) forgotten: Tombstones<Option<u64>>,
    /// The writer itself has been asked for a feed, so its own client may serve any node.
    pub(crate) has_feeds: bool,
    /// When every pod was last queued for a read because etcd had been restored.
    pub(super) checked_all_at: Moment,
}

/// How the writer learned that a pod is gone.
pub(super) struct Departure {
    pub(super) at: Moment,
    /// The last watch that showed it go, if one has.
    pub(super) shown_by: Option<SourceId>,
}

pub(super) fn name_key(namespace: &str, name: &str) -> Box<str> {
    format!("{namespace}/{name}").into()
}

impl Index {
    pub(crate) fn tables(&self) -> MutexGuard<'_, Tables> {
        lock(&self.0)
    }

    /// By the pod's own UID, or by its mirror's.
    pub(crate) fn get(&self, uid: &str) -> Option<PodSlot> {
        let tables = self.tables();
        let by_mirror =
            || tables.static_pod(tables.watch_entries.get(uid)?.mirror_name.as_deref()?);
        tables.with_uid(uid).or_else(by_mirror).filter(|slot| slot.is_registered()).cloned()
    }

    /// When a watch last showed the server's pod with this UID.
    pub(crate) fn last_shown(&self, uid: &str) -> Option<Stamp> {
        Some(self.tables().watch_entries.get(uid)?.time)
    }

    pub(crate) fn find(&self, namespace: &str, name: &str) -> Option<PodSlot> {
        let name = name_key(namespace, name);
        self.tables().by_name.get(&name).filter(|slot| slot.is_registered()).cloned()
    }

    /// Stops tracking a pod, and fails its open tickets. The caller holds no lock.
    pub(crate) fn remove(&self, slot: &PodSlot, why: Removal) {
        slot.remove_because(self.retire(slot.pod(), why).error());
    }

    /// As `remove`, for a sync. The engine then removes the slot because of the sync's outcome.
    ///
    /// The pod is untracked first and the agent is told second, so that its callback finds the
    /// pod gone. The tickets come last, so that whoever awaits one finds the event delivered.
    /// If the pod was removed before, this returns the earlier reason.
    pub(crate) fn retire(&self, pod: &PodKey, why: Removal) -> Removal {
        let id = &pod.identity.id;
        let mut tables = self.tables();
        if pod.removal.set(why).is_err() {
            return pod.removal.get().copied().unwrap_or(why);
        }
        tables.unlist(pod);
        let moment = pod.node_pods.context.clock.moment();
        let kind = match why {
            Removal::Gone => EventKind::Gone,
            Removal::Deleted => EventKind::Deleted,
            Removal::Forgotten | Removal::ShutDown => {
                let version = pod.with_machine(|machine| machine.settled_version()?.parse().ok());
                tables.forgotten.add(&id.uid, version);
                return why;
            }
        };
        tables.mark_gone(&id.uid, Departure { at: moment, shown_by: None });
        drop(tables);
        pod.node_pods.report(&pod.node, id, kind);
        why
    }

    /// For a writer that has stopped, so that a handle that outlives it keeps no other pod alive.
    pub(crate) fn clear(&self) {
        let _dropped_outside_the_lock = {
            let tables = &mut *self.tables();
            let by_key = [&mut tables.by_uid, &mut tables.by_name].map(std::mem::take);
            (
                by_key,
                std::mem::take(&mut tables.watch_entries),
                std::mem::take(&mut tables.unobserved),
            )
        };
    }
}

impl Tables {
    pub(super) fn with_uid(&self, uid: &str) -> Option<&PodSlot> {
        self.by_uid.get(uid)
    }

    pub(crate) fn slots(&self) -> Vec<PodSlot> {
        self.by_uid.values().cloned().collect()
    }

    pub(super) fn static_pod(&self, name_key: &str) -> Option<&PodSlot> {
        self.by_name.get(name_key).filter(|slot| slot.pod().identity.is_static)
    }

    /// The tracked pod whose status is written to the server's pod with this UID. For a mirror,
    /// that is its static pod.
    pub(super) fn writer_of(&self, uid: &str, mirror_name: Option<&str>) -> Option<PodSlot> {
        let ordinary = || self.with_uid(uid).filter(|slot| !slot.pod().identity.is_static);
        mirror_name.and_then(|name| self.static_pod(name)).or_else(ordinary).cloned()
    }

    pub(super) fn list(&mut self, slot: &PodSlot) {
        let pod = &slot.pod().identity;
        slot.pod().node_pods.counters().pods += 1;
        self.by_uid.insert(pod.id.uid.as_str().into(), slot.clone());
        let name = name_key(&pod.id.namespace, &pod.id.name);
        let rival = self.by_name.get(&name).map(|rival| &rival.pod().identity);
        if pod.is_static
            || rival.is_none_or(|rival| !rival.is_static && rival.created <= pod.created)
        {
            self.by_name.insert(name, slot.clone());
        }
    }

    fn unlist(&mut self, pod: &PodKey) {
        let id = &pod.identity.id;
        let name = name_key(&id.namespace, &id.name);
        for (table, key) in [(&mut self.by_uid, id.uid.as_str()), (&mut self.by_name, &name)] {
            if table.get(key).is_some_and(|slot| slot.pod().is(pod)) {
                table.remove(key);
            }
        }
        self.unobserved.remove(pod);
        pod.count_as_held(false);
        pod.node_pods.counters().pods -= 1;
    }

    /// Records that the server's pod is gone. Returns its name, if it was seen to be a mirror.
    pub(super) fn mark_gone(&mut self, uid: &str, departure: Departure) -> Option<Box<str>> {
        let entry = self.watch_entries.remove(uid);
        match self.gone.get_mut(uid) {
            Some(known) => known.shown_by = departure.shown_by.or(known.shown_by),
            None => self.gone.add(uid, departure),
        }
        entry?.mirror_name
    }
}
