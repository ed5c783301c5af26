//! Plans one container through all its runs: its status, whether it is to run again, and its
//! back-off.
//!
//! A run lasts from one start of the container to the exit that follows. A status is "stored" once
//! the API server has it. The "writer" is the crate's `Writer`, to which statuses are reported.

use super::context::{CENTURY, PlanContext};
use super::interface::Step;
use super::run::{Run, StopCause, never_restarts};
use crate::EventType::{Normal, Warning};
use crate::status::{Restart, restart_for};
use crate::supervisor::container_status::{self, has_run, is_running, last_exit};
use crate::supervisor::runtime::{Exit, Found, RunId, StartError, Started};
use k8s_openapi::api::core::v1::{Container, ContainerStatus};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

/// The message of a waiting container that is about to be started. After a restart, the agent looks
/// for this text in the stored status, so the text must never change.
const BEING_STARTED: &str = "The container is being started";
/// The kubelet's reason for the exits and the wait that a `RestartAllContainers` rule causes.
const RESTARTING_ALL: &str = "RestartingAllContainers";

/// The kubelet's back-off begins here, and doubles each time.
const FIRST_DELAY: Duration = Duration::from_secs(10);
/// The lowest value of `max_restart_delay` that is honoured. With no back-off at all, a container
/// that fails at once would keep a thread busy.
const MIN_DELAY: Duration = Duration::from_secs(1);
/// A run that lasts longer than this resets the back-off.
const HEALTHY_RUN: Duration = Duration::from_secs(600);
const MAX_PULL_DELAY: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ContainerRole {
    /// An init container that must complete.
    Init,
    Sidecar,
    Regular,
    Ephemeral,
}

enum RunState {
    /// The container is not running, and no start is under way.
    Idle,
    /// The start of this run waits until the API server has stored `BEING_STARTED`.
    Storing(RunId),
    /// The runtime has yet to answer the start of this run.
    Starting(RunId, Arc<Container>),
    Running(Box<Run>),
}

pub(super) struct ContainerPlanner {
    pub(super) role: ContainerRole,
    pub(super) spec: Arc<Container>,
    state: RunState,
    status: ContainerStatus,
    /// Whether the container is to be started, once the containers before it allow that and
    /// `not_before` has passed.
    pub(super) wants_start: bool,
    /// Whether a start of this container was tried in the pod's current pass through its
    /// containers. A new sandbox or a `RestartAllContainers` rule begins a new pass, and resets
    /// this field.
    pub(super) has_begun: bool,
    /// Whether the container's last exit has matched a `RestartAllContainers` rule, and the other
    /// containers have yet to be stopped for that rule.
    pub(super) restarts_all: bool,
    /// When the current back-off ends.
    not_before: Option<Instant>,
    /// The back-off that will follow the next exit. It is zero before the first restart.
    restart_delay: Duration,
    /// The back-off that followed the last failed pull of the image.
    pull_delay: Duration,
    /// The status to report while the container is restarted in spite of its policy, as for a new
    /// image under Never. This status still shows the old run as running. If the writer saw that
    /// run's exit, it would end the pod.
    shown_until_restart: Option<Box<ContainerStatus>>,
}

impl ContainerPlanner {
    /// Picks up from the container's `stored` status, and from `found`, which is the container's
    /// latest run that the runtime knows of.
    pub(super) fn new(
        role: ContainerRole,
        spec: Container,
        stored: ContainerStatus,
        found: Option<&Found>,
        cx: &mut PlanContext,
    ) -> Self {
        let mut container = Self {
            role,
            spec: Arc::new(spec),
            state: RunState::Idle,
            status: stored,
            wants_start: false,
            has_begun: false,
            restarts_all: false,
            not_before: None,
            restart_delay: Duration::ZERO,
            pull_delay: Duration::ZERO,
            shown_until_restart: None,
        };
        container.recover(found, cx);
        if container.awaits_restart_of_all() || !has_run(&container.status) {
            container.wants_start = true;
        } else {
            container.has_begun = true;
            container.follow_restart_policy(cx);
        }
        container.stop_waiting(cx);
        container
    }

