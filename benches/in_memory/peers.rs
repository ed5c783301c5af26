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
use podstatus::coalesce::Cell;
use podstatus::engine::{self, Engine, Handle, Outcome, Placement, Sink};
use podstatus::{Budget, Level};
use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{hint::black_box, time::Duration};
use tokio::sync::{Semaphore, mpsc, watch};

/// 64 bytes that own nothing, so a peer that stores values in place allocates nothing.
pub(crate) type Value = [u64; 8];

/// `Engine::start`, for either cell.
pub(crate) type Start<S, C> =
    fn(S, engine::Config) -> Result<Engine<usize, Value, C>, podstatus::ConfigError>;

const SERVED_PER_TICK: usize = 10;
const TICK: Duration = Duration::from_millis(1);

/// Built inside a runtime, whose end stops the consumer.
pub(crate) trait Coalescer: Send + Sync + 'static {
    fn publish(&self, key: usize, value: Value);

    /// Whether publishes have left work that would be charged to the next sample.
    fn has_backlog(&self) -> bool {
        false
    }
}

fn every_tick(mut serve_one: impl FnMut() + Send + 'static) {
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(TICK).await;
            (0..SERVED_PER_TICK).for_each(|_| serve_one());
        }
    });
}

pub(crate) struct Discard;

impl Sink<usize, Value> for Discard {
    async fn write(&self, _: &usize, value: &Value) -> Outcome {
        black_box(value);
        Outcome::stored()
    }
}

pub(crate) struct Ours<C: Cell<Value>> {
    _engine: Engine<usize, Value, C>,
    handles: Vec<Handle<usize, Value, C>>,
}

impl<C: Cell<Value>> Ours<C> {
    pub(crate) fn new(start: Start<Discard, C>, keys: usize) -> Self {
        let budget =
            Budget::new(SERVED_PER_TICK as f64 / TICK.as_secs_f64(), SERVED_PER_TICK as u32);
        let engine = start(Discard, engine::Config::default().budget(budget)).unwrap();
        let handles =
            (0..keys).map(|key| engine.register(key, Placement::default()).unwrap()).collect();
        Self { _engine: engine, handles }
    }
}

impl<C: Cell<Value>> Coalescer for Ours<C> {
    fn publish(&self, key: usize, value: Value) {
        self.handles[key].publish(value, Level::Normal).unwrap();
    }
}

/// No queue and no consumer: the least that a slot on arc-swap can cost.
pub(crate) struct BareArcSwap(Vec<CachePadded<ArcSwapOption<Value>>>);

impl BareArcSwap {
    pub(crate) fn new(keys: usize) -> Self {
        Self((0..keys).map(|_| CachePadded::default()).collect())
    }
}

impl Coalescer for BareArcSwap {
    fn publish(&self, key: usize, value: Value) {
        self.0[key].store(Some(Arc::new(value)));
    }
}

/// client-go's design. Its consumer polls, which spares publishers a condition variable.
pub(crate) struct Locked(Arc<[CachePadded<Mutex<WorkQueue>>]>);

#[derive(Default)]
struct WorkQueue {
    values: HashMap<usize, Value, RandomState>,
    dirty: HashSet<usize, RandomState>,
    order: VecDeque<usize>,
}

impl Locked {
    /// `shards` is a power of two.
    pub(crate) fn new(shards: usize) -> Self {
        let queues: Arc<[CachePadded<Mutex<WorkQueue>>]> =
            (0..shards).map(|_| CachePadded::default()).collect();
        let (served, mut next) = (queues.clone(), 0);
        every_tick(move || {
            next = (next + 1) % shards;
            let mut queue = served[next].lock();
            if let Some(key) = queue.order.pop_front() {
                queue.dirty.remove(&key);
                black_box(queue.values[&key]);
            }
        });
        Self(queues)
    }
}

impl Coalescer for Locked {
    fn publish(&self, key: usize, value: Value) {
        let mut queue = self.0[key & (self.0.len() - 1)].lock();
        queue.values.insert(key, value);
        if queue.dirty.insert(key) {
            queue.order.push_back(key);
        }
    }
}

pub(crate) struct WatchPerKey(Vec<watch::Sender<Value>>);

impl WatchPerKey {
    pub(crate) fn new(keys: usize) -> Self {
        let permits = Arc::new(Semaphore::new(0));
        let refill = permits.clone();
        every_tick(move || {
            refill.add_permits(usize::from(refill.available_permits() < SERVED_PER_TICK))
        });
        let channel = |_| {
            let ((sender, mut receiver), permits) =
                (watch::channel(Value::default()), permits.clone());
            tokio::spawn(async move {
                while receiver.changed().await.is_ok() {
                    permits.acquire().await.unwrap().forget();
                    black_box(*receiver.borrow_and_update());
                }
            });
            sender
        };
        Self((0..keys).map(channel).collect())
    }
}

impl Coalescer for WatchPerKey {
    fn publish(&self, key: usize, value: Value) {
        self.0[key].send_replace(value);
    }
}

/// As a controller has it: values in a store, and keys through a channel to the scheduler.
pub(crate) struct KubeScheduler {
    values: Arc<DashMap<usize, Value, RandomState>>,
    requests: mpsc::UnboundedSender<ScheduleRequest<usize>>,
    /// Any time in the past means "now", and spares a publisher the clock.
    past: tokio::time::Instant,
    absorbed: Arc<AtomicBool>,
}

impl KubeScheduler {
    pub(crate) fn new() -> Self {
        let (values, absorbed) =
            (Arc::<DashMap<usize, Value, _>>::default(), Arc::new(AtomicBool::new(true)));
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
                black_box(store.get(&key).map(|value| *value));
                if served % SERVED_PER_TICK == 0 {
                    tokio::time::sleep(TICK).await;
                }
            }
        });
        Self { values, requests, past: tokio::time::Instant::now(), absorbed }
    }
}

impl Coalescer for KubeScheduler {
    fn publish(&self, key: usize, value: Value) {
        self.values.insert(key, value);
        self.requests.send(ScheduleRequest { message: key, run_at: self.past }).unwrap();
    }

    fn has_backlog(&self) -> bool {
        let absorbed = self.absorbed.swap(false, SeqCst);
        if !absorbed {
            self.publish(0, Value::default());
        }
        !absorbed
    }
}

#[derive(Default)]
pub(crate) struct OffTheShelf {
    slots: DashMap<usize, (ArcSwapOption<Value>, AtomicBool), RandomState>,
    ready: SegQueue<usize>,
}

impl OffTheShelf {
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

impl Coalescer for Arc<OffTheShelf> {
    fn publish(&self, key: usize, value: Value) {
        let slot = self.slots.get(&key).unwrap();
        slot.0.store(Some(Arc::new(value)));
        if !slot.1.swap(true, SeqCst) {
            self.ready.push(key);
        }
    }
}
