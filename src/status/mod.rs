//! Pure rules on [`PodStatus`]: helpers that derive a status as the kubelet does, and the types
//! that describe a change or a refusal.
//!
//! ```
//! use podstatus::k8s_openapi::api::core::v1::{Pod, PodStatus};
//! use serde_json::{from_value, json};
//!
//! let pod: Pod = from_value(json!({"spec": {"containers": [{"name": "app"}]}}))?;
//! let seen: PodStatus = from_value(json!({
//!     "containerStatuses": [{"name": "app", "ready": true, "state": {"running": {}}}]
//! }))?;
//!
//! let status = podstatus::status::derive(&pod, seen);
//! assert_eq!(status.phase.as_deref(), Some("Running"));
//! assert!(status.conditions.unwrap().iter().all(|condition| condition.status == "True"));
//! # Ok::<(), serde_json::Error>(())
//! ```

mod accepted;
mod admit;
mod carry;
mod compose;
mod conditions;
mod containers;
mod ending;
mod meaning;
mod message;
mod normalise;
mod ownership;
mod phase;
mod probe;
mod quantity;
mod refusal;
mod size;
mod spec;
mod stamps;
mod urgency;

pub(crate) use accepted::Accepted;
pub(crate) use admit::Admission;
pub(crate) use compose::{Basis, Context, compose, read_back};
pub(crate) use ending::{Phase, is_terminal};
pub(crate) use meaning::{
    Meaning, conditions_beyond, has_other_pod_ip, plainly_differs, respell_like,
};
pub use message::{TerminationSources, termination_message};
pub(crate) use normalise::prepare;
pub(crate) use ownership::Ownership;
pub(crate) use probe::ProbeKind;
pub use refusal::Refusal;
pub use size::MAX_STATUS_BYTES;
pub(crate) use spec::Spec;
pub(crate) use stamps::{Transition, whole_seconds};
pub use urgency::Change;

use k8s_openapi::api::core::v1::{Pod, PodCondition, PodStatus};

/// The phase that the container statuses in `status` imply for `pod`.
///
/// A pod with a deletion timestamp is terminal once its containers have stopped, whatever its
/// restart policy.
pub fn phase(pod: &Pod, status: &PodStatus) -> &'static str {
    phase::derive(&Spec::of(pod), status, pod.metadata.deletion_timestamp.is_some())
}

/// The Initialized, Ready and ContainersReady conditions that `status` implies for `pod`.
///
/// A terminal phase in `status` counts; otherwise the [derived](phase()) one does. Readiness gates
/// are read from the conditions in `pod`. The writer judges them again, and stamps the times.
pub fn conditions(pod: &Pod, status: &PodStatus) -> Vec<PodCondition> {
    let spec = Spec::of(pod);
    let phase = settled_phase(pod, status);
    let containers_ready = conditions::containers_ready(&spec, status, phase);
    let mut ready = conditions::ready_from(&containers_ready);
    if let Some(on_server) = &pod.status {
        conditions::close_gates(&mut ready, &spec, |gate| conditions::is_true(on_server, gate));
    } else {
        conditions::close_gates(&mut ready, &spec, |_| false);
    }
    let mut all = vec![conditions::initialized(&spec, status, phase), ready, containers_ready];
    all.iter_mut().for_each(|condition| condition.observed_generation = status.observed_generation);
    all
}

/// Fills in the [`phase()`] and the [`conditions()`], keeping a terminal phase and other conditions.
pub fn derive(pod: &Pod, mut status: PodStatus) -> PodStatus {
    status.phase = Some(settled_phase(pod, &status).to_owned());
    for condition in conditions(pod, &status) {
        conditions::put(&mut status, condition);
    }
    status
}

fn settled_phase<'a>(pod: &Pod, status: &'a PodStatus) -> &'a str {
    status.phase.as_deref().filter(|_| is_terminal(status)).unwrap_or_else(|| phase(pod, status))
}
