//! Waits for what was published to be stored.

use super::dispatch::Dispatch;
use super::schedule::GroupId;
use super::ticket::hurry;
use super::{Error, Key, Ticket, runtime};
use crate::coalesce::Cell;
use std::time::Duration;

/// A key whose latest value is not stored.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Unconfirmed<K> {
    /// The key.
    pub key: K,
    /// Why not.
    pub error: Error,
}

/// Flushes `only` one group, or all. With `stop`, they take no more values, and are then stopped.
pub(super) async fn flush<K: Key, V: 'static, C: Cell<V>>(
    dispatch: &Dispatch<K, V, C>,
    only: Option<GroupId>,
    stop: bool,
    deadline: Duration,
    runtime: &tokio::runtime::Handle,
) -> Vec<Unconfirmed<K>> {
    let unstored = dispatch.unstored(only, stop);
    for (slot, version) in &unstored {
        hurry(slot, *version);
    }
    dispatch.adjust(|scheduler| scheduler.retry_now(only));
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
