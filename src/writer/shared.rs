//! What the writer, its tasks and its handles share.

use super::directory::Directory;
use super::pod::{PodKey, Tracked};
use super::{Config, Error, Event, EventKind, Handle, Stats};
use crate::api::{Api, Skew};
use crate::engine::{self, Engine};
use crate::status::Accepted;
use crate::{Obstacle, lock};
use crossbeam_utils::CachePadded;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, MutexGuard};

pub(super) struct Shared {
    pub(super) config: Config,
    pub(super) api: Api,
    pub(super) engine: Engine<PodKey, Accepted>,
    pub(super) directory: Mutex<Directory>,
    pub(super) skew: Mutex<Skew>,
    /// The counters among the statistics, but for `publishes`.
    pub(super) counters: Mutex<Stats>,
    /// Apart from the rest, since a publisher takes no lock. Relaxed: it guards nothing.
    pub(super) publishes: CachePadded<AtomicU64>,
    /// Whether the server's view is still on its way, in the first list.
    pub(super) awaits_first_list: AtomicBool,
    pub(super) warned: Warned,
    pub(super) ticks: AtomicU64,
}

/// Troubles that hit every pod alike are a warning for the first pod only.
#[derive(Default)]
pub(super) struct Warned {
    pub(super) skew: AtomicBool,
    diverged: AtomicBool,
    denied: AtomicBool,
}

impl Shared {
    /// A number above all that were drawn before, to tell what was known when.
    pub(super) fn tick(&self) -> u64 {
        // Relaxed: the word's own order agrees with every happens-before between two draws.
        self.ticks.fetch_add(1, Relaxed) + 1
    }

    pub(super) fn counters(&self) -> MutexGuard<'_, Stats> {
        lock(&self.counters)
    }

    /// `None` if the pod is no longer tracked, or is tracked anew.
    pub(super) fn handle_of(&self, pod: &PodKey) -> Option<Handle> {
        self.engine.get(pod.id.uid.as_str()).filter(|handle| handle.key().is(pod))
    }

    /// Adds what the engine cannot know about a status that is still waiting.
    pub(super) fn explain(&self, pod: &Tracked, error: engine::Error) -> Error {
        match Error::from_engine(error) {
            Error::Pending(None) if self.awaits_first_list.load(Relaxed) => {
                let failure =
                    self.counters().watch.as_ref().and_then(|watch| watch.last_error.clone());
                Error::Pending(failure.or_else(|| {
                    Some(Obstacle::unavailable("the first list of pods has not arrived"))
                }))
            }
            Error::Pending(None)
                if pod.is_static
                    && (pod.view().is_none() || pod.known.load().stored_end.is_some()) =>
            {
                Error::Pending(Some(Obstacle::NoMirror))
            }
            error => error,
        }
    }

    pub(super) fn report(&self, pod: &Tracked, kind: EventKind) {
        let is_warning = match kind {
            EventKind::Refused(_) => true,
            EventKind::Diverged => !self.warned.diverged.swap(true, Relaxed),
            EventKind::NotPermitted(_) => !self.warned.denied.swap(true, Relaxed),
            EventKind::Gone | EventKind::Deleted => false,
        };
        if is_warning {
            tracing::warn!(pod = %pod.id, uid = pod.id.uid, "{kind}");
        } else {
            tracing::debug!(pod = %pod.id, uid = pod.id.uid, "{kind}");
        }
        self.config.notify(Event { pod: pod.id.clone(), kind });
    }

    pub(super) fn stats(&self) -> Stats {
        let engine = self.engine.stats();
        Stats {
            pods: engine.keys,
            waiting: engine.waiting,
            backing_off: engine.backing_off,
            in_flight: engine.in_flight,
            oldest_unconfirmed: engine.oldest_unconfirmed,
            in_outage: engine.in_outage,
            latency: engine.latency,
            publishes: self.publishes.load(Relaxed),
            ..self.counters().clone()
        }
    }
}
