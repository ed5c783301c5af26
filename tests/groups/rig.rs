//! An engine with groups, on a destination whose answers a test chooses.

use podstatus::Level;
use podstatus::engine::{Config, Engine, Group, GroupConfig, Handle};
use podstatus::engine::{Outcome, Placement, Sink};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::time::{Instant, sleep};

pub(crate) const ROUND_TRIP: Duration = Duration::from_millis(50);
pub(crate) const SECOND: Duration = Duration::from_secs(1);
pub(crate) const PAUSE: Duration = Duration::from_secs(5);
pub(crate) const MINUTE: Duration = Duration::from_secs(60);

/// A group's number, and the key's number within it.
pub(crate) type Key = (usize, usize);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fate {
    Stored,
    Failed,
    Throttled,
    Hangs,
    /// Stored after three seconds.
    Slow,
    /// Stored by a second request, after the first was answered.
    TwoSteps,
}

#[derive(Clone, Default)]
pub(crate) struct Destination {
    /// The fate of every write, in place of the value's own.
    pub(crate) weather: Arc<Mutex<Option<Fate>>>,
    log: Arc<Mutex<Vec<Key>>>,
    half_done: Arc<Mutex<std::collections::HashSet<Key>>>,
}

impl Sink<Key, Fate> for Destination {
    async fn write(&self, key: &Key, fate: &Fate) -> Outcome {
        self.log.lock().unwrap().push(*key);
        let fate = self.weather.lock().unwrap().unwrap_or(*fate);
        let time = match fate {
            Fate::Hangs => MINUTE,
            Fate::Slow => 3 * SECOND,
            _ => ROUND_TRIP,
        };
        sleep(time).await;
        match fate {
            Fate::TwoSteps if self.half_done.lock().unwrap().insert(*key) => {
                Outcome::deferred(Duration::ZERO)
            }
            Fate::Stored | Fate::Slow | Fate::TwoSteps => Outcome::stored(),
            Fate::Failed | Fate::Hangs => Outcome::failed("down"),
            Fate::Throttled => Outcome::throttled(PAUSE, "busy"),
        }
    }
}

pub(crate) struct Rig {
    pub(crate) engine: Engine<Key, Fate>,
    pub(crate) groups: Vec<Group<Key, Fate>>,
    pub(crate) destination: Destination,
}

impl Rig {
    pub(crate) fn start(config: Config, groups: usize) -> Self {
        fastrand::seed(1);
        let destination = Destination::default();
        let engine = Engine::start(destination.clone(), config.shards(3)).unwrap();
        let add = |_| engine.add_group(GroupConfig::named("group")).unwrap();
        Self { groups: (0..groups).map(add).collect(), engine, destination }
    }

    pub(crate) fn publish(&self, key: Key, fate: Fate) -> Handle<Key, Fate> {
        let handle = self.groups[key.0].register(key, Placement::default()).unwrap();
        handle.publish(fate, Level::Critical).unwrap();
        handle
    }

    /// With a good value, in a flow of its own.
    pub(crate) async fn wait_of_another_flow(&self, key: Key, scope: usize) -> Duration {
        self.groups[key.0].register(key, Placement::default()).unwrap().set_flow(scope, key);
        self.wait_of(key).await
    }

    pub(crate) fn publish_many(&self, group: usize, keys: usize, fate: Fate) {
        for key in 0..keys {
            self.publish((group, key), fate);
        }
    }

    /// How long a good value takes to be stored.
    pub(crate) async fn wait_of(&self, key: Key) -> Duration {
        let (began, handle) = (Instant::now(), self.publish(key, Fate::Stored));
        handle.ticket(handle.version()).await.unwrap();
        began.elapsed()
    }

    pub(crate) fn take_log(&self) -> Vec<Key> {
        std::mem::take(&mut self.destination.log.lock().unwrap())
    }
}
