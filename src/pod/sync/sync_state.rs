//! What the writer remembers of its requests about one pod: what was last stored, how the recent
//! writes went, and what the server refuses or alters.

use super::deletion::Deletion;
use super::inputs::WriteStrategy;
use super::merge::SyncedTimes;
use super::merge_patch::is_beyond_merge;
use super::omissions::Omissions;
use super::pending_write::{Comparable, PendingWrite};
use crate::api::Verb;
use crate::digest::digest;
use crate::object::{Conflicts, Denials, Refusals, Repairs, Unanswered};
use crate::pod::model::canonical::{has_other_pod_ip, has_repeated_claim};
use crate::pod::model::conditions::{self, READY, is_true};
use crate::pod::model::{Refusal, containers};
use k8s_openapi::api::core::v1::PodStatus;
use std::time::Duration;

/// A static pod starts this anew with each mirror.
#[derive(Default)]
pub(super) struct SyncState {
    pub(super) last_synced: LastSynced,
    pub(super) divergence: Option<Box<Divergence>>,
    pub(super) attempts: Attempts,
    pub(super) refusals: Refusals<Refusal>,
    pub(super) omissions: Omissions,
    /// Why the server does not hold all of the desired status, as of the last sync.
    pub(super) refusal: Option<Box<Refusal>>,
    /// The last refusal that the agent had an event for.
    pub(super) refusal_announced: Option<Box<Refusal>>,
    pub(super) repairs: Repairs,
    pub(super) deletion: Deletion,
    pub(super) denied_deletes: Denials,
}

impl SyncState {
    /// Whether the server holds the wanted status, or what it is known to make of it.
    pub(super) fn is_in_sync(&self, PendingWrite { wanted, stored, .. }: &PendingWrite) -> bool {
        wanted.means_the_same_as(stored)
            || self.divergence.as_ref().is_some_and(|it| it.explains(wanted, stored))
    }

    /// Whether the server stores the wanted status with another phase, readiness or exit code.
    pub(super) fn is_altered(&self, PendingWrite { wanted, stored, .. }: &PendingWrite) -> bool {
        self.divergence
            .as_ref()
            .is_some_and(|it| it.retry_at().is_some() && it.explains(wanted, stored))
    }

    /// When the pod needs a sync, even if nothing else happens.
    pub(super) fn next_sync_at(&self) -> Option<Duration> {
        let altered = self.divergence.as_ref().and_then(|it| it.retry_at());
        [self.refusals.retry_at(), altered, self.deletion.check_at()].into_iter().flatten().min()
    }

    /// For when the whole status is stored, or a new spec may have made any status valid.
    pub(super) fn forget_refusals(&mut self) {
        self.refusals = Refusals::default();
        self.omissions = Omissions::default();
    }
}

/// The last time that the server held as much of the desired status as it would take.
#[derive(Default)]
pub(super) struct LastSynced {
    /// How many calls the agent had made by then.
    calls: Option<u64>,
    pub(super) times: SyncedTimes,
    /// A digest of what the condition Ready said.
    readiness: u64,
    /// A digest of the whole status. That is costly, and so is made only while repairs are recent.
    digest: Option<u64>,
    /// That status was a fallback for a denied one.
    was_a_fallback: bool,
}

impl LastSynced {
    pub(super) fn exists(&self) -> bool {
        self.calls.is_some()
    }

    pub(super) fn covers(&self, calls: u64) -> bool {
        self.calls == Some(calls)
    }

    /// Whether `write` would only undo another client's change. It does more if the agent has
    /// given another status since, or if a readiness gate has changed Ready.
    pub(super) fn is_restored_by(&self, write: &PendingWrite, calls: u64) -> bool {
        (self.covers(calls) || self.digest.is_some_and(|it| it == write.wanted.digest()))
            && !self.is_improved_by(write)
            && self.readiness == readiness(&write.wanted.typed)
    }

    /// Whether `write` is the retry of a status that was denied.
    pub(super) fn is_improved_by(&self, write: &PendingWrite) -> bool {
        self.was_a_fallback && !write.replaces_a_denied_write
    }

    pub(super) fn record_times(&mut self, write: &PendingWrite) {
        if write.extent.is_nearly_all() {
            self.times.clone_from(&write.times);
        }
    }

    pub(super) fn record(&mut self, write: &PendingWrite, calls: u64, has_recent_repairs: bool) {
        self.record_times(write);
        self.calls = Some(calls);
        self.readiness = readiness(&write.wanted.typed);
        self.digest = has_recent_repairs.then(|| write.wanted.digest());
        self.was_a_fallback = write.replaces_a_denied_write;
    }
}

