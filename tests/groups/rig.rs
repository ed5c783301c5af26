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

/// The value of a key, which tells the destination how to answer its write.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Answer {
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
    /// If this is set, every write gets this answer, whatever its value asks for.
    pub(crate) answer_to_all: Arc<Mutex<Option<Answer>>>,
    log: Arc<Mutex<Vec<Key>>>,
    half_done: Arc<Mutex<std::collections::HashSet<Key>>>,
}

impl Sink<Key, Answer> for Destination {
    async fn write(&self, key: &Key, answer: &Answer) -> Outcome {
        self.log.lock().unwrap().push(*key);
        let answer = self.answer_to_all.lock().unwrap().unwrap_or(*answer);
        let time = match answer {
            Answer::Hangs => MINUTE,
            Answer::Slow => 3 * SECOND,
            _ => ROUND_TRIP,
        };
        sleep(time).await;
        match answer {
            Answer::TwoSteps if self.half_done.lock().unwrap().insert(*key) => {
                Outcome::deferred(Duration::ZERO)
            }
            Answer::Stored | Answer::Slow | Answer::TwoSteps => Outcome::stored(),
            Answer::Failed | Answer::Hangs => Outcome::failed("down"),
            Answer::Throttled => Outcome::throttled(PAUSE, "busy"),
        }
    }
}

pub(crate) struct Rig {
    pub(crate) engine: Engine<Key, Answer>,
    pub(crate) groups: Vec<Group<Key, Answer>>,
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

    pub(crate) fn publish(&self, key: Key, answer: Answer) -> Handle<Key, Answer> {
        let handle = self.groups[key.0].register(key, Placement::default()).unwrap();
        handle.publish(answer, Level::Critical).unwrap();
        handle
    }

    /// As `wait_of`, after moving the key to a flow of its own in `scope`.
    pub(crate) async fn wait_of_another_flow(&self, key: Key, scope: usize) -> Duration {
        self.groups[key.0].register(key, Placement::default()).unwrap().set_flow(scope, key);
        self.wait_of(key).await
    }

    pub(crate) fn publish_many(&self, group: usize, keys: usize, answer: Answer) {
        for key in 0..keys {
            self.publish((group, key), answer);
        }
    }

    /// Publishes a value that the destination will store, and returns how long that takes.
    pub(crate) async fn wait_of(&self, key: Key) -> Duration {
        let (began, handle) = (Instant::now(), self.publish(key, Answer::Stored));
        handle.ticket(handle.version()).await.unwrap();
        began.elapsed()
    }

    pub(crate) fn take_log(&self) -> Vec<Key> {
        std::mem::take(&mut self.destination.log.lock().unwrap())
    }
}
