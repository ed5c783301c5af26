//! The desired status of a pod, and what is remembered beside it.

use super::call::ContainerProbe;
use super::container_notes::ContainerNotes;
use super::unready::UnreadyOverride;
use crate::pod::kubelet::ending::{PendingTermination, withdraw_readiness};
use crate::pod::kubelet::readiness::{Readiness, was_withdrawn};
use crate::pod::kubelet::{gates, implied_conditions, implied_phase, normalise};
use crate::pod::model::conditions::{self, DISRUPTION_TARGET};
use crate::pod::model::containers::{self, Statuses, is_running};
use crate::pod::model::phase::{FAILED, Phase, check_phase, is_terminal};
use crate::pod::model::spec::{ContainerKind, Spec};
use crate::pod::model::{Refusal, Sandbox, StatusOwnership, StoredStatus};
use k8s_openapi::api::core::v1::PodStatus;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use std::borrow::Cow;
use std::sync::Arc;

/// How many types of other owners' conditions are reported for one pod, and how much of each.
const FOREIGN_TYPES_KEPT: usize = 16;
const TYPE_BYTES: usize = 316;

/// What is known of the pod, apart from the agent's calls.
#[derive(Clone, Copy)]
pub(crate) struct PodContext<'a> {
    pub(crate) spec: &'a Spec,
    pub(crate) ownership: &'a StatusOwnership,
    /// The server's status, once the writer has a copy that is recent enough to start from.
    pub(crate) stored: Option<&'a StoredStatus>,
    /// The first terminal phase seen on the server. A static pod outlives its mirror, and has none.
    pub(crate) stored_end: Option<&'a Phase>,
    pub(crate) is_static: bool,
    /// The pod is being deleted. The deletion of a static pod's mirror does not count.
    pub(crate) is_deleting: bool,
    pub(crate) created: Option<Timestamp>,
    pub(crate) tracked_at: Timestamp,
    /// Reads the agent's clock, which a call that stamps nothing never needs.
    pub(crate) now: &'a dyn Fn() -> Timestamp,
}

impl PodContext<'_> {
    /// The pod's `startTime`, if neither the server nor the agent has given one.
    pub(crate) fn default_start_time(&self) -> Time {
        Time(self.created.map_or(self.tracked_at, |created| created.max(self.tracked_at)))
    }
}

/// The status that the server should hold, as far as the agent decides it.
///
/// `status` is whole, and has its times stamped. It shows a terminal phase even while that is held
/// back, and it takes the readiness gates to be open. Both are settled at the write.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct DesiredStatus {
    pub(crate) status: PodStatus,
    pub(crate) notes: Notes,
    pub(crate) tally: CallTally,
}

/// What the calls have said that a `PodStatus` has no field for.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Notes {
    pub(super) mode: Mode,
    pub(crate) containers: ContainerNotes,
    /// Results for containers that the next report may bring.
    pub(super) early_probes: Vec<ContainerProbe>,
    /// A probe or an update has set Ready or ContainersReady.
    pub(super) has_given_readiness: bool,
    pub(super) unready: Option<Arc<UnreadyOverride>>,
    /// The types of the conditions that were set or removed by a call of their own. That stands
    /// when a later status leaves them out.
    pub(super) pinned: Vec<String>,

    /// Set exactly if the phase is terminal.
    pub(super) ended_by: Option<EndedBy>,
    /// The last phase before the terminal one, which is written while that is held back.
    pub(crate) live_phase: Option<Arc<Phase>>,
    /// The agent named the phase itself, so it must be told if the server ends the pod otherwise.
    pub(super) names_phase: bool,
    /// `fail` or `evict` was accepted, so no later call changes the phase, reason or message.
    pub(crate) is_failed: bool,
    pub(crate) is_finished: bool,

    pub(super) late_refusal: Option<Arc<LateRefusal>>,
    /// The last call was a `fail` or `finish` that gave no status. Its ticket succeeds once the
    /// pod's end is stored, even if the status before it is refused.
    pub(crate) only_ends: bool,
    /// Counts the times that a static pod has started again.
    pub(crate) life: u32,
}

