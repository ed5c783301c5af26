//! The models' replacements for the engine's shards and for the tasks that await the engine.
//!
//! A shard is a task that runs writes. In each *step* it hands the scheduler the outcomes of its
//! last writes, and fetches *grants*, each of which allows it to start one write.
//!
//! Here a shard's thread runs until the real shard would sleep. Once all threads have ended,
//! `finish` runs only the shards that were woken. If any work is left after that, a wake-up was
//! lost.

use super::dispatch::{AfterStep, Dispatch, Exchange};
use super::schedule::GroupId;
use super::{Budget, Config, Outcome, Slot};
use crate::coalesce::{Level, Placement, ReadBack};
use loom::{cell::UnsafeCell, thread, thread::JoinHandle};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::{pin::Pin, rc::Rc};

pub(super) type Cell = ReadBack<u32>;
pub(super) type KeySlot = Slot<usize, u32, Cell>;

/// A waker that only records that it was woken. The flag is the standard library's atomic, which
/// loom does not see. A loom atomic could hide a missing ordering in the code under test.
#[derive(Default)]
pub(super) struct Woken(AtomicBool);

impl Woken {
    pub(super) fn take(&self) -> bool {
        self.0.swap(false, Relaxed)
    }

    pub(super) fn poll<F: Future + Unpin>(self: &Arc<Self>, future: &mut F) -> Poll<F::Output> {
        Pin::new(future).poll(&mut Context::from_waker(&Waker::from(self.clone())))
    }
}

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

pub(super) struct Engine {
    pub(super) dispatch: Arc<Dispatch<usize, u32, Cell>>,
    /// One cell for each key, which each write of that key mutates. loom fails the model if two
    /// threads mutate a cell and neither access happens before the other.
    destinations: [UnsafeCell<()>; 2],
    written: Mutex<Vec<(usize, u32)>>,
}

impl Engine {
    pub(super) fn new(config: Config) -> Rc<Self> {
        Rc::new(Self {
            dispatch: Arc::new(Dispatch::new(&config, 2)),
            destinations: [UnsafeCell::new(()), UnsafeCell::new(())],
            written: Mutex::default(),
        })
    }

    pub(super) fn unlimited() -> Rc<Self> {
        Self::new(Config::default().budget(Budget::unlimited()))
    }

    pub(super) fn register(&self, key: usize) -> KeySlot {
        self.dispatch.register(GroupId::DEFAULT, key, Placement::default()).unwrap()
    }

    pub(super) fn publish(&self, key: usize, value: u32) -> KeySlot {
        let slot = self.register(key);
        slot.publish(value, Level::Normal).unwrap();
        slot
    }

    /// Each write's key and value, in order.
    pub(super) fn written(&self) -> Vec<(usize, u32)> {
        self.written.lock().unwrap().clone()
    }
}

pub(super) struct Shard {
    engine: Rc<Engine>,
    number: usize,
    pub(super) woken: Arc<Woken>,
    /// The grants that the last step fetched, and the outcomes that the next step hands in.
    exchange: Exchange<usize, u32, Cell>,
}

impl Shard {
    pub(super) fn new(engine: &Rc<Engine>, number: usize) -> Self {
        Self {
            engine: engine.clone(),
            number,
            woken: Arc::default(),
            exchange: Exchange::default(),
        }
    }

    /// A shard that has run until it had nothing to do, and now sleeps.
    pub(super) fn asleep(engine: &Rc<Engine>, number: usize) -> Self {
        let mut shard = Self::new(engine, number);
        shard.run();
        shard
    }

    /// Makes shard 0 take a grant on this thread, and then run that write on a new thread.
    pub(super) fn writing(engine: &Rc<Engine>) -> JoinHandle<Self> {
        let mut shard = Self::new(engine, 0);
        shard.step();
        shard.spawn()
    }

    /// Takes at most one grant, and leaves its write in flight.
    pub(super) fn step(&mut self) -> AfterStep {
        self.engine.dispatch.attach(self.number, &Waker::from(self.woken.clone()));
        self.engine.dispatch.step(self.number, 1, &mut self.exchange)
    }

    pub(super) fn run(&mut self) {
        loop {
            for grant in self.exchange.granted.drain(..) {
                let key = grant.claim.slot().tag().key;
                self.engine.destinations[key].with_mut(|_| ());
                self.engine.written.lock().unwrap().push((key, *grant.claim.value().unwrap()));
                self.exchange.ended.push((grant, Outcome::stored()));
            }
            if self.step() != AfterStep::Step {
                return;
            }
        }
    }

    pub(super) fn spawn(mut self) -> JoinHandle<Self> {
        thread::spawn(move || {
            self.run();
            self
        })
    }
}

/// Runs the shards that were woken, until no shard has a wake-up pending.
pub(super) fn finish<const N: usize>(mut shards: [Shard; N]) {
    while let Some(shard) = shards.iter_mut().find(|shard| shard.woken.take()) {
        shard.run();
    }
}
