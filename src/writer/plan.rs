//! Decides what a pod needs next. Makes no request.

use super::Handle;
use super::draft::Draft;
use super::pod::{Delete, Known, Learned, Remote, Tracked};
use super::shared::Shared;
use crate::api::{Guard, Verb, View};
use crate::status::{Accepted, Change, Refusal, Transition, conditions_beyond, has_other_pod_ip};
use crate::{Level, Obstacle};
use k8s_openapi::jiff::Timestamp;
use std::{sync::Arc, time::Duration};

/// After this many conflicts in a row, a write is guarded by the status and not by the version.
pub(super) const CONFLICTS_BEFORE_PATCH: u32 = 2;
const CONFLICTS_BEFORE_BACKOFF: u32 = 8;

pub(super) enum Step {
    /// The server holds all that may be sent.
    Rest,
    Wait(Duration),
    Refuse(Refusal),
    Fail(Obstacle),
    Read {
        by_list: bool,
    },
    Write(Verb, Arc<View>, Box<Draft>),
    Delete(Arc<View>),
    /// The watch showed the pod go after our delete, which covered `serial`.
    Deleted {
        serial: u64,
    },
}

impl Shared {
    /// Also leaves in `remote` why the server's status falls short of the published one, if it does.
    pub(super) fn plan(
        &self,
        pod: &Tracked,
        remote: &mut Remote,
        accepted: &Accepted,
        wall: Timestamp,
    ) -> Step {
        let now = self.engine.now();
        if let Delete::Sent { serial, gone: true } = remote.delete {
            return Step::Deleted { serial };
        }
        match remote.read_at {
            Some(at) if now < at => return Step::Wait(at - now),
            Some(_) => return Step::Read { by_list: remote.read_by_list },
            None => {}
        }
        let known = pod.known.load();
        // The event of a static pod's next mirror ends this wait.
        let await_mirror =
            || if accepted.serial == 0 { Step::Rest } else { Step::Wait(Duration::MAX) };
        let Some(view) = known.view.clone() else {
            return await_mirror();
        };
        let stored = match view.typed_status() {
            Ok(stored) => stored,
            Err(error) => {
                return Step::Fail(Obstacle::unavailable(format_args!(
                    "unreadable status: {error}"
                )));
            }
        };
        let draft = self.draft(pod, &known, stored, remote, accepted, wall);
        let shortfall = draft.as_ref().map_or_else(Some, |draft| draft.shortfall.as_ref());
        if pod.is_static && matches!(shortfall, Some(Refusal::PhaseIsFinal { .. })) {
            // This mirror ended with an earlier static pod.
            return await_mirror();
        }
        remote.shortfall = shortfall.cloned().map(Box::new);
        let draft = match draft {
            Ok(draft) => draft,
            Err(refusal) => return Step::Refuse(refusal),
        };

        if !(remote.unsure || accepted.forced > remote.forced) && remote.is_in_step(&draft) {
            remote.agree(&draft, accepted);
            return match draft.shortfall {
                _ if self.delete_is_due(pod, &known, remote, accepted) => Step::Delete(view),
                Some(refusal) if draft.fallback.is_some() || accepted.ends_with_a_status() => {
                    Step::Refuse(refusal)
                }
                _ => Step::Rest,
            };
        }
        if accepted.serial == 0
            && draft.stored.typed.start_time.is_none()
            && now < pod.acknowledge_at
        {
            return Step::Wait(pod.acknowledge_at - now);
        }
        let patch = remote.needs_patch
            || remote.conflicts >= CONFLICTS_BEFORE_PATCH
            || remote.is_beyond_apply(&draft);
        match (patch, view.exact) {
            (false, _) => Step::Write(Verb::Apply, view, draft),
            (true, true) => Step::Write(Verb::Patch, view, draft),
            (true, false) => Step::Read { by_list: remote.read_by_list },
        }
    }

