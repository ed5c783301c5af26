//! Chooses the calls of a node agent: mostly what a runtime would see next, and sometimes nonsense.

use crate::call::{Call, EVICT_REASON, Edit, FAIL_REASON, Named};
use crate::rules::{Model, Source};
use crate::spec::{Policy, Role};
use crate::status::{Container, Phase, State};
use fastrand::Rng;

/// How an agent gives a pod's status.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Style {
    Reports,
    Publishes,
    Both,
}

#[derive(Debug)]
pub(crate) struct Agent {
    pub(crate) style: Style,
    /// Counts the calls, so that each can give values that no earlier one gave.
    mark: u32,
}

impl Agent {
    pub(crate) fn random(rng: &mut Rng) -> Self {
        let style = match rng.u8(..10) {
            0..6 => Style::Reports,
            6..9 => Style::Publishes,
            _ => Style::Both,
        };
        Self { style, mark: 0 }
    }

    pub(crate) fn random_call(&mut self, model: &Model, rng: &mut Rng) -> Call {
        self.mark += 1;
        let is_stopping = model.ending.is_some() || model.is_deleting;
        match rng.u8(..100) {
            0..2 => Call::Evict,
            2 => Call::Fail,
            3 => Call::Finish,
            4..14 if is_stopping => Call::Finish,
            14..20 if is_stopping => Call::Evict,
            20..32 => self.random_update(model, rng),
            32..52 => {
                self.random_probe(model, rng).unwrap_or_else(|| self.random_status(model, rng))
            }
            _ => self.random_status(model, rng),
        }
    }

    /// A report or a publish in which one container has moved on, and others may have.
    pub(crate) fn random_status(&mut self, model: &Model, rng: &mut Rng) -> Call {
        self.mark += 1;
        let publishes = self.style == Style::Publishes || (self.style == Style::Both && rng.bool());
        let can_move: Vec<_> =
            (0..model.containers.len()).filter(|at| can_move(model, *at)).collect();
        let chosen = rng.choice(&can_move).copied();
        let names_all = rng.u8(..4) < if publishes { 3 } else { 1 };

        let mut containers = Named::new();
        for (at, &old) in model.containers.iter().enumerate() {
            if chosen == Some(at) || (can_move.contains(&at) && rng.u8(..6) == 0) {
                let (state, run) = self.random_step(model, at, rng);
                let mut next = Container { mark: self.mark, ..model.next_status(at, state, run) };
                if publishes && next.started && self.may_be_unready(model, at) {
                    next.ready = rng.u8(..4) > 0;
                }
                containers.push((at, next));
            } else if rng.u8(..30) == 0 && self.may_start_containers(model) && old.run > 0 {
                // Nonsense, if the container is over or that run has failed.
                let state = rng.choice([
                    State::Waiting,
                    State::Running,
                    State::Exited(0),
                    State::Exited(1),
                ]);
                let next = model.next_status(at, state.unwrap(), old.run + rng.i32(0..=1));
                let run = if next.state == State::Waiting { old.run } else { next.run };
                containers.push((at, Container { mark: self.mark, run, ..next }));
            } else if names_all || model.containers.len() == 1 {
                containers.push((at, old));
            }
        }
        let pod_ip = (rng.u8(..10) == 0).then(|| format!("10.0.0.{}", rng.u8(1..4)));
        if !publishes {
            return Call::Report { containers, pod_ip, gives_last_states: false };
        }
        let mut after = model.clone();
        after.keep_refused_containers_unready();
        for &(at, container) in &containers {
            after.containers[at] = container;
        }
        let phase = match rng.u8(..50) {
            0 => Phase::Succeeded,
            1 => Phase::Failed,
            2..5 => Phase::Pending,
            5..12 => Phase::Running,
            _ => after.derived_phase(),
        };
        Call::Publish {
            phase,
            containers,
            ready: all_are_ready(&after),
            pod_ip,
            resize: rng.bool().then(|| self.mark.to_string()),
            has_extra_container: rng.u8(..40) == 0,
        }
    }

    /// A container's next state and run.
    fn random_step(&self, model: &Model, at: usize, rng: &mut Rng) -> (State, i32) {
        let Container { state, run, .. } = model.containers[at];
        let is_init = model.role(at) == Role::Init;
        let exit = State::Exited(if rng.u8(..10) < if is_init { 8 } else { 5 } {
            0
        } else {
            rng.i32(1..4)
        });
        let may_start = self.may_start_containers(model);
        match (state, rng.u8(..20)) {
            (State::Running, 0) if may_start => (State::Running, run + 1),
            (State::Running, 1) if may_start => (State::Waiting, run),
            (State::Running, 2..10) if may_start && !is_init => (state, run),
            (State::Running, _) => (exit, run),
            _ if !may_start => (state, run),
            (_, 17..) => (exit, run + 1),
            (State::Exited(_), 0..7) | (State::Waiting, 0..2) => (State::Waiting, run),
            _ => (State::Running, run + 1),
        }
    }

