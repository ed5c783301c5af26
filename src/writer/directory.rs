//! The pods that the watches have shown, tracked or not, and what their events mean for the
//! tracked ones.

use super::pod::{Delete, Learned, PodKey};
use super::shared::Shared;
use super::tombstones::Tombstones;
use super::tracking::WATCH_PATIENCE;
use super::{Error, EventKind, Handle};
use crate::api::View;
use crate::{Level, engine, lock};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// The writer's own watch, or a feed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Source(pub(super) u64);

impl Source {
    pub(super) const OWN_WATCH: Self = Self(0);
}

/// How a pod came to be shown.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shown {
    Event,
    /// In a feed's list, which may have been waiting for the agent for any length of time.
    FedList,
    /// In a list that was requested at this tick.
    OwnList(u64),
}

#[derive(Default)]
pub(super) struct Directory {
    /// By UID.
    pub(super) seen: BTreeMap<Box<str>, Seen>,
    /// Tracked pods, by [`name_key`].
    pub(super) by_name: BTreeMap<Box<str>, Handle>,
    pub(super) tombstones: Tombstones,
    /// The watch may lag behind our writes to these.
    pub(super) forgotten: Tombstones,
    pub(super) has_feeds: bool,
}

pub(super) struct Seen {
    /// `None` while the pod is tracked, which then holds the view itself. Also after that, as the
    /// watch may not have shown our last write yet.
    pub(super) view: Option<Box<View>>,
    pub(super) version: Box<str>,
    source: Source,
    shown_at: u64,
    /// For a mirror pod.
    pub(super) mirror_name: Option<Box<str>>,
}

pub(super) fn name_key(namespace: &str, name: &str) -> Box<str> {
    format!("{namespace}/{name}").into()
}

impl Directory {
    pub(super) fn static_pod(&self, name_key: &str) -> Option<Handle> {
        self.by_name.get(name_key).filter(|handle| handle.key().is_static).cloned()
    }

    pub(super) fn unlist(&mut self, pod: &PodKey) {
        let key = name_key(&pod.id.namespace, &pod.id.name);
        if self.by_name.get(&key).is_some_and(|handle| handle.key().is(pod)) {
            self.by_name.remove(&key);
        }
    }
}

impl Shared {
    /// A watch or a list shows a version of a pod.
    pub(super) fn show(&self, source: Source, view: View, shown: Shown) {
        let mut directory = lock(&self.directory);
        let asked = if let Shown::OwnList(asked) = shown { Some(asked) } else { None };
        let earlier = directory.seen.remove(view.uid.as_str());
        if earlier.is_none() {
            if let Some(asked) = asked {
                directory.tombstones.revive(&view.uid, asked);
            }
            if directory.tombstones.contains(&view.uid) {
                return;
            }
        }
        let mirror_name = view.is_mirror.then(|| name_key(&view.namespace, &view.name));
        let tracked = self.tracked_as(&directory, &view.uid, mirror_name.as_deref());
        let (uid, version) = (view.uid.as_str().into(), view.version.as_str().into());
        let mut seen = Seen { view: None, version, source, shown_at: self.tick(), mirror_name };
        let Some(handle) = tracked else {
            let was_tracked = earlier.is_some_and(|earlier| earlier.view.is_none());
            seen.view = (!was_tracked).then(|| Box::new(view));
            directory.seen.insert(uid, seen);
            return;
        };

        // A version that is lower than before may be lag, or a restore. Only a read can tell.
        let is_behind = |other: &str| View::compare_versions(&view.version, other).is_lt();
        let went_back = earlier
            .is_some_and(|earlier| earlier.source == source && is_behind(&earlier.version))
            || (shown == Shown::FedList
                && handle.key().view().is_some_and(|known| is_behind(&known.version)));
        let learned = handle.key().learn(view, asked, seen.shown_at);
        directory.seen.insert(uid, seen);
        drop(directory);
        if went_back && asked.is_none() {
            verify(&handle);
        } else if learned != Learned::Nothing {
            self.review(&handle, learned);
        }
    }

