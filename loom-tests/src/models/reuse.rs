//! `publish_reusing` hands a publisher back a value that it replaced, so that the publisher can
//! reuse the memory. Such a publisher never loses the last value. It also never gets back a value
//! that the consumer has claimed, that is, taken to serve.

use crate::coalesce::{Level, Placement, Slot, Spare, TakeOnly};
use crate::harness::{
    End, NOW, check, check_large, last_value, one_slot, serve_all, spawn_publish,
};
use loom::thread::{self, JoinHandle};

type Cell = TakeOnly<u32>;

/// On a new thread, publishes each value to its slot, with one `Spare` buffer for all of them. The
/// thread returns the old values that it was handed back.
fn spawn_reusing<const N: usize>(work: [(&Slot<u32, (), Cell>, u32); N]) -> JoinHandle<Vec<u32>> {
    let work = work.map(|(slot, value)| (slot.clone(), value));
    thread::spawn(move || {
        let (mut spare, mut handed_back) = (Spare::new(), Vec::new());
        for (slot, value) in work {
            let make = |old| {
                handed_back.extend(old);
                value
            };
            slot.publish_reusing(&mut spare, Level::Normal, make).unwrap();
        }
        handed_back
    })
}

#[test]
fn a_value_is_served_or_handed_back_and_never_both() {
    check(|| {
        let (mut queue, slot) = one_slot::<Cell>();
        slot.publish(1, Level::Normal).unwrap();
        let publisher = spawn_reusing([(&slot, 2), (&slot, 3)]);

        let mut served = serve_all(&mut queue);
        let handed_back = publisher.join().unwrap();
        served.extend(serve_all(&mut queue));

        assert_eq!(last_value(&served), Some(3));
        let first_was_served = served.iter().any(|served| served.value == Some(1));
        assert_eq!(handed_back, if first_was_served { vec![] } else { vec![1] });
    });
}

#[test]
fn the_last_value_survives_the_end_of_a_claim() {
    for end in End::ALL {
        check_large(move || {
            let (mut queue, slot) = one_slot::<Cell>();
            slot.publish(1, Level::Normal).unwrap();
            let claim = queue.claim(NOW).unwrap();
            let publisher = spawn_reusing([(&slot, 2), (&slot, 3)]);

            assert_eq!(claim.value(), Some(&1));
            end.apply(claim);
            let mut served = serve_all(&mut queue);
            assert_eq!(publisher.join().unwrap(), [], "a claim's value is never reused");
            served.extend(serve_all(&mut queue));

            assert_eq!(last_value(&served), Some(3));
        });
    }
}

#[test]
fn a_buffer_that_moves_to_another_slot_leaves_both_right() {
    check_large(|| {
        let (mut queue, first) = one_slot::<Cell>();
        let second = queue.insert((), Placement::default());
        first.publish(10, Level::Normal).unwrap();
        let publisher = spawn_reusing([(&first, 11), (&second, 20)]);

        let mut stored = [None; 2];
        let mut store_all = || {
            while let Some(claim) = queue.claim(NOW) {
                let place = &mut stored[usize::from(claim.slot().id() == second.id())];
                *place = claim.value().copied().or(*place);
                claim.complete();
            }
        };
        store_all();
        publisher.join().unwrap();
        store_all();

        assert_eq!(stored, [Some(11), Some(20)]);
    });
}

#[test]
fn it_shares_a_slot_with_an_ordinary_publisher() {
    check_large(|| {
        let (mut queue, slot) = one_slot::<Cell>();
        let ordinary = spawn_publish(&slot, 9, Level::Normal);
        let reusing = spawn_reusing([(&slot, 1), (&slot, 2)]);

        queue.collect(NOW);
        ordinary.join().unwrap();
        let handed_back = reusing.join().unwrap();

        match last_value(&serve_all(&mut queue)) {
            Some(2) => {}
            Some(9) => assert_eq!(handed_back, [], "a replaced value cannot be the last"),
            other => panic!("the last value is {other:?}"),
        }
    });
}
