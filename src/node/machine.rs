//! The state machine that keeps one Node up to date. It decides the next request, and takes in each
//! answer.
//!
//! The machine has no lock, clock or I/O. A sync is one call of [`Machine::poll_request`]. If that
//! call returns a request, the sync goes on with a call of [`Machine::handle_response`]. Each sync
//! works out afresh which fields are ours (see `ownership`), and writes those that the server holds
//! with another value.
//!
//! This file uses three more terms:
//!
//! - A *generation* is the number of one version of the desired status. It rises by one with each
//!   call of `NodeHandle::update` that changes something.
//! - A *repair* is a write that puts one of our fields back after another client has changed it.
//! - The *pressure conditions* are MemoryPressure, DiskPressure and PIDPressure.

use super::body::Write;
use super::desired::{Desired, no_pressure};
use super::field::{Field, FieldValues, READY, differences, fields_of};
use super::manifest::Manifest;
use super::observed::ObservedNode;
use super::ownership::{NETWORK_UNAVAILABLE, Ownership};
use super::rejections::Rejections;
use super::stored::StoredGenerations;
use crate::api::{ApiError, Guard, Object, Verb};
use crate::digest::digest;
use crate::object::{
    AfterConflict, Conflicts, Freshness, Moment, Origin, Repairs, ServerCopy, Unanswered,
};
use crate::{Level, Obstacle, Refusal};
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;
use std::collections::BTreeMap;
use std::{sync::Arc, time::Duration};

/// As the kubelet does, we send the status this often even if it has not changed.
const REPORT_EVERY: Duration = Duration::from_secs(300);
/// After a restart, most values that the previous process wrote stay on the Node for this long, so
/// that the agent has time to report them again. Those that it has not reported by then are reset
/// or removed.
const GRACE_PERIOD: Duration = Duration::from_secs(60);
/// If the first list has had no answer for this long, we read the Node by its name.
const FIRST_LIST_PATIENCE: Duration = Duration::from_secs(5);
/// While the watch does not work, we read the Node this often.
const READ_EVERY: Duration = Duration::from_secs(30);

/// What one sync is told of the world outside the machine.
#[derive(Clone, Copy)]
pub(super) struct Inputs<'a> {
    pub(super) desired: &'a Desired,
    /// Whether the agent's health check passes. While the check fails, nothing is written that
    /// would show the node as alive.
    pub(super) is_healthy: bool,
    pub(super) now: Duration,
    pub(super) wall_time: Timestamp,
}

pub(super) struct Request {
    pub(super) verb: Verb,
    pub(super) body: Vec<u8>,
    /// The version of the Node that a patch was made from. `None` for a read or a creation.
    pub(super) base: Option<Arc<ObservedNode>>,
    /// The fields that this request changes. The body of a patch also has our unchanged conditions,
    /// to renew their heartbeats.
    changes: FieldValues,
    /// Whether the body has the condition Ready, changed or not.
    has_ready: bool,
}

pub(super) enum Next {
    Send(Request),
    Done(SyncResult),
}

/// How a sync ended. A `sync_at` is the time for the next sync, if nothing changes before then.
pub(super) enum SyncResult {
    /// The server holds the desired status, apart from any fields that it is too old to know.
    Stored {
        unknown_fields: Vec<Field>,
        sync_at: Duration,
    },
    /// The server holds the desired status except for `fields`, which it rejected or altered. If
    /// the server rejects every write, `fields` is empty.
    Refused {
        why: Refusal,
        fields: Vec<Field>,
        sync_at: Duration,
    },
    /// Sync again at this time, or sooner if something changes. With `None`, wait for a change.
    Wait(Option<Duration>),
    /// Another client keeps undoing our writes, so our next write waits until this time.
    BackOff(Duration),
    Failed(Obstacle),
    Deleted,
}

#[derive(Clone, Copy, PartialEq)]
enum Existence {
    /// The server has not said yet whether the Node exists.
    Unknown,
    /// `copy` holds the Node, or is empty if the Node has yet to be created.
    Known,
    /// The Node was deleted. This state is final: an administrator who deletes a Node does not want
    /// it back.
    Deleted,
}

