//! Starts tracking a pod.
//!
//! The *engine* schedules the writes. It keeps each pod's desired status in a *slot*, and the slots
//! of one node in a *group*. A *mirror* is the pod on the server that receives a static pod's
//! status.

use super::index::{Index, Tables, name_key};
use super::node_pods::NodePods;
use super::slot::queue_if_due;
use super::slot::{Group, PodSlot};
use super::tracked::{PodKey, Removal, Tracked};
use crate::Level;
use crate::api::is_name;
use crate::digest::digest;
use crate::engine::{self, Placement};
use crate::object::Origin;
use crate::pod::Error;
use crate::pod::desired::PackedDesired;
use crate::pod::kubelet::ending::claims_readiness;
use crate::pod::model::{Spec, is_mirror};
use crate::pod::sync::{GivenSpec, PodId, PodIdentity};
use k8s_openapi::{
    api::core::v1::{Pod, PodStatus},
    jiff::Timestamp,
};
use std::{cmp::Reverse, sync::Arc, time::Duration};

const MAX_UID_BYTES: usize = 253;

/// Labels that differ within one workload, and so say nothing of what its pods have in common.
const PER_POD_LABELS: [&str; 3] = [
    "apps.kubernetes.io/pod-index",
    "batch.kubernetes.io/job-completion-index",
    "statefulset.kubernetes.io/pod-name",
];

#[derive(Clone, Copy)]
pub(crate) struct TrackOptions {
    pub(crate) is_static: bool,
    pub(crate) first_seen: Timestamp,
    /// How the engine ranks the pod among the others, and when the pod's first write may go.
    pub(crate) placement: Placement,
}

impl TrackOptions {
    /// For an ordinary pod that is first seen now.
    pub(crate) fn now(node_pods: &NodePods) -> Self {
        Self {
            is_static: false,
            first_seen: node_pods.context.clock.wall_seconds(),
            placement: Placement::default(),
        }
    }
}

/// Calls `track` for each pod, by priority and then by creation time, and queues the pods' first
/// writes in that order. The results are in the order of `pods`.
pub(crate) fn track_in_order<'a, T>(
    pods: impl IntoIterator<Item = &'a Pod>,
    node_pods: &NodePods,
    track: impl Fn(&Pod, TrackOptions) -> T,
) -> Vec<T> {
    let (options, now) = (TrackOptions::now(node_pods), node_pods.context.clock.now());
    let priority =
        |pod: &Pod| Reverse(pod.spec.as_ref().and_then(|spec| spec.priority).unwrap_or(0));
    let mut pods: Vec<_> = pods.into_iter().enumerate().collect();
    pods.sort_by_key(|(_, pod)| (priority(pod), &pod.metadata.creation_timestamp));
    let track = |((position, pod), place)| {
        let placement = Placement::default().first_wait_from(now + Duration::from_micros(place));
        (position, track(pod, TrackOptions { placement, ..options }))
    };
    let mut results: Vec<_> = pods.into_iter().zip(0..).map(track).collect();
    results.sort_by_key(|(position, _)| *position);
    results.into_iter().map(|(_, result)| result).collect()
}

pub(crate) fn track(
    index: &Index,
    node_pods: &Arc<NodePods>,
    group: &Group,
    pod: &Pod,
    options: TrackOptions,
) -> Result<PodSlot, Error> {
    let id = identify(pod, node_pods, options.is_static)?;
    loop {
        let mut tables = index.tables();
        if let Some(slot) = already_tracked(&tables, &id, pod, options)? {
            // The pod is tracked already. If that is under another node, its handle would write
            // with that node's credentials, or to that node's mirror.
            if node_pods.context.added_name().is_some_and(|node| *slot.pod().node != *node) {
                return Err(Error::OtherNode { node: slot.pod().node.to_string() });
            }
            drop(tables);
            take_newer_spec(&slot, pod);
            return Ok(slot);
        }
        let given = given_spec(pod, options.is_static);
        let spec = given.spec();
        check_node(node_pods, spec, &tables)?;
        let mut placement = options.placement.priority(spec.priority.unwrap_or(0));
        // A new pod's first write waits a little. If the pod starts quickly, one write then carries
        // both `startTime` and Ready.
        let looks_new =
            options.is_static || pod.status.as_ref().is_none_or(|it| it.start_time.is_none());
        if looks_new {
            placement = placement.first_linger(node_pods.settings.acknowledge_after);
        }
        let identity = PodIdentity {
            id: id.clone(),
            is_static: options.is_static,
            may_be_ready: options.is_static
                || tables.forgotten.contains(&id.uid)
                || pod.status.as_ref().is_some_and(claims_readiness),
            created: pod.metadata.creation_timestamp.as_ref().map(|time| time.0),
            tracked_at: options.first_seen,
        };
        let key = PodKey(Arc::new(Tracked::new(
            identity,
            is_mirror(pod),
            given,
            looks_new,
            node_pods.clone(),
        )));
        let slot = PodSlot::register(group, key.clone(), placement).map_err(Error::from_engine)?;
        if slot.pod().is(&key) {
            register(&mut tables, &slot);
            drop(tables);
            return seed_and_queue(slot, pod);
        }
        // The engine returned the slot of another pod with an equal key. That pod writes to the
        // same mirror, or is half-way through its removal. Remove that pod, and try again.
        drop(tables);
        index.remove(&slot, displacement(&slot.pod().identity, &key.identity)?);
    }
}