    /// The pod with this UID no longer exists.
    pub(super) fn show_gone(&self, uid: &str, mirror_name: Option<Box<str>>) {
        let mut directory = lock(&self.directory);
        let seen = self.bury(&mut directory, uid);
        let mirror_name = mirror_name.or(seen.and_then(|seen| seen.mirror_name));
        let Some(handle) = self.tracked_as(&directory, uid, mirror_name.as_deref()) else {
            return;
        };
        let pod = handle.key();
        if pod.is_static {
            pod.lose_mirror(Some(uid), Some(self.engine.now() + WATCH_PATIENCE));
            return handle.requeue(Level::Normal);
        }
        directory.unlist(pod);
        drop(directory);
        let mut remote = pod.remote();
        let kind = match &mut remote.delete {
            // The turn that sent our delete has a ticket to resolve, so it retires the pod.
            Delete::Sent { gone, .. } => return *gone = true,
            Delete::HeldByFinalizer => EventKind::Deleted,
            Delete::NotSent => EventKind::Gone,
        };
        drop(remote);
        handle.remove_because(engine::Error::Gone(Arc::new(Error::Gone)));
        self.retire(pod, kind);
    }

    /// A list that `source` began at tick `began` is complete, so what it left out is gone.
    pub(super) fn show_list_end(&self, source: Source, began: u64) {
        let directory = lock(&self.directory);
        let vanished = directory
            .seen
            .iter()
            .filter(|(_, seen)| seen.source == source && seen.shown_at < began);
        let vanished: Vec<_> = vanished.map(|(uid, _)| uid.clone()).collect();
        // No source answers for these. One may have come and gone in this source's gap.
        let mut unshown = self.engine.handles();
        unshown.retain(|handle| {
            let pod = handle.key();
            pod.view().is_some_and(|view| !directory.seen.contains_key(view.uid.as_str()))
                && pod.remote().learned < began
        });
        drop(directory);
        vanished.iter().for_each(|uid| self.show_gone(uid, None));
        unshown.iter().for_each(verify);
    }

    pub(super) fn drop_source(&self, source: Source) {
        lock(&self.directory).seen.retain(|_, seen| seen.source != source);
    }

    /// Records that a pod is gone for good, and tells the caller once. The engine's part is left to
    /// whoever calls this.
    pub(super) fn retire(&self, pod: &PodKey, kind: EventKind) {
        let mut directory = lock(&self.directory);
        self.bury(&mut directory, &pod.id.uid);
        directory.unlist(pod);
        drop(directory);
        // Relaxed: it only picks one of two callers.
        if !pod.retired.swap(true, Relaxed) {
            self.report(pod, kind);
        }
    }

    pub(super) fn forget(&self, handle: &Handle) -> bool {
        let mut directory = lock(&self.directory);
        handle.key().retired.store(true, Relaxed);
        directory.unlist(handle.key());
        directory.forgotten.add(&handle.key().id.uid, self.tick());
        handle.remove()
    }

    /// By the pod's own UID, or by its mirror's.
    pub(super) fn get(&self, uid: &str) -> Option<Handle> {
        self.engine.get(uid).or_else(|| {
            let directory = lock(&self.directory);
            directory.static_pod(directory.seen.get(uid)?.mirror_name.as_deref()?)
        })
    }

    pub(super) fn find(&self, namespace: &str, name: &str) -> Option<Handle> {
        lock(&self.directory).by_name.get(&name_key(namespace, name)).cloned()
    }

    fn bury(&self, directory: &mut Directory, uid: &str) -> Option<Seen> {
        let seen = directory.seen.remove(uid);
        if seen.is_some() || !directory.tombstones.contains(uid) {
            directory.tombstones.add(uid, self.tick());
        }
        seen
    }

    /// The tracked pod whose status goes to the server's pod of this UID.
    fn tracked_as(
        &self,
        directory: &Directory,
        uid: &str,
        mirror_name: Option<&str>,
    ) -> Option<Handle> {
        let ordinary = || self.engine.get(uid).filter(|handle| !handle.key().is_static);
        mirror_name.and_then(|name| directory.static_pod(name)).or_else(ordinary)
    }
}

fn verify(handle: &Handle) {
    handle.key().remote().demand_read();
    handle.requeue(Level::Normal);
}
