//! The task of a registered node, which watches its Node and renews its Lease.

use super::holder::{HealthCheck, LeaseHolder};
use super::registration::Registration;
use super::watch::NodeWatch;
use crate::api::follow;
use crate::lease::{self, Holder};
use crate::{Error, engine};
use futures_util::future::{OptionFuture, join, select};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::timeout;

impl Registration {
    /// Runs until the Node is deleted. The first renewal of the Lease comes after `lease_wait`.
    pub(crate) fn run(
        self: Arc<Self>,
        check: Option<HealthCheck>,
        lease_wait: Duration,
        watch_timeout: Duration,
    ) -> impl Future<Output = ()> + Send + 'static {
        // `running` is made outside the future, so that its `drop` runs even if the task never
        // starts.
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
            // The Node is not written as Ready until the health check has passed, and the check
            // normally runs as part of a renewal. So if the first renewal is put off, we run the
            // check once now.
            let check_early = || Box::pin(timeout(lease_wait, holder.is_healthy()));
            let early_check = (!lease_wait.is_zero()).then(check_early);
            let renewals =
                join(OptionFuture::from(early_check), lease::keep(&leases, &holder, lease_wait));
            let deleted = registration.wait_until(|| registration.is_deleted());
            select(pin!(deleted), select(pin!(watch), pin!(renewals))).await;
        }
    }
}

/// Is dropped when the task ends, for whatever reason. It then fails the tickets with which the
/// agent awaits a write, and ends the agent's `NodeChanges`.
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
