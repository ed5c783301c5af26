//! Decides what to do about one pod, with no I/O and no clock.
//!
//! | File | What it decides |
//! |---|---|
//! | This one | What concerns the whole pod: admission, the sandbox, the order of starts and stops, and the end |
//! | `container` | Whether and when one container runs again, and what its status is |
//! | `run` | The hooks, probes and signals of a running container |
//! | `prober` | When one probe is due, and what its results add up to |

mod container;
mod context;
mod interface;
mod prober;
mod run;

pub use interface::{Eviction, HookKind, Input, Now, Plan, ProbeKind, Settings, Step};

use super::container_status;
use super::runtime::{Found, PodSandbox, Rejection, RunId};
use crate::EventType::{self, Normal, Warning};
use crate::status::{Action, Report, Sandbox, action_for};
use container::{ContainerPlanner, ContainerRole};
use context::{PlanContext, seconds};
use k8s_openapi::api::core::v1::{Container, Pod, PodStatus};
use run::{Run, StopCause, never_restarts};
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

/// As with the kubelet, even a pod that is deleted by force has this long for its `preStop` hooks.
const MIN_GRACE: Duration = Duration::from_secs(1);

/// The kubelet's decisions about one pod, as a state machine that does no I/O and reads no clock.
///
/// The [`Supervisor`](super::Supervisor) runs one for each pod. Use it directly if your agent has a
/// loop of its own. Call [`plan`](Self::plan) and begin its steps. Pass each answer and each new
/// version of the pod to [`handle`](Self::handle), and plan again. Also plan at [`Plan::next`].
///
/// ```
/// use podstatus::supervisor::{Input, Now, Planner, PodSandbox, Settings, Step};
/// use std::time::{Instant, SystemTime};
///
/// let pod = serde_json::from_str(r#"{"spec": {"containers": [{"name": "app"}]}}"#)?;
/// let now = Now { instant: Instant::now(), wall: SystemTime::now() };
/// let mut planner = Planner::new(pod, &[], Settings::default(), now);
/// assert_eq!(planner.plan(now).steps, [Step::Admit]);
///
/// planner.handle(Input::Admission(Ok(())), now);
/// assert!(planner.plan(now).steps.contains(&Step::StartSandbox));
///
/// planner.handle(Input::SandboxStarted(PodSandbox::default()), now);
/// let steps = planner.plan(now).steps;
/// assert!(matches!(steps.last(), Some(Step::Start(run, _)) if run.container == "app"));
/// # Ok::<(), serde_json::Error>(())
/// ```
pub struct Planner {
    cx: PlanContext,
    /// Init containers and sidecars, regular containers, and then ephemeral ones, in the order of
    /// the spec.
    containers: Vec<ContainerPlanner>,
    admission: CallState,
    /// Whether the sandbox is known to be there. The sandbox is checked again after an exit, since
    /// a container also exits when its sandbox is lost.
    sandbox_check: CallState,
    /// What the runtime last said of the sandbox.
    sandbox: Option<PodSandbox>,
    /// Whether the next report has to say that the sandbox was replaced.
    sandbox_is_new: bool,
    /// When this planner was made.
    created: Instant,
    /// How long the pod had been on the node at `created`. That time counts against
    /// `activeDeadlineSeconds`.
    age_when_created: Duration,
    /// Set once the pod begins to terminate. No container is started after that.
    ending: Option<Ending>,
}

/// How far a call about the whole pod has come, such as its admission.
#[derive(Clone, Copy, PartialEq)]
enum CallState {
    NotMade,
    Made,
    Answered,
}

/// The progress of a pod's termination.
struct Ending {
    /// The end of the grace period.
    deadline: Instant,
    /// A `Step::Fail` or `Step::Evict` that has yet to be planned.
    failure: Option<Step>,
    stop_sandbox: CallState,
    /// Whether `Step::Finish` has been planned.
    is_finished: bool,
}