    /// Brings the stored status up to date with what the runtime has found, or has lost.
    fn recover(&mut self, found: Option<&Found>, cx: &mut PlanContext) {
        let next_count = container_status::next_restart_count(&self.status);
        let waiting = self.status.state.as_ref().and_then(|state| state.waiting.as_ref());
        let was_being_started =
            waiting.is_some_and(|it| it.message.as_deref() == Some(BEING_STARTED));
        let was_running = is_running(&self.status);
        // The runtime knows more than the stored status if it has a later run, a run that is still
        // alive, or the exit of the run that is stored as running.
        let adds_to_status = |found: &&Found| {
            let is_the_stored_run = found.run.restart_count == self.status.restart_count;
            found.run.restart_count >= next_count
                || found.exit.is_none()
                || (was_running && is_the_stored_run)
        };

        let exit = if let Some(found) = found.filter(adds_to_status) {
            let is_stored = was_running && found.run.restart_count == self.status.restart_count;
            if !is_stored {
                self.show_running(&found.run, found.started.clone(), found.started_at);
            }
            if found.exit.is_none() {
                let age = cx.now.wall.duration_since(found.started_at).unwrap_or_default();
                let was_started = self.status.started == Some(true);
                let (id, spec) = (found.run.clone(), self.spec.clone());
                let run = Run::resume(id, self.container_id(), spec, age, was_started, cx);
                self.state = RunState::Running(Box::new(run));
            }
            found.exit.clone()
        } else if was_being_started && !cx.settings.keeps_records {
            // The agent's previous process may have started the container, and there is no record
            // to check. So assume that the container ran and was lost.
            self.show_running(&self.next_run(cx), Started::default(), cx.now.wall);
            Some(Exit::unknown())
        } else {
            was_running.then(Exit::unknown)
        };
        if let Some(exit) = exit {
            self.status = container_status::terminated(&self.status, &exit, cx.now.wall);
        }
    }

    /// Marks an init container as completed. This is for the case that nobody recorded its exit,
    /// but a later container was started.
    pub(super) fn assume_completed(&mut self, cx: &PlanContext) {
        if !self.has_completed() {
            self.status = container_status::terminated(&self.status, &Exit::code(0), cx.now.wall);
        }
        (self.wants_start, self.has_begun, self.restarts_all) = (false, true, false);
    }

    /// The status to report.
    pub(super) fn status(&self) -> ContainerStatus {
        let mut status = self.shown_until_restart.as_deref().unwrap_or(&self.status).clone();
        // A readiness probe's result reaches the writer through `Step::SetReady`.
        status.ready = false;
        status.started = (self.role != ContainerRole::Ephemeral).then(|| self.is_started());
        status
    }

    pub(super) fn has_run(&self) -> bool {
        has_run(&self.status)
    }

    /// Whether the container is idle, and its last run exited with 0.
    pub(super) fn has_completed(&self) -> bool {
        self.is_idle() && last_exit(&self.status).is_some_and(|exit| exit.exit_code == 0)
    }

    pub(super) fn is_idle(&self) -> bool {
        matches!(self.state, RunState::Idle)
    }

    pub(super) fn is_started(&self) -> bool {
        matches!(&self.state, RunState::Running(run) if run.is_started)
    }

    pub(super) fn is_running(&self) -> bool {
        matches!(self.state, RunState::Running(_))
    }

    /// Whether the container's start or its `postStart` hook is under way. The next container waits
    /// for both.
    pub(super) fn is_starting(&self) -> bool {
        match &self.state {
            RunState::Idle => false,
            RunState::Storing(_) | RunState::Starting(..) => true,
            RunState::Running(run) => run.is_in_post_start(),
        }
    }

    /// Whether the runtime might be running the container although its status does not say so.
    pub(super) fn may_run_unreported(&self) -> bool {
        matches!(self.state, RunState::Starting(..))
    }

    /// Whether the container's latest run began before `time`. Stored times have only whole
    /// seconds.
    pub(super) fn began_before(&self, time: SystemTime) -> bool {
        let running = self.status.state.as_ref().and_then(|state| state.running.as_ref());
        let began = match running {
            Some(running) => running.started_at.as_ref(),
            None => last_exit(&self.status).and_then(|exit| exit.started_at.as_ref()),
        };
        let time = container_status::time(time);
        began.zip(time).is_some_and(|(began, time)| began.0.as_second() < time.0.as_second())
    }

    /// When the container last exited, if it ever has.
    pub(super) fn exited_at(&self) -> Option<SystemTime> {
        last_exit(&self.status)?.finished_at.as_ref().map(|time| time.0.into())
    }

    pub(super) fn run_mut(&mut self) -> Option<&mut Run> {
        match &mut self.state {
            RunState::Running(run) => Some(run),
            _ => None,
        }
    }

    /// Whether the container was stopped for a `RestartAllContainers` rule, and has not run since.
    fn awaits_restart_of_all(&self) -> bool {
        let reason = last_exit(&self.status).and_then(|exit| exit.reason.as_deref());
        !is_running(&self.status) && reason == Some(RESTARTING_ALL)
    }

