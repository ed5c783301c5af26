//! Lists and watches the objects that a field selector picks, and starts again after every failure.

use super::position::{Change, Position};
use super::watch::{Watch, WatchEvent};
use super::{Api, ApiError, Fields, Object, Obstacle, Resource, catch_transport_panic};
use crate::{Level, digest::digest, lock, transport::Transport};
use futures_util::future::{Either, select};
use std::{pin::pin, time::Duration};
use tokio::sync::watch::Receiver;
use tokio::time::{Instant, sleep_until};

const FIRST_RETRY: Duration = Duration::from_secs(1);
/// The longest wait between tries of the first list. It is short, since no status is written before the first list.
const FIRST_LIST_RETRY_CAP: Duration = Duration::from_secs(5);
const LIST_RETRY_CAP: Duration = Duration::from_secs(10);
/// A Node's list can wait as long as the kubelet's. No write depends on it, and the watch is opened
/// again at once when the node's Lease shows that an outage is over.
const NODE_LIST_RETRY_CAP: Duration = Duration::from_secs(30);
/// The longest wait after a watch fails. It is long, since each try costs the server a whole list.
const WATCH_RETRY_CAP: Duration = Duration::from_secs(30);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);
/// A watch that lasted this long was working, so the backoff starts over.
const HEALTHY_AFTER: Duration = Duration::from_secs(5);
/// A break shorter than this leaves no time for a write to be stored and then lost in a restore of etcd.
const BRIEF_BREAK: Duration = Duration::from_secs(2);

/// Is told what the list and the watch show. `json` is the whole object, as the server sent it.
pub(crate) trait Follower<K>: Send {
    /// A list is about to be requested. It will be no older than anything that this `Api` has
    /// shown or answered by now, unless etcd was restored. If it fails, no `list_ends` follows.
    fn list_begins(&mut self);
    fn listed(&mut self, object: K, json: &str);
    /// The list was whole, so what it left out is gone.
    fn list_ends(&mut self);
    fn changed(&mut self, object: K, json: &str);
    fn deleted(&mut self, object: K, json: &str);
    /// A watch is open: a new one, or the next after one that ran its time.
    fn connected(&mut self);
    /// An open watch broke, as one does now and then. If the next try fails too, `failed` follows.
    fn interrupted(&mut self, _obstacle: Obstacle) {}
    /// A list or a watch failed. It is tried again.
    fn failed(&mut self, obstacle: Obstacle);
}

/// Decides when a node may list, so that a thousand nodes do not all list at once.
pub(crate) trait ListGate: Sync {
    /// Kept for as long as the list lasts.
    type Turn: Send;

    /// Awaited before each list. The level is Normal only if the request before it failed.
    fn before_list(&self, level: Level) -> impl Future<Output = Self::Turn> + Send;
}

/// Runs until it is dropped. A watch that goes silent is noticed within `watch_timeout`.
///
/// `node` names the follower in the log. All that `api` is asked about must be within `fields`.
pub(crate) async fn follow<K: Object>(
    api: &Api<K>,
    gate: &impl ListGate,
    node: &str,
    fields: &Fields<'_>,
    watch_timeout: Duration,
    follower: impl Follower<K>,
) {
    let mut replaced = api.client.transport.subscribe();
    let mut state = Following {
        api,
        node,
        fields,
        watch_timeout,
        follower,
        position: Position::default(),
        next: Step::ListCurrent,
        at_break: None,
        opened_at: None,
        heard_at: Instant::now(),
        failures: 0,
        closed_at: 0,
        not_before: Instant::now(),
        random: fastrand::Rng::new(),
    };
    let mut list_was_cut = false;
    loop {
        // A new transport cuts a list short, but not twice in a row. Otherwise a slow list might never end.
        let is_list = state.next != Step::Watch;
        let may_be_cut = !(is_list && list_was_cut);
        let ended = unless(may_be_cut.then_some(&mut replaced), pin!(state.step(gate))).await;
        list_was_cut = is_list && ended.is_none();
        let has_waited = match ended {
            Some(Some(retry_at)) => {
                unless(Some(&mut replaced), pin!(sleep_until(retry_at))).await.is_some()
            }
            _ => ended.is_some(),
        };
        if !has_waited {
            state.failures = 0;
            if state.next == Step::Watch {
                state.remember_break();
                state.next = Step::Resume;
            }
        }
    }
}

