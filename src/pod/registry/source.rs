//! One watch, and what its events mean for the tracked pods. The watch is either the writer's own
//! or a *feed*, which is a watch that the agent runs and passes on.
//!
//! A *mirror* is the pod on the server that receives a static pod's status.

use super::index::{Departure, Index, name_key};
use super::slot::PodSlot;
use super::slot::queue_if_due;
use super::tracked::Removal;
use super::watch_entries::{SourceId, WatchEntry};
use crate::api::compare_versions;
use crate::object::Clock;
use crate::object::{Moment, Origin};
use crate::pod::model::ObservedPod;
use crate::pod::sync::Vanished;
use std::collections::BTreeSet;
use std::sync::{Arc, Weak};

/// The most node names that one watch remembers. Without a limit, a feed of a whole cluster would
/// remember every node that ever came and went.
const NODES_KEPT: usize = 4096;

#[derive(Clone, Copy, PartialEq)]
enum WatchKind {
    /// The writer's own watch covers one node. Each of its lists is at least as new as the request
    /// for that list.
    OwnWatch,
    /// A feed covers whichever nodes it shows pods of. Its list can be of any age, because the
    /// agent can take any time to pass the list on.
    Feed,
}

pub(crate) struct WatchSource {
    id: SourceId,
    kind: WatchKind,
    index: Weak<Index>,
    clock: Arc<Clock>,
    /// The nodes that this watch is known to cover.
    nodes: BTreeSet<Box<str>>,
    /// When the list that is under way began. `None` between lists.
    list_began: Option<Moment>,
}

