//! Records Events, and sends them when the engine gives them a turn.
//!
//! Locks go in this order: a journal, a tally, a delivery's latest repeat or the statistics.

use super::body::{self, Repeat};
use super::history::History;
use super::series::{Progress, Series};
use super::{EventStats, EventType, Subject};
use crate::api::{Api, Target, Verb};
use crate::engine::Outcome;
use crate::lock;
use k8s_openapi::{api::core::v1::Event, jiff::Timestamp};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

/// One node's way to write Events.
pub(crate) struct Recorder {
    api: Api<Event>,
    stats: Mutex<EventStats>,
    has_warned: AtomicBool,
}

/// One object's recent Events. It holds none of their text.
#[derive(Default)]
pub(crate) struct Journal(Mutex<Option<Box<Entries>>>);

#[derive(Default)]
struct Entries {
    history: History<Arc<Mutex<Tally>>>,
    last_number: u64,
}

/// A series, with what names it and what is writing it.
struct Tally {
    series: Series,
    number: u64,
    first: Timestamp,
    /// Weak, so that the text is freed if the engine drops it.
    delivery: Weak<Delivery>,
}

/// An Event on its way to the server: a key of the engine, until its count is stored or given up.
pub(crate) struct Delivery {
    recorder: Arc<Recorder>,
    tally: Arc<Mutex<Tally>>,
    namespace: Box<str>,
    name: Box<str>,
    event: Box<str>,
    latest: Mutex<Repeat>,
}

impl Recorder {
    pub(crate) fn new(api: Api<Event>) -> Self {
        Self { api, stats: Mutex::default(), has_warned: false.into() }
    }

    pub(crate) fn stats(&self) -> EventStats {
        lock(&self.stats).clone()
    }

    /// Returns the delivery that needs a turn, if any. The times are the writer's and the wall's.
    pub(crate) fn record(
        self: &Arc<Self>,
        journal: &Journal,
        subject: Subject<'_>,
        (type_, reason, message): (EventType, &str, &str),
        (now, at): (Duration, Timestamp),
    ) -> Option<Arc<Delivery>> {
        let (reason, message) = (body::reason(reason), body::message(message));
        let mut entries = lock(&journal.0);
        let Entries { history, last_number } = &mut **entries.get_or_insert_default();
        let begin = || {
            // Not by the agent's clock, which may stand still across a restart.
            *last_number =
                (Timestamp::now().as_nanosecond() as u64).max(last_number.saturating_add(1));
            let (series, delivery) = Default::default();
            Arc::new(Mutex::new(Tally { series, number: *last_number, first: at, delivery }))
        };
        let admitted =
            history.admit((type_, reason, message), now, begin, |it| lock(it).series.is_waiting());
        let mut tally = lock(admitted.record);
        tally.series.record(admitted.passes);
        let mut stats = lock(&self.stats);
        stats.recorded += 1;
        if !admitted.passes {
            stats.limited += 1;
            return None;
        }
        let under_way = tally.delivery.upgrade();
        stats.waiting += usize::from(under_way.is_none());
        drop(stats);

        let message =
            if admitted.is_combined { body::combined(message) } else { message.to_owned() };
        if let Some(delivery) = under_way {
            *lock(&delivery.latest) = Repeat { message, at };
            return Some(delivery);
        }
        let name = subject.event_name(tally.number);
        let delivery = Arc::new(Delivery {
            recorder: self.clone(),
            tally: admitted.record.clone(),
            namespace: subject.event_namespace().into(),
            event: subject.event(&name, self.api.field_manager(), type_, reason, tally.first),
            name: name.into(),
            latest: Mutex::new(Repeat { message, at }),
        });
        tally.delivery = Arc::downgrade(&delivery);
        Some(delivery)
    }
}

impl Delivery {
    pub(crate) async fn take_turn(&self) -> Outcome {
        let Some((verb, body)) = self.next_request() else {
            return Outcome::stored_and_gone("written").without_request();
        };
        let Recorder { api, stats, has_warned } = &*self.recorder;
        let answer = api.request(verb, Target::named(&self.namespace, &self.name), body).await;

        let mut tally = lock(&self.tally);
        let progress = tally.series.answered(answer.map(drop));
        let is_over = !tally.series.is_waiting();
        if is_over {
            // A later repeat gets a new key, so the removal of this one cannot swallow it.
            tally.delivery = Weak::new();
        }
        drop(tally);
        match progress {
            Progress::Again => return Outcome::deferred(Duration::ZERO),
            Progress::Failed(obstacle) => return obstacle.into_outcome(),
            Progress::Stored => lock(stats).written += 1,
            Progress::GivenUp(obstacle) => {
                lock(stats).failed += 1;
                if !has_warned.swap(true, Relaxed) {
                    tracing::warn!(event = &*self.name, %obstacle, "gave up an Event; more are only counted");
                }
            }
        }
        if is_over { Outcome::stored_and_gone("written") } else { Outcome::stored() }
    }

    fn next_request(&self) -> Option<(Verb, Vec<u8>)> {
        let mut tally = lock(&self.tally);
        let (verb, count) = self.is_current(&tally).then(|| tally.series.next_request())??;
        Some((verb, lock(&self.latest).body((verb == Verb::Create).then_some(&self.event), count)))
    }

    fn is_current(&self, tally: &Tally) -> bool {
        std::ptr::eq(tally.delivery.as_ptr(), self)
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        let mut tally = lock(&self.tally);
        let is_unfinished = self.is_current(&tally);
        if is_unfinished {
            tally.series.abandon();
            tally.delivery = Weak::new();
        }
        let mut stats = lock(&self.recorder.stats);
        stats.waiting -= 1;
        stats.dropped += u64::from(is_unfinished);
    }
}
