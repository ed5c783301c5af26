//! Connects the renewals of a node's Lease to its Node, its pods and its health check.

use super::driver::TroubleSource;
use super::registration::Registration;
use crate::api::{ApiError, Object};
use crate::lease::Holder;
use crate::object::Origin;
use crate::{Level, Obstacle, lock};
use futures_util::{FutureExt, future::BoxFuture};
use k8s_openapi::jiff::Timestamp;
use std::{panic::AssertUnwindSafe, time::Duration};

/// A health check that takes longer than this has failed.
const CHECK_TIMEOUT: Duration = Duration::from_secs(10);

/// The closure that the agent gave to `register_with_check`. It resolves to true if the agent is
/// healthy.
pub(crate) type HealthCheck = Box<dyn Fn() -> BoxFuture<'static, bool> + Send + Sync>;

pub(super) struct LeaseHolder<'a> {
    pub(super) registration: &'a Registration,
    pub(super) check: Option<HealthCheck>,
}

impl Holder for LeaseHolder<'_> {
    fn name(&self) -> &str {
        &self.registration.driver.name
    }

    fn now(&self) -> Timestamp {
        self.registration.driver.context.clock.wall_time()
    }

    fn uid(&self) -> Option<String> {
        self.registration.driver.state().machine.node().map(|node| node.uid().to_owned())
    }

    async fn registered(&self) {
        self.registration.wait_until(|| self.uid().is_some()).await;
    }

    async fn exists(&self) -> Result<bool, ApiError> {
        if self.uid().is_none() {
            return Ok(false);
        }
        let driver = &self.registration.driver;
        let (clock, asked) = (&driver.context.clock, driver.context.clock.moment());
        match driver.read().await {
            Ok(node) => {
                driver.change(|state| {
                    state.machine.observe(node, Origin::Answer(asked), clock.moment())
                });
                self.registration.review();
                Ok(self.uid().is_some())
            }
            Err(ApiError::Gone) => {
                driver.change(|state| state.machine.observe_deletion());
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }

    async fn is_healthy(&self) -> bool {
        let is_healthy = match &self.check {
            Some(check) => passes(check).await,
            None => true,
        };
        let Registration { driver, pods, .. } = self.registration;
        let was_healthy = driver.context.set_healthy(is_healthy);
        if !is_healthy {
            let mut counts = lock(&driver.counts);
            counts.leases.withheld += 1;
            let has_just_begun = was_healthy || counts.leases.withheld == 1;
            drop(counts);
            if has_just_begun {
                tracing::warn!(
                    node = driver.name,
                    "the health check fails; the Lease is not renewed"
                );
            }
        } else if !was_healthy {
            self.registration.review();
            pods.review_all();
        }
        is_healthy
    }

    fn renewed(&self, had_lapsed: bool) {
        let Registration { driver, slot, group, pods, .. } = self.registration;
        lock(&driver.counts).leases.renewed += 1;
        let now = driver.context.clock.now();
        driver.change(|state| state.renewed_at = now);
        driver.set_trouble(TroubleSource::RenewingTheLease, None);
        if had_lapsed {
            // During the lapse, the node controller might have set the Node's conditions to Unknown
            // and marked its pods as not ready. A renewal does not undo that. The watches would
            // show those changes late, since after an outage they are backing off or dead. So we
            // read the Node, end all backoffs, and open the watches again.
            driver.change(|state| state.machine.outage_ended());
            driver.outage_ended.notify_waiters();
            _ = slot.touch(Level::Critical);
            group.retry_now();
            pods.retry_now();
            driver.context.client.reopen_watches();
        } else if driver.change(|state| state.machine.lease_renewed(now)) {
            self.registration.review();
        }
    }

    fn failed(&self, obstacle: Obstacle) {
        lock(&self.registration.driver.counts).leases.failed += 1;
        self.registration.driver.set_trouble(TroubleSource::RenewingTheLease, Some(obstacle));
    }
}

/// Runs the health check. A check that panics or hangs counts as failed.
async fn passes(check: &HealthCheck) -> bool {
    let checked = AssertUnwindSafe(async { check().await }).catch_unwind();
    matches!(tokio::time::timeout(CHECK_TIMEOUT, checked).await, Ok(Ok(true)))
}
