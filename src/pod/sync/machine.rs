//! The state machine of one pod: all that can happen to the pod, and what each answer does.
//!
//! A *sync* is one turn that the engine (the scheduler) gives to the pod, and makes at most one
//! request. A *call* is a change that the agent makes to the desired status, such as `report` or
//! `finish`. The agent can await a call's *ticket* to learn whether the change was stored.
//!
//! A *fallback* is a reduced status that is written when the server refuses the whole status. A
//! *repair* is a write that undoes another client's change. A *mirror* is the pod on the server
//! that receives a static pod's status.

use super::body::{apply_body, json_patch_body};
use super::cache::{PodCache, PodSnapshot};
use super::decide::{Comparison, Decision, LastCall, SyncStep, decide};
use super::deletion::Deletion;
use super::inputs::{GivenSpec, Inputs, PodIdentity};
use super::merge_patch::merge_body;
use super::messages::{Conclusion, Due, Next, Notice, Request, Response, Vanished};
use super::mirror::MirrorSearch;
use super::omissions::FieldPath;
use super::pending_write::{Extent, PendingWrite};
use super::sync_state::{Divergence, SyncState};
use crate::api::{ApiError, Guard, Obstacle, Verb, is_name};
use crate::object::{AfterConflict, Freshness, Grounds, Moment, Origin};
use crate::pod::kubelet::ending::PendingTermination;
use crate::pod::model::{ObservedPod, Refusal, Spec};
use k8s_openapi::api::core::v1::PodStatus;
use serde_json::Value;
use std::{mem, sync::Arc, time::Duration};

/// Where the pod stands with the engine, which schedules its syncs.
#[derive(Clone, Copy, Debug, PartialEq)]
enum SyncStage {
    /// The pod is queued, or will be after a backoff.
    Queued,
    /// The pod is queued because the last answer needs a follow-up, such as a write after a read.
    Continuing,
    /// A request made at `sent` is under way, or was dropped. What the watch shows meanwhile only
    /// sets `has_news`, and is looked at after the answer, since the request itself may have caused
    /// the change.
    InFlight {
        sent: Moment,
        has_news: bool,
    },
    /// The last sync chose to wait, until this time if there is one. The tickets are unresolved.
    Waiting(Option<Duration>),
    Idle,
}

impl SyncStage {
    fn after(conclusion: &Conclusion) -> Self {
        match conclusion {
            Conclusion::Again => Self::Continuing,
            Conclusion::Failed(_) | Conclusion::Denied(..) => Self::Queued,
            Conclusion::Wait(until) => Self::Waiting(*until),
            Conclusion::Stored
            | Conclusion::Refused(_)
            | Conclusion::OnlyEnded { .. }
            | Conclusion::Gone
            | Conclusion::Deleted { .. } => Self::Idle,
        }
    }
}

/// What the agent has been told about its own calls, so that it hears each thing only once.
#[derive(Debug, Default)]
struct Announced {
    /// The terminal phase is held back, because containers are still reported as running.
    phase_is_held: bool,
    /// Sidecars still run, with no container left to serve.
    sidecars_are_idle: bool,
    /// How many entries of `CallTally::foreign_conditions` have been announced as ignored.
    foreign_conditions: u8,
}

impl Announced {
    fn covers(&self, termination: &PendingTermination) -> bool {
        self.phase_is_held == termination.held.is_some()
            && self.sidecars_are_idle != termination.idle_sidecars.is_empty()
    }
}

/// When a request was sent and when its answer came, in the order of the writer's events.
#[derive(Clone, Copy)]
struct RoundTrip {
    sent: Moment,
    answered: Moment,
}

