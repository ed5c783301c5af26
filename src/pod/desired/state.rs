//! The desired status of a pod, and the facts from the agent's calls that a `PodStatus` has
//! no field for.
//!
//! A call is a method of `PodHandle`. With `publish`, the agent gives a whole status. With
//! `report`, it gives the containers, and we derive the phase and conditions. With `update`, it
//! changes single fields. A static pod is one that the agent runs from a local manifest. Its status
//! is written to its mirror, which is the pod that represents it on the server.

use super::call::ContainerProbe;
use super::container_notes::ContainerNotes;
use super::unready::UnreadyOverride;
use crate::pod::kubelet::ending::PendingTermination;
use crate::pod::kubelet::readiness::{Readiness, was_withdrawn};
use crate::pod::kubelet::{gates, implied_phase};
use crate::pod::model::conditions::{self, DISRUPTION_TARGET};
use crate::pod::model::containers::{self, Statuses, is_running};
use crate::pod::model::phase::{Phase, is_terminal};
use crate::pod::model::spec::{ContainerKind, Spec};
use crate::pod::model::{Refusal, Sandbox, StatusOwnership, StoredStatus};
use k8s_openapi::api::core::v1::PodStatus;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use std::borrow::Cow;
use std::sync::Arc;

/// We never send a condition that another client owns, and we warn the agent once about each such
/// type that it gives. This is how many of those types we remember for one pod.
const FOREIGN_TYPES_KEPT: usize = 16;
/// Each remembered type is cut to this length.
const TYPE_BYTES: usize = 316;

/// What is known of the pod, apart from the agent's calls.
#[derive(Clone, Copy)]
pub(crate) struct PodContext<'a> {
    pub(crate) spec: &'a Spec,
    /// Says which conditions the writer may send.
    pub(crate) ownership: &'a StatusOwnership,
    /// The server's status, once the writer has a copy that is recent enough to start from.
    pub(crate) stored: Option<&'a StoredStatus>,
    /// The first terminal phase seen on the server. It is always `None` for a static pod, which may
    /// go on running after its mirror has ended.
    pub(crate) stored_end: Option<&'a Phase>,
    pub(crate) is_static: bool,
    /// The pod is being deleted. The deletion of a static pod's mirror does not count.
    pub(crate) is_deleting: bool,
    /// The pod's `creationTimestamp`, if that is known.
    pub(crate) created: Option<Timestamp>,
    /// When the agent called `track`.
    pub(crate) tracked_at: Timestamp,
    /// Reads the agent's clock. This is a function, because many calls stamp no time.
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
/// `status` is complete, and its transition times are stamped. Two things are left to the write.
/// `status` shows a terminal phase at once, but the write holds that phase back while containers
/// run. And `status` treats all readiness gates as True, but the write applies their real values.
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
    /// Probe results for containers that have not been reported yet. The next report may bring
    /// those containers.
    pub(super) early_probes: Vec<ContainerProbe>,
    /// A probe or an update has set Ready or ContainersReady.
    pub(super) has_given_readiness: bool,
    /// If we refuse a status in which something is not ready, we still show that as not ready.
    /// This remembers what it was, until the agent gives a status that we accept.
    pub(super) unready: Option<Arc<UnreadyOverride>>,
    /// The types of the conditions that the agent set or removed directly, as with `set_condition`
    /// or `remove_condition`. That choice stands when a later status leaves the condition out.
    pub(super) pinned: Vec<String>,

    /// Who or what ended the pod. It is set if and only if the phase is terminal.
    pub(super) ended_by: Option<EndedBy>,
    /// The last phase before the terminal phase. We write this one for as long as the terminal
    /// phase is held back because containers still run.
    pub(crate) live_phase: Option<Arc<Phase>>,
    /// The agent gave the phase itself, and we did not derive it. So the agent must be told if the
    /// server turns out to have a different terminal phase.
    pub(super) names_phase: bool,
    /// `fail` or `evict` was accepted, so no later call changes the phase, reason or message.
    pub(crate) is_failed: bool,
    /// The agent has called `finish` or `finish_with`, to say that nothing of the pod runs any
    /// more.
    pub(crate) is_finished: bool,

    pub(super) late_refusal: Option<Arc<LateRefusal>>,
    /// The last call ended the pod and gave no status of its own, as `fail` and `finish` do. The
    /// future that the call returned succeeds once the terminal phase is stored, even if the server
    /// refuses the status that an earlier call gave.
    pub(crate) only_ends: bool,
    /// Counts the times that a static pod has started again.
    pub(crate) life: u32,
}

