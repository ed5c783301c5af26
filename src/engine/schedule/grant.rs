//! Chooses the next grant: first the kind of work, then the group, and then its key.

use super::group::Attempt;
use super::order::{Head, Order};
use super::places::{Admission, Place};
use super::rotation::Standing;
use super::shares::Work;
use super::thresholds::{Among, Limit};
use super::tree::Path;
use super::window::Sent;
use super::{Branch, PermitId, Scheduler};
use crate::coalesce::{Cell, Entry, FAIR_SHARE, Lane, Level, micros};
use crate::engine::{Claim, progress::Keyed};
use std::time::Duration;

const FOREGROUND: usize = 0;
const BACKGROUND: usize = 1;

/// What the scheduler's caller is to do.
pub(in crate::engine) enum Action<K, V, C: Cell<V>> {
    Write(Grant<K, V, C>),
    /// Let this permit go.
    Permit(PermitId),
    /// Nothing, until a publish, the end of a write or this time.
    Wait(Option<Duration>),
}

/// The right to make one request for a key. It holds a token and a place until it is settled.
pub(in crate::engine) struct Grant<K, V, C: Cell<V>> {
    pub(in crate::engine) claim: Claim<K, V, C>,
    pub(super) sent: Sent,
    pub(super) place: Place,
}

/// The earliest time that something waits for.
struct Alarm {
    now: Duration,
    at: Option<Duration>,
}

impl Alarm {
    fn is_past(&mut self, time: Duration) -> bool {
        self.at = self.at.into_iter().chain((self.now < time).then_some(time)).min();
        time <= self.now
    }
}

impl<K, V, C: Cell<V>> Scheduler<K, V, C> {
    /// The next thing to do for what was collected.
    pub(in crate::engine) fn next(&mut self, now: Duration) -> Action<K, V, C> {
        // A key that was published again may move back when its turn comes. Publishers could keep
        // that up for ever, so the moves are limited.
        let mut reranks = self.entries.len();
        loop {
            self.tree.refresh(now);
            self.recall_groups();
            let mut alarm = Alarm { now, at: self.next_timer() };
            let (first, retry) = self.offers(FOREGROUND, &mut alarm);
            let keys = [first.map(Work::First), retry.map(|_| Work::Retry)];
            let permits = self.permits.levels().map(Work::Permit);
            let mut waiting = [None; 5];
            waiting
                .iter_mut()
                .zip(permits.chain(keys.into_iter().flatten()))
                .for_each(|(at, work)| *at = Some(work));
            let waiting = || waiting.into_iter().flatten();

            let work = self.shares.choose(waiting());
            let action = match work {
                Some(_) if !alarm.is_past(self.bucket.time_with_one(now)) => {
                    return Action::Wait(alarm.at);
                }
                Some(Work::Permit(level)) => self.grant_permit(level, now).map(Action::Permit),
                Some(work) => {
                    let attempt = retry.filter(|_| work == Work::Retry).unwrap_or(Attempt::First);
                    self.serve(FOREGROUND, attempt, &mut reranks, now).map(Action::Write)
                }
                None => {
                    let (first, retry) = self.offers(BACKGROUND, &mut alarm);
                    // Only a token that the bucket is about to spill is one that nobody else wants,
                    // unless no more changes can come.
                    let spare_at = match self.is_closed {
                        true => self.bucket.time_with_one(now),
                        false => self.bucket.time_when_full(now),
                    };
                    let attempt = first.map(|_| Attempt::First).or(retry);
                    match attempt.filter(|_| alarm.is_past(spare_at)) {
                        Some(attempt) => self.serve(BACKGROUND, attempt, &mut reranks, now),
                        None => return Action::Wait(alarm.at),
                    }
                    .map(Action::Write)
                }
            };
            if let Some(action) = action {
                work.into_iter().for_each(|work| self.shares.granted(work, waiting()));
                return action;
            }
        }
    }

    pub(in crate::engine) fn next_timer(&self) -> Option<Duration> {
        [self.waits.next_deadline(), self.reviews.next_deadline()].into_iter().flatten().min()
    }

    /// Brings back groups that were set aside for a place, now that there is one.
    fn recall_groups(&mut self) {
        for tier in &mut self.tree.tiers {
            for (attempt, rotation) in tier.rotations.iter_mut().enumerate() {
                // Or each of them in turn would come back only to be set aside for these.
                let among = Among::of(attempt != Attempt::First as usize);
                let has_room = among.iter().all(|among| tier.pool.allows(Limit::Cap(*among)));
                for bid in rotation.reopened(|limit| has_room && tier.pool.allows(limit)) {
                    let standing = &mut self.tree.groups[bid.group as usize].standings[attempt];
                    rotation.set(standing, Standing::Ready(bid));
                }
            }
        }
    }

    /// The highest level among a tier's first attempts, and the kind of retry that it would make.
    fn offers(&self, tier: usize, alarm: &mut Alarm) -> (Option<Level>, Option<Attempt>) {
        let tier = &self.tree.tiers[tier];
        let [first, retry, trickle] = tier.rotations.each_ref().map(|all| all.most_urgent());
        let may_trickle = trickle.is_some() && alarm.is_past(tier.trickle.opens_at());
        let retry = match may_trickle && (tier.is_trickle_next || retry.is_none()) {
            true => Some(Attempt::Trickle),
            false => retry.map(|_| Attempt::Retry),
        };
        (first.map(|bid| Head::level_of(bid.urgency)), retry)
    }

