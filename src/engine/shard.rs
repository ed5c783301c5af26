//! A shard's task: runs its writes side by side, and sleeps when there is nothing to do.

use super::arbiter::News;
use super::core::Core;
use super::sink::Verdict;
use super::{Claim, Key, Outcome, Sink};
use crate::coalesce::Cell;
use crate::lock;
use futures_util::{FutureExt, StreamExt, stream::FuturesUnordered};
use std::task::{Context, Poll};
use std::{
    future::poll_fn,
    panic::AssertUnwindSafe,
    pin::{Pin, pin},
    sync::Arc,
    time::Duration,
};

/// Rounds of work before the task yields to others on its thread.
const ROUNDS: usize = 4;

/// Fails the tickets if the task ends for any reason, such as its runtime shutting down.
pub(super) struct Running<K: Key, V, C: Cell<V>>(pub(super) Arc<Core<K, V, C>>);

impl<K: Key, V, C: Cell<V>> Drop for Running<K, V, C> {
    fn drop(&mut self) {
        self.0.stop();
    }
}

pub(super) async fn run<K: Key, V, C: Cell<V>>(
    running: Running<K, V, C>,
    me: usize,
    sink: Arc<impl Sink<K, V>>,
) {
    let core = &*running.0;
    let mut writes = FuturesUnordered::new();
    let mut timer = pin!(tokio::time::sleep(Duration::ZERO));
    let (mut granted, mut ended, mut spare) = (Vec::new(), Vec::new(), None);

    poll_fn(|context: &mut Context<'_>| {
        core.shards[me].waker.get_or_init(|| context.waker().clone());
        for _ in 0..ROUNDS {
            while let Poll::Ready(Some(turn)) = writes.poll_next_unpin(context) {
                ended.push(turn);
            }
            let next = step(core, me, &mut ended, &mut granted);
            for claim in granted.drain(..) {
                // A turn that ends at once, as one with nothing to send does, allocates nothing.
                let mut write = match spare.take() {
                    None => Box::pin(turn(&*sink, claim)),
                    Some(mut write) => {
                        Pin::set(&mut write, turn(&*sink, claim));
                        write
                    }
                };
                match write.as_mut().poll(context) {
                    Poll::Pending => writes.push(write),
                    Poll::Ready(turn) => {
                        ended.push(turn);
                        spare = Some(write);
                    }
                }
            }
            let Next::Sleep(deadline) = next else {
                continue;
            };
            let Some(deadline) = deadline.and_then(|deadline| core.instant(deadline)) else {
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

async fn turn<K: Key, V, C: Cell<V>>(
    sink: &impl Sink<K, V>,
    claim: Claim<K, V, C>,
) -> (Claim<K, V, C>, Outcome) {
    let write = async {
        let write = claim.value().map(|value| sink.write(&claim.slot().tag().key, value));
        match write {
            Some(write) => write.await,
            None => Outcome::of(Verdict::AsBefore).without_request(),
        }
    };
    let outcome = AssertUnwindSafe(write).catch_unwind().await;
    (claim, outcome.unwrap_or_else(|_| Outcome::of(Verdict::Panicked)))
}

enum Next {
    Continue,
    /// Until woken, or until this time.
    Sleep(Option<Duration>),
}

/// Settles the turns that ended, and fetches the claims that may start.
fn step<K: Key, V, C: Cell<V>>(
    core: &Core<K, V, C>,
    me: usize,
    ended: &mut Vec<(Claim<K, V, C>, Outcome)>,
    granted: &mut Vec<Claim<K, V, C>>,
) -> Next {
    let now = core.now();
    if !ended.is_empty() {
        // First, so that a pause is in force before its key is queued again.
        let mut arbiter = lock(&core.arbiter);
        let account = |(claim, outcome): &(Claim<K, V, C>, Outcome)| {
            arbiter.account(outcome, || claim.slot().tag().progress.failures(), now)
        };
        let news: Vec<_> = ended.iter().filter_map(account).collect();
        drop(arbiter);
        news.into_iter().for_each(News::log);
    }

    let mut schedule = lock(&core.shards[me].schedule);
    schedule.queue.unpark();
    for (claim, outcome) in ended.drain(..) {
        if let Some((slot, removal)) = schedule.settle(claim, outcome, now) {
            core.remove_from(&mut schedule, &slot, removal);
        }
    }
    schedule.collect(now);
    let waiting = schedule.queue.waiting_in_all();
    drop(schedule);

    let next_permit = core.grant(me, waiting, now);

    let mut schedule = lock(&core.shards[me].schedule);
    schedule.take_granted(granted);
    if granted.is_empty() && schedule.queue.park() {
        Next::Sleep(next_permit.into_iter().chain(schedule.next_deadline()).min())
    } else {
        Next::Continue
    }
}
