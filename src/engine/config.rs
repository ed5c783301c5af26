use super::{Budget, ConfigError};
use std::{sync::Arc, time::Duration};

const MAX_SHARDS: usize = 256;

/// How an [`Engine`](super::Engine) paces its writes.
#[derive(Clone, Debug)]
#[must_use]
pub struct Config {
    pub(super) budget: Budget,
    pub(super) max_in_flight: usize,
    pub(super) shards: Option<usize>,
    /// The upper limit of a key's exponential backoff.
    pub(crate) longest_backoff: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            budget: Budget::default(),
            max_in_flight: 64,
            shards: None,
            longest_backoff: Duration::from_secs(5),
        }
    }
}

impl Config {
    /// The rate limit for all of the engine's requests. Default: 50 a second, with bursts of 100.
    pub fn budget(mut self, budget: Budget) -> Self {
        self.budget = budget;
        self
    }

    /// The cap on writes in flight, for the whole engine. Default: 64.
    ///
    /// A [flow](super::Handle::set_flow) is a set of keys whose writes are likely to hang together,
    /// such as one workload's pods. One flow may use only two thirds of the cap, so that there is
    /// room for other flows if its writes hang. Keys whose flow is never set all count as one flow,
    /// so by default they can have 42 writes in flight.
    ///
    /// Each [`Group`](super::Group) may have one more write in flight, beyond the cap.
    pub fn max_in_flight(mut self, writes: usize) -> Self {
        self.max_in_flight = writes;
        self
    }

    /// The number of shards, which are the tasks that run writes. Default: one for each runtime
    /// worker, up to 4.
    pub fn shards(mut self, shards: usize) -> Self {
        self.shards = Some(shards);
        self
    }

    pub(super) fn validate(&self) -> Result<(), ConfigError> {
        self.budget.validate("budget")?;
        ConfigError::check(self.max_in_flight > 0, "max_in_flight", "at least 1")?;
        let shards_fit = self.shards.is_none_or(|n| (1..=MAX_SHARDS).contains(&n));
        ConfigError::check(shards_fit, "shards", "from 1 to 256")
    }
}

/// The settings of a [`Group`](super::Group).
#[derive(Clone, Debug)]
#[must_use]
pub struct GroupConfig {
    pub(super) name: Arc<str>,
    pub(super) max_in_flight: usize,
    /// Whether the group may have one write in flight beyond the engine's cap.
    pub(super) has_reserve: bool,
    pub(super) linger: Duration,
}

impl GroupConfig {
    /// `name` is for the log, and need not be unique.
    pub fn named(name: &str) -> Self {
        Self {
            name: name.into(),
            max_in_flight: usize::MAX,
            has_reserve: true,
            linger: Duration::ZERO,
        }
    }

    /// The group's own cap on writes in flight. The engine's cap applies as well. By default the
    /// group has no cap of its own.
    pub fn max_in_flight(mut self, writes: usize) -> Self {
        self.max_in_flight = writes;
        self
    }

    /// How long a change below [`Level::Critical`](crate::Level::Critical) waits, so that later
    /// changes can share its write. The wait starts at the key's oldest unwritten change. Default:
    /// zero.
    ///
    /// The wait ends early if a Critical change comes, if a [`Ticket`](super::Ticket) of the key is
    /// awaited, or if the key is flushed.
    pub fn linger(mut self, time: Duration) -> Self {
        self.linger = time;
        self
    }

    /// Keeps all of the group's writes within the engine's cap.
    pub(crate) fn without_reserve(mut self) -> Self {
        self.has_reserve = false;
        self
    }

    pub(super) fn validate(&self) -> Result<(), ConfigError> {
        ConfigError::check(self.max_in_flight > 0, "max_in_flight", "at least 1")
    }
}
