//! Merges the desired status with the observed one, to give the status to write.
//!
//! Little is left to do here, since the desired status is derived in full whenever the agent
//! changes it. The merge adds what only the server's copy can tell: the readiness gates, other
//! owners' fields and the transition times.
//!
//! The desired status begins as a copy of the stored status, which is called its *seed*. Another
//! client, or a late write of an earlier agent, can change the stored status after that. The merge
//! also guards against such changes.
//!
//! A *mirror* is the pod on the server that receives a static pod's status.

use crate::pod::desired::{DesiredStatus, Notes, PodContext, withhold_readiness};
use crate::pod::kubelet::ending::PendingTermination;
use crate::pod::kubelet::gates::{self, Gates};
use crate::pod::kubelet::{normalise, runs, steps};
use crate::pod::model::conditions::{self, DISRUPTION_TARGET, READINESS, READY};
use crate::pod::model::containers::{
    self, Statuses, has_run, has_unknown_exit, is_running, terminated,
};
use crate::pod::model::ownership::SHARED;
use crate::pod::model::phase::{FAILED, SUCCEEDED, check_phase, is_terminal, terminal_phase};
use crate::pod::model::spec::{ContainerKind, Specs};
use crate::pod::model::transitions::{self, KnownTimes, Transition};
use crate::pod::model::{Phase, Refusal};
use k8s_openapi::api::core::v1::{ContainerStatus, PodStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

/// The transition times and the `startTime` that the server had when it last held the desired
/// status.
#[derive(Clone, Debug, Default)]
pub(crate) struct SyncedTimes {
    transitions: Box<[Transition]>,
    start_time: Option<Time>,
}

pub(crate) struct Merged {
    /// The writer's whole part of the status, as it may be sent now.
    pub(crate) status: PodStatus,
    /// Set if the server's status rules out a part of the desired status. `status` has the server's
    /// values for that part.
    pub(crate) refusal: Option<Refusal>,
    /// Whether `status` is an intermediate step that the server must see before it accepts the
    /// desired status.
    pub(crate) is_interim: bool,
    pub(crate) termination: PendingTermination,
    /// The times to remember once `status` is stored.
    pub(crate) times: SyncedTimes,
}

pub(crate) fn merge(
    desired: DesiredStatus,
    stored: &PodStatus,
    synced: &SyncedTimes,
    pod: &PodContext<'_>,
) -> Merged {
    let (is_untouched, is_reported) = (desired.is_untouched(), desired.is_reported());
    let was_ended_by_server = desired.was_ended_by_server();
    let late_refusal = desired.late_refusal().cloned();
    let DesiredStatus { mut status, notes, .. } = desired;

    let guarded = guard_containers(&mut status, &notes, is_reported, stored, pod);
    let mut refusal = late_refusal.or(guarded.refusal);
    if pod.is_static && refusal.is_some() && is_terminal(stored) && !notes.is_finished {
        // The mirror has a terminal phase, so its containers cannot run again. The status must wait
        // for the next mirror.
        refusal = check_phase(stored.phase.as_deref(), status.phase.as_deref()).err().or(refusal);
    }
    keep_stored_fields(&mut status, stored);
    if notes.has_only_stored_readiness() && !is_terminal(&status) {
        // Our Ready is only a copy from the seed. If the node controller has made the pod unready
        // since, keep that until the agent itself says that the pod is ready.
        for theirs in READINESS.iter().filter_map(|type_| conditions::get(stored, type_)) {
            if !gates::holds_but_for_gates(theirs) {
                conditions::put(&mut status, theirs.clone());
            }
        }
    }
    if is_terminal(&status) && status.phase == stored.phase {
        if was_ended_by_server {
            Phase::of(stored).impose(&mut status);
        } else {
            pod.stored_end.cloned().unwrap_or_else(|| Phase::of(stored)).fill_in_text(&mut status);
        }
    }
    let gates = gates::follow(&mut status, pod.spec, pod.ownership, stored);

    let may_hold = !notes.is_finished && pod.stored_end.is_none() && !is_terminal(stored);
    let termination = PendingTermination::of(&status, pod.spec, may_hold, pod.is_deleting);
    if termination.held.is_some() {
        notes.live_phase.as_deref().cloned().unwrap_or_default().impose(&mut status);
        status.phase = status.phase.take().or_else(|| stored.phase.clone());
    }
    replace_containers(&mut status, guarded.substitutes, pod);
    if !is_untouched && is_terminal(&status) {
        show_the_pods_reason(&mut status, stored, notes.is_finished);
    }
    share_disruption_target(&mut status, stored);
    if !is_untouched && stored.nominated_node_name.is_some() {
        // Kubernetes' scheduler leaves `nominatedNodeName` set, and the kubelet clears it. An apply
        // can clear the field only by sending "".
        status.nominated_node_name = Some(String::new());
    }
    if pod.is_static {
        limit_generations(&mut status, pod.spec.generation);
    }

    let first_start = synced.start_time.clone().or_else(|| stored.start_time.clone());
    status.start_time =
        first_start.or(status.start_time.take()).or_else(|| Some(pod.default_start_time()));
    let transitions = settle_transitions(&mut status, stored, synced, gates, is_untouched, pod);
    let times = SyncedTimes { transitions, start_time: status.start_time.clone() };
    Merged { status, refusal, is_interim: guarded.is_interim, termination, times }
}

/// What `guard_containers` found.
#[derive(Default)]
struct Guarded {
    refusal: Option<Refusal>,
    /// The statuses to write for containers whose true status the server would not accept now. The
    /// phase and the conditions are still derived from the true status.
    substitutes: Vec<(ContainerKind, ContainerStatus)>,
    is_interim: bool,
}

/// Puts a container's stored status into `status` if `status` lacks that container, or if the
/// change from the stored status to ours is not allowed.
fn guard_containers(
    status: &mut PodStatus,
    notes: &Notes,
    is_reported: bool,
    stored: &PodStatus,
    pod: &PodContext<'_>,
) -> Guarded {
    let (specs, ours) = (Specs::of(pod.spec), Statuses::of(status));
    let mut guarded = Guarded::default();
    let mut kept = Vec::new();
    let (mut is_unready, mut hides_a_failure) = (false, false);
    for (kind, old) in containers::all(stored) {
        let Some(new) = ours.get(kind, &old.name) else {
            if specs.get(kind, &old.name).is_some() {
                kept.push((kind, old.clone()));
            }
            continue;
        };
        let note = notes.containers.get(&new.name);
        let is_from_agent = note.is_some_and(|note| note.is_from_agent);
        if !is_from_agent && !pod.is_static && old != new && is_ahead_of(old, new) {
            is_unready |= !old.ready && specs.decides_readiness(kind, &old.name);
            kept.push((kind, old.clone()));
            continue;
        }
        let Err(why) = steps::check(&specs, kind, old, new) else { continue };
        let is_revival = matches!(why, Refusal::ContainerRevived { .. });
        if pod.is_static && !is_revival {
            // The failure on the mirror might date from before the static pod last started again,
            // so it does not rule out the new status.
            continue;
        }
        let past_failure = note.and_then(|note| note.past_failure.as_deref());
        if let Some(failure) = steps::failure_between(&specs, kind, old, new, past_failure) {
            guarded.substitutes.push((kind, failure));
            guarded.is_interim = true;
        } else if is_reported && steps::is_init_rerun(kind, old, new) {
            guarded.substitutes.push((kind, old.clone()));
        } else {
            // Report a refusal only for a status that the agent gave, and not for a status that
            // `finish` derived.
            let is_from_finish = has_unknown_exit(new) || (notes.is_finished && is_revival);
            if is_from_agent && !is_from_finish {
                guarded.refusal.get_or_insert(why);
            }
            is_unready |= is_running(new) && specs.decides_readiness(kind, &new.name);
            hides_a_failure |= !is_revival && !is_from_finish;
            kept.push((kind, runs::ended_as_stored(new, old)));
        }
    }
    replace_containers(status, kept, pod);
    if hides_a_failure && terminal_phase(status) == Some(SUCCEEDED) && pod.stored_end.is_none() {
        Phase::of(stored).impose(status);
        if notes.is_finished {
            status.phase = Some(FAILED.to_owned());
        }
    }
    if is_unready {
        withhold_readiness(status, pod.spec);
    }
    guarded
}

/// Whether the `stored` container has got further than the `seeded` container, which comes from the
/// seed and not from the agent. This happens when a write of the previous agent process is stored
/// late.
fn is_ahead_of(stored: &ContainerStatus, seeded: &ContainerStatus) -> bool {
    let has_exited_since =
        terminated(stored).is_some() && (is_running(seeded) || has_unknown_exit(seeded));
    stored.restart_count > seeded.restart_count
        || (stored.restart_count == seeded.restart_count
            && (has_exited_since || (has_run(stored) && !has_run(seeded))))
}

/// Puts `containers` into `status`, in place of any containers with the same names.
pub(super) fn replace_containers(
    status: &mut PodStatus,
    containers: Vec<(ContainerKind, ContainerStatus)>,
    pod: &PodContext<'_>,
) {
    if !containers.is_empty() {
        containers::append(status, containers);
        normalise::normalise(status, pod.spec);
    }
}

/// Copies into `status` the fields that keep their stored value until the agent gives a value. An
/// apply would remove them if they were left out.
fn keep_stored_fields(status: &mut PodStatus, stored: &PodStatus) {
    if status.phase.is_none() {
        status.phase.clone_from(&stored.phase);
    }
    status.observed_generation = status.observed_generation.max(stored.observed_generation);
    if status.pod_ip.is_none() && status.pod_ips.is_none() {
        status.pod_ip.clone_from(&stored.pod_ip);
        status.pod_ips.clone_from(&stored.pod_ips);
    }
    if status.host_ip.is_none() && status.host_ips.is_none() {
        status.host_ip.clone_from(&stored.host_ip);
        status.host_ips.clone_from(&stored.host_ips);
    }
    k8s_openapi::k8s_if_ge_1_37! {
        if status.volume_health.is_none() {
            status.volume_health.clone_from(&stored.volume_health);
        }
    }
    conditions::copy_missing(status, stored, SHARED);
    conditions::keep_generations(status, stored);
}

/// Copies the reason of a pod that has ended to its waiting containers. `kubectl get pods` shows a
/// container's reason in place of the pod's reason, so ContainerCreating would hide for good why
/// the pod ended. If the pod has no reason, a container's reason is cleared if it says only that
/// the container is about to start.
///
/// The copy is made only after the agent calls `finish`, which is when the kubelet replaces the
/// state of such a container. A restarted agent might not have called `finish` again yet. So a
/// container that is already stored with the pod's reason keeps that reason.
fn show_the_pods_reason(status: &mut PodStatus, stored: &PodStatus, is_finished: bool) {
    let reason = status.reason.clone().map(normalise::cut_reason);
    let earlier = Statuses::of(stored);
    for (kind, container) in containers::all_mut(status) {
        let stored_wait = earlier.get(kind, &container.name).and_then(containers::waiting);
        let is_stored_so = is_terminal(stored) && stored_wait.is_some_and(|it| it.reason == reason);
        if let Some(waiting) = container.state.as_mut().and_then(|state| state.waiting.as_mut())
            && (is_finished || is_stored_so)
            && (reason.is_some() || containers::is_about_to_start(waiting))
        {
            waiting.reason.clone_from(&reason);
        }
    }
}

/// Decides which DisruptionTarget condition to send. Ours is sent only with a terminal phase, and
/// never replaces a stored DisruptionTarget that is True.
pub(super) fn share_disruption_target(status: &mut PodStatus, stored: &PodStatus) {
    let theirs =
        conditions::get(stored, DISRUPTION_TARGET).filter(|theirs| theirs.status == "True");
    match theirs {
        // We may own the stored condition by now, and an apply without it would remove it.
        Some(theirs) if is_terminal(stored) => conditions::put(status, theirs.clone()),
        None if is_terminal(status) => {}
        _ => conditions::remove(status, DISRUPTION_TARGET),
    }
}

/// Caps each `observedGeneration` at `mirrors`, the generation of the mirror. Each new mirror of a
/// static pod starts at generation 1 again.
fn limit_generations(status: &mut PodStatus, mirrors: Option<i64>) {
    if mirrors.is_some() {
        status.observed_generation = status.observed_generation.min(mirrors);
        for condition in conditions::list_mut(status) {
            condition.observed_generation = condition.observed_generation.min(mirrors);
        }
    }
}

fn settle_transitions(
    status: &mut PodStatus,
    stored: &PodStatus,
    synced: &SyncedTimes,
    gates: Gates,
    is_untouched: bool,
    pod: &PodContext<'_>,
) -> Box<[Transition]> {
    let known = KnownTimes {
        last_synced: &synced.transitions,
        stored,
        created: pod.created,
        now: (pod.now)(),
    };
    let gates_have_just_opened = gates == Gates::Open
        && conditions::is_true(status, READY)
        && !conditions::is_true(stored, READY);
    let mut transitions = Vec::with_capacity(conditions::list(status).len());
    for condition in conditions::list_mut(status) {
        let on_server = conditions::get(stored, &condition.type_);
        let is_the_servers = on_server.is_some_and(|theirs| {
            theirs.last_transition_time.is_none()
                && theirs.status == condition.status
                && condition.last_transition_time.is_none()
        });
        if is_the_servers {
            // The stored condition has the same status and no transition time. Adding a time would
            // cost a write that nobody asked for.
            continue;
        }
        // While a readiness gate is closed, Ready stays False whatever the containers do. So the
        // gates, and not the containers, decide the time of Ready's transition.
        let gates_decide =
            condition.type_ == READY && (gates == Gates::Closed || gates_have_just_opened);
        transitions.push(transitions::settle(condition, !gates_decide && !is_untouched, &known));
    }
    transitions.into()
}
