//! Makes the requests for pods, on behalf of the engine that schedules them. Each turn that the
//! engine gives to a pod is a *sync*. In a sync, the sink asks the pod's state machine for a
//! request, sends the request, and gives the answer to the machine.

use super::index::Index;
use super::restore::RestoreCheck;
use super::slot::{queue_if_due, replay_early_calls};
use super::tracked::{PodKey, Removal};
use crate::api::{ApiError, Verb};
use crate::engine::{Outcome, Sink};
use crate::pod::desired::PackedDesired;
use crate::pod::error::OnlyEnded;
use crate::pod::model::on_node;
use crate::pod::sync::{Conclusion, Inputs, Next, Notice, Request, Response};
use crate::pod::{Error, EventKind};
use std::sync::atomic::Ordering::Relaxed;
use std::{sync::Arc, time::Duration};

pub(crate) struct PodSink(pub(crate) Arc<Index>);

impl Sink<PodKey, PackedDesired> for PodSink {
    async fn write(&self, pod: &PodKey, desired: &PackedDesired) -> Outcome {
        pod.looks_new.store(false, Relaxed);
        let outcome = self.sync(pod, desired).await;
        if (desired.has_early_calls() || pod.is_refused())
            && let Some(slot) = self.0.get(&pod.identity.id.uid)
        {
            // The request might have been the first read of the pod. If so, the changes that the
            // agent made before the read can now be applied to the server's status.
            replay_early_calls(&slot);
            // If the agent changed the status during this sync, the urgency of that change was
            // judged against a status that the server has refused. Judge it again.
            if pod.is_refused() && slot.read(|it| it.tally.calls) > Some(desired.tally.calls) {
                queue_if_due(&slot);
            }
        }
        outcome
    }
}

impl PodSink {
    async fn sync(&self, pod: &PodKey, desired: &PackedDesired) -> Outcome {
        let clock = &pod.node_pods.context.clock;
        let inputs = pod.inputs(desired);
        let (next, notices) = pod.with_machine(|machine| {
            (machine.poll_request(&inputs, clock.moment()), machine.take_notices())
        });
        pass_on(pod, notices);
        let request = match next {
            Next::Send(request) => request,
            Next::Done(conclusion) => return self.outcome(pod, conclusion).without_request(),
        };

        let before = RestoreCheck::request(pod);
        let answer = send(pod, request).await;
        before.check(&answer, pod, &self.0);

        let inputs = Inputs { now: clock.now(), ..inputs };
        let ((conclusion, has_news), notices) = pod.with_machine(|machine| {
            (machine.handle_response(answer, &inputs, clock.moment()), machine.take_notices())
        });
        pass_on(pod, notices);
        let outcome = self.outcome(pod, conclusion);
        match has_news.then(|| pod.due_level(&inputs)).flatten() {
            Some(level) => outcome.and_touch(level),
            None => outcome,
        }
    }

    fn outcome(&self, pod: &PodKey, conclusion: Conclusion) -> Outcome {
        match conclusion {
            Conclusion::Stored => at_rest(pod, Outcome::stored()),
            Conclusion::Refused(refusal) => at_rest(pod, Outcome::refused(refusal)),
            Conclusion::OnlyEnded { refusal, is_deleted: false } => {
                at_rest(pod, Outcome::refused(OnlyEnded(refusal)))
            }
            Conclusion::OnlyEnded { refusal, is_deleted: true } => {
                self.0.retire(pod, Removal::Deleted);
                Outcome::gone(OnlyEnded(refusal))
            }
            Conclusion::Again => Outcome::deferred(Duration::ZERO),
            Conclusion::Wait(None) => Outcome::deferred(Duration::MAX),
            Conclusion::Wait(Some(until)) => {
                Outcome::deferred(until.saturating_sub(pod.node_pods.context.clock.now()))
            }
            Conclusion::Denied(obstacle, wait) => Outcome::failed(obstacle).not_before(wait),
            Conclusion::Failed(obstacle) => obstacle.into_outcome(),
            Conclusion::Gone => {
                self.0.retire(pod, Removal::Gone);
                Outcome::gone(Error::Gone)
            }
            Conclusion::Deleted { stored } => {
                self.0.retire(pod, Removal::Deleted);
                if stored {
                    Outcome::stored_and_gone(Error::Gone)
                } else {
                    Outcome::gone(Error::Gone)
                }
            }
        }
    }
}

/// Adds a timer to `outcome` if the idle pod needs one: to retry a denied write, or to check that
/// the server has removed the pod.
fn at_rest(pod: &PodKey, outcome: Outcome) -> Outcome {
    let now = pod.node_pods.context.clock.now();
    match pod.with_machine(|machine| machine.poll_timeout()) {
        Some(time) => outcome.again_after(time.saturating_sub(now)),
        None => outcome,
    }
}

async fn send(pod: &PodKey, request: Request) -> Response {
    let node_pods = &*pod.node_pods;
    match request {
        Request::Get { namespace, name } => {
            Response::Read(counted(pod, Verb::Get, node_pods.api.get(&namespace, &name).await))
        }
        Request::Find { namespace, name, node } => {
            let found = node_pods
                .api
                .find(&namespace, &name, node.as_deref().map(on_node).as_slice())
                .await;
            Response::Read(counted(pod, Verb::Get, found))
        }
        Request::Write { verb, onto, body, write } => {
            let result = counted(pod, verb, node_pods.api.write_status(verb, &onto, body).await);
            let result = result
                .map_err(|error| node_pods.learn_skew(&pod.node, error, || write.wanted_json()));
            Response::Written { verb, onto, write, result }
        }
        Request::Delete(observed) => {
            Response::Deleted(counted(pod, Verb::Delete, node_pods.api.delete(&observed).await))
        }
    }
}

fn counted<T>(pod: &PodKey, verb: Verb, result: Result<T, ApiError>) -> Result<T, ApiError> {
    let (id, error) = (&pod.identity.id, result.as_ref().err());
    tracing::debug!(node = &*pod.node, pod = %id, uid = id.uid, ?verb, ?error, "request answered");
    pod.node_pods.counters().requests.record(verb, error);
    if error.is_none() {
        pod.answered.set(pod.node_pods.context.clock.stamp());
    }
    result
}

fn pass_on(pod: &PodKey, notices: Vec<Notice>) {
    let node_pods = &pod.node_pods;
    let report = |kind| node_pods.report(&pod.node, &pod.identity.id, kind);
    for notice in notices {
        match notice {
            Notice::Refused(refusal) => report(EventKind::Refused(refusal)),
            Notice::NotPermitted(obstacle) => report(EventKind::NotPermitted(obstacle)),
            Notice::Contested(fields) => report(EventKind::Contested { fields }),
            Notice::Diverged => report(EventKind::Diverged),
            Notice::PhaseHeld(held) => {
                pod.count_as_held(true);
                report(EventKind::PhaseHeld(held));
            }
            Notice::PhaseReleased => pod.count_as_held(false),
            Notice::OnlySidecarsRun(names) => report(EventKind::OnlySidecarsRun(names)),
            Notice::ConditionIgnored(type_) => report(EventKind::ConditionIgnored(type_)),
            Notice::GenerationDropped => node_pods.leave_out_generations(),
            Notice::Coalesced(calls) => node_pods.counters().coalesced += calls,
            Notice::Suppressed => node_pods.counters().suppressed += 1,
            Notice::Repaired => node_pods.counters().repairs += 1,
        }
    }
}
