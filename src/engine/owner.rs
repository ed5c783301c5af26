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

/// The most writes that a shard starts in one step, if it is the only shard. A shard is one of the
/// engine's tasks.
const BATCH: usize = 64;
/// As `BATCH`, for an engine with several shards. It is lower, so that a burst of writes is spread
/// over the shards.
const SHARED_BATCH: usize = 16;

/// Writes the latest value of each key to a [`Sink`]. See the [module](super) for an example.
///
/// Dropping the engine stops its tasks, and fails the tickets that still wait for a write.
/// [`shutdown`](Self::shutdown) first writes the values that are waiting.
pub struct Engine<K: Key, V, C: Cell<V> = ReadBack<V>> {
    dispatch: Arc<Dispatch<K, V, C>>,
    tasks: Vec<AbortHandle>,
    runtime: tokio::runtime::Handle,
}

impl<K: Key, V: Send + Sync + 'static> Engine<K, V> {
    /// Starts an engine, and spawns its tasks on the current tokio runtime.
    ///
    /// # Errors
    ///
    /// If a setting makes no sense, or there is no runtime with a timer.
    pub fn start(sink: impl Sink<K, V>, config: Config) -> Result<Self, ConfigError> {
        Self::spawn(sink, &config)
    }
}

impl<K: Key, V: Send + Sync + 'static> Engine<K, V, TakeOnly<V>> {
    /// As [`start`](Engine::start), for keys with a [`TakeOnly`] cell. A publish is then cheaper
    /// and strictly wait-free, but a value cannot be read back.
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

    /// Adds a group, for keys that one fault would hit together. The group stays until it is [shut
    /// down](Group::shutdown).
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

    /// Returns the key's handle, adding the key if it is new. `placement` is used only for a new
    /// key.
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
    /// The request goes ahead of the keys that wait at the same `level`, and does not count as a
    /// write in flight. No failure or pause of any key holds it back.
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
    /// If the budget makes no sense. The old budget then stays in force.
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
    /// A flush ends each key's backoff, and its linger (the wait for later changes to share a
    /// write). It also allows each group a retry at once. The request budget still applies, and so
    /// does a pause that the sink asked for. Any executor may await this future.
    pub async fn flush(&self, deadline: Duration) -> Vec<Unconfirmed<K>> {
        flush(&self.dispatch, None, false, deadline, &self.runtime).await
    }

    /// Flushes, but gives up once `patience` has passed with none of the values stored.
    #[cfg(feature = "pods")]
    pub(crate) async fn flush_while_progressing(&self, deadline: Duration, patience: Duration) {
        let Self { dispatch, runtime, .. } = self;
        super::flush::flush_while_progressing(dispatch, None, deadline, patience, runtime).await;
    }

    /// Refuses new values, [flushes](Self::flush), and stops. A value that is reported as pending
    /// might have a request under way, and so might still be stored.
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
