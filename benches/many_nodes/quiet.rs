//! How long a quiet node's Ready takes beside a node in trouble, at the default budget. The clock
//! is paused, so these are the waits that the scheduler makes, with no CPU time in them.

use crate::fleet::{create, node_name, on_paused_clock, running};
use podstatus::testing::{Fault, Proxy, StandIn};
use podstatus::{Config, Writer};
use std::time::Duration;
use tokio::time::{Instant, sleep};

const ROUND_TRIP: Duration = Duration::from_millis(50);
const BUSY_PODS: usize = 3000;
const SAMPLES: usize = 200;

pub(crate) fn report() {
    println!(
        "| A quiet node's Ready, at a 50 ms round trip, while another node | p50 | p99 | Longest |"
    );
    println!("|---|--:|--:|--:|");
    for (name, code) in [
        ("starts 3,000 pods", None),
        ("gets 401 on all", Some(401)),
        ("gets 429 on all", Some(429)),
    ] {
        let mut waits = on_paused_clock(measure(code));
        waits.sort();
        let [median, p99, longest] =
            [50, 99, 100].map(|percent| waits[SAMPLES * percent / 100 - 1]);
        println!("| {name} | {median:?} | {p99:?} | {longest:?} |");
    }
}

async fn measure(code: Option<u16>) -> Vec<Duration> {
    let server = StandIn::new();
    let writer = Writer::for_nodes(Config::for_nodes().clock(server.clock())).unwrap();
    let admin = kube::Api::default_namespaced(server.client());
    let pods = create(&admin, 0..SAMPLES + BUSY_PODS, |pod| usize::from(pod >= SAMPLES)).await;
    server.set_round_trip(ROUND_TRIP);
    let proxy = Proxy::new(server.node_client(&node_name(1)));
    writer.add_node(node_name(0), server.node_transport(&node_name(0))).unwrap();
    let busy = writer.add_node(node_name(1), proxy.client().into()).unwrap();
    sleep(Duration::from_secs(1)).await;

    if let Some(code) = code {
        proxy.set(move |_| Fault::After(ROUND_TRIP, Box::new(Fault::status(code, "no"))));
    }
    let publish = |pod| writer.track(pod).unwrap().publish(running(true)).unwrap();
    for pod in pods[SAMPLES..].iter() {
        publish(pod);
    }
    let mut waits = Vec::new();
    for pod in &pods[..SAMPLES] {
        let began = Instant::now();
        publish(pod).await.unwrap();
        waits.push(began.elapsed());
        sleep(Duration::from_millis(fastrand::u64(0..300))).await;
    }
    assert!(busy.stats().oldest_unconfirmed.is_some(), "the trouble must outlast the samples");
    waits
}
