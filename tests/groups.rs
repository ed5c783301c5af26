//! The generic engine's groups, flows, permits and hanging writes, on a paused clock.

use podstatus::engine::{Config, Delay, Engine, Error, Group, GroupConfig, Handle};
use podstatus::engine::{Outcome, Placement, Sink};
use podstatus::{Budget, Level};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::time::{Instant, sleep};

const ROUND_TRIP: Duration = Duration::from_millis(50);
const SECOND: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_secs(5);
const MINUTE: Duration = Duration::from_secs(60);

/// A group's number, and the key's number within it.
type Key = (usize, usize);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Stored,
    Failed,
    Throttled,
    Hangs,
    /// Stored after three seconds.
    Slow,
    /// Stored by a second request, after the first was answered.
    TwoSteps,
}

#[derive(Clone, Default)]
struct Destination {
    /// The fate of every write, in place of the value's own.
    weather: Arc<Mutex<Option<Fate>>>,
    log: Arc<Mutex<Vec<Key>>>,
    half_done: Arc<Mutex<std::collections::HashSet<Key>>>,
}

impl Sink<Key, Fate> for Destination {
    async fn write(&self, key: &Key, fate: &Fate) -> Outcome {
        self.log.lock().unwrap().push(*key);
        let fate = self.weather.lock().unwrap().unwrap_or(*fate);
        let time = match fate {
            Fate::Hangs => MINUTE,
            Fate::Slow => 3 * SECOND,
            _ => ROUND_TRIP,
        };
        sleep(time).await;
        match fate {
            Fate::TwoSteps if self.half_done.lock().unwrap().insert(*key) => {
                Outcome::deferred(Duration::ZERO)
            }
            Fate::Stored | Fate::Slow | Fate::TwoSteps => Outcome::stored(),
            Fate::Failed | Fate::Hangs => Outcome::failed("down"),
            Fate::Throttled => Outcome::throttled(PAUSE, "busy"),
        }
    }
}

struct Rig {
    engine: Engine<Key, Fate>,
    groups: Vec<Group<Key, Fate>>,
    destination: Destination,
}

impl Rig {
    fn start(config: Config, groups: usize) -> Self {
        fastrand::seed(1);
        let destination = Destination::default();
        let engine = Engine::start(destination.clone(), config.shards(3)).unwrap();
        let add = |_| engine.add_group(GroupConfig::named("group")).unwrap();
        Self { groups: (0..groups).map(add).collect(), engine, destination }
    }

    fn publish(&self, key: Key, fate: Fate) -> Handle<Key, Fate> {
        let handle = self.groups[key.0].register(key, Placement::default()).unwrap();
        handle.publish(fate, Level::Critical).unwrap();
        handle
    }

    /// With a good value, in a flow of its own.
    async fn wait_of_another_flow(&self, key: Key, scope: usize) -> Duration {
        self.groups[key.0].register(key, Placement::default()).unwrap().set_flow(scope, key);
        self.wait_of(key).await
    }

    fn publish_many(&self, group: usize, keys: usize, fate: Fate) {
        (0..keys).for_each(|key| drop(self.publish((group, key), fate)));
    }

    /// How long a good value takes to be stored.
    async fn wait_of(&self, key: Key) -> Duration {
        let (began, handle) = (Instant::now(), self.publish(key, Fate::Stored));
        handle.ticket(handle.version()).await.unwrap();
        began.elapsed()
    }

    fn take_log(&self) -> Vec<Key> {
        std::mem::take(&mut self.destination.log.lock().unwrap())
    }
}