    fn container_id(&self) -> String {
        self.status.container_id.clone().unwrap_or_default()
    }

    fn next_run(&self, cx: &PlanContext) -> RunId {
        RunId {
            pod_uid: cx.pod_uid().to_owned(),
            container: self.spec.name.clone(),
            restart_count: container_status::next_restart_count(&self.status),
        }
    }

    fn show_running(&mut self, run: &RunId, started: Started, at: SystemTime) {
        let id = started.container_id.unwrap_or_else(|| format!("podstatus://{run}"));
        self.status = container_status::running(&self.status, &id, at);
        self.status.restart_count = run.restart_count;
        self.status.image = self.spec.image.clone().unwrap_or_default();
        self.status.image_id = started.image_id.unwrap_or_default();
        self.shown_until_restart = None;
    }

    fn show_waiting(&mut self, reason: &str, message: Option<&str>, cx: &mut PlanContext) {
        self.status = container_status::waiting(&self.status, reason, message);
        self.shown_until_restart = None;
        cx.needs_report = true;
    }

    /// Drops the reason for which an idle container waited, and shows its last exit if it has one.
    fn stop_waiting(&mut self, cx: &PlanContext) {
        let state = self.status.state.as_ref();
        if state.is_some_and(|state| state.waiting.is_none()) || self.awaits_restart_of_all() {
            return;
        }
        if let Some(exit) = last_exit(&self.status).cloned() {
            self.status.state = Some(container_status::ended(exit));
            self.status.last_state = None;
        } else {
            let init = cx.pod.spec.as_ref().and_then(|spec| spec.init_containers.as_ref());
            let has_init = init.is_some_and(|all| !all.is_empty());
            let reason = if has_init { "PodInitializing" } else { "ContainerCreating" };
            self.status = container_status::waiting(&self.status, reason, None);
        }
    }

    /// Decides what follows the exit that the status shows, if it shows one.
    fn follow_restart_policy(&mut self, cx: &PlanContext) {
        if let Some(exit) = last_exit(&self.status).filter(|_| self.is_idle()) {
            let restart = restart_for(&cx.pod, &self.spec.name, exit.exit_code);
            self.wants_start = restart == Restart::Container;
            self.restarts_all = restart == Restart::AllContainers;
        }
    }

    /// Whether the container wants to start and its back-off has passed.
    pub(super) fn is_due(&self, cx: &mut PlanContext) -> bool {
        self.wants_start && self.is_idle() && self.not_before.is_none_or(|time| cx.is_due(time))
    }

    pub(super) fn start(&mut self, cx: &mut PlanContext) {
        let run = self.next_run(cx);
        self.has_begun = true;
        // If the agent crashes and the container is lost, the agent's next process records
        // `Exit::unknown` for it. Find out whether the policy allows a restart after that exit.
        let if_lost = restart_for(&cx.pod, &self.spec.name, Exit::unknown().code);
        // While `shown_until_restart` is set, the stored status shows the container as running.
        // That prevents a second run just as `BEING_STARTED` does.
        let could_run_twice = if_lost != Restart::Container
            && self.shown_until_restart.is_none()
            && !cx.settings.keeps_records;
        // A start that follows a `RestartAllContainers` rule also waits for the status to be
        // stored. Once the container that matched the rule runs again, the runtime's records no
        // longer show why the others were killed.
        if (could_run_twice || self.awaits_restart_of_all()) && !cx.settings.is_static {
            self.show_waiting("ContainerCreating", Some(BEING_STARTED), cx);
            cx.step(Step::AwaitStored(run.clone()));
            self.state = RunState::Storing(run);
        } else {
            self.call_start(run, cx);
        }
    }

    fn call_start(&mut self, run: RunId, cx: &mut PlanContext) {
        cx.step(Step::Start(run.clone(), self.spec.clone()));
        self.state = RunState::Starting(run, self.spec.clone());
    }

    /// Takes in the answer to `Step::AwaitStored`, and starts the container if the write succeeded.
    pub(super) fn stored(&mut self, run: RunId, result: Result<(), String>, cx: &mut PlanContext) {
        if !matches!(&self.state, RunState::Storing(expected) if *expected == run) {
            return;
        }
        match result {
            Ok(()) => self.call_start(run, cx),
            Err(why) => {
                let message = format!("the start could not be stored in the pod's status: {why}");
                self.retry_start("CreateContainerError", &message, cx);
            }
        }
    }

