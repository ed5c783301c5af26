//! An open watch. It is only a position in the store's history of events, so a slow reader needs no
//! queue of its own.

use std::{
    collections::VecDeque,
    io,
    sync::{Arc, Mutex},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{Stream, stream};
use serde_json::json;
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

use super::{
    network::{Network, reset},
    object::{metadata_only, split_event, watch_event},
    request::{Request, Selector},
    status_error::StatusError,
    store::Store,
};
use crate::lock;

pub(super) struct Watch {
    store: Arc<Mutex<Store>>,
    network: Arc<Network>,
    selector: Selector,
    changes: watch::Receiver<()>,
    /// The objects that existed at the start, for a watch that named no version.
    existing: VecDeque<Bytes>,
    /// The watch has sent or skipped every event up to this version.
    seen_version: u64,
    /// The 410 to send, if the history did not reach back to the requested version when the watch
    /// was opened.
    expired: Option<StatusError>,
    deadline: Option<Instant>,
    allows_bookmarks: bool,
    wants_metadata_only: bool,
}

/// What a watch does next. `at` is when the server sends the message, which then takes the
/// network's delay to arrive.
enum WatchStep {
    Send {
        at: Instant,
        event: Bytes,
    },
    End {
        at: Instant,
        last_event: Option<Bytes>,
    },
    /// A snapshot was restored, so reset the connection.
    Break,
    Wait,
}

impl WatchStep {
    fn error(refusal: &StatusError) -> Self {
        let last_event = Some(watch_event("ERROR", &[refusal.encode().as_bytes()]));
        Self::End { at: Instant::now(), last_event }
    }
}

impl Watch {
    pub(super) fn open(
        shared: Arc<Mutex<Store>>,
        network: Arc<Network>,
        request: &Request,
    ) -> Result<Self, StatusError> {
        let selector = request.selector()?;
        let mut store = lock(&shared);
        let (existing, seen_version) = match request.number("resourceVersion")? {
            None | Some(0) => (
                store.select(&selector).iter().map(|object| object.encoded()).collect(),
                store.version(),
            ),
            Some(version) => (VecDeque::new(), version),
        };
        let timeout = request.number::<u32>("timeoutSeconds")?.filter(|&seconds| seconds > 0);
        let history = store.history(selector.resource);
        let (changes, expired) =
            (history.subscribe(selector.node()), history.event_after(seen_version, None).err());
        drop(store);
        Ok(Self {
            store: shared,
            network,
            changes,
            selector,
            expired,
            existing,
            seen_version,
            deadline: timeout.and_then(|seconds| {
                Instant::now().checked_add(Duration::from_secs(seconds.into()))
            }),
            allows_bookmarks: request.flag("allowWatchBookmarks"),
            wants_metadata_only: request.wants_metadata_only(),
        })
    }

    pub(super) fn into_stream(self) -> impl Stream<Item = io::Result<Bytes>> {
        stream::unfold(Some(self), |watch| async { watch?.next().await })
    }

    /// The next event, together with `self` unless that event ends the watch.
    async fn next(mut self) -> Option<(io::Result<Bytes>, Option<Self>)> {
        if let Some(object) = self.existing.pop_front() {
            return Some((Ok(self.as_requested(watch_event("ADDED", &[&object]))), Some(self)));
        }
        loop {
            match self.step() {
                WatchStep::Send { at, event } => {
                    self.network.travel(at).await;
                    return Some((Ok(event), Some(self)));
                }
                WatchStep::End { at, last_event } => {
                    self.network.travel(at).await;
                    return Some((Ok(last_event?), None));
                }
                WatchStep::Break => return Some((Err(reset()), None)),
                // Wait for a change, a restore or the deadline. The next `step` finds out which of
                // them ended the wait.
                WatchStep::Wait => match self.deadline {
                    Some(deadline) => _ = timeout_at(deadline, self.changes.changed()).await,
                    None => _ = self.changes.changed().await,
                },
            }
        }
    }

    fn step(&mut self) -> WatchStep {
        let mut store = lock(&self.store);
        if self.changes.has_changed().is_err() {
            return WatchStep::Break;
        }
        self.changes.mark_unchanged();
        if let Some(expired) = &self.expired {
            return WatchStep::error(expired);
        }
        let (node, newest) = (self.selector.node(), store.version());
        loop {
            match store.history(self.selector.resource).event_after(self.seen_version, node) {
                Ok(Some(event)) if self.deadline.is_none_or(|deadline| event.at <= deadline) => {
                    self.seen_version = event.version;
                    if self.selector.matches(&event.object) {
                        return WatchStep::Send {
                            at: event.at,
                            event: self.as_requested(event.line.clone()),
                        };
                    }
                }
                Ok(too_late) => {
                    // No event is left for this watch before its deadline. Move `seen_version` past
                    // the events of other nodes, which this watch never reads, so that the bookmark
                    // covers them.
                    let passed = too_late.map_or(newest, |event| event.version - 1);
                    self.seen_version = self.seen_version.max(passed);
                    break;
                }
                Err(expired) => return WatchStep::error(&expired),
            }
        }
        match self.deadline {
            Some(deadline) if deadline <= Instant::now() => {
                let is_due = self.allows_bookmarks && self.seen_version <= newest;
                WatchStep::End { at: deadline, last_event: is_due.then(|| self.bookmark()) }
            }
            _ => WatchStep::Wait,
        }
    }

    fn bookmark(&self) -> Bytes {
        let (version, resource) = (self.seen_version.to_string(), self.selector.resource);
        let object = json!({"kind": resource.kind(), "apiVersion": resource.api_version(), "metadata": {"resourceVersion": version}});
        self.as_requested(watch_event("BOOKMARK", &[object.to_string().as_bytes()]))
    }

    fn as_requested(&self, event: Bytes) -> Bytes {
        if !self.wants_metadata_only {
            return event;
        }
        let (event_type, object) = split_event(&event);
        watch_event(event_type, &[&metadata_only(&object)])
    }
}
