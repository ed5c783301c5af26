//! How groups and flows take turns.

use crate::rig::*;
use podstatus::engine::{Config, Placement};
use podstatus::{Budget, Level};
use std::time::Duration;
use tokio::time::sleep;

#[tokio::test(start_paused = true)]
async fn within_a_level_groups_take_turns() {
    let rig = Rig::start(Config::default().budget(Budget::new(10.0, 1)), 3);
    for (group, keys) in [100, 2, 2].into_iter().enumerate() {
        rig.publish_many(group, keys, Answer::Stored);
    }
    sleep(SECOND).await;
    let groups: Vec<_> = rig.take_log().iter().take(8).map(|key| key.0).collect();
    assert_eq!(groups, [0, 1, 2, 0, 1, 2, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_group_of_routine_changes_does_not_starve_beside_an_urgent_one() {
    let rig = Rig::start(Config::default().budget(Budget::new(10.0, 1)), 2);
    rig.publish_many(0, 100, Answer::Stored);
    let routine = rig.groups[1].register((1, 0), Placement::default()).unwrap();
    routine.ticket(routine.publish(Answer::Stored, Level::Normal).unwrap()).await.unwrap();
    assert_eq!(rig.take_log().len(), 8);
}

#[tokio::test(start_paused = true)]
async fn a_quiet_group_waits_a_few_round_trips_whatever_befalls_the_others() {
    for answer in [Answer::Stored, Answer::Failed, Answer::Throttled, Answer::Hangs] {
        for (groups, keys) in [(1, 3000), (11, 100)] {
            let rig = Rig::start(Config::default(), groups + 1);
            for group in 1..=groups {
                rig.publish_many(group, keys, answer);
            }
            for (key, pause) in [60, 200, 1000, 5000, 70_000].into_iter().enumerate() {
                sleep(Duration::from_millis(pause)).await;
                let wait = rig.wait_of((0, key)).await;
                assert!(
                    wait <= 2 * ROUND_TRIP,
                    "{answer:?}, {groups} groups, after {pause} ms: {wait:?}"
                );
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_of_another_flow_is_found_in_the_midst_of_those_that_fail() {
    for answer in [Answer::Failed, Answer::Hangs] {
        let rig = Rig::start(Config::default(), 1);
        let publish = |key| {
            let handle = rig.publish((0, key), if key == 250 { Answer::Stored } else { answer });
            handle.set_flow(key == 250, ());
            handle
        };
        let handles: Vec<_> = (0..500).map(publish).collect();
        sleep(7 * ROUND_TRIP).await;
        assert!(handles[250].confirmed().is_ok(), "{answer:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_fixed_order_of_first_waits_holds_within_its_group_alone() {
    let rig = Rig::start(Config::default().budget(Budget::new(10.0, 1)), 2);
    sleep(60 * MINUTE).await;
    for key in 0..50 {
        let placement = Placement::default().first_wait_from(MINUTE - key as u32 * SECOND);
        let handle = rig.groups[0].register((0, key), placement).unwrap();
        handle.publish(Answer::Stored, Level::Critical).unwrap();
    }
    rig.publish_many(1, 50, Answer::Stored);
    rig.engine.flush(MINUTE).await;
    let in_turn: Vec<_> = (0..50).flat_map(|key| [(0, 49 - key), (1, key)]).collect();
    assert_eq!(rig.take_log(), in_turn);
}
