//! Changes the desired status when the pod changes on the server, with no call from the agent.
//!
//! The result is kept only from the agent's next call. Until then it is worked out again each time
//! that the desired status is read. So nothing here reads the clock: a transition time that moved
//! with each read would cause a write each time.

use super::derive::{derive_conditions, stop_containers};
use super::state::{DesiredStatus, EndedBy, LateRefusal, Mode, PodContext};
use crate::pod::kubelet::ending::{take_back_assumed_exit, withdraw_readiness};
use crate::pod::kubelet::{implied_conditions, normalise};
use crate::pod::model::conditions::{self, DISRUPTION_TARGET};
use crate::pod::model::phase::{FAILED, Phase, check_phase, is_terminal};
use crate::pod::model::spec::{ContainerKind, Specs};
use crate::pod::model::{containers, transitions};
use std::sync::Arc;

impl DesiredStatus {
    /// Applies two kinds of change on the server to the desired status: a terminal phase that
    /// another client has set, and a new generation of the spec.
    pub(super) fn follow_server(&mut self, pod: &PodContext<'_>) {
        if let Some(stored_end) = pod.stored_end {
            self.yield_to(stored_end, pod);
        }
        self.follow_generation(pod);
    }

    /// The first terminal phase on the server is final, so it replaces a different phase in the
    /// desired status. If the agent called `fail` or `evict` too late, and the server has Failed
    /// with another reason or message, the server's reason and message win too.
    fn yield_to(&mut self, stored_end: &Phase, pod: &PodContext<'_>) {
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
        if notes.is_finished {
            // The exit codes that `finish` assumed depend on the phase: 0 is only for Succeeded.
            for (_, container) in containers::all_mut(status) {
                take_back_assumed_exit(container);
            }
            stop_containers(status, notes, &Specs::of(pod.spec));
        }
        conditions::remove(status, DISRUPTION_TARGET);
        if let Mode::Reported(reports) = notes.mode {
            // The conditions depend on the phase. For example, Ready gets the reason PodFailed.
            let earlier = conditions::list(status).to_vec();
            derive_conditions(status, notes, reports, pod);
            transitions::keep_unchanged(status, &earlier);
        }
        withdraw_readiness(status, end);
        notes.ended_by = Some(EndedBy::Server);
        notes.names_phase = false;
        notes.is_failed &= end == FAILED;
    }

    /// Raises `observedGeneration` to the spec's generation. Otherwise it would fall behind for an
    /// agent that reports only when a container changes. A deletion also raises the generation, but
    /// that is not worth a write, and waits for the next report.
    fn follow_generation(&mut self, pod: &PodContext<'_>) {
        let Mode::Reported(reports) = self.notes.mode else { return };
        let status = &mut self.status;
        if reports.has_named_generation || status.observed_generation >= pod.spec.generation {
            return;
        }
        let generation = if pod.spec.is_deleting || is_terminal(status) {
            // We follow no further, but must not fall behind what we wrote before the pod's end.
            let stored = pod.stored.and_then(|stored| stored.typed().ok());
            stored.and_then(|stored| stored.observed_generation)
        } else {
            normalise::add_missing(status, pod.spec, ContainerKind::Ephemeral);
            pod.spec.generation
        };
        if generation <= status.observed_generation {
            return;
        }
        status.observed_generation = generation;
        for condition in conditions::list_mut(status) {
            if implied_conditions::FROM_REPORTS.contains(&condition.type_.as_str()) {
                condition.observed_generation = generation;
            }
        }
    }
}
