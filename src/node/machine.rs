//! One Node's dealings with the server: what to send next, and what each answer means for it.

use super::difference::{Difference, Items, Place, creation, differences, patch};
use super::{manifest::Manifest, refused::Refused, stored::StoredNode, wanted::Wanted};
use crate::api::{ApiError, Object, Verb};
use crate::digest::digest;
use crate::object::{
    AfterConflict, Conflicts, Freshness, Moment, Origin, Repairs, ServerCopy, Unanswered,
};
use crate::{Level, Obstacle, Refusal};
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;
use std::collections::BTreeMap;
use std::{sync::Arc, time::Duration};

/// As the kubelet does, the status is sent this often even if it has not changed.
const REPORT_EVERY: Duration = Duration::from_secs(300);

/// What to write, in turn, if the server refuses more. So no bad field keeps a node from being Ready.
const FALLBACKS: [fn(&Place) -> bool; 3] = [|_| true, Place::is_condition, Place::is_ready];

#[derive(Clone, Copy)]
pub(super) struct Inputs<'a> {
    pub(super) wanted: &'a Wanted,
    /// If not, nothing is written that would show the node as alive.
    pub(super) is_healthy: bool,
    pub(super) now: Duration,
    pub(super) wall: Timestamp,
}

pub(super) struct Request {
    pub(super) verb: Verb,
    pub(super) body: Vec<u8>,
    /// The version that a patch is for.
    pub(super) onto: Option<Arc<StoredNode>>,
    items: Items,
}

pub(super) enum Next {
    Send(Request),
    Done(Conclusion),
}

pub(super) enum Conclusion {
    /// The tickets resolve. Another turn is due at that time.
    Settled(Result<(), Refusal>, Duration),
    /// Until that time, or until there is news.
    Wait(Option<Duration>),
    /// Another client keeps undoing our writes, so the next is not before that time.
    BackOff(Duration),
    Failed(Obstacle),
    Deleted,
}

#[derive(Clone, Copy, PartialEq)]
enum Life {
    /// It is not known whether the Node exists.
    Unknown,
    /// The copy is of the Node, or is empty if that has yet to be created.
    Known,
    /// For good: an administrator who deletes a Node does not want it back.
    Deleted,
}

pub(super) struct Machine {
    manifest: Manifest,
    life: Life,
    copy: ServerCopy<StoredNode>,
    conflicts: Conflicts,
    unanswered: Unanswered,
    refused: Refused,
    /// The server has turned the manifest away.
    was_not_admitted: bool,
    /// For each item, so that a fight over one does not hold up the repair of another.
    repairs: BTreeMap<Place, Repairs>,
    /// Digests of the differences that a write left, as a webhook or an older server does.
    /// Writing again would not help.
    tolerated: Vec<u64>,
    report_at: Duration,
    /// The last change of the agent's that the server has taken, if only in part, and that it has
    /// taken whole.
    written_serial: u64,
    stored_serial: u64,
}

impl Machine {
    pub(super) fn new(manifest: Manifest, now: Duration) -> Self {
        // The list that begins the watch is sure to come, so nothing is read before it.
        let mut copy = ServerCopy::unknown(now);
        copy.discard();
        Self {
            manifest,
            life: Life::Unknown,
            copy,
            conflicts: Conflicts::default(),
            unanswered: Unanswered::default(),
            refused: Refused::default(),
            was_not_admitted: false,
            repairs: BTreeMap::new(),
            tolerated: Vec::new(),
            report_at: next_report(now),
            written_serial: 0,
            stored_serial: 0,
        }
    }

    pub(super) fn node(&self) -> Option<&Arc<StoredNode>> {
        self.copy.get()
    }

    pub(super) fn is_deleted(&self) -> bool {
        self.life == Life::Deleted
    }

    /// Whether it may take another registration to bring the Node about.
    pub(super) fn is_in_vain(&self) -> bool {
        self.is_deleted() || (self.node().is_none() && self.was_not_admitted)
    }

    pub(super) fn stored_serial(&self) -> u64 {
        self.stored_serial
    }

    /// Takes in a version of the Node. Returns whether it may change what is to be sent.
    pub(super) fn show(&mut self, node: StoredNode, origin: Origin, now: Moment) -> bool {
        if self.is_deleted() {
            return false;
        }
        let arrival = self.copy.arrived(node.version(), origin);
        if arrival.supersedes && self.node().is_some_and(|known| known.uid() != node.uid()) {
            self.deleted();
        } else if arrival.supersedes {
            self.life = Life::Known;
            self.copy.replace(Arc::new(node), now);
        }
        arrival.supersedes || arrival.ends_wait
    }

    /// A request that was made at `asked` found no Node.
    pub(super) fn missing(&mut self, asked: Moment) {
        if self.copy.was_known_before(asked) {
            self.deleted();
        } else if self.node().is_none() && !self.is_deleted() {
            self.life = Life::Known;
            self.copy.discard();
        }
    }

