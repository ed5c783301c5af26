//! The calls that the agent made before the writer had read the pod.
//!
//! Such a call is applied to a status that may be out of date, or empty. When the server's status
//! arrives, the calls are applied again on top of it, as git rebases a branch. The result is the
//! same as if the pod had been read before the first call.
//!
//! The wait can be long, as for a static pod while the server is down, so the log is bounded. We
//! cannot drop a single call, since a later call may depend on it. For example, a probe's result
//! applies only to a container that an earlier `report` has listed. So a log that gets too long is
//! dropped whole. We then keep the status that the calls have built, and take from the server's
//! status only the containers and conditions that the agent has not given.

use super::call::{PodCall, StatusKind};
use super::state::{DesiredStatus, LateRefusal, PodContext};
use crate::pod::model::PackedStatus;
use k8s_openapi::jiff::Timestamp;
use std::sync::Arc;

/// The log holds this many calls, plus `MAX_CALLS_PER_CONTAINER` for each container.
const MAX_CALLS: usize = 64;
const MAX_CALLS_PER_CONTAINER: usize = 4;
/// Once the log has this many calls, we stop logging calls that repeat an earlier call and change
/// nothing.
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
    /// Whether the pod was being deleted at the time of the call. The replay must not use a later
    /// deletion. In a deleted pod every exit is final, so an exit from before the deletion would
    /// end the pod, although the container was in fact restarted.
    pod_was_deleting: bool,
    /// The call returned an error at the time, so the replay need not report a refusal again.
    was_refused: bool,
}

impl CallLog {
    /// Whether the agent has made no call.
    pub(super) fn is_empty(&self) -> bool {
        self.calls.is_empty() && !self.has_overflowed
    }

    /// Logs `call`. `has_changed` says whether the call changed the status that it was applied to.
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

    /// Whether `call` is in the log. A probe result is compared only with the latest logged result
    /// of the same probe.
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
            // If a call succeeded at the time and is invalid on the server's status, record the
            // error. That fails everyone who waits for the pod's next write. So we do not record it
            // for a probe's result, or the calls that gave a valid status would fail with it.
            if let Err(why) = outcome
                && !entry.was_refused
                && !matches!(entry.call, PodCall::Probe(_))
            {
                let needs_new_status = matches!(
                    entry.call,
                    PodCall::Status(_, StatusKind::Report(_) | StatusKind::Publish { .. })
                );
                desired.notes.late_refusal = Some(Arc::new(LateRefusal { why, needs_new_status }));
                // Otherwise the ticket of a `fail` or `finish` would succeed despite this error.
                desired.notes.only_ends = false;
            }
            // The same happens between any two calls on a pod that has been read.
            desired.follow_server(pod);
        }
        desired.tally = tally;
    }
}
