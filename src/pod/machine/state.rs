//! The state machine, and all that can happen to it.

use super::ask::Ask;
use super::dealings::Dealings;
use super::decide::{Comparison, Decision, LastCall, Step, decide};
use super::deletion::Deletion;
use super::draft::{Draft, DraftedFrom};
use super::identity::Identity;
use super::inputs::Inputs;
use super::messages::{Answer, Conclusion, Due, Next, Notice, Vanished};
use super::mirror::MirrorSearch;
use super::pod_copy::{Known, PodCopy};
use super::tell::Tell;
use super::told::Told;
use crate::api::is_name;
use crate::object::{Freshness, Moment, Origin};
use crate::pod::model::{Refusal, Spec};
use crate::pod::wire::ObservedPod;
use k8s_openapi::jiff::Timestamp;
use std::{sync::Arc, time::Duration};

/// Where the pod stands with the engine, which gives it its turns.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Turn {
    /// It is queued, or will be after a backoff.
    Expected,
    /// It is queued to go on from the last answer.
    Unfinished,
    /// A request made at `asked` is under way, or was dropped. What is shown meanwhile is looked
    /// at afterwards, since it may be that very request's doing.
    InFlight {
        asked: Moment,
        has_news: bool,
    },
    /// The last turn chose to wait, and left the tickets open.
    Waiting(Option<Duration>),
    Resting,
}

pub(crate) struct PodState {
    pub(super) copy: PodCopy,
    pub(super) dealings: Dealings,
    pub(super) mirror: MirrorSearch,
    /// When the life of a static pod ended whose finish a mirror has stored.
    finish_mirrored: Option<Timestamp>,
    pub(super) told: Told,
    pub(super) turn: Turn,
    /// How many calls the agent had made by the last turn.
    pub(super) serial_seen: u64,
    /// How many of its calls for a write in any case have had one.
    pub(super) forced_done: u64,
}

impl PodState {
    pub(crate) fn new(spec: Spec, now: Duration) -> Self {
        Self {
            copy: PodCopy::unknown(spec, now),
            dealings: Dealings::default(),
            mirror: MirrorSearch::default(),
            finish_mirrored: None,
            told: Told::default(),
            turn: Turn::Expected,
            serial_seen: 0,
            forced_done: 0,
        }
    }

    pub(crate) fn known(&self) -> &Arc<Known> {
        self.copy.known()
    }

    pub(crate) fn was_known_before(&self, moment: Moment) -> bool {
        self.copy.server.was_known_before(moment)
    }

    /// A version of the pod is shown. Returns whether it may change what the pod needs.
    pub(crate) fn show(&mut self, view: ObservedPod, origin: Origin, moment: Moment) -> bool {
        if origin == Origin::Event && self.mirror.is_gone(&view.uid) {
            return false;
        }
        let learned = self.copy.learn(view, origin, moment);
        if learned.is_another_pod {
            self.dealings = Dealings::default();
        } else if learned.has_new_spec {
            // Another spec may make any status valid.
            self.dealings.forget_what_was_refused();
        }
        if learned.matters {
            self.note_news();
        }
        self.shrink_if_resting();
        learned.matters
    }

    /// The copy may be wrong in a way that only a read can settle.
    pub(crate) fn demand_read(&mut self) {
        self.copy.server.demand_read();
        self.note_news();
    }

    /// The server's pod with this UID no longer exists.
    pub(crate) fn show_gone(&mut self, uid: &str, pod: &Identity, now: Duration) -> Vanished {
        if !pod.is_static {
            return self.dealings.deletion.pod_vanished();
        }
        if self.copy.view().is_some_and(|mirror| mirror.uid == uid) {
            self.lose_mirror();
            self.copy.server.await_watch(now);
            self.note_news();
        }
        Vanished::Stays
    }

    /// Whether the pod needs a turn: whether one now would do anything that the last did not.
    pub(crate) fn due(&self, inputs: &Inputs<'_>) -> Option<Due> {
        if matches!(self.turn, Turn::InFlight { .. }) {
            return None;
        }
        let Decision { step, comparison } = self.decide(inputs);
        let is_as_before = match (&step, self.turn) {
            (Step::Wait(until), Turn::Waiting(earlier)) => *until == earlier,
            (Step::BackOff(until), Turn::Waiting(earlier)) => Some(*until) == earlier,
            (Step::Rest | Step::Refuse(_) | Step::OnlyEnd(_), Turn::Resting) => {
                comparison.refusal() == self.dealings.shortfall.as_deref()
                    && self.deletion(inputs) == self.dealings.deletion
                    && comparison.outlook().is_none_or(|outlook| self.told.covers(outlook))
            }
            _ => false,
        };
        let draft = match (comparison, step) {
            (Comparison::Differs(draft), _) | (Comparison::InStep(draft), Step::Delete(_)) => {
                Some(draft)
            }
            _ => None,
        };
        let ends =
            inputs.accepted.is_finished() && self.copy.view().is_some_and(|view| view.deleting);
        (!is_as_before).then_some(Due { draft, ends })
    }

    /// After a request, the caller owes [`end_turn`](Self::end_turn) or a new turn.
    pub(crate) fn begin_turn(
        &mut self,
        inputs: &Inputs<'_>,
        moment: Moment,
        notices: &mut Vec<Notice>,
    ) -> Next {
        self.dealings.deletion = self.deletion(inputs);
        let next = Ask { state: self, inputs, notices }.next();
        self.set_turn(match &next {
            Next::Send(_) => Turn::InFlight { asked: moment, has_news: false },
            Next::Done(conclusion) => Turn::after(conclusion),
        });
        next
    }

