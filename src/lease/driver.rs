//! Renews one node's Lease.

use super::body::{NAMESPACE, renewed};
use super::schedule::{INTERVAL, RECHECK_HEALTH, Schedule};
use crate::Obstacle;
use crate::api::{Api, ApiError, Target, Verb, contained};
use futures_util::future::{Either, select};
use futures_util::{FutureExt, StreamExt, stream::FuturesUnordered};
use k8s_openapi::{api::coordination::v1::Lease, jiff::Timestamp};
use std::{pin::pin, time::Duration};
use tokio::time::{Instant, sleep, sleep_until};

/// The node whose Lease it is.
pub(crate) trait Holder: Sync {
    fn name(&self) -> &str;
    fn now(&self) -> Timestamp;
    /// Its Node's UID, once that is known.
    fn uid(&self) -> Option<String>;
    /// Ends when its Node's UID is known.
    fn registered(&self) -> impl Future<Output = ()> + Send;
    /// Asks the server whether its Node is still there.
    fn exists(&self) -> impl Future<Output = Result<bool, ApiError>> + Send;
    /// Whether it may be shown as alive. It ends within a few seconds.
    fn is_healthy(&self) -> impl Future<Output = bool> + Send;
    fn renewed(&self, had_lapsed: bool);
    fn failed(&self, obstacle: Obstacle);
}

enum Ending {
    Renewed(Box<Lease>),
    /// The holder is not healthy.
    Withheld,
    /// There is no Lease, and no Node to own one.
    NoOwner,
}

/// Begins after `wait`, and runs until it is dropped.
pub(crate) async fn keep(api: &Api<Lease>, holder: &impl Holder, wait: Duration) {
    let start = Instant::now();
    let mut schedule = Schedule::starting_at(wait);
    let mut last: Option<Box<Lease>> = None;
    let mut attempts = FuturesUnordered::new();
    loop {
        let due = pin!(sleep_until(start + schedule.due()));
        let any_ends = async {
            match attempts.next().await {
                Some(ended) => ended,
                None => std::future::pending().await,
            }
        };
        let ended = match select(pin!(any_ends), due).await {
            Either::Left((ended, _)) => Some(ended),
            Either::Right(_) => None,
        };
        let now = start.elapsed();
        match ended {
            None => {
                schedule.began(now);
                let attempt = contained(attempt(api, holder, last.clone()));
                // Boxed, so that a node at rest is small.
                attempts.push(attempt.map(move |ending| (now, ending)).boxed());
            }
            Some((began, Ok(Ending::Renewed(lease)))) => {
                attempts.clear();
                last = Some(lease);
                holder.renewed(schedule.renewed(began));
            }
            Some((_, Ok(Ending::Withheld))) => schedule.withheld(now),
            Some((_, Ok(Ending::NoOwner))) => {
                attempts.clear();
                Box::pin(await_owner(holder)).await;
                schedule = Schedule::starting_at(start.elapsed());
            }
            Some((_, Err(fault))) => {
                let obstacle = fault.into_obstacle();
                schedule.failed(now, obstacle.retry_after());
                holder.failed(obstacle);
            }
        }
    }
}

/// The holder is still asked about its health, which decides whether its Node is created Ready.
async fn await_owner(holder: &impl Holder) {
    let checks = async {
        loop {
            sleep(RECHECK_HEALTH).await;
            holder.is_healthy().await;
        }
    };
    select(pin!(holder.registered()), pin!(checks)).await;
}

/// One request, unless the `last` answer is missing or out of date.
async fn attempt(
    api: &Api<Lease>,
    holder: &impl Holder,
    last: Option<Box<Lease>>,
) -> Result<Ending, ApiError> {
    if !holder.is_healthy().await {
        return Ok(Ending::Withheld);
    }
    let target = Target::named(NAMESPACE, holder.name()).within(INTERVAL);
    let write = async |verb, lease: Lease| {
        let lease = renewed(lease, holder.name(), holder.uid(), holder.now());
        let mut stored =
            api.request(verb, target, serde_json::to_vec(&lease).unwrap_or_default()).await?;
        // The server keeps them if they are left out.
        stored.metadata.managed_fields = None;
        Ok(Ending::Renewed(Box::new(stored)))
    };
    if let Some(last) = last {
        // The UID in the body keeps this from creating a Lease that was deleted with its Node.
        match write(Verb::Put, *last).await {
            // The copy may be what the server objects to, so it is read afresh.
            Err(
                ApiError::Conflict | ApiError::Gone | ApiError::Invalid(..) | ApiError::Refused(_),
            ) => {}
            ended => return ended,
        }
    }
    match api.request(Verb::Get, target, Vec::new()).await {
        Ok(stored) => write(Verb::Put, stored).await,
        Err(ApiError::Gone) if holder.exists().await? => {
            write(Verb::Create, Lease::default()).await
        }
        Err(ApiError::Gone) => Ok(Ending::NoOwner),
        Err(fault) => Err(fault),
    }
}
