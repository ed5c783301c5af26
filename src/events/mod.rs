//! Events of the core API, which a node's identity may write.
//!
//! | File | Its job | A lock or I/O |
//! |---|---|---|
//! | `body` | Names, text and bodies | no |
//! | `correlator` | Tells a repeat from a new Event, and limits spam | no |
//! | `series` | The next request for one Event | no |
//! | `backlog` | Which Event to drop when too many wait | no |
//! | `recorder` | Records Events, queues them in the Events' lane, and sends them | yes |
//! | `outbox` | Holds one node's recorder, which it creates at the first Event | yes |

mod backlog;
mod body;
mod correlator;
mod outbox;
mod recorder;
mod series;
mod stats;

pub use body::EventType;
pub(crate) use body::{PodDetails, Subject};
pub(crate) use outbox::Outbox;
pub(crate) use recorder::{Journal, SharedBacklog};
pub use stats::EventStats;
