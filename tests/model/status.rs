//! The parts of a pod's status that the model decides, and how they are written in a `PodStatus`.

use crate::spec::{ContainerSpec, Spec};
use k8s_openapi::api::core::v1::{
    ContainerState, ContainerStateTerminated, ContainerStateWaiting, ContainerStatus, PodCondition,
    PodStatus,
};
use std::fmt;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Phase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
}

impl Phase {
    pub(crate) fn of(status: &PodStatus) -> Self {
        match status.phase.as_deref() {
            None | Some("Pending") => Self::Pending,
            Some("Running") => Self::Running,
            Some("Succeeded") => Self::Succeeded,
            Some("Failed") => Self::Failed,
            Some(other) => panic!("nobody gave the phase {other:?}"),
        }
    }

    pub(crate) fn is_terminal(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum State {
    #[default]
    Waiting,
    Running,
    Exited(i32),
}

/// One container's status. The default is that of a container which nobody has spoken of.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Container {
    pub(crate) state: State,
    /// How often it has been started. Its ID and its `restartCount` follow from this.
    pub(crate) run: i32,
    /// The exit code in `lastState`.
    pub(crate) last_state: Option<i32>,
    pub(crate) started: bool,
    pub(crate) ready: bool,
    /// The number of the call that last changed it, which tells an old status from a new one. It
    /// travels in `imageID`, after the pod's UID.
    pub(crate) mark: u32,
}

impl Container {
    pub(crate) fn is_running(&self) -> bool {
        self.state == State::Running
    }

    /// How it last exited, unless it runs again.
    pub(crate) fn last_exit(&self) -> Option<i32> {
        match self.state {
            State::Waiting => self.last_state,
            State::Running => None,
            State::Exited(code) => Some(code),
        }
    }

    pub(crate) fn read(status: &ContainerStatus) -> Self {
        let exit =
            |state: &Option<ContainerState>| Some(state.as_ref()?.terminated.as_ref()?.exit_code);
        let is_running = status.state.as_ref().is_some_and(|state| state.running.is_some());
        Self {
            state: match exit(&status.state) {
                Some(code) => State::Exited(code),
                None if is_running => State::Running,
                None => State::Waiting,
            },
            run: status.restart_count + i32::from(status.container_id.is_some()),
            last_state: exit(&status.last_state),
            started: status.started == Some(true),
            ready: status.ready,
            mark: status.image_id.rsplit_once('/').map_or(0, |(_, mark)| mark.parse().unwrap()),
        }
    }

    /// With only what a runtime knows: no `lastState`, `started` or `ready`.
    pub(crate) fn as_reported(&self, spec: &ContainerSpec, uid: &str) -> ContainerStatus {
        let state = match self.state {
            State::Exited(code) => exited(code),
            State::Running => {
                ContainerState { running: Some(Default::default()), ..Default::default() }
            }
            State::Waiting => {
                let reason = if self.run == 0 { "ContainerCreating" } else { "CrashLoopBackOff" };
                let waiting = ContainerStateWaiting { reason: Some(reason.into()), message: None };
                ContainerState { waiting: Some(waiting), ..Default::default() }
            }
        };
        ContainerStatus {
            name: spec.name.clone(),
            image: "image".into(),
            image_id: image_id(uid, self.mark),
            container_id: (self.run > 0).then(|| container_id(spec, self.run)),
            restart_count: (self.run - 1).max(0),
            state: Some(state),
            ..Default::default()
        }
    }
}

impl fmt::Debug for Container {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{:?} in run {}, mark {}", self.state, self.run, self.mark)?;
        if let Some(code) = self.last_state {
            write!(f, ", lastState {code}")?;
        }
        let started = if self.started { ", started" } else { "" };
        let ready = if self.ready { ", ready" } else { "" };
        write!(f, "{started}{ready}>")
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Status {
    pub(crate) phase: Phase,
    pub(crate) reason: Option<String>,
    /// One for each container of the spec.
    pub(crate) containers: Vec<Container>,
    pub(crate) initialized: bool,
    pub(crate) containers_ready: bool,
    pub(crate) ready: bool,
    pub(crate) disruption_target: bool,
    pub(crate) pod_ip: Option<String>,
    /// Stands for the fields that `publish` clears and `report` keeps.
    pub(crate) resize: Option<String>,
    pub(crate) observed_generation: Option<i64>,
}

impl Status {
    pub(crate) fn read(status: &PodStatus, spec: &Spec) -> Self {
        let container = |spec: &ContainerSpec| {
            let found = containers(status).find(|found| found.name == spec.name);
            found.map(Container::read).unwrap_or_default()
        };
        let text = |field: &Option<String>| field.clone().filter(|text| !text.is_empty());
        Self {
            phase: Phase::of(status),
            reason: text(&status.reason),
            containers: spec.containers.iter().map(container).collect(),
            initialized: is_true(status, "Initialized"),
            containers_ready: is_true(status, "ContainersReady"),
            ready: is_true(status, "Ready"),
            disruption_target: is_true(status, "DisruptionTarget"),
            pod_ip: text(&status.pod_ip),
            resize: text(&status.resize),
            observed_generation: status.observed_generation,
        }
    }

    /// Names the first field in which `found` differs from this.
    pub(crate) fn compare(&self, found: &Self) -> Result<(), String> {
        fn same<T: fmt::Debug + PartialEq>(
            field: &str,
            right: &T,
            found: &T,
        ) -> Result<(), String> {
            if found == right {
                Ok(())
            } else {
                Err(format!("{field} is {found:?}, not {right:?}"))
            }
        }
        for (at, (right, found)) in self.containers.iter().zip(&found.containers).enumerate() {
            same(&format!("container {at}"), right, found)?;
        }
        same("phase", &self.phase, &found.phase)?;
        same("reason", &self.reason, &found.reason)?;
        same("Initialized", &self.initialized, &found.initialized)?;
        same("ContainersReady", &self.containers_ready, &found.containers_ready)?;
        same("Ready", &self.ready, &found.ready)?;
        same("DisruptionTarget", &self.disruption_target, &found.disruption_target)?;
        same("podIP", &self.pod_ip, &found.pod_ip)?;
        same("resize", &self.resize, &found.resize)?;
        same("observedGeneration", &self.observed_generation, &found.observed_generation)
    }
}

pub(crate) fn container_id(spec: &ContainerSpec, run: i32) -> String {
    format!("test://{}-{run}", spec.name)
}

pub(crate) fn image_id(uid: &str, mark: u32) -> String {
    format!("{uid}/{mark}")
}

pub(crate) fn exited(exit_code: i32) -> ContainerState {
    let exit = ContainerStateTerminated { exit_code, ..Default::default() };
    ContainerState { terminated: Some(exit), ..Default::default() }
}

pub(crate) fn containers(status: &PodStatus) -> impl Iterator<Item = &ContainerStatus> {
    let lists = [
        &status.init_container_statuses,
        &status.container_statuses,
        &status.ephemeral_container_statuses,
    ];
    lists.into_iter().flatten().flatten()
}

pub(crate) fn new_condition(type_: &str, holds: bool) -> PodCondition {
    let status = if holds { "True" } else { "False" };
    PodCondition { type_: type_.into(), status: status.into(), ..Default::default() }
}

pub(crate) fn condition<'a>(status: &'a PodStatus, type_: &str) -> Option<&'a PodCondition> {
    status.conditions.iter().flatten().find(|condition| condition.type_ == type_)
}

fn is_true(status: &PodStatus, type_: &str) -> bool {
    condition(status, type_).is_some_and(|condition| condition.status == "True")
}
