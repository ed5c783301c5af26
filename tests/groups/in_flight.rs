//! The limits on writes in flight, beside writes that are slow or hang.

use crate::rig::*;
use podstatus::engine::{Config, GroupConfig, Placement};
use podstatus::{Budget, Level};
use std::time::Duration;
use tokio::time::sleep;

#[tokio::test(start_paused = true)]
async fn a_groups_own_cap_holds_and_keeps_room_for_its_other_flows() {
    let mut rig = Rig::start(Config::default(), 0);
    rig.groups.push(rig.engine.add_group(GroupConfig::named("a").max_in_flight(16)).unwrap());
    rig.publish_many(0, 100, Answer::Stored);
    sleep(ROUND_TRIP / 2).await;
    assert_eq!(rig.groups[0].stats().in_flight, 11);
    assert!(rig.engine.add_group(GroupConfig::named("b").max_in_flight(0)).is_err());

    rig.groups[0].flush(MINUTE).await;
    rig.publish_many(0, 100, Answer::Hangs);
    sleep(SECOND).await;
    assert!(rig.groups[0].stats().in_flight <= 16);
    assert_eq!(rig.wait_of_another_flow((0, 100), 0).await, ROUND_TRIP);
}

#[tokio::test(start_paused = true)]
async fn another_flow_gets_room_while_ever_more_writes_hang() {
    for cap in [4, 8, 64] {
        let rig = Rig::start(Config::default().max_in_flight(cap), 1);
        for key in 0..200 {
            rig.publish((0, key), Answer::Hangs);
            sleep(2 * ROUND_TRIP).await;
            assert!(
                rig.engine.stats().in_flight <= cap + 1,
                "the pool, and the group's reserved write"
            );
            if key % 20 == 19 {
                let wait = rig.wait_of_another_flow((0, 1000 + key), 0).await;
                assert_eq!(wait, ROUND_TRIP, "cap {cap}, after {key}");
            }
        }
    }
}

/// Each group's reserved write hangs too, so only the thresholds across groups leave any room.
#[tokio::test(start_paused = true)]
async fn a_workload_or_a_scope_that_hangs_in_every_group_leaves_room_for_the_rest() {
    for (owners, healthy_scope) in [(1, 0_usize), (50, 1)] {
        let rig = Rig::start(Config::default().budget(Budget::unlimited()), 200);
        for key in (0..200).flat_map(|group| (0..5).map(move |key| (group, key))) {
            rig.publish(key, Answer::Hangs).set_flow(0_usize, (key.0 + key.1) % owners);
        }
        for (key, pause) in [(10, SECOND), (11, 90 * SECOND), (12, 10 * MINUTE)] {
            sleep(pause).await;
            let wait = rig.wait_of_another_flow((199, key), healthy_scope).await;
            assert_eq!(wait, ROUND_TRIP, "{owners} owners, after {pause:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_burst_at_a_slow_destination_costs_one_write_a_key() {
    for cap in [4, 64] {
        let rig = Rig::start(Config::default().max_in_flight(cap), 1);
        rig.publish_many(0, 200, Answer::Slow);
        assert!(rig.engine.flush(60 * MINUTE).await.is_empty());
        assert_eq!(rig.take_log().len(), 200);
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_destination_under_more_load_than_it_takes_keeps_the_order() {
    let rig = Rig::start(Config::default(), 1);
    let mut urgent = Vec::new();
    for key in 0..3000 {
        let handle = rig.groups[0].register((0, key), Placement::default()).unwrap();
        let is_urgent = key % 500 == 250;
        handle
            .publish(Answer::Slow, if is_urgent { Level::Critical } else { Level::Normal })
            .unwrap();
        urgent.extend(is_urgent.then_some(handle));
        sleep(Duration::from_millis(23)).await;
        if key % 500 == 499 {
            assert!(urgent.iter().all(|handle| handle.confirmed().is_ok()), "at {key}");
        }
    }
    let log = rig.take_log();
    assert_eq!(log.iter().collect::<std::collections::HashSet<_>>().len(), log.len());
}

#[tokio::test(start_paused = true)]
async fn a_routine_change_gets_its_share_when_the_cap_is_the_limit() {
    let rig = Rig::start(Config::default().budget(Budget::unlimited()).max_in_flight(1), 3);
    for group in 0..3 {
        rig.publish_many(group, 1000, Answer::Stored);
    }
    sleep(SECOND).await;
    // It is in no group, and so has no reserved write.
    let routine = rig.engine.register((9, 0), Placement::default()).unwrap();
    let stored = routine.ticket(routine.publish(Answer::Stored, Level::Normal).unwrap());
    tokio::time::timeout(2 * SECOND, stored).await.unwrap().unwrap();
}
