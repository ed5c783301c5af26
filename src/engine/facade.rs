//! The engine as its owner sees it: start, register, flush, stop.

use super::core::Core;
use super::runtime;
use super::shard::{self, Running};
use super::{Budget, Config, ConfigError, Error, Handle, Key, Placement, Sink, Slot, Stats};
use crate::coalesce::{Cell, ReadBack, TakeOnly};
use crate::lock;
use std::{borrow::Borrow, fmt, hash::Hash, sync::Arc, time::Duration};
use tokio::task::AbortHandle;

/// Writes the latest value of each key to a [`Sink`]. See the [module](super) for an example.
///
/// Dropping it stops its tasks and fails the open tickets. [`shutdown`](Self::shutdown) writes
/// what is waiting first.
pub struct Engine<K: Key, V, C: Cell<V> = ReadBack<V>> {
    core: Arc<Core<K, V, C>>,
    tasks: Vec<AbortHandle>,
    runtime: tokio::runtime::Handle,
}

/// A key whose latest value is not stored.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Unconfirmed<K> {
    /// The key.
    pub key: K,
    /// Why not.
    pub error: Error,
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
        let (core, sink) = (Arc::new(Core::new(config, shards)), Arc::new(sink));
        let spawn =
            |me| runtime.spawn(shard::run(Running(core.clone()), me, sink.clone())).abort_handle();
        let tasks = (0..shards).map(spawn).collect();
        Ok(Self { core, tasks, runtime })
    }

    /// Returns the key's handle, adding the key if it is new. `placement` counts only then.
    ///
    /// # Errors
    ///
    /// If the engine is shut down.
    pub fn register(&self, key: K, placement: Placement) -> Result<Handle<K, V, C>, Error> {
        Ok(self.handle(self.core.register(key, placement)?))
    }

    /// The handle of a registered key.
    pub fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<Handle<K, V, C>>
    where
        K: Borrow<Q>,
    {
        Some(self.handle(self.core.registry.get(key)?.clone()))
    }

    /// The handles of all registered keys.
    pub fn handles(&self) -> Vec<Handle<K, V, C>> {
        let mut handles = Vec::new();
        for schedule in self.core.schedules() {
            handles.extend(schedule.queue.slots().map(|slot| self.handle(slot.clone())));
        }
        handles
    }

    /// The time since the engine started: the clock of [`Placement::first_wait_from`].
    pub fn now(&self) -> Duration {
        self.core.now()
    }

    /// Changes the budget from now on.
    ///
    /// # Errors
    ///
    /// If the budget makes no sense. The old one then stands.
    pub fn set_budget(&self, budget: Budget) -> Result<(), ConfigError> {
        budget.validate()?;
        self.core.adjust(|arbiter, now| arbiter.bucket.set_budget(budget, now));
        Ok(())
    }

    /// A snapshot of the engine. It visits every key.
    pub fn stats(&self) -> Stats {
        let (mut stats, now) = (Stats::default(), self.now());
        let arbiter = lock(&self.core.arbiter);
        (stats.in_flight, stats.in_outage) = (arbiter.in_flight, arbiter.brake.in_outage());
        drop(arbiter);
        self.core.schedules().for_each(|schedule| schedule.add_to(&mut stats, now));
        stats
    }

    /// Waits up to `deadline` for everything published so far, and returns what is not stored.
    ///
    /// It ends each key's backoff once. The budget and a sink's pause still hold. Any executor may
    /// await it.
    pub async fn flush(&self, deadline: Duration) -> Vec<Unconfirmed<K>> {
        self.drain(deadline, false).await
    }

    /// Refuses new values, [flushes](Self::flush), and stops. A write that it reports as
    /// pending may be under way, and may yet be stored.
    pub async fn shutdown(&self, deadline: Duration) -> Vec<Unconfirmed<K>> {
        let unconfirmed = self.drain(deadline, true).await;
        self.stop();
        unconfirmed
    }

    async fn drain(&self, deadline: Duration, close: bool) -> Vec<Unconfirmed<K>> {
        let unstored = self.core.unstored(close);
        self.core.adjust(|arbiter, _| {
            arbiter.cut_backoff = true;
            arbiter.brake.probe_now();
        });
        let all_settled = async {
            for (slot, version) in &unstored {
                _ = slot.tag().progress.wait(*version).await;
            }
        };
        runtime::wait_up_to(deadline, all_settled, &self.runtime).await;
        let verdicts = unstored.iter().filter_map(|(slot, version)| {
            let error = slot.tag().progress.check(*version).err()?;
            let key = slot.tag().key.clone();
            // Whoever removes a key no longer wants its value written.
            (!matches!(error, Error::Removed)).then_some(Unconfirmed { key, error })
        });
        verdicts.collect()
    }

    fn handle(&self, slot: Slot<K, V, C>) -> Handle<K, V, C> {
        let core = Arc::downgrade(&self.core);
        Handle { slot, core }
    }
}

/// For a sink with traffic of its own beside the engine's.
#[cfg(feature = "kube")]
impl<K: Key, V, C: Cell<V>> Engine<K, V, C> {
    /// Grants no permit while `held`, so that keys published meanwhile go in order.
    pub(crate) fn hold(&self, held: bool) {
        self.core.adjust(|arbiter, _| arbiter.held = held);
    }

    pub(crate) fn pause_left(&self) -> Duration {
        lock(&self.core.arbiter).brake.paused_until().saturating_sub(self.core.now())
    }
}

impl<K: Key, V, C: Cell<V>> Engine<K, V, C> {
    pub(crate) fn stop(&self) {
        self.tasks.iter().for_each(AbortHandle::abort);
        self.core.stop();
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
