//! The slot and the engine beside their peers, and each public call of the pod writer, all in
//! memory. See `docs/benchmarks.md`.

mod calls;
mod containers;
mod engine;
mod figures;
mod peers;
mod pod;
mod publish;
mod sample;

use criterion::Criterion;
use std::time::Duration;

fn main() {
    let criterion = Criterion::default()
        .sample_size(15)
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_millis(800))
        .nresamples(2000)
        .without_plots()
        .configure_from_args();
    let mut figures = figures::Figures::new(criterion);
    // `publish` is last, since each thread that it starts slows every later arc-swap store in the
    // process.
    for suite in
        [calls::measure, engine::measure, pod::measure, containers::measure, publish::measure]
    {
        suite(&mut figures);
    }
    if figures.is_measuring() {
        for report in
            [publish::report, engine::report, pod::report, containers::report, calls::report]
        {
            report(&figures);
        }
    }
}