pub(crate) struct PodMachine {
    cache: PodCache,
    state: SyncState,
    mirror: MirrorSearch,
    /// Set once a mirror has stored a static pod's `finish`. A static pod can start again after it
    /// has finished, and this number says which of those lives the `finish` ended.
    mirrored_life: Option<u32>,
    announced: Announced,
    notices: Vec<Notice>,
    stage: SyncStage,
    /// How many calls the agent had made by the last sync.
    calls_seen: u64,
    /// How many of the agent's forced calls have had their write. A forced call asks for a write
    /// whatever the server holds.
    forced_done: u64,
}

/// What the watches and the agent tell the machine, and what they ask of it.
impl PodMachine {
    pub(crate) fn new(given: GivenSpec, now: Duration) -> Self {
        Self {
            cache: PodCache::new(given, now),
            state: SyncState::default(),
            mirror: MirrorSearch::default(),
            mirrored_life: None,
            announced: Announced::default(),
            notices: Vec::new(),
            stage: SyncStage::Queued,
            calls_seen: 0,
            forced_done: 0,
        }
    }

    pub(crate) fn snapshot(&self) -> &Arc<PodSnapshot> {
        self.cache.snapshot()
    }

    pub(crate) fn was_known_before(&self, moment: Moment) -> bool {
        self.cache.server.was_known_before(moment)
    }

    /// Takes in a version of the pod. Returns whether that version might change what the pod needs.
    pub(crate) fn observe(&mut self, pod: ObservedPod, origin: Origin, moment: Moment) -> bool {
        if origin == Origin::Event && self.mirror.is_gone(&pod.uid) {
            return false;
        }
        let learned = self.cache.learn(pod, origin, moment);
        if learned.is_another_pod {
            self.state = SyncState::default();
        } else if learned.has_new_spec {
            self.state.forget_refusals();
        }
        if learned.matters {
            self.note_news();
        }
        self.shrink_if_idle();
        learned.matters
    }

    /// Takes in the spec of a pod that was given to `track` again. Returns whether the spec is new.
    pub(crate) fn observe_spec(&mut self, spec: Spec, version: u64, moment: Moment) -> bool {
        let is_new = self.cache.take_spec(spec, version, moment);
        if is_new {
            self.state.forget_refusals();
            self.note_news();
        }
        is_new
    }

    /// Makes the next sync read the pod. Call this when the observed pod might be wrong in a way
    /// that only a read can settle.
    pub(crate) fn demand_read(&mut self) {
        self.cache.server.demand_read();
        self.note_news();
    }

    /// The server's pod with this UID no longer exists.
    pub(crate) fn observe_gone(&mut self, uid: &str, pod: &PodIdentity, now: Duration) -> Vanished {
        if !pod.is_static {
            return self.state.deletion.pod_vanished();
        }
        if self.cache.observed().is_some_and(|mirror| mirror.uid == uid) {
            self.lose_mirror();
            self.cache.server.await_watch(now);
            self.note_news();
        }
        Vanished::Stays
    }

    /// Returns `Some` if the pod needs a sync, which is when a sync now would do something that the
    /// last sync did not. While a request is in flight, this always returns `None`.
    pub(crate) fn due(&self, inputs: &Inputs<'_>) -> Option<Due> {
        if matches!(self.stage, SyncStage::InFlight { .. }) {
            return None;
        }
        let Decision { step, comparison } = self.decide(inputs);
        let is_as_before = match (&step, self.stage) {
            (SyncStep::Wait(until), SyncStage::Waiting(earlier)) => *until == earlier,
            (SyncStep::BackOff(until), SyncStage::Waiting(earlier)) => Some(*until) == earlier,
            (SyncStep::Rest | SyncStep::Refuse(_) | SyncStep::OnlyEnd(_), SyncStage::Idle) => {
                comparison.refusal() == self.state.refusal.as_deref()
                    && self.deletion(inputs) == self.state.deletion
                    && comparison.termination().is_none_or(|it| self.announced.covers(it))
            }
            _ => false,
        };
        let write = match (comparison, step) {
            (Comparison::Differs(write), _) | (Comparison::InSync(write), SyncStep::Delete(_)) => {
                Some(write)
            }
            _ => None,
        };
        let is_deleting = self.cache.observed().is_some_and(|pod| pod.deleting);
        let ends = inputs.desired.notes.is_finished && is_deleting;
        (!is_as_before).then_some(Due { write, ends })
    }

