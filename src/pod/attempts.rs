//! How the pod's recent writes went, and so what form the next one takes.

use super::draft::Draft;
use super::strategy::WriteStrategy;
use crate::api::{Guard, Verb, is_beyond_merge};
use crate::pod::model::{conditions_beyond, has_other_pod_ip, has_repeated_claim};

/// After this many conflicts in a row, a write is guarded by the status and not by the version.
const CONFLICTS_BEFORE_PATCH: u32 = 2;
const CONFLICTS_BEFORE_BACKOFF: u32 = 8;

/// Whether the server may hold a write of ours that no answer has confirmed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Unanswered {
    #[default]
    None,
    /// Only the write that is under way, or was dropped before its answer.
    LastWrite,
    /// An earlier write too, so a clear failure of the last one proves nothing.
    EarlierWrite,
}

/// Where to get the version for the next try, after a conflict.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum AfterConflict {
    AwaitWatch,
    /// A JSON patch needs no newer version.
    Patch,
    /// The watch is evidently behind.
    Read,
}

#[derive(Default)]
pub(super) struct Attempts {
    unanswered: Unanswered,
    conflicts: u32,
    apply_is_ruled_out: bool,
    /// The condition types that our applies added, and so can remove.
    added_conditions: Vec<Box<str>>,
    reported_denial: bool,
}

impl Attempts {
    /// If so, a view that looks right proves nothing.
    pub(super) fn may_have_landed(&self) -> bool {
        self.unanswered != Unanswered::None
    }

    pub(super) fn verb_for(&self, draft: &Draft, strategy: WriteStrategy) -> Verb {
        let Draft { stored, wanted, .. } = draft;
        let may_apply = strategy == WriteStrategy::Apply && !self.apply_is_ruled_out;
        if self.conflicts >= CONFLICTS_BEFORE_PATCH {
            Verb::JsonPatch
        } else if may_apply && !self.is_beyond_apply(draft) {
            Verb::Apply
        } else if is_beyond_merge(&stored.typed, &wanted.typed) {
            Verb::JsonPatch
        } else {
            Verb::MergePatch
        }
    }

    /// An apply cannot remove another manager's pod IP or condition. It would get a 422 for the
    /// first, and can leave the second with an empty status. Nor can it repeat a claim.
    fn is_beyond_apply(&self, Draft { wanted, stored, .. }: &Draft) -> bool {
        let is_ours = |type_: &str| self.added_conditions.iter().any(|added| **added == *type_);
        has_other_pod_ip(&stored.typed, &wanted.typed)
            || has_repeated_claim(&wanted.typed)
            || !conditions_beyond(&stored.typed, &wanted.typed).all(is_ours)
    }

    /// If the status's guard keeps failing, the version's alternates with it: something between
    /// us and the server may be re-encoding the JSON.
    pub(super) fn patch_guard(&self) -> Guard {
        match self.conflicts > CONFLICTS_BEFORE_PATCH + 1 && self.conflicts.is_multiple_of(2) {
            true => Guard::Version,
            false => Guard::Status,
        }
    }

    pub(super) fn sent(&mut self) {
        self.unanswered =
            if self.may_have_landed() { Unanswered::EarlierWrite } else { Unanswered::LastWrite };
    }

    /// The server answered that it did not store the last write.
    pub(super) fn not_stored(&mut self) {
        if self.unanswered == Unanswered::LastWrite {
            self.unanswered = Unanswered::None;
        }
    }

    pub(super) fn stored(&mut self, verb: Verb, Draft { wanted, stored, .. }: &Draft) {
        self.unanswered = Unanswered::None;
        self.reported_denial = false;
        let removed: Vec<_> = conditions_beyond(&stored.typed, &wanted.typed).collect();
        self.added_conditions.retain(|added| !removed.contains(&&**added));
        if verb == Verb::Apply {
            let added = conditions_beyond(&wanted.typed, &stored.typed);
            self.added_conditions.extend(added.map(Box::from));
            self.added_conditions.sort();
            self.added_conditions.dedup();
        }
    }

    pub(super) fn conflicted(&mut self) -> AfterConflict {
        self.conflicts = self.conflicts.saturating_add(1);
        match self.conflicts {
            ..CONFLICTS_BEFORE_PATCH => AfterConflict::AwaitWatch,
            CONFLICTS_BEFORE_PATCH => AfterConflict::Patch,
            _ => AfterConflict::Read,
        }
    }

    /// Whether the pod should back off, like one whose writes fail.
    pub(super) fn is_contended(&self) -> bool {
        self.conflicts >= CONFLICTS_BEFORE_BACKOFF
    }

    pub(super) fn rule_out_apply(&mut self) {
        self.apply_is_ruled_out = true;
    }

    /// The status is settled one way or the other, so the next one begins in the usual form.
    pub(super) fn start_afresh(&mut self) {
        self.conflicts = 0;
        self.apply_is_ruled_out = false;
    }

    /// Returns whether the agent has yet to be told of a missing permission.
    pub(super) fn denial_is_news(&mut self) -> bool {
        !std::mem::replace(&mut self.reported_denial, true)
    }
}
