//! What it costs to remove nodes whose lists and permits are still waiting for the budget.

use crate::fleet::{node_name, on_paused_clock, thread_cpu};
use podstatus::{Budget, Config, Level, Writer, testing::StandIn};
use std::time::Duration;
use tokio::time::sleep;

pub(crate) fn report() {
    let [few, many] = [1000, 10_000].map(|nodes| on_paused_clock(cpu_of_one_removal(nodes)));
    let ratio = many.div_duration_f64(few);
    println!(
        "CPU of removing a node that waits: {few:.0?} of 1,000, {many:.0?} of 10,000, {ratio:.2}x"
    );
}

async fn cpu_of_one_removal(count: usize) -> Duration {
    let server = StandIn::new();
    let writer = Writer::for_nodes(Config::for_nodes().budget(Budget::new(0.1, 1))).unwrap();
    let mut nodes = Vec::new();
    for name in (0..count).map(node_name) {
        let node = writer.add_node(name, server.transport()).unwrap();
        nodes.push(node.clone());
        tokio::spawn(async move { node.permit(Level::High).await });
    }
    // Long enough for each node to begin to wait, and too short for many to get a turn.
    sleep(Duration::from_millis(1)).await;
    let before = thread_cpu();
    for node in &nodes {
        node.shutdown(Duration::ZERO).await;
    }
    sleep(Duration::from_millis(1)).await;
    (thread_cpu() - before) / count as u32
}