    /// Takes the notices that have built up for the agent's events and for the statistics.
    pub(crate) fn take_notices(&mut self) -> Vec<Notice> {
        mem::take(&mut self.notices)
    }

    /// When an idle pod needs a sync, even if nothing else happens.
    pub(crate) fn poll_timeout(&self) -> Option<Duration> {
        self.state.next_sync_at()
    }

    /// Whether the last sync found the status refused, in whole or in part.
    pub(crate) fn is_refused(&self) -> bool {
        self.state.refusal.is_some()
    }

    /// Whether a repair is waiting, because another client keeps undoing our repairs.
    pub(crate) fn is_contested(&self) -> bool {
        self.stage == SyncStage::Waiting(Some(self.state.repairs.next_at()))
    }

    /// The resourceVersion of the server's pod. `None` if our copy might be out of date, for
    /// example because a write that got no answer might have been stored.
    pub(crate) fn settled_version(&self) -> Option<&str> {
        let is_settled = !self.state.attempts.unanswered.may_have_landed()
            && self.cache.server.freshness() == Freshness::Good;
        self.cache.observed().filter(|_| is_settled).map(|pod| pod.version.as_str())
    }

    fn deletion(&self, inputs: &Inputs<'_>) -> Deletion {
        let deletion = self.state.deletion;
        self.cache.observed().map_or(deletion, |pod| deletion.advance(pod, inputs))
    }

    fn decide(&self, inputs: &Inputs<'_>) -> Decision {
        let notes = &inputs.desired.notes;
        let last_call = LastCall {
            is_forced: inputs.desired.tally.forced > self.forced_done,
            finish_is_mirrored: notes.is_finished && self.mirrored_life == Some(notes.life),
        };
        decide(&self.cache, &self.state, last_call, inputs)
    }

    fn set_stage(&mut self, stage: SyncStage) {
        self.stage = stage;
        self.shrink_if_idle();
    }

    /// Saves memory by dropping the raw JSON of an idle pod's status. Only a JSON patch needs that
    /// JSON, and such a patch mostly follows conflicts. In that case the watch shows the other
    /// client's writes, and so supplies the JSON again.
    fn shrink_if_idle(&mut self) {
        if self.stage == SyncStage::Idle {
            self.cache.drop_raw_status();
        }
    }

    /// If a request is in flight, notes that the pod must be looked at again after the answer.
    fn note_news(&mut self) {
        if let SyncStage::InFlight { has_news, .. } = &mut self.stage {
            *has_news = true;
        }
    }

    fn lose_mirror(&mut self) {
        self.cache.discard();
        self.state = SyncState::default();
    }

    fn node<'a>(&'a self, inputs: &Inputs<'a>) -> Option<&'a str> {
        self.snapshot().spec.node_name.as_deref().filter(|node| is_name(node)).or(inputs.node)
    }

    /// Records that the server holds `write`, either as it was sent or as the server altered it.
    fn mark_synced(&mut self, write: &PendingWrite, inputs: &Inputs<'_>) {
        let notes = &inputs.desired.notes;
        let has_the_finish = notes.is_finished && write.extent != Extent::UnreadyOnly;
        self.mirrored_life = (inputs.pod.is_static && has_the_finish).then_some(notes.life);
        let SyncState { last_synced, attempts, refusals, repairs, .. } = &mut self.state;
        last_synced.record(write, inputs.desired.tally.calls, repairs.are_recent(inputs.now));
        attempts.start_afresh();
        if !write.replaces_a_denied_write {
            refusals.end_denial();
        }
        if write.refusal.is_none() {
            self.state.forget_refusals();
            (self.state.refusal, self.state.refusal_announced) = (None, None);
        }
    }

