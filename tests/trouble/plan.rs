//! Draws a fleet, what changes in it, and what goes wrong.

use fastrand::Rng;
use podstatus::Level;
use std::{fmt, ops::Range, time::Duration};

pub(crate) const ROUND_TRIP: Duration = Duration::from_millis(50);
/// Every change and all trouble are over by then.
const LENGTH: Duration = Duration::from_secs(200);
/// The node controller marks a Node as Unknown when it has been silent for this long.
const GRACE_PERIOD: Duration = Duration::from_secs(40);

/// What may be drawn.
#[derive(Clone, Copy)]
pub(crate) struct Size {
    pub(crate) most_nodes: usize,
    pub(crate) most_pods: usize,
    /// Whether there are Nodes, Events and restarts.
    pub(crate) is_whole: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Pod {
    pub(crate) node: usize,
    pub(crate) namespace: usize,
    pub(crate) workload: usize,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Step {
    ChangePod {
        pod: usize,
        level: Level,
    },
    Permit {
        node: usize,
        level: Level,
    },
    /// A change of the Node's Ready.
    ChangeNode {
        node: usize,
    },
    RecordEvent {
        pod: usize,
        is_warning: bool,
    },
    /// The node controller marks the Node as Unknown.
    Mark {
        node: usize,
    },
    CutWatches,
    StopAgent,
    StartAgent,
}

/// What a request is about. An Event is named by the number of its step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Target {
    Pod(usize),
    Node(usize),
    Event(usize),
    /// A list, a watch, a read or a Lease of this node.
    Other(usize),
}

/// How a request goes wrong.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Code(u16),
    Throttled { retry_after: u32 },
    Hang,
    Lost,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum By {
    /// Every request of the node.
    Node,
    /// The writes of the namespace's pods and Events.
    Namespace,
    /// The writes of the workload's pods.
    Workload,
}

/// Trouble for a part of the fleet.
#[derive(Clone)]
pub(crate) struct Fault {
    pub(crate) kind: Kind,
    pub(crate) by: By,
    /// Whether it hits each node, namespace or workload.
    chosen: Vec<bool>,
    pub(crate) during: Range<Duration>,
}

/// Trouble for the whole fleet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Incident {
    /// Every request is lost.
    Outage,
    /// The agent is down.
    Restart,
    /// The server takes one write in each `gap`, and answers the others with 429.
    FullServer { gap: Duration, retry_after: u32 },
}

#[derive(Clone)]
pub(crate) struct Plan {
    pub(crate) seed: u64,
    pub(crate) nodes: usize,
    pub(crate) pods: Vec<Pod>,
    /// In the order of their times.
    pub(crate) steps: Vec<(Duration, Step)>,
    pub(crate) faults: Vec<Fault>,
    pub(crate) incident: Option<(Incident, Range<Duration>)>,
}

fn one_of<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn time_within(rng: &mut Rng, times: Range<Duration>) -> Duration {
    Duration::from_millis(rng.u64(times.start.as_millis() as u64..times.end.as_millis() as u64))
}

impl Plan {
    pub(crate) fn draw(seed: u64, size: Size) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let nodes = one_of(rng, &[1, 1, 4, 30, size.most_nodes / 4, size.most_nodes]);
        let (namespaces, workloads) = (one_of(rng, &[1, 4, 10]), one_of(rng, &[3, 12, 60]));
        let pod = |node, workload| Pod { node, namespace: workload % namespaces, workload };
        // The first workload has a pod on every node.
        let mut pods: Vec<_> = (0..nodes).map(|node| pod(node, 0)).collect();
        let others = one_of(rng, &[50, size.most_pods / 3, size.most_pods]);
        pods.extend((0..others).map(|_| pod(rng.usize(..nodes), rng.usize(1..workloads))));

