//! One run of a container, from its start until its exit: its hooks, its probes and how it is
//! stopped.
//!
//! A container is stopped in the kubelet's order. First its `preStop` hook runs. A sidecar in an
//! ending pod then waits until the containers after it have exited. Then the container gets
//! [`Signal::Terminate`]. All of that counts against the grace period. When the period is over, the
//! container gets [`Signal::Kill`].

use super::context::{PlanContext, seconds};
use super::interface::{HookKind, ProbeKind, Step};
use super::prober::Prober;
use crate::EventType::{self, Normal, Warning};
use crate::supervisor::runtime::{ProbeResult, RunId, Signal};
use k8s_openapi::api::core::v1::Container;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The least time between `Terminate` and `Kill`, even if the grace period has run out.
const MIN_TIME_TO_EXIT: Duration = Duration::from_secs(2);
const KILL_AGAIN_AFTER: Duration = Duration::from_secs(10);

pub(super) struct Run {
    pub(super) id: RunId,
    container_id: String,
    spec: Arc<Container>,
    /// When this process started the container, or found it running.
    pub(super) since: Instant,
    /// The status's `started`: the `postStart` hook has ended, and the startup probe has passed.
    pub(super) is_started: bool,
    /// The hook that is running.
    hook: Option<HookKind>,
    probers: Vec<Prober>,
    /// Set once the planner has begun to stop this run.
    stop: Option<Stop>,
}

struct Stop {
    cause: StopCause,
    /// The end of the grace period.
    deadline: Instant,
    stage: StopStage,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum StopCause {
    /// The container's startup or liveness probe has failed.
    Unhealthy,
    /// The spec names another image.
    ImageChanged,
    /// A `RestartAllContainers` rule has matched.
    RestartAll,
    /// The sandbox in which the container was started has been replaced.
    SandboxChanged,
    /// The pod is ending, or the start or the `postStart` hook went wrong.
    Other,
}

/// Which signal was last sent to the container, and when. The container has not exited yet.
#[derive(Clone, Copy)]
enum StopStage {
    NotSignalled,
    Terminated { at: Instant },
    Killed { at: Instant },
}

impl Run {
    fn new(id: RunId, container_id: String, spec: Arc<Container>, cx: &mut PlanContext) -> Self {
        cx.step(Step::Wait(id.clone()));
        Self {
            id,
            container_id,
            spec,
            since: cx.now.instant,
            is_started: false,
            hook: None,
            probers: Vec::new(),
            stop: None,
        }
    }

    /// For a container that has just been started.
    pub(super) fn begin(
        id: RunId,
        container_id: String,
        spec: Arc<Container>,
        cx: &mut PlanContext,
    ) -> Self {
        let mut run = Self::new(id, container_id, spec, cx);
        run.probers = Prober::all(&run.spec, Duration::ZERO, cx);
        run.begin_hook(HookKind::PostStart, cx);
        run.is_started = run.hook.is_none() && run.spec.startup_probe.is_none();
        run
    }

    /// For a container that an earlier process of the agent started `age` ago. As with the kubelet,
    /// its `postStart` hook is not run again.
    pub(super) fn resume(
        id: RunId,
        container_id: String,
        spec: Arc<Container>,
        age: Duration,
        was_started: bool,
        cx: &mut PlanContext,
    ) -> Self {
        let mut run = Self::new(id, container_id, spec, cx);
        run.probers = Prober::all(&run.spec, age, cx);
        for prober in &mut run.probers {
            prober.stagger(cx);
        }
        run.is_started = was_started || run.spec.startup_probe.is_none();
        run
    }

    /// For a start that never answered. The container may exist, so it is killed.
    pub(super) fn abandon(
        id: RunId,
        container_id: String,
        spec: Arc<Container>,
        cx: &mut PlanContext,
    ) -> Self {
        let mut run = Self::new(id, container_id, spec, cx);
        run.kill(StopCause::Other, cx);
        run
    }

    pub(super) fn is_in_post_start(&self) -> bool {
        self.hook == Some(HookKind::PostStart)
    }

    pub(super) fn stop_cause(&self) -> Option<StopCause> {
        self.stop.as_ref().map(|stop| stop.cause)
    }

    fn event(&self, type_: EventType, reason: &str, message: String, cx: &mut PlanContext) {
        cx.event(Some(&self.id.container), type_, reason, message);
    }

    fn begin_hook(&mut self, kind: HookKind, cx: &mut PlanContext) {
        let handler = self.spec.lifecycle.as_ref().and_then(|hooks| match kind {
            HookKind::PostStart => hooks.post_start.clone(),
            HookKind::PreStop => hooks.pre_stop.clone(),
        });
        if let Some(handler) = handler {
            self.hook = Some(kind);
            cx.step(Step::Hook(self.id.clone(), self.spec.clone(), kind, Box::new(handler)));
        }
    }

    pub(super) fn cancel_hook(&mut self, cx: &mut PlanContext) {
        if self.hook.take().is_some() {
            cx.step(Step::Cancel(self.id.clone()));
        }
    }

    pub(super) fn hook_ended(
        &mut self,
        kind: HookKind,
        result: Result<(), String>,
        cx: &mut PlanContext,
    ) {
        if self.hook.take_if(|running| *running == kind).is_none() {
            return;
        }
        if let Err(why) = &result {
            let reason = format!("Failed{kind}Hook");
            self.event(Warning, &reason, format!("{kind}Hook failed: {why}"), cx);
        }
        if kind == HookKind::PostStart {
            if result.is_err() {
                let deadline = cx.after(cx.grace_period());
                self.stop(StopCause::Other, deadline, "FailedPostStartHook".into(), cx);
            } else if self.spec.startup_probe.is_none() {
                self.is_started = true;
                cx.needs_report = true;
            }
        }
    }

