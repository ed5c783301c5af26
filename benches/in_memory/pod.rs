//! What a pod's publish costs, and its whole write short of the network.

use crate::figures::{Figures, heading, row};
use crate::sample;
use k8s_openapi::api::core::v1::PodStatus;
use podstatus::{Feed, PodHandle, Writer};
use std::time::{Duration, Instant};
use tokio::runtime::{Builder, Runtime};

const BATCH: usize = 64;
const PODS: [usize; 3] = [1_000, 10_000, 100_000];
const CLONE: &str = "pod/clone of the status";
const PUBLISH: &str = "pod/publish";
const PROBE: &str = "pod/probe result that changes nothing";

/// Its runtime runs only inside `flush`, so nothing competes with a timed publish.
struct Node {
    pods: Vec<PodHandle>,
    /// Counts the writes, to go round the pods and flip each one's readiness.
    writes: usize,
    writer: Writer,
    _feed: Feed,
    runtime: Runtime,
}

impl Node {
    fn new(pods: usize) -> Self {
        let runtime = Builder::new_current_thread().enable_time().build().unwrap();
        let writer = runtime.block_on(async { sample::writer(&sample::pod(0, 2)) });
        let (mut feed, status) = (writer.feed(), sample::running(false, 2));
        let start = |number| {
            let pod = sample::track(&writer, &mut feed, &sample::pod(number, 2));
            pod.publish(status.clone()).unwrap();
            pod
        };
        let pods = (0..pods).map(start).collect();
        assert_eq!(runtime.block_on(writer.flush(Duration::MAX)), []);
        Self { pods, writes: 0, writer, _feed: feed, runtime }
    }
}

/// Times `work` on batches of statuses that flip Ready, made and dropped off the clock.
fn batches(rounds: u64, mut work: impl FnMut(&mut Vec<PodStatus>, &[PodStatus; 2])) -> Duration {
    let both = [true, false].map(|ready| sample::running(ready, 2));
    let batch = |_| {
        let mut statuses: Vec<_> = both.iter().cycle().take(BATCH).cloned().collect();
        statuses.reserve(BATCH);
        let began = Instant::now();
        work(&mut statuses, &both);
        began.elapsed()
    };
    (0..rounds).map(batch).sum()
}

pub(crate) fn measure(figures: &mut Figures) {
    figures.time(
        CLONE,
        BATCH,
        || (),
        |(), rounds| {
            batches(rounds, |statuses, both| {
                statuses.extend(both.iter().cycle().take(BATCH).cloned())
            })
        },
    );
    figures.time(
        PUBLISH,
        BATCH,
        || Node::new(1),
        |node, rounds| {
            batches(rounds, |statuses, _| {
                for status in statuses.drain(..) {
                    node.pods[0].publish(status).unwrap();
                }
            })
        },
    );
    figures.time(
        PROBE,
        1,
        || Node::new(1),
        |node, rounds| {
            let (pod, id) = (&node.pods[0], sample::container_id(0, 0));
            let began = Instant::now();
            for _ in 0..rounds {
                pod.set_container_ready(&id, false);
            }
            began.elapsed()
        },
    );

    for &pods in &PODS[..if figures.is_measuring() { PODS.len() } else { 1 }] {
        figures
            .time(
                &format!("pod/write/{pods} pods"),
                BATCH,
                || Node::new(pods),
                |node, rounds| {
                    batches(rounds, |_, both| {
                        let mut publish = |_| {
                            let (lap, pod) = (node.writes / pods, &node.pods[node.writes % pods]);
                            node.writes += 1;
                            pod.publish(both[lap % 2].clone()).unwrap()
                        };
                        let tickets: Vec<_> = (0..BATCH).map(&mut publish).collect();
                        node.runtime.block_on(futures_util::future::try_join_all(tickets)).unwrap();
                    })
                },
            )
            .inspect(|node| {
                assert_eq!(node.writer.stats().requests.applied as usize, pods + node.writes)
            });
    }
}

pub(crate) fn report(figures: &Figures) {
    let write = |pods| figures.get(&format!("pod/write/{pods} pods"));
    heading("µs a pod's write, short of the network", &["1,000 pods", "10,000", "100,000"]);
    row("podstatus", PODS.map(|pods| format!("{:.0}", write(pods) / 1000.0)));
    println!(
        "\n- A pod's publish: {:.0} ns; a clone of its status: {:.0} ns",
        figures.get(PUBLISH),
        figures.get(CLONE)
    );
    println!("- A probe result that changes nothing: {:.0} ns", figures.get(PROBE));
}
