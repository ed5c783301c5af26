//! One Event on the server, in which repeats are counted, and what to send for it next.

use crate::Obstacle;
use crate::api::{ApiError, Verb};

/// With the engine's backoff, this many tries take two minutes or more. client-go gives a write up
/// after two minutes too.
const MAX_TRIES: u8 = 36;

#[derive(Debug, Default)]
pub(super) struct Series {
    /// How often it was recorded.
    count: i32,
    /// Whether a write is due. It will send the count as it is by then.
    is_waiting: bool,
    /// Whether the server has the Event, as far as we know.
    exists: bool,
    tries: u8,
}

/// What came of a request.
#[derive(Debug)]
pub(super) enum WriteResult {
    /// The server has the count that was sent.
    Stored,
    /// A create found the Event there, or a patch found it gone.
    NeedsOtherVerb,
    Failed(Obstacle),
    GivenUp(Obstacle),
}

impl Series {
    pub(super) fn is_waiting(&self) -> bool {
        self.is_waiting
    }

    /// Counts one more, which is to be written if it `passes` the limit on spam.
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
            // A create whose answer was lost had worked, or the Event has expired.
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

    /// The write that was due will not be made.
    pub(super) fn abandon(&mut self) {
        (self.tries, self.is_waiting) = (0, false);
    }
}
