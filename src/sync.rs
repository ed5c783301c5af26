//! The primitives that `coalesce` shares between threads.
//!
//! `loom-tests` compiles `coalesce` against its own version of this module.

pub(crate) use arc_swap::ArcSwapOption;
pub(crate) use crossbeam_utils::{CachePadded, atomic::AtomicCell};
pub(crate) use std::sync::atomic::{AtomicU8, AtomicU64};
