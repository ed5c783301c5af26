use super::source::Source;
use super::timeline::Timeline;
use crate::api::{View, is_mirror};
use crate::lock;
use k8s_openapi::api::core::v1::Pod;
use std::sync::{Arc, Mutex, Weak};
use std::{fmt, time::Duration};

/// Passes the events of one of the agent's own watches to the writer. See
/// [`Writer::feed`](super::Writer::feed).
///
/// Pass on every event, in order, before acting on it.
///
/// A feed retires the pods that it showed and then deletes or leaves out of a list. So select pods
/// by node alone, since a pod that stops matching looks deleted, and keep the watcher's default of
/// listing the most recent version. A feed may stall for any length of time.
///
/// If it is dropped, its pods stay tracked.
pub struct Feed {
    source: Source,
    timeline: Arc<Timeline>,
    activity: Arc<Mutex<Activity>>,
    is_listing: bool,
}

/// The state of one [`Feed`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FeedHealth {
    /// The node of the first pod that it showed.
    pub node: Option<String>,
    /// The time since it was last told anything, or since it was made. The writer's own writes come
    /// back as events, so a feed that is silent while its pods are written has stalled.
    pub silent_for: Duration,
    /// The lists that it has completed.
    pub lists: u64,
}

struct Activity {
    node: Option<String>,
    last: Duration,
    lists: u64,
}

/// The feeds of a writer, oldest first.
#[derive(Default)]
pub(super) struct Feeds(Mutex<Vec<Weak<Mutex<Activity>>>>);

impl Feeds {
    pub(super) fn open(&self, source: Source, timeline: Arc<Timeline>) -> Feed {
        let activity =
            Arc::new(Mutex::new(Activity { node: None, last: timeline.now(), lists: 0 }));
        let mut all = lock(&self.0);
        if all.len() == all.capacity() {
            all.retain(|feed| feed.strong_count() > 0);
        }
        all.push(Arc::downgrade(&activity));
        Feed { source, timeline, activity, is_listing: false }
    }

    pub(super) fn health(&self, now: Duration) -> Vec<FeedHealth> {
        let health = |activity: Arc<Mutex<Activity>>| {
            let Activity { node, last, lists } = &*lock(&activity);
            FeedHealth { node: node.clone(), silent_for: now.saturating_sub(*last), lists: *lists }
        };
        lock(&self.0).iter().filter_map(Weak::upgrade).map(health).collect()
    }
}

impl Feed {
    /// Takes in one event of kube's watcher. The other calls do the same for any other watch.
    #[cfg(feature = "kube")]
    pub fn observe(&mut self, event: &kube::runtime::watcher::Event<Pod>) {
        use kube::runtime::watcher::Event;
        match event {
            Event::Init => self.begin_list(),
            Event::InitApply(pod) => self.show(pod, true),
            Event::InitDone => self.end_list(),
            Event::Apply(pod) => self.show(pod, false),
            Event::Delete(pod) => self.delete(pod),
        }
    }

    /// A list is about to be requested. If it fails, begin again.
    pub fn begin_list(&mut self) {
        self.note_activity(None);
        self.is_listing = true;
        self.source.list_begins();
    }

    /// A pod is in the list, or was added or modified. It must be whole, with its status.
    pub fn apply(&mut self, pod: &Pod) {
        self.show(pod, self.is_listing);
    }

    /// The list is complete, so the pods that it left out are gone.
    pub fn end_list(&mut self) {
        self.note_activity(None);
        lock(&self.activity).lists += u64::from(std::mem::take(&mut self.is_listing));
        self.source.list_ends();
    }

    /// A pod no longer exists. One that only has a deletion timestamp is [applied](Self::apply).
    pub fn delete(&mut self, pod: &Pod) {
        self.note_activity(Some(pod));
        let metadata = &pod.metadata;
        let name = metadata.namespace.as_deref().zip(metadata.name.as_deref());
        if let Some(uid) = &metadata.uid {
            self.source.deleted(uid, name.filter(|_| is_mirror(pod)));
        }
    }

    fn show(&mut self, pod: &Pod, is_listed: bool) {
        self.note_activity(Some(pod));
        match View::of(pod) {
            Some(view) if is_listed => self.source.listed(view),
            Some(view) => self.source.changed(view),
            None => {}
        }
    }

    fn note_activity(&self, pod: Option<&Pod>) {
        let mut activity = lock(&self.activity);
        activity.last = self.timeline.now();
        if activity.node.is_none() {
            activity.node = pod.and_then(|pod| pod.spec.as_ref()?.node_name.clone());
        }
    }
}

impl fmt::Debug for Feed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Feed").field(&self.source.id().0).finish()
    }
}
