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
    /// What a key's wait after a failure doubles up to.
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
    /// The request budget of all shards together. Default: 50 a second, with bursts of 100.
    pub fn budget(mut self, budget: Budget) -> Self {
        self.budget = budget;
        self
    }

    /// The cap on writes in flight, across shards. Default: 64.
    ///
    /// One [flow](super::Handle::set_flow) may use two thirds of the cap, so that there is room
    /// for others if its writes hang. Each [`Group`](super::Group) may have one more write in flight,
    /// beyond the cap.
    pub fn max_in_flight(mut self, writes: usize) -> Self {
        self.max_in_flight = writes;
        self
    }

    /// The number of tasks that run writes. Default: one for each runtime worker, up to 4.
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
    /// Whether it may have one write in flight beyond the engine's cap.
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

    /// The group's own cap on writes in flight, within the engine's. Default: none.
    pub fn max_in_flight(mut self, writes: usize) -> Self {
        self.max_in_flight = writes;
        self
    }

    /// How long a change below [`Level::Critical`](crate::Level::Critical) waits, so that later changes
    /// can share its write. It counts from the key's oldest change that is not stored. Default: zero.
    ///
    /// A critical change, a [`Ticket`](super::Ticket) that is awaited, and a flush end the wait.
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
