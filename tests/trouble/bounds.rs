//! The bounds of `docs/guarantees.md`.
//!
//! They speak only of what an operator sees: changes, levels, budgets and the server's log. Any
//! scheduler meets them that serves the more urgent first and gives failing work less than half of
//! the budget.

use crate::plan::{By, Incident, Kind, Plan, Pod, ROUND_TRIP, Step, Target};
use crate::play::{Played, Request, Work};
use podstatus::Level;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::{fmt, ops::Range, time::Duration};

const MINUTE: Duration = Duration::from_secs(60);
/// What each wait may take before anything counts against it.
const BASE_WAIT: Duration = Duration::from_secs(2);
/// What one request takes of half of the default budget, which is 50 a second.
const AT_HALF_BUDGET: Duration = Duration::from_millis(40);
/// What everything may take after the last trouble, beyond what the budget needs.
const RECOVERY: Duration = Duration::from_secs(30);
/// What marked Nodes may take after an outage or a restart.
const NODE_RECOVERY: Duration = Duration::from_secs(15);
/// A fifth of the default budget.
const FAILED_RETRIES_A_MINUTE: f64 = 600.0;
const FAILED_RETRIES_A_NODE: f64 = 4.0;

/// What the draws came to, for `--nocapture`.
#[derive(Default)]
pub(crate) struct Summary {
    draws: usize,
    pub(crate) healthy_changes: usize,
    pub(crate) failed_requests: usize,
    /// For each bound: how often it was tested, and the worst figure with its limit.
    worst: BTreeMap<&'static str, (usize, f64, f64)>,
    /// The bounds that the current draw has broken, each with its first case.
    broken: BTreeMap<&'static str, String>,
}

impl Summary {
    fn at_most(&mut self, bound: &'static str, seen: f64, limit: f64, case: impl Fn() -> String) {
        let (count, worst, its_limit) = self.worst.entry(bound).or_insert((0, seen, limit));
        *count += 1;
        if seen / limit > *worst / *its_limit {
            (*worst, *its_limit) = (seen, limit);
        }
        if seen > limit {
            let what = || format!("{bound}: {seen:.2} is over {limit:.2}, for {}", case());
            self.broken.entry(bound).or_insert_with(what);
        }
    }

    fn within(&mut self, bound: &'static str, seen: Duration, limit: Duration, work: &Work) {
        let case = || format!("{:?} in {:?}", work.step, work.wait);
        self.at_most(bound, seen.as_secs_f64(), limit.as_secs_f64(), case);
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} draws, {} failed requests", self.draws, self.failed_requests)?;
        for (bound, (count, worst, limit)) in &self.worst {
            writeln!(f, "- {bound}: {worst:.2} of {limit:.2} at worst, in {count} cases")?;
        }
        Ok(())
    }
}