    fn announce_refusal(&mut self, refusal: &Refusal) {
        if self.state.refusal_announced.as_deref() != Some(refusal) {
            self.state.refusal_announced = Some(Box::new(refusal.clone()));
            self.notices.push(Notice::Refused(refusal.clone()));
        }
    }

    /// Concludes a sync after our delete went through. The delete was sent when the agent had made
    /// this many `calls`.
    fn deleted(&self, calls: u64, Inputs { desired, .. }: &Inputs<'_>) -> Conclusion {
        let is_the_last = calls == desired.tally.calls;
        match self.state.refusal.as_deref() {
            Some(_) if !desired.notes.only_ends => Conclusion::Deleted { stored: false },
            Some(refusal) if is_the_last && !matches!(refusal, Refusal::PhaseIsFinal { .. }) => {
                Conclusion::OnlyEnded { refusal: refusal.clone(), is_deleted: true }
            }
            _ => Conclusion::Deleted { stored: is_the_last },
        }
    }
}

/// The beginning of a sync.
impl PodMachine {
    /// Returns the request that the pod needs now, if any. The caller then passes the answer to
    /// [`handle_response`](Self::handle_response). If it drops the request instead, it calls this
    /// method again.
    pub(crate) fn poll_request(&mut self, inputs: &Inputs<'_>, moment: Moment) -> Next {
        self.state.deletion = self.deletion(inputs);
        let calls = inputs.desired.tally.calls;
        let has_new_call = calls > 0 && !self.state.last_synced.covers(calls);
        self.take_in_calls(inputs);
        let Decision { step, comparison } = self.decide(inputs);
        self.take_in(&comparison, inputs);
        if has_new_call && matches!(step, SyncStep::Rest) {
            self.notices.push(Notice::Suppressed);
        }
        let next = self.act_on(step, comparison, inputs);
        self.set_stage(match &next {
            Next::Send(_) => SyncStage::InFlight { sent: moment, has_news: false },
            Next::Done(conclusion) => SyncStage::after(conclusion),
        });
        next
    }

    fn take_in_calls(&mut self, inputs: &Inputs<'_>) {
        let calls = inputs.desired.tally.calls;
        let new_calls = calls.saturating_sub(mem::replace(&mut self.calls_seen, calls));
        if new_calls > 1 {
            self.notices.push(Notice::Coalesced(new_calls - 1));
        }
        // If the last answer was a refusal, its fallback is sent first. The refused write is not
        // retried in this sync, even if its retry came due while the pod was queued.
        let may_retry = self.stage != SyncStage::Continuing;
        self.state.refusals.expire(inputs.now, new_calls > 0, may_retry);
        if may_retry && let Some(divergence) = &mut self.state.divergence {
            divergence.expire(inputs.now);
        }
    }

    fn take_in(&mut self, comparison: &Comparison, inputs: &Inputs<'_>) {
        if !matches!(comparison, Comparison::NotMade) {
            self.state.refusal = comparison.refusal().cloned().map(Box::new);
        }
        // If the write leaves fields out, the event says "stored without these fields". So the
        // event must wait until that write is stored.
        let is_early =
            matches!(comparison, Comparison::Differs(write) if !write.left_out.is_empty());
        if let Some(refusal) = comparison.refusal().filter(|_| !is_early) {
            self.announce_refusal(refusal);
        }

        let Self { announced, notices, .. } = self;
        let foreign = inputs.desired.tally.foreign_conditions.iter();
        for type_ in foreign.skip(announced.foreign_conditions.into()) {
            notices.push(Notice::ConditionIgnored(type_.clone()));
            announced.foreign_conditions += 1;
        }
        if let Some(PendingTermination { held, idle_sidecars }) = comparison.termination() {
            if announced.phase_is_held != held.is_some() {
                notices.push(held.clone().map_or(Notice::PhaseReleased, Notice::PhaseHeld));
            }
            if !announced.sidecars_are_idle && !idle_sidecars.is_empty() {
                notices.push(Notice::OnlySidecarsRun(idle_sidecars.clone()));
            }
            announced.phase_is_held = held.is_some();
            announced.sidecars_are_idle = !idle_sidecars.is_empty();
        }
        if let Comparison::InSync(write) = comparison {
            self.mark_synced(write, inputs);
        }
    }

