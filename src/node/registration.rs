//! A registered node: its slot in the engine, and the task that watches its Node and keeps its Lease.

use super::driver::Driver;
use super::holder::{HealthCheck, LeaseHolder};
use super::{Counts, manifest::Manifest, watch::NodeWatch};
use crate::api::follow;
use crate::coalesce::Version;
use crate::events::Outbox;
use crate::lease::{self, Holder};
use crate::object::{LaneGroup, NodeContext, ObjectSlot};
use crate::{Error, Level, engine};
use futures_util::future::{OptionFuture, join, select};
use k8s_openapi::api::core::v1::{Node, NodeStatus};
use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::time::timeout;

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
    /// For the Node alone, so that the trouble of pods does not hold it.
    pub(crate) group: LaneGroup,
    pub(crate) pods: Box<dyn PodsOfNode>,
    pub(crate) outbox: Arc<Outbox>,
    pub(crate) counts: Arc<Mutex<Counts>>,
}

pub(crate) struct Registration {
    pub(super) driver: Arc<Driver>,
    pub(super) slot: ObjectSlot,
    pub(super) group: LaneGroup,
    pub(super) pods: Box<dyn PodsOfNode>,
    pub(super) outbox: Arc<Outbox>,
}

impl Registration {
    pub(crate) fn new(name: &str, mut manifest: Node, around: Surroundings) -> Result<Self, Error> {
        let Surroundings { context, group, pods, outbox, counts } = around;
        let status = manifest.status.take().unwrap_or_default();
        let driver = Arc::new(Driver::new(name, Manifest::new(name, manifest), context, counts));
        let slot = ObjectSlot::register(&group, driver.clone()).map_err(Error::from_engine)?;
        let registration = Self { driver, slot, group, pods, outbox };
        registration.update(|first| first.clone_from(&status))?;
        Ok(registration)
    }

    pub(crate) fn is_in_vain(&self) -> bool {
        self.driver.state().machine.is_in_vain()
    }

    fn is_deleted(&self) -> bool {
        self.driver.state().machine.is_deleted()
    }

    /// `None` once the Lease is no longer kept.
    pub(crate) fn lease_age(&self) -> Option<Duration> {
        let state = self.driver.state();
        (!state.has_ended).then(|| self.driver.context.clock.now().saturating_sub(state.renewed_at))
    }

    /// The node's task. It ends if the Node is deleted.
    pub(crate) fn run(
        self: Arc<Self>,
        check: Option<HealthCheck>,
        lease_wait: Duration,
        watch_timeout: Duration,
    ) -> impl Future<Output = ()> + Send + 'static {
        // Outside the future, so that it also ends a task that never began.
        let running = Running(self);
        async move {
            let (registration, driver) = (&*running.0, &*running.0.driver);
            let (fields, leases) =
                ([("metadata.name", &*driver.name)], driver.context.client.for_kind());
            let watch = follow(
                &driver.api,
                &*driver.context,
                &driver.name,
                &fields,
                watch_timeout,
                NodeWatch::new(registration),
            );
            let holder = LeaseHolder { registration, check };
            // The Node's first write needs the agent's health, and must not wait for a late renewal.
            let check_early = || Box::pin(timeout(lease_wait, holder.is_healthy()));
            let early_check = (!lease_wait.is_zero()).then(check_early);
            let renewals =
                join(OptionFuture::from(early_check), lease::keep(&leases, &holder, lease_wait));
            let deleted = registration.wait_until(|| registration.is_deleted());
            select(pin!(deleted), select(pin!(watch), pin!(renewals))).await;
        }
    }

    pub(super) async fn wait_until(&self, holds: impl Fn() -> bool) {
        let mut news = self.driver.news.subscribe();
        while !holds() && news.changed().await.is_ok() {}
    }

    pub(super) fn update(&self, mut change: impl FnMut(&mut NodeStatus)) -> Result<Version, Error> {
        let mut level = Level::Normal;
        self.driver.wanted.rcu(|wanted| {
            let mut status = wanted.status();
            change(&mut status);
            let next;
            (next, level) = wanted.followed_by(status, self.driver.stored_serial.load(Relaxed));
            next
        });
        self.slot.request_sync(level).map_err(Error::from_engine)
    }

    /// Has the server's copy compared with what is wanted.
    pub(super) fn review(&self) {
        let level = self.driver.state().machine.level(&self.driver.wanted.load());
        // It fails only once the registration is ending.
        _ = self.slot.touch(level);
    }
}

/// Tells the agent when the task ends, for whatever reason.
struct Running(Arc<Registration>);

impl Drop for Running {
    fn drop(&mut self) {
        let Registration { driver, slot, .. } = &*self.0;
        if self.0.is_deleted() {
            tracing::warn!(
                node = driver.name,
                "the Node was deleted; its Lease is no longer renewed"
            );
            slot.remove_because(engine::Error::Gone(Arc::new(Error::NodeDeleted)));
        } else {
            slot.remove_because(engine::Error::ShutDown);
        }
        driver.change(|state| state.has_ended = true);
    }
}