/// Returns the bounds that were broken.
pub(crate) fn check(plan: &Plan, played: &Played, summary: &mut Summary) -> Vec<String> {
    summary.draws += 1;
    summary.failed_requests += played.requests.iter().filter(|one| one.met.is_some()).count();
    healthy_waits(plan, played, summary);
    failed_retries(plan, played, summary);
    recovery(plan, played, summary);
    recovery_of_nodes(plan, played, summary);
    std::mem::take(&mut summary.broken).into_values().collect()
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Lane {
    Statuses,
    Nodes,
    Events,
}

impl Lane {
    /// `None` is a permit.
    fn of(target: Option<Target>) -> Self {
        match target {
            Some(Target::Pod(_)) | None => Self::Statuses,
            Some(Target::Node(_) | Target::Other(_)) => Self::Nodes,
            Some(Target::Event(_)) => Self::Events,
        }
    }
}

fn level_of(step: Step) -> Level {
    match step {
        Step::ChangePod { level, .. } | Step::Permit { level, .. } => level,
        Step::RecordEvent { is_warning: true, .. } => Level::High,
        Step::RecordEvent { is_warning: false, .. } => Level::Normal,
        _ => Level::Critical,
    }
}

fn length(times: &Range<Duration>) -> Duration {
    times.end.saturating_sub(times.start)
}

/// Healthy work waits 2 s, plus what half of its lane's budget needs for the work that is at least as
/// urgent. What other lanes carry does not count, and nor does any retry that fails.
fn healthy_waits(plan: &Plan, played: &Played, summary: &mut Summary) {
    let is_near_incident = |wait: &Range<Duration>| {
        let incident = plan.incident.as_ref();
        incident.is_some_and(|(_, it)| wait.end > it.start && wait.start < it.end + MINUTE)
    };
    for work in &played.work {
        let is_healthy = work.target.is_none_or(|target| plan.is_healthy(target));
        if !is_healthy || is_near_incident(&work.wait) {
            continue;
        }
        summary.healthy_changes += 1;
        let bound = match (Lane::of(work.target), work.target) {
            (_, None) => "seconds that a permit waits",
            (Lane::Statuses, _) => "seconds that a healthy pod waits",
            (Lane::Nodes, _) => "seconds that a healthy Node waits",
            (Lane::Events, _) => "seconds that a healthy Event waits",
        };
        let (mut wait, mut limit) = (length(&work.wait), BASE_WAIT);
        // The rest is slow to work out, and most waits are nowhere near their limit.
        if wait > limit / 4 {
            limit += AT_HALF_BUDGET * work_ahead_of(work, played) as u32;
            wait = wait.saturating_sub(time_that_does_not_count(work, plan, played));
        }
        summary.within(bound, wait, limit, work);
    }
}

/// How many requests in the lane of `own`, while it waited, were the first try or the successful one
/// of work that is at least as urgent.
fn work_ahead_of(own: &Work, played: &Played) -> usize {
    let mut requests = HashSet::new();
    for (number, other) in played.work.iter().enumerate() {
        if Lane::of(other.target) != Lane::of(own.target)
            || level_of(other.step) < level_of(own.step)
        {
            continue;
        }
        let Some(target) = other.target else {
            if own.wait.contains(&other.wait.end) {
                requests.insert((Err(number), other.wait.end));
            }
            continue;
        };
        // Changes that share a request count once.
        for sent_at in [other.first_tried, other.wait.end - ROUND_TRIP] {
            if own.wait.contains(&sent_at) {
                requests.insert((Ok(target), sent_at));
            }
        }
    }
    requests.len()
}

/// The part of a healthy pod's or Event's wait that the bound leaves out:
///
/// - while its own node was told to slow down for its namespace, and for 2 s more, or for as long as a
///   write there hangs in the minute after;
/// - while hanging writes fill half of a cap, unless they are all of one other workload.
fn time_that_does_not_count(work: &Work, plan: &Plan, played: &Played) -> Duration {
    let Some(own) = work.target.and_then(|target| plan.pod_of(target)) else {
        return Duration::ZERO;
    };
    let is_neighbour = |other: Pod| (other.node, other.namespace) == (own.node, own.namespace);
    let (mut pauses, mut hangs) = (Vec::new(), Vec::new());
    for &Request { at, target, met, .. } in &played.requests {
        let is_same_lane = Lane::of(Some(target)) == Lane::of(work.target);
        match (met, plan.pod_of(target).filter(|_| is_same_lane)) {
            (Some(Kind::Throttled { retry_after }), Some(pod)) if is_neighbour(pod) => {
                pauses.push(at..at + ROUND_TRIP + Duration::from_secs(retry_after.into()));
            }
            (Some(Kind::Hang), Some(pod)) => hangs.push((pod, at..at + played.longest_request)),
            _ => {}
        }
    }
    let does_not_count = |time: &Duration| {
        let is_paused = |after| pauses.iter().any(|it| (it.start..it.end + after).contains(time));
        let hanging: Vec<Pod> =
            hangs.iter().filter(|(_, during)| during.contains(time)).map(|(pod, _)| *pod).collect();
        let on_its_node = hanging.iter().filter(|pod| pod.node == own.node).count();
        let is_crowded = hanging.len() >= 32 || (plan.nodes > 1 && on_its_node >= 16);
        let is_one_other_workload = hanging
            .iter()
            .all(|pod| pod.workload == hanging[0].workload && pod.workload != own.workload);
        is_paused(BASE_WAIT)
            || (is_paused(MINUTE) && hanging.iter().any(|pod| is_neighbour(*pod)))
            || (is_crowded && !is_one_other_workload)
    };
    let moments = (0..).map(|step| work.wait.start + ROUND_TRIP * step);
    ROUND_TRIP
        * moments.take_while(|time| *time < work.wait.end).filter(does_not_count).count() as u32
}

/// In any minute, the retries that fail take a fifth of their lane's budget at most, after four for
/// each node. A server that is full may get more, since it stores writes all the while.
fn failed_retries(plan: &Plan, played: &Played, summary: &mut Summary) {
    let is_full = |at| matches!(&plan.incident, Some((Incident::FullServer { .. }, during)) if during.contains(&at));
    for lane in [Lane::Statuses, Lane::Nodes, Lane::Events] {
        let (mut has_failed, mut times) = (HashMap::new(), Vec::new());
        for request in played.requests.iter().filter(|it| Lane::of(Some(it.target)) == lane) {
            let is_retry = has_failed.insert(request.target, request.met.is_some()) == Some(true);
            if is_retry && request.met.is_some() && !is_full(request.at) {
                times.push(request.at);
            }
        }
        let in_a_minute = |(first, at): (usize, &Duration)| {
            times.partition_point(|later| *later < *at + MINUTE) - first
        };
        let most = times.iter().enumerate().map(in_a_minute).max().unwrap_or(0);
        let nodes = plan.nodes as f64;
        let budget_over_default = if lane == Lane::Nodes { 1.0 + nodes * 0.4 / 50.0 } else { 1.0 };
        let limit = FAILED_RETRIES_A_MINUTE * budget_over_default + FAILED_RETRIES_A_NODE * nodes;
        summary.at_most("failed retries in a minute", most as f64, limit, || format!("{lane:?}"));
    }
}

/// Once all trouble is over, every pod and Node is stored within 30 s, plus what the budget needs. A
/// write that hangs, or a pause that the server asked for, has to end first.
fn recovery(plan: &Plan, played: &Played, summary: &mut Summary) {
    let ends = plan.faults.iter().map(|fault| fault.during.end);
    let ends = ends.chain(plan.incident.iter().map(|(_, during)| during.end));
    let lasts_until = |request: &Request| match request.met? {
        Kind::Hang => Some(request.at + played.longest_request),
        Kind::Throttled { retry_after } => {
            Some(request.at + Duration::from_secs(retry_after.into()))
        }
        _ => None,
    };
    let healed =
        ends.chain(played.requests.iter().filter_map(lasts_until)).max().unwrap_or_default();
    for lane in [Lane::Statuses, Lane::Nodes] {
        let earlier = played.work.iter().filter(|work| work.wait.start < healed);
        let of_lane = earlier.filter(|work| work.target.is_some() && Lane::of(work.target) == lane);
        let Some(last) = of_lane.max_by_key(|work| work.wait.end) else { continue };
        let is_meanwhile = |it: &&Request| {
            Lane::of(Some(it.target)) == lane && (healed..last.wait.end).contains(&it.at)
        };
        let budget_needs =
            AT_HALF_BUDGET / 2 * played.requests.iter().filter(is_meanwhile).count() as u32;
        let beyond = length(&(healed..last.wait.end)).saturating_sub(budget_needs);
        summary.within("seconds to recover, beyond what the budget needs", beyond, RECOVERY, last);
    }
}

/// Nodes that were marked during an outage or a restart are repaired within 15 s of its end, whatever
/// their pods and Events are doing. Nodes whose lists hang can add to that.
fn recovery_of_nodes(plan: &Plan, played: &Played, summary: &mut Summary) {
    let Some((_, during)) = &plan.incident else { return };
    if plan.faults.iter().any(|fault| (fault.by, fault.kind) == (By::Node, Kind::Hang)) {
        return;
    }
    for work in &played.work {
        if let Step::Mark { node } = work.step
            && plan.is_healthy(Target::Node(node))
        {
            let wait = length(&(during.end..work.wait.end));
            summary.within("seconds until a marked Node is repaired", wait, NODE_RECOVERY, work);
        }
    }
}
