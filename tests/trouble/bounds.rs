//! The bounds of `docs/guarantees.md`, on two plays of one plan.

use crate::plan::{Kind, Plan, Pod, ROUND_TRIP, Step};
use crate::play::{Played, Request};
use std::collections::{HashMap, HashSet};
use std::{ops::Range, time::Duration};

const SLACK: Duration = Duration::from_secs(2);
const MINUTE: Duration = Duration::from_secs(60);
const TOKEN: Duration = Duration::from_millis(20);

/// What the draws came to, for `--nocapture`.
#[derive(Debug, Default)]
pub(crate) struct Tally {
    draws: usize,
    pub(crate) healthy_changes: usize,
    pub(crate) failed_requests: usize,
    /// The draws in which the worst healthy wait grew by more than 2 s, apart from its excuses.
    draws_over_two_seconds: usize,
    worst_growth: Duration,
    worst_growth_of_a_permit: Duration,
    most_unearned_retries_a_minute: usize,
    worst_recovery_beyond_the_budget: Duration,
}

/// Returns the bounds that were broken.
pub(crate) fn check(
    plan: &Plan,
    calm: &Played,
    troubled: &Played,
    tally: &mut Tally,
) -> Vec<String> {
    tally.draws += 1;
    tally.failed_requests += troubled.requests.iter().filter(|one| one.met.is_some()).count();
    let checks = [healthy_waits, permit_waits, retries, recovery];
    checks.into_iter().filter_map(|check| check(plan, calm, troubled, tally).err()).collect()
}

fn length(times: &Range<Duration>) -> Duration {
    times.end.saturating_sub(times.start)
}

/// Retries get one grant in eight of a backlog.
fn and_a_seventh(time: Duration) -> Duration {
    time * 8 / 7
}

fn at_most<T: PartialOrd + std::fmt::Debug>(what: &str, seen: T, limit: T) -> Result<(), String> {
    if seen <= limit { Ok(()) } else { Err(format!("{what}: {seen:?}, over {limit:?}")) }
}

/// The times that the bound on a healthy pod's wait leaves out.
struct Excuses<'a> {
    plan: &'a Plan,
    /// By node and namespace, each `Retry-After` that was given.
    pauses: HashMap<(usize, usize), Vec<Range<Duration>>>,
    /// The pods that hang, each with the start of a write.
    hangs: Vec<(Pod, Duration)>,
}

impl<'a> Excuses<'a> {
    fn new(plan: &'a Plan, played: &Played) -> Self {
        let mut excuses = Self { plan, pauses: HashMap::new(), hangs: Vec::new() };
        for &Request { at, pod, met } in &played.requests {
            let pod = plan.pods[pod];
            match met {
                Some(Kind::Throttled { retry_after }) => {
                    let pause = at..at + ROUND_TRIP + Duration::from_secs(retry_after.into());
                    excuses.pauses.entry((pod.node, pod.namespace)).or_default().push(pause);
                }
                Some(Kind::Hang) => excuses.hangs.push((pod, at)),
                _ => {}
            }
        }
        excuses
    }

    fn hanging(&self, time: Duration, timeout: Duration) -> impl Iterator<Item = Pod> {
        let at_that_time = move |(_, at): &&(Pod, Duration)| (*at..*at + timeout).contains(&time);
        self.hangs.iter().filter(at_that_time).map(|(pod, _)| *pod)
    }

    /// Whether so much hangs at `time` that the thresholds cannot keep a place for this pod.
    fn is_crowded_out(&self, pod: Pod, time: Duration, timeout: Duration) -> bool {
        let hanging: Vec<_> = self.hanging(time, timeout).collect();
        let namespaces: HashSet<_> = hanging.iter().map(|other| other.namespace).collect();
        let workloads: HashSet<_> = hanging.iter().map(|other| other.workload).collect();
        let on_its_node = hanging.iter().filter(|other| other.node == pod.node).count();
        let is_much = hanging.len() >= 32 || (self.plan.nodes > 1 && on_its_node >= 16);
        let is_narrow =
            workloads.len() == 1 || (namespaces.len() == 1 && !namespaces.contains(&pod.namespace));
        is_much && (!is_narrow || workloads.contains(&pod.workload))
    }

    fn time_within(&self, pod: Pod, wait: &Range<Duration>, timeout: Duration) -> Duration {
        let pauses = self.pauses.get(&(pod.node, pod.namespace)).map_or(&[][..], Vec::as_slice);
        let moments = (0..).map(|step| wait.start + ROUND_TRIP * step);
        let excused = moments.take_while(|time| *time < wait.end).filter(|time| {
            let is_within =
                |after| pauses.iter().any(|pause| (pause.start..pause.end + after).contains(time));
            // The window is narrow at first, and lasts a minute.
            is_within(SLACK)
                || (is_within(MINUTE)
                    && self
                        .hanging(*time, timeout)
                        .any(|other| (other.node, other.namespace) == (pod.node, pod.namespace)))
                || self.is_crowded_out(pod, *time, timeout)
        });
        ROUND_TRIP * excused.count() as u32
    }
}

