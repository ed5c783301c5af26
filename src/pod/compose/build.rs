//! Works out the status to write, from what was accepted and what the server holds.

use super::context::{Basis, Context};
use super::hold::{Outlook, is_held};
use super::merge::{Merged, merge};
use super::second_pass;
use crate::pod::admit::accepted::Accepted;
use crate::pod::admit::doubt;
use crate::pod::admit::first_pass::derive_conditions;
use crate::pod::admit::published::Extent;
use crate::pod::admit::record_probe::apply_pending_probes;
use crate::pod::kubelet::ending::{self};
use crate::pod::kubelet::gates::{self, Gates};
use crate::pod::kubelet::normalise::normalise;
use crate::pod::kubelet::{implied_conditions, implied_phase, steps};
use crate::pod::model::by_name::{Specs, Statuses};
use crate::pod::model::conditions::{self, CONTAINERS_READY, DISRUPTION_TARGET, READY};
use crate::pod::model::phase::{
    FAILED, Phase, SUCCEEDED, check_phase, is_terminal, terminal_phase,
};
use crate::pod::model::spec::Spec;
use crate::pod::model::stamps::{self, Origin, Stamp};
use crate::pod::model::{Refusal, containers};
use k8s_openapi::api::core::v1::{PodCondition, PodStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

pub(crate) struct Composed {
    /// The writer's whole part of the status, as it may be sent now.
    pub(crate) status: PodStatus,
    /// Set if the accepted status may not follow the server's. `status` has the server's values there.
    pub(crate) broken_rule: Option<Refusal>,
    /// It is a step that the server must be shown before it takes the accepted status.
    pub(crate) is_interim: bool,
    pub(crate) outlook: Outlook,
}

pub(crate) fn compose(accepted: &Accepted, pod: &Context<'_>, basis: Basis) -> Composed {
    let Merged { mut status, refusal, stand_ins, is_interim, .. } = build(accepted, pod, basis);
    let outlook = Outlook::of(&status, accepted, pod);
    if outlook.held.is_some() {
        phase_before_the_end(accepted, pod).impose(&mut status);
    }
    if !stand_ins.is_empty() {
        containers::append(&mut status, stand_ins);
        normalise(&mut status, pod.spec);
    }
    share_disruption_target(&mut status, pod.stored);
    if (accepted.published.is_some() || accepted.ended_at.is_some())
        && pod.stored.nominated_node_name.is_some()
    {
        // The scheduler leaves it behind, and the kubelet clears it. An apply does so only by "".
        status.nominated_node_name = Some(String::new());
    }
    Composed { status, broken_rule: refusal.filter(|_| !accepted.is_fallback), is_interim, outlook }
}

/// As `compose`, with a held terminal phase shown.
pub(crate) fn read_back(accepted: &Accepted, pod: &Context<'_>) -> PodStatus {
    build(accepted, pod, Basis::All).status
}

fn phase_before_the_end(accepted: &Accepted, pod: &Context<'_>) -> Phase {
    let published = accepted.published.as_ref();
    match published.map(|published| (&published.before_end, &published.extent)) {
        Some((Some(before), _)) => Phase::clone(before),
        Some((None, Extent::Whole)) => {
            Phase { phase: pod.stored.phase.clone(), ..Phase::default() }
        }
        _ => Phase::of(pod.stored),
    }
}

fn build(accepted: &Accepted, pod: &Context<'_>, basis: Basis) -> Merged {
    let mut merged = merge(accepted, pod, basis);
    let Merged { status, refusal, doubt, .. } = &mut merged;
    accepted.doubt.iter().for_each(|doubt| doubt.add_unreported(status, pod.spec));
    let (probe_stamp, readiness_is_outdated) = apply_pending_probes(accepted, status);
    let doubts = accepted.doubt.as_deref().into_iter().chain(doubt.as_ref());
    let is_doubted = doubts.fold(false, |any, doubt| doubt.apply(status, pod.spec) | any);

    if terminal_phase(status) == Some(SUCCEEDED) && hides_a_failure(accepted, pod) {
        Phase::of(pod.stored).impose(status);
    }
    if let Some(reported) = accepted.reported() {
        second_pass::derive_phase(reported, status, accepted, pod);
        second_pass::add_what_the_spec_implies(status, pod);
    }
    end(accepted, status, pod, refusal);
    match accepted.reported() {
        Some(reported) => derive_conditions(reported, status, accepted, pod.spec, None),
        None if readiness_is_outdated => implied_conditions::derive_readiness(status, pod.spec),
        None => {}
    }
    // A static pod that is finished keeps its phase, but nothing of it is ready.
    let ended_in = terminal_phase(status).or(accepted.finished.then_some(FAILED));
    if let Some(phase) = ended_in.filter(|_| has_spoken(accepted)) {
        if is_held(status, accepted, pod) && conditions::get(status, READY).is_none() {
            // Nothing else would show that this pod is on its way out.
            implied_conditions::ended(READY, phase)
                .into_iter()
                .for_each(|ready| conditions::put(status, ready));
        }
        ending::withdraw_readiness(status, phase);
    }
    if is_doubted {
        doubt::withhold_readiness(status, pod.spec);
    }
    let gates = gates::follow(status, pod.spec, pod.ownership, pod.stored, ended_in);

    if pod.is_static {
        count_generations_as_the_mirror_does(status, pod.spec);
    }
    status.reason.take_if(|text| text.is_empty());
    status.message.take_if(|text| text.is_empty());
    status.start_time = Some(start_time(accepted, pod));
    for condition in conditions::list_mut(status) {
        if let Some(origin) = origin(condition, accepted, pod, probe_stamp, gates) {
            stamps::settle(condition, origin, pod.agreed, pod.stored, pod.created, pod.now);
        }
    }
    merged
}

/// Whether a success that was accepted before the pod was read is about a run that failed.
fn hides_a_failure(accepted: &Accepted, pod: &Context<'_>) -> bool {
    let is_open = !pod.is_static && pod.binding_end().is_none();
    accepted.status().filter(|_| is_open).is_some_and(|own| {
        steps::check_failures_stand(&Specs::of(pod.spec), pod.stored, &Statuses::of(own)).is_err()
    })
}

/// Whether the agent has given a status, an end or a probe's result. Until then the server's status
/// is left as it is.
fn has_spoken(accepted: &Accepted) -> bool {
    accepted.published.is_some() || accepted.ended_at.is_some() || !accepted.probes.is_empty()
}

fn start_time(accepted: &Accepted, pod: &Context<'_>) -> Time {
    let given = accepted.published.as_ref().map(|published| published.start_time);
    let ours = || pod.tracked_at.max(pod.created.unwrap_or(pod.tracked_at));
    let first = given.filter(|start| *start != pod.tracked_at).unwrap_or_else(ours);
    pod.start_time.map(Time).or(pod.stored.start_time.clone()).unwrap_or(Time(first))
}

/// Each new mirror starts at generation 1 again.
fn count_generations_as_the_mirror_does(status: &mut PodStatus, spec: &Spec) {
    if let Some(newest) = spec.revision.and_then(|revision| revision.generation) {
        status.observed_generation = status.observed_generation.min(Some(newest));
        for condition in conditions::list_mut(status) {
            condition.observed_generation = condition.observed_generation.min(Some(newest));
        }
    }
}

/// Where a condition's transition time comes from. `None` if it is simply the server's condition.
fn origin(
    condition: &PodCondition,
    accepted: &Accepted,
    pod: &Context<'_>,
    probe: Option<Stamp>,
    gates: Gates,
) -> Option<Origin> {
    let is_ready = condition.type_ == READY;
    let stored = conditions::get(pod.stored, &condition.type_);
    let published =
        accepted.published.as_ref().and_then(|published| published.stamped(&condition.type_));
    let probe = probe.filter(|_| is_ready || condition.type_ == CONTAINERS_READY);
    let derived = |at| Origin::Derived { at, flipped: false };
    let gates_opened = gates == Gates::Open
        && condition.status == "True"
        && stored.is_none_or(|stored| stored.status != "True");

    Some(match (probe, published) {
        (None, None) if stored == Some(condition) => return None,
        // Behind a closed gate, what the containers do is no change of Ready.
        _ if is_ready && (gates == Gates::Closed || gates_opened) => derived(pod.now),
        // A failed probe between two passes is a change only if the pod is ready now.
        (Some(stamp), _) => {
            Origin::Derived { at: stamp.at, flipped: stamp.flips > 0 && condition.status == "True" }
        }
        (_, Some((given, stamp))) if conditions::value(given) == conditions::value(condition) => {
            Origin::Published(stamp)
        }
        _ => derived(accepted.ended_at.unwrap_or(pod.now)),
    })
}

/// Applies `fail`, the server's terminal phase and `finish`, each of which outranks the one before.
fn end(
    accepted: &Accepted,
    status: &mut PodStatus,
    pod: &Context<'_>,
    refusal: &mut Option<Refusal>,
) {
    if let Some(failure) = &accepted.failure {
        failure.impose(status);
    }
    let stored_end = pod.binding_end();
    if let Some(stored_end) = stored_end.filter(|end| !is_restated(end, accepted, status)) {
        let claimed = claimed_phase(accepted, status);
        // A success that was refused for its exit is the cause of the clash, and not the reverse.
        if !matches!(refusal, Some(Refusal::FailureUndone { .. })) {
            *refusal = check_phase(stored_end.phase.as_deref(), claimed).err().or(refusal.take());
        }
        // An agent that gives no ending and no whole status leaves the words as they are by now.
        let has_none = !accepted.is_whole() && (accepted.failure.is_none() || accepted.had_ended);
        let latest = Phase::of(pod.stored);
        Some(&latest)
            .filter(|it| has_none && it.phase == stored_end.phase)
            .unwrap_or(stored_end)
            .impose(status);
    }
    if pod.is_static && refusal.is_some() && is_terminal(pod.stored) && !accepted.finished {
        // Its containers are over for good, so the writer is to wait for the next mirror.
        let clash = check_phase(pod.stored.phase.as_deref(), status.phase.as_deref());
        *refusal = clash.err().or(refusal.take());
    }
    if accepted.finished {
        if !is_terminal(status) && !pod.is_static {
            // An agent that has given no phase and no exit leaves it to the stored ones.
            let is_silent = accepted.published.as_ref().is_none_or(|it| it.extent == Extent::Part);
            let implied =
                is_silent.then(|| implied_phase::outcome(pod.spec, status, true)).flatten();
            status.phase = Some(implied.unwrap_or(FAILED).to_owned());
        }
        let failures = accepted.past_failures.iter().chain(containers::all(pod.stored));
        ending::stop_containers(status, pod.spec, failures);
        ending::give_up_resizing(status);
        normalise(status, pod.spec);
    }
    if is_terminal(status) && has_spoken(accepted) {
        stored_end.cloned().unwrap_or_else(|| Phase::of(pod.stored)).explain(status);
    }
    let is_our_ending =
        stored_end.zip(accepted.failure.as_ref()).is_none_or(|(end, own)| end.agrees_with(own));
    if accepted.disrupted && is_our_ending && terminal_phase(status) == Some(FAILED) {
        let message = status.message.clone();
        let mut target =
            conditions::new(DISRUPTION_TARGET, true, Some("TerminationByKubelet"), message);
        target.observed_generation = status.observed_generation;
        conditions::put(status, target);
    }
}

/// Whether the agent's words are about the ending that the server holds, and so may replace its words.
fn is_restated(stored_end: &Phase, accepted: &Accepted, status: &PodStatus) -> bool {
    let reports_life =
        || accepted.reported().and(accepted.status()).is_some_and(|own| !is_terminal(own));
    match &accepted.failure {
        // The server may have held an ending before the agent's, which the agent had not yet seen.
        Some(own) if !accepted.had_ended => stored_end.agrees_with(own),
        _ => stored_end.phase == status.phase && !(accepted.finished && reports_life()),
    }
}

/// The phase that the agent has named, if it could clash with the server's.
fn claimed_phase<'a>(accepted: &Accepted, status: &'a PodStatus) -> Option<&'a str> {
    let given = accepted.published.as_ref();
    let is_named = accepted.failure.is_some()
        || given.is_some_and(|given| given.status.phase.is_some() && !given.carried.phase);
    // `finish` ends a live phase.
    let is_moot = accepted.finished && !is_terminal(status);
    status.phase.as_deref().filter(|_| is_named && !is_moot)
}

/// Ours goes out only with the terminal write, and never over another writer's that is True.
fn share_disruption_target(status: &mut PodStatus, stored: &PodStatus) {
    let theirs =
        conditions::get(stored, DISRUPTION_TARGET).filter(|theirs| theirs.status == "True");
    match theirs {
        // It may be ours by now, and an apply without it would then remove it.
        Some(theirs) if is_terminal(stored) => conditions::put(status, theirs.clone()),
        None if is_terminal(status) => {}
        _ => conditions::remove(status, DISRUPTION_TARGET),
    }
}
