//! No shape of trouble starves a healthy pod, Node or Event, trouble adds little load, and everything
//! is stored soon after it ends.
//!
//! Each seed draws a fleet, its changes and its trouble, and plays them on a paused clock. `bounds`
//! holds the result to the bounds in `docs/guarantees.md`. `PODSTATUS_SEEDS=0..1000` runs other seeds,
//! and `--nocapture` shows the worst figures.

mod bounds;
mod on_engine;
mod on_writer;
mod plan;
mod play;

use bounds::Summary;
use plan::Plan;
use play::{Subject, play};
use std::ops::Range;

fn check<S: Subject>(usual_seeds: Range<u64>) {
    let chosen = std::env::var("PODSTATUS_SEEDS").ok().map(|seeds| {
        let (first, end) = seeds.split_once("..").expect("PODSTATUS_SEEDS is FIRST..END");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let (mut broken, mut summary) = (Vec::new(), Summary::default());
    for seed in chosen.unwrap_or(usual_seeds) {
        let plan = Plan::draw(seed, S::SIZE);
        for what in bounds::check(&plan, &play::<S>(&plan), &mut summary) {
            broken.push(format!("seed {seed}, {plan}: {what}"));
        }
    }
    println!("{summary}");
    assert!(broken.is_empty(), "{}", broken.join("\n"));
    assert!(summary.failed_requests > 0 && summary.healthy_changes > 0, "the draws test nothing");
}

/// The scheduler alone, with pods and permits. It is quick enough for many draws.
#[test]
fn on_the_engine() {
    check::<on_engine::OnEngine>(0..80);
}

/// The whole writer on the stand-in, with registered nodes, Events and restarts.
#[test]
fn on_the_writer() {
    check::<on_writer::OnWriter>(0..8);
}
