//! What a publish costs, by peer, number of keys and number of threads.

use crate::figures::{Figures, heading, row};
use crate::peers::*;
use podstatus::coalesce::Spare;
use podstatus::engine::Engine;
use std::sync::Barrier;
use std::time::{Duration, Instant};
use tokio::runtime::{Builder, Runtime};

const THREADS: [usize; 4] = [1, 2, 8, 64];
const MANY_KEYS: usize = 1024;
const PER_ROUND: usize = 64 * 64;
const TIMED_SINGLY: usize = 1 << 20;
const PERCENTILES: [(&str, f64); 2] = [("p50", 0.5), ("p99.9", 0.999)];

type Build<V> = fn(usize) -> Box<dyn Coalescer<V>>;

fn contenders<V: Payload>() -> [(&'static str, Build<V>); 9] {
    [
        ("podstatus", |keys| Box::new(Ours::new(Engine::start, keys))),
        ("podstatus, take-only", |keys| Box::new(Ours::new(Engine::start_take_only, keys))),
        ("podstatus, reusing", |keys| Box::new(Reusing(Ours::new(Engine::start_take_only, keys)))),
        ("bare arc-swap store", |keys| Box::new(BareArcSwap::new(keys))),
        ("mutex", |_| Box::new(Locked::new(1))),
        ("mutex, 16 shards", |_| Box::new(Locked::new(16))),
        ("watch and a task a key", |keys| Box::new(WatchPerKey::new(keys))),
        ("kube scheduler", |_| Box::new(KubeScheduler::new())),
        ("dashmap, arc-swap, SegQueue", |keys| Box::new(OffTheShelf::start(keys))),
    ]
}

fn name<V: Payload>(contender: &str, keys: usize, threads: usize) -> String {
    format!("publish/{contender}/{}/{keys} keys/{threads} threads", V::NAME)
}

pub(crate) fn measure(figures: &mut Figures) {
    for threads in THREADS {
        measure_each::<Plain>(figures, 1, threads);
        measure_each::<Plain>(figures, MANY_KEYS, threads);
        measure_each::<Owning>(figures, MANY_KEYS, threads);
    }
}

fn measure_each<V: Payload>(figures: &mut Figures, keys: usize, threads: usize) {
    for (contender, build) in contenders::<V>() {
        let set_up = || -> (Box<dyn Coalescer<V>>, Runtime) {
            let runtime =
                Builder::new_multi_thread().worker_threads(1).enable_time().build().unwrap();
            (runtime.block_on(async { build(keys) }), runtime)
        };
        let name = name::<V>(contender, keys, threads);
        let state = figures.time(&name, PER_ROUND, set_up, |(peer, _), rounds| {
            let each = rounds as usize * PER_ROUND / threads;
            race(&**peer, threads, |thread| (0..each).for_each(publisher(&**peer, keys, thread))).0
        });
        if let Some((peer, _runtime)) = state.filter(|_| figures.is_measuring()) {
            let mut times = time_singly(&*peer, keys, threads);
            times.sort_unstable();
            for (label, share) in PERCENTILES {
                let time = times[(times.len() as f64 * share) as usize];
                figures.record(&format!("{name}/{label}"), time.into());
            }
        }
    }
}

/// Each thread walks all the keys in an order of its own. `keys` is a power of two.
fn publisher<V: Payload>(peer: &dyn Coalescer<V>, keys: usize, thread: usize) -> impl FnMut(usize) {
    let mut spare = Spare::new();
    move |step| {
        let key = (step * (2 * thread + 37) + thread * 101) & (keys - 1);
        peer.publish(key, V::make(step), &mut spare);
    }
}

fn time_singly<V: Payload>(peer: &dyn Coalescer<V>, keys: usize, threads: usize) -> Vec<u32> {
    let time_all = |thread| {
        let mut publish = publisher(peer, keys, thread);
        let time = |step| {
            let began = Instant::now();
            publish(step);
            began.elapsed().as_nanos().try_into().unwrap_or(u32::MAX)
        };
        Vec::from_iter((0..TIMED_SINGLY / threads).map(time))
    };
    race(peer, threads, time_all).1.concat()
}

/// Runs `work` on each thread. Returns the time from the first start to the last end.
fn race<V: Payload, T: Send>(
    peer: &dyn Coalescer<V>,
    threads: usize,
    work: impl Fn(usize) -> T + Sync,
) -> (Duration, Vec<T>) {
    while peer.has_backlog() {
        std::thread::sleep(Duration::from_millis(1));
    }
    let (start, end) = (Barrier::new(threads), Barrier::new(threads));
    let run = |thread| {
        start.wait();
        let lap = (Instant::now(), work(thread), Instant::now());
        // All stay alive to the end, as an agent's threads do: arc-swap reuses a dead one's record.
        end.wait();
        lap
    };
    let laps: Vec<_> = std::thread::scope(|scope| {
        let running: Vec<_> = (0..threads).map(|thread| scope.spawn(move || run(thread))).collect();
        running.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    let span =
        laps.iter().map(|lap| lap.2).max().unwrap() - laps.iter().map(|lap| lap.0).min().unwrap();
    (span, laps.into_iter().map(|lap| lap.1).collect())
}

pub(crate) fn report(figures: &Figures) {
    table::<Plain>(figures, 1);
    table::<Plain>(figures, MANY_KEYS);
    table::<Owning>(figures, MANY_KEYS);
}

fn table<V: Payload>(figures: &Figures, keys: usize) {
    let spread = if keys == 1 { "One key".to_owned() } else { format!("{keys} keys") };
    heading(
        &format!("{spread}, {}: ns a publish (p50, p99.9)", V::NAME),
        &["1 thread", "2", "8", "64"],
    );
    for (contender, _) in contenders::<V>() {
        let cell = |threads| {
            let name = name::<V>(contender, keys, threads);
            let [half, rare] =
                PERCENTILES.map(|(label, _)| figures.get(&format!("{name}/{label}")));
            format!("**{:.0}** ({half:.0}, {rare:.0})", figures.get(&name))
        };
        row(contender, THREADS.map(cell));
    }
}