/// `None` if the transport is `replaced`, or the watches are reopened, before `work` ends.
async fn unless<T>(
    replaced: Option<&mut Receiver<Transport>>,
    work: impl Future<Output = T> + Unpin,
) -> Option<T> {
    let Some(replaced) = replaced else { return Some(work.await) };
    match select(pin!(replaced.changed()), work).await {
        Either::Left(_) => None,
        Either::Right((ended, _)) => Some(ended),
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    /// A consistent list. We need one at the start, when we cannot tell how stale the server's cache
    /// is, and when the server does not have the versions that we know.
    ListCurrent,
    /// A list from the server's cache, no older than what we know.
    ListFromCache,
    /// Find out whether a broken watch can go on from where it was.
    Resume,
    Watch,
}

struct Following<'a, K, F> {
    api: &'a Api<K>,
    node: &'a str,
    fields: &'a Fields<'a>,
    watch_timeout: Duration,
    follower: F,
    position: Position,
    next: Step,
    /// The newest known change when the watch last broke, and when that was.
    at_break: Option<(Change, Instant)>,
    /// When the server accepted the watch, if that is the request under way.
    opened_at: Option<Instant>,
    /// When the watch last showed anything.
    heard_at: Instant,
    /// How many requests have failed since the last watch that worked.
    failures: u32,
    /// A digest of the version at which the last watch was closed early.
    closed_at: u64,
    /// The end of the server's `Retry-After`. Reopening the watch cuts short only our own backoff.
    not_before: Instant,
    random: fastrand::Rng,
}

impl<K: Object, F: Follower<K>> Following<'_, K, F> {
    /// Makes at most one request. If it fails, returns when to go on.
    async fn step(&mut self, gate: &impl ListGate) -> Option<Instant> {
        if Instant::now() < self.not_before {
            sleep_until(self.not_before).await;
        }
        if self.next == Step::Resume && self.last_known_change().is_none() {
            self.next = Step::ListFromCache;
        }
        let step = self.next;
        let _turn = match step {
            Step::Watch => None,
            // Boxed, so that a node that only watches does not keep room for this.
            _ => Some(Box::pin(gate.before_list(self.list_level())).await),
        };
        let began = Instant::now();
        self.opened_at = None;
        let request = async {
            match step {
                // Boxed, so that a node that only watches does not keep room for these.
                Step::ListCurrent | Step::ListFromCache => Box::pin(self.list()).await,
                Step::Resume => Box::pin(self.resume()).await,
                Step::Watch => self.watch().await,
            }
        };
        let outcome = catch_transport_panic(request).await;
        let took = self.opened_at.unwrap_or(began).elapsed();
        if self.opened_at.is_some() && (outcome.is_ok() || took >= HEALTHY_AFTER) {
            self.failures = 0;
        }
        let error = outcome.map(|next| self.next = next).err()?;
        let (asked_for, backoff) = self.on_failure(error, took);
        self.not_before = Instant::now() + asked_for;
        Some(self.not_before + backoff)
    }

    fn is_of_a_node() -> bool {
        K::RESOURCE.plural == Resource::NODES.plural
    }

    fn list_level(&self) -> Level {
        if self.failures > 0 {
            // Nodes that keep failing must not hold up the others.
            Level::Normal
        } else if Self::is_of_a_node() {
            // After a restart, a Node cannot be made Ready before its list. That list is cheap, while
            // a list of pods may have the server read every pod of the cluster.
            Level::Critical
        } else {
            Level::High
        }
    }

    async fn list(&mut self) -> Result<Step, ApiError> {
        self.follower.list_begins();
        let floor = match self.next {
            Step::ListFromCache => {
                Some(self.position.floor(&lock(&self.api.newest_answer).version))
            }
            _ => {
                // These may be versions that a restore of etcd has undone.
                *lock(&self.api.newest_answer) = Change::default();
                self.position.forget_changes();
                None
            }
        };
        self.position.before_list();
        let show = |object: K, json: &str| {
            self.position.last_change.saw(&object);
            self.follower.listed(object, json);
        };
        self.position.version = self.api.list("", self.fields, floor.as_deref(), show).await?;
        self.follower.list_ends();
        Ok(Step::Watch)
    }

    fn newest_change(&self) -> Option<Change> {
        self.position.last_known_change(&lock(&self.api.newest_answer))
    }

    /// Remembers the change that the server must still have if the watch is to resume.
    ///
    /// If the watch has been silent, the answer to a later write is no use for this. The watch may have
    /// died before a restore of etcd, and the write may have come after it.
    fn remember_break(&mut self) {
        let was_alive = self.heard_at.elapsed() < BRIEF_BREAK;
        let last_known_change = self
            .newest_change()
            .filter(|change| was_alive || self.position.has_reached(&change.version));
        self.at_break = last_known_change.map(|change| (change, Instant::now()));
    }

    /// The change that was remembered at the break. `None` if the break was long and a newer change has
    /// come since, because a restore of etcd could have lost the newer one and kept this one.
    fn last_known_change(&self) -> Option<Change> {
        let (change, broke_at) = self.at_break.clone()?;
        let is_still_the_newest = || self.newest_change().as_ref() == Some(&change);
        (broke_at.elapsed() < BRIEF_BREAK || is_still_the_newest()).then_some(change)
    }

    async fn resume(&mut self) -> Result<Step, ApiError> {
        let Some(Change { version, object: Some((namespace, name)) }) = self.last_known_change()
        else {
            return Ok(Step::ListFromCache);
        };
        let oldest = self.position.floor(&version);
        Ok(match self.api.list_one(&namespace, &name, self.fields, Some(&oldest)).await? {
            Some(object) if object.version() == version => Step::Watch,
            _ => Step::ListFromCache,
        })
    }

    /// The server ends each watch on time. One that it does not end has gone silent.
    async fn watch(&mut self) -> Result<Step, ApiError> {
        let length = watch_length(self.watch_timeout, &mut self.random);
        let began = Instant::now();
        // A busy server queues the request first, and counts the watch's time only from then.
        let opening = Box::pin(self.api.watch(self.fields, &self.position.version, length));
        let events = self.api.within(self.watch_timeout, opening).await?;
        self.follower.connected();
        self.opened_at = Some(Instant::now());
        let from = self.position.version.clone();
        self.api.within(self.watch_timeout, self.read_events(events)).await?;
        if began.elapsed() >= length * 9 / 10 {
            return Ok(Step::Watch);
        }
        // A server ends a watch that falls behind, and in a long burst it does so again and again.
        // That is no failure, as long as each gets further.
        let reached = digest(&self.position.version);
        if std::mem::replace(&mut self.closed_at, reached) != reached
            && self.position.version != from
        {
            self.failures = 0;
        }
        Err(Obstacle::unavailable("the watch was closed early").into())
    }

    async fn read_events(&mut self, mut events: Watch<'_, K>) -> Result<(), ApiError> {
        while let Some(event) = events.next().await? {
            self.heard_at = Instant::now();
            match event {
                WatchEvent::Bookmark(version) => self.position.version = version,
                WatchEvent::Changed(object, json) => {
                    object.version().clone_into(&mut self.position.version);
                    self.position.last_change.saw(&object);
                    self.follower.changed(object, json);
                }
                WatchEvent::Deleted(object, json) => {
                    object.version().clone_into(&mut self.position.version);
                    self.position.last_change.saw_deletion(object.version());
                    self.follower.deleted(object, json);
                }
            }
        }
        Ok(())
    }

    /// Chooses the next step, and returns the waits before it: the server's, and then our own.
    fn on_failure(&mut self, error: ApiError, took: Duration) -> (Duration, Duration) {
        self.failures = self.failures.saturating_add(1);
        if self.next == Step::Watch {
            self.remember_break();
        }
        let cap = match self.next {
            Step::Watch => WATCH_RETRY_CAP,
            _ if Self::is_of_a_node() => NODE_LIST_RETRY_CAP,
            _ if self.position.version.is_empty() => FIRST_LIST_RETRY_CAP,
            _ => LIST_RETRY_CAP,
        };
        let is_brief = self.failures == 1 && took < self.watch_timeout;
        self.next = after_failure(self.next, &error, is_brief);
        let obstacle = match error {
            ApiError::Conflict => {
                Obstacle::unavailable("it cannot go on from the last version seen")
            }
            error => error.into_obstacle(),
        };
        let asked_for = obstacle.retry_after().unwrap_or_default().min(MAX_RETRY_AFTER);
        let (node, kind) = (self.node, K::RESOURCE.plural);
        match self.failures {
            2 => {
                tracing::warn!(node, %obstacle, "cannot follow the node's {kind}; trying on")
            }
            _ => tracing::debug!(node, %obstacle, "lost the watch of {kind}"),
        }
        if is_brief && self.opened_at.is_some() {
            self.follower.interrupted(obstacle)
        } else {
            self.follower.failed(obstacle)
        }
        (asked_for, backoff(self.failures, cap, &mut self.random))
    }
}

