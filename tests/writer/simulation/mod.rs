//! A node's life in bad weather, on a paused clock, held to the six promises in
//! `docs/guarantees.md`. A seed fixes the whole run.

mod crowded;
mod life;
mod lives;
mod node;
mod observer;
mod weather;

use crate::support::*;
use node::Node;
use std::time::Duration;
use tokio::time::sleep;

/// Returns the requests that were made, with their times.
async fn simulate(rng: &mut fastrand::Rng, pods: usize) -> Vec<(Duration, Kind, String)> {
    let began = tokio::time::Instant::now();
    let mut node = Node::start(pods, rng).await;
    for _ in 0..pods * 12 {
        // Scaled, so that a large node sees no more storms and restarts than a small one.
        match rng.usize(..pods * 12) {
            0..6 => node.change_weather(rng),
            6..8 => node.step_wall_clock(rng),
            8 => node.restart_agent(rng).await,
            _ => node.disturb_a_pod(rng).await,
        }
        if rng.usize(..pods) < 4 {
            sleep(Duration::from_millis(rng.u64(..1500))).await;
        }
    }
    node.calm().await;
    let requests = node
        .world
        .proxy
        .log()
        .into_iter()
        .map(|sent| (sent.at - began, sent.kind, sent.pod))
        .collect();
    node.check_that_the_latest_statuses_are_stored();
    node.check_that_writes_never_overlapped_and_had_a_cause();
    node.check_that_nothing_is_sent_without_a_change().await;
    node.check_that_urgent_writes_go_first_and_none_starves().await;
    node.observer.check();
    requests
}

#[test]
fn small_nodes_keep_the_promises() {
    for_each_seed(quick_or_thorough(70, 200), async |rng| {
        let pods = rng.usize(2..16);
        simulate(rng, pods).await;
    });
}

#[test]
fn a_large_node_keeps_the_promises() {
    for_each_seed(1, async |rng| drop(simulate(rng, quick_or_thorough(500, 2000)).await));
}

#[test]
fn crowded_nodes_keep_the_bounds() {
    for_each_seed(quick_or_thorough(4, 20), crowded::simulate);
}

#[test]
fn no_life_loses_a_status_or_gains_an_exit() {
    for_each_seed(quick_or_thorough(60, 500), lives::simulate);
}

#[test]
fn a_seed_gives_the_same_run_twice() {
    let runs = std::sync::Mutex::new([Vec::new(), Vec::new()]);
    for run in 0..2 {
        for_each_seed(5, async |rng| {
            let requests = simulate(rng, 10).await;
            runs.lock().unwrap()[run].push(requests);
        });
    }
    let [first, second] = runs.into_inner().unwrap();
    assert!(first == second && first.iter().all(|requests| requests.len() > 10));
}
