//! The real cells, queue and engine on real threads. `scripts/tsan` runs this too.
//!
//! Every test is bounded by counts. [`PATIENCE`] only turns a hang into a failure.

use podstatus::coalesce::{Cell, Claim, Closed, Level, Placement, ReadyQueue};
use podstatus::engine::{Budget, Config, Engine, Error, GroupConfig, Outcome, Sink};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Barrier, mpsc};
use std::{thread, time::Duration};
use tokio::runtime::Runtime;

const PATIENCE: Duration = Duration::from_secs(120);
const PUBLISHERS: usize = 4;
const KEYS: usize = 40;

/// Also yields now and then, so that threads interleave on a machine with few cores.
fn any_level() -> Level {
    if fastrand::u8(..16) == 0 {
        thread::yield_now();
    }
    *fastrand::choice(Level::ALL).unwrap()
}

/// The destination of one key. Its accesses are relaxed, since stronger ones could hide a missing
/// ordering in the code under test.
#[derive(Default)]
struct Record {
    busy: AtomicBool,
    stored: AtomicU64,
    /// A violation is recorded and not asserted, since the engine would take a panic for a failed attempt.
    faults: AtomicU64,
}

impl Record {
    fn begin(&self) {
        self.faults.fetch_add(self.busy.swap(true, Relaxed).into(), Relaxed);
    }

    fn end(&self, stored: Option<u64>) {
        let went_back = stored.is_some_and(|value| self.stored.swap(value, Relaxed) > value);
        self.faults.fetch_add(went_back.into(), Relaxed);
        self.busy.store(false, Relaxed);
    }

    fn stored(&self) -> u64 {
        assert_eq!(self.faults.load(Relaxed), 0, "writes overlapped, or went back in time");
        self.stored.load(Relaxed)
    }
}

#[derive(Clone)]
struct Destination(Arc<[Record; KEYS]>);

impl Destination {
    fn new() -> Self {
        Self(Arc::new(std::array::from_fn(|_| Record::default())))
    }
}

impl Sink<usize, u64> for Destination {
    async fn write(&self, &key: &usize, &value: &u64) -> Outcome {
        self.0[key].begin();
        for _ in 0..fastrand::u8(..3) {
            tokio::task::yield_now().await;
        }
        let stores = fastrand::u8(..8) > 0;
        self.0[key].end(stores.then_some(value));
        if stores { Outcome::stored() } else { Outcome::deferred(Duration::ZERO) }
    }
}

