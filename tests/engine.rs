//! The generic engine, on a paused clock.

use podstatus::engine::{
    Config, Delay, Engine, Error, GroupConfig, Handle, Outcome, Placement, Sink,
};
use podstatus::{Budget, Level};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::time::{Instant, sleep};

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);

/// When each write began, with its key and value.
type Log = Arc<Mutex<Vec<(Duration, u32, u32)>>>;

/// Takes `delay` for each write, and then does as `answer` says, given the number of writes so far.
struct Scripted<F> {
    log: Log,
    began: Instant,
    delay: Duration,
    answer: F,
}

impl<F: Fn(usize, u32) -> Outcome + Send + Sync + 'static> Sink<u32, u32> for Scripted<F> {
    async fn write(&self, key: &u32, value: &u32) -> Outcome {
        self.log.lock().unwrap().push((self.began.elapsed(), *key, *value));
        let writes = self.log.lock().unwrap().len();
        sleep(self.delay).await;
        (self.answer)(writes, *value)
    }
}

fn start(
    config: Config,
    delay: Duration,
    answer: impl Fn(usize, u32) -> Outcome + Send + Sync + 'static,
) -> (Engine<u32, u32>, Log) {
    fastrand::seed(1);
    let log = Log::default();
    let sink = Scripted { log: log.clone(), began: Instant::now(), delay, answer };
    (Engine::start(sink, config.shards(4)).unwrap(), log)
}

fn unlimited() -> Config {
    Config::default().budget(Budget::unlimited())
}

fn publish(engine: &Engine<u32, u32>, key: u32, value: u32, level: Level) -> Handle<u32, u32> {
    let handle = engine.register(key, Placement::default()).unwrap();
    handle.publish(value, level).unwrap();
    handle
}

fn column<T>(log: &Log, pick: fn(&(Duration, u32, u32)) -> T) -> Vec<T> {
    log.lock().unwrap().iter().map(pick).collect()
}

#[tokio::test(start_paused = true)]
async fn the_default_budget_is_one_burst_of_100_and_then_50_a_second_across_shards() {
    let (engine, log) = start(Config::default(), Duration::ZERO, |_, _| Outcome::stored());
    for key in 0..300 {
        publish(&engine, key, 0, Level::Normal);
    }
    assert!(engine.flush(HOUR).await.is_empty());
    let times = column(&log, |write| write.0.as_millis());
    assert_eq!((times[99], times[100] / 10, times[299] / 10), (0, 2, 400));
}

#[tokio::test(start_paused = true)]
async fn permits_go_in_one_order_across_shards() {
    let (engine, log) =
        start(Config::default().budget(Budget::new(10.0, 1)), Duration::ZERO, |_, _| {
            Outcome::stored()
        });
    for (key, (level, priority)) in (0..).zip([
        (Level::Normal, 9),
        (Level::High, -1),
        (Level::High, 0),
        (Level::High, 5),
        (Level::Critical, -5),
        (Level::Critical, 1),
    ]) {
        engine
            .register(key, Placement::default().priority(priority))
            .unwrap()
            .publish(0, level)
            .unwrap();
    }
    engine.flush(HOUR).await;
    assert_eq!(column(&log, |write| write.1), [5, 4, 3, 2, 1, 0]);
}

#[tokio::test(start_paused = true)]
async fn writes_in_flight_are_capped() {
    let (engine, log) = start(unlimited().max_in_flight(10), SECOND, |_, _| Outcome::stored());
    for key in 0..25 {
        publish(&engine, key, 0, Level::Normal).set_flow(key, ());
    }
    sleep(SECOND / 2).await;
    assert_eq!((engine.stats().in_flight, engine.stats().waiting[Level::Normal]), (10, 15));
    engine.flush(HOUR).await;
    assert_eq!(
        column(&log, |write| write.0.as_secs()),
        [[0; 10].as_slice(), &[1; 10], &[2; 5]].concat()
    );
}

