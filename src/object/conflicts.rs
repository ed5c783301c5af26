//! What to do when writes keep finding that another client has changed the object.
//!
//! A write names the `resourceVersion` that it was made from, and gets a conflict if the object has
//! changed since. After the first conflict in a row, we wait for the watch to show the new version.
//! After the second, we send a JSON patch that tests only our own fields. From the third on we also
//! read the object, and from the eighth on we back off.

use crate::api::Guard;

/// After this many conflicts in a row, writes become JSON patches.
const BEFORE_PATCH: u32 = 2;
/// Once there are this many conflicts in a row, each conflict is followed by a backoff.
const BEFORE_BACKOFF: u32 = 8;

/// What to do before the next write.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum AfterConflict {
    /// Wait for the watch to show a newer version.
    AwaitWatch,
    /// Write again at once. The next write is a JSON patch that tests our fields and not the
    /// `resourceVersion`, so it needs no newer version.
    Patch,
    /// Read the object, since the watch seems to be behind.
    Read,
}

/// The number of conflicts in a row.
#[derive(Default)]
pub(crate) struct Conflicts(u32);

impl Conflicts {
    pub(crate) fn add(&mut self) -> AfterConflict {
        self.0 = self.0.saturating_add(1);
        match self.0 {
            ..BEFORE_PATCH => AfterConflict::AwaitWatch,
            BEFORE_PATCH => AfterConflict::Patch,
            _ => AfterConflict::Read,
        }
    }

    /// Whether to stop naming the `resourceVersion`, which changes with any edit of the object.
    pub(crate) fn call_for_a_looser_guard(&self) -> bool {
        self.0 >= BEFORE_PATCH
    }

    /// What the JSON patch tests. If tests of the status keep failing, every second patch tests the
    /// `resourceVersion` instead. Behind a proxy that re-encodes JSON, a test of the status would
    /// fail for ever.
    pub(crate) fn patch_guard(&self) -> Guard {
        if self.0 > BEFORE_PATCH + 1 && self.0.is_multiple_of(2) {
            Guard::Version
        } else {
            Guard::Status
        }
    }

    /// Whether the next attempt should wait for a backoff, as it does after a failed write.
    pub(crate) fn call_for_a_backoff(&self) -> bool {
        self.0 >= BEFORE_BACKOFF
    }
}
