//! The part of the writer's configuration that is about pods, and the agent's code that it names.

use super::event::Event;
use super::machine::{WriteOptions, WriteStrategy};
use super::model::{Change, Ownership, whole_seconds};
use crate::Level;
use k8s_openapi::jiff::Timestamp;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

type Classifier = dyn Fn(&Change<'_>) -> Level + Send + Sync;
type OnEvent = dyn Fn(Event) + Send + Sync;

/// `Config` documents each.
#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) options: WriteOptions,
    pub(crate) acknowledge_after: Duration,
    pub(crate) suppress_unchanged: bool,
    pub(crate) classifier: Option<Arc<Classifier>>,
    pub(crate) clock: Option<Arc<dyn Fn() -> SystemTime + Send + Sync>>,
    pub(crate) on_event: Option<Arc<OnEvent>>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            options: WriteOptions {
                ownership: Ownership::default(),
                strategy: WriteStrategy::default(),
                guard_writes: true,
                delete_finished: true,
            },
            acknowledge_after: Duration::from_millis(200),
            suppress_unchanged: true,
            classifier: None,
            clock: None,
            on_event: None,
        }
    }
}

impl Settings {
    /// In whole seconds.
    pub(crate) fn now(&self) -> Timestamp {
        whole_seconds(self.exact_time())
    }

    pub(crate) fn exact_time(&self) -> Timestamp {
        let theirs = self.clock.as_ref().and_then(|clock| contained(|| clock()));
        storable(theirs.unwrap_or_else(SystemTime::now))
    }

    pub(crate) fn classify(&self, change: &Change<'_>) -> Level {
        let theirs = self.classifier.as_ref().and_then(|classify| contained(|| classify(change)));
        theirs.unwrap_or_else(|| change.default_level())
    }

    pub(crate) fn notify(&self, event: Event) {
        if let Some(callback) = &self.on_event {
            contained(|| callback(event));
        }
    }
}

fn storable(time: SystemTime) -> Timestamp {
    time.max(SystemTime::UNIX_EPOCH).try_into().unwrap_or(Timestamp::MAX)
}

/// Runs a caller's code, whose panic the panic hook has already reported.
fn contained<T>(call: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(call)).ok()
}
