//! Model checks of the slot, the ready-queue and the engine: `cargo test -p loom-tests`.
//!
//! The crate's own `src/coalesce` and `src/engine` are compiled here by path, against a `sync`
//! module made of loom's atomics and mutex. `scripts/mutate` breaks that source in one way at a
//! time, and expects a model to fail.
//!
//! A *slot* holds the latest value of one key, and a *claim* is the sole right to serve a slot. A
//! *level* is the urgency of a change. In the engine, a *shard* is a task that runs writes, a
//! *ticket* resolves once a published value is stored, and a *permit* waits for one token of the
//! request budget. A key *lingers* while its write is delayed so that later changes can share it.
//!
//! # What the models show
//!
//! Each model runs two or three threads through the schedules that loom finds with at most three
//! preemptions (two for the largest models), and through the stale values that each load's
//! ordering allows. Set `LOOM_MAX_PREEMPTIONS` for another bound.
//!
//! | Module | Property |
//! |---|---|
//! | `claims` | A slot never has two claims, and each holder sees the previous holder's work |
//! | `last_value` | The last value is served, even in a race with a claim, a removal or a close |
//! | `versions` | A claim holds the value of its version or a later one; no `update` is lost |
//! | `levels` | A slot waits once, at its highest level, and keeps that level for a retry |
//! | `reuse` | `publish_reusing` loses no last value, and never hands back a claimed value |
//! | `ready_bitmap` | No notification or wake-up is lost, even if another publisher stalls |
//! | `engine::writes` | A key never has two writes at once, across shards and across its removal |
//! | `engine::hand_offs` | No wake-up, budget token or room for a write in flight is lost |
//! | `engine::lingering` | A critical change or an awaited ticket always ends a key's lingering |
//! | `engine::tickets` | No ticket hangs in a race with a write's end, a removal or a shutdown |
//!
//! # What they do not show
//!
//! - **arc-swap and `AtomicCell`.** loom cannot see into them. Each is replaced by one atomic word
//!   with acquire and release ordering. The real types give at least that ordering.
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
