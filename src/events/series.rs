//! A series is one Event on the server, in which repeats are counted. This file decides which
//! request the series needs next.

use crate::Obstacle;
use crate::api::{ApiError, Verb};

/// A write is given up after this many tries. With the backoff between them, they take two minutes
/// or more. client-go gives a write up after two minutes too.
const MAX_TRIES: u8 = 36;

#[derive(Debug, Default)]
pub(super) struct Series {
    /// How many times the Event was recorded, including the repeats that were spam.
    count: i32,
    /// Whether a write is due. The write sends `count` as it is when the request is made.
    is_waiting: bool,
    /// Whether the server has the Event, as far as we know.
    exists: bool,
    /// How many requests the present write has taken so far.
    tries: u8,
}

/// What came of a request.
#[derive(Debug)]
pub(super) enum WriteResult {
    /// The server has the count that was sent.
    Stored,
    /// A create found that the Event exists, or a patch found that it is gone. So the next request
    /// uses the other verb.
    NeedsOtherVerb,
    /// The write failed, and is to be tried again.
    Failed(Obstacle),
    GivenUp(Obstacle),
}

impl Series {
    pub(super) fn is_waiting(&self) -> bool {
        self.is_waiting
    }

    /// Counts one more occurrence of the Event. A write becomes due if `passes` is true, which
    /// means that this occurrence is not spam.
    pub(super) fn record(&mut self, passes: bool) {
        self.count = self.count.saturating_add(1);
        self.is_waiting |= passes;
    }

    /// The verb and the count to send, if a write is due.
    pub(super) fn next_request(&mut self) -> Option<(Verb, i32)> {
        let verb = if self.exists { Verb::MergePatch } else { Verb::Create };
        std::mem::take(&mut self.is_waiting).then_some((verb, self.count))
    }

    pub(super) fn answered(&mut self, answer: Result<(), ApiError>) -> WriteResult {
        self.tries += 1;
        let result = match answer {
            Ok(()) => {
                self.exists = true;
                WriteResult::Stored
            }
            Err(error) if self.tries >= MAX_TRIES => WriteResult::GivenUp(error.into_obstacle()),
            // A conflict means that an earlier create worked although its answer was lost. `Gone`
            // means that the Event has expired on the server.
            Err(error @ (ApiError::Conflict | ApiError::Gone)) => {
                self.exists = error == ApiError::Conflict;
                WriteResult::NeedsOtherVerb
            }
            Err(error) => match error.into_obstacle() {
                temporary @ (Obstacle::Unavailable { .. } | Obstacle::Throttled { .. }) => {
                    WriteResult::Failed(temporary)
                }
                lasting => WriteResult::GivenUp(lasting),
            },
        };
        match result {
            WriteResult::Stored | WriteResult::GivenUp(_) => self.tries = 0,
            WriteResult::NeedsOtherVerb | WriteResult::Failed(_) => self.is_waiting = true,
        }
        result
    }

    /// Cancels the write that is due.
    pub(super) fn abandon(&mut self) {
        (self.tries, self.is_waiting) = (0, false);
    }
}