/// Counters and records of the agent's calls. They are kept when the desired status is rebuilt, as
/// when a static pod starts again.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct CallTally {
    /// The number of calls that stored a new value for the pod.
    pub(crate) calls: u64,
    /// The number of calls that asked for a write even if the server already holds the status.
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
    /// We derive them from the agent's reports.
    Reported(Reports),
}

/// What the reports have said of the pod as a whole.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Reports {
    /// The state of the sandbox, as the last report gave it.
    pub(super) sandbox: Option<Sandbox>,
    /// This report or an earlier one gave the state of the sandbox.
    pub(super) has_named_sandbox: bool,
    /// Whether a regular container has started in the present sandbox, if the reports say so.
    pub(super) past_init: Option<bool>,
    /// A guess at `past_init`, made from the status before the last report. It is used while
    /// `past_init` is `None`.
    pub(super) seems_past_init: Option<bool>,
    /// The pod was being deleted at the last report. A later deletion counts only from the next
    /// report, since until then the agent may still restart a container.
    pub(super) is_deleting: bool,
    /// A report has given the generation, so `observedGeneration` no longer follows the spec.
    pub(super) has_named_generation: bool,
}

/// Who or what gave the pod its terminal phase.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum EndedBy {
    /// The terminal phase was found on the server, and the agent has said nothing of it.
    Server,
    /// The agent gave the phase, or the phase follows from the containers' exits or from `finish`.
    Agent,
    /// The agent called `fail`.
    Fail,
    /// The agent called `evict`.
    Eviction,
}

/// A refusal that came after the call had returned successfully. We accepted the call, and only
/// then found that the status on the server rules it out.
#[derive(Debug, PartialEq)]
pub(super) struct LateRefusal {
    pub(super) why: Refusal,
    /// The refused call was a `publish` or a `report`. Only another such call clears the refusal,
    /// and an `update` does not.
    pub(super) needs_new_status: bool,
}

impl DesiredStatus {
    /// Starts from a status that the server holds, or once held.
    pub(super) fn seeded(mut status: PodStatus, tally: CallTally, pod: &PodContext<'_>) -> Self {
        pod.ownership.keep_sendable(&mut status);
        let ended_by = is_terminal(&status).then_some(EndedBy::Server);
        if ended_by.is_none() {
            // If a pod that has not ended has DisruptionTarget, another client must have set it.
            // That client may still set it to False, so we must not adopt it.
            conditions::remove(&mut status, DISRUPTION_TARGET);
        }
        // The node controller may have set Ready to False while the agent was down.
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

    /// Whether the agent has made no call yet. Until the first call, we leave the server's status
    /// as it is.
    pub(crate) fn is_untouched(&self) -> bool {
        self.tally.calls == 0
    }

    pub(crate) fn is_reported(&self) -> bool {
        matches!(self.notes.mode, Mode::Reported(_))
    }

    pub(crate) fn late_refusal(&self) -> Option<&Refusal> {
        self.notes.late_refusal.as_ref().map(|late| &late.why)
    }

    /// Whether the terminal phase, with its reason and message, came from the server and not from
    /// the agent.
    pub(crate) fn was_ended_by_server(&self) -> bool {
        self.notes.ended_by == Some(EndedBy::Server)
    }

    /// The status that `PodHandle::status` returns. It has a `startTime`, and its Ready condition
    /// takes the readiness gates into account.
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
        let may_hold_back_phase =
            !has_ended && !self.notes.is_finished && !self.was_ended_by_server();
        PendingTermination::of(&self.status, pod.spec, may_hold_back_phase, pod.is_deleting)
    }
}

impl Notes {
    /// Whether Ready still comes from the stored status that we started from. If so, the agent has
    /// not said that the pod is ready.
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
