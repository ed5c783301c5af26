use super::source::Source;
use crate::api::{View, is_mirror};
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::watcher::Event;
use std::fmt;

/// Passes the events of one of the agent's own watches to the writer. See
/// [`Writer::feed`](super::Writer::feed).
///
/// A feed retires the pods that it showed and then deletes or leaves out of a list. So select pods
/// by node alone, since a pod that stops matching looks deleted, and keep the watcher's default of
/// listing the most recent version. A feed may stall for any length of time.
///
/// If it is dropped, its pods stay tracked.
pub struct Feed(pub(super) Source);

impl Feed {
    /// Takes in one event. Call it with every event, in order, before acting on it.
    pub fn observe(&mut self, event: &Event<Pod>) {
        match event {
            Event::Init => self.0.list_begins(),
            Event::InitApply(pod) => View::of(pod).into_iter().for_each(|view| self.0.listed(view)),
            Event::InitDone => self.0.list_ends(),
            Event::Apply(pod) => View::of(pod).into_iter().for_each(|view| self.0.changed(view)),
            Event::Delete(pod) => {
                let metadata = &pod.metadata;
                let name = metadata.namespace.as_deref().zip(metadata.name.as_deref());
                if let Some(uid) = &metadata.uid {
                    self.0.deleted(uid, name.filter(|_| is_mirror(pod)));
                }
            }
        }
    }
}

impl fmt::Debug for Feed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Feed").field(&self.0.id().0).finish()
    }
}
