//! Lists and watches the objects that a field selector picks, and starts again after every failure.
//!
//! A "break" is the time from the loss of a watch until the next watch is open. After a break, the
//! watch either resumes from its last `resourceVersion` or starts over with a list. Resuming is
//! safe only if etcd was not restored from a backup meanwhile, so we first check that the server
//! still has the newest change that we know of.

use super::position::{Change, Position};
use super::watch::{Watch, WatchEvent};
use super::{Api, ApiError, Fields, Object, Obstacle, Resource, catch_transport_panic};
use crate::{Level, digest::digest, lock, transport::Transport};
use futures_util::future::{Either, select};
use std::{pin::pin, time::Duration};
use tokio::sync::watch::Receiver;
use tokio::time::{Instant, sleep_until};

const FIRST_RETRY: Duration = Duration::from_secs(1);
/// The longest wait between tries of the first list. It is short, since no status is written before
/// the first list.
const FIRST_LIST_RETRY_CAP: Duration = Duration::from_secs(5);
const LIST_RETRY_CAP: Duration = Duration::from_secs(10);
/// The longest wait between tries to list a Node, which is the same as the kubelet's. No write
/// depends on that list, and the watch is opened again at once when the node's Lease shows that an
/// outage is over.
const NODE_LIST_RETRY_CAP: Duration = Duration::from_secs(30);
/// The longest wait after a watch fails. It is long, since each try costs the server a whole list.
const WATCH_RETRY_CAP: Duration = Duration::from_secs(30);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);
/// A watch that lasted this long was working, so the backoff starts over.
const HEALTHY_AFTER: Duration = Duration::from_secs(5);
/// A break shorter than this leaves no time for a write to be stored and then lost in a restore of
/// etcd.
const BRIEF_BREAK: Duration = Duration::from_secs(2);

/// Receives what the list and the watch show. `json` is the whole object, as the server sent it.
pub(crate) trait Follower<K>: Send {
    /// A list is about to be requested. The list will be no older than anything that this `Api` has
    /// shown or answered by now, unless etcd was restored. If the list fails, no `list_ends`
    /// follows.
    fn list_begins(&mut self);
    fn listed(&mut self, object: K, json: &str);
    /// The list was complete, so any object that it left out is gone.
    fn list_ends(&mut self);
    fn changed(&mut self, object: K, json: &str);
    fn deleted(&mut self, object: K, json: &str);
    /// A watch is open. This is also called when a watch that reached its planned length is
    /// renewed.
    fn connected(&mut self);
    /// An open watch broke, which happens now and then. If the next try fails too, `failed`
    /// follows.
    fn interrupted(&mut self, _obstacle: Obstacle) {}
    /// A list or a watch failed. It is tried again.
    fn failed(&mut self, obstacle: Obstacle);
}

/// Decides when a node may list, so that a thousand nodes do not all list at once.
pub(crate) trait ListGate: Sync {
    /// The permission to list. The caller keeps it until the list has ended.
    type Turn: Send;

    /// Awaited before each list. `level` is the list's priority. It is Normal, the lowest, only
    /// after a list or a watch has failed.
    fn before_list(&self, level: Level) -> impl Future<Output = Self::Turn> + Send;
}

/// Lists and watches until this future is dropped. A watch that goes silent is noticed within
/// `watch_timeout`.
///
/// `node` names the follower in the log. Every object that anyone gets or writes through `api` must
/// match `fields`, because those answers are used to decide whether the watch can resume.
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
        // A new transport cuts a list short, but not twice in a row. Otherwise a slow list might
        // never end.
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

/// Runs `work`. Returns `None` if the transport is `replaced`, or the watches are reopened, before
/// `work` ends.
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
    /// A consistent list. We need such a list at the start, when we cannot tell how stale the
    /// server's cache is, and when the server does not have the versions that we know.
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
    /// The newest known change when the watch last broke, and the time of that break.
    at_break: Option<(Change, Instant)>,
    /// When the server accepted the watch. `None` if the latest request is not an accepted watch.
    opened_at: Option<Instant>,
    /// When the watch last showed anything.
    heard_at: Instant,
    /// How many requests have failed since the last watch that worked.
    failures: u32,
    /// A digest of the version at which the last watch was closed early.
    closed_at: u64,
    /// The end of the server's `Retry-After`. Reopening the watch skips our own backoff, but never
    /// this wait.
    not_before: Instant,
    random: fastrand::Rng,
}

