//! What a writer's nodes cost, and how they bear on each other. Linux only.
//!
//! `cargo bench --bench many_nodes -- PART...`, with any of `scale`, `quiet`, `whole` and `removal`,
//! which run on the stand-in, or with one of `real` and `recovery`, which need `scripts/cluster`.

mod fleet;
mod quiet;
mod real;
mod recovery;
mod removal;
mod scale;
mod whole;

use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use std::alloc::System;
use tokio::runtime::Builder;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

fn main() {
    let mut parts: Vec<_> = std::env::args().skip(1).filter(|part| part != "--bench").collect();
    if parts.is_empty() {
        parts = vec!["scale".into(), "quiet".into(), "whole".into(), "removal".into()];
    }
    for part in parts {
        match part.as_str() {
            "scale" => scale::report(),
            "quiet" => quiet::report(),
            "whole" => whole::report(),
            "removal" => removal::report(),
            "real" => on_real_clock(real::report()),
            "recovery" => on_real_clock(recovery::report()),
            _ => panic!("{part} is none of scale, quiet, whole, removal, real and recovery"),
        }
    }
}

fn on_real_clock(work: impl Future<Output = ()>) {
    Builder::new_multi_thread().enable_all().build().unwrap().block_on(work);
}
