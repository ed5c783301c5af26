//! Starts tracking a pod.

use super::directory::{Directory, name_key};
use super::pod::{Known, Learned, PodKey, Remote, Tracked};
use super::shared::Shared;
use super::{Error, Handle, PodId};
use crate::api::{View, is_mirror, is_name};
use crate::engine::{self, Placement};
use crate::status::{Accepted, Spec};
use crate::{Level, lock};
use arc_swap::ArcSwap;
use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// How long a turn waits for the watch to show a pod, or a newer version of it, before reading it.
pub(super) const WATCH_PATIENCE: Duration = Duration::from_millis(200);
const MAX_UID_BYTES: usize = 253;

#[derive(Clone, Copy)]
pub(super) struct Tracking {
    pub(super) is_static: bool,
    pub(super) first_seen: Timestamp,
    pub(super) placement: Placement,
}

impl Shared {
    pub(super) fn track(&self, pod: &Pod, tracking: Tracking) -> Result<Handle, Error> {
        let id = self.identify(pod)?;
        let name = name_key(&id.namespace, &id.name);
        let mut directory = lock(&self.directory);
        if !tracking.is_static && directory.tombstones.contains(&id.uid) {
            return Err(Error::Gone);
        }
        // Two handles must never write to one pod.
        let its_static_pod =
            directory.static_pod(&name).filter(|_| !tracking.is_static && is_mirror(pod));
        if let Some(handle) = its_static_pod.or_else(|| self.engine.get(id.uid.as_str())) {
            return Ok(handle);
        }
        let spec = Spec::of(pod);
        if let (Some(ours), Some(node)) = (&self.config.node, &spec.node_name)
            && !(node == ours || node.is_empty() || directory.has_feeds)
        {
            return Err(Error::OtherNode { node: node.clone() });
        }

        let placement = tracking.placement.priority(spec.priority.unwrap_or(0));
        let tracked = self.new_tracked(id, pod, spec, tracking);
        let handle = self
            .engine
            .register(PodKey(Arc::new(tracked)), placement)
            .map_err(Error::from_engine)?;
        self.take_name(&mut directory, name, &handle);
        drop(directory);

        let first = |current: Option<&Accepted>| {
            Ok::<_, engine::Error>((current.cloned().unwrap_or_default(), Level::Normal))
        };
        handle.update(first).map_err(Error::from_engine)?;
        self.review(&handle, Learned::Change);
        Ok(handle)
    }

    fn identify(&self, pod: &Pod) -> Result<PodId, Error> {
        let metadata = &pod.metadata;
        let segment = |text: Option<&str>, field| {
            text.filter(|text| is_name(text)).map(str::to_owned).ok_or(Error::InvalidPod { field })
        };
        let uid = metadata.uid.clone().filter(|uid| (1..=MAX_UID_BYTES).contains(&uid.len()));
        let default_namespace = self.api.default_namespace();
        let namespace = metadata.namespace.as_deref().unwrap_or(&default_namespace);
        Ok(PodId {
            name: segment(metadata.name.as_deref(), "metadata.name")?,
            namespace: segment(Some(namespace), "metadata.namespace")?,
            uid: uid.ok_or(Error::InvalidPod { field: "metadata.uid" })?,
        })
    }

    fn new_tracked(&self, id: PodId, pod: &Pod, spec: Spec, tracking: Tracking) -> Tracked {
        let now = self.engine.now();
        Tracked {
            id,
            is_static: tracking.is_static,
            is_mirror: is_mirror(pod),
            created: pod.metadata.creation_timestamp.as_ref().map(|time| time.0),
            tracked_at: tracking.first_seen,
            acknowledge_at: now + self.config.acknowledge_after,
            known: ArcSwap::from_pointee(Known {
                view: None,
                spec: Arc::new(spec),
                stored_end: None,
            }),
            remote: Mutex::new(Remote { read_at: Some(now + WATCH_PATIENCE), ..Remote::default() }),
            retired: false.into(),
        }
    }

    /// Lists the pod under its name, and gives it what the watches have shown of it.
    fn take_name(&self, directory: &mut Directory, name: Box<str>, handle: &Handle) {
        let pod = handle.key();
        let rival = directory.by_name.get(&name).cloned();
        let takes_mirror = |rival: &Handle| rival.key().is_static || rival.key().is_mirror;
        let displaced = rival.as_ref().filter(|rival| pod.is_static && takes_mirror(rival));
        if let Some(displaced) = displaced {
            displaced.key().retired.store(true, Relaxed);
            displaced.remove();
        }

        let was_forgotten = directory.forgotten.contains(&pod.id.uid);
        let seen = match pod.is_static {
            true => {
                let mirrors = directory
                    .seen
                    .values_mut()
                    .filter(|seen| seen.mirror_name.as_ref() == Some(&name));
                mirrors.max_by(|a, b| View::compare_versions(&a.version, &b.version))
            }
            false => directory.seen.get_mut(pod.id.uid.as_str()),
        };
        let view = seen.map(|seen| seen.view.take());
        if was_forgotten || matches!(view, Some(None)) {
            // It was tracked before, and the watch may lag behind those writes.
            pod.remote().demand_read();
        }
        if let Some(view) = view.flatten() {
            pod.learn(*view, None, self.tick());
        }
        let keeps_name = |rival: &Handle| {
            displaced.is_none()
                && !pod.is_static
                && (rival.key().is_static || rival.key().created > pod.created)
        };
        if !rival.as_ref().is_some_and(keeps_name) {
            directory.by_name.insert(name, handle.clone());
        }
    }
}
