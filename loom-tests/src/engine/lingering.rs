//! A key *lingers* when its write is delayed on purpose, so that later changes can share that
//! write. A Critical change ends the delay, and so does awaiting the key's ticket (the future that
//! resolves once the value is stored).
//!
//! These models check that both wake a shard, which is a task that runs writes. Time stands still,
//! so the delay never runs out by itself.

use super::shards::{Engine, KeySlot, Shard, Woken, finish};
use super::{GroupConfig, Ticket};
use crate::coalesce::{Level, Placement};
use crate::harness::check;
use std::{sync::Arc, time::Duration};

/// Publishes a value that lingers, and then calls `then` while a shard runs on another thread.
/// Returns the key and the value of each write.
fn linger_and(then: impl FnOnce(&KeySlot)) -> Vec<(usize, u32)> {
    let engine = Engine::unlimited();
    let config = GroupConfig::named("group").linger(Duration::from_secs(1));
    let group = engine.dispatch.locked(|state, _| state.scheduler.add_group(&config));
    let slot = engine.dispatch.register(group, 0, Placement::default()).unwrap();
    slot.publish(1, Level::High).unwrap();
    let shard = Shard::new(&engine, 0).spawn();
    then(&slot);
    finish([shard.join().unwrap()]);
    engine.written()
}

#[test]
fn a_routine_change_does_not_end_it() {
    check(|| assert_eq!(linger_and(|slot| _ = slot.publish(2, Level::Normal).unwrap()), []));
}

#[test]
fn a_critical_change_ends_it() {
    check(|| {
        assert_eq!(linger_and(|slot| _ = slot.publish(2, Level::Critical).unwrap()), [(0, 2)]);
    });
}

#[test]
fn a_ticket_that_is_awaited_ends_it() {
    check(|| {
        let awaits = |slot: &KeySlot| {
            _ = Arc::<Woken>::default().poll(&mut Ticket::new(slot.clone(), slot.version()));
        };
        assert_eq!(linger_and(awaits), [(0, 1)]);
    });
}
