//! Records Events, queues them in the engine for Events, and sends each when its turn comes. The
//! engine is the scheduler of requests, and each thing that it schedules is a *key*.
//!
//! Each pod and Node has a [`Journal`] of its recent Events. The journal has a [`Tally`] for each
//! Event on the server, and the tally counts that Event's repeats. While a tally's count waits to
//! be written, the tally has a [`Delivery`]. The delivery holds the Event's text, and is a key of
//! the engine.
//!
//! Locks are taken in this order: first a journal, then a tally, and then one of these three: the
//! backlog, the counters, or a delivery's `latest`. We never call the engine while we hold any of
//! these locks, because the engine can drop a [`Delivery`] under its own lock, and that drop locks
//! the tally.

use super::backlog::{Backlog, BacklogPosition};
use super::body::{self, EventType, MirrorUid, PodDetails, Repeat, Subject};
use super::correlator::Correlator;
use super::series::{Series, WriteResult};
use super::stats::EventStats;
use crate::api::{Api, Target, Verb};
use crate::digest::digest;
use crate::engine::Outcome;
use crate::object::{LaneGroup, ObjectSlot, Syncable};
use crate::{Level, lock};
use futures_util::future::BoxFuture;
use k8s_openapi::{api::core::v1::Event, jiff::Timestamp};
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

/// The Events of a static pod should have the UID that is given by its mirror pod, which is the
/// pod's copy on the API server. But an agent often starts a static pod just before it creates the
/// mirror. So an Event looks for the mirror `MIRROR_CHECKS` times, `MIRROR_CHECK_GAP` apart. If
/// there is still no mirror, the Event is sent with the static pod's own UID.
const MIRROR_CHECKS: u8 = 16;
const MIRROR_CHECK_GAP: Duration = Duration::from_millis(250);

/// The Events of all the nodes of one writer that wait for a request.
#[derive(Clone, Default)]
pub(crate) struct SharedBacklog(Arc<Mutex<Backlog<Weak<Delivery>>>>);

/// Records and sends the Events of one node.
pub(super) struct Recorder {
    api: Api<Event>,
    /// This node's share of the engine for Events. `None` if the node was shut down before its
    /// first Event.
    group: Option<LaneGroup>,
    backlog: SharedBacklog,
    counters: Mutex<EventCounters>,
    /// Whether we have logged that an Event was given up. Only the first is logged.
    has_warned: AtomicBool,
}

struct EventCounters {
    stats: EventStats,
    /// Once this is set, every Event that was waiting has been counted as dropped.
    is_closed: bool,
}

/// The recent Events of one pod or Node, by which repeats and spam are recognised. The journal
/// holds only digests of their text.
#[derive(Default)]
pub(crate) struct Journal(Mutex<Option<Box<Correlators>>>);

#[derive(Default)]
struct Correlators {
    /// One correlator for the object and one for each of its containers, keyed by a digest of the
    /// `fieldPath`. So a noisy container cannot cause the Events of another container to be dropped
    /// as spam.
    by_field_path: Vec<(u64, Correlator<Arc<Mutex<Tally>>>)>,
    /// The number in the name of the object's latest Event.
    last_number: u64,
}

/// One Event on the server, with its count of repeats.
struct Tally {
    series: Series,
    /// The number in the Event's name.
    number: u64,
    first_timestamp: Timestamp,
    /// The delivery that is writing the Event now, if any. The reference is weak, so that the
    /// Event's text is freed when the engine drops the delivery.
    delivery: Weak<Delivery>,
}

/// An Event on its way to the server. A delivery is a key of the engine until the Event's count is
/// stored or the write is given up.
struct Delivery {
    recorder: Arc<Recorder>,
    tally: Arc<Mutex<Tally>>,
    position: BacklogPosition,
    namespace: Box<str>,
    name: Box<str>,
    /// The JSON of the fields that no repeat changes.
    event: Box<str>,
    /// The message and the time of the latest repeat.
    latest: Mutex<Repeat>,
    mirror_uid: Option<MirrorUid>,
    /// How many times `send` has found no mirror pod. The accesses are relaxed: only `send` uses
    /// this field, and calls of `send` never overlap.
    mirror_checks: AtomicU8,
}

impl Recorder {
    pub(super) fn new(api: Api<Event>, group: Option<LaneGroup>, backlog: SharedBacklog) -> Self {
        let counters = EventCounters { stats: EventStats::default(), is_closed: group.is_none() };
        Self { api, group, backlog, counters: Mutex::new(counters), has_warned: false.into() }
    }

    pub(super) fn stats(&self) -> EventStats {
        lock(&self.counters).stats.clone()
    }

    /// Counts the Events that are waiting as dropped, and returns their number.
    pub(super) fn close(&self) -> usize {
        let mut counters = lock(&self.counters);
        let lost = std::mem::take(&mut counters.stats.waiting);
        counters.stats.dropped += lost as u64;
        counters.is_closed = true;
        lost
    }

