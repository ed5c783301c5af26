//! Decides what a pod needs next. Deciding changes nothing, so the handler of a watch event can ask
//! as well as a sync (the pod's turn to make one request).
//!
//! A *call* is a change that the agent makes to the desired status. A *fallback* is a reduced
//! status that is written when the server refuses the whole status. A *mirror* is the pod on the
//! server that receives a static pod's status.

use super::cache::PodCache;
use super::deletion::Deletion;
use super::fallback::best_write;
use super::inputs::Inputs;
use super::pending_write::PendingWrite;
use super::sync_state::SyncState;
use crate::api::{Obstacle, Verb};
use crate::object::Freshness;
use crate::pod::kubelet::ending::PendingTermination;
use crate::pod::model::{ObservedPod, Refusal};
use std::{sync::Arc, time::Duration};

pub(super) enum SyncStep {
    /// Send nothing, because the server holds all that may be sent.
    Rest,
    /// Send nothing, and report that the last status that the agent gave is not stored.
    Refuse(Refusal),
    /// As `Refuse`, but the `fail` or `finish` that followed that status is stored.
    OnlyEnd(Refusal),
    /// Wait until this time. With `None`, wait for a static pod's next mirror.
    Wait(Option<Duration>),
    /// Another client keeps undoing our writes, so the next write that restores the status waits
    /// until this time.
    BackOff(Duration),
    Fail(Obstacle),
    Read,
    Write(Verb, Arc<ObservedPod>),
    Delete(Arc<ObservedPod>),
    /// The watch showed the pod go after our delete. The agent had made this many calls when the
    /// delete was sent.
    Deleted(u64),
}

pub(super) struct Decision {
    pub(super) step: SyncStep,
    pub(super) comparison: Comparison,
}

/// The result of comparing the desired status with the status on the server.
pub(super) enum Comparison {
    NotMade,
    /// The server has refused the desired status, and every fallback too.
    Unwritable(Refusal),
    Differs(Box<PendingWrite>),
    InSync(Box<PendingWrite>),
}

impl Comparison {
    pub(super) fn termination(&self) -> Option<&PendingTermination> {
        match self {
            Self::NotMade | Self::Unwritable(_) => None,
            Self::Differs(write) | Self::InSync(write) => Some(&write.termination),
        }
    }

    /// Why the server cannot be given all of the desired status, if it cannot.
    pub(super) fn refusal(&self) -> Option<&Refusal> {
        match self {
            Self::NotMade => None,
            Self::Unwritable(refusal) => Some(refusal),
            Self::Differs(write) | Self::InSync(write) => write.refusal.as_ref(),
        }
    }
}

/// What has become of the agent's last call.
#[derive(Clone, Copy)]
pub(super) struct LastCall {
    /// The agent asked for a write whatever the server holds, and that write is still to be made.
    pub(super) is_forced: bool,
    /// The agent finished a static pod, and some mirror has stored the finished status.
    pub(super) finish_is_mirrored: bool,
}

/// Chooses the pod's next step. The first of the numbered rules that applies decides.
pub(super) fn decide(
    cache: &PodCache,
    state: &SyncState,
    LastCall { is_forced, finish_is_mirrored }: LastCall,
    inputs: &Inputs<'_>,
) -> Decision {
    let SyncState { last_synced, attempts, refusals, repairs, deletion, .. } = state;
    let Inputs { pod, desired, now, .. } = *inputs;
    let calls = desired.tally.calls;
    let at_once = |step| Decision { step, comparison: Comparison::NotMade };
    let await_mirror = || at_once(if calls == 0 { SyncStep::Rest } else { SyncStep::Wait(None) });

    // 1. The pod is over. A finished static pod writes nothing to a new mirror, which is meant for
    // the next time that the pod starts. If that mirror held the old containers' exits, the server
    // might refuse the status of the new containers.
    if finish_is_mirrored && !last_synced.exists() {
        return at_once(SyncStep::Rest);
    }
    if let Deletion::SeenToGo { calls } = *deletion {
        return at_once(SyncStep::Deleted(calls));
    }

    // 2. Nothing is written without a copy of the pod that is good enough to compare with.
    match cache.server.freshness() {
        Freshness::AwaitsWatch(until) if now < until => {
            return at_once(SyncStep::Wait(Some(until)));
        }
        Freshness::AwaitsWatch(_) | Freshness::MustRead => return at_once(SyncStep::Read),
        Freshness::Good => {}
    }
    let Some(observed) = cache.observed().cloned() else {
        return await_mirror();
    };
    let stored = match observed.status.typed() {
        Ok(stored) => stored,
        Err(error) => {
            let obstacle = Obstacle::unavailable(format_args!("unreadable status: {error}"));
            return at_once(SyncStep::Fail(obstacle));
        }
    };

    // 3. The server may have refused all that could be written.
    let write = match best_write(cache.snapshot(), stored, state, is_forced, inputs) {
        Ok(write) => write,
        Err(refusal) => {
            let step = SyncStep::Refuse(refusal.clone());
            return Decision { step, comparison: Comparison::Unwritable(refusal) };
        }
    };
    if pod.is_static && matches!(write.refusal, Some(Refusal::PhaseIsFinal { .. })) {
        // This mirror has a terminal phase, and the server will not let its containers run again.
        return await_mirror();
    }

    // 4. The server holds the status already, so only the delete may be left.
    if !is_forced && !attempts.unanswered.may_have_landed() && state.is_in_sync(&write) {
        let step = match &write.refusal {
            _ if deletion.is_due(&observed, inputs) => SyncStep::Delete(observed),
            Some(refusal) if !write.only_has_to_end => SyncStep::Refuse(refusal.clone()),
            _ if state.is_altered(&write) => SyncStep::Refuse(Refusal::Altered),
            // Either nothing was refused, or another client's terminal phase stands and the rest of
            // our status is stored.
            Some(Refusal::PhaseIsFinal { .. }) | None => SyncStep::Rest,
            Some(refusal) => SyncStep::OnlyEnd(refusal.clone()),
        };
        return Decision { step, comparison: Comparison::InSync(write) };
    }

    // 5. A write is needed, but it may have to wait.
    let must_back_off = now < repairs.next_at() && last_synced.is_restored_by(&write, calls);
    let step = match (attempts.verb_for(&write, inputs.options.strategy), &write.refusal) {
        (_, Some(denial)) if write.replaces_a_denied_write && !refusals.may_try_a_fallback() => {
            SyncStep::Refuse(denial.clone())
        }
        // The server is removing the pod, so a write would only find it gone.
        _ if deletion.check_at().is_some() => SyncStep::Wait(deletion.check_at()),
        _ if must_back_off => SyncStep::BackOff(repairs.next_at()),
        // A JSON patch quotes the status as the server encoded it, so fetch that JSON first.
        (Verb::JsonPatch, _) if cache.raw_status().is_none() => SyncStep::Read,
        (verb, _) => SyncStep::Write(verb, observed),
    };
    Decision { step, comparison: Comparison::Differs(write) }
}
