//! The cost of a write, a list and a node, as the fleet grows tenfold. The stand-in runs on the
//! same thread and the same heap, so each figure includes its share.

use crate::fleet::{HOUR, create, live_bytes, node_name, on_paused_clock, running, thread_cpu};
use podstatus::{Budget, Config, Node, Writer, testing::StandIn};
use std::time::{Duration, Instant};
use tokio::time::sleep;

const PODS_A_NODE: usize = 100;
/// Each measure is of the same work at both sizes, and the median of this many rounds.
const ROUNDS: usize = 9;
const NODES_A_ROUND: usize = 10;
const IDLE: Duration = Duration::from_secs(40);

struct Costs {
    write: Duration,
    relist: Duration,
    add_node: Duration,
    idle_percent: f64,
    bytes_a_node: usize,
}

pub(crate) fn report() {
    let [small, large] = [100, 1000].map(|nodes| on_paused_clock(measure(nodes)));
    println!("| On the stand-in | 100 nodes, 10,000 pods | 1,000 nodes, 100,000 pods | Ratio |");
    println!("|---|--:|--:|--:|");
    let row = |name, cost: fn(&Costs) -> Duration| {
        let [small, large] = [&small, &large].map(|costs| cost(costs).as_secs_f64() * 1e6);
        println!("| CPU of {name} | {small:.0} µs | {large:.0} µs | {:.2} |", large / small);
    };
    row("a write, with its publish and its event", |costs| costs.write);
    row("one node's list of 100 pods", |costs| costs.relist);
    row("adding a node, until its watch is open", |costs| costs.add_node);
    println!(
        "| CPU while idle, of one core | {:.2}% | {:.2}% | |",
        small.idle_percent, large.idle_percent
    );
    println!(
        "| Memory of a node with no pods | {} B | {} B | |",
        small.bytes_a_node, large.bytes_a_node
    );
}

async fn measure(count: usize) -> Costs {
    let server = StandIn::new();
    let writer = Writer::for_nodes(Config::for_nodes().budget(Budget::unlimited())).unwrap();
    let add = |number| {
        writer.add_node(node_name(number), server.node_transport(&node_name(number))).unwrap()
    };

    let before = live_bytes();
    let nodes: Vec<Node> = (0..count).map(add).collect();
    settle().await;
    let bytes_a_node = (live_bytes() - before) / count;

    let admin = kube::Api::default_namespaced(server.client());
    let pods = create(&admin, 0..count * PODS_A_NODE, |pod| pod % count).await;
    settle().await;
    let handles: Vec<_> = pods.into_iter().map(|pod| writer.track(&pod).unwrap()).collect();
    for handle in handles.iter() {
        handle.publish(running(false)).unwrap();
    }
    assert_eq!(writer.flush(HOUR).await, []);
    settle().await;

    let ready = running(true);
    let writes = NODES_A_ROUND * PODS_A_NODE;
    let write = median_cost(writes, |round| {
        let spread = handles.iter().skip(round).step_by(handles.len() / writes);
        for handle in spread {
            handle.publish(ready.clone()).unwrap();
        }
    })
    .await;
    let relist = median_cost(NODES_A_ROUND, |round| {
        // A reader that comes late has the node listed again.
        let some = nodes.iter().skip(round * NODES_A_ROUND).take(NODES_A_ROUND);
        for node in some {
            node.pod_events().unwrap();
        }
    })
    .await;
    let add_node = median_cost(NODES_A_ROUND, |round| {
        for number in 0..NODES_A_ROUND {
            add(count + round * NODES_A_ROUND + number);
        }
    })
    .await;
    let stats = writer.stats();
    assert_eq!(stats.requests.total() as usize, handles.len() + ROUNDS * writes);
    assert_eq!((stats.nodes, stats.nodes_disconnected), (count + ROUNDS * NODES_A_ROUND, 0));
    assert_eq!(nodes[0].stats().watch.unwrap().lists, 2);

    tokio::time::resume();
    let (began, before) = (Instant::now(), thread_cpu());
    sleep(IDLE).await;
    let idle_percent = 100.0 * (thread_cpu() - before).div_duration_f64(began.elapsed());
    Costs { write, relist, add_node, idle_percent, bytes_a_node }
}

/// The cost of one operation, where each `round` starts `operations` of them.
async fn median_cost(operations: usize, round: impl Fn(usize)) -> Duration {
    let mut costs = Vec::new();
    for number in 0..ROUNDS {
        let before = thread_cpu();
        round(number);
        settle().await;
        costs.push((thread_cpu() - before) / operations as u32);
    }
    costs.sort();
    costs[ROUNDS / 2]
}

/// On the paused clock, this returns once no task has anything left to do.
async fn settle() {
    sleep(Duration::from_millis(10)).await;
}
