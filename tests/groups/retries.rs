//! What retries cost, and when they get their turn.

use crate::rig::*;
use podstatus::engine::{Config, Placement};
use podstatus::{Budget, Level};
use std::time::Duration;
use tokio::time::sleep;

#[tokio::test(start_paused = true)]
async fn a_retry_gets_its_share_however_many_groups_are_busy() {
    const GROUPS: usize = 100;
    let rig = Rig::start(Config::default().budget(Budget::new(50.0, 1)), GROUPS + 1);
    for group in 0..GROUPS {
        rig.publish_many(group, 10, Answer::Stored);
    }
    rig.publish_many(GROUPS, 1, Answer::Failed);
    while !rig.take_log().contains(&(GROUPS, 0)) {
        sleep(ROUND_TRIP / 5).await;
    }
    // The key waits for the answer to its first write, for a backoff of up to 200 ms, and then for up
    // to eight grants of 20 ms each.
    assert!(rig.wait_of((GROUPS, 0)).await <= 2 * ROUND_TRIP + Duration::from_millis(360));
    assert!(rig.engine.stats().waiting[Level::Critical] > 800);
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_a_thousand_groups_costs_a_tenth_of_the_budget_and_ends_for_all_at_once() {
    for answer in [Answer::Failed, Answer::Throttled] {
        let rig = Rig::start(Config::default().budget(Budget::new(500.0, 1000)), 1000);
        *rig.destination.answer_to_all.lock().unwrap() = Some(answer);
        for group in 0..1000 {
            rig.publish_many(group, 1 + group % 5, Answer::Stored);
        }
        sleep(MINUTE).await;
        rig.take_log();
        sleep(MINUTE).await;
        assert!(rig.take_log().len() <= 500 * 60 / 10, "{answer:?}");
        assert!(rig.engine.stats().in_outage);

        *rig.destination.answer_to_all.lock().unwrap() = None;
        // The first retry comes within 2 s, and the 3,000 writes then take 4 s at this budget.
        sleep(7 * SECOND).await;
        assert_eq!(rig.engine.stats().oldest_unconfirmed, None, "{answer:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_that_loses_a_request_is_not_retried_behind_a_crowd_that_always_fails() {
    for is_same_flow in [true, false] {
        let rig = Rig::start(Config::default(), 1);
        rig.publish_many(0, 300, Answer::Failed);
        sleep(MINUTE).await;
        let handle = rig.groups[0].register((0, 300), Placement::default()).unwrap();
        (!is_same_flow).then(|| handle.set_flow(0, 1));
        handle.publish(Answer::Failed, Level::Normal).unwrap();
        sleep(2 * ROUND_TRIP).await;
        let stored = handle.ticket(handle.publish(Answer::Stored, Level::Normal).unwrap());
        tokio::time::timeout(3 * SECOND, stored).await.unwrap().unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_group_that_fails_briefly_does_not_queue_behind_those_that_always_do() {
    let rig = Rig::start(Config::default(), 51);
    for group in 1..51 {
        rig.publish_many(group, 5, Answer::Failed);
    }
    sleep(MINUTE).await;
    rig.publish_many(0, 2, Answer::Failed);
    sleep(2 * ROUND_TRIP).await;
    assert!(rig.wait_of((0, 0)).await <= 3 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn retries_that_take_two_requests_pay_for_more_as_others_do() {
    let rig = Rig::start(Config::default(), 1);
    *rig.destination.answer_to_all.lock().unwrap() = Some(Answer::Failed);
    rig.publish_many(0, 110, Answer::TwoSteps);
    sleep(MINUTE).await;
    *rig.destination.answer_to_all.lock().unwrap() = None;
    sleep(7 * SECOND).await;
    assert_eq!(rig.engine.stats().oldest_unconfirmed, None);
}

#[tokio::test(start_paused = true)]
async fn a_key_that_failed_for_long_is_retried_beside_others_that_have_just_begun_to() {
    let rig = Rig::start(Config::default(), 1);
    rig.publish((0, 100), Answer::Failed);
    sleep(20 * MINUTE).await;
    rig.publish_many(0, 10, Answer::Failed);
    sleep(10 * SECOND).await;
    assert!(rig.wait_of((0, 100)).await <= 8 * 2 * SECOND + 5 * SECOND);
}

/// Gives the group with this number 2,000 routine changes, which is 40 s of the default budget.
fn fill_with_routine_changes(rig: &Rig, group: usize) {
    for key in 1000..3000 {
        let handle = rig.groups[group].register((group, key), Placement::default()).unwrap();
        handle.publish(Answer::Stored, Level::Normal).unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn urgent_retries_go_ahead_of_routine_first_attempts_once_their_trouble_is_over() {
    for groups in [1, 100] {
        let rig = Rig::start(Config::default(), groups + 1);
        *rig.destination.answer_to_all.lock().unwrap() = Some(Answer::Failed);
        let urgent: Vec<_> =
            (0..100).map(|key| rig.publish((key % groups, key), Answer::Stored)).collect();
        sleep(3 * SECOND).await;
        *rig.destination.answer_to_all.lock().unwrap() = None;
        fill_with_routine_changes(&rig, groups);
        // With one grant in eight, these would take 16 s.
        sleep(6 * SECOND).await;
        assert!(urgent.iter().all(|handle| handle.confirmed().is_ok()), "{groups} groups");
    }
}

#[tokio::test(start_paused = true)]
async fn urgent_keys_that_keep_failing_leave_most_of_the_budget_to_routine_changes() {
    let rig = Rig::start(Config::default(), 401);
    for group in 0..400 {
        rig.publish((group, 0), Answer::Failed);
    }
    // Each has had its first attempt, and their groups can still pay for 1,600 retries.
    sleep(8 * SECOND).await;
    fill_with_routine_changes(&rig, 400);
    rig.take_log();
    sleep(20 * SECOND).await;
    let log = rig.take_log();
    let routine = log.iter().filter(|key| key.0 == 400).count();
    assert!(routine * 100 >= log.len() * 86, "{routine} of {}", log.len());
}

#[tokio::test(start_paused = true)]
async fn a_budget_that_is_raised_speeds_up_the_next_retry_too() {
    let rig = Rig::start(Config::default().budget(Budget::new(0.01, 10)), 1);
    let key = rig.publish((0, 0), Answer::Failed);
    // The group has now spent its retries, and at this budget the next is due in 1,000 s.
    sleep(MINUTE).await;
    *rig.destination.answer_to_all.lock().unwrap() = Some(Answer::Stored);
    rig.engine.set_budget(Budget::default()).unwrap();
    sleep(SECOND).await;
    key.confirmed().unwrap();
}
