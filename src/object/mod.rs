//! What every object that is both watched and written needs, whatever its kind.
//!
//! Nothing here has a lock, a clock or any I/O. A time is a `Duration` since some fixed start.
//!
//! | File | Its job |
//! |---|---|
//! | `server_copy` | The newest version known to be stored, and when to read another |
//! | `conflicts` | What to do when writes keep finding the object changed |
//! | `unanswered` | Whether a write whose answer never came may have been stored |
//! | `refusals` | The writes that the server would not take, and when to try them again |
//! | `repairs` | The back-off of repairs that another client keeps undoing |

mod conflicts;
mod refusals;
mod repairs;
mod server_copy;
mod unanswered;

pub(crate) use conflicts::{AfterConflict, Conflicts};
pub(crate) use refusals::{Denials, Grounds, Refusals};
pub(crate) use repairs::Repairs;
pub(crate) use server_copy::{Freshness, Moment, Origin, ServerCopy};
pub(crate) use unanswered::Unanswered;
