//! A writer for any key, value and async [`Sink`]. It writes the latest value of each key, the most
//! urgent first, within one request budget. A key never has two writes in flight at once. The
//! writes run on a few tokio tasks, which are called *shards*.
//!
//! ```
//! use podstatus::Level;
//! use podstatus::engine::{Config, Engine, Outcome, Placement, Sink};
//! use std::time::Duration;
//!
//! struct Print;
//!
//! impl Sink<&'static str, u32> for Print {
//!     async fn write(&self, key: &&'static str, value: &u32) -> Outcome {
//!         println!("{key} = {value}");
//!         Outcome::stored()
//!     }
//! }
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let engine = Engine::start(Print, Config::default())?;
//! let fan = engine.register("fan", Placement::default())?;
//! let version = fan.publish(1200, Level::Normal)?;
//! fan.ticket(version).await?;
//! assert!(engine.shutdown(Duration::from_secs(5)).await.is_empty());
//! # Ok(())
//! # }
//! ```
//!
//! A key whose writes fail, hang or are throttled does not hold up the other keys. [`Outcome`] says
//! how each case is handled. If one fault would hit several keys together, tell the engine so with
//! [`Handle::set_flow`] and [`Group`]. Work that must never wait for other work belongs in an
//! engine of its own, with its own budget.
//!
//! Publishing does not take the engine's lock, though tokio can take a mutex when it wakes a shard.
//! Registering, removing, flushing and reading statistics do take the lock, which the shards hold
//! only between writes. Keys and values may be dropped under the lock, so their `Drop` must not
//! call the engine. A sink or a waker never runs under the lock.

mod backoff;
mod budget;
mod config;
mod config_error;
mod dispatch;
mod error;
mod flush;
mod group;
mod handle;
mod key;
mod owner;
mod permit;
mod progress;
mod runtime;
mod schedule;
mod shard;
mod sink;
mod stats;
mod ticket;

pub use crate::coalesce::Placement;
pub(crate) use backoff::backoff;
pub use budget::Budget;
pub use config::{Config, GroupConfig};
pub use config_error::ConfigError;
pub use error::{Cause, Error};
pub use flush::Unconfirmed;
pub use group::Group;
pub use handle::Handle;
pub use key::Key;
use key::{Claim, Slot};
pub use owner::Engine;
pub use sink::{Outcome, Sink};
pub use stats::{ByLevel, Delay, Histogram, Stats};
pub use ticket::Ticket;
