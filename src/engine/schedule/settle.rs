//! Tells the rules what came of a write, and ends or keeps its claim.

use super::order::Heads;
use super::places::Place;
use super::thresholds::Among;
use super::tree::Path;
use super::window::{Sent, Signal, Window, bounded};
use super::{Failed, Grant, Scheduler, Wait};
use crate::coalesce::Cell;
use crate::engine::sink::{Failure, Verdict};
use crate::engine::{Cause, Claim, Outcome, backoff};
use std::{sync::Arc, time::Duration};

/// A key's wait after a failure doubles up to this.
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);
/// A closed slot takes no touch, so one that is deferred is looked at this often.
const CLOSED_SLOT_POLL: Duration = Duration::from_millis(100);
/// A group is reported as in an outage once this many keys fail with no success between.
pub(super) const OUTAGE_KEYS: u32 = 4;

/// A change in a group's health, for the log. The first field is the group's name.
pub(in crate::engine) enum News {
    /// The flag says that no other group is in an outage.
    Outage(Arc<str>, Cause, bool),
    Recovered(Arc<str>),
    Paused(Arc<str>, Duration),
}

impl<K, V, C: Cell<V>> Scheduler<K, V, C> {
    #[inline]
    pub(in crate::engine) fn settle(
        &mut self,
        Grant { claim, sent, place }: Grant<K, V, C>,
        outcome: &Outcome,
        now: Duration,
        news: &mut Vec<News>,
    ) {
        let is_registered = self.contains(claim.slot());
        let mut path = self.tree.path_mut(place.flow);
        let group = path.flow.group;
        // A retry that takes several turns is queued like a first attempt for the later ones.
        let had_failed =
            || is_registered && self.failed.contains_key(&(group, claim.slot().index()));
        let is_retry = place.is_retry || had_failed();
        let in_flight = path.scope.in_flight[Among::All as usize];
        path.free_place(place);
        match (&outcome.verdict, outcome.requested) {
            (verdict, false) => self.refund(&claim, place, verdict),
            (Verdict::Failed(failure, _), true) => {
                // A key that was throttled before may be throttled by itself, so only a first
                // attempt speaks for the others.
                if *failure == Failure::Throttled && !is_retry {
                    let pause = bounded(outcome.not_before);
                    let signal = Signal { write: sent, pause, in_flight, latest_id: self.last_id };
                    self.slow_down(place.flow, &signal, now, news);
                }
            }
            // The key has more to do, so it is too early to say.
            (Verdict::Deferred(_), true) => {}
            (_, true) => {
                path.reward(sent, is_retry);
                if std::mem::take(&mut path.group.newly_failing) >= OUTAGE_KEYS {
                    self.groups_in_outage -= 1;
                    news.push(News::Recovered(path.group.config.name.clone()));
                }
                if matches!(outcome.verdict, Verdict::Stored) && is_registered {
                    let latency =
                        path.group.counts.latency.get_or_insert_default().at(claim.level());
                    latency.record(now.saturating_sub(claim.since()));
                }
            }
        }

        match &outcome.verdict {
            _ if !is_registered => claim.complete(),
            Verdict::Failed(..) => self.back_off(claim, group, outcome, now, news),
            Verdict::Deferred(wait) => self.defer(claim, *wait, now),
            _ => self.complete(claim, group, outcome, now),
        }
    }

    /// Gives back what a turn with no request had taken.
    fn refund(&mut self, claim: &Claim<K, V, C>, place: Place, verdict: &Verdict) {
        self.bucket.add(1.0);
        self.entries.of_mut(claim.slot()).into_iter().for_each(|entry| entry.refund(claim));
        // Its group may make another retry in this one's stead. A deferred key has no need of that,
        // since it comes back among the first attempts.
        if place.is_retry && !matches!(verdict, Verdict::Deferred(_)) {
            let group = self.tree.flows[place.flow as usize].group;
            self.tree.group_mut(group).retry_budget.refund();
        }
    }

    fn slow_down(&mut self, flow: u32, signal: &Signal, now: Duration, news: &mut Vec<News>) {
        let Path { flow, scope, group, .. } = self.tree.path_mut(flow);
        if scope.window.replace(Window::cut(scope.window, signal, now)).is_none() {
            scope.users += 1;
            news.push(News::Paused(group.config.name.clone(), signal.pause));
        }
        let number = flow.scope;
        self.review_window(number, now);
    }