pub(super) struct Machine {
    manifest: Manifest,
    field_manager: Box<str>,
    existence: Existence,
    /// The newest version of the Node that the server is known to hold.
    copy: ServerCopy<ObservedNode>,
    /// When the watch stopped working, or when we last asked for a read of the Node to make up for
    /// that. `None` while the watch works.
    unwatched_since: Option<Duration>,
    /// When the `GRACE_PERIOD` ends.
    grace_ends_at: Duration,
    /// The pressure conditions that the Node had when we first saw it, except those that equal our
    /// defaults. This map is emptied when the grace period ends.
    inherited: FieldValues,
    conflicts: Conflicts,
    unanswered: Unanswered,
    rejections: Rejections,
    /// Changes that the server accepts and does not store, such as a field that it is too old to
    /// know. Each has a digest of its value. They are sent with every write, in case the server now
    /// stores them, but they never trigger a write.
    ignored: BTreeMap<Field, u64>,
    creation_was_refused: bool,
    /// The fields that a webhook added when we created the Node. By `managedFields` they would look
    /// like ours.
    added_at_creation: Vec<Field>,
    /// For each field that we repaired lately, a digest of the value that we put back, and the rate
    /// limit on further repairs. Each field has its own limit, so that a fight with another client
    /// over one field does not hold up the repair of any other field.
    repairs: BTreeMap<Field, (u64, Repairs)>,
    /// When to send the status again even if it has not changed.
    report_at: Duration,
    /// The generation of the desired status at the last write, or at the last sync that found the
    /// whole status stored. It is 0 until then.
    written_generation: u64,
    /// As `written_generation`, but a write counts only if its body had the condition Ready.
    ready_generation: u64,
    stored_generations: StoredGenerations,
}

impl Machine {
    pub(super) fn new(manifest: Manifest, field_manager: &str, now: Duration) -> Self {
        // A new `ServerCopy` asks for a read of the Node, and `discard` cancels that read. The
        // watch begins with a list, so we need to read the Node only if that list fails or is slow.
        let mut copy = ServerCopy::unknown(now);
        copy.discard();
        Self {
            manifest,
            field_manager: field_manager.into(),
            existence: Existence::Unknown,
            copy,
            unwatched_since: None,
            grace_ends_at: now + GRACE_PERIOD,
            inherited: FieldValues::new(),
            conflicts: Conflicts::default(),
            unanswered: Unanswered::default(),
            rejections: Rejections::default(),
            ignored: BTreeMap::new(),
            creation_was_refused: false,
            added_at_creation: Vec::new(),
            repairs: BTreeMap::new(),
            report_at: next_report(now),
            written_generation: 0,
            ready_generation: 0,
            stored_generations: StoredGenerations::default(),
        }
    }

    pub(super) fn node(&self) -> Option<&Arc<ObservedNode>> {
        self.copy.get()
    }

    pub(super) fn is_deleted(&self) -> bool {
        self.existence == Existence::Deleted
    }

    /// Whether the agent may register again, which replaces this machine with a new one. That is
    /// allowed if the Node was deleted, or if the server refused to create it from the manifest.
    pub(super) fn may_be_replaced(&self) -> bool {
        self.is_deleted() || (self.creation_was_refused && self.stored_generation() == 0)
    }

    /// The newest generation of the desired status that every field has reached on the server.
    pub(super) fn stored_generation(&self) -> u64 {
        self.stored_generations.of_all()
    }

    /// For each pressure condition, whether the Node might still have a value for it from before a
    /// restart. The result is an argument of [`Desired::updated`].
    pub(super) fn may_inherit(&self) -> [bool; 3] {
        if self.existence == Existence::Unknown {
            [true; 3]
        } else if self.inherited.is_empty() {
            [false; 3]
        } else {
            no_pressure().map(|(field, _)| self.inherited.contains_key(&field))
        }
    }

