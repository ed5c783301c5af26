//! Events of the core API, which a node's identity may write.
//!
//! | File | Its job | A lock or I/O |
//! |---|---|---|
//! | `history` | Tells a repeat from a new Event, and limits spam | no |
//! | `series` | The next request for one Event | no |
//! | `body` | Names, text and bodies | no |
//! | `driver` | Records and sends | yes |
//! | `outbox` | Queues each Event in the engine | yes |

mod body;
mod driver;
mod history;
mod outbox;
mod series;
mod stats;

pub use body::EventType;
pub(crate) use body::Subject;
pub(crate) use driver::Journal;
pub(crate) use outbox::Outbox;
pub use stats::EventStats;