    /// Takes in the runtime's answer to a start, or `None` if there will be no answer.
    pub(super) fn started(
        &mut self,
        run: RunId,
        answer: Option<Result<Started, StartError>>,
        cx: &mut PlanContext,
    ) {
        let spec = match &self.state {
            RunState::Starting(expected, spec) if *expected == run => spec.clone(),
            _ => return,
        };
        let name = Some(spec.name.as_str());
        cx.needs_report = true;
        match answer {
            Some(Ok(started)) => {
                cx.event(name, Normal, "Created", format!("Created container: {}", spec.name));
                cx.event(name, Normal, "Started", format!("Started container {}", spec.name));
                self.show_running(&run, started, cx.now.wall);
                // The spec may have changed during the start.
                self.status.image = spec.image.clone().unwrap_or_default();
                self.pull_delay = Duration::ZERO;
                let run = Run::begin(run, self.container_id(), spec, cx);
                self.state = RunState::Running(Box::new(run));
            }
            Some(Err(StartError::Waiting { reason, message })) => {
                self.retry_start(&reason, &message, cx);
            }
            Some(Err(StartError::Failed(message))) => {
                cx.event(name, Warning, "Failed", format!("Error: {message}"));
                self.show_running(&run, Started::default(), cx.now.wall);
                let reason = Some("StartError".into());
                self.end_run(&Exit { reason, message: Some(message), ..Exit::code(128) }, cx);
                self.back_off(cx);
            }
            None => {
                self.show_running(&run, Started::default(), cx.now.wall);
                let run = Run::abandon(run, self.container_id(), spec, cx);
                self.state = RunState::Running(Box::new(run));
            }
        }
    }

    /// Schedules another start of a container that could not be created. As with the kubelet, the
    /// delay grows only for failed image pulls.
    fn retry_start(&mut self, reason: &str, message: &str, cx: &mut PlanContext) {
        self.state = RunState::Idle;
        cx.event(Some(&self.spec.name), Warning, "Failed", format!("Error: {message}"));
        let is_pull = reason == "ErrImagePull";
        if is_pull && !self.pull_delay.is_zero() {
            let image = self.spec.image.as_deref().unwrap_or_default();
            let message = format!("Back-off pulling image {image:?}: {message}");
            self.show_waiting("ImagePullBackOff", Some(&message), cx);
        } else {
            self.show_waiting(reason, Some(message), cx);
        }
        let mut delay = FIRST_DELAY;
        if is_pull {
            self.pull_delay = doubled(self.pull_delay, MAX_PULL_DELAY);
            delay = self.pull_delay;
        }
        self.not_before = Some(cx.after(delay));
    }

    pub(super) fn exited(
        &mut self,
        id: &RunId,
        mut exit: Exit,
        is_ending: bool,
        cx: &mut PlanContext,
    ) {
        let Some(run) = self.run_mut().filter(|run| run.id == *id) else { return };
        run.cancel_hook(cx);
        let (cause, lasted) = (run.stop_cause(), cx.now.instant.duration_since(run.since));
        if lasted > HEALTHY_RUN || cause == Some(StopCause::ImageChanged) {
            self.restart_delay = Duration::ZERO;
        }
        if cause == Some(StopCause::RestartAll) && self.role != ContainerRole::Ephemeral {
            exit.reason = Some(RESTARTING_ALL.into());
        }
        let while_running = self.status.clone();
        self.end_run(&exit, cx);
        if is_ending {
            return;
        }

        // A container that was stopped for one of these causes is restarted whatever its exit code.
        // Under OnFailure, for example, it may well exit with 0 on SIGTERM, with its work not done.
        let must_restart = match cause {
            Some(StopCause::ImageChanged) => true,
            Some(StopCause::Unhealthy | StopCause::SandboxChanged) => {
                self.role != ContainerRole::Ephemeral && !never_restarts(&self.spec, cx)
            }
            _ => false,
        };
        if must_restart && !self.wants_start && !self.restarts_all {
            self.wants_start = true;
            self.not_before = None;
            self.shown_until_restart = Some(Box::new(while_running));
            cx.step(Step::SetReady(self.container_id(), false));
        } else {
            self.back_off(cx);
        }
    }

    fn end_run(&mut self, exit: &Exit, cx: &mut PlanContext) {
        self.state = RunState::Idle;
        self.status = container_status::terminated(&self.status, exit, cx.now.wall);
        self.follow_restart_policy(cx);
        cx.needs_report = true;
    }