impl WatchSource {
    pub(crate) fn own_watch(index: &Arc<Index>, clock: Arc<Clock>, node: &str) -> Self {
        index.tables().unobserved.add_watcher(node);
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

    pub(crate) fn listed(&mut self, observed: ObservedPod) {
        match self.list_began.filter(|_| self.kind == WatchKind::OwnWatch) {
            Some(asked) => self.show(observed, Origin::Answer(asked), true),
            None => self.show(observed, Origin::Event, true),
        }
    }

    pub(crate) fn changed(&mut self, observed: ObservedPod) {
        self.show(observed, Origin::Event, false);
    }

    fn show(&mut self, observed: ObservedPod, origin: Origin, is_listed: bool) {
        let Some(index) = self.index.upgrade() else { return };
        let mut tables = index.tables();
        if let Some(node) = observed
            .spec
            .node_name
            .as_deref()
            .filter(|node| !self.nodes.contains(*node) && self.nodes.len() < NODES_KEPT)
        {
            self.nodes.insert(node.into());
            tables.unobserved.add_watcher(node);
        }
        let earlier = tables.watch_entries.get(&observed.uid);
        let went_back = earlier.is_some_and(|earlier| {
            earlier.source == self.id && is_behind(&observed, &earlier.version)
        });
        let was_tracked =
            earlier.is_some_and(|earlier| earlier.source == self.id && earlier.observed.is_none());
        let is_first = earlier.is_none();
        if is_first && let Some(departure) = tables.gone.get(&observed.uid) {
            if !(is_listed && self.list_is_newer_than(departure)) {
                return;
            }
            // The pod was gone and is listed again, so a restore of etcd has brought it back.
            tables.gone.remove(&observed.uid);
        }

        let mirror_name =
            observed.is_mirror().then(|| name_key(&observed.namespace, &observed.name));
        let tracked = tables.writer_of(&observed.uid, mirror_name.as_deref());
        let (version, shown_at) = (observed.version.as_str().into(), self.clock.moment());
        let time = self.clock.stamp();
        let mut entry =
            WatchEntry { observed: None, version, source: self.id, shown_at, time, mirror_name };
        let Some(slot) = tracked else {
            let uid = observed.uid.clone();
            entry.observed = (!was_tracked).then(|| Box::new(observed));
            return tables.watch_entries.put(&uid, entry);
        };
        tables.watch_entries.put(&observed.uid, entry);
        if is_first {
            tables.unobserved.remove(slot.pod());
        }
        drop(tables);

        let matters = slot.pod().with_machine(|machine| {
            let known = machine.snapshot().observed.as_ref();
            let lags = is_listed && known.is_some_and(|known| is_behind(&observed, &known.version));
            let matters = machine.observe(observed, origin, self.clock.moment());
            // A version that is lower than before means that the watch lags, or that etcd was
            // restored. Only a read can tell which.
            let is_doubtful = origin == Origin::Event && (went_back || lags);
            if is_doubtful {
                machine.demand_read();
            }
            matters || is_doubtful
        });
        if matters {
            queue_if_due(&slot);
        }
    }

    /// Whether the present list is newer than the news that a pod is gone. A feed's list may be
    /// of any age, and is only known to be no older than that same feed's earlier events.
    fn list_is_newer_than(&self, departure: &Departure) -> bool {
        self.list_began.is_some_and(|began| departure.at <= began)
            && (self.kind == WatchKind::OwnWatch || departure.shown_by == Some(self.id))
    }

    /// `mirror` is the pod's namespace and name, if it is known to be a mirror.
    pub(crate) fn deleted(&self, uid: &str, mirror: Option<(&str, &str)>) {
        let Some(index) = self.index.upgrade() else { return };
        let mut tables = index.tables();
        let seen_as =
            tables.mark_gone(uid, Departure { at: self.clock.moment(), shown_by: Some(self.id) });
        let mirror_name = mirror.map(|(namespace, name)| name_key(namespace, name)).or(seen_as);
        let Some(slot) = tables.writer_of(uid, mirror_name.as_deref()) else { return };
        let pod = slot.pod();
        if pod.identity.is_static
            && mirror_name.is_some_and(|name| tables.watch_entries.newest_mirror(&name).is_none())
        {
            tables.unobserved.insert(&slot);
        }
        drop(tables);
        match pod.with_machine(|machine| machine.observe_gone(uid, &pod.identity, self.clock.now()))
        {
            Vanished::Gone => index.remove(&slot, Removal::Gone),
            Vanished::Deleted => index.remove(&slot, Removal::Deleted),
            Vanished::Stays => queue_if_due(&slot),
        }
    }

    /// Ends a list. The pods that this watch showed earlier and that the list left out are gone.
    /// The pods that only other watches have shown are not visited.
    pub(crate) fn list_ends(&mut self) {
        let Some((index, began)) = self.index.upgrade().zip(self.list_began.take()) else { return };
        let mut tables = index.tables();
        let stale =
            tables.watch_entries.of_source(self.id).filter(|(_, seen)| seen.shown_at < began);
        let vanished: Vec<_> = stale.map(|(uid, _)| uid.clone()).collect();
        let is_own = self.kind == WatchKind::OwnWatch;
        let nodes = self.nodes.iter().map(|node| &**node);
        let covered: Vec<_> =
            nodes.filter(|node| is_own || tables.unobserved.has_one_watcher(node)).collect();
        let to_read = tables.unobserved.left_out(&covered, !is_own, began, self.clock.now());
        drop(tables);
        for uid in vanished {
            self.deleted(&uid, None);
        }
        for slot in &to_read {
            demand_read(slot);
        }
    }
}

fn is_behind(observed: &ObservedPod, version: &str) -> bool {
    compare_versions(&observed.version, version).is_lt()
}

/// Makes the writer read the pod from the server, whatever the watches show.
pub(crate) fn demand_read(slot: &PodSlot) {
    slot.pod().with_machine(|machine| machine.demand_read());
    queue_if_due(slot);
}

/// When a source is dropped, the pods that it showed stay tracked.
impl Drop for WatchSource {
    fn drop(&mut self) {
        let Some(index) = self.index.upgrade() else { return };
        let mut tables = index.tables();
        let uids: Vec<_> =
            tables.watch_entries.of_source(self.id).map(|(uid, _)| uid.clone()).collect();
        for uid in uids {
            let mirror_name = tables.watch_entries.remove(&uid).and_then(|seen| seen.mirror_name);
            if let Some(slot) = tables.writer_of(&uid, mirror_name.as_deref()) {
                tables.unobserved.insert(&slot);
            }
        }
        for node in &self.nodes {
            tables.unobserved.remove_watcher(node);
        }
    }
}