#[tokio::test(start_paused = true)]
async fn a_turn_with_no_request_costs_no_budget() {
    let (engine, log) =
        start(Config::default().budget(Budget::new(1.0, 1)), Duration::ZERO, |_, _| {
            Outcome::stored().without_request()
        });
    for key in 0..50 {
        publish(&engine, key, 0, Level::Normal);
    }
    engine.flush(HOUR).await;
    assert_eq!(column(&log, |write| write.0.as_secs()), [0; 50]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_write_backs_off_and_is_retried_with_the_newest_value_at_its_level() {
    let fail_ten_times =
        |writes, _| if writes <= 10 { Outcome::failed("down") } else { Outcome::stored() };
    let (engine, log) = start(unlimited(), Duration::ZERO, fail_ten_times);
    let handle = publish(&engine, 0, 0, Level::Critical);
    let mut value = 0;
    while log.lock().unwrap().len() <= 10 {
        assert!(matches!(handle.confirmed(), Err(Error::Pending(_))));
        value += 1;
        handle.publish(value, Level::Normal).unwrap();
        sleep(Duration::from_millis(10)).await;
    }
    let times = column(&log, |write| write.0);
    let waits: Vec<_> = times.windows(2).map(|pair| (pair[1] - pair[0]).as_millis()).collect();
    assert!(
        (100..=201).contains(&waits[0])
            && waits[5..].iter().all(|wait| (2500..=5001).contains(wait)),
        "{waits:?}"
    );
    assert!(waits[5..].iter().any(|wait| *wait != waits[5]), "no jitter");
    assert_eq!(column(&log, |write| write.2).pop(), Some(value));
    let latency = &engine.stats().latency[Level::Critical];
    assert_eq!((latency.count(), latency.sum().as_secs()), (1, times[10].as_secs()));
}

#[tokio::test(start_paused = true)]
async fn a_flush_cuts_backoff_short_and_names_what_is_left() {
    let (engine, log) = start(unlimited(), Duration::ZERO, |_, value| {
        if value == 0 { Outcome::failed("down") } else { Outcome::stored() }
    });
    publish(&engine, 7, 0, Level::Normal);
    sleep(60 * SECOND).await;
    let before = log.lock().unwrap().len();
    let left = engine.flush(Duration::from_millis(5)).await;
    assert_eq!((left[0].key, left[0].error.to_string()), (7, "not written yet: down".into()));
    assert_eq!(log.lock().unwrap().len(), before + 1);
    publish(&engine, 7, 1, Level::Normal);
    assert!(engine.flush(Duration::from_millis(5)).await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_panic_costs_one_attempt() {
    let (engine, _) = start(unlimited(), Duration::ZERO, |writes, _| {
        if writes == 1 { panic!("once") } else { Outcome::stored() }
    });
    for key in 0..20 {
        publish(&engine, key, 0, Level::Normal);
    }
    assert!(engine.flush(HOUR).await.is_empty());
    assert_eq!(engine.stats().panics, 1);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_fails_its_ticket_and_the_next_value_gets_its_turn() {
    let (engine, log) = start(unlimited(), SECOND, |_, value| {
        if value == 0 { Outcome::refused("zero") } else { Outcome::stored() }
    });
    let handle = engine.register(0, Placement::default()).unwrap();
    let refused = handle.ticket(handle.publish(0, Level::Normal).unwrap());
    sleep(SECOND / 2).await;
    let stored = handle.ticket(handle.publish(1, Level::Normal).unwrap());
    assert!(matches!(refused.await, Err(Error::Refused(_))) && stored.await.is_ok());
    assert_eq!(column(&log, |write| write.2), [0, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_key_that_is_registered_again_waits_for_its_old_write() {
    let (engine, log) = start(unlimited(), SECOND, |_, _| Outcome::stored());
    let old = publish(&engine, 0, 1, Level::Normal);
    sleep(SECOND / 2).await;
    assert!(old.remove() && matches!(old.publish(2, Level::Normal), Err(Error::Removed)));
    publish(&engine, 0, 3, Level::Normal);
    assert!(engine.flush(HOUR).await.is_empty());
    assert_eq!(column(&log, |write| (write.0.as_secs(), write.2)), [(0, 1), (1, 3)]);
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_keeps_its_deadline() {
    let (engine, _) =
        start(Config::default().budget(Budget::new(1.0, 1)), Duration::ZERO, |_, _| {
            Outcome::stored()
        });
    let handles: Vec<_> = (0..10).map(|key| publish(&engine, key, 0, Level::Normal)).collect();
    let began = Instant::now();
    let left = engine.shutdown(Duration::from_millis(2500)).await;
    assert_eq!((left.len(), began.elapsed().as_millis()), (7, 2500));
    assert!(
        left.iter()
            .all(|left| matches!(handles[left.key as usize].confirmed(), Err(Error::ShutDown)))
    );
}

#[tokio::test(start_paused = true)]
async fn an_idle_engine_never_wakes() {
    let (engine, _) = start(Config::default(), SECOND, |writes, _| {
        if writes < 3 { Outcome::failed("down") } else { Outcome::stored() }
    });
    for key in 0..500 {
        publish(&engine, key, 0, Level::Normal);
    }
    engine.flush(HOUR).await;
    sleep(60 * SECOND).await;
    let metrics = tokio::runtime::Handle::current().metrics();
    let parks = metrics.worker_park_count(0);
    sleep(HOUR).await;
    // The timer wheel itself wakes a few times on the way to one far deadline.
    assert!(metrics.worker_park_count(0) - parks <= 5);
}

#[test]
fn an_engine_whose_runtime_is_gone_is_shut_down() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let (engine, _) =
        runtime().block_on(async { start(unlimited(), HOUR, |_, _| Outcome::stored()) });
    assert!(matches!(engine.register(0, Placement::default()), Err(Error::ShutDown)));
}

#[tokio::test(start_paused = true)]
async fn many_failing_keys_retry_seldom_even_after_a_stray_success() {
    let (engine, log) = start(unlimited(), Duration::ZERO, |_, value| {
        if value == 1 { Outcome::stored() } else { Outcome::failed("down") }
    });
    for key in 0..100 {
        publish(&engine, key, 0, Level::Normal);
    }
    sleep(SECOND).await;
    publish(&engine, 100, 1, Level::Critical);
    sleep(60 * SECOND).await;
    log.lock().unwrap().clear();
    sleep(60 * SECOND).await;
    assert!(log.lock().unwrap().len() < 400, "{}", log.lock().unwrap().len());
}

#[tokio::test(start_paused = true)]
async fn a_healthy_key_goes_ahead_of_failing_keys_of_higher_priority() {
    let (engine, _) = start(unlimited(), Duration::ZERO, |_, value| {
        if value == 1 { Outcome::stored() } else { Outcome::failed("bad") }
    });
    for key in 0..8 {
        engine
            .register(key, Placement::default().priority(9))
            .unwrap()
            .publish(0, Level::Critical)
            .unwrap();
    }
    sleep(60 * SECOND).await;
    let healthy = publish(&engine, 8, 1, Level::Critical);
    sleep(4 * SECOND).await;
    assert!(healthy.confirmed().is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_retry_heeds_the_wait_that_the_sink_names_and_a_flush_does_too() {
    let (engine, log) = start(unlimited(), Duration::ZERO, |writes, _| match writes {
        1 => Outcome::failed("down").not_before(30 * SECOND),
        _ => Outcome::stored(),
    });
    publish(&engine, 0, 0, Level::Normal);
    sleep(SECOND).await;
    publish(&engine, 1, 0, Level::Normal);
    engine.flush(HOUR).await;
    assert_eq!(column(&log, |write| (write.0.as_secs(), write.1)), [(0, 0), (1, 1), (30, 0)]);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_gets_the_later_turn_that_it_asks_for_unless_a_publish_comes_first() {
    let (engine, log) = start(unlimited(), Duration::ZERO, |writes, _| match writes {
        1 | 2 => Outcome::refused("not now").again_after(10 * SECOND),
        _ => Outcome::stored(),
    });
    let handle = publish(&engine, 0, 0, Level::Normal);
    assert!(matches!(handle.ticket(handle.version()).await, Err(Error::Refused(_))));
    sleep(15 * SECOND).await;
    handle.publish(1, Level::Normal).unwrap();
    sleep(HOUR).await;
    assert_eq!(column(&log, |write| write.0.as_secs()), [0, 10, 15]);
}

#[tokio::test(start_paused = true)]
async fn a_change_lingers_from_the_oldest_unless_it_is_critical_awaited_or_flushed() {
    let (engine, log) = start(unlimited(), Duration::ZERO, |_, _| Outcome::stored());
    let group = engine.add_group(GroupConfig::named("pods").linger(10 * SECOND)).unwrap();
    let handles = [0, 1, 2, 3, 4].map(|key| group.register(key, Placement::default()).unwrap());
    for value in 0..3 {
        for handle in handles.iter() {
            handle.publish(value, Level::High).unwrap();
        }
        sleep(SECOND).await;
    }
    assert_eq!(handles[0].delay(), Some((Level::High, Delay::Linger)));
    assert_eq!((engine.stats().lingering, engine.stats().waiting[Level::High]), (5, 0));
    handles[1].publish(3, Level::Critical).unwrap();
    sleep(SECOND).await;
    handles[2].ticket(handles[2].version()).await.unwrap();
    sleep(SECOND).await;
    handles[2].publish(3, Level::Normal).unwrap();
    sleep(6 * SECOND).await;
    handles[3].publish(4, Level::Normal).unwrap();
    assert!(engine.flush(HOUR).await.is_empty());
    let mut writes = column(&log, |write| (write.0.as_secs(), write.1, write.2));
    writes.sort();
    let expected =
        [(3, 1, 3), (4, 2, 2), (10, 0, 2), (10, 3, 2), (10, 4, 2), (11, 2, 3), (11, 3, 4)];
    assert_eq!(writes, expected);
}

#[tokio::test(start_paused = true)]
async fn a_first_linger_counts_from_the_registration_and_holds_only_the_first_write() {
    let (engine, log) = start(unlimited(), Duration::ZERO, |_, _| Outcome::stored());
    let lingering = Placement::default().first_linger(10 * SECOND);
    let handles = [0, 1, 2, 3].map(|key| engine.register(key, lingering).unwrap());
    sleep(SECOND).await;
    for handle in &handles[..3] {
        handle.publish(0, Level::High).unwrap();
    }
    sleep(SECOND).await;
    assert_eq!(handles[0].delay(), Some((Level::High, Delay::Linger)));
    handles[1].publish(1, Level::Critical).unwrap();
    handles[2].ticket(handles[2].version()).await.unwrap();
    sleep(SECOND).await;
    handles[1].publish(2, Level::Normal).unwrap();
    sleep(9 * SECOND).await;
    handles[3].publish(0, Level::Normal).unwrap();
    sleep(HOUR).await;
    let mut writes = column(&log, |write| (write.0.as_secs(), write.1));
    writes.sort();
    assert_eq!(writes, [(2, 1), (2, 2), (3, 1), (10, 0), (12, 3)]);
}
