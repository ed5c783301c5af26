//! One watch, the writer's own or a feed, and what its events mean for the tracked pods.

use super::index::{Departure, Index, name_key};
use super::sightings::{Sighting, SourceId};
use super::slot::PodSlot;
use super::slot::review;
use super::tracked::Removal;
use crate::api::compare_versions;
use crate::object::Clock;
use crate::object::{Moment, Origin};
use crate::pod::model::ObservedPod;
use crate::pod::sync::Vanished;
use std::collections::BTreeSet;
use std::sync::{Arc, Weak};

/// A feed of a whole cluster would otherwise remember every node that ever came and went.
const NODES_KEPT: usize = 4096;

#[derive(Clone, Copy, PartialEq)]
enum WatchKind {
    /// It covers one node, and each of its lists is as new as the request for it.
    OwnWatch,
    /// It covers whatever it shows, and a list may have waited for the agent for any time.
    Feed,
}

pub(crate) struct Source {
    id: SourceId,
    kind: WatchKind,
    index: Weak<Index>,
    clock: Arc<Clock>,
    /// The nodes that it is known to cover.
    nodes: BTreeSet<Box<str>>,
    list_began: Option<Moment>,
}

impl Source {
    pub(crate) fn own_watch(index: &Arc<Index>, clock: Arc<Clock>, node: &str) -> Self {
        index.tables().unshown.add_watcher(node);
        Self::new(WatchKind::OwnWatch, index, clock, BTreeSet::from([node.into()]))
    }

    pub(crate) fn feed(index: &Arc<Index>, clock: Arc<Clock>) -> Self {
        Self::new(WatchKind::Feed, index, clock, BTreeSet::new())
    }

    fn new(
        kind: WatchKind,
        index: &Arc<Index>,
        clock: Arc<Clock>,
        nodes: BTreeSet<Box<str>>,
    ) -> Self {
        let index = Arc::downgrade(index);
        Self { id: clock.moment(), kind, index, clock, nodes, list_began: None }
    }

    pub(super) fn id(&self) -> SourceId {
        self.id
    }

    pub(crate) fn list_begins(&mut self) {
        self.list_began = Some(self.clock.moment());
    }

    pub(crate) fn listed(&mut self, view: ObservedPod) {
        match self.list_began.filter(|_| self.kind == WatchKind::OwnWatch) {
            Some(asked) => self.show(view, Origin::Answer(asked), true),
            None => self.show(view, Origin::Event, true),
        }
    }

    pub(crate) fn changed(&mut self, view: ObservedPod) {
        self.show(view, Origin::Event, false);
    }

    fn show(&mut self, view: ObservedPod, origin: Origin, is_listed: bool) {
        let Some(index) = self.index.upgrade() else { return };
        let mut tables = index.tables();
        if let Some(node) = view
            .spec
            .node_name
            .as_deref()
            .filter(|node| !self.nodes.contains(*node) && self.nodes.len() < NODES_KEPT)
        {
            self.nodes.insert(node.into());
            tables.unshown.add_watcher(node);
        }
        let earlier = tables.sightings.get(&view.uid);
        let went_back = earlier
            .is_some_and(|earlier| earlier.source == self.id && is_behind(&view, &earlier.version));
        let was_tracked =
            earlier.is_some_and(|earlier| earlier.source == self.id && earlier.view.is_none());
        let is_first = earlier.is_none();
        if is_first && let Some(departure) = tables.gone.get(&view.uid) {
            if !(is_listed && self.list_is_newer_than(departure)) {
                return;
            }
            // A restore of etcd has brought it back.
            tables.gone.remove(&view.uid);
        }

        let mirror_name = view.is_mirror().then(|| name_key(&view.namespace, &view.name));
        let tracked = tables.writer_of(&view.uid, mirror_name.as_deref());
        let (version, shown_at) = (view.version.as_str().into(), self.clock.moment());
        let time = self.clock.stamp();
        let mut sighting =
            Sighting { view: None, version, source: self.id, shown_at, time, mirror_name };
        let Some(slot) = tracked else {
            let uid = view.uid.clone();
            sighting.view = (!was_tracked).then(|| Box::new(view));
            return tables.sightings.put(&uid, sighting);
        };
        tables.sightings.put(&view.uid, sighting);
        if is_first {
            tables.unshown.remove(slot.pod());
        }
        drop(tables);

        let matters = slot.pod().with_state(|state| {
            let known = state.snapshot().observed.as_ref();
            let lags = is_listed && known.is_some_and(|known| is_behind(&view, &known.version));
            let matters = state.observe(view, origin, self.clock.moment());
            // A version that is lower than before may be lag, or a restore. Only a read can tell.
            let is_doubtful = origin == Origin::Event && (went_back || lags);
            if is_doubtful {
                state.demand_read();
            }
            matters || is_doubtful
        });
        if matters {
            review(&slot);
        }
    }