    /// Queues the pod if what the server now holds calls for a turn.
    pub(super) fn review(&self, handle: &Handle, learned: Learned) {
        let (pod, wall) = (handle.key(), self.config.now());
        let remote = pod.remote();
        let known = pod.known.load_full();
        let (Some(accepted), Some(view)) = (handle.latest(), &known.view) else {
            return;
        };
        if view.deleting {
            handle.mark_ending();
        }
        let stored = view.typed_status().ok();
        let draft = stored
            .and_then(|stored| self.draft(pod, &known, stored, &remote, &accepted, wall).ok());
        let is_settled = |draft: &Draft| {
            remote.is_in_step(draft) && draft.shortfall.as_ref() == remote.shortfall.as_deref()
        };
        let due = !draft.as_deref().is_some_and(is_settled)
            || self.delete_is_due(pod, &known, &remote, &accepted);
        drop(remote);
        let level = match &draft {
            Some(draft) if due => {
                let (stored, wanted) = (&draft.stored.typed, &draft.wanted.typed);
                let change = Change::new(stored, wanted).acknowledging(stored.start_time.is_none());
                self.config.classify(&change.or_ending(accepted.is_finished() && view.deleting))
            }
            _ if due || learned == Learned::Awaited => Level::Normal,
            _ => return,
        };
        handle.requeue(level);
    }

    pub(super) fn delete_is_due(
        &self,
        pod: &Tracked,
        known: &Known,
        remote: &Remote,
        accepted: &Accepted,
    ) -> bool {
        self.config.delete_finished
            && accepted.is_finished()
            && !pod.is_static
            && remote.delete != Delete::HeldByFinalizer
            && known.view.as_ref().is_some_and(|view| {
                view.deleting && !view.is_mirror && view.terminal_phase().is_some()
            })
    }
}

impl Remote {
    fn is_in_step(&self, Draft { wanted, stored, .. }: &Draft) -> bool {
        wanted.means_the_same_as(stored)
            || self.diverged.is_some_and(|pair| pair == (wanted.digest(), stored.digest()))
    }

    /// Returns whether the pod should now back off, like one whose writes fail.
    pub(super) fn count_conflict(&mut self) -> bool {
        self.conflicts = self.conflicts.saturating_add(1);
        self.conflicts >= CONFLICTS_BEFORE_BACKOFF
    }

    /// If the status's guard keeps failing, the version's takes turns with it: something between
    /// us and the server may be re-encoding the JSON.
    pub(super) fn patch_guard(&self) -> Guard {
        match self.conflicts > CONFLICTS_BEFORE_PATCH + 1 && self.conflicts.is_multiple_of(2) {
            true => Guard::Version,
            false => Guard::Status,
        }
    }

    /// An apply cannot remove another manager's pod IP or condition. It would get a 422 for the
    /// first, and can leave the second with an empty status.
    fn is_beyond_apply(&self, Draft { wanted, stored, .. }: &Draft) -> bool {
        let is_ours = |type_: &str| self.added_conditions.iter().any(|added| **added == *type_);
        has_other_pod_ip(&stored.typed, &wanted.typed)
            || !conditions_beyond(&stored.typed, &wanted.typed).all(is_ours)
    }

    pub(super) fn note_added_conditions(
        &mut self,
        verb: Verb,
        Draft { wanted, stored, .. }: &Draft,
    ) {
        let removed: Vec<_> = conditions_beyond(&stored.typed, &wanted.typed).collect();
        self.added_conditions.retain(|added| !removed.contains(&&**added));
        if verb == Verb::Apply {
            self.added_conditions
                .extend(conditions_beyond(&wanted.typed, &stored.typed).map(Box::from));
            self.added_conditions.sort();
            self.added_conditions.dedup();
        }
    }

    /// The server holds the draft, or what it makes of it.
    pub(super) fn agree(&mut self, draft: &Draft, accepted: &Accepted) {
        self.agreed =
            Transition::all_of(&draft.wanted.typed, draft.fallback.as_ref().unwrap_or(accepted));
        self.agreed_serial = Some(accepted.serial);
        (self.conflicts, self.needs_patch) = (0, false);
        if draft.shortfall.is_none() {
            self.standing =
                Some((accepted.clone(), draft.wanted.typed.start_time.as_ref().map(|time| time.0)));
            if draft.is_first_choice {
                (self.refused, self.reported_refusal) = (Vec::new(), None);
            }
        }
    }
}
