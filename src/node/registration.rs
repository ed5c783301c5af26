//! A registered node: what its handles, its watch and its Lease share.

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

/// The pods of a registered node, which the node controller marks along with their Node.
pub(crate) trait PodsOfNode: Send + Sync {
    /// Queues each pod whose stored status needs a repair.
    fn review_all(&self);
    /// Ends the backoff of each pod whose last write failed.
    fn retry_now(&self);
}

/// What a registration shares with the rest of its node.
pub(crate) struct Surroundings {
    pub(crate) context: Arc<NodeContext>,
    /// The node's group in the Nodes' lane.
    pub(crate) group: LaneGroup,
    pub(crate) pods: Box<dyn PodsOfNode>,
    pub(crate) outbox: Arc<Outbox>,
    pub(crate) counts: Arc<Mutex<Counts>>,
}

/// One call of `register`. It lasts until the Node is deleted, or its node or writer is shut down.
///
/// Three parties share it. The agent's handles change the desired status, the node's task feeds in
/// the watch and renews the Lease (see `task`), and the engine runs `driver` whenever either of them
/// has asked `slot` for a sync.
pub(crate) struct Registration {
    pub(super) driver: Arc<NodeDriver>,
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

    /// Whether the agent may register again: its Node was deleted, or its manifest was refused.
    pub(crate) fn may_be_replaced(&self) -> bool {
        self.driver.state().machine.may_be_replaced()
    }

    pub(super) fn is_deleted(&self) -> bool {
        self.driver.state().machine.is_deleted()
    }

    /// The time since the Lease was last renewed, or `None` if we have stopped renewing it.
    pub(crate) fn lease_age(&self) -> Option<Duration> {
        let state = self.driver.state();
        (!state.has_ended).then(|| self.driver.context.clock.now().saturating_sub(state.renewed_at))
    }

    pub(super) async fn wait_until(&self, holds: impl Fn() -> bool) {
        let mut changes = self.driver.state_changed.subscribe();
        while !holds() && changes.changed().await.is_ok() {}
    }

    /// `change` runs again if another thread's update came between.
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