/// What is counted of the calls. It carries on when the status starts afresh.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct CallTally {
    /// The calls that changed something.
    pub(crate) calls: u64,
    /// The calls that asked for a write whatever the server holds.
    pub(crate) forced: u64,
    /// The types of other owners' conditions that the agent gave, in the order first seen.
    pub(crate) foreign_conditions: Vec<String>,
}

/// Where the phase and the conditions come from.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Mode {
    /// From the server, since the agent has neither published nor reported.
    #[default]
    Stored,
    /// From the agent's last `publish`.
    Published,
    /// They are derived from the agent's reports.
    Reported(Reports),
}

/// What the reports have said of the pod as a whole.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Reports {
    /// As the last report gave it.
    pub(super) sandbox: Option<Sandbox>,
    pub(super) has_named_sandbox: bool,
    /// Whether a regular container has started in the present sandbox, if the reports say so.
    pub(super) past_init: Option<bool>,
    /// The same, as far as the status before the last report suggests.
    pub(super) seems_past_init: Option<bool>,
    /// The pod was being deleted at the last report. A later deletion counts only once the agent
    /// has reported after it, since until then it may still restart a container.
    pub(super) is_deleting: bool,
    /// A report has given the generation, so `observedGeneration` no longer follows the spec.
    pub(super) has_named_generation: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum EndedBy {
    /// The terminal phase was found on the server, and the agent has said nothing of it.
    Server,
    /// The agent gave it, or it follows from the exits or from `finish`.
    Agent,
    Fail,
    Eviction,
}

/// A call that was accepted, and that the server's status then turned out to rule out.
#[derive(Debug, PartialEq)]
pub(super) struct LateRefusal {
    pub(super) why: Refusal,
    /// It was a `publish` or a `report`, so an update does not make up for it.
    pub(super) needs_new_status: bool,
}

impl DesiredStatus {
    /// Starts from a status that the server holds, or once held.
    pub(super) fn seeded(mut status: PodStatus, tally: CallTally, pod: &PodContext<'_>) -> Self {
        pod.ownership.keep_sendable(&mut status);
        let ended_by = is_terminal(&status).then_some(EndedBy::Server);
        if ended_by.is_none() {
            // On a live pod this condition is another client's, which may yet set it to False.
            conditions::remove(&mut status, DISRUPTION_TARGET);
        }
        let is_withdrawn = was_withdrawn(&status, pod.spec);
        let mut notes = Notes { ended_by, ..Notes::default() };
        let mut causes = Vec::new();
        if pod.spec.may_restart_all() {
            causes
                .extend(implied_phase::causes_of_a_full_restart(pod.spec, &Statuses::of(&status)));
        }
        for (kind, container) in containers::all(&status) {
            let note = notes.containers.entry(&container.name);
            if is_running(container) {
                note.readiness = Readiness::as_shown(container, is_withdrawn);
            }
            note.must_restart = kind != ContainerKind::Ephemeral
                && implied_phase::is_yet_to_restart(container, &causes);
        }
        notes.containers.refresh(&status);
        Self { status, notes, tally }
    }

    /// Whether the agent has made no call yet. Until it does, the server's status is left as it is.
    pub(crate) fn is_untouched(&self) -> bool {
        self.tally.calls == 0
    }

    pub(crate) fn is_reported(&self) -> bool {
        matches!(self.notes.mode, Mode::Reported(_))
    }

    pub(crate) fn late_refusal(&self) -> Option<&Refusal> {
        self.notes.late_refusal.as_ref().map(|late| &late.why)
    }

    /// Whether the reason and message are still those that were found on the server.
    pub(crate) fn was_ended_by_server(&self) -> bool {
        self.notes.ended_by == Some(EndedBy::Server)
    }