    /// Ends a turn with the answer to its request. Also returns whether something was learned
    /// during the turn that may make another [due](Self::due).
    pub(crate) fn end_turn(
        &mut self,
        answer: Answer,
        inputs: &Inputs<'_>,
        moment: Moment,
        notices: &mut Vec<Notice>,
    ) -> (Conclusion, bool) {
        let Turn::InFlight { asked, .. } = self.turn else {
            debug_assert!(false, "an answer follows a request");
            return (Conclusion::Again, true);
        };
        let conclusion = Tell { state: self, inputs, notices, asked, moment }.conclude(answer);
        self.dealings.deletion = self.deletion(inputs);
        let has_news = matches!(self.turn, Turn::InFlight { has_news: true, .. });
        self.set_turn(Turn::after(&conclusion));
        (conclusion, has_news)
    }

    /// When a pod at rest needs a turn, even if nothing else happens.
    pub(crate) fn next_turn_at(&self) -> Option<Duration> {
        self.dealings.next_turn_at()
    }

    pub(crate) fn falls_short(&self) -> bool {
        self.dealings.shortfall.is_some()
    }

    /// Whether a repair is waiting, because another client keeps undoing them.
    pub(crate) fn is_contested(&self) -> bool {
        self.turn == Turn::Waiting(Some(self.dealings.repairs.next_at()))
    }

    /// The version of the server's pod, unless a write of ours may have made a later one.
    pub(crate) fn settled_version(&self) -> Option<&str> {
        let is_settled = !self.dealings.attempts.unanswered.may_have_landed()
            && self.copy.server.freshness() == Freshness::Good;
        self.copy.view().filter(|_| is_settled).map(|view| view.version.as_str())
    }

    fn deletion(&self, inputs: &Inputs<'_>) -> Deletion {
        let deletion = self.dealings.deletion;
        self.copy.view().map_or(deletion, |view| deletion.beside(view, inputs))
    }

    pub(super) fn decide(&self, inputs: &Inputs<'_>) -> Decision {
        let is_forced = inputs.accepted.forced > self.forced_done;
        let finish_is_mirrored =
            inputs.accepted.is_finished() && self.finish_mirrored == inputs.accepted.ended_at;
        decide(&self.copy, &self.dealings, LastCall { is_forced, finish_is_mirrored }, inputs)
    }

    fn set_turn(&mut self, turn: Turn) {
        self.turn = turn;
        self.shrink_if_resting();
    }

    /// A JSON patch mostly follows conflicts, and the events behind those bring the JSON again.
    fn shrink_if_resting(&mut self) {
        if self.turn == Turn::Resting {
            self.copy.drop_json();
        }
    }

    pub(super) fn note_news(&mut self) {
        if let Turn::InFlight { has_news, .. } = &mut self.turn {
            *has_news = true;
        }
    }

    pub(super) fn lose_mirror(&mut self) {
        self.copy.discard();
        self.dealings = Dealings::default();
    }

    pub(super) fn node<'a>(&'a self, inputs: &Inputs<'a>) -> Option<&'a str> {
        self.known().spec.node_name.as_deref().filter(|node| is_name(node)).or(inputs.node)
    }

    /// The server holds the draft, or what it makes of it.
    pub(super) fn agree(&mut self, draft: &Draft, inputs: &Inputs<'_>) {
        let written = draft.composed_from(inputs.accepted);
        self.finish_mirrored =
            written.ended_at.filter(|_| inputs.pod.is_static && written.is_finished());
        let Dealings { agreement, attempts, refusals, repairs, .. } = &mut self.dealings;
        agreement.on_times(&draft.wanted.typed, written);
        agreement.on_status(draft, inputs.kept, repairs.are_recent(inputs.now));
        attempts.start_afresh();
        if !draft.is_stand_by {
            refusals.end_denial();
        }
        if draft.refusal.is_none() && matches!(draft.from, DraftedFrom::All) {
            self.dealings.forget_what_was_refused();
            (self.dealings.shortfall, self.dealings.refusal_told) = (None, None);
        }
    }

    pub(super) fn tell_of(&mut self, refusal: &Refusal, notices: &mut Vec<Notice>) {
        if self.dealings.refusal_told.as_deref() != Some(refusal) {
            self.dealings.refusal_told = Some(Box::new(refusal.clone()));
            notices.push(Notice::Refused(refusal.clone()));
        }
    }

    /// `serial` counts the agent's calls that are known to be stored.
    pub(super) fn deleted(&self, serial: u64, Inputs { accepted, .. }: &Inputs<'_>) -> Conclusion {
        let is_the_last = serial == accepted.serial;
        match self.dealings.shortfall.as_deref() {
            Some(_) if accepted.ends_with_a_status() => Conclusion::Deleted { stored: false },
            Some(refusal) if is_the_last && !matches!(refusal, Refusal::PhaseIsFinal { .. }) => {
                Conclusion::OnlyEnded { refusal: refusal.clone(), is_deleted: true }
            }
            _ => Conclusion::Deleted { stored: is_the_last },
        }
    }
}

impl Turn {
    fn after(conclusion: &Conclusion) -> Self {
        match conclusion {
            Conclusion::Again => Self::Unfinished,
            Conclusion::Failed(_) | Conclusion::Denied(..) => Self::Expected,
            Conclusion::Wait(until) => Self::Waiting(*until),
            Conclusion::Stored
            | Conclusion::Refused(_)
            | Conclusion::OnlyEnded { .. }
            | Conclusion::Gone
            | Conclusion::Deleted { .. } => Self::Resting,
        }
    }
}
