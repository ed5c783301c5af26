//! Nothing is lost when one part of the engine hands work to another: no wake-up, no token of the
//! request budget, and no room under the cap on writes in flight.
//!
//! The parts are publishers, shards and permits. A shard is a task that runs writes. A permit is a
//! future that waits for one token, for a request that its caller sends itself.

use super::permit::Permit;
use super::schedule::GroupId;
use super::shards::{Engine, Shard, Woken, finish};
use super::{Budget, Config};
use crate::coalesce::Level;
use crate::harness::{check, check_large};
use std::{rc::Rc, sync::Arc, task::Poll};

#[test]
fn a_publish_reaches_a_shard_that_is_starting_or_going_to_sleep() {
    check(|| {
        let engine = Engine::unlimited();
        let slot = engine.register(0);
        let shard = Shard::new(&engine, 0).spawn();
        slot.publish(1, Level::Normal).unwrap();
        finish([shard.join().unwrap()]);
        assert_eq!(engine.written(), [(0, 1)]);
    });
}

#[test]
fn a_shard_that_is_busy_leaves_the_rest_to_the_next() {
    check_large(|| {
        let engine = Engine::unlimited();
        let mut busy = Shard::asleep(&engine, 0);
        let next = Shard::new(&engine, 1).spawn();
        engine.publish(0, 1);
        engine.publish(1, 1);
        busy.step();
        finish([next.join().unwrap()]);
        assert!(!engine.written().is_empty(), "a key waits behind a write that has not ended");
    });
}

#[test]
fn room_for_the_only_write_in_flight_passes_from_one_write_to_the_next() {
    check_large(|| {
        let engine = Engine::new(Config::default().budget(Budget::unlimited()).max_in_flight(1));
        let mut first = Shard::asleep(&engine, 0);
        engine.publish(0, 1);
        let mut second = Shard::new(&engine, 1);
        second.step();
        let second = second.spawn();

        engine.publish(1, 1);
        first.woken.take();
        first.run();
        finish([first, second.join().unwrap()]);
        assert_eq!(engine.written(), [(0, 1), (1, 1)]);
    });
}

/// An engine whose budget holds one token, and a permit that asks for that token. Time stands
/// still, so the budget never gains a second token.
fn with_one_token() -> (Rc<Engine>, Permit<usize, u32, super::shards::Cell>) {
    let engine = Engine::new(Config::default().budget(Budget::new(1.0, 1)));
    let permit = Permit::new(Arc::downgrade(&engine.dispatch), GroupId::DEFAULT, Level::Critical);
    (engine, permit)
}

#[test]
fn a_permit_reaches_its_task() {
    check(|| {
        let ((engine, mut permit), task) = (with_one_token(), Arc::<Woken>::default());
        let shard = Shard::new(&engine, 0).spawn();
        assert!(task.poll(&mut permit).is_pending());
        finish([shard.join().unwrap()]);
        assert!(task.take(), "the task is never woken");
        assert!(matches!(task.poll(&mut permit), Poll::Ready(Ok(()))));
    });
}

#[test]
fn a_permit_that_is_dropped_leaves_its_token_to_a_key() {
    check(|| {
        let (engine, mut permit) = with_one_token();
        assert!(Arc::<Woken>::default().poll(&mut permit).is_pending());
        engine.publish(0, 1);
        let shard = Shard::new(&engine, 0).spawn();
        drop(permit);
        finish([shard.join().unwrap()]);
        assert_eq!(engine.written(), [(0, 1)]);
    });
}
