//! When one probe of a running container is due, and what its results add up to.

use super::context::{PlanContext, seconds};
use super::interface::ProbeKind;
use k8s_openapi::api::core::v1::{Container, Probe};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(super) struct Prober {
    pub(super) kind: ProbeKind,
    pub(super) spec: Arc<Probe>,
    due: Instant,
    is_in_flight: bool,
    /// Whether the latest probe passed, and how many probes in a row have had that result.
    streak: (bool, i32),
    /// Whether the probe counts as passing. It changes only when a streak reaches its threshold.
    is_passing: Option<bool>,
}

/// The API server fills in these defaults, but a static pod's manifest has not passed through it.
fn or_default(value: Option<i32>, default: i32) -> i32 {
    value.filter(|value| *value > 0).unwrap_or(default)
}

fn period(spec: &Probe) -> Duration {
    seconds(or_default(spec.period_seconds, 10))
}

impl Prober {
    /// The probers of a container that has been running for `age`.
    pub(super) fn all(container: &Container, age: Duration, cx: &PlanContext) -> Vec<Self> {
        let probes = [
            (ProbeKind::Startup, &container.startup_probe),
            (ProbeKind::Readiness, &container.readiness_probe),
            (ProbeKind::Liveness, &container.liveness_probe),
        ];
        let mut probers = Vec::with_capacity(probes.iter().filter(|it| it.1.is_some()).count());
        for (kind, spec) in probes {
            let Some(spec) = spec else { continue };
            let mut first = seconds(spec.initial_delay_seconds.unwrap_or(0));
            // The kubelet probes readiness as soon as the initial delay allows. Its other probes
            // wait for a timer that began just before the container, so they come a period after
            // the start at the soonest. With a failure threshold of 1, an earlier probe would kill
            // a container that is healthy.
            if kind != ProbeKind::Readiness {
                first = first.max(period(spec));
            }
            probers.push(Self {
                kind,
                spec: Arc::new(spec.clone()),
                due: cx.after(first.saturating_sub(age)),
                is_in_flight: false,
                streak: (false, 0),
                is_passing: None,
            });
        }
        probers
    }

    /// Delays the first probe by a fraction of the period. The fraction comes from the pod's UID.
    /// Otherwise a restarted agent would probe all its containers at the same moment, in every
    /// period.
    pub(super) fn stagger(&mut self, cx: &PlanContext) {
        let mut hasher = DefaultHasher::new();
        cx.pod_uid().hash(&mut hasher);
        let thousandths = (hasher.finish() % 1000) as u32;
        self.due = self.due.max(cx.after(period(&self.spec) / 1000 * thousandths));
    }

    pub(super) fn timeout(&self) -> Duration {
        seconds(or_default(self.spec.timeout_seconds, 1))
    }

    /// Whether to make a probe now. If so, the next probe waits until this probe has answered and a
    /// period has passed.
    pub(super) fn begin_if_due(&mut self, cx: &mut PlanContext) -> bool {
        if self.is_in_flight || !cx.is_due(self.due) {
            return false;
        }
        self.is_in_flight = true;
        self.due = cx.after(period(&self.spec));
        true
    }

    /// Takes in whether a probe passed, or `None` if it could not be made. Returns the new value
    /// of `is_passing` if this result has changed it.
    pub(super) fn record(&mut self, passed: Option<bool>) -> Option<bool> {
        self.is_in_flight = false;
        let passed = passed?;
        let (previous, count) = self.streak;
        let count = if previous == passed { count.saturating_add(1) } else { 1 };
        self.streak = (passed, count);
        let threshold = if passed {
            or_default(self.spec.success_threshold, 1)
        } else {
            or_default(self.spec.failure_threshold, 3)
        };
        if count < threshold || self.is_passing == Some(passed) {
            return None;
        }
        self.is_passing = Some(passed);
        self.is_passing
    }
}