    /// `event` is a type, a reason and a message. `times` are the writer's monotonic time and the
    /// wall clock's.
    pub(super) fn record(
        self: &Arc<Self>,
        journal: &Journal,
        subject: Subject<'_>,
        details: PodDetails,
        event: (EventType, &str, &str),
        times: (Duration, Timestamp),
    ) {
        let Some(delivery) = self.delivery_for(journal, subject, details, event, times) else {
            return;
        };
        // There is no slot if the node is shutting down. The delivery is then dropped when this
        // function returns, which counts the Event as dropped.
        if let Some(slot) = delivery.slot() {
            // Tell the engine that the Events of one namespace can fail together. Then one
            // namespace's quota or webhook does not hold up the Events of another namespace.
            slot.set_flow(subject.namespace, ());
            let level = if event.0 == EventType::Warning { Level::High } else { Level::Normal };
            _ = slot.request_sync(level);
        }
        self.backlog.drop_excess();
    }

    /// Counts the Event in its tally. Returns the delivery that is to write the Event, or `None` if
    /// the Event is spam or the recorder is closed.
    fn delivery_for(
        self: &Arc<Self>,
        journal: &Journal,
        subject: Subject<'_>,
        details: PodDetails,
        (type_, reason, message): (EventType, &str, &str),
        (now, at): (Duration, Timestamp),
    ) -> Option<Arc<Delivery>> {
        let (reason, message) = (body::reason(reason), body::message(message));
        let field_path = details.field_path.as_deref();
        let mut correlators = lock(&journal.0);
        let Correlators { by_field_path, last_number } = &mut **correlators.get_or_insert_default();
        let new_tally = || {
            // The number comes from the system's clock, and not from `Config::clock`. The agent's
            // clock might show the same time after a restart, and the new Event would then get the
            // name of an Event that exists.
            *last_number =
                (Timestamp::now().as_nanosecond() as u64).max(last_number.saturating_add(1));
            let (series, delivery) = Default::default();
            let number = *last_number;
            Arc::new(Mutex::new(Tally { series, number, first_timestamp: at, delivery }))
        };
        let correlated = correlator_of(by_field_path, field_path).correlate(
            (type_, reason, message),
            now,
            new_tally,
            |tally| lock(tally).series.is_waiting(),
        );
        let mut tally = lock(correlated.record);
        let under_way = tally.delivery.upgrade();
        // `is_counted` can be true while `under_way` is `None`. That happens when the last delivery
        // is being dropped, and its `drop` waits for the tally's lock. A new delivery then takes
        // over the old delivery's place in `stats.waiting`.
        let is_counted = !tally.delivery.ptr_eq(&Weak::new());
        let is_to_be_written = self.count_recorded(correlated.passes, is_counted);
        tally.series.record(is_to_be_written);
        let message =
            if correlated.is_combined { body::combined(message) } else { message.to_owned() };
        if let Some(delivery) = under_way {
            // Release the tally's lock before `delivery` can be dropped. We might hold the last
            // reference to the delivery, and its `drop` takes that lock.
            *lock(&delivery.latest) = Repeat { message, at };
            drop(tally);
            return is_to_be_written.then_some(delivery);
        }
        if !is_to_be_written {
            return None;
        }

        let name = subject.event_name(tally.number);
        let component = self.api.field_manager();
        let event =
            subject.event(&name, field_path, component, (type_, reason), tally.first_timestamp);
        let mut backlog = lock(&self.backlog.0);
        let delivery = Arc::new(Delivery {
            recorder: self.clone(),
            tally: correlated.record.clone(),
            position: backlog.next_position(type_),
            namespace: subject.event_namespace().into(),
            name: name.into(),
            event,
            latest: Mutex::new(Repeat { message, at }),
            mirror_uid: details.mirror_uid,
            mirror_checks: AtomicU8::new(0),
        });
        backlog.insert(delivery.position, Arc::downgrade(&delivery));
        tally.delivery = Arc::downgrade(&delivery);
        Some(delivery)
    }

    /// Counts a recorded Event, and returns whether it is to be written. `passes` says that the
    /// Event is not spam. `is_counted` says that `stats.waiting` includes its tally already.
    fn count_recorded(&self, passes: bool, is_counted: bool) -> bool {
        let EventCounters { stats, is_closed } = &mut *lock(&self.counters);
        stats.recorded += 1;
        if !passes {
            stats.limited += 1;
        } else if *is_closed {
            stats.dropped += 1;
        } else if !is_counted {
            stats.waiting += 1;
        }
        passes && !*is_closed
    }

    /// Counts what became of a waiting Event, unless [`close`](Self::close) has counted it already.
    fn count(&self, change: impl FnOnce(&mut EventStats)) {
        let mut counters = lock(&self.counters);
        if !counters.is_closed {
            change(&mut counters.stats);
        }
    }
}