    /// Sets the time of the next start, after an exit.
    fn back_off(&mut self, cx: &mut PlanContext) {
        let delay = self.restart_delay;
        self.restart_delay =
            doubled(delay, cx.settings.max_restart_delay.clamp(MIN_DELAY, CENTURY));
        self.not_before = Some(cx.after(delay));
        if delay.is_zero() || !self.wants_start {
            return;
        }
        let (name, metadata) = (self.spec.name.clone(), &cx.pod.metadata);
        let [pod_name, namespace] =
            [&metadata.name, &metadata.namespace].map(|it| it.as_deref().unwrap_or_default());
        let pod = format!("{pod_name}_{namespace}({})", cx.pod_uid());
        let delay = as_go_prints(delay);
        let message = format!("back-off {delay} restarting failed container={name} pod={pod}");
        self.show_waiting("CrashLoopBackOff", Some(&message), cx);
        let message = format!("Back-off restarting failed container {name} in pod {pod}");
        cx.event(Some(&name), Warning, "BackOff", message);
    }

    /// Takes in the latest spec. A change of image ends the back-off, which the old image caused.
    pub(super) fn set_spec(&mut self, spec: Container) {
        if spec.image != self.spec.image {
            self.not_before = None;
            (self.restart_delay, self.pull_delay) = (Duration::ZERO, Duration::ZERO);
        }
        if spec != *self.spec {
            self.spec = Arc::new(spec);
        }
    }

    /// Stops a regular container or a sidecar that runs another image than its spec now names.
    pub(super) fn follow_image(&mut self, cx: &mut PlanContext) {
        let is_outdated = self.spec.image.as_ref().is_some_and(|image| *image != self.status.image);
        if is_outdated
            && matches!(self.role, ContainerRole::Regular | ContainerRole::Sidecar)
            && let Some(run) = self.run_mut()
        {
            let name = &run.id.container;
            let message = format!("Container {name} definition changed, will be restarted");
            run.stop(StopCause::ImageChanged, cx.after(cx.grace_period()), message, cx);
        }
    }

    /// Makes the container stop by `deadline`. If a start is under way, the runtime has until
    /// `deadline` to answer it.
    pub(super) fn stop(&mut self, cause: StopCause, deadline: Instant, cx: &mut PlanContext) {
        self.cancel_storing(cx);
        if let RunState::Starting(run, _) = &self.state
            && cx.is_due(deadline)
        {
            cx.step(Step::Cancel(run.clone()));
            self.started(run.clone(), None, cx);
        }
        if let Some(run) = self.run_mut() {
            let message = format!("Stopping container {}", run.id.container);
            run.stop(cause, deadline, message, cx);
        } else if self.is_idle() && self.shown_until_restart.take().is_some() {
            cx.needs_report = true;
        }
    }

    /// Kills the container at once, because all of the pod's containers are to restart.
    pub(super) fn kill_for_restart(&mut self, cx: &mut PlanContext) {
        self.cancel_storing(cx);
        if let Some(run) = self.run_mut() {
            run.kill(StopCause::RestartAll, cx);
        }
    }

    fn cancel_storing(&mut self, cx: &mut PlanContext) {
        if let RunState::Storing(run) = &self.state {
            cx.step(Step::Cancel(run.clone()));
            self.state = RunState::Idle;
            if self.awaits_restart_of_all() {
                self.show_waiting(RESTARTING_ALL, None, cx);
            }
            self.stop_waiting(cx);
            cx.needs_report = true;
        }
    }

    /// Prepares this container to run again, once all containers have stopped for a
    /// `RestartAllContainers` rule. The reason in `lastState` tells the writer that the container
    /// will restart. It tells the same to a later process of the agent.
    pub(super) fn begin_again(&mut self, cx: &mut PlanContext) {
        (self.wants_start, self.has_begun, self.restarts_all) = (true, false, false);
        if self.has_run() {
            self.show_waiting(RESTARTING_ALL, None, cx);
            let last_state = self.status.last_state.as_mut();
            if let Some(exit) = last_state.and_then(|state| state.terminated.as_mut()) {
                exit.reason = Some(RESTARTING_ALL.into());
            }
        }
    }
}

fn doubled(delay: Duration, limit: Duration) -> Duration {
    (delay * 2).max(FIRST_DELAY).min(limit)
}

/// The kubelet's messages have times such as `10s`, `1m20s` and `5m0s`.
fn as_go_prints(time: Duration) -> String {
    let (minutes, seconds) = (time.as_secs() / 60, time.as_secs() % 60);
    if minutes == 0 { format!("{seconds}s") } else { format!("{minutes}m{seconds}s") }
}
