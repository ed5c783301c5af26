//! A watch that the agent runs, and passes on to the writer.

use super::feed_health::{FeedActivity, Feeds};
use super::source::WatchSource;
use crate::lock;
use crate::object::Clock;
use crate::pod::model::ObservedPod;
use crate::pod::model::is_mirror;
use k8s_openapi::api::core::v1::Pod;
use std::fmt;
use std::sync::{Arc, Mutex};

/// Passes the events of one of the agent's own watches to the writer. See
/// [`Writer::feed`](crate::Writer::feed).
///
/// Pass on every event, in order, before acting on it.
///
/// The writer stops tracking a pod that a feed has shown, once the feed deletes the pod or leaves
/// it out of a list. So select pods by node alone, since a pod that stops matching the selector
/// looks deleted. Also keep the watcher's default of listing the most recent version. It is safe
/// for a feed to stall for any length of time.
///
/// If a feed is dropped, its pods stay tracked.
pub struct Feed {
    source: WatchSource,
    clock: Arc<Clock>,
    activity: Arc<Mutex<FeedActivity>>,
    is_listing: bool,
}

impl Feed {
    pub(crate) fn new(source: WatchSource, clock: Arc<Clock>, among: &Feeds) -> Self {
        let activity = among.add(clock.now());
        Self { source, clock, activity, is_listing: false }
    }

    /// Takes in one event of kube's watcher. For any other kind of watch, use the other methods.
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

    /// Call this just before a list is requested. If the list fails, call this again for the next
    /// try.
    pub fn begin_list(&mut self) {
        self.note_activity(None);
        self.is_listing = true;
        self.source.list_begins();
    }

    /// Call this for a pod that is in the list, or was added or modified. Pass the whole pod, with
    /// its status.
    pub fn apply(&mut self, pod: &Pod) {
        self.show(pod, self.is_listing);
    }

    /// Call this when the list is complete. The pods that the list left out count as gone.
    pub fn end_list(&mut self) {
        self.note_activity(None);
        lock(&self.activity).lists += u64::from(std::mem::take(&mut self.is_listing));
        self.source.list_ends();
    }

    /// Call this for a pod that no longer exists. For a pod that only has a deletion timestamp,
    /// call [`apply`](Self::apply).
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
        match ObservedPod::of(pod) {
            Some(observed) if is_listed => self.source.listed(observed),
            Some(observed) => self.source.changed(observed),
            None => {}
        }
    }

    fn note_activity(&self, pod: Option<&Pod>) {
        let mut activity = lock(&self.activity);
        activity.last = self.clock.now();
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
