//! A registered node as its Lease sees it, and what the Lease's fortunes mean for the rest.

use super::{Registration, driver::Part};
use crate::api::{ApiError, Object};
use crate::lease::Holder;
use crate::object::Origin;
use crate::{Level, Obstacle, lock};
use futures_util::{FutureExt, future::BoxFuture};
use k8s_openapi::jiff::Timestamp;
use std::{panic::AssertUnwindSafe, time::Duration};

const CHECK_TIMEOUT: Duration = Duration::from_secs(10);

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
                    state.machine.show(node, Origin::Answer(asked), clock.moment())
                });
                self.registration.review();
                Ok(self.uid().is_some())
            }
            Err(ApiError::Gone) => {
                driver.change(|state| state.machine.deleted());
                Ok(false)
            }
            Err(fault) => Err(fault),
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
            let is_news = was_healthy || counts.leases.withheld == 1;
            drop(counts);
            if is_news {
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
        driver.change(|state| state.renewed_at = driver.context.clock.now());
        driver.set_trouble(Part::Lease, None);
        if had_lapsed {
            // The node controller may have marked the Node and its pods, which renewing does not undo.
            // The watches would show that late: they are backing off, or silent.
            driver.change(|state| state.machine.doubt());
            driver.outage_ended.notify_waiters();
            _ = slot.touch(Level::Critical);
            group.retry_now();
            pods.retry_now();
            driver.context.client.reopen_watches();
        }
    }

    fn failed(&self, obstacle: Obstacle) {
        lock(&self.registration.driver.counts).leases.failed += 1;
        self.registration.driver.set_trouble(Part::Lease, Some(obstacle));
    }
}

async fn passes(check: &HealthCheck) -> bool {
    let checked = AssertUnwindSafe(async { check().await }).catch_unwind();
    matches!(tokio::time::timeout(CHECK_TIMEOUT, checked).await, Ok(Ok(true)))
}
