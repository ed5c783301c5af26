//! What a writer's nodes cost, and how they bear on each other. Linux only.
//!
//! `cargo bench --bench many_nodes -- PART...`, with any of `scale`, `quiet` and `whole`, which run on
//! the stand-in, and `real`, which needs `scripts/cluster`.

mod fleet;
mod quiet;
mod real;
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
        parts = vec!["scale".into(), "quiet".into(), "whole".into()];
    }
    for part in parts {
        match part.as_str() {
            "scale" => scale::report(),
            "quiet" => quiet::report(),
            "whole" => whole::report(),
            "real" => {
                Builder::new_multi_thread().enable_all().build().unwrap().block_on(real::report())
            }
            _ => panic!("{part} is none of scale, quiet, whole and real"),
        }
    }
}
