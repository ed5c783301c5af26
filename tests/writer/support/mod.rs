//! A server behind a fault proxy, and the pods and statuses that the tests use.

mod bounds;
mod busy_node;
mod fixtures;
pub(crate) mod loopback;
mod policy;
mod strategy;
mod webhook;
mod world;

pub(crate) use bounds::*;
pub(crate) use busy_node::*;
pub(crate) use fixtures::*;
pub(crate) use podstatus::testing::{Fault, Kind, Proxy, Sent};
pub(crate) use policy::install_policy;
pub(crate) use strategy::*;
pub(crate) use webhook::{Verdict, Webhook};
pub(crate) use world::{World, cluster_setting};

use std::{cell::Cell, ops::Range, time::Duration};

/// Only a test that is going to fail waits this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(90);

/// Makes two tests of each `async fn(World)`.
macro_rules! scenarios {
    ($($name:ident),* $(,)?) => {
        mod stand_in {
            $(#[tokio::test(start_paused = true)]
            async fn $name() {
                $crate::support::bounded(super::$name($crate::support::World::stand_in())).await;
            })*
        }
        mod real {
            $(#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            #[ignore = "needs scripts/cluster"]
            async fn $name() {
                $crate::support::bounded(super::$name($crate::support::World::real().await)).await;
            })*
        }
    };
}

pub(crate) async fn bounded(test: impl Future<Output = ()>) {
    if std::env::var_os("PODSTATUS_TEST_LOG").is_some() {
        _ = tracing_subscriber::fmt()
            .with_max_level(tracing::Level::DEBUG)
            .with_test_writer()
            .try_init();
    }
    tokio::time::timeout(2 * PATIENCE, test).await.expect("the test hangs");
}

#[track_caller]
pub(crate) fn until(mut holds: impl AsyncFnMut() -> bool) -> impl Future<Output = ()> {
    let caller = std::panic::Location::caller();
    async move {
        let began = tokio::time::Instant::now();
        while !holds().await {
            assert!(began.elapsed() < PATIENCE, "waited in vain at {caller}");
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}

/// The size of a slow test: the first, unless `PODSTATUS_THOROUGH` is set.
pub(crate) fn quick_or_thorough<T>(quick: T, thorough: T) -> T {
    if std::env::var_os("PODSTATUS_THOROUGH").is_some() { thorough } else { quick }
}

fn chosen_seeds() -> Option<Range<u64>> {
    let range = std::env::var("PODSTATUS_SEEDS").ok()?;
    let (first, end) = range.split_once("..").expect("PODSTATUS_SEEDS is a range such as 7..8");
    Some(first.parse().unwrap()..end.parse().unwrap())
}

thread_local! {
    /// For the jitter of the writers on each stand-in that this thread starts.
    static SEED: Cell<u64> = Cell::new(chosen_seeds().map_or(1, |seeds| seeds.start));
}

/// Runs `test` on a paused clock for `count` seeds, or for the range in `PODSTATUS_SEEDS`.
pub(crate) fn for_each_seed(count: u64, test: impl AsyncFn(&mut fastrand::Rng)) {
    for seed in chosen_seeds().unwrap_or(0..count) {
        SEED.set(seed);
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build()
            .unwrap();
        let run = || runtime.block_on(test(&mut fastrand::Rng::with_seed(seed)));
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(run));
        assert!(outcome.is_ok(), "to see this again, set PODSTATUS_SEEDS={seed}..{}", seed + 1);
    }
}
