//! The objects, their version counter and their recent history: the part that etcd plays.

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    sync::Arc,
};

use bytes::Bytes;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;

use super::{
    calendar::Calendar,
    history::{WatchCache, WatchEvent},
    object::{ObjectKey, PendingWrite, Stored},
    request::{Selectable, Selector},
    resource::Resource,
    status_error::StatusError,
};

/// etcd refuses a request that is larger than this, which is 1.5 MiB.
const ETCD_REQUEST_BYTES: usize = 3 << 19;
/// The API server's etcd client refuses to send a message that is larger than this.
const ETCD_CLIENT_MESSAGE_BYTES: usize = 2 << 20;

/// The part of the store that a snapshot saves and a restore puts back.
#[derive(Clone)]
pub(super) struct Contents {
    objects: HashMap<ObjectKey, Arc<Stored>>,
    /// The same objects by resource and node, so that a list for one node does not visit the
    /// objects of other nodes.
    by_node: HashMap<(Resource, String), BTreeMap<ObjectKey, Arc<Stored>>>,
    version: u64,
}

impl Default for Contents {
    fn default() -> Self {
        // Start at 1, because in a request, version 0 means "any version".
        Self { objects: HashMap::new(), by_node: HashMap::new(), version: 1 }
    }
}

impl Contents {
    fn insert(&mut self, object: Arc<Stored>) {
        let of_node = self.by_node.entry((object.key().resource, object.node().to_owned()));
        of_node.or_default().insert(object.key().clone(), object.clone());
        self.objects.insert(object.key().clone(), object);
    }

    fn remove(&mut self, object: &Stored) {
        self.objects.remove(object.key());
        let key = (object.key().resource, object.node().to_owned());
        let Some(of_node) = self.by_node.get_mut(&key) else { return };
        of_node.remove(object.key());
        if of_node.is_empty() {
            self.by_node.remove(&key);
        }
    }
}

impl fmt::Debug for Contents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Contents")
            .field("objects", &self.objects.len())
            .field("version", &self.version)
            .finish()
    }
}

pub(super) struct Store {
    contents: Contents,
    /// One history for each `Resource`, indexed by its discriminant.
    histories: [WatchCache; 4],
    pub(super) calendar: Calendar,
    /// How many objects were ever created. A restore leaves this count alone, so that no UID is
    /// used twice.
    created: u64,
}

impl Default for Store {
    fn default() -> Self {
        let contents = Contents::default();
        let histories = Resource::ALL.map(|_| WatchCache::after(contents.version));
        Self { contents, histories, calendar: Calendar::default(), created: 0 }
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
        self.histories = Resource::ALL.map(|_| WatchCache::after(contents.version));
        self.contents = contents;
    }

    pub(super) fn history(&mut self, resource: Resource) -> &mut WatchCache {
        &mut self.histories[resource as usize]
    }

    /// A new object's serial number and UID. The UID has a random part, so that two stand-ins do
    /// not give out the same UIDs. That part follows `fastrand::seed`, so a seeded test has the
    /// same UIDs in every run.
    pub(super) fn next_identity(&mut self) -> (u64, String) {
        self.created += 1;
        let serial = self.created;
        let (high, low) = (fastrand::u32(..), fastrand::u16(..));
        (serial, format!("{high:08x}-{low:04x}-4000-8000-{serial:012x}"))
    }

    pub(super) fn version(&self) -> u64 {
        self.contents.version
    }

    /// The calendar time, in whole seconds.
    pub(super) fn now(&self) -> Timestamp {
        let now = self.calendar.now().try_into().unwrap_or(Timestamp::MAX);
        Timestamp::from_second(now.as_second()).unwrap_or(now)
    }

    pub(super) fn get(&self, key: &ObjectKey) -> Result<Arc<Stored>, StatusError> {
        self.contents.objects.get(key).cloned().ok_or_else(|| StatusError::not_found(key))
    }

    /// The objects that `selector` picks, in the order of their keys.
    pub(super) fn select(&self, selector: &Selector) -> Vec<&Arc<Stored>> {
        let (Contents { objects, by_node, .. }, resource) = (&self.contents, selector.resource);
        let required = |field| selector.required_value(field);
        let key = required(Selectable::Namespace).zip(required(Selectable::Name));
        let mut selected: Vec<_> = match (key, selector.node()) {
            (Some((namespace, name)), _) => {
                objects.get(&ObjectKey::new(resource, namespace, name)).into_iter().collect()
            }
            (None, Some(node)) => by_node
                .get(&(resource, node.to_owned()))
                .into_iter()
                .flat_map(BTreeMap::values)
                .collect(),
            (None, None) => {
                objects.values().filter(|object| object.key().resource == resource).collect()
            }
        };
        selected.retain(|object| selector.matches(&object.definition));
        selected.sort_by_key(|object| object.key());
        selected
    }

    /// Stores a new version and returns it encoded.
    pub(super) fn put(&mut self, draft: PendingWrite) -> Result<Bytes, StatusError> {
        let exists = self.contents.objects.contains_key(&draft.definition.key);
        let object = draft.seal(self.version() + 1, if exists { "MODIFIED" } else { "ADDED" });
        let encoded = object.encoded();
        check_size(encoded.len())?;
        self.record(&object);
        self.contents.insert(Arc::new(object));
        Ok(encoded)
    }

    /// Removes an object and returns its last state encoded.
    pub(super) fn remove(&mut self, last_state: PendingWrite) -> Bytes {
        let object = last_state.seal(self.version() + 1, "DELETED");
        self.record(&object);
        self.contents.remove(&object);
        object.encoded()
    }

    fn record(&mut self, object: &Stored) {
        self.contents.version += 1;
        let version = self.contents.version;
        self.history(object.key().resource).record(WatchEvent {
            version,
            at: Instant::now(),
            object: Arc::clone(&object.definition),
            line: object.event.clone(),
        });
    }
}

pub(super) fn add_seconds(time: Timestamp, seconds: i64) -> Timestamp {
    time.saturating_add(SignedDuration::from_secs(seconds)).unwrap_or(time)
}

fn check_size(bytes: usize) -> Result<(), StatusError> {
    if bytes > ETCD_CLIENT_MESSAGE_BYTES {
        Err(StatusError::internal(format!(
            "rpc error: code = ResourceExhausted desc = trying to send message larger than max \
             ({bytes} vs. {ETCD_CLIENT_MESSAGE_BYTES})"
        )))
    } else if bytes > ETCD_REQUEST_BYTES {
        Err(StatusError::internal("etcdserver: request is too large"))
    } else {
        Ok(())
    }
}
