//! The engine as its owner sees it: start, register, flush, stop.

use super::dispatch::Dispatch;
use super::flush::flush;
use super::permit::Permit;
use super::runtime;
use super::schedule::GroupId;
use super::shard::Shard;
use super::{Budget, Config, ConfigError, Error, Group, GroupConfig, Handle, Key};
use super::{Placement, Sink, Slot, Stats, Unconfirmed};
use crate::coalesce::{Cell, Level, ReadBack, TakeOnly};
use std::{borrow::Borrow, fmt, hash::Hash, sync::Arc, time::Duration};
use tokio::task::AbortHandle;

/// The most writes that a shard starts in one step, if it is the only shard.
const BATCH: usize = 64;
/// The same if there are several. It is lower, so that the others get some of a burst.
const SHARED_BATCH: usize = 16;

/// Writes the latest value of each key to a [`Sink`]. See the [module](super) for an example.
///
/// Dropping it stops its tasks and fails the open tickets. [`shutdown`](Self::shutdown) writes
/// what is waiting first.
pub struct Engine<K: Key, V, C: Cell<V> = ReadBack<V>> {
    dispatch: Arc<Dispatch<K, V, C>>,
    tasks: Vec<AbortHandle>,
    runtime: tokio::runtime::Handle,
}

impl<K: Key, V: Send + Sync + 'static> Engine<K, V> {
    /// Spawns the shards on the current tokio runtime.
    ///
    /// # Errors
    ///
    /// If a setting makes no sense, or there is no runtime with a timer.
    pub fn start(sink: impl Sink<K, V>, config: Config) -> Result<Self, ConfigError> {
        Self::spawn(sink, &config)
    }
}

impl<K: Key, V: Send + Sync + 'static> Engine<K, V, TakeOnly<V>> {
    /// As [`start`](Engine::start), for keys with a [`TakeOnly`] cell: a cheaper, strictly
    /// wait-free publish, and no reading back.
    ///
    /// # Errors
    ///
    /// As `start`.
    pub fn start_take_only(sink: impl Sink<K, V>, config: Config) -> Result<Self, ConfigError> {
        Self::spawn(sink, &config)
    }
}

impl<K: Key, V: Send + Sync + 'static, C: Cell<V>> Engine<K, V, C> {
    fn spawn(sink: impl Sink<K, V>, config: &Config) -> Result<Self, ConfigError> {
        config.validate()?;
        let runtime = runtime::current().ok_or(ConfigError::NoRuntime)?;
        let shards = config.shards.unwrap_or_else(|| runtime.metrics().num_workers().min(4));
        let dispatch = Arc::new(Dispatch::new(config, shards));
        let sink = Arc::new(sink);
        let batch = if shards == 1 { BATCH } else { SHARED_BATCH };
        let spawn = |number| {
            let shard = Shard { dispatch: dispatch.clone(), number, batch };
            runtime.spawn(shard.run(sink.clone())).abort_handle()
        };
        let tasks = (0..shards).map(spawn).collect();
        Ok(Self { dispatch, tasks, runtime })
    }

    /// Adds a group, which stays until it is [shut down](Group::shutdown).
    ///
    /// # Errors
    ///
    /// If a setting makes no sense.
    pub fn add_group(&self, config: GroupConfig) -> Result<Group<K, V, C>, ConfigError> {
        config.validate()?;
        Ok(Group {
            id: self.dispatch.locked(|state, _| state.scheduler.add_group(&config)),
            dispatch: Arc::downgrade(&self.dispatch),
            runtime: self.runtime.clone(),
        })
    }

    /// Returns the key's handle, adding the key if it is new. `placement` counts only then.
    ///
    /// The keys that are added here, and not to a [`Group`], are one group of their own.
    ///
    /// # Errors
    ///
    /// If the engine is shut down.
    pub fn register(&self, key: K, placement: Placement) -> Result<Handle<K, V, C>, Error> {
        Ok(self.handle(self.dispatch.register(GroupId::DEFAULT, key, placement)?))
    }

    /// The handle of a registered key.
    pub fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<Handle<K, V, C>>
    where
        K: Borrow<Q>,
    {
        Some(self.handle(self.dispatch.registry().get(key)?.clone()))
    }

    /// The handles of all registered keys.
    pub fn handles(&self) -> Vec<Handle<K, V, C>> {
        let handle = |slot: &Slot<K, V, C>| self.handle(slot.clone());
        self.dispatch.locked(|state, _| state.scheduler.slots(None).map(handle).collect())
    }

    /// Waits for one request's worth of the budget, for a request that the owner makes itself.
    ///
    /// It goes ahead of the keys of its level, and does not count as a write in flight. No
    /// failure or pause of any key holds it back.
    ///
    /// # Errors
    ///
    /// If the engine is shut down.
    pub async fn permit(&self, level: Level) -> Result<(), Error> {
        Permit::new(Arc::downgrade(&self.dispatch), GroupId::DEFAULT, level).await
    }

    /// Changes the budget from now on.
    ///
    /// # Errors
    ///
    /// If the budget makes no sense. The old one then stands.
    pub fn set_budget(&self, budget: Budget) -> Result<(), ConfigError> {
        budget.validate("budget")?;
        let now = self.dispatch.clock.now();
        self.dispatch.adjust(|scheduler| scheduler.set_budget(budget, now));
        Ok(())
    }

    /// A snapshot of the engine. It visits every key.
    pub fn stats(&self) -> Stats {
        let now = self.dispatch.clock.now();
        self.dispatch.locked(|state, _| state.scheduler.stats(None, now))
    }

    /// Waits up to `deadline` for everything published so far, and returns what is not stored.
    ///
    /// It ends each key's lingering and backoff, and allows each group a retry at once. The budget
    /// and a sink's pause still hold. Any executor may await it.
    pub async fn flush(&self, deadline: Duration) -> Vec<Unconfirmed<K>> {
        flush(&self.dispatch, None, false, deadline, &self.runtime).await
    }

    /// Flushes, but gives up once `patience` has passed with none of the values stored.
    #[cfg(feature = "pods")]
    pub(crate) async fn flush_while_progressing(&self, deadline: Duration, patience: Duration) {
        let Self { dispatch, runtime, .. } = self;
        super::flush::flush_while_progressing(dispatch, None, deadline, patience, runtime).await;
    }

    /// Refuses new values, [flushes](Self::flush), and stops. A write that it reports as
    /// pending may be under way, and may yet be stored.
    pub async fn shutdown(&self, deadline: Duration) -> Vec<Unconfirmed<K>> {
        let unconfirmed = flush(&self.dispatch, None, true, deadline, &self.runtime).await;
        self.stop();
        unconfirmed
    }

    fn handle(&self, slot: Slot<K, V, C>) -> Handle<K, V, C> {
        Handle { slot, dispatch: Arc::downgrade(&self.dispatch) }
    }
}

impl<K: Key, V, C: Cell<V>> Engine<K, V, C> {
    pub(crate) fn stop(&self) {
        for task in &self.tasks {
            task.abort();
        }
        self.dispatch.stop(None);
    }
}

impl<K: Key, V, C: Cell<V>> Drop for Engine<K, V, C> {
    fn drop(&mut self) {
        self.stop();
    }
}

impl<K: Key, V, C: Cell<V>> fmt::Debug for Engine<K, V, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine").field("shards", &self.tasks.len()).finish_non_exhaustive()
    }
}
