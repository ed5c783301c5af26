//! What the writer and the server last agreed on.

use super::draft::Draft;
use crate::digest::digest;
use crate::pod::admit::{Accepted, Kept};
use crate::pod::model::Transition;
use crate::pod::model::conditions::{self, READY};
use k8s_openapi::{api::core::v1::PodStatus, jiff::Timestamp};

#[derive(Default)]
pub(super) struct Agreement {
    /// How many calls the agent had made by then.
    serial: Option<u64>,
    /// The conditions' transition times, so that a repair can put them back.
    transitions: Box<[Transition]>,
    /// The last status that the server took, if only without some fields. It is
    /// kept up while a later one is refused.
    last_good: Option<Kept>,
    start_time: Option<Timestamp>,
    /// A digest of what the condition Ready said.
    readiness: u64,
    /// A digest of all that it said. That is costly, and is kept only while there are repairs.
    meaning: Option<u64>,
    /// That status stood in for a denied one.
    was_stand_by: bool,
}

impl Agreement {
    pub(super) fn covers(&self, accepted: &Accepted) -> bool {
        self.serial == Some(accepted.serial)
    }

    pub(super) fn exists(&self) -> bool {
        self.serial.is_some()
    }

    pub(super) fn transitions(&self) -> &[Transition] {
        &self.transitions
    }

    pub(super) fn last_good(&self) -> Option<Accepted> {
        self.last_good.as_ref().map(Kept::unpack)
    }

    pub(super) fn start_time(&self) -> Option<Timestamp> {
        self.start_time
    }

    /// Whether writing `draft` would only undo another client's change. Neither a new status from
    /// the agent does, nor a change of Ready that a readiness gate calls for.
    pub(super) fn is_restored_by(&self, draft: &Draft, accepted: &Accepted) -> bool {
        let is_repeat = |last| Accepted { serial: accepted.serial, ..last } == *accepted;
        self.readiness == readiness(&draft.wanted.typed)
            && !self.is_bettered_by(draft)
            && (self.covers(accepted)
                || self.meaning.is_some_and(|it| it == draft.wanted.digest())
                || self.last_good().is_some_and(is_repeat))
    }

    /// Whether `draft` is the retry of a status that was denied.
    pub(super) fn is_bettered_by(&self, draft: &Draft) -> bool {
        self.was_stand_by && !draft.is_stand_by
    }

    /// The server took the times of `status`, which was composed from `source`.
    pub(super) fn on_times(&mut self, status: &PodStatus, source: &Accepted) {
        self.transitions = source.transitions_in(status);
    }

    /// The server holds `draft`, which is as much of `accepted` as it takes.
    pub(super) fn on_status(&mut self, draft: &Draft, accepted: &Kept, is_repaired: bool) {
        let status = &draft.wanted.typed;
        self.serial = Some(accepted.serial());
        self.readiness = readiness(status);
        self.meaning = is_repaired.then(|| draft.wanted.digest());
        self.was_stand_by = draft.is_stand_by;
        if draft.is_the_latest() {
            self.last_good = Some(accepted.clone());
            self.start_time = status.start_time.as_ref().map(|time| time.0);
        }
    }
}

fn readiness(status: &PodStatus) -> u64 {
    let ready = conditions::get(status, READY).map(|it| (&it.status, &it.reason, &it.message));
    digest(ready)
}
