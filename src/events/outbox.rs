//! Queues a node's Events in the Events' lane.

use super::body::{EventType, Subject};
use super::driver::{Delivery, Journal, Recorder};
use super::stats::EventStats;
use crate::Level;
use crate::engine::{GroupConfig, Outcome};
use crate::object::{LazyGroup, NodeContext, ObjectSlot, Syncable};
use futures_util::future::BoxFuture;
use std::sync::{Arc, OnceLock};

pub(crate) struct Outbox {
    context: Arc<NodeContext>,
    pub(crate) group: LazyGroup,
    recorder: OnceLock<Arc<Recorder>>,
}

impl Outbox {
    pub(crate) fn new(context: Arc<NodeContext>, group: LazyGroup) -> Self {
        Self { context, group, recorder: OnceLock::new() }
    }

    pub(crate) fn stats(&self) -> EventStats {
        self.recorder.get().map(|recorder| recorder.stats()).unwrap_or_default()
    }

    /// `event` is a type, a reason and a message.
    pub(crate) fn record(
        &self,
        journal: &Journal,
        subject: Subject<'_>,
        event: (EventType, &str, &str),
    ) {
        let NodeContext { name, client, clock, .. } = &*self.context;
        let recorder = self.recorder.get_or_init(|| Arc::new(Recorder::new(client.for_kind())));
        let times = (clock.now(), clock.wall_seconds());
        let Some(delivery) = recorder.record(journal, subject, event, times) else { return };
        let name = name.as_deref().unwrap_or("feeds");
        let group = self.group.get(|| GroupConfig::named(&format!("{name}'s Events")).background());
        // After a shutdown the delivery is dropped here, which counts it.
        if let Some(Ok(slot)) = group.map(|group| ObjectSlot::register(&group, delivery)) {
            // One namespace's quota or webhook must not hold up the Events of another.
            slot.set_flow(subject.namespace, ());
            _ = slot.request_sync(Level::Normal);
        }
    }
}

impl Syncable for Delivery {
    fn sync(&self) -> BoxFuture<'_, Outcome> {
        Box::pin(self.take_turn())
    }
}
