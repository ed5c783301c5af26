//! The calls that the agent made before the writer had read the pod.
//!
//! Such a call is applied to a status that may be out of date, or empty. When the server's status
//! arrives, the calls are applied again on top of that, as a branch is rebased. The result is the
//! one that they would have had if the pod had been read first.
//!
//! The wait can be long, as for a static pod while the server is down, so the log is bounded. No
//! single call can be dropped from it, since a later one may rest on it: a probe's result on the
//! report that brought its container, say. So a log that gets too long is dropped whole. The status
//! that the calls have built then stands, and the server's only fills its gaps.

use super::call::{PodCall, StatusKind};
use super::state::{DesiredStatus, LateRefusal, PodContext};
use crate::pod::model::PackedStatus;
use k8s_openapi::jiff::Timestamp;
use std::sync::Arc;

/// The log holds this many calls, and a few more for each container.
const MAX_CALLS: usize = 64;
const MAX_CALLS_PER_CONTAINER: usize = 4;
/// A log of this length takes no more calls that only repeat an earlier one.
const SKIP_REPEATS_FROM: usize = 8;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct CallLog {
    calls: Vec<Arc<LoggedCall>>,
    /// There were too many calls, so `calls` is empty and cannot be replayed.
    pub(super) has_overflowed: bool,
}

#[derive(Debug, PartialEq)]
struct LoggedCall {
    call: PodCall<PackedStatus>,
    at: Timestamp,
    /// A later deletion must not count for this call. An exit from before it would end the pod,
    /// although the container was then restarted.
    pod_was_deleting: bool,
    /// The caller was told so at the time.
    was_refused: bool,
}

impl CallLog {
    /// Whether the agent has made no call.
    pub(super) fn is_empty(&self) -> bool {
        self.calls.is_empty() && !self.has_overflowed
    }

    /// `has_changed` says whether the call changed the status that it was applied to.
    pub(super) fn push(
        &mut self,
        call: &PodCall<PackedStatus>,
        was_refused: bool,
        has_changed: bool,
        pod: &PodContext<'_>,
    ) {
        // An agent that reports on a timer would otherwise fill the log with nothing new.
        let is_skipped = !has_changed && self.calls.len() >= SKIP_REPEATS_FROM && self.has(call);
        if self.has_overflowed || is_skipped {
            return;
        }
        if self.calls.len() >= MAX_CALLS + MAX_CALLS_PER_CONTAINER * pod.spec.container_count() {
            *self = Self { calls: Vec::new(), has_overflowed: true };
            return;
        }
        self.calls.push(Arc::new(LoggedCall {
            call: call.clone(),
            at: (pod.now)(),
            pod_was_deleting: pod.is_deleting,
            was_refused,
        }));
    }

    /// Whether `call` is in the log. For a probe, only its latest result counts.
    fn has(&self, call: &PodCall<PackedStatus>) -> bool {
        let mut newest_first = self.calls.iter().rev().map(|entry| &entry.call);
        let is_comparable = |logged: &&PodCall<_>| match (logged, call) {
            (PodCall::Probe(old), PodCall::Probe(new)) => old.is_of_the_same_probe_as(new),
            _ => *logged == call,
        };
        newest_first.find(is_comparable) == Some(call)
    }

    /// Applies the calls to `desired`, each at the time when it was made.
    pub(super) fn replay(&self, desired: &mut DesiredStatus, pod: &PodContext<'_>) {
        // The calls were counted when they were made.
        let tally = desired.tally.clone();
        for entry in &self.calls {
            let then =
                PodContext { now: &|| entry.at, is_deleting: entry.pod_was_deleting, ..*pod };
            let outcome = desired.apply(entry.call.unpack(), &then);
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
