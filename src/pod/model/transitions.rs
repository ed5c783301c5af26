//! The `lastTransitionTime` of conditions.
//!
//! Each call that the agent makes [stamps](stamp) the conditions whose value it changes. So a
//! condition that goes from True to False and back between two writes still gets a new time. Each
//! write then [settles](settle) which time is sent. If the server already has the condition's
//! value, that is normally the server's time.

use super::conditions;
use k8s_openapi::api::core::v1::{PodCondition, PodStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::{SignedDuration, Timestamp};

/// A new transition time is never earlier than the previous one, unless the previous one is more
/// than this far ahead of our clock. Without this limit, a time from a wrong clock would be carried
/// forward, and would delay whatever counts from it, such as `minReadySeconds`.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(60);

fn time_of(condition: &PodCondition) -> Option<Timestamp> {
    condition.last_transition_time.as_ref().map(|time| time.0)
}

fn is_plausible(stamp: Timestamp, now: Timestamp) -> bool {
    stamp.duration_since(now) <= CLOCK_SKEW
}

/// Sets each condition's transition time. A condition that has the same value in `earlier` keeps
/// its time from there, and any other gets the present time.
pub(crate) fn stamp(status: &mut PodStatus, earlier: &[PodCondition], now: &dyn Fn() -> Timestamp) {
    let mut read = None;
    for condition in conditions::list_mut(status) {
        let time = time_if_unchanged(condition, earlier).unwrap_or_else(|| {
            let now = *read.get_or_insert_with(now);
            let time = earlier.iter().find(|old| old.type_ == condition.type_).and_then(time_of);
            time.filter(|time| is_plausible(*time, now)).map_or(now, |time| time.max(now))
        });
        condition.last_transition_time = Some(Time(time));
    }
}

/// As [`stamp`], but a condition whose value has changed gets no time, so the write decides it.
pub(crate) fn keep_unchanged(status: &mut PodStatus, earlier: &[PodCondition]) {
    for condition in conditions::list_mut(status) {
        condition.last_transition_time = time_if_unchanged(condition, earlier).map(Time);
    }
}

fn time_if_unchanged(condition: &PodCondition, earlier: &[PodCondition]) -> Option<Timestamp> {
    let old = earlier.iter().find(|old| old.type_ == condition.type_)?;
    time_of(old).filter(|_| conditions::value(old) == conditions::value(condition))
}

/// A condition's value and time, as they were written.
#[derive(Clone, Debug)]
pub(crate) struct Transition {
    type_: Box<str>,
    value: Box<str>,
    /// The `lastTransitionTime` that was sent.
    written: Timestamp,
    /// The time that the condition had in the desired status. If that time has since moved while
    /// the value is the same, the condition has changed and changed back. It is `None` if the value
    /// was decided only at the write, as by a readiness gate.
    stamped: Option<Timestamp>,
}

/// The times from which `settle` chooses a condition's transition time.
pub(crate) struct KnownTimes<'a> {
    /// The conditions as they were when the server last held the desired status.
    pub(crate) last_synced: &'a [Transition],
    /// The status that the server holds now.
    pub(crate) stored: &'a PodStatus,
    /// The pod's `creationTimestamp`. A new transition time is never earlier than this.
    pub(crate) created: Option<Timestamp>,
    pub(crate) now: Timestamp,
}

/// Gives `condition` the time to write, and returns what to remember once it is stored.
///
/// If the server already has this value, we keep the server's time. Otherwise two writers that
/// stamped the same change a second apart would correct each other for ever.
///
/// If the server has another value, but we last wrote this one, we use the time that we last wrote.
/// So when we undo another client's change, the earlier time comes back, as with the kubelet.
///
/// `stamp_counts` says whether the time that `condition` already has may be used. It is false if
/// the agent alone did not decide the value, as when a readiness gate decides Ready.
pub(crate) fn settle(
    condition: &mut PodCondition,
    stamp_counts: bool,
    known: &KnownTimes<'_>,
) -> Transition {
    let value: Box<str> = conditions::value(condition).into();
    let stamped = time_of(condition);
    let stamp = stamped.filter(|_| stamp_counts);
    let synced = known.last_synced.iter().find(|synced| *synced.type_ == condition.type_);
    let stored = conditions::get(known.stored, &condition.type_);

    let on_server = stored.filter(|stored| *conditions::value(stored) == *value).and_then(time_of);
    let last_written = synced.filter(|synced| synced.value == value).map(|synced| synced.written);
    let went_and_came_back = stamp.is_some()
        && stamp != on_server
        && synced.is_none_or(|synced| {
            synced.value == value && synced.stamped.is_some() && synced.stamped != stamp
        });
    let written = match on_server.or(last_written) {
        Some(time) if !went_and_came_back => time,
        _ => {
            let previous = synced.map(|synced| synced.written).or(stored.and_then(time_of));
            let previous = previous.filter(|time| is_plausible(*time, known.now));
            let earliest = [previous, known.created].into_iter().flatten();
            earliest.fold(stamp.unwrap_or(known.now), Ord::max)
        }
    };
    condition.last_transition_time = Some(Time(written));
    Transition { type_: condition.type_.as_str().into(), value, written, stamped }
}
