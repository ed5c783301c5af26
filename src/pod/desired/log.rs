//! The calls that the agent made before the writer had read the pod.
//!
//! Such a call is applied to a status that may be out of date, or empty. When the server's status
//! arrives, the calls are applied again on top of that, as a branch is rebased. The result is the
//! one that they would have had if the pod had been read first.
//!
//! The wait can be long, as for a static pod while the server is down, so the log is bounded. A
//! call overwrites what an earlier call of the same *shape* said, which is a call of the same kind
//! about the same fields and containers. Only the first and the last few of each shape are kept.

use super::call::{PodCall, StatusKind};
use super::state::{DesiredStatus, LateRefusal, PodContext};
use crate::digest::digest;
use crate::pod::kubelet::runs::recall_last_run;
use crate::pod::model::containers::{self, Statuses};
use crate::pod::model::{PackedStatus, conditions};
use k8s_openapi::api::core::v1::PodStatus;
use k8s_openapi::jiff::Timestamp;
use std::sync::Arc;

const CALLS_OF_ONE_SHAPE: usize = 8;
const CALLS_IN_ALL: usize = 256;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct CallLog(Vec<Arc<LoggedCall>>);

#[derive(Clone, Debug, PartialEq)]
struct LoggedCall {
    call: PodCall<PackedStatus>,
    shape: u64,
    at: Timestamp,
    /// The caller was told so at the time.
    was_refused: bool,
}

impl CallLog {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `has_changed`: the call changed the status that it was applied to.
    pub(super) fn push(
        &mut self,
        call: &PodCall<PackedStatus>,
        at: Timestamp,
        was_refused: bool,
        has_changed: bool,
    ) {
        let shape = digest((shape_of(&call.unpack()), was_refused));
        let mut alike = self.0.iter().filter(|entry| entry.shape == shape);
        let is_a_repeat = alike.next_back().is_some_and(|last| last.call == *call) && !has_changed;
        if is_a_repeat && alike.count() + 1 >= CALLS_OF_ONE_SHAPE {
            // An agent that keeps repeating itself would push the calls that matter out of the log.
            return;
        }
        self.0.push(Arc::new(LoggedCall { call: call.clone(), shape, at, was_refused }));

        // The calls before the first `fail` and the first `finish` decide how the pod ends, so
        // later calls do not stand in for them.
        let first_fail = self.0.iter().position(|entry| matches!(entry.call, PodCall::Fail { .. }));
        let first_finish = self.0.iter().position(|entry| {
            matches!(
                entry.call,
                PodCall::Finish | PodCall::Status(_, StatusKind::Publish { then_finish: true })
            )
        });
        let since_the_end = first_fail.max(first_finish).unwrap_or(0)..self.0.len();
        let alike: Vec<_> = since_the_end.filter(|&at| self.0[at].shape == shape).collect();
        if let [_first, oldest, next, ..] = alike[..]
            && alike.len() > CALLS_OF_ONE_SHAPE
        {
            self.fold(oldest, next);
        } else if self.0.len() > CALLS_IN_ALL {
            // New shapes keep coming only from the probes of containers that keep restarting.
            let probe = self.0.iter().position(|entry| matches!(entry.call, PodCall::Probe(_)));
            let status =
                || self.0.iter().position(|entry| matches!(entry.call, PodCall::Status(..)));
            if let Some(oldest) = probe.or_else(status) {
                self.0.remove(oldest);
            }
        }
    }

    /// Drops the call at `old`. If it is a report, its exits become `lastState` in the one at `next`.
    fn fold(&mut self, old: usize, next: usize) {
        if let (PodCall::Status(dropped, StatusKind::Report(_)), PodCall::Status(later, kind)) =
            (&self.0[old].call, &self.0[next].call)
        {
            let (dropped, mut later) = (dropped.unpack(), later.unpack());
            let earlier = Statuses::of(&dropped);
            for (_, container) in containers::all_mut(&mut later) {
                if let Some(old) = earlier.named(&container.name) {
                    recall_last_run(container, old);
                }
            }
            let call = PodCall::Status(PackedStatus::of(&later), kind.clone());
            Arc::make_mut(&mut self.0[next]).call = call;
        }
        self.0.remove(old);
    }

    /// Applies the calls to `desired`, each at the time when it was made.
    pub(super) fn replay(&self, desired: &mut DesiredStatus, pod: &PodContext<'_>) {
        // The calls were counted when they were made.
        let tally = desired.tally.clone();
        for entry in &self.0 {
            let outcome =
                desired.apply(entry.call.unpack(), &PodContext { now: &|| entry.at, ..*pod });
            // A probe's ticket has no way to fail alone, so its refusal would fail the status's too.
            if let Err(why) = outcome
                && !entry.was_refused
                && !matches!(entry.call, PodCall::Probe(_))
            {
                let needs_new_status = matches!(
                    entry.call,
                    PodCall::Status(_, StatusKind::Report(_) | StatusKind::Publish { .. })
                );
                desired.notes.late_refusal = Some(Arc::new(LateRefusal { why, needs_new_status }));
                desired.notes.only_ends = false;
            }
        }
        desired.tally = tally;
    }
}

/// Names the kind of a call, and all that it speaks of.
fn shape_of(call: &PodCall) -> Vec<String> {
    match call {
        PodCall::Status(given, StatusKind::Update(edit)) => {
            let mut shape = parts_of(given);
            shape.push(format!("update {} {:?}", edit.is_from_setter, edit.removed_conditions));
            for (_, edited) in containers::all(given) {
                shape.extend(edit.changed_fields(edited).into_keys());
            }
            shape
        }
        PodCall::Status(given, kind) => [parts_of(given), vec![format!("{kind:?}")]].concat(),
        PodCall::Probe(result) => {
            vec![format!("{:?}", result.probe.kind), result.container.clone()]
        }
        PodCall::Fail { .. } => vec!["fail".to_owned()],
        PodCall::Finish => vec!["finish".to_owned()],
        PodCall::Force => vec!["force".to_owned()],
    }
}

/// The fields that `status` has, with its containers' names and its conditions' types.
fn parts_of(status: &PodStatus) -> Vec<String> {
    let json = serde_json::to_value(status).unwrap_or_default();
    let fields = json.as_object().into_iter().flat_map(|fields| fields.keys());
    let names = containers::all(status).map(|(_, container)| &container.name);
    let types = conditions::list(status).iter().map(|condition| &condition.type_);
    let mut parts: Vec<_> = fields.chain(names).chain(types).cloned().collect();
    parts.sort();
    parts
}