    pub(super) fn probed(
        &mut self,
        kind: ProbeKind,
        result: Result<ProbeResult, String>,
        cx: &mut PlanContext,
    ) {
        let passed = match result {
            Ok(ProbeResult::Success) => Some(true),
            Ok(ProbeResult::Failure(why)) => {
                self.event(Warning, "Unhealthy", format!("{kind} probe failed: {why}"), cx);
                Some(false)
            }
            Err(why) => {
                self.event(Warning, "Unhealthy", format!("{kind} probe errored: {why}"), cx);
                None
            }
        };
        let Some(prober) = self.probers.iter_mut().find(|it| it.kind == kind) else { return };
        let Some(is_passing) = prober.record(passed) else { return };
        let own_grace = prober.spec.termination_grace_period_seconds.map(seconds);
        if kind == ProbeKind::Readiness {
            cx.step(Step::SetReady(self.container_id.clone(), is_passing));
        } else if !is_passing && self.stop.is_none() {
            let deadline = cx.after(own_grace.unwrap_or(cx.grace_period()));
            let probe = kind.to_string().to_lowercase();
            let mut message = format!("Container {} failed {probe} probe", self.id.container);
            if !never_restarts(&self.spec, cx) {
                message.push_str(", will be restarted");
            }
            self.stop(StopCause::Unhealthy, deadline, message, cx);
        } else if is_passing && kind == ProbeKind::Startup {
            self.is_started = true;
            cx.needs_report = true;
        }
    }

    /// Begins to stop the container. If the container is being stopped already, the earlier of the
    /// two deadlines applies.
    pub(super) fn stop(
        &mut self,
        cause: StopCause,
        deadline: Instant,
        message: String,
        cx: &mut PlanContext,
    ) {
        if let Some(stop) = &mut self.stop {
            stop.deadline = stop.deadline.min(deadline);
            return;
        }
        self.event(Normal, "Killing", message, cx);
        self.stop = Some(Stop { cause, deadline, stage: StopStage::NotSignalled });
        self.cancel_hook(cx);
        if deadline > cx.now.instant {
            self.begin_hook(HookKind::PreStop, cx);
        }
    }

    /// Kills the container with no hook and no grace period.
    pub(super) fn kill(&mut self, cause: StopCause, cx: &mut PlanContext) {
        if self.stop_cause() == Some(cause) {
            return;
        }
        self.event(Normal, "Killing", format!("Stopping container {}", self.id.container), cx);
        self.cancel_hook(cx);
        let now = cx.now.instant;
        self.stop = Some(Stop { cause, deadline: now, stage: StopStage::Killed { at: now } });
        cx.step(Step::Signal(self.id.clone(), Signal::Kill));
    }

    /// Plans the probes and signals that are due. `may_terminate` is false for a sidecar that must
    /// outlive other containers.
    pub(super) fn plan(&mut self, may_terminate: bool, cx: &mut PlanContext) {
        self.plan_probes(cx);
        while let Some(stage) = self.next_stage(may_terminate, cx) {
            self.cancel_hook(cx);
            let is_first = matches!(stage, StopStage::Terminated { .. });
            let signal = if is_first { Signal::Terminate } else { Signal::Kill };
            cx.step(Step::Signal(self.id.clone(), signal));
            if let Some(stop) = &mut self.stop {
                stop.stage = stage;
            }
        }
    }

    /// The stage that the stop is to enter now, if any.
    fn next_stage(&self, may_terminate: bool, cx: &mut PlanContext) -> Option<StopStage> {
        let (stop, now) = (self.stop.as_ref()?, cx.now.instant);
        match stop.stage {
            StopStage::NotSignalled => {
                let is_ready = self.hook.is_none() && may_terminate;
                (is_ready || cx.is_due(stop.deadline)).then_some(StopStage::Terminated { at: now })
            }
            StopStage::Terminated { at } => {
                let kill_at = stop.deadline.max(at + MIN_TIME_TO_EXIT);
                cx.is_due(kill_at).then_some(StopStage::Killed { at: now })
            }
            StopStage::Killed { at } if cx.is_due(at + KILL_AGAIN_AFTER) => {
                let message = format!("Container {} was killed, and still runs", self.id.container);
                self.event(Warning, "ExceededGracePeriod", message, cx);
                Some(StopStage::Killed { at: now })
            }
            StopStage::Killed { .. } => None,
        }
    }

    fn plan_probes(&mut self, cx: &mut PlanContext) {
        if self.is_in_post_start() {
            return;
        }
        for prober in &mut self.probers {
            // Readiness is still probed during the grace period, so that endpoints can follow it.
            let applies = match prober.kind {
                ProbeKind::Startup => !self.is_started && self.stop.is_none(),
                ProbeKind::Liveness => self.is_started && self.stop.is_none(),
                ProbeKind::Readiness => self.is_started,
            };
            if applies && prober.begin_if_due(cx) {
                cx.step(Step::Probe {
                    run: self.id.clone(),
                    container: self.spec.clone(),
                    kind: prober.kind,
                    probe: prober.spec.clone(),
                    timeout: prober.timeout(),
                });
            }
        }
    }
}

/// Whether the container's restart policy, or else the pod's, is Never. When there is no exit code
/// to match the restart rules against, the kubelet decides by this policy alone.
pub(super) fn never_restarts(container: &Container, cx: &PlanContext) -> bool {
    let of_the_pod = cx.pod.spec.as_ref().and_then(|spec| spec.restart_policy.as_deref());
    container.restart_policy.as_deref().or(of_the_pod) == Some("Never")
}