impl Planner {
    /// A planner for a pod, which must not be the [mirror](crate::status::Action::Ignore) of a
    /// static pod.
    ///
    /// The planner picks up from the pod's status, so give the pod as the API server has it now.
    /// `found` is what the runtime has [recovered](super::Runtime::recover) of this pod.
    pub fn new(mut pod: Pod, found: &[Found], settings: Settings, now: Now) -> Self {
        let is_to_stop = action_for(&pod) != Action::Run;
        let stored = take_status(&mut pod);
        let start_time = stored.start_time.as_ref().map(|time| SystemTime::from(time.0));
        let age = start_time.and_then(|time| now.wall.duration_since(time).ok());
        let (pod, plan) = (Arc::new(pod), Plan::default());
        let mut planner = Self {
            cx: PlanContext { pod, settings, now, plan, needs_report: false },
            containers: Vec::new(),
            admission: CallState::NotMade,
            sandbox_check: CallState::NotMade,
            sandbox: None,
            sandbox_is_new: false,
            created: now.instant,
            age_when_created: age.unwrap_or_default(),
            ending: None,
        };
        planner.follow_spec(&stored, found);
        planner.infer_completed_init(found);

        // A pod that had ended already keeps its status, unless that status or the runtime shows a
        // container as running.
        let had_ended = matches!(stored.phase.as_deref(), Some("Succeeded" | "Failed"));
        let needs_report = |container: &ContainerPlanner| {
            let stored = container_status::current(&stored, &container.spec);
            let is_live = container.is_running() || container_status::is_running(&stored);
            is_live || (container.has_run() && !had_ended)
        };
        planner.cx.needs_report = planner.containers.iter().any(needs_report);
        if !had_ended && start_time.is_some_and(|time| planner.has_exit_past_deadline(time)) {
            planner.fail_for_deadline();
        }
        if is_to_stop {
            planner.end(Duration::MAX, None);
        }
        planner
    }

    /// A planner that stops what the runtime has of a pod that no longer exists.
    pub fn for_orphan(pod_uid: &str, found: &[Found], now: Now) -> Self {
        let mut pod = Pod::default();
        pod.metadata.uid = Some(pod_uid.to_owned());
        let containers = &mut pod.spec.get_or_insert_default().containers;
        for Found { run, .. } in found {
            if containers.iter().all(|known| known.name != run.container) {
                containers.push(Container { name: run.container.clone(), ..Container::default() });
            }
        }
        let mut planner = Self::new(pod, found, Settings::default(), now);
        planner.handle(Input::Gone, now);
        planner
    }

    /// The latest version of the pod, without its status, to pass to the runtime.
    pub fn pod(&self) -> &Arc<Pod> {
        &self.cx.pod
    }

    /// Whether [`Step::Finish`] has been planned.
    pub fn is_finished(&self) -> bool {
        self.ending.as_ref().is_some_and(|ending| ending.is_finished)
    }

    /// Takes in something that has happened. Call [`plan`](Self::plan) next.
    pub fn handle(&mut self, input: Input, now: Now) {
        self.cx.now = now;
        if self.is_finished() {
            return;
        }
        let (containers, cx) = (&mut self.containers[..], &mut self.cx);
        match input {
            Input::Changed(pod) => self.changed(*pod),
            Input::Gone => self.end(Duration::ZERO, None),
            Input::Stop => self.end(Duration::MAX, None),
            Input::Evict(eviction) => {
                self.record_why_it_ends(Warning, &eviction.reason, &eviction.message);
                self.end(eviction.max_grace, Some(Step::Evict(eviction)));
            }
            Input::Admission(Ok(())) => {
                self.admission = CallState::Answered;
                cx.needs_report |= self.ending.is_none();
            }
            Input::Admission(Err(Rejection { reason, message })) => {
                self.fail(Warning, &reason, format!("Pod was rejected: {message}"));
            }
            Input::SandboxStarted(sandbox) => self.sandbox_started(sandbox),
            Input::SandboxStopped => {
                if let Some(ending) = &mut self.ending {
                    ending.stop_sandbox = CallState::Answered;
                }
            }
            Input::Stored(run, result) => {
                // Nothing may be started in a pod that has begun to end since the last plan.
                if let Some(container) = named(containers, &run).filter(|_| self.ending.is_none()) {
                    container.stored(run, result, cx);
                }
            }
            Input::Started(run, answer) => {
                if let Some(container) = named(containers, &run) {
                    if answer.is_err() {
                        self.sandbox_check.invalidate();
                    }
                    container.started(run, Some(answer), cx);
                }
            }
            Input::StartAbandoned(run) => {
                if let Some(container) = named(containers, &run) {
                    container.started(run, None, cx);
                }
            }
            Input::Exited(run, exit) => {
                if let Some(container) = named(containers, &run) {
                    container.exited(&run, exit, self.ending.is_some(), cx);
                    self.sandbox_check.invalidate();
                }
            }
            Input::HookEnded(run, kind, result) => {
                if let Some(run) = running(containers, &run) {
                    run.hook_ended(kind, result, cx);
                }
            }
            Input::Probed(run, kind, result) => {
                if let Some(run) = running(containers, &run) {
                    run.probed(kind, result, cx);
                }
            }
        }
    }