    /// Takes in a version of the Node. Returns whether a sync is needed, because this version might
    /// change what is to be sent.
    pub(super) fn observe(&mut self, mut node: ObservedNode, origin: Origin, now: Moment) -> bool {
        if self.is_deleted() {
            return false;
        }
        let arrival = self.copy.arrived(node.version(), origin);
        if arrival.supersedes && self.node().is_some_and(|known| known.uid() != node.uid()) {
            self.observe_deletion();
        } else if arrival.supersedes {
            if self.existence == Existence::Unknown {
                self.inherited = pressure_conditions_of(&node.value());
            }
            self.existence = Existence::Known;
            node.find_our_fields(&self.field_manager);
            self.copy.replace(Arc::new(node), now);
        }
        arrival.supersedes || arrival.ends_wait
    }

    /// Call this when a request that was sent at `asked` found no Node. If we knew of the Node
    /// before `asked`, it has been deleted. If we have never seen it, it has yet to be created.
    pub(super) fn observe_absence(&mut self, asked: Moment) {
        if self.copy.was_known_before(asked) {
            self.observe_deletion();
        } else if self.node().is_none() && !self.is_deleted() {
            self.existence = Existence::Known;
            self.copy.discard();
        }
    }

    pub(super) fn observe_deletion(&mut self) {
        self.existence = Existence::Deleted;
        self.copy.discard();
    }

    /// Call this when the Lease has been renewed again after a long gap. During the gap, the node
    /// controller might have set the Node's conditions to Unknown, unseen by our watch. So we read
    /// the Node, and forget the earlier repairs and rejections, which could delay the next write.
    pub(super) fn outage_ended(&mut self) {
        self.copy.demand_read();
        self.repairs.clear();
        self.rejections = Rejections::default();
    }

    pub(super) fn list_began(&mut self, now: Duration) {
        self.unwatched_since.get_or_insert(now);
    }

    pub(super) fn watch_connected(&mut self) {
        self.unwatched_since = None;
    }

    /// Returns whether the Node is now to be read by its name. That is the case if the watch failed
    /// before we learned whether the Node exists.
    pub(super) fn watch_failed(&mut self, now: Duration) -> bool {
        self.unwatched_since.get_or_insert(now);
        self.existence == Existence::Unknown && self.read_in_place_of_the_watch(now)
    }

    /// Returns whether the Node is now to be read by its name. That is the case if the watch has
    /// not worked for a while, although the renewal shows that the server answers. Without this
    /// read, the Node's conditions could stay Unknown while its Lease is renewed.
    pub(super) fn lease_renewed(&mut self, now: Duration) -> bool {
        let patience =
            if self.existence == Existence::Unknown { FIRST_LIST_PATIENCE } else { READ_EVERY };
        self.unwatched_since.is_some_and(|since| now >= since + patience)
            && self.read_in_place_of_the_watch(now)
    }

    /// Makes the next sync read the Node. Returns false if a read was due already.
    fn read_in_place_of_the_watch(&mut self, now: Duration) -> bool {
        let is_new = self.copy.freshness() != Freshness::MustRead;
        self.unwatched_since = Some(now);
        self.copy.demand_read();
        is_new
    }

    /// The priority of a sync that follows a change on the server or in the agent's health. The
    /// sync is Critical if the stored status of Ready is not the desired one.
    pub(super) fn level(&self, desired: &Desired) -> Level {
        let Some(node) = self.node() else { return Level::High };
        let node = node.value();
        let stored = Field::condition(READY).value_in(&node)["status"].as_str();
        if stored == desired.readiness().as_deref() { Level::Normal } else { Level::Critical }
    }

    pub(super) fn poll_request(&mut self, inputs: Inputs<'_>) -> Next {
        self.rejections.expire(inputs.now);
        if inputs.now >= self.grace_ends_at {
            self.inherited.clear();
        }
        let next = self.next(inputs);
        if matches!(&next, Next::Send(Request { base: Some(_), .. })) {
            self.unanswered.sent();
        }
        next
    }

