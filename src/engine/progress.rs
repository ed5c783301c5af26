//! How far a key's writes have come. The shard writes it; tickets and handles read it.

use super::{Cause, Error};
use crate::coalesce::Version;
use crate::lock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::{Mutex, OnceLock};
use tokio::sync::Notify;

/// Set in `stored` once the key has its `Detail`, which a write must then keep up to date.
const DETAILED: u64 = 1 << 63;

/// The tag of the engine's slots.
pub(super) struct Keyed<K> {
    pub(super) key: K,
    pub(super) progress: Progress,
}

#[derive(Default)]
pub(super) struct Progress {
    /// The last version that was stored.
    stored: AtomicU64,
    /// Made at the first wait or trouble, which most keys never have.
    detail: OnceLock<Box<Detail>>,
}

#[derive(Default)]
struct Detail {
    trouble: Mutex<Trouble>,
    /// Outside the lock, since a publisher reads it.
    ended: OnceLock<Error>,
    changed: Notify,
}

#[derive(Default)]
struct Trouble {
    refused: Option<(Version, Cause)>,
    last_failure: Option<Cause>,
    /// Failed attempts in a row.
    failures: u32,
}

impl Progress {
    /// What became of `version`; [`Error::Pending`] while that is open.
    pub(super) fn check(&self, version: Version) -> Result<(), Error> {
        // These first, so that an end is never seen without the write that came before it.
        let (trouble, ended) =
            (self.detail.get().map(|detail| lock(&detail.trouble)), self.ended());
        // Acquire: a waiter sees what the sink did to store the value.
        if self.stored.load(Acquire) & !DETAILED >= version.0 {
            return Ok(());
        }
        Err(match trouble.as_deref() {
            Some(Trouble { refused: Some((refused, cause)), .. }) if *refused >= version => {
                Error::Refused(cause.clone())
            }
            trouble => ended.unwrap_or_else(|| {
                Error::Pending(trouble.and_then(|trouble| trouble.last_failure.clone()))
            }),
        })
    }

    pub(super) async fn wait(&self, version: Version) -> Result<(), Error> {
        if self.check(version).is_ok() {
            return Ok(());
        }
        loop {
            // Made before the check, so that a change in between still wakes it.
            let changed = self.detail().changed.notified();
            match self.check(version) {
                Err(Error::Pending(_)) => changed.await,
                settled => return settled,
            }
        }
    }

    /// Why the key was removed, if it was.
    pub(super) fn ended(&self) -> Option<Error> {
        self.detail.get()?.ended.get().cloned()
    }

    pub(super) fn failures(&self) -> u32 {
        self.detail.get().map_or(0, |detail| lock(&detail.trouble).failures)
    }

    pub(super) fn stored(&self, version: Version) {
        // Relaxed: only the holder of the key's schedule changes these bits.
        let step = version.0.saturating_sub(self.stored.load(Relaxed) & !DETAILED);
        // One step, so that a new waiter either sees this version or is seen. Release: for
        // `check`. Acquire: sees the detail that the flag announces.
        if self.stored.fetch_add(step, AcqRel) & DETAILED != 0 {
            self.announce(|trouble| (trouble.failures, trouble.last_failure) = (0, None));
        }
    }

    pub(super) fn refused(&self, version: Version, cause: Cause) {
        self.announce(|trouble| {
            (trouble.failures, trouble.last_failure) = (0, None);
            trouble.refused = Some((version, cause));
        });
    }

    /// Extends the last verdict to `version`.
    pub(super) fn as_before(&self, version: Version) {
        match self.check(Version((self.stored.load(Relaxed) & !DETAILED) + 1)) {
            Err(Error::Refused(cause)) => self.refused(version, cause),
            _ => self.stored(version),
        }
    }

    /// Returns the number of failures in a row.
    pub(super) fn failed(&self, cause: Cause) -> u32 {
        let mut trouble = lock(&self.detail().trouble);
        (trouble.failures, trouble.last_failure) =
            (trouble.failures.saturating_add(1), Some(cause));
        trouble.failures
    }

    /// Records a cause that is not this key's failure.
    pub(super) fn delayed(&self, cause: Cause) {
        lock(&self.detail().trouble).last_failure = Some(cause);
    }

    pub(super) fn end(&self, why: Error) {
        let detail = self.detail();
        _ = detail.ended.set(why);
        detail.changed.notify_waiters();
    }

    fn announce(&self, change: impl FnOnce(&mut Trouble)) {
        let detail = self.detail();
        change(&mut lock(&detail.trouble));
        detail.changed.notify_waiters();
    }

    fn detail(&self) -> &Detail {
        let detail = self.detail.get_or_init(Box::default);
        // The other half of the step in `stored`.
        self.stored.fetch_or(DETAILED, AcqRel);
        detail
    }
}
