//! Which versions of a key's value are stored or refused. This state is changed under the
//! scheduler's lock. Handles read it without that lock, and so do tickets, which are the futures
//! that wait for a version to be stored.
//!
//! A method that changes the state adds the waiting wakers to `wakers`. The caller wakes them once
//! it holds no lock.

use super::{Cause, Error};
use crate::coalesce::Version;
use crate::sync::{AtomicU64, Mutex, OnceLock, lock};
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::task::{Poll, Waker};

/// This bit is set in `Progress::stored` once the key has a `Detail`. The end of each write must
/// then update the `Detail` too.
const DETAILED: u64 = 1 << 63;

/// What the engine keeps for each key, beside its value. It is stored in the key's slot, as the
/// data that a slot carries for its user.
pub(super) struct KeyState<K> {
    pub(super) key: K,
    pub(super) progress: Progress,
    /// The latest version that someone has waited for. Such a wait ends the key's linger, which is
    /// the delay that lets later changes share a write. For a key that never lingers, this starts
    /// at `u64::MAX`, so that awaiting a ticket does not wake the scheduler for nothing.
    awaited: AtomicU64,
}

impl<K> KeyState<K> {
    pub(super) fn new(key: K, may_linger: bool) -> Self {
        let progress = Progress { stored: AtomicU64::new(0), detail: OnceLock::new() };
        Self { key, progress, awaited: AtomicU64::new(if may_linger { 0 } else { u64::MAX }) }
    }

    /// Records that someone waits for `version`. Returns false if that was recorded already.
    ///
    /// Relaxed is enough here and in `is_awaited`. The caller notifies the scheduler next, and that
    /// notification orders this write before the scheduler's read.
    pub(super) fn mark_awaited(&self, version: Version) -> bool {
        self.awaited.fetch_max(version.0, Relaxed) < version.0
    }

    /// Whether someone waits for a version that is neither stored nor refused.
    pub(super) fn is_awaited(&self) -> bool {
        matches!(self.progress.check(Version(self.awaited.load(Relaxed))), Err(Error::Pending(_)))
    }
}

pub(super) struct Progress {
    /// The last version that was stored, and the bit `DETAILED`.
    stored: AtomicU64,
    /// This is allocated when someone first waits for the key, when a write fails or is refused, or
    /// when the key is removed. Most keys never need it while they are in use.
    detail: OnceLock<Box<Detail>>,
}

/// What a key needs only once someone waits for it, or a write of it goes wrong.
struct Detail {
    waiting: Mutex<Waiters>,
    /// Why the key was removed. It is outside the lock, since a publisher reads it.
    ended: OnceLock<Error>,
}

#[derive(Default)]
struct Waiters {
    /// The latest version that the sink refused, and why.
    refused: Option<(Version, Cause)>,
    /// Why the last attempt failed. This is cleared when a value is stored or refused.
    last_failure: Option<Cause>,
    wakers: BTreeMap<u64, Waker>,
    /// A counter that gives each waiter its id in `wakers`.
    last_waiter: u64,
}

/// One caller's wait for a version.
pub(super) struct Waiter {
    pub(super) version: Version,
    /// The waiter's id in `Waiters::wakers`, once it has registered a waker.
    id: Option<u64>,
}

impl Waiter {
    pub(super) fn new(version: Version) -> Self {
        Self { version, id: None }
    }
}

impl Progress {
    pub(super) fn stored_version(&self) -> Version {
        // Acquire: a waiter sees what the sink did to store the value.
        Version(self.stored.load(Acquire) & !DETAILED)
    }

    /// What became of `version`. Returns [`Error::Pending`] while that is not yet decided.
    pub(super) fn check(&self, version: Version) -> Result<(), Error> {
        let waiting = self.detail.get().map(|detail| lock(&detail.waiting));
        self.result_of(version, waiting.as_deref())
    }