fn given_spec(pod: &Pod, is_static: bool) -> GivenSpec {
    if !is_static {
        return GivenSpec::Stored(Spec::of_stored(pod), version_of(pod));
    }
    // A static pod's manifest does not come from the server, whatever its metadata says. If the
    // manifest has only metadata, the mirror's spec is all that there is to go by.
    let spec = Spec::of(pod);
    if spec.containers.is_empty() { GivenSpec::Stored(spec, 0) } else { GivenSpec::Manifest(spec) }
}

/// The resourceVersion of a pod from the server. It is 0 if the pod has no resourceVersion, or has
/// only metadata.
fn version_of(pod: &Pod) -> u64 {
    let has_spec = pod.spec.as_ref().is_some_and(|spec| !spec.containers.is_empty());
    let version = pod.metadata.resource_version.as_ref().filter(|_| has_spec);
    version.and_then(|version| version.parse().ok()).unwrap_or(0)
}

/// Takes the spec of a pod that was given to `track` again, if that spec is newer. The agent's own
/// watch can be ahead of the writer's watch, and so be first to show a new ephemeral container.
fn take_newer_spec(slot: &PodSlot, pod: &Pod) {
    let (tracked, version) = (slot.pod(), version_of(pod));
    if !tracked.identity.is_static && tracked.snapshot.load().is_older_than(version) {
        let (spec, clock) = (Spec::of_stored(pod), &tracked.node_pods.context.clock);
        if tracked.with_machine(|machine| machine.observe_spec(spec, version, clock.moment())) {
            queue_if_due(slot);
        }
    }
}

fn identify(pod: &Pod, node_pods: &NodePods, is_static: bool) -> Result<PodId, Error> {
    let metadata = &pod.metadata;
    let segment = |text: Option<&str>, field| {
        text.filter(|text| is_name(text)).map(str::to_owned).ok_or(Error::InvalidPod { field })
    };
    let given = metadata.uid.clone().filter(|uid| !uid.is_empty());
    let uid = given.or_else(|| is_static.then(|| uid_from_content(pod)));
    let uid = uid.filter(|uid| uid.len() <= MAX_UID_BYTES);
    let default_namespace = node_pods.context.client.default_namespace();
    let namespace = metadata.namespace.as_deref().unwrap_or(&default_namespace);
    Ok(PodId {
        name: segment(metadata.name.as_deref(), "metadata.name")?,
        namespace: segment(Some(namespace), "metadata.namespace")?,
        uid: uid.ok_or(Error::InvalidPod { field: "metadata.uid" })?,
    })
}

/// Fails unless the pod is allowed to be written with this node's client.
fn check_node(node_pods: &NodePods, spec: &Spec, tables: &Tables) -> Result<(), Error> {
    if node_pods.is_closed() {
        return Err(Error::ShutDown);
    }
    let node = spec.node_name.as_deref().unwrap_or_default();
    let is_ours =
        node_pods.context.name.as_deref().is_none_or(|ours| node == ours || node.is_empty());
    // If the agent passes its own watch on to the writer (a feed), the writer's own client is
    // allowed to serve any node.
    let may_be_fed = node_pods.context.added_name().is_none() && tables.has_feeds;
    if node_pods.context.has_transport() && (is_ours || may_be_fed) {
        Ok(())
    } else {
        Err(Error::OtherNode { node: node.to_owned() })
    }
}

