//! A sharded writer for any key, value and async [`Sink`]: the latest value of each key is
//! written, most urgent first, within one budget, and never twice at once.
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
//! Publishing takes no lock. Registering, removing, flushing and reading statistics take locks
//! that the shards hold only between writes. Keys and values may be dropped under those locks, so
//! their `Drop` must not call the engine.

mod arbiter;
mod brake;
mod budget;
mod config;
mod core;
mod error;
mod facade;
mod handle;
mod progress;
mod runtime;
mod schedule;
mod shard;
mod sink;
mod stats;

pub use crate::coalesce::Placement;
pub(crate) use brake::backoff;
pub use budget::Budget;
pub use config::{Config, ConfigError};
pub use error::{Cause, Error};
pub use facade::{Engine, Unconfirmed};
pub use handle::{Handle, Ticket};
pub use sink::{Outcome, Sink};
pub use stats::{ByLevel, Histogram, Stats};

/// What identifies a value's destination.
pub trait Key: Clone + Eq + std::hash::Hash + Send + Sync + 'static {}

impl<K: Clone + Eq + std::hash::Hash + Send + Sync + 'static> Key for K {}

type Slot<K, V, C> = crate::coalesce::Slot<V, progress::Keyed<K>, C>;
type Claim<K, V, C> = crate::coalesce::Claim<V, progress::Keyed<K>, C>;
