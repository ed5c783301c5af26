//! Holds the rules to the real kubelet, through random pods and random mishaps.
//!
//! No status that it wrote may be refused, and the server must show what it wrote, but for the
//! [`Exception`]s. The counts are of the lifecycles that need each one.

mod derived;
mod exceptions;
mod lingering;
mod play;
mod recording;

use crate::support::*;
use exceptions::Exception::{self, *};
use play::{Way, play};
use recording::{LIFECYCLES, Lifecycle};
use std::collections::BTreeMap;

async fn check(way: impl Fn(&Lifecycle) -> Way, exact: usize, excused: &[(Exception, usize)]) {
    let mut failures = Vec::new();
    let mut counts = BTreeMap::new();
    let mut with_no_exception = 0;
    for lifecycle in LIFECYCLES.iter() {
        match play(&World::stand_in(), lifecycle, way(lifecycle)).await {
            Ok(needed) if needed.is_empty() => with_no_exception += 1,
            Ok(needed) => {
                for kind in needed {
                    *counts.entry(kind).or_insert(0) += 1;
                }
            }
            Err(failure) => failures.push(failure),
        }
    }
    assert!(failures.is_empty(), "{} fail:\n{}", failures.len(), failures.join("\n"));
    assert_eq!((with_no_exception, &Vec::from_iter(counts)[..]), (exact, excused));
}

/// The same step in each run.
fn random_step(lifecycle: &Lifecycle) -> Option<usize> {
    let seed = lifecycle.name.bytes().fold(0, |seed, byte| seed * 31 + u64::from(byte));
    Some(fastrand::Rng::with_seed(seed).usize(1..=lifecycle.last_write()))
}

#[tokio::test(start_paused = true)]
async fn as_published() {
    check(|_| Way::default(), 441, &[(TerminalPhaseUndone, 38), (TerminalWhileRunning, 1)]).await;
}

#[tokio::test(start_paused = true)]
async fn all_at_once() {
    check(|_| Way { at_once: true, ..Way::default() }, 450, &[(TerminalPhaseUndone, 30)]).await;
}

#[tokio::test(start_paused = true)]
async fn with_the_agent_restarted() {
    check(
        |lifecycle| Way { restart_at: random_step(lifecycle), at_once: true, reports: false },
        448,
        &[(TerminalPhaseUndone, 32)],
    )
    .await;
}

/// With a restart too, after which the probes' results must come from the server.
#[tokio::test(start_paused = true)]
async fn as_reported() {
    let way =
        |lifecycle: &_| Way { reports: true, restart_at: random_step(lifecycle), at_once: false };
    let excused = [
        (TerminalPhaseUndone, 38),
        (TerminalWhileRunning, 1),
        (WaitsForTheSandbox, 211),
        (HalfAppliedProbe, 63),
        (GenerationLags, 9),
        (EndForcedLate, 6),
        (ReadyLeftOver, 2),
    ];
    check(way, 184, &excused).await;
}

/// Two, and those in which a completed init container runs again.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs scripts/cluster"]
async fn a_sample_holds_on_the_real_server() {
    let reruns = LIFECYCLES.iter().filter(|it| ["s6-10", "s10-9", "s10-27"].contains(&&*it.name));
    let sample: Vec<_> = LIFECYCLES.iter().skip(1).step_by(240).chain(reruns).collect();
    for reports in [false, true] {
        let world = World::real().await;
        for lifecycle in &sample {
            let way = Way { reports, restart_at: random_step(lifecycle), at_once: false };
            play(&world, lifecycle, way).await.unwrap();
        }
    }
}
