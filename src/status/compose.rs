//! Works out the status to write, from what was accepted and what the server holds.

use super::accepted::Accepted;
use super::admit::check_phase;
use super::carry::{Carried, carry_fields, drop_carried};
use super::conditions::{self, CONTAINERS_READY, READY};
use super::containers::{self, check_step, find, terminated};
use super::ending::{self, FAILED, Phase, is_terminal};
use super::normalise::normalise;
use super::ownership::DISRUPTION_TARGET;
use super::probe::{ProbeKind, derive_readiness};
use super::spec::Spec;
use super::stamps::{self, Origin, Stamp, Transition};
use super::{Ownership, Refusal};
use k8s_openapi::api::core::v1::{PodCondition, PodStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use std::sync::Arc;

/// What composing knows of the pod.
pub(crate) struct Context<'a> {
    pub(crate) spec: &'a Spec,
    pub(crate) ownership: &'a Ownership,
    pub(crate) stored: &'a PodStatus,
    /// The first terminal phase seen on the server.
    pub(crate) stored_end: Option<&'a Phase>,
    pub(crate) agreed: &'a [Transition],
    /// As last agreed with the server.
    pub(crate) start_time: Option<Timestamp>,
    pub(crate) created: Option<Timestamp>,
    pub(crate) tracked_at: Timestamp,
    pub(crate) now: Timestamp,
    pub(crate) is_static: bool,
}

/// How much of the published status to use. The later ones let a new status, a failure or a
/// finish land when the server refuses something that came before it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Basis {
    All,
    LastPublishAlone,
    PhaseAndExits,
    PhaseAlone,
}

impl Basis {
    /// The ones worth trying, best first.
    pub(crate) fn for_(accepted: &Accepted) -> impl Iterator<Item = Self> + use<> {
        let published = accepted.published.as_ref();
        let carries = published.is_some_and(|published| published.carried != Carried::default());
        let ended = published.is_some() && accepted.ended_at.is_some();
        let all = [
            (Self::All, true),
            (Self::LastPublishAlone, carries),
            (Self::PhaseAndExits, ended),
            (Self::PhaseAlone, ended),
        ];
        all.into_iter().filter_map(|(basis, worth_trying)| worth_trying.then_some(basis))
    }
}

/// The writer's whole part of the status, as it may be sent now. Where the accepted status clashes
/// with the server's, the server's story stands, and the broken rule is returned too.
pub(crate) fn compose(
    accepted: &Accepted,
    pod: &Context<'_>,
    basis: Basis,
) -> (PodStatus, Option<Refusal>) {
    let (mut status, refusal) = build(accepted, pod, basis);
    if is_terminal(&status)
        && pod.stored_end.is_none()
        && !accepted.finished
        && ending::has_running_container(&status)
    {
        let before = match &accepted.published {
            None => Phase::of(pod.stored),
            Some(published) => {
                let as_stored = || Phase { phase: pod.stored.phase.clone(), ..Phase::default() };
                published.before_end.as_deref().cloned().unwrap_or_else(as_stored)
            }
        };
        before.impose(&mut status);
    }
    share_disruption_target(&mut status, pod.stored);
    (status, refusal)
}

/// As `compose`, with a held terminal phase shown.
pub(crate) fn read_back(accepted: &Accepted, pod: &Context<'_>) -> PodStatus {
    build(accepted, pod, Basis::All).0
}

fn build(accepted: &Accepted, pod: &Context<'_>, basis: Basis) -> (PodStatus, Option<Refusal>) {
    let mut refusal = None;
    let mut status = merge(accepted, pod, basis, &mut refusal);
    let (probe_stamp, readiness_is_outdated) = apply_probes(accepted, &mut status);
    end(accepted, &mut status, pod, &mut refusal);
    if readiness_is_outdated {
        derive_readiness(&mut status, pod.spec);
    }
    let gates = follow_gates(&mut status, pod, accepted.finished);

    let start = accepted.published.as_ref().map(|published| published.start_time);
    let ours = || pod.tracked_at.max(pod.created.unwrap_or(pod.tracked_at));
    let start = start.filter(|start| *start != pod.tracked_at).unwrap_or_else(ours);
    status.start_time =
        pod.start_time.map(Time).or(pod.stored.start_time.clone()).or(Some(Time(start)));

    for condition in status.conditions.iter_mut().flatten() {
        if let Some(origin) = origin(condition, accepted, pod, probe_stamp, gates) {
            stamps::settle(condition, origin, pod.agreed, pod.stored, pod.created);
        }
    }
    (status, refusal)
}

/// `None` for a condition that is simply the server's.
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
        (_, Some((given, stamp))) if given.status == condition.status => Origin::Published(stamp),
        _ => derived(accepted.ended_at.unwrap_or(pod.now)),
    })
}

