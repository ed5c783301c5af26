//! How the pod's recent writes went, and so what form the next one takes.

use super::draft::Draft;
use super::strategy::WriteStrategy;
use crate::api::Verb;
use crate::object::{Conflicts, Unanswered};
use crate::pod::model::{conditions_beyond, has_other_pod_ip, has_repeated_claim};
use crate::pod::wire::is_beyond_merge;

#[derive(Default)]
pub(super) struct Attempts {
    pub(super) unanswered: Unanswered,
    pub(super) conflicts: Conflicts,
    apply_is_ruled_out: bool,
    /// The condition types that our applies added, and so can remove.
    added_conditions: Vec<Box<str>>,
    told_of_permission: bool,
}

impl Attempts {
    pub(super) fn verb_for(&self, draft: &Draft, strategy: WriteStrategy) -> Verb {
        let Draft { stored, wanted, .. } = draft;
        let may_apply = strategy == WriteStrategy::Apply && !self.apply_is_ruled_out;
        if self.conflicts.call_for_a_looser_guard() {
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

    pub(super) fn stored(&mut self, verb: Verb, Draft { wanted, stored, .. }: &Draft) {
        self.unanswered.stored();
        self.told_of_permission = false;
        let removed: Vec<_> = conditions_beyond(&stored.typed, &wanted.typed).collect();
        self.added_conditions.retain(|added| !removed.contains(&&**added));
        if verb == Verb::Apply {
            let added = conditions_beyond(&wanted.typed, &stored.typed);
            self.added_conditions.extend(added.map(Box::from));
            self.added_conditions.sort();
            self.added_conditions.dedup();
        }
    }

    pub(super) fn rule_out_apply(&mut self) {
        self.apply_is_ruled_out = true;
    }

    /// The status is settled one way or the other, so the next one begins in the usual form.
    pub(super) fn start_afresh(&mut self) {
        self.conflicts = Conflicts::default();
        self.apply_is_ruled_out = false;
    }

    /// Returns whether the agent has yet to be told of a missing permission.
    pub(super) fn missing_permission_is_news(&mut self) -> bool {
        !std::mem::replace(&mut self.told_of_permission, true)
    }
}
