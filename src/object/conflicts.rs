//! Writes carry the version that they were computed from, and fail if the object has moved on.
//! This counts such failures in a row, and escalates: wait for the watch, guard the write by the
//! status alone, read the object, and at last back off.

use crate::api::Guard;

const BEFORE_PATCH: u32 = 2;
const BEFORE_BACKOFF: u32 = 8;

/// Where to get the version for the next try.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum AfterConflict {
    AwaitWatch,
    /// A patch that does not name the version needs no newer one.
    Patch,
    /// The watch is evidently behind.
    Read,
}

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

    /// Whether to stop guarding by the version, which any edit of the metadata moves.
    pub(crate) fn call_for_a_looser_guard(&self) -> bool {
        self.0 >= BEFORE_PATCH
    }

    /// If the test of the status keeps failing, one of the version alternates with it: something
    /// between us and the server may be re-encoding the JSON.
    pub(crate) fn patch_guard(&self) -> Guard {
        match self.0 > BEFORE_PATCH + 1 && self.0.is_multiple_of(2) {
            true => Guard::Version,
            false => Guard::Status,
        }
    }

    /// Whether the object should back off, like one whose writes fail.
    pub(crate) fn call_for_a_backoff(&self) -> bool {
        self.0 >= BEFORE_BACKOFF
    }
}
