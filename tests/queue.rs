//! The slot and the ready-queue on one thread, through their public interface.

use podstatus::coalesce::Level::{Critical, High, Normal};
use podstatus::coalesce::{Cell, Closed, Placement, ReadyQueue, Slot};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

type Queue = ReadyQueue<u32, usize>;

fn at(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Each slot's tag is its position.
fn with_slots<const N: usize>() -> (Queue, [Slot<u32, usize>; N]) {
    let mut queue = Queue::new(|| {});
    let slots = std::array::from_fn(|tag| queue.insert(tag, Placement::default()));
    (queue, slots)
}

/// Completes the next claim, and returns its slot's tag.
fn serve<V, C: Cell<V>>(queue: &mut ReadyQueue<V, usize, C>, now: Duration) -> Option<usize> {
    let claim = queue.claim(now)?;
    let tag = *claim.slot().tag();
    claim.complete();
    Some(tag)
}

fn serve_all(queue: &mut Queue, now: Duration) -> Vec<usize> {
    std::iter::from_fn(|| serve(queue, now)).collect()
}

mod order {
    use super::*;

    #[test]
    fn level_comes_before_priority_and_wait() {
        let (mut queue, [high, critical]) = with_slots();
        queue.insert(2, Placement::default().priority(i32::MAX)).publish(0, Normal).unwrap();
        queue.collect(at(0));
        high.publish(0, High).unwrap();
        queue.collect(at(1));
        critical.publish(0, Critical).unwrap();
        assert_eq!(serve_all(&mut queue, at(2)), [1, 0, 2]);
    }

    #[test]
    fn endings_and_other_critical_changes_take_turns() {
        let (mut queue, slots) = with_slots::<5>();
        for slot in &slots[..3] {
            slot.mark_ending();
        }
        for slot in slots.iter() {
            slot.publish(0, Critical).unwrap();
        }
        assert_eq!(serve_all(&mut queue, at(0)), [3, 0, 4, 1, 2]);
    }

    #[test]
    fn slots_that_begin_to_end_while_waiting_give_way() {
        let (mut queue, slots) = with_slots::<4>();
        for slot in slots.iter() {
            slot.publish(0, Critical).unwrap();
        }
        queue.collect(at(0));
        for slot in &slots[..3] {
            slot.mark_ending();
        }
        assert_eq!(serve_all(&mut queue, at(0)), [3, 0, 1, 2]);
    }

    #[test]
    fn priority_comes_before_recent_claims_and_wait() {
        let mut queue = Queue::new(|| {});
        let slots = [i32::MIN, -1, 0, i32::MAX]
            .map(|priority| queue.insert(queue.len(), Placement::default().priority(priority)));
        slots[3].publish(0, Normal).unwrap();
        assert_eq!(serve_all(&mut queue, at(0)), [3]);
        for (second, slot) in (1..).zip(&slots) {
            slot.publish(0, Normal).unwrap();
            queue.collect(at(second));
        }
        assert_eq!(serve_all(&mut queue, at(5)), [3, 2, 1, 0]);
    }

    #[test]
    fn a_recent_claim_counts_against_a_slot_until_it_fades() {
        for (later, expected) in [(1, [1, 0]), (25, [1, 0]), (35, [0, 1])] {
            let (mut queue, [busy, quiet]) = with_slots();
            busy.publish(0, Normal).unwrap();
            assert_eq!(serve_all(&mut queue, at(0)), [0]);
            busy.publish(1, Normal).unwrap();
            queue.collect(at(later));
            quiet.publish(0, Normal).unwrap();
            assert_eq!(serve_all(&mut queue, at(later + 1)), expected, "after {later} s");
        }
    }

    #[test]
    fn only_critical_publishes_that_coalesce_count_against_a_slot() {
        for (level, expected) in [(Critical, [1, 0]), (High, [0, 1])] {
            let (mut queue, [flapping, quiet]) = with_slots();
            flapping.publish(0, level).unwrap();
            queue.collect(at(0));
            flapping.publish(1, level).unwrap();
            quiet.publish(0, level).unwrap();
            assert_eq!(serve_all(&mut queue, at(1)), expected, "{level:?}");
        }
    }

    #[test]
    fn the_wait_counts_from_the_first_change_and_outlasts_a_promotion() {
        let (mut queue, [newer, older]) = with_slots();
        older.publish(0, Normal).unwrap();
        queue.collect(at(1));
        newer.publish(0, High).unwrap();
        queue.collect(at(2));
        older.publish(1, High).unwrap();
        let claim = queue.claim(at(3)).unwrap();
        assert_eq!((*claim.slot().tag(), claim.since(), claim.level()), (1, at(1), High));
    }

    #[test]
    fn a_placement_orders_first_claims_only() {
        let mut queue = Queue::new(|| {});
        let slots = [3, 1, 2].map(|second| {
            queue.insert(queue.len(), Placement::default().first_wait_from(at(second)))
        });
        for expected in [[1, 2, 0], [0, 1, 2]] {
            for slot in slots.iter() {
                slot.publish(0, Normal).unwrap();
            }
            assert_eq!(serve_all(&mut queue, at(10)), expected);
        }
    }

    #[test]
    fn every_eighth_claim_goes_to_the_longest_waiter() {
        let (mut queue, [urgent, newer, older]) = with_slots();
        older.publish(0, Normal).unwrap();
        queue.collect(at(0));
        newer.publish(0, High).unwrap();
        queue.collect(at(1));
        let turn = |second| {
            urgent.publish(0, Critical).unwrap();
            serve(&mut queue, at(second)).unwrap()
        };
        let served: Vec<_> = (2..18).map(turn).collect();
        assert_eq!(served, [0, 0, 0, 0, 0, 0, 0, 2, 0, 0, 0, 0, 0, 0, 0, 1]);
    }

    #[test]
    fn a_slot_that_is_retried_for_ever_does_not_keep_the_fair_share() {
        let (mut queue, [failing, routine]) = with_slots();
        failing.publish(0, Critical).unwrap();
        queue.collect(at(0));
        routine.publish(0, Normal).unwrap();
        let retry = |second| *queue.claim(at(second)).unwrap().slot().tag();
        assert_eq!((1..=8).map(retry).collect::<Vec<_>>(), [0, 0, 0, 0, 0, 0, 0, 1]);
    }
}

mod claims {
    use super::*;

    #[test]
    fn a_retry_has_the_newest_value_with_the_first_level_and_time() {
        let (mut queue, [slot]) = with_slots();
        slot.publish(1, Critical).unwrap();
        let failed = queue.claim(at(1)).unwrap();
        let version = slot.publish(2, Normal).unwrap();
        assert!(queue.claim(at(2)).is_none());
        drop(failed);
        let retry = queue.claim(at(3)).unwrap();
        assert_eq!((retry.value(), retry.version()), (Some(&2), version));
        assert_eq!((retry.level(), retry.since()), (Critical, at(1)));
        retry.complete();

        slot.touch(Normal).unwrap();
        assert_eq!(queue.claim(at(4)).unwrap().level(), Normal);
    }

    #[test]
    fn a_deferred_slot_waits_for_a_publish_a_touch_or_a_resume() {
        let (mut queue, [slot]) = with_slots();
        let prompts: [&dyn Fn(); 3] =
            [&|| slot.resume(), &|| _ = slot.touch(Normal), &|| _ = slot.publish(1, Normal)];
        for prompt in prompts {
            slot.publish(0, High).unwrap();
            queue.claim(at(0)).unwrap().defer();
            assert!(queue.claim(at(0)).is_none());
            prompt();
            let claim = queue.claim(at(0)).unwrap();
            assert_eq!(claim.level(), High);
            claim.complete();
        }
        slot.resume();
        assert!(queue.claim(at(0)).is_none());
    }

    #[test]
    fn a_take_only_value_is_kept_until_its_claim_completes() {
        let mut queue = ReadyQueue::take_only(|| {});
        let slot = queue.insert((), Placement::default());
        slot.publish(7, Normal).unwrap();
        drop(queue.claim(at(0)));
        let retry = queue.claim(at(0)).unwrap();
        assert_eq!(retry.value(), Some(&7));
        retry.complete();
        slot.touch(Normal).unwrap();
        assert_eq!(queue.claim(at(0)).unwrap().value(), None);
    }

    #[test]
    fn an_update_that_declines_changes_nothing() {
        let (mut queue, [slot]) = with_slots();
        let version = slot.publish(1, Normal).unwrap();
        assert_eq!(serve(&mut queue, at(0)), Some(0));
        assert!(slot.update(|_| Err(Box::<dyn std::error::Error>::from("no"))).is_err());
        assert_eq!((slot.latest().as_deref(), slot.version()), (Some(&1), version));
        assert_eq!(serve(&mut queue, at(0)), None);
    }

    #[test]
    fn a_closed_slot_serves_its_last_value_and_a_removed_one_does_not() {
        let (mut queue, [closed, removed, open]) = with_slots();
        let version = closed.publish(1, Normal).unwrap();
        removed.publish(1, Critical).unwrap();
        assert_eq!(closed.close(), version);
        assert!(queue.remove(&removed));
        assert!(closed.publish(2, Normal).is_err() && removed.touch(Normal).is_err());
        assert_eq!(serve_all(&mut queue, at(0)), [0]);
        assert_eq!(closed.latest().as_deref(), Some(&1));
        drop(queue);
        assert!(matches!(open.publish(1, Normal), Err(Closed { .. })));
    }

    #[test]
    fn a_stale_or_foreign_slot_removes_nothing() {
        let ((mut queue, [stale, _]), (_other, [foreign])) = (with_slots(), with_slots());
        assert!(queue.remove(&stale));
        queue.insert(2, Placement::default());
        assert!(!queue.remove(&stale) && !queue.remove(&foreign));
        assert_eq!(queue.len(), 2);
    }

    #[test]
    fn a_new_slot_does_not_inherit_the_level_of_a_removed_one() {
        let (mut queue, [removed, _]) = with_slots();
        removed.publish(0, Critical).unwrap();
        assert!(queue.remove(&removed));
        queue.insert(2, Placement::default()).publish(0, Normal).unwrap();
        assert_eq!(queue.claim(at(0)).unwrap().level(), Normal);
    }

    #[test]
    fn only_a_parked_consumer_is_woken() {
        let wakes = Arc::new(AtomicUsize::new(0));
        let counter = wakes.clone();
        let mut queue = Queue::new(move || _ = counter.fetch_add(1, Relaxed));
        let slot = queue.insert(0, Placement::default());
        assert!(queue.park());
        slot.publish(1, Normal).unwrap();
        assert_eq!((wakes.load(Relaxed), serve(&mut queue, at(0))), (1, Some(0)));
        slot.publish(2, Normal).unwrap();
        assert_eq!((wakes.load(Relaxed), queue.park()), (1, false));
    }
}

mod size {
    use super::*;

    #[test]
    fn a_slot_holds_one_value_and_one_place_however_many_publishes_come() {
        let (mut queue, value) = (ReadyQueue::new(|| {}), Arc::new(()));
        let slots = [0, 1, 2].map(|tag| queue.insert(tag, Placement::default()));
        for level in [Normal, High, Critical].into_iter().cycle().take(3000) {
            for slot in slots.iter() {
                slot.publish(value.clone(), level).unwrap();
            }
            queue.collect(at(0));
        }
        assert_eq!([Normal, High, Critical].map(|level| queue.waiting(level)), [0, 0, 3]);
        assert_eq!(Arc::strong_count(&value), 1 + 3);
        assert_eq!(std::iter::from_fn(|| serve(&mut queue, at(0))).count(), 3);
    }

    /// A page has 1,024 slots, and from the 64th on pages share a bit of the root.
    #[test]
    fn the_queue_grows_past_63_pages_shrinks_and_grows_again() {
        const SLOTS: usize = 65 * 1024;
        let mut queue = Queue::new(|| {});
        for _ in 0..2 {
            let slots: Vec<_> =
                (0..SLOTS).map(|tag| queue.insert(tag, Placement::default())).collect();
            let sample = [0, 1023, 1024, 63 * 1024 - 1, 63 * 1024, SLOTS - 1];
            for &tag in sample.iter() {
                slots[tag].publish(0, Normal).unwrap();
            }
            assert_eq!(serve_all(&mut queue, at(0)), sample);

            let (last, rest) = slots.split_last().unwrap();
            assert!(rest.iter().all(|slot| queue.remove(slot)));
            last.publish(1, Normal).unwrap();
            assert_eq!((queue.len(), serve_all(&mut queue, at(0))), (1, vec![SLOTS - 1]));
            assert!(queue.remove(last) && queue.is_empty());
        }
    }
}