/// Runs `publisher` on several threads, each with its own share of the keys.
fn on_each_share<T: Send>(publisher: impl Fn(Vec<usize>) -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let share = |first| (first..KEYS).step_by(PUBLISHERS).collect();
        let publisher = &publisher;
        let threads: Vec<_> =
            (0..PUBLISHERS).map(|first| scope.spawn(move || publisher(share(first)))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// Publishers, a consumer that parks, and two threads that end its claims in every way.
fn queue_serves_every_last_value<C: Cell<u64>>(
    new: impl FnOnce(Box<dyn Fn() + Send + Sync>) -> ReadyQueue<u64, usize, C>,
) {
    const LAST: u64 = 2000;
    let (wake, woken) = mpsc::sync_channel(1);
    let mut queue = new(Box::new(move || _ = wake.try_send(())));
    let slots: Vec<_> = (0..KEYS).map(|key| queue.insert(key, Placement::default())).collect();
    let Destination(records) = &Destination::new();
    let hold = |claim: Claim<u64, usize, C>| {
        let (slot, choice) = (claim.slot().clone(), fastrand::u8(..8));
        let record = &records[*slot.tag()];
        let completes = choice > 1 || claim.value() == Some(&LAST);
        record.end(claim.value().copied().filter(|_| completes));
        if completes {
            claim.complete();
        } else if choice == 0 {
            claim.defer();
            slot.resume();
        }
    };

    thread::scope(|scope| {
        let holders = [(); 2].map(|()| {
            let (holder, claims) = mpsc::channel();
            scope.spawn(move || {
                for claim in claims {
                    hold(claim);
                }
            });
            holder
        });
        scope.spawn(|| {
            on_each_share(|keys| {
                for value in 1..=LAST {
                    for &key in keys.iter() {
                        slots[key].publish(value, any_level()).unwrap();
                    }
                }
            })
        });
        let mut finished = [false; KEYS];
        while finished.contains(&false) {
            if let Some(claim) = queue.claim(Duration::ZERO) {
                let key = *claim.slot().tag();
                records[key].begin();
                finished[key] |= claim.value() == Some(&LAST);
                holders[fastrand::usize(..2)].send(claim).unwrap();
            } else if queue.park() {
                woken.recv_timeout(PATIENCE).expect("a publish or a wake-up is lost");
            }
        }
    });
    assert!(records.iter().all(|record| record.stored() == LAST));
}

#[test]
fn a_read_back_queue_serves_every_last_value() {
    queue_serves_every_last_value(ReadyQueue::new);
}

#[test]
fn a_take_only_queue_serves_every_last_value() {
    queue_serves_every_last_value(ReadyQueue::take_only);
}

#[test]
fn concurrent_updates_lose_nothing() {
    const UPDATES: usize = 10_000;
    let mut queue = ReadyQueue::new(|| {});
    let slot = queue.insert((), Placement::default());
    let add_one = |sum: Option<&usize>| Ok::<_, Closed>((sum.unwrap_or(&0) + 1, any_level()));
    on_each_share(|_| {
        for _ in 0..UPDATES {
            slot.update(add_one).unwrap();
        }
    });
    assert_eq!(queue.claim(Duration::ZERO).unwrap().value(), Some(&(PUBLISHERS * UPDATES)));
}

type Start<C> = fn(Destination, Config) -> Engine<usize, u64, C>;

/// Runs `test` with few limits on the shards, and again with a low cap on writes in flight.
fn with_engines<C: Cell<u64>>(
    start: Start<C>,
    test: impl Fn(&Runtime, &Engine<usize, u64, C>, &[Record]),
) {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let runtime = builder.worker_threads(3).enable_time().build().unwrap();
    let _inside = runtime.enter();
    for cap in [10_000, 3] {
        let config = Config::default().shards(3).budget(Budget::unlimited()).max_in_flight(cap);
        let destination = Destination::new();
        test(&runtime, &start(destination.clone(), config), &*destination.0);
    }
}

fn wait_for<T>(runtime: &Runtime, future: impl Future<Output = T>) -> T {
    runtime.block_on(async { tokio::time::timeout(PATIENCE, future).await.expect("it hangs") })
}

fn tickets_resolve_once_stored<C: Cell<u64>>(start: Start<C>) {
    const LAST: u64 = 500;
    with_engines(start, |runtime, engine, records| {
        on_each_share(|keys| {
            let register = |&key| engine.register(key, Placement::default()).unwrap();
            let handles: Vec<_> = keys.iter().map(register).collect();
            for value in 1..=LAST {
                for handle in &handles {
                    let version = handle.publish(value, any_level()).unwrap();
                    if fastrand::u8(..16) == 0 {
                        wait_for(runtime, handle.ticket(version)).unwrap();
                        assert_eq!(records[*handle.key()].stored(), value);
                    }
                }
            }
        });
        assert!(runtime.block_on(engine.flush(PATIENCE)).is_empty());
        assert!(records.iter().all(|record| record.stored() == LAST));
    });
}

fn a_key_registered_again_never_has_two_writes<C: Cell<u64>>(start: Start<C>) {
    const LAST: u64 = 2000;
    with_engines(start, |runtime, engine, records| {
        on_each_share(|keys| {
            for value in 1..LAST {
                let handle = engine.register(keys[0], Placement::default()).unwrap();
                let mut ticket = handle.ticket(handle.publish(value, any_level()).unwrap());
                if fastrand::u8(..8) == 0 {
                    wait_for(runtime, &mut ticket).unwrap();
                }
                thread::yield_now();
                assert!(handle.remove());
                assert!(matches!(wait_for(runtime, ticket), Ok(()) | Err(Error::Removed)));
            }
            let handle = engine.register(keys[0], Placement::default()).unwrap();
            wait_for(runtime, handle.ticket(handle.publish(LAST, any_level()).unwrap())).unwrap();
            assert_eq!(records[keys[0]].stored(), LAST);
        });
    });
}

fn an_awaited_ticket_ends_lingering_while_flows_change<C: Cell<u64>>(start: Start<C>) {
    with_engines(start, |runtime, engine, records| {
        // The linger is longer than `PATIENCE`, so the test fails if anything that should end it is missed.
        let group = engine.add_group(GroupConfig::named("slow").linger(PATIENCE * 2)).unwrap();
        let register = |key| group.register(key, Placement::default()).unwrap();
        let handles: Vec<_> = (0..KEYS).map(register).collect();
        on_each_share(|keys| {
            for (value, key) in (1..500).zip(keys.into_iter().cycle()) {
                let version = handles[key].publish(value, any_level()).unwrap();
                handles[fastrand::usize(..KEYS)].set_flow(fastrand::u8(..3), fastrand::u8(..3));
                if fastrand::u8(..4) == 0 {
                    wait_for(runtime, handles[key].ticket(version)).unwrap();
                    assert_eq!(records[key].stored(), value);
                }
            }
        });
        assert!(runtime.block_on(engine.flush(PATIENCE)).is_empty());
    });
}

fn shutdown_stores_all_that_was_accepted<C: Cell<u64>>(start: Start<C>) {
    for _ in 0..20 {
        with_engines(start, |runtime, engine, records| {
            let register = |key| engine.register(key, Placement::default()).unwrap();
            let handles: Vec<_> = (0..KEYS).map(register).collect();
            let under_way = Barrier::new(PUBLISHERS + 1);
            let publish_until_refused = |keys: Vec<usize>| {
                let mut accepted = Vec::new();
                for (value, key) in (1..100_000).zip(keys.into_iter().cycle()) {
                    match handles[key].publish(value, any_level()) {
                        Ok(version) => accepted.push((key, value, version)),
                        Err(Error::ShutDown) => break,
                        Err(other) => panic!("{other}"),
                    }
                    if value == 50 {
                        under_way.wait();
                    }
                }
                accepted
            };
            let accepted = thread::scope(|scope| {
                let publishers = scope.spawn(|| on_each_share(publish_until_refused));
                under_way.wait();
                assert!(runtime.block_on(engine.shutdown(PATIENCE)).is_empty());
                publishers.join().unwrap()
            });
            for &(key, value, version) in
                accepted.iter().flat_map(|all| all.iter().rev().take(KEYS))
            {
                // A publish that lost the race with the closing may be stored too.
                assert!(records[key].stored() >= value);
                wait_for(runtime, handles[key].ticket(version)).unwrap();
            }
        });
    }
}

macro_rules! for_both_cells {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            use super::Engine;

            #[test]
            fn read_back() {
                super::$test(|sink, config| Engine::start(sink, config).unwrap());
            }

            #[test]
            fn take_only() {
                super::$test(|sink, config| Engine::start_take_only(sink, config).unwrap());
            }
        }
    )+};
}

for_both_cells!(
    tickets_resolve_once_stored,
    a_key_registered_again_never_has_two_writes,
    an_awaited_ticket_ends_lingering_while_flows_change,
    shutdown_stores_all_that_was_accepted,
);
