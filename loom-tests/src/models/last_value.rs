//! The last value that is published to a slot is always served.
//!
//! A slot holds the latest value of one key, and a claim is the sole right to serve that slot. Each
//! model races a publish, or the return of an unserved value, against the operation in its name.

use crate::coalesce::{Cell, Level, Placement};
use crate::harness::{
    End, NOW, check, check_large, for_both_cells, last_value, one_slot, serve, serve_all,
    spawn_publish,
};
use loom::thread;

for_both_cells!(
    against_claims,
    against_the_end_of_a_claim,
    against_a_value_given_back,
    against_a_retry_on_another_thread,
    against_a_resume_on_another_thread,
    against_removal_and_reuse_of_the_index,
    against_a_retry_of_the_removed_slot,
    against_close,
);

fn against_claims<C: Cell<u32>>() {
    check(|| {
        let (mut queue, slot) = one_slot::<C>();
        let publisher = thread::spawn(move || {
            slot.publish(1, Level::Normal).unwrap();
            slot.publish(2, Level::Normal).unwrap()
        });

        let mut served = serve_all(&mut queue);
        let version = publisher.join().unwrap();
        served.extend(serve_all(&mut queue));

        assert_eq!(last_value(&served), Some(2));
        assert_eq!(served.last().unwrap().version, version);
    });
}

fn against_the_end_of_a_claim<C: Cell<u32>>() {
    for end in End::ALL {
        check_large(move || {
            let (mut queue, slot) = one_slot::<C>();
            slot.publish(1, Level::Normal).unwrap();
            let claim = queue.claim(NOW).unwrap();
            let publisher = spawn_publish(&slot, 2, Level::Normal);
            let holder = thread::spawn(move || end.apply(claim));

            queue.collect(NOW);
            holder.join().unwrap();
            publisher.join().unwrap();

            assert_eq!(last_value(&serve_all(&mut queue)), Some(2));
        });
    }
}

fn against_a_value_given_back<C: Cell<u32>>() {
    for end in [End::Retry, End::Defer] {
        check_large(move || {
            let (mut queue, slot) = one_slot::<C>();
            slot.publish(1, Level::Normal).unwrap();
            let publisher = spawn_publish(&slot, 2, Level::Normal);

            end.apply(queue.claim(NOW).unwrap());
            slot.resume();
            let mut served = serve_all(&mut queue);
            publisher.join().unwrap();
            served.extend(serve_all(&mut queue));

            assert_eq!(last_value(&served), Some(2));
        });
    }
}

fn against_a_retry_on_another_thread<C: Cell<u32>>() {
    comes_back_once::<C>(End::Retry);
}

fn against_a_resume_on_another_thread<C: Cell<u32>>() {
    comes_back_once::<C>(End::Defer);
}

fn comes_back_once<C: Cell<u32>>(end: End) {
    check(move || {
        let (mut queue, slot) = one_slot::<C>();
        slot.publish(1, Level::High).unwrap();
        let claim = queue.claim(NOW).unwrap();
        let holder = thread::spawn(move || {
            end.apply(claim);
            if end == End::Defer {
                slot.resume();
            }
        });

        let mut served = serve_all(&mut queue);
        holder.join().unwrap();
        served.extend(serve_all(&mut queue));

        let served: Vec<_> = served.iter().map(|served| (served.value, served.level)).collect();
        assert_eq!(served, [(Some(1), Level::High)]);
    });
}

/// The new slot takes over the removed slot's index. So a late publish to the removed slot can set
/// the bit of the ready bitmap that now belongs to the new slot.
fn against_removal_and_reuse_of_the_index<C: Cell<u32>>() {
    check(|| {
        let (mut queue, removed) = one_slot::<C>();
        // A second slot keeps the bitmap's page in use. An empty page would be freed, and the new
        // slot would then share no bits with the removed slot.
        queue.insert((), Placement::default());
        let late = thread::spawn({
            let removed = removed.clone();
            move || removed.publish(1, Level::Critical)
        });

        assert!(queue.remove(&removed));
        let successor = queue.insert((), Placement::default());
        assert_eq!(serve(&mut queue), None, "nothing was published to the successor");
        successor.publish(2, Level::Normal).unwrap();
        let served = serve_all(&mut queue);
        _ = late.join().unwrap();

        assert_eq!((served.len(), last_value(&served)), (1, Some(2)));
        assert_eq!(serve(&mut queue), None);
    });
}

fn against_a_retry_of_the_removed_slot<C: Cell<u32>>() {
    check(|| {
        let (mut queue, removed) = one_slot::<C>();
        queue.insert((), Placement::default());
        removed.publish(1, Level::Normal).unwrap();
        let claim = queue.claim(NOW).unwrap();
        assert!(queue.remove(&removed));
        let successor = queue.insert((), Placement::default());
        let holder = thread::spawn(move || drop(claim));
        let publisher = spawn_publish(&successor, 2, Level::Normal);

        let mut served = Vec::from_iter(serve(&mut queue));
        holder.join().unwrap();
        publisher.join().unwrap();
        served.extend(serve_all(&mut queue));

        assert_eq!((served.len(), last_value(&served)), (1, Some(2)));
    });
}

/// A shutdown closes the slot, and waits for the version that `close` returned.
fn against_close<C: Cell<u32>>() {
    check(|| {
        let (mut queue, slot) = one_slot::<C>();
        let first = slot.publish(1, Level::Normal).unwrap();
        let publisher = thread::spawn({
            let slot = slot.clone();
            move || slot.publish(2, Level::Normal)
        });

        let mut served = Vec::from_iter(serve(&mut queue));
        let closed_at = slot.close();
        served.extend(serve(&mut queue));
        let published = publisher.join().unwrap();
        served.extend(serve_all(&mut queue));

        assert_eq!(closed_at, published.unwrap_or(first));
        assert!(served.last().unwrap().version >= closed_at);
        if published.is_ok() {
            assert_eq!(last_value(&served), Some(2));
        }
    });
}
