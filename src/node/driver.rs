//! A Node's state machine behind a lock, and its turns in the engine.

use super::machine::{Conclusion, Inputs, Machine, Next, Request};
use super::{Counts, manifest::Manifest, stored::StoredNode, wanted::Wanted};
use crate::api::{Api, ApiError, Target, Verb};
use crate::engine::Outcome;
use crate::object::{NodeContext, Syncable};
use crate::{Error, Obstacle, lock};
use arc_swap::ArcSwap;
use futures_util::future::{BoxFuture, Either, select};
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;
use tokio::sync::{Notify, watch};

/// What can be in trouble.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Part {
    Watch,
    Node,
    Lease,
}

pub(super) struct State {
    pub(super) machine: Machine,
    /// By `Part`.
    pub(super) troubles: [Option<Obstacle>; 3],
    /// The last renewal of the Lease, or else the registration.
    pub(super) renewed_at: Duration,
    pub(super) has_ended: bool,
}

pub(super) struct Driver {
    pub(super) name: String,
    pub(super) context: Arc<NodeContext>,
    pub(super) api: Api<StoredNode>,
    /// A publisher stores here first, and then counts the change in the engine's slot.
    pub(super) wanted: ArcSwap<Wanted>,
    /// The machine's, for publishers, which take no lock. Relaxed: a stale one is only cautious.
    pub(super) stored_serial: AtomicU64,
    pub(super) counts: Arc<Mutex<Counts>>,
    /// Tells readers to look at the state again.
    pub(super) news: watch::Sender<()>,
    /// Ends a request that began before an outage did.
    pub(super) outage_ended: Notify,
    state: Mutex<State>,
}

impl Driver {
    pub(super) fn new(
        name: &str,
        manifest: Manifest,
        context: Arc<NodeContext>,
        counts: Arc<Mutex<Counts>>,
    ) -> Self {
        let now = context.clock.now();
        let machine = Machine::new(manifest, now);
        Self {
            name: name.to_owned(),
            api: context.client.for_kind(),
            context,
            wanted: ArcSwap::default(),
            stored_serial: AtomicU64::new(0),
            counts,
            news: watch::Sender::default(),
            outage_ended: Notify::new(),
            state: Mutex::new(State {
                machine,
                troubles: Default::default(),
                renewed_at: now,
                has_ended: false,
            }),
        }
    }

    /// To read. `change` is for the rest.
    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub(super) fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state();
        let result = change(&mut state);
        self.stored_serial.store(state.machine.stored_serial(), Relaxed);
        drop(state);
        self.news.send_replace(());
        result
    }

    pub(super) fn set_trouble(&self, part: Part, trouble: Option<Obstacle>) {
        let earlier = self
            .change(|state| std::mem::replace(&mut state.troubles[part as usize], trouble.clone()));
        // The watch logs its own.
        if let (None, Some(obstacle), Part::Node | Part::Lease) = (earlier, trouble, part) {
            tracing::warn!(node = self.name, %obstacle, "cannot write the {part:?}");
        }
    }

    pub(super) async fn read(&self) -> Result<StoredNode, ApiError> {
        self.counted(Verb::Get, Target::named("", &self.name), Vec::new()).await
    }

    async fn counted(
        &self,
        verb: Verb,
        target: Target<'_>,
        body: Vec<u8>,
    ) -> Result<StoredNode, ApiError> {
        let answer = self.api.request(verb, target, body).await;
        let fault = answer.as_ref().err();
        tracing::debug!(node = self.name, ?verb, ?fault, "request about the Node answered");
        lock(&self.counts).requests.record(verb, fault);
        answer
    }

    /// `None` if it was cut short.
    async fn send(&self, request: &mut Request) -> Option<Result<StoredNode, ApiError>> {
        let target = match &request.onto {
            Some(node) => Target::of(&**node).status(),
            None => Target::named("", &self.name),
        };
        let answer = self.counted(request.verb, target, std::mem::take(&mut request.body));
        match select(pin!(answer), pin!(self.outage_ended.notified())).await {
            Either::Left((answer, _)) => Some(answer),
            Either::Right(_) => {
                lock(&self.counts).requests.failed += 1;
                None
            }
        }
    }

    async fn take_turn(&self) -> Outcome {
        let (wanted, clock) = (self.wanted.load_full(), &self.context.clock);
        let (is_healthy, wall) = (self.context.is_healthy(), self.context.clock.wall_seconds());
        let inputs = Inputs { wanted: &wanted, is_healthy, now: clock.now(), wall };
        let mut request = match self.change(|state| state.machine.begin_turn(inputs)) {
            Next::Send(request) => request,
            Next::Done(conclusion) => return self.outcome(conclusion).without_request(),
        };
        let asked = clock.moment();
        let Some(answer) = self.send(&mut request).await else {
            return Outcome::deferred(Duration::ZERO);
        };
        let inputs = Inputs { now: clock.now(), ..inputs };
        self.outcome(self.change(|state| {
            state.machine.end_turn(request, answer, (asked, clock.moment()), inputs)
        }))
    }

    fn outcome(&self, conclusion: Conclusion) -> Outcome {
        let wait = |until: Duration| until.saturating_sub(self.context.clock.now());
        match conclusion {
            Conclusion::Settled(result, again_at) => {
                let trouble =
                    result.as_ref().err().map(|why| Obstacle::Denied { message: why.to_string() });
                self.set_trouble(Part::Node, trouble);
                result
                    .map_or_else(Outcome::refused, |()| Outcome::stored())
                    .again_after(wait(again_at))
            }
            Conclusion::Wait(until) => Outcome::deferred(until.map_or(Duration::MAX, wait)),
            Conclusion::BackOff(until) => {
                self.set_trouble(Part::Node, Some(Obstacle::Contended));
                Outcome::deferred(wait(until))
            }
            Conclusion::Failed(obstacle) => {
                self.set_trouble(Part::Node, Some(obstacle.clone()));
                obstacle.into_outcome()
            }
            Conclusion::Deleted => Outcome::gone(Error::NodeDeleted),
        }
    }
}

impl Syncable for Driver {
    fn sync(&self) -> BoxFuture<'_, Outcome> {
        Box::pin(self.take_turn())
    }
}
