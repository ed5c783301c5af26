//! A shard's task: runs its writes side by side, and sleeps when there is nothing to do.

use super::dispatch::{Dispatch, Exchange, Next};
use super::scheduler::{Grant, News};
use super::sink::Verdict;
use super::{Key, Outcome, Sink};
use crate::coalesce::Cell;
use crate::lock;
use futures_util::future::{AbortHandle, Abortable, poll_immediate};
use futures_util::{FutureExt, StreamExt, stream::FuturesUnordered};
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::{collections::BTreeMap, future::poll_fn, panic::AssertUnwindSafe, time::Duration};

/// Steps before the task yields to others on its thread.
const STEPS: usize = 4;

/// The means to drop each write that is waiting for its answer, by the write's id.
type Droppers = Mutex<BTreeMap<u64, AbortHandle>>;

pub(super) struct Shard<K: Key, V, C: Cell<V>> {
    pub(super) dispatch: Arc<Dispatch<K, V, C>>,
    pub(super) number: usize,
    /// The most writes that it starts in one step.
    pub(super) batch: usize,
}

/// Fails the tickets if the task ends for any reason, such as its runtime shutting down.
impl<K: Key, V, C: Cell<V>> Drop for Shard<K, V, C> {
    fn drop(&mut self) {
        self.dispatch.stop(None);
    }
}

impl<K: Key, V, C: Cell<V>> Shard<K, V, C> {
    pub(super) async fn run(self, sink: Arc<impl Sink<K, V>>) {
        let droppers = Droppers::default();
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
                exchange.news.drain(..).for_each(log);
                for id in exchange.abandoned.drain(..) {
                    lock(&droppers).get(&id).into_iter().for_each(AbortHandle::abort);
                }
                for grant in exchange.granted.drain(..) {
                    // A turn that ends at once, as one with nothing to send does, allocates nothing.
                    let turn = turn(&*sink, grant, &droppers);
                    let mut write = match spare_box.take() {
                        None => Box::pin(turn),
                        Some(mut write) => {
                            Pin::set(&mut write, turn);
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
                let Next::Sleep(deadline) = next else {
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

/// One call of the sink, which ends in an outcome whatever the sink does.
async fn turn<K: Key, V, C: Cell<V>>(
    sink: &impl Sink<K, V>,
    grant: Grant<K, V, C>,
    droppers: &Droppers,
) -> (Grant<K, V, C>, Outcome) {
    let write = async {
        let key = &grant.claim.slot().tag().key;
        let mut write = pin!(match grant.claim.value() {
            Some(value) => sink.write(key, value),
            None => return Outcome::of(Verdict::AsBefore).without_request(),
        });
        if let Some(outcome) = poll_immediate(&mut write).await {
            return outcome;
        }
        let (dropper, registration) = AbortHandle::new_pair();
        let _listed = Listed::new(droppers, grant.id, dropper);
        Abortable::new(write, registration).await.unwrap_or_else(|_| Outcome::abandoned())
    };
    let outcome = AssertUnwindSafe(write).catch_unwind().await;
    (grant, outcome.unwrap_or_else(|_| Outcome::panicked()))
}

/// A write's entry among the droppers, for as long as this lives.
struct Listed<'a>(&'a Droppers, u64);

impl<'a> Listed<'a> {
    fn new(droppers: &'a Droppers, id: u64, dropper: AbortHandle) -> Self {
        lock(droppers).insert(id, dropper);
        Self(droppers, id)
    }
}

impl Drop for Listed<'_> {
    fn drop(&mut self) {
        lock(self.0).remove(&self.1);
    }
}

fn log(news: News) {
    match news {
        News::Outage(group, cause) => {
            tracing::warn!(%group, %cause, "writes are failing; sending only trials")
        }
        News::WideOutage(cause) => {
            tracing::warn!(%cause, "writes are failing in many groups; they share their trials")
        }
        News::Recovered(group) => tracing::info!(%group, "writes are answered again"),
        News::Paused(group, pause) => {
            tracing::warn!(%group, ?pause, "asked to slow down; pausing the writes")
        }
    }
}