/// The budget's time for the changes that go ahead of step `own` only because the faults shift
/// them: those of troubled pods that are made up for, and later ones that are at least as urgent.
fn shifted_work(plan: &Plan, calm: &Played, troubled: &Played, own: usize) -> Duration {
    let Step::Change { level: own_level, .. } = plan.steps[own].1 else { return Duration::ZERO };
    let usual = &calm.waits[own];
    let shifted = plan.steps.iter().enumerate().filter_map(|(other, (made, step))| {
        let Step::Change { pod, level } = *step else { return None };
        let (usually_stored, stored) = (calm.waits[other].end, troubled.waits[other].end);
        let is_made_up = !plan.is_healthy(pod) && usually_stored < usual.start;
        let overtakes = *made > usual.start && level >= own_level && usually_stored > usual.end;
        let is_ahead = troubled.waits[own].contains(&stored);
        (is_ahead && (is_made_up || overtakes)).then_some((pod, stored))
    });
    // Changes that share a write count once.
    TOKEN * shifted.collect::<HashSet<_>>().len() as u32
}

fn healthy_waits(
    plan: &Plan,
    calm: &Played,
    troubled: &Played,
    tally: &mut Tally,
) -> Result<(), String> {
    let healthy = plan.steps.iter().enumerate().filter_map(|(number, (_, step))| match *step {
        Step::Change { pod, .. } if plan.is_healthy(pod) => Some((number, plan.pods[pod])),
        _ => None,
    });
    let mut healthy: Vec<_> = healthy.collect();
    tally.healthy_changes += healthy.len();
    let usual = healthy.iter().map(|(at, _)| length(&calm.waits[*at])).max().unwrap_or_default();
    healthy.sort_by_key(|(at, _)| std::cmp::Reverse(length(&troubled.waits[*at])));
    let excuses = Excuses::new(plan, troubled);
    let (mut worst, mut worst_unshifted) = (Duration::ZERO, Duration::ZERO);
    for (at, pod) in healthy {
        let wait = &troubled.waits[at];
        if length(wait) > worst_unshifted.max(usual) {
            let excused = excuses.time_within(pod, wait, troubled.longest_request);
            let left = length(wait).saturating_sub(excused);
            worst = worst.max(left);
            let shifted = and_a_seventh(shifted_work(plan, calm, troubled, at));
            worst_unshifted = worst_unshifted.max(left.saturating_sub(shifted));
        }
    }
    tally.worst_growth = tally.worst_growth.max(worst.saturating_sub(usual));
    tally.draws_over_two_seconds += usize::from(worst > usual + SLACK);
    at_most("the worst wait of a healthy pod", worst_unshifted, and_a_seventh(usual + SLACK))
}

fn permit_waits(
    plan: &Plan,
    calm: &Played,
    troubled: &Played,
    tally: &mut Tally,
) -> Result<(), String> {
    let permits =
        (0..plan.steps.len()).filter(|at| matches!(plan.steps[*at].1, Step::Permit { .. }));
    let growth = |at: usize| length(&troubled.waits[at]).saturating_sub(length(&calm.waits[at]));
    let worst = permits.map(growth).max().unwrap_or_default();
    tally.worst_growth_of_a_permit = tally.worst_growth_of_a_permit.max(worst);
    at_most("the growth of a permit's wait", worst, SLACK)
}

/// In each minute, the retries less those that their node had in hand or that successes earned.
fn retries(plan: &Plan, _: &Played, troubled: &Played, tally: &mut Tally) -> Result<(), String> {
    // In tenths of a retry.
    let (mut failing, mut in_hand, mut shared) = (HashSet::new(), vec![40; plan.nodes], 0);
    let mut unearned = Vec::new();
    for &Request { at, pod, met } in &troubled.requests {
        let is_retry = if met.is_some() { !failing.insert(pod) } else { failing.remove(&pod) };
        let in_hand = &mut in_hand[plan.pods[pod].node];
        match is_retry {
            true if *in_hand >= 10 => *in_hand -= 10,
            true if shared >= 10 => shared -= 10,
            true => unearned.push(at),
            false => {}
        }
        match met {
            None if is_retry => (*in_hand, shared) = (*in_hand + 20, shared + 20),
            None if *in_hand < 40 => *in_hand += 1,
            _ => {}
        }
    }
    let in_a_minute = |(first, at): (usize, &Duration)| {
        unearned.partition_point(|later| *later < *at + MINUTE) - first
    };
    let most = unearned.iter().enumerate().map(in_a_minute).max().unwrap_or(0);
    tally.most_unearned_retries_a_minute = tally.most_unearned_retries_a_minute.max(most);
    // A success counts here from when it is sent, which can move a few across the minute's edge.
    at_most("unearned retries in a minute", most, 300 + 3)
}

/// Of the changes that were made before the last fault ended.
fn recovery(plan: &Plan, _: &Played, troubled: &Played, tally: &mut Tally) -> Result<(), String> {
    let healed = plan.faults.iter().map(|fault| fault.during.end).max().unwrap_or_default();
    let earlier = troubled.waits.iter().filter(|wait| wait.start < healed);
    let stored = earlier.map(|wait| wait.end).max().unwrap_or_default();
    let requests = troubled.requests.iter().filter(|one| (healed..stored).contains(&one.at));
    // A write that hangs is not dropped when its fault ends.
    let hung = troubled.requests.iter().rfind(|one| one.met == Some(Kind::Hang));
    let hanging =
        hung.map_or(Duration::ZERO, |one| length(&(healed..one.at + troubled.longest_request)));
    let beyond = length(&(healed..stored)).saturating_sub(TOKEN * requests.count() as u32);
    tally.worst_recovery_beyond_the_budget = tally.worst_recovery_beyond_the_budget.max(beyond);
    at_most("the recovery, less what the budget needs", beyond, Duration::from_secs(30) + hanging)
}