    /// `asked` and `answered` are when the request was sent and when its answer came.
    pub(super) fn handle_response(
        &mut self,
        request: Request,
        answer: Result<ObservedNode, ApiError>,
        (asked, answered): (Moment, Moment),
        inputs: Inputs<'_>,
    ) -> SyncResult {
        let (is_patch, is_creation) = (request.base.is_some(), request.verb == Verb::Create);
        if is_patch && answer.as_ref().is_err_and(|error| !error.leaves_outcome_open()) {
            self.unanswered.not_stored();
        }
        match answer {
            Ok(node) => {
                if request.verb != Verb::Get {
                    self.write_stored(request, &node.value(), inputs);
                }
                self.observe(node, Origin::Answer(asked), answered);
            }
            Err(ApiError::Gone) if is_patch => self.observe_deletion(),
            Err(ApiError::Gone) if !is_creation => self.observe_absence(asked),
            Err(ApiError::Conflict) => {
                let known = self.node().map(|node| node.version());
                // Our copy is stale if it is still the version that the request was made from.
                let is_stale = known == request.base.as_ref().map(|node| node.version());
                match self.conflicts.add() {
                    AfterConflict::AwaitWatch if is_stale => self.copy.await_watch(inputs.now),
                    AfterConflict::AwaitWatch | AfterConflict::Patch => {}
                    AfterConflict::Read => self.copy.demand_read(),
                }
                if self.conflicts.call_for_a_backoff() {
                    return SyncResult::Failed(Obstacle::Contended);
                }
            }
            Err(ApiError::Invalid(causes, why)) => {
                self.write_rejected(request, &causes, why.into(), inputs.now);
            }
            Err(
                ApiError::Refused(why) | ApiError::UnknownFields(_, why) | ApiError::Denied(why),
            ) => self.write_rejected(request, &[], why.into(), inputs.now),
            Err(error) => {
                let obstacle = error.into_obstacle();
                self.creation_was_refused |=
                    is_creation && matches!(obstacle, Obstacle::Denied { .. });
                return SyncResult::Failed(obstacle);
            }
        }
        match self.next(inputs) {
            // Another request is due. Each request must wait for the writer's rate limit, so we ask
            // for a new sync at once, and that sync sends the request.
            Next::Send(_) => SyncResult::Wait(Some(inputs.now)),
            Next::Done(result) => result,
        }
    }

    fn write_rejected(&mut self, request: Request, causes: &[String], why: Refusal, now: Duration) {
        let is_creation = request.verb == Verb::Create;
        self.creation_was_refused |= is_creation;
        self.ignored.retain(|field, _| !request.changes.contains_key(field));
        self.rejections.write_rejected(request.changes, causes, is_creation, why, now);
    }

    /// `answer` is the Node as the write left it.
    fn write_stored(&mut self, request: Request, answer: &Value, inputs: Inputs<'_>) {
        let Inputs { desired, now, .. } = inputs;
        self.conflicts = Conflicts::default();
        self.unanswered.stored();
        self.rejections.write_stored();
        self.report_at = next_report(now);
        self.count_repairs(&request.changes, inputs);
        self.written_generation = desired.generation;
        if request.has_ready {
            self.ready_generation = desired.generation;
        }
        if request.verb == Verb::Create {
            let created = fields_of(&answer["status"]).into_keys();
            self.added_at_creation =
                created.filter(|field| !request.changes.contains_key(field)).collect();
        }

        self.ignored.retain(|field, _| !request.changes.contains_key(field));
        for (field, value) in differences(&request.changes, answer) {
            let is_unknown = field.depends_on_the_server() && field.value_in(answer).is_null();
            // If we removed the field as a leftover of an earlier process and it is still there, a
            // webhook must be adding it. We took the field for ours because `managedFields` names
            // no manager for a webhook's fields.
            let is_added_by_a_webhook = value.is_null() && !self.was_just_dropped(&field, desired);
            if is_unknown || is_added_by_a_webhook {
                self.ignored.insert(field, digest(&value));
            } else if request.verb != Verb::Create {
                // A patch was stored with another value for this field, so the field counts as
                // rejected. After a creation it does not: the webhook might run only on CREATE, so
                // we try a patch at once.
                self.rejections.field_rejected(field, &value, Refusal::Altered, now);
            }
        }
    }

