//! The events that one reader of a watch has yet to read. There is at most one event for each pod,
//! however slow the reader is.

use super::index::name_key;
use crate::Obstacle;
use crate::pod::PodId;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

#[derive(Debug, PartialEq)]
pub(super) enum UnreadEvent {
    /// The pod is new or has changed. The string is the pod's JSON.
    Changed(PodId, Arc<str>),
    Gone(PodId),
    Listed,
    Trouble(Obstacle),
}

/// A pod that exists.
struct ExistingPod {
    id: PodId,
    version: Box<str>,
    /// The key in `queue` of the pod's unread event, if there is one.
    queued_at: Option<u64>,
    /// Whether the reader has heard of this pod. If not, it is not told when the pod goes.
    was_read: bool,
    /// Whether the watch has not shown the pod since the last list began.
    is_missing: bool,
}

#[derive(Default)]
pub(super) struct UnreadEvents {
    /// The pods that exist, by UID.
    pods: BTreeMap<Box<str>, ExistingPod>,
    /// The unread events. Keys are handed out in rising order, and the lowest is read first.
    queue: BTreeMap<u64, UnreadEvent>,
    last_key: u64,
    /// The key in `queue` of the latest `Listed` event. A new such event replaces an unread one.
    listed_at: Option<u64>,
    /// As `listed_at`, for the latest `Trouble` event.
    trouble_at: Option<u64>,
    /// A list is under way, and this reader has seen it from its beginning.
    is_listing: bool,
    /// The UID of the pod that had each name when that list began.
    names_before_list: HashMap<Box<str>, Box<str>>,
}

impl UnreadEvents {
    pub(super) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub(super) fn pop(&mut self) -> Option<UnreadEvent> {
        let (_, waiting) = self.queue.pop_first()?;
        if let UnreadEvent::Changed(id, _) = &waiting
            && let Some(known) = self.pods.get_mut(id.uid.as_str())
        {
            known.queued_at = None;
            known.was_read = true;
        }
        Some(waiting)
    }

    pub(super) fn list_begins(&mut self) {
        self.is_listing = true;
        for known in self.pods.values_mut() {
            known.is_missing = true;
        }
        let named = |ExistingPod { id, .. }: &ExistingPod| {
            (name_key(&id.namespace, &id.name), id.uid.as_str().into())
        };
        self.names_before_list = self.pods.values().map(named).collect();
    }

    /// Queues a version of the pod. If the pod has an unread event, the new event takes the old
    /// event's position in the queue. Otherwise a pod that keeps changing would never reach the
    /// front.
    pub(super) fn changed(&mut self, id: &PodId, version: &str, json: impl FnOnce() -> Arc<str>) {
        // A new pod may have replaced one of the same name while the watch was broken. The
        // reader must hear that the old one is gone first.
        if !self.names_before_list.is_empty()
            && !self.pods.contains_key(id.uid.as_str())
            && let Some(replaced) =
                self.names_before_list.remove(&name_key(&id.namespace, &id.name))
        {
            self.gone(&replaced);
        }
        let known = self.pods.entry(id.uid.as_str().into()).or_insert_with(|| ExistingPod {
            id: id.clone(),
            version: Box::default(),
            queued_at: None,
            was_read: false,
            is_missing: false,
        });
        known.is_missing = false;
        if *known.version != *version {
            known.version = version.into();
            self.last_key += 1;
            let key = *known.queued_at.get_or_insert(self.last_key);
            self.queue.insert(key, UnreadEvent::Changed(id.clone(), json()));
        }
    }

    pub(super) fn gone(&mut self, uid: &str) {
        let Some(known) = self.pods.remove(uid) else { return };
        if let Some(key) = known.queued_at {
            self.queue.remove(&key);
        }
        if known.was_read {
            self.push(UnreadEvent::Gone(known.id));
        }
    }

    pub(super) fn list_ends(&mut self) {
        if !std::mem::take(&mut self.is_listing) {
            return;
        }
        self.names_before_list = HashMap::new();
        let missing = self.pods.iter().filter(|(_, known)| known.is_missing);
        let missing: Vec<_> = missing.map(|(uid, _)| uid.clone()).collect();
        for uid in missing {
            self.gone(&uid);
        }
        self.listed_at = Some(self.move_to_end(self.listed_at, UnreadEvent::Listed));
    }

    pub(super) fn trouble(&mut self, obstacle: &Obstacle) {
        self.trouble_at =
            Some(self.move_to_end(self.trouble_at, UnreadEvent::Trouble(obstacle.clone())));
    }

    fn move_to_end(&mut self, earlier: Option<u64>, waiting: UnreadEvent) -> u64 {
        if let Some(key) = earlier {
            self.queue.remove(&key);
        }
        self.push(waiting)
    }

    fn push(&mut self, waiting: UnreadEvent) -> u64 {
        self.last_key += 1;
        self.queue.insert(self.last_key, waiting);
        self.last_key
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(uid: &str) -> PodId {
        PodId {
            namespace: "ns".into(),
            name: uid.trim_end_matches("-again").into(),
            uid: uid.into(),
        }
    }

    fn show(unread: &mut UnreadEvents, uid: &str, version: &str) {
        unread.changed(&id(uid), version, || version.into());
    }

    fn read(unread: &mut UnreadEvents) -> Vec<UnreadEvent> {
        std::iter::from_fn(|| unread.pop()).collect()
    }

    #[test]
    fn a_slow_reader_gets_the_latest_of_each_pod_and_nothing_of_those_that_came_and_went() {
        let mut unread = UnreadEvents::default();
        for round in 0..1000 {
            let (version, brief) = (round.to_string(), format!("brief-{round}"));
            unread.list_begins();
            for uid in ["a", &brief, "b"] {
                show(&mut unread, uid, &version);
            }
            unread.gone(&brief);
            unread.list_ends();
        }
        let latest = |uid| UnreadEvent::Changed(id(uid), "999".into());
        assert_eq!(read(&mut unread), [latest("a"), latest("b"), UnreadEvent::Listed]);
    }

    #[test]
    fn a_list_repeats_no_version_and_retires_what_it_leaves_out() {
        let mut unread = UnreadEvents::default();
        for uid in ["a", "b"] {
            show(&mut unread, uid, "1");
        }
        read(&mut unread);
        unread.list_begins();
        show(&mut unread, "a", "1");
        unread.list_ends();
        assert_eq!(read(&mut unread), [UnreadEvent::Gone(id("b")), UnreadEvent::Listed]);
    }

    #[test]
    fn a_pod_that_was_replaced_between_two_lists_goes_before_its_successor_comes() {
        let mut unread = UnreadEvents::default();
        let mut list = |uid| {
            unread.list_begins();
            show(&mut unread, uid, "1");
            unread.list_ends();
            read(&mut unread)
        };
        list("a");
        let successor = UnreadEvent::Changed(id("a-again"), "1".into());
        assert_eq!(list("a-again"), [UnreadEvent::Gone(id("a")), successor, UnreadEvent::Listed]);
    }

    #[test]
    fn a_list_that_began_before_the_reader_came_is_not_taken_for_whole() {
        let mut unread = UnreadEvents::default();
        unread.list_ends();
        assert!(unread.is_empty());
    }
}
