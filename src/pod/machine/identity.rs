//! What is fixed about a pod from the moment it is tracked.

use k8s_openapi::jiff::Timestamp;
use std::{fmt, time::Duration};

/// Which pod something is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct PodId {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Its UID. For a static pod, the local one and not its mirror's.
    pub uid: String,
}

/// `namespace/name`.
impl fmt::Display for PodId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

pub(crate) struct Identity {
    pub(crate) id: PodId,
    /// Its status goes to whichever mirror pod has its name.
    pub(crate) is_static: bool,
    /// The server may hold it as Ready, by what was known when it was tracked.
    pub(crate) may_be_ready: bool,
    pub(crate) was_pending: bool,
    pub(crate) created: Option<Timestamp>,
    pub(crate) tracked_at: Timestamp,
    /// Until this time, its `startTime` waits for a first status to share a write with.
    pub(crate) acknowledge_at: Duration,
}
