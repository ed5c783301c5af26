//! The reference model: which calls are accepted, and which status they add up to.
//!
//! It restates `docs/status-rules.md` and uses none of the library's code. It applies each call at
//! once to the whole truth, as if the writer always knew what the server holds. That the real
//! writer ends in the same place, from any seed and whenever its list arrives, is what is tested.

use crate::call::{Call, EVICT_REASON, Edit, FAIL_REASON, Named};
use crate::history::THEIR_REASON;
use crate::spec::{Role, Spec};
use crate::status::{Container, Phase, State, Status};

/// The exit code of a container whose exit nobody saw.
const KILLED: i32 = 137;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verdict {
    Accepted,
    Refused,
    /// The result depends on what happens to be stored, or the model does not cover it.
    Unspecified,
}

/// Where the phase and the conditions come from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Source {
    /// This agent has neither reported nor published, so they stay as the server has them.
    Stored,
    Reported,
    Published,
}

/// The first terminal phase, which is final.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Ending {
    pub(crate) phase: Phase,
    pub(crate) reason: Option<&'static str>,
}

/// How long a refused status keeps a container unready.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Unready {
    #[default]
    No,
    UntilAProbePasses,
    UntilAStatusIsAccepted,
}

/// What the rules remember of a container, beside its status.
#[derive(Clone, Copy, Debug, Default)]
struct Memory {
    /// Its readiness probe's last result in this run. With no probe, it begins as true.
    passes: bool,
    /// The last run that failed, and its exit code.
    failure: Option<(i32, i32)>,
    /// It has at some time exited in a way that is not restarted.
    has_been_over: bool,
    /// Its exit is one that an earlier agent's `finish` made up, and that nobody has reported.
    exit_is_assumed: bool,
    /// Its status before the wait that it is in, if it had exited and an early call reported the wait.
    exit_before_an_early_wait: Option<Container>,
    unready: Unready,
}

#[derive(Clone, Debug)]
pub(crate) struct Model {
    pub(crate) spec: Spec,
    pub(crate) source: Source,
    /// As the agent gave them, before `finish` ends them.
    pub(crate) containers: Vec<Container>,
    memory: Vec<Memory>,
    pub(crate) pod_ip: Option<String>,
    pub(crate) resize: Option<String>,
    /// The last phase before the ending. `None` if it may be Pending or Running.
    live_phase: Option<Phase>,
    pub(crate) ending: Option<Ending>,
    /// Nothing ran at some moment since the ending, so a write may have got it through.
    ending_may_be_stored: bool,
    /// The writer has surely seen a terminal phase on the server.
    ending_is_seen: bool,
    /// Another client's reason, which may have come with the first terminal phase that the writer saw.
    reason_seen_with_the_ending: Option<&'static str>,
    /// The agent found the ending on the server, and has not given that phase itself.
    ending_is_the_servers: bool,
    /// This agent has called `fail` or `evict`, so the phase in a later status is ignored.
    ignores_phases: bool,
    pub(crate) is_finished: bool,
    /// A status has been refused since the last one that was accepted.
    has_refusal: bool,
    /// That status had a terminal phase, which keeps the whole pod unready.
    refused_an_ending: bool,
    /// An earlier agent made calls, of which this writer knows only the stored result.
    has_restarted: bool,
    /// The writer has surely read the pod. Until then, any call may be an early one.
    is_read: bool,
    pub(crate) is_deleting: bool,
    pub(crate) gate_is_open: bool,
    pub(crate) generation: Option<i64>,
}

/// Which calls are accepted.
impl Model {
    pub(crate) fn judge(&self, call: &Call) -> Verdict {
        match call {
            Call::Report { containers, .. } => self.judge_containers(containers),
            Call::Publish { phase, containers, .. } => {
                let is_another = self.ending.is_some_and(|ending| ending.phase != *phase);
                if is_another && !self.ignores_phases {
                    return Verdict::Refused;
                }
                self.judge_containers(containers)
            }
            Call::Fail | Call::Evict if self.has_ended_as(Phase::Succeeded) => Verdict::Refused,
            // The closure is shown what a refusal or `finish` made of the container. The rules do
            // not say how much of that the agent then adopts.
            Call::Update(edit)
                if edit.container().is_some() && (self.has_refusal || self.is_finished) =>
            {
                Verdict::Unspecified
            }
            // A refused status may have called the pod unready for another container's sake.
            Call::SetReady { passed: true, .. }
                if self.has_refusal && self.containers.len() > 1 =>
            {
                Verdict::Unspecified
            }
            _ => Verdict::Accepted,
        }
    }

