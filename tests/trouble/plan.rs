//! Draws a fleet, what changes in it, and what goes wrong.

use fastrand::Rng;
use podstatus::Level;
use std::{fmt, ops::Range, time::Duration};

pub(crate) const ROUND_TRIP: Duration = Duration::from_millis(50);
/// Every change and every fault is over by then.
pub(crate) const LENGTH: Duration = Duration::from_secs(200);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Pod {
    pub(crate) node: usize,
    pub(crate) namespace: usize,
    pub(crate) workload: usize,
}

#[derive(Clone, Copy)]
pub(crate) enum Step {
    Change { pod: usize, level: Level },
    Permit { node: usize, level: Level },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Code(u16),
    Throttled { retry_after: u32 },
    Hang,
    Lost,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum By {
    Node,
    Namespace,
    Workload,
}

#[derive(Clone)]
pub(crate) struct Fault {
    pub(crate) kind: Kind,
    pub(crate) by: By,
    /// Whether it hits each node, namespace or workload.
    chosen: Vec<bool>,
    pub(crate) during: Range<Duration>,
}

impl Fault {
    pub(crate) fn hits(&self, pod: Pod) -> bool {
        self.chosen[match self.by {
            By::Node => pod.node,
            By::Namespace => pod.namespace,
            By::Workload => pod.workload,
        }]
    }
}

pub(crate) struct Plan {
    pub(crate) seed: u64,
    pub(crate) nodes: usize,
    pub(crate) pods: Vec<Pod>,
    /// In the order of their times.
    pub(crate) steps: Vec<(Duration, Step)>,
    pub(crate) faults: Vec<Fault>,
}

fn one_of<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn time_within(rng: &mut Rng, times: Range<Duration>) -> Duration {
    Duration::from_millis(rng.u64(times.start.as_millis() as u64..times.end.as_millis() as u64))
}

impl Plan {
    pub(crate) fn draw(seed: u64, most_pods: usize) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let nodes = one_of(rng, &[1, 1, 4, 30, 100, 400]);
        let (namespaces, workloads) = (one_of(rng, &[1, 4, 10]), one_of(rng, &[3, 12, 60]));
        let pod = |node, workload| Pod { node, namespace: workload % namespaces, workload };
        // The first workload has a pod on every node.
        let mut pods: Vec<_> = (0..nodes).map(|node| pod(node, 0)).collect();
        let others = one_of(rng, &[50, most_pods / 3, most_pods]);
        pods.extend((0..others).map(|_| pod(rng.usize(..nodes), rng.usize(1..workloads))));

        let mut steps = Vec::new();
        for _ in 0..rng.usize(4..12) {
            // A burst, or a trickle of ten changes a second.
            let gap = Duration::from_millis(one_of(rng, &[0, 0, 100]));
            let count = one_of(rng, &[1, 20, 150, pods.len() / 2]) as u32;
            let (start, level) =
                (time_within(rng, Duration::ZERO..LENGTH), one_of(rng, Level::ALL));
            let change =
                |n| (start + gap * n, Step::Change { pod: rng.usize(..pods.len()), level });
            steps.extend((0..count).map(change));
        }
        for _ in 0..100 {
            let permit = Step::Permit { node: rng.usize(..nodes), level: one_of(rng, Level::ALL) };
            steps.push((time_within(rng, Duration::ZERO..LENGTH), permit));
        }
        steps.retain(|(time, _)| *time < LENGTH);
        steps.sort_by_key(|(time, _)| *time);

        let counts = [(By::Node, nodes), (By::Namespace, namespaces), (By::Workload, workloads)];
        let faults = (0..rng.usize(1..=3)).map(|_| draw_fault(rng, &counts)).collect();
        Self { seed, nodes, pods, steps, faults }
    }

    /// Whether no fault ever hits this pod's flow.
    pub(crate) fn is_healthy(&self, pod: usize) -> bool {
        !self.faults.iter().any(|fault| fault.hits(self.pods[pod]))
    }
}

fn draw_fault(rng: &mut Rng, counts: &[(By, usize)]) -> Fault {
    let throttled = Kind::Throttled { retry_after: one_of(rng, &[1, 1, 5, 20]) };
    let kinds =
        [Kind::Code(503), Kind::Code(500), Kind::Code(401), Kind::Lost, throttled, throttled];
    let kind = if rng.usize(..4) == 0 { Kind::Hang } else { one_of(rng, &kinds) };
    let ((by, count), share) = (one_of(rng, counts), one_of(rng, &[0.0, 0.2, 0.5]));
    let mut chosen: Vec<_> = (0..count).map(|_| rng.f64() < share).collect();
    chosen[rng.usize(..count.min(3))] = true;
    let start = time_within(rng, Duration::ZERO..LENGTH / 3);
    Fault { kind, by, chosen, during: start..time_within(rng, start..LENGTH) }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} nodes, {} pods", self.nodes, self.pods.len())?;
        self.faults.iter().try_for_each(|Fault { kind, by, chosen, during }| {
            let count = chosen.iter().filter(|is_hit| **is_hit).count();
            write!(f, ", {kind:?} by {by:?} for {count} of {} in {during:?}", chosen.len())
        })
    }
}