    fn act_on(&mut self, step: SyncStep, comparison: Comparison, inputs: &Inputs<'_>) -> Next {
        match (step, comparison) {
            (SyncStep::Read, _) => Next::Send(self.read_request(inputs)),
            (
                SyncStep::Write(verb, onto),
                Comparison::Differs(write) | Comparison::InSync(write),
            ) => Next::Send(self.write_request(verb, onto, write, inputs)),
            (SyncStep::Write(..), _) => unreachable!("a write is decided on a comparison"),
            (SyncStep::Delete(pod), _) => {
                self.state.deletion.sent(inputs.desired.tally.calls);
                Next::Send(Request::Delete(pod))
            }
            (SyncStep::Rest, _) => Next::Done(Conclusion::Stored),
            (SyncStep::Refuse(refusal), _) => Next::Done(Conclusion::Refused(refusal)),
            (SyncStep::OnlyEnd(refusal), _) => {
                Next::Done(Conclusion::OnlyEnded { refusal, is_deleted: false })
            }
            (SyncStep::Wait(until), _) => Next::Done(Conclusion::Wait(until)),
            (SyncStep::BackOff(until), comparison) => {
                if let Comparison::Differs(write) = comparison
                    && self.state.repairs.wait_is_news()
                {
                    self.notices.push(Notice::Contested(write.changed_fields()));
                }
                Next::Done(Conclusion::Wait(Some(until)))
            }
            (SyncStep::Fail(obstacle), _) => Next::Done(Conclusion::Failed(obstacle)),
            (SyncStep::Deleted(calls), _) => Next::Done(self.deleted(calls, inputs)),
        }
    }

    fn read_request(&self, inputs: &Inputs<'_>) -> Request {
        let (namespace, name) = match self.cache.observed() {
            Some(pod) => (pod.namespace.clone(), pod.name.clone()),
            None => (inputs.pod.id.namespace.clone(), inputs.pod.id.name.clone()),
        };
        if self.cache.reads_by_list {
            Request::Find { namespace, name, node: self.node(inputs).map(str::to_owned) }
        } else {
            Request::Get { namespace, name }
        }
    }

    fn write_request(
        &mut self,
        verb: Verb,
        onto: Arc<ObservedPod>,
        mut write: Box<PendingWrite>,
        inputs: &Inputs<'_>,
    ) -> Request {
        let PendingWrite { stored, wanted, .. } = &mut *write;
        let attempts = &mut self.state.attempts;
        let body = match (verb, self.cache.raw_status()) {
            (Verb::Apply, _) => {
                let is_guarded = inputs.options.guard_writes;
                apply_body(&onto, &stored.typed, &wanted.typed, &wanted.unknown, is_guarded)
            }
            (Verb::JsonPatch, Some(raw)) => {
                let guard =
                    if raw.is_current { attempts.conflicts.patch_guard() } else { Guard::Status };
                json_patch_body(&onto, raw.json.get(), &stored.json(), wanted.json(), guard)
            }
            _ => merge_body(&onto, &mut stored.typed, &mut wanted.typed, &wanted.unknown),
        };
        // Note the write before it is sent, so that the note also stands if the request is dropped
        // without an answer.
        attempts.unanswered.sent();
        Request::Write { verb, onto, body, write }
    }
}

