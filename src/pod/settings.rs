//! The part of the writer's configuration that is about pods, including the agent's callbacks.

use super::event::Event;
use super::model::{Change, StatusOwnership};
use super::sync::{WriteOptions, WriteStrategy};
use crate::{Level, catch_panic};
use std::sync::Arc;
use std::time::Duration;

type Classifier = dyn Fn(&Change<'_>) -> Level + Send + Sync;
type OnEvent = dyn Fn(Event) + Send + Sync;

/// The methods of `Config` that set these fields document them.
#[derive(Clone)]
pub(crate) struct PodSettings {
    pub(crate) options: WriteOptions,
    pub(crate) acknowledge_after: Duration,
    pub(crate) suppress_unchanged: bool,
    pub(crate) classifier: Option<Arc<Classifier>>,
    pub(crate) on_event: Option<Arc<OnEvent>>,
}

impl Default for PodSettings {
    fn default() -> Self {
        Self {
            options: WriteOptions {
                ownership: StatusOwnership::default(),
                strategy: WriteStrategy::default(),
                guard_writes: true,
                delete_finished: true,
            },
            acknowledge_after: Duration::from_secs(1),
            suppress_unchanged: true,
            classifier: None,
            on_event: None,
        }
    }
}

impl PodSettings {
    /// The priority of `change`. The default applies if the agent has no classifier, or if the
    /// classifier panics.
    pub(crate) fn classify(&self, change: &Change<'_>) -> Level {
        let theirs = self.classifier.as_ref().and_then(|classify| catch_panic(|| classify(change)));
        theirs.unwrap_or_else(|| change.default_level())
    }

    pub(crate) fn notify(&self, event: Event) {
        if let Some(callback) = &self.on_event {
            catch_panic(|| callback(event));
        }
    }
}
