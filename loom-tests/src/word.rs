//! Wraps loom's `AtomicU64`, so that loom explores some schedules that it would otherwise miss.
//!
//! loom reorders a write against the last access to its atomic only. A thread that loads and then
//! writes, as `notify` does, so hides another thread's earlier load, and the schedules in which that
//! load comes later are never run. Here each access also writes a shadow, so that loom reorders
//! every pair. The shadow is relaxed, and orders nothing.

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