        let counts = [(By::Node, nodes), (By::Namespace, namespaces), (By::Workload, workloads)];
        let faults = (0..rng.usize(1..=3)).map(|_| draw_fault(rng, &counts)).collect();
        let incident = draw_incident(rng, seed, size);
        let mut plan = Self { seed, nodes, pods, steps: Vec::new(), faults, incident };
        plan.draw_changes(rng, size);
        if size.is_whole {
            plan.add_steps_of_incident();
        }
        plan.steps.sort_by_key(|(time, _)| *time);
        plan
    }

    fn draw_changes(&mut self, rng: &mut Rng, size: Size) {
        let (nodes, pods) = (self.nodes, self.pods.len());
        for _ in 0..rng.usize(4..12) {
            let level = one_of(rng, Level::ALL);
            self.draw_batch(rng, |rng| Step::ChangePod { pod: rng.usize(..pods), level });
        }
        for _ in 0..100 {
            let permit = Step::Permit { node: rng.usize(..nodes), level: one_of(rng, Level::ALL) };
            self.steps.push((time_within(rng, Duration::ZERO..LENGTH), permit));
        }
        if size.is_whole {
            for is_warning in [false, false, false, true] {
                self.draw_batch(rng, |rng| Step::RecordEvent {
                    pod: rng.usize(..pods),
                    is_warning,
                });
            }
            self.draw_batch(rng, |rng| Step::ChangeNode { node: rng.usize(..nodes) });
        }
        self.steps.retain(|(time, _)| *time < LENGTH);
    }

    /// Adds steps that come all at once, or ten a second.
    fn draw_batch(&mut self, rng: &mut Rng, step: impl Fn(&mut Rng) -> Step) {
        let gap = Duration::from_millis(one_of(rng, &[0, 0, 100]));
        let count = one_of(rng, &[1, 20, 150, self.pods.len() / 2]) as u32;
        let start = time_within(rng, Duration::ZERO..LENGTH);
        for number in 0..count {
            self.steps.push((start + gap * number, step(rng)));
        }
    }

    fn add_steps_of_incident(&mut self) {
        let during = match self.incident.clone() {
            Some((Incident::Outage, during)) => {
                self.steps.push((during.start, Step::CutWatches));
                during
            }
            Some((Incident::Restart, during)) => {
                // Pods and Nodes go on changing while the agent is down. It does nothing else.
                self.steps.retain(|(time, step)| {
                    let is_change =
                        matches!(step, Step::ChangePod { .. } | Step::ChangeNode { .. });
                    is_change || !(during.start..=during.end).contains(time)
                });
                self.steps
                    .extend([(during.start, Step::StopAgent), (during.end, Step::StartAgent)]);
                during
            }
            _ => return,
        };
        let marked_at = during.start + GRACE_PERIOD;
        if marked_at + ROUND_TRIP < during.end {
            self.steps.extend((0..self.nodes).map(|node| (marked_at, Step::Mark { node })));
        }
    }

    /// The pod that a request is about, or that its Event is about.
    pub(crate) fn pod_of(&self, target: Target) -> Option<Pod> {
        match target {
            Target::Pod(pod) => Some(self.pods[pod]),
            Target::Event(step) => match self.steps[step].1 {
                Step::RecordEvent { pod, .. } => Some(self.pods[pod]),
                other => panic!("{other:?} records no Event"),
            },
            Target::Node(_) | Target::Other(_) => None,
        }
    }

    pub(crate) fn hits(&self, fault: &Fault, target: Target) -> bool {
        match (fault.by, target, self.pod_of(target)) {
            (By::Node, Target::Node(node) | Target::Other(node), _) => fault.chosen[node],
            (By::Node, _, Some(pod)) => fault.chosen[pod.node],
            (By::Namespace, _, Some(pod)) => fault.chosen[pod.namespace],
            (By::Workload, Target::Pod(_), Some(pod)) => fault.chosen[pod.workload],
            _ => false,
        }
    }

    /// Whether no fault ever hits it. An incident hits everything.
    pub(crate) fn is_healthy(&self, target: Target) -> bool {
        !self.faults.iter().any(|fault| self.hits(fault, target))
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

/// The kinds of incident go by the seed, so that any four seeds in a row have them all.
fn draw_incident(rng: &mut Rng, seed: u64, size: Size) -> Option<(Incident, Range<Duration>)> {
    let gap = Duration::from_millis(one_of(rng, &[50, 200]));
    let incident = match seed % 4 {
        1 => Incident::Outage,
        2 => Incident::FullServer { gap, retry_after: one_of(rng, &[1, 8]) },
        3 if size.is_whole => Incident::Restart,
        _ => return None,
    };
    let length = Duration::from_secs(one_of(rng, &[1, 12, 60, 60]));
    let start = time_within(rng, Duration::ZERO..LENGTH - length);
    Some((incident, start..start + length))
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} nodes, {} pods, {:?}", self.nodes, self.pods.len(), self.incident)?;
        for Fault { kind, by, chosen, during } in &self.faults {
            let count = chosen.iter().filter(|is_hit| **is_hit).count();
            write!(f, ", {kind:?} by {by:?} for {count} of {} in {during:?}", chosen.len())?;
        }
        Ok(())
    }
}
