//! One key of an engine.

use super::dispatch::Dispatch;
use super::schedule::FlowName;
use super::{Delay, Error, Key, Slot, Ticket};
use crate::coalesce::{Cell, Closed, Level, ReadBack, Spare, TakeOnly, Version};
use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::{Arc, Weak};

/// Publishes the values of one key. Clones refer to the same key. Dropping a handle, even the last,
/// does not remove the key.
///
/// `publish`, `update` and `touch` work on any thread, with or without a runtime, and have the
/// [progress guarantees](crate::coalesce#progress) of the slot that holds the key's value.
pub struct Handle<K, V, C: Cell<V> = ReadBack<V>> {
    pub(super) slot: Slot<K, V, C>,
    pub(super) dispatch: Weak<Dispatch<K, V, C>>,
}

impl<K: Key, V, C: Cell<V>> Handle<K, V, C> {
    /// The key.
    pub fn key(&self) -> &K {
        &self.slot.tag().key
    }

    /// Queues `value` to be written, in place of any value that is still waiting. The write is at
    /// least as urgent as `level`.
    ///
    /// # Errors
    ///
    /// If the key was removed or the engine shut down.
    #[inline]
    pub fn publish(&self, value: V, level: Level) -> Result<Version, Error> {
        self.slot.publish(value, level).map_err(|_| self.why_closed())
    }

    /// Queues the latest value to be written again, at least as urgently as `level`. A key with a
    /// `TakeOnly` cell keeps no value once it is written, so the sink is then not called.
    ///
    /// # Errors
    ///
    /// As [`publish`](Self::publish). During a shutdown, a touch fails but still ends the wait of a
    /// value that the sink deferred.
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

    /// Stops `version` from waiting for later changes to share its write, as awaiting its ticket
    /// would.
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
    /// The reason why the value is not stored. That is [`Error::Pending`] if the value might still
    /// be stored.
    pub fn confirmed(&self) -> Result<(), Error> {
        self.slot.tag().progress.check(self.slot.version())
    }

    /// Puts the key in a *flow*, which is a set of keys that one fault could hit together. A flow
    /// is named by a `scope`, such as a tenant, and by an `owner` within that scope, such as a
    /// workload. The keys of a group for which this is never called form one flow.
    ///
    /// A flow whose writes fail ranks below the other flows. A flow whose writes hang cannot use up
    /// the cap on writes in flight. A [pause](super::Outcome::throttled) applies to one scope only.
    /// This call takes the engine's lock.
    pub fn set_flow(&self, scope: impl Hash, owner: impl Hash) {
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        let name = FlowName { scope: hasher.hash_one(scope), owner: hasher.hash_one(owner) };
        if let Some(dispatch) = self.dispatch.upgrade() {
            dispatch.adjust(|scheduler| scheduler.set_flow(&self.slot, name));
        }
    }

    /// The level at which the latest value waits, and what it waits for. `None` if nothing is
    /// waiting.
    pub fn delay(&self) -> Option<(Level, Delay)> {
        let dispatch = self.dispatch.upgrade()?;
        let now = dispatch.clock.now();
        dispatch.locked(|state, wakers| {
            // The engine's tasks might not have seen the latest publish yet.
            let now = state.advance_to(now);
            state.scheduler.collect(now);
            dispatch.wake_first_shard(wakers);
            state.scheduler.delay(&self.slot, now)
        })
    }

    /// Marks the key as about to go away, as a pod that is being deleted is. See
    /// [`Slot::mark_ending`](crate::coalesce::Slot::mark_ending).
    pub fn mark_ending(&self) {
        self.slot.mark_ending();
    }

    /// Removes the key, and fails the tickets that still wait for it. A write in flight is not
    /// cancelled. Returns false if the key was already removed.
    pub fn remove(&self) -> bool {
        self.remove_because(Error::Removed)
    }

    pub(crate) fn remove_because(&self, why: Error) -> bool {
        self.dispatch.upgrade().is_some_and(|dispatch| dispatch.remove(&self.slot, why))
    }

    /// Whether the key is still registered: it was not removed, and the engine has not stopped.
    #[cfg(feature = "pods")]
    pub(crate) fn is_registered(&self) -> bool {
        self.slot.tag().progress.ended().is_none()
    }

    /// Why the key's slot refuses values. If the slot is closed and the key is not removed, a
    /// shutdown is under way.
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
    /// The error that `change` returns, in which case nothing is published. Otherwise as
    /// [`publish`](Self::publish).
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
    /// As [`publish`](Self::publish), but allocates nothing while each value replaces a value that
    /// is still waiting. See [`Slot::publish_reusing`](crate::coalesce::Slot::publish_reusing).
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
