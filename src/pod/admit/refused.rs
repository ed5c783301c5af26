//! Takes the bad news of a refused status into what was accepted.

use super::accepted::Accepted;
use super::admission::Admission;
use super::doubt::Doubt;
use crate::pod::model::by_name::Statuses;
use crate::pod::model::{Refusal, containers};
use k8s_openapi::api::core::v1::{ContainerStatus, PodStatus};

/// The bad news in a report, where `ready: false` may just mean "not given".
pub(super) fn doubt_of_report(accepted: &Accepted, refused: &PodStatus) -> Doubt {
    let known = accepted.status().map_or_else(Statuses::none, Statuses::of);
    let has_restarted = |new: &ContainerStatus| {
        !new.ready && known.named(&new.name).is_some_and(|old| !containers::still_runs(old, new))
    };
    Doubt::of(refused, has_restarted)
}

/// `None` if `doubt` adds nothing to what is known.
pub(super) fn with_doubt(
    accepted: &Accepted,
    mut doubt: Doubt,
    refused: &PodStatus,
    why: &Refusal,
    pod: &Admission<'_>,
) -> Option<Accepted> {
    if matches!(why, Refusal::PhaseIsFinal { .. }) && accepted.is_overruled(refused, pod) {
        doubt.keep_exits_of(refused);
    }
    doubt.drop_strangers_to(pod.spec);
    let doubt = doubt.join(accepted.doubt.as_deref()).into_any();
    (doubt != accepted.doubt).then(|| Accepted { doubt, ..accepted.clone() })
}

pub(super) fn no_readier_than(mut accepted: Accepted, latest: &Accepted) -> Accepted {
    let mut doubt = match &latest.published {
        None => Doubt::default(),
        Some(published) => match published.reported() {
            None => Doubt::of_published(&published.status),
            Some(reported) => reported.doubt(&published.status),
        },
    };
    accepted.is_fallback = true;
    doubt.whole_pod |= latest.ended_at.is_some();
    accepted.doubt = doubt.join(latest.doubt.as_deref()).into_any();
    accepted.probes.extend(latest.probes.iter().filter(|pending| !pending.probe.passed).cloned());
    accepted
}