    /// Whether `call` shows a container alive that once had an exit which is not restarted. An
    /// early call is checked against the copy given to `track`, which may still have that exit.
    pub(crate) fn may_revive_in_a_stale_copy(&self, call: &Call) -> bool {
        let (Call::Report { containers, .. } | Call::Publish { containers, .. }) = call else {
            return false;
        };
        let is_revived = |(at, next): &(usize, Container)| {
            self.memory[*at].has_been_over && !matches!(next.state, State::Exited(_))
        };
        self.has_restarted && !self.is_read && containers.iter().any(is_revived)
    }

    fn judge_containers(&self, named: &Named) -> Verdict {
        let verdicts: Vec<_> = named.iter().map(|(at, next)| self.judge_step(*at, next)).collect();
        let worst =
            [Verdict::Unspecified, Verdict::Refused].into_iter().find(|it| verdicts.contains(it));
        worst.unwrap_or(Verdict::Accepted)
    }

    fn judge_step(&self, at: usize, next: &Container) -> Verdict {
        let (old, role) = (self.containers[at], self.role(at));
        if role == Role::Init && old.state == State::Exited(0) && next.state != old.state {
            // The pod initialises again, which needs a sandbox, and the model has none.
            return Verdict::Unspecified;
        }
        let has_exited = |container: &Container| matches!(container.state, State::Exited(_));
        if has_exited(&old) && self.is_over(at) && !has_exited(next) {
            return Verdict::Refused;
        }
        let runs_after_its_failure =
            next.is_running() && self.memory[at].failure.is_some_and(|(run, _)| run == next.run);
        if runs_after_its_failure && self.has_restarted && old.state == State::Waiting {
            // Only `lastState` has that failure, and with no ID there, a new writer cannot tell
            // which run it was. So the rules do not say which exit `finish` gives this run.
            return Verdict::Unspecified;
        }
        if let Some((run, code)) = self.memory[at].failure
            && next.state == State::Exited(0)
            && (next.run == run || !self.spec.restarts(role, code))
        {
            let is_forgotten = self.has_restarted && !has_exited(&old);
            return if is_forgotten { Verdict::Unspecified } else { Verdict::Refused };
        }
        Verdict::Accepted
    }
}

/// What a call changes.
impl Model {
    pub(crate) fn new(spec: Spec, generation: Option<i64>) -> Self {
        Self {
            source: Source::Stored,
            containers: vec![Container::default(); spec.containers.len()],
            memory: vec![Memory::default(); spec.containers.len()],
            spec,
            pod_ip: None,
            resize: None,
            live_phase: Some(Phase::Pending),
            ending: None,
            ending_may_be_stored: false,
            ending_is_seen: false,
            reason_seen_with_the_ending: None,
            ending_is_the_servers: false,
            ignores_phases: false,
            is_finished: false,
            has_refusal: false,
            refused_an_ending: false,
            has_restarted: false,
            is_read: false,
            is_deleting: false,
            gate_is_open: false,
            generation,
        }
    }

    /// The status of a container after it has moved on to `state`, in `run`.
    pub(crate) fn next_status(&self, at: usize, state: State, run: i32) -> Container {
        let (old, spec) = (self.containers[at], &self.spec.containers[at]);
        if (state, run) == (old.state, old.run) {
            return old;
        }
        let last_state = match (old.state, state) {
            (State::Running, State::Waiting) => Some(KILLED),
            // That run's exit was never seen, and an older exit must not pass for it.
            (State::Running, _) if run > old.run => None,
            (State::Exited(_), State::Exited(_)) if run == old.run => old.last_state,
            (State::Exited(code), _) => Some(code),
            _ => old.last_state,
        };
        let started =
            state == State::Running && spec.role != Role::Ephemeral && !spec.has_startup_probe;
        let ready = match spec.role {
            Role::Init => state == State::Exited(0),
            _ => started && !spec.has_readiness_probe,
        };
        Container { state, run, last_state, started, ready, mark: old.mark }
    }

