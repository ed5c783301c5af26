//! A reference model of the status rules for a pod with one container, and random calls on it.
//! It knows nothing of coalescing or of the server: it says where any sequence of calls must end.

use crate::support::*;
use fastrand::Rng;
use k8s_openapi::api::core::v1::PodStatus;
use podstatus::{Error, PodHandle, Ticket};
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Waiting,
    Running,
    Exited(i64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Doubt {
    None,
    UntilAPass,
    UntilAStatus,
}

#[derive(Clone, Debug)]
struct Report {
    phase: &'static str,
    state: State,
    ready: bool,
    restarts: i32,
    /// Names the pod and counts its publishes, so that an observer can tell old from new.
    mark: String,
}

/// What the rules decide about a status.
#[derive(Debug, PartialEq)]
pub(crate) struct Summary {
    phase: String,
    reason: Option<String>,
    state: Option<State>,
    ready: bool,
    mark: Option<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct Model {
    pub(crate) policy: &'static str,
    pub(crate) gated: bool,
    pub(crate) gate_open: bool,
    pub(crate) finished: bool,
    /// A new writer would not know of the failure by which a completed container came to run again.
    pub(crate) keeps_its_writer: bool,
    last: Option<Report>,
    live_phase: &'static str,
    outcome: Option<&'static str>,
    evicted: bool,
    /// The eviction came before any other ending, so its reason shows.
    ended_by_eviction: bool,
    /// The exit codes that were published, or assumed for a running container.
    exits: Vec<i64>,
    /// The restart count of the last run that failed.
    failed_run: Option<i32>,
    /// The restart count of the last wait that `finish` may have ended with an earlier failure.
    failed_wait: Option<i32>,
    /// The container exited in a way that its policy does not restart.
    is_over: bool,
    /// It has done so at some time, so the server may have to be shown a failure before a new run.
    was_over: bool,
    /// What the statuses that were refused since the last accepted one said against readiness.
    doubt: Doubt,
    /// An earlier writer accepted calls, and this one knows only their result.
    has_restarted: bool,
    publishes: u32,
}

fn is_terminal(phase: &str) -> bool {
    phase == "Succeeded" || phase == "Failed"
}

impl Model {
    pub(crate) fn random(rng: &mut Rng) -> Self {
        Self {
            policy: ["Always", "OnFailure", "Never"][rng.usize(..3)],
            gated: rng.u8(..4) == 0,
            gate_open: false,
            finished: false,
            keeps_its_writer: false,
            last: None,
            live_phase: "Pending",
            outcome: None,
            evicted: false,
            ended_by_eviction: false,
            exits: Vec::new(),
            failed_run: None,
            failed_wait: None,
            is_over: false,
            was_over: false,
            doubt: Doubt::None,
            has_restarted: false,
            publishes: 0,
        }
    }

    pub(crate) fn spec(&self) -> Value {
        let gates = self.gated.then(|| json!([{"conditionType": GATE}]));
        json!({"spec": {"restartPolicy": self.policy, "readinessGates": gates}})
    }

    pub(crate) fn has_published(&self) -> bool {
        self.last.is_some()
    }

    pub(crate) fn mark(&self) -> Option<&str> {
        self.last.as_ref().map(|last| last.mark.as_str())
    }

    /// Makes a random call, and checks that it is accepted exactly if the rules allow it.
    pub(crate) fn random_call(&mut self, pod: &PodHandle, rng: &mut Rng) -> Option<Ticket> {
        let (allowed, answer) = match if self.last.is_none() { 99 } else { rng.u8(..100) } {
            0..3 => (self.finish(), Ok(pod.finish())),
            3..5 => (self.evict(), pod.fail("Evicted", "evicted")),
            5..25 => {
                let passed = rng.bool();
                (self.probe(passed), Ok(pod.set_container_ready(APP_ID, passed)))
            }
            _ => {
                let report = self.random_report(&pod.id().uid, rng);
                let runs_again =
                    self.was_over && !self.is_over && !matches!(report.state, State::Exited(_));
                // Whether `finish` has stored this run as failed depends on the writes.
                let may_have_failed =
                    report.state == State::Exited(0) && self.failed_wait == Some(report.restarts);
                if (runs_again && !self.keeps_its_writer)
                    || may_have_failed
                    || (self.has_restarted && self.contradicts_an_exit(&report))
                {
                    return None;
                }
                (self.publish(report.clone()), pod.publish(report.status()))
            }
        };
        match answer {
            Ok(_) => assert!(allowed, "accepted against the rules: {self:?}"),
            Err(Error::Refused(ref refusal)) => assert!(!allowed, "{refusal}: {self:?}"),
            Err(ref error) => assert_eq!(*error, Error::Gone),
        }
        answer.ok()
    }

    /// Tells a new writer all that the old one had accepted.
    pub(crate) fn repeat(&mut self, pod: &PodHandle) {
        self.has_restarted = true;
        self.doubt = Doubt::None;
        let Some(last) = &self.last else { return };
        let mut calls = vec![];
        if self.ended_by_eviction {
            calls.push(pod.fail("Evicted", "evicted"));
        }
        let phase = self.outcome.filter(|_| !self.ended_by_eviction).unwrap_or(last.phase);
        calls.push(pod.publish(Report { phase, ..last.clone() }.status()));
        if self.evicted {
            calls.push(pod.fail("Evicted", "evicted"));
        }
        // The new writer may have learned that `finish` ended the container, which then stands.
        assert!(
            self.finished || calls.iter().all(|call| matches!(call, Ok(_) | Err(Error::Gone))),
            "{calls:?}"
        );
        if self.finished {
            pod.finish();
        }
    }

    fn random_report(&mut self, uid: &str, rng: &mut Rng) -> Report {
        let last = self.last.as_ref();
        let state = match rng.u8(..20) {
            0 => State::Waiting,
            1 => State::Exited(0),
            2..4 => State::Exited(1),
            4..10 => State::Running,
            _ => last.map_or(State::Waiting, |last| last.state),
        };
        let phase = match rng.u8(..30) {
            0 => "Succeeded",
            1 => "Failed",
            2..5 => "Pending",
            5..10 => "Running",
            _ => self.outcome.unwrap_or("Running"),
        };
        let restarted = last
            .is_some_and(|last| last.state != state && last.state != State::Running)
            && rng.bool();
        self.publishes += 1;
        Report {
            phase,
            state,
            ready: state == State::Running && rng.bool(),
            restarts: last.map_or(0, |last| last.restarts) + i32::from(restarted),
            mark: format!("{uid} {}", self.publishes),
        }
    }

    fn restarts(&self, code: i64) -> bool {
        self.policy == "Always" || (self.policy == "OnFailure" && code != 0)
    }

    fn contradicts_an_exit(&self, report: &Report) -> bool {
        match report.state {
            State::Waiting | State::Running => self.is_over,
            State::Exited(0) => {
                self.failed_run.is_some_and(|run| !self.restarts(1) || run == report.restarts)
            }
            State::Exited(_) => false,
        }
    }

    fn publish(&mut self, report: Report) -> bool {
        let other_outcome =
            !self.evicted && self.outcome.is_some_and(|outcome| outcome != report.phase);
        if other_outcome || self.contradicts_an_exit(&report) {
            self.doubt = match report.state {
                _ if is_terminal(report.phase) => Doubt::UntilAStatus,
                State::Running if report.ready => self.doubt,
                State::Running => Doubt::UntilAPass,
                _ => Doubt::UntilAStatus,
            };
            return false;
        }
        self.doubt = Doubt::None;
        self.is_over = matches!(report.state, State::Exited(code) if !self.restarts(code));
        self.was_over |= self.is_over;
        match is_terminal(report.phase) {
            true => _ = self.outcome.get_or_insert(report.phase),
            false if self.outcome.is_none() => self.live_phase = report.phase,
            false => {}
        }
        self.last = Some(report);
        self.note_failure();
        true
    }

    fn note_failure(&mut self) {
        match self.last.as_ref().map(|last| last.state) {
            Some(State::Exited(code)) => self.exits.push(code),
            Some(State::Running) if self.finished => self.exits.push(self.assumed_exit()),
            Some(State::Waiting) if self.finished && self.failed_run.is_some() => {
                self.failed_wait = self.last.as_ref().map(|last| last.restarts);
            }
            _ => {}
        }
        let failed = |last: &&Report| {
            if let State::Exited(code) = last.state {
                code != 0
            } else {
                self.finished && last.state == State::Running && self.assumed_exit() != 0
            }
        };
        self.failed_run =
            self.last.as_ref().filter(failed).map(|last| last.restarts).or(self.failed_run);
    }

    /// What `finish` reports for a container with no end.
    fn assumed_exit(&self) -> i64 {
        if self.outcome == Some("Succeeded") { 0 } else { 137 }
    }

    fn probe(&mut self, passed: bool) -> bool {
        if passed && self.doubt == Doubt::UntilAPass {
            self.doubt = Doubt::None;
        }
        if let Some(last) = self.last.as_mut().filter(|last| last.state == State::Running) {
            last.ready = passed;
        }
        true
    }

    fn evict(&mut self) -> bool {
        self.ended_by_eviction |= self.outcome.is_none();
        self.evicted = *self.outcome.get_or_insert("Failed") == "Failed";
        self.evicted
    }

    fn finish(&mut self) -> bool {
        self.outcome.get_or_insert("Failed");
        self.finished = true;
        self.note_failure();
        true
    }

    /// Checks a status that is to be the last word on the calls so far.
    pub(crate) fn check(&self, stored: &Value) -> Result<(), String> {
        let found = Summary {
            phase: stored["phase"].as_str().unwrap_or_default().into(),
            reason: stored["reason"].as_str().map(Into::into),
            state: stored["containerStatuses"][0]["state"].as_object().map(
                |state| match exit_code(stored, "containerStatuses", 0) {
                    Some(code) => State::Exited(code),
                    None if state.contains_key("running") => State::Running,
                    None => State::Waiting,
                },
            ),
            ready: is_ready(stored),
            mark: mark(stored).map(Into::into),
        };
        let runs = self.last.as_ref().is_some_and(|last| last.state == State::Running);
        // While a container runs, the outcome shows only if an earlier write got it through.
        let shown =
            self.outcome.filter(|outcome| self.finished || !runs || found.phase == *outcome);
        // A new writer that is told the outcome first holds the phase at whatever the server has.
        let held_as_found =
            self.has_restarted && self.outcome.is_some() && !is_terminal(&found.phase);
        let live_phase = if held_as_found { &found.phase } else { self.live_phase };
        // `finish` turns no run that failed into a success. Whether it knows of one depends on the writes.
        let keeps_its_failure = |last: &Report| {
            self.finished
                && self.assumed_exit() == 0
                && [self.failed_run, self.failed_wait].contains(&Some(last.restarts))
                && found.state == Some(State::Exited(1))
        };
        let expected = Summary {
            phase: shown.unwrap_or(live_phase).into(),
            reason: (self.ended_by_eviction && shown.is_some()).then(|| "Evicted".into()),
            state: self.last.as_ref().map(|last| match last.state {
                State::Running if keeps_its_failure(last) => State::Exited(1),
                State::Running if self.finished => State::Exited(self.assumed_exit()),
                // Whether the writer still knows of an earlier exit depends on the writes too.
                State::Waiting if self.finished => match found.state {
                    Some(State::Exited(code)) if self.exits.contains(&code) => State::Exited(code),
                    _ => State::Waiting,
                },
                state => state,
            }),
            ready: self.last.as_ref().is_some_and(|last| last.ready)
                && self.outcome.is_none()
                && self.doubt == Doubt::None
                && (!self.gated || self.gate_open),
            mark: self.last.as_ref().map(|last| last.mark.clone()),
        };
        if found == expected {
            Ok(())
        } else {
            Err(format!("{found:?} is not {expected:?} for {self:?}"))
        }
    }
}

/// The mark of the publish that a stored status came from.
pub(crate) fn mark(stored: &Value) -> Option<&str> {
    condition_of(stored, "Initialized")["message"].as_str()
}

impl Report {
    fn status(&self) -> PodStatus {
        let state = match self.state {
            State::Waiting => waiting(),
            State::Running => up(),
            State::Exited(code) => exit(code as i32),
        };
        let marked = json!({"type": "Initialized", "status": "True", "message": self.mark});
        let mut status = status(self.phase, state, self.ready).plus(marked);
        status.container_statuses.as_mut().unwrap()[0].restart_count = self.restarts;
        status
    }
}
