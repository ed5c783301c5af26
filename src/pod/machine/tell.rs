//! The end of a turn: what each answer does to the state.

use super::dealings::Dealings;
use super::deletion::Deletion;
use super::divergence::Divergence;
use super::draft::Draft;
use super::inputs::Inputs;
use super::messages::{Answer, Conclusion, Notice};
use super::omissions::Place;
use super::state::{PodState, Turn};
use crate::api::{ApiError, Obstacle, Verb};
use crate::object::{AfterConflict, Grounds, Moment, Origin};
use crate::pod::model::Refusal;
use crate::pod::wire::ObservedPod;
use k8s_openapi::api::core::v1::PodStatus;
use serde_json::Value;

pub(super) struct Tell<'a> {
    pub(super) state: &'a mut PodState,
    pub(super) inputs: &'a Inputs<'a>,
    pub(super) notices: &'a mut Vec<Notice>,
    /// When the request was made, and when its answer came.
    pub(super) asked: Moment,
    pub(super) moment: Moment,
}

impl Tell<'_> {
    pub(super) fn conclude(mut self, answer: Answer) -> Conclusion {
        match answer {
            Answer::Read(result) => self.on_read(result),
            Answer::Written { verb, draft, result: Ok(view), .. } => {
                let stored = self.learn_from_write(verb, view);
                self.on_stored(verb, &draft, stored)
            }
            Answer::Written { onto, draft, result: Err(fault), .. } => {
                self.on_not_stored(fault, &onto, &draft)
            }
            Answer::Deleted(result) => self.on_delete(result),
        }
    }

    /// Returns the status that the write left.
    fn learn_from_write(&mut self, verb: Verb, mut view: ObservedPod) -> PodStatus {
        let (state, version) = (&mut *self.state, view.version.clone());
        let copy = &state.copy.server;
        let stored = match copy.get() {
            // The watch showed this write first, so it is parsed already.
            Some(shown) if copy.is_at(&version) && !copy.was_known_before(self.asked) => {
                shown.status.typed()
            }
            _ => view.status.parse(),
        };
        state.show(view, Origin::Answer(self.asked), self.moment);
        if !state.copy.server.is_at(&version) {
            // A later version may have undone this write, and so looked like no change.
            state.note_news();
        } else if self.inputs.options.guard_the_version_of(verb) {
            // The write was made on the version before, so it is all that has happened.
            state.turn = Turn::InFlight { asked: self.asked, has_news: false };
        }
        stored.unwrap_or_default()
    }

    fn on_read(&mut self, result: Result<ObservedPod, ApiError>) -> Conclusion {
        let pod = self.inputs.pod;
        let is_ours = |view: &ObservedPod| {
            if pod.is_static { view.is_mirror } else { view.uid == pod.id.uid }
        };
        match result {
            Ok(view) if is_ours(&view) => {
                self.state.show(view, Origin::Answer(self.asked), self.moment);
                self.state.mirror.read_found_one();
                // If a feed overtook the read with another status, the read was in vain.
                if self.state.copy.view().is_some() && self.state.copy.json().is_none() {
                    self.state.dealings.attempts.conflicts.add();
                    return self.again_unless_contended();
                }
                Conclusion::Again
            }
            // A node may list only by node name, which a static pod's manifest need not give.
            Err(ApiError::Hidden) if !pod.is_static || self.state.node(self.inputs).is_some() => {
                self.state.copy.reads_by_list = true;
                Conclusion::Again
            }
            Ok(_) | Err(ApiError::Gone | ApiError::Hidden) if pod.is_static => {
                // A mirror that the watch showed during the read is newer than the read.
                if self.state.copy.view().is_none()
                    || self.state.copy.server.was_known_before(self.asked)
                {
                    self.state
                        .mirror
                        .read_found_none(self.state.copy.view().map(|view| view.uid.as_str()));
                    self.state.lose_mirror();
                }
                Conclusion::Again
            }
            Ok(_) | Err(ApiError::Gone) => match self.state.dealings.deletion {
                Deletion::Sent { serial, .. } | Deletion::SeenToGo { serial } => {
                    self.state.deleted(serial, self.inputs)
                }
                _ => Conclusion::Gone,
            },
            Err(fault) => self.failed(fault),
        }
    }

    fn on_stored(&mut self, verb: Verb, draft: &Draft, stored: PodStatus) -> Conclusion {
        let Self { state, inputs, notices, .. } = self;
        let Inputs { accepted, options, now, .. } = **inputs;
        let Dealings { agreement, attempts, repairs, divergence, .. } = &mut state.dealings;
        let wanted = &draft.wanted;
        let stored = wanted.counterpart_in(stored, &options.ownership);
        let differs = !stored.means_the_same_as(wanted);
        state.forced_done = accepted.forced;
        attempts.stored(verb, draft);
        if verb == Verb::Apply && differs && stored.meaning().exceeds(wanted.meaning()) {
            // Another manager owns what is left over, and only a patch removes that.
            agreement.on_times(&wanted.typed, draft.composed_from(accepted));
            attempts.rule_out_apply();
            return Conclusion::Again;
        }
        if draft.is_interim && !differs {
            agreement.on_times(&wanted.typed, draft.composed_from(accepted));
            return Conclusion::Again;
        }
        let had_no_call = agreement.covers(accepted) && !agreement.is_bettered_by(draft);
        notices.extend(had_no_call.then_some(Notice::Repaired));
        // Telling a repeated call from a new one takes a comparison, which most writes are spared.
        if (had_no_call || repairs.are_recent(now)) && agreement.is_restored_by(draft, accepted) {
            repairs.add(now);
        }
        let begins_to_diverge = differs && divergence.is_none();
        *divergence =
            differs.then(|| Divergence::of(wanted, &stored, divergence.as_deref(), now).into());
        let is_altered = divergence.as_ref().is_some_and(|it| it.retry_at().is_some());
        let has_generation = |status: Value| status["observedGeneration"].as_i64() > Some(0);
        if differs && has_generation(wanted.json()) && !has_generation(stored.json()) {
            notices.push(Notice::GenerationDropped);
        } else if begins_to_diverge {
            notices.push(Notice::Diverged);
        }
        state.agree(draft, inputs);
        // The next turn sends the delete or the status that an interim one led to, or says
        // what was refused.
        let deletes =
            state.copy.view().is_some_and(|it| state.dealings.deletion.is_due(it, inputs));
        let is_done = !deletes && !draft.is_interim && draft.refusal.is_none() && !is_altered;
        if is_done { Conclusion::Stored } else { Conclusion::Again }
    }

    fn on_not_stored(&mut self, fault: ApiError, onto: &ObservedPod, draft: &Draft) -> Conclusion {
        if !fault.leaves_outcome_open() {
            self.state.dealings.attempts.unanswered.not_stored();
        }
        match fault {
            ApiError::Conflict => {
                match self.state.dealings.attempts.conflicts.add() {
                    AfterConflict::AwaitWatch if self.state.copy.server.is_at(&onto.version) => {
                        self.state.copy.server.await_watch(self.inputs.now);
                    }
                    AfterConflict::AwaitWatch | AfterConflict::Patch => {}
                    AfterConflict::Read => self.state.copy.server.demand_read(),
                }
                self.again_unless_contended()
            }
            ApiError::CannotApply => {
                self.state.dealings.attempts.rule_out_apply();
                Conclusion::Again
            }
            // The next turn's inputs name these fields, and its draft leaves them out.
            ApiError::UnknownFields(..) => Conclusion::Again,
            ApiError::Invalid(paths, why) => {
                self.on_refused(draft, Grounds::Invalid, &paths, why.into())
            }
            ApiError::Refused(why) => self.on_refused(draft, Grounds::Invalid, &[], why.into()),
            ApiError::Denied(why) if draft.is_stand_by => {
                self.on_refused(draft, Grounds::DeniedAsStandBy, &[], why.into())
            }
            ApiError::Denied(why) => self.on_refused(draft, Grounds::Denied, &[], why.into()),
            ApiError::Gone if self.inputs.pod.is_static => self.on_mirror_missed(&onto.uid),
            ApiError::Gone => Conclusion::Gone,
            fault => self.failed(fault),
        }
    }

    /// The next turn tries the status with less in it, or fails the tickets.
    fn on_refused(
        &mut self,
        draft: &Draft,
        grounds: Grounds,
        paths: &[String],
        why: Refusal,
    ) -> Conclusion {
        self.state.forced_done = self.inputs.accepted.forced;
        self.state.dealings.attempts.start_afresh();
        let sent = draft.wanted.json();
        if !self.state.dealings.omissions.learn(paths, &why, &sent, &draft.left_out) {
            // If the details are to blame, the event waits, so that it can name them.
            let may_be_a_detail =
                grounds == Grounds::Invalid && !Place::details_of(&sent).is_empty();
            if !may_be_a_detail && !draft.is_stand_by {
                self.state.tell_of(&why, self.notices);
            }
            self.state.dealings.refusals.add(draft.wanted.digest(), grounds, why, self.inputs.now);
        }
        Conclusion::Again
    }

    fn on_mirror_missed(&mut self, uid: &str) -> Conclusion {
        let after = self.state.mirror.missed(uid);
        if after.looks_for_another && self.state.copy.view().is_some_and(|mirror| mirror.uid == uid)
        {
            self.state.lose_mirror();
            self.state.copy.server.demand_read();
        }
        match after.backs_off {
            true => Conclusion::Failed(Obstacle::Denied {
                message: "a read finds the mirror pod, and a write does not".to_owned(),
            }),
            false => Conclusion::Again,
        }
    }

    fn on_delete(&mut self, result: Result<bool, ApiError>) -> Conclusion {
        let Dealings { deletion, denied_deletes, .. } = &mut self.state.dealings;
        match result {
            Ok(true) | Err(ApiError::Gone) => {
                return self.state.deleted(self.inputs.accepted.serial, self.inputs);
            }
            Ok(false) => deletion.held(),
            Err(ApiError::Hidden) => {}
            Err(ref fault) if fault.leaves_outcome_open() => {}
            Err(_) => deletion.turned_away(),
        }
        match (*deletion, result) {
            (Deletion::SeenToGo { serial }, _) => self.state.deleted(serial, self.inputs),
            (_, Ok(_)) => Conclusion::Again,
            (_, Err(ApiError::TurnedAway(denial @ Obstacle::Denied { .. }))) => {
                Conclusion::Denied(denial, denied_deletes.add())
            }
            // Either the name is another node's pod's by now, or the server's cache is behind.
            (_, Err(ApiError::Hidden)) => {
                self.state.copy.server.demand_read();
                self.state.copy.reads_by_list = true;
                let message = "the server does not take the pod for this node's".to_owned();
                Conclusion::Failed(Obstacle::Denied { message })
            }
            (_, Err(fault)) => self.failed(fault),
        }
    }

    fn again_unless_contended(&self) -> Conclusion {
        match self.state.dealings.attempts.conflicts.call_for_a_backoff() {
            true => Conclusion::Failed(Obstacle::Contended),
            false => Conclusion::Again,
        }
    }

    fn failed(&mut self, fault: ApiError) -> Conclusion {
        let obstacle = fault.into_obstacle();
        if matches!(obstacle, Obstacle::NotPermitted { .. })
            && self.state.dealings.attempts.missing_permission_is_news()
        {
            self.notices.push(Notice::NotPermitted(obstacle.clone()));
        }
        Conclusion::Failed(obstacle)
    }
}
