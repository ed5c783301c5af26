//! The public interface of a group of keys.

use super::dispatch::Dispatch;
use super::flush::flush;
use super::permit::Permit;
use super::schedule::{GroupId, Scheduler};
use super::{Error, Handle, Key, Placement, Stats, Unconfirmed};
use crate::coalesce::{Cell, Level, ReadBack};
use std::{fmt, sync::Weak, time::Duration};

/// Keys that one fault would hit together, such as those written with one set of credentials.
///
/// [`Engine::add_group`](super::Engine::add_group) creates a group. Groups with equally urgent
/// changes take turns, so a group with many changes does not hold up a group with few. Each group
/// has its own pauses, its own budget for retries, and room for one write in flight that no other
/// group can take. All groups share the engine's request budget.
///
/// Clones refer to the same group. Dropping a clone, even the last, does not remove the group.
pub struct Group<K, V, C: Cell<V> = ReadBack<V>> {
    pub(super) dispatch: Weak<Dispatch<K, V, C>>,
    pub(super) id: GroupId,
    pub(super) runtime: tokio::runtime::Handle,
}

impl<K: Key, V: 'static, C: Cell<V>> Group<K, V, C> {
    /// Returns the key's handle, adding the key to this group if it is new to the engine.
    ///
    /// # Errors
    ///
    /// If the group or the engine is shut down.
    pub fn register(&self, key: K, placement: Placement) -> Result<Handle<K, V, C>, Error> {
        let dispatch = self.dispatch.upgrade().ok_or(Error::ShutDown)?;
        let slot = dispatch.register(self.id, key, placement)?;
        Ok(Handle { slot, dispatch: self.dispatch.clone() })
    }

    /// The handles of the group's keys.
    pub fn handles(&self) -> Vec<Handle<K, V, C>> {
        let handle = |slot| Handle { slot, dispatch: self.dispatch.clone() };
        self.read(|scheduler, _| scheduler.slots(Some(self.id)).cloned().map(handle).collect())
    }

    /// Waits for one request's worth of the budget, as [`Engine::permit`](super::Engine::permit)
    /// does. Groups take turns at these permits.
    ///
    /// # Errors
    ///
    /// If the group or the engine is shut down.
    pub async fn permit(&self, level: Level) -> Result<(), Error> {
        Permit::new(self.dispatch.clone(), self.id, level).await
    }

    /// Stops the writes of the group's keys if `held` is true, and resumes them if it is false. The
    /// keys keep their order meanwhile, and calls of `permit` are not held up.
    pub fn hold(&self, held: bool) {
        self.adjust(|scheduler| scheduler.hold(self.id, held));
    }

    /// Ends each key's backoff and allows one retry at once, for when the cause of the failures may
    /// be over. If that retry succeeds, the other retries follow.
    #[cfg(feature = "pods")]
    pub(crate) fn retry_now(&self) {
        self.adjust(|scheduler| scheduler.retry_now(Some(self.id)));
    }

    /// A snapshot of the group. It visits the group's keys, and no others.
    pub fn stats(&self) -> Stats {
        self.read(|scheduler, now| scheduler.stats(Some(self.id), now))
    }

    /// As [`Engine::flush`](super::Engine::flush), for the group's keys.
    pub async fn flush(&self, deadline: Duration) -> Vec<Unconfirmed<K>> {
        self.drain(deadline, false).await
    }

    /// Flushes, but gives up once `patience` has passed with none of the values stored.
    #[cfg(feature = "pods")]
    pub(crate) async fn flush_while_progressing(&self, deadline: Duration, patience: Duration) {
        if let Some(dispatch) = self.dispatch.upgrade() {
            let (only, runtime) = (Some(self.id), &self.runtime);
            super::flush::flush_while_progressing(&dispatch, only, deadline, patience, runtime)
                .await;
        }
    }

    /// Refuses new values, [flushes](Self::flush), and removes the group with its keys.
    pub async fn shutdown(&self, deadline: Duration) -> Vec<Unconfirmed<K>> {
        self.drain(deadline, true).await
    }

    /// Removes the group with its keys at once, and fails the tickets that still wait for their
    /// writes.
    #[cfg(feature = "pods")]
    pub(crate) fn stop(&self) {
        if let Some(dispatch) = self.dispatch.upgrade() {
            dispatch.stop(Some(self.id));
        }
    }

    async fn drain(&self, deadline: Duration, stop: bool) -> Vec<Unconfirmed<K>> {
        match self.dispatch.upgrade() {
            Some(dispatch) => flush(&dispatch, Some(self.id), stop, deadline, &self.runtime).await,
            None => Vec::new(),
        }
    }

    /// Calls `read` under the lock, with the scheduler and the current time. Returns the default
    /// value if the engine is gone.
    fn read<T: Default>(&self, read: impl FnOnce(&Scheduler<K, V, C>, Duration) -> T) -> T {
        self.dispatch.upgrade().map_or_else(T::default, |dispatch| {
            let now = dispatch.clock.now();
            dispatch.locked(|state, _| read(&state.scheduler, now))
        })
    }

    fn adjust(&self, change: impl FnOnce(&mut Scheduler<K, V, C>)) {
        if let Some(dispatch) = self.dispatch.upgrade() {
            dispatch.adjust(change);
        }
    }
}

impl<K, V, C: Cell<V>> Clone for Group<K, V, C> {
    fn clone(&self) -> Self {
        Self { dispatch: self.dispatch.clone(), runtime: self.runtime.clone(), ..*self }
    }
}

impl<K, V, C: Cell<V>> fmt::Debug for Group<K, V, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Group").field(&self.id).finish()
    }
}
