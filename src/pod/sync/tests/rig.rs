//! A test rig: one pod's state machine, together with its inputs. A *sync* is one turn of the
//! machine, which sends at most one request.

use crate::api::{ApiError, Rejection, UnknownFields, Verb};
use crate::object::{Moment, Origin};
use crate::pod::desired::{PackedDesired, PodCall, StatusKind};
use crate::pod::model::ObservedPod;
use crate::pod::model::{Spec, StatusOwnership};
use crate::pod::sync::{Conclusion, GivenSpec, Request, Vanished, WriteOptions};
use crate::pod::sync::{Inputs, Next, Notice, PodId, PodIdentity, PodMachine, Response};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use std::time::Duration;

/// How long the machine waits for the watch before it reads the pod.
pub(super) const PATIENCE: Duration = Duration::from_millis(200);
const START: &str = "2020-01-01T00:00:00Z";

/// The server's pod at `version`, whose status has this message.
pub(super) fn stored(version: u32, message: &str) -> ObservedPod {
    changed(version, message, json!({}))
}

pub(super) fn changed(version: u32, message: &str, changes: Value) -> ObservedPod {
    let mut pod = json!({
        "metadata": {"uid": "uid", "namespace": "ns", "name": "pod", "resourceVersion": version.to_string()},
        "status": {"phase": "Running", "startTime": START, "message": message},
    });
    json_patch::merge(&mut pod, &changes);
    serde_json::from_str(&pod.to_string()).unwrap()
}

pub(super) fn refusal() -> Rejection {
    Rejection { code: 422, message: "no".into() }
}

pub(super) struct Rig {
    pub(super) state: PodMachine,
    pub(super) pod: PodIdentity,
    pub(super) options: WriteOptions,
    desired: PackedDesired,
    pub(super) now: Duration,
    pub(super) notices: Vec<Notice>,
    pub(super) request: Option<Request>,
    /// What the last answer said about whether another sync may be due.
    pub(super) has_news: bool,
    moments: u64,
}

macro_rules! inputs {
    ($rig:expr) => {
        &Inputs {
            pod: &$rig.pod,
            desired: &$rig.desired,
            options: &$rig.options,
            node: Some("node"),
            unknown_fields: UnknownFields::default(),
            now: $rig.now,
            wall: $rig.pod.tracked_at,
        }
    };
}

impl Rig {
    pub(super) fn new() -> Self {
        let id = PodId { namespace: "ns".into(), name: "pod".into(), uid: "uid".into() };
        let tracked_at: Timestamp = START.parse().unwrap();
        Self {
            state: PodMachine::new(GivenSpec::Stored(Spec::default(), 0), Duration::ZERO),
            pod: PodIdentity {
                id,
                is_static: false,
                created: None,
                tracked_at,
                may_be_ready: false,
            },
            options: WriteOptions {
                ownership: StatusOwnership::default(),
                strategy: crate::WriteStrategy::Apply,
                guard_writes: true,
                delete_finished: true,
            },
            desired: PackedDesired::new(&Default::default()),
            now: Duration::ZERO,
            notices: Vec::new(),
            request: None,
            has_news: false,
            moments: 0,
        }
    }

    /// An idle pod, whose status with the message "a" is published, and stored at version 1.
    pub(super) fn at_rest() -> Self {
        let mut rig = Self::new();
        rig.show(stored(1, "a"));
        rig.publish("a");
        assert_eq!(rig.done(), Conclusion::Stored);
        rig.notices.clear();
        rig
    }

    /// As `at_rest`, with an apply of "b" under way.
    pub(super) fn writing() -> Self {
        let mut rig = Self::at_rest();
        rig.publish("b");
        assert_eq!(rig.sends(), Verb::Apply);
        rig
    }

    pub(super) fn moment(&mut self) -> Moment {
        self.moments += 1;
        Moment(self.moments)
    }

    pub(super) fn call(&mut self, call: PodCall) {
        let now = || self.pod.tracked_at;
        let pod = self.state.snapshot().context(&self.pod, &self.options.ownership, &now);
        let mut desired = self.desired.unpack(&pod);
        let (mut next, outcome) =
            self.desired.apply(&mut desired, call.clone(), &call.pack(), &pod);
        outcome.unwrap();
        next.tally.calls += 1;
        self.desired = next;
    }

    pub(super) fn publish(&mut self, message: &str) {
        let status = serde_json::from_value(json!({"phase": "Running", "message": message}));
        self.call(PodCall::Status(status.unwrap(), StatusKind::Publish { then_finish: false }));
    }

    pub(super) fn show(&mut self, observed: ObservedPod) -> bool {
        let moment = self.moment();
        self.state.observe(observed, Origin::Event, moment)
    }

    pub(super) fn show_gone(&mut self, uid: &str) -> Vanished {
        self.state.observe_gone(uid, &self.pod, self.now)
    }

    pub(super) fn is_due(&self) -> bool {
        self.state.due(inputs!(self)).is_some()
    }

    fn poll(&mut self) -> Next {
        let moment = self.moment();
        let next = self.state.poll_request(inputs!(self), moment);
        self.notices.extend(self.state.take_notices());
        next
    }

    /// Runs a sync, and panics if it sends a request.
    #[track_caller]
    pub(super) fn done(&mut self) -> Conclusion {
        let Next::Done(conclusion) = self.poll() else { panic!("it sent a request") };
        conclusion
    }

    /// Runs a sync, and panics unless it sends a request.
    #[track_caller]
    pub(super) fn sends(&mut self) -> Verb {
        match self.poll() {
            Next::Done(conclusion) => panic!("it sent nothing: {conclusion:?}"),
            Next::Send(request) => match self.request.insert(request) {
                Request::Get { .. } => Verb::Get,
                Request::Find { .. } => Verb::List,
                Request::Write { verb, .. } => *verb,
                Request::Delete(_) => Verb::Delete,
            },
        }
    }

    pub(super) fn body(&self) -> String {
        let Some(Request::Write { body, .. }) = &self.request else { panic!("it is no write") };
        String::from_utf8(body.clone()).unwrap()
    }

    /// Answers a read or a write.
    pub(super) fn answer(&mut self, result: Result<ObservedPod, ApiError>) -> Conclusion {
        match self.request.take().unwrap() {
            Request::Write { verb, onto, write, .. } => {
                self.respond(Response::Written { verb, onto, write, result })
            }
            _ => self.respond(Response::Read(result)),
        }
    }

    pub(super) fn respond(&mut self, answer: Response) -> Conclusion {
        let moment = self.moment();
        let conclusion;
        (conclusion, self.has_news) = self.state.handle_response(answer, inputs!(self), moment);
        self.notices.extend(self.state.take_notices());
        conclusion
    }
}
