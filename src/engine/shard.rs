//! A shard is one of the engine's tasks. It runs its writes concurrently, and sleeps when there is
//! nothing to do.

use super::dispatch::{AfterStep, Dispatch, Exchange};
use super::schedule::{Grant, HealthChange};
use super::sink::Verdict;
use super::{Key, Outcome, Sink};
use crate::coalesce::Cell;
use futures_util::{FutureExt, StreamExt, stream::FuturesUnordered};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::{future::poll_fn, panic::AssertUnwindSafe, time::Duration};

/// How many steps the task takes before it yields to other tasks on its thread. In each step it
/// hands the scheduler the writes that ended, and starts the writes that the scheduler grants.
const STEPS: usize = 4;

pub(super) struct Shard<K: Key, V, C: Cell<V>> {
    pub(super) dispatch: Arc<Dispatch<K, V, C>>,
    pub(super) number: usize,
    /// The most writes that the shard starts in one step.
    pub(super) batch: usize,
}

/// Stops the engine if the task ends for any reason, such as its runtime shutting down. Everyone
/// who waits for a write then gets an error, and does not wait for ever.
impl<K: Key, V, C: Cell<V>> Drop for Shard<K, V, C> {
    fn drop(&mut self) {
        self.dispatch.stop(None);
    }
}

impl<K: Key, V, C: Cell<V>> Shard<K, V, C> {
    pub(super) async fn run(self, sink: Arc<impl Sink<K, V>>) {
        let mut writes = FuturesUnordered::new();
        let mut timer = pin!(tokio::time::sleep(Duration::ZERO));
        let mut exchange = Exchange::default();
        let mut spare_box = None;

        poll_fn(|context: &mut Context<'_>| {
            self.dispatch.attach(self.number, context.waker());
            for _ in 0..STEPS {
                while let Poll::Ready(Some(ended)) = writes.poll_next_unpin(context) {
                    exchange.ended.push(ended);
                }
                let next = self.dispatch.step(self.number, self.batch, &mut exchange);
                for change in exchange.health_changes.drain(..) {
                    log(change);
                }
                for grant in exchange.granted.drain(..) {
                    // A write with nothing to send ends at its first poll. Its box is then kept in
                    // `spare_box`, so that the next write need not allocate a box.
                    let attempt = write_once(&*sink, grant);
                    let mut write = match spare_box.take() {
                        None => Box::pin(attempt),
                        Some(mut write) => {
                            Pin::set(&mut write, attempt);
                            write
                        }
                    };
                    match write.as_mut().poll(context) {
                        Poll::Pending => writes.push(write),
                        Poll::Ready(ended) => {
                            exchange.ended.push(ended);
                            spare_box = Some(write);
                        }
                    }
                }
                let AfterStep::Sleep(deadline) = next else {
                    continue;
                };
                let Some(deadline) = deadline.and_then(|time| self.dispatch.clock.instant(time))
                else {
                    return Poll::Pending;
                };
                if timer.deadline() != deadline {
                    timer.as_mut().reset(deadline);
                }
                if timer.as_mut().poll(context).is_pending() {
                    return Poll::Pending;
                }
            }
            context.waker().wake_by_ref();
            Poll::Pending
        })
        .await
    }
}

/// Calls the sink once. This returns an outcome even if the sink panics.
async fn write_once<K: Key, V, C: Cell<V>>(
    sink: &impl Sink<K, V>,
    grant: Grant<K, V, C>,
) -> (Grant<K, V, C>, Outcome) {
    let write = async {
        match grant.claim.value() {
            Some(value) => sink.write(&grant.claim.slot().tag().key, value).await,
            None => Outcome::of(Verdict::AsBefore).without_request(),
        }
    };
    let outcome = AssertUnwindSafe(write).catch_unwind().await;
    (grant, outcome.unwrap_or_else(|_| Outcome::panicked()))
}

fn log(change: HealthChange) {
    match change {
        HealthChange::Outage { group, cause, is_first: true } => {
            tracing::warn!(%group, %cause, "writes are failing; retrying only a few")
        }
        // When a thousand groups fail at once, one warning is enough.
        HealthChange::Outage { group, cause, is_first: false } => {
            tracing::info!(%group, %cause, "writes are failing in this group too")
        }
        HealthChange::Recovered { group } => tracing::info!(%group, "writes are answered again"),
        HealthChange::Paused { group, pause } => {
            tracing::warn!(%group, ?pause, "asked to slow down; pausing the writes")
        }
    }
}
