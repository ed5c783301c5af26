//! The `lastTransitionTime` of conditions.
//!
//! A call [stamps](stamp) each condition whose value it changes, so that True, False, True between
//! two writes still gets a new time. A write then [settles](settle) the time that is sent, which
//! is the server's wherever the server has that value already.

use super::conditions;
use k8s_openapi::api::core::v1::{PodCondition, PodStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::{SignedDuration, Timestamp};

/// How far ahead of the clock an earlier stamp may be and still hold a new one back. Any further,
/// and a wrong clock would delay whatever counts from the stamp, such as `minReadySeconds`.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(60);

fn time_of(condition: &PodCondition) -> Option<Timestamp> {
    condition.last_transition_time.as_ref().map(|time| time.0)
}

fn is_plausible(stamp: Timestamp, now: Timestamp) -> bool {
    stamp.duration_since(now) <= CLOCK_SKEW
}

/// Gives each condition its time in `earlier` if its value is the same, and otherwise the present.
pub(crate) fn stamp(status: &mut PodStatus, earlier: &[PodCondition], now: &dyn Fn() -> Timestamp) {
    let mut read = None;
    for condition in conditions::list_mut(status) {
        let old = earlier.iter().find(|old| old.type_ == condition.type_);
        let is_unchanged =
            old.is_some_and(|old| conditions::value(old) == conditions::value(condition));
        let time = match old.and_then(time_of) {
            Some(time) if is_unchanged => time,
            time => {
                let now = *read.get_or_insert_with(now);
                time.filter(|time| is_plausible(*time, now)).map_or(now, |time| time.max(now))
            }
        };
        condition.last_transition_time = Some(Time(time));
    }
}

/// A condition's value and time, as they were written.
#[derive(Clone, Debug)]
pub(crate) struct Transition {
    type_: Box<str>,
    value: Box<str>,
    written: Timestamp,
    /// The time that the desired status had. If that has moved and the value has not, the
    /// condition has changed and changed back since. `None` if the value was decided at the write.
    stamped: Option<Timestamp>,
}

/// What the time of a condition is chosen from.
pub(crate) struct KnownTimes<'a> {
    /// The conditions when the server last held the desired status.
    pub(crate) last_synced: &'a [Transition],
    pub(crate) stored: &'a PodStatus,
    pub(crate) created: Option<Timestamp>,
    pub(crate) now: Timestamp,
}

/// Gives `condition` the time to write, and returns what to remember once it is stored.
///
/// If the server has this value already, its time stands, or two writers that stamped one change a
/// second apart would correct each other for ever. Otherwise the time last written does, so that a
/// repair puts back the time from before another client's change, as the kubelet does.
///
/// `stamp_counts` is false if the value is not, or not only, the agent's doing.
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
