//! The pods, their version counter and their recent history: the part that etcd plays.

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    sync::Arc,
};

use bytes::Bytes;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;

use super::{
    history::{Event, History},
    pod::{Draft, PodKey, StoredPod},
    refusal::Refusal,
    request::{Selectable, Selector},
};

const ETCD_REQUEST_BYTES: usize = 3 << 19;
const ETCD_CLIENT_MESSAGE_BYTES: usize = 2 << 20;
const CALENDAR_START: Timestamp = Timestamp::constant(1_735_689_600, 0);

#[derive(Clone)]
pub(super) struct Contents {
    pods: HashMap<PodKey, Arc<StoredPod>>,
    /// The same pods, so that a node's list does not visit the others.
    by_node: HashMap<String, BTreeMap<PodKey, Arc<StoredPod>>>,
    version: u64,
}

impl Default for Contents {
    fn default() -> Self {
        // In a request, version 0 means "any".
        Self { pods: HashMap::new(), by_node: HashMap::new(), version: 1 }
    }
}

impl Contents {
    fn insert(&mut self, pod: Arc<StoredPod>) {
        let of_node = self.by_node.entry(pod.node().to_owned()).or_default();
        of_node.insert(pod.key().clone(), pod.clone());
        self.pods.insert(pod.key().clone(), pod);
    }

    fn remove(&mut self, pod: &StoredPod) {
        self.pods.remove(pod.key());
        let Some(of_node) = self.by_node.get_mut(pod.node()) else { return };
        of_node.remove(pod.key());
        if of_node.is_empty() {
            self.by_node.remove(pod.node());
        }
    }
}

impl fmt::Debug for Contents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Contents")
            .field("pods", &self.pods.len())
            .field("version", &self.version)
            .finish()
    }
}

pub(super) struct Store {
    contents: Contents,
    pub(super) history: History,
    first_write: Option<Instant>,
    /// Never restored, so that no UID is used twice.
    pods_created: u64,
}

impl Default for Store {
    fn default() -> Self {
        let contents = Contents::default();
        let history = History::after(contents.version);
        Self { contents, history, first_write: None, pods_created: 0 }
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.contents.fmt(f)
    }
}

impl Store {
    pub(super) fn contents(&self) -> &Contents {
        &self.contents
    }

    pub(super) fn restore(&mut self, contents: Contents) {
        self.history = History::after(contents.version);
        self.contents = contents;
    }

    /// A new pod's serial number and UID. The UID's random part keeps stand-ins apart, and follows
    /// `fastrand::seed`, so that a seeded test puts each pod on the same shard in every run.
    pub(super) fn next_identity(&mut self) -> (u64, String) {
        self.pods_created += 1;
        let serial = self.pods_created;
        let (high, low) = (fastrand::u32(..), fastrand::u16(..));
        (serial, format!("{high:08x}-{low:04x}-4000-8000-{serial:012x}"))
    }

    pub(super) fn version(&self) -> u64 {
        self.contents.version
    }

    /// The calendar time, in whole seconds.
    pub(super) fn now(&mut self) -> Timestamp {
        let elapsed = self.first_write.get_or_insert_with(Instant::now).elapsed();
        add_seconds(CALENDAR_START, elapsed.as_secs().try_into().unwrap_or(i64::MAX))
    }

    pub(super) fn get(&self, key: &PodKey) -> Result<Arc<StoredPod>, Refusal> {
        self.contents.pods.get(key).cloned().ok_or_else(|| Refusal::not_found(&key.name))
    }

    /// In the order of their keys.
    pub(super) fn select(&self, selector: &Selector) -> Vec<&Arc<StoredPod>> {
        let Contents { pods, by_node, .. } = &self.contents;
        let required = |field| selector.required_value(field);
        let key = required(Selectable::Namespace).zip(required(Selectable::Name));
        let mut selected: Vec<_> = match (key, required(Selectable::Node)) {
            (Some((namespace, name)), _) => {
                pods.get(&PodKey::new(namespace, name)).into_iter().collect()
            }
            (None, Some(node)) => {
                by_node.get(node).into_iter().flat_map(BTreeMap::values).collect()
            }
            (None, None) => pods.values().collect(),
        };
        selected.retain(|pod| selector.matches(pod.key(), pod.node()));
        selected.sort_by_key(|pod| pod.key());
        selected
    }

    /// Stores a new version and returns it encoded.
    pub(super) fn put(&mut self, draft: Draft) -> Result<Bytes, Refusal> {
        let exists = self.contents.pods.contains_key(&draft.definition.key);
        let pod = draft.seal(self.version() + 1, if exists { "MODIFIED" } else { "ADDED" });
        let encoded = pod.encoded();
        check_size(encoded.len())?;
        self.record(&pod);
        self.contents.insert(Arc::new(pod));
        Ok(encoded)
    }

    /// Removes a pod and returns its last state encoded.
    pub(super) fn remove(&mut self, last_state: Draft) -> Bytes {
        let pod = last_state.seal(self.version() + 1, "DELETED");
        self.record(&pod);
        self.contents.remove(&pod);
        pod.encoded()
    }

    fn record(&mut self, pod: &StoredPod) {
        self.contents.version += 1;
        self.history.record(Event {
            version: self.contents.version,
            at: Instant::now(),
            pod: Arc::clone(&pod.definition),
            line: pod.event.clone(),
        });
    }
}

pub(super) fn add_seconds(time: Timestamp, seconds: i64) -> Timestamp {
    time.saturating_add(SignedDuration::from_secs(seconds)).unwrap_or(time)
}

fn check_size(bytes: usize) -> Result<(), Refusal> {
    if bytes > ETCD_CLIENT_MESSAGE_BYTES {
        Err(Refusal::internal(format!(
            "rpc error: code = ResourceExhausted desc = trying to send message larger than max \
             ({bytes} vs. {ETCD_CLIENT_MESSAGE_BYTES})"
        )))
    } else if bytes > ETCD_REQUEST_BYTES {
        Err(Refusal::internal("etcdserver: request is too large"))
    } else {
        Ok(())
    }
}
