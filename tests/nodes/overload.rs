//! A server that is slow or full gets hardly more requests than it stores.

use crate::fleet::*;
use podstatus::Config;
use podstatus::testing::{Fault, Proxy, Sent};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::time::{Instant, sleep};

#[derive(Default)]
struct Load {
    requests: u64,
    /// Until when the server works on each write that it took, even if the client leaves.
    taken: Vec<Instant>,
    most_running: usize,
}

/// Makes 20 changes a second on 300 pods for a minute. `takes` is given the number of writes that
/// are running, and says how long one more takes, or that it gets 429. Returns the requests for each
/// stored write, and the most that ran at once.
async fn load(takes: fn(usize) -> Option<Duration>) -> (f64, usize) {
    let fleet = Fleet::start(Config::for_feeds());
    let proxy = Proxy::new(fleet.server.node_client("a"));
    let writer = fleet.writer_on(proxy.client(), Config::for_node("a"));
    let pods = fleet.create("a", 0..300).await;
    let pods: Vec<_> = pods.iter().map(|pod| writer.track(pod).unwrap()).collect();
    pods.iter().for_each(|pod| drop(pod.publish(ready())));
    assert_eq!(writer.flush(HOUR).await, []);

    let load = Arc::<Mutex<Load>>::default();
    let shared = load.clone();
    proxy.set(move |sent: &Sent| {
        if !sent.is_write() {
            return Fault::None;
        }
        let mut load = shared.lock().unwrap();
        let running = load.taken.iter().filter(|until| **until > sent.at).count();
        load.requests += 1;
        let Some(time) = takes(running) else {
            return Fault::After(ROUND_TRIP, Box::new(Fault::answer(429, "full").retry_after(1)));
        };
        load.most_running = load.most_running.max(running + 1);
        load.taken.push(sent.at + time);
        Fault::After(time, Box::new(Fault::None))
    });
    let counts = || {
        let stats = writer.stats();
        (stats.requests.total(), stats.latency.iter().map(|(_, all)| all.count()).sum::<u64>())
    };
    let before = counts();
    for serial in 0..1200 {
        let pod = &pods[fastrand::usize(..pods.len())];
        pod.update(|status| status.message = Some(serial.to_string())).unwrap();
        sleep(SECOND / 20).await;
    }
    assert_eq!(writer.flush(HOUR).await, []);
    let (load, after) = (load.lock().unwrap(), counts());
    assert_eq!(after.0 - before.0, load.requests, "the statistics count every request");
    let figures = (load.requests as f64 / (after.1 - before.1) as f64, load.most_running);
    println!("requests a stored write, and the most running: {figures:?}");
    figures
}

#[tokio::test(start_paused = true)]
async fn each_write_takes_up_to_ten_seconds() {
    let (requests, running) = load(|_| Some(Duration::from_millis(fastrand::u64(..10_000)))).await;
    assert!(requests <= 1.02 && running <= 64);
}

#[tokio::test(start_paused = true)]
async fn the_server_has_ten_seats_of_a_second_and_throttles_the_rest() {
    let (requests, _) = load(|running| (running < 10).then_some(SECOND)).await;
    assert!(requests <= 1.5);
}
