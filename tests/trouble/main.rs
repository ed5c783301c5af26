//! No shape of trouble starves a healthy pod or a heartbeat, and trouble adds no load.
//!
//! Each seed draws a fleet, its changes and its faults, and plays the changes twice on a paused
//! clock: with the faults and without. `docs/guarantees.md` states the bounds that the two are held
//! to. `PODSTATUS_SEEDS=0..1000` runs other seeds, and `--nocapture` shows the worst figures.

mod bounds;
mod on_engine;
mod on_writer;
mod plan;
mod play;

use plan::Plan;
use play::{Subject, play};
use std::ops::Range;

fn check<S: Subject>(usual_seeds: Range<u64>, most_pods: usize) {
    let chosen = std::env::var("PODSTATUS_SEEDS").ok().map(|seeds| {
        let (first, end) = seeds.split_once("..").expect("PODSTATUS_SEEDS is FIRST..END");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let (mut broken, mut tally) = (Vec::new(), bounds::Tally::default());
    for seed in chosen.unwrap_or(usual_seeds) {
        let plan = Plan::draw(seed, most_pods);
        let (calm, troubled) = (play::<S>(&plan, &[]), play::<S>(&plan, &plan.faults));
        let found = bounds::check(&plan, &calm, &troubled, &mut tally);
        broken.extend(found.into_iter().map(|what| format!("seed {seed}, {plan}: {what}")));
    }
    println!("{tally:#?}");
    assert!(broken.is_empty(), "{}", broken.join("\n"));
    assert!(tally.failed_requests > 0 && tally.healthy_changes > 0, "the draws test nothing");
}

/// The scheduler alone, which is quick enough for many draws.
#[test]
fn on_the_engine() {
    check::<on_engine::OnEngine>(0..40, 1200);
}

/// The pod writer and the stand-in, with the faults as HTTP.
#[test]
fn on_the_writer() {
    check::<on_writer::OnWriter>(0..4, 300);
}
