//! What pods, Nodes and Events share, whatever their kind.
//!
//! Only `context`, `clock` and `lane` have a lock or a clock. In the other files, a time is a
//! `Duration` since the writer started.
//!
//! | File | Its job |
//! |---|---|
//! | `context`, `clock` | One node's name, client and health; the writer's time |
//! | `lane` | The schedulers of the requests for Nodes and lists, and for Events |
//! | `requests` | Counts requests by how they ended |
//! | `server_copy` | The newest version known to be stored, and when to read the object again |
//! | `conflicts` | What to do when writes keep finding the object changed |
//! | `unanswered` | Whether a write whose answer never came may have been stored |
//! | `refusals` | The writes that the server would not take, and when to try them again |
//! | `repairs` | Limits how often we undo another client's changes to our fields |

mod clock;
mod conflicts;
mod context;
mod lane;
mod refusals;
mod repairs;
mod requests;
mod server_copy;
mod unanswered;

pub(crate) use clock::{Clock, LastTime, Stamp, WallClock};
pub(crate) use conflicts::{AfterConflict, Conflicts};
pub(crate) use context::{NodeContext, NodeSource};
pub(crate) use lane::{
    Lane, LaneGroup, LazyGroup, ListQueue, ObjectSlot, ObjectTicket, Syncable, start_lane,
};
pub(crate) use refusals::{Denials, Grounds, Refusals};
pub(crate) use repairs::Repairs;
pub use requests::Requests;
pub(crate) use server_copy::{Freshness, Moment, Origin, ServerCopy};
pub(crate) use unanswered::Unanswered;