    /// What to do now, and when to ask again.
    pub fn plan(&mut self, now: Now) -> Plan {
        self.cx.now = now;
        if self.is_finished() {
            return Plan::default();
        }
        if self.ending.is_none() {
            self.end_if_over();
        }
        if let Some(ending) = &self.ending {
            for container in &mut self.containers {
                container.stop(StopCause::Other, ending.deadline, &mut self.cx);
            }
        } else {
            self.plan_starts();
        }
        self.plan_runs();
        self.plan_report();
        self.plan_finish();
        std::mem::take(&mut self.cx.plan)
    }

    fn changed(&mut self, mut pod: Pod) {
        let is_to_stop = action_for(&pod) != Action::Run;
        let stored = take_status(&mut pod);
        let is_new_generation = pod.metadata.generation != self.cx.pod.metadata.generation;
        let is_new_spec = pod.spec != self.cx.pod.spec;
        self.cx.pod = Arc::new(pod);
        if is_new_spec {
            self.follow_spec(&stored, &[]);
        }
        if is_to_stop {
            self.end(Duration::MAX, None);
        } else if (is_new_spec || is_new_generation) && self.admission == CallState::Answered {
            // The report carries `observedGeneration`.
            self.cx.needs_report = true;
        }
    }

    /// Gives each container its latest spec, and adds those that are new.
    fn follow_spec(&mut self, stored: &PodStatus, found: &[Found]) {
        for (role, spec) in containers_of(&self.cx.pod) {
            if let Some(known) = self.containers.iter_mut().find(|it| it.spec.name == spec.name) {
                known.set_spec(spec);
                continue;
            }
            let runs = found.iter().filter(|found| found.run.container == spec.name);
            let latest = runs.max_by_key(|found| found.run.restart_count);
            let stored = container_status::current(stored, &spec);
            self.containers.push(ContainerPlanner::new(role, spec, stored, latest, &mut self.cx));
        }
        self.containers.shrink_to_fit();
    }

    /// A runtime may have dropped its record of an init container whose exit was not stored yet. If
    /// a later container is running, that init container has completed, and must not run again.
    fn infer_completed_init(&mut self, found: &[Found]) {
        let runs = |it: &ContainerPlanner| it.role != ContainerRole::Ephemeral && it.is_running();
        let last_running = self.containers.iter().rposition(runs).unwrap_or(0);
        for container in &mut self.containers[..last_running] {
            let is_found = found.iter().any(|found| found.run.container == container.spec.name);
            if container.role == ContainerRole::Init && !is_found {
                container.assume_completed(&self.cx);
            }
        }
    }

    /// Takes in the runtime's answer to `Step::StartSandbox`. If the sandbox has been replaced, the
    /// pod begins again with its init containers.
    fn sandbox_started(&mut self, sandbox: PodSandbox) {
        self.sandbox_check = CallState::Answered;
        if self.ending.is_some() || self.sandbox.as_ref() == Some(&sandbox) {
            return;
        }
        let earlier = self.sandbox.as_ref().and_then(|earlier| earlier.created_at);
        let mut init_cannot_run_again = false;
        for container in &mut self.containers {
            let was_in_another = match (earlier, sandbox.created_at) {
                (_, None) => false,
                (Some(earlier), Some(created_at)) => earlier != created_at,
                // After a restart of the agent, the earlier sandbox is not known. So compare the
                // container's start time with the sandbox's creation time.
                (None, Some(created_at)) => container.began_before(created_at),
            };
            if was_in_another && container.has_begun {
                self.sandbox_is_new = true;
                container.has_begun = false;
                if container.role == ContainerRole::Init && container.has_completed() {
                    container.wants_start = true;
                    init_cannot_run_again |= never_restarts(&container.spec, &self.cx);
                }
            }
        }
        self.sandbox = Some(sandbox);
        self.cx.needs_report = true;
        if init_cannot_run_again {
            let message = "The pod's sandbox was lost, and its init containers may not run again";
            self.fail(Warning, "SandboxChanged", message.into());
        }
    }

