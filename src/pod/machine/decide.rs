//! Decides what a pod needs next. It changes nothing, so a turn and a watch event can both ask.

use super::choose::best_draft;
use super::dealings::Dealings;
use super::deletion::Deletion;
use super::draft::{Draft, DraftedFrom};
use super::inputs::Inputs;
use super::pod_copy::PodCopy;
use crate::api::{Obstacle, Verb};
use crate::object::Freshness;
use crate::pod::compose::Outlook;
use crate::pod::model::Refusal;
use crate::pod::wire::ObservedPod;
use std::{sync::Arc, time::Duration};

pub(super) enum Step {
    /// Nothing: the server holds all that may be sent.
    Rest,
    /// Nothing, but the last status that the agent gave is not stored.
    Refuse(Refusal),
    /// As `Refuse`, but the `fail` or `finish` that followed that status is stored.
    OnlyEnd(Refusal),
    /// Until this time, or for a static pod's next mirror.
    Wait(Option<Duration>),
    /// Another client keeps undoing the status, so its repair waits until this time.
    BackOff(Duration),
    Fail(Obstacle),
    Read,
    Write(Verb, Arc<ObservedPod>),
    Delete(Arc<ObservedPod>),
    /// The watch showed the pod go after our delete, which followed this many calls of the agent.
    Deleted(u64),
}

pub(super) struct Decision {
    pub(super) step: Step,
    pub(super) comparison: Comparison,
}

/// The accepted status against the server's.
pub(super) enum Comparison {
    NotMade,
    /// Neither it nor any earlier status can be written.
    Unwritable(Refusal),
    Differs(Box<Draft>),
    InStep(Box<Draft>),
}

impl Comparison {
    pub(super) fn outlook(&self) -> Option<&Outlook> {
        match self {
            Self::NotMade | Self::Unwritable(_) => None,
            Self::Differs(draft) | Self::InStep(draft) => Some(&draft.outlook),
        }
    }

    /// Why the server's status falls short of the accepted one, if it does.
    pub(super) fn refusal(&self) -> Option<&Refusal> {
        match self {
            Self::NotMade => None,
            Self::Unwritable(refusal) => Some(refusal),
            Self::Differs(draft) | Self::InStep(draft) => draft.refusal.as_ref(),
        }
    }
}

/// What has become of the agent's last call.
#[derive(Clone, Copy)]
pub(super) struct LastCall {
    /// It asked for a write in any case, and has not had one.
    pub(super) is_forced: bool,
    /// It finished a static pod, and some mirror has stored that.
    pub(super) finish_is_mirrored: bool,
}

/// The first rule that applies decides.
pub(super) fn decide(
    copy: &PodCopy,
    dealings: &Dealings,
    LastCall { is_forced, finish_is_mirrored }: LastCall,
    inputs: &Inputs<'_>,
) -> Decision {
    let Dealings { agreement, attempts, refusals, repairs, deletion, .. } = dealings;
    let Inputs { pod, accepted, now, .. } = *inputs;
    let at_once = |step| Decision { step, comparison: Comparison::NotMade };
    let has_said_nothing = accepted.serial == 0;
    let await_mirror = || at_once(if has_said_nothing { Step::Rest } else { Step::Wait(None) });

    // 1. The pod is over. A static pod's next mirror is for its next life, which old exits could
    // keep from starting.
    if finish_is_mirrored && !agreement.exists() {
        return at_once(Step::Rest);
    }
    if let Deletion::SeenToGo { serial } = *deletion {
        return at_once(Step::Deleted(serial));
    }

    // 2. Nothing is written without a copy that is good enough to compare with.
    match copy.server.freshness() {
        Freshness::AwaitsWatch(until) if now < until => return at_once(Step::Wait(Some(until))),
        Freshness::AwaitsWatch(_) | Freshness::MustRead => return at_once(Step::Read),
        Freshness::Good => {}
    }
    let Some(view) = copy.view().cloned() else {
        return await_mirror();
    };
    let stored = match view.status.typed() {
        Ok(stored) => stored,
        Err(error) => {
            return at_once(Step::Fail(Obstacle::unavailable(format_args!(
                "unreadable status: {error}"
            ))));
        }
    };

    // 3. There may be nothing that the rules and the server allow.
    let draft = best_draft(copy.known(), stored, dealings, is_forced, inputs);
    let refusal = draft.as_ref().map_or_else(Some, |draft| draft.refusal.as_ref());
    if pod.is_static && matches!(refusal, Some(Refusal::PhaseIsFinal { .. })) {
        // The server takes no new run for the containers that ended on this mirror.
        return await_mirror();
    }
    let draft = match draft {
        Ok(draft) => draft,
        Err(refusal) => {
            return Decision {
                step: Step::Refuse(refusal.clone()),
                comparison: Comparison::Unwritable(refusal),
            };
        }
    };

    // 4. The server holds the draft already, so only the delete may be left.
    if !is_forced && !attempts.unanswered.may_have_landed() && dealings.are_in_step(&draft) {
        // If the agent's last call was `fail` or `finish` with no status, it asked only for the
        // terminal phase, so a refusal of the rest does not fail its ticket.
        let misses_a_status =
            matches!(draft.from, DraftedFrom::Earlier(_)) || accepted.ends_with_a_status();
        let step = match &draft.refusal {
            _ if deletion.is_due(&view, inputs) => Step::Delete(view),
            Some(refusal) if misses_a_status => Step::Refuse(refusal.clone()),
            _ if dealings.have_altered(&draft) => Step::Refuse(Refusal::Altered),
            // Another client's phase stands, and all else is stored beside it.
            Some(Refusal::PhaseIsFinal { .. }) | None => Step::Rest,
            Some(refusal) => Step::OnlyEnd(refusal.clone()),
        };
        return Decision { step, comparison: Comparison::InStep(draft) };
    }

    // 5. A write is due, though not always yet.
    let only_acknowledges = has_said_nothing && draft.stored.typed.start_time.is_none();
    let must_back_off = now < repairs.next_at() && agreement.is_restored_by(&draft, accepted);
    let step = match (attempts.verb_for(&draft, inputs.options.strategy), &draft.refusal) {
        (_, Some(denial)) if draft.is_stand_by && !refusals.allow_a_stand_by() => {
            Step::Refuse(denial.clone())
        }
        // The pod is about to go, so a write would only find it gone.
        _ if deletion.check_at().is_some() => Step::Wait(deletion.check_at()),
        _ if must_back_off => Step::BackOff(repairs.next_at()),
        _ if only_acknowledges && now < pod.acknowledge_at => Step::Wait(Some(pod.acknowledge_at)),
        // A JSON patch quotes the server's own JSON.
        (Verb::JsonPatch, _) if copy.json().is_none() => Step::Read,
        (verb, _) => Step::Write(verb, view),
    };
    Decision { step, comparison: Comparison::Differs(draft) }
}
