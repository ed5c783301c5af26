//! Admits a whole status, as `PodHandle::publish` gives it.

use super::accepted::Accepted;
use super::admission::{Admission, base_for, check_steps};
use super::carry::{self, Carried};
use super::published::{Extent, with_status};
use super::record_probe::probes_left_open_by;
use crate::pod::model::by_name::{Specs, Statuses};
use crate::pod::model::phase::{Phase, is_terminal};
use crate::pod::model::{Refusal, Sandbox, conditions, containers};
use k8s_openapi::api::core::v1::PodStatus;
use std::sync::Arc;

/// Accepts `given`, which has been through `prepare`, as the whole status.
pub(super) fn publish(
    accepted: &Accepted,
    given: &Arc<PodStatus>,
    pod: &Admission<'_>,
) -> Result<Accepted, Refusal> {
    let base = base_for(accepted, given, pod)?;
    let mut status = given.clone();
    let mut carried = Carried::default();
    carry::release_addresses(&mut status, Sandbox::of(given));
    if let Some(previous) = base.status() {
        let specs = Specs::of(pod.spec);
        let statuses = Statuses::of(given);
        for (kind, old) in containers::all(previous) {
            let in_spec = || specs.are_unknown() || specs.get(kind, &old.name).is_some();
            if statuses.get(kind, &old.name).is_none() && in_spec() {
                containers::append(Arc::make_mut(&mut status), [(kind, old.clone())]);
                carried.containers.push(old.name.clone());
            }
        }
        carry::carry_fields(previous, &mut status, &mut carried);
        carry::carry_into_the_end(previous, &mut status);
        if is_terminal(previous) {
            Phase::of(previous).explain(Arc::make_mut(&mut status));
        }
        carry::carry_probe_times(previous, &mut status);
        let pinned = base.pinned().iter().map(String::as_str);
        carry::carry_conditions(previous, &mut status, pinned);
    }
    let past_failures = check_steps(&base, &status, false, pod)?;
    let probes = probes_left_open_by(&base, &status, pod.spec);
    let mut next = with_status(&base, status, Extent::Whole, carried, pod);
    next.probes = probes;
    next.past_failures = past_failures;
    next.doubt = None;
    next.ends_with_a_status = true;
    next.unpin(|type_| conditions::get(given, type_).is_some());
    Ok(next.probed(false))
}
