//! Takes the bad news of a refused status into what was accepted.

use super::accepted::Accepted;
use super::doubt::Doubt;
use super::publish::Admission;
use crate::pod::model::by_name::Statuses;
use crate::pod::model::{Refusal, containers};
use k8s_openapi::api::core::v1::{ContainerStatus, PodStatus};

impl Accepted {
    /// Keeps the bad news of a status that `publish` refused. `None` if there is none that is new.
    pub(crate) fn doubting(
        &self,
        refused: &PodStatus,
        why: &Refusal,
        pod: &Admission<'_>,
    ) -> Option<Self> {
        self.with_doubt(Doubt::of_published(refused), refused, why, pod)
    }

    /// As `doubting`, for a report, where `ready: false` may just mean "not given".
    pub(crate) fn doubting_part(
        &self,
        refused: &PodStatus,
        why: &Refusal,
        pod: &Admission<'_>,
    ) -> Option<Self> {
        let known = self.status().map_or_else(Statuses::none, Statuses::of);
        let has_restarted = |new: &ContainerStatus| {
            !new.ready
                && known.named(&new.name).is_some_and(|old| !containers::still_runs(old, new))
        };
        self.with_doubt(Doubt::of(refused, has_restarted), refused, why, pod)
    }

    fn with_doubt(
        &self,
        mut doubt: Doubt,
        refused: &PodStatus,
        why: &Refusal,
        pod: &Admission<'_>,
    ) -> Option<Self> {
        if matches!(why, Refusal::PhaseIsFinal { .. }) && self.is_overruled(refused, pod) {
            doubt.keep_exits_of(refused);
        }
        doubt.drop_strangers_to(pod.spec);
        let doubt = doubt.join(self.doubt.as_deref()).into_any();
        (doubt != self.doubt).then(|| Self { doubt, ..self.clone() })
    }

    /// This status, no readier than `latest`. It is what may be said while `latest` is refused.
    pub(crate) fn no_readier_than(mut self, latest: &Self) -> Self {
        let mut doubt = match &latest.published {
            None => Doubt::default(),
            Some(published) => match published.reported() {
                None => Doubt::of_published(&published.status),
                Some(reported) => reported.doubt(&published.status),
            },
        };
        self.is_fallback = true;
        doubt.whole_pod |= latest.ended_at.is_some();
        self.doubt = doubt.join(latest.doubt.as_deref()).into_any();
        self.probes.extend(latest.probes.iter().filter(|pending| !pending.probe.passed).cloned());
        self
    }
}