    pub(super) fn deleted(&mut self) {
        self.life = Life::Deleted;
        self.copy.discard();
    }

    /// The watch may have missed a change.
    pub(super) fn doubt(&mut self) {
        self.copy.demand_read();
        self.repairs.clear();
        self.refused = Refused::default();
    }

    /// The level of a turn that looks at the server's copy.
    pub(super) fn level(&self, wanted: &Wanted) -> Level {
        let Some(node) = self.node() else { return Level::High };
        let differences = differences(&wanted.items(self.stored_serial), &node.value());
        if differences.iter().any(Difference::changes_readiness) {
            Level::Critical
        } else {
            Level::Normal
        }
    }

    pub(super) fn begin_turn(&mut self, inputs: Inputs<'_>) -> Next {
        self.refused.expire(inputs.now);
        let next = self.next(inputs);
        if matches!(&next, Next::Send(request) if request.verb == Verb::MergePatch) {
            self.unanswered.sent();
        }
        next
    }

    pub(super) fn end_turn(
        &mut self,
        request: Request,
        answer: Result<StoredNode, ApiError>,
        (asked, now): (Moment, Moment),
        inputs: Inputs<'_>,
    ) -> Conclusion {
        if request.verb == Verb::MergePatch
            && answer.as_ref().is_err_and(|fault| !fault.leaves_outcome_open())
        {
            self.unanswered.not_stored();
        }
        match answer {
            Ok(node) => {
                if request.verb != Verb::Get {
                    self.written(&request, &node.value(), inputs);
                }
                self.show(node, Origin::Answer(asked), now);
            }
            Err(ApiError::Gone) if request.verb != Verb::Create => {
                self.missing_after(&request, asked)
            }
            Err(ApiError::Conflict) => {
                let known = self.node().map(|node| node.version());
                let is_behind = known == request.onto.as_ref().map(|node| node.version());
                match self.conflicts.add() {
                    _ if self.conflicts.call_for_a_backoff() => {
                        return Conclusion::Failed(Obstacle::Contended);
                    }
                    AfterConflict::AwaitWatch if is_behind => self.copy.await_watch(inputs.now),
                    AfterConflict::AwaitWatch | AfterConflict::Patch => {}
                    AfterConflict::Read => self.copy.demand_read(),
                }
            }
            Err(
                ApiError::Invalid(_, why)
                | ApiError::Refused(why)
                | ApiError::UnknownFields(_, why)
                | ApiError::Denied(why),
            ) => {
                self.was_not_admitted |= request.verb == Verb::Create;
                self.refused.add(digest(&request.items), why.into(), inputs.now);
            }
            Err(fault) => {
                let obstacle = fault.into_obstacle();
                self.was_not_admitted |=
                    request.verb == Verb::Create && matches!(obstacle, Obstacle::Denied { .. });
                return Conclusion::Failed(obstacle);
            }
        }
        match self.next(inputs) {
            Next::Send(_) => Conclusion::Wait(Some(inputs.now)),
            Next::Done(conclusion) => conclusion,
        }
    }

    fn missing_after(&mut self, request: &Request, asked: Moment) {
        match request.onto {
            Some(_) => self.deleted(),
            None => self.missing(asked),
        }
    }

    fn written(&mut self, request: &Request, node: &Value, inputs: Inputs<'_>) {
        self.conflicts = Conflicts::default();
        self.unanswered.stored();
        self.report_at = next_report(inputs.now);
        self.repairs.retain(|_, repairs| repairs.are_recent(inputs.now));
        if std::mem::replace(&mut self.written_serial, inputs.wanted.serial) == inputs.wanted.serial
        {
            let before = request.onto.as_ref().map(|node| node.value()).unwrap_or_default();
            for repaired in differences(&request.items, &before) {
                self.repairs.entry(repaired.place).or_default().add(inputs.now);
            }
        }
        let left = differences(&self.items(inputs.wanted), node);
        let stays = |it: &&Difference| {
            request.items.contains_key(&it.place) || self.tolerated.contains(&digest(it))
        };
        self.tolerated = left.iter().filter(stays).map(digest).collect();
    }

    fn items(&self, wanted: &Wanted) -> Items {
        let mut items = wanted.items(self.stored_serial);
        items.extend(self.manifest.own_labels());
        items
    }

    fn next(&mut self, inputs: Inputs<'_>) -> Next {
        let conclusion = match (self.life, self.copy.freshness()) {
            (Life::Deleted, _) => Conclusion::Deleted,
            (_, Freshness::AwaitsWatch(until)) if inputs.now < until => {
                Conclusion::Wait(Some(until))
            }
            (_, Freshness::AwaitsWatch(_) | Freshness::MustRead) => {
                return Next::Send(Request {
                    verb: Verb::Get,
                    body: Vec::new(),
                    onto: None,
                    items: Items::new(),
                });
            }
            (Life::Unknown, Freshness::Good) => Conclusion::Wait(None),
            (Life::Known, Freshness::Good) => return self.next_write(inputs),
        };
        Next::Done(conclusion)
    }

