//! The cell in which a slot keeps the latest value of its key. The consumer reads the value through
//! a *claim*, which is the sole right to serve the slot.

use crate::sync::{ArcSwapOption, AtomicCell};
use std::{fmt, ops::Deref, sync::Arc};

/// How a slot stores its value: [`ReadBack`] or [`TakeOnly`]. No other type can implement this
/// trait.
pub trait Cell<V>: sealed::Storage<V> {}

pub(super) mod sealed {
    pub trait Storage<V>: Send + Sync + 'static {
        type Held: std::ops::Deref<Target = V> + Send + Sync + 'static;

        fn empty() -> Self;
        fn store(&self, value: V);
        /// Returns the latest value. Only the holder of the slot's claim may call this.
        fn hold(&self) -> Option<Self::Held>;
        /// Takes back a value that was not served, so that the next claim gets it. Only the claim's
        /// holder may call this.
        fn give_back(&self, value: Self::Held);
    }
}

/// The default cell, which is built on arc-swap. The latest value can be read back, and a new value
/// can be computed from it.
///
/// arc-swap's store is lock-free, and takes longer for each thread that has used arc-swap.
pub struct ReadBack<V>(ArcSwapOption<V>);

impl<V> ReadBack<V> {
    pub(super) fn load(&self) -> Option<Arc<V>> {
        self.0.load_full()
    }

    /// Stores what `change` makes of the current value. If another store came in between, `change`
    /// is called again on the newer value.
    pub(super) fn update<T, E>(
        &self,
        mut change: impl FnMut(Option<&V>) -> Result<(V, T), E>,
    ) -> Result<T, E> {
        let mut current = self.0.load();
        loop {
            let (next, extra) = change(current.as_deref())?;
            let found = self.0.compare_and_swap(&*current, Some(Arc::new(next)));
            if address(&found) == address(&current) {
                return Ok(extra);
            }
            current = found;
        }
    }
}

fn address<V>(guard: &impl Deref<Target = Option<Arc<V>>>) -> Option<*const V> {
    guard.as_ref().map(Arc::as_ptr)
}

impl<V: Send + Sync + 'static> Cell<V> for ReadBack<V> {}

impl<V: Send + Sync + 'static> sealed::Storage<V> for ReadBack<V> {
    type Held = Arc<V>;

    fn empty() -> Self {
        Self(ArcSwapOption::empty())
    }

    #[inline]
    fn store(&self, value: V) {
        self.0.store(Some(Arc::new(value)));
    }

    fn hold(&self) -> Option<Arc<V>> {
        self.load()
    }

    fn give_back(&self, _still_in_the_cell: Arc<V>) {}
}

/// A cell whose store is one atomic exchange, whatever the number of threads.
///
/// A claim takes the value out, so the value cannot be read back or updated.
pub struct TakeOnly<V> {
    /// The latest value that was published, until a claim takes it.
    fresh: AtomicCell<Option<Box<V>>>,
    /// A value that a claim gave back. It is not put in `fresh`, so that giving a value back cannot
    /// displace a newer value.
    unfinished: AtomicCell<Option<Box<V>>>,
}

impl<V> TakeOnly<V> {
    /// Returns the value that `value` replaces, if no claim took it.
    #[inline]
    pub(super) fn exchange(&self, value: Box<V>) -> Option<Box<V>> {
        self.fresh.swap(Some(value))
    }
}

impl<V: Send + Sync + 'static> Cell<V> for TakeOnly<V> {}

impl<V: Send + Sync + 'static> sealed::Storage<V> for TakeOnly<V> {
    type Held = Box<V>;

    fn empty() -> Self {
        // Without a native atomic of this size, `AtomicCell` would fall back on a lock.
        const { assert!(AtomicCell::<Option<Box<V>>>::is_lock_free()) };
        Self { fresh: AtomicCell::new(None), unfinished: AtomicCell::new(None) }
    }

    #[inline]
    fn store(&self, value: V) {
        drop(self.exchange(Box::new(value)));
    }

    fn hold(&self) -> Option<Box<V>> {
        let unfinished = self.unfinished.swap(None);
        self.fresh.swap(None).or(unfinished)
    }

    fn give_back(&self, value: Box<V>) {
        drop(self.unfinished.swap(Some(value)));
    }
}

impl<V> fmt::Debug for ReadBack<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ReadBack")
    }
}

impl<V> fmt::Debug for TakeOnly<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("TakeOnly")
    }
}
