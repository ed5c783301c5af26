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
/// A feed retires the pods that it showed and then deletes or leaves out of a list. So select pods
/// by node alone, since a pod that stops matching looks deleted, and keep the watcher's default of
/// listing the most recent version. A feed may stall for any length of time.
///
/// If it is dropped, its pods stay tracked.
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
