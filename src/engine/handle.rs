//! One key of an engine.

use super::dispatch::Dispatch;
use super::schedule::FlowName;
use super::{Delay, Error, Key, Slot, Ticket};
use crate::coalesce::{Cell, Closed, Level, ReadBack, Spare, TakeOnly, Version};
use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::{Arc, Weak};

/// Publishes the values of one key. Clones share the key, and dropping one changes nothing.
///
/// `publish`, `update` and `touch` work on any thread, with or without a runtime, and have the
/// [progress guarantees](crate::coalesce#progress) of a slot.
pub struct Handle<K, V, C: Cell<V> = ReadBack<V>> {
    pub(super) slot: Slot<K, V, C>,
    pub(super) dispatch: Weak<Dispatch<K, V, C>>,
}

impl<K: Key, V, C: Cell<V>> Handle<K, V, C> {
    /// The key.
    pub fn key(&self) -> &K {
        &self.slot.tag().key
    }

    /// Has `value` written at `level` or above, in place of any value that is still waiting.
    ///
    /// # Errors
    ///
    /// If the key was removed or the engine shut down.
    #[inline]
    pub fn publish(&self, value: V, level: Level) -> Result<Version, Error> {
        self.slot.publish(value, level).map_err(|_| self.why_closed())
    }

    /// Has the latest value written again, at `level` or above. A take-only key keeps no value once it is written.
    ///
    /// # Errors
    ///
    /// As [`publish`](Self::publish). During a shutdown it still ends the wait of a value that
    /// the sink deferred.
    pub fn touch(&self, level: Level) -> Result<Version, Error> {
        self.slot.touch(level).map_err(|_| {
            self.slot.resume();
            self.why_closed()
        })
    }

    /// The version of the latest publish or touch.
    pub fn version(&self) -> Version {
        self.slot.version()
    }

    /// The latest version that is stored. Reading it takes no lock.
    #[cfg(feature = "pods")]
    pub(crate) fn stored_version(&self) -> Version {
        self.slot.tag().progress.stored_version()
    }

    /// Ends the lingering of `version`, as awaiting its ticket would.
    #[cfg(feature = "pods")]
    pub(crate) fn hurry(&self, version: Version) {
        super::ticket::hurry(&self.slot, version);
    }

    /// Waits until `version`, or a later value, is stored.
    pub fn ticket(&self, version: Version) -> Ticket<K, V, C> {
        Ticket::new(self.slot.clone(), version)
    }

    /// Whether the latest value is stored.
    ///
    /// # Errors
    ///
    /// Why it is not: [`Error::Pending`] if it still may be.
    pub fn confirmed(&self) -> Result<(), Error> {
        self.slot.tag().progress.check(self.slot.version())
    }

    /// Says which keys of its group one fault could hit together with this one: those of a `scope`,
    /// such as a tenant, and within that those of an `owner`, such as a workload. The two name a
    /// *flow*. Keys that are given none are one flow.
    ///
    /// A flow that fails ranks below the others, one that hangs leaves them room in flight, and a
    /// [pause](super::Outcome::throttled) holds for one scope. This takes the engine's lock.
    pub fn set_flow(&self, scope: impl Hash, owner: impl Hash) {
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        let name = FlowName { scope: hasher.hash_one(scope), owner: hasher.hash_one(owner) };
        if let Some(dispatch) = self.dispatch.upgrade() {
            dispatch.adjust(|scheduler| scheduler.set_flow(&self.slot, name));
        }
    }

    /// The level at which the latest value waits, and what for. `None` if nothing is waiting.
    pub fn delay(&self) -> Option<(Level, Delay)> {
        let dispatch = self.dispatch.upgrade()?;
        let now = dispatch.clock.now();
        dispatch.locked(|state, wakers| {
            // The shards may not have seen the latest publish yet.
            let now = state.advance_to(now);
            state.scheduler.collect(now);
            dispatch.wake_first_shard(wakers);
            state.scheduler.delay(&self.slot, now)
        })
    }

    /// See [`Slot::mark_ending`](crate::coalesce::Slot::mark_ending).
    pub fn mark_ending(&self) {
        self.slot.mark_ending();
    }

    /// Removes the key and fails its open tickets. A write in flight is left to end. Returns false
    /// if the key was removed before.
    pub fn remove(&self) -> bool {
        self.remove_because(Error::Removed)
    }

    pub(crate) fn remove_because(&self, why: Error) -> bool {
        self.dispatch.upgrade().is_some_and(|dispatch| dispatch.remove(&self.slot, why))
    }

    /// Whether the key is still the engine's: it is not removed, and the engine has not stopped.
    #[cfg(feature = "pods")]
    pub(crate) fn is_registered(&self) -> bool {
        self.slot.tag().progress.ended().is_none()
    }

    /// A key that is closed but not removed is being shut down.
    #[cold]
    fn why_closed(&self) -> Error {
        self.slot.tag().progress.ended().unwrap_or(Error::ShutDown)
    }
}

impl<K: Key, V: Send + Sync + 'static> Handle<K, V> {
    /// The latest value, written or not.
    pub fn latest(&self) -> Option<Arc<V>> {
        self.slot.latest()
    }

    /// Publishes the value and level that `change` makes of the latest value. `change` runs again
    /// if another publish came between.
    ///
    /// # Errors
    ///
    /// What `change` returns, which publishes nothing; or as [`publish`](Self::publish).
    pub fn update<E: From<Error>>(
        &self,
        mut change: impl FnMut(Option<&V>) -> Result<(V, Level), E>,
    ) -> Result<Version, E> {
        enum UpdateError<E> {
            Closed,
            Declined(E),
        }
        impl<E> From<Closed> for UpdateError<E> {
            fn from(_: Closed) -> Self {
                Self::Closed
            }
        }
        let updated = self.slot.update(|latest| change(latest).map_err(UpdateError::Declined));
        updated.map_err(|failure| match failure {
            UpdateError::Closed => self.why_closed().into(),
            UpdateError::Declined(error) => error,
        })
    }
}

impl<K: Key, V: Send + Sync + 'static> Handle<K, V, TakeOnly<V>> {
    /// As [`publish`](Self::publish), but allocates nothing while values coalesce. See
    /// [`Slot::publish_reusing`](crate::coalesce::Slot::publish_reusing).
    ///
    /// # Errors
    ///
    /// As `publish`.
    #[inline]
    pub fn publish_reusing(
        &self,
        spare: &mut Spare<V>,
        level: Level,
        make: impl FnOnce(Option<V>) -> V,
    ) -> Result<Version, Error> {
        self.slot.publish_reusing(spare, level, make).map_err(|_| self.why_closed())
    }
}

impl<K, V, C: Cell<V>> Clone for Handle<K, V, C> {
    fn clone(&self) -> Self {
        Self { slot: self.slot.clone(), dispatch: self.dispatch.clone() }
    }
}

impl<K: Key + fmt::Debug, V, C: Cell<V>> fmt::Debug for Handle<K, V, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Handle").field(self.key()).finish()
    }
}
