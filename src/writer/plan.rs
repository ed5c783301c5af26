//! Decides what a pod needs next. Makes no request.

use super::Handle;
use super::pod::{Delete, Known, Learned, Remote, Tracked};
use super::shared::Shared;
use crate::api::{Guard, Verb, View};
use crate::status::{Accepted, Basis, Change, Context, Meaning, Refusal, Transition, compose};
use crate::{Level, Obstacle, lock};
use k8s_openapi::{api::core::v1::PodStatus, jiff::Timestamp};
use serde_json::Value;
use std::{sync::Arc, time::Duration};

/// After this many conflicts in a row, a write is guarded by the status and not by the version.
pub(super) const CONFLICTS_BEFORE_PATCH: u32 = 2;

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

/// A status to write, beside the part of the server's that it replaces.
pub(super) struct Draft {
    pub(super) basis: Basis,
    pub(super) wanted: Forms,
    pub(super) stored: Forms,
}

pub(super) struct Forms {
    pub(super) typed: PodStatus,
    pub(super) json: Value,
    pub(super) meaning: Meaning,
}

impl Shared {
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
        let Some(view) = known.view.clone() else {
            // A static pod with no mirror. The event of the next one ends the wait.
            return if accepted.serial == 0 { Step::Rest } else { Step::Wait(Duration::MAX) };
        };
        let draft = match self.draft(pod, &known, &view, remote, accepted, wall) {
            Ok(draft) => draft,
            Err(step) => return step,
        };
        if !(remote.unsure || accepted.forced > remote.forced) && remote.is_in_step(&draft) {
            remote.agree(&draft, accepted);
            return if self.delete_is_due(pod, &known, remote, accepted) {
                Step::Delete(view)
            } else {
                Step::Rest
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
        let draft = self.draft(pod, &known, view, &remote, &accepted, wall);
        let releases = accepted.is_finished() && view.deleting;
        let due = draft.as_ref().map_or(true, |draft| !remote.is_in_step(draft))
            || self.delete_is_due(pod, &known, &remote, &accepted);
        drop(remote);
        let level = match &draft {
            Ok(draft) if due => {
                let (stored, wanted) = (&draft.stored.typed, &draft.wanted.typed);
                let change = Change::new(stored, wanted).acknowledging(stored.start_time.is_none());
                self.config.classify(&change.or_ending(releases))
            }
            _ if due || learned == Learned::Awaited => Level::Normal,
            _ => return,
        };
        _ = handle.touch(level);
    }

    /// The best status that the server has not refused.
    fn draft(
        &self,
        pod: &Tracked,
        known: &Known,
        view: &View,
        remote: &Remote,
        accepted: &Accepted,
        wall: Timestamp,
    ) -> Result<Box<Draft>, Step> {
        let unreadable =
            |error| Step::Fail(Obstacle::unavailable(format_args!("unreadable status: {error}")));
        let stored = view.typed_status().map_err(unreadable)?;
        let context = Context { agreed: &remote.agreed, ..self.context(pod, known, &stored, wall) };
        let mut first_refusal = None;
        for basis in Basis::for_(accepted) {
            let wanted = self.forms(compose(accepted, &context, basis).map_err(Step::Refuse)?);
            let digest = (!remote.refused.is_empty() && accepted.forced == remote.forced)
                .then(|| wanted.meaning.digest());
            match remote.refused.iter().find(|(refused, _)| Some(*refused) == digest) {
                Some((_, refusal)) => _ = first_refusal.get_or_insert(refusal),
                None => {
                    let stored = self.stored_forms(stored, &wanted);
                    return Ok(Box::new(Draft { basis, wanted, stored }));
                }
            }
        }
        Err(first_refusal.cloned().map_or(Step::Rest, Step::Refuse))
    }

    pub(super) fn context<'a>(
        &'a self,
        pod: &Tracked,
        known: &'a Known,
        stored: &'a PodStatus,
        now: Timestamp,
    ) -> Context<'a> {
        Context {
            spec: &known.spec,
            ownership: &self.config.ownership,
            stored,
            stored_end: known.stored_end.as_deref(),
            agreed: &[],
            created: known
                .view
                .as_ref()
                .and_then(|view| view.created)
                .filter(|_| !pod.is_static)
                .or(pod.created),
            tracked_at: pod.tracked_at,
            now,
            is_static: pod.is_static,
        }
    }

    pub(super) fn stored_forms(&self, stored: PodStatus, wanted: &Forms) -> Forms {
        self.forms(self.config.ownership.part_to_replace(stored, &wanted.typed))
    }

    fn forms(&self, typed: PodStatus) -> Forms {
        // A status has only string keys and times that format, so it always has a JSON form.
        let mut json = serde_json::to_value(&typed).unwrap_or_default();
        lock(&self.skew).strip(&mut json, self.engine.now());
        Forms { meaning: Meaning::of(&json), typed, json }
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
        wanted.meaning == stored.meaning
            || self
                .diverged
                .is_some_and(|pair| pair == (wanted.meaning.digest(), stored.meaning.digest()))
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
        stored.meaning.has_other_pod_ip(&wanted.meaning)
            || !stored.meaning.conditions_beyond(&wanted.meaning).all(is_ours)
    }

    pub(super) fn note_added_conditions(
        &mut self,
        verb: Verb,
        Draft { wanted, stored, .. }: &Draft,
    ) {
        let removed: Vec<_> = stored.meaning.conditions_beyond(&wanted.meaning).collect();
        self.added_conditions.retain(|added| !removed.contains(&&**added));
        if verb == Verb::Apply {
            self.added_conditions
                .extend(wanted.meaning.conditions_beyond(&stored.meaning).map(Box::from));
            self.added_conditions.sort();
            self.added_conditions.dedup();
        }
    }

    /// The server holds the draft, or what it makes of it.
    pub(super) fn agree(&mut self, draft: &Draft, accepted: &Accepted) {
        self.agreed = Transition::all_of(&draft.wanted.typed, accepted);
        self.agreed_serial = Some(accepted.serial);
        (self.conflicts, self.needs_patch) = (0, false);
        if draft.basis == Basis::All {
            (self.refused, self.reported_refusal) = (Vec::new(), None);
        }
    }
}
