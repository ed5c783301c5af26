//! What the engine writes to, and the outcomes of a write.

use super::Cause;
use super::error::Panicked;
use crate::Level;
use std::{error::Error, sync::Arc, time::Duration};

/// The destination of an [`Engine`](super::Engine)'s values.
pub trait Sink<K, V>: Send + Sync + 'static {
    /// Makes at most one request to store `value`, which is the key's latest value.
    ///
    /// Calls for one key never overlap. The engine sets no deadline, so the sink should set its
    /// own. A panic counts as a failed attempt. The future is dropped only if the engine stops.
    fn write(&self, key: &K, value: &V) -> impl Future<Output = Outcome> + Send;
}

/// What came of one [`Sink::write`].
#[derive(Debug)]
#[must_use]
pub struct Outcome {
    pub(super) verdict: Verdict,
    /// Whether the sink made a request.
    pub(super) requested: bool,
    /// The level that was given to [`Outcome::and_touch`], at which the key is queued again.
    pub(super) again: Option<Level>,
    /// The wait that was given to `Outcome::again_after`.
    pub(super) again_after: Option<Duration>,
    /// The least time that the retry must wait. Zero if the sink asked for no wait.
    pub(super) not_before: Duration,
}

#[derive(Debug)]
pub(super) enum Verdict {
    Stored,
    /// The key was queued by a touch, but had no value to write. The result of its last write
    /// stands.
    AsBefore,
    Refused(Cause),
    Gone {
        cause: Cause,
        /// Whether the value was stored before the destination went away.
        stored: bool,
    },
    Failed(FailureKind, Cause),
    /// The sink wants to be called again for this value, at the latest after this time.
    Deferred(Duration),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum FailureKind {
    Plain,
    /// The destination said to slow down, as an HTTP server does with 429.
    Throttled,
    Panicked,
}

impl Outcome {
    pub(super) fn of(verdict: Verdict) -> Self {
        Self {
            verdict,
            requested: true,
            again: None,
            again_after: None,
            not_before: Duration::ZERO,
        }
    }

    pub(super) fn panicked() -> Self {
        Self::of(Verdict::Failed(FailureKind::Panicked, Arc::new(Panicked)))
    }

    /// The value is stored.
    pub fn stored() -> Self {
        Self::of(Verdict::Stored)
    }

    /// The destination does not accept the value. The tickets that wait for the value fail. The
    /// value is not retried unless you [ask](Self::again_after) for that.
    pub fn refused(cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self::of(Verdict::Refused(cause.into().into()))
    }

    /// The destination no longer exists. The key is removed, and its tickets fail.
    pub fn gone(cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        let cause = cause.into().into();
        Self::of(Verdict::Gone { cause, stored: false })
    }

    /// As [`gone`](Self::gone), but the value was stored first, so its tickets succeed.
    pub fn stored_and_gone(cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        let cause = cause.into().into();
        Self::of(Verdict::Gone { cause, stored: true })
    }

    /// The attempt failed. The key is retried for ever with its newest value, after a jittered
    /// wait that doubles from 0.2 s to 5 s.
    ///
    /// A retry is as urgent as the change that it writes, unless retries keep failing. Retries then
    /// get only one request in eight while other work waits.
    ///
    /// A retry is also paid for from the retry budget of the key's group, which successes refill. A
    /// group that has spent that budget gets a retry every 1 to 2 s. All such groups together get a
    /// tenth of the request budget.
    pub fn failed(cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self::of(Verdict::Failed(FailureKind::Plain, cause.into().into()))
    }

    /// As [`failed`](Self::failed), but the destination is overloaded, and asks for a `pause`.
    ///
    /// The pause applies to all keys of the same [scope](super::Handle::set_flow) and group, such
    /// as the pods of one namespace on one node. Afterwards the scope is allowed half as many
    /// writes in flight, until successes raise that limit again.
    ///
    /// If throttled keys are stored on their retries, the destination is taken to be full. A
    /// throttled key then keeps its level, and its retry costs its group nothing. If the retries
    /// are throttled too, it may be that only those keys are throttled. A retry that is throttled
    /// then pauses only its own key, and new changes may go during a repeated pause, until one of
    /// them is throttled too.
    pub fn throttled(pause: Duration, cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self::of(Verdict::Failed(FailureKind::Throttled, cause.into().into())).not_before(pause)
    }

    /// Makes the retry of a failed attempt wait at least this long. A wait of more than five
    /// minutes is cut to five minutes.
    pub fn not_before(mut self, wait: Duration) -> Self {
        self.not_before = wait;
        self
    }

    /// Has the key written again after `wait`, as by a [touch](super::Handle::touch), unless it has
    /// been written again by then. The key then waits behind the other Normal keys. This applies
    /// only to a value that is stored or refused.
    pub fn again_after(mut self, wait: Duration) -> Self {
        self.again_after = Some(wait);
        self
    }

    /// The value is not written yet. The sink is called again after `wait`, or at the key's next
    /// publish or touch if that comes first. The key keeps its level. A `wait` of [`Duration::MAX`]
    /// sets no timer.
    pub fn deferred(wait: Duration) -> Self {
        Self::of(Verdict::Deferred(wait))
    }

    /// Also queues the key again at `level`, as a [touch](super::Handle::touch) does. Use this when
    /// the write has shown that there is more to do.
    pub fn and_touch(mut self, level: Level) -> Self {
        self.again = Some(level);
        self
    }

    /// Says that the sink made no request. The attempt's token returns to the request budget, and
    /// the key does not rank lower for having been served.
    pub fn without_request(mut self) -> Self {
        self.requested = false;
        self
    }
}
