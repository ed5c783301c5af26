//! What all parts of one pod's planner share: the pod, the time, and the plan that is being made.

use super::interface::{Now, Plan, Settings, Step};
use crate::EventType;
use k8s_openapi::api::core::v1::Pod;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Longer times are cut to this, so that adding one to an `Instant` cannot overflow.
pub(super) const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);

/// A number of seconds from a pod's spec. A negative one counts as zero.
pub(super) fn seconds(count: impl Into<i64>) -> Duration {
    Duration::from_secs(count.into().try_into().unwrap_or(0)).min(CENTURY)
}

pub(super) struct PlanContext {
    /// The latest version of the pod, without its status.
    pub(super) pod: Arc<Pod>,
    pub(super) settings: Settings,
    pub(super) now: Now,
    /// The steps and the wake-up time that the next call of `Planner::plan` will return.
    pub(super) plan: Plan,
    /// Whether a container's status has changed since the last report.
    pub(super) needs_report: bool,
}

impl PlanContext {
    pub(super) fn pod_uid(&self) -> &str {
        self.pod.metadata.uid.as_deref().unwrap_or_default()
    }

    /// The pod's `terminationGracePeriodSeconds`, or the API's default.
    pub(super) fn grace_period(&self) -> Duration {
        let given = self.pod.spec.as_ref().and_then(|spec| spec.termination_grace_period_seconds);
        seconds(given.unwrap_or(30))
    }

    pub(super) fn after(&self, delay: Duration) -> Instant {
        self.now.instant + delay
    }

    /// Whether `time` has come. If not, the planner asks to be called again then.
    pub(super) fn is_due(&mut self, time: Instant) -> bool {
        if time <= self.now.instant {
            return true;
        }
        self.plan.next = Some(self.plan.next.map_or(time, |next| next.min(time)));
        false
    }

    pub(super) fn step(&mut self, step: Step) {
        self.plan.steps.push(step);
    }

    pub(super) fn event(
        &mut self,
        container: Option<&str>,
        type_: EventType,
        reason: &str,
        message: String,
    ) {
        let container = container.map(str::to_owned);
        self.step(Step::Event { container, type_, reason: reason.to_owned(), message });
    }
}
