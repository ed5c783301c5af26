//! A short cut for when one healthy flow has the only work. It makes the same grants as `grant`
//! would, and leaves out the upkeep of the order among flows and groups.

use super::group::Attempt;
use super::places::Admission;
use super::shares::Work;
use super::window::Sent;
use super::{Grant, Scheduler};
use crate::coalesce::{Cell, Lane, micros};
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
        let is_plain = !path.flow.record.is_failing
            && path.flow.waiting.as_ref().is_some_and(|waiting| waiting.retries.is_empty())
            && path.scope.window.is_none()
            && !path.group.is_held
            && !path.group.config.is_background
            && self.permits.levels().next().is_none();
        let now_micros = micros(now);
        while is_plain && granted.len() < batch && self.bucket.time_with_one(now) <= now {
            let has_place =
                Admission::new(path.group, &path.tier.pool, false).admits(path.scope, path.flow);
            let Some(waiting) = path.flow.waiting.as_deref_mut().map(|waiting| &mut waiting.first)
            else {
                break;
            };
            let Some((lane, rank)) = path.group.turns.choose(|pick| waiting.head(pick)) else {
                break;
            };
            let Some(entry) = self.entries.at_mut(rank.index()).filter(|_| has_place) else {
                return true;
            };
            if lane == Lane::Critical && entry.rerank(waiting, now_micros) {
                break;
            }
            entry.unfile(waiting);
            let claim = entry.claim(lane.level(), now_micros);
            self.last_id += 1;
            self.bucket.take(now);
            self.shares.granted(Work::First(lane.level()), std::iter::empty());
            path.group.turns.served(lane);
            path.served(Attempt::First, self.last_id);
            let sent = Sent { id: self.last_id, began: now };
            granted.push(Grant { claim, sent, place: path.take_place(number, false) });
        }
        false
    }
}
