//! The events of the writer's own watch, for the agent.

use super::unread_events::{UnreadEvent, UnreadEvents};
use crate::pod::PodId;
use crate::pod::model::drop_unreadable_times;
use crate::{Obstacle, lock};
use futures_util::Stream;
use k8s_openapi::api::core::v1::Pod;
use serde_json::Value;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll, Waker};
use std::{fmt, future::poll_fn, pin::Pin};
use tokio::sync::Notify;

/// What happened to the pods of a node. See [`PodEvents`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum PodEvent {
    /// The pod is new or has changed. The writer's own writes count as changes too.
    Changed(Box<Pod>),
    /// A pod that was shown before no longer exists.
    Gone(PodId),
    /// The node's pods were listed, and every pod that exists has been shown. If the agent runs any
    /// other pod, that pod is an orphan, unless it is a static pod.
    Listed,
    /// The list or the watch failed, or a pod could not be read. The writer keeps trying.
    Trouble(Obstacle),
}

/// The pods of one node, from the watch that the writer has anyway.
///
/// The stream begins with every pod that exists, and ends when its node or writer stops. The writer
/// has taken in each event before the event appears here.
///
/// A reader that falls behind holds up nothing. It gets only the latest version of each pod, and
/// hears nothing of a pod that came and went meanwhile.
///
/// ```
/// use podstatus::{PodEvent, Writer};
///
/// # async fn run(writer: Writer) -> Result<(), Box<dyn std::error::Error>> {
/// let mut events = writer.pod_events()?;
/// while let Some(event) = events.next().await {
///     if let PodEvent::Changed(pod) = event {
///         let Ok(handle) = writer.track(&pod) else { continue }; // it is gone already
///         println!("{}", handle.id());
///     }
/// }
/// # Ok(())
/// # }
/// ```
pub struct PodEvents(Arc<Mutex<Subscriber>>);

#[derive(Default)]
struct Subscriber {
    unread: UnreadEvents,
    waker: Option<Waker>,
    has_ended: bool,
}

impl PodEvents {
    /// The next event, or `None` at the end. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Option<PodEvent> {
        poll_fn(|context| Pin::new(&mut *self).poll_next(context)).await
    }
}

impl Stream for PodEvents {
    type Item = PodEvent;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<PodEvent>> {
        // Cloning or dropping a waker runs the caller's code, so both are done outside the lock.
        let mut waker = Some(context.waker().clone());
        let mut reader = lock(&self.0);
        if reader.has_ended {
            return Poll::Ready(None);
        }
        let Some(waiting) = reader.unread.pop() else {
            std::mem::swap(&mut reader.waker, &mut waker);
            return Poll::Pending;
        };
        drop(reader);
        // The JSON is parsed here, so that the reader pays for the parsing, and only for the
        // versions that it reads.
        Poll::Ready(Some(match waiting {
            UnreadEvent::Changed(id, json) => parse(&id, &json),
            UnreadEvent::Gone(id) => PodEvent::Gone(id),
            UnreadEvent::Listed => PodEvent::Listed,
            UnreadEvent::Trouble(obstacle) => PodEvent::Trouble(obstacle),
        }))
    }
}

/// Parses a pod. Another client can store a status that our types cannot hold, and the agent must
/// still run that pod. So if parsing fails, this drops the unreadable times, and then if need be
/// the whole status.
fn parse(id: &PodId, json: &str) -> PodEvent {
    let with_less_status = |_| {
        let mut pod: Value = serde_json::from_str(json)?;
        if let Some(status) = pod.get_mut("status") {
            drop_unreadable_times(status);
        }
        serde_json::from_value(pod.clone()).or_else(|_| {
            pod.as_object_mut().map(|fields| fields.remove("status"));
            serde_json::from_value(pod)
        })
    };
    match serde_json::from_str(json).or_else(with_less_status) {
        Ok(pod) => PodEvent::Changed(pod),
        Err(error) => {
            PodEvent::Trouble(Obstacle::unavailable(format_args!("cannot read {id}: {error}")))
        }
    }
}

impl fmt::Debug for PodEvents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PodEvents").finish_non_exhaustive()
    }
}

/// All the [`PodEvents`] streams of one watch. The watch passes each of its events to every stream.
#[derive(Default)]
pub(crate) struct Subscribers {
    state: Mutex<SubscribersState>,
    /// Asks the watch for a new list. The writer keeps no whole pods, so a reader that joins late
    /// can learn of the existing pods only from a list.
    pub(crate) wants_list: Notify,
}

#[derive(Default)]
struct SubscribersState {
    readers: Vec<Weak<Mutex<Subscriber>>>,
    has_shown_pods: bool,
    trouble: Option<Obstacle>,
    has_ended: bool,
}

impl Subscribers {
    pub(crate) fn join(&self) -> PodEvents {
        let mut state = lock(&self.state);
        let is_late = state.has_shown_pods;
        let mut unread = UnreadEvents::default();
        if !is_late {
            // No pod has been shown yet, so this reader has missed nothing of any list that is
            // under way.
            unread.list_begins();
        }
        if let Some(obstacle) = &state.trouble {
            unread.trouble(obstacle);
        }
        let reader =
            Arc::new(Mutex::new(Subscriber { unread, waker: None, has_ended: state.has_ended }));
        state.readers.retain(|reader| reader.strong_count() > 0);
        state.readers.push(Arc::downgrade(&reader));
        drop(state);
        if is_late {
            self.wants_list.notify_one();
        }
        PodEvents(reader)
    }

    pub(crate) fn list_begins(&self) {
        self.notify(|_| (), |reader| reader.unread.list_begins());
    }

    pub(crate) fn changed(&self, id: &PodId, version: &str, json: &str) {
        let mut shared = None::<Arc<str>>;
        self.notify(
            |state| state.has_shown_pods = true,
            |reader| {
                reader
                    .unread
                    .changed(id, version, || shared.get_or_insert_with(|| json.into()).clone())
            },
        );
    }

    pub(crate) fn gone(&self, uid: &str) {
        self.notify(|_| (), |reader| reader.unread.gone(uid));
    }

    pub(crate) fn list_ends(&self) {
        self.notify(|state| state.has_shown_pods = true, |reader| reader.unread.list_ends());
    }

    /// Tells the readers that the list or the watch failed. Pass `None` once the trouble is over.
    pub(crate) fn trouble(&self, obstacle: Option<&Obstacle>) {
        self.notify(
            |state| state.trouble = obstacle.cloned(),
            |reader| {
                if let Some(obstacle) = obstacle {
                    reader.unread.trouble(obstacle);
                }
            },
        );
    }

    pub(crate) fn end(&self) {
        self.notify(
            |state| state.has_ended = true,
            |reader| {
                reader.has_ended = true;
                reader.unread = UnreadEvents::default();
            },
        );
    }

    fn notify(
        &self,
        note: impl FnOnce(&mut SubscribersState),
        mut notify: impl FnMut(&mut Subscriber),
    ) {
        let mut state = lock(&self.state);
        note(&mut state);
        let readers: Vec<_> = state.readers.iter().filter_map(Weak::upgrade).collect();
        drop(state);
        for reader in readers {
            let mut reader = lock(&reader);
            notify(&mut reader);
            let has_news = reader.has_ended || !reader.unread.is_empty();
            let waker = reader.waker.take_if(|_| has_news);
            drop(reader);
            // A waker that panics must not end the watch.
            _ = catch_unwind(AssertUnwindSafe(|| waker.map(Waker::wake)));
        }
    }
}
