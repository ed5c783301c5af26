//! A destination that says "slow down".

use crate::rig::*;
use podstatus::Level;
use podstatus::engine::{Config, Delay, Placement};
use std::time::Duration;
use tokio::time::{Instant, sleep};

#[tokio::test(start_paused = true)]
async fn a_new_change_beside_throttled_keys_waits_out_one_pause_at_most() {
    for half_seconds in (1..50).step_by(3) {
        let rig = Rig::start(Config::default(), 1);
        rig.publish_many(0, 300, Answer::Throttled);
        sleep(half_seconds * SECOND / 2).await;
        let wait = rig.wait_of((0, 1000)).await;
        assert!(wait <= PAUSE + 4 * ROUND_TRIP, "after {half_seconds} half seconds: {wait:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_destination_that_throttles_all_gets_nothing_in_the_first_pause_and_then_two_a_pause() {
    let rig = Rig::start(Config::default(), 1);
    rig.publish((0, 0), Answer::Throttled);
    sleep(2 * ROUND_TRIP).await;
    rig.take_log();
    let (mut new_keys, mut total) = (1.., 0);
    for pause in 0..20 {
        for key in new_keys.by_ref().take(49) {
            rig.publish((0, key), Answer::Throttled);
            sleep(PAUSE / 50).await;
        }
        let requests = rig.take_log().len();
        assert!(requests <= if pause == 0 { 0 } else { 3 }, "{requests} in pause {pause}");
        total += requests;
    }
    // Each of the 20 pauses lets two new keys through. Retries add to that, but get only one grant in eight.
    assert!(total <= 2 * 20 * 8 / 7, "{total}");
}

#[tokio::test(start_paused = true)]
async fn a_pause_holds_its_own_scope_in_its_own_group_and_no_permit() {
    let rig = Rig::start(Config::default(), 2);
    let throttled = rig.publish((0, 0), Answer::Throttled);
    sleep(2 * ROUND_TRIP).await;
    assert_eq!(throttled.delay(), Some((Level::Critical, Delay::Paused)));
    let began = Instant::now();
    rig.groups[0].permit(Level::Normal).await.unwrap();
    assert_eq!(began.elapsed(), Duration::ZERO);
    assert_eq!(rig.wait_of((1, 0)).await, ROUND_TRIP);
    assert_eq!(rig.wait_of_another_flow((0, 1), 7).await, ROUND_TRIP);
    assert!(rig.wait_of((0, 2)).await >= PAUSE - 2 * ROUND_TRIP);
}

#[tokio::test(start_paused = true)]
async fn a_success_from_before_a_pause_undoes_neither_the_pause_nor_the_narrow_window() {
    let rig = Rig::start(Config::default(), 1);
    rig.publish((0, 0), Answer::Slow);
    rig.publish((0, 1), Answer::Throttled);
    sleep(SECOND).await;
    for key in 2..50 {
        rig.publish((0, key), Answer::Slow);
    }
    rig.take_log();
    sleep(PAUSE - SECOND).await;
    assert_eq!(rig.take_log(), []);
    sleep(SECOND).await;
    assert_eq!(rig.take_log().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_routine_change_that_may_pass_a_pause_does_not_go_ahead_of_an_urgent_one() {
    let rig = Rig::start(Config::default(), 1);
    rig.publish_many(0, 100, Answer::Throttled);
    sleep(PAUSE + SECOND).await;
    rig.take_log();
    let routine = rig.groups[0].register((0, 100), Placement::default()).unwrap();
    routine.publish(Answer::Stored, Level::Normal).unwrap();
    rig.wait_of_another_flow((0, 101), 7).await;
    assert_eq!(rig.take_log(), [(0, 101), (0, 100)]);
}