    /// Ends a pod that has nothing but sidecars left to run, or has passed its deadline.
    fn end_if_over(&mut self) {
        // Only a change of a container's status can complete the pod.
        if self.cx.needs_report && self.has_run_to_its_end() {
            return self.end(Duration::MAX, None);
        }
        if let Some(limit) = self.active_deadline()
            && self.cx.is_due(self.created + limit.saturating_sub(self.age_when_created))
        {
            self.fail_for_deadline();
        }
    }

    fn active_deadline(&self) -> Option<Duration> {
        self.cx.pod.spec.as_ref()?.active_deadline_seconds.map(seconds)
    }

    /// Whether an init or regular container was still running at the pod's deadline. An earlier
    /// process of the agent may have stopped the container because of the deadline, and crashed
    /// before the pod was Failed. If the container then exited with 0, the pod must still not
    /// succeed.
    fn has_exit_past_deadline(&self, start_time: SystemTime) -> bool {
        let Some(limit) = self.active_deadline() else { return false };
        let counts = |it: &&ContainerPlanner| {
            matches!(it.role, ContainerRole::Init | ContainerRole::Regular)
        };
        let mut exit_times = self.containers.iter().filter(counts).filter_map(|it| it.exited_at());
        exit_times.any(|at| at.duration_since(start_time).is_ok_and(|active| active >= limit))
    }

    fn fail_for_deadline(&mut self) {
        let message = "Pod was active on the node longer than the specified deadline";
        self.fail(Normal, "DeadlineExceeded", message.into());
    }

    /// Whether the containers' exits have ended the pod, so that at most sidecars are left to stop.
    /// This uses the rules by which the writer derives the phase, so the planner and the writer
    /// always agree.
    fn has_run_to_its_end(&self) -> bool {
        let has_exited_for_good = |it: &ContainerPlanner| it.is_idle() && !it.wants_start;
        if !self.containers.iter().any(has_exited_for_good) || self.is_restarting_all() {
            return false;
        }
        let mut status = PodStatus::default();
        for container in &self.containers {
            let list = match container.role {
                ContainerRole::Init | ContainerRole::Sidecar => &mut status.init_container_statuses,
                ContainerRole::Regular => &mut status.container_statuses,
                ContainerRole::Ephemeral => &mut status.ephemeral_container_statuses,
            };
            list.get_or_insert_default().push(container.status());
        }
        action_for(&Pod { status: Some(status), ..Pod::clone(&self.cx.pod) }) == Action::Stop
    }

    fn is_restarting_all(&self) -> bool {
        self.containers.iter().any(|container| container.restarts_all)
    }

    fn fail(&mut self, type_: EventType, reason: &str, message: String) {
        self.record_why_it_ends(type_, reason, &message);
        self.end(Duration::MAX, Some(Step::Fail { reason: reason.to_owned(), message }));
    }

    fn record_why_it_ends(&mut self, type_: EventType, reason: &str, message: &str) {
        if self.ending.is_none() {
            self.cx.event(None, type_, reason, message.to_owned());
        }
    }

    /// Begins to terminate the pod. Its containers get the pod's grace period, or `max_grace` if
    /// that is shorter. If the pod is ending already, `failure` is ignored, and the deadline can
    /// only come nearer.
    fn end(&mut self, max_grace: Duration, failure: Option<Step>) {
        let of_deletion = self.cx.pod.metadata.deletion_grace_period_seconds.map(seconds);
        let grace = of_deletion.unwrap_or(self.cx.grace_period()).min(max_grace);
        let deadline = self.cx.after(grace.max(MIN_GRACE));
        let first =
            Ending { deadline, failure, stop_sandbox: CallState::NotMade, is_finished: false };
        let ending = self.ending.get_or_insert(first);
        ending.deadline = ending.deadline.min(deadline);
    }

