//! The pods, their version counter and their recent history: the part that etcd plays.

use std::{
    collections::{BTreeMap, VecDeque},
    fmt,
    sync::Arc,
};

use bytes::Bytes;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use tokio::{sync::watch, time::Instant};

use super::{
    pod::{Definition, Draft, PodKey, StoredPod},
    refusal::Refusal,
    request::Selector,
};

const HISTORY_EVENTS: usize = 20_000;
const HISTORY_BYTES: usize = 32 << 20;
const ETCD_REQUEST_BYTES: usize = 3 << 19;
const ETCD_CLIENT_MESSAGE_BYTES: usize = 2 << 20;
const CALENDAR_START: Timestamp = Timestamp::constant(1_735_689_600, 0);

#[derive(Clone)]
pub(super) struct Contents {
    pods: BTreeMap<PodKey, Arc<StoredPod>>,
    version: u64,
}

impl Default for Contents {
    fn default() -> Self {
        // In a request, version 0 means "any".
        Self { pods: BTreeMap::new(), version: 1 }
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

pub(super) struct Event {
    pub(super) at: Instant,
    pub(super) pod: Arc<Definition>,
    pub(super) line: Bytes,
}

#[derive(Default)]
pub(super) struct Store {
    contents: Contents,
    /// One event for each version, ending with the current one.
    history: VecDeque<Event>,
    history_bytes: usize,
    /// Replaced by a restore, which is how open watches learn of it.
    changes: watch::Sender<()>,
    first_write: Option<Instant>,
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
        *self = Self { contents, first_write: self.first_write, ..Self::default() };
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

    pub(super) fn select(&self, selector: &Selector) -> impl Iterator<Item = &Arc<StoredPod>> {
        self.contents.pods.values().filter(|pod| selector.matches(pod.key(), pod.node()))
    }

    /// Stores a new version and returns it encoded.
    pub(super) fn put(&mut self, draft: Draft) -> Result<Bytes, Refusal> {
        let exists = self.contents.pods.contains_key(&draft.definition.key);
        let pod = draft.seal(self.version() + 1, if exists { "MODIFIED" } else { "ADDED" });
        let encoded = pod.encoded();
        check_size(encoded.len())?;
        self.record(&pod);
        self.contents.pods.insert(pod.key().clone(), Arc::new(pod));
        Ok(encoded)
    }

    /// Removes a pod and returns its last state encoded.
    pub(super) fn remove(&mut self, last_state: Draft) -> Bytes {
        let pod = last_state.seal(self.version() + 1, "DELETED");
        self.record(&pod);
        self.contents.pods.remove(pod.key());
        pod.encoded()
    }

    fn record(&mut self, pod: &StoredPod) {
        self.contents.version += 1;
        self.history_bytes += pod.event.len();
        self.history.push_back(Event {
            at: Instant::now(),
            pod: Arc::clone(&pod.definition),
            line: pod.event.clone(),
        });
        while (self.history.len() > HISTORY_EVENTS || self.history_bytes > HISTORY_BYTES)
            && let Some(oldest) = self.history.pop_front()
        {
            self.history_bytes -= oldest.line.len();
        }
        self.changes.send_replace(());
    }

    pub(super) fn subscribe(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// The event that followed `version`, if there is one yet.
    pub(super) fn event_after(&self, version: u64) -> Result<Option<&Event>, Refusal> {
        let oldest = self.version() - self.history.len() as u64;
        let index = version.checked_sub(oldest).ok_or_else(|| Refusal::expired(version, oldest))?;
        Ok(usize::try_from(index).ok().and_then(|index| self.history.get(index)))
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