    pub(crate) fn accept(&mut self, call: &Call) {
        match call {
            Call::Report { containers, pod_ip, .. } => {
                self.take_status(Source::Reported, containers, pod_ip)
            }
            Call::Publish { phase, containers, pod_ip, resize, .. } => {
                self.take_status(Source::Published, containers, pod_ip);
                self.resize = resize.clone();
                self.move_to(*phase, None);
                self.ending_is_the_servers = false;
            }
            Call::Update(Edit::Resize(text)) => self.resize = Some(text.clone()),
            &Call::Update(Edit::Mark(at, mark)) => self.containers[at].mark = mark,
            &Call::Update(Edit::Ready(at, ready)) => self.set_ready(at, ready),
            &Call::Update(Edit::Exit(at, code)) => {
                self.containers[at] =
                    self.next_status(at, State::Exited(code), self.containers[at].run);
            }
            &Call::SetReady { at, run, passed } if self.is_running(at, run) => {
                self.set_ready(at, passed)
            }
            &Call::SetStarted { at, run, passed } if self.is_running(at, run) => {
                self.containers[at].started = passed;
            }
            Call::SetReady { .. } | Call::SetStarted { .. } => {}
            Call::Fail => self.fail(FAIL_REASON),
            Call::Evict => self.fail(EVICT_REASON),
            Call::Finish => {
                let by_exits =
                    self.phase_by_exits(true).filter(|_| self.source != Source::Published);
                self.move_to(by_exits.unwrap_or(Phase::Failed), None);
                self.is_finished = true;
            }
        }
        if self.source == Source::Reported {
            self.derive();
        }
        self.remember_exits();
        self.ending_may_be_stored |= self.ending.is_some() && !self.is_held();
    }

    /// A refused status leaves the pod no readier than it says. If it is refused for a terminal phase
    /// that was found on the server, its exits are taken. It changes nothing else.
    pub(crate) fn refuse(&mut self, call: &Call) {
        let (Call::Report { containers, .. } | Call::Publish { containers, .. }) = call else {
            return;
        };
        self.has_refusal = true;
        self.refused_an_ending |=
            matches!(call, Call::Publish { phase, .. } if phase.is_terminal());
        for &(at, said) in containers {
            let is_unready = match call {
                Call::Publish { .. } => !said.ready,
                _ => !(said.is_running() && self.is_running(at, said.run)),
            };
            if is_unready && self.role(at).serves() {
                let can_be_probed = said.is_running() && said.run == self.containers[at].run;
                self.memory[at].unready = if can_be_probed {
                    Unready::UntilAProbePasses
                } else {
                    Unready::UntilAStatusIsAccepted
                };
            }
        }
        if let Call::Publish { phase, .. } = call
            && self.ending_is_the_servers
            && !self.ignores_phases
            && !self.has_ended_as(*phase)
        {
            for &(at, said) in containers {
                // A completed init container may exit anew: a pod that has ended needs no sandbox.
                let has_exited = matches!(said.state, State::Exited(_))
                    && self.judge_step(at, &said) != Verdict::Refused;
                if has_exited || self.keeps_its_exit(at, &said) {
                    self.take_container(at, said);
                }
            }
            self.remember_exits();
        }
    }

    fn take_status(&mut self, source: Source, named: &Named, pod_ip: &Option<String>) {
        self.source = source;
        if source == Source::Published {
            self.keep_refused_containers_unready();
        }
        for &(at, next) in named {
            if source == Source::Published || !self.is_running(at, next.run) {
                self.memory[at].passes =
                    next.ready || !self.spec.containers[at].has_readiness_probe;
            }
            self.remember_an_early_wait(source, at, &next);
            self.take_container(at, next);
        }
        self.pod_ip = pod_ip.clone().or(self.pod_ip.take());
        (self.has_refusal, self.refused_an_ending) = (false, false);
        for memory in &mut self.memory {
            memory.unready = Unready::No;
        }
    }

    fn remember_an_early_wait(&mut self, source: Source, at: usize, next: &Container) {
        let old = self.containers[at];
        let remembered = &mut self.memory[at].exit_before_an_early_wait;
        if self.is_read || source != Source::Reported || next.state != State::Waiting {
            *remembered = None;
        } else if matches!(old.state, State::Exited(_)) {
            *remembered = Some(old);
        }
    }

