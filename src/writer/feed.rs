use super::directory::{Shown, Source, name_key};
use super::shared::Shared;
use crate::api::{View, is_mirror};
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::watcher::Event;
use std::{fmt, sync::Weak};

/// Passes the events of one of the agent's own watches to the writer. See
/// [`Writer::feed`](super::Writer::feed).
///
/// A feed retires the pods that it showed and then deletes or leaves out of a list. So select pods
/// by node alone, since a pod that stops matching looks deleted, and keep the watcher's default of
/// listing the most recent version. A feed may stall for any length of time.
pub struct Feed {
    pub(super) shared: Weak<Shared>,
    pub(super) source: Source,
    pub(super) list_began: Option<u64>,
}

impl Feed {
    /// Takes in one event. Call it with every event, in order, before acting on it.
    pub fn observe(&mut self, event: &Event<Pod>) {
        let Some(shared) = self.shared.upgrade() else {
            return;
        };
        let show = |pod, shown| {
            View::of(pod).into_iter().for_each(|view| shared.show(self.source, view, shown))
        };
        match event {
            Event::Init => self.list_began = Some(shared.tick()),
            Event::InitApply(pod) => show(pod, Shown::FedList),
            Event::InitDone => self
                .list_began
                .take()
                .into_iter()
                .for_each(|began| shared.show_list_end(self.source, began)),
            Event::Apply(pod) => show(pod, Shown::Event),
            Event::Delete(pod) => {
                let name = pod.metadata.namespace.as_ref().zip(pod.metadata.name.as_ref());
                let mirror_name = name
                    .filter(|_| is_mirror(pod))
                    .map(|(namespace, name)| name_key(namespace, name));
                if let Some(uid) = &pod.metadata.uid {
                    shared.show_gone(uid, mirror_name);
                }
            }
        }
    }
}

/// Its pods stay tracked.
impl Drop for Feed {
    fn drop(&mut self) {
        if let Some(shared) = self.shared.upgrade() {
            shared.drop_source(self.source);
        }
    }
}

impl fmt::Debug for Feed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Feed").field(&self.source.0).finish()
    }
}
