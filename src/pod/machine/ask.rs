//! The beginning of a turn: acts on the decision, and makes up the request.

use super::decide::{Comparison, Decision, Step};
use super::draft::Draft;
use super::inputs::Inputs;
use super::messages::{Conclusion, Next, Notice, Request};
use super::state::{PodState, Turn};
use crate::api::Verb;
use crate::pod::wire::{ObservedPod, apply_body, json_patch_body, merge_body};
use std::sync::Arc;

pub(super) struct Ask<'a> {
    pub(super) state: &'a mut PodState,
    pub(super) inputs: &'a Inputs<'a>,
    pub(super) notices: &'a mut Vec<Notice>,
}

impl Ask<'_> {
    pub(super) fn next(mut self) -> Next {
        let accepted = self.inputs.accepted;
        let is_new_status = accepted.serial > 0 && !self.state.dealings.agreement.covers(accepted);
        self.take_in_calls();
        let Decision { step, comparison } = self.state.decide(self.inputs);
        self.take_in(&comparison);
        if is_new_status && matches!(step, Step::Rest) {
            self.notices.push(Notice::Suppressed);
        }

        match (step, comparison) {
            (Step::Read, _) => Next::Send(self.read_request()),
            (Step::Write(verb, onto), Comparison::Differs(draft) | Comparison::InStep(draft)) => {
                Next::Send(self.write_request(verb, onto, draft))
            }
            (Step::Write(..), _) => unreachable!("a write is decided on a draft"),
            (Step::Delete(view), _) => {
                self.state.dealings.deletion.sent(accepted.serial);
                Next::Send(Request::Delete(view))
            }
            (Step::Rest, _) => Next::Done(Conclusion::Stored),
            (Step::Refuse(refusal), _) => Next::Done(Conclusion::Refused(refusal)),
            (Step::OnlyEnd(refusal), _) => {
                Next::Done(Conclusion::OnlyEnded { refusal, is_deleted: false })
            }
            (Step::Wait(until), _) => Next::Done(Conclusion::Wait(until)),
            (Step::BackOff(until), comparison) => {
                if let Comparison::Differs(draft) = comparison
                    && self.state.dealings.repairs.wait_is_news()
                {
                    self.notices.push(Notice::Contested(draft.changed_fields()));
                }
                Next::Done(Conclusion::Wait(Some(until)))
            }
            (Step::Fail(obstacle), _) => Next::Done(Conclusion::Failed(obstacle)),
            (Step::Deleted(serial), _) => Next::Done(self.state.deleted(serial, self.inputs)),
        }
    }

    fn take_in_calls(&mut self) {
        let Self { state, inputs, notices } = self;
        let calls = inputs.accepted.serial.saturating_sub(state.serial_seen);
        state.serial_seen = inputs.accepted.serial;
        // However long a turn was queued, it first does what the last answer called for.
        let may_retry = state.turn != Turn::Unfinished;
        state.dealings.refusals.expire(inputs.now, calls > 0, may_retry);
        state
            .dealings
            .divergence
            .iter_mut()
            .filter(|_| may_retry)
            .for_each(|it| it.expire(inputs.now));
        notices.extend((calls > 1).then(|| Notice::Coalesced(calls - 1)));
    }

    fn take_in(&mut self, comparison: &Comparison) {
        let Self { state, inputs, notices } = self;
        if !matches!(comparison, Comparison::NotMade) {
            state.dealings.shortfall = comparison.refusal().cloned().map(Box::new);
        }
        // That only some fields are left out is true once the rest is stored.
        let is_early = matches!(comparison, Comparison::Differs(draft) if draft.is_the_latest());
        if let Some(refusal) = comparison.refusal().filter(|_| !is_early) {
            state.tell_of(refusal, notices);
        }
        state.told.tell_foreign_conditions(inputs.accepted, notices);
        if let Some(outlook) = comparison.outlook() {
            state.told.tell_outlook(outlook, notices);
        }
        if let Comparison::InStep(draft) = comparison {
            state.agree(draft, inputs);
        }
    }

    fn read_request(&self) -> Request {
        let Self { state, inputs, .. } = self;
        let (namespace, name) = match state.copy.view() {
            Some(view) => (view.namespace.clone(), view.name.clone()),
            None => (inputs.pod.id.namespace.clone(), inputs.pod.id.name.clone()),
        };
        match state.copy.reads_by_list {
            true => Request::Find { namespace, name, node: state.node(inputs).map(str::to_owned) },
            false => Request::Get { namespace, name },
        }
    }

    fn write_request(
        &mut self,
        verb: Verb,
        onto: Arc<ObservedPod>,
        mut draft: Box<Draft>,
    ) -> Request {
        let Draft { stored, wanted, .. } = &mut *draft;
        let attempts = &mut self.state.dealings.attempts;
        let body = match verb {
            Verb::Apply => {
                let is_guarded = self.inputs.options.guard_writes;
                apply_body(&onto, &stored.typed, &wanted.typed, &wanted.unknown, is_guarded)
            }
            Verb::MergePatch => {
                merge_body(&onto, &mut stored.typed, &mut wanted.typed, &wanted.unknown)
            }
            _ => {
                let json = self.state.copy.json().unwrap_or_default();
                let guard = attempts.conflicts.patch_guard();
                json_patch_body(&onto, json, &stored.json(), wanted.json(), guard)
            }
        };
        // Before it is sent, so that this also stands if no answer is ever told.
        attempts.unanswered.sent();
        Request::Write { verb, onto, body, draft }
    }
}
