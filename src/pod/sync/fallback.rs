//! Chooses what to write: all of the status, or less of it if the server has refused that.
//!
//! Fields that the server has named as invalid are always left out (see `omissions`). If the server
//! still refuses the status, each smaller [`Extent`] is tried in turn, as a *fallback*.
//!
//! A refusal is of one of two kinds. An *invalid* status fails validation, and would fail again. A
//! *denied* status was turned away by a webhook or a policy, and might be accepted later.

use super::cache::PodSnapshot;
use super::inputs::Inputs;
use super::merge::{Merged, merge, replace_containers, share_disruption_target};
use super::omissions::{LeftOut, Omissions};
use super::pending_write::{Comparable, Extent, PendingWrite};
use super::sync_state::SyncState;
use crate::object::{Grounds, Refusals};
use crate::pod::desired::{PodContext, withhold_readiness};
use crate::pod::kubelet::normalise::{cut_message, cut_reason};
use crate::pod::model::Refusal;
use crate::pod::model::conditions::{self, DISRUPTION_TARGET, READINESS};
use crate::pod::model::containers::{self, Statuses, is_running, is_stopped, terminated};
use crate::pod::model::phase::is_terminal;
use crate::pod::model::spec::Specs;
use k8s_openapi::api::core::v1::{ContainerState, ContainerStatus, PodStatus};
use k8s_openapi::jiff::Timestamp;

/// Returns the fullest status that the server has not refused. If the server has refused every
/// fallback too, this returns the refusal of the whole status. A forced write, which the agent
/// asked for whatever the server holds, ignores earlier refusals.
pub(super) fn best_write(
    snapshot: &PodSnapshot,
    stored: PodStatus,
    state: &SyncState,
    is_forced: bool,
    inputs: &Inputs<'_>,
) -> Result<Box<PendingWrite>, Refusal> {
    let now = || inputs.wall;
    let pod = snapshot.context(inputs.pod, &inputs.options.ownership, &now);
    let desired = inputs.desired.unpack(&pod);
    let only_ends = desired.notes.only_ends;
    // A static pod's status is written to its mirror pod. The server validates the status against
    // the mirror's spec, which can differ from the spec in the manifest.
    let pod = match &snapshot.observed {
        Some(mirror) if pod.is_static => PodContext { spec: &mirror.spec, ..pod },
        _ => pod,
    };
    let Merged { status, refusal: ruled_out, is_interim, termination, times } =
        merge(desired, &stored, &state.last_synced.times, &pod);

    let nothing = (Refusals::default(), Omissions::default());
    let (refusals, omissions) =
        if is_forced { (&nothing.0, &nothing.1) } else { (&state.refusals, &state.omissions) };
    let mut candidates =
        Candidates { refusals, omissions, stored: &stored, inputs, is_denied: false };
    let (all, left_out) = candidates.candidate(status, false);
    let (extent, wanted, left_out, refusal) = match candidates.refusal_of(&all) {
        None => (Extent::All, all, left_out, ruled_out),
        Some(refusal) => match candidates.fall_back(&all.typed, left_out, &pod) {
            Some((extent, wanted, left_out)) => (extent, wanted, left_out, Some(refusal)),
            None => return Err(refusal),
        },
    };

    let LeftOut { fields: left_out, why } = left_out;
    let mut refusal = refusal.or(why);
    if let Some(Refusal::ByServer { left_out: names, .. }) = &mut refusal {
        *names = left_out.iter().map(ToString::to_string).collect();
    }
    let replaces_a_denied_write = candidates.is_denied;
    let has_the_end =
        extent != Extent::UnreadyOnly && (extent != Extent::BadNews || is_terminal(&wanted.typed));
    Ok(Box::new(PendingWrite {
        stored: wanted.counterpart_in(stored, pod.ownership),
        wanted,
        extent,
        refusal,
        left_out,
        replaces_a_denied_write,
        is_interim: is_interim && extent.is_nearly_all(),
        only_has_to_end: only_ends && has_the_end,
        termination,
        times,
    }))
}

/// Builds the statuses that could be written, and looks up whether the server has refused each.
struct Candidates<'a> {
    refusals: &'a Refusals<Refusal>,
    omissions: &'a Omissions,
    stored: &'a PodStatus,
    inputs: &'a Inputs<'a>,
    /// Whether a webhook or a policy has denied one of the candidates so far.
    is_denied: bool,
}

