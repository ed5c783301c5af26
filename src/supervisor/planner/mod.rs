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
use container::{ContainerPlanner, Role};
use context::{Context, seconds};
use k8s_openapi::api::core::v1::{Container, Pod, PodStatus};
use run::{Run, never_restarts};
use std::fmt;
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
    cx: Context,
    /// Init containers and sidecars, regular containers, and then ephemeral ones, as the spec has them.
    containers: Vec<ContainerPlanner>,
    admission: Call,
    /// Whether the sandbox is known to be there. An exit casts doubt on it, since a container also
    /// exits when its sandbox is lost.
    sandbox_check: Call,
    /// What the runtime last said of the sandbox.
    sandbox: Option<PodSandbox>,
    /// Whether the next report has to say that the sandbox was replaced.
    sandbox_is_new: bool,
    /// When this planner was made, and how long the pod had been on the node by then.
    active: (Instant, Duration),
    /// Set once nothing is to be started any more.
    ending: Option<Ending>,
}

/// How far a step about the whole pod has come.
#[derive(Clone, Copy, PartialEq)]
enum Call {
    NotMade,
    Made,
    Answered,
}

struct Ending {
    /// The end of the grace period.
    deadline: Instant,
    /// A `Step::Fail` or `Step::Evict` that has yet to be planned.
    verdict: Option<Step>,
    stop_sandbox: Call,
    is_finished: bool,
}

