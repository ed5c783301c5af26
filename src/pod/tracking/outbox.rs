//! Queues a node's Events in the engine, below all else.

use super::{LazyGroup, Link, OtherSlot, Turn};
use crate::Level;
use crate::engine::{GroupConfig, Outcome};
use crate::events::{Delivery, EventStats, EventType, Journal, Recorder, Subject};
use futures_util::future::BoxFuture;
use std::sync::{Arc, OnceLock};

pub(crate) struct Outbox {
    pub(crate) group: LazyGroup,
    recorder: OnceLock<Arc<Recorder>>,
}

impl Outbox {
    pub(crate) fn new(group: LazyGroup) -> Self {
        Self { group, recorder: OnceLock::new() }
    }

    pub(crate) fn stats(&self) -> EventStats {
        self.recorder.get().map(|recorder| recorder.stats()).unwrap_or_default()
    }
}

/// `event` is a type, a reason and a message.
pub(crate) fn record_event(
    link: &Link,
    journal: &Journal,
    subject: Subject<'_>,
    event: (EventType, &str, &str),
) {
    let Outbox { group, recorder } = &link.outbox;
    let recorder = recorder.get_or_init(|| Arc::new(Recorder::new(link.api.for_kind())));
    let times = (link.timeline.now(), link.settings.now());
    let Some(delivery) = recorder.record(journal, subject, event, times) else { return };
    let name = link.node.as_deref().unwrap_or("feeds");
    let group = group.get(|| GroupConfig::named(&format!("{name}'s Events")).background());
    // After a shutdown the delivery is dropped here, which counts it.
    if let Some(Ok(slot)) = group.map(|group| OtherSlot::register(&group, delivery)) {
        // One namespace's quota or webhook must not hold up the Events of another.
        slot.set_flow(subject.namespace, ());
        _ = slot.request_turn(Level::Normal);
    }
}

impl Turn for Delivery {
    fn turn(&self) -> BoxFuture<'_, Outcome> {
        Box::pin(self.take_turn())
    }
}
