//! A key never has two writes in flight at once, even if different shards (the tasks that run
//! writes) pick them up.

use super::Error;
use super::shards::{Engine, Shard, finish};
use crate::coalesce::Level;
use crate::harness::check_large;

#[test]
fn a_publish_during_a_write_waits_for_it() {
    check_large(|| {
        let engine = Engine::unlimited();
        let slot = engine.publish(0, 1);
        let first = Shard::writing(&engine);

        slot.publish(2, Level::Normal).unwrap();
        let second = Shard::asleep(&engine, 1);
        finish([first.join().unwrap(), second]);
        assert_eq!(engine.written(), [(0, 1), (0, 2)]);
    });
}

#[test]
fn a_key_that_is_registered_again_waits_for_its_old_write() {
    check_large(|| {
        let engine = Engine::unlimited();
        let old = engine.publish(0, 1);
        let first = Shard::writing(&engine);

        assert!(engine.dispatch.remove(&old, Error::Removed));
        engine.publish(0, 2);
        let second = Shard::asleep(&engine, 1);
        finish([first.join().unwrap(), second]);
        assert_eq!(engine.written(), [(0, 1), (0, 2)]);
    });
}
