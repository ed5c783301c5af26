//! The future that waits for a permit. A permit is one token of the request budget, for a request
//! that the engine's owner makes itself.

use super::dispatch::Dispatch;
use super::schedule::{GroupId, PermitId};
use super::{Error, Key};
use crate::coalesce::{Cell, Level};
use std::pin::Pin;
use std::sync::Weak;
use std::task::{Context, Poll};

pub(super) struct Permit<K: Key, V, C: Cell<V>> {
    dispatch: Weak<Dispatch<K, V, C>>,
    group: GroupId,
    level: Level,
    /// This is set from the first poll, which queues the permit, until the future is ready.
    id: Option<PermitId>,
}

impl<K: Key, V, C: Cell<V>> Permit<K, V, C> {
    pub(super) fn new(dispatch: Weak<Dispatch<K, V, C>>, group: GroupId, level: Level) -> Self {
        Self { dispatch, group, level, id: None }
    }
}

impl<K: Key, V, C: Cell<V>> Future for Permit<K, V, C> {
    type Output = Result<(), Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let Some(dispatch) = self.dispatch.upgrade() else {
            return Poll::Ready(Err(Error::ShutDown));
        };
        // Cloning or dropping a waker runs the caller's code, so both stay outside the lock.
        let mut waker = Some(context.waker().clone());
        dispatch.locked(|state, wakers| {
            let Some(id) = self.id else {
                if state.is_stopped(self.group) {
                    return Poll::Ready(Err(Error::ShutDown));
                }
                let id = state.scheduler.request_permit(self.group, self.level);
                state.permits.insert(id, waker.take());
                self.id = Some(id);
                dispatch.wake_first_shard(wakers);
                return Poll::Pending;
            };
            if let Some(waiting @ Some(_)) = state.permits.get_mut(&id) {
                std::mem::swap(waiting, &mut waker);
                return Poll::Pending;
            }
            self.id = None;
            Poll::Ready(state.permits.remove(&id).map(drop).ok_or(Error::ShutDown))
        })
    }
}

/// If the permit was granted, but the future is dropped before it sees that, the token goes back to
/// the budget.
impl<K: Key, V, C: Cell<V>> Drop for Permit<K, V, C> {
    fn drop(&mut self) {
        if let Some((id, dispatch)) = self.id.zip(self.dispatch.upgrade()) {
            let _waker = dispatch.locked(|state, wakers| {
                let waker = state.permits.remove(&id)?;
                state.scheduler.cancel_permit(id, waker.is_none());
                dispatch.wake_first_shard(wakers);
                waker
            });
        }
    }
}