/// The end of a sync.
impl PodMachine {
    /// Takes in the answer to the last request. Also returns whether something was learned
    /// meanwhile that may make another sync [due](Self::due).
    pub(crate) fn handle_response(
        &mut self,
        response: Response,
        inputs: &Inputs<'_>,
        moment: Moment,
    ) -> (Conclusion, bool) {
        let SyncStage::InFlight { sent, .. } = self.stage else {
            debug_assert!(false, "a response follows a request");
            return (Conclusion::Again, true);
        };
        let trip = RoundTrip { sent, answered: moment };
        let conclusion = match response {
            Response::Read(result) => self.on_read(result, trip, inputs),
            Response::Written { verb, write, result: Ok(pod), .. } => {
                let stored = self.learn_from_write(verb, pod, trip, inputs);
                self.on_stored(verb, &write, stored, inputs)
            }
            Response::Written { onto, write, result: Err(error), .. } => {
                self.on_not_stored(error, &onto, &write, inputs)
            }
            Response::Deleted(result) => self.on_delete(result, inputs),
        };
        self.state.deletion = self.deletion(inputs);
        let has_news = matches!(self.stage, SyncStage::InFlight { has_news: true, .. });
        self.set_stage(SyncStage::after(&conclusion));
        (conclusion, has_news)
    }

    /// Takes in `pod`, the answer to a write. Returns the status that the write left on the server.
    fn learn_from_write(
        &mut self,
        verb: Verb,
        mut pod: ObservedPod,
        trip: RoundTrip,
        inputs: &Inputs<'_>,
    ) -> PodStatus {
        let (server, version) = (&self.cache.server, pod.version.clone());
        let stored = match server.get() {
            // The watch showed this version before the answer came, so reuse its parsed status.
            Some(shown) if server.is_at(&version) && !server.was_known_before(trip.sent) => {
                shown.status.typed()
            }
            _ => pod.status.parse(),
        };
        self.observe(pod, Origin::Answer(trip.sent), trip.answered);
        if !self.cache.server.is_at(&version) {
            // The watch has already shown a later version. If that version undid this write, it
            // looked the same as our old copy, and was not noted as a change.
            self.note_news();
        } else if inputs.options.guard_the_version_of(verb) {
            // The guard proves that the write directly followed the version that it was computed
            // from, and no later version is known. So there is no other change to look at.
            self.stage = SyncStage::InFlight { sent: trip.sent, has_news: false };
        }
        stored.unwrap_or_default()
    }

    fn on_read(
        &mut self,
        result: Result<ObservedPod, ApiError>,
        trip: RoundTrip,
        inputs: &Inputs<'_>,
    ) -> Conclusion {
        let PodIdentity { is_static, id, .. } = inputs.pod;
        let is_ours =
            |pod: &ObservedPod| if *is_static { pod.is_mirror() } else { pod.uid == id.uid };
        match result {
            Ok(pod) if is_ours(&pod) => {
                self.observe(pod, Origin::Answer(trip.sent), trip.answered);
                self.mirror.read_found_one();
                // A feed (a watch that the agent runs) gives no raw JSON. If a feed has shown a
                // later version than this read did, a JSON patch may still have nothing to quote.
                // Count that as a conflict, so that repeated reads back off.
                if self.cache.observed().is_some() && self.cache.raw_status().is_none() {
                    self.state.attempts.conflicts.add();
                    return self.again_unless_contended();
                }
                Conclusion::Again
            }
            // The server refused the GET, so read the pod with a list. A node is allowed to list
            // only by node name, and a static pod's manifest might not give that name.
            Err(ApiError::Hidden) if !is_static || self.node(inputs).is_some() => {
                self.cache.reads_by_list = true;
                Conclusion::Again
            }
            Ok(_) | Err(ApiError::Gone | ApiError::Hidden) if *is_static => {
                // The read found no mirror, so forget ours. The exception is a mirror that the
                // watch showed during the read, since that news is later than the read's.
                if self.cache.observed().is_none() || self.was_known_before(trip.sent) {
                    self.mirror.read_found_none(self.cache.observed().map(|pod| pod.uid.as_str()));
                    self.lose_mirror();
                }
                Conclusion::Again
            }
            Ok(_) | Err(ApiError::Gone) => match self.state.deletion {
                Deletion::Sent { calls, .. } | Deletion::SeenToGo { calls } => {
                    self.deleted(calls, inputs)
                }
                _ => Conclusion::Gone,
            },
            Err(error) => self.failed(error),
        }
    }

