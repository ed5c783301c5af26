//! The pod writer beside a reference model of `docs/status-rules.md`.
//!
//! An agent makes random calls about random pods, while requests fail, other clients write, and the
//! agent restarts. The model knows nothing of coalescing, retries or the watch. It only says whether
//! a call is accepted, and which status the calls add up to. The server must end with that status,
//! and every version on the way must keep the promises in `docs/guarantees.md`.
//!
//! Everything runs on one thread and a paused clock, so a seed fixes a run. `PODSTATUS_SEEDS=7..8`
//! chooses the seeds, and `PODSTATUS_WRITE=patch` the write strategy.
//!
//! Start with `rules`, which is the model, and `node`, which is one run.

mod agent;
mod call;
mod cluster;
mod history;
mod node;
mod pod;
mod rules;
mod spec;
mod status;

use fastrand::Rng;
use node::Node;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

#[test]
fn small_nodes_follow_the_model() {
    let (mut pods, mut predicted) = (0, 0);
    for_each_seed(quick_or_thorough(150, 3000), async |rng| {
        let node = Node::run(rng.usize(1..=2), 45, rng).await;
        pods += node.pods().count();
        predicted += node.pods().filter(|pod| pod.is_predictable()).count();
    });
    // Some runs go where the rules say nothing, on purpose. If most did, this test would say little.
    println!("The model predicted {predicted} of {pods} pods to their end.");
    assert!(pods < 100 || predicted * 3 > pods * 2);
}

#[test]
fn a_large_node_follows_the_model_and_starves_no_pod() {
    for_each_seed_up_to(1, async |rng| {
        let node = Node::run(quick_or_thorough(200, 2000), 12, rng).await;
        node.check_that_urgent_writes_go_first_and_none_starves().await;
    });
}

#[test]
fn a_seed_gives_the_same_run_twice() {
    let requests_of_a_few_seeds = || {
        let mut runs = Vec::new();
        for_each_seed_up_to(3, async |rng| runs.push(Node::run(5, 12, rng).await.requests()));
        runs
    };
    let first = requests_of_a_few_seeds();
    assert!(first.iter().all(|requests| requests.len() > 5));
    assert_eq!(first, requests_of_a_few_seeds());
}

fn quick_or_thorough<T>(quick: T, thorough: T) -> T {
    if std::env::var_os("PODSTATUS_THOROUGH").is_some() { thorough } else { quick }
}

fn chosen_seeds() -> Option<Range<u64>> {
    let range = std::env::var("PODSTATUS_SEEDS").ok()?;
    let (first, end) = range.split_once("..").expect("PODSTATUS_SEEDS is a range such as 7..8");
    Some(first.parse().unwrap()..end.parse().unwrap())
}

/// Runs `test` for `count` seeds, or for all that `PODSTATUS_SEEDS` names.
fn for_each_seed(count: u64, test: impl AsyncFnMut(&mut Rng)) {
    run_seeds(chosen_seeds().unwrap_or(0..count), test);
}

/// Runs `test` for `count` seeds, from the first that `PODSTATUS_SEEDS` names.
fn for_each_seed_up_to(count: u64, test: impl AsyncFnMut(&mut Rng)) {
    let first = chosen_seeds().map_or(0, |seeds| seeds.start);
    run_seeds(first..first + count, test);
}

/// Goes on after a failure, since the shortest of many failing runs is the easiest to understand.
fn run_seeds(seeds: Range<u64>, mut test: impl AsyncFnMut(&mut Rng)) {
    let mut failed = Vec::new();
    for seed in seeds {
        // The writer's jitter comes from this thread's generator.
        fastrand::seed(seed);
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_time().start_paused(true).build().unwrap();
        let run = || runtime.block_on(test(&mut Rng::with_seed(seed)));
        if catch_unwind(AssertUnwindSafe(run)).is_err() {
            eprintln!("To see this again, set PODSTATUS_SEEDS={seed}..{}", seed + 1);
            failed.push(seed);
        }
    }
    assert!(failed.is_empty(), "{} seeds failed: {failed:?}", failed.len());
}
