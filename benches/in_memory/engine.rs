//! From a publish to its claim, and to a sink that does nothing.

use crate::figures::{Figures, heading, row};
use crate::peers::{Plain, Start};
use podstatus::coalesce::{Cell, Placement, ReadyQueue};
use podstatus::engine::{Config, Engine, Outcome, Sink};
use podstatus::{Budget, Level};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{hint::black_box, thread::Thread};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::watch;

const KEYS: [usize; 4] = [1_000, 10_000, 100_000, 1_000_000];
const CLAIM: &str = "queue/publish to claim";

type Publish = Box<dyn Fn(usize, Plain)>;
type Build = fn(usize, Countdown) -> Publish;

const CONTENDERS: [(&str, Build); 3] = [
    ("podstatus", |keys, sink| ours(Engine::start, keys, sink)),
    ("podstatus, take-only", |keys, sink| ours(Engine::start_take_only, keys, sink)),
    ("watch and a task a key", watch_per_key),
];

/// The sink of every contender: wakes the publisher when a round is written.
#[derive(Clone)]
struct Countdown(Arc<(AtomicUsize, Thread)>);

impl Countdown {
    fn count(&self, value: &Plain) {
        black_box(value);
        if self.0.0.fetch_sub(1, Relaxed) == 1 {
            self.0.1.unpark();
        }
    }
}

impl Sink<usize, Plain> for Countdown {
    async fn write(&self, _: &usize, value: &Plain) -> Outcome {
        self.count(value);
        Outcome::stored()
    }
}

fn ours<C: Cell<Plain>>(
    start: Start<Countdown, Plain, C>,
    keys: usize,
    sink: Countdown,
) -> Publish {
    // The defaults, but for the budget, which is all that would be measured otherwise.
    let engine = start(sink, Config::default().budget(Budget::unlimited())).unwrap();
    let handles: Vec<_> =
        (0..keys).map(|key| engine.register(key, Placement::default()).unwrap()).collect();
    Box::new(move |key, value| {
        black_box(&engine);
        handles[key].publish(value, Level::Normal).unwrap();
    })
}

fn watch_per_key(keys: usize, sink: Countdown) -> Publish {
    let channel = |_| {
        let ((sender, mut receiver), sink) = (watch::channel(Plain::default()), sink.clone());
        tokio::spawn(async move {
            while receiver.changed().await.is_ok() {
                let value = *receiver.borrow_and_update();
                sink.count(&value);
            }
        });
        sender
    };
    let senders: Vec<_> = (0..keys).map(channel).collect();
    Box::new(move |key, value| _ = senders[key].send_replace(value))
}

pub(crate) fn measure(figures: &mut Figures) {
    let one_slot = || {
        let mut queue = ReadyQueue::new(|| ());
        (queue.insert((), Placement::default()), queue)
    };
    figures.time(CLAIM, 1, one_slot, |(slot, queue), rounds| {
        let began = Instant::now();
        for round in 0..rounds {
            slot.publish([round; 8], Level::Normal).unwrap();
            queue.claim(Duration::ZERO).unwrap().complete();
        }
        began.elapsed()
    });

    for &keys in &KEYS[..if figures.is_measuring() { KEYS.len() } else { 1 }] {
        for (contender, build) in CONTENDERS {
            let sink = Countdown(Arc::new((AtomicUsize::new(0), std::thread::current())));
            let set_up = || -> (Publish, Runtime) {
                // One worker and the publisher: a thread for each core of the smallest machine.
                let runtime =
                    Builder::new_multi_thread().worker_threads(1).enable_time().build().unwrap();
                (runtime.block_on(async { build(keys, sink.clone()) }), runtime)
            };
            figures.time(
                &format!("engine/{contender}/{keys} keys"),
                keys,
                set_up,
                |(publish, _), rounds| {
                    let began = Instant::now();
                    for round in 0..rounds {
                        sink.0.0.store(keys, Relaxed);
                        for key in 0..keys {
                            publish(key, [round; 8]);
                        }
                        while sink.0.0.load(Relaxed) > 0 {
                            std::thread::park();
                        }
                    }
                    began.elapsed()
                },
            );
        }
    }
}

pub(crate) fn report(figures: &Figures) {
    let cost = |contender: &str, keys| figures.get(&format!("engine/{contender}/{keys} keys"));
    heading(
        "ns a write, to a sink that does nothing",
        &["1,000 keys", "10,000", "100,000", "1,000,000"],
    );
    for (contender, _) in CONTENDERS {
        row(contender, KEYS.map(|keys| format!("{:.0}", cost(contender, keys))));
    }
    println!("\n- Publish to claim, on one thread: {:.0} ns", figures.get(CLAIM));
}
