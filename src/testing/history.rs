//! The latest watch events of one resource, such as pods. Watches read their events from here.
//!
//! The events are indexed by node, so a node's watch is neither woken nor slowed by other nodes'
//! pods.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use bytes::Bytes;
use tokio::{sync::watch, time::Instant};

use super::{object::Definition, status_error::StatusError};

const MAX_EVENTS: usize = 20_000;
const MAX_BYTES: usize = 32 << 20;

pub(super) struct WatchEvent {
    pub(super) version: u64,
    pub(super) at: Instant,
    pub(super) object: Arc<Definition>,
    /// The event as it is sent to a watch: one line of JSON.
    pub(super) line: Bytes,
}

/// The events of all objects of a resource, or of one node's objects, oldest first.
#[derive(Default)]
struct Log {
    events: VecDeque<Arc<WatchEvent>>,
    /// The version of the newest event that was dropped.
    dropped_up_to: u64,
    /// Signals each new event to the open watches. Restoring a snapshot drops this sender, which
    /// tells those watches to break.
    changes: watch::Sender<()>,
}

impl Log {
    fn push(&mut self, event: Arc<WatchEvent>) {
        self.events.push_back(event);
        self.changes.send_replace(());
    }

    fn drop_oldest(&mut self) -> Option<Arc<WatchEvent>> {
        let oldest = self.events.pop_front()?;
        self.dropped_up_to = oldest.version;
        if self.events.is_empty() {
            self.events.shrink_to_fit();
        }
        Some(oldest)
    }

    fn event_after(&self, version: u64) -> Result<Option<&WatchEvent>, StatusError> {
        if version < self.dropped_up_to {
            return Err(StatusError::expired(version, self.dropped_up_to));
        }
        let index = self.events.partition_point(|event| event.version <= version);
        Ok(self.events.get(index).map(|event| &**event))
    }
}

pub(super) struct WatchCache {
    all: Log,
    by_node: HashMap<String, Log>,
    /// The total size of the events in `all`.
    bytes: usize,
}

impl WatchCache {
    /// An empty history that begins at `version`. A watch that starts from an earlier version gets
    /// 410.
    pub(super) fn after(version: u64) -> Self {
        let all = Log { dropped_up_to: version, ..Log::default() };
        Self { all, by_node: HashMap::new(), bytes: 0 }
    }

    pub(super) fn record(&mut self, event: WatchEvent) {
        let event = Arc::new(event);
        self.bytes += event.line.len();
        self.by_node.entry(event.object.node.clone()).or_default().push(event.clone());
        self.all.push(event);
        while (self.all.events.len() > MAX_EVENTS || self.bytes > MAX_BYTES)
            && let Some(oldest) = self.all.drop_oldest()
        {
            self.bytes -= oldest.line.len();
            self.drop_oldest_of(&oldest.object.node);
        }
    }

    fn drop_oldest_of(&mut self, node: &str) {
        let Some(log) = self.by_node.get_mut(node) else { return };
        log.drop_oldest();
        if log.events.is_empty() && log.changes.is_closed() {
            self.by_node.remove(node);
        }
    }

    /// The receiver is notified of each event of `node`, or of every node if that is `None`.
    pub(super) fn subscribe(&mut self, node: Option<&str>) -> watch::Receiver<()> {
        match node {
            Some(node) => self.by_node.entry(node.to_owned()).or_default().changes.subscribe(),
            None => self.all.changes.subscribe(),
        }
    }

    /// The first event after `version`, of `node` or, if that is `None`, of any node. Fails if
    /// events after `version` were dropped.
    ///
    /// A node's log is removed once it is empty and has no subscriber. So subscribe to `node`
    /// first. Otherwise its dropped events can go unnoticed, and this returns no error.
    pub(super) fn event_after(
        &self,
        version: u64,
        node: Option<&str>,
    ) -> Result<Option<&WatchEvent>, StatusError> {
        match node {
            Some(node) => self.by_node.get(node).map_or(Ok(None), |log| log.event_after(version)),
            None => self.all.event_after(version),
        }
    }
}