    fn take_container(&mut self, at: usize, next: Container) {
        let keeps_its_exit = self.keeps_its_exit(at, &next);
        let old = self.containers[at];
        self.containers[at] =
            if keeps_its_exit { Container { mark: next.mark, ..old } } else { next };
        self.memory[at].exit_is_assumed = false;
    }

    /// Whether `next` shows the container of a finished pod waiting after the exit that it has.
    /// `finish` would end that wait with the same exit, so the exit stays as it is.
    fn keeps_its_exit(&self, at: usize, next: &Container) -> bool {
        let old = self.container_to_write(at);
        self.is_finished
            && !self.containers[at].is_running()
            && !self.memory[at].exit_is_assumed
            && next.state == State::Waiting
            && next.run == old.run
            && next.last_state.map(State::Exited) == Some(old.state)
    }

    /// A container that a refused status made unready stays so if the next publish leaves it out.
    pub(crate) fn keep_refused_containers_unready(&mut self) {
        for (container, memory) in self.containers.iter_mut().zip(&self.memory) {
            container.ready &= memory.unready == Unready::No;
        }
    }

    fn set_ready(&mut self, at: usize, passed: bool) {
        self.containers[at].ready = passed;
        self.memory[at].passes = passed;
        if passed && self.memory[at].unready == Unready::UntilAProbePasses {
            self.memory[at].unready = Unready::No;
        }
    }

    fn fail(&mut self, reason: &'static str) {
        self.move_to(Phase::Failed, Some(reason));
        self.ignores_phases = true;
    }

    fn move_to(&mut self, phase: Phase, reason: Option<&'static str>) {
        if phase.is_terminal() {
            self.ending.get_or_insert(Ending { phase, reason });
        } else if self.ending.is_none() {
            self.live_phase = Some(phase);
        }
    }

    /// Works out the containers' readiness and the phase, as `report` does.
    fn derive(&mut self) {
        for at in 0..self.containers.len() {
            if self.role(at).serves() {
                self.containers[at].ready = self.containers[at].started && self.memory[at].passes;
            }
        }
        let sidecar_runs = self.all(Role::Sidecar).any(|at| self.containers[at].is_running());
        if let Some(phase) = self.phase_by_exits(self.is_deleting)
            && (!sidecar_runs || self.init_has_failed())
        {
            self.move_to(phase, None);
        } else if self.all(Role::Regular).any(|at| self.containers[at].run == 0) {
            self.move_to(Phase::Pending, None);
        } else if !sidecar_runs
            || self.all(Role::Regular).any(|at| self.containers[at].is_running())
        {
            self.move_to(Phase::Running, None);
        } else {
            // With only sidecars running, the pod looks like one that initialises in a new sandbox.
            self.live_phase = None;
        }
    }

    /// How the pod ends once its sidecars have stopped, if nothing else is left to run.
    fn phase_by_exits(&self, nothing_restarts: bool) -> Option<Phase> {
        if self.init_has_failed() {
            return Some(Phase::Failed);
        }
        let mut phase = Phase::Succeeded;
        for at in self.all(Role::Regular) {
            let code =
                self.containers[at].last_exit().filter(|_| nothing_restarts || self.is_over(at))?;
            if code != 0 {
                phase = Phase::Failed;
            }
        }
        Some(phase)
    }

    fn init_has_failed(&self) -> bool {
        self.all(Role::Init)
            .any(|at| self.is_over(at) && self.containers[at].last_exit() != Some(0))
    }

    fn remember_exits(&mut self) {
        for at in 0..self.containers.len() {
            if let Container { state: State::Exited(code), run, .. } = self.container_to_write(at) {
                self.memory[at].has_been_over |= !self.spec.restarts(self.role(at), code);
                if code != 0 {
                    self.memory[at].failure = Some((run, code));
                }
            }
        }
    }
}

/// What happens to a pod besides the agent's calls.
impl Model {
    /// Makes room for a container that has been added to `spec`.
    pub(crate) fn follow_spec(&mut self) {
        self.containers.resize(self.spec.containers.len(), Container::default());
        self.memory.resize(self.spec.containers.len(), Memory::default());
    }

