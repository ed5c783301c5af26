//! The primitives of the crate's `src/sync.rs`, which `coalesce` and the engine share between
//! threads, in a form that loom can see.
//!
//! `AtomicCell` and `ArcSwapOption` are each a loom atomic that holds an index into a table of
//! values. The table's mutex is the standard library's, which loom does not see. A loom mutex would
//! order the threads, and so hide a wrong ordering in the code under test.

use loom::sync::atomic::AtomicUsize;
use std::ops::Deref;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::{Arc, Mutex as Unseen};

pub(crate) use crate::word::AtomicU64;
pub(crate) use loom::sync::Mutex;
pub(crate) use loom::sync::atomic::AtomicU8;

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> loom::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap()
}

/// `get` returns the value only if loom lets the calling thread see that `is_set` was written.
pub(crate) struct OnceLock<T> {
    is_set: AtomicU64,
    setting: Mutex<()>,
    value: std::sync::OnceLock<T>,
}

impl<T> OnceLock<T> {
    pub(crate) fn new() -> Self {
        Self {
            is_set: AtomicU64::new(0),
            setting: Mutex::new(()),
            value: std::sync::OnceLock::new(),
        }
    }

    pub(crate) fn get(&self) -> Option<&T> {
        (self.is_set.load(Acquire) != 0).then(|| self.value.get()).flatten()
    }

    pub(crate) fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        self.get().unwrap_or_else(|| {
            let _one_at_a_time = lock(&self.setting);
            let value = self.value.get_or_init(make);
            self.is_set.swap(1, AcqRel);
            value
        })
    }
}

pub(crate) struct CachePadded<T>(T);

impl<T> CachePadded<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(value)
    }
}

impl<T> Deref for CachePadded<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

fn append<T>(table: &Unseen<Vec<T>>, value: T) -> usize {
    let mut table = table.lock().unwrap();
    table.push(value);
    table.len() - 1
}

pub(crate) struct AtomicCell<T> {
    current: AtomicUsize,
    table: Unseen<Vec<Option<T>>>,
}

impl<T> AtomicCell<T> {
    pub(crate) const fn is_lock_free() -> bool {
        true
    }

    pub(crate) fn new(value: T) -> Self {
        Self { current: AtomicUsize::new(0), table: Unseen::new(vec![Some(value)]) }
    }

    pub(crate) fn swap(&self, value: T) -> T {
        let old = self.current.swap(append(&self.table, Some(value)), AcqRel);
        self.table.lock().unwrap()[old].take().expect("an index is swapped out once")
    }
}

pub(crate) struct ArcSwapOption<V> {
    current: AtomicUsize,
    table: Unseen<Vec<Option<Arc<V>>>>,
}

/// Like arc-swap's guard, it dereferences to the loaded value.
type Guard<V> = Box<Option<Arc<V>>>;

impl<V> ArcSwapOption<V> {
    pub(crate) fn empty() -> Self {
        Self { current: AtomicUsize::new(0), table: Unseen::new(vec![None]) }
    }

    pub(crate) fn load_full(&self) -> Option<Arc<V>> {
        self.at(self.current.load(Acquire))
    }

    pub(crate) fn load(&self) -> Guard<V> {
        Box::new(self.load_full())
    }

    pub(crate) fn store(&self, value: Option<Arc<V>>) {
        self.current.swap(append(&self.table, value), AcqRel);
    }

    pub(crate) fn compare_and_swap(&self, old: &Option<Arc<V>>, new: Option<Arc<V>>) -> Guard<V> {
        let (old, new) = (self.index_of(old), append(&self.table, new));
        let (Ok(found) | Err(found)) = self.current.compare_exchange(old, new, AcqRel, Acquire);
        Box::new(self.at(found))
    }

    fn at(&self, index: usize) -> Option<Arc<V>> {
        self.table.lock().unwrap()[index].clone()
    }

    fn index_of(&self, value: &Option<Arc<V>>) -> usize {
        let address = |value: &Option<Arc<V>>| value.as_ref().map(Arc::as_ptr);
        let table = self.table.lock().unwrap();
        table.iter().position(|stored| address(stored) == address(value)).expect("it was loaded")
    }
}
