//! What the writer remembers of its requests about one pod: what was last stored, how the recent
//! writes went, and what the server refuses or alters.
//!
//! A *sync* is one turn that the scheduler gives to the pod. A *call* is a change that the agent
//! makes to the desired status. A *fallback* is a reduced status that is written when the server
//! refuses the whole status. A *repair* is a write that undoes another client's change.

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

/// For a static pod, this state is reset whenever the mirror pod on the server is replaced.
#[derive(Default)]
pub(super) struct SyncState {
    pub(super) last_synced: LastSynced,
    pub(super) divergence: Option<Box<Divergence>>,
    pub(super) attempts: Attempts,
    pub(super) refusals: Refusals<Refusal>,
    /// The fields that writes leave out, because the server named them as invalid.
    pub(super) omissions: Omissions,
    /// Why the server does not hold all of the desired status, as of the last sync.
    pub(super) refusal: Option<Box<Refusal>>,
    /// The last refusal that was reported to the agent in an event.
    pub(super) refusal_announced: Option<Box<Refusal>>,
    pub(super) repairs: Repairs,
    pub(super) deletion: Deletion,
    pub(super) denied_deletes: Denials,
}

impl SyncState {
    /// Whether the server holds the wanted status, or the altered form in which the server is known
    /// to store that status.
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

    /// Call this when the whole status is stored, or when the spec has changed. A new spec can make
    /// a refused status valid.
    pub(super) fn forget_refusals(&mut self) {
        self.refusals = Refusals::default();
        self.omissions = Omissions::default();
    }
}

/// A record of the last time that the server held as much of the desired status as it would accept.
#[derive(Default)]
pub(super) struct LastSynced {
    /// How many calls the agent had made by then.
    calls: Option<u64>,
    pub(super) times: SyncedTimes,
    /// A digest of what the condition Ready said.
    readiness: u64,
    /// A digest of the whole status. The digest is costly, so it is made only if the pod was
    /// repaired recently.
    digest: Option<u64>,
    /// Whether the stored status was a fallback for a status that a webhook or a policy denied.
    was_a_fallback: bool,
}

impl LastSynced {
    pub(super) fn exists(&self) -> bool {
        self.calls.is_some()
    }

    /// Whether the agent, which has now made this many `calls`, has made no call since this record.
    pub(super) fn covers(&self, calls: u64) -> bool {
        self.calls == Some(calls)
    }

    /// Whether `write` would only undo another client's change. The write does more than that if
    /// the agent has given another status since, or if a readiness gate has changed Ready.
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
    /// Set when an apply has failed to do the job, so that the next write is a patch.
    apply_is_ruled_out: bool,
    /// The condition types that our applies added, and so can remove.
    added_conditions: Vec<Box<str>>,
    /// Whether the agent was told of a missing permission since the last write that was stored.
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

    /// Whether `write` needs a patch, because an apply cannot make it.
    ///
    /// An apply cannot remove another manager's pod IP or condition. It would get a 422 for the IP,
    /// and can leave the condition with an empty status. An apply also fails if the status names
    /// one resource claim twice.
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

/// A write that the server accepted, but stored in an altered form.
///
/// A feature gate or a mutating webhook causes this, and would alter the next write too. So the
/// difference is normally no reason for a repair. But a wrong phase, readiness or exit code must be
/// corrected once its cause is gone. Such a write counts as denied, and is retried as slowly as a
/// denied write.
pub(super) struct Divergence {
    /// The digests of what was sent and what was stored. `None` once the write is due for a retry.
    digests: Option<(u64, u64)>,
    /// When to write again. It is set only if the phase, readiness or an exit code was altered.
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

    /// Whether `wanted` is the status that was sent, and `stored` is what the server made of it.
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
