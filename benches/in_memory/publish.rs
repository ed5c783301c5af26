//! What a publish costs, by peer, number of keys and number of threads.

use crate::figures::{Figures, at_least, at_most, heading, row};
use crate::peers::*;
use podstatus::engine::Engine;
use std::sync::Barrier;
use std::time::{Duration, Instant};
use tokio::runtime::{Builder, Runtime};

const THREADS: [usize; 4] = [1, 2, 8, 64];
const KEYS: [usize; 2] = [1, 1024];
const PER_ROUND: usize = 64 * 64;
const TIMED_SINGLY: usize = 1 << 20;
const PERCENTILES: [(&str, f64); 3] = [("p50", 0.5), ("p99.9", 0.999), ("p99.99", 0.9999)];

const OURS: &str = "podstatus";
const TAKE_ONLY: &str = "podstatus, take-only";
const BARE: &str = "bare arc-swap store";

type Build = fn(usize) -> Box<dyn Coalescer>;

const CONTENDERS: [(&str, Build); 8] = [
    (OURS, |keys| Box::new(Ours::new(Engine::start, keys))),
    (TAKE_ONLY, |keys| Box::new(Ours::new(Engine::start_take_only, keys))),
    (BARE, |keys| Box::new(BareArcSwap::new(keys))),
    ("mutex", |_| Box::new(Locked::new(1))),
    ("mutex, 16 shards", |_| Box::new(Locked::new(16))),
    ("watch and a task a key", |keys| Box::new(WatchPerKey::new(keys))),
    ("kube scheduler", |_| Box::new(KubeScheduler::new())),
    ("dashmap, arc-swap, SegQueue", |keys| Box::new(OffTheShelf::start(keys))),
];

fn name(contender: &str, keys: usize, threads: usize) -> String {
    format!("publish/{contender}/{keys} keys/{threads} threads")
}

pub(crate) fn measure(figures: &mut Figures) {
    for threads in THREADS {
        for (keys, (contender, build)) in
            KEYS.into_iter().flat_map(|keys| CONTENDERS.map(|contender| (keys, contender)))
        {
            let set_up = || -> (Box<dyn Coalescer>, Runtime) {
                let runtime =
                    Builder::new_multi_thread().worker_threads(1).enable_time().build().unwrap();
                (runtime.block_on(async { build(keys) }), runtime)
            };
            let name = name(contender, keys, threads);
            let state = figures.time(&name, PER_ROUND, set_up, |(peer, _), rounds| {
                let each = rounds as usize * PER_ROUND / threads;
                race(&**peer, threads, |thread| {
                    (0..each).for_each(|step| publish(&**peer, keys, thread, step))
                })
                .0
            });
            if let Some((peer, _runtime)) = state.filter(|_| figures.is_measuring()) {
                let mut times = time_singly(&*peer, keys, threads);
                times.sort_unstable();
                for (label, share) in PERCENTILES {
                    figures.record(
                        &format!("{name}/{label}"),
                        times[(times.len() as f64 * share) as usize].into(),
                    );
                }
            }
        }
    }
}

fn publish(peer: &dyn Coalescer, keys: usize, thread: usize, step: usize) {
    // Each thread walks all the keys in an order of its own. `keys` is a power of two.
    peer.publish((step * (2 * thread + 37) + thread * 101) & (keys - 1), [step as u64; 8]);
}

fn time_singly(peer: &dyn Coalescer, keys: usize, threads: usize) -> Vec<u32> {
    let time = |thread, step| {
        let began = Instant::now();
        publish(peer, keys, thread, step);
        began.elapsed().as_nanos().try_into().unwrap_or(u32::MAX)
    };
    race(peer, threads, |thread| {
        Vec::from_iter((0..TIMED_SINGLY / threads).map(|step| time(thread, step)))
    })
    .1
    .concat()
}

/// Runs `work` on each thread. Returns the time from the first start to the last end.
fn race<T: Send>(
    peer: &dyn Coalescer,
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
    for keys in KEYS {
        heading(
            &format!("{keys} key(s): ns a publish (p50, p99.9, p99.99)"),
            &["1 thread", "2", "8", "64"],
        );
        for (contender, _) in CONTENDERS {
            let cell = |threads| {
                let name = name(contender, keys, threads);
                let [half, rare, rarer] =
                    PERCENTILES.map(|(label, _)| figures.get(&format!("{name}/{label}")));
                format!("**{:.0}** ({half:.0}, {rare:.0}, {rarer:.0})", figures.get(&name))
            };
            row(contender, THREADS.map(cell));
        }
        println!();
        let cost = |contender, threads| figures.get(&name(contender, keys, threads));
        for threads in THREADS {
            let best_peer = CONTENDERS[3..]
                .iter()
                .map(|(peer, _)| cost(peer, threads))
                .fold(f64::NAN, f64::min);
            at_most(
                &format!("{threads} thread(s), publish over a bare store"),
                cost(OURS, threads) / cost(BARE, threads),
                1.3,
            );
            at_least(
                &format!("{threads} thread(s), best peer over take-only"),
                best_peer / cost(TAKE_ONLY, threads),
                2.0,
            );
        }
        for contender in [TAKE_ONLY, OURS] {
            println!(
                "- {contender}, 64 threads over 2: {:.2}x",
                cost(contender, 64) / cost(contender, 2)
            );
        }
    }
}
