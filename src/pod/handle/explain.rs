//! Says why one pod's status is not on the server yet.

use crate::pod::error::Error;
use crate::pod::registry::{Index, PodSlot};
use crate::{Level, engine::Delay};
use std::{fmt, sync::Weak, time::Duration};

/// Where a pod's latest status stands. See [`PodHandle::explain`](crate::PodHandle::explain).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Explanation {
    /// The error from [`PodHandle::confirmed`](crate::PodHandle::confirmed), which has the last
    /// thing that went wrong. `None` if the status is stored.
    pub error: Option<Error>,
    /// The level, or priority, at which the pod's write is queued. `None` if it is not queued.
    pub level: Option<Level>,
    /// What the write waits for. [`Delay::Held`] means that it waits for the first list of its
    /// node's pods. [`Delay::Deferred`] means that it waits for the watch, for a static pod's
    /// mirror, or for the next repair of a status that another client keeps undoing.
    pub delay: Option<Delay>,
    /// How long ago the writer last heard from the server about this pod, or from its own watch of
    /// the pod's node. `None` if the writer has no copy of the pod.
    pub view_age: Option<Duration>,
}

impl Explanation {
    pub(super) fn of(slot: &PodSlot, index: &Weak<Index>, error: Option<Error>) -> Self {
        let (level, delay) = slot.delay().unzip();
        Self { error, level, delay, view_age: view_age(slot, index) }
    }
}

fn view_age(slot: &PodSlot, index: &Weak<Index>) -> Option<Duration> {
    let pod = slot.pod();
    let observed = pod.snapshot.load().observed.clone()?;
    let shown = index.upgrade().and_then(|index| index.last_shown(&observed.uid));
    let is_watched = pod
        .node_pods
        .context
        .watched_node()
        .is_some_and(|node| observed.spec.node_name.as_deref() == Some(node));
    let watched = is_watched.then(|| pod.node_pods.watch_heard.get());
    let heard = pod.answered.get().max(shown.max(watched).unwrap_or_default());
    Some(pod.node_pods.context.clock.now().saturating_sub(heard.into()))
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.error {
            Some(error) => write!(f, "{error}")?,
            None => f.write_str("stored")?,
        }
        if let Some((level, delay)) = self.level.zip(self.delay) {
            write!(f, "; at level {}, it waits for {}", level.name(), awaited(delay))?;
        }
        match self.view_age {
            Some(age) => write!(f, "; the server's copy is {:.1} s old", age.as_secs_f64()),
            None => f.write_str("; the server's copy is not known"),
        }
    }
}

fn awaited(delay: Delay) -> &'static str {
    match delay {
        Delay::InFlight => "an answer",
        Delay::Budget => "its turn in the budget",
        Delay::MaxInFlight => "room under the limit on requests in flight",
        Delay::Backoff => "its backoff",
        Delay::Paused => "the end of a pause",
        Delay::RetryBudget => "its turn among its node's few retries",
        Delay::Outage => "its turn among the few retries of an outage",
        Delay::Linger => "later changes to share its write",
        Delay::Held => "the first list",
        Delay::Deferred => "the watch, a mirror or its next repair",
    }
}