    /// Plans the starts and restarts of a pod that is not ending.
    fn plan_starts(&mut self) {
        if self.admission.begin_if_needed() {
            self.cx.step(Step::Admit);
        }
        if self.admission != CallState::Answered || self.stop_to_begin_again() {
            return;
        }
        for container in &mut self.containers {
            container.follow_image(&mut self.cx);
        }
        let due = self.due_to_start();
        // After a restart of the agent, a running pod needs `StartSandbox` too, because the answer
        // has the pod's addresses.
        let needs_sandbox = !due.is_empty() || self.sandbox.is_none();
        if needs_sandbox && self.sandbox_check.begin_if_needed() {
            self.cx.step(Step::StartSandbox);
        }
        if self.sandbox_check == CallState::Answered {
            for at in due {
                self.containers[at].start(&mut self.cx);
            }
        }
    }

    /// Stops the containers that must go before the pod begins again with its init containers, as
    /// it does for a `RestartAllContainers` rule and in a new sandbox. Returns whether any of those
    /// containers has yet to stop.
    fn stop_to_begin_again(&mut self) -> bool {
        let is_restarting_all = self.is_restarting_all();
        let (containers, cx) = (&mut self.containers, &mut self.cx);
        if is_restarting_all {
            for container in containers.iter_mut() {
                container.kill_for_restart(cx);
            }
            if !containers.iter().all(ContainerPlanner::is_idle) {
                return true;
            }
            for container in containers.iter_mut().filter(|it| it.role != ContainerRole::Ephemeral)
            {
                container.begin_again(cx);
            }
        }
        // A container that runs although `has_begun` is false was started in an earlier sandbox.
        let mut is_any_left = false;
        for container in containers.iter_mut().filter(|it| !it.has_begun && !it.is_idle()) {
            container.stop(StopCause::SandboxChanged, cx.after(cx.grace_period()), cx);
            is_any_left |= !container.is_idle();
        }
        is_any_left
    }

    /// The positions of the containers to start now.
    ///
    /// Like the kubelet, this starts one container at a time, so that a `postStart` hook holds up
    /// the next. Ephemeral containers wait for nothing, since they are for debugging a stuck pod.
    fn due_to_start(&mut self) -> Vec<usize> {
        let is_in_order = |it: &ContainerPlanner| it.role != ContainerRole::Ephemeral;
        let last_begun = self.containers.iter().rposition(|it| is_in_order(it) && it.has_begun);
        let mut must_wait = self.containers.iter().any(|it| is_in_order(it) && it.is_starting());
        let mut due = Vec::new();
        for (at, container) in self.containers.iter().enumerate() {
            if !(must_wait && is_in_order(container)) && container.is_due(&mut self.cx) {
                due.push(at);
                must_wait = true;
            }
            must_wait |= match container.role {
                ContainerRole::Init => !container.has_completed() || container.wants_start,
                // Once the pod has got past a sidecar, that sidecar's restarts hold up nothing.
                ContainerRole::Sidecar => !container.is_started() && last_begun <= Some(at),
                ContainerRole::Regular | ContainerRole::Ephemeral => false,
            };
        }
        due
    }

    /// Plans the probes and signals. In a pod that is ending, a sidecar is signalled only once all
    /// containers that come after it have exited, so sidecars stop last and in reverse.
    fn plan_runs(&mut self) {
        let mut a_later_one_runs = false;
        for container in self.containers.iter_mut().rev() {
            let must_wait = container.role == ContainerRole::Sidecar
                && self.ending.is_some()
                && a_later_one_runs;
            if let Some(run) = container.run_mut() {
                run.plan(!must_wait, &mut self.cx);
            }
            a_later_one_runs |= container.role != ContainerRole::Ephemeral && !container.is_idle();
        }
    }

