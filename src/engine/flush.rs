//! Waits for what was published to be stored.

use super::dispatch::Dispatch;
use super::schedule::GroupId;
use super::ticket::hurry;
use super::{Error, Key, Slot, Ticket, runtime};
use crate::coalesce::{Cell, Version};
use std::time::Duration;

/// A key whose latest value is not stored.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Unconfirmed<K> {
    /// The key.
    pub key: K,
    /// Why the value is not stored.
    pub error: Error,
}

/// Flushes the keys of the group `only`, or all keys if that is `None`. If `stop` is set, the keys
/// take no more values, and are removed at the end.
pub(super) async fn flush<K: Key, V: 'static, C: Cell<V>>(
    dispatch: &Dispatch<K, V, C>,
    only: Option<GroupId>,
    stop: bool,
    deadline: Duration,
    runtime: &tokio::runtime::Handle,
) -> Vec<Unconfirmed<K>> {
    let unstored = hurry_unstored(dispatch, only, stop);
    let all_settled = async {
        for (slot, version) in &unstored {
            _ = Ticket::new(slot.clone(), *version).await;
        }
    };
    if !unstored.is_empty() {
        runtime::wait_up_to(deadline, all_settled, runtime).await;
    }
    let verdicts = unstored.iter().filter_map(|(slot, version)| {
        let error = slot.tag().progress.check(*version).err()?;
        let key = slot.tag().key.clone();
        // Whoever removes a key no longer wants its value written.
        (!matches!(error, Error::Removed)).then_some(Unconfirmed { key, error })
    });
    let unconfirmed = verdicts.collect();
    if stop {
        dispatch.stop(only);
    }
    unconfirmed
}

/// As [`flush`], but it also gives up once `patience` has passed with none of the values stored.
/// Values that are published after the call are not waited for, and do not count as progress.
#[cfg(feature = "pods")]
pub(super) async fn flush_while_progressing<K: Key, V: 'static, C: Cell<V>>(
    dispatch: &Dispatch<K, V, C>,
    only: Option<GroupId>,
    deadline: Duration,
    patience: Duration,
    runtime: &tokio::runtime::Handle,
) {
    use futures_util::{StreamExt, stream::FuturesUnordered};

    let unstored = hurry_unstored(dispatch, only, false).into_iter();
    let mut tickets: FuturesUnordered<_> =
        unstored.map(|(slot, version)| Ticket::new(slot, version)).collect();
    if tickets.is_empty() || deadline.is_zero() {
        return;
    }
    let while_progressing = async {
        while !tickets.is_empty() {
            let one_is_stored = async { while let Some(Err(_)) = tickets.next().await {} };
            if runtime::wait_up_to(patience, one_is_stored, runtime).await.is_none() {
                return;
            }
        }
    };
    runtime::wait_up_to(deadline, while_progressing, runtime).await;
}

/// Returns the keys whose latest value is not stored. It also ends their backoff, and their linger,
/// which is a wait for later changes to share the write. If `close` is set, the keys take no more
/// values.
fn hurry_unstored<K: Key, V, C: Cell<V>>(
    dispatch: &Dispatch<K, V, C>,
    only: Option<GroupId>,
    close: bool,
) -> Vec<(Slot<K, V, C>, Version)> {
    let unstored = dispatch.unstored(only, close);
    for (slot, version) in &unstored {
        hurry(slot, *version);
    }
    dispatch.adjust(|scheduler| scheduler.retry_now(only));
    unstored
}