    fn result_of(&self, version: Version, waiting: Option<&Waiters>) -> Result<(), Error> {
        // Read `ended` before `stored`. Otherwise we could see that the key was removed, and miss
        // the write that was stored just before.
        let ended = self.ended();
        if self.stored_version() >= version {
            return Ok(());
        }
        Err(match waiting {
            Some(Waiters { refused: Some((refused, cause)), .. }) if *refused >= version => {
                Error::Refused(cause.clone())
            }
            _ => ended.unwrap_or_else(|| {
                Error::Pending(waiting.and_then(|waiting| waiting.last_failure.clone()))
            }),
        })
    }

    pub(super) fn poll(&self, waiter: &mut Waiter, waker: &Waker) -> Poll<Result<(), Error>> {
        if self.stored_version() >= waiter.version {
            return Poll::Ready(Ok(()));
        }
        // Cloning or dropping a waker runs the caller's code, so both stay outside the lock.
        let waker = waker.clone();
        let mut waiting = lock(&self.detail().waiting);
        match self.result_of(waiter.version, Some(&waiting)) {
            Err(Error::Pending(_)) => {}
            settled => return Poll::Ready(settled),
        }
        waiting.last_waiter += 1;
        let id = *waiter.id.get_or_insert(waiting.last_waiter);
        let replaced = waiting.wakers.insert(id, waker);
        drop(waiting);
        drop(replaced);
        Poll::Pending
    }

    pub(super) fn stop_waiting(&self, waiter: &mut Waiter) {
        if let Some((id, detail)) = waiter.id.take().zip(self.detail.get()) {
            let waker = lock(&detail.waiting).wakers.remove(&id);
            drop(waker);
        }
    }

    /// Why the key was removed, if it was.
    pub(super) fn ended(&self) -> Option<Error> {
        self.detail.get()?.ended.get().cloned()
    }

    #[inline]
    pub(super) fn stored(&self, version: Version, wakers: &mut Vec<Waker>) {
        // Relaxed: only the holder of the scheduler's lock changes these bits.
        let step = version.0.saturating_sub(self.stored.load(Relaxed) & !DETAILED);
        // Storing the version and reading `DETAILED` are one atomic step. So a new waiter either
        // sees this version, or has set the flag before we read it. Release pairs with
        // `stored_version`, and Acquire lets us see the `Detail` that was made before the flag was
        // set.
        if self.stored.fetch_add(step, AcqRel) & DETAILED != 0 {
            self.announce(wakers, |waiting| waiting.last_failure = None);
        }
    }

    pub(super) fn refused(&self, version: Version, cause: Cause, wakers: &mut Vec<Waker>) {
        self.announce(wakers, |waiting| {
            waiting.last_failure = None;
            waiting.refused = Some((version, cause));
        });
    }

    /// Records the result of a `version` that brought no new value, because `touch` has queued a
    /// key that had nothing to write. It counts as refused if the last value was refused, and as
    /// stored otherwise.
    pub(super) fn as_before(&self, version: Version, wakers: &mut Vec<Waker>) {
        match self.check(Version(self.stored_version().0 + 1)) {
            Err(Error::Refused(cause)) => self.refused(version, cause, wakers),
            _ => self.stored(version, wakers),
        }
    }

    pub(super) fn failed(&self, cause: Cause) {
        lock(&self.detail().waiting).last_failure = Some(cause);
    }

    pub(super) fn end(&self, why: Error, wakers: &mut Vec<Waker>) {
        self.detail().ended.get_or_init(|| why);
        self.announce(wakers, |_| ());
    }

    fn announce(&self, wakers: &mut Vec<Waker>, change: impl FnOnce(&mut Waiters)) {
        let mut waiting = lock(&self.detail().waiting);
        change(&mut waiting);
        wakers.extend(std::mem::take(&mut waiting.wakers).into_values());
    }

    fn detail(&self) -> &Detail {
        let new = || Detail { waiting: Mutex::new(Waiters::default()), ended: OnceLock::new() };
        let detail = self.detail.get_or_init(|| Box::new(new()));
        // This pairs with the `fetch_add` in `stored`: either that call sees the flag and wakes the
        // waiters, or our caller sees the new version.
        self.stored.fetch_or(DETAILED, AcqRel);
        detail
    }
}
