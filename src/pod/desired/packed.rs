//! The desired status in the compact form that is kept between the agent's calls. This is the value
//! that the engine, which schedules the writes, holds for each pod.

use super::call::PodCall;
use super::log::CallLog;
use super::state::{CallTally, DesiredStatus, Mode, Notes, PodContext};
use crate::pod::model::probe::Probe;
use crate::pod::model::{PackedStatus, Refusal};
use k8s_openapi::api::core::v1::PodStatus;

/// A `DesiredStatus` with its `PodStatus` packed into bytes. That saves memory, since most pods do
/// not change for most of their lives.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PackedDesired {
    status: PackedStatus,
    pub(crate) notes: Notes,
    pub(crate) tally: CallTally,
    /// The calls that the agent made before we had read the pod. It becomes `None` once the status
    /// has been rebuilt on the server's. While the log is empty, `status` is the status that was
    /// given to `track`.
    log: Option<CallLog>,
}

impl PackedDesired {
    /// For a pod that has just been tracked. `seed` stands in until the server's status is known.
    pub(crate) fn new(seed: &PodStatus) -> Self {
        Self {
            status: PackedStatus::of(seed),
            notes: Notes::default(),
            tally: CallTally::default(),
            log: Some(CallLog::default()),
        }
    }

    /// The desired status as of now. If `pod` has the server's status, the logged calls are
    /// replayed on it. A terminal phase or a new generation on the server is applied too.
    pub(crate) fn unpack(&self, pod: &PodContext<'_>) -> DesiredStatus {
        let seeded = |status| DesiredStatus::seeded(status, self.tally.clone(), pod);
        let as_kept = || DesiredStatus {
            status: self.status.unpack(),
            notes: self.notes.clone(),
            tally: self.tally.clone(),
        };
        match (&self.log, pod.stored) {
            (None, _) => {
                let mut desired = as_kept();
                desired.follow_server(pod);
                desired
            }
            (Some(log), Some(stored)) if log.has_overflowed => {
                let mut desired = as_kept();
                desired.follow_server(pod);
                desired.fill_gaps_from(&seeded(stored.typed().unwrap_or_default()), pod);
                desired
            }
            (Some(log), Some(stored)) => {
                let mut desired = seeded(stored.typed().unwrap_or_default());
                desired.follow_server(pod);
                log.replay(&mut desired, pod);
                desired
            }
            (Some(log), None) if log.is_empty() => seeded(self.status.unpack()),
            (Some(_), None) => as_kept(),
        }
    }

    /// Applies `call` to `desired`, which was unpacked from `self`. Returns the value to keep, and
    /// whether the call was accepted. `kept_call` is the same call in packed form, for the log.
    pub(crate) fn apply(
        &self,
        desired: &mut DesiredStatus,
        call: PodCall,
        kept_call: &PodCall<PackedStatus>,
        pod: &PodContext<'_>,
    ) -> (Self, Result<(), Refusal>) {
        let outcome = desired.apply(call, pod);
        let mut next = Self::of(desired, self.log.clone().filter(|_| pod.stored.is_none()));
        if let Some(log) = &mut next.log {
            let has_changed = next.status != self.status || next.notes != self.notes;
            log.push(kept_call, outcome.is_err(), has_changed, pod);
        }
        (next, outcome)
    }

    /// Whether there are calls to replay once the server's status is known.
    pub(crate) fn has_early_calls(&self) -> bool {
        self.log.as_ref().is_some_and(|log| !log.is_empty())
    }

    /// Replays the logged calls on the server's status, and returns the value to keep in place of
    /// `self`. Returns `None` if no call is logged, or if the server's status is not known yet.
    pub(crate) fn rebased(&self, pod: &PodContext<'_>) -> Option<Self> {
        (self.has_early_calls() && pod.stored.is_some()).then(|| Self::of(&self.unpack(pod), None))
    }

    /// Whether a probe's result is sure to change nothing, which is true of most results. This
    /// check allocates nothing.
    pub(crate) fn ignores(&self, id_or_name: &str, probe: Probe) -> bool {
        let notes = &self.notes;
        if self.log.is_some() || notes.unready.is_some() {
            return false;
        }
        let is_published = notes.mode == Mode::Published;
        match notes.containers.find(id_or_name) {
            Some(note) if is_published => {
                let corrects_the_note = note.state.is_running && note.readiness.contradicts(probe);
                !probe.changes(note.state) && !corrects_the_note
            }
            Some(note) => {
                note.state.is_running && note.readiness.after_probe(probe) == note.readiness
            }
            None => is_published && !notes.containers.any_runs_with_no_id(),
        }
    }

    fn of(desired: &DesiredStatus, log: Option<CallLog>) -> Self {
        Self {
            status: PackedStatus::of(&desired.status),
            notes: desired.notes.clone(),
            tally: desired.tally.clone(),
            log,
        }
    }
}
