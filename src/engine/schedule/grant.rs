//! A grant, and what granting a write changes in the key's own flow, scope and group.
//!
//! A group is a set of keys such as one node's pods, a scope is one namespace in a group, and a
//! flow is one workload's pods in a scope.
//!
//! The scheduler has two ways to choose a key: the general path, and a fast path for when only one
//! flow has keys waiting. Both paths take the steps in this file once the key is chosen.

use super::group::AttemptKind;
use super::limits::Reservation;
use super::tree::FlowPath;
use super::window::WriteStamp;
use crate::coalesce::{Band, Cell, Entry};
use crate::engine::Claim;
use crate::engine::progress::KeyState;

/// The right to make one request for a key. A grant has taken a token from the request budget, and
/// counts as a write in flight until the scheduler is given its outcome.
pub(in crate::engine) struct Grant<K, V, C: Cell<V>> {
    /// The value to write. While this claim exists, no other write of the key can start.
    pub(in crate::engine) claim: Claim<K, V, C>,
    pub(super) stamp: WriteStamp,
    pub(super) reservation: Reservation,
}

impl FlowPath<'_> {
    /// Whether the flow is free of trouble: it is not failing, it has no retry queued, its scope is
    /// not slowed down, and the engine's owner has not put its group on hold. Only the request
    /// budget and the limits on writes in flight can then delay its keys.
    #[inline]
    pub(super) fn is_untroubled(&self) -> bool {
        !self.flow.health.is_failing
            && self.flow.queue.as_ref().is_some_and(|queue| queue.retries.is_empty())
            && self.scope.window.is_none()
            && !self.group.is_held
    }

    /// Moves a Critical key back in the queue if it has flapped, which means that more Critical
    /// values were published while it waited. Such a publish sends no notification, so we only find
    /// out when the key is next in line. Returns whether the key moved.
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

    /// Takes a key out of the flow's queue of first attempts, and claims its value for a write.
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

    /// Counts the write as in flight, and sends the group to the back of the round robin among
    /// groups.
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

    /// Records that the destination has stored or refused a value. Either answer shows that the
    /// destination is working.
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