    /// Puts the report ahead of the other steps, and a `Fail` or `Evict` ahead of the report. If
    /// the exits were reported first, they would decide the pod's phase, and could make it
    /// Succeeded.
    fn plan_report(&mut self) {
        // While an ending pod has a start under way, send neither the report nor the failure.
        // Either could give the pod a terminal phase although that container might be running.
        let may_run_unreported = self.containers.iter().any(ContainerPlanner::may_run_unreported);
        if self.ending.is_some() && may_run_unreported {
            return;
        }
        if std::mem::take(&mut self.cx.needs_report) {
            let report = Box::new(self.report());
            self.cx.plan.steps.insert(0, Step::Report(report));
        }
        if let Some(failure) = self.ending.as_mut().and_then(|ending| ending.failure.take()) {
            self.cx.plan.steps.insert(0, failure);
        }
    }

    fn report(&mut self) -> Report {
        let mut report = Report::new(self.containers.iter().map(ContainerPlanner::status));
        if let Some(generation) = self.cx.pod.metadata.generation {
            report = report.generation(generation);
        }
        let Some(sandbox) = &self.sandbox else { return report };
        if !sandbox.pod_ips.is_empty() {
            report = report.pod_ips(sandbox.pod_ips.iter().map(IpAddr::to_string));
        }
        if !sandbox.host_ips.is_empty() {
            report = report.host_ips(sandbox.host_ips.iter().map(IpAddr::to_string));
        }
        if self.ending.is_some() {
            // If the report leaves the sandbox out, the writer shows it as ready until the pod has
            // ended, and then as not ready.
            return report;
        }
        let is_new = std::mem::take(&mut self.sandbox_is_new);
        report.sandbox(if is_new { Sandbox::New } else { Sandbox::Ready })
    }

    fn plan_finish(&mut self) {
        let Some(ending) = &mut self.ending else { return };
        if !self.containers.iter().all(ContainerPlanner::is_idle) {
            return;
        }
        if ending.stop_sandbox.begin_if_needed() {
            self.cx.step(Step::StopSandbox);
        } else if ending.stop_sandbox == CallState::Answered {
            ending.is_finished = true;
            self.cx.step(Step::Finish);
        }
    }
}

impl fmt::Debug for Planner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Planner").field("pod_uid", &self.cx.pod_uid()).finish_non_exhaustive()
    }
}

impl CallState {
    /// Whether the call is to be made now. If so, the state becomes `Made`.
    fn begin_if_needed(&mut self) -> bool {
        let is_needed = *self == Self::NotMade;
        if is_needed {
            *self = Self::Made;
        }
        is_needed
    }

    /// Forgets the answer, so that the call is made again when it is next needed.
    fn invalidate(&mut self) {
        if *self == Self::Answered {
            *self = Self::NotMade;
        }
    }
}

fn named<'a>(all: &'a mut [ContainerPlanner], run: &RunId) -> Option<&'a mut ContainerPlanner> {
    all.iter_mut().find(|container| container.spec.name == run.container)
}

/// The run with this ID, unless it has exited.
fn running<'a>(all: &'a mut [ContainerPlanner], id: &RunId) -> Option<&'a mut Run> {
    named(all, id)?.run_mut().filter(|run| run.id == *id)
}

/// Takes the status out of `pod`. Its `managedFields` are dropped too, to save memory.
fn take_status(pod: &mut Pod) -> PodStatus {
    pod.metadata.managed_fields = None;
    pod.status.take().unwrap_or_default()
}

fn containers_of(pod: &Pod) -> Vec<(ContainerRole, Container)> {
    let Some(spec) = &pod.spec else { return Vec::new() };
    let mut all = Vec::new();
    for container in spec.init_containers.iter().flatten() {
        let is_sidecar = container.restart_policy.as_deref() == Some("Always");
        all.push((
            if is_sidecar { ContainerRole::Sidecar } else { ContainerRole::Init },
            container.clone(),
        ));
    }
    for container in &spec.containers {
        all.push((ContainerRole::Regular, container.clone()));
    }
    for ephemeral in spec.ephemeral_containers.iter().flatten() {
        // The API gives an ephemeral container every field of a container, under the same names.
        if let Ok(container) = serde_json::to_value(ephemeral).and_then(serde_json::from_value) {
            all.push((ContainerRole::Ephemeral, container));
        }
    }
    all
}