    /// The status as the agent reads it back: with its `startTime`, and with the gates applied.
    pub(crate) fn shown(&self, pod: &PodContext<'_>) -> Cow<'_, PodStatus> {
        let mut status = Cow::Borrowed(&self.status);
        if status.start_time.is_none() {
            status.to_mut().start_time = Some(pod.default_start_time());
        }
        if !pod.spec.readiness_gates.is_empty() {
            let stored = pod.stored.and_then(|stored| stored.typed().ok()).unwrap_or_default();
            gates::follow(status.to_mut(), pod.spec, pod.ownership, &stored);
        }
        status
    }

    /// What the agent has left to do for the pod to end.
    pub(crate) fn pending_termination(&self, pod: &PodContext<'_>) -> PendingTermination {
        let mirror_has_ended = || pod.stored.is_some_and(|it| it.terminal_phase().is_some());
        let has_ended = pod.stored_end.is_some() || (pod.is_static && mirror_has_ended());
        let may_hold = !has_ended && !self.notes.is_finished && !self.was_ended_by_server();
        PendingTermination::of(&self.status, pod.spec, may_hold, pod.is_deleting)
    }

    /// Takes in the two things that the server decides: another client's ending, and a new spec.
    pub(super) fn follow_server(&mut self, pod: &PodContext<'_>) {
        if let Some(stored_end) = pod.stored_end {
            self.yield_to(stored_end);
        }
        self.follow_generation(pod);
    }

    /// The first terminal phase on the server is final, so it replaces any other of ours. It also
    /// replaces the reason and message of a `fail` if they differ, since that `fail` came too late.
    fn yield_to(&mut self, stored_end: &Phase) {
        let Self { status, notes, .. } = self;
        let is_our_failure = matches!(notes.ended_by, Some(EndedBy::Fail | EndedBy::Eviction));
        if status.phase == stored_end.phase
            && (!is_our_failure || stored_end.agrees_with(&Phase::of(status)))
        {
            stored_end.fill_in_text(status);
            return;
        }
        let end = stored_end.phase.as_deref().unwrap_or_default();
        if let Err(why) = check_phase(Some(end), status.phase.as_deref())
            && notes.names_phase
        {
            notes.late_refusal = Some(Arc::new(LateRefusal { why, needs_new_status: false }));
        }
        stored_end.impose(status);
        conditions::remove(status, DISRUPTION_TARGET);
        withdraw_readiness(status, end);
        notes.ended_by = Some(EndedBy::Server);
        notes.names_phase = false;
        notes.is_failed &= end == FAILED;
    }

    /// An agent that reports only when a container changes would leave `observedGeneration` behind.
    /// The generation that a deletion adds is not worth a write, and waits for the next report.
    fn follow_generation(&mut self, pod: &PodContext<'_>) {
        let Mode::Reported(reports) = self.notes.mode else { return };
        let status = &mut self.status;
        if reports.has_named_generation
            || pod.spec.is_deleting
            || is_terminal(status)
            || status.observed_generation >= pod.spec.generation
        {
            return;
        }
        status.observed_generation = pod.spec.generation;
        for condition in conditions::list_mut(status) {
            if implied_conditions::FROM_REPORTS.contains(&condition.type_.as_str()) {
                condition.observed_generation = pod.spec.generation;
            }
        }
        normalise::add_missing(status, pod.spec, ContainerKind::Ephemeral);
    }
}

impl Notes {
    /// Whether Ready is still the seed's. The agent has then not said that the pod is ready.
    pub(crate) fn has_only_stored_readiness(&self) -> bool {
        self.mode == Mode::Stored && !self.has_given_readiness
    }

    pub(super) fn is_pinned(&self, type_: &str) -> bool {
        self.pinned.iter().any(|pinned| pinned == type_)
    }

    pub(super) fn change_unready(&mut self, change: impl FnOnce(&mut UnreadyOverride)) {
        let mut unready = self.unready.take().map(Arc::unwrap_or_clone).unwrap_or_default();
        change(&mut unready);
        self.unready = (!unready.is_empty()).then(|| Arc::new(unready));
    }
}

impl CallTally {
    /// Notes the conditions of `given` that are never sent, so that the agent can be told once.
    pub(super) fn note_foreign_conditions(
        &mut self,
        given: &PodStatus,
        ownership: &StatusOwnership,
    ) {
        for condition in conditions::list(given) {
            let type_ = &condition.type_[..condition.type_.floor_char_boundary(TYPE_BYTES)];
            let known = &mut self.foreign_conditions;
            if !ownership.may_send(&condition.type_)
                && known.len() < FOREIGN_TYPES_KEPT
                && !known.iter().any(|known| known == type_)
            {
                known.push(type_.to_owned());
            }
        }
    }
}