fn correlator_of<'a, T>(
    correlators: &'a mut Vec<(u64, Correlator<T>)>,
    field_path: Option<&str>,
) -> &'a mut Correlator<T> {
    let key = digest(field_path);
    let index = correlators.iter().position(|(known, _)| *known == key).unwrap_or_else(|| {
        // Most pods have only one or two, so leave no spare capacity.
        correlators.reserve_exact(1);
        correlators.push((key, Correlator::default()));
        correlators.len() - 1
    });
    &mut correlators[index].1
}

impl SharedBacklog {
    fn drop_excess(&self) {
        loop {
            let mut backlog = lock(&self.0);
            let Some(excess) = backlog.pop_excess() else {
                return;
            };
            let dropped = backlog.dropped_in_a_row();
            drop(backlog);
            // Log the 1st dropped Event, the 10th, the 100th, and so on.
            if dropped == 10_u64.pow(dropped.ilog10()) {
                tracing::warn!(dropped, "too many Events are waiting; dropping the oldest");
            }
            if let Some(delivery) = excess.upgrade() {
                delivery.abandon();
                if let Some(slot) = delivery.slot() {
                    slot.remove();
                }
            }
        }
    }
}

impl Delivery {
    /// The delivery's entry in the engine. This call registers the delivery if it has no entry yet.
    /// Returns `None` during a shutdown.
    fn slot(self: &Arc<Self>) -> Option<ObjectSlot> {
        ObjectSlot::register(self.recorder.group.as_ref()?, self.clone()).ok()
    }

    async fn send(&self) -> Outcome {
        let mirror_uid = self.mirror_uid.as_ref().map(|look_up| look_up());
        if mirror_uid == Some(None) && self.mirror_checks.load(Relaxed) < MIRROR_CHECKS {
            self.mirror_checks.fetch_add(1, Relaxed);
            return Outcome::deferred(MIRROR_CHECK_GAP).without_request();
        }
        let Some((verb, body)) = self.next_request(mirror_uid.flatten().as_deref()) else {
            return Self::over().without_request();
        };
        let recorder = &*self.recorder;
        let target = Target::named(&self.namespace, &self.name);
        let answer = recorder.api.request(verb, target, body).await;

        let mut tally = lock(&self.tally);
        if !self.is_current(&tally) {
            // The Event was dropped from the backlog just as its turn began, and has been counted
            // as dropped.
            return Self::over();
        }
        let result = tally.series.answered(answer.map(drop));
        let is_over = !tally.series.is_waiting();
        if is_over {
            // The engine is about to remove this key. Detach the delivery, so that a later repeat
            // gets a new delivery and is not lost with this one.
            tally.delivery = Weak::new();
        } else {
            lock(&recorder.backlog.0).insert(self.position, tally.delivery.clone());
        }
        recorder.count(|stats| {
            stats.waiting -= usize::from(is_over);
            stats.written += u64::from(matches!(result, WriteResult::Stored));
            stats.failed += u64::from(matches!(result, WriteResult::GivenUp(_)));
        });
        drop(tally);

        if let WriteResult::GivenUp(obstacle) = &result
            && !recorder.has_warned.swap(true, Relaxed)
        {
            tracing::warn!(event = &*self.name, %obstacle, "gave up an Event; more are only counted");
        }
        match result {
            WriteResult::NeedsOtherVerb => Outcome::deferred(Duration::ZERO),
            WriteResult::Failed(obstacle) => obstacle.into_outcome(),
            WriteResult::Stored | WriteResult::GivenUp(_) if is_over => Self::over(),
            // A repeat was recorded during the request, and has queued the key again.
            WriteResult::Stored | WriteResult::GivenUp(_) => Outcome::stored(),
        }
    }

    /// The outcome that removes the delivery's key from the engine.
    fn over() -> Outcome {
        Outcome::stored_and_gone("the Event needs no more requests")
    }

    fn next_request(&self, mirror_uid: Option<&str>) -> Option<(Verb, Vec<u8>)> {
        let mut tally = lock(&self.tally);
        if !self.is_current(&tally) {
            return None;
        }
        let (verb, count) = tally.series.next_request()?;
        // An Event that is in flight must not be chosen for dropping.
        lock(&self.recorder.backlog.0).remove(self.position);
        let new_event = (verb == Verb::Create).then_some(&*self.event);
        Some((verb, lock(&self.latest).body(new_event, count, mirror_uid)))
    }

    /// Whether this is the delivery that is writing the tally's Event.
    fn is_current(&self, tally: &Tally) -> bool {
        std::ptr::eq(tally.delivery.as_ptr(), self)
    }

    /// Takes the Event out of the backlog and counts it as dropped. It is not counted if this
    /// delivery has ended already.
    fn abandon(&self) {
        let mut tally = lock(&self.tally);
        lock(&self.recorder.backlog.0).remove(self.position);
        if self.is_current(&tally) {
            tally.series.abandon();
            tally.delivery = Weak::new();
            self.recorder.count(|stats| {
                stats.waiting -= 1;
                stats.dropped += 1;
            });
        }
    }
}

impl Syncable for Delivery {
    fn sync(&self) -> BoxFuture<'_, Outcome> {
        Box::pin(self.send())
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        self.abandon();
    }
}
