//! A server that is slow or full gets hardly more requests than it stores, and Ready still goes first.

use crate::fleet::*;
use podstatus::testing::{Fault, Proxy, Sent};
use podstatus::{Config, Level, PodHandle};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// How a server takes writes.
#[derive(Clone, Copy)]
struct Capacity {
    /// Given the number of writes that are running, it says how long one more keeps its seat, or that
    /// it gets 429.
    seat_time: fn(usize) -> Option<Duration>,
    /// Whether a write is answered at once, and keeps its seat all the same, as under a rate limit.
    is_rate_limit: bool,
    retry_after: u32,
}

const TWO_SEATS: Capacity = Capacity {
    seat_time: |running| (running < 2).then_some(Duration::from_millis(200)),
    is_rate_limit: false,
    retry_after: 8,
};

const FIVE_A_SECOND: Capacity = Capacity {
    seat_time: |running| (running < 1).then_some(Duration::from_millis(200)),
    is_rate_limit: true,
    retry_after: 1,
};

#[derive(Default)]
struct Load {
    requests: u64,
    /// Until when the server works on each write that it took, even if the client leaves.
    taken: Vec<Instant>,
    most_running: usize,
}

impl Load {
    fn meet(&mut self, sent: &Sent, capacity: Capacity) -> Fault {
        if !sent.is_write() {
            return Fault::None;
        }
        self.taken.retain(|until| *until > sent.at);
        self.requests += 1;
        let Some(time) = (capacity.seat_time)(self.taken.len()) else {
            let full = Fault::answer(429, "full").retry_after(capacity.retry_after);
            return Fault::After(ROUND_TRIP, Box::new(full));
        };
        self.taken.push(sent.at + time);
        self.most_running = self.most_running.max(self.taken.len());
        if capacity.is_rate_limit { Fault::None } else { Fault::After(time, Box::new(Fault::None)) }
    }
}

#[derive(Debug)]
struct Figures {
    requests_a_stored_write: f64,
    most_running: usize,
    /// The median and the worst wait of the changes of Ready, and of the rest.
    ready: [Duration; 2],
    rest: [Duration; 2],
}

/// Makes 1,200 changes on 300 pods, `gap` apart. A fifth of them are of Ready.
async fn load(capacity: Capacity, nodes: usize, gap: Duration) -> Figures {
    let fleet = Fleet::start(Config::for_nodes());
    let load = Arc::<Mutex<Load>>::default();
    let (mut pods, mut proxies) = (Vec::<PodHandle>::new(), Vec::<Proxy>::new());
    for name in (0..nodes).map(|number| format!("n{number}")) {
        let created = fleet.create(&name, 0..300 / nodes).await;
        let (node, proxy) = fleet.add(&name);
        pods.extend(make_ready(&node, &created));
        proxies.push(proxy);
    }
    assert_eq!(fleet.writer.flush(HOUR).await, []);
    // A pod ranks lower for its recent writes, so wait until these first ones no longer count.
    sleep(120 * SECOND).await;
    for proxy in &proxies {
        let load = load.clone();
        proxy.set(move |sent| load.lock().unwrap().meet(sent, capacity));
    }
    let counts = || {
        let stats = fleet.writer.stats();
        let stored = Level::ALL.iter().map(|level| stats.latency[*level].count()).sum::<u64>();
        (stats.requests.total(), stored)
    };
    let before = counts();

    let (mut random, mut waits) = (fastrand::Rng::with_seed(1), [Vec::new(), Vec::new()]);
    for serial in 0..1200 {
        let (pod, is_of_ready) = (&pods[random.usize(..pods.len())], serial % 5 == 0);
        let changed = pod.update(|status| {
            if is_of_ready {
                let mut conditions = status.conditions.iter_mut().flatten();
                let ready = conditions.find(|condition| condition.type_ == "Ready").unwrap();
                ready.status = if ready.status == "True" { "False" } else { "True" }.into();
            } else {
                status.message = Some(serial.to_string());
            }
        });
        let (ticket, began) = (changed.unwrap(), Instant::now());
        waits[usize::from(is_of_ready)].push(tokio::spawn(async move {
            ticket.await.unwrap();
            began.elapsed()
        }));
        sleep(gap).await;
    }
    let [rest, ready] = waits.map(async |waits| {
        let mut waits = futures_util::future::try_join_all(waits).await.unwrap();
        waits.sort();
        [waits[waits.len() / 2], waits[waits.len() - 1]]
    });
    let (rest, ready) = (rest.await, ready.await);
    let (load, after) = (load.lock().unwrap(), counts());
    assert_eq!(after.0 - before.0, load.requests, "the statistics count every request");
    let requests_a_stored_write = load.requests as f64 / (after.1 - before.1) as f64;
    let figures = Figures { requests_a_stored_write, most_running: load.most_running, ready, rest };
    println!("{nodes} nodes, changes {gap:?} apart: {figures:.1?}");
    figures
}

const TWENTY_A_SECOND: Duration = Duration::from_millis(50);

#[track_caller]
fn assert_that_ready_goes_first(Figures { ready, rest, .. }: &Figures) {
    assert_at_most("Ready's worst wait over the rest's", ready[1].div_duration_f64(rest[1]), 0.8);
    assert!(ready[0] < rest[0], "the medians");
}

#[tokio::test(start_paused = true)]
async fn each_write_takes_up_to_ten_seconds() {
    let seat_time = |_| Some(Duration::from_millis(fastrand::u64(..10_000)));
    let figures = load(Capacity { seat_time, ..TWO_SEATS }, 1, TWENTY_A_SECOND).await;
    assert!(figures.requests_a_stored_write <= 1.02 && figures.most_running <= 64);
}

#[tokio::test(start_paused = true)]
async fn the_server_has_ten_seats_of_a_second_and_throttles_the_rest() {
    let seat_time = |running| (running < 10).then_some(SECOND);
    let figures =
        load(Capacity { seat_time, retry_after: 1, ..TWO_SEATS }, 1, TWENTY_A_SECOND).await;
    assert!(figures.requests_a_stored_write <= 1.5);
}

#[tokio::test(start_paused = true)]
async fn ready_goes_first_at_a_server_with_two_seats() {
    assert_that_ready_goes_first(&load(TWO_SEATS, 1, TWENTY_A_SECOND).await);
}

#[tokio::test(start_paused = true)]
async fn ready_goes_first_at_a_server_that_takes_five_writes_a_second() {
    let figures = load(FIVE_A_SECOND, 1, TWENTY_A_SECOND).await;
    assert_that_ready_goes_first(&figures);
    assert_at_most("requests a stored write", figures.requests_a_stored_write, 2.5);
}

#[tokio::test(start_paused = true)]
async fn ready_goes_first_when_the_changes_come_all_at_once_or_on_many_nodes() {
    assert_that_ready_goes_first(&load(FIVE_A_SECOND, 1, Duration::ZERO).await);
    assert_that_ready_goes_first(&load(TWO_SEATS, 10, TWENTY_A_SECOND).await);
}
