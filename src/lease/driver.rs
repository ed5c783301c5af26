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

/// The node that holds the Lease. The renewals ask the holder about its Node and its health, and
/// tell it how each attempt ended.
pub(crate) trait Holder: Sync {
    fn name(&self) -> &str;
    fn now(&self) -> Timestamp;
    /// The UID of the holder's Node, once that is known.
    fn uid(&self) -> Option<String>;
    /// Resolves when the UID of the holder's Node is known.
    fn registered(&self) -> impl Future<Output = ()> + Send;
    /// Asks the server whether the holder's Node still exists.
    fn exists(&self) -> impl Future<Output = Result<bool, ApiError>> + Send;
    /// Runs the agent's health check. The Lease is renewed only if the result is true. The future
    /// resolves within a few seconds.
    fn is_healthy(&self) -> impl Future<Output = bool> + Send;
    /// Called after each renewal. `had_lapsed` is true if the gap before this renewal was so long
    /// that the node controller might have treated the node as dead.
    fn renewed(&self, had_lapsed: bool);
    fn failed(&self, obstacle: Obstacle);
}

/// The result of the last renewal. The next renewal starts from it, and so does not need to read
/// the Lease.
#[derive(Clone, Default)]
struct LastRenewal {
    lease: Lease,
    /// Whether the server refused to make the Node an owner of the Lease. If so, we do not ask
    /// again.
    owner_was_refused: bool,
}

/// How an attempt ended, if no request failed.
enum RenewalOutcome {
    Renewed(Box<LastRenewal>),
    /// The holder's health check failed, so no request was sent.
    Withheld,
    /// The Lease does not exist, and there is no Node to own a new Lease.
    NoOwner,
}

/// Renews the Lease until the future is dropped. The first attempt begins after `wait`. A slow
/// attempt can still be under way when the next attempt begins. The first attempt that succeeds
/// cancels the others.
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
                // The attempt is boxed, so that it takes memory only while it is under way.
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

/// Tries to renew the Lease. That takes one request if `last` has the Lease as it is stored. If
/// `last` is missing or out of date, we must read the Lease first.
async fn attempt(
    api: &Api<Lease>,
    holder: &impl Holder,
    last: Option<Box<LastRenewal>>,
) -> Result<RenewalOutcome, ApiError> {
    if !holder.is_healthy().await {
        return Ok(RenewalOutcome::Withheld);
    }
    if let Some(last) = last {
        // The body has the Lease's UID, so this PUT cannot create the Lease again if it was deleted
        // with its Node.
        match write(api, holder, Verb::Put, *last).await {
            // Our copy of the Lease might be what the server objects to, so we go on to read the
            // Lease again.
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

/// Renews the Lease, and makes the Node an owner of the Lease if it is not one yet.
///
/// Under the admission plugin OwnerReferencesPermissionEnforcement, only a client that may delete a
/// Lease may change its owners. The renewal matters more than the owner. So if the server denies
/// the write, we send the renewal again without the change of owner.
async fn write(
    api: &Api<Lease>,
    holder: &impl Holder,
    verb: Verb,
    last: LastRenewal,
) -> Result<RenewalOutcome, ApiError> {
    let send = async |lease: Lease, owner_was_refused: bool| {
        let body = serde_json::to_vec(&renewed(lease, holder.name(), holder.now()));
        let mut lease = api.request(verb, target(holder), body.unwrap_or_default()).await?;
        // We need not keep `managedFields`: the server keeps them if the next renewal leaves them
        // out.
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
