//! The crate's own engine, compiled without its tasks and timers. The module `shards` takes their
//! place.

#[path = "../../src/engine/backoff.rs"]
mod backoff;
#[path = "../../src/engine/budget.rs"]
mod budget;
#[path = "../../src/engine/config.rs"]
mod config;
#[path = "../../src/engine/config_error.rs"]
mod config_error;
#[path = "../../src/engine/dispatch.rs"]
mod dispatch;
#[path = "../../src/engine/error.rs"]
mod error;
#[path = "../../src/engine/key.rs"]
mod key;
#[path = "../../src/engine/permit.rs"]
mod permit;
#[path = "../../src/engine/progress.rs"]
mod progress;
#[path = "../../src/engine/schedule/mod.rs"]
#[allow(unused_imports, reason = "only the engine's `Handle`, which is not here, names flows")]
mod schedule;
#[path = "../../src/engine/sink.rs"]
mod sink;
#[path = "../../src/engine/stats.rs"]
mod stats;
#[path = "../../src/engine/ticket.rs"]
mod ticket;

// These models are inside `engine`, because the types that they drive are private to it.
mod hand_offs;
mod lingering;
mod shards;
mod tickets;
mod writes;

use backoff::backoff;
use budget::Budget;
use config::{Config, GroupConfig};
use config_error::ConfigError;
use error::{Cause, Error};
use key::{Claim, Key, Slot};
use sink::Outcome;
use stats::{ByLevel, Delay, Histogram, Stats};
use ticket::Ticket;

mod runtime {
    /// Time stands still, so no timer can hide a lost wake-up.
    pub(super) struct Stopwatch;

    impl Stopwatch {
        pub(super) fn start() -> Self {
            Self
        }

        pub(super) fn now(&self) -> std::time::Duration {
            std::time::Duration::ZERO
        }
    }
}