    fn back_off(
        &mut self,
        claim: Claim<K, V, C>,
        number: u32,
        outcome: &Outcome,
        now: Duration,
        news: &mut Vec<News>,
    ) {
        let key = claim.slot().index();
        let earlier = self.failed.get(&(number, key)).map_or(0, |failed| failed.failures);
        let (failures, not_before) = (earlier.saturating_add(1), now + bounded(outcome.not_before));
        let own_wait = backoff(failures.into(), LONGEST_BACKOFF, &mut self.random);
        self.waits.set(key, not_before.max(now + own_wait), Wait::Backoff);
        let not_before = if outcome.not_before.is_zero() { now } else { not_before };
        if self.tree.groups[number as usize].config.is_background {
            self.background.set(key, claim.since(), ());
        }
        let (claim, filed) = (Some(claim), Heads::default());
        let failed = Failed { claim, failures, failed_at: now, not_before, filed };
        self.note_failure(key, failed, outcome.requested);

        let group = &mut self.tree.groups[number as usize];
        if let Verdict::Failed(failure, cause) = &outcome.verdict {
            group.counts.panics += u64::from(*failure == Failure::Panicked);
            if earlier == 0 && outcome.requested && group.newly_failing < OUTAGE_KEYS {
                group.newly_failing += 1;
                if group.newly_failing == OUTAGE_KEYS {
                    self.groups_in_outage += 1;
                    let is_first = self.groups_in_outage == 1;
                    news.push(News::Outage(group.config.name.clone(), cause.clone(), is_first));
                }
            }
        }
    }

    fn defer(&mut self, claim: Claim<K, V, C>, wait: Duration, now: Duration) {
        let wait = if claim.slot().is_closed() { wait.min(CLOSED_SLOT_POLL) } else { wait };
        if wait.is_zero() {
            return drop(claim);
        }
        if wait != Duration::MAX {
            self.waits.set(claim.slot().index(), now.saturating_add(wait), Wait::Deferral);
        }
        claim.defer();
    }

    #[inline]
    fn complete(&mut self, claim: Claim<K, V, C>, number: u32, outcome: &Outcome, now: Duration) {
        let key = claim.slot().index();
        if let Some(wait) = outcome.again_after {
            self.waits.set(key, now.saturating_add(wait), Wait::AnotherTurn);
        }
        if !self.failed.is_empty() {
            self.forget_failures(number, key);
        }
        claim.complete();
    }

    /// `was_answered`: the failure came of a request, and so says something of the key's flow.
    fn note_failure(&mut self, key: u32, failed: Failed<K, V, C>, was_answered: bool) {
        let Some(entry) = self.entries.at(key) else { return };
        let flow = self.tree.flow_mut(entry.section);
        flow.record.is_failing |= was_answered;
        if self.failed.insert((flow.group, key), failed).is_none() {
            flow.add_failed_key();
        }
    }

    /// For a key that is not filed.
    pub(super) fn forget_failures(&mut self, number: u32, key: u32) {
        let Some(entry) = self.failed.remove(&(number, key)).and(self.entries.at(key)) else {
            return;
        };
        self.tree.flow_mut(entry.section).remove_failed_key();
        let was_the_last = self.failed.range((number, 0)..=(number, u32::MAX)).next().is_none();
        let newly_failing = &mut self.tree.groups[number as usize].newly_failing;
        if was_the_last && std::mem::take(newly_failing) >= OUTAGE_KEYS {
            self.groups_in_outage -= 1;
        }
    }
}

impl Path<'_> {
    /// A write was answered, and that was the end of its value.
    #[inline]
    fn reward(&mut self, sent: Sent, is_retry: bool) {
        self.flow.record.is_failing = false;
        if let Some(window) = &mut self.scope.window {
            window.succeeded(sent);
        }
        if is_retry {
            self.group.retry_budget.retry_succeeded();
            self.tier.trickle.retry_succeeded();
        } else {
            self.group.retry_budget.first_attempt_succeeded();
        }
    }
}
