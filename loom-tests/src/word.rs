//! Wraps loom's `AtomicU64`, so that loom explores some schedules that it would otherwise miss.
//!
//! loom tries to reorder a write only against the last access to the same atomic. Suppose that
//! thread A loads, and that thread B then loads and writes, as the ready bitmap's `notify` does.
//! B's own load is then the last access, so loom never runs the schedules in which A's load comes
//! after B's write.
//!
//! Here each access also writes a second atomic, `shadow`, so that loom reorders every pair of
//! accesses. That write is relaxed, so it adds no ordering between threads.

use std::sync::atomic::Ordering::{self, Relaxed};

pub(crate) struct AtomicU64 {
    value: loom::sync::atomic::AtomicU64,
    shadow: loom::sync::atomic::AtomicBool,
}

impl AtomicU64 {
    pub(crate) fn new(value: u64) -> Self {
        Self { value: value.into(), shadow: false.into() }
    }

    fn access(&self) -> &loom::sync::atomic::AtomicU64 {
        self.shadow.swap(false, Relaxed);
        &self.value
    }

    pub(crate) fn load(&self, ordering: Ordering) -> u64 {
        self.access().load(ordering)
    }

    pub(crate) fn swap(&self, value: u64, ordering: Ordering) -> u64 {
        self.access().swap(value, ordering)
    }

    pub(crate) fn fetch_add(&self, value: u64, ordering: Ordering) -> u64 {
        self.access().fetch_add(value, ordering)
    }

    pub(crate) fn fetch_sub(&self, value: u64, ordering: Ordering) -> u64 {
        self.access().fetch_sub(value, ordering)
    }

    pub(crate) fn fetch_and(&self, value: u64, ordering: Ordering) -> u64 {
        self.access().fetch_and(value, ordering)
    }

    pub(crate) fn fetch_max(&self, value: u64, ordering: Ordering) -> u64 {
        self.access().fetch_max(value, ordering)
    }

    pub(crate) fn fetch_or(&self, value: u64, ordering: Ordering) -> u64 {
        self.access().fetch_or(value, ordering)
    }
}
