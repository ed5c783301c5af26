//! A slot (the latest value of one key) is in the queue at most once. It waits at the highest
//! level, or urgency, of its changes that are not served yet.
//!
//! A *promotion* is a publish that raises the level of a waiting slot. A *claim* is the sole right
//! to serve a slot.

use crate::coalesce::{Cell, Level};
use crate::harness::{
    End, NOW, check, check_large, for_both_cells, last_value, one_slot, serve, serve_all,
    spawn_publish,
};
use loom::thread;

for_both_cells!(
    a_promotion_neither_loses_nor_doubles_a_slot,
    a_level_survives_coalescing,
    a_level_survives_a_retry_that_it_races,
    a_retry_keeps_its_level_under_a_lower_publish,
);

fn a_promotion_neither_loses_nor_doubles_a_slot<C: Cell<u32>>() {
    check(|| {
        let (mut queue, slot) = one_slot::<C>();
        slot.publish(1, Level::Normal).unwrap();
        let publisher = spawn_publish(&slot, 2, Level::Critical);

        queue.collect(NOW);
        queue.collect(NOW);
        assert_eq!(Level::ALL.iter().map(|level| queue.waiting(*level)).sum::<usize>(), 1);
        let mut served = Vec::from_iter(serve(&mut queue));
        publisher.join().unwrap();
        served.extend(serve_all(&mut queue));

        assert_eq!(last_value(&served), Some(2));
        assert!(served.is_sorted_by(|a, b| a.version < b.version), "served twice: {served:?}");
        assert!(Level::ALL.iter().all(|&level| queue.waiting(level) == 0));
    });
}

fn a_level_survives_coalescing<C: Cell<u32>>() {
    check_large(|| {
        let (mut queue, slot) = one_slot::<C>();
        let urgent = spawn_publish(&slot, 1, Level::Critical);
        let routine = spawn_publish(&slot, 2, Level::Normal);

        queue.collect(NOW);
        urgent.join().unwrap();
        routine.join().unwrap();

        let levels: Vec<_> = serve_all(&mut queue).iter().map(|served| served.level).collect();
        assert_eq!(levels, [Level::Critical]);
    });
}

/// A publish first raises the slot's version, and then notifies the consumer of its level. The
/// claim can fall between the two steps, and so cover the Critical publish without knowing its
/// level. The retry must still be Critical.
fn a_level_survives_a_retry_that_it_races<C: Cell<u32>>() {
    for end in [End::Retry, End::Defer] {
        check_large(move || {
            let (mut queue, slot) = one_slot::<C>();
            slot.publish(1, Level::Normal).unwrap();
            let publisher = spawn_publish(&slot, 2, Level::Critical);

            let claim = queue.claim(NOW).unwrap();
            queue.collect(NOW);
            end.apply(claim);
            queue.collect(NOW);
            publisher.join().unwrap();
            slot.resume();

            let retry = serve(&mut queue).unwrap();
            assert_eq!((retry.value, retry.level), (Some(2), Level::Critical));
            assert_eq!(serve(&mut queue), None);
        });
    }
}

fn a_retry_keeps_its_level_under_a_lower_publish<C: Cell<u32>>() {
    check(|| {
        let (mut queue, slot) = one_slot::<C>();
        slot.publish(1, Level::Critical).unwrap();
        let claim = queue.claim(NOW).unwrap();
        let holder = thread::spawn(move || drop(claim));

        slot.publish(2, Level::Normal).unwrap();
        let early = serve(&mut queue);
        holder.join().unwrap();

        let retry = early.or_else(|| serve(&mut queue)).unwrap();
        assert_eq!((retry.value, retry.level), (Some(2), Level::Critical));
        assert_eq!(serve(&mut queue), None);
    });
}
