//! One Event on the server, in which repeats are counted, and what to send for it next.

use crate::Obstacle;
use crate::api::{ApiError, Verb};

/// At the engine's pace these take two minutes, which is when client-go gives a write up too.
const MAX_TRIES: u8 = 36;

#[derive(Debug, Default)]
pub(super) struct Series {
    /// How often it was recorded.
    count: i32,
    /// Whether a write is due that will take the count as it then is.
    is_waiting: bool,
    exists: bool,
    tries: u8,
}

/// What came of a request.
#[derive(Debug)]
pub(super) enum Progress {
    /// The server has the count that was sent.
    Stored,
    /// It takes the other verb.
    Again,
    Failed(Obstacle),
    GivenUp(Obstacle),
}

impl Series {
    pub(super) fn is_waiting(&self) -> bool {
        self.is_waiting
    }

    /// Counts one more, which is to be written if it `passes`.
    pub(super) fn record(&mut self, passes: bool) {
        self.count = self.count.saturating_add(1);
        self.is_waiting |= passes;
    }

    /// The verb and the count to send, if a write is due.
    pub(super) fn next_request(&mut self) -> Option<(Verb, i32)> {
        let verb = if self.exists { Verb::MergePatch } else { Verb::Create };
        std::mem::take(&mut self.is_waiting).then_some((verb, self.count))
    }

    pub(super) fn answered(&mut self, answer: Result<(), ApiError>) -> Progress {
        self.tries += 1;
        let progress = match answer {
            Ok(()) => {
                self.exists = true;
                Progress::Stored
            }
            Err(fault) if self.tries >= MAX_TRIES => Progress::GivenUp(fault.into_obstacle()),
            // A create whose answer was lost had worked, or the Event has expired.
            Err(fault @ (ApiError::Conflict | ApiError::Gone)) => {
                self.exists = fault == ApiError::Conflict;
                Progress::Again
            }
            Err(fault) => match fault.into_obstacle() {
                passing @ (Obstacle::Unavailable { .. } | Obstacle::Throttled { .. }) => {
                    Progress::Failed(passing)
                }
                lasting => Progress::GivenUp(lasting),
            },
        };
        match progress {
            Progress::Stored | Progress::GivenUp(_) => self.tries = 0,
            Progress::Again | Progress::Failed(_) => self.is_waiting = true,
        }
        progress
    }

    /// The write that was due will not be made.
    pub(super) fn abandon(&mut self) {
        (self.tries, self.is_waiting) = (0, false);
    }
}