    fn on_stored(
        &mut self,
        verb: Verb,
        write: &PendingWrite,
        stored: PodStatus,
        inputs: &Inputs<'_>,
    ) -> Conclusion {
        let Inputs { desired, options, now, .. } = *inputs;
        let SyncState { last_synced, attempts, repairs, divergence, .. } = &mut self.state;
        let (wanted, calls) = (&write.wanted, desired.tally.calls);
        let stored = wanted.counterpart_in(stored, &options.ownership);
        let differs = !stored.means_the_same_as(wanted);
        self.forced_done = desired.tally.forced;
        attempts.stored(verb, write);
        if verb == Verb::Apply && differs && stored.canonical().exceeds(wanted.canonical()) {
            // The stored status has fields that the apply left out. Another field manager owns
            // them, and only a patch removes them.
            last_synced.record_times(write);
            attempts.rule_out_apply();
            return Conclusion::Again;
        }
        if write.is_interim && !differs {
            last_synced.record_times(write);
            return Conclusion::Again;
        }

        if last_synced.covers(calls) && !last_synced.is_improved_by(write) {
            self.notices.push(Notice::Repaired);
        }
        if last_synced.is_restored_by(write, calls) {
            repairs.add(now);
        }
        let begins_to_diverge = differs && divergence.is_none();
        *divergence =
            differs.then(|| Divergence::of(wanted, &stored, divergence.as_deref(), now).into());
        let is_altered = divergence.as_ref().is_some_and(|it| it.retry_at().is_some());
        let has_generation = |status: Value| status["observedGeneration"].as_i64() > Some(0);
        if differs && has_generation(wanted.json()) && !has_generation(stored.json()) {
            self.notices.push(Notice::GenerationDropped);
        } else if begins_to_diverge {
            self.notices.push(Notice::Diverged);
        }
        self.mark_synced(write, inputs);

        // Another sync is needed to send the delete, to send the status that follows an interim
        // status, or to report what was refused or altered.
        let deletes =
            self.cache.observed().is_some_and(|it| self.state.deletion.is_due(it, inputs));
        let is_done = !deletes && !write.is_interim && write.refusal.is_none() && !is_altered;
        if is_done { Conclusion::Stored } else { Conclusion::Again }
    }

    fn on_not_stored(
        &mut self,
        error: ApiError,
        onto: &ObservedPod,
        write: &PendingWrite,
        inputs: &Inputs<'_>,
    ) -> Conclusion {
        if !error.leaves_outcome_open() {
            self.state.attempts.unanswered.not_stored();
        }
        let (grounds, paths, why) = match error {
            ApiError::Invalid(paths, why) => (Grounds::Invalid, paths, why),
            ApiError::Refused(why) => (Grounds::Invalid, Vec::new(), why),
            ApiError::Denied(why) if write.replaces_a_denied_write => {
                (Grounds::DeniedAsFallback, Vec::new(), why)
            }
            ApiError::Denied(why) => (Grounds::Denied, Vec::new(), why),
            ApiError::Conflict => return self.on_conflict(onto, inputs.now),
            ApiError::CannotApply => {
                self.state.attempts.rule_out_apply();
                return Conclusion::Again;
            }
            // The next sync's inputs name these fields, and its write leaves them out.
            ApiError::UnknownFields(..) => return Conclusion::Again,
            ApiError::Gone if inputs.pod.is_static => return self.on_mirror_missed(&onto.uid),
            ApiError::Gone => return Conclusion::Gone,
            error => return self.failed(error),
        };
        self.on_refused(write, grounds, &paths, why.into(), inputs);
        // The next sync tries a fallback, or fails the tickets.
        Conclusion::Again
    }