    /// Whether we are removing `field` because the agent has dropped it since it was last stored.
    /// An allocatable amount counts as dropped if the agent has dropped the resource's capacity.
    fn was_just_dropped(&self, field: &Field, desired: &Desired) -> bool {
        let was_updated =
            |it: &Field| desired.was_updated_after(it, self.stored_generations.of(field));
        match field {
            Field::Allocatable(name) if was_updated(&Field::Capacity(name.clone())) => true,
            _ => was_updated(field),
        }
    }

    /// Counts the repairs among the `changes` that were just stored. A change is a repair if the
    /// agent has not changed that field since our last write.
    fn count_repairs(&mut self, changes: &FieldValues, inputs: Inputs<'_>) {
        self.repairs.retain(|_, (_, repairs)| repairs.are_recent(inputs.now));
        for (field, value) in changes {
            let earlier = self.repairs.remove(field);
            if !inputs.desired.is_newer_than(field, self.written_generation) {
                let earlier = earlier.filter(|(repaired_to, _)| *repaired_to == digest(value));
                let mut repairs = earlier.map(|(_, repairs)| repairs).unwrap_or_default();
                // Count the repair only if it was due. Otherwise it merely shared the write of
                // another change, and cost no request.
                if repairs.next_at() <= inputs.now {
                    repairs.add(inputs.now);
                }
                self.repairs.insert(field.clone(), (digest(value), repairs));
            }
        }
    }

    /// The earliest time to write `value` to `field`. That time is in the future only while another
    /// client keeps undoing our repairs of the field.
    fn may_write_at(&self, field: &Field, value: &Value, desired: &Desired) -> Duration {
        match self.repairs.get(field) {
            Some((repaired_to, repairs))
                if *repaired_to == digest(value)
                    && !desired.is_newer_than(field, self.written_generation) =>
            {
                repairs.next_at()
            }
            _ => Duration::ZERO,
        }
    }

    fn next(&mut self, inputs: Inputs<'_>) -> Next {
        match (self.existence, self.copy.freshness()) {
            (Existence::Deleted, _) => Next::Done(SyncResult::Deleted),
            (_, Freshness::AwaitsWatch(until)) if inputs.now < until => {
                Next::Done(SyncResult::Wait(Some(until)))
            }
            (_, Freshness::AwaitsWatch(_) | Freshness::MustRead) => Next::Send(Request {
                verb: Verb::Get,
                body: Vec::new(),
                base: None,
                changes: FieldValues::new(),
                has_ready: false,
            }),
            (Existence::Unknown, Freshness::Good) => Next::Done(SyncResult::Wait(None)),
            (Existence::Known, Freshness::Good) => self.next_write(inputs),
        }
    }

    fn our_fields(&self, desired: &Desired, node: &Value, is_in_grace_period: bool) -> FieldValues {
        let ownership = Ownership {
            manifest: &self.manifest.value(),
            desired,
            observed: self.node().map(|node| &**node),
            node,
            stored_generations: &self.stored_generations,
            added_at_creation: &self.added_at_creation,
            inherited: is_in_grace_period.then_some(&self.inherited),
        };
        ownership.our_fields()
    }

