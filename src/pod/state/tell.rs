//! The end of a turn: what each answer does to the state.

use super::{PodState, Turn};
use crate::api::{Fault, Obstacle, Verb, View};
use crate::pod::attempts::AfterConflict;
use crate::pod::deletion::Deletion;
use crate::pod::draft::Draft;
use crate::pod::inputs::Inputs;
use crate::pod::messages::{Answer, Notice, Verdict};
use crate::pod::server_copy::{Moment, Origin};
use k8s_openapi::api::core::v1::PodStatus;
use serde_json::Value;

impl PodState {
    /// Ends a turn with the answer to its request. Also returns whether something was learned
    /// during the turn that may make another [due](Self::due).
    pub(crate) fn end_turn(
        &mut self,
        answer: Answer,
        inputs: &Inputs<'_>,
        moment: Moment,
        notices: &mut Vec<Notice>,
    ) -> (Verdict, bool) {
        let Turn::InFlight { asked, .. } = self.turn else {
            debug_assert!(false, "an answer follows a request");
            return (Verdict::Again, true);
        };
        let verdict = match answer {
            Answer::Read(result) => self.on_read(result, asked, moment, inputs, notices),
            Answer::Written { verb, draft, result: Ok(mut view), .. } => {
                self.copy.share_parsing(&mut view);
                let stored = view.status.parse().unwrap_or_default();
                let version = view.version.clone();
                self.show(view, Origin::Answer(asked), moment);
                if !self.copy.is_at(&version) {
                    // A later version may have undone this write, and so looked like no change.
                    self.note_news();
                } else if inputs.rules.guard_the_version_of(verb) {
                    // The version's guard proves that this write is all that has happened.
                    self.turn = Turn::InFlight { asked, has_news: false };
                }
                self.on_stored(verb, &draft, stored, inputs, notices)
            }
            Answer::Written { onto, draft, result: Err(fault), .. } => {
                self.on_not_stored(fault, &onto, &draft, inputs, notices)
            }
            Answer::Deleted(result) => self.on_delete(result, inputs, notices),
        };
        let has_news = matches!(self.turn, Turn::InFlight { has_news: true, .. });
        self.set_turn(Turn::after(&verdict));
        (verdict, has_news)
    }

    fn on_read(
        &mut self,
        result: Result<View, Fault>,
        asked: Moment,
        moment: Moment,
        inputs: &Inputs<'_>,
        notices: &mut Vec<Notice>,
    ) -> Verdict {
        let pod = inputs.pod;
        let is_ours =
            |view: &View| if pod.is_static { view.is_mirror } else { view.uid == pod.id.uid };
        match result {
            Ok(view) if is_ours(&view) => {
                self.show(view, Origin::Answer(asked), moment);
                self.mirror.read_found_one();
                // If a feed overtook the read with another status, the read was in vain.
                if self.copy.view().is_some() && self.copy.json().is_none() {
                    self.dealings.attempts.conflicted();
                    return self.again_unless_contended();
                }
                Verdict::Again
            }
            // A node may list only by node name, which a static pod's manifest need not give.
            Err(Fault::Hidden) if !pod.is_static || self.node(inputs).is_some() => {
                self.copy.read_by_list();
                Verdict::Again
            }
            Ok(_) | Err(Fault::Gone | Fault::Hidden) if pod.is_static => {
                // A mirror that the watch showed during the read is newer than the read.
                if self.copy.view().is_none() || self.copy.was_known_before(asked) {
                    self.mirror.read_found_none(self.copy.view().map(|view| view.uid.as_str()));
                    self.lose_mirror();
                }
                Verdict::Again
            }
            Ok(_) | Err(Fault::Gone) => Verdict::Gone,
            Err(fault) => self.failed(fault, notices),
        }
    }

