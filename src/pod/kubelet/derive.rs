//! The public helpers that derive a phase and conditions from a copy of the pod.

use super::implied_phase::{Circumstances, past_init_as_stored};
use super::{gates, implied_conditions};
use crate::pod::model::conditions::{self, POD_SCHEDULED};
use crate::pod::model::containers::{self, Statuses};
use crate::pod::model::phase::is_terminal;
use crate::pod::model::spec::Spec;
use k8s_openapi::api::core::v1::{Pod, PodCondition, PodStatus};
use std::borrow::Cow;

/// The phase that the container statuses in `status` imply for `pod`.
///
/// A container that `status` leaves out is read from `pod`. A pod with a deletion timestamp is
/// terminal once its containers have all run and stopped, whatever its restart policy.
pub fn phase(pod: &Pod, status: &PodStatus) -> &'static str {
    let terminating = pod.metadata.deletion_timestamp.is_some();
    let status = completed(pod.status.as_ref(), status);
    let past_init =
        pod.status.as_ref().and_then(|stored| past_init_as_stored(&status, stored, false));
    super::implied_phase::derive(&Spec::of(pod), &status, Circumstances { terminating, past_init })
}

/// The Initialized, Ready and ContainersReady conditions that `status` implies for `pod`.
///
/// If `pod` or `status` has a terminal phase, the conditions follow from that phase. Otherwise they
/// follow from the [derived](phase()) phase. Readiness gates are read from the conditions in `pod`.
/// The writer checks the gates again when it writes, and stamps the transition times.
pub fn conditions(pod: &Pod, status: &PodStatus) -> Vec<PodCondition> {
    let spec = Spec::of(pod);
    let [initialized, mut ready, containers_ready] = implied_conditions::all(
        &spec,
        &completed(pod.status.as_ref(), status),
        settled_phase(pod, status),
    );
    gates::close(&mut ready, &spec, |gate| conditions::get(pod.status.as_ref()?, gate));
    let observed_generation = generation(pod, status);
    let observed = |condition| PodCondition { observed_generation, ..condition };
    [initialized, ready, containers_ready].map(observed).into()
}

/// Fills in the [`phase()`], the [`conditions()`], PodScheduled and `observedGeneration`, keeping a
/// terminal phase and other conditions.
///
/// This function knows only what `pod` and `status` show. `PodHandle::report` needs no `pod`, and
/// also knows the probes' results.
pub fn derive(pod: &Pod, mut status: PodStatus) -> PodStatus {
    status.phase = Some(settled_phase(pod, &status).to_owned());
    status.observed_generation = generation(pod, &status);
    let mut scheduled = conditions::new(POD_SCHEDULED, true, None, None);
    scheduled.observed_generation = status.observed_generation;
    for condition in conditions(pod, &status).into_iter().chain([scheduled]) {
        conditions::put(&mut status, condition);
    }
    status
}

fn generation(pod: &Pod, status: &PodStatus) -> Option<i64> {
    status.observed_generation.or(pod.metadata.generation)
}

/// The terminal phase in `pod` or in `status`, if there is one, and otherwise the derived phase.
fn settled_phase<'a>(pod: &'a Pod, status: &'a PodStatus) -> &'a str {
    // Ignore a terminal phase on a mirror pod. A mirror only represents a static pod on the server,
    // and the static pod may still run.
    let stored = pod.status.as_ref().filter(|_| !crate::pod::model::is_mirror(pod));
    let ended = stored.into_iter().chain([status]).find(|status| is_terminal(status));
    ended.and_then(|status| status.phase.as_deref()).unwrap_or_else(|| phase(pod, status))
}

/// `status`, plus the containers that only `stored` has. This matches the writer, which also keeps
/// the last status of a container that a call leaves out.
pub(crate) fn completed<'a>(
    stored: Option<&PodStatus>,
    status: &'a PodStatus,
) -> Cow<'a, PodStatus> {
    let given = Statuses::of(status);
    let mut whole = Cow::Borrowed(status);
    for (kind, old) in stored.into_iter().flat_map(containers::all) {
        if given.get(kind, &old.name).is_none() {
            containers::append(whole.to_mut(), [(kind, old.clone())]);
        }
    }
    whole
}
