//! One of a writer's many nodes, as its agent sees it.

use super::member::{Member, explain};
use super::roster::Roster;
use super::{Error, Feed, PodEvents, PodHandle, Stats, Unconfirmed};
use crate::pod::tracking::{PodSlot, Tracking, track_in_order};
use crate::{ConfigError, Level, Transport};
use k8s_openapi::api::core::v1::Pod;
use std::sync::{Arc, Weak};
use std::{fmt, time::Duration};

/// One node in a writer that serves many. See [`Writer::add_node`](super::Writer::add_node).
///
/// It has its own credentials, watch, statistics and cap on requests in flight, and its outages
/// and pauses are its own. Within a level, nodes take turns in the writer's one budget.
///
/// Clones share the node, and dropping one changes nothing: it stays until [`shutdown`](Self::shutdown).
///
/// ```
/// use podstatus::{Budget, Config, Level, PodEvent, Transport, Writer};
///
/// # async fn run(transport: Transport) -> Result<(), Box<dyn std::error::Error>> {
/// let writer = Writer::for_nodes(Config::for_feeds().budget(Budget::new(500.0, 1000)))?;
/// let node = writer.add_node("n7", transport)?;
/// node.permit(Level::Critical).await?; // and then renew its Lease
/// let mut events = node.pod_events()?;
/// while let Some(event) = events.next().await {
///     if let PodEvent::Changed(pod) = event {
///         node.track(&pod)?;
///     }
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Node {
    pub(super) member: Arc<Member>,
    pub(super) roster: Weak<Roster>,
}

impl Node {
    /// The node's name.
    pub fn name(&self) -> &str {
        self.member.link.added_name().unwrap_or_default()
    }

    /// As [`Writer::track`](super::Writer::track), with this node's credentials.
    ///
    /// # Errors
    ///
    /// As there.
    pub fn track(&self, pod: &Pod) -> Result<PodHandle, Error> {
        self.member.track(pod, Tracking::now(&self.member.link))
    }

    /// As [`Writer::track_all`](super::Writer::track_all).
    pub fn track_all<'a>(
        &self,
        pods: impl IntoIterator<Item = &'a Pod>,
    ) -> Vec<Result<PodHandle, Error>> {
        track_in_order(pods, &self.member.link, |pod, tracking| self.member.track(pod, tracking))
    }

    /// As [`Writer::track_static`](super::Writer::track_static). The manifest need not name the node.
    ///
    /// # Errors
    ///
    /// As there.
    pub fn track_static(&self, pod: &Pod) -> Result<PodHandle, Error> {
        self.member.track(pod, Tracking { is_static: true, ..Tracking::now(&self.member.link) })
    }

    /// The handles of the node's tracked pods.
    pub fn pods(&self) -> Vec<PodHandle> {
        self.member.tracked_among(PodSlot::among(self.member.group.handles()))
    }

    /// As [`Writer::keep_only`](super::Writer::keep_only), among this node's pods.
    pub fn keep_only<S: AsRef<str>>(&self, uids: impl IntoIterator<Item = S>) {
        self.member.keep_only(&self.pods(), uids);
    }

    /// The events of the node's watch, so that the agent needs none of its own. Call it right after
    /// adding the node: once a list is in, a new reader costs another.
    ///
    /// # Errors
    ///
    /// If the node was added [for a feed](super::NodeConfig::for_feed).
    pub fn pod_events(&self) -> Result<PodEvents, ConfigError> {
        self.member.pod_events()
    }

    /// A new feed, for the events of the agent's own watch of this node.
    pub fn feed(&self) -> Feed {
        self.member.feed()
    }

    /// Waits for one request's worth of the budget, for a request that the agent makes itself,
    /// such as the renewal of a Lease.
    ///
    /// It goes ahead of the pods that wait at its level, so at [`Level::Critical`] no burst of pods
    /// holds it up. It waits out a pause that the server asked this node for, but not an outage.
    ///
    /// # Errors
    ///
    /// If the node or the writer is shut down.
    pub async fn permit(&self, level: Level) -> Result<(), Error> {
        self.member.group.permit(level).await.map_err(Error::from_engine)
    }

    /// As [`Writer::set_transport`](super::Writer::set_transport), for this node.
    pub fn set_transport(&self, transport: Transport) {
        self.member.set_transport(transport);
    }

    /// A snapshot of this node. It visits the node's pods, and no others.
    pub fn stats(&self) -> Stats {
        Stats::of(&self.member.link).with_engine(self.member.group.stats())
    }

    /// As [`Writer::flush`](super::Writer::flush), for this node's pods.
    pub async fn flush(&self, deadline: Duration) -> Vec<Unconfirmed> {
        explain(self.member.group.flush(deadline).await)
    }

    /// Refuses new statuses, [flushes](Self::flush), and removes the node with its pods and its
    /// watch. Its name is then free. Its transport is dropped with the last handle to it or its pods.
    pub async fn shutdown(&self, deadline: Duration) -> Vec<Unconfirmed> {
        let unconfirmed = self.member.shutdown(deadline).await;
        if let Some(roster) = self.roster.upgrade() {
            roster.remove(self.name(), &self.member);
        }
        unconfirmed
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Node").field(&self.name()).finish()
    }
}
