//! Readiness gates: conditions that must be True for the pod to be Ready.
//!
//! We call a gate *open* if its condition is True, and *closed* otherwise.

use super::implied_conditions;
use crate::pod::model::conditions::{self, CONTAINERS_READY, READY};
use crate::pod::model::ownership::StatusOwnership;
use crate::pod::model::phase::terminal_phase;
use crate::pod::model::spec::Spec;
use k8s_openapi::api::core::v1::{PodCondition, PodStatus};

const GATES_NOT_READY: &str = "ReadinessGatesNotReady";

/// The state of a pod's readiness gates, taken together.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Gates {
    /// The pod has no gates, or its status has no Ready condition for them to affect.
    None,
    /// Every gate is True.
    Open,
    /// At least one gate is missing or is not True.
    Closed,
}

/// Whether `condition` is True, or is False only because a readiness gate is closed.
pub(crate) fn holds_but_for_gates(condition: &PodCondition) -> bool {
    condition.status == "True" || condition.reason.as_deref() == Some(GATES_NOT_READY)
}

/// Whether another client may be waiting to see `status` before it opens a gate. For example, a
/// load balancer's controller needs the pod's address. A new pod's first write normally waits a
/// moment for the pod to turn Ready, but here that wait would only delay Ready.
pub(crate) fn may_depend_on(status: &PodStatus, spec: &Spec, ownership: &StatusOwnership) -> bool {
    spec.readiness_gates.iter().any(|gate| !ownership.owns(&gate.condition_type))
        && (status.pod_ip.is_some() || conditions::is_true(status, CONTAINERS_READY))
}

/// The Ready condition that the pod would have with all its gates open. Returns `None` if the pod
/// has no gates, or if the Ready in `status` needs no change.
pub(crate) fn ready_if_open(spec: &Spec, status: &PodStatus) -> Option<PodCondition> {
    let ready = conditions::get(status, READY).filter(|_| !spec.readiness_gates.is_empty())?;
    match conditions::get(status, CONTAINERS_READY).filter(|found| found.status != "True") {
        _ if !holds_but_for_gates(ready) => None,
        Some(containers) => Some(implied_conditions::ready_from(containers)),
        None => (ready.status != "True").then(|| conditions::new(READY, true, None, None)),
    }
}

/// Turns a True `ready` False if any gate is not True, in the kubelet's words.
pub(crate) fn close<'a>(
    ready: &mut PodCondition,
    spec: &Spec,
    find: impl Fn(&str) -> Option<&'a PodCondition>,
) -> Gates {
    let complaint = |gate: &str| match find(gate).map(|condition| condition.status.as_str()) {
        Some("True") => None,
        Some(value) => {
            Some(format!(r#"the status of pod readiness gate "{gate}" is not "True", but {value}"#))
        }
        None => Some(format!(
            r#"corresponding condition of pod readiness gate "{gate}" does not exist."#
        )),
    };
    let gates = spec.readiness_gates.iter();
    let complaints: Vec<_> = gates.filter_map(|gate| complaint(&gate.condition_type)).collect();
    if complaints.is_empty() {
        return Gates::Open;
    }
    if ready.status == "True" {
        let message = Some(complaints.join(", "));
        conditions::restate(ready, conditions::new(READY, false, Some(GATES_NOT_READY), message));
    }
    Gates::Closed
}

/// Sets Ready in `status` according to the gates. A gate whose condition the writer does not own is
/// read from `stored`, the status on the server.
pub(crate) fn follow(
    status: &mut PodStatus,
    spec: &Spec,
    ownership: &StatusOwnership,
    stored: &PodStatus,
) -> Gates {
    let ready = conditions::get(status, READY).filter(|_| !spec.readiness_gates.is_empty());
    let Some(mut ready) = ready.cloned() else {
        return Gates::None;
    };
    let ended = terminal_phase(status).and_then(|phase| implied_conditions::ended(READY, phase));
    if let Some(verdict) =
        ended.filter(|_| holds_but_for_gates(&ready)).or_else(|| ready_if_open(spec, status))
    {
        conditions::restate(&mut ready, verdict);
    }
    // Read a gate that this writer owns from `status`, since its condition goes out in the same
    // write as Ready.
    let find =
        |gate: &str| conditions::get(if ownership.owns(gate) { status } else { stored }, gate);
    let gates = close(&mut ready, spec, find);
    conditions::put(status, ready);
    gates
}
