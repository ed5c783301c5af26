//! Keeps a Node's state machine behind a lock, and sends the requests that the machine asks for.
//!
//! The engine, which is the scheduler of the writer's requests, calls `sync` when it is this Node's
//! turn. Each sync sends one request at most.

use super::desired::Desired;
use super::field::Field;
use super::machine::{Inputs, Machine, Next, Request, SyncResult};
use super::manifest::Manifest;
use super::observed::ObservedNode;
use super::stats::Counts;
use crate::api::{Api, ApiError, Target, Verb};
use crate::engine::Outcome;
use crate::object::{NodeContext, Syncable};
use crate::{Error, Obstacle, Refusal, lock};
use arc_swap::ArcSwap;
use futures_util::future::{BoxFuture, Either, select};
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;
use tokio::sync::{Notify, watch};

/// What a registered node was doing when it met the obstacle of a `NodeChange::Trouble`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum TroubleSource {
    Watching,
    WritingTheNode,
    RenewingTheLease,
}

pub(super) struct NodeState {
    pub(super) machine: Machine,
    /// The present obstacle of each `TroubleSource`.
    pub(super) troubles: [Option<Obstacle>; 3],
    /// When the Lease was last renewed, or else when the node was registered.
    pub(super) renewed_at: Duration,
    /// Whether the task that watches the Node and renews its Lease has ended.
    pub(super) has_ended: bool,
}

pub(super) struct NodeDriver {
    pub(super) name: String,
    pub(super) context: Arc<NodeContext>,
    pub(super) api: Api<ObservedNode>,
    /// A call of `update` stores its result here first, and then asks the engine for a sync.
    pub(super) desired: ArcSwap<Desired>,
    /// This field and `may_inherit` are copies of what the machine's methods of the same names
    /// return. `update` reads the copies, because it takes no lock. Their accesses are relaxed:
    /// with a stale value, `update` only remembers more than it needs to.
    pub(super) stored_generation: AtomicU64,
    pub(super) may_inherit: [AtomicBool; 3],
    pub(super) counts: Arc<Mutex<Counts>>,
    /// Notified after each change of `state`.
    pub(super) state_changed: watch::Sender<()>,
    /// Notified when the Lease is renewed again after a long gap. That cuts short a request that
    /// was sent during the outage, and might never be answered.
    pub(super) outage_ended: Notify,
    state: Mutex<NodeState>,
}

impl NodeDriver {
    pub(super) fn new(
        name: &str,
        manifest: Manifest,
        api: Api<ObservedNode>,
        context: Arc<NodeContext>,
        counts: Arc<Mutex<Counts>>,
    ) -> Self {
        let now = context.clock.now();
        let machine = Machine::new(manifest, api.field_manager(), now);
        Self {
            name: name.to_owned(),
            api,
            context,
            desired: ArcSwap::default(),
            stored_generation: machine.stored_generation().into(),
            may_inherit: machine.may_inherit().map(AtomicBool::new),
            counts,
            state_changed: watch::Sender::default(),
            outage_ended: Notify::new(),
            state: Mutex::new(NodeState {
                machine,
                troubles: Default::default(),
                renewed_at: now,
                has_ended: false,
            }),
        }
    }