/// The published status over the server's, or the server's alone.
fn merge(
    accepted: &Accepted,
    pod: &Context<'_>,
    basis: Basis,
    refusal: &mut Option<Refusal>,
) -> PodStatus {
    let baseline = || {
        let mut status = pod.stored.clone();
        pod.ownership.keep_sendable(&mut status);
        status
    };
    let Some(published) = &accepted.published else {
        return baseline();
    };
    let mut status = match basis {
        Basis::All | Basis::LastPublishAlone => PodStatus::clone(&published.status),
        Basis::PhaseAndExits | Basis::PhaseAlone => baseline(),
    };
    match basis {
        Basis::All => {}
        Basis::LastPublishAlone => drop_carried(&mut status, &published.carried),
        Basis::PhaseAndExits | Basis::PhaseAlone => {
            if is_terminal(&published.status) {
                Phase::of(&published.status).impose(&mut status);
            }
            let exits =
                containers::all(&published.status).filter(|(_, found)| terminated(found).is_some());
            for (kind, exit) in exits.filter(|_| basis == Basis::PhaseAndExits) {
                containers::put(&mut status, kind, exit.clone());
            }
        }
    }

    for (kind, stored) in containers::all(pod.stored) {
        let keep_stored = match find(&status, kind, &stored.name) {
            None => pod.spec.position(kind, &stored.name).is_some(),
            Some(ours) => check_step(pod.spec, kind, stored, ours).is_err_and(|broken| {
                // `finish` ends a container that still runs, so that is no revival.
                let is_moot =
                    accepted.finished && matches!(broken, Refusal::ContainerRevived { .. });
                if !is_moot && !published.carried.containers.contains(&stored.name) {
                    refusal.get_or_insert(broken);
                }
                true
            }),
        };
        if keep_stored {
            containers::put(&mut status, kind, stored.clone());
        }
    }
    let mut status = Arc::new(status);
    carry_fields(pod.stored, &mut status, &mut Carried::default());
    let mut status = Arc::unwrap_or_clone(status);
    normalise(&mut status, pod.spec);
    status
}

/// Applies the probes that waited for the server's containers. Returns the stamp for readiness,
/// and whether its conditions must be derived again.
fn apply_probes(accepted: &Accepted, status: &mut PodStatus) -> (Option<Stamp>, bool) {
    let (mut stamp, mut changed) = (None, false);
    for pending in &accepted.probes {
        if containers::all(status).any(|(_, container)| pending.probe.finds(container)) {
            let changes = pending.probe.apply(status);
            if pending.probe.kind == ProbeKind::Readiness && pending.decides_conditions {
                (stamp, changed) = (Some(pending.stamp), changed | changes);
            }
        }
    }
    // Published conditions predate such a probe, or were derived without the server's containers.
    let outdated =
        accepted.published.as_ref().is_some_and(|published| stamp.is_some() || published.probed);
    (stamp, changed || outdated)
}

fn end(
    accepted: &Accepted,
    status: &mut PodStatus,
    pod: &Context<'_>,
    refusal: &mut Option<Refusal>,
) {
    if let Some(failure) = &accepted.failure {
        failure.impose(status);
    }
    if let Some(stored_end) = pod.stored_end.filter(|end| end.phase != status.phase) {
        // `finish` ends a live phase, so that does not clash with the server's.
        let is_moot = accepted.finished && !is_terminal(status);
        let said = accepted.failure.is_some()
            || accepted
                .published
                .as_ref()
                .is_some_and(|given| given.status.phase.is_some() && !given.carried.phase);
        if let Err(broken) = check_phase(
            stored_end.phase.as_deref(),
            status.phase.as_deref().filter(|_| said && !is_moot),
        ) {
            *refusal = Some(broken);
        }
        stored_end.impose(status);
    }
    if accepted.finished {
        if !is_terminal(status) && !pod.is_static {
            status.phase = Some(FAILED.to_owned());
        }
        ending::stop_containers(status, pod.spec);
        normalise(status, pod.spec);
    }
    if accepted.published.is_some() || accepted.ended_at.is_some() || !accepted.probes.is_empty() {
        // A static pod that is finished keeps its phase, but nothing of it is ready.
        let phase = status.phase.clone().filter(|_| is_terminal(status));
        if let Some(phase) = phase.as_deref().or(accepted.finished.then_some(FAILED)) {
            ending::withdraw_readiness(status, phase);
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Gates {
    None,
    Open,
    Closed,
}

/// Lets the readiness gates decide Ready.
fn follow_gates(status: &mut PodStatus, pod: &Context<'_>, finished: bool) -> Gates {
    let gates = &pod.spec.readiness_gates;
    let Some(mut ready) = conditions::get(status, READY).filter(|_| !gates.is_empty()).cloned()
    else {
        return Gates::None;
    };
    if let Some(open) = conditions::ready_with_open_gates(pod.spec, status) {
        conditions::restate(&mut ready, open);
    }
    // An open gate must not make an ended pod ready, and a finished static pod keeps its phase.
    let phase = status.phase.as_deref().filter(|_| is_terminal(status));
    if let Some(phase) = phase.or(finished.then_some(FAILED))
        && let Some(ended) = conditions::ended(READY, phase)
        && (ready.status == "True" || conditions::get(status, READY) != Some(&ready))
    {
        conditions::restate(&mut ready, ended);
    }
    // A gate that this writer owns goes out in the same write.
    let is_open = |gate: &str| {
        conditions::is_true(if pod.ownership.owns(gate) { status } else { pod.stored }, gate)
    };
    conditions::close_gates(&mut ready, pod.spec, is_open);
    let all_open = gates.iter().all(|gate| is_open(&gate.condition_type));
    conditions::put(status, ready);
    if all_open { Gates::Open } else { Gates::Closed }
}

/// Ours goes out only with the terminal write, and never over another writer's that is True.
fn share_disruption_target(status: &mut PodStatus, stored: &PodStatus) {
    let theirs =
        conditions::get(stored, DISRUPTION_TARGET).filter(|theirs| theirs.status == "True");
    match theirs {
        // It may be ours by now, and an apply without it would then remove it.
        Some(theirs) if is_terminal(stored) => conditions::put(status, theirs.clone()),
        None if is_terminal(status) => {}
        _ => status
            .conditions
            .iter_mut()
            .for_each(|all| all.retain(|found| found.type_ != DISRUPTION_TARGET)),
    }
}
