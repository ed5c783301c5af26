//! The primitives that `coalesce` and the engine's dispatch share between threads.
//!
//! `loom-tests` compiles that code against its own version of this module, made of loom's types.

pub(crate) use crate::lock;
pub(crate) use arc_swap::ArcSwapOption;
pub(crate) use crossbeam_utils::{CachePadded, atomic::AtomicCell};
pub(crate) use std::sync::atomic::{AtomicU8, AtomicU64};
pub(crate) use std::sync::{Mutex, OnceLock};
