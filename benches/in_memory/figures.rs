//! Runs benchmarks under criterion, and keeps their medians for the comparison at the end.

use criterion::{Criterion, SamplingMode};
use std::{collections::BTreeMap, time::Duration};

/// Criterion's sample size, which leaves out its warm-up.
const SAMPLES: usize = 15;

pub(crate) struct Figures {
    criterion: Criterion,
    nanoseconds: BTreeMap<String, f64>,
}

impl Figures {
    pub(crate) fn new(criterion: Criterion) -> Self {
        Self { criterion, nanoseconds: BTreeMap::new() }
    }

    /// False under `cargo test`, where each benchmark runs once, and small.
    pub(crate) fn is_measuring(&self) -> bool {
        std::env::args().any(|argument| argument == "--bench")
    }

    /// `run` makes that many rounds of `per_round` operations, and returns the time they took.
    /// `set_up` is not called if the benchmark is filtered out; otherwise its result is returned.
    pub(crate) fn time<S>(
        &mut self,
        name: &str,
        per_round: usize,
        set_up: impl Fn() -> S,
        mut run: impl FnMut(&mut S, u64) -> Duration,
    ) -> Option<S> {
        let (group, function) = name.split_once('/').unwrap_or(("other", name));
        let (mut state, mut samples) = (None, Vec::new());
        let mut group = self.criterion.benchmark_group(group);
        group
            .sampling_mode(SamplingMode::Flat)
            .throughput(criterion::Throughput::Elements(per_round as u64));
        group.bench_function(function, |bencher| {
            let state = state.get_or_insert_with(&set_up);
            bencher.iter_custom(|rounds| {
                let time = run(state, rounds);
                samples.push(time.as_nanos() as f64 / (rounds as f64 * per_round as f64));
                time
            });
        });
        group.finish();
        let mut measured = samples.split_off(samples.len().saturating_sub(SAMPLES));
        measured.sort_by(f64::total_cmp);
        self.record(name, *measured.get(measured.len() / 2)?);
        state
    }

    pub(crate) fn record(&mut self, name: &str, nanoseconds: f64) {
        self.nanoseconds.insert(name.to_owned(), nanoseconds);
    }

    /// The names that begin with `prefix`, without it, in alphabetical order.
    pub(crate) fn names_under(&self, prefix: &str) -> Vec<&str> {
        self.nanoseconds.keys().filter_map(|name| name.strip_prefix(prefix)).collect()
    }

    /// Nanoseconds an operation; NaN if it was filtered out.
    pub(crate) fn get(&self, name: &str) -> f64 {
        self.nanoseconds.get(name).copied().unwrap_or(f64::NAN)
    }
}

pub(crate) fn heading(title: &str, columns: &[&str]) {
    println!("\n| {title} | {} |\n|---{}|", columns.join(" | "), "|--:".repeat(columns.len()));
}

pub(crate) fn row(title: &str, cells: impl IntoIterator<Item = String>) {
    println!("| {title} | {} |", Vec::from_iter(cells).join(" | "));
}
