//! Schedules the requests for Nodes and Events. A *lane* is one instance of the engine, our write
//! scheduler, with its own budget of requests per second. Nodes have one lane and Events another.
//! List requests wait in the Nodes' lane too.
//!
//! The engine knows each object as a *key*, and takes turns among *groups* of keys, normally one
//! group for each node. Each key has a *slot*, which normally holds the key's latest value. But
//! Nodes and Events keep that value themselves. They use the slot only to count their changes and
//! to wait for the budget, so the value in the slot is `()`.

use crate::coalesce::Version;
use crate::engine::{self, ConfigError, GroupConfig, Outcome, Placement, Sink};
use crate::{Level, lock};
use futures_util::future::BoxFuture;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;
use tokio::sync::oneshot;

/// An object that is written through a [`Lane`].
pub(crate) trait Syncable: Send + Sync {
    /// Makes at most one request, to bring the server's copy closer to the latest value.
    fn sync(&self) -> BoxFuture<'_, Outcome>;
}

/// An object as the engine's key. A key is equal only to its own clones.
#[derive(Clone)]
pub(crate) struct ObjectKey(Arc<dyn Syncable>);

impl PartialEq for ObjectKey {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for ObjectKey {}

impl Hash for ObjectKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).addr().hash(state);
    }
}

pub(crate) type Lane = engine::Engine<ObjectKey, ()>;
pub(crate) type LaneGroup = engine::Group<ObjectKey, ()>;
/// What a caller awaits to learn whether a change of the object was stored.
pub(crate) type ObjectTicket = engine::Ticket<ObjectKey, ()>;

pub(crate) fn start_lane(config: engine::Config) -> Result<Arc<Lane>, ConfigError> {
    Lane::start(ObjectSink, config).map(Arc::new)
}

struct ObjectSink;

impl Sink<ObjectKey, ()> for ObjectSink {
    async fn write(&self, key: &ObjectKey, (): &()) -> Outcome {
        key.0.sync().await
    }
}

/// The engine's handle for one object.
pub(crate) struct ObjectSlot(engine::Handle<ObjectKey, ()>);

impl ObjectSlot {
    pub(crate) fn register(
        group: &LaneGroup,
        object: Arc<dyn Syncable>,
    ) -> Result<Self, engine::Error> {
        group.register(ObjectKey(object), Placement::default()).map(Self)
    }

    /// Counts a change that the object already holds, and queues the object to be synced.
    pub(crate) fn request_sync(&self, level: Level) -> Result<Version, engine::Error> {
        self.0.publish((), level)
    }
}

impl Deref for ObjectSlot {
    type Target = engine::Handle<ObjectKey, ()>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// A group that is added to the engine when it is first needed. So a node that registers no Node,
/// or records no Event, uses no memory in that lane.
///
/// The `Weak` is emptied when the group is [closed](Self::close).
pub(crate) struct LazyGroup(Mutex<(Weak<Lane>, Option<LaneGroup>)>);

impl LazyGroup {
    pub(crate) fn new(engine: &Arc<Lane>) -> Self {
        Self(Mutex::new((Arc::downgrade(engine), None)))
    }

    /// Returns the group, and adds it to the engine on the first call. `None` if the group was
    /// closed before it was added, or if the engine is gone.
    pub(crate) fn get(&self, config: impl FnOnce() -> GroupConfig) -> Option<LaneGroup> {
        let (engine, group) = &mut *lock(&self.0);
        if group.is_none() {
            *group = engine.upgrade()?.add_group(config()).ok();
        }
        group.clone()
    }

    /// The group, if it was added.
    pub(crate) fn existing(&self) -> Option<LaneGroup> {
        lock(&self.0).1.clone()
    }

    /// Prevents the group from being added from now on. Returns the group if it was added before.
    pub(crate) fn close(&self) -> Option<LaneGroup> {
        let (engine, group) = &mut *lock(&self.0);
        *engine = Weak::new();
        group.clone()
    }
}

/// A list request counts against the cap on requests in flight for this long at most. Otherwise
/// requests that hang could fill the cap, and keep every other node from listing.
const MAX_TIME_IN_FLIGHT: Duration = Duration::from_secs(5);

/// The queue in which the lists of all nodes wait for the budget of the Nodes' lane, and for room
/// under its cap on requests in flight.
///
/// Each list is a key of the engine for as long as it lasts. When its turn comes, the key tells the
/// task that wants to list to go ahead, and stays in flight until that task is done.
#[derive(Clone)]
pub(crate) struct ListQueue(LaneGroup);

/// The right to make one list. Drop it when the list has ended.
pub(crate) struct ListTurn {
    _ended: oneshot::Sender<()>,
}

/// The key of one list. Until the list's turn has come, the key holds the channel to the waiting
/// task.
struct PendingList(Mutex<Option<oneshot::Sender<ListTurn>>>);

/// Takes a list out of the queue if its task stops waiting.
struct QueuedList(ObjectSlot);

impl ListQueue {
    pub(crate) fn new(lane: &Lane) -> Result<Self, ConfigError> {
        // A group normally gets one request in flight beyond the cap, so that each node can always
        // write. The lists are no node, and must stay within the cap.
        lane.add_group(GroupConfig::named("lists").without_reserve()).map(Self)
    }

    /// Waits for a list's turn. `level` is the list's urgency. After a shutdown of the writer, this
    /// returns `None` or never returns.
    pub(crate) async fn turn(&self, level: Level) -> Option<ListTurn> {
        let (go_ahead, turn) = oneshot::channel();
        let key = ObjectKey(Arc::new(PendingList(Mutex::new(Some(go_ahead)))));
        // `level` orders the lists among themselves.
        let placement = Placement::default().priority(level as i32);
        let queued = QueuedList(ObjectSlot(self.0.register(key, placement).ok()?));
        // The first argument names a set of keys that cannot fill the whole cap. Callers retry a
        // failed list with a `level` of Normal. So retries that hang always leave room for the
        // first lists of other nodes, which have a higher `level`.
        queued.0.set_flow(level, queued.0.key());
        // Queue the list at High or above. All lists share one group, while each Node is a group of
        // its own. At Normal, the lists would take turns with the routine changes of a thousand
        // Nodes, and get one request in a thousand.
        queued.0.request_sync(level.max(Level::High)).ok()?;
        turn.await.ok()
    }
}

impl Syncable for PendingList {
    fn sync(&self) -> BoxFuture<'_, Outcome> {
        Box::pin(async {
            let (ended, has_ended) = oneshot::channel();
            let go_ahead = lock(&self.0).take();
            if go_ahead.is_none_or(|task| task.send(ListTurn { _ended: ended }).is_err()) {
                return Outcome::stored().without_request();
            }
            _ = tokio::time::timeout(MAX_TIME_IN_FLIGHT, has_ended).await;
            // The task tries again by itself if the list has failed.
            Outcome::stored()
        })
    }
}

impl Drop for QueuedList {
    fn drop(&mut self) {
        // If the list's turn has come, the engine still counts the list as in flight until it ends.
        self.0.remove();
    }
}
