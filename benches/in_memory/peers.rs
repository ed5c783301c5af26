//! Other ways to keep each key's latest value for a slow consumer, and ours behind the same trait.
//!
//! Every consumer serves ten keys a millisecond, so most publishes coalesce, as on a real node.

use arc_swap::ArcSwapOption;
use crossbeam_queue::SegQueue;
use crossbeam_utils::CachePadded;
use dashmap::DashMap;
use foldhash::fast::RandomState;
use futures_util::StreamExt;
use kube::runtime::scheduler::{ScheduleRequest, scheduler};
use parking_lot::Mutex;
use podstatus::coalesce::{Cell, Spare, TakeOnly};
use podstatus::engine::{self, Engine, Handle, Outcome, Placement, Sink};
use podstatus::{Budget, Level};
use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{hint::black_box, time::Duration};
use tokio::sync::{Semaphore, mpsc, watch};

/// What is published. Every contender is handed a newly made one.
pub(crate) trait Payload: Default + Send + Sync + 'static {
    const NAME: &str;

    fn make(step: usize) -> Self;
}

/// It owns nothing, so a peer that stores values in place allocates nothing.
pub(crate) type Plain = [u64; 8];

impl Payload for Plain {
    const NAME: &str = "64 bytes in place";

    fn make(step: usize) -> Self {
        [step as u64; 8]
    }
}

pub(crate) type Owning = Vec<u64>;

impl Payload for Owning {
    const NAME: &str = "256 bytes on the heap";

    fn make(step: usize) -> Self {
        vec![step as u64; 32]
    }
}

/// `Engine::start`, for either cell.
pub(crate) type Start<S, V, C> =
    fn(S, engine::Config) -> Result<Engine<usize, V, C>, podstatus::ConfigError>;

const SERVED_PER_TICK: usize = 10;
const TICK: Duration = Duration::from_millis(1);

/// Built inside a runtime, whose end stops the consumer.
pub(crate) trait Coalescer<V>: Send + Sync + 'static {
    /// `spare` is the calling thread's own.
    fn publish(&self, key: usize, value: V, spare: &mut Spare<V>);

    /// Whether publishes have left work that would be charged to the next sample.
    fn has_backlog(&self) -> bool {
        false
    }
}

fn every_tick(mut serve_one: impl FnMut() + Send + 'static) {
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(TICK).await;
            for _ in 0..SERVED_PER_TICK {
                serve_one();
            }
        }
    });
}

pub(crate) struct Discard;

impl<V: Payload> Sink<usize, V> for Discard {
    async fn write(&self, _: &usize, value: &V) -> Outcome {
        black_box(value);
        Outcome::stored()
    }
}

pub(crate) struct Ours<V, C: Cell<V>> {
    _engine: Engine<usize, V, C>,
    handles: Vec<Handle<usize, V, C>>,
}

impl<V: Payload, C: Cell<V>> Ours<V, C> {
    pub(crate) fn new(start: Start<Discard, V, C>, keys: usize) -> Self {
        let budget =
            Budget::new(SERVED_PER_TICK as f64 / TICK.as_secs_f64(), SERVED_PER_TICK as u32);
        let engine = start(Discard, engine::Config::default().budget(budget)).unwrap();
        let handles =
            (0..keys).map(|key| engine.register(key, Placement::default()).unwrap()).collect();
        Self { _engine: engine, handles }
    }
}

impl<V: Payload, C: Cell<V>> Coalescer<V> for Ours<V, C> {
    fn publish(&self, key: usize, value: V, _: &mut Spare<V>) {
        self.handles[key].publish(value, Level::Normal).unwrap();
    }
}

pub(crate) struct Reusing<V: Payload>(pub(crate) Ours<V, TakeOnly<V>>);

impl<V: Payload> Coalescer<V> for Reusing<V> {
    fn publish(&self, key: usize, value: V, spare: &mut Spare<V>) {
        self.0.handles[key].publish_reusing(spare, Level::Normal, |_| value).unwrap();
    }
}

/// No queue and no consumer: the least that a slot on arc-swap can cost.
pub(crate) struct BareArcSwap<V>(Vec<CachePadded<ArcSwapOption<V>>>);

impl<V: Payload> BareArcSwap<V> {
    pub(crate) fn new(keys: usize) -> Self {
        Self((0..keys).map(|_| CachePadded::default()).collect())
    }
}

impl<V: Payload> Coalescer<V> for BareArcSwap<V> {
    fn publish(&self, key: usize, value: V, _: &mut Spare<V>) {
        self.0[key].store(Some(Arc::new(value)));
    }
}

/// client-go's design. Its consumer polls, which spares publishers a condition variable.
pub(crate) struct Locked<V>(Arc<[CachePadded<Mutex<WorkQueue<V>>>]>);

#[derive(Default)]
struct WorkQueue<V> {
    values: HashMap<usize, V, RandomState>,
    dirty: HashSet<usize, RandomState>,
    order: VecDeque<usize>,
}