impl<K: Object, F: Follower<K>> Following<'_, K, F> {
    /// Makes at most one request. If the request fails, returns the time of the next try.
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
            // Boxed, so that a node that only watches does not keep memory for the gate's future.
            _ => Some(Box::pin(gate.before_list(self.list_level())).await),
        };
        let began = Instant::now();
        self.opened_at = None;
        let request = async {
            match step {
                // Boxed, so that a node that only watches does not keep memory for these futures.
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

    fn follows_a_node_object() -> bool {
        K::RESOURCE.plural == Resource::NODES.plural
    }

    fn list_level(&self) -> Level {
        if self.failures > 0 {
            // Nodes that keep failing must not hold up the others.
            Level::Normal
        } else if Self::follows_a_node_object() {
            // After a restart, a Node cannot be made Ready until it has been listed. That list is
            // cheap, while a list of pods can make the server read every pod of the cluster.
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
                // Forget the versions that we know, since a restore of etcd might have undone them.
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
    /// If the watch has been silent, a change that we know only from a write's answer proves
    /// nothing. The watch might have died before a restore of etcd, and the write might have come
    /// after the restore.
    fn remember_break(&mut self) {
        let was_alive = self.heard_at.elapsed() < BRIEF_BREAK;
        let last_known_change = self
            .newest_change()
            .filter(|change| was_alive || self.position.has_reached(&change.version));
        self.at_break = last_known_change.map(|change| (change, Instant::now()));
    }

    /// The change that was remembered at the break. `None` if the break was long and a newer change
    /// has come since, because a restore of etcd could have lost the newer change and kept the
    /// remembered change.
    fn last_known_change(&self) -> Option<Change> {
        let (change, broke_at) = self.at_break.clone()?;
        let is_still_the_newest = || self.newest_change().as_ref() == Some(&change);
        (broke_at.elapsed() < BRIEF_BREAK || is_still_the_newest()).then_some(change)
    }

    /// Asks the server for the object of the last known change. If the object is still at that
    /// change's version, nothing was lost and the watch can resume. Otherwise a list is needed.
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

    /// Runs one watch to its end. The server ends each watch after the length that we ask for, so a
    /// watch that outlasts `watch_timeout` has gone silent.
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
        // The backoff does not grow for that, as long as each watch reaches a newer version than
        // the watch before.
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

    /// Chooses the next step, and returns the two waits before that step: the server's
    /// `Retry-After`, and then our own backoff.
    fn on_failure(&mut self, error: ApiError, took: Duration) -> (Duration, Duration) {
        self.failures = self.failures.saturating_add(1);
        if self.next == Step::Watch {
            self.remember_break();
        }
        let cap = match self.next {
            Step::Watch => WATCH_RETRY_CAP,
            _ if Self::follows_a_node_object() => NODE_LIST_RETRY_CAP,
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

/// A watch resumes only after a brief break. After a longer break, the server has probably been
/// restarted and has dropped its history. And if the watch went silent, a resumed watch might be
/// silent too.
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

/// How long to ask a watch to last: two thirds of the timeout on average, in whole seconds. It
/// varies so that the nodes do not all renew their watches at once.
fn watch_length(timeout: Duration, random: &mut fastrand::Rng) -> Duration {
    let seconds = |ninths: u32| (timeout * ninths / 9).as_secs().max(1);
    Duration::from_secs(random.u64(seconds(5)..=seconds(7)))
}

/// The wait before the next try. It is mostly random, since all nodes lose their watches at once
/// when the server restarts, and must not come back together.
fn backoff(failures: u32, cap: Duration, random: &mut fastrand::Rng) -> Duration {
    let doubled = FIRST_RETRY.saturating_mul(2_u32.saturating_pow(failures - 1)).min(cap);
    doubled.mul_f64(0.25 + 0.75 * random.f64())
}
