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
    pub(super) max_background_waiting: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            budget: Budget::default(),
            max_in_flight: 64,
            shards: None,
            max_background_waiting: 4096,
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
    /// One [flow](super::Handle::set_flow) may hold two thirds of these places, so that writes
    /// that hang leave room. Each [`Group`](super::Group) has one more place of its own, and the
    /// [background](GroupConfig::background) groups share a quarter as many again.
    pub fn max_in_flight(mut self, writes: usize) -> Self {
        self.max_in_flight = writes;
        self
    }

    /// The number of tasks that run writes. Default: one for each runtime worker, up to 4.
    pub fn shards(mut self, shards: usize) -> Self {
        self.shards = Some(shards);
        self
    }

    /// How many [background](GroupConfig::background) keys may be unwritten. Past that, the one that
    /// has waited longest is removed, with [`Error::Dropped`](super::Error::Dropped). Default: 4096.
    pub fn max_background_waiting(mut self, keys: usize) -> Self {
        self.max_background_waiting = keys;
        self
    }

    pub(super) fn validate(&self) -> Result<(), ConfigError> {
        self.budget.validate()?;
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
    pub(super) has_own_place: bool,
    pub(super) has_one_key: bool,
    pub(super) is_background: bool,
    pub(super) linger: Duration,
}

impl GroupConfig {
    /// `name` is for the log, and need not be unique.
    pub fn named(name: &str) -> Self {
        Self {
            name: name.into(),
            max_in_flight: usize::MAX,
            has_own_place: true,
            has_one_key: false,
            is_background: false,
            linger: Duration::ZERO,
        }
    }

    /// The group's own cap on writes in flight, within the engine's. Default: none.
    pub fn max_in_flight(mut self, writes: usize) -> Self {
        self.max_in_flight = writes;
        self
    }

    /// Puts the group's keys below every [`Level`](crate::Level), for work that may be lost.
    ///
    /// They get only the part of the budget that nothing else wants, and take none of the other
    /// keys' places in flight. If [too many](Config::max_background_waiting) wait, the oldest go.
    pub fn background(mut self) -> Self {
        self.is_background = true;
        self.without_own_place()
    }

    /// Has a change below [`Level::Critical`](crate::Level::Critical) wait for later ones to share
    /// its write, for this long from the key's oldest change that is not stored. Default: zero.
    ///
    /// A critical change, a [`Ticket`](super::Ticket) that is awaited, and a flush end the wait.
    pub fn linger(mut self, time: Duration) -> Self {
        self.linger = time;
        self
    }

    /// For a group of one key. Its retries may take its own place, and go first when retries are scarce.
    #[allow(dead_code, reason = "only a Node needs it, and the engine is also built alone")]
    pub(crate) fn of_one_key(mut self) -> Self {
        self.has_one_key = true;
        self
    }

    /// Keeps all of the group's writes within the engine's cap.
    pub(crate) fn without_own_place(mut self) -> Self {
        self.has_own_place = false;
        self
    }

    pub(super) fn validate(&self) -> Result<(), ConfigError> {
        ConfigError::check(self.max_in_flight > 0, "max_in_flight", "at least 1")
    }
}