    /// Compares our fields with the Node, and returns the write that is due, or how the sync ends.
    fn next_write(&mut self, inputs: Inputs<'_>) -> Next {
        let Inputs { desired, now, .. } = inputs;
        let node = self.node().map(|node| node.value()).unwrap_or_default();
        let mut ours = self.our_fields(desired, &node, now < self.grace_ends_at);
        let mut changes = differences(&ours, &node);
        if node.is_null() {
            // The Node is to be created. If the server rejects the creation, the next attempt can
            // leave out any field in `changes`. Two kinds of field must be in every attempt, so we
            // take them out of `changes`, and they end up in `always_sent` below:
            // - NetworkUnavailable, because that condition is no longer ours once the Node exists.
            // - The labels and annotations. If a Node is created with no label, annotation or spec,
            //   the server never keeps `managedFields` for it, and we could not tell which fields
            //   we wrote.
            let network = Field::condition(NETWORK_UNAVAILABLE);
            changes.clone_from(&ours);
            changes.retain(|field, _| !field.is_metadata() && *field != network);
        }
        let mut awaits_health = false;
        if !inputs.is_healthy {
            let ready = Field::condition(READY);
            ours.retain(|field, value| {
                self.may_write_while_unhealthy(field, value, &node, desired)
            });
            // With `awaits_health`, a caller who awaits the status is kept waiting until the health
            // check passes. That is right only if the agent's latest Ready has not reached the
            // server. If it was stored and the node controller then set it to Unknown, the caller
            // is not held up.
            awaits_health = changes.contains_key(&ready)
                && !ours.contains_key(&ready)
                && desired.is_newer_than(&ready, self.stored_generations.of(&ready));
            changes.retain(|field, _| ours.contains_key(field));
        }
        // `always_sent` has the fields that a write carries besides its `changes`. In a patch they
        // are our unchanged conditions, which are sent to renew their heartbeats. In a creation
        // they are the fields that were taken out of `changes` above.
        let mut always_sent = ours;
        always_sent.retain(|field, _| {
            (field.is_condition() || node.is_null()) && !changes.contains_key(field)
        });
        let withheld = self.rejections.withhold(&mut changes);
        self.ignored.retain(|field, value| changes.get(field).map(digest) == Some(*value));

        let needed: Vec<_> =
            changes.iter().filter(|(field, _)| !self.ignored.contains_key(field)).collect();
        let write_at =
            needed.iter().map(|(field, value)| self.may_write_at(field, value, desired)).min();
        let is_due = node.is_null()
            || (!always_sent.is_empty()
                && self.is_due_without_a_change(&always_sent, &node, inputs));
        let blocked_by = self.rejections.of_every_write().filter(|_| is_due).cloned();
        let sync_at = match write_at {
            Some(time) if time > now && withheld.is_empty() => {
                return Next::Done(SyncResult::BackOff(time));
            }
            Some(time) if time > now => Some(time),
            None if !is_due || blocked_by.is_some() => None,
            _ => {
                let changes = self.rejections.next_batch(changes);
                return Next::Send(self.write(changes, always_sent, &node, inputs.wall_time));
            }
        };

        // There is nothing to send for now.
        if blocked_by.is_none() {
            let mut unstored: Vec<_> = withheld.iter().map(|(field, _)| field.clone()).collect();
            unstored.extend(needed.into_iter().map(|(field, _)| field.clone()));
            unstored.extend(awaits_health.then(|| Field::condition(READY)));
            self.stored_generations.advance(desired.generation, unstored);
        }
        self.conflicts = Conflicts::default();
        // After a rejection, `rejections` may have been sending the changes in smaller batches, to
        // find the field at fault. With nothing to send, that search is over.
        self.rejections.end_search();
        if now >= self.report_at {
            self.report_at = next_report(now);
        }
        Next::Done(match withheld.first().map(|(_, why)| why.clone()).or(blocked_by) {
            Some(why) => self.refused(why, withheld.into_iter().map(|(field, _)| field), sync_at),
            None if awaits_health => SyncResult::Wait(None),
            None => self.stored(&node, inputs),
        })
    }

    /// The node controller takes any write of Ready as a sign of life. So while the health check
    /// fails, Ready is written only if the agent has just changed it, and its new status is not
    /// True.
    ///
    /// Any other condition that the controller has set to Unknown is written only when the agent
    /// has changed its desired status. A repair alone would be useless, since the controller would
    /// set the condition to Unknown again.
    fn may_write_while_unhealthy(
        &self,
        field: &Field,
        value: &Value,
        node: &Value,
        desired: &Desired,
    ) -> bool {
        if field.is_ready() {
            value["status"] != "True" && desired.is_newer_than(field, self.ready_generation)
        } else {
            desired.generation > self.written_generation
                || field.value_in(node)["status"] != "Unknown"
        }
    }

