//! A publisher notifies the queue's consumer by setting the slot's bit in the ready bitmap. Every
//! notification reaches the consumer, whether it is awake or parked, and whatever other publishers
//! are doing.

use crate::coalesce::{Cell, Level, Placement, ReadBack, Slot};
use crate::harness::{NOW, Queue, check, for_both_cells, serve, serve_all, spawn_publish};
use loom::thread::{self, JoinHandle};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

for_both_cells!(
    a_publish_wakes_a_parked_consumer,
    a_retry_wakes_a_parked_consumer,
    a_publish_is_served_while_another_is_half_done,
);

/// A flag that the queue's wake callback sets. It is the standard library's atomic, which loom does
/// not see. A loom atomic could hide a missing ordering in the code under test.
#[derive(Clone, Default)]
struct Woken(Arc<AtomicBool>);

impl Woken {
    fn take(&self) -> bool {
        self.0.swap(false, Relaxed)
    }
}

fn queue_that_wakes<C: Cell<u32>>() -> (Queue<C>, Woken) {
    let woken = Woken::default();
    let flag = woken.clone();
    (Queue::with_any_cell(move || flag.0.store(true, Relaxed)), woken)
}

/// Runs the consumer's loop until it has served the value `last`. Where a real consumer would
/// sleep, this loop joins the thread `other`. That thread must have called the wake callback before
/// it ended.
fn consume<C: Cell<u32>>(mut queue: Queue<C>, woken: &Woken, other: JoinHandle<()>, last: u32) {
    let mut other = Some(other);
    while serve_all(&mut queue).iter().all(|served| served.value != Some(last)) {
        if queue.park() && !woken.take() {
            other.take().expect("asleep with work to do").join().unwrap();
            assert!(woken.take(), "a wake-up is lost");
        }
    }
    if let Some(other) = other {
        other.join().unwrap();
    }
}

fn a_publish_wakes_a_parked_consumer<C: Cell<u32>>() {
    check(|| {
        let (mut queue, woken) = queue_that_wakes::<C>();
        let slot = queue.insert((), Placement::default());
        let publisher = thread::spawn(move || {
            slot.publish(1, Level::Normal).unwrap();
            slot.publish(2, Level::Normal).unwrap();
        });
        consume(queue, &woken, publisher, 2);
    });
}

fn a_retry_wakes_a_parked_consumer<C: Cell<u32>>() {
    check(|| {
        let (mut queue, woken) = queue_that_wakes::<C>();
        queue.insert((), Placement::default()).publish(1, Level::Normal).unwrap();
        let claim = queue.claim(NOW).unwrap();
        consume(queue, &woken, thread::spawn(move || drop(claim)), 1);
    });
}

/// The engine sets its waker just before it first parks, and the wake callback reads that waker.
#[test]
fn wake_sees_what_the_consumer_did_before_it_parked() {
    check(|| {
        let waker_is_set = Arc::new(loom::sync::atomic::AtomicBool::new(false));
        let mut queue = Queue::<ReadBack<u32>>::new({
            let waker_is_set = waker_is_set.clone();
            move || assert!(waker_is_set.load(Relaxed), "a wake-up is lost")
        });
        let slot = queue.insert((), Placement::default());
        let publisher = spawn_publish(&slot, 1, Level::Normal);

        waker_is_set.store(true, Relaxed);
        _ = queue.park();
        publisher.join().unwrap();
    });
}

/// The other publisher is joined only after the assertions, so it can be paused at any step of its
/// publish while they run.
fn a_publish_is_served_while_another_is_half_done<C: Cell<u32>>() {
    for same_slot in [true, false] {
        check(move || {
            let (mut queue, woken) = queue_that_wakes::<C>();
            let slot = queue.insert((), Placement::default());
            let neighbour = queue.insert((), Placement::default());
            assert!(queue.park());
            let other = spawn_publish(if same_slot { &slot } else { &neighbour }, 1, Level::Normal);

            // The level is Critical if the other publisher uses `neighbour`, so that `slot` is
            // claimed first even when both slots are waiting.
            let level = if same_slot { Level::Normal } else { Level::Critical };
            let version = slot.publish(2, level).unwrap();
            assert!(woken.take(), "the wake-up was left to the other publisher");
            let claim = queue.claim(NOW).expect("the notification was left to the other publisher");
            assert!(claim.slot().id() == slot.id() && claim.version() >= version);

            claim.complete();
            other.join().unwrap();
        });
    }
}

/// Races two publishers against a consumer, on slots whose indexes are `distance` apart. A leaf of
/// the bitmap holds the bits of 16 slots, and a summary has one bit for each leaf of its page.
fn both_are_served(distance: usize) {
    check(move || {
        let mut queue = Queue::<ReadBack<u32>>::new(|| {});
        let slots: Vec<Slot<u32>> =
            (0..=distance).map(|_| queue.insert((), Placement::default())).collect();
        let publishers = [
            spawn_publish(&slots[0], 1, Level::Normal),
            spawn_publish(&slots[distance], 2, Level::Normal),
        ];

        queue.collect(NOW);
        for publisher in publishers {
            publisher.join().unwrap();
        }

        let values = [(); 3].map(|()| serve(&mut queue).and_then(|served| served.value));
        assert_eq!(values, [Some(1), Some(2), None]);
    });
}

#[test]
fn slots_that_share_a_leaf_are_both_served() {
    both_are_served(1);
}

#[test]
fn slots_that_share_a_summary_are_both_served() {
    both_are_served(16);
}
