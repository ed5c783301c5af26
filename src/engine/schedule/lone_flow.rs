//! A short cut for when one healthy flow has the only work. Its next key is then the next of all,
//! so the order among flows and groups need not be kept up between grants.

use super::group::Attempt;
use super::places::Admission;
use super::shares::Work;
use super::tree::Path;
use super::window::Sent;
use super::{Grant, Scheduler};
use crate::coalesce::{Cell, micros};
use std::time::Duration;

impl<K, V, C: Cell<V>> Scheduler<K, V, C> {
    /// Adds to `granted`, up to `batch` in all. Returns true if it is then plain that nothing more
    /// can go until a write ends, a publish comes or [a timer](Self::next_timer) is due.
    pub(in crate::engine) fn serve_lone_flow(
        &mut self,
        granted: &mut Vec<Grant<K, V, C>>,
        batch: usize,
        now: Duration,
    ) -> bool {
        let Some(number) = self.tree.lone_flow() else {
            return false;
        };
        let mut path = self.tree.path_mut(number);
        let is_plain = path.is_untroubled() && self.permits.levels().next().is_none();
        let now_micros = micros(now);
        while is_plain && granted.len() < batch && self.bucket.time_with_one(now) <= now {
            let has_place =
                Admission::new(path.group, &path.tier.pool, false).admits(path.scope, path.flow);
            let head = |pick| path.flow.waiting.as_ref()?.first.head(pick);
            let Some((lane, rank)) = path.group.turns.choose(head) else {
                break;
            };
            let Some(entry) = self.entries.at_mut(rank.index()).filter(|_| has_place) else {
                return true;
            };
            if path.rerank(entry, lane, now_micros) {
                break;
            }
            let Some(claim) = path.claim(entry, lane, now_micros) else {
                break;
            };
            self.last_id += 1;
            self.bucket.take(now);
            self.shares.granted(Work::First(lane.level()), std::iter::empty());
            let sent = Sent { id: self.last_id, began: now };
            granted.push(path.grant(number, claim, Attempt::First, sent));
        }
        false
    }
}

impl Path<'_> {
    /// Whether only the budget and the places hold the flow's first attempts back.
    #[inline]
    fn is_untroubled(&self) -> bool {
        !self.flow.record.is_failing
            && self.flow.waiting.as_ref().is_some_and(|waiting| waiting.retries.is_empty())
            && self.scope.window.is_none()
            && !self.group.is_held
            && !self.group.config.is_background
    }
}
