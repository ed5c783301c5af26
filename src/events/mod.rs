//! Records and writes Kubernetes Events. They are the Events of the core API, because a node's
//! credentials are allowed to write those.
//!
//! | File | Its job | A lock or I/O |
//! |---|---|---|
//! | `body` | An Event's name and text, and the bodies of its requests | no |
//! | `correlator` | Tells a repeat from a new Event, and limits spam | no |
//! | `series` | The next request for one Event | no |
//! | `backlog` | Which Event to drop when too many wait | no |
//! | `recorder` | Records Events, queues them in the engine for Events, and sends them | yes |
//! | `outbox` | Holds one node's recorder, which is created at the node's first Event | yes |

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
