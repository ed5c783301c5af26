//! Pure rules on a `PodStatus`: helpers that derive a status as the kubelet does, and the types
//! that describe a report or a change.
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

pub use crate::pod::kubelet::ending::HeldPhase;
pub use crate::pod::kubelet::{
    Action, Restart, TerminationSources, action_for, conditions, derive, phase, restart_for,
    should_restart, termination_message,
};
pub use crate::pod::model::{Change, MAX_STATUS_BYTES, Report, Sandbox};
