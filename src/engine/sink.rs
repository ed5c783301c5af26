//! What the engine writes to, and the outcomes of a write.

use super::Cause;
use super::error::Panicked;
use crate::Level;
use std::{error::Error, sync::Arc, time::Duration};

/// The destination of an [`Engine`](super::Engine)'s values.
pub trait Sink<K, V>: Send + Sync + 'static {
    /// Makes at most one request to store `value`, the key's latest.
    ///
    /// Calls for one key never overlap. The engine sets no deadline, so the sink should. A panic
    /// counts as a failed attempt. The future is dropped only if the engine stops.
    fn write(&self, key: &K, value: &V) -> impl Future<Output = Outcome> + Send;
}

/// What came of one [`Sink::write`].
#[derive(Debug)]
#[must_use]
pub struct Outcome {
    pub(super) verdict: Verdict,
    /// Whether the sink made a request.
    pub(super) requested: bool,
    /// The level of [`Outcome::and_touch`].
    pub(super) again: Option<Level>,
    pub(super) again_after: Option<Duration>,
    pub(super) not_before: Duration,
}

#[derive(Debug)]
pub(super) enum Verdict {
    Stored,
    /// The key was touched, but had no value to write. The result of its last write stands.
    AsBefore,
    Refused(Cause),
    Gone {
        cause: Cause,
        stored: bool,
    },
    Failed(FailureKind, Cause),
    Deferred(Duration),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum FailureKind {
    Plain,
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

    /// The value is not accepted. Its tickets fail, and it is not retried unless you [ask](Self::again_after).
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
    /// A retry keeps its level, unless retries keep failing. They then get one request in eight while
    /// other work waits.
    ///
    /// A retry also spends from its group's budget, which successes fill. With none left, a group
    /// gets a retry every 1 to 2 s, and all such groups together a tenth of the request budget.
    pub fn failed(cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self::of(Verdict::Failed(FailureKind::Plain, cause.into().into()))
    }

    /// As [`failed`](Self::failed), but the destination is overloaded, and asks for a `pause`.
    ///
    /// The pause holds for the key's [scope](super::Handle::set_flow) within its group. The scope may
    /// then have half as many writes in flight, until successes raise that again.
    ///
    /// If throttled keys are stored on their retries, the destination is taken to be full. A throttled
    /// key then keeps its level, and its retry costs its group nothing. If they are not, it may be
    /// that only those keys are throttled. A retry that is throttled then pauses only its own key, and
    /// new changes may go during a repeated pause, until one of them is throttled too.
    pub fn throttled(pause: Duration, cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self::of(Verdict::Failed(FailureKind::Throttled, cause.into().into())).not_before(pause)
    }

    /// For a failed attempt: the key's retry waits at least this long, up to five minutes.
    pub fn not_before(mut self, wait: Duration) -> Self {
        self.not_before = wait;
        self
    }

    /// For a value that is stored or refused: the key is [touched](super::Handle::touch) after
    /// `wait`, unless it has been written again by then. It then waits behind the other Normal keys.
    pub fn again_after(mut self, wait: Duration) -> Self {
        self.again_after = Some(wait);
        self
    }

    /// The sink is to be called again for this value, after `wait` or at the key's next publish or touch. The key
    /// keeps its level. [`Duration::MAX`] sets no timer.
    pub fn deferred(wait: Duration) -> Self {
        Self::of(Verdict::Deferred(wait))
    }

    /// Also [touches](super::Handle::touch) the key at `level`, for work that the write turned up.
    pub fn and_touch(mut self, level: Level) -> Self {
        self.again = Some(level);
        self
    }

    /// No request was made: its token returns to the budget, and the key does not rank
    /// lower for having been served.
    pub fn without_request(mut self) -> Self {
        self.requested = false;
        self
    }
}
