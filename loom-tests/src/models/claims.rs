//! A slot, which holds the latest value of one key, never has two claims at once. A claim is the
//! sole right to serve the slot.

use crate::coalesce::{Cell, Level, Placement, ReadyQueue};
use crate::harness::{End, NOW, check, for_both_cells, one_slot, serve, spawn_publish};
use loom::{cell::UnsafeCell, thread};

for_both_cells!(each_holder_comes_after_the_last, no_publish_frees_a_claimed_slot);

/// Each holder of a claim mutates the slot's tag. loom fails the model unless one of the two
/// accesses happens before the other.
fn each_holder_comes_after_the_last<C: Cell<u32>>() {
    for end in End::ALL {
        check(move || {
            let mut queue = ReadyQueue::<u32, _, C>::with_any_cell(|| {});
            let slot = queue.insert(UnsafeCell::new(()), Placement::default());
            slot.publish(1, Level::Normal).unwrap();
            let first = queue.claim(NOW).unwrap();
            let holder = thread::spawn(move || {
                first.slot().tag().with_mut(|_| ());
                end.apply(first);
            });

            slot.publish(2, Level::Normal).unwrap();
            let second = queue.claim(NOW);
            if let Some(second) = &second {
                second.slot().tag().with_mut(|_| ());
            }
            holder.join().unwrap();

            let second = second.or_else(|| queue.claim(NOW)).expect("the publish is lost");
            assert_eq!(second.value(), Some(&2));
            assert!(queue.claim(NOW).is_none(), "two claims at once");
        });
    }
}

fn no_publish_frees_a_claimed_slot<C: Cell<u32>>() {
    check(|| {
        let (mut queue, slot) = one_slot::<C>();
        slot.publish(1, Level::Normal).unwrap();
        let publisher = spawn_publish(&slot, 2, Level::Critical);

        let held = queue.claim(NOW).unwrap();
        assert_eq!(serve(&mut queue), None);
        publisher.join().unwrap();
        slot.resume();
        assert_eq!(serve(&mut queue), None);
        held.complete();
    });
}
