//! Renews one node's Lease.

use super::body::{NAMESPACE, renewed, set_owner};
use super::schedule::{INTERVAL, RECHECK_HEALTH, Schedule};
use crate::Obstacle;
use crate::api::{Api, ApiError, Target, Verb, catch_transport_panic};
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
    /// Resolves when its Node's UID is known.
    fn registered(&self) -> impl Future<Output = ()> + Send;
    /// Asks the server whether its Node is still there.
    fn exists(&self) -> impl Future<Output = Result<bool, ApiError>> + Send;
    /// Whether the node may be shown as alive. This resolves within a few seconds.
    fn is_healthy(&self) -> impl Future<Output = bool> + Send;
    /// `had_lapsed` says that the gap was long enough for the node controller to give the node up.
    fn renewed(&self, had_lapsed: bool);
    fn failed(&self, obstacle: Obstacle);
}

/// What the next renewal starts from, so that it needs no read.
#[derive(Clone, Default)]
struct LastRenewal {
    lease: Lease,
    /// The server did not let us make the Node its owner, so we do not ask again.
    owner_was_refused: bool,
}

/// How an attempt ended, if no request failed.
enum RenewalOutcome {
    Renewed(Box<LastRenewal>),
    /// The holder is not healthy.
    Withheld,
    /// There is no Lease, and no Node to own one.
    NoOwner,
}

/// Renews the Lease, first after `wait`, until the future is dropped. A slow attempt may still be
/// under way when the next one begins, and the first to succeed ends the others.
pub(crate) async fn keep(api: &Api<Lease>, holder: &impl Holder, wait: Duration) {
    let start = Instant::now();
    let mut schedule = Schedule::starting_at(wait);
    let mut last: Option<Box<LastRenewal>> = None;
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
                let attempt = catch_transport_panic(attempt(api, holder, last.clone()));
                // The attempt is boxed, so that a node holds its memory only while it is under way.
                attempts.push(attempt.map(move |result| (now, result)).boxed());
            }
            Some((began, Ok(RenewalOutcome::Renewed(renewal)))) => {
                attempts.clear();
                last = Some(renewal);
                holder.renewed(schedule.renewed(began));
            }
            Some((_, Ok(RenewalOutcome::Withheld))) => schedule.withheld(now),
            Some((_, Ok(RenewalOutcome::NoOwner))) => {
                attempts.clear();
                Box::pin(await_owner(holder)).await;
                schedule = Schedule::starting_at(start.elapsed());
            }
            Some((_, Err(error))) => {
                let obstacle = error.into_obstacle();
                schedule.failed(now, obstacle.retry_after());
                holder.failed(obstacle);
            }
        }
    }
}

/// Waits for the Node to exist. The health check keeps running meanwhile, since it decides whether
/// the Node is created as Ready.
async fn await_owner(holder: &impl Holder) {
    let checks = async {
        loop {
            sleep(RECHECK_HEALTH).await;
            holder.is_healthy().await;
        }
    };
    select(pin!(holder.registered()), pin!(checks)).await;
}

/// Tries to renew the Lease. That takes one request, unless the `last` answer is missing or out of date.
async fn attempt(
    api: &Api<Lease>,
    holder: &impl Holder,
    last: Option<Box<LastRenewal>>,
) -> Result<RenewalOutcome, ApiError> {
    if !holder.is_healthy().await {
        return Ok(RenewalOutcome::Withheld);
    }
    if let Some(last) = last {
        // The UID in the body keeps this from creating a Lease that was deleted with its Node.
        match write(api, holder, Verb::Put, *last).await {
            // Our copy may be what the server objects to, so we read the Lease again.
            Err(
                ApiError::Conflict | ApiError::Gone | ApiError::Invalid(..) | ApiError::Refused(_),
            ) => {}
            ended => return ended,
        }
    }
    match api.request(Verb::Get, target(holder), Vec::new()).await {
        Ok(lease) => {
            write(api, holder, Verb::Put, LastRenewal { lease, owner_was_refused: false }).await
        }
        Err(ApiError::Gone) if holder.exists().await? => {
            write(api, holder, Verb::Create, LastRenewal::default()).await
        }
        Err(ApiError::Gone) => Ok(RenewalOutcome::NoOwner),
        Err(error) => Err(error),
    }
}

/// Renews the Lease, and makes the Node its owner if it is not yet.
///
/// Under the admission plugin OwnerReferencesPermissionEnforcement, only a client that may delete a
/// Lease may change its owners. The renewal matters more, so it is then sent without that change.
async fn write(
    api: &Api<Lease>,
    holder: &impl Holder,
    verb: Verb,
    last: LastRenewal,
) -> Result<RenewalOutcome, ApiError> {
    let send = async |lease: Lease, owner_was_refused: bool| {
        let body = serde_json::to_vec(&renewed(lease, holder.name(), holder.now()));
        let mut lease = api.request(verb, target(holder), body.unwrap_or_default()).await?;
        // The server keeps these if the next renewal leaves them out.
        lease.metadata.managed_fields = None;
        Ok(RenewalOutcome::Renewed(Box::new(LastRenewal { lease, owner_was_refused })))
    };
    let mut owned = last.lease.clone();
    if let Some(uid) = holder.uid().filter(|_| !last.owner_was_refused)
        && set_owner(&mut owned, holder.name(), uid)
    {
        return match send(owned, false).await {
            Err(ApiError::TurnedAway(Obstacle::Denied { .. }) | ApiError::Denied(_))
                if verb == Verb::Put =>
            {
                send(last.lease, true).await
            }
            ended => ended,
        };
    }
    send(last.lease, last.owner_was_refused).await
}

fn target(holder: &impl Holder) -> Target<'_> {
    Target::named(NAMESPACE, holder.name()).within(INTERVAL)
}
