//! The writer's pods, by UID and by name, and the only way to remove one.
//!
//! A `PodSlot` is the handle of a pod in the engine, which schedules the writes. A *mirror* is the
//! pod on the server that receives a static pod's status.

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
    /// The pods by [`name_key`]. If two pods have one name, this holds the static pod, or else the
    /// newer pod.
    by_name: BTreeMap<Box<str>, PodSlot>,
    pub(super) watch_entries: WatchEntries,
    pub(super) unobserved: Unobserved,
    /// The pods that recently ceased to exist on the server.
    pub(super) gone: Tombstones<Departure>,
    /// The pods that were recently untracked while they still existed. If such a pod is tracked
    /// again, the watch might not have shown our last write to it yet. Each entry has the pod's
    /// last resourceVersion, if that is known.
    pub(super) forgotten: Tombstones<Option<u64>>,
    /// Whether the agent has asked the writer itself for a feed, to pass on a watch that the agent
    /// runs. The writer's own client is then allowed to serve the pods of any node.
    pub(crate) has_feeds: bool,
    /// When every pod was last queued for a read because etcd had been restored.
    pub(super) checked_all_at: Moment,
}

/// How the writer learned that a pod is gone.
pub(super) struct Departure {
    pub(super) at: Moment,
    /// The last watch that showed the pod's deletion, if any watch did.
    pub(super) shown_by: Option<SourceId>,
}

pub(super) fn name_key(namespace: &str, name: &str) -> Box<str> {
    format!("{namespace}/{name}").into()
}

impl Index {
    pub(crate) fn tables(&self) -> MutexGuard<'_, Tables> {
        lock(&self.0)
    }

    /// Finds a tracked pod by its own UID, or by the UID of its mirror.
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

    /// Stops tracking a pod, and fails its open tickets, which the agent awaits to learn that a
    /// status is stored. The caller holds no lock.
    pub(crate) fn remove(&self, slot: &PodSlot, why: Removal) {
        slot.remove_because(self.retire(slot.pod(), why).error());
    }

    /// As `remove`, but leaves the slot in the engine. A sync (the pod's turn to make a request)
    /// calls this, and then returns an outcome that makes the engine remove the slot.
    ///
    /// The pod is untracked first and the agent is told second, so that the agent's callback finds
    /// the pod gone. The tickets fail last, so that whoever awaits a ticket finds the event
    /// delivered. If the pod was removed before, this returns the earlier reason.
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

    /// Empties the index when the writer has stopped. Otherwise a handle that outlives the writer
    /// would keep all the other pods in memory.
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

    /// The tracked pod whose status is written to the server's pod with this UID. If the server's
    /// pod is a mirror, this is the static pod that it stands for.
    pub(super) fn writer_of(&self, uid: &str, mirror_name: Option<&str>) -> Option<PodSlot> {
        let ordinary = || self.with_uid(uid).filter(|slot| !slot.pod().identity.is_static);
        mirror_name.and_then(|name| self.static_pod(name)).or_else(ordinary).cloned()
    }

    /// Adds the pod to the tables by UID and by name.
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

    /// Records that the server's pod is gone. Returns its `namespace/name` if a watch had shown it
    /// to be a mirror.
    pub(super) fn mark_gone(&mut self, uid: &str, departure: Departure) -> Option<Box<str>> {
        let entry = self.watch_entries.remove(uid);
        match self.gone.get_mut(uid) {
            Some(known) => known.shown_by = departure.shown_by.or(known.shown_by),
            None => self.gone.add(uid, departure),
        }
        entry?.mirror_name
    }
}