    /// A feed's list may be of any age, but it is no older than that feed's earlier events.
    fn list_is_newer_than(&self, departure: &Departure) -> bool {
        self.list_began.is_some_and(|began| departure.at <= began)
            && (self.kind == WatchKind::OwnWatch || departure.shown_by == Some(self.id))
    }

    /// `mirror` is the pod's namespace and name, if it is known to be a mirror.
    pub(crate) fn deleted(&self, uid: &str, mirror: Option<(&str, &str)>) {
        let Some(index) = self.index.upgrade() else { return };
        let mut tables = index.tables();
        let seen_as =
            tables.bury(uid, Departure { at: self.clock.moment(), shown_by: Some(self.id) });
        let mirror_name = mirror.map(|(namespace, name)| name_key(namespace, name)).or(seen_as);
        let Some(slot) = tables.writer_of(uid, mirror_name.as_deref()) else { return };
        let pod = slot.pod();
        if pod.identity.is_static
            && mirror_name.is_some_and(|name| tables.sightings.newest_mirror(&name).is_none())
        {
            tables.unshown.insert(&slot);
        }
        drop(tables);
        match pod.with_state(|state| state.observe_gone(uid, &pod.identity, self.clock.now())) {
            Vanished::Gone => index.remove(&slot, Removal::Gone),
            Vanished::Deleted => index.remove(&slot, Removal::Deleted),
            Vanished::Stays => review(&slot),
        }
    }

    /// The list is complete, so what it left out is gone. This visits no other watch's pods.
    pub(crate) fn list_ends(&mut self) {
        let Some((index, began)) = self.index.upgrade().zip(self.list_began.take()) else { return };
        let mut tables = index.tables();
        let stale = tables.sightings.of_source(self.id).filter(|(_, seen)| seen.shown_at < began);
        let vanished: Vec<_> = stale.map(|(uid, _)| uid.clone()).collect();
        let is_own = self.kind == WatchKind::OwnWatch;
        let nodes = self.nodes.iter().map(|node| &**node);
        let covered: Vec<_> =
            nodes.filter(|node| is_own || tables.unshown.has_one_watcher(node)).collect();
        let doubtful = tables.unshown.left_out(&covered, !is_own, began, self.clock.now());
        drop(tables);
        vanished.iter().for_each(|uid| self.deleted(uid, None));
        doubtful.iter().for_each(verify);
    }
}

fn is_behind(view: &ObservedPod, version: &str) -> bool {
    compare_versions(&view.version, version).is_lt()
}

/// Has the pod read, whatever the watches show.
pub(crate) fn verify(slot: &PodSlot) {
    slot.pod().with_state(|state| state.demand_read());
    review(slot);
}

/// The pods that it showed stay tracked.
impl Drop for Source {
    fn drop(&mut self) {
        let Some(index) = self.index.upgrade() else { return };
        let mut tables = index.tables();
        let uids: Vec<_> =
            tables.sightings.of_source(self.id).map(|(uid, _)| uid.clone()).collect();
        for uid in uids {
            let mirror_name = tables.sightings.remove(&uid).and_then(|seen| seen.mirror_name);
            if let Some(slot) = tables.writer_of(&uid, mirror_name.as_deref()) {
                tables.unshown.insert(&slot);
            }
        }
        self.nodes.iter().for_each(|node| tables.unshown.remove_watcher(node));
    }
}
