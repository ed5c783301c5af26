//! How far a key's writes have come. The shard writes it; tickets and handles read it.

use super::{Cause, Error};
use crate::coalesce::Version;
use crate::lock;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};
use tokio::sync::Notify;

/// The tag of the engine's slots.
pub(super) struct Keyed<K> {
    pub(super) key: K,
    pub(super) progress: Progress,
}

#[derive(Default)]
pub(super) struct Progress {
    stored: AtomicU64,
    /// Failed attempts in a row. Relaxed: only the key's shard uses it.
    failures: AtomicU8,
    /// Whether `last_failure` is set, to spare the lock. Relaxed, for the same reason.
    has_failure: AtomicBool,
    /// Boxed, since most keys never have any.
    trouble: Mutex<Option<Box<Trouble>>>,
    changed: Notify,
}

#[derive(Default)]
struct Trouble {
    refused: Option<(Version, Cause)>,
    last_failure: Option<Cause>,
    ended: Option<Error>,
}

impl Progress {
    /// What became of `version`; [`Error::Pending`] while that is open.
    pub(super) fn check(&self, version: Version) -> Result<(), Error> {
        let trouble = lock(&self.trouble);
        // Acquire: a waiter sees what the sink did to store the value.
        if self.stored.load(Acquire) >= version.0 {
            return Ok(());
        }
        let Some(trouble) = &*trouble else {
            return Err(Error::Pending(None));
        };
        Err(match (&trouble.refused, &trouble.ended) {
            (Some((refused, cause)), _) if *refused >= version => Error::Refused(cause.clone()),
            (_, Some(ended)) => ended.clone(),
            _ => Error::Pending(trouble.last_failure.clone()),
        })
    }

    pub(super) async fn wait(&self, version: Version) -> Result<(), Error> {
        loop {
            // Made before the check, so that a change in between still wakes it.
            let changed = self.changed.notified();
            match self.check(version) {
                Err(Error::Pending(_)) => changed.await,
                settled => return settled,
            }
        }
    }

    /// Why the key takes no more values. One that is closed but not ended is being shut down.
    pub(super) fn why_closed(&self) -> Error {
        let ended = lock(&self.trouble).as_ref().and_then(|trouble| trouble.ended.clone());
        ended.unwrap_or(Error::ShutDown)
    }

    pub(super) fn failures(&self) -> u8 {
        self.failures.load(Relaxed)
    }

    pub(super) fn stored(&self, version: Version) {
        self.stored.store(version.0, Release);
        self.clear_failures();
        self.changed.notify_waiters();
    }

    pub(super) fn refused(&self, version: Version, cause: Cause) {
        self.clear_failures();
        self.record(|trouble| trouble.refused = Some((version, cause)));
        self.changed.notify_waiters();
    }

    /// Extends the last verdict to `version`.
    pub(super) fn as_before(&self, version: Version) {
        match self.check(Version(self.stored.load(Relaxed) + 1)) {
            Err(Error::Refused(cause)) => self.refused(version, cause),
            _ => self.stored(version),
        }
    }

    pub(super) fn failed(&self, cause: Cause) {
        self.failures.store(self.failures().saturating_add(1), Relaxed);
        self.delayed(cause);
    }

    /// Records a cause that is not this key's failure.
    pub(super) fn delayed(&self, cause: Cause) {
        self.has_failure.store(true, Relaxed);
        self.record(|trouble| trouble.last_failure = Some(cause));
    }

    pub(super) fn end(&self, why: Error) {
        self.record(|trouble| _ = trouble.ended.get_or_insert(why));
        self.changed.notify_waiters();
    }

    fn clear_failures(&self) {
        if self.has_failure.load(Relaxed) {
            self.has_failure.store(false, Relaxed);
            self.failures.store(0, Relaxed);
            self.record(|trouble| trouble.last_failure = None);
        }
    }

    fn record(&self, change: impl FnOnce(&mut Trouble)) {
        change(lock(&self.trouble).get_or_insert_default());
    }
}
