//! A grant, and what granting a write changes in the key's own flow, scope and group.
//!
//! The scheduler has two ways to choose a key: its general one, and a fast path for a lone flow. Both
//! take these steps once the key is chosen.

use super::group::AttemptKind;
use super::limits::Reservation;
use super::tree::FlowPath;
use super::window::WriteStamp;
use crate::coalesce::{Band, Cell, Entry};
use crate::engine::Claim;
use crate::engine::progress::KeyState;

/// The right to make one request for a key. It has taken a token of the budget, and counts as in
/// flight until it is settled.
pub(in crate::engine) struct Grant<K, V, C: Cell<V>> {
    pub(in crate::engine) claim: Claim<K, V, C>,
    pub(super) stamp: WriteStamp,
    pub(super) reservation: Reservation,
}

impl FlowPath<'_> {
    /// Whether only the budget and the limits on writes in flight hold the flow's keys back.
    #[inline]
    pub(super) fn is_untroubled(&self) -> bool {
        !self.flow.health.is_failing
            && self.flow.queue.as_ref().is_some_and(|queue| queue.retries.is_empty())
            && self.scope.window.is_none()
            && !self.group.is_held
    }

    /// A publish to a key that is waiting sends no notification. So we only find out that a key has
    /// flapped when it is next, and then move it back. Returns whether the key moved.
    #[inline(always)]
    pub(super) fn rerank<V, T, C: Cell<V>>(
        &mut self,
        entry: &mut Entry<V, T, C>,
        band: Band,
        now_micros: u64,
    ) -> bool {
        let queue = self.flow.queue.as_mut().filter(|_| band == Band::Critical);
        queue.is_some_and(|queue| entry.rerank(&mut queue.first_attempts, now_micros))
    }

    /// Takes a key out of the flow's first attempts.
    #[inline(always)]
    pub(super) fn claim<K, V, C: Cell<V>>(
        &mut self,
        entry: &mut Entry<V, KeyState<K>, C>,
        band: Band,
        now_micros: u64,
    ) -> Option<Claim<K, V, C>> {
        entry.remove_from(&mut self.flow.queue.as_mut()?.first_attempts);
        self.group.turns.served(band);
        Some(entry.claim(band.level(), now_micros))
    }

    /// Counts the write as in flight, and sends the group to the back of its rotation.
    #[inline(always)]
    pub(super) fn grant<K, V, C: Cell<V>>(
        &mut self,
        flow: u32,
        claim: Claim<K, V, C>,
        attempt: AttemptKind,
        stamp: WriteStamp,
    ) -> Grant<K, V, C> {
        self.group.last_served[usize::from(attempt.is_retry())] = stamp.id;
        self.shared.rotations[attempt as usize].served();
        Grant { claim, stamp, reservation: self.reserve(flow, attempt.is_retry()) }
    }

    /// The destination has stored or refused a value, so it is working.
    #[inline]
    pub(super) fn succeeded(&mut self, write: WriteStamp, is_retry: bool) {
        self.flow.health.is_failing = false;
        self.group.newly_failing = 0;
        if let Some(window) = &mut self.scope.window {
            window.succeeded(write, is_retry);
        }
        if is_retry {
            self.group.retry_budget.retry_succeeded();
            self.shared.trickle.retry_succeeded();
        } else {
            self.group.retry_budget.first_attempt_succeeded();
        }
    }
}