    fn next_write(&mut self, inputs: Inputs<'_>) -> Next {
        let node = self.node().map(|node| node.value()).unwrap_or_default();
        let mut items = self.items(inputs.wanted);
        let mut differing = differences(&items, &node);
        differing.retain(|difference| !self.tolerated.contains(&digest(difference)));
        if !inputs.is_healthy {
            items.retain(|place, item| self.suits_a_sick_node(place, item, &node, inputs.wanted));
        }
        // Once the agent's word on Ready was stored, it is no loss that the controller overrules it.
        let awaits_health = inputs.wanted.ready_serial > self.stored_serial
            && differing.iter().any(|it| it.place.is_ready() && !items.contains_key(&it.place));
        let differs = |place: &Place| differing.iter().any(|it| it.place == *place);
        // Every write is a heartbeat of all conditions.
        items.retain(|place, _| differs(place) || place.is_condition());
        // A write moves the version on, so that an earlier one can no longer land.
        let is_due = self.unanswered.may_have_landed()
            || (inputs.is_healthy && inputs.now >= self.report_at);

        let mut refusal = None;
        for is_included in &FALLBACKS[..if node.is_null() { 1 } else { FALLBACKS.len() }] {
            items.retain(|place, _| is_included(place));
            if items.is_empty() || !(is_due || items.keys().any(differs)) {
                break;
            }
            if let Some(why) = self.refused.why(digest(&items)) {
                refusal.get_or_insert_with(|| why.clone());
                continue;
            }
            return match (
                self.back_off(items.keys().filter(|place| differs(place)), inputs),
                refusal,
            ) {
                (None, _) => Next::Send(self.write(items, &node, inputs.wall)),
                (Some(until), None) => Next::Done(Conclusion::BackOff(until)),
                (Some(until), Some(why)) => Next::Done(Conclusion::Settled(Err(why), until)),
            };
        }
        Next::Done(self.settle(refusal, awaits_health, inputs))
    }

    /// Any write of Ready is a heartbeat, so only fresh bad news goes. And the node controller marks
    /// a silent node's conditions again for as long as we would put them back.
    fn suits_a_sick_node(
        &self,
        place: &Place,
        item: &Value,
        node: &Value,
        wanted: &Wanted,
    ) -> bool {
        if place.is_ready() {
            return item["status"] != "True" && wanted.ready_serial > self.written_serial;
        }
        wanted.serial > self.written_serial || place.find_in(node)["status"] != "Unknown"
    }

    /// Until when a write has to wait, if it only repairs `places` and each is fought over.
    fn back_off<'a>(
        &self,
        places: impl Iterator<Item = &'a Place>,
        inputs: Inputs<'_>,
    ) -> Option<Duration> {
        let repair_at = |place| self.repairs.get(place).map_or(Duration::ZERO, Repairs::next_at);
        let is_repair = self.written_serial == inputs.wanted.serial;
        places.map(repair_at).min().filter(|until| is_repair && inputs.now < *until)
    }

    /// Nothing more can be written now.
    fn settle(
        &mut self,
        refusal: Option<Refusal>,
        awaits_health: bool,
        inputs: Inputs<'_>,
    ) -> Conclusion {
        self.conflicts = Conflicts::default();
        if inputs.now >= self.report_at {
            self.report_at = next_report(inputs.now);
        }
        match refusal {
            Some(why) => {
                Conclusion::Settled(Err(why), self.refused.retry_at().unwrap_or(self.report_at))
            }
            None if awaits_health => Conclusion::Wait(None),
            None => {
                self.refused = Refused::default();
                (self.written_serial, self.stored_serial) =
                    (inputs.wanted.serial, inputs.wanted.serial);
                Conclusion::Settled(Ok(()), self.report_at)
            }
        }
    }

    fn write(&self, items: Items, node: &Value, wall: Timestamp) -> Request {
        let onto = self.node().cloned();
        let (verb, mut body) = match onto {
            None => (Verb::Create, creation(self.manifest.value(), &items, wall)),
            Some(_) => (Verb::MergePatch, patch(&items, node, wall)),
        };
        // Others are busy with the Node. The patch names only our items, so it can do without.
        if let Value::Object(metadata) = &mut body["metadata"]
            && self.conflicts.call_for_a_looser_guard()
        {
            metadata.remove("resourceVersion");
        }
        Request { verb, body: body.to_string().into(), onto, items }
    }
}

/// Up to a tenth late, so that nodes drift apart.
fn next_report(now: Duration) -> Duration {
    now + REPORT_EVERY.mul_f64(1.0 + fastrand::f64() / 10.0)
}