    fn on_conflict(&mut self, onto: &ObservedPod, now: Duration) -> Conclusion {
        match self.state.attempts.conflicts.add() {
            AfterConflict::AwaitWatch if self.cache.server.is_at(&onto.version) => {
                self.cache.server.await_watch(now);
            }
            AfterConflict::AwaitWatch | AfterConflict::Patch => {}
            AfterConflict::Read => self.cache.server.demand_read(),
        }
        self.again_unless_contended()
    }

    fn on_refused(
        &mut self,
        write: &PendingWrite,
        grounds: Grounds,
        paths: &[String],
        why: Refusal,
        inputs: &Inputs<'_>,
    ) {
        self.forced_done = inputs.desired.tally.forced;
        self.state.attempts.start_afresh();
        let sent = write.wanted.json();
        if write.extent.is_nearly_all()
            && self.state.omissions.learn(paths, &why, &sent, &write.left_out)
        {
            return;
        }
        // The optional details (such as users, resources and mounts) might be what is invalid. In
        // that case the event waits until a write without them is stored, so that it can name them.
        let may_be_a_detail =
            grounds == Grounds::Invalid && !FieldPath::details_of(&sent).is_empty();
        if !may_be_a_detail && !write.replaces_a_denied_write {
            self.announce_refusal(&why);
        }
        self.state.refusals.add(write.wanted.digest(), grounds, why, inputs.now);
    }

    /// Handles a write that did not find the mirror with this UID.
    fn on_mirror_missed(&mut self, uid: &str) -> Conclusion {
        let after = self.mirror.missed(uid);
        if after.looks_for_another && self.cache.observed().is_some_and(|mirror| mirror.uid == uid)
        {
            self.lose_mirror();
            self.cache.server.demand_read();
        }
        if after.backs_off {
            let message = "a read finds the mirror pod, and a write does not".to_owned();
            return Conclusion::Failed(Obstacle::Denied { message });
        }
        Conclusion::Again
    }

    fn on_delete(&mut self, result: Result<bool, ApiError>, inputs: &Inputs<'_>) -> Conclusion {
        let SyncState { deletion, denied_deletes, .. } = &mut self.state;
        match result {
            Ok(true) | Err(ApiError::Gone) => {
                return self.deleted(inputs.desired.tally.calls, inputs);
            }
            Ok(false) => deletion.held(),
            Err(ApiError::Hidden) => {}
            Err(ref error) if error.leaves_outcome_open() => {}
            Err(_) => deletion.rejected(),
        }
        match (*deletion, result) {
            (Deletion::SeenToGo { calls }, _) => self.deleted(calls, inputs),
            (_, Ok(_)) => Conclusion::Again,
            (_, Err(ApiError::TurnedAway(denial @ Obstacle::Denied { .. }))) => {
                Conclusion::Denied(denial, denied_deletes.add())
            }
            // The server does not see the pod as this node's. Either another node's pod has the
            // name by now, or the server's cache is behind.
            (_, Err(ApiError::Hidden)) => {
                self.cache.server.demand_read();
                self.cache.reads_by_list = true;
                let message = "the server does not take the pod for this node's".to_owned();
                Conclusion::Failed(Obstacle::Denied { message })
            }
            (_, Err(error)) => self.failed(error),
        }
    }

    fn again_unless_contended(&self) -> Conclusion {
        if self.state.attempts.conflicts.call_for_a_backoff() {
            Conclusion::Failed(Obstacle::Contended)
        } else {
            Conclusion::Again
        }
    }

    fn failed(&mut self, error: ApiError) -> Conclusion {
        let obstacle = error.into_obstacle();
        if matches!(obstacle, Obstacle::NotPermitted { .. })
            && self.state.attempts.missing_permission_is_news()
        {
            self.notices.push(Notice::NotPermitted(obstacle.clone()));
        }
        Conclusion::Failed(obstacle)
    }
}
