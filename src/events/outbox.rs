//! Where one node's Events are recorded. The node's recorder and its group are created at its first
//! Event, so a node that records no Events uses no memory for them.

use super::body::{EventType, PodDetails, Subject};
use super::recorder::{Journal, Recorder, SharedBacklog};
use super::stats::EventStats;
use crate::engine::GroupConfig;
use crate::object::{LazyGroup, NodeContext};
use std::sync::{Arc, OnceLock};

pub(crate) struct Outbox {
    context: Arc<NodeContext>,
    /// The node's group in the engine that schedules the writes of Events. A group is one node's
    /// share of an engine, with its own statistics and limits.
    pub(crate) group: LazyGroup,
    /// That group's cap on requests in flight. Only a node from `Writer::add_node` has such a cap,
    /// so this is `None` for the writer's own client.
    max_in_flight: Option<usize>,
    backlog: SharedBacklog,
    recorder: OnceLock<Arc<Recorder>>,
}

impl Outbox {
    pub(crate) fn new(
        context: Arc<NodeContext>,
        group: LazyGroup,
        max_in_flight: Option<usize>,
        backlog: SharedBacklog,
    ) -> Self {
        Self { context, group, max_in_flight, backlog, recorder: OnceLock::new() }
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
        self.record_with(journal, subject, PodDetails::default(), event);
    }

    /// As [`record`](Self::record), for an Event about a container or a static pod.
    pub(crate) fn record_with(
        &self,
        journal: &Journal,
        subject: Subject<'_>,
        details: PodDetails,
        event: (EventType, &str, &str),
    ) {
        let NodeContext { client, clock, .. } = &*self.context;
        let recorder = self.recorder.get_or_init(|| {
            let group = self.group.get(|| self.group_config());
            Arc::new(Recorder::new(client.for_kind(), group, self.backlog.clone()))
        });
        recorder.record(journal, subject, details, event, (clock.now(), clock.wall_seconds()));
    }

    /// Counts the Events that are not written yet as dropped, and returns their number. Events that
    /// are recorded after this call count as dropped too.
    pub(crate) fn close(&self) -> usize {
        self.group.close();
        self.recorder.get().map_or(0, |recorder| recorder.close())
    }

    fn group_config(&self) -> GroupConfig {
        let node = self.context.name.as_deref().unwrap_or("feeds");
        let config = GroupConfig::named(&format!("{node}'s Events"));
        match self.max_in_flight {
            Some(requests) => config.max_in_flight(requests),
            None => config.without_reserve(),
        }
    }
}