    /// A runtime starts nothing in a pod that is ending. An agent that publishes may say anything,
    /// as long as the server would take it after the exits that `finish` assumes.
    fn may_start_containers(&self, model: &Model) -> bool {
        if self.style == Style::Publishes {
            return !model.is_finished
                || (model.spec.policy == Policy::Always
                    && model.all(Role::Ephemeral).count() == 0);
        }
        model.ending.is_none() && !model.is_deleting
    }

    /// The rules do not say whether a report keeps what a publish said of a container with no probe.
    fn may_be_unready(&self, model: &Model, at: usize) -> bool {
        model.role(at).serves()
            && (model.spec.containers[at].has_readiness_probe || self.style != Style::Both)
    }

    fn random_probe(&self, model: &Model, rng: &mut Rng) -> Option<Call> {
        let at = rng.usize(..model.containers.len());
        let container = model.containers[at];
        // Now and then a result comes late, for an earlier run.
        let run = container.run - i32::from(rng.u8(..10) == 0);
        let passed = rng.u8(..4) > 0;
        if container.is_running()
            && model.spec.containers[at].has_startup_probe
            && !container.started
        {
            return Some(Call::SetStarted { at, run, passed });
        }
        (run > 0 && self.may_be_unready(model, at)).then_some(Call::SetReady { at, run, passed })
    }

    fn random_update(&self, model: &Model, rng: &mut Rng) -> Call {
        let at = rng.usize(..model.containers.len());
        let container = model.containers[at];
        let is_derived = model.source == Source::Reported;
        Call::Update(match rng.u8(..5) {
            0 if is_derived && container.is_running() => Edit::Exit(at, 1),
            1 if is_derived && container.started && self.may_be_unready(model, at) => {
                Edit::Ready(at, !container.ready)
            }
            0..3 if container.mark > 0 => Edit::Mark(at, self.mark),
            _ => Edit::Resize(self.mark.to_string()),
        })
    }

    /// The calls by which a new agent says again all that the old one had said.
    pub(crate) fn say_it_all_again(&self, model: &Model, old_source: Source) -> Vec<Call> {
        let mut calls = Vec::new();
        match model.ending.and_then(|ending| ending.reason) {
            Some(FAIL_REASON) => calls.push(Call::Fail),
            Some(EVICT_REASON) => calls.push(Call::Evict),
            _ => {}
        }
        let containers: Named = model.containers.iter().copied().enumerate().collect();
        if self.style != Style::Reports {
            calls.push(Call::Publish {
                phase: model.ending.map_or(model.live_phase(), |ending| ending.phase),
                containers: containers.clone(),
                ready: all_are_ready(model),
                pod_ip: model.pod_ip.clone(),
                resize: model.resize.clone(),
                has_extra_container: false,
            });
        }
        if self.style == Style::Reports || old_source == Source::Reported {
            calls.push(Call::Report {
                containers,
                pod_ip: model.pod_ip.clone(),
                gives_last_states: true,
            });
            calls.extend(model.resize.clone().map(|text| Call::Update(Edit::Resize(text))));
            for (at, &Container { run, started, .. }) in model.containers.iter().enumerate() {
                if model.spec.containers[at].has_startup_probe {
                    calls.push(Call::SetStarted { at, run, passed: started });
                }
                if started && self.may_be_unready(model, at) {
                    calls.push(Call::SetReady { at, run, passed: model.passes(at) });
                }
            }
        }
        calls.extend(model.is_finished.then_some(Call::Finish));
        calls
    }

    /// The calls that a new agent must repeat even if the old one's status is stored.
    pub(crate) fn say_what_is_not_stored(&self, model: &Model) -> Vec<Call> {
        let mut calls = Vec::new();
        for (at, &Container { run, started, .. }) in model.containers.iter().enumerate() {
            let has_probe = model.spec.containers[at].has_readiness_probe;
            if self.style == Style::Reports && started && !has_probe && !model.passes(at) {
                calls.push(Call::SetReady { at, run, passed: false });
            }
        }
        calls.extend(model.is_finished.then_some(Call::Finish));
        calls
    }
}

/// Whether a runtime has anything to do for this container. Init containers go first, in order.
fn can_move(model: &Model, at: usize) -> bool {
    let has_completed =
        |at: usize| model.role(at) == Role::Init && model.containers[at].state == State::Exited(0);
    let holds_up = |earlier: usize| match model.role(earlier) {
        Role::Init => !has_completed(earlier),
        Role::Sidecar => model.containers[earlier].run == 0,
        Role::Regular | Role::Ephemeral => false,
    };
    !has_completed(at) && !model.is_over(at) && !(0..at).any(holds_up)
}

fn all_are_ready(model: &Model) -> bool {
    (0..model.containers.len()).all(|at| model.containers[at].ready || !model.role(at).serves())
}