fn readiness(status: &PodStatus) -> u64 {
    digest(conditions::get(status, READY).map(|it| (&it.status, &it.reason, &it.message)))
}

/// How the recent writes went, and so what form the next one takes.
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
    pub(super) fn verb_for(&self, write: &PendingWrite, strategy: WriteStrategy) -> Verb {
        let PendingWrite { stored, wanted, .. } = write;
        let may_apply = strategy == WriteStrategy::Apply && !self.apply_is_ruled_out;
        if self.conflicts.call_for_a_looser_guard() {
            Verb::JsonPatch
        } else if may_apply && !self.is_beyond_apply(write) {
            Verb::Apply
        } else if is_beyond_merge(&stored.typed, &wanted.typed) {
            Verb::JsonPatch
        } else {
            Verb::MergePatch
        }
    }

    /// An apply cannot remove another manager's pod IP or condition. It would get a 422 for the
    /// first, and can leave the second with an empty status. Nor can it repeat a claim.
    fn is_beyond_apply(&self, PendingWrite { wanted, stored, .. }: &PendingWrite) -> bool {
        let is_ours = |type_: &str| self.added_conditions.iter().any(|added| **added == *type_);
        has_other_pod_ip(&stored.typed, &wanted.typed)
            || has_repeated_claim(&wanted.typed)
            || !conditions::only_in(&stored.typed, &wanted.typed).all(is_ours)
    }

    pub(super) fn stored(
        &mut self,
        verb: Verb,
        PendingWrite { wanted, stored, .. }: &PendingWrite,
    ) {
        self.unanswered.stored();
        self.told_of_permission = false;
        let removed: Vec<_> = conditions::only_in(&stored.typed, &wanted.typed).collect();
        self.added_conditions.retain(|added| !removed.contains(&&**added));
        if verb == Verb::Apply {
            let added = conditions::only_in(&wanted.typed, &stored.typed);
            self.added_conditions.extend(added.map(Box::from));
            self.added_conditions.sort();
            self.added_conditions.dedup();
        }
    }

    pub(super) fn rule_out_apply(&mut self) {
        self.apply_is_ruled_out = true;
    }

    /// The status is stored or refused, so the next write begins with the usual verb again.
    pub(super) fn start_afresh(&mut self) {
        self.conflicts = Conflicts::default();
        self.apply_is_ruled_out = false;
    }

    /// Returns whether the agent has yet to be told of a missing permission.
    pub(super) fn missing_permission_is_news(&mut self) -> bool {
        !std::mem::replace(&mut self.told_of_permission, true)
    }
}

/// A write that the server takes, and stores as something else.
///
/// A feature gate or a mutating webhook does that, and would do it again, so the difference is no
/// reason for a repair. But a wrong phase, readiness or exit code must not outlast its cause. That
/// counts as a denial, and is tried again as slowly as one.
pub(super) struct Divergence {
    /// The digests of what was sent and what was stored. `None` once it is to be tried again.
    digests: Option<(u64, u64)>,
    retry_at: Option<Duration>,
    denials: Denials,
}

impl Divergence {
    /// `earlier` is the divergence of the write before, if it had one.
    pub(super) fn of(
        sent: &Comparable,
        stored: &Comparable,
        earlier: Option<&Self>,
        now: Duration,
    ) -> Self {
        let [ours, theirs] = [sent, stored].map(|it| key_facts(&it.typed));
        let mut denials = earlier.map(|earlier| earlier.denials).unwrap_or_default();
        let retry_at = (ours != theirs).then(|| now + denials.add());
        Self { digests: Some((sent.digest(), stored.digest())), retry_at, denials }
    }

    pub(super) fn explains(&self, wanted: &Comparable, stored: &Comparable) -> bool {
        self.digests.is_some_and(|digests| digests == (wanted.digest(), stored.digest()))
    }

    pub(super) fn retry_at(&self) -> Option<Duration> {
        self.retry_at
    }

    pub(super) fn expire(&mut self, now: Duration) {
        if self.retry_at.take_if(|time| *time <= now).is_some() {
            self.digests = None;
        }
    }
}

/// What controllers act on: the phase, Ready and the exit codes.
fn key_facts(status: &PodStatus) -> (Option<&str>, bool, Vec<i32>) {
    let exits = containers::all(status).filter_map(|(_, found)| containers::terminated(found));
    (status.phase.as_deref(), is_true(status, READY), exits.map(|exit| exit.exit_code).collect())
}