    /// Grants a write to the next group in a rotation. Returns `None` if it changed the order
    /// instead.
    fn serve(
        &mut self,
        tier: usize,
        attempt: Attempt,
        reranks: &mut usize,
        now: Duration,
    ) -> Option<Grant<K, V, C>> {
        let number = self.tree.tiers[tier].rotations[attempt as usize].next()?;
        let group = &self.tree.groups[number as usize];
        let mut admission =
            Admission::new(group, &self.tree.tiers[tier].pool, attempt != Attempt::First);
        let mut first =
            |order| admission.first(&self.tree, order, now).map(|found| (found.0.lane, found));
        let found = match attempt {
            Attempt::First => group.turns.choose(|pick| first(Order::of(pick))),
            _ if group.retry_turn + 1 == FAIR_SHARE => first(Order::OldestRetry),
            Attempt::Retry => first(Order::UrgentRetry),
            Attempt::Trickle => first(Order::LikelyRetry),
        };
        let Some((lane, (head, flow))) = found else {
            let closed = admission.closed;
            let standing = &mut self.tree.groups[number as usize].standings[attempt as usize];
            if let Standing::Ready(bid) = *standing {
                let rotation = &mut self.tree.tiers[tier].rotations[attempt as usize];
                rotation.set(standing, Standing::Aside(bid, closed));
            }
            return None;
        };
        if attempt != Attempt::First {
            return self.grant_retry(flow, head.key(), attempt, now);
        }
        let entry = self.entries.at_mut(head.key())?;
        let mut path = self.tree.path_mut(flow);
        if *reranks > 0 && path.rerank(entry, lane, micros(now)) {
            *reranks -= 1;
            return None;
        }
        let claim = path.claim(entry, lane, micros(now))?;
        Some(self.grant(claim, flow, Attempt::First, now))
    }

    fn grant_retry(
        &mut self,
        flow: u32,
        key: u32,
        attempt: Attempt,
        now: Duration,
    ) -> Option<Grant<K, V, C>> {
        self.unfile(key);
        let number = self.tree.flows[flow as usize].group;
        let earlier = self.failed.get_mut(&(number, key))?.claim.take()?;
        let claim = self.entries.at_mut(key)?.renew(earlier, micros(now));

        let group = &mut self.tree.groups[number as usize];
        let tier = &mut self.tree.tiers[group.tier()];
        group.retry_turn = (group.retry_turn + 1) % FAIR_SHARE;
        group.retry_budget.spend(now, &mut self.random);
        tier.is_trickle_next = attempt == Attempt::Retry;
        if attempt == Attempt::Trickle {
            tier.trickle.spend(self.bucket.token_gap(), now);
            self.reviews.set(Branch::Group(number), group.retry_budget.next_trickle(), ());
        }
        let grant = self.grant(claim, flow, attempt, now);
        let path = self.tree.path_mut(flow);
        (path.flow.record.last_retry, path.scope.last_retry) = (grant.sent.id, grant.sent.id);
        Some(grant)
    }

    fn grant(
        &mut self,
        claim: Claim<K, V, C>,
        flow: u32,
        attempt: Attempt,
        now: Duration,
    ) -> Grant<K, V, C> {
        let id = self.next_id();
        self.bucket.take(now);
        self.background.take(claim.slot().index());
        self.tree.path_mut(flow).grant(flow, claim, attempt, Sent { id, began: now })
    }

    fn grant_permit(&mut self, level: Level, now: Duration) -> Option<PermitId> {
        let id = self.permits.next(level)?;
        self.permits.remove(id, &mut self.tree.groups[id.group as usize].permit_rounds);
        self.bucket.take(now);
        Some(id)
    }
}

/// The steps of a grant within one flow, which `lone_flow` takes too.
impl Path<'_> {
    /// A publish to a waiting key rings no bell, so its effect on the key's rank is found only when
    /// the key is next. Returns whether the key moved.
    #[inline(always)]
    pub(super) fn rerank<V, T, C: Cell<V>>(
        &mut self,
        entry: &mut Entry<V, T, C>,
        lane: Lane,
        now_micros: u64,
    ) -> bool {
        let waiting = self.flow.waiting.as_mut().filter(|_| lane == Lane::Critical);
        waiting.is_some_and(|waiting| entry.rerank(&mut waiting.first, now_micros))
    }

    /// Takes a key out of the flow's first attempts.
    #[inline(always)]
    pub(super) fn claim<K, V, C: Cell<V>>(
        &mut self,
        entry: &mut Entry<V, Keyed<K>, C>,
        lane: Lane,
        now_micros: u64,
    ) -> Option<Claim<K, V, C>> {
        entry.unfile(&mut self.flow.waiting.as_mut()?.first);
        self.group.turns.served(lane);
        Some(entry.claim(lane.level(), now_micros))
    }

    /// Gives the write a place, and sends the group to the back of its rotation.
    #[inline(always)]
    pub(super) fn grant<K, V, C: Cell<V>>(
        &mut self,
        flow: u32,
        claim: Claim<K, V, C>,
        attempt: Attempt,
        sent: Sent,
    ) -> Grant<K, V, C> {
        let is_retry = attempt != Attempt::First;
        self.group.last_served[usize::from(is_retry)] = sent.id;
        self.tier.rotations[attempt as usize].served();
        Grant { claim, sent, place: self.take_place(flow, is_retry) }
    }
}
