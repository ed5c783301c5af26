//! What registering costs each of a thousand nodes, and how far apart their renewals get while their
//! pods have a backlog. All is at the default budget and a 50 ms round trip.

use crate::fleet::{create, live_bytes, node_name, on_paused_clock, running, thread_cpu};
use podstatus::{Config, EventType, Node, Writer, testing::StandIn};
use serde_json::{from_value, json};
use std::time::Duration;
use tokio::time::{Instant, sleep};

const NODES: usize = 1000;
const PODS: usize = 20_000;
/// Long enough for each node to make a report.
const AT_REST: Duration = Duration::from_secs(600);
const SAMPLE_EVERY: Duration = Duration::from_millis(100);

pub(crate) fn report() {
    let [bare, whole] = [false, true].map(|registers| on_paused_clock(cost_at_rest(registers)));
    println!("| Each of 1,000 nodes with no pods | Added | Also registered |");
    println!("|---|--:|--:|");
    println!("| Memory | {} B | {} B |", bare.0, whole.0);
    println!("| CPU in a minute at rest, with the stand-in's | {:.0?} | {:.0?} |", bare.1, whole.1);
    let (registering, gap) = on_paused_clock(longest_gap());
    println!("\nAll were registered after {registering:.0?}.");
    println!("Then and while {PODS} pods started, the longest gap between renewals was {gap:.1?}.");
}

fn start(server: &StandIn, registers: bool) -> (Writer, Vec<Node>) {
    server.set_round_trip(Duration::from_millis(50));
    let writer = Writer::for_nodes(Config::for_nodes()).unwrap();
    let add = |name: String| {
        let node = writer.add_node(&name, server.node_transport(&name)).unwrap();
        let manifest = json!({
            "metadata": {"labels": {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}},
            "status": {
                "capacity": {"cpu": "8", "memory": "32Gi", "pods": "110"},
                "addresses": [{"type": "InternalIP", "address": "192.0.2.1"}],
            },
        });
        if registers {
            node.register(from_value(manifest).unwrap()).unwrap().event(
                EventType::Normal,
                "Starting",
                "",
            );
        }
        node
    };
    let nodes = (0..NODES).map(node_name).map(add).collect();
    (writer, nodes)
}

/// The memory is what dropping the writer frees, so the stand-in's objects are not in it.
async fn cost_at_rest(registers: bool) -> (usize, Duration) {
    let server = StandIn::new();
    let fleet = start(&server, registers);
    sleep(Duration::from_secs(120)).await;
    let before = thread_cpu();
    sleep(AT_REST).await;
    let cpu = (thread_cpu() - before) / NODES as u32 / (AT_REST.as_secs() / 60) as u32;
    assert_eq!(fleet.0.stats().node_requests.created, if registers { NODES as u64 } else { 0 });

    let before = live_bytes();
    drop(fleet);
    sleep(Duration::from_secs(1)).await;
    ((before - live_bytes()) / NODES, cpu)
}

async fn longest_gap() -> (Duration, Duration) {
    let server = StandIn::new();
    let pods =
        create(&kube::Api::default_namespaced(server.client()), 0..PODS, |pod| pod % NODES).await;
    let (began, (writer, nodes)) = (Instant::now(), start(&server, true));
    let mut longest = Duration::ZERO;
    // Returns how many nodes have a Lease.
    let mut sample = async || {
        sleep(SAMPLE_EVERY).await;
        let leases = nodes.iter().map(|node| node.stats().leases).filter(|it| it.renewed > 0);
        leases.inspect(|it| longest = longest.max(it.oldest.unwrap() + SAMPLE_EVERY)).count()
    };
    while sample().await < NODES {}
    let registering = began.elapsed();
    for pod in writer.track_all(&pods).into_iter().map(Result::unwrap) {
        pod.publish(running(true)).unwrap();
        pod.event(EventType::Normal, "Started", "Started container app");
    }
    while nodes.iter().any(|node| node.stats().oldest_unconfirmed.is_some()) {
        sample().await;
    }
    (registering, longest)
}