#[tokio::test(start_paused = true)]
async fn within_a_level_groups_take_turns() {
    let rig = Rig::start(Config::default().budget(Budget::new(10.0, 1)), 3);
    [100, 2, 2]
        .into_iter()
        .enumerate()
        .for_each(|(group, keys)| rig.publish_many(group, keys, Fate::Stored));
    sleep(SECOND).await;
    let groups: Vec<_> = rig.take_log().iter().take(8).map(|key| key.0).collect();
    assert_eq!(groups, [0, 1, 2, 0, 1, 2, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_group_of_routine_changes_does_not_starve_beside_an_urgent_one() {
    let rig = Rig::start(Config::default().budget(Budget::new(10.0, 1)), 2);
    rig.publish_many(0, 100, Fate::Stored);
    let routine = rig.groups[1].register((1, 0), Placement::default()).unwrap();
    routine.ticket(routine.publish(Fate::Stored, Level::Normal).unwrap()).await.unwrap();
    assert_eq!(rig.take_log().len(), 8);
}

#[tokio::test(start_paused = true)]
async fn a_retry_gets_its_share_however_many_groups_are_busy() {
    const GROUPS: usize = 100;
    let rig = Rig::start(Config::default().budget(Budget::new(50.0, 1)), GROUPS + 1);
    (0..GROUPS).for_each(|group| rig.publish_many(group, 10, Fate::Stored));
    rig.publish_many(GROUPS, 1, Fate::Failed);
    while !rig.take_log().contains(&(GROUPS, 0)) {
        sleep(ROUND_TRIP / 5).await;
    }
    // Its answer, its first backoff, and eight grants.
    assert!(rig.wait_of((GROUPS, 0)).await <= 2 * ROUND_TRIP + Duration::from_millis(360));
    assert!(rig.engine.stats().waiting[Level::Critical] > 800);
}

#[tokio::test(start_paused = true)]
async fn a_quiet_group_waits_a_few_round_trips_whatever_befalls_the_others() {
    for fate in [Fate::Stored, Fate::Failed, Fate::Throttled, Fate::Hangs] {
        for (groups, keys) in [(1, 3000), (11, 100)] {
            let rig = Rig::start(Config::default(), groups + 1);
            (1..=groups).for_each(|group| rig.publish_many(group, keys, fate));
            for (key, pause) in [60, 200, 1000, 5000, 70_000].into_iter().enumerate() {
                sleep(Duration::from_millis(pause)).await;
                let wait = rig.wait_of((0, key)).await;
                assert!(
                    wait <= 2 * ROUND_TRIP,
                    "{fate:?}, {groups} groups, after {pause} ms: {wait:?}"
                );
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_a_thousand_groups_costs_a_tenth_of_the_budget_and_ends_for_all_at_once() {
    for fate in [Fate::Failed, Fate::Throttled] {
        let rig = Rig::start(Config::default().budget(Budget::new(500.0, 1000)), 1000);
        *rig.destination.weather.lock().unwrap() = Some(fate);
        (0..1000).for_each(|group| rig.publish_many(group, 1 + group % 5, Fate::Stored));
        sleep(MINUTE).await;
        rig.take_log();
        sleep(MINUTE).await;
        assert!(rig.take_log().len() <= 500 * 60 / 10, "{fate:?}");
        assert!(rig.engine.stats().in_outage);

        *rig.destination.weather.lock().unwrap() = None;
        // Two seconds for a retry, and four for 3,000 writes at this budget.
        sleep(7 * SECOND).await;
        assert_eq!(rig.engine.stats().oldest_unconfirmed, None, "{fate:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_groups_own_cap_holds_and_keeps_a_place_for_its_other_flows() {
    let mut rig = Rig::start(Config::default(), 0);
    rig.groups.push(rig.engine.add_group(GroupConfig::named("a").max_in_flight(16)).unwrap());
    rig.publish_many(0, 100, Fate::Stored);
    sleep(ROUND_TRIP / 2).await;
    assert_eq!(rig.groups[0].stats().in_flight, 11);
    assert!(rig.engine.add_group(GroupConfig::named("b").max_in_flight(0)).is_err());

    rig.groups[0].flush(MINUTE).await;
    rig.publish_many(0, 100, Fate::Hangs);
    sleep(SECOND).await;
    assert!(rig.groups[0].stats().in_flight <= 16);
    assert_eq!(rig.wait_of_another_flow((0, 100), 0).await, ROUND_TRIP);
}

#[tokio::test(start_paused = true)]
async fn another_flow_gets_a_place_while_ever_more_writes_hang() {
    for cap in [4, 8, 64] {
        let rig = Rig::start(Config::default().max_in_flight(cap), 1);
        for key in 0..200 {
            rig.publish((0, key), Fate::Hangs);
            sleep(2 * ROUND_TRIP).await;
            assert!(rig.engine.stats().in_flight <= cap + 1, "the pool, and the group's own place");
            if key % 20 == 19 {
                let wait = rig.wait_of_another_flow((0, 1000 + key), 0).await;
                assert_eq!(wait, ROUND_TRIP, "cap {cap}, after {key}");
            }
        }
    }
}

/// Each group's own place is taken too, so only the thresholds across groups leave any.
#[tokio::test(start_paused = true)]
async fn a_workload_or_a_scope_that_hangs_in_every_group_leaves_places_for_the_rest() {
    for (owners, healthy_scope) in [(1, 0_usize), (50, 1)] {
        let rig = Rig::start(Config::default().budget(Budget::unlimited()), 200);
        for key in (0..200).flat_map(|group| (0..5).map(move |key| (group, key))) {
            rig.publish(key, Fate::Hangs).set_flow(0_usize, (key.0 + key.1) % owners);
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
        rig.publish_many(0, 200, Fate::Slow);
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
            .publish(Fate::Slow, if is_urgent { Level::Critical } else { Level::Normal })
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
async fn a_key_of_another_flow_is_found_in_the_midst_of_those_that_fail() {
    for fate in [Fate::Failed, Fate::Hangs] {
        let rig = Rig::start(Config::default(), 1);
        let publish = |key| {
            let handle = rig.publish((0, key), if key == 250 { Fate::Stored } else { fate });
            handle.set_flow(key == 250, ());
            handle
        };
        let handles: Vec<_> = (0..500).map(publish).collect();
        sleep(7 * ROUND_TRIP).await;
        assert!(handles[250].confirmed().is_ok(), "{fate:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_permit_goes_ahead_of_a_burst_and_counts_against_the_budget() {
    let rig = Rig::start(Config::default().budget(Budget::new(10.0, 1)), 2);
    rig.publish_many(0, 1000, Fate::Stored);
    sleep(SECOND).await;
    for (level, grants) in [(Level::Critical, 1), (Level::Normal, 8)] {
        let began = Instant::now();
        rig.groups[0].permit(level).await.unwrap();
        assert!(began.elapsed() <= grants * SECOND / 10, "{level:?}: {:?}", began.elapsed());
    }
    rig.take_log();
    let began = Instant::now();
    for _ in 0..30 {
        rig.engine.permit(Level::Critical).await.unwrap();
    }
    let requests = 30 + rig.take_log().len() as u32;
    assert!(began.elapsed() >= (requests - 1) * SECOND / 10);
    assert!(requests >= 39, "permits must not starve the keys");
}

#[tokio::test(start_paused = true)]
async fn a_new_change_beside_throttled_keys_waits_out_one_pause_at_most() {
    for half_seconds in (1..50).step_by(3) {
        let rig = Rig::start(Config::default(), 1);
        rig.publish_many(0, 300, Fate::Throttled);
        sleep(half_seconds * SECOND / 2).await;
        let wait = rig.wait_of((0, 1000)).await;
        assert!(wait <= PAUSE + 4 * ROUND_TRIP, "after {half_seconds} half seconds: {wait:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_destination_that_throttles_all_gets_nothing_in_the_first_pause_and_then_two_a_pause() {
    let rig = Rig::start(Config::default(), 1);
    rig.publish((0, 0), Fate::Throttled);
    sleep(2 * ROUND_TRIP).await;
    rig.take_log();
    let (mut new_keys, mut total) = (1.., 0);
    for pause in 0..20 {
        for key in new_keys.by_ref().take(49) {
            rig.publish((0, key), Fate::Throttled);
            sleep(PAUSE / 50).await;
        }
        let requests = rig.take_log().len();
        assert!(requests <= if pause == 0 { 0 } else { 3 }, "{requests} in pause {pause}");
        total += requests;
    }
    // The third in a pause is a retry, which has one grant in eight.
    assert!(total <= 2 * 20 * 8 / 7, "{total}");
}

#[tokio::test(start_paused = true)]
async fn a_pause_holds_its_own_scope_in_its_own_group_and_no_permit() {
    let rig = Rig::start(Config::default(), 2);
    let throttled = rig.publish((0, 0), Fate::Throttled);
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
    rig.publish((0, 0), Fate::Slow);
    rig.publish((0, 1), Fate::Throttled);
    sleep(SECOND).await;
    (2..50).for_each(|key| drop(rig.publish((0, key), Fate::Slow)));
    rig.take_log();
    sleep(PAUSE - SECOND).await;
    assert_eq!(rig.take_log(), []);
    sleep(SECOND).await;
    assert_eq!(rig.take_log().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_fixed_order_of_first_waits_holds_within_its_group_alone() {
    let rig = Rig::start(Config::default().budget(Budget::new(10.0, 1)), 2);
    sleep(60 * MINUTE).await;
    for key in 0..50 {
        let placement = Placement::default().first_wait_from(MINUTE - key as u32 * SECOND);
        let handle = rig.groups[0].register((0, key), placement).unwrap();
        handle.publish(Fate::Stored, Level::Critical).unwrap();
    }
    rig.publish_many(1, 50, Fate::Stored);
    rig.engine.flush(MINUTE).await;
    let in_turn: Vec<_> = (0..50).flat_map(|key| [(0, 49 - key), (1, key)]).collect();
    assert_eq!(rig.take_log(), in_turn);
}

#[tokio::test(start_paused = true)]
async fn a_key_that_loses_a_request_is_not_retried_behind_a_crowd_that_always_fails() {
    for is_same_flow in [true, false] {
        let rig = Rig::start(Config::default(), 1);
        rig.publish_many(0, 300, Fate::Failed);
        sleep(MINUTE).await;
        let handle = rig.groups[0].register((0, 300), Placement::default()).unwrap();
        (!is_same_flow).then(|| handle.set_flow(0, 1));
        handle.publish(Fate::Failed, Level::Normal).unwrap();
        sleep(2 * ROUND_TRIP).await;
        let stored = handle.ticket(handle.publish(Fate::Stored, Level::Normal).unwrap());
        tokio::time::timeout(3 * SECOND, stored).await.unwrap().unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_group_that_is_shut_down_names_what_is_left_and_leaves_the_others_alone() {
    let mut rig = Rig::start(Config::default(), 2);
    let (stuck, other) = (rig.publish((0, 0), Fate::Hangs), rig.publish((1, 0), Fate::Slow));
    rig.publish((0, 1), Fate::Stored);
    let old = rig.groups[0].clone();
    let left = old.shutdown(SECOND).await;
    assert_eq!(left.iter().map(|left| left.key).collect::<Vec<_>>(), [(0, 0)]);
    assert!(matches!(stuck.confirmed(), Err(Error::ShutDown)));
    assert!(rig.engine.get(other.key()).is_some());

    // The next group owes it nothing.
    rig.groups[0] = rig.engine.add_group(GroupConfig::named("next")).unwrap();
    assert_eq!(rig.wait_of((0, 3)).await, ROUND_TRIP);
    assert!(matches!(old.permit(Level::High).await, Err(Error::ShutDown)));
    assert!(matches!(old.register((0, 2), Placement::default()), Err(Error::ShutDown)));
    assert_eq!((old.handles().len(), rig.groups[0].handles().len()), (0, 1));
    assert_eq!(rig.engine.stats().latency[Level::Critical].count(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_held_group_writes_nothing_until_it_is_released() {
    let rig = Rig::start(Config::default(), 1);
    rig.groups[0].hold(true);
    let handle = rig.publish((0, 0), Fate::Stored);
    rig.groups[0].permit(Level::Normal).await.unwrap();
    sleep(MINUTE).await;
    assert_eq!(handle.delay(), Some((Level::Critical, Delay::Held)));
    rig.groups[0].hold(false);
    sleep(2 * ROUND_TRIP).await;
    assert_eq!((handle.delay(), rig.take_log().len()), (None, 1));
}

/// Asks for a Critical permit again and again, and returns its longest wait so far.
fn keep_heartbeat(group: &Group<Key, Fate>) -> Arc<Mutex<Duration>> {
    let (group, longest) = (group.clone(), Arc::<Mutex<Duration>>::default());
    let record = longest.clone();
    tokio::spawn(async move {
        loop {
            let began = Instant::now();
            let mut permit = std::pin::pin!(group.permit(Level::Critical));
            while tokio::time::timeout(SECOND / 10, &mut permit).await.is_err() {
                let mut longest = record.lock().unwrap();
                *longest = began.elapsed().max(*longest);
            }
            sleep(SECOND).await;
        }
    });
    longest
}

#[tokio::test(start_paused = true)]
async fn heartbeats_that_exceed_the_budget_starve_no_permit_and_no_busy_groups_heartbeat() {
    let rig = Rig::start(Config::default().budget(Budget::new(10.0, 1)), 30);
    let longest: Vec<_> = rig.groups.iter().map(keep_heartbeat).collect();
    rig.publish_many(0, 1000, Fate::Stored);
    sleep(10 * SECOND).await;
    let lists = rig.groups.iter().map(|group| group.permit(Level::High));
    tokio::time::timeout(MINUTE, futures_util::future::join_all(lists)).await.unwrap();
    assert!(longest.iter().all(|wait| *wait.lock().unwrap() < 5 * SECOND));
}

#[tokio::test(start_paused = true)]
async fn a_group_that_fails_briefly_does_not_queue_behind_those_that_always_do() {
    let rig = Rig::start(Config::default(), 51);
    (1..51).for_each(|group| rig.publish_many(group, 5, Fate::Failed));
    sleep(MINUTE).await;
    rig.publish_many(0, 2, Fate::Failed);
    sleep(2 * ROUND_TRIP).await;
    assert!(rig.wait_of((0, 0)).await <= 3 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn retries_that_take_two_requests_pay_for_more_as_others_do() {
    let rig = Rig::start(Config::default(), 1);
    *rig.destination.weather.lock().unwrap() = Some(Fate::Failed);
    rig.publish_many(0, 110, Fate::TwoSteps);
    sleep(MINUTE).await;
    *rig.destination.weather.lock().unwrap() = None;
    sleep(7 * SECOND).await;
    assert_eq!(rig.engine.stats().oldest_unconfirmed, None);
}

#[tokio::test(start_paused = true)]
async fn a_key_that_failed_for_long_is_retried_beside_others_that_have_just_begun_to() {
    let rig = Rig::start(Config::default(), 1);
    rig.publish((0, 100), Fate::Failed);
    sleep(20 * MINUTE).await;
    rig.publish_many(0, 10, Fate::Failed);
    sleep(10 * SECOND).await;
    assert!(rig.wait_of((0, 100)).await <= 8 * 2 * SECOND + 5 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn a_routine_change_that_may_pass_a_pause_does_not_go_ahead_of_an_urgent_one() {
    let rig = Rig::start(Config::default(), 1);
    rig.publish_many(0, 100, Fate::Throttled);
    sleep(PAUSE + SECOND).await;
    rig.take_log();
    let routine = rig.groups[0].register((0, 100), Placement::default()).unwrap();
    routine.publish(Fate::Stored, Level::Normal).unwrap();
    rig.wait_of_another_flow((0, 101), 7).await;
    assert_eq!(rig.take_log(), [(0, 101), (0, 100)]);
}

#[tokio::test(start_paused = true)]
async fn a_routine_change_gets_its_share_when_places_are_the_limit() {
    let rig = Rig::start(Config::default().budget(Budget::unlimited()).max_in_flight(1), 3);
    (0..3).for_each(|group| rig.publish_many(group, 1000, Fate::Stored));
    sleep(SECOND).await;
    // It is in no group, and so has no place of its own.
    let routine = rig.engine.register((9, 0), Placement::default()).unwrap();
    let stored = routine.ticket(routine.publish(Fate::Stored, Level::Normal).unwrap());
    tokio::time::timeout(2 * SECOND, stored).await.unwrap().unwrap();
}