    /// Locks the state for reading. To change the state, use [`Self::change`], which notifies the
    /// tasks that wait for a change.
    pub(super) fn state(&self) -> MutexGuard<'_, NodeState> {
        lock(&self.state)
    }

    pub(super) fn change<T>(&self, change: impl FnOnce(&mut NodeState) -> T) -> T {
        let mut state = self.state();
        let result = change(&mut state);
        self.stored_generation.store(state.machine.stored_generation(), Relaxed);
        for (copy, value) in self.may_inherit.iter().zip(state.machine.may_inherit()) {
            copy.store(value, Relaxed);
        }
        drop(state);
        self.state_changed.send_replace(());
        result
    }

    pub(super) fn set_trouble(&self, source: TroubleSource, trouble: Option<Obstacle>) {
        let earlier = self.change(|state| {
            std::mem::replace(&mut state.troubles[source as usize], trouble.clone())
        });
        let (None, Some(obstacle)) = (earlier, trouble) else { return };
        match source {
            // `api::follow` has logged the failure of the watch already.
            TroubleSource::Watching => {}
            TroubleSource::WritingTheNode => {
                tracing::warn!(node = self.name, %obstacle, "cannot write the Node");
            }
            TroubleSource::RenewingTheLease => {
                tracing::warn!(node = self.name, %obstacle, "cannot write the Lease");
            }
        }
    }

    pub(super) async fn read(&self) -> Result<ObservedNode, ApiError> {
        self.request(Verb::Get, Target::named("", &self.name), Vec::new()).await
    }

    /// Sends a request, and logs and counts its outcome.
    async fn request(
        &self,
        verb: Verb,
        target: Target<'_>,
        body: Vec<u8>,
    ) -> Result<ObservedNode, ApiError> {
        let answer = self.api.request(verb, target, body).await;
        let error = answer.as_ref().err();
        tracing::debug!(node = self.name, ?verb, ?error, "request about the Node answered");
        lock(&self.counts).requests.record(verb, error);
        answer
    }

    /// Returns `None` if the end of an outage cut the request short.
    async fn send(&self, request: &mut Request) -> Option<Result<ObservedNode, ApiError>> {
        let target = match &request.base {
            Some(node) => Target::of(&**node).status(),
            None => Target::named("", &self.name),
        };
        let answer = self.request(request.verb, target, std::mem::take(&mut request.body));
        match select(pin!(answer), pin!(self.outage_ended.notified())).await {
            Either::Left((answer, _)) => Some(answer),
            Either::Right(_) => {
                lock(&self.counts).requests.failed += 1;
                None
            }
        }
    }

    async fn sync_once(&self) -> Outcome {
        let (desired, clock) = (self.desired.load_full(), &self.context.clock);
        let inputs = Inputs {
            desired: &desired,
            is_healthy: self.context.is_healthy(),
            now: clock.now(),
            wall_time: clock.wall_seconds(),
        };
        let mut request = match self.change(|state| state.machine.poll_request(inputs)) {
            Next::Send(request) => request,
            Next::Done(result) => return self.report(result).without_request(),
        };
        let asked = clock.moment();
        let Some(answer) = self.send(&mut request).await else {
            return Outcome::deferred(Duration::ZERO);
        };
        let inputs = Inputs { now: clock.now(), ..inputs };
        self.report(self.change(|state| {
            state.machine.handle_response(request, answer, (asked, clock.moment()), inputs)
        }))
    }

    /// Tells the agent of any trouble, and returns what the engine is to be told.
    fn report(&self, result: SyncResult) -> Outcome {
        let wait = |until: Duration| until.saturating_sub(self.context.clock.now());
        let set_trouble = |trouble| self.set_trouble(TroubleSource::WritingTheNode, trouble);
        match result {
            SyncResult::Stored { unknown_fields, sync_at } => {
                set_trouble((!unknown_fields.is_empty()).then(|| Obstacle::Denied {
                    message: format!("it does not keep {}", listed(&unknown_fields)),
                }));
                Outcome::stored().again_after(wait(sync_at))
            }
            SyncResult::Refused { why, fields, sync_at } => {
                let message = match why {
                    Refusal::Altered => format!("it alters {}", listed(&fields)),
                    _ => why.to_string(),
                };
                set_trouble(Some(Obstacle::Denied { message }));
                Outcome::refused(why).again_after(wait(sync_at))
            }
            SyncResult::Wait(until) => Outcome::deferred(until.map_or(Duration::MAX, wait)),
            SyncResult::BackOff(until) => {
                set_trouble(Some(Obstacle::Contended));
                Outcome::deferred(wait(until))
            }
            SyncResult::Failed(obstacle) => {
                set_trouble(Some(obstacle.clone()));
                obstacle.into_outcome()
            }
            SyncResult::Deleted => Outcome::gone(Error::NodeDeleted),
        }
    }
}

impl Syncable for NodeDriver {
    fn sync(&self) -> BoxFuture<'_, Outcome> {
        Box::pin(self.sync_once())
    }
}

fn listed(fields: &[Field]) -> String {
    fields.iter().map(Field::to_string).collect::<Vec<_>>().join(", ")
}