/// A watch resumes only after a brief break. After a longer one, the server has probably been restarted
/// and has dropped its history. And if the watch went silent, a resumed one may be silent too.
fn after_failure(step: Step, error: &ApiError, is_brief: bool) -> Step {
    match (step, error) {
        (Step::ListCurrent, _) => Step::ListCurrent,
        (Step::ListFromCache | Step::Resume, ApiError::Conflict) => Step::ListCurrent,
        (Step::ListFromCache, _) | (Step::Watch, ApiError::Conflict) => Step::ListFromCache,
        // A server that is overloaded does not need a list as well.
        (_, ApiError::Obstacle(Obstacle::Throttled { .. })) => Step::Resume,
        (Step::Watch, _) if is_brief => Step::Resume,
        _ => Step::ListFromCache,
    }
}

/// How long to ask a watch to last: two thirds of the timeout on average, in whole seconds. It varies so
/// that the nodes do not all renew their watches at once.
fn watch_length(timeout: Duration, random: &mut fastrand::Rng) -> Duration {
    let seconds = |ninths: u32| (timeout * ninths / 9).as_secs().max(1);
    Duration::from_secs(random.u64(seconds(5)..=seconds(7)))
}

/// The wait before the next try. It is mostly random, since all nodes lose their watches at once when
/// the server restarts, and must not come back together.
fn backoff(failures: u32, cap: Duration, random: &mut fastrand::Rng) -> Duration {
    let doubled = FIRST_RETRY.saturating_mul(2_u32.saturating_pow(failures - 1)).min(cap);
    doubled.mul_f64(0.25 + 0.75 * random.f64())
}