impl<V: Payload> Locked<V> {
    /// `shards` is a power of two.
    pub(crate) fn new(shards: usize) -> Self {
        let queues: Arc<[CachePadded<Mutex<WorkQueue<V>>>]> =
            (0..shards).map(|_| CachePadded::default()).collect();
        let (served, mut next) = (queues.clone(), 0);
        every_tick(move || {
            next = (next + 1) % shards;
            let mut queue = served[next].lock();
            if let Some(key) = queue.order.pop_front() {
                queue.dirty.remove(&key);
                black_box(&queue.values[&key]);
            }
        });
        Self(queues)
    }
}

impl<V: Payload> Coalescer<V> for Locked<V> {
    fn publish(&self, key: usize, value: V, _: &mut Spare<V>) {
        let mut queue = self.0[key & (self.0.len() - 1)].lock();
        let replaced = queue.values.insert(key, value);
        if queue.dirty.insert(key) {
            queue.order.push_back(key);
        }
        // In this order, so that no memory is freed under the lock.
        drop(queue);
        drop(replaced);
    }
}

pub(crate) struct WatchPerKey<V>(Vec<watch::Sender<V>>);

impl<V: Payload> WatchPerKey<V> {
    pub(crate) fn new(keys: usize) -> Self {
        let permits = Arc::new(Semaphore::new(0));
        let refill = permits.clone();
        every_tick(move || {
            refill.add_permits(usize::from(refill.available_permits() < SERVED_PER_TICK))
        });
        let channel = |_| {
            let ((sender, mut receiver), permits) = (watch::channel(V::default()), permits.clone());
            tokio::spawn(async move {
                while receiver.changed().await.is_ok() {
                    permits.acquire().await.unwrap().forget();
                    black_box(&*receiver.borrow_and_update());
                }
            });
            sender
        };
        Self((0..keys).map(channel).collect())
    }
}

impl<V: Payload> Coalescer<V> for WatchPerKey<V> {
    fn publish(&self, key: usize, value: V, _: &mut Spare<V>) {
        self.0[key].send_replace(value);
    }
}

/// As a controller has it: values in a store, and keys through a channel to the scheduler.
pub(crate) struct KubeScheduler<V> {
    values: Arc<DashMap<usize, V, RandomState>>,
    requests: mpsc::UnboundedSender<ScheduleRequest<usize>>,
    /// Any time in the past means "now", and spares a publisher the clock.
    past: tokio::time::Instant,
    absorbed: Arc<AtomicBool>,
}

impl<V: Payload> KubeScheduler<V> {
    pub(crate) fn new() -> Self {
        let (values, absorbed) =
            (Arc::<DashMap<usize, V, _>>::default(), Arc::new(AtomicBool::new(true)));
        let (requests, mut received) = mpsc::unbounded_channel();
        let (store, flag) = (values.clone(), absorbed.clone());
        let incoming = futures_util::stream::poll_fn(move |context| {
            let request = received.poll_recv(context);
            if request.is_pending() {
                flag.store(received.is_empty(), SeqCst);
            }
            request
        });
        tokio::spawn(async move {
            let mut due = std::pin::pin!(scheduler(incoming).enumerate());
            while let Some((served, key)) = due.next().await {
                black_box(store.get(&key).as_deref());
                if served % SERVED_PER_TICK == 0 {
                    tokio::time::sleep(TICK).await;
                }
            }
        });
        Self { values, requests, past: tokio::time::Instant::now(), absorbed }
    }
}

impl<V: Payload> Coalescer<V> for KubeScheduler<V> {
    fn publish(&self, key: usize, value: V, _: &mut Spare<V>) {
        self.values.insert(key, value);
        self.requests.send(ScheduleRequest { message: key, run_at: self.past }).unwrap();
    }

    fn has_backlog(&self) -> bool {
        let absorbed = self.absorbed.swap(false, SeqCst);
        if !absorbed {
            self.publish(0, V::default(), &mut Spare::new());
        }
        !absorbed
    }
}

#[derive(Default)]
pub(crate) struct OffTheShelf<V> {
    slots: DashMap<usize, (ArcSwapOption<V>, AtomicBool), RandomState>,
    ready: SegQueue<usize>,
}

impl<V: Payload> OffTheShelf<V> {
    pub(crate) fn start(keys: usize) -> Arc<Self> {
        let slots = (0..keys).map(|key| (key, Default::default())).collect();
        let this = Arc::new(Self { slots, ready: SegQueue::new() });
        let served = this.clone();
        every_tick(move || {
            if let Some(slot) = served.ready.pop().and_then(|key| served.slots.get(&key)) {
                slot.1.store(false, SeqCst);
                black_box(slot.0.load());
            }
        });
        this
    }
}

impl<V: Payload> Coalescer<V> for Arc<OffTheShelf<V>> {
    fn publish(&self, key: usize, value: V, _: &mut Spare<V>) {
        let slot = self.slots.get(&key).unwrap();
        slot.0.store(Some(Arc::new(value)));
        if !slot.1.swap(true, SeqCst) {
            self.ready.push(key);
        }
    }
}