impl Planner {
    /// A planner for a pod that is no [mirror](crate::status::Action::Ignore).
    ///
    /// It picks up from the pod's status, so give the pod as the API server has it now. `found` is
    /// what the runtime has [recovered](super::Runtime::recover) of this pod.
    pub fn new(mut pod: Pod, found: &[Found], settings: Settings, now: Now) -> Self {
        let is_to_stop = action_for(&pod) != Action::Run;
        let stored = strip(&mut pod);
        let start_time = stored.start_time.as_ref().map(|time| SystemTime::from(time.0));
        let age = start_time.and_then(|time| now.wall.duration_since(time).ok());
        let (pod, plan) = (Arc::new(pod), Plan::default());
        let mut planner = Self {
            cx: Context { pod, settings, now, plan, needs_report: false },
            containers: Vec::new(),
            admission: Call::NotMade,
            sandbox_check: Call::NotMade,
            sandbox: None,
            sandbox_is_new: false,
            active: (now.instant, age.unwrap_or_default()),
            ending: None,
        };
        planner.follow_spec(&stored, found);
        planner.infer_completed_init(found);

        // A pod that had ended already keeps its status, unless that or the runtime shows a
        // container as running.
        let had_ended = matches!(stored.phase.as_deref(), Some("Succeeded" | "Failed"));
        let needs_report = |container: &ContainerPlanner| {
            let stored = container_status::current(&stored, &container.spec);
            let is_live = container.is_running() || container_status::is_running(&stored);
            is_live || (container.has_run() && !had_ended)
        };
        planner.cx.needs_report = planner.containers.iter().any(needs_report);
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
                self.explain_end(Warning, &eviction.reason, &eviction.message);
                self.end(eviction.max_grace, Some(Step::Evict(eviction)));
            }
            Input::Admission(Ok(())) => {
                self.admission = Call::Answered;
                cx.needs_report |= self.ending.is_none();
            }
            Input::Admission(Err(Rejection { reason, message })) => {
                self.fail(Warning, &reason, format!("Pod was rejected: {message}"));
            }
            Input::SandboxStarted(sandbox) => self.sandbox_started(sandbox),
            Input::SandboxStopped => {
                if let Some(ending) = &mut self.ending {
                    ending.stop_sandbox = Call::Answered;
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
                        self.sandbox_check.doubt();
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
                    self.sandbox_check.doubt();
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
                container.stop(ending.deadline, &mut self.cx);
            }
        } else {
            self.plan_life();
        }
        self.plan_runs();
        self.plan_report();
        self.plan_finish();
        std::mem::take(&mut self.cx.plan)
    }

    fn changed(&mut self, mut pod: Pod) {
        let is_to_stop = action_for(&pod) != Action::Run;
        let stored = strip(&mut pod);
        let is_new_generation = pod.metadata.generation != self.cx.pod.metadata.generation;
        let is_new_spec = pod.spec != self.cx.pod.spec;
        self.cx.pod = Arc::new(pod);
        if is_new_spec {
            self.follow_spec(&stored, &[]);
        }
        if is_to_stop {
            self.end(Duration::MAX, None);
        } else if (is_new_spec || is_new_generation) && self.admission == Call::Answered {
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
        let runs = |it: &ContainerPlanner| it.role != Role::Ephemeral && it.is_running();
        let last_running = self.containers.iter().rposition(runs).unwrap_or(0);
        for container in &mut self.containers[..last_running] {
            let is_found = found.iter().any(|found| found.run.container == container.spec.name);
            if container.role == Role::Init && !is_found {
                container.assume_completed(&self.cx);
            }
        }
    }

    fn sandbox_started(&mut self, sandbox: PodSandbox) {
        self.sandbox_check = Call::Answered;
        if self.ending.is_some() || self.sandbox.as_ref() == Some(&sandbox) {
            return;
        }
        let earlier = self.sandbox.as_ref().and_then(|earlier| earlier.created_at);
        let mut init_cannot_run_again = false;
        for container in &mut self.containers {
            let was_in_another = match (earlier, sandbox.created_at) {
                (_, None) => false,
                (Some(earlier), Some(created_at)) => earlier != created_at,
                (None, Some(created_at)) => container.began_before(created_at),
            };
            if was_in_another && container.has_begun {
                self.sandbox_is_new = true;
                container.has_begun = false;
                if container.role == Role::Init && container.has_completed() {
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
        let limit = self.cx.pod.spec.as_ref().and_then(|spec| spec.active_deadline_seconds);
        let (since, age) = self.active;
        if limit.is_some_and(|limit| self.cx.is_due(since + seconds(limit).saturating_sub(age))) {
            let message = "Pod was active on the node longer than the specified deadline";
            self.fail(Normal, "DeadlineExceeded", message.into());
        }
    }

    /// Asks the rules by which the writer derives the phase, so that the two always agree.
    fn has_run_to_its_end(&self) -> bool {
        let has_exited_for_good = |it: &ContainerPlanner| it.is_idle() && !it.wants_start;
        if !self.containers.iter().any(has_exited_for_good) || self.is_restarting_all() {
            return false;
        }
        let mut status = PodStatus::default();
        for container in &self.containers {
            let list = match container.role {
                Role::Init | Role::Sidecar => &mut status.init_container_statuses,
                Role::Regular => &mut status.container_statuses,
                Role::Ephemeral => &mut status.ephemeral_container_statuses,
            };
            list.get_or_insert_default().push(container.status());
        }
        action_for(&Pod { status: Some(status), ..Pod::clone(&self.cx.pod) }) == Action::Stop
    }

    fn is_restarting_all(&self) -> bool {
        self.containers.iter().any(|container| container.restarts_all)
    }

    fn fail(&mut self, type_: EventType, reason: &str, message: String) {
        self.explain_end(type_, reason, &message);
        self.end(Duration::MAX, Some(Step::Fail { reason: reason.to_owned(), message }));
    }

    fn explain_end(&mut self, type_: EventType, reason: &str, message: &str) {
        if self.ending.is_none() {
            self.cx.event(None, type_, reason, message.to_owned());
        }
    }

    /// Begins the pod's end. Its containers get the pod's grace period, or `max_grace` if that is
    /// shorter. A pod that is ending already keeps its verdict, and its deadline can only come nearer.
    fn end(&mut self, max_grace: Duration, verdict: Option<Step>) {
        let of_deletion = self.cx.pod.metadata.deletion_grace_period_seconds.map(seconds);
        let grace = of_deletion.unwrap_or(self.cx.grace_period()).min(max_grace);
        let deadline = self.cx.after(grace.max(MIN_GRACE));
        let first = Ending { deadline, verdict, stop_sandbox: Call::NotMade, is_finished: false };
        let ending = self.ending.get_or_insert(first);
        ending.deadline = ending.deadline.min(deadline);
    }

    /// Plans the starts and restarts of a pod that is not ending.
    fn plan_life(&mut self) {
        if self.admission.make() {
            self.cx.step(Step::Admit);
        }
        if self.admission != Call::Answered || self.plan_clean_slate() {
            return;
        }
        for container in &mut self.containers {
            container.follow_image(&mut self.cx);
        }
        let due = self.due_to_start();
        // After a restart of the agent, the sandbox of a running pod is asked for its addresses.
        let needs_sandbox = !due.is_empty() || self.sandbox.is_none();
        if needs_sandbox && self.sandbox_check.make() {
            self.cx.step(Step::StartSandbox);
        }
        if self.sandbox_check == Call::Answered {
            for at in due {
                self.containers[at].start(&mut self.cx);
            }
        }
    }

    /// Stops the containers that must go before the pod begins again with its init containers, as
    /// it does for a `RestartAllContainers` rule and in a new sandbox. Returns whether any is left.
    fn plan_clean_slate(&mut self) -> bool {
        let is_restarting_all = self.is_restarting_all();
        let (containers, cx) = (&mut self.containers, &mut self.cx);
        if is_restarting_all {
            for container in containers.iter_mut() {
                container.kill_for_restart(cx);
            }
            if !containers.iter().all(ContainerPlanner::is_idle) {
                return true;
            }
            for container in containers.iter_mut().filter(|it| it.role != Role::Ephemeral) {
                container.begin_again(cx);
            }
        }
        let mut is_any_left = false;
        for container in containers.iter_mut().filter(|it| !it.has_begun && !it.is_idle()) {
            container.stop(cx.after(cx.grace_period()), cx);
            is_any_left |= !container.is_idle();
        }
        is_any_left
    }

    /// The positions of the containers to start now.
    ///
    /// Like the kubelet, this starts one container at a time, so that a `postStart` hook holds up
    /// the next. Ephemeral containers wait for nothing, since they are for debugging a stuck pod.
    fn due_to_start(&mut self) -> Vec<usize> {
        let is_in_order = |it: &ContainerPlanner| it.role != Role::Ephemeral;
        let last_begun = self.containers.iter().rposition(|it| is_in_order(it) && it.has_begun);
        let mut must_wait = self.containers.iter().any(|it| is_in_order(it) && it.is_starting());
        let mut due = Vec::new();
        for (at, container) in self.containers.iter().enumerate() {
            if !(must_wait && is_in_order(container)) && container.is_due(&mut self.cx) {
                due.push(at);
                must_wait = true;
            }
            must_wait |= match container.role {
                Role::Init => !container.has_completed() || container.wants_start,
                // Once the pod has got past a sidecar, that sidecar's restarts hold up nothing.
                Role::Sidecar => !container.is_started() && last_begun <= Some(at),
                Role::Regular | Role::Ephemeral => false,
            };
        }
        due
    }

    /// Plans the probes and signals. In a pod that is ending, a sidecar is signalled only once all
    /// containers that come after it have exited, so sidecars stop last and in reverse.
    fn plan_runs(&mut self) {
        let mut a_later_one_runs = false;
        for container in self.containers.iter_mut().rev() {
            let must_wait =
                container.role == Role::Sidecar && self.ending.is_some() && a_later_one_runs;
            if let Some(run) = container.run_mut() {
                run.plan(!must_wait, &mut self.cx);
            }
            a_later_one_runs |= container.role != Role::Ephemeral && !container.is_idle();
        }
    }

    /// Puts the verdict and the report ahead of the other steps. The verdict is first, because exits
    /// that are reported before it would decide the pod's phase.
    fn plan_report(&mut self) {
        // Either could give the pod a terminal phase while a start is still under way.
        let may_run_unreported = self.containers.iter().any(ContainerPlanner::may_run_unreported);
        if self.ending.is_some() && may_run_unreported {
            return;
        }
        if std::mem::take(&mut self.cx.needs_report) {
            let report = Box::new(self.report());
            self.cx.plan.steps.insert(0, Step::Report(report));
        }
        if let Some(verdict) = self.ending.as_mut().and_then(|ending| ending.verdict.take()) {
            self.cx.plan.steps.insert(0, verdict);
        }
    }

    fn report(&mut self) -> Report {
        let mut report = Report::new(self.containers.iter().map(ContainerPlanner::status));
        if let Some(generation) = self.cx.pod.metadata.generation {
            report = report.generation(generation);
        }
        let Some(sandbox) = &self.sandbox else { return report };
        if !sandbox.pod_ips.is_empty() {
            report = report.pod_ips(&sandbox.pod_ips);
        }
        if !sandbox.host_ips.is_empty() {
            report = report.host_ips(&sandbox.host_ips);
        }
        if self.ending.is_some() {
            // With no word of the sandbox, the writer takes it to be ready until the pod has ended.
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
        if ending.stop_sandbox.make() {
            self.cx.step(Step::StopSandbox);
        } else if ending.stop_sandbox == Call::Answered {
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

impl Call {
    /// Whether the call is to be made now. It then counts as made.
    fn make(&mut self) -> bool {
        let is_needed = *self == Self::NotMade;
        if is_needed {
            *self = Self::Made;
        }
        is_needed
    }

    /// Has an answered call made again when it is next needed.
    fn doubt(&mut self) {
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

/// Takes out of `pod` the two large parts that a planner need not keep, and returns its status.
fn strip(pod: &mut Pod) -> PodStatus {
    pod.metadata.managed_fields = None;
    pod.status.take().unwrap_or_default()
}

fn containers_of(pod: &Pod) -> Vec<(Role, Container)> {
    let Some(spec) = &pod.spec else { return Vec::new() };
    let mut all = Vec::new();
    for container in spec.init_containers.iter().flatten() {
        let is_sidecar = container.restart_policy.as_deref() == Some("Always");
        all.push((if is_sidecar { Role::Sidecar } else { Role::Init }, container.clone()));
    }
    for container in &spec.containers {
        all.push((Role::Regular, container.clone()));
    }
    for ephemeral in spec.ephemeral_containers.iter().flatten() {
        // The API gives an ephemeral container every field of a container, under the same names.
        if let Ok(container) = serde_json::to_value(ephemeral).and_then(serde_json::from_value) {
            all.push((Role::Ephemeral, container));
        }
    }
    all
}