/// Makes a UID for a static pod that has no UID, by hashing the manifest as the kubelet does. The
/// UID never leaves this process.
fn uid_from_content(manifest: &Pod) -> String {
    let content = serde_json::to_vec(&(&manifest.metadata, &manifest.spec)).unwrap_or_default();
    format!("static-{:016x}", digest(content))
}

fn already_tracked(
    tables: &Tables,
    id: &PodId,
    pod: &Pod,
    options: TrackOptions,
) -> Result<Option<PodSlot>, Error> {
    let is_from_server = !options.is_static;
    let its_static_pod = || {
        let mirror_name =
            (is_from_server && is_mirror(pod)).then(|| name_key(&id.namespace, &id.name))?;
        tables.static_pod(&mirror_name)
    };
    if is_from_server && tables.with_uid(&id.uid).is_none() && tables.gone.contains(&id.uid) {
        return Err(Error::Gone);
    }
    match its_static_pod().or_else(|| tables.with_uid(&id.uid)) {
        Some(slot) if !slot.is_registered() => Err(Error::ShutDown),
        found => Ok(found.cloned()),
    }
}

/// Two tracked pods cannot write to the same mirror. This returns the reason for removing the `old`
/// pod, or fails if the `new` pod is the one that is out of date.
fn displacement(old: &PodIdentity, new: &PodIdentity) -> Result<Removal, Error> {
    match old.created.zip(new.created).filter(|_| !old.is_static && !new.is_static) {
        // Two mirrors cannot have one name, so the older of them no longer exists.
        Some((old, new)) if new < old => Err(Error::Gone),
        Some((old, new)) if old < new => Ok(Removal::Gone),
        _ => Ok(Removal::Forgotten),
    }
}

/// Adds the pod to the index, and gives it what the watches have shown of it.
fn register(tables: &mut Tables, slot: &PodSlot) {
    let pod = slot.pod();
    let id = &pod.identity.id;
    tables.list(slot);
    let entry = if pod.identity.is_static {
        tables.watch_entries.newest_mirror(&name_key(&id.namespace, &id.name))
    } else {
        tables.watch_entries.get_mut(&id.uid)
    };
    let observed = entry.map(|entry| entry.observed.take());
    if observed.is_none() {
        tables.unobserved.insert(slot);
    }
    // If the pod was tracked before, the watch might not have shown the writes that we made then.
    let may_lag = match (&observed, tables.forgotten.get(&id.uid)) {
        (Some(Some(shown)), Some(Some(last))) => shown.version.parse().ok() < Some(*last),
        (Some(None), _) | (_, Some(_)) => true,
        (_, None) => false,
    };
    pod.with_machine(|machine| {
        if may_lag {
            machine.demand_read();
        }
        if let Some(observed) = observed.flatten() {
            machine.observe(*observed, Origin::Event, pod.node_pods.context.clock.moment());
        }
    });
}

/// Gives the pod its first desired status and queues the pod, so that its `startTime` is written
/// even if the agent reports nothing.
fn seed_and_queue(slot: PodSlot, pod: &Pod) -> Result<PodSlot, Error> {
    // Tell the engine the pod's workload, which the engine calls a flow. It keeps the failures of
    // one workload from delaying the others. A workload is the pods of one controller, or else the
    // pods that have the same labels.
    let mut owners = pod.metadata.owner_references.iter().flatten();
    let owner = owners.find(|owner| owner.controller == Some(true)).map(|owner| &owner.uid);
    let labels = pod.metadata.labels.iter().flatten().filter(|_| owner.is_none());
    let labels: Vec<_> =
        labels.filter(|(name, _)| !PER_POD_LABELS.contains(&name.as_str())).collect();
    slot.set_flow(&slot.pod().identity.id.namespace, (owner, labels));

    // The given status stands in for the server's status, unless a watch has shown that already.
    let tracked = slot.pod();
    let needs_a_seed = !tracked.identity.is_static && !tracked.snapshot.load().has_recent_status();
    let seed = match &pod.status {
        Some(status) if needs_a_seed => PackedDesired::new(status),
        _ => PackedDesired::new(&PodStatus::default()),
    };
    slot.update(|current| {
        Ok::<_, engine::Error>((current.unwrap_or(&seed).clone(), Level::Normal))
    })
    .map_err(Error::from_engine)?;
    queue_if_due(&slot);
    Ok(slot)
}