    pub(crate) fn be_failed_by_another_client(&mut self, reason: &'static str) {
        self.move_to(Phase::Failed, Some(reason));
        self.ending_may_be_stored = true;
    }

    /// Another client has added a reason to the stored ending. If the answer to the write of that
    /// ending was lost, the writer cannot tell this from a pod which that client ended.
    pub(crate) fn get_a_reason_after_the_end(&mut self, reason: &'static str) {
        if !self.ending_is_seen {
            self.reason_seen_with_the_ending = Some(reason);
        }
    }

    /// For when the writer is at rest, and so has read the pod.
    ///
    /// Early calls are applied to the status that the writer reads. If another client had ended the
    /// pod by then, a wait that was reported before that end counts as reported after it, and so
    /// leaves the exit as it is. Only `found` shows whether the read or the end came first.
    pub(crate) fn be_read(&mut self, found: &Status) {
        let is_their_end = self.ending.is_some_and(|ending| ending.reason == Some(THEIR_REASON));
        let expected = self.expected(found, false);
        for at in 0..self.containers.len() {
            let found = found.containers[at];
            if let Some(exit) = self.memory[at].exit_before_an_early_wait.take()
                && is_their_end
                && found != expected.containers[at]
                && found == (Container { mark: self.containers[at].mark, ..exit })
            {
                self.containers[at] = found;
            }
        }
        self.is_read = true;
        self.ending_is_seen = found.phase.is_terminal();
    }

    /// Another client has made the pod unready while no agent ran, so the probes' results are too old.
    pub(crate) fn lose_probe_results(&mut self) {
        for (memory, spec) in self.memory.iter_mut().zip(&self.spec.containers) {
            memory.passes &= !spec.has_readiness_probe;
        }
    }

    /// Forgets what only the old process knew. Returns false if the right status depends on that.
    pub(crate) fn restart(&mut self) -> bool {
        let mut is_predictable = true;
        for at in 0..self.containers.len() {
            self.memory[at].exit_before_an_early_wait = None;
            if self.is_finished {
                self.memory[at].exit_is_assumed |= self.containers[at].is_running();
                self.containers[at] = self.container_to_write(at);
            }
            let (container, memory) = (self.containers[at], self.memory[at]);
            let was_revived = memory.has_been_over && !matches!(container.state, State::Exited(_));
            let hides_a_failure = memory.failure.is_some_and(|(run, _)| self.is_running(at, run));
            is_predictable &= !was_revived && !hides_a_failure;
        }
        if self.ending.is_some() {
            self.live_phase = None;
        }
        self.source = Source::Stored;
        self.ending_is_the_servers = self.ending.is_some();
        self.ignores_phases = false;
        self.has_restarted = true;
        self.is_read = false;
        is_predictable
    }
}

/// The status that must be stored.
impl Model {
    /// Where the rules leave a choice, this takes the one that `found` has made.
    pub(crate) fn expected(&self, found: &Status, shows_a_held_phase: bool) -> Status {
        let got_through = self.ending_may_be_stored && found.phase.is_terminal();
        let ending = self.ending.filter(|_| !self.is_held() || got_through || shows_a_held_phase);
        let any_live_phase = if found.phase.is_terminal() { Phase::Running } else { found.phase };
        let theirs =
            self.reason_seen_with_the_ending.filter(|it| found.reason.as_deref() == Some(it));
        let reason = ending.and_then(|ending| ending.reason.or(theirs));

        let mut containers: Vec<_> =
            (0..self.containers.len()).map(|at| self.container_to_write(at)).collect();
        if self.is_finished {
            // An exit that `finish` takes from `lastState` may stay there too.
            for (container, found) in containers.iter_mut().zip(&found.containers) {
                if found.last_state.is_none() && container.last_state == container.last_exit() {
                    container.last_state = None;
                }
            }
        }
        let is_derived = self.source == Source::Reported;
        Status {
            phase: ending.map_or(self.live_phase.unwrap_or(any_live_phase), |ending| ending.phase),
            reason: reason.map(Into::into),
            containers,
            initialized: if is_derived && !self.is_finished {
                self.is_initialized()
            } else {
                found.initialized
            },
            containers_ready: self.containers_are_ready(),
            ready: self.is_ready(),
            disruption_target: reason == Some(EVICT_REASON),
            pod_ip: self.pod_ip.clone(),
            resize: self.resize.clone(),
            observed_generation: if is_derived {
                self.generation
            } else {
                found.observed_generation
            },
        }
    }

