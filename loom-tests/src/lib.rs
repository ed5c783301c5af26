//! Model checks of the slot, the ready-queue and the engine: `cargo test -p loom-tests`.
//!
//! The shipped `src/coalesce` and `src/engine` are compiled here by path, against a `sync` module made of loom's
//! atomics and mutex. `scripts/mutate` breaks that source in one way at a time, and expects a model to fail.
//!
//! # What the models show
//!
//! Each model runs two or three threads through the schedules that loom finds with at most three
//! preemptions (two for the largest models), and through the stale values that each load's
//! ordering allows. Set `LOOM_MAX_PREEMPTIONS` for another bound.
//!
//! | Module | Property |
//! |---|---|
//! | `claims` | A slot never has two claims, and each holder sees the work of the last |
//! | `last_value` | The last publish survives claim, completion, retry, deferral, removal and close |
//! | `versions` | A claim holds the value of its version or a later one; no `update` is lost |
//! | `levels` | A promotion neither loses nor doubles a slot; a level outlasts coalescing and retry |
//! | `reuse` | A reusing publisher loses no last value, and gets back only values that no claim had |
//! | `ready_bitmap` | No notification or wake-up is lost, and no publisher depends on another to finish |
//! | `engine::writes` | A key never has two writes at once, across shards and across its removal |
//! | `engine::hand_offs` | No wake-up, token or room in flight is lost between publishers, shards and permits |
//! | `engine::lingering` | A critical change or an awaited ticket always ends a key's lingering |
//! | `engine::tickets` | No ticket is left waiting against a write's end, a removal or a shutdown |
//!
//! # What they do not show
//!
//! - **arc-swap and `AtomicCell`.** loom cannot see into them. Each is replaced by one atomic word
//!   with acquire and release ordering, which is no more than the real types give.
//! - **Reference counts.** `Arc` is the standard library's, so loom sees neither leaks nor the
//!   ordering that a count adds.
//! - **The shards' tasks and timers, and dashmap.** A loop of our own calls the shipped `step`,
//!   and time stands still. `tests/stress.rs` runs the whole engine on real threads.
//! - **Every execution.** Larger cases and more preemptions are not explored, loom's pruning of
//!   schedules is not complete, and it never lets a load see a store that it has yet to run.
//! - **Wait-freedom.** `scripts/check-assembly` looks for retry loops in the compiled publish.
#![cfg(test)]

#[path = "../../src/coalesce/mod.rs"]
#[allow(dead_code, unused_imports, unreachable_pub, reason = "the rest of the crate is not here")]
mod coalesce;
#[allow(dead_code, unreachable_pub, reason = "the rest of the crate is not here")]
mod engine;
mod harness;
mod sync;
mod word;

use coalesce::Level;

mod models {
    mod claims;
    mod last_value;
    mod levels;
    mod ready_bitmap;
    mod reuse;
    mod versions;
}