    fn on_stored(
        &mut self,
        verb: Verb,
        draft: &Draft,
        stored: PodStatus,
        inputs: &Inputs<'_>,
        notices: &mut Vec<Notice>,
    ) -> Verdict {
        let wanted = &draft.wanted;
        let stored = wanted.counterpart_in(stored, &inputs.rules.ownership);
        let differs = !stored.means_the_same_as(wanted);
        self.forced_done = inputs.accepted.forced;
        self.dealings.attempts.stored(verb, draft);
        if verb == Verb::Apply && differs && stored.meaning().exceeds(wanted.meaning()) {
            // Another manager owns what is left over, and only a patch removes that.
            self.dealings.agreement.on_times(&wanted.typed, draft.composed_from(inputs.accepted));
            self.dealings.attempts.rule_out_apply();
            return Verdict::Again;
        }
        if draft.is_interim && !differs {
            self.dealings.agreement.on_times(&wanted.typed, draft.composed_from(inputs.accepted));
            return Verdict::Again;
        }
        notices.extend(self.dealings.agreement.covers(inputs.accepted).then_some(Notice::Repaired));
        self.agree(draft, inputs);
        let divergence = differs.then(|| (wanted.digest(), stored.digest()));
        let begins_to_diverge = self.dealings.agreement.set_divergence(divergence);
        let has_generation = |status: Value| status["observedGeneration"].as_i64() > Some(0);
        if differs && has_generation(wanted.json()) && !has_generation(stored.json()) {
            notices.push(Notice::GenerationDropped);
        } else if begins_to_diverge {
            notices.push(Notice::Diverged);
        }
        // The next turn sends the delete or the status that an interim one led to, or says
        // what was refused.
        let deletes =
            self.copy.view().is_some_and(|view| self.dealings.deletion.is_due(view, inputs));
        let is_done = !deletes && !draft.is_interim && draft.refusal.is_none();
        if is_done { Verdict::Stored } else { Verdict::Again }
    }

    fn on_not_stored(
        &mut self,
        fault: Fault,
        onto: &View,
        draft: &Draft,
        inputs: &Inputs<'_>,
        notices: &mut Vec<Notice>,
    ) -> Verdict {
        if !fault.leaves_outcome_open() {
            self.dealings.attempts.not_stored();
        }
        match fault {
            Fault::Conflict => {
                match self.dealings.attempts.conflicted() {
                    AfterConflict::AwaitWatch if self.copy.is_at(&onto.version) => {
                        self.copy.await_watch(inputs.now);
                    }
                    AfterConflict::AwaitWatch | AfterConflict::Patch => {}
                    AfterConflict::Read => self.copy.demand_read(),
                }
                self.again_unless_contended()
            }
            Fault::CannotApply => {
                self.dealings.attempts.rule_out_apply();
                Verdict::Again
            }
            // The next turn's inputs name these fields, and its draft leaves them out.
            Fault::UnknownFields(..) => Verdict::Again,
            // The next turn finds the refusal, and tries a part of the status or fails the tickets.
            Fault::Refused(refusal) | Fault::Denied(refusal) | Fault::Invalid(_, refusal) => {
                self.forced_done = inputs.accepted.forced;
                self.dealings.attempts.start_afresh();
                self.tell_of(&refusal, notices);
                self.dealings.refusals.add(draft.wanted.digest(), refusal, inputs.now);
                Verdict::Again
            }
            Fault::Gone if inputs.pod.is_static => self.on_mirror_missed(&onto.uid),
            Fault::Gone => Verdict::Gone,
            fault => self.failed(fault, notices),
        }
    }

    fn on_mirror_missed(&mut self, uid: &str) -> Verdict {
        let after = self.mirror.missed(uid);
        if after.looks_for_another && self.copy.view().is_some_and(|mirror| mirror.uid == uid) {
            self.lose_mirror();
            self.copy.demand_read();
        }
        match after.backs_off {
            true => Verdict::FailedAlone(Obstacle::Denied {
                message: "a read finds the mirror pod, and a write does not".to_owned(),
            }),
            false => Verdict::Again,
        }
    }

    fn on_delete(
        &mut self,
        result: Result<bool, Fault>,
        inputs: &Inputs<'_>,
        notices: &mut Vec<Notice>,
    ) -> Verdict {
        match result {
            Ok(true) | Err(Fault::Gone) => return self.deleted(inputs.accepted.serial, inputs),
            Ok(false) => self.dealings.deletion.held(),
            Err(ref fault) if fault.leaves_outcome_open() => {}
            Err(_) => self.dealings.deletion.turned_away(),
        }
        match (self.dealings.deletion, result) {
            (Deletion::SeenToGo { serial }, _) => self.deleted(serial, inputs),
            (_, Ok(_)) => Verdict::Again,
            (_, Err(fault)) => self.failed(fault, notices),
        }
    }

    fn again_unless_contended(&self) -> Verdict {
        match self.dealings.attempts.is_contended() {
            true => Verdict::FailedAlone(Obstacle::Contended),
            false => Verdict::Again,
        }
    }

    fn failed(&mut self, fault: Fault, notices: &mut Vec<Notice>) -> Verdict {
        if let Fault::PodObstacle(obstacle) = fault {
            return Verdict::FailedAlone(obstacle);
        }
        let obstacle = fault.into_obstacle();
        if matches!(obstacle, Obstacle::NotPermitted { .. })
            && self.dealings.attempts.denial_is_news()
        {
            notices.push(Notice::NotPermitted(obstacle.clone()));
        }
        Verdict::Failed(obstacle)
    }
}
