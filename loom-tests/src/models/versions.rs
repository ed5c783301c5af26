//! A slot's version counts its publishes. A claim (the consumer's sole right to serve the slot) of
//! version `n` holds the value of publish `n`, or a value that was stored later. Concurrent calls
//! of `update` lose no change.

use crate::coalesce::{Cell, Closed, Level, ReadBack, Slot};
use crate::harness::{
    NOW, check, check_large, for_both_cells, last_value, one_slot, serve, serve_all, spawn_publish,
};
use loom::thread;

for_both_cells!(a_claim_covers_its_version, a_claim_covers_its_version_with_two_publishers);

/// The slot is already in the queue, so the second publish sends no notification. Only the slot's
/// atomic state word orders the two threads.
fn a_claim_covers_its_version<C: Cell<u32>>() {
    check(|| {
        let (mut queue, slot) = one_slot::<C>();
        slot.publish(1, Level::Normal).unwrap();
        queue.collect(NOW);
        let publisher = spawn_publish(&slot, 2, Level::Normal);

        let served = serve(&mut queue).unwrap();
        if served.version >= publisher.join().unwrap() {
            assert_eq!(served.value, Some(2));
        }
    });
}

fn a_claim_covers_its_version_with_two_publishers<C: Cell<u32>>() {
    check_large(|| {
        let (mut queue, slot) = one_slot::<C>();
        slot.publish(0, Level::Normal).unwrap();
        queue.collect(NOW);
        let publishers = [1, 2].map(|value| (value, spawn_publish(&slot, value, Level::Normal)));

        let mut served = Vec::from_iter(serve(&mut queue));
        let published = publishers.map(|(value, publisher)| (value, publisher.join().unwrap()));
        served.extend(serve_all(&mut queue));

        // The claim that covers a publish must hold that publish's value or a later one. With two
        // publishers, the only value that can be later is the one that was stored last.
        let stored_last = last_value(&served);
        assert_ne!(stored_last, Some(0));
        for (value, version) in published {
            let covering = served.iter().position(|served| served.version >= version).unwrap();
            let held = last_value(&served[..=covering]);
            assert!(held == Some(value) || held == stored_last, "{served:?} {published:?}");
        }
    });
}

fn update(slot: &Slot<u32>, change: impl Fn(u32) -> u32) -> u32 {
    let mut stored = 0;
    let next = |latest: Option<&u32>| {
        stored = change(latest.copied().unwrap_or(0));
        Ok::<_, Closed>((stored, Level::Normal))
    };
    slot.update(next).unwrap();
    stored
}

/// Runs each change as an `update` on its own thread, while this thread consumes. Returns the value
/// that each update stored, and the values that were served.
fn race(changes: [fn(u32) -> u32; 2]) -> ([u32; 2], Vec<u32>) {
    let (mut queue, slot) = one_slot::<ReadBack<u32>>();
    let updaters = changes.map(|change| {
        let slot = slot.clone();
        thread::spawn(move || update(&slot, change))
    });
    let mut served = Vec::from_iter(serve(&mut queue));
    let stored = updaters.map(|updater| updater.join().unwrap());
    served.extend(serve_all(&mut queue));
    (stored, served.iter().map(|served| served.value.unwrap()).collect())
}

#[test]
fn concurrent_updates_lose_neither() {
    check_large(|| {
        let (_, served) = race([|latest| latest + 1, |latest| latest + 10]);
        assert_eq!(served.last(), Some(&11));
    });
}

#[test]
fn the_first_terminal_value_wins() {
    fn end_with<const TERMINAL: u32>(latest: u32) -> u32 {
        if latest == 0 { TERMINAL } else { latest }
    }
    check_large(|| {
        let ([one, other], served) = race([end_with::<1>, end_with::<2>]);
        assert_eq!(one, other);
        assert!(!served.is_empty() && served.iter().all(|&value| value == one), "{served:?}");
    });
}