    fn container_to_write(&self, at: usize) -> Container {
        let (mut container, memory) = (self.containers[at], self.memory[at]);
        container.ready &= memory.unready == Unready::No;
        let assumed_exit = match (container.state, memory.failure) {
            (State::Waiting, _) => container.last_state,
            (State::Exited(_), _) => None,
            (State::Running, _) if !self.has_ended_as(Phase::Succeeded) => Some(KILLED),
            (State::Running, Some((run, code))) if run == container.run => Some(code),
            (State::Running, _) => Some(0),
        };
        match assumed_exit.filter(|_| self.is_finished) {
            Some(code) => {
                let has_completed = self.role(at) == Role::Init && code == 0;
                let ready = has_completed && self.source == Source::Reported;
                Container { state: State::Exited(code), started: false, ready, ..container }
            }
            None => container,
        }
    }

    fn is_initialized(&self) -> bool {
        let inits_are_done =
            self.all(Role::Init).all(|at| self.containers[at].state == State::Exited(0))
                && self.all(Role::Sidecar).all(|at| self.containers[at].started);
        let has_begun =
            self.all(Role::Regular).any(|at| self.containers[at].state != State::Waiting);
        inits_are_done || has_begun || self.has_ended_as(Phase::Succeeded)
    }

    fn containers_are_ready(&self) -> bool {
        let mut serving = self.all(Role::Sidecar).chain(self.all(Role::Regular));
        self.ending.is_none()
            && !self.refused_an_ending
            && serving.all(|at| self.container_to_write(at).ready)
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.containers_are_ready() && (self.gate_is_open || !self.spec.has_gate)
    }

    /// Whether the terminal phase waits for containers that still run.
    pub(crate) fn is_held(&self) -> bool {
        self.ending.is_some()
            && !self.is_finished
            && self.containers.iter().any(Container::is_running)
    }

    /// Whether a new agent would find all that matters in the stored status.
    pub(crate) fn is_all_in_the_status(&self) -> bool {
        !self.is_held() && !self.has_refusal
    }

    /// The running sidecars, last first, once they are all that keeps the pod from ending.
    pub(crate) fn sidecars_to_stop(&self) -> Vec<String> {
        let runs = |at: &usize| self.container_to_write(*at).is_running();
        let others_run = self.all(Role::Init).chain(self.all(Role::Regular)).any(|at| runs(&at));
        let is_ending =
            self.ending.is_some() || self.is_deleting || self.phase_by_exits(false).is_some();
        let idle = self.all(Role::Sidecar).filter(runs).filter(|_| is_ending && !others_run);
        idle.rev().map(|at| self.spec.containers[at].name.clone()).collect()
    }

    /// The phase that `report` would give, for an agent that publishes to start from.
    pub(crate) fn derived_phase(&self) -> Phase {
        let mut copy = self.clone();
        copy.derive();
        copy.ending.map(|ending| ending.phase).or(copy.live_phase).unwrap_or(Phase::Running)
    }

    pub(crate) fn live_phase(&self) -> Phase {
        self.live_phase.unwrap_or(Phase::Running)
    }

    pub(crate) fn passes(&self, at: usize) -> bool {
        self.memory[at].passes
    }

    pub(crate) fn role(&self, at: usize) -> Role {
        self.spec.containers[at].role
    }

    /// The indices of the containers in this role.
    pub(crate) fn all(&self, role: Role) -> impl DoubleEndedIterator<Item = usize> {
        (0..self.containers.len()).filter(move |at| self.role(*at) == role)
    }

    /// Whether the container has exited and is not to be restarted.
    pub(crate) fn is_over(&self, at: usize) -> bool {
        self.containers[at].last_exit().is_some_and(|code| !self.spec.restarts(self.role(at), code))
    }

    fn is_running(&self, at: usize, run: i32) -> bool {
        self.containers[at].is_running() && self.containers[at].run == run
    }

    fn has_ended_as(&self, phase: Phase) -> bool {
        self.ending.is_some_and(|ending| ending.phase == phase)
    }
}