impl Candidates<'_> {
    fn candidate(&self, mut status: PodStatus, drops_details: bool) -> (Comparable, LeftOut) {
        let left_out = self.omissions.apply(&mut status, self.stored, drops_details);
        (Comparable::new(status, self.inputs.unknown_fields.clone()), left_out)
    }

    fn refusal_of(&mut self, candidate: &Comparable) -> Option<Refusal> {
        let refused = self.refusals.of(|| candidate.digest())?;
        if refused.grounds == Grounds::DeniedAsFallback && !self.is_denied {
            // This status was denied when we sent it as a fallback. The agent has now asked for
            // it, so try it again.
            return None;
        }
        self.is_denied |= refused.grounds != Grounds::Invalid;
        Some(refused.why.clone())
    }

    /// The first fallback that the server has not refused. `all` lacks the fields in `left_out`.
    fn fall_back(
        &mut self,
        all: &PodStatus,
        left_out: LeftOut,
        pod: &PodContext<'_>,
    ) -> Option<(Extent, Comparable, LeftOut)> {
        // A denial may end at any moment, and is no sign that the details are at fault.
        if !self.is_denied {
            let (wanted, details) = self.candidate(all.clone(), true);
            if self.refusal_of(&wanted).is_none() {
                let fields = [left_out.fields, details.fields].concat();
                return Some((Extent::WithoutDetails, wanted, LeftOut { fields, why: None }));
            }
        }
        for extent in [Extent::BadNews, Extent::UnreadyOnly] {
            let status = bad_news(all, self.stored, extent == Extent::BadNews, pod);
            let wanted = Comparable::new(status, self.inputs.unknown_fields.clone());
            if self.refusal_of(&wanted).is_none() {
                return Some((extent, wanted, LeftOut::default()));
            }
        }
        None
    }
}

/// The stored status with the bad news of `wanted` added. That is any loss of readiness and, if
/// `with_endings` is set, the containers' exits and a terminal phase. As little else as possible is
/// taken from `wanted`, since any other field might be what the server refuses.
fn bad_news(
    wanted: &PodStatus,
    stored: &PodStatus,
    with_endings: bool,
    pod: &PodContext<'_>,
) -> PodStatus {
    let mut status = stored.clone();
    pod.ownership.keep_sendable(&mut status);
    let ends = with_endings && is_terminal(wanted);
    if ends {
        status.phase.clone_from(&wanted.phase);
        status.reason = wanted.reason.clone().map(cut_reason);
        status.message = wanted.message.clone().map(cut_message);
        status.start_time.clone_from(&wanted.start_time);
        if let Some(target) = conditions::get(wanted, DISRUPTION_TARGET) {
            conditions::put(&mut status, target.clone());
        }
    }
    share_disruption_target(&mut status, stored);

    let (specs, earlier) = (Specs::of(pod.spec), Statuses::of(stored));
    let (mut changed, mut one_turns_unready) = (Vec::new(), false);
    for (kind, new) in containers::all(wanted) {
        let old = earlier.get(kind, &new.name);
        let decides_readiness = specs.decides_readiness(kind, &new.name);
        let is_unready = !new.ready || (decides_readiness && is_stopped(new));
        let turns_unready = is_unready && old.is_some_and(|old| old.ready);
        one_turns_unready |= turns_unready && decides_readiness;
        // A pod that has ended must not show a stopped container as still running.
        let stops_with_the_pod = ends && is_stopped(new) && old.is_some_and(is_running);
        if (with_endings && terminated(new).is_some()) || stops_with_the_pod {
            changed.push((kind, with_state_of(new, old)));
        } else if let Some(old) = old.filter(|_| turns_unready) {
            changed.push((kind, ContainerStatus { ready: false, ..old.clone() }));
        }
    }
    replace_containers(&mut status, changed, pod);

    for type_ in READINESS {
        if let Some(new) = conditions::get(wanted, type_).filter(|new| new.status != "True")
            && let Some(old) = conditions::get_mut(&mut status, type_)
            && (old.status == "True" || ends)
        {
            old.status.clone_from(&new.status);
            old.reason = new.reason.clone().map(cut_reason);
            old.message = new.message.clone().map(cut_message);
            old.last_transition_time.clone_from(&new.last_transition_time);
        }
    }
    let claims_readiness = READINESS.iter().any(|type_| conditions::is_true(&status, type_));
    if claims_readiness && (one_turns_unready || ends) {
        withhold_readiness(&mut status, pod.spec);
        for condition in conditions::list_mut(&mut status) {
            if READINESS.contains(&condition.type_.as_str()) {
                condition.last_transition_time.get_or_insert_with(|| (pod.now)().into());
            }
        }
    }
    status
}

/// A container status with the identity, state and readiness of `new`. The optional details, such
/// as resources and mounts, come from `old`, the stored status.
fn with_state_of(new: &ContainerStatus, old: Option<&ContainerStatus>) -> ContainerStatus {
    ContainerStatus {
        name: new.name.clone(),
        image: new.image.clone(),
        image_id: new.image_id.clone(),
        container_id: new.container_id.clone(),
        restart_count: new.restart_count,
        state: new.state.clone().map(without_impossible_times),
        last_state: new.last_state.clone().map(without_impossible_times),
        ready: new.ready,
        started: new.started,
        ..old.cloned().unwrap_or_default()
    }
}

/// Drops an exit's times if they are before 1970, when no container can have run. The server cannot
/// parse a time before the year 0.
fn without_impossible_times(mut state: ContainerState) -> ContainerState {
    if let Some(exit) = &mut state.terminated {
        exit.started_at.take_if(|time| time.0 < Timestamp::UNIX_EPOCH);
        exit.finished_at.take_if(|time| time.0 < Timestamp::UNIX_EPOCH);
    }
    state
}
