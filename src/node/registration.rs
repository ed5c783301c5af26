//! The state of a registered node, which is shared by the agent's handles, the watch of the Node
//! and the renewals of the Lease.
//!
//! A *sync* compares the desired status with the Node on the server, and sends one request at most.
//! The engine, which is the scheduler of the writer's requests, decides when each sync runs.

use super::driver::NodeDriver;
use super::manifest::Manifest;
use super::stats::Counts;
use crate::coalesce::Version;
use crate::events::Outbox;
use crate::object::{LaneGroup, NodeContext, ObjectSlot};
use crate::{Error, Level};
use k8s_openapi::api::core::v1::{Node, NodeStatus};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// The pods of a registered node. When the node controller gives up on a Node, it also marks the
/// Node's pods as not ready, so they need a repair when the node recovers.
pub(crate) trait PodsOfNode: Send + Sync {
    /// Queues each pod whose stored status needs a repair.
    fn review_all(&self);
    /// Ends the backoff of each pod whose last write failed.
    fn retry_now(&self);
}

/// What a registration shares with the rest of its node.
pub(crate) struct Surroundings {
    pub(crate) context: Arc<NodeContext>,
    /// This node's share of the engine that schedules the requests about Nodes.
    pub(crate) group: LaneGroup,
    pub(crate) pods: Box<dyn PodsOfNode>,
    /// Where the node's Events are recorded.
    pub(crate) outbox: Arc<Outbox>,
    pub(crate) counts: Arc<Mutex<Counts>>,
}

/// The result of one call of `register`. A registration lasts until the Node is deleted, or until
/// the node or the writer is shut down.
///
/// Three parties share a registration. The agent's handles change the desired status. The node's
/// task passes on what the watch shows, and renews the Lease (see `task`). The engine runs `driver`
/// whenever a handle or the task has asked for a sync.
pub(crate) struct Registration {
    pub(super) driver: Arc<NodeDriver>,
    /// The Node's entry in the engine, through which we ask for a sync.
    pub(super) slot: ObjectSlot,
    pub(super) group: LaneGroup,
    pub(super) pods: Box<dyn PodsOfNode>,
    pub(super) outbox: Arc<Outbox>,
}

impl Registration {
    pub(crate) fn new(name: &str, manifest: Node, around: Surroundings) -> Result<Self, Error> {
        let Surroundings { context, group, pods, outbox, counts } = around;
        let api = context.client.for_kind();
        let (manifest, status) = Manifest::split(name, manifest, api.field_manager());
        let driver = Arc::new(NodeDriver::new(name, manifest, api, context, counts));
        let slot = ObjectSlot::register(&group, driver.clone()).map_err(Error::from_engine)?;
        let registration = Self { driver, slot, group, pods, outbox };
        registration.update(|first| first.clone_from(&status))?;
        Ok(registration)
    }

    /// Whether the agent may replace this registration by calling `register` again. That is allowed
    /// if the Node was deleted, or if the server refused to create it from the manifest.
    pub(crate) fn may_be_replaced(&self) -> bool {
        self.driver.state().machine.may_be_replaced()
    }

    pub(super) fn is_deleted(&self) -> bool {
        self.driver.state().machine.is_deleted()
    }

    /// The time since the Lease was last renewed, or `None` if we have stopped renewing the Lease.
    pub(crate) fn lease_age(&self) -> Option<Duration> {
        let state = self.driver.state();
        (!state.has_ended).then(|| self.driver.context.clock.now().saturating_sub(state.renewed_at))
    }

    pub(super) async fn wait_until(&self, holds: impl Fn() -> bool) {
        let mut changes = self.driver.state_changed.subscribe();
        while !holds() && changes.changed().await.is_ok() {}
    }

    /// Edits the desired status with `change`, and asks for a sync. `change` runs again if another
    /// thread has updated the status in the meantime.
    pub(super) fn update(&self, mut change: impl FnMut(&mut NodeStatus)) -> Result<Version, Error> {
        let mut level = Level::Normal;
        let NodeDriver { desired, stored_generation, may_inherit, .. } = &*self.driver;
        desired.rcu(|desired| {
            let may_inherit = may_inherit.each_ref().map(|flag| flag.load(Relaxed));
            let updated =
                desired.updated(&mut change, may_inherit, stored_generation.load(Relaxed));
            level = updated.as_ref().map_or(Level::Normal, |(_, level)| *level);
            updated.map_or_else(|| desired.clone(), |(next, _)| Arc::new(next))
        });
        self.slot.request_sync(level).map_err(Error::from_engine)
    }

    /// Asks for a sync, because the Node on the server or the agent's health has changed.
    pub(super) fn review(&self) {
        let level = self.driver.state().machine.level(&self.driver.desired.load());
        // This fails only if the registration is ending.
        _ = self.slot.touch(level);
    }
}
