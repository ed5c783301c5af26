//! Times one call at two sizes, and keeps the making of its arguments off the clock.

use crate::figures::Figures;
use std::hint::black_box;
use std::time::{Duration, Instant};
use tokio::runtime::{Builder, Runtime};

/// Calls between two readings of the clock.
const BATCH: u64 = 16;

/// What grows between the two measurements of a call, such as the containers of a pod.
#[derive(Clone, Copy)]
pub(super) struct Sizes {
    pub(super) unit: &'static str,
    pub(super) small: usize,
    pub(super) large: usize,
}

impl Sizes {
    pub(super) fn prefix(&self) -> String {
        format!("calls/by {}/", self.unit)
    }

    pub(super) fn name(&self, call: &str, size: usize) -> String {
        format!("{}{call}/{size}", self.prefix())
    }
}

/// The writer that the calls are made on.
pub(super) trait Fixture {
    /// Lets the writer do what a batch of calls has asked for, and undoes any growth.
    fn settle(&mut self);
}

pub(super) struct Suite<'a, F> {
    pub(super) figures: &'a mut Figures,
    pub(super) sizes: Sizes,
    /// Each benchmark gets a fixture of its own, so that none depends on what ran before it.
    pub(super) set_up: fn(usize) -> F,
}

impl<F: Fixture> Suite<'_, F> {
    /// Times `call`, but neither `prepare`, which makes its argument, nor the drop of its result.
    pub(super) fn time_with<A, R>(
        &mut self,
        name: &str,
        prepare: impl Fn(&mut F) -> A,
        call: impl Fn(&mut F, A) -> R,
    ) {
        let run = |fixture: &mut F, mut rounds: u64| {
            let mut total = Duration::ZERO;
            while rounds > 0 {
                let count = rounds.min(BATCH);
                let arguments: Vec<_> = (0..count).map(|_| prepare(fixture)).collect();
                let mut results = Vec::with_capacity(arguments.len());
                let began = Instant::now();
                for argument in arguments {
                    results.push(call(fixture, argument));
                }
                total += began.elapsed();
                drop(black_box(results));
                fixture.settle();
                rounds -= count;
            }
            total
        };
        let (sizes, set_up) = (self.sizes, self.set_up);
        self.figures.time(&sizes.name(name, sizes.small), 1, || set_up(sizes.small), run);
        if self.figures.is_measuring() {
            self.figures.time(&sizes.name(name, sizes.large), 1, || set_up(sizes.large), run);
        }
    }

    pub(super) fn time<R>(&mut self, name: &str, call: impl Fn(&mut F) -> R) {
        self.time_with(name, |_| (), |fixture, ()| call(fixture));
    }
}

/// A runtime whose tasks run only within `block_on`.
pub(super) fn runtime() -> Runtime {
    Builder::new_current_thread().enable_time().build().unwrap()
}