    fn is_due_without_a_change(
        &self,
        conditions: &FieldValues,
        node: &Value,
        inputs: Inputs<'_>,
    ) -> bool {
        // Some clients assume that Ready is the last condition. Our writes put Ready last, so one
        // of our conditions can come after it only on a Node that we have not written yet.
        let is_out_of_order = || {
            let stored = node["status"]["conditions"].as_array().into_iter().flatten();
            let types = stored.filter_map(|condition| condition["type"].as_str());
            let mut behind_ready = types.skip_while(|type_| *type_ != READY).skip(1);
            behind_ready.any(|type_| conditions.contains_key(&Field::condition(type_)))
        };
        // The server could still store a write whose answer never came. If we change the Node
        // first, that write fails its precondition.
        self.unanswered.may_have_landed()
            || (inputs.is_healthy && inputs.now >= self.report_at)
            || (self.written_generation == 0 && is_out_of_order())
    }

    fn write(
        &self,
        changes: FieldValues,
        always_sent: FieldValues,
        node: &Value,
        now: Timestamp,
    ) -> Request {
        let mut fields = always_sent;
        fields.extend(changes.clone());
        let must_change_the_node = self.unanswered.may_have_landed();
        let write = Write { fields: &fields, node, now, must_change_the_node };
        let is_contended = self.conflicts.call_for_a_looser_guard()
            && matches!(self.conflicts.patch_guard(), Guard::Status);
        let (verb, body) = if node.is_null() {
            (Verb::Create, write.creation(self.manifest.value()))
        } else if is_contended || write.needs_a_json_patch() {
            (Verb::JsonPatch, write.json_patch())
        } else {
            (Verb::MergePatch, write.merge_patch())
        };
        let has_ready = fields.contains_key(&Field::condition(READY));
        Request { verb, body: body.into(), base: self.node().cloned(), changes, has_ready }
    }

    fn refused(
        &self,
        mut why: Refusal,
        fields: impl Iterator<Item = Field>,
        repair_at: Option<Duration>,
    ) -> SyncResult {
        // If the server rejects every write, no field is to blame.
        let stores_other_fields = self.rejections.of_every_write().is_none();
        let fields: Vec<_> = fields.filter(|_| stores_other_fields).collect();
        if let Refusal::ByServer { left_out, .. } = &mut why {
            *left_out = fields.iter().map(Field::to_string).collect();
        }
        let times = [repair_at, self.rejections.retry_at()].into_iter().flatten();
        SyncResult::Refused { why, fields, sync_at: times.min().unwrap_or(self.report_at) }
    }

    fn stored(&mut self, node: &Value, inputs: Inputs<'_>) -> SyncResult {
        let Inputs { desired, now, .. } = inputs;
        self.rejections = Rejections::default();
        self.written_generation = desired.generation;
        self.ready_generation = desired.generation;
        let has_leftovers = now < self.grace_ends_at
            && self.our_fields(desired, node, true) != self.our_fields(desired, node, false);
        let sync_at = if has_leftovers { self.grace_ends_at } else { self.report_at };
        let unknown = self.ignored.keys().filter(|field| field.value_in(node).is_null());
        SyncResult::Stored { unknown_fields: unknown.cloned().collect(), sync_at }
    }
}

/// The pressure conditions of `node` that are True or False, except those that equal our defaults.
fn pressure_conditions_of(node: &Value) -> FieldValues {
    let mut conditions = FieldValues::new();
    for (field, default) in no_pressure() {
        let stored = field.value_in(node);
        let is_measured = stored["status"] == "True" || stored["status"] == "False";
        if is_measured && field.canonical(stored) != field.canonical(&default) {
            conditions.insert(field, stored.clone());
        }
    }
    conditions
}

/// When to send the status again if it does not change. The jitter makes nodes drift apart.
fn next_report(now: Duration) -> Duration {
    now + REPORT_EVERY.mul_f64(1.0 + fastrand::f64() / 10.0)
}
